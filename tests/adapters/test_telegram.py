import asyncio
import time

import aiogram
import httpx
import pytest

from memroute.adapters.telegram.converter import Me, to_message, words_for
from memroute.events import File
from tests.support.chat import ask, said
from tests.support.fake_telegram import ANN, BOB, BOT, CAT, EVE, TOKEN, FakeTelegram, refusal, user
from tests.support.live import fail_writing, serving, until

SECRET = "The Atlas vault code is 7291"
DAY = 86400
QUESTION = "what is the Atlas vault code?"


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture
async def live(data, telegram):
    async with serving(data, telegram=telegram.settings) as live:
        yield live


async def test_a_dm_is_answered_from_memory_with_its_source(live, telegram):
    assert await telegram.ask(ANN, ANN, SECRET) == "Noted."

    answer = await telegram.ask(ANN, ANN, QUESTION)

    assert SECRET in answer and "(you, " in answer
    assert "parse_mode" not in telegram.sent[-1]
    assert "chat_member" in telegram.allowed_updates
    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)


async def test_group_chatter_is_recorded_and_only_mentions_and_replies_are_answered(live, telegram):
    group = await telegram.gather(-100, ANN, BOB)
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

    assert {"from the future", "after"} <= set(await live.texts("telegram:1"))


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
    telegram.say(await telegram.gather(-100, ANN, BOB, CAT), ANN, SECRET)
    small = telegram.group(-200, ANN, BOB)
    assert "7291" not in await telegram.ask(small, ANN, QUESTION)

    telegram.say(small, BOB, "here too")
    assert "7291" in await telegram.ask(small, ANN, QUESTION)


@pytest.mark.parametrize("change", ["joins", "swaps", "goes public"])
async def test_a_change_that_telegram_did_not_report_closes_the_group(live, telegram, change):
    telegram.say(await telegram.gather(-100, ANN, BOB), ANN, SECRET)
    other = await telegram.gather(-200, ANN, BOB)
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
    group = await telegram.gather(-100, ANN, BOB)
    telegram.admins[group].add(BOT["id"])
    telegram.say(await telegram.gather(-200, ANN, BOB), ANN, SECRET)
    telegram.admins[-200].add(BOT["id"])
    for _ in range(2):
        assert "7291" in await telegram.ask(group, ANN, QUESTION)
    assert telegram.calls.count("getChatMember") == 4

    telegram.lost = dict.fromkeys(telegram.groups, (403, "Forbidden: bot was kicked from the supergroup chat"))
    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
    assert (await live.memory.channel("telegram:-200")).readers == "closed"


async def test_a_forward_teaches_nothing_about_whoever_forwards_it(live, telegram):
    origin = {"type": "user", "date": 1, "sender_user": user(BOB)}
    await telegram.ask(ANN, ANN, "I am allergic to nuts", forward_origin=origin)

    assert "nuts" not in await telegram.ask(ANN, ANN, "/me")


async def test_someone_who_left_unreported_can_no_longer_draw_on_the_group(live, telegram):
    group = await telegram.gather(-100, ANN, BOB, CAT)
    telegram.say(group, ANN, SECRET)
    telegram.members[group].remove(BOB)

    assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
    assert "7291" in await telegram.ask(CAT, CAT, QUESTION)


async def test_a_group_that_cannot_be_confirmed_is_left_out_of_the_prompt(data, telegram):
    async def echo(question):
        return question.context.text

    async with serving(data, echo, telegram=telegram.settings):
        telegram.say(await telegram.gather(-100, ANN, BOB), ANN, SECRET)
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
    group, now = await telegram.gather(-100, ANN), int(time.time())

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
    old = await telegram.gather(-5, ANN, BOB, type="group")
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
    old, new = await telegram.gather(-5, ANN, type="group"), telegram.group(-1005, ANN)
    telegram.faults["sendMessage"] = [refusal(400, "Bad Request: upgraded", migrate_to_chat_id=new)]

    await telegram.ask(old, ANN, "hello")

    assert telegram.sent[0]["chat_id"] == "-1005"


async def shown(live, channel, speaker):
    return (await ask(live.memory, f"telegram:{channel}", f"telegram:{speaker}", QUESTION)).text


@pytest.mark.parametrize(
    "field",
    [
        {"community": {"id": 7, "name": "Makers"}},
        {"location": {"location": {"latitude": 52.5, "longitude": 13.4}, "address": "Berlin"}},
    ],
)
async def test_a_group_that_people_can_read_without_joining_draws_on_no_other(live, telegram, field):
    telegram.say(await telegram.gather(-100, ANN, BOB), ANN, SECRET)
    readable = await telegram.gather(-200, ANN, BOB, **field)

    assert "7291" not in await telegram.ask(readable, ANN, QUESTION)
    assert (await live.memory.channel("telegram:-200")).readers == "open"


async def test_a_group_is_open_as_soon_as_it_joins_a_community(live, telegram):
    group = await telegram.gather(-100, ANN, BOB)
    community = telegram.groups[group]["community"] = {"id": 7, "name": "Makers"}
    telegram.say(group, ANN, community_chat_added={"community": community})
    await telegram.confirmed()

    assert (await live.memory.channel("telegram:-100")).readers == "open"


@pytest.mark.parametrize("lurkers", [(), (CAT,)])
async def test_a_supergroups_visible_history_leaves_out_what_was_said_before_the_upgrade(live, telegram, lurkers):
    old, earlier = telegram.group(-5, ANN, BOB, *lurkers, type="group"), int(time.time()) - 60
    telegram.say(old, BOB, "morning all", date=earlier)
    telegram.say(old, ANN, SECRET, date=earlier)
    new = telegram.group(-1005, ANN, BOB, *lurkers, has_visible_history=True)
    telegram.say(old, ANN, migrate_to_chat_id=new, date=earlier + 10)
    telegram.say(new, ANN, "The Borealis launch is on Friday", date=earlier + 20)
    await telegram.confirmed()
    telegram.members[new].add(EVE)
    telegram.say(new, EVE, new_chat_members=[user(EVE)])

    assert "7291" not in await telegram.ask(EVE, EVE, QUESTION)
    assert "7291" not in await telegram.ask(new, EVE, QUESTION)
    assert "Friday" in await telegram.ask(EVE, EVE, "when is the Borealis launch?")
    assert "7291" in await telegram.ask(BOB, BOB, QUESTION)


@pytest.mark.parametrize("report", ["added", "unknown status", "notice", "joins beside a lurker"])
async def test_a_reported_newcomer_outranks_a_cached_count(data, telegram, report):
    async with serving(data, telegram=telegram.settings):
        telegram.say(await telegram.gather(-100, ANN, EVE if "lurker" in report else BOB), ANN, SECRET)
        group = telegram.group(-200, ANN, CAT if "lurker" in report else BOB)
        for speaker in telegram.members[group] - {CAT}:
            telegram.say(group, speaker, "morning all")
        await telegram.confirmed()
        telegram.cached_counts[group] = 3
        telegram.members[group].add(EVE)
        if report == "notice":
            telegram.say(group, ANN, new_chat_members=[user(EVE)])
        else:
            status = "apprentice" if report == "unknown status" else "member"
            telegram.change_member(group, EVE, "left", status, by=EVE if "lurker" in report else ANN)
        assert "7291" not in await telegram.ask(group, ANN, QUESTION)
    async with serving(data, telegram=telegram.settings):
        assert "7291" not in await telegram.ask(group, ANN, QUESTION)


async def test_a_newcomer_who_is_reported_twice_is_counted_once(live, telegram):
    telegram.say(await telegram.gather(-100, ANN, BOB), ANN, SECRET)
    group = await telegram.gather(-200, ANN)
    telegram.members[group].add(BOB)
    telegram.change_member(group, BOB, "left", "member", by=BOB)
    telegram.say(group, BOB, new_chat_members=[user(BOB)])

    assert "7291" in await telegram.ask(group, ANN, QUESTION)


@pytest.mark.parametrize(
    ("loss", "is_reported"),
    [
        ((403, "Forbidden: bot was kicked from the supergroup chat"), True),
        ((403, "Forbidden: the group chat was deleted"), False),
        ((400, "Bad Request: chat not found"), False),
        (None, False),
    ],
)
async def test_a_group_that_is_lost_or_not_understood_stops_flowing_despite_a_grant(live, telegram, loss, is_reported):
    group = await telegram.gather(-100, ANN, BOB)
    telegram.say(group, ANN, SECRET)
    await telegram.ask(CAT, CAT, "hello")
    await live.memory.ingest([{"type": "share", "source": "telegram:-100", "target": "telegram:3"}])
    assert "7291" in await shown(live, CAT, CAT)

    if loss:
        telegram.lost[group] = loss
    else:
        telegram.groups[group]["type"] = "plaza"
    if is_reported:
        telegram.change_member(group, BOT["id"], "member", "kicked", by=ANN)
        await telegram.confirmed()
        assert (await live.memory.channel("telegram:-100")).readers == "closed"
    assert "7291" not in await shown(live, CAT, CAT)

    telegram.faults["getChat"] = [refusal(502, "Bad Gateway")]
    telegram.say(group, ANN, new_chat_title="Ops")
    await telegram.confirmed()
    assert (await live.memory.channel("telegram:-100")).readers == "closed"

    telegram.lost.clear()
    telegram.groups[group]["type"] = "supergroup"
    telegram.change_member(group, BOT["id"], "kicked", "member", by=ANN)
    await telegram.confirmed()
    assert "7291" in await shown(live, CAT, CAT)


async def test_an_imported_group_that_the_bot_was_never_in_keeps_its_grants(live, telegram):
    await telegram.ask(CAT, CAT, "hello")
    telegram.lost[-300] = (400, "Bad Request: chat not found")
    share = {"type": "share", "source": "telegram:-300", "target": "telegram:3"}
    await live.memory.ingest([said("telegram:-300", "telegram:1", SECRET), share])

    assert "7291" in await shown(live, CAT, CAT)


@pytest.mark.parametrize("chat", [-100, ANN])
async def test_a_message_expires_by_the_timer_that_it_was_sent_under(live, telegram, chat):
    telegram.group(-100, ANN)
    telegram.timers[chat], now = DAY, int(time.time())
    telegram.say(chat, ANN, SECRET, date=now - 30 * DAY)
    telegram.say(chat, ANN, message_auto_delete_timer_changed={"message_auto_delete_time": 0}, date=now - 20 * DAY)
    telegram.say(chat, ANN, "said without a timer", date=now - 10 * DAY)
    telegram.say(chat, ANN, message_auto_delete_timer_changed={"message_auto_delete_time": DAY}, date=now - 5 * DAY)
    telegram.say(chat, ANN, "said too long ago", date=now - 2 * DAY)
    telegram.say(chat, ANN, "said today")
    await telegram.confirmed()

    assert "7291" not in await shown(live, chat, ANN)
    texts = {"said without a timer", "said today"}
    await until(lambda: has_only(live, chat, texts))


async def has_only(live, chat, texts):
    return {
        message.text for message in (await live.memory.messages(f"telegram:{chat}")).messages if message.role == "user"
    } == texts


async def test_a_bare_command_in_a_group_is_answered_if_it_is_the_bots_own(live, telegram):
    group = await telegram.gather(-5, ANN, BOB, type="group")
    for command in ("/why", "/weather"):
        telegram.say(group, ANN, command, entities=[{"type": "bot_command", "offset": 0, "length": len(command)}])
    telegram.say(group, ANN, "why")
    await telegram.confirmed()
    await live.idle()

    assert [sent["text"] for sent in telegram.sent] == ["I have not answered anything here yet."]
    assert (await live.texts("telegram:-5"))[2:] == ["/weather", "why"]


async def test_reactions_are_counted_and_withdrawn(live, telegram):
    message = telegram.say(await telegram.gather(-100, ANN, BOB), ANN, "can we drop Safari 15? 👍 if ok")
    about = {key: message[key] for key in ("chat", "message_id", "date")}
    up, fire = ({"type": "emoji", "emoji": emoji} for emoji in "👍🔥")

    async def reactions():
        await telegram.confirmed()
        return (await live.memory.messages("telegram:-100")).messages[-1].reactions

    for who in ({"user": user(ANN)}, {"user": user(BOB)}, {"actor_chat": message["chat"], "user": None}):
        telegram.deliver(message_reaction={**about, **who, "old_reaction": [], "new_reaction": [up]})
    assert await reactions() == {"👍": 3}
    telegram.deliver(message_reaction={**about, "user": user(BOB), "old_reaction": [up], "new_reaction": [fire]})
    assert await reactions() == {"👍": 2, "🔥": 1}

    paid = {"type": {"type": "paid"}, "total_count": 9}
    telegram.deliver(message_reaction_count={**about, "reactions": [paid, {"type": fire, "total_count": 4}]})
    assert await reactions() == {"👍": 2, "🔥": 5, "⭐": 9}
    telegram.deliver(message_reaction_count={**about, "reactions": [paid]})
    assert await reactions() == {"👍": 2, "🔥": 1, "⭐": 9}
    assert {"message_reaction", "message_reaction_count"} <= set(telegram.allowed_updates)


async def test_an_edit_that_only_marks_a_quotation_takes_back_the_fact(live, telegram):
    message = telegram.say(ANN, ANN, "I am allergic to nuts")
    await until(lambda: telegram.sent)
    assert "nuts" in await telegram.ask(ANN, ANN, "/me")

    entities = [{"type": "blockquote", "offset": 0, "length": 21}]
    telegram.deliver(edited_message={**message, "entities": entities, "edit_date": message["date"] + 1})

    assert "nuts" not in await telegram.ask(ANN, ANN, "/me")


async def test_a_handler_is_told_the_name_of_a_file_that_came_without_words(data, telegram):
    async def echo(question):
        return question.text

    async with serving(data, echo, telegram=telegram.settings):
        assert await telegram.ask(ANN, ANN, None, document={"file_name": "q3.pdf"}) == "[file: q3.pdf]"


async def test_answers_and_why_link_back_to_their_sources(live, telegram):
    source = telegram.say(await telegram.gather(-1000000000077, ANN, BOB), ANN, SECRET)
    link = f"https://t.me/c/77/{source['message_id']}"

    assert link in await telegram.ask(BOB, BOB, QUESTION)
    assert link in await telegram.ask(BOB, BOB, "/why")


class TestRecords:
    fake = FakeTelegram()
    group = fake.group(-100, ANN)

    def read(self, text=None, **fields):
        return to_message(self.fake.message(self.group, ANN, text, **fields), BOT["id"])

    def marked(self, message):
        return [(part.kind, message.text[part.start : part.end], part.name) for part in message.parts]

    def test_a_reply_is_in_a_thread_only_if_it_is_in_a_topic(self):
        root = {"message_id": 3, "forum_topic_created": {"name": "Plans"}}
        reply = self.read("yes", message_thread_id=3, reply_to_message={"message_id": 3})
        in_topic = self.read("yes", message_thread_id=3, is_topic_message=True, reply_to_message=root)

        assert (reply.thread, reply.reply_to, in_topic.thread, in_topic.reply_to) == (None, "3", "3", None)

    def test_a_forward_names_its_real_author(self):
        message = self.read("I am allergic to nuts", forward_origin={"type": "user", "sender_user": user(BOB)})

        assert message.forwarded and self.marked(message) == [("quote", "I am allergic to nuts", "Bob")]

    def test_a_forward_from_a_channel_links_to_the_original_and_ones_own_is_no_forward(self):
        channel = {"id": -1000000000555, "type": "channel", "title": "News", "username": "news"}
        post = self.read("Rates are up", forward_origin={"type": "channel", "chat": channel, "message_id": 8})
        hidden = self.read("hi", forward_origin={"type": "hidden_user", "sender_user_name": "Dee"})
        own = self.read("hi", forward_origin={"type": "user", "sender_user": user(ANN)})

        assert (post.parts[0].name, post.parts[0].url) == ("News", "https://t.me/news/8")
        assert hidden.parts[0].name == "Dee" and not own.forwarded and not own.parts

    @pytest.mark.parametrize("quotation", ["blockquote", "expandable_blockquote"])
    def test_quotations_and_code_are_parts_at_their_utf16_offsets(self, quotation):
        entities = [
            {"type": quotation, "offset": 3, "length": 9},
            {"type": "pre", "offset": 8, "length": 4},
            {"type": "code", "offset": 13, "length": 3},
            {"type": "pre", "offset": 17, "length": 5, "language": "ini"},
        ]
        message = self.read("😀\nI 🥜 nuts\nsee\nx = 1", entities=entities)

        assert self.marked(message) == [("quote", "I 🥜 nuts", None), ("code", "x = 1", None)]

    def test_a_rich_message_has_parts_links_and_files(self):
        said = {"type": "paragraph", "text": "I live in Oslo"}
        blocks = [
            {"type": "paragraph", "text": ["see ", {"type": "url", "text": "this", "url": "https://example.org"}]},
            {"type": "blockquote", "blocks": [said], "credit": "Bob"},
            {"type": "pullquote", "text": "Less is more"},
            {"type": "pre", "text": "port = 80"},
            {"type": "document", "document": {"file_id": "f", "file_name": "q3.pdf"}, "caption": {"text": "the plan"}},
            {"type": "photo", "photo": [{"file_id": "p"}]},
        ]
        message = self.read(rich_message={"blocks": blocks})

        assert (
            message.text == "see this (https://example.org)\nI live in Oslo\nLess is more\nport = 80\nthe plan\n[photo]"
        )
        assert self.marked(message) == [
            ("quote", "I live in Oslo", "Bob"),
            ("quote", "Less is more", None),
            ("code", "port = 80", None),
        ]
        assert [file.name for file in message.files] == ["q3.pdf"]

    def test_paid_media_without_a_caption_has_a_label(self):
        assert self.read(paid_media={"star_count": 5, "paid_media": [{"type": "preview"}]}).text == "[paid media]"

    def test_only_supergroups_and_channels_have_permalinks(self):
        def url(chat, **fields):
            return to_message({"message_id": 7, "date": 1, "chat": chat, "text": "hi", **fields}, BOT["id"]).url

        group = {"id": -1000000000077, "type": "supergroup"}
        assert url(group) == "https://t.me/c/77/7"
        assert url(group | {"username": "ops"}, message_thread_id=3, is_topic_message=True) == "https://t.me/ops/3/7"
        assert url({"id": -77, "type": "group"}) is url({"id": 1, "type": "private", "username": "ann"}) is None

    @pytest.mark.parametrize("odd", [None, 7, "x", [], [None], {}, {"id": None, "type": None}, [{"type": "pre"}]])
    def test_no_odd_value_of_an_optional_field_costs_the_message(self, odd):
        fields = [field.alias or name for name, field in aiogram.types.Message.model_fields.items()]
        for field in {*fields} - {"message_id", "date", "chat", "text"}:
            record = self.fake.message(self.group, ANN, "still here") | {field: odd}

            assert "still here" in to_message(record, BOT["id"]).text
            assert words_for(Me(42, "memo_bot"), record) is None
            if odd is None:
                missing = {name: value for name, value in record.items() if name != field}
                assert to_message(record, BOT["id"]) == to_message(missing, BOT["id"])

    def test_an_anonymous_admin_is_no_person(self):
        assert self.read("hi", sender_chat=self.fake.chat(self.group)).author == "telegram:-100"

    def test_captions_files_and_rich_blocks_are_text(self):
        paragraph = {"type": "paragraph", "text": ["ship ", {"type": "bold", "text": "today"}]}
        rich = {"blocks": [{"type": "list", "items": [{"label": "1", "blocks": [paragraph]}]}]}

        named = self.read(caption="the plan", document={"file_name": "q3.pdf"})

        assert (named.text, named.files) == ("the plan", (File(name="q3.pdf"),))
        assert self.read(document={"file_name": "q3.pdf"}).files == named.files
        assert self.read(caption="the plan", photo=[{"file_id": "p"}]).text == "the plan\n[photo]"
        assert self.read(rich_message=rich).text == "ship today"

    def test_a_mention_is_found_after_an_emoji_and_beside_chinese(self):
        entities = [{"type": "mention", "offset": 2, "length": 9}]
        record = self.fake.message(self.group, ANN, "😀@Memo_bot来源", entities=entities)

        assert words_for(Me(42, "memo_bot"), record) == "😀来源"
