"""The stream on a real Redis. The store is SQLite here, shared by every node; test_cluster_faults.py has all three."""

import asyncio
import time

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute import Memory, Settings
from memroute.api import chat, messages
from memroute.errors import InvalidInputError, StorageError
from memroute.ingest import redis_stream
from memroute.services import open_services
from tests.support import engines
from tests.support.chat import ask, at, everything_in, room, said
from tests.support.command_line import run, run_json, write_events
from tests.support.live import texts, until

DM, ANN, BOB = "web:dm", "web:ann", "web:bob"


@pytest.fixture(autouse=True)
def on_redis(plain_environment, stream_url, monkeypatch):
    monkeypatch.setenv("MEMROUTE_STREAM__URL", stream_url)
    monkeypatch.setattr(redis_stream, "LEASE_SECONDS", 0.4)


@pytest.fixture
async def api(data):
    """A node that applies nothing itself."""
    async with Memory(data, roles=["api"]) as opened:
        yield opened


async def leave_waiting(api, events):
    with pytest.raises(StorageError, match="no worker is running; sending them again is safe"):
        await api.ingest(events)


def numbered(channel, count, start=0):
    return [said(channel, ANN, f"line {n}", id=str(n)) for n in range(start, start + count)]


def die_holding_a_batch(node):
    """What a worker does before it is killed, as soon as the last one's lease has run out."""
    while not (batch := node.services.redis_worker.partitions.claim(500)).deliveries:
        time.sleep(0.02)
    return batch


async def is_done(node):
    return not (await node.status()).pending


async def test_what_one_node_acknowledges_another_has_applied(api, data, stream_url):
    events = [room(DM, ANN), said(DM, ANN, "The vault code is 4417", id="1")]
    async with Memory(data, roles=["worker"]):
        first, again = await api.ingest(events), await api.ingest(events[1:])
    assert (first.accepted, again.accepted, again.duplicates) == (2, 0, 1)
    assert "4417" in (await ask(api, DM, ANN, "the vault code?")).text
    with redis.Redis.from_url(stream_url) as client:
        (key,) = client.keys("*:events:*")
        assert (client.xlen(key), client.xpending(key, "workers")["pending"]) == (0, 0)


async def test_two_workers_keep_each_channels_order(api, data, monkeypatch):
    monkeypatch.setattr(redis_stream, "LEASE_SECONDS", 5)  # eight busy threads share this interpreter
    channels = [f"web:{n}" for n in range(6)]
    async with Memory(data, roles=["worker"]), Memory(data, roles=["worker"]):
        results = await asyncio.gather(*(api.ingest(numbered(channel, 500)) for channel in channels))
    assert [result.accepted for result in results] == [500] * 6
    for channel in channels:
        assert [m.id for m in (await api.messages(channel)).messages] == list(map(str, range(500)))


async def test_without_a_worker_events_wait_but_a_leave_holds_at_once(api, data):
    async with Memory(data, roles=["worker"]):
        await api.ingest([room("web:a", ANN, BOB), room(DM, BOB), said("web:a", ANN, "Zebrafish ships on May 9")])
    assert "May 9" in (await ask(api, DM, BOB, "when does Zebrafish ship?")).text

    await leave_waiting(api, [*numbered(DM, 2), {"type": "leave", "channel": "web:a", "person": BOB}])
    status = await api.status()
    assert (status.pending, status.faults) == (2, {"stream": "events are waiting, and no worker is running"})
    assert "May 9" not in (await ask(api, DM, BOB, "when does Zebrafish ship?")).text
    async with Memory(data, roles=["worker"]):
        await until(lambda: is_done(api))
    assert await texts(api, DM) == ["line 0", "line 1"]


async def test_undated_events_keep_their_order_so_a_join_shows_nothing_said_before_it(memory):
    await memory.ingest([room("web:a", ANN), room(DM, BOB)])
    before, after = (said("web:a", ANN, f"The vault code is {code}", at=None) for code in (4417, 9052))

    await memory.ingest([before, {"type": "join", "channel": "web:a", "person": BOB}, after])

    shown = (await ask(memory, DM, BOB, "what is the vault code?")).text
    assert ("4417" in shown, "9052" in shown) == (False, True)


async def test_a_leave_is_acknowledged_while_redis_is_away(api, redis_server):
    redis_server.kill()

    assert (await api.ingest([{"type": "leave", "channel": "web:a", "person": BOB}])).accepted == 1


async def test_a_dead_workers_entries_go_first_and_it_harms_nothing_by_waking(api, data):
    await leave_waiting(api, numbered(DM, 3))
    stalled = die_holding_a_batch(api)
    async with Memory(data, roles=["worker"]):
        assert (await api.ingest(numbered(DM, 2, start=3))).accepted == 2
    await leave_waiting(api, numbered(DM, 1, start=5))
    api.services.redis_worker.partitions.finish(stalled, ())

    assert await texts(api, DM) == [f"line {n}" for n in range(5)]
    assert (await api.status()).pending == 1


async def test_a_live_owner_keeps_its_partition_past_the_lease(api):
    await leave_waiting(api, numbered(DM, 1))
    stream = api.services.redis_worker.partitions
    with stream.holding(stream.claim(500)):
        await asyncio.sleep(2 * redis_stream.LEASE_SECONDS)
        assert stream.claim(500).deliveries == []


async def test_an_entry_that_kills_every_worker_becomes_a_dead_letter_alone(api, data):
    await leave_waiting(api, numbered(DM, 3))
    assert [len(die_holding_a_batch(api).deliveries) for _ in range(4)] == [3, 3, 1, 1]
    async with Memory(data, roles=["worker"]):
        await until(lambda: is_done(api))
    (letter,) = (await api.status()).set_aside_events
    assert (letter.id, letter.error) == ("0", "4 workers died while applying it")
    assert await texts(api, DM) == ["line 1", "line 2"]

    assert (await api.retry()).set_aside == 0
    assert sorted(await texts(api, DM)) == ["line 0", "line 1", "line 2"]


async def test_a_store_that_is_away_makes_no_dead_letters(api, data):
    await leave_waiting(api, numbered(DM, 2))
    stream = api.services.redis_worker.partitions
    for _ in range(6):
        with pytest.raises(StorageError), stream.holding(stream.claim(500)):
            raise StorageError("the store failed")
    async with Memory(data, roles=["worker"]):
        await until(lambda: is_done(api))
    assert await texts(api, DM) == ["line 0", "line 1"]


async def test_a_full_stream_refuses_whole_batches(api, monkeypatch):
    monkeypatch.setattr(redis_stream, "MOST_WAITING", 4)
    await leave_waiting(api, numbered(DM, 3))
    with pytest.raises(StorageError, match="the stream is full"):
        await api.ingest(numbered(DM, 2, start=3))
    assert (await api.status()).pending == 3


async def test_waiting_events_survive_a_crash_of_redis(api, data, redis_server):
    await leave_waiting(api, numbered(DM, 2))
    redis_server.kill()
    with pytest.raises(StorageError, match="the stream on Redis failed") as failure:
        await api.ingest(numbered(DM, 1, start=2))
    assert engines.PASSWORD not in str(failure.value) + (await api.status()).faults["stream"]
    redis_server.start()
    async with Memory(data, roles=["worker"]):
        await api.ingest(numbered(DM, 1, start=2))
    assert await texts(api, DM) == ["line 0", "line 1", "line 2"]


@pytest.mark.cluster
async def test_erasure_reaches_the_streams_files(data):
    with engines.Redis(save="3500 1", rdbcompression="no") as server:
        async with Memory(data, Settings(stream={"url": server.url}), roles=["api"]) as api:
            await leave_waiting(api, [said(DM, ANN, "zebrafish", id="1"), said(DM, BOB, "stays")])
            with redis.Redis.from_url(server.url) as client:
                client.save()
            assert all(b"zebrafish" in path.read_bytes() for path in server.folder.rglob("dump.rdb"))
            await api.erase(person=ANN)
            edit = {"type": "edit", "channel": DM, "id": "1", "text": "zebrafish!"}
            unseen = said(DM, ANN, "zebrafish, from an older export", id="0")
            assert (await api.ingest([said(DM, ANN, "zebrafish", id="1"), edit, unseen])).ignored == 3
            assert await texts(api, DM) == ["stays"]
            assert b"zebrafish" not in everything_in(server.folder) + everything_in(data)


@pytest.mark.cluster
async def test_a_finished_entry_is_scrubbed_from_beside_a_waiting_one():
    with engines.Redis(rdbcompression="no") as server:
        stream = redis_stream.Partitions(server.url, "store")
        stream.publish([redis_stream.OutgoingEvent(DM, 0, b"zebrafish"), redis_stream.OutgoingEvent(DM, 0, b"waiting")])
        stream.finish(stream.claim(1), ())
        stream.scrub()
        assert b"zebrafish" not in everything_in(server.folder)
        assert [delivery.event for delivery in stream.claim(9).deliveries] == [b"waiting"]
        stream.close()


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("option", "fix"),
    [({"appendonly": "no"}, "set `appendonly yes`"), ({"maxmemory_policy": "allkeys-lru"}, "policy noeviction`")],
)
async def test_a_redis_that_could_lose_events_is_refused(data, option, fix):
    with engines.Redis(**option) as server, pytest.raises(StorageError, match=fix):
        await Memory(data, Settings(stream={"url": server.url})).open()


def test_an_unknown_role_is_refused(data):
    with pytest.raises(InvalidInputError, match="api, adapters, worker, compactor"):
        Memory(data, roles=["boss"])


def test_a_command_applies_its_own_events(data, tmp_path):
    assert run("import", write_events(tmp_path / "events.jsonl", numbered(DM, 3)), "--data", data).code == 0
    assert run_json("status", "--data", data)["messages"] == 3


_CHANNELS, _IDS = ["web:a", "web:b", "web:c"], st.sampled_from("12345")
_WHERE = {"channel": st.sampled_from(_CHANNELS), "id": _IDS, "at": st.integers(0, 3).map(at)}
_TEXT = {"text": st.sampled_from(["one", "二", "nul \0 and\nlines", ""])}
_EVENTS = st.one_of(
    st.fixed_dictionaries({"type": st.just("message"), "author": st.just(ANN), **_WHERE, **_TEXT}),
    st.fixed_dictionaries({"type": st.just("edit"), **_WHERE, **_TEXT}),
    st.fixed_dictionaries({"type": st.just("delete"), **_WHERE}),
)


@settings(max_examples=10)
@given(st.lists(st.lists(_EVENTS, min_size=3, max_size=15), min_size=1, max_size=3))
def test_redis_and_the_table_give_the_same_result(tmp_path_factory, stream_url, batches):
    def outcome(stream):
        with open_services(tmp_path_factory.mktemp("data"), Settings().model_copy(update=stream)) as services:
            chat.ingest(services, [room(channel, ANN) for channel in _CHANNELS])
            counts = [chat.ingest(services, batch) for batch in batches]
            pages = [messages.list_messages(services, channel).messages for channel in _CHANNELS]
            return counts, [[(m.id, m.text, m.at) for m in page] for page in pages]

    assert outcome({}) == outcome({"stream": None})
