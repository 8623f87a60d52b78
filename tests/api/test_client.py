import inspect
import json
import os
import pkgutil
import re
import shutil
import socket
import stat
import subprocess
import sys
from datetime import UTC, datetime

import httpx
import pytest
from pydantic_core import to_json

import memroute
from memroute import Client, ForbiddenError, InvalidInputError, Memory, NotFoundError, StorageError, UnreachableError
from memroute.api.access_changes import ChangeOptions
from memroute.api.reading import Filters
from memroute.api.registry import OPERATIONS, Permission, operation
from memroute.compaction.compactor import CompactionRun
from memroute.events import Message
from memroute.server.address import announced, find_server
from memroute.server.app import create_app
from tests.support.chat import START, at, room, said
from tests.support.command_line import run, run_json, write_events

ANN, DM, NOTES = "web:ann", "web:dm", "web:笔记 #1&x"
HERE = {"channel": DM, "speaker": ANN}
HISTORY = [
    room(DM, ANN, name="desk"),
    room(NOTES, ANN),
    {"type": "team", "team": "web:T", "members": [ANN]},
    {"type": "link", "identities": [ANN, "slack:ann"]},
    {"type": "entity", "name": "Heron", "aliases": ["the bird"]},
    said(NOTES, ANN, "The Project Quillon budget is 300k", id="1"),
    said(NOTES, ANN, "Lunch is at noon", at(days=2), id="2"),
]
ENGINE = {"spacy", "tantivy", "onnxruntime", "sqlalchemy", "numpy", "fastapi"}

# These name the server's files, or are for the server alone.
LOCAL_ONLY = {"import_history", "export", "backup", "find_token"}


def methods_of(kind):
    public = inspect.getmembers(kind, inspect.iscoroutinefunction)
    return {name: inspect.signature(method) for name, method in public if not name.startswith("_")}


def test_the_client_has_the_methods_and_signatures_of_memory():
    assert methods_of(Client) == {name: shape for name, shape in methods_of(Memory).items() if name not in LOCAL_ONLY}


def test_each_operation_has_a_function_that_takes_its_arguments():
    bundles = {"options": ChangeOptions, "filters": Filters}
    for name, declared in OPERATIONS.items():
        function = pkgutil.resolve_name(f"memroute.api.{declared.implementation}")
        taken = [*inspect.signature(function).parameters][1:]
        shared = next(
            (bundles[each].__annotations__ for each in taken if each in bundles), ["actor"] * declared.logs_reading
        )
        assert [each for each in taken if each not in bundles] == [
            each for each in [*declared.signature.parameters][1:] if each not in shared
        ], name


def test_an_operation_with_no_role_is_refused():
    async def open_to_all(self):
        """Has a docstring."""

    with pytest.raises(TypeError, match="needs a role"):
        operation("GET", "all", Permission(()), "status.status")(open_to_all)


def test_everything_public_has_a_docstring():
    for kind in (getattr(memroute, name) for name in memroute.__all__):
        methods = [member for name, member in vars(kind).items() if name[0] != "_" and inspect.isfunction(member)]
        assert all(each.__doc__ for each in (kind, *methods)), kind


@pytest.fixture
async def client(memory):
    token = (await memory.create_token("remote", "operator")).token
    async with Client("http://test/v1/", f"{token}\n", transport=httpx.ASGITransport(create_app(memory))) as client:
        assert (await client.ingest(event for event in HISTORY)).accepted == len(HISTORY)
        yield client


class Noting:
    def __init__(self, client):
        self._client, self.called = client, {"ingest", "open", "close"}

    def __getattr__(self, name):
        self.called.add(name)
        return getattr(self._client, name)


def settled(result):
    """A fact's salience rises a moment after it is read, so two reads may differ in it."""
    return re.sub(rb'"salience":[\d.]+', b"", to_json(result))


async def test_every_method_reaches_its_route_and_reads_what_memory_reads(client, memory):
    remote, block = Noting(client), f"{NOTES}#1"
    context = await remote.context(text="What is the Project Quillon budget?", at=START, **HERE)
    await remote.subscribe(DM, "Heron")
    fact = await remote.remember("Heron", "owner", "Li Si", held_from=START, lasting=True, **HERE)
    *_, new = (await remote.improve(fact.id, "supersede", value="Wang Wu", **HERE)).facts
    [notice] = await remote.notices(platform="web")
    await remote.acknowledge_notices({notice.id})
    assert (await remote.pin(new.id)).pinned
    assert (await remote.compact(datetime(2026, 3, 3, tzinfo=UTC))).blocks == 1
    [point] = (await remote.audit(block)).block.keypoints
    assert (await remote.correct_keypoint(block, point.id, "300k for Quillon")).keypoints[0].corrected
    assert (await remote.recompact(block)).left == 0
    token = await remote.create_token("张三.bot", "bot", channels={DM})

    await remote.subscribe_digest(every="week", timezone="Asia/Shanghai", **HERE)
    for name, arguments in [("catch_up", []), ("open_questions", []), ("commitments", []), ("who_knows", ["Heron"])]:
        theirs, ours = [await getattr(each, name)(*arguments, since=START, **HERE) for each in (remote, memory)]
        assert theirs.model_copy(update={"decision": ours.decision}) == ours, name

    for name, arguments, keywords in [
        ("explain", [context.decision], {}),
        ("decisions", [DM, 5], {}),
        ("recall", [], {"subject": "Heron", "as_of": at(1)}),
        ("history", [new.id], HERE),
        ("conflicts", [], HERE),
        ("card", ["Heron"], {"as_of": START}),
        ("graph", ["Heron"], {"hops": 1}),
        ("known_entities", [], {"limit": 1}),
        ("extraction_jobs", [], {"state": "failed"}),
        ("unread_blocks", [], {}),
        ("search", ["Quillon"], {"within": NOTES}),
        ("list_messages", [], {"within": NOTES, "since": START}),
        ("conversations", [], {"author": "Ann"}),
        ("digests", [], {}),
        ("originals", [context.items[0].sources], HERE),
        ("messages", [NOTES], {}),
        ("versions", [NOTES, "1"], {}),
        ("blocks", [NOTES], {}),
        ("topics", [NOTES], {}),
        ("channels", [1, 0], {"matching": "desk"}),
        ("channel", [NOTES], {}),
        ("find_channel", ["desk"], {}),
        ("find_person", ["Ann"], {}),
        ("audit_log", [], {"action": "create-token"}),
        ("plan_erasure", [], {"person": ANN}),
        *((name, [], {}) for name in ("teams", "links", "entities", "subscriptions", "verify", "tokens", "reindex")),
    ]:
        theirs, ours = [await getattr(each, name)(*arguments, **keywords) for each in (remote, memory)]
        assert (type(theirs), settled(theirs)) == (type(ours), settled(ours)), name

    for undo, do, arguments, keywords in [
        ("unshare", "share", [DM], {"target": NOTES}),
        ("untrust", "trust", [DM, "web:T"], {}),
        ("remove_from_team", "add_to_team", ["web:U", ["Ann"]], {}),
    ]:
        preview = await getattr(remote, do)(*arguments, **keywords, dry_run=True)
        assert preview == await getattr(memory, do)(*arguments, **keywords, dry_run=True)
        with pytest.raises(memroute.StaleError):
            await getattr(remote, do)(*arguments, **keywords, expect="other")
        await getattr(remote, do)(*arguments, **keywords, expect=preview.fingerprint)
        await getattr(remote, undo)(*arguments, **keywords)
    await remote.link([ANN, "web:new"], allow_unknown=True)
    await remote.unlink("web:new")
    assert await remote.add_entity("Egret", ["白鹭"]) in await memory.entities()
    await remote.remove_entity("Egret")
    old, rival = (await remote.improve(new.id, "contradict", value="Zhao Liu")).facts[-2:]
    await remote.settle_conflict(rival.id, old.id, "supersede")
    assert any(step.undone for step in (await remote.undo_ruling(rival.id)).steps)
    assert (await remote.restore_block(block)).kind == "raw"
    later, earlier = await memory.topics(NOTES)
    await remote.merge_topics(NOTES, later.topic, earlier.topic)
    assert len(await memory.topics(NOTES)) == 1
    await remote.move_message(NOTES, "2")
    assert len(await memory.topics(NOTES)) == 2
    await remote.unsubscribe(DM)
    await remote.unsubscribe_digest(**HERE)
    await remote.revoke_token(token.name)
    await remote.wait_for_embeddings()
    assert (await memory.subscriptions(), await memory.find_token(token.token)) == ([], None)
    assert (await remote.forget(new.id, "done")).status == "forgotten"
    assert await remote.rebuild_facts() > 0
    assert [await remote.erase(channel=NOTES)] == await remote.receipts()
    assert await remote.set_retention(30) == await remote.retention()
    assert [await remote.place_hold(channel=DM)] == await remote.holds()
    assert (await remote.plan_retention()).held == (await remote.apply_retention()).held
    assert (await remote.release_hold(channel=DM)).messages == len((await remote.held_messages()).messages)
    with pytest.raises(InvalidInputError, match="ENCRYPTION_KEY"):
        await remote.rekey()
    assert (await remote.status()).messages == (await remote.retry()).messages
    with pytest.raises(InvalidInputError, match=r"(?i)llm"):
        await remote.extract_facts()
    assert remote.called == methods_of(Client).keys()


async def test_errors_have_the_class_and_the_words_of_memorys(client, memory):
    for kind, call in [
        (InvalidInputError, lambda m: m.ingest([HISTORY[-1], said(DM, "ann", "hi")])),
        (InvalidInputError, lambda m: m.ingest(HISTORY[-1])),
        (InvalidInputError, lambda m: m.context(text="", at=START.replace(tzinfo=None), **HERE)),
        (InvalidInputError, lambda m: m.context(text="\ud83d", budget=-1, **HERE)),
        (InvalidInputError, lambda m: m.messages(DM, "x")),
        (InvalidInputError, lambda m: m.topics(DM, 0)),
        (InvalidInputError, lambda m: m.search("x", limit=201)),
        (InvalidInputError, lambda m: m.compact("2026-03-03")),
        (NotFoundError, lambda m: m.explain("no such?one")),
        (NotFoundError, lambda m: m.history("0" * 16)),
    ]:
        with pytest.raises(kind) as local:
            await call(memory)
        with pytest.raises(kind) as remote:
            await call(client)
        assert str(remote.value) == str(local.value)
    for name in ("", "..", "../status"):
        with pytest.raises(NotFoundError):
            await client.explain(name)


async def test_an_unfinished_compaction_is_a_result_on_both(client, memory, monkeypatch):
    monkeypatch.setattr(memory.services.compactor, "compact", lambda *_, **__: CompactionRun(untried=2))

    remote = await client.compact("2026-03-03T00:00:00Z")
    assert remote == await memory.compact("2026-03-03T00:00:00Z")
    assert remote.left == 2


async def test_a_channel_alone_means_the_audience_in_search_as_in_recall(client):
    await client.ingest([room("web:other", "web:bo")])

    for channel, is_shown in ((DM, True), ("web:other", False)):
        assert bool(await client.search("Quillon", channel=channel)) == is_shown
        assert bool(await client.search("Quillon", channel=channel, within=NOTES)) == is_shown
        assert bool(await client.recall("Project Quillon budget", channel=channel)) == is_shown
    assert await client.search("Quillon", within=DM) == []


async def test_a_node_without_the_api_role_says_so(data):
    async with Memory(data, roles=["worker"]) as worker:
        client = Client("http://test", "t", transport=httpx.ASGITransport(create_app(worker)))
        with pytest.raises(UnreachableError, match="lacks the api role"):
            await client.status()


async def test_a_failing_store_and_a_revoked_token_are_told_apart(client, memory, monkeypatch):
    async def fail():
        raise StorageError("the disk is full")

    monkeypatch.setattr(memory, "status", fail)
    with pytest.raises(StorageError, match="the disk is full"):
        await client.status()
    await memory.revoke_token("remote")
    with pytest.raises(ForbiddenError):
        await client.status()


async def test_a_server_that_is_not_there_or_is_not_memroute_is_unreachable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{closed.getsockname()[1]}", "t") as client:
            with pytest.raises(UnreachableError, match="ConnectError"):
                await client.status()
    for page in (httpx.Response(503, text="<h1>Busy</h1>"), httpx.Response(200, json={}), httpx.Response(204)):
        async with Client("http://test", "t", transport=httpx.MockTransport(lambda _, page=page: page)) as client:
            with pytest.raises(UnreachableError, match=f"HTTP {page.status_code}"):
                await client.teams()


@pytest.mark.parametrize(
    ("url", "token"), [("localhost:8700", "t"), ("http://", "t"), ("http://a", ""), ("http://a", "密")]
)
def test_a_bad_address_or_token_is_refused_at_once(url, token):
    with pytest.raises(InvalidInputError):
        Client(url, token)


async def test_more_events_than_one_request_takes_are_sent_in_several(client):
    event = Message(channel=DM, id="again", author=ANN, text="ok")

    assert dict(await client.ingest([event] * 10_001)) == {"accepted": 1, "duplicates": 10_000, "ignored": 0}


def test_a_context_opens_the_last_user_turn_and_changes_nothing_else():
    context = memroute.Context(text="MEMORY", tokens=2, loaded=[], decision="d", items=[])
    system, turn, reply = {"role": "system", "content": "s"}, {"role": "user", "content": "q"}, object()
    [opened] = context.to_messages("q")

    assert opened == {"role": "user", "content": "MEMORY\n\nThe message to answer:\nq"}
    assert context.to_messages([system, turn, reply, turn, reply]) == [system, turn, reply, opened, reply]
    assert context.to_messages([system]) == [system, {"role": "user", "content": "MEMORY"}]
    assert context.model_copy(update={"text": ""}).to_messages("q") == [turn] == [{"role": "user", "content": "q"}]


def run_apart(*arguments):
    """The command's JSON, and the packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "memroute", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), set(re.findall(r"\| +(\w+)[\w.]*$", done.stderr, re.MULTILINE))


def test_commands_ask_a_running_server_and_open_the_folder_when_it_is_gone(data, tmp_path):
    run_json("import", write_events(tmp_path / "events.jsonl", HISTORY), "--data", data)
    asking = ("context", "Quillon budget?", "--channel", "desk", "--speaker", "Ann", "--at", "2026-05-01", "--explain")
    settings = {"MEMROUTE_TOKEN": "unknown to the commands", "MEMROUTE_TIMEZONE": "Asia/Shanghai"}
    command = [sys.executable, "-m", "memroute", "serve", "--data", data, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | settings) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx.Client(transport=httpx.HTTPTransport(retries=7)) as api:
                api.get(f"{url}/healthz").raise_for_status()
                as_command = {"Authorization": f"Bearer {find_server(data).token}"}
                assert api.post(f"{url}/v1/erase", json={"person": ANN}, headers=as_command).status_code == 403
            context, imported = run_apart(*asking, "--data", data)
            matches, imported_too = run_apart("search", "Quillon", "--data", data)
            facts, imported_for_facts = run_apart("recall", "--archived", "--channel", "desk", "--data", data)
            assert "there is no channel" in run("search", "Quillon", "--channel", "none", "--data", data).err
            assert stat.S_IMODE((data / "server.json").stat().st_mode) == 0o600
        finally:
            server.kill()

    assert ("300k" in context["text"], context["explanation"]["at"]) == (True, "2026-04-30T16:00:00Z")
    assert ("httpx" in imported, ENGINE & (imported | imported_too | imported_for_facts)) == (True, set())
    assert ((data / "server.json").exists(), find_server(data)) == (True, None)
    assert run_json("search", "Quillon", "--data", data) == matches != []
    assert run_json("recall", "--archived", "--channel", "desk", "--data", data) == facts != []


def test_an_address_holds_only_for_its_own_folder_and_only_while_it_answers(data, tmp_path):
    run_json("import", write_events(tmp_path / "events.jsonl", HISTORY), "--data", data)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        with announced(data, "0.0.0.0", port, "UTC") as token, announced(data, "127.0.0.1", port, "UTC") as second:
            assert (find_server(data), second) == ((f"http://127.0.0.1:{port}", token, "UTC"), None)
            assert find_server(shutil.copytree(data, tmp_path / "copy")) is None
            assert "300k" in run("search", "Quillon", "--data", data).out

    assert not (data / "server.json").exists()
