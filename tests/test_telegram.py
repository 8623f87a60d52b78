import asyncio
import sys
import time

import httpx
import pytest
from chat import ask
from fake_llm import FakeLlm
from fake_telegram import ANN, BOB, BOT, CAT, EVE, TOKEN, FakeTelegram, refusal, user
from live import fail_writing, serving, until

from memroute.platforms.telegram import Me, to_message, words_for

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture
async def live(data, telegram):
    async with serving(data, telegram=telegram.settings) as live:
        yield live


async def gather(telegram, id, *members, **fields):
    """A group in which everyone has spoken."""
    telegram.group(id, *members, **fields)
    for member in members:
        telegram.say(id, member, "morning all")
    await telegram.confirmed()
    return id


async def test_a_dm_is_answered_from_memory_with_its_source(live, telegram):
    assert await telegram.ask(ANN, ANN, SECRET) == "Noted."

    answer = await telegram.ask(ANN, ANN, QUESTION)

    assert SECRET in answer and "Ann, telegram DM" in answer
    assert "parse_mode" not in telegram.sent[-1]
    assert "chat_member" in telegram.allowed_updates
    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)


async def test_group_chatter_is_recorded_and_only_mentions_and_replies_are_answered(live, telegram):
    group = await gather(telegram, -100, ANN, BOB)
    telegram.say(group, ANN, SECRET)
    telegram.say(group, ANN, "/help@other_bot", entities=[{"type": "bot_command", "offset": 0, "length": 15}])
    assert SECRET in await telegram.ask(group, BOB, QUESTION)

    telegram.say(group, BOB, "thanks", reply_to_message=telegram.message(group, BOT["id"], "hi"))
    await telegram.confirmed()
    await live.idle()

    assert len(telegram.sent) == 2


async def test_a_write_that_fails_during_a_slow_reply_is_not_confirmed(data, telegram, monkeypatch):
    release = asyncio.Event()

    async def slow(question):
        await release.wait()
        return f"re: {question.text}"

    failures = fail_writing(monkeypatch, "second")
    async with serving(data, slow, telegram=telegram.settings) as live:
        telegram.say(ANN, ANN, "first")
        telegram.say(ANN, ANN, "second")
        await telegram.confirmed()
        assert failures and await live.texts("telegram:1") == ["first", "second"]
        release.set()
        await live.idle()
    assert [sent["text"] for sent in telegram.sent] == ["re: first", "re: second"]


async def test_an_update_delivered_again_after_a_restart_gets_one_record_and_one_reply(data, telegram):
    message = telegram.message(ANN, ANN, SECRET)
    for _ in range(2):
        async with serving(data, telegram=telegram.settings) as live:
            telegram.deliver(message=message)
            await telegram.confirmed()
            await live.idle()
            assert await live.texts("telegram:1") == [SECRET, "Noted."]
    assert len(telegram.sent) == 1


async def test_a_kill_between_receipt_and_acknowledgement_loses_nothing(data, telegram, monkeypatch):
    """The first update is written and its answer under way. The second is received and not yet written."""
    telegram.say(ANN, ANN, QUESTION)
    telegram.say(telegram.group(-100, BOB), BOB, "@memo_bot hello")
    telegram.faults["getChat"] = ["hang"]
    with FakeLlm(None) as llm, monkeypatch.context() as patch:
        patch.setenv("MEMROUTE_TELEGRAM__TOKEN", TOKEN)
        patch.setenv("MEMROUTE_TELEGRAM__API_URL", telegram.url)
        patch.setenv("MEMROUTE_LLM", f'{{"url": "{llm.url}", "model": "m", "extract_facts": false}}')
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "memroute", "serve", "--data", data, "--port", "0"
        )
        try:
            await until(lambda: llm.requests and "getChat" in telegram.calls, 120)
        finally:
            process.kill()
            await process.wait()
    assert len(telegram.updates) == 2 and not telegram.sent

    async with serving(data, telegram=telegram.settings) as live:
        await telegram.confirmed()
        await live.idle()
        assert (await live.texts("telegram:1")).count(QUESTION) == 1
        assert (await live.texts("telegram:-100")).count("@memo_bot hello") == 1
    assert sorted(sent["chat_id"] for sent in telegram.sent) == ["-100", "1"]


async def test_rate_limits_and_dropped_connections_only_delay_the_answer(live, telegram):
    telegram.faults["getUpdates"] = ["drop", refusal(502, "Bad Gateway")]
    telegram.faults["sendMessage"] = [refusal(429, "Too Many Requests", retry_after=1), "drop"]

    assert await telegram.ask(ANN, ANN, SECRET) == "Noted."

    await telegram.confirmed()
    await live.idle()
    assert len(telegram.sent) == 1 and telegram.calls.count("sendMessage") == 3
    assert live.health("telegram").state == "running" and TOKEN not in live.health("telegram").last_error


async def test_an_answer_that_is_refused_for_good_is_reported_and_not_tried_again(data, telegram):
    telegram.faults["sendMessage"] = [refusal(403, "Forbidden: bot was blocked by the user")]
    async with serving(data, telegram=telegram.settings) as live:
        telegram.say(ANN, ANN, "hello")
        await telegram.confirmed()
        await live.idle()
        assert "blocked" in (await live.memory.status()).faults["telegram replies"]
    async with serving(data, telegram=telegram.settings) as live:
        await live.idle()
    assert not telegram.sent


async def test_updates_that_aiogram_cannot_parse_hold_nothing_up(live, telegram):
    telegram.say(ANN, ANN, "from the future", forward_origin={"type": "hologram", "date": 1})
    telegram.deliver(message={"message_id": 5, "text": "no chat"})
    telegram.deliver(unheard_of={})
    telegram.say(ANN, ANN, "after")
    await telegram.confirmed()

    assert {"[forwarded from someone] from the future", "after"} <= set(await live.texts("telegram:1"))


async def test_a_long_answer_is_split_by_utf16_units(data, telegram):
    async def wordy(_):
        return "😀" * 3000

    async with serving(data, wordy, telegram=telegram.settings) as live:
        await telegram.ask(ANN, ANN, "go")
        await live.idle()
    assert [len(sent["text"]) for sent in telegram.sent] == [2048, 952]


async def test_an_edit_replaces_the_text_and_an_unchanged_one_is_dropped(live, telegram):
    message = telegram.say(telegram.group(-100, ANN), ANN, "lunch at noon")
    for text in ("lunch at noon", "lunch at two", "lunch at one", "lunch at one"):
        telegram.deliver(edited_message={**message, "text": text, "edit_date": message["date"] + 1})
    await telegram.confirmed()

    assert await live.texts("telegram:-100") == ["lunch at one"]
    assert len(await live.memory.versions("telegram:-100", str(message["message_id"]))) == 3


async def test_the_webhook_checks_its_secret_and_fails_until_the_write_succeeds(data, telegram, monkeypatch):
    fail_writing(monkeypatch, SECRET)
    settings = {**telegram.settings, "webhook_url": "https://bot.example"}
    async with serving(data, telegram=settings) as live, httpx.AsyncClient(base_url=live.url) as client:
        update = {"update_id": 7, "message": telegram.message(ANN, ANN, SECRET)}
        secret = {"X-Telegram-Bot-Api-Secret-Token": telegram.webhook["secret_token"]}
        statuses = [
            (await client.post("/hooks/telegram", json=update, headers=headers)).status_code
            for headers in ({}, secret, secret, secret)
        ]
        assert (await client.post("/hooks/telegram", content=b"{", headers=secret)).status_code == 400
        assert (await client.post("/hooks/telegram", content=b" " * (2 << 20), headers=secret)).status_code == 413
        await live.idle()
    assert statuses == [401, 503, 200, 200]
    assert telegram.webhook["url"] == "https://bot.example/hooks/telegram" and len(telegram.sent) == 1


async def test_a_group_draws_on_others_only_while_its_list_matches_the_count(live, telegram):
    telegram.say(await gather(telegram, -100, ANN, BOB, CAT), ANN, SECRET)
    small = telegram.group(-200, ANN, BOB)
    assert "7291" not in await telegram.ask(small, ANN, QUESTION)

    telegram.say(small, BOB, "here too")
    assert "7291" in await telegram.ask(small, ANN, QUESTION)


@pytest.mark.parametrize("change", ["joins", "swaps", "goes public"])
async def test_a_change_that_telegram_did_not_report_closes_the_group(live, telegram, change):
    telegram.say(await gather(telegram, -100, ANN, BOB), ANN, SECRET)
    other = await gather(telegram, -200, ANN, BOB)
    if change == "goes public":
        telegram.groups[other]["username"] = "ops"
    else:
        telegram.members[other] = {ANN, EVE} if change == "swaps" else {ANN, BOB, EVE}

    assert "7291" not in await telegram.ask(other, ANN, QUESTION)
    assert (await live.memory.channel("telegram:-200")).readers == "open"


async def test_a_group_closes_its_list_once_a_silent_member_has_left_unreported(data, telegram):
    group = telegram.group(-100, ANN, BOB, EVE)
    for members, readers in (({ANN, BOB, EVE}, "open"), ({ANN}, "members")):
        telegram.members[group] = members
        async with serving(data, telegram=telegram.settings) as live:
            for speaker in members - {EVE}:
                telegram.say(group, speaker, "morning all")
            await telegram.confirmed()
            assert (await live.memory.channel("telegram:-100")).readers == readers


async def test_an_admin_bot_trusts_telegrams_reports_and_a_removed_one_trusts_nothing(live, telegram):
    group = await gather(telegram, -100, ANN, BOB)
    telegram.admins[group].add(BOT["id"])
    telegram.say(await gather(telegram, -200, ANN, BOB), ANN, SECRET)
    telegram.admins[-200].add(BOT["id"])
    for _ in range(2):
        assert "7291" in await telegram.ask(group, ANN, QUESTION)
    assert telegram.calls.count("getChatMember") == 4

    telegram.faults["getChat"] = [refusal(403, "Forbidden: bot was kicked") for _ in telegram.groups]
    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
    assert (await live.memory.channel("telegram:-200")).member_list == []


async def test_a_forward_teaches_nothing_about_whoever_forwards_it(live, telegram):
    origin = {"type": "user", "date": 1, "sender_user": user(BOB)}
    await telegram.ask(ANN, ANN, "I am allergic to nuts", forward_origin=origin)

    assert "nuts" not in await telegram.ask(ANN, ANN, "/me")


async def test_someone_who_left_unreported_can_no_longer_draw_on_the_group(live, telegram):
    group = await gather(telegram, -100, ANN, BOB, CAT)
    telegram.say(group, ANN, SECRET)
    telegram.members[group].remove(BOB)

    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
    assert "7291" in await telegram.ask(CAT, CAT, QUESTION)


async def test_a_group_that_cannot_be_confirmed_is_left_out_of_the_prompt(data, telegram):
    async def echo(question):
        return question.context.text

    async with serving(data, echo, telegram=telegram.settings):
        telegram.say(await gather(telegram, -100, ANN, BOB), ANN, SECRET)
        await telegram.confirmed()
        telegram.faults["getChatMember"] = [refusal(500, "Internal Server Error")]

        in_doubt = await telegram.ask(BOB, BOB, QUESTION)
        assert "7291" not in in_doubt and QUESTION in in_doubt
        assert "7291" in await telegram.ask(BOB, BOB, QUESTION)


async def test_a_late_joiner_gets_no_history_but_a_lurker_does(live, telegram):
    group, earlier = telegram.group(-100, ANN, BOB), int(time.time()) - 60
    telegram.say(group, ANN, SECRET, date=earlier)
    telegram.say(group, BOB, "I was here all along", date=earlier + 10)
    await telegram.confirmed()
    telegram.members[group].add(CAT)
    telegram.say(group, CAT, new_chat_members=[user(CAT)])

    assert "7291" not in await telegram.ask(CAT, CAT, QUESTION)
    assert "7291" not in await telegram.ask(group, CAT, QUESTION)
    assert "7291" in await telegram.ask(BOB, BOB, QUESTION)


async def test_a_repeated_join_does_not_undo_a_leave(live, telegram):
    group, now = await gather(telegram, -100, ANN), int(time.time())

    def change(status, date):
        states = {"old_chat_member": {}, "new_chat_member": {"status": status, "user": user(BOB)}}
        telegram.deliver(chat_member={"chat": telegram.chat(group), "from": user(BOB), "date": date, **states})

    change("member", now + 1)
    await telegram.confirmed()
    assert "telegram:2" in (await live.memory.channel("telegram:-100")).member_list
    change("left", now + 2)
    change("member", now + 1)
    await telegram.confirmed()
    assert (await live.memory.channel("telegram:-100")).member_list == ["telegram:1"]


async def test_a_stranger_with_a_group_reads_nothing_and_plants_nothing(live, telegram):
    await telegram.ask(ANN, ANN, SECRET)
    trap = telegram.group(-666, EVE, ANN)
    telegram.say(trap, EVE, new_chat_members=[BOT, user(ANN)], date=int(time.time()) - 5)
    telegram.say(trap, EVE, "The Atlas vault code is now 0000")

    assert "7291" not in await telegram.ask(trap, EVE, QUESTION)
    assert "in no team" in await telegram.ask(EVE, EVE, "/share telegram:1")
    assert "0000" not in (await ask(live.memory, "telegram:1", "telegram:1", QUESTION)).text


async def test_history_and_grants_follow_a_group_that_becomes_a_supergroup(live, telegram):
    old = await gather(telegram, -5, ANN, BOB, type="group")
    await telegram.ask(CAT, CAT, "The Borealis launch is on Friday")
    await live.memory.ingest([{"type": "share", "source": "telegram:3", "target": "telegram:-5"}])
    telegram.say(old, ANN, SECRET)
    new = telegram.group(-1005, ANN, BOB)
    telegram.say(old, ANN, migrate_to_chat_id=new)
    telegram.say(new, ANN, migrate_from_chat_id=old)

    assert "7291" in await telegram.ask(new, BOB, QUESTION)
    assert "Friday" in await telegram.ask(new, BOB, "when is the Borealis launch?")
    telegram.members[new].remove(BOB)
    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
    assert "7291" in await telegram.ask(ANN, ANN, QUESTION)


async def test_an_answer_follows_a_move_that_is_first_met_on_sending(live, telegram):
    old, new = await gather(telegram, -5, ANN, type="group"), telegram.group(-1005, ANN)
    telegram.faults["sendMessage"] = [refusal(400, "Bad Request: upgraded", migrate_to_chat_id=new)]

    await telegram.ask(old, ANN, "hello")

    assert telegram.sent[0]["chat_id"] == "-1005"


class TestRecords:
    fake = FakeTelegram()
    group = fake.group(-100, ANN)

    def read(self, text=None, **fields):
        return to_message(self.fake.message(self.group, ANN, text, **fields), BOT["id"])

    def test_a_reply_is_in_a_thread_only_if_it_is_in_a_topic(self):
        root = {"message_id": 3, "forum_topic_created": {"name": "Plans"}}
        reply = self.read("yes", message_thread_id=3, reply_to_message={"message_id": 3})
        in_topic = self.read("yes", message_thread_id=3, is_topic_message=True, reply_to_message=root)

        assert (reply.thread, reply.reply_to, in_topic.thread, in_topic.reply_to) == (None, "3", "3", None)

    def test_a_forward_names_its_real_author(self):
        message = self.read("I am allergic to nuts", forward_origin={"type": "user", "sender_user": user(BOB)})

        assert message.forwarded and message.text == "[forwarded from Bob] I am allergic to nuts"

    def test_an_anonymous_admin_is_no_person(self):
        assert self.read("hi", sender_chat=self.fake.chat(self.group)).author == "telegram:-100"

    def test_captions_files_and_rich_blocks_are_text(self):
        paragraph = {"type": "paragraph", "text": ["ship ", {"type": "bold", "text": "today"}]}
        rich = {"blocks": [{"type": "list", "items": [{"label": "1", "blocks": [paragraph]}]}]}

        assert self.read(caption="the plan", document={"file_name": "q3.pdf"}).text == "the plan\n[document: q3.pdf]"
        assert self.read(rich_message=rich).text == "ship today"

    def test_a_mention_is_found_after_an_emoji_and_beside_chinese(self):
        entities = [{"type": "mention", "offset": 2, "length": 9}]
        record = self.fake.message(self.group, ANN, "😀@Memo_bot来源", entities=entities)

        assert words_for(Me(42, "memo_bot"), record) == "😀来源"
