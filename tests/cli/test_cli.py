import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.chat import at, room, said, workspace
from tests.support.command_line import commands, run, run_json, write_events

ANN, BOB = "slack:ann", "slack:bob"
ASK = ("context", "Where is the key for Project Quillon?", "--channel", "slack:D1", "--speaker", "Ann")
NOT_UTF8 = "memroute: argument 2 is not UTF-8; check the terminal's encoding\n"
HISTORY = [
    *workspace([ANN, BOB], "slack:C1"),
    room("slack:D1", ANN),
    room("slack:D2", BOB, name="notes"),
    said("slack:C1", ANN, "good morning", id="1"),
    said("slack:C1", ANN, "ZX-4410 is fixed", at(days=2), id="2"),
    said("slack:D2", BOB, "The key for Project Quillon is under the zebrafish tank"),
]


@pytest.fixture
def load(data, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMROUTE_DATA", str(data))
    return lambda events: run_json("import", write_events(tmp_path / "events.jsonl", events))


@pytest.fixture
def history(load):
    load(HISTORY)


def is_open():
    return "zebrafish" in run_json(*ASK)["text"]


def test_every_command_has_help_and_json():
    for path, command in commands():
        assert command.help, path
        assert any("--json" in option.opts for option in command.params), path


def test_help_imports_no_heavy_library():
    shown = subprocess.run([sys.executable, "-X", "importtime", "-m", "memroute", "--help"], capture_output=True)
    imported = set(re.findall(r"\| +(\w+)$", shown.stderr.decode(), re.MULTILINE))

    assert (shown.returncode, "typer" in imported) == (0, True)
    assert imported.isdisjoint({"spacy", "numpy", "sqlalchemy", "fastapi", "pydantic", "tantivy", "onnxruntime"})


def test_each_view_prints_text_or_json(history):
    decision = run_json(*ASK)["decision"]
    for command, expected in {
        ("status",): "tantivy",
        ("retry",): "tantivy",
        ("embed",): "tantivy",
        ("reindex",): "3",
        ("channels",): "notes",
        ("channels", "#Notes"): BOB,
        ("search", "zebrafish"): "slack:D2#1",
        ("search", "ZX-4410", "--channel", "slack:D1", "--speaker", ANN): "is fixed",
        ("topics", "notes"): "Bob",
        ("search", "--author", "Bob", "--within", "notes"): "zebrafish",
        ("catch-up", "--since", "2026-01-01", "--within", "notes"): "zebrafish",
        ("conversations", "--entity", "zebrafish"): "zebrafish",
        ("open-questions",): "no unanswered question",
        ("commitments", "--language", "zh"): "承诺",
        ("who-knows", "zebrafish"): "nobody",
        ("digests", "notes", "--every", "week", "--timezone", "Asia/Tokyo"): "Asia/Tokyo",
        ("team", "list"): "slack:T",
        ("explain",): decision,
        ("explain", decision): "not-a-reader",
        (*ASK, "--explain"): "memroute share slack:D2 --to slack:D1",
    }.items():
        assert expected in run(*command).out, command
        assert expected in str(run_json(*command)), command


def test_the_demo_loads_another_channel_and_withholds_a_dm_until_it_is_shared():
    withheld, shared, *_, caught_up, _ = run_json("demo")
    assert "[resolved]" in caught_up["context"]["text"] and "bankrupt" not in caught_up["context"]["text"]
    [blocked] = withheld["explanation"]["withheld"]

    assert withheld["context"]["loaded"]
    assert set(blocked["blocks"]).isdisjoint(withheld["context"]["loaded"])
    assert set(blocked["blocks"]) & set(shared["context"]["loaded"])
    assert "withheld" in run("demo").out


def test_the_demo_ignores_the_real_store_that_the_environment_names(monkeypatch, tmp_path):
    monkeypatch.setenv("MEMROUTE_STORE__URL", f"postgresql:///real?host={tmp_path}")
    monkeypatch.setenv("MEMROUTE_STREAM__URL", f"unix://{tmp_path}/redis.sock")
    assert "Atlas" in run_json("demo")[0]["context"]["text"]


def test_the_version_is_shown():
    assert run("--version")[:2] == (0, f"memroute {version('memroute')}\n")


@pytest.mark.parametrize("command", ["explain", "channels", "card", "export"])
def test_an_argument_that_is_not_utf8_is_named(history, command):
    assert run(command, os.fsdecode("张三".encode("gbk"))) == (1, "", NOT_UTF8)


def test_a_file_is_imported_whatever_the_encoding_of_its_name(tmp_path, data):
    path = write_events(tmp_path / os.fsdecode("张三".encode("gbk")), HISTORY)

    assert run_json("import", path, "--data", data)["messages"] == 3


def test_a_file_that_cannot_be_imported_leaves_no_data_folder(tmp_path, data):
    (tmp_path / "notes.txt").write_text("milk, eggs")
    for name in ("missing.zip", "notes.txt"):
        code, _, err = run("import", tmp_path / name, "--data", data)

        assert (code, name in err, data.exists()) == (1, True, False)


def test_the_advice_on_a_blocked_flow_can_be_pasted(history, data, monkeypatch):
    monkeypatch.delenv("MEMROUTE_DATA")
    monkeypatch.chdir(data.parent)
    _, out, err = run(*ASK, "--data", data)

    assert "slack:D2" not in out
    assert run(*shlex.split(err.partition("To open it: memroute ")[2])).code == 0
    assert "zebrafish" in run(*ASK, "--data", data).out


@pytest.mark.parametrize(
    ("do", "undo"),
    [
        ("share notes --to slack:D1", "unshare notes --to slack:D1"),
        ("share notes --person Ann", "unshare notes --person slack:ann"),
        ("share notes --team slack:T", "unshare notes --team slack:T"),
        ("trust notes --team slack:T", "untrust notes --team slack:T"),
        ("link slack:ann slack:bob", "unlink slack:ann"),
    ],
)
def test_each_grant_has_its_undo(history, do, undo):
    assert run_json(*do.split(), "--dry-run")["flows"] == run_json(*do.split())["flows"] != []
    assert is_open()
    assert run_json(*undo.split())["closed"]
    assert not is_open()
    assert run(*undo.split()).code == 1


def test_an_undo_ends_a_share_that_is_dated_in_the_future(history, load):
    load([{"type": "share", "source": "slack:D2", "person": ANN, "at": "2999-01-01T00:00:00Z"}])
    assert is_open()

    run_json("unshare", "notes", "--person", ANN)
    assert not is_open()


def test_an_operators_team_gains_and_loses_members(history):
    run_json("team", "add", "team:founders", "Ann", BOB)
    run_json("share", "notes", "--team", "team:founders")
    assert is_open()

    run_json("team", "remove", "team:founders", ANN)
    assert not is_open()
    assert run_json("team", "list")["team:founders"] == [BOB]


def test_links_come_from_a_sheet(history, tmp_path):
    (tmp_path / "people.csv").write_text("name,slack,telegram\nAnn,U01A,42\n")
    run_json("link", "--csv", tmp_path / "people.csv")

    assert run_json("link") == [["slack:U01A", "telegram:42"]]


def test_entities_gain_aliases_and_are_withdrawn(history):
    run_json("entity", "add", "Quillon", "QN", "--kind", "project")
    run_json("entity", "add", "Quillon", "奎隆")
    assert run_json("entity", "list") == [{"name": "Quillon", "kind": "project", "aliases": ["QN", "奎隆"]}]
    assert "zebrafish" in run("search", "奎隆").out

    run_json("entity", "remove", "Quillon")
    assert run_json("entity", "list") == []


def test_tokens_are_made_listed_and_revoked(history):
    assert re.fullmatch(r"mr_\S+\n", run("token", "create", "web", "--role", "bot").out)
    assert [(token["name"], token["role"]) for token in run_json("token", "list")] == [("web", "bot")]

    run_json("token", "revoke", "web")
    assert run_json("token", "list") == []


def test_topics_are_merged_and_split(history):
    later, earlier = (topic["topic"] for topic in run_json("topics", "slack:C1"))

    assert len(run_json("topics", "slack:C1", "--merge", later, "--into", earlier)) == 1
    assert len(run_json("topics", "slack:C1", "--move", "2")) == 2


def test_times_are_shown_in_the_configured_zone(history, monkeypatch):
    monkeypatch.setenv("MEMROUTE_TIMEZONE", "Asia/Shanghai")

    assert "2026-03-02 17:00" in run("search", "zebrafish").out
    assert "2026-04-30 14:00" in run(*ASK, "--at", "2026-04-30T14:00", "--explain").out


def test_escapes_and_markup_in_chat_stay_text(load):
    noise = "[bold]x[/oops] \x1b]0;title\x07\x1b[2J\x9b1m\u202e"
    load([room("slack:D1", ANN, name=noise), said("slack:D1", ANN, f"Project Quillon {noise}", name=f"Ann {noise}")])

    for command in (("search", "Quillon"), ("channels",), ("channels", "slack:D1"), ("topics", "slack:D1")):
        plain = run(*command).out
        assert "[bold]x[/oops]" in plain
        assert set(plain + run(*command, "--json").out).isdisjoint("\x1b\x07\x9b\u202e")
    assert set(run(*ASK[:-1], ANN, "--explain").out).isdisjoint("\x1b\x07\x9b\u202e")
    assert run_json("search", "Quillon")[0]["text"].endswith(noise)


def test_mistakes_are_named(history, load, tmp_path):
    load([said("slack:C1", "slack:other", "hello", name="Bob")])
    for command, cause in {
        ("status", "--data", tmp_path / "typo"): "there is no memory in",
        ("channels", "nowhere"): "there is no channel nowhere",
        ("share", "notes"): "exactly one",
        ("share", "notes", "--team", "slack:typo"): "there is no team slack:typo",
        ("share", "notes", "--person", "Bob"): "several people are called Bob",
        ("share", "notes", "--person", "Nobody"): "nobody is called Nobody",
        ("team", "add", "founders", ANN): "team: should read platform:id",
        ("link", ANN): "two or more",
        ("search", "key", "--speaker", ANN): "needs the channel",
        ("explain", "unknown"): "there is no decision",
        (*ASK, "--at", "04/05/2026"): "--at: should be like",
    }.items():
        code, out, err = run(*command)
        assert (bool(code), out, cause in err) == (True, "", True), err
    assert not (tmp_path / "typo").exists()
