"""From other products' exports to context: who reads them, and how they join a live channel."""

import shlex

import pytest

from memroute.errors import InvalidInputError, NotFoundError
from tests.support.chat import ask, everything_in, room, said
from tests.support.command_line import run, run_json, write_events
from tests.support.exports import SAMPLES, moment, post, saved, telegram_account, telegram_chat
from tests.support.slack_export import SlackExport

GROUP = "telegram:-5"


async def texts(memory, channel):
    return [message.text for message in (await memory.messages(channel)).messages]


def live(minutes, user, text, channel=GROUP, **fields):
    return said(channel, f"telegram:{user}", text, moment(minutes).isoformat(), **{"id": f"9-{minutes}", **fields})


@pytest.mark.parametrize("name", SAMPLES)
def test_an_import_is_private_until_the_command_in_its_summary_is_run(tmp_path, data, name):
    def is_known():
        asking = ("context", "What about ZX-101?", "--channel", "web:dm", "--speaker", "web:cy", "--data", data)
        return "ZX-101" in run_json(*asking)["text"]

    run_json("import", write_events(tmp_path / "dm.jsonl", [room("web:dm", "web:cy")]), "--data", data)
    code, summary, _ = run("import", saved(tmp_path / name, SAMPLES[name]), "--data", data)
    assert code == 0 and "Who can read it" in summary and not is_known()

    command = next(line for line in summary.splitlines() if "To open it: " in line).partition(": memroute ")[2]
    assert run(*shlex.split(command.replace("PERSON", "web:cy"))).code == 0
    assert is_known()
    assert run_json("import", tmp_path / name, "--data", data)["accepted"] == 0


async def test_linking_the_owner_opens_every_chat_of_theirs(memory, tmp_path):
    result = await memory.import_history(saved(tmp_path / "x", SAMPLES["chatgpt.json"]))
    await memory.ingest([room("web:dm", "web:cy"), {"type": "link", "identities": [result.owner, "web:cy"]}])

    assert "ZX-101" in (await ask(memory, "web:dm", "web:cy", "What about ZX-101?")).text


async def test_a_group_that_lists_only_its_exporter_never_draws_on_their_private_chats(memory, tmp_path):
    await memory.import_history(saved(tmp_path / "x", SAMPLES["telegram.json"]))

    assert "is late" not in (await ask(memory, "telegram:-1000000000077", "telegram:1", "What about ZX-101?")).text


@pytest.mark.parametrize("declared", [[], [room(GROUP, "telegram:2", "telegram:3")]])
async def test_an_export_of_a_live_group_doubles_nothing_and_leaves_its_readers(memory, tmp_path, declared):
    await memory.ingest([*declared, live(3, 2, "ok"), live(4, 1, "[photo]"), live(5, 1, "later")])
    posts = [post(1, 1, "before"), post(2, 1, "ok"), post(3, 2, "ok"), post(4, 1, "", photo="a.jpg")]
    path = saved(tmp_path / "x", telegram_account(1, telegram_chat("private_group", 5, *posts)))
    before = await memory.channel(GROUP)

    assert [(await memory.import_history(path)).accepted for _ in range(2)] == [2, 0]
    found, after = (await memory.messages(GROUP)).messages, await memory.channel(GROUP)
    assert [(m.author[-1], m.text) for m in found] == list(zip("11211", ["before", "ok", "ok", "[photo]", "later"]))  # noqa: B905
    assert (after.readers, after.declared, after.member_list) == (before.readers, before.declared, before.member_list)


async def test_the_same_words_under_two_of_a_supergroups_ids_are_two_messages(memory, tmp_path):
    channel = "telegram:-1000000000077"
    await memory.ingest([live(2, 1, "ok", channel, id="2")])
    chat = telegram_chat("private_supergroup", 77, post(1, 1, "ok"), post(2, 1, "ok"))
    await memory.import_history(saved(tmp_path / "x", chat))

    assert await texts(memory, channel) == ["ok", "ok"]


async def test_a_second_accounts_export_adds_only_what_the_first_lacks(memory, tmp_path):
    first = telegram_chat("private_group", 5, post(2, 1, "", photo="a.jpg"))
    second = telegram_chat("private_group", 5, post(1, 1, "", game_title="Go"), post(2, 1, "", photo="a.jpg", id=70))
    for chat in (first, second):
        await memory.import_history(saved(tmp_path / "x", chat))

    assert await texts(memory, GROUP) == ["[game: Go]", "[photo]"]


async def test_into_joins_a_chat_to_a_live_channel_even_where_that_is_compacted(memory, tmp_path):
    heard = [said("web:crew", "web:bo", "ok", "2024-04-13T10:01:40Z"), said("web:crew", "web:bo", "bye")]
    await memory.ingest([room("web:crew", "web:bo", name="crew"), *heard])
    await memory.compact(moment(10**7))
    path = saved(tmp_path / "x", "13/04/24, 10:00 - Ann: hi\n13/04/24, 10:01 - Bo: ok\n13/04/24, 10:01 - Bo: ok\n")
    first, again = [await memory.import_history(path, into="crew") for _ in range(2)]

    assert (first.accepted, first.overlap, again.accepted) == (2, 1, 0)
    assert await texts(memory, "web:crew") == ["hi", "ok", "ok", "bye"]
    assert [(each.channel, each.members) for each in (await memory.channels()).channels] == [("web:crew", 1)]


async def test_into_loses_no_message_whose_id_the_live_channel_has_used(memory, tmp_path):
    await memory.ingest([said("web:crew", "web:bo", "live", id="3")])
    await memory.import_history(saved(tmp_path / "x", SAMPLES["telegram.json"]), into="web:crew", chat="-1000000000077")

    assert await texts(memory, "web:crew") == ["see this\n[photo]", "live"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"into": "web:crew"}, "--into takes one chat; name one with --chat: telegram:1-with-2"),
        ({"chat": "Crew"}, "2 chats in the export are called Crew"),
        ({"into": "web:typo"}, "no channel web:typo"),
        ({"bots": ["Robo"]}, "nobody with the id or name Robo"),
    ],
)
async def test_a_choice_that_does_not_fit_changes_nothing(memory, tmp_path, options, cause):
    await memory.ingest([room("web:crew", "web:bo")])

    with pytest.raises((InvalidInputError, NotFoundError), match=cause):
        await memory.import_history(saved(tmp_path / "x", SAMPLES["telegram.json"]), **options)
    assert (await memory.channels()).total == 1


def test_an_ambiguous_date_names_the_option_and_times_are_in_the_configured_zone(tmp_path, data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_TIMEZONE", "Asia/Shanghai")
    path = saved(tmp_path / "chat.txt", "1/4/23, 7:02\u202fPM - Ann: hi\n")
    code, _, error = run("import", path, "--data", data)
    assert code == 1 and "--date-order" in error

    assert "read as Asia/Shanghai" in run("import", path, "--date-order", "mdy", "--data", data).out
    assert run_json("channels", "--data", data)["channels"][0]["last_at"] == "2023-01-04T11:02:00Z"


@pytest.fixture
def slack(tmp_path):
    export = SlackExport()
    export.user("U1", "abilinski", real_name="Quentin Zabriskie")
    export.user("U2", "Bob")
    export.user("U8", "helper", is_bot=True)
    export.channel("C1", "general", ["U1", "U2"])
    export.dm("D2", ["U2"])
    export.say("C1", "U1", "The canteen reopens on Monday")
    export.say("C1", "U8", "Noted", bot_id="B8")
    export.say("C1", None, "Build passed", bot_id="B9")
    return export.write_zip(tmp_path / "export.zip")


@pytest.mark.parametrize("bot", ["U8", "slack:U8", "B8", "helper"])
async def test_the_operators_own_bot_is_the_assistant_and_other_apps_are_not(memory, slack, bot):
    await memory.import_history(slack, bots=[bot])

    assert [m.role for m in (await memory.messages("slack:C1")).messages] == ["user", "assistant", "user"]


async def test_a_real_name_finds_its_person_beside_the_operators_list_until_they_are_erased(memory, slack, data):
    await memory.ingest([{"type": "entity", "name": "slack:U1", "kind": "person", "aliases": ["the boss"]}])
    await memory.import_history(slack)

    assert "canteen" in (await ask(memory, "slack:D2", "slack:U2", "What did Zabriskie say?")).text
    assert [entity.aliases for entity in await memory.entities()] == [["the boss"]]

    await memory.erase(person="slack:U1")
    await memory.import_history(slack)
    assert b"zabriskie" not in everything_in(data).lower()
