"""Several nodes, each with a data folder of its own, on one PostgreSQL database and one bucket."""

import asyncio
import signal
from contextlib import contextmanager, suppress

import pytest
import zstandard

from memroute import Memory
from memroute.api import audit, chat, compaction, erasure, retention, status
from memroute.coldstore import ColdStore, WrongColdStoreError
from memroute.errors import StorageError
from memroute.index import node_purge
from tests.support.archive import (
    ANN,
    ASK,
    BOB,
    KEY,
    LATER,
    PLANS,
    SECRETS,
    history,
    opened,
    originals,
    recall,
    texts_of,
    traces,
)
from tests.support.chat import ask, at, said
from tests.support.live import until

DROP_LOCKS = "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"


@pytest.fixture
def nodes(cluster, tmp_path):
    with opened(tmp_path / "a") as one, opened(tmp_path / "b") as other:
        chat.ingest(one, history())
        yield one, other


def in_bucket(s3_server, url):
    """The erased words that are in any object."""
    bucket, content = s3_server.objects(url), b""
    for entry in bucket.list().collect():
        data = bytes(bucket.get(entry["path"]).bytes())
        if entry["path"].endswith(".zst"):
            data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
        content += data.lower()
    return {word for word in SECRETS if word.encode() in content}


def in_tables(postgres_server, url):
    """The erased words that are in the database's files, its write-ahead log aside."""
    postgres_server.run("CHECKPOINT")
    [(number,)] = postgres_server.run("SELECT oid FROM pg_database WHERE datname = current_database()", url)
    return traces(postgres_server.folder / f"data/base/{number}")


@contextmanager
def before_segments_are_put(monkeypatch, interruption):
    put = ColdStore.put

    def interrupted(*arguments):
        patch.undo()
        interruption()
        put(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ColdStore, "put", interrupted)
        yield


def test_each_node_sees_at_once_what_another_acknowledged(nodes):
    one, other = nodes
    assert "4,300" in recall(other, "What is the Orion budget?").text

    chat.ingest(one, [said(PLANS, BOB, "The Vega kickoff is in Porto.", at(days=5))])
    assert "Porto" in recall(other, "Where is the Vega kickoff?").text

    chat.ingest(one, [{"type": "channel", "channel": PLANS, "readers": "members", "members": [ANN]}])
    assert "Porto" not in recall(other, "Where is the Vega kickoff?").text


async def test_an_erasure_clears_every_running_node_the_tables_and_the_bucket(
    cluster, tmp_path, postgres_server, store_url, s3_server, cold_url, monkeypatch
):
    monkeypatch.setenv("MEMROUTE_INDEX__ENGINE", "whoosh")
    async with Memory(tmp_path / "a") as one:
        await one.ingest(history())
        async with Memory(tmp_path / "off"):
            pass
        async with Memory(tmp_path / "b") as other:
            postgres_server.run("ANALYZE", store_url)
            await one.compact(LATER)
            assert all([traces(tmp_path / "b"), in_tables(postgres_server, store_url), in_bucket(s3_server, cold_url)])

            await one.erase(person=ANN)

            assert traces(tmp_path / "a") | traces(tmp_path / "b") == set()
            assert in_tables(postgres_server, store_url) | in_bucket(s3_server, cold_url) == set()
            assert "Zanzibar" not in (await ask(other, ASK, BOB, "When is the Zanzibar launch?")).text
    assert traces(tmp_path / "off")
    async with Memory(tmp_path / "off"):
        assert not traces(tmp_path / "off")


def test_holds_retention_and_rekey_work_across_nodes(
    nodes, tmp_path, postgres_server, store_url, s3_server, cold_url, monkeypatch
):
    one, other = nodes
    compaction.compact(one, LATER)
    retention.place_hold(one, person=ANN)
    retention.set_period(one, 30, channel=PLANS)

    assert (retention.apply_retention(other).messages, erasure.erase(other, person=ANN).held) == (2, 2)
    assert {each.id: each.text for each in retention.list_held(one).messages} == texts_of(history(), but=BOB)
    assert retention.release_hold(one, person=ANN).messages == 2
    assert in_tables(postgres_server, store_url) | in_bucket(s3_server, cold_url) == set()

    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    with opened(tmp_path / "c") as keyed:
        assert compaction.rekey(keyed).rewritten == 1
        assert set(originals(keyed)) == {"o2", "o3"}
        assert all(name.endswith(".enc") for name in keyed.cold.segments())


async def test_an_erasure_waits_for_a_slow_node_and_not_for_a_dead_one(nodes, postgres_server, monkeypatch):
    one, other = nodes
    monkeypatch.setattr(node_purge, "ABSENCE_SECONDS", 0.2)
    other.nodes.step()

    erasing = asyncio.create_task(asyncio.to_thread(erasure.erase, one, person=ANN))
    await until(lambda: erasure.list_receipts(one))
    assert (await asyncio.wait([erasing], timeout=1))[1]
    assert "Zanzibar" not in recall(other, "When is the Zanzibar launch?").text
    other.nodes.step()
    await erasing

    postgres_server.run(DROP_LOCKS)
    assert erasure.erase(one, person=BOB).finished_at
    other.nodes.leave()


@pytest.mark.parametrize("meanwhile", ["compacts", "erases"])
def test_a_compactor_that_loses_its_lock_changes_nothing(
    nodes, postgres_server, s3_server, cold_url, monkeypatch, meanwhile
):
    one, other = nodes

    def take_over():
        postgres_server.run(DROP_LOCKS)
        compaction.compact(other, LATER) if meanwhile == "compacts" else erasure.erase(other, person=ANN)

    with before_segments_are_put(monkeypatch, take_over), pytest.raises(StorageError, match=r"lock .* was lost"):
        compaction.compact(one, LATER)

    assert len(one.cold.segments()) == (meanwhile == "compacts")
    assert compaction.compact(one, LATER).blocks == (0 if meanwhile == "compacts" else 4)
    assert originals(one) == texts_of(history(), but=ANN if meanwhile == "erases" else None)
    assert audit.verify(one).faults == []


def test_without_s3_chat_goes_on_and_nothing_is_lost(nodes, s3_server, tmp_path):
    one, other = nodes
    compaction.compact(one, LATER)
    late = said(PLANS, BOB, "The Vega kickoff is in Porto.", at(days=5))
    old = next(event for event in history() if event.get("author") == BOB)
    edit = {"type": "edit", "channel": old["channel"], "id": old["id"], "text": "Edited while S3 was away."}
    s3_server.stop()

    chat.ingest(one, [edit, late])
    assert status.status(one).set_aside == 1
    with opened(tmp_path / "new") as new:
        assert "Porto" in recall(new, "Where is the Vega kickoff?").text
        assert "4,300" in recall(new, "What is the Orion budget?").text
        assert "cold store" in status.status(new).faults
    with pytest.raises(StorageError, match="cold store"):
        compaction.compact(one, LATER)
    with pytest.raises(StorageError, match="hidden, but is not yet gone"):
        erasure.erase(one, person=ANN)

    s3_server.start()
    erasure.finish_erasures(other)
    assert compaction.compact(one, LATER).blocks == 1
    assert originals(one) == texts_of([*history(), late], but=ANN)
    one.applier.resume_if_cold_store_is_back()
    edited = [event | {"text": edit["text"]} if event == old else event for event in history()]
    assert originals(one) == texts_of([*edited, late], but=ANN)


def test_after_s3_has_hung_once_reads_do_not_wait_for_it(cold_url, s3_server):
    store = ColdStore(cold_url)
    [frame] = store.write([[]])
    s3_server.process.send_signal(signal.SIGSTOP)
    with suppress(StorageError):
        store.read(frame)
    s3_server.process.send_signal(signal.SIGCONT)

    with pytest.raises(StorageError, match="cannot read"):
        store.read(frame)
    store.owner()  # as the readiness check does
    assert store.read(frame) == []


def test_a_node_with_another_cold_store_is_refused(nodes, s3_server, tmp_path, monkeypatch):
    for url in (s3_server.new_url(), "s3://no-such-bucket", ""):
        monkeypatch.setenv("MEMROUTE_COLD__URL", url)
        with pytest.raises(WrongColdStoreError, match=r"Every node needs the same cold\.url"), opened(tmp_path / "c"):
            pass


def test_two_memories_cannot_share_a_cold_store(nodes, tmp_path, monkeypatch):
    monkeypatch.delenv("MEMROUTE_STORE__URL")

    with pytest.raises(WrongColdStoreError, match="belongs to another memory"), opened(tmp_path / "c"):
        pass
