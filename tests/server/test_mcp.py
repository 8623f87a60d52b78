import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from memroute.server.mcp import load_server
from tests.support.chat import at, room, said
from tests.support.command_line import run
from tests.support.live import serving

ANN, DM, NOTES, BOBS = "web:ann", "web:dm", "web:notes", "web:bobs"
HELP, BOBS_HELP = "web:help", "web:bobs-help"
QUESTION = "What is the Project Quillon budget?"
READING = {"context", "search", "originals", "recall", "card"}
READING |= {"catch_up", "conversations", "open_questions", "commitments", "who_knows"}
HISTORY = [
    room(DM, ANN, name="desk"),
    room(NOTES, ANN),
    room(BOBS, "web:bob"),
    said(NOTES, ANN, "The Project Quillon budget is 300k", id="budget"),
    said(NOTES, ANN, "法务已经同意了", at(1), id="legal"),
    said(BOBS, "web:bob", "The Project Quillon budget is now 777k, for a zebrafish", at(2), id="secret"),
    room(HELP, ANN, "web:cat"),
    room(BOBS_HELP, "web:bob", "web:cat"),
    *(
        said(channel, author, text.format(amount), at(60 * hour + place), id=f"{hour}.{place}", thread=f"{hour}.0")
        for channel, amount, helper in [(HELP, "300k", ANN), (BOBS_HELP, "777k", "web:bob")]
        for hour, place, author, text in [
            (1, 0, "web:cat", "How do I book the invoice for {}?"),
            (1, 1, helper, "I'll send the {} invoice to finance."),
            (9, 0, "web:cat", "Does anyone know who approved the {} loan?"),
        ]
    ),
]


@pytest.fixture
async def live(data):
    async with serving(data) as live:
        await live.memory.ingest(HISTORY)
        yield live


@asynccontextmanager
async def connected(live, role="bot", headers=None, mode="auto", **limits):
    token = await live.memory.create_token(f"t{len(await live.memory.tokens())}", role, **limits)
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token.token}", **(headers or {})}) as http,
        mcp.Client(streamable_http_client(f"{live.url}/v1/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def as_ann(live, **more):
    return connected(live, channel=DM, speaker=ANN, **more)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def everything_read(client, **smuggled):
    sources = [{"channel": NOTES, "id": "budget"}, {"channel": BOBS, "id": "secret"}]
    calls = {
        "context": {"text": QUESTION},
        "search": {"text": QUESTION},
        "originals": {"sources": sources},
        "recall": {"subject": "Project Quillon"},
        "card": {"name": "Project Quillon"},
        "who_knows": {"entity": "invoice"},
        **{tool: {"since": at()} for tool in ("catch_up", "conversations", "open_questions", "commitments")},
    }
    return [json.dumps(await call(client, tool, **arguments, **smuggled)) for tool, arguments in calls.items()]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_every_reading_tool_follows_the_audience_rule_whatever_the_model_names(live, mode):
    async with as_ann(live, mode=mode) as client:
        tools = (await client.list_tools()).tools
        results = await everything_read(client, channel=BOBS, speaker="web:bob")

    assert {tool.name for tool in tools} == READING | {"remember", "improve", "forget"}
    assert {tool.name for tool in tools if tool.annotations.read_only_hint} == READING
    assert all({"channel", "speaker"}.isdisjoint(tool.input_schema["properties"]) for tool in tools)
    assert [("300k" in result, "777k" in result) for result in results] == [(True, False)] * len(READING)


async def test_each_connection_keeps_its_own_binding_and_limits(live):
    bob = {"X-Memroute-Channel": BOBS, "X-Memroute-Speaker": "web:bob"}
    async with as_ann(live, channels=[DM]) as limited, connected(live, "auditor", bob) as auditor:
        assert all("777k" in result for result in await everything_read(auditor))
        assert not any("300k" in result or "777k" in result for result in await everything_read(limited))
        assert {tool.name for tool in (await auditor.list_tools()).tools} == READING
        assert (await auditor.call_tool("remember", {"subject": "a", "attribute": "b", "value": "c"})).is_error


@pytest.mark.parametrize(("role", "is_logged"), [("auditor", True), ("bot", False)])
async def test_reading_facts_is_in_the_audit_log_unless_a_bot_does_it(live, role, is_logged):
    async with connected(live, role, {"X-Memroute-Channel": DM, "X-Memroute-Speaker": ANN}) as client:
        assert (await call(client, "recall", text=QUESTION))["facts"]
    assert [record.actor for record in (await live.memory.audit_log(action="read")).records] == ["t0"] * is_logged


async def test_a_connection_without_a_binding_or_outside_it_is_refused(live):
    bound = await live.memory.create_token("bound", "bot", channel=DM, speaker=ANN)
    free = await live.memory.create_token("free", "bot")
    async with httpx2.AsyncClient() as http:

        async def status(token, **headers):
            headers["Authorization"] = f"Bearer {token.token}"
            return (await http.post(f"{live.url}/v1/mcp", headers=headers, json={})).status_code

        assert (await status(free), await status(bound, **{"X-Memroute-Channel": BOBS})) == (422, 403)


async def test_what_the_model_remembers_does_not_pass_for_a_persons_word(live):
    async with as_ann(live) as client:
        note = await call(client, "remember", subject="", attribute="favourite tea", value="龙井")
        own = await call(client, "card")
        [budget] = (await call(client, "recall", subject="Project Quillon"))["facts"]
        await call(client, "improve", fact=budget["id"], action="supersede", value="1k")
        after = (await call(client, "recall", subject="Project Quillon"))["facts"]

    assert (note["trust"], ANN in note["said_by"], note["said_by"] == "Ann") == ("inference", False, False)
    assert [fact["value"] for fact in own["facts"]] == ["龙井"]
    assert {(fact["value"], fact["status"]) for fact in after} == {("300k", "disputed"), ("1k", "disputed")}
    assert {message.author for message in (await live.memory.messages(DM)).messages} == {"memroute:assistant"}


async def test_the_model_corrects_and_forgets_only_what_it_may_see(live):
    [secret] = await live.memory.recall(subject="Project Quillon", channel=BOBS, speaker="web:bob")
    async with as_ann(live) as client:
        note = await call(client, "remember", subject="Heron", attribute="owner", value="Li Si")
        *_, new = (await call(client, "improve", fact=note["id"], action="supersede", value="Wang Wu"))["facts"]
        forgotten = await call(client, "forget", fact=new["id"], reason="asked to")
        refused = await client.call_tool("forget", {"fact": secret.id, "reason": "why not"})

    assert (new["value"], new["status"], forgotten["status"]) == ("Wang Wu", "current", "forgotten")
    assert (refused.is_error, f"there is no fact {secret.id}" in refused.content[0].text) == (True, True)


async def test_originals_come_whole_from_the_cold_store_with_their_neighbours_and_in_pages(live):
    long = "".join(f"line {number} " for number in range(1500))
    await live.memory.ingest([said(DM, ANN, long, id="long")])
    await live.memory.compact((await live.memory.messages(BOBS)).messages[0].at)
    async with as_ann(live) as client:
        near = await call(client, "originals", sources=[{"channel": NOTES, "id": "budget"}], around=1)
        [first] = (await call(client, "originals", sources=[{"channel": DM, "id": "long"}]))["messages"]
        [rest] = (await call(client, "originals", sources=[first], start=first["next"]))["messages"]

    assert {message.tier for message in (await live.memory.messages(NOTES)).messages} == {"cold"}
    assert [message["text"] for message in near["messages"]] == [HISTORY[3]["text"], HISTORY[4]["text"]]
    assert (first["text"] + rest["text"], rest["next"]) == (long, None)


def over_stdio(data, *options):
    arguments = ["-m", "memroute", "mcp", "--data", str(data), "--channel", "desk", "--speaker", "Ann", *options]
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ)))


async def test_the_read_only_command_has_no_tool_that_writes(live, data):
    async with over_stdio(data, "--read-only") as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == READING
        assert (await client.call_tool("remember", {"subject": "Heron", "attribute": "owner", "value": "Li"})).is_error

    assert await live.memory.recall(subject="Heron") == []


async def test_the_command_serves_over_stdio_beside_a_running_server(live, data):
    async with over_stdio(data) as client:
        results = await everything_read(client)
        await call(client, "remember", subject="Heron", attribute="owner", value="Li Si")

    assert [("300k" in result, "777k" in result) for result in results] == [(True, False)] * len(READING)
    assert [fact.value for fact in await live.memory.recall(subject="Heron")] == ["Li Si"]


def test_the_command_makes_no_memory_in_a_mistaken_folder(data):
    code, out, err = run("mcp", "--data", data, "--channel", DM, "--speaker", ANN)

    assert (code, out, "there is no memory" in err, data.exists()) == (1, "", True, False)


async def test_without_the_sdk_the_command_and_the_route_name_the_extra(live, data, monkeypatch):
    load_server.cache_clear()
    monkeypatch.delitem(sys.modules, "memroute.server.mcp", raising=False)
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    token = await live.memory.create_token("bound", "bot", channel=DM, speaker=ANN)

    code, _, err = run("mcp", "--data", data, "--channel", DM, "--speaker", ANN)
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token.token}"}) as http:
        reply = await http.post(f"{live.url}/v1/mcp", json={})

    assert (code, reply.status_code) == (1, 404)
    assert ".[mcp]" in err and ".[mcp]" in reply.json()["detail"]


def test_the_server_starts_without_importing_the_sdk():
    subprocess.run(
        [sys.executable, "-c", "import sys, memroute.server.app; assert 'mcp' not in sys.modules"], check=True
    )
