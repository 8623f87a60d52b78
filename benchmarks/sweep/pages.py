"""A visit to every page of the console, and a sending of every form."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks import team
from benchmarks.server import TOKEN, Server
from benchmarks.sweep.calls import BUSY, READ, Call, Sample, covering, first_keypoint, operations
from benchmarks.sweep.routes import send
from memroute import Memory
from memroute.server.console import create_console


def pages(server: Server, browser: httpx.Client, data: Path, sample: Sample) -> Iterator[Call]:
    return covering(operations(create_console(Memory(data)).openapi()), _visits(server, browser, sample))


def _visits(server: Server, browser: httpx.Client, sample: Sample) -> Iterator[Call]:
    def page(path: str, /, **query: Any) -> Call:
        return Call(f"GET {path}", lambda: send(browser, f"GET {path}", params=query), READ)

    def form(path: str, visits: int = 1, /, **fields: Any) -> Call:
        shown = browser.get("/sign-in" if path == "/sign-in" else "/log").text
        fields["csrf"] = re.findall(r'name="csrf" value="(\w+)"', shown)[0]
        return Call(f"POST {path}", lambda: send(browser, f"POST {path}", data=fields), visits)

    def confirm(path: str, /, **fields: Any) -> Call:
        preview = browser.get(path, params=fields).text
        return form(path, expect=re.findall(r'name="expect" value="(\w+)"', preview)[0], **fields)

    yield page("/sign-in")
    yield form("/sign-in", token=TOKEN)
    for path in ("/", "/channels", "/access", "/review", "/ask", "/decisions", "/entities", "/conflicts", "/log"):
        yield page(path)
    yield page("/channels, searched", q="C1")
    yield page("/channel", id=BUSY)
    yield page("/channel, one person", id=BUSY, person=sample.person)
    yield page("/channel/conversations", id=BUSY)
    for path in ("/catch-up", "/digests", "/secrets"):
        yield page(path)
    yield form("/digests", channel=BUSY)
    yield form("/digests/stop", channel=BUSY)
    yield page("/channel/audience", id=BUSY)
    yield page("/access/change, a share", type="share", subject=BUSY, kind="target", other=sample.own)
    yield page("/access/change, a trust", type="trust", subject=sample.own, other=team.TEAM)
    yield page("/access/change, a link", type="link", subject=sample.person, other=sample.own_person)
    yield page("/team", id=team.TEAM)
    yield page("/message", channel=BUSY, id=sample.message)
    yield page("/block", id=sample.block)
    yield page("/decision", id=sample.decision)
    yield page("/entity", name=sample.subject)
    yield page("/entity, a person", name=sample.person)
    yield page("/fact", id=sample.fact)
    yield page("/search", q=sample.question)
    yield page("/erase, a channel", kind="channel", subject=BUSY)._replace(is_whole=True)
    yield page("/erase, a person", kind="person", subject=sample.person)
    yield form("/ask", READ, text=sample.question, **sample.standpoint)
    yield form("/retry")
    yield confirm("/access/change", type="share", subject=sample.own, kind="target", other=BUSY)
    server.call(
        "/v1/facts/improve", {"fact": sample.own_facts[2], "action": "contradict", "other": sample.own_facts[3]}
    )
    yield form("/conflicts", fact=sample.own_facts[2], other=sample.own_facts[3], action="coexist")
    *_, ruling = server.call("/v1/facts/history", {"fact": sample.own_facts[2]})["steps"]
    yield form("/fact/undo", id=sample.own_facts[2], at=ruling["at"], back="fact")
    yield form("/block/recompact", id=sample.own_block)
    keypoint = first_keypoint(server, sample.own_block)
    yield form("/block/correct", id=sample.own_block, keypoint=keypoint, text="The contract is signed.")
    yield form("/block/reviewed", id=sample.own_block)
    yield form("/block/restore", id=sample.own_block)
    yield confirm("/erase", kind="message", subject=sample.own, confirmation=sample.own, id="2")._replace(is_whole=True)
    yield form("/sign-out")
