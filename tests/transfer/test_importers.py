import gzip
import json
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.errors import InvalidInputError
from memroute.events import Channel, Message, Team
from memroute.transfer.formats import Skipped, open_history
from tests.support.slack_export import SlackExport


def read(path, kind=object):
    with open_history(path) as history:
        records = list(history.records())
        assert history.position == history.size
    return [record for record in records if isinstance(record, kind)]


def saved(folder, content):
    path = folder / "history"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


JOIN = {"type": "join", "channel": "web:a", "person": "web:ann"}
SAID = {"type": "message", "channel": "web:a", "id": "1", "author": "web:ann", "text": "你好\u2028there " * 900}
EVENTS = [JOIN, SAID, {**JOIN, "type": "leave"}, JOIN]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.encode("utf-16"),
        gzip.compress(LINES.encode()),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=2, sort_keys=True),
        json.dumps({"events": EVENTS}, indent="\t"),
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    ],
    ids=["windows", "utf-16", "gzip", "array", "pretty", "batch", "jq"],
)
def test_an_event_file_reads_the_same_however_it_was_saved(tmp_path, content):
    clean = read(saved(tmp_path, LINES))

    assert clean[1].text == SAID["text"]
    assert read(saved(tmp_path, content)) == clean


def test_a_longer_file_repeats_its_keys_and_a_second_join_has_its_own(tmp_path):
    short = read(saved(tmp_path, json.dumps(EVENTS[:3])))
    dated, keyed = {**JOIN, "at": "2024-01-01T00:00:00Z"}, {**JOIN, "key": "mine"}
    longer = read(saved(tmp_path, json.dumps([*EVENTS, dated, keyed])))

    assert longer[:3] == short
    assert longer[0].key != longer[3].key
    assert [event.key for event in longer[4:]] == [None, "mine"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"type": "leave", "channel": "secret', "not valid JSON"),
        (b'{"type": "unshare", "source": "web:a"}', "exactly one of"),
        (b"secret", "not a JSON object"),
        (b'{"type": "leave", "person": "secret\xe9"}', "UTF-8"),
        (b'{"a":' * 5000, "nested too deeply"),
        (b'{"text": "' + b"secret" * 1_400_000 + b'"}', "limit of 8,000,000"),
    ],
    ids=["cut", "invalid", "prose", "latin-1", "deep", "long"],
)
def test_a_bad_line_is_reported_with_its_risk_and_the_rest_is_kept(tmp_path, line, cause):
    skipped, *rest = read(saved(tmp_path, b"\n" + line + b"\n" + LINES.encode()))

    assert skipped.place == "line 2"
    assert cause in skipped.reason and "more stays visible" in skipped.reason and "secret" not in skipped.reason
    assert [event.type for event in rest] == [event["type"] for event in EVENTS]


@pytest.mark.parametrize("content", [json.dumps(EVENTS)[:-1], gzip.compress(LINES.encode() * 20)[:-30]], ids=type)
def test_a_file_that_is_cut_short_says_so(tmp_path, content):
    first, *_, last = read(saved(tmp_path, content))

    assert first.type == "join"
    assert "cut short" in last.reason


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.text(), st.integers(0, 3000)), min_size=2, max_size=6), st.sampled_from([None, 2]), st.data()
)
def test_damage_to_one_record_spares_the_others(tmp_path_factory, texts, indent, data):
    events = [{**SAID, "id": str(number), "text": text + "x" * size} for number, (text, size) in enumerate(texts)]
    parts = [json.dumps(event, indent=indent) for event in events]
    victim = data.draw(st.integers(0, len(parts) - 1))
    parts[victim] = parts[victim][: data.draw(st.integers(1, len(parts[victim]) - 1))]

    records = read(saved(tmp_path_factory.mktemp("damage"), "\n".join(parts)))

    assert isinstance(records.pop(victim), Skipped)
    assert [record.text for record in records] == [event["text"] for event in events if event["id"] != str(victim)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", r"no known format\. memroute reads .*WhatsApp"),
        ('[{"type": "message", "ts": "1.1"}]', "whole"),
        ("PK\3\4", "zip"),
    ],
)
def test_what_is_no_history_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InvalidInputError, match=f"history: .*{cause}"):
        read(saved(tmp_path, content))


def test_null_is_missing_and_an_unknown_field_costs_no_dated_message(tmp_path):
    dated = {**SAID, "at": "2024-01-01T00:00:00Z", "files": [{"name": "a.pdf"}]}
    room = {"type": "channel", "channel": "web:a", "readers": "open", "at": dated["at"]}
    clean = read(saved(tmp_path, json.dumps([dated, room])))
    loose = {**dated, "role": None, "forwarded": None, "files": [{"name": "a.pdf", "text": None}], "_id": 7}
    with open_history(saved(tmp_path, json.dumps([loose, {**room, "members": None, "history": None}]))) as history:
        assert list(history.records()) == clean
    assert history.remarks.notes == {"Unknown fields were ignored: _id."}

    doubtful = [{**SAID, "timestamp": dated["at"]}, {**room, "histroy": "full"}]
    assert len(read(saved(tmp_path, json.dumps(doubtful)), Skipped)) == 2


def test_a_missing_file_and_a_foreign_folder_are_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="No such file"):
        read(tmp_path / "gone")
    with pytest.raises(InvalidInputError, match=r"no known export.*whole Slack export"):
        read(tmp_path)


def test_a_zip_bomb_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("dms.json", "w") as file,
    ):
        for _ in range(101):
            file.write(b" " * 2**20)

    with pytest.raises(InvalidInputError, match="would unpack to"):
        read(tmp_path / "b.zip")


@pytest.fixture
def export():
    export = SlackExport()
    export.user("U1", "Ann")
    export.user("U2", "张三")
    export.user("U3", "Guest", is_restricted=True)
    export.user("U4", "Gone", deleted=True)
    export.user("U5", "Bot", is_bot=True)
    export.user("U6", "Partner", team_id="T2")
    export.user("USLACKBOT", "Slackbot")
    export.channel("C1", "general", ["U1", "U3", "U4", "U5"])
    export.private("G1", "机密", ["U1", "U4", "U5"])
    export.dm("D1", ["U1", "U2"])
    export.say("C1", "U1", "joined", subtype="channel_join")
    export.say("C1", "U1", "hello <@U2> \ud83d")
    export.say("G1", "U1", "secret")
    export.say("D1", "U2", "私聊", at=datetime(2024, 3, 1, tzinfo=UTC))
    return export


def test_each_kind_of_conversation_gets_its_audience(tmp_path, export):
    export.channel("C2", "connect", ["U1"], is_ext_shared=True)
    export.private("G2", "partners", ["U1", "U6"])
    export.channel("G3", "mpdm-ann--guest-1", ["U1", "U3"], "mpims.json")
    path = export.write_zip(tmp_path / "export.zip")

    assert [(team.team, team.members) for team in read(path, Team)] == [("slack:T1", ("slack:U1", "slack:U2"))]
    assert {each.channel: (each.name, each.readers, *each.members) for each in read(path, Channel)} == {
        "slack:C1": ("general", "team", "slack:U1", "slack:U3"),
        "slack:C2": ("connect", "open", "slack:U1"),
        "slack:G1": ("机密", "members", "slack:U1"),
        "slack:G2": ("partners", "open", "slack:U1", "slack:U6"),
        "slack:G3": ("DM: Ann, Guest", "members", "slack:U1", "slack:U3"),
        "slack:D1": ("DM: Ann, 张三", "members", "slack:U1", "slack:U2"),
    }


def test_audiences_come_first_and_are_dated_at_the_latest_believable_message(tmp_path, export):
    export.say("C1", "U1", "wild", ts="1750000000.000000")
    records = read(export.write_zip(tmp_path / "export.zip"))

    assert [record.type for record in records] == ["team"] + ["channel"] * 3 + ["message"] * 4
    assert {record.at for record in records[:4]} == {datetime(2024, 3, 1, tzinfo=UTC)}


def test_a_folder_and_zips_as_other_tools_write_them_read_the_same(tmp_path, export):
    clean = read(export.write_zip(tmp_path / "export.zip"))
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        for name, content in export.contents():
            archive.writestr(name.replace("/", "\\").replace("机密", "@@@@@@"), content)
    unflagged = (tmp_path / "odd.zip").read_bytes().replace(b"@@@@@@", "机密".encode())

    assert [record.text for record in clean[4:]] == ["私聊", "hello @张三 \ufffd", "secret"]
    assert read(export.write_folder(tmp_path / "folder")) == clean
    assert read(export.write_zip(tmp_path / "nested.zip", "Acme export/")) == clean
    assert read(saved(tmp_path, unflagged)) == clean


@pytest.mark.parametrize("groups", [b"<html>", b"", [{"name": "机密", "members": ["U1"]}]])
def test_an_unreadable_index_leaves_its_folders_with_no_readers(tmp_path, export, groups):
    export.files["groups.json"] = groups
    path = export.write_zip(tmp_path / "export.zip")
    index, folder = read(path, Skipped)
    channel = read(path, Channel)[-1]

    assert index.place.startswith("groups.json") and "wider" in index.reason
    assert folder.place == "机密/"
    assert (channel.channel, channel.readers, channel.members) == (read(path, Message)[-1].channel, "members", ())


def test_a_folder_that_a_public_and_a_private_channel_claim_is_not_public(tmp_path, export):
    export.channel("C9", "机密", ["U1"])

    assert read(export.write_zip(tmp_path / "export.zip"), Message)[-1].channel == "slack:unlisted-T1-机密"


def test_bad_records_in_a_day_file_are_placed_and_the_rest_is_kept(tmp_path, export):
    export.say("C1", "U1", "no time", ts=1.5)
    export.say("C1", "U1", "BREAK")
    export.say("C1", "U1", "kept")
    day = "general/2024-03-01.json"
    export.files[day] = dict(export.contents())[day].replace(b"BREAK", b'"')
    path = export.write_zip(tmp_path / "export.zip")

    assert [skipped.place for skipped in read(path, Skipped)] == [f"{day}, record 1", f"{day}, record 2"]
    assert "kept" in [message.text for message in read(path, Message)]
