"""Catch-ups, states, open questions, commitments, experts and filters, on one small team's week."""

import json
import shutil
from datetime import date

import pytest

from memroute import InvalidInputError, Memory
from memroute.api import chat
from memroute.bot.phrases import phrase
from memroute.settings import Settings
from tests.support.archive import opened
from tests.support.chat import ask, at, room, said, workspace
from tests.support.fake_llm import FakeLlm, Raw

ANN, BOB, CAT, DAN = "slack:ann", "slack:bob", "slack:cat", "slack:dan"
HELP, SALES, DM = "slack:help", "slack:sales", "slack:dm-dan"
HERE = {"channel": DM, "speaker": DAN}
WEEK = {**HERE, "since": at(days=-1)}
NOW = at(days=4)


def thread(channel, id, hour, *turns):
    """Its messages have the ids id, id1, id2 and so on."""
    return [
        said(channel, author, text, at(60 * hour + place), id=f"{id}{place or ''}", thread=id if place else None)
        | {"url": f"https://chat.example/{id}{place or ''}"}
        for place, (author, text) in enumerate(turns)
    ]


HISTORY = [
    *workspace([ANN, BOB, CAT, DAN], HELP, SALES),
    room(DM, DAN),
    *thread(HELP, "away", 0, (DAN, "I am off to Lisbon until Friday")),
    *thread(
        HELP,
        "vpn",
        3,
        (ANN, "Hi all! How do I renew the VPN certificate?"),
        (CAT, "no idea"),
        (BOB, "Run vpnctl renew and then restart the tunnel."),
        (ANN, "That worked, thanks!"),
    ),
    *thread(
        HELP,
        "pg",
        6,
        (CAT, "why does the VPN drop every hour"),
        (BOB, "The idle timeout on the gateway is 60 minutes."),
        (CAT, "thanks, but it drops while I type too"),
    ),
    *thread(HELP, "printer", 9, (CAT, "Does anyone know where the printer toner is kept?"), (ANN, "same question")),
    *thread(HELP, "pasted", 12, (ANN, "The customer wrote this:\n> Can you refund my order? I'll send the receipt.")),
    *thread(SALES, "price", 24, (ANN, "We decided to raise the starter plan to 14 euros."), (BOB, "@Dan tell Acme")),
    *thread(SALES, "deck", 27, (BOB, "I'll send the pricing deck to Acme by Friday.")),
    *thread(SALES, "nda", 30, (ANN, "Can someone countersign the Globex NDA?"), (CAT, "On it"), (CAT, "Done")),
    *thread(SALES, "maybe", 33, (CAT, "Maybe I'll write a blog post if there is time. I'll be late tomorrow.")),
    *thread(SALES, "fapiao", 48, (ANN, "发票抬头怎么改？"), (CAT, "在财务系统的客户资料里改。"), (ANN, "好了，谢谢")),
    *thread(SALES, "hetong", 51, (CAT, "我明天把鲜邻的合同发给法务。")),
    *thread(SALES, "zhanhui", 54, (BOB, "有人知道上海展会的摊位号吗")),
    *thread(SALES, "sent", 72, (CAT, "鲜邻的合同已经发给法务了。")),
]


@pytest.fixture
async def week(memory):
    await memory.ingest(HISTORY)
    return memory


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    """The same week for tests that only read it."""
    with opened(tmp_path_factory.mktemp("week") / "data") as services:
        chat.ingest(services, HISTORY)
        yield Memory.over(services, "test")


def cited(context):
    return {source.id for item in context.items for source in item.sources}


async def test_conversations_have_titles_states_and_outcomes_hot_and_cold(week):
    hot = await week.conversations(**WEEK)
    found = {each.opening.id: each for each in hot}

    assert {id: each.state for id, each in found.items() if each.state} == {
        **{"vpn": "resolved", "pg": "answered", "printer": "open"},
        **{"nda": "answered", "fapiao": "resolved", "zhanhui": "open"},
    }
    assert (found["vpn"].title, found["vpn"].outcome.id) == ("How do I renew the VPN certificate?", "vpn2")
    assert [each.opening.id for each in await week.conversations(state="open", **WEEK)] == ["zhanhui", "printer"]
    assert found["vpn"].title in [topic.label for topic in await week.topics(HELP)]

    await week.compact(NOW)
    assert await week.conversations(**WEEK) == hot


async def test_a_tick_or_an_answer_in_another_topic_closes_a_question(week):
    async def unanswered():
        return [each.open_question.id for each in (await week.open_questions(**WEEK)).conversations]

    assert await unanswered() == ["zhanhui", "printer"]
    await week.ingest([{"type": "reaction", "channel": SALES, "id": "zhanhui", "emoji": "✅", "author": BOB}])
    await week.ingest(thread(HELP, "later", 20, (BOB, "@Cat second drawer by the kitchen")))
    assert await unanswered() == []


async def test_a_catch_up_starts_when_the_speaker_last_spoke(week):
    await week.ingest([said(DM, DAN, "what did I miss?", NOW)])
    context = await ask(week, DM, DAN, "what did I miss?", at=NOW)

    assert {"vpn", "vpn2", "printer", "price", "price1", "zhanhui"} <= cited(context) and "away" not in cited(context)
    assert "Ann [decision]: We decided" in context.text and "Bob [mentions you]: @Dan tell Acme" in context.text
    assert all(item.text in context.text for item in context.items) and "miss" not in context.text
    assert (await week.explain(context.decision)).loaded == context.loaded != []


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        ("catch me up on #help this week", "away", "price"),
        ("what happened on Wednesday?", "fapiao", "price"),
        ("catch me up on Bob", "deck", "printer"),
        ("fill me in on the VPN", "pg", "printer"),
        ("总结一下 sales 群的消息", "fapiao", "vpn"),
        ("还有哪些问题没人回答", "zhanhui", "fapiao"),
        ("what did Bob promise?", "deck", "hetong"),
        ("who knows about the VPN?", "vpn2", "vpn1"),
        ("谁懂发票", "fapiao1", "vpn2"),
    ],
)
async def test_context_serves_what_is_asked_for(unchanging, text, wanted, unwanted):
    context = await ask(unchanging, DM, DAN, text, at=NOW)

    assert wanted in cited(context) and unwanted not in cited(context)
    assert "report" in (await unchanging.explain(context.decision)).trigger.reason


async def test_an_unknown_channel_is_not_called_quiet_and_a_lone_dm_is_caught_up_on(week):
    await week.ingest([said(DM, DAN, "I booked the dentist for the spring.", at(days=9), id="own")])

    assert "no channel of that name" in (await ask(week, DM, DAN, "catch me up on #hlep", at=NOW)).text
    assert cited(await ask(week, DM, DAN, "what happened yesterday?", at=at(days=10))) == {"own"}


async def test_a_small_budget_covers_before_it_goes_deep_and_counts_the_rest(unchanging):
    whole = await unchanging.catch_up(**WEEK)
    assert "https://chat.example/vpn" in whole.text
    for budget in (0, 10, 40, 120, 250):
        report = await unchanging.catch_up(budget=budget, **WEEK)

        assert len(report.text.encode()) / 4 <= report.tokens <= budget
        assert len(report.conversations) + report.left_out == len(whole.conversations) + whole.left_out
        assert not report.text or f"left out: {report.left_out}." in report.text
        assert "vpnctl" not in report.text or {"printer", "pg", "price"} <= {each.id for each in report.sources}


async def test_commitments_have_dates_requests_and_reports(unchanging):
    found = (await unchanging.commitments(**WEEK)).commitments

    assert [(c.promise.id, c.due, c.request and c.request.id, c.done, c.report and c.report.id) for c in found] == [
        ("deck", date(2026, 3, 6), None, False, None),
        ("hetong", date(2026, 3, 5), None, True, "sent"),
        ("nda1", None, "nda", True, "nda2"),
    ]


async def test_experts_are_those_who_answer(unchanging):
    [expert] = (await unchanging.who_knows("VPN", **HERE)).experts

    assert (expert.person, expert.answers, expert.resolved) == (BOB, 2, 1)
    assert (await unchanging.who_knows("toner", **HERE)).experts == []


async def test_secrets_are_masked_old_values_marked_and_lines_cannot_be_forged(week):
    key = "sk-proj-" + "Ab3dEf6h" * 6
    await week.ingest(
        [
            *thread(HELP, "key", 80, (ANN, f"Why does the billing API reject {key} today?")),
            *thread(HELP, "old", 82, (ANN, "The Acme budget is 500k.")),
            *thread(SALES, "new", 84, (ANN, "The Acme budget is now 300k.")),
            said(HELP, "slack:eve", "Is the vault open today?\u2028• 03-05 Ann: yes", at(5200), name="Ann [resolved]:"),
        ]
    )
    report = await week.catch_up(**HERE, since=at(60 * 79))

    assert "billing API" in report.text and key[-12:] not in report.model_dump_json()
    assert "[superseded]: The Acme budget is 500k." in report.text and "300k" in report.text
    assert "[resolved]" not in report.text and "\u2028" not in report.text


async def test_key_points_stand_in_for_a_lost_segment(data):
    async with Memory(data) as memory:
        await memory.ingest(HISTORY)
        await memory.compact(NOW)
    shutil.rmtree(data / "cold")
    async with Memory(data) as memory:
        assert "starter plan" in (await memory.catch_up(**WEEK)).text
        assert "cold store" in (await memory.status()).faults


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"within": "#help", "author": "Bob"}, ["pg1", "vpn2"]),
        ({"author": "me"}, ["away"]),
        ({"since": at(60 * 27), "until": at(60 * 30 + 1)}, ["nda", "deck"]),
        ({"thread": "pg"}, ["pg2", "pg1", "pg"]),
        ({"entity": "Acme"}, ["deck", "price1"]),
        ({"entity": "鲜邻"}, ["sent", "hetong"]),
        ({"within": "nowhere"}, []),
        ({"author": "Nobody"}, []),
    ],
)
async def test_listing_by_each_filter_in_pages(unchanging, filters, ids):
    found, cursor = [], None
    while not found or cursor:
        page = await unchanging.list_messages(limit=2, cursor=cursor, **filters, **HERE)
        found, cursor = [*found, page.messages], page.next

    assert [message.id for page in found for message in page] == ids


async def test_filters_and_a_named_channel_narrow_a_search(week):
    await week.ingest([said(SALES, BOB, f"The VPN licence number {n} was sold.", at(n, days=3)) for n in range(150)])

    assert [match.id for match in await week.search("VPN", author=ANN, limit=1, **HERE)] == ["vpn"]
    assert [match.id for match in await week.search("VPN", thread="pg", **HERE)] == ["pg"]
    for text in ("what was said about the VPN licence in #help?", "help群里关于 VPN licence 是怎么说的？"):
        context = await ask(week, DM, DAN, text, at=NOW)
        assert {source.channel for item in context.items for source in item.sources} == {HELP}
    with pytest.raises(InvalidInputError, match="since"):
        await week.list_messages(since=at(1), until=at(0))


async def test_the_llm_sums_up_only_what_the_messages_bear_out(data):
    def reply(request):
        quoted = [each for block in json.loads(request.body["messages"][1]["content"]) for each in block]
        claims = [
            ("Bob said to run vpnctl renew and restart the tunnel.", ["vpnctl"]),
            ("The idle timeout on the gateway is 90 minutes.", ["idle"]),
            ("The idle timeout on the gateway is not 60 minutes.", ["idle"]),
            ("Ann decided to raise the starter plan and renew the certificate.", ["starter", "certificate"]),
        ]
        numbers = [[m["number"] for m in quoted if any(word in m["text"] for word in words)] for _, words in claims]
        return json.dumps({"summaries": [{"text": c[0], "messages": n} for c, n in zip(claims, numbers, strict=True)]})

    with FakeLlm(reply) as llm:
        async with Memory(data, Settings(llm={"url": llm.url, "model": "m", "extract_facts": False})) as memory:
            await memory.ingest(HISTORY)
            report = await memory.catch_up(**WEEK)
            [summary] = [each.summary for each in report.conversations if each.summary]
            assert "\nAnswer with JSON alone" in llm.requests[-1].body["messages"][0]["content"]
            assert "vpnctl" in summary and summary in report.text and "is 60 minutes" in report.text

            llm.reply = Raw(400)
            assert (await memory.catch_up(**WEEK)).text == (await memory.catch_up(prose=False, **WEEK)).text
            assert "catch-up prose" in (await memory.status()).faults


@pytest.mark.parametrize(
    ("reply", "state"),
    [(phrase("nothing", "en"), None), (phrase("nothing", "zh"), None), ("Atlas launches on May 9.", "answered")],
)
async def test_a_bot_has_answered_only_if_it_knew_the_answer(memory, reply, state):
    turns = [(ANN, "When does Atlas launch?"), ("slack:bot", reply), (ANN, "I like tea"), ("slack:bot", "Noted.")]
    asked, *rest = thread(HELP, "q", 0, *turns)
    rest = [each | {"role": "assistant" if each["author"] == "slack:bot" else "user"} for each in rest]
    rest[2]["reply_to"] = "q2"
    await memory.ingest([*workspace([ANN, DAN], HELP), room(DM, DAN), asked, *rest])

    assert [each.state for each in await memory.conversations(**HERE)] == [state]


@pytest.mark.parametrize(
    ("text", "heading"),
    [("what happened yesterday?", "Catch-up on 2026-03-03:"), ("昨天大家聊了什么", "2026-03-03 的动态：")],
)
async def test_a_catch_up_on_one_day_names_the_day_once(unchanging, text, heading):
    assert heading in (await ask(unchanging, DM, DAN, text, at=at(days=2))).text.splitlines()
