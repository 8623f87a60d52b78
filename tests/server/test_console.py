"""The console over HTTP: signing in, roles, forged forms, headers, and every page on the demo's history."""

import html
import json
import re
import subprocess
import sys
from datetime import datetime

import httpx
import pytest

from memroute import Memory, Settings
from memroute.cli.demo import fill
from memroute.cli.demo_history import ZHANG_DM
from memroute.server.console import create_console
from memroute.store import keypoints
from tests.support.chat import at, room, said
from tests.support.console import Console, visiting

OPEN_TO_AUDITORS = {"/sign-in", "/sign-out", "/ask"}


def routes(memory, method):
    paths = create_console(memory).openapi()["paths"]
    return {path for path in paths if method in paths[path]}


async def test_nothing_opens_without_signing_in(memory):
    async with visiting(memory) as console:
        answers = [await console.get(path) for path in routes(memory, "get") - {"/sign-in"}]
        answers += [await console.post(path) for path in routes(memory, "post") - {"/sign-in"}]
    assert len(answers) > 25
    assert {(a.status_code, a.headers["location"].partition("?")[0]) for a in answers} == {(303, "/console/sign-in")}


async def test_signing_in_returns_to_the_page_and_never_to_another_site(memory, data):
    async with visiting(memory) as console:
        before = (await console.get("/sign-in")).cookies["memroute_console"]
        token = (data / "token").read_text()  # with its line break, as pasted
        back = await console.post("/sign-in", token=token, next="/console/log?action=read")
        away = await console.post("/sign-in", token=token, next="//example.com/console/")
        tls = await console.post("/sign-in", {"Origin": "https://localhost"}, token=token)
    assert (back.headers["location"], away.headers["location"]) == ("/console/log?action=read", "/console/")
    cookie = back.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Path=/console" in cookie
    assert before not in cookie and token.strip() not in cookie
    assert "Secure" in tls.headers["set-cookie"]


async def test_wrong_tokens_and_bots_tokens_are_refused(memory):
    bot = await memory.create_token("bot", "bot")
    async with visiting(memory) as console:
        for token, cause in (("wrong 令牌", "not a token"), ("", "not a token"), (bot.token, "needs an operator")):
            answer = await console.post("/sign-in", token=token)
            assert answer.status_code == 401 and cause in answer.text
        assert (await console.get("/")).status_code == 303


async def test_a_session_ends_with_its_token_even_if_the_name_is_used_again(memory):
    async with visiting(memory, "auditor", "kim") as console:
        assert (await console.get("/")).status_code == 200
        await memory.revoke_token("kim")
        assert (await console.get("/")).status_code == 303
        await memory.create_token("kim", "operator")
        assert (await console.get("/")).status_code == 303


async def test_a_session_outlasts_a_restart_but_not_a_change_of_the_first_token(data):
    cookies, statuses = None, []
    for token in ("first", "first", "second"):
        async with Memory(data, Settings(token=token)) as memory, visiting(memory) as console:
            cookies = cookies or (await console.post("/sign-in", token=token)).cookies
            console.client.cookies = cookies
            statuses.append((await console.get("/")).status_code)
    assert statuses == [200, 200, 303]


async def test_a_copy_of_the_cookie_is_useless_after_signing_out(memory):
    async with visiting(memory, "operator") as console:
        copy = dict(console.client.cookies)
        await console.post("/sign-out")
        console.client.cookies = copy
        assert (await console.get("/")).status_code == 303


async def test_an_auditor_can_send_no_form_that_changes_anything(memory):
    async with visiting(memory, "auditor") as console:
        answers = {path: await console.post(path) for path in routes(memory, "post") - OPEN_TO_AUDITORS}
    assert len(answers) >= 8
    assert all(answer.status_code == 403 and "auditor" in answer.text for answer in answers.values())


async def test_forged_forms_are_refused(memory):
    async with visiting(memory, "operator") as console, visiting(memory, "operator", "other") as other:
        for path in routes(memory, "post"):
            for csrf in ("", "é", await other.csrf()):
                assert (await console.post(path, csrf=csrf)).status_code == 403, path
            assert (await console.post(path, {"Sec-Fetch-Site": "same-site"})).status_code == 403, path
        assert (await console.post("/sign-in", token="x" * 300_000)).status_code == 413


@pytest.mark.parametrize("role", ["operator", "auditor"])
async def test_every_link_of_the_demo_leads_to_a_full_page_under_the_policy(memory, role):
    await fill(memory)
    assert ZHANG_DM in {held.channel for why in await memory.decisions() for held in why.withheld}
    waiting, kinds, pages = ["/console/", "/console/search?q=门店"], set(), {}
    async with visiting(memory, role) as console:
        while waiting:
            answer = await console.client.get(waiting.pop(0), follow_redirects=True)
            assert answer.status_code == 200, answer.url
            assert "default-src 'none'" in answer.headers["content-security-policy"]
            assert "unsafe" not in answer.headers["content-security-policy"]
            if "/static/" not in answer.url.path:
                assert answer.headers["cache-control"] == "no-store"
                assert not re.search(r' style=|<style|<script>|(?:src|href)="(?!/console/|#)', answer.text)
            pages.setdefault(answer.url.path.removeprefix("/console"), answer.text)
            for link in map(html.unescape, re.findall(r'(?:href|src)="(/[^"]*)"', answer.text)):
                if (kind := re.sub(r"(?<!type)=[^&]*", "", link)) not in kinds:  # one of each shape
                    kinds.add(kind)
                    waiting.append(link)
    assert pages.keys() >= routes(memory, "get") - {"/sign-in", "/message"}
    # The form is empty until it is sent, a block may be raw, and the demo has no digest and no credential.
    assert {path for path, page in pages.items() if 'class="empty"' in page} <= {
        "/ask",
        "/block",
        "/entity",
        "/digests",
        "/secrets",
    }
    forms = {form for page in pages.values() for form in re.findall(r'method="post" action="/console([^"]*)"', page)}
    assert (forms <= OPEN_TO_AUDITORS) == (role == "auditor")


async def test_the_erasure_page_lists_legal_holds_and_retention_periods(memory):
    await memory.ingest([room("web:ops", "web:ann"), said("web:ops", "web:ann", "Atlas slips", id="1")])
    await memory.place_hold(person="web:ann", reason="<b>Case 14")
    await memory.erase(channel="web:ops", id="1")
    await memory.set_retention(365)
    await memory.set_retention(30, channel="web:ops")
    async with visiting(memory, "auditor") as console:
        page = (await console.get("/erase")).text
    for shown in ("&lt;b&gt;Case 14", "keeps 1 deleted message", "erased after 365 days", "erased after 30 days"):
        assert shown in page


async def test_the_demo_prints_a_link_that_signs_in():
    command = [sys.executable, "-m", "memroute", "demo", "--console", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = ""
            while not printed.rstrip().endswith("}") and (line := demo.stdout.readline()):
                printed += line
            address, _, token = json.loads(printed)["link"].partition("/console/sign-in#token=")
            async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=30) as client:
                await Console(client).post("/sign-in", token=token)
                assert "running, no event yet" in (await client.get("/console", follow_redirects=True)).text
        finally:
            demo.terminate()
    assert demo.returncode == 0


async def test_an_auditors_question_does_not_count_as_a_use_of_its_facts(memory):
    await memory.ingest([room("web:a", "web:ann"), room("web:b", "web:ann")])
    await memory.remember("Zephyr", "budget", "$180k", channel="web:a", speaker="web:ann", at=at())
    question = {"channel": "web:b", "speaker": "web:ann", "text": "What is the Zephyr budget?"}

    async def salience():
        await memory.decisions()  # saves what is held
        return (await memory.card("Zephyr")).facts[0].salience

    before = await salience()
    async with visiting(memory, "auditor") as console:
        assert "$180k" in (await console.post("/ask", **question)).text
    assert await salience() == pytest.approx(before)
    await memory.context(**question)
    assert await salience() > before


async def test_an_empty_memory_has_pages_too(memory):
    async with visiting(memory, "auditor") as console:
        for path in (
            "/",
            "/channels",
            "/review",
            "/entities",
            "/conflicts",
            "/decisions",
            "/access",
            "/log",
            "/erase",
            "/catch-up",
        ):
            assert (await console.get(path)).status_code == 200, path


@pytest.mark.parametrize(
    ("address", "status", "cause"),
    [
        ("/nowhere", 404, "no such page"),
        ("/block?id=web:a%2399", 404, "no block"),
        ("/block?id=7", 422, "channel#number"),
        ("/channel?id=web:a&from=yesterday", 422, "from:"),
        ("/channel?id=web:a&to=9999-12-31", 422, "to:"),
        ("/channel?id=web:a&topic=" + "9" * 30, 422, "topic:"),
        ("/channel?id=web:a&person=Nobody", 404, "nobody is called"),
        ("/channel?id=web:a&cursor=x", 422, "cursor"),
        ("/channels?page=0", 422, "page:"),
        ("/decision?id=gone", 404, "no decision"),
        ("/access/change?subject=web:a&kind=team&other=acme", 404, "no team acme"),
        ("/access/change?type=erase&subject=web:a&other=x", 422, "type:"),
        ("/erase?kind=channel&subject=web:typo", 404, "no channel"),
        ("/erase?kind=message&subject=web:a&id=typo", 404, "no message"),
    ],
)
async def test_bad_input_gets_a_page_that_names_the_cause(memory, address, status, cause):
    await memory.ingest([said("web:a", "web:ann", "hello")])
    async with visiting(memory, "operator") as console:
        answer = await console.get(address)
    assert answer.status_code == status and cause in answer.text


async def test_erasure_needs_its_confirmation(memory):
    await memory.ingest([said("web:a", "web:ann", "hello")])
    async with visiting(memory, "operator") as console:
        answer = await console.post("/erase", kind="person", subject="web:ann", confirmation="yes", expect="")
    assert answer.status_code == 422 and (await memory.status()).messages == 1


async def test_a_damaged_segment_is_shown_and_hides_nothing_else(memory, data):
    await memory.ingest(
        [room("web:a", "web:ann"), said("web:a", "web:ann", "old news"), said("web:a", "web:ann", "fresh", at(days=9))]
    )
    await memory.compact(datetime.fromisoformat(at(days=1)))
    for segment in (data / "cold").rglob("*.*"):
        segment.write_bytes(bytes(segment.stat().st_size))
    async with visiting(memory, "auditor") as console:
        block, timeline = await console.get("/block", id="web:a#1"), await console.get("/channel", id="web:a")
    assert "Not verified" in block.text
    assert "cannot be read" in timeline.text and "fresh" in timeline.text


async def test_a_card_can_be_read_as_of_a_day(memory):
    for value, day in (("$180k", 0), ("$240k", 10)):
        await memory.remember("Atlas", "budget", value, channel="web:a", speaker="web:ann", at=at(days=day))
    async with visiting(memory, "auditor") as console:
        page = (await console.get("/entity", name="Atlas", as_of=at(days=5)[:10])).text
    card, _, chart = page.partition('id="validity"')
    assert "$180k" in card and "$240k" not in card and "$240k" in chart


async def test_every_page_that_shows_a_message_logs_its_block(memory):
    await memory.ingest(
        [
            room("web:a", "web:ann"),
            said("web:a", "web:ann", "The Atlas budget is $180k."),
        ]
    )
    await memory.compact(datetime.fromisoformat(at(days=1)))
    with memory.services.write() as connection:
        keypoints.queue_reviews(connection, {1: 1})
    [fact] = (await memory.card("Atlas")).facts
    await memory.improve(fact.id, "contradict", value="$240k")
    decision = (await memory.context(channel="web:a", speaker="web:ann", text="Atlas budget?")).decision
    asked = {"/block": "web:a#1", "/fact": fact.id, "/decision": decision}
    quoting = set()
    async with visiting(memory, "auditor") as console:
        for path in routes(memory, "get"):
            before = await memory.audit_log(by="auditor", about="web:a#1")
            page = await console.get(path, id=asked.get(path, "web:a"), name="Atlas", q="budget")
            if "180k" in page.text:
                quoting.add(path)
                assert await memory.audit_log(by="auditor", about="web:a#1") != before, path
    assert quoting >= {"/block", "/channel", "/conflicts", "/decision", "/entity", "/fact", "/review", "/search"}


async def test_conflicts_beyond_the_first_page_can_be_reached(memory, monkeypatch):
    monkeypatch.setattr("memroute.server.console.pages.entities._CONFLICTS_A_PAGE", 1)
    for subject in ("Offsite", "Launch"):
        fact = await memory.remember(subject, "venue", "Harbour Hall", channel="web:a", speaker="web:ann")
        await memory.improve(fact.id, "contradict", value="Lakeside Lodge")
    async with visiting(memory, "auditor") as console:
        first, second = [(await console.get("/conflicts", page=page)).text for page in (1, 2)]
    assert 'rel="next"' in first and "Offsite" in first and "Launch" in second and 'rel="next"' not in second
