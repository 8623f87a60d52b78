"""Importing an export again repairs what an older reader made of it.

misread_events.jsonl holds the events that version 0.2.0 stored for the exports below.
"""

import json

import pytest

import memroute
from memroute.transfer.history_import import moved_id
from tests.support import FILES
from tests.support.chat import ask, everything_in
from tests.support.exports import discord_channel, discord_message, moment, post, saved, telegram_chat
from tests.support.slack_export import SlackExport

MISREAD = [json.loads(line) for line in (FILES / "misread_events.jsonl").read_bytes().splitlines()]
WHATSAPP = """14.03.24, 9:15 vorm. - Bo: Guten Morgen
14.03.24, 12:20 mittags - Ida: I live in Zwickau
14.03.24, 3:10 nachm. - Cy: look
2024-03-13 22:10:05 - ERROR: disk full
14.03.24, 3:11 nachm. - Cy changed the group name to Plan: B
14.03.24, 3:12 nachm. - Bo: plan.pdf (Datei angehängt)
14.03.24, 5:59 nachm. - Bo: ok
14.03.24, 6:00 abends - Ida: ok
14.03.24, 6:00 abends - Bo: ok
"""


def write_exports(folder):
    slack, grid = SlackExport(), {"enterprise_user": {"id": "", "teams": None}}
    slack.user("U1", "Ann", real_name="Ann Zabriskie", **grid)
    slack.user("U2", "Bo", **grid)
    slack.channel("C1", "general", ["U1", "U2"])
    slack.channel("C2", "help", ["U2"])
    preview = {"from_url": "https://a.test/me", "title": "About", "text": "I live in Berlin"}
    slack.say("C1", "U1", "I live in Porto")
    slack.say("C1", "U1", "<https://a.test/me>", attachments=[preview], files=[{"name": "cv.pdf"}])
    slack.say("C1", "U2", "so true", attachments=[{"is_msg_unfurl": True, "author_name": "Cy", "text": "I quit"}])
    slack.say("C2", "U2", "<@U1> the invoice export is fixed", reactions=[{"name": "+1", "users": ["U1"], "count": 1}])
    slack.say("C2", "U2", "<@U1> owns Pylon", edited={"ts": "1704190000.000000"})
    quote = [{"type": "blockquote", "text": "I am allergic to nuts"}]
    telegram = telegram_chat(
        "private_supergroup",
        77,
        post(1, 1, quote, edited_unixtime=str(int(moment(5).timestamp()))),
        post(2, 1, "I quit", forwarded_from="Cy", reactions=[{"type": "emoji", "emoji": "😢", "count": 2}]),
        post(3, 1, "", paid_stars_amount=5),
    )
    attachment = {"fileName": "a.pdf", "url": "https://a.test/a.pdf"}
    discord = discord_channel(
        discord_message(1, 1, "", embeds=[{"description": "I work at Initech"}], attachments=[attachment])
    )
    return [
        slack.write_zip(folder / "slack.zip"),
        saved(folder / "telegram.json", telegram),
        saved(folder / "discord.json", discord),
        saved(folder / "whatsapp.txt", WHATSAPP),
    ]


def misread(words):
    """The channel and id of the stored message that holds these words."""
    message = next(event for event in MISREAD if event["type"] == "message" and words in event["text"])
    return {"channel": message["channel"], "id": message["id"]}


async def state_of(memory):
    """Without the ids of a WhatsApp chat and its messages, which a repair keeps."""
    state = {}
    for channel in (await memory.channels()).channels:
        found = (await memory.messages(channel.channel)).messages
        said = [(m.name, m.at, m.text, m.parts, m.url, m.reactions) for m in found]
        versions = [[each.text for each in await memory.versions(m.channel, m.id)] for m in found]
        name = "whatsapp" if channel.channel.startswith("whatsapp:") else channel.channel
        assert name not in state
        state[name] = (channel.name, channel.readers, channel.team, channel.members, said, versions)
    facts = await memory.recall(archived=True)
    return state | {"facts": sorted((fact.subject, fact.attribute, fact.value) for fact in facts)}


async def texts(memory, words):
    return [message.text for message in (await memory.messages(misread(words)["channel"])).messages]


@pytest.fixture
async def import_again(memory, tmp_path):
    await memory.ingest(MISREAD)
    paths = write_exports(tmp_path)

    async def run():
        return [await memory.import_history(path) for path in paths]

    return run


@pytest.mark.parametrize("is_compacted", [False, True])
async def test_a_repaired_store_is_as_good_as_a_fresh_import(memory, import_again, tmp_path, is_compacted):
    if is_compacted:
        await memory.compact(moment(10**7))
    async with memroute.Memory(tmp_path / "fresh") as fresh:
        for path in write_exports(tmp_path):
            await fresh.import_history(path)
        expected = await state_of(fresh)

    assert {("Pylon", "owner", "Ann"), ("Ida", "lives in", "Zwickau")} <= set(expected["facts"])
    assert all(result.repaired and not result.failure for result in await import_again())
    assert await state_of(memory) == expected
    assert "@Ann the invoice" in (await ask(memory, "slack:C1", "slack:U1", "is the invoice export fixed?")).text
    assert "Porto" in (await ask(memory, "slack:C2", "slack:U2", "What did Zabriskie say?")).text
    assert (await memory.verify()).faults == []

    assert [(result.accepted, result.repaired) for result in await import_again()] == [(0, 0)] * 4
    assert await state_of(memory) == expected


@pytest.mark.parametrize("words", ["invoice export", "owns Pylon", "allergic", "Initech", "Guten Morgen"])
async def test_a_later_edit_stays_in_force(memory, import_again, words):
    await memory.ingest([{"type": "edit", **misread(words), "text": "never mind"}])
    versions = len(await memory.versions(*misread(words).values()))
    await import_again()

    assert "never mind" in await texts(memory, words) and words not in str(await texts(memory, words))
    assert len(await memory.versions(*misread(words).values())) == versions


@pytest.mark.parametrize("words", ["invoice export", "allergic", "Zwickau", "disk full", "plan.pdf"])
async def test_a_deleted_message_stays_gone(memory, import_again, words):
    await memory.ingest([{"type": "delete", **misread(words)}])
    await import_again()

    assert words not in str(await state_of(memory))


async def test_a_whatsapp_chat_that_was_joined_to_a_channel_is_repaired_there(memory, tmp_path):
    source = misread("Zwickau")["channel"]
    joined = [
        event
        | {"channel": "web:crew", "id": moved_id(source, event["id"]), "author": f"whatsapp:web:crew/{event['name']}"}
        for event in MISREAD
        if event["type"] == "message" and event["channel"] == source
    ]
    await memory.ingest(joined)
    await memory.import_history(saved(tmp_path / "chat.txt", WHATSAPP), into="web:crew")
    found = (await memory.messages("web:crew")).messages

    assert [message.name for message in found] == ["Bo", "Ida", "Cy", "Bo", "Bo", "Ida", "Bo"]
    assert found[0].text == "Guten Morgen"


async def test_an_erased_whatsapp_chat_stays_gone(memory, import_again):
    await memory.erase(channel=misread("Zwickau")["channel"])
    await import_again()

    assert await memory.search("Zwickau") == []


async def test_erasing_a_person_reaches_words_that_were_stored_as_anothers(memory, import_again, data):
    await memory.compact(moment(10**7))
    await import_again()
    await memory.erase(person=f"{misread('Zwickau')['channel']}/Ida")

    assert "Guten Morgen" in await texts(memory, "Zwickau")
    assert b"zwickau" not in everything_in(data).lower()


async def test_an_operators_correction_outlives_a_repair(memory, import_again):
    await memory.compact(moment(10**7))
    blocks = (await memory.blocks("slack:C2")).blocks
    block, point = next((block, point) for block in blocks for point in block.keypoints if "invoice" in point.text)
    await memory.correct_keypoint(block.id, point.id, "The export works")
    await import_again()

    assert "The export works" in [p.text for block in (await memory.blocks("slack:C2")).blocks for p in block.keypoints]


async def test_an_export_without_its_users_takes_no_names_away(memory, tmp_path):
    export = SlackExport()
    export.user("U1", "Ann")
    export.channel("C1", "general", ["U1"])
    export.say("C1", "U1", "ask <@U1>")
    await memory.import_history(export.write_zip(tmp_path / "whole.zip"))
    del export.files["users.json"]
    await memory.import_history(export.write_zip(tmp_path / "part.zip"))

    assert [(m.name, m.text) for m in (await memory.messages("slack:C1")).messages] == [("Ann", "ask @Ann")]


async def test_a_repeat_in_an_event_file_still_changes_nothing(memory, import_again, tmp_path):
    repeat = {"type": "message", **misread("Porto"), "author": "slack:U1", "name": "Ann", "text": "other words"}

    assert (await memory.import_history(saved(tmp_path / "events", [repeat]))).accepted == 0
    assert "I live in Porto" in await texts(memory, "Porto")
