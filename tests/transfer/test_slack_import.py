"""From a Slack export to context."""

import pytest

from tests.support.chat import ask
from tests.support.command_line import run, run_json
from tests.support.slack_export import SlackExport

TOPICS = {"ZX-101": "C1", "ZX-202": "G1", "ZX-303": "D1"}


@pytest.fixture
def export():
    export = SlackExport()
    for id, name in (("U1", "Ann"), ("U2", "Bob"), ("U3", "Cy")):
        export.user(id, name)
    export.user("U9", "Guest", is_restricted=True)
    export.channel("C1", "eng", ["U1"])
    export.channel("C2", "general", ["U1", "U2", "U3"])
    export.channel("C3", "vendors", ["U1", "U9"])
    export.private("G1", "founders", ["U1", "U2"])
    export.dm("D1", ["U1", "U3"])
    export.dm("D2", ["U2"])
    for ticket, channel in TOPICS.items():
        export.say(channel, "U1", f"{ticket} goes to <@U2> on Friday")
    return export


async def known(memory, channel, speaker):
    contexts = [await ask(memory, f"slack:{channel}", f"slack:{speaker}", f"Who has {ticket}?") for ticket in TOPICS]
    return {ticket for ticket in TOPICS if any(ticket in context.text for context in contexts)}


def test_a_question_in_another_channel_gets_dated_cited_context(export, data, tmp_path):
    run_json("import", export.write_zip(tmp_path / "export.zip"), "--data", data)
    context = run_json("context", "Who has ZX-101?", "--channel", "general", "--speaker", "Ann", "--data", data)

    assert "2024-01-02 #eng\n> Ann: ZX-101 goes to @Bob on Friday" in context["text"]
    assert context["loaded"] == ["slack:C1#1"]
    assert [(each["channel"], each["id"]) for each in context["items"][0]["sources"]] == [
        ("slack:C1", "1704186060.000000")
    ]


async def test_a_second_import_adds_nothing_and_a_longer_one_only_what_is_new(export, memory, tmp_path):
    first = await memory.import_history(export.write_zip(tmp_path / "export.zip"))
    again = await memory.import_history(export.write_folder(tmp_path / "export"))
    assert (again.accepted, again.duplicates) == (0, first.accepted)

    export.say("C1", "U1", "one more")
    await memory.import_history(export.write_zip(tmp_path / "later.zip"))
    assert (await memory.status()).messages == 4


async def test_private_channels_and_dms_stay_private(export, memory, tmp_path):
    await memory.import_history(export.write_zip(tmp_path / "export.zip"))

    assert await known(memory, "C2", "U1") == {"ZX-101"}
    assert await known(memory, "C3", "U1") == set()
    assert await known(memory, "D2", "U2") == {"ZX-101", "ZX-202"}
    assert await known(memory, "D1", "U1") == {"ZX-101", "ZX-303"}


@pytest.mark.parametrize(
    ("newer", "left"),
    [
        ({"type": "leave", "channel": "slack:G1", "person": "slack:U2"}, "ZX-101"),
        ({"type": "channel", "channel": "slack:C1", "readers": "members", "members": ["slack:U1"]}, "ZX-202"),
        ({"type": "team", "team": "slack:T1", "members": ["slack:U1"]}, "ZX-202"),
    ],
)
async def test_an_old_export_never_overrides_newer_membership(export, memory, tmp_path, newer, left):
    await memory.ingest([newer])
    await memory.import_history(export.write_zip(tmp_path / "export.zip"))

    assert await known(memory, "D2", "U2") == {left}


async def test_an_import_does_not_bring_back_what_was_deleted(export, memory, tmp_path):
    await memory.ingest([{"type": "delete", "channel": "slack:C1", "id": export.say("C1", "U1", "zebrafish")}])
    await memory.import_history(export.write_zip(tmp_path / "export.zip"))

    assert await memory.search("zebrafish") == []


def test_a_bad_record_is_reported_with_its_place_and_the_rest_is_kept(export, data, tmp_path):
    export.say("C1", "U1", "zebrafish", ts="yesterday")
    _, _, report = run("import", export.write_zip(tmp_path / "export.zip"), "--data", data)

    assert "eng/2024-01-02.json, record 2" in report
    assert "zebrafish" not in report
    assert run_json("status", "--data", data)["messages"] == 3


async def test_an_export_with_slackdumps_nulls_and_blanks_reads_like_slacks_own(export, memory, tmp_path):
    for user in export.files["users.json"]:
        user.update(enterprise_user={"id": "", "teams": None}, deleted=None, two_factor_type=None)
    export.files["channels.json"].append({**export.files.pop("groups.json")[0], "is_private": True})
    export.files["channels.json"][0].update(members=None, previous_names=None)
    export.files["dms.json"][1]["members"].append("")
    export.files["__uploads/F1/2024-01-02.json"] = b"{}"
    await memory.import_history(export.write_zip(tmp_path / "export.zip"))

    assert await memory.teams() == {"slack:T1": ["slack:U1", "slack:U2", "slack:U3"]}
    assert await known(memory, "C2", "U1") == {"ZX-101"}
    assert await known(memory, "D2", "U2") == {"ZX-101", "ZX-202"}


async def test_a_channel_whose_readers_are_not_understood_is_closed(export, memory, tmp_path):
    await memory.import_history(export.write_zip(tmp_path / "first.zip"))
    export.files["channels.json"][0]["is_private"] = "since May"
    export.say("C2", "U1", "later")
    await memory.import_history(export.write_zip(tmp_path / "second.zip"))

    assert await known(memory, "C2", "U1") == set()


def test_an_answer_comes_with_its_reactions_and_a_link_to_slack(export, data, tmp_path):
    ts = export.say(
        "C1", "U2", "ZX-404 is patched", reactions=[{"name": "white_check_mark", "count": 2, "users": ["U1"]}]
    )
    run_json("import", export.write_zip(tmp_path / "export.zip"), "--data", data)
    context = run_json("context", "is ZX-404 fixed?", "--channel", "general", "--speaker", "Ann", "--data", data)

    [item] = [item for item in context["items"] if "ZX-404" in item["text"]]
    assert item["reactions"] == {"✅": 2} and "✅" in context["text"]
    assert item["sources"][0]["url"] == f"https://slack.com/archives/C1/p{ts.replace('.', '')}"
