"""Crashes, a full disk and damaged segments: nothing acknowledged is lost, and what is erased stays gone."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memroute.api import audit, chat, compaction, erasure, status
from memroute.errors import StorageError
from memroute.settings import load_settings
from memroute.transfer import backup
from tests.support.archive import (
    ANN,
    KEY,
    LATER,
    PLANS,
    block_of,
    flip,
    history,
    is_sound,
    opened,
    originals,
    recall,
    records,
    segments,
    texts_of,
    traces,
)
from tests.support.chat import at

FAULTS = pytest.mark.parametrize("fault", ["kill", "fill"])


def prepare(data, *, cold):
    with opened(data) as services:
        chat.ingest(services, history())
        services.index.commit()
        if cold:
            compaction.compact(services, LATER)


def interrupted(fault, operation, data):
    """A data folder for each step at which the operation was spoilt, and one where it was not."""
    runs = data.with_name("runs")
    command = [sys.executable, "-m", "tests.support.interrupt", fault, operation, data, runs]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    folders = list(runs.iterdir())
    assert len(folders) > 5
    return folders


@FAULTS
@pytest.mark.slow
def test_compaction_spoilt_at_any_step_loses_nothing_and_leaves_no_litter(data, fault):
    prepare(data, cold=False)

    for folder in interrupted(fault, "compact", data):
        if fault == "kill":  # erasure must find a segment that no block points to yet
            with opened(shutil.copytree(folder, folder.with_suffix(".erased"))) as services:
                erasure.erase(services, person=ANN)
                assert traces(services.folder) == set()
        with opened(folder) as services:
            assert originals(services) == texts_of(history())
            assert audit.verify(services).faults == []
            compaction.compact(services, LATER)
            assert {record.tier for record in records(services).values()} == {"cold"}
            assert originals(services) == texts_of(history())
        assert len(segments(folder)) == 1


@FAULTS
@pytest.mark.slow
def test_erasure_spoilt_at_any_step_either_never_began_or_is_finished_later(data, fault):
    prepare(data, cold=True)

    begun = set()
    for folder in interrupted(fault, "erase", data):
        with opened(folder) as services:
            begun.add(has_begun := bool(erasure.list_receipts(services)))
            assert originals(services) == texts_of(history(), but=ANN if has_begun else None)
            erasure.finish_erasures(services)
            assert status.status(services).pending == 0
            assert audit.verify(services).faults == []
            assert bool(traces(folder)) != has_begun
            assert len(list(folder.glob("erasures/*.json"))) == has_begun
        assert is_sound(folder)
    assert begun == {False, True}


@pytest.mark.slow
def test_restoring_a_block_killed_at_any_step_loses_nothing(data):
    prepare(data, cold=True)

    for folder in interrupted("kill", "restore-block", data):
        with opened(folder) as services:
            assert originals(services) == texts_of(history())
            assert audit.verify(services).faults == []


@pytest.mark.slow
def test_a_killed_restore_can_be_run_again_and_never_brings_the_erased_back(data):
    prepare(data, cold=True)
    with opened(data) as services:
        backup.backup(services, data / "backup.tar")
        erasure.erase(services, person=ANN)

    for folder in interrupted("kill", "restore", data):
        if not (folder / "new/memroute.db").exists():
            backup.restore(folder / "backup.tar", folder / "new", load_settings(folder), [folder])
        with opened(folder / "new") as services:
            assert originals(services) == texts_of(history(), but=ANN)
            erasure.finish_erasures(services)
        assert traces(folder / "new") == set()


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without a name")
@pytest.mark.parametrize("command", ["backup", "export"])
def test_a_killed_backup_or_export_leaves_nothing_in_the_target_folder(data, tmp_path, command):
    prepare(data, cold=False)
    (target := tmp_path / "target").mkdir()
    dies_when_all_is_written = """
import os, signal, memroute.cli, memroute.services
memroute.services.audit_copy = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
memroute.cli.main()"""

    arguments = [sys.executable, "-c", dies_when_all_is_written, command, target / "copy", "--data", data]
    assert subprocess.run(arguments, timeout=60).returncode == -signal.SIGKILL
    assert list(target.iterdir()) == []


def test_a_full_or_read_only_disk_fails_readiness_but_not_backups_and_exports(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    source, scratch = tmp_path / "source", tmp_path / "scratch"
    scratch.mkdir()
    with opened(source / "closed") as services:
        chat.ingest(services, history())
        compaction.compact(services, LATER)
        shutil.copytree(
            services.folder, source / "crashed", ignore=shutil.ignore_patterns("*-shm")
        )  # all is in the log

    command = ["unshare", "-rm", sys.executable, "-m", "tests.support.bad_disk", source, scratch]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert result.returncode == 0, result.stderr
    copied = {f"{state}, {disk}": [0, 0] for state in ("closed", "crashed") for disk in ("read-only", "full")}
    assert json.loads(result.stdout) == copied | {"serving, full": [503, 503], "serving, freed": [200, 200]}
    assert {path.suffix for path in scratch.iterdir() if path.is_file()} == {".tar", ".jsonl"}
    backups = list(scratch.glob("*.tar"))
    assert len(backups) == 5
    for file in backups:
        backup.restore(file, file.with_suffix(""), load_settings(source), no_receipts=True)
        with opened(file.with_suffix("")) as services:
            assert originals(services) == texts_of(history())
        lines = map(json.loads, file.with_suffix(".jsonl").read_text().splitlines())
        assert texts_of(lines) == texts_of(history())


DAMAGE = {
    "fails its checksum": lambda path: flip(path, 30),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:30]),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_segment_is_reported_and_key_points_still_serve(data, cause):
    prepare(data, cold=True)
    with opened(data) as services:
        block = block_of(services, "p1").id
        DAMAGE[cause](segments(data)[0])

        served = recall(services, "Who books the Lisbon venue? Thanks").items
        assert ("keypoint", "I will book the Lisbon venue for 40 people.") in [(i.kind, i.text) for i in served]
        assert cause in audit.verify(services).faults[0]
        assert cause in compaction.audit_block(services, block).fault
        assert cause in compaction.recompact(services, block).failures[block]
        assert cause in backup.backup(services, data.with_name("backup.tar")).faults[0]
        for attempt in (lambda: originals(services), lambda: compaction.restore_block(services, block)):
            with pytest.raises(StorageError, match=cause):
                attempt()
        assert compaction.audit_block(services, block).block.keypoints


def test_compaction_never_removes_a_segment_that_it_could_not_copy(data):
    prepare(data, cold=True)
    [segment] = segments(data)
    with opened(data) as services:
        other = block_of(services, "o2").id
        flip(segment, 30)
        compaction.restore_block(services, other)
        compaction.compact(services, LATER)

        flip(segment, 30)
        compaction.compact(services, LATER)

        assert originals(services) == texts_of(history())
        assert not segment.exists()


def test_erasure_removes_a_damaged_segment_and_clears_a_good_copy_that_is_put_back(data):
    prepare(data, cold=True)
    [segment] = segments(data)
    good = segment.read_bytes()
    flip(segment, 30)
    with opened(data) as services:
        erasure.erase(services, person=ANN)
        assert traces(data) == set()
        assert audit.verify(services).fault_count == 1  # the other blocks were saved

        segment.write_bytes(good)
        compaction.compact(services)

        assert traces(data) == set()
        assert originals(services) == texts_of(history(), but=ANN)
        assert audit.verify(services).faults == []


def test_verify_names_a_segment_that_erasure_would_not_reach(data):
    prepare(data, cold=True)
    [segment] = segments(data)
    old = segment.read_bytes()
    with opened(data) as services:
        erasure.erase(services, person=ANN)
        segment.write_bytes(old)

        [fault] = audit.verify(services).faults

    assert f"{segment.name} belongs to no block" in fault


def test_an_edit_to_a_damaged_block_waits_for_its_repair(data):
    prepare(data, cold=True)
    with opened(data) as services:
        flip(segments(data)[0], 30)
        chat.ingest(services, [{"type": "edit", "channel": PLANS, "id": "p1", "text": "June 2", "at": at(9)}])
        assert status.status(services).set_aside == 1

        flip(segments(data)[0], 30)
        status.retry(services)

        assert originals(services)["p1"] == "June 2"


@pytest.mark.parametrize("wrong", [None, "another long key"])
def test_erasure_without_the_key_drops_no_originals_and_finishes_with_it(data, monkeypatch, wrong):
    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    prepare(data, cold=True)
    [segment] = segments(data)

    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", wrong) if wrong else monkeypatch.delenv("MEMROUTE_ENCRYPTION_KEY")
    with opened(data) as services:
        with pytest.raises(StorageError, match=r"hidden, but is not yet gone.*key"):
            erasure.erase(services, person=ANN)
        assert status.status(services).pending == 1
    assert segments(data) == [segment]
    assert traces(data) == set()

    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    with opened(data) as services:
        erasure.finish_erasures(services)
        assert originals(services) == texts_of(history(), but=ANN)
    assert not segment.exists()


def test_deletes_that_overtake_a_sweep_neither_prolong_it_nor_survive(data, monkeypatch):
    prepare(data, cold=True)
    with opened(data) as services:
        put, waiting = services.cold.put, ["p2", "p3"]

        def put_and_delete(*arguments):
            put(*arguments)
            if waiting:
                chat.ingest(services, [{"type": "delete", "channel": PLANS, "id": waiting.pop(0)}])

        monkeypatch.setattr(services.cold, "put", put_and_delete)
        erasure.erase(services, person=ANN)
        assert waiting == ["p3"]
        assert traces(data) == set()

        while status.status(services).pending:
            erasure.finish_erasures(services)

        assert traces(data, ["lisbon", "orion"]) == set()
        assert originals(services).keys() == {"o2", "o3"}
