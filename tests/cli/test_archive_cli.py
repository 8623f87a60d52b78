"""An operator's round through the commands."""

import json

import pytest
from typer.testing import CliRunner

from memroute.api import chat
from memroute.cli import app
from tests.support.archive import ANN, PLANS, flip, history, opened, originals, segments, texts_of, traces


@pytest.fixture
def run(data):
    with opened(data) as services:
        chat.ingest(services, history())

    def run(*arguments, folder=data, exits=0, typed=None):
        result = CliRunner().invoke(app, [*map(str, arguments), "--data", str(folder)], typed, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result.output

    return run


def test_compact_audit_correct_and_restore_a_block(run):
    block = f"{PLANS}#2"

    assert "Would compact 4 blocks of 6 messages" in run("compact", "--before", "2100-01-01", "--dry-run")
    assert "Compacted 4 blocks" in run("compact", "--before", "2100-01-01")
    [point] = json.loads(run("audit", block, "--json"))["block"]["keypoints"]
    run("block", "correct", block, point["id"], "Orion costs [bold]4,500")
    audit = run("audit", block)
    assert "The Orion budget is 4,300 euros." in audit and "Orion costs [bold]4,500 (corrected)" in audit
    assert "Compacted 1 block" in run("block", "recompact", block)
    assert "raw" in run("block", "restore", block)
    assert run("block", "list", PLANS).count("keypoints") == 1
    assert "restore-block" in run("log")


def test_verify_audit_and_backup_exit_1_on_a_damaged_segment(run, data, tmp_path):
    run("compact", "--before", "2100-01-01")
    assert "0 faults" in run("verify")

    flip(segments(data)[0], 30)

    for command in (["verify"], ["audit", f"{PLANS}#1"], ["backup", tmp_path / "backup.tar"]):
        assert "fails its checksum" in run(*command, exits=1)


def test_erase_asks_first_and_restore_says_what_it_applied(run, data, tmp_path):
    file = tmp_path / "backup.tar"
    assert "not encrypted" in run("backup", file)

    assert f"2 messages of {ANN}" in run("erase", "--person", "Ann", typed="n\n", exits=1)
    assert traces(data)
    assert "Erased 2 messages" in run("erase", "--person", "Ann", typed="y\n")
    assert not traces(data)
    assert ANN in run("receipts")

    assert "no erasure was applied" in run("restore", file, "--no-receipts", folder=tmp_path / "without")
    assert "in force again" in run("restore", file, "--no-receipts", "--json", folder=tmp_path / "scripted")
    assert "Applied 1 erasure" in run("restore", file, "--receipts", data, folder=tmp_path / "with")
    with opened(tmp_path / "with") as services:
        assert originals(services) == texts_of(history(), but=ANN)
