"""A call of every route in the OpenAPI document."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import httpx

from benchmarks import team
from benchmarks.server import Server
from benchmarks.sweep.calls import BUSY, LONG_AGO, READ, SOON_AFTER, Call, Sample, covering, first_keypoint, operations

_NEEDING_AN_LLM = {"POST /v1/chat/completions", "GET /v1/models", "POST /v1/facts/extract"}  # see the part `proxy`


def send(http: httpx.Client, name: str, **request: Any) -> httpx.Response:
    method, path = name.partition(",")[0].split()
    reply = http.request(method, path.format_map(request.pop("path", {})), **request)
    if reply.is_error:
        raise SystemExit(f"{name} answered {reply.status_code}: {reply.text[:300]}")
    return reply


def routes(server: Server, http: httpx.Client, sample: Sample) -> Iterator[Call]:
    listed = operations(http.get("/openapi.json").json()) - _NEEDING_AN_LLM
    groups = (_reads, _fact_reads, _events, _changes, _whole)
    return covering(listed, (call for group in groups for call in group(_Api(server, http), sample)))


class _Api:
    def __init__(self, server: Server, http: httpx.Client) -> None:
        self.server, self.http = server, http

    def call(self, name: str, fields: dict[str, Any], visits: int = 1, **more: Any) -> Call:
        request = {"json" if name.startswith("POST") else "params": fields, "path": fields, **more}
        return Call(name, lambda: send(self.http, name, **request), visits)

    def read(self, route: str, /, **fields: Any) -> Call:
        return self.call(route, fields, READ)

    def change(self, route: str, /, **fields: Any) -> Call:
        return self.call(route, fields)


def _reads(api: _Api, sample: Sample) -> Iterator[Call]:
    for path in ("healthz", "readyz", "metrics"):
        yield api.read(f"GET /{path}")
    yield Call("GET /readyz/adapters", lambda: api.http.get("/readyz/adapters"), READ)  # 503, since none is set up
    for path in ("status", "decisions", "channels", "teams", "links", "entities", "log", "receipts", "tokens"):
        yield api.read(f"GET /v1/{path}")
    for path in ("messages", "blocks", "topics", "channel"):
        yield api.read(f"GET /v1/{path}", channel=BUSY)
    yield api.read("GET /v1/versions", channel=BUSY, id=sample.message)
    yield api.read("GET /v1/decisions/{decision}", decision=sample.decision)
    yield api.read("GET /v1/find/channel", wanted=BUSY)
    yield api.read("GET /v1/find/person", wanted=sample.person)
    yield api.read("GET /v1/audit", block=sample.block)
    yield api.read("POST /v1/context", text=sample.question, **sample.standpoint)
    yield api.read("POST /v1/search", text=sample.question)
    yield api.read("POST /v1/search, as a speaker", text=sample.question, **sample.standpoint)
    yield api.read(
        "POST /v1/originals", sources=[{"channel": BUSY, "id": sample.message}], around=5, **sample.standpoint
    )
    yield api.read("POST /v1/erase/plan, a person", person=sample.person)
    yield api.read("POST /v1/erase/plan, a channel", channel=BUSY)
    yield api.read("POST /v1/compact, a dry run", before=SOON_AFTER, dry_run=True)
    tool = {"name": "search", "arguments": {"text": sample.question}}
    headers = {"Accept": "application/json, text/event-stream"}
    headers |= {f"X-Memroute-{name}": value for name, value in sample.standpoint.items()}
    yield api.call(
        "POST /v1/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}, READ, headers=headers
    )


def _fact_reads(api: _Api, sample: Sample) -> Iterator[Call]:
    for case, viewer in (("", {}), (", as a speaker", sample.standpoint)):
        yield api.read(f"GET /v1/facts/entities{case}", **viewer)
        yield api.read(f"GET /v1/facts/conflicts{case}", **viewer)
        yield api.read(f"POST /v1/facts/recall, the latest{case}", **viewer)
        yield api.read(f"POST /v1/facts/recall, by a question{case}", text=sample.question, **viewer)
        yield api.read(f"POST /v1/facts/card{case}", name=sample.subject, **viewer)
        yield api.read(f"POST /v1/facts/card, a person's{case}", name=sample.person, **viewer)
        yield api.read(f"POST /v1/facts/graph{case}", name=sample.subject, **viewer)
    yield api.read("POST /v1/facts/recall, by a rare attribute", attribute="allergy")
    yield api.read("POST /v1/facts/recall, in a quiet channel", channel=sample.own)
    yield api.read("GET /v1/facts/entities, in a quiet channel", channel=sample.own)
    yield api.read("GET /v1/facts/conflicts, in a quiet channel", channel=sample.own)
    yield api.read("POST /v1/facts/history", fact=sample.fact)
    yield api.read("GET /v1/facts/jobs")
    yield api.read("GET /v1/subscriptions")


def _events(api: _Api, sample: Sample) -> Iterator[Call]:
    numbers = count()

    def event(case: str, **fields: Any) -> Call:
        """Each visit sends a new one, with its number in place of `{}`."""

        def run() -> None:
            written = json.dumps({"events": [{"channel": BUSY, **fields}]}).replace("{}", str(next(numbers)))
            send(api.http, "POST /v1/events", json=json.loads(written))

        return Call(f"POST /v1/events, {case}", run, READ)

    yield event("a message", type="message", id=sample.own + "{}", author=sample.person, text=sample.question)
    yield event("an edit", type="edit", id=sample.message, text=sample.question + " {}")
    for kind in ("join", "leave"):
        yield event(f"a {kind}", type=kind, person=sample.own_person + "{}")
        yield api.change(f"POST /v1/context, after a {kind}", text=sample.question, **sample.standpoint)
    yield event("a late leave", type="leave", person=sample.own_person + "{}", at=LONG_AGO)
    yield api.change("POST /v1/context, after a late leave", text=sample.question, **sample.standpoint)
    yield event("a new channel", type="message", channel=sample.own + "{}", id="0", author=sample.person, text="hello")


def _changes(api: _Api, sample: Sample) -> Iterator[Call]:
    fact, other, *_ = sample.own_facts
    yield api.change(
        "POST /v1/facts/remember", subject=sample.subject, attribute="site", value="Leeds", **sample.standpoint
    )
    yield api.change("POST /v1/facts/pin", fact=fact)
    yield api.change("POST /v1/facts/improve", fact=fact, action="contradict", other=other)
    yield api.change("POST /v1/facts/settle", fact=fact, action="coexist", other=other)
    yield api.change("POST /v1/facts/undo", fact=fact)
    yield api.change("POST /v1/facts/forget", fact=other, reason="a test")
    for path in ("subscribe", "unsubscribe"):
        yield api.change(f"POST /v1/{path}", channel=BUSY)
    for path in ("notices", "retry", "embed"):
        yield api.change(f"POST /v1/{path}")
    yield api.change("POST /v1/notices/acknowledge", ids=[])
    for path in ("share", "unshare"):
        yield api.change(f"POST /v1/{path}", source=BUSY, target=sample.own)
    for path in ("trust", "untrust"):
        yield api.change(f"POST /v1/{path}", channel=sample.own, team=team.TEAM)
    yield api.change("POST /v1/link", identities=[sample.person, sample.own_person])
    yield api.change("POST /v1/unlink", identity=sample.own_person)
    for path in ("add", "remove"):
        yield api.change(f"POST /v1/teams/{path}", team="team:routes", people=[sample.person])
        yield api.change(f"POST /v1/entities/{path}", name="Southwind")
    yield api.change("POST /v1/tokens", name="sweep", role="bot")
    yield api.change("DELETE /v1/tokens/{name}", name="sweep")
    yield api.change("POST /v1/topics/move", channel=BUSY, id=sample.message)
    first, second = send(api.http, "GET /v1/topics", params={"channel": BUSY, "limit": 2}).json()["topics"]
    yield api.change("POST /v1/topics/merge", channel=BUSY, topic=first["topic"], into=second["topic"])
    yield api.change("POST /v1/compact, one block", before=SOON_AFTER)
    yield api.change("POST /v1/blocks/recompact", block=sample.own_block)
    keypoint = first_keypoint(api.server, sample.own_block)
    yield api.change("POST /v1/blocks/correct", block=sample.own_block, keypoint=keypoint, text="It was signed.")
    yield api.change("POST /v1/blocks/restore", block=sample.own_block)


def _whole(api: _Api, sample: Sample) -> Iterator[Call]:
    """A delete is answered at once, and then the index is built anew, as for any erasure."""
    for path in ("verify", "reindex", "facts/rebuild"):
        yield api.change(f"POST /v1/{path}")._replace(is_whole=True)
    yield api.change("POST /v1/events, a delete", events=[{"type": "delete", "channel": sample.own, "id": "2"}])
    yield api.change("POST /v1/erase, a message", channel=sample.own, id="1")
