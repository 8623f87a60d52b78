"""What `memroute import` says, and when it fails."""

import pytest

from tests.support.chat import room, said
from tests.support.command_line import run, run_json, write_events
from tests.support.exports import SAMPLES, post, remembered, saved, telegram_chat
from tests.support.slack_export import SlackExport

HELLO = said("web:ops", "web:ann", "hello")
TEAM_CHANNEL = {"type": "channel", "channel": "web:ops", "readers": "team", "team": "web:acme"}


def test_problems_are_grouped_by_cause_and_fit_on_a_screen(tmp_path, data):
    nameless = [{**HELLO, "author": None}] * 600
    various = [{**HELLO, field: []} for field in ("id", "text", "name", "role", "thread", "reply_to", "at")]
    path = write_events(tmp_path / "events.jsonl", [HELLO, *various, *nameless])
    code, out, err = run("import", path, "--data", data)

    assert code == 0 and len((out + err).splitlines()) < 24
    assert err.startswith("line 9 and 599 more: author: ") and "3 records with other problems" in err
    assert [each["count"] for each in run_json("import", path, "--data", data)["problems"]][:2] == [600, 1]


@pytest.mark.parametrize(
    ("content", "verdict"),
    [
        ([TEAM_CHANNEL, HELLO], "web:acme has no members, so its channels cannot draw on each other. Add a `team`"),
        ([room("web:ops"), HELLO], "Nobody can read these messages. List each channel's `members`"),
        ([room("web:ops", "web:ann"), {**HELLO, "author": "ann"}], "No message could be imported. Correct the"),
        ([{"type": "leave", "channel": "web:ops"}], "Nothing could be imported"),
        (telegram_chat("private_group", 5, post(1, 1, "", type="service")), "Export the history again"),
    ],
)
def test_a_result_that_cannot_work_says_so_last_and_fails(tmp_path, data, content, verdict):
    code, _, err = run("import", saved(tmp_path / "history", content), "--data", data)

    assert code == 1 and verdict in err.splitlines()[-1]


def test_a_slack_export_without_its_users_fails_until_they_are_added(tmp_path, data):
    export = SlackExport()
    export.user("U1", "Ann")
    export.channel("C1", "general", ["U1"])
    export.say("C1", "U1", "hello")
    (export.write_folder(tmp_path / "export") / "users.json").rename(tmp_path / "users.json")
    code, _, err = run("import", tmp_path / "export", "--data", data)
    assert code == 1 and "Add the workspace's users.json" in err.splitlines()[-1]

    (tmp_path / "users.json").rename(tmp_path / "export" / "users.json")
    assert run_json("import", tmp_path / "export", "--data", data)["failure"] is None


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "link", "identities": ["web:ann", "slack:U1"]}],
        [HELLO],
        [room("web:ops"), HELLO, {"type": "share", "source": "web:ops", "person": "web:bo"}],
        [TEAM_CHANNEL, HELLO, {"type": "team", "team": "web:acme", "members": ["web:ann"]}],
        {"results": [remembered("1", "Be brief", agent_id="helper")]},
        SAMPLES["whatsapp.txt"],
    ],
)
def test_an_import_that_works_succeeds_and_so_does_its_repeat(tmp_path, data, content):
    path = saved(tmp_path / "history", content)

    assert [run("import", path, "--no-embed", "--data", data).code for _ in range(2)] == [0, 0]
