"""The bot without an LLM, on words alone. tests/e2e/test_default_settings.py has it with embeddings."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute.adapters.webchat import visitor_token
from memroute.bot.intents import intent_of, telling_part
from memroute.bot.quotes import LONGEST_QUOTE, cut_around
from tests.support.chat import at, everything_in, room, said
from tests.support.live import WEB_SECRET, Visitor, serving

FILLER = "We went over the plans for the garden, and the fence will be painted before the summer comes. "


@pytest.fixture
async def live(data):
    async with serving(data, webchat={"secret": WEB_SECRET}) as live:
        yield live


@pytest.fixture
def talk(live):
    """Types the lines as a new visitor, or as the one named, and returns the last reply."""
    numbers = itertools.count()

    async def talk(*lines, name=None):
        async with Visitor(live.url, visitor_token(WEB_SECRET, name or f"v{next(numbers)}", "Guest")) as visitor:
            return [await visitor.ask(line) for line in lines][-1]

    return talk


def quotes_in(reply):
    return [line.partition("“")[2].rpartition("”")[0] for line in reply.splitlines() if line.startswith("•")]


async def test_it_quotes_only_what_answers_the_question(talk):
    passport = "Can you remember that my passport expires in June 2029?"
    for answer, *rest in (
        ("I work as a nurse.", "I like trains.", "What's my job?"),
        ("I'm Tom.", "My dog's name is Rex.", "What's my name?"),
        ("I'm Tom.", "what is my name", "what is my name"),
        ("我养了一只猫，叫咪咪。", "今天下雨了", "我的猫叫什么？"),
        ("我是一名兽医", "我姐姐在深圳工作", "我是做什么的"),
        (passport, "I bought a lamp.", "When does it expire?"),
        (passport, "thanks", "What did I tell you?"),
        (passport, "where were we?"),
        ("我对猫毛过敏", "我对什么过敏"),
    ):
        assert quotes_in(await talk(answer, *rest)) == [answer]


async def test_it_quotes_an_operators_correction_in_place_of_the_original(live, talk):
    await talk("I live in Paris.", name="ann")
    await live.memory.recompact("web:ann#1")
    point, *_ = (await live.memory.audit("web:ann#1")).block.keypoints
    await live.memory.correct_keypoint("web:ann#1", point.id, "I live in Porto.")
    for question in ("Where do I live?", "what do you know about me?", "where were we?"):
        reply = await talk(question, name="ann")
        assert "Porto" in reply and "Paris" not in reply, question


async def test_the_current_value_comes_first(talk):
    moved = await talk("I live in Paris.", "I moved to Berlin.", "Where do I live?")
    assert quotes_in(moved) == ["I moved to Berlin.", "I live in Paris."]
    assert ["no longer holds" in line for line in moved.splitlines()] == [False, False, True]

    assert quotes_in(await talk("周三下午三点开会", "改到周四了", "什么时候开会"))[0] == "改到周四了"


async def test_a_note_comes_with_the_one_that_goes_on_about_it(talk):
    notes = ["I have a cat", "her name is Luna"]
    assert sorted(quotes_in(await talk(*notes, "what is my cat called", name="ann"))) == notes
    assert not quotes_in(await talk("what's my name", name="ann"))


async def test_it_says_that_it_does_not_know(talk):
    for lines in (
        ("I have a cat named Mochi", "what's my dog's name?"),
        ("My sister lives in Lisbon", "where do I live"),
        ("where is the spare key", "Where is the spare key?"),
    ):
        assert (await talk(*lines)).startswith("I don't know")


async def test_it_recites_nothing_unasked(live, talk):
    await talk("I am allergic to peanuts", name="ann")
    await live.memory.ingest([said("web:ann", "web:ann", f"Shelf {n} is full") | {"at": None} for n in range(20)])

    for line in ("hello", "thanks", "ok", "你好", "I bought some peanuts"):
        assert not quotes_in(await talk(line, name="ann"))
    assert quotes_in(await talk("what can't I eat", name="ann"))[0] == "I am allergic to peanuts"


async def test_a_long_note_is_cut_around_the_answer_and_why_names_only_that(talk):
    answer = await talk(f"{FILLER * 5}The door code is 4471.", "I like trains", "What is the door code?", name="ann")
    why = await talk("thanks", "how do you know that?", name="ann")

    for [quote] in (quotes_in(answer), quotes_in(why)):
        assert "The door code is 4471" in quote and len(quote) <= LONGEST_QUOTE + 2


async def test_a_teams_history_gives_few_quotes_no_unasked_password_and_no_raw_id(live, talk):
    lines = [
        "simple question how do i find the Kestrel port. It is not in the wiki.",
        "Kestrel runs on port 5433, password: Tr0ub4dor99",
        "Lunch is at noon on Friday",
        "青禾项目的预算是三十万",
    ]
    history = [said("slack:C042", "slack:U077", text, at(days=n), name="") for n, text in enumerate(lines)]
    await live.memory.ingest([room("slack:C042", "web:ann"), *history])

    asked = {"What is the Kestrel password?": "Tr0ub4dor99", "which port does Kestrel run on": "[password]"}
    for question, password in asked.items():
        reply = await talk(question, name="ann")
        assert quotes_in(reply) == [f"Kestrel runs on port 5433, password: {password}"]
        assert "C042" not in reply and "U077" not in reply
    assert (await talk("青禾的预算是多少", name="ann")).endswith("（某人，slack，2026-03-05）")


async def test_a_chinese_answer_has_no_english_label(talk):
    for question in ("我住哪", "你知道我什么", "忘记我"):
        assert not any(c.isascii() and c.isalpha() for c in await talk("我住在杭州", question))


async def test_a_request_to_be_forgotten_asks_first_and_a_yes_erases(talk, data):
    for request, yes in (("please forget me", "Yes."), ("请忘记我", "是的"), ("can u wipe all my info", "yes please")):
        prompt = await talk("I keep bees in Zanzibar", request, name="ann")
        assert ("“yes”" in prompt or "“是”" in prompt) and b"Zanzibar" in everything_in(data)

        await talk(yes, name="ann")
        assert b"Zanzibar" not in everything_in(data)


async def test_nothing_but_a_plain_yes_to_the_prompt_erases(talk):
    for lines in (
        ["yes"],
        ["forget me", "no", "yes"],
        ["forget me", "no", "forget me confirm"],
        ["forget me", "I like trains", "yes"],
        ["forget me", "help", "yes"],
        ["forget me", "yes, but not the bees"],
        ["forget me", "yes?"],
        ["forget me", "ok"],
        ["delete my data", "delete my data"],
    ):
        assert "Zanzibar" in await talk("I keep bees in Zanzibar", *lines, "where do I keep bees")


@pytest.mark.parametrize(
    ("intent", "texts"),
    {
        "question": ["what is my name", "is the lift fixed", "hi. where's my bike", "我的伞在哪", "Lunch at one?"],
        "statement": ["I forgot my hat", "hi, I'm Tom", "I know where it is", "我忘了带伞", "谁都不许请假"],
        "greeting": ["Hello!", "hey there :)", "你好呀！"],
        "forget": ["Could you erase everything about me?", "delete all of my data", "把我的资料全部删掉"],
    }.items(),
)
def test_a_message_is_read_without_its_punctuation(intent, texts):
    assert {text: intent_of(text) for text in texts} == dict.fromkeys(texts, intent)


@given(st.text("I am 我在哪?.。,\n😀", max_size=600))
def test_any_text_can_be_read_and_cut(text):
    assert intent_of(text) and set(telling_part(text)) <= {*text, ",", " "}
    assert len(cut_around(text, {"哪"})) <= LONGEST_QUOTE + 2
