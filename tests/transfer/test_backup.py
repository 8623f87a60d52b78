import itertools
import shutil
import tarfile
import threading

import pytest

from memroute.api import audit, chat, compaction, erasure
from memroute.errors import InvalidInputError, MemrouteError, StorageError
from memroute.settings import Settings, load_settings
from memroute.transfer import backup
from tests.support.archive import (
    ANN,
    BOB,
    KEY,
    LATER,
    OPS,
    PLANS,
    flip,
    history,
    opened,
    originals,
    recall,
    texts_of,
    traces,
)
from tests.support.chat import at, said
from tests.support.command_line import run


@pytest.fixture
def services(data):
    with opened(data) as services:
        chat.ingest(services, history())
        compaction.compact(services, LATER)
        yield services


@pytest.fixture
def file(services, tmp_path):
    backup.backup(services, tmp_path / "backup.tar")
    return tmp_path / "backup.tar"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)


def restore(file, folder, *receipts):
    return backup.restore(file, folder, load_settings(folder), receipts, no_receipts=not receipts)


def test_a_restored_memory_answers_as_before(file, new):
    result = restore(file, new)

    assert (result.segments, result.receipts_found) == (1, 0)
    assert file.stat().st_mode & 0o077 == 0
    with opened(new) as restored:
        assert originals(restored) == texts_of(history())
        assert "4,300" in recall(restored, "What is the Orion budget?").text
        assert audit.verify(restored).faults == []


def test_a_backup_is_one_moment_while_others_ingest_and_compact(services, tmp_path, new):
    acknowledged, stop, is_busy = [], threading.Event(), threading.Event()

    def keep_busy():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            chat.ingest(services, [said(OPS, BOB, f"Note {number}", at(days=10 + number), id=f"n{number}")])
            acknowledged.append(f"n{number}")
            compaction.compact(services, LATER)
            is_busy.set()

    (thread := threading.Thread(target=keep_busy)).start()
    is_busy.wait(30)
    before = set(acknowledged)
    try:
        backup.backup(services, tmp_path / "backup.tar")
    finally:
        stop.set()
        thread.join()

    restore(tmp_path / "backup.tar", new)
    with opened(new) as restored:
        restored.applier.drain_all()
        assert before and before <= originals(restored).keys()
        assert originals(restored).items() <= originals(services).items()
        assert audit.verify(restored).faults == []


@pytest.mark.parametrize("place", ["", "erasures"])
def test_a_restore_applies_the_erasures_made_since(services, data, tmp_path, new, place):
    erasure.erase(services, channel=OPS, id="o3")
    backup.backup(services, tmp_path / "backup.tar")
    erasure.erase(services, person=ANN)
    chat.ingest(services, [{"type": "delete", "channel": PLANS, "id": "p3"}])
    erasure.finish_erasures(services)

    result = restore(tmp_path / "backup.tar", new, data / place)

    assert (result.receipts_found, result.erasures_applied) == (3, 2)
    assert traces(new) == traces(new, ["orion"]) == set()
    assert len(list(new.glob("erasures/*.json"))) == 3
    with opened(new) as restored:
        chat.ingest(restored, history())
        assert originals(restored).keys() == {"p2", "o2"}


def test_an_old_erasure_spares_what_was_said_after_it(services, data, tmp_path, new):
    erasure.erase(services, person=ANN)
    chat.ingest(services, [said(PLANS, ANN, "Hello again", id="new") | {"at": None}])
    backup.backup(services, tmp_path / "backup.tar")

    restore(tmp_path / "backup.tar", new, data)

    with opened(new) as restored:
        assert "new" in originals(restored)


def test_a_missing_or_unreadable_receipt_stops_the_restore(file, new, tmp_path):
    with pytest.raises(InvalidInputError, match="does not exist"):
        restore(file, new, tmp_path / "receipts")
    (tmp_path / "receipts").mkdir()
    (tmp_path / "receipts/1.json").write_text("{")
    with pytest.raises(InvalidInputError, match="receipt"):
        restore(file, new, tmp_path / "receipts")

    assert not new.exists()


def test_a_restore_with_no_receipts_is_refused_unless_the_old_folder_shows_that_there_are_none(data, file, new):
    (elsewhere := file.with_name("empty")).mkdir()
    for options in ([], ["--receipts", elsewhere]):
        code, _, error = run("restore", file, "--data", new, *options)
        assert code == 1 and "--no-receipts" in error
        assert not new.exists()

    assert run("restore", file, "--data", new, "--receipts", data).code == 0


def test_with_a_key_a_backup_is_encrypted_and_needs_that_key(key, file, new, monkeypatch):
    assert not [word for word in (b"SQLite", b"slack:", b"zanzibar") if word in file.read_bytes()]
    for wrong in ({"encryption_key": None}, {"encryption_key": "another long key"}):
        with pytest.raises(StorageError, match="key"):
            backup.restore(file, new, Settings(**wrong), no_receipts=True)

    restore(file, new)

    with opened(new) as restored:
        assert originals(restored) == texts_of(history())


def test_a_forgotten_key_gives_no_backup_in_the_clear(key, services, data, tmp_path, monkeypatch):
    monkeypatch.delenv("MEMROUTE_ENCRYPTION_KEY")

    with opened(data) as keyless, pytest.raises(StorageError, match="no encryption key"):
        backup.backup(keyless, tmp_path / "backup.tar")


@pytest.mark.parametrize("damage", ["store", "segment", "cut between files", "cut in a file", "empty", "text"])
def test_a_damaged_backup_restores_nothing(file, new, damage):
    with tarfile.open(file) as archive:
        store, segment, _ = archive.getmembers()
    if damage in ("store", "segment"):
        flip(file, store.offset_data + 9000 if damage == "store" else segment.offset_data + 9)
    else:
        length = {"cut between files": segment.offset, "cut in a file": 9000}.get(damage, 0)
        file.write_bytes(b"hello" if damage == "text" else file.read_bytes()[:length])

    with pytest.raises(InvalidInputError, match="damaged, or is not a memroute backup"):
        restore(file, new)

    assert list(new.iterdir()) == []


def test_an_encrypted_backup_that_is_cut_short_restores_nothing(key, file, new):
    file.write_bytes(file.read_bytes()[:-1])

    with pytest.raises(StorageError, match="cut short"):
        restore(file, new)

    assert list(new.iterdir()) == []


@pytest.mark.parametrize("name", ["memroute.db", "memroute.db-wal", "cold"])
def test_a_restore_refuses_the_remains_of_another_memory(services, data, file, new, name):
    erasure.erase(services, channel=OPS)
    new.mkdir()
    (shutil.copytree if name == "cold" else shutil.copy)(data / name, new / name)
    before = sorted(new.rglob("*"))

    with pytest.raises(InvalidInputError, match=f"holds {name}.*new folder"):
        restore(file, new)

    assert sorted(new.rglob("*")) == before


def test_a_backup_never_overwrites_and_a_failed_one_leaves_nothing(services, data, file, tmp_path):
    content = file.read_bytes()

    for path in (file, tmp_path / "nowhere/backup.tar"):
        with pytest.raises(MemrouteError, match=r"backup\.tar"):
            backup.backup(services, path)

    assert file.read_bytes() == content
    assert not list(data.glob("backup*"))
