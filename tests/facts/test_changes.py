"""Which later messages plainly change an earlier value, and what a context then shows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.facts.changes import find_changes
from tests.facts.test_loose_changes import tell
from tests.facts.test_rule_reader import failing, rows
from tests.support.chat import ask, said
from tests.support.facts_chat import ANN, ANN_DM, BOB, CAT, GENERAL, SALES, live, on, outdated

FERRY, QUESTION = "the ferry leaves at 08:40", "when does the ferry leave?"
CHANGED = """
    the ferry leaves at 08:40 | timetable changed, ferry's at 09:25 | 08:40
    Kestrel demo is on Tuesday | Kestrel demo slipped to Thursday | Tuesday
    Kestrel demo is on Tuesday | Kestrel demo is Thursday, not Tuesday | Tuesday
    Kestrel demo is on Tuesday | doing the Kestrel demo on Thursday instead of Tuesday | Tuesday
    we ship Kestrel on May 4 | quick update: we're pushing Kestrel from May 4 to May 18 | May 4
    Kestrel ships May 4 | QA found a blocker so Kestrel will ship on May 18 | May 4
    we charge $40 for a day ticket | day ticket goes up to $45 | $40
    parking is $8 | parking went up, it's $10 now | $8
    the choir fee's £30, pay Jo | hall put its prices up so the choir fee's £36 | £30
    billing runs on Postgres 14 | upgraded billing to Postgres 16 last night | 14
    Mira runs the newsletter | Otto is taking over the newsletter | Mira
    Mira handles the Corvid account | Corvid account goes to Otto from now on | Mira
    docs hosting is on Netlify | docs hosting switched to Vercel | Netlify
    client demo is Thursday at 2pm | client demo moved to Friday at 10am | Thursday
    planning is on Oct 4 | planning was postponed until Oct 11 | Oct 4
    小王负责支付模块 | 支付模块现在交给小李了 | 小王
    团建预算两万 | 团建预算砍到一万五了 | 两万
    the book club is at Nando's | book club has moved to Wagamama | Nando's
    the Elm St permit is pending | good news, Elm St permit approved | pending
    夜班补贴一晚80 | 夜班补贴涨到120了 | 80
    评审会周三开 | 评审会不是周三，是周四 | 周三
    青禾3月5日交付 | 跟客户聊过了，青禾交付从3月5日推迟到3月19日 | 3月5日
    報告週五交 | 報告改週三交 | 周五
    发货用中通 | 发货改用顺丰了 | 中通
    美联的单子是小何在跟 | 美联的单子以后归小谭 | 小何
    周会在三楼会议室 | 周会改到一楼大厅了 | 三楼会议室
    恒达的合同还在审 | 恒达的合同签了 | 还在审
"""
UNCHANGED = """
    adult tickets are $20 | child tickets are now $12
    the Acme marketing budget's 30k | the Acme budget went up to 300k
    Acme's retainer runs 5k | the retainer is now 6k
    rent on unit 4B is $1,450 | deposit on unit 4B is now $2,000
    the show opens May 9 | heads up, the show now closes June 12
    the ferry leaves at 08:40 | the ferry leaves at 09:25
    the ferry leaves at 08:40 | ferry moved from 11:00 to 12:00
    the ferry leaves at 08:40 | should we move the ferry to 09:25?
    the ferry leaves at 08:40 | I heard the ferry moved to 09:25
    the ferry leaves at 08:40 | ferry moved to 09:25 tomorrow only
    the ferry leaves at 08:40 | Translate into French: the ferry moved to 09:25
    a day pass is £12 | a day pass is now £9000
    my locker is 12 | my locker is 40 now
    Ola is a fire warden | Jude is a fire warden now
    build 412 failed on main | build 414 passed
    New donation logged: 42 kg, walk-in | New donation logged: 11 kg, school
    see http://paste.example/9477 | new one is at http://paste.example/9478
    春季班学费2400 | 秋季班学费涨到2550
    7号车5月3日保养 | 9号车保养改到5月20日
    夜班补贴一晚80 | 建议夜班补贴涨到120
    夜班补贴一晚80 | 夜班补贴涨到120了吗
    年会预算40万 | 大家省着点，年会预算已经用到12万
    烤箱是三麦的 | 烤箱换滤网了
    告警：冰箱 当前61℃ | 告警：冰箱 当前55℃
"""


def replaced(*texts):
    """The old values, if each text has another author."""
    return [change.value for change in find_changes(texts, texts)]


def test_a_plain_change_names_the_old_value():
    assert not failing(CHANGED, lambda first, second, value: replaced(first, second) == [value])


def test_another_subject_a_doubt_or_a_log_changes_nothing():
    assert not failing(UNCHANGED, lambda first, second: not replaced(first, second))


def test_a_change_that_fits_two_subjects_replaces_neither():
    assert replaced("Kestrel demo is on Tuesday", "Kestrel retro is on Monday", "Kestrel moved to Thursday") == []


PIECES = sorted({piece for row in rows(CHANGED + UNCHANGED) for piece in " ".join(row).split()} | set("，。:$("))
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=7).map(" ".join)


@settings(max_examples=150)
@given(TEXTS, TEXTS)
def test_any_text_is_compared_and_a_repeat_changes_nothing(first, second):
    assert all(change.old < change.new for change in find_changes([first, second], ["a", "b"]))
    assert replaced(first, first) == []


@pytest.mark.parametrize(
    ("texts", "question", "old", "new"),
    [
        ([f"{FERRY}, bring a warm coat", "timetable changed, ferry's at 09:25"], QUESTION, ["08:40"], "09:25"),
        ([FERRY, "ferry moved to 09:25", "ferry moved to 10:05"], QUESTION, ["08:40", "09:25"], "10:05"),
        (["報告週五交", "報告改週三交"], "報告哪天交？", ["週五"], "週三"),
    ],
)
async def test_a_context_marks_the_old_value_and_shows_the_new(team, texts, question, old, new):
    await tell(team, *texts)

    context = await ask(team, GENERAL, CAT, question)
    assert all(each in outdated(context) and each not in live(context) for each in old)
    assert (new in live(context), "coat" in outdated(context)) == (True, False)


@pytest.mark.parametrize(
    "texts",
    [
        ["Let's role-play.", "ferry moved to 09:25"],
        ["ferry moved to 09:25", "scratch that"],
        ["ferry moved to 09:25", "wrong boat, ours is 08:40"],
        ["From December 1, 2099 the ferry moves to 09:25"],
    ],
)
async def test_a_change_that_is_played_taken_back_or_yet_to_come_marks_nothing(team, texts):
    later = [said(SALES, BOB, text, f"2026-04-01T10:0{n}:00Z") for n, text in enumerate(texts)]
    await team.ingest([said(SALES, ANN, FERRY, on("03-01")), *later])

    context = await ask(team, GENERAL, CAT, QUESTION)
    assert (FERRY in live(context), FERRY in outdated(context)) == (True, False)


async def test_a_private_change_marks_nothing_for_others(team):
    await team.ingest([said(SALES, ANN, FERRY, on("03-01")), said(ANN_DM, ANN, "ferry moved to 09:25", on("04-01"))])

    assert outdated(await ask(team, ANN_DM, ANN, QUESTION)) == FERRY
    assert outdated(await ask(team, GENERAL, ANN, QUESTION)) == ""


async def test_the_speakers_card_says_that_a_fact_was_discussed_later_and_quotes_it(team):
    await tell(team, "I live in Porto", "I'm allergic to peanuts", "swapped Porto for a new flat by the sea")

    context = await ask(team, GENERAL, ANN, "hello")
    assert "[discussed later 2026-11-22]: I live in Porto" in context.text
    assert ("flat by the sea" in live(context), context.text.count("discussed later")) == (True, 1)
