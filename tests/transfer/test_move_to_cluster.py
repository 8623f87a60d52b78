"""From one machine to PostgreSQL and S3, and backups in both directions."""

import gzip
import shutil

import pytest

from memroute.api import audit, chat, compaction, erasure, retention
from memroute.coldstore import ColdStore
from memroute.errors import InvalidInputError, StorageError
from memroute.settings import load_settings
from memroute.store import channels, messages, provenance, tables
from memroute.transfer import backup, move_to_cluster
from tests.support import FILES
from tests.support.archive import ANN, ASK, BOB, KEY, LATER, PLANS, history, opened, originals, recall, texts_of
from tests.support.chat import at, said
from tests.support.command_line import run, run_json

LATE = said(PLANS, BOB, "The Vega kickoff is in Porto.", at(days=5), id="late")


@pytest.fixture
def old(tmp_path):
    with opened(tmp_path / "old") as services:
        chat.ingest(services, history())
        compaction.compact(services, LATER)
        erasure.erase(services, channel=PLANS, id="not yet sent")
    return tmp_path / "old"


def move(folder, **more):
    return move_to_cluster.move(folder, load_settings(folder), **more)


def check_it_works(folder, but=None):
    """It has the history, and goes on from there."""
    with opened(folder) as services:
        assert "4,300" in recall(services, "What is the Orion budget?").text
        chat.ingest(services, [LATE, said("slack:new", BOB, "hello")])
        compaction.compact(services, LATER)
        assert originals(services) == texts_of([*history(), LATE], but=but)
        return audit.verify(services).faults


def test_a_folder_moves_whole_and_stays_as_it_was(old, cluster, tmp_path, monkeypatch):
    code, _, complaint = run("status", "--data", old)
    assert (code, "Run `memroute move`" in complaint) == (1, True)

    moved = run_json("move", "--data", old)

    assert (moved["segments"], moved["left_behind"]) == (1, [str(old / "memroute.db"), str(old / "cold")])
    assert check_it_works(tmp_path / "node") == []
    assert [fault[:22] for fault in check_it_works(old)] == ["erasure does not reach"] * 2
    assert (move(old).rows, check_it_works(tmp_path / "node")) == (0, [])
    for name in ("MEMROUTE_STORE__URL", "MEMROUTE_COLD__URL"):
        monkeypatch.delenv(name)
    with opened(old) as services:
        assert originals(services) == texts_of(history())


@pytest.mark.cluster
def test_holds_and_retention_move_too(old, request, tmp_path):
    listings = (retention.list_holds, retention.list_held, retention.list_periods)
    with opened(old) as services:
        retention.set_period(services, 9000)
        retention.place_hold(services, channel=PLANS)
        assert erasure.erase(services, channel=PLANS, id="p3").held == 1
        expected = [listing(services) for listing in listings]
    request.getfixturevalue("cluster")

    move(old)

    with opened(tmp_path / "node") as services:
        assert [listing(services) for listing in listings] == expected


@pytest.mark.cluster
def test_nothing_moves_while_a_process_has_the_folder_open(old, request):
    with opened(old):
        request.getfixturevalue("cluster")
        with pytest.raises(InvalidInputError, match=r"stop what has .*memroute\.db open"):
            move(old)

    assert move(old).segments == 1


@pytest.mark.parametrize("steps", [1, 12])
def test_a_move_that_was_cut_short_runs_again(old, cluster, tmp_path, steps):
    allowed = iter(range(1, steps))

    with pytest.raises(StopIteration):
        move(old, progress=lambda *_: next(allowed))
    with pytest.raises(InvalidInputError, match="memroute move"), opened(old):
        pass
    move(old)

    assert check_it_works(tmp_path / "node") == []


@pytest.mark.parametrize("order", [("STORE", "COLD"), ("COLD", "STORE")])
def test_the_store_and_the_segments_may_move_one_at_a_time(old, store_url, cold_url, tmp_path, monkeypatch, order):
    for part in order:
        monkeypatch.setenv(f"MEMROUTE_{part}__URL", {"STORE": store_url, "COLD": cold_url}[part])
        assert "memroute move" in run("status", "--data", old).err
        move(old)
        check_it_works(old)

    assert check_it_works(tmp_path / "node") == []


def test_what_the_old_store_took_in_later_is_neither_ignored_nor_copied_over_the_new(old, cluster, monkeypatch):
    move(old)
    with monkeypatch.context() as without:
        without.delenv("MEMROUTE_STORE__URL")
        without.delenv("MEMROUTE_COLD__URL")
        check_it_works(old)

    assert "holds data that is not in the PostgreSQL database" in run("status", "--data", old).err
    with pytest.raises(InvalidInputError, match="holds a memory already"):
        move(old)


def test_a_missing_segment_stops_the_move(old, cluster):
    shutil.rmtree(old / "cold")

    with pytest.raises(StorageError, match="is missing"):
        move(old)


def test_a_clusters_backup_restores_anywhere_with_the_erasures_made_since(
    cluster, cold_url, postgres_server, s3_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    with opened(tmp_path / "lost") as services:
        chat.ingest(services, history())
        compaction.compact(services, LATER)
        assert backup.backup(services, tmp_path / "backup").faults == []
        erasure.erase(services, person=ANN)
    shutil.rmtree(tmp_path / "lost")

    def restore(folder, receipts=cold_url):
        return run("restore", tmp_path / "backup", "--data", tmp_path / folder, "--receipts", receipts)

    assert "holds a memory already" in restore("node").err
    monkeypatch.setenv("MEMROUTE_STORE__URL", postgres_server.new_url())
    assert "Set cold.url to a new prefix" in restore("node").err
    monkeypatch.setenv("MEMROUTE_COLD__URL", new_url := s3_server.new_url())
    assert "has no receipts" in restore("node", f"{cold_url}-mistyped").err
    assert restore("node").code == 0
    assert (check_it_works(tmp_path / "node", but=ANN), len(ColdStore(new_url).segments())) == ([], 2)
    for name in ("MEMROUTE_STORE__URL", "MEMROUTE_COLD__URL"):
        monkeypatch.delenv(name)
    assert restore("one machine", new_url).code == 0
    assert check_it_works(tmp_path / "one machine", but=ANN) == []


@pytest.mark.parametrize("where", ["plain_environment", "cluster"])
def test_a_backup_of_format_1_restores_and_is_upgraded(request, tmp_path, where):
    """Version 0.1.0 made it of `history` and two traced replies: the proxy's `chat-1` and the bot's `r1`."""
    request.getfixturevalue(where)
    file, folder = tmp_path / "backup.tar", tmp_path / "new"
    file.write_bytes(gzip.decompress((FILES / "format_1_backup.tar.gz").read_bytes()))

    backup.restore(file, folder, load_settings(folder), no_receipts=True)

    with opened(folder) as services, services.database.read() as connection:
        assert originals(services) == texts_of(history()) | dict.fromkeys(["chat-1", "r1"], "It is 4,300 euros.")
        assert connection.execute(tables.state.select()).one().format == tables.FORMAT
        replies = messages.by_id(connection, channels.key_of(connection, ASK), ["chat-1", "r1"])
        sources = provenance.sources(connection, provenance.Kind.REPLY, [reply.key for reply in replies.values()])
    assert [provenance.UNKNOWN in sources[replies[id].key] for id in ("chat-1", "r1")] == [True, False]
