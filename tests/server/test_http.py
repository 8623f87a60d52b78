import asyncio
import json
import os
import re
import signal
import stat
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI

from memroute import Memory
from memroute.server.app import create_app
from memroute.server.guard import MAX_BODY_BYTES
from tests.support.chat import at, everything_in, room, said

DM, ANN = "web:dm", "web:ann"
QUESTION = {"channel": DM, "speaker": ANN, "text": "When does Project Quillon ship?"}
HISTORY = [room(DM, ANN), said(DM, ANN, "Project Quillon ships on May 9", id="1")]

READING = {
    *(f"POST /v1/{route}" for route in ("context", "search", "originals", "mcp", "messages/list")),
    *(f"POST /v1/{route}" for route in ("catch-up", "conversations", "open-questions", "commitments", "who-knows")),
    *(f"POST /v1/facts/{route}" for route in ("recall", "history", "card", "graph")),
    *(f"GET /v1/{route}" for route in ("facts/conflicts", "facts/entities", "models")),
}
# Each of these is tried outside its limits in test_limited_tokens.py.
LIMITED_MAY = READING | {
    *(f"POST /v1/{route}" for route in ("events", "chat/completions", "digests/subscribe", "digests/unsubscribe")),
    *(f"POST /v1/{route}" for route in ("responses", "responses/input_tokens", "messages", "messages/count_tokens")),
    *(f"POST /v1/facts/{route}" for route in ("remember", "improve", "forget", "pin")),
}
BOTS_MAY = LIMITED_MAY | {
    "GET /v1/status",
    *(f"POST /v1/{route}" for route in ("subscribe", "unsubscribe", "notices", "notices/acknowledge")),
}
# Besides every GET.
AUDITORS_MAY = READING | {"POST /v1/verify", "POST /v1/erase/plan", "POST /v1/retention/plan"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_of(app, token, path=""):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=f"http://test{path}", headers=bearer(token))


@pytest.fixture
async def api(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_TOKEN", "first-secret")
    async with Memory(data) as memory, client_of(create_app(memory), "first-secret") as client:
        yield client


async def token_for(api, role, **limits):
    name = "-".join(["the", role, *limits])
    return (await api.post("/v1/tokens", json={"name": name, "role": role, **limits})).json()["token"]


async def statuses(api, headers):
    """Of a call without arguments to every route, so that a new route is covered as soon as it exists."""
    paths = (await api.get("/openapi.json")).json()["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    assert len(routes) > 20

    async def call(method, path):
        standpoint = {"channel": DM, "speaker": ANN} if path.startswith("/v1/facts/") else {}
        return await api.request(method, path, headers=headers, params=standpoint)

    return {f"{m} {path}": (await call(m, path)).status_code for m, path in routes}


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer first", "Basic first-secret", b"Bearer \xa0\xff"])
async def test_every_route_needs_a_valid_token(api, authorization):
    headers = {"Authorization": authorization}

    assert set((await statuses(api, headers)).values()) == {401}
    assert (await api.get("/healthz", headers=headers)).status_code == 200


async def test_each_role_reaches_its_own_routes(api):
    async def reached(role, **limits):
        answers = await statuses(api, bearer(await token_for(api, role, **limits)))
        assert max(answers.values()) < 500
        return {route for route, status in answers.items() if status not in (401, 403)}

    everything = set(await statuses(api, {}))
    assert await reached("operator") == everything
    assert await reached("bot") == BOTS_MAY
    assert await reached("bot", channels=[DM]) == await reached("bot", channel=DM, speaker=ANN) == LIMITED_MAY
    assert await reached("auditor") == AUDITORS_MAY | {route for route in everything if route.startswith("GET")}


async def test_a_bot_cannot_grant(api):
    bot = bearer(await token_for(api, "bot"))
    grant = {"type": "share", "source": DM, "person": "web:bob"}

    refusal = await api.post("/v1/events", json={"events": [*HISTORY, grant]}, headers=bot)
    assert (refusal.status_code, refusal.json()["detail"][:9]) == (403, "events[2]")
    assert (await api.post("/v1/events", json={"events": HISTORY}, headers=bot)).json()["accepted"] == 2


async def test_a_token_is_shown_once_and_revoked_at_once(api, data):
    secret = await token_for(api, "auditor")
    assert (await api.get("/v1/status", headers=bearer(secret))).status_code == 200
    assert secret not in (await api.get("/v1/tokens")).text + (await api.get("/v1/log")).text
    assert secret.encode() not in everything_in(data)
    assert (await api.post("/v1/tokens", json={"name": "the-auditor", "role": "bot"})).status_code == 422

    assert (await api.delete("/v1/tokens/the-auditor")).status_code == 204
    assert (await api.get("/v1/status", headers=bearer(secret))).status_code == 401
    assert (await api.delete("/v1/tokens/the-auditor")).status_code == 404


async def test_events_in_and_context_originals_and_explanation_out(api):
    edit = {"type": "edit", "channel": DM, "id": "1", "text": "Project Quillon ships on May 12", "at": at(1)}
    taken = await api.post("/v1/events", json={"events": [*HISTORY, HISTORY[1], edit]})
    context = (await api.post("/v1/context", json=QUESTION | {"budget": 60})).json()

    async def get(route, **parameters):
        return (await api.get(f"/v1/{route}", params=parameters)).raise_for_status().json()

    assert taken.json() == {"accepted": 3, "duplicates": 1, "ignored": 0}
    assert edit["text"] in context["text"]
    assert len(context["text"].encode()) / 4 <= context["tokens"] <= 60
    assert context["items"][0]["sources"] == [{"channel": DM, "id": "1"}]
    assert (await get("decisions"))["decisions"] == [await get(f"decisions/{context['decision']}")]
    assert [(m["text"], m["tier"]) for m in (await get("messages", channel=DM))["messages"]] == [(edit["text"], "hot")]
    assert len((await get("versions", channel=DM, id="1"))["versions"]) == 2
    assert [(b["id"], b["messages"]) for b in (await get("blocks", channel=DM))["blocks"]] == [(f"{DM}#1", ["1"])]
    assert (await get("channel", channel=DM))["member_list"] == [ANN]
    assert await get("messages", channel="web:never") == {"messages": [], "next": None}
    assert (await get("status"))["pending"] == 0


@pytest.mark.parametrize(
    ("route", "body", "place"),
    [
        ("events", {"events": [HISTORY[1], said(DM, ANN, "zebrafish", "zebrafish")]}, "events[1].at"),
        ("events", {"events": [said("zebrafish", ANN, "zebrafish")]}, "events[0].channel"),
        ("events", {"events": [said(DM, ANN, "zebrafish \ud83d")]}, "events[0].text"),
        ("events", {"events": [{"type": "zebrafish"}]}, "events[0].type"),
        ("events", {"events": [{"type": ["share"]}]}, "events[0].type"),
        ("events", {"events": ["zebrafish"]}, "events[0]"),
        ("events", {"events": "zebrafish"}, "events"),
        ("events", {"events": [said(DM, ANN, "zebrafish")] * 10_001}, "events"),
        ("context", QUESTION | {"text": "zebrafish", "budget": -1}, "budget"),
        ("context", QUESTION | {"text": "zebrafish" * 120_000}, "text"),
        ("context", {"channel": DM, "text": "zebrafish"}, "speaker"),
        ("tokens", {"name": "zebrafish \ud83d", "role": "bot"}, "name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_error_names_the_place_and_echoes_no_text(api, route, body, place):
    reply = await api.post(f"/v1/{route}", content=json.dumps(body), headers={"Content-Type": "application/json"})

    assert (reply.status_code, reply.json()["detail"].partition(": ")[0]) == (422, place)
    assert "zebrafish" not in reply.text
    assert (await api.get("/v1/status")).json()["messages"] == 0


@pytest.mark.parametrize("body", [b'{"events": [zebrafish', b"\xff zebrafish", b"[" * 100_000], ids=lambda b: b[:3])
@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded"])
async def test_a_body_that_is_no_json_is_refused(api, body, kind):
    reply = await api.post("/v1/events", content=body, headers={"Content-Type": kind})

    assert reply.status_code in (400, 422)
    assert "zebrafish" not in reply.json()["detail"]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        (f"messages?channel={DM}&cursor=x", 422),
        (f"blocks?channel={DM}&cursor={'9' * 30}", 422),
        (f"channels?offset={'9' * 30}", 200),
        ("channel?channel=%00", 404),
        ("decisions/unknown", 404),
        (f"versions?channel={DM}&id=1", 404),
    ],
)
async def test_odd_arguments_get_an_answer(api, path, status):
    assert (await api.get(f"/v1/{path}")).status_code == status


async def test_the_promised_size_is_taken(api):
    body = json.dumps({"events": [said(DM, ANN, "ok") for _ in range(1000)]}).ljust(8 << 20)
    reply = await api.post("/v1/events", content=body, headers={"Content-Type": "application/json"})

    assert reply.json()["accepted"] == 1000


@pytest.mark.parametrize("is_declared", [True, False], ids=["with a length", "chunked"])
async def test_a_body_over_the_limit_is_refused_without_being_read_to_its_end(api, is_declared):
    sent = 0

    async def body():
        nonlocal sent
        while sent < 2 * MAX_BODY_BYTES:
            sent += 1 << 20
            yield b" " * (1 << 20)

    headers = {"Content-Length": str(2 * MAX_BODY_BYTES)} if is_declared else {}
    reply = await api.post("/v1/events", content=body(), headers=headers)

    assert (reply.status_code, "32 MiB" in reply.text) == (413, True)
    assert sent == (0 if is_declared else MAX_BODY_BYTES + (1 << 20))


async def test_openapi_states_the_events_the_limits_and_the_token(api):
    document = (await api.get("/openapi.json")).json()

    assert {"Message", "Edit", "Share", "Context"} <= document["components"]["schemas"].keys()
    assert "32 MiB" in document["info"]["description"]
    assert document["paths"]["/v1/context"]["post"]["security"] == [{"token": []}]


async def test_the_api_is_guarded_when_mounted_in_another_application(memory):
    host = FastAPI()
    host.mount("/memory", create_app(memory))

    async with client_of(host, (await memory.create_token("host", "bot")).token, "/memory") as api:
        assert (await api.get("/v1/status")).status_code == 200
        assert (await api.get("/v1/status", headers=bearer("wrong"))).status_code == 401


async def test_serve_makes_a_private_token_and_stops_cleanly_on_sigterm(data):
    command = [sys.executable, "-m", "memroute", "serve", "--data", data, "--port", "0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"NO_COLOR": "1"})
    try:
        url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as api:
            (await api.get("/healthz")).raise_for_status()
            token = (data / "token").read_text().strip()
            (await api.post("/v1/events", json={"events": HISTORY}, headers=bearer(token))).raise_for_status()
            context = await api.post("/v1/context", json=QUESTION, headers=bearer(token))
            decision = context.raise_for_status().json()["decision"]
        server.send_signal(signal.SIGTERM)
        _, log = await asyncio.to_thread(server.communicate, timeout=60)
    finally:
        server.kill()

    assert server.returncode == 0
    assert token not in log
    assert "Quillon" not in log
    assert stat.S_IMODE((data / "token").stat().st_mode) == 0o600
    async with Memory(data) as memory, client_of(create_app(memory), token) as api:
        assert (await api.get(f"/v1/decisions/{decision}")).json()["shown"] == [{"channel": DM, "id": "1"}]


async def test_a_token_without_the_role_is_refused_before_its_body_is_read(api):
    async def body():
        raise AssertionError("the body was read")
        yield

    headers = bearer(await token_for(api, "auditor"))
    for route in ("events", "erase", "facts/remember", "tokens"):
        assert (await api.post(f"/v1/{route}", content=body(), headers=headers)).status_code == 403


async def test_an_event_that_the_token_may_not_send_is_refused_before_its_fields_are_checked(api):
    batch = {"events": [{"type": "channel", "channel": DM, "readers": "members", "members": [1] * 1000}]}
    headers = bearer(await token_for(api, "bot", channels=[DM]))

    assert (await api.post("/v1/events", json=batch, headers=headers)).status_code == 403


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("events", b'{"events": [' + b"{}," * 600_000),
        ("events", b'{"events": [{"members": [' + b"1," * 4_100_000),
        ("context", b"{" + b'"a\\\\": 1,' * 60_000),
    ],
    ids=["objects", "entries", "fields"],
)
async def test_a_body_with_too_many_values_is_refused_unparsed(api, route, body):
    reply = await api.post(f"/v1/{route}", content=body, headers={"Content-Type": "application/json"})

    assert (reply.status_code, "send it in parts" in reply.json()["detail"]) == (413, True)


async def test_json_inside_a_text_counts_as_no_values(api):
    text = '{"a\\":[1,2]},' * 40_000 + "\\"

    assert (await api.post("/v1/context", json=QUESTION | {"text": text})).status_code == 200


async def test_a_batch_with_many_unknown_fields_is_one_fault(api):
    reply = await api.post("/v1/events", json={"events": []} | dict.fromkeys(map(str, range(1000))))

    assert (reply.status_code, reply.json()["detail"]) == (422, "body: should have only the field `events`")
