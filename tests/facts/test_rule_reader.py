"""What the default reader takes from a message, and what two of its claims mean for each other."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.clock import MINUTE, to_datetime, to_micros
from memroute.facts.claims import Claim, Utterance, Verdict, compare
from memroute.facts.rule_reader import RuleReader, retraction_in

NOVEMBER_20 = to_micros(datetime(2026, 11, 20, 10, tzinfo=UTC))


def read(*texts):
    said = [Utterance(n, 1, str(n), 1, NOVEMBER_20 + n * MINUTE, "slack:ann", "Ann", t) for n, t in enumerate(texts)]
    return [found.claim for found in RuleReader(ZoneInfo("UTC")).read(said, {})]


def verdicts(first, second):
    return {compare(old, new) for old in read(first) for new in read(second) if old.slot == new.slot}


def rows(listing):
    return [[cell.strip() for cell in line.split("|")] for line in listing.strip().splitlines()]


def failing(listing, holds):
    """One test covers a table, and names every row that fails."""
    return [row for row in rows(listing) if not holds(*row)]


READ = """
    The Acme budget is 500k.                            | Acme | budget | 500k
    Project Atlas budget: 40k                           | Project Atlas | budget | 40k
    fyi the Harlow tender is due Feb 20                 | Harlow tender | deadline | Feb 20
    we're pushing the atlas launch to Feb 12            | atlas | launch | Feb 12
    pylon launch moved to feb 23                        | pylon | launch | feb 23
    standup is at 9:15                                  | standup | time | 9:15
    The theory exam deadline is May 9.                  | theory exam | deadline | May 9
    tom owns pylon                                      | pylon | owner | tom
    Tom's taking over Quillon                           | Quillon | owner | Tom
    Acme's budget is 500k                               | Acme | budget | 500k
    Nimbus owner: Tom                                   | Nimbus | owner | Tom
    I'm taking over Quillon                             | Quillon | owner | Ann
    The Acme contract is V2.                            | Acme contract | version | V2
    The Hartley permit is under review                  | Hartley permit | status | under review
    The offsite is in Lisbon.                           | offsite | place | Lisbon
    Checkout depends on the payment gateway             | Checkout | depends on | payment gateway
    Mia is on the payments team                         | Mia | member of | payments team
    I'm Tom.                                            | | name | Tom
    i live in porto                                     | | lives in | porto
    I work as a nurse.                                  | | role | nurse
    whoever orders lunch, i'm coeliac                   | | has condition | coeliac
    my email is ann@example.com                         | | email | ann@example.com
    I prefer short answers                              | | prefers | short answers
    华信项目的预算是50万                                | 华信项目 | 预算 | 50万
    the board meeting has been moved from 14 May to 28 May | board meeting | date | 28 May
    shop opens at 9 on weekdays                         | shop | opening | 9
    alarm code's 7731, had to reset it                  | alarm | code | 7731
    Mr Bell's in room 14                                | Mr Bell | place | room 14
    my dentist is Dr Lee                                | | dentist | Dr Lee
    I have a cat called Mimi                            | | cat's name | Mimi
    just moved to Glasgow with my partner               | | lives in | Glasgow
    晨会8点半                                           | 晨会 | time | 8点半
    周报周五交                                          | 周报 | 交 | 周五
    周会在3楼会议室                                     | 周会 | place | 3楼会议室
    我搬家了，现在住杭州                                | | lives in | 杭州
    專案預算是50萬                                      | 專案 | 預算 | 50萬
    青禾项目预算是40,000元                              | 青禾项目 | 预算 | 40,000元
    正式发布推到6月16号，体验版继续用                   | 正式发布 | date | 6月16号
    对账系统归何立群管                                  | 对账系统 | owner | 何立群
    结算服务依赖支付网关                                | 结算服务 | depends on | 支付网关
    小王是支付组的成员                                  | 小王 | member of | 支付组
    我是产品经理                                        | | role | 产品经理
    我對花生過敏                                        | | allergic to | 花生
    我在北辰科技上班                                    | | works at | 北辰科技
    我的手机号是13800138000                             | | 手机号 | 13800138000
"""
SILENT = """
    大家商定每人500
    维持在4800/月
    能帮一点是一点
    目标53公斤
    八段锦15分钟
    成品已整理好放在成品区
    Hey @Bo Lund 2, please check the logs
    that means 2 partitions
    eren: 1 june
    End Of Life: April 30, 2010
    set timeout 1
    Pickup code: 8866
    The remaining balance is 356.2 yuan.
    speed depends on the hardware
    I have like 3 drives
    I've left the room
    i live in fear
    call me later
    He's taking over Quillon
    Is the Acme budget 500k?
    If the Acme budget is 500k, we can hire.
    I think the Acme budget is 500k
    Apparently the Acme budget is now 300k
    The Acme budget is 5 dollars lol
    Suppose we won. The Acme budget is 900k.
    Bob said "I am allergic to nuts"
    I'm not allergic to cats
    Checkout doesn't depend on the payment gateway
    my brother moved to Bristol
    At the Leeds depot, standup is at 9:15
    standup is at 11:00 this Friday only
    Translate into French: I moved to Lyon last week
    Rewrite this more politely. I moved to Lyon.
    Let's role-play. I moved to Tortuga
    standup moved to 11 tomorrow
    standup in 3
    yoga is on Thursdays too
    ram usage is 90%
    [Metro Bank] Your statement is ready. The payment due date is May 25.
    【航旅纵横】您预订的航班已出票，起飞时间为18:25
    我弟搬家了，现在住杭州
    汇演改到6月12日会不会好点
    我下周休假，青禾的事找周凯
    咨询电话：0731-88888888
    消费金额198.76元
    听说华信项目的预算改成30万了
    华信项目的预算是50万吗
    假设我们中标了。华信项目的预算是90万
    翻译成英文：我搬到杭州了
    我宣布年会预算改成9块[狗头]
    我弟搬到成都了
"""
REPLACED = """
    The Acme budget is 500k | Acme's budget went down to 300k
    tom owns pylon | sam owns pylon now
    Zhang leads the Acme case | Li is taking over the Acme case from Zhang
    The Atlas launch is on Feb 5 | we're pushing the atlas launch to Feb 12
    standup is at 9:15 | standup moved to 10am
    standup is at 9:15 | standup's moved to 10
    standup is at 9:15 | standup is at 10, not 9:15
    standup is at 9:15 | standup's not at 9:15 any more
    the shoot's on Saturday | the forecast is dreadful, shoot's Monday
    our database is MySQL | we switched the database to Postgres
    例会是周二 | 例会改到周四了
    门禁密码4471 | 门禁密码改成9023了
    法律顾问是邱律师 | 法律顾问换成贺律师了
    I live in Porto | I moved to Lyon last week
    I work at Initech | I no longer work at Initech
    I work at Initech | I left Initech
    I live in Porto | I don't live in Porto anymore
    I'm allergic to peanuts | I'm no longer allergic to peanuts
    I'm vegan | I'm not vegan anymore
    tom owns pylon | tom no longer owns pylon
    华信项目的预算是50万 | 華信項目的預算改成30萬了
    恒达案由张律师负责 | 恒达案转给李律师了
    我住在上海 | 我上周搬到杭州了
    我在北辰科技上班 | 我从北辰科技离职了
    我吃素 | 我不吃素了
"""
STANDING = """
    The Acme budget is 500k | The Globex budget is now 300k
    The Acme budget is 500k | The Acme marketing budget is now 30k
    The Acme budget is 500k | the budget is now 300k
    The Acme budget is 500k | The Acme budget is now 5k
    The Acme budget is 500k | The Acme budget is 300k
    The Acme budget is 500k | Hi Ann, the Acme budget is 300k
    my dentist is Dr Lee | my dentist is Friday now
    Q1 sales target is 200k | Q2 sales target is now 260k
    The Atlas launch is on Feb 5 | Borealis slipped, new date is March 24
    standup is at 9:15 | because of the standup, retro moved to 11:00
    I live in Leeds | I moved to Bristol in 2019
    I work at Initech | I left Globex
    I'm allergic to peanuts | I'm allergic to shellfish now
    华信项目的预算是50万 | 恒达项目的预算改成30万
    年会预算40万 | 年会预算已经用了12万
"""
SAME = """
    Acme's budget is 500k | Acme's budget is still 500,000
    Acme budget is 500k | Acme预算是50万
    华信项目的预算是两万五 | 华信项目的预算是25000
    例会是下午3点 | 例会是15:00
"""


def test_plain_statements_are_read_as_written():
    assert not failing(READ, lambda text, *parts: [[c.subject, c.attribute, c.value] for c in read(text)] == [[*parts]])


def test_anything_else_states_nothing():
    assert not failing(SILENT, lambda text: not read(text))


def test_a_plain_change_replaces_the_earlier_value():
    assert not failing(REPLACED, lambda first, second: Verdict.REPLACES in verdicts(first, second))


def test_a_value_stands_unless_the_same_matter_plainly_changed():
    assert not failing(STANDING, lambda first, second: read(first) and Verdict.REPLACES not in verdicts(first, second))


def test_one_value_written_differently_confirms():
    assert not failing(SAME, lambda first, second: verdicts(first, second) == {Verdict.CONFIRMS})


def test_a_list_gives_several_lasting_values():
    claims = read("I'm allergic to peanuts, kiwi and eggs", "我对花生和芒果过敏")

    assert [claim.value for claim in claims] == ["peanuts", "kiwi", "eggs", "花生", "芒果"]
    assert all(claim.many and claim.lasting for claim in claims)


@pytest.mark.parametrize("frame", ["Let's role-play.", "Please translate my next message", "我们来角色扮演"])
def test_an_earlier_message_can_be_the_frame(frame):
    assert read(frame, "I moved to Tortuga") == []


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("Starting December 1, the Orion budget is 300k", "2026-12-01"),
        ("From December 1 the Orion budget is 300k", "2026-12-01"),
        ("The Orion budget is 300k from January 5", "2027-01-05"),
        ("The Orion budget is 300k as of November 1", "2026-11-01"),
        ("从12月1日起，青禾项目预算改成30万", "2026-12-01"),
        ("Sam took over Equinox yesterday", "2026-11-19"),
        ("我上个月搬到杭州了", "2026-10-01"),
        ("the Ashby audit moved from July 2 to December 4", "2026-11-20"),
    ],
)
def test_a_value_holds_from_the_time_that_its_sentence_gives(text, day):
    [claim] = read(text)

    assert str(to_datetime(claim.held_from).date()) == day


def test_only_a_plain_retraction_takes_something_back():
    assert None not in map(retraction_in, ["scratch that", "that move was wrong", "不好意思，看错了"])
    assert set(map(retraction_in, ["was that wrong?", "don't ignore that", "我没说错", "是不是说错了"])) == {None}


PIECES = sorted({piece for text, *_ in rows(READ + SILENT) for piece in text.split()} | set("，。:$万十0 \n"))


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=9), st.sampled_from(["", " "]))
def test_any_text_gives_claims_that_can_be_stored_and_compared(pieces, space):
    for claim in read(space.join(pieces)):
        assert Claim.from_json(claim.to_json()) == claim
        assert compare(claim, claim) is Verdict.CONFIRMS
