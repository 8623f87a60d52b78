"""The reply loop and the chat commands, mostly through the web chat, which has no pace to keep."""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute import Memory, Settings, clock
from memroute.adapters.webchat import visitor_token
from memroute.bot import Heard, Responder
from memroute.bot.commands import parse
from memroute.bot.platform import split
from memroute.events import Message
from tests.support.chat import everything_in, room, said, workspace
from tests.support.fake_llm import FakeLlm, Raw
from tests.support.live import WEB_SECRET, Visitor, serving, until

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"
WEB = {"secret": WEB_SECRET}


def visit(live, name):
    return Visitor(live.url, visitor_token(WEB_SECRET, name, name.title()))


def code_in(answer):
    return re.search(r"\w{4}-\w{4}", answer)[0]


@pytest.fixture
async def live(data):
    async with serving(data, webchat=WEB) as live:
        yield live


@pytest.fixture
async def people(live):
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(visit(live, name)) for name in ("ann", "phone", "eve")]


async def test_a_code_links_once_and_unlink_undoes_it(live, people, data):
    ann, phone, eve = people
    await ann.ask(SECRET)
    code = code_in(await ann.ask("link"))

    assert "other account" in await ann.ask(f"link {code}")
    assert "Linked with Ann on web." in await phone.ask(f"/Link  {code.lower()}.")
    assert "wrong, used or expired" in await eve.ask(f"link {code}")
    assert "7291" in await phone.ask(QUESTION)
    assert code.encode() not in everything_in(data)

    assert "no longer linked" in await phone.ask("unlink")
    assert await live.memory.links() == []


async def test_a_code_expires_and_wrong_ones_run_out(live, people, monkeypatch):
    ann, phone, eve = people
    code = code_in(await ann.ask("link"))
    for n in range(5):
        await eve.ask(f"link AAAA-222{n}")
    assert "Too many" in await eve.ask(f"link {code}")

    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 11 * clock.MINUTE)
    assert "expired" in await phone.ask(f"link {code}")
    assert await live.memory.links() == []


async def test_a_dm_is_shared_only_with_ones_own_team_and_can_be_taken_back(live, people):
    ann, bob, eve = people
    await live.memory.ingest(workspace(["web:ann", "web:phone"], team="team:main"))
    await ann.ask(SECRET)
    assert "no team" in await eve.ask("share team:main")
    assert "share team:main" in await ann.ask("share")
    assert "7291" not in (await live.memory.context(channel="web:phone", speaker="web:phone", text=QUESTION)).text

    await ann.ask("share team:main")
    assert "7291" in await bob.ask(QUESTION) and "7291" not in await eve.ask(QUESTION)

    assert "不再共享" in await ann.ask("取消共享")
    assert (await live.memory.channel("web:ann")).shared_with == []


async def test_what_do_you_know_about_me_keeps_to_the_audience_rule(live, people):
    ann = people[0]
    await live.memory.ingest(
        [
            room("slack:C1", "web:ann", "slack:bob"),
            room("slack:C2", "slack:bob"),
            said("slack:C1", "web:ann", "I am allergic to walnuts"),
            said("slack:C2", "web:ann", "I live in Lisbon"),
        ]
    )

    answer = await ann.ask("What do you know about me?")

    assert answer.count("walnuts") == 1 and "Lisbon" not in answer
    assert "nothing about you" in await people[2].ask("/me")


async def test_why_names_the_sources_of_the_last_answer(live, people):
    ann = people[0]
    await live.memory.ingest([room("slack:C1", "web:ann", name="ops"), said("slack:C1", "slack:bob", SECRET)])
    assert "not answered" in await ann.ask("why")
    await ann.ask(QUESTION)

    assert f"“{SECRET}” (Bob, slack ops, 2026-03-02)" in await ann.ask("why")

    await live.memory.ingest([{"type": "leave", "channel": "slack:C1", "person": "web:ann"}])
    assert "7291" not in await ann.ask("why")


async def test_why_marks_a_source_that_no_longer_holds(people):
    for text in ("I live in Paris.", "I moved to Berlin.", "Where do I live?"):
        await people[0].ask(text)

    lines = (await people[0].ask("why")).splitlines()[1:]
    assert sorted(("Paris" in line, "no longer holds" in line) for line in lines) == [(False, False), (True, True)]


async def test_accounts_with_one_name_are_counted(live, people):
    await live.memory.ingest([said(f"web:{id}", f"web:{id}", "hello") | {"name": "Ann"} for id in ("ann", "phone")])
    await live.memory.ingest([{"type": "link", "identities": ["web:ann", "web:phone"]}])

    assert "said by Ann on web ×2, with" in await people[0].ask("forget me")


async def test_forget_me_says_what_it_will_erase_and_waits_to_be_told(live, people, data):
    ann = people[0]
    await ann.ask("My password hint is zanzibar")

    assert "Messages: 2." in await ann.ask("forget me confirm")  # not yet asked, so it only asks
    assert "zanzibar" in (await live.texts("web:ann"))[0]
    assert "Erased. Messages: 2." in await ann.ask("forget me confirm")

    assert b"zanzibar" not in everything_in(data)
    assert "zanzibar" not in await ann.ask("what is my password hint?")


async def test_the_model_gets_the_visible_memory_and_its_failure_falls_back_to_quotes(data):
    with FakeLlm("It is 7291.") as llm:
        async with (
            serving(data, webchat=WEB, llm={"url": llm.url, "model": "m", "extract_facts": False}) as live,
            visit(live, "ann") as ann,
        ):
            await live.memory.ingest([room("slack:C1", "web:ann"), said("slack:C1", "slack:bob", SECRET)])
            await live.memory.ingest([said("slack:C2", "slack:cat", "The spare Atlas vault code is 5555")])
            assert await ann.ask(QUESTION) == "It is 7291."
            system, turn = llm.requests[0].body["messages"]
            assert SECRET in turn["content"] and "5555" not in str(llm.requests) and "7291" not in system["content"]

            llm.reply = Raw(500)
            assert SECRET in await ann.ask(QUESTION)
            assert "500" in (await live.memory.status()).faults["llm"]


async def test_past_the_limit_a_person_is_told_and_still_recorded(data):
    asked = []

    async def count(question):
        asked.append(question.text)
        return "ok"

    limits = {"replies_per_person_hour": 2, "replies_per_hour": 3}
    async with (
        serving(data, count, webchat=WEB, bot=limits) as live,
        visit(live, "ann") as ann,
        visit(live, "bob") as bob,
    ):
        assert ["limit" in await ann.ask(f"note {n}") for n in range(3)] == [False, False, True]
        assert "limit" in await ann.ask("note 3")
        assert "forget me" in await ann.ask("help")
        assert ["limit" in await bob.ask(f"bob {n}") for n in range(2)] == [False, True]
        assert asked == ["note 0", "note 1", "bob 0"] and "note 3" in await live.texts("web:ann")


async def test_on_other_platforms_a_person_past_the_limit_is_told_once(data):
    sent = []

    class Sms:
        name = "sms"

        def split(self, text):
            return [text] if text else []

        async def send(self, request, part):
            sent.append(part)
            yield Message(channel=request.channel, id=f"re-{request.id}", author="sms:bot", text=part)

    async with Memory(data, Settings(bot={"replies_per_person_hour": 1})) as memory, Responder(memory) as responder:
        responder.attach(Sms(), has_groups=False)
        for n in range(3):
            await responder.hear([], Heard(Message(channel="sms:1", id=str(n), author="sms:1", text="ok"), "ok", True))
            await responder.finish()
    assert ["limit" in text for text in sent] == [False, True]


async def test_with_replies_off_it_only_records(data):
    async with serving(data, webchat=WEB, bot={"replies": False}) as live, visit(live, "ann") as ann:
        await ann.say(SECRET)
        await ann.next("ack")
        await live.idle()
        assert await live.texts("web:ann") == [SECRET]


async def test_an_answer_cut_short_by_a_stop_is_given_once_after_the_restart(data):
    async with serving(data, lambda _: asyncio.Event().wait(), webchat=WEB) as live, visit(live, "ann") as ann:
        await ann.say(SECRET)
        await ann.next("ack")
        await live.adapters.responder.finish(0)
    for _ in range(2):
        async with serving(data, webchat=WEB) as live:
            await live.idle()
            assert await live.texts("web:ann") == [SECRET, "Noted."]


async def test_a_handler_that_fails_gets_an_apology_and_a_fault_without_its_words(data):
    async def broken(question):
        raise ValueError(question.text)

    async with serving(data, broken, webchat=WEB) as live, visit(live, "ann") as ann:
        assert "went wrong" in await ann.ask(SECRET)
        fault = (await live.memory.status()).faults["answers"]
        assert fault.startswith("ValueError") and "7291" not in fault


async def test_a_notice_that_waits_through_a_restart_reaches_only_its_channel(data, memory):
    await memory.ingest([room("web:ann", "web:ann"), room("slack:C1", "web:ann")])
    await memory.subscribe("web:ann")
    for text in ("Atlas budget is 300k", "Atlas budget is now 450k"):
        await memory.ingest([{**said("slack:C1", "slack:cat", text), "at": None}])

    async with serving(data, webchat=WEB) as live, visit(live, "bob") as bob:
        assert await bob.ask("thanks") == "You're welcome."
        assert "450k" in (await until(lambda: live.texts("web:ann")))[0]
        await live.idle()
        assert await live.texts("web:bob") == ["thanks", "You're welcome."]


async def test_the_teams_in_the_settings_are_applied_as_they_change(data):
    for chats, trusted in ((["web:a", "web:b"], ["team:main"]), (["web:a"], [])):
        async with serving(data, teams={"team:main": chats}) as live:
            assert (await live.memory.channel("web:b")).trusted_by == trusted


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("绑定ＡＢ２３－ＣＤ４５", "link"),
        ("`link ab23cd45`", "link"),
        ("确认忘记我。", "forget_confirmed"),
        ("/forget confirm", "forget_confirmed"),
        ("你知道我什么？", "me"),
        ("/start ref", "help"),
        *((words, None) for words in ("link requests", "why?", "me", "forget", "share https://a.example", "start")),
    ],
)
def test_only_a_whole_command_is_a_command(typed, name):
    assert getattr(parse(typed), "name", None) == name


@given(st.text("ab 。\n😀字\u200d\u0301", max_size=200), st.integers(4, 40))
def test_splitting_keeps_every_word_within_the_limit(text, limit):
    parts = split(text, limit, lambda piece: len(piece.encode()))

    assert all(0 < len(part.encode()) <= limit for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
