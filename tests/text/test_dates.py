from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.clock import BEGINNING, END, HOUR, to_micros
from memroute.text.dates import find_periods

ZONE = ZoneInfo("Asia/Shanghai")


def moment(text, zone=ZONE):
    return to_micros(datetime.fromisoformat(text).replace(tzinfo=zone))


NOW = moment("2024-06-12T07:00")  # a Wednesday, and still Tuesday in UTC

# phrases = start and end of each period
CASES = """
today | this morning | 今天 = 2024-06-12 2024-06-13
yesterday | YESTERDAY's call | 昨天 | 昨天前端说了什么 | on Tuesday | 周二 = 2024-06-11 2024-06-12
the day before yesterday | 前天 | two days ago = 2024-06-10 2024-06-11
last night | 昨晚 = 2024-06-11T18:00 2024-06-12T06:00
last week | 上周 | 上个星期 | 上週 | 上周一起吃饭 | 看看last week的 = 2024-06-03 2024-06-10
上上周 = 2024-05-27 2024-06-03
this week | 本周 = 2024-06-10 2024-06-17
last weekend | over the weekend | 上周末 | 上个周末 = 2024-06-08 2024-06-10
last Friday | Friday last week | 上周五 | 上星期五 | the Friday before 9 June = 2024-06-07 2024-06-08
last Wednesday = 2024-06-05 2024-06-06
last month | 上个月 | in May | in may? | In May I left | last May | 2024-05 | 五月份 = 2024-05-01 2024-06-01
last year | 去年 | in 2023 | 2023年 | 二〇二三年 | a year ago = 2023-01-01 2024-01-01
two weeks ago | 两周前 | 半个月前 = 2024-05-26 2024-06-02
a couple of days ago = 2024-06-09 2024-06-11
三天前 | 3 days ago | 9 June | Sunday, June 9 = 2024-06-09 2024-06-10
in the past 3 months | the last three months | 过去三个月 = 2024-03-12 2024-06-13
最近两周 | last 2 weeks = 2024-05-29 2024-06-13
in the last week | past week = 2024-06-05 2024-06-13
四月 | in April | April 2024 | 今年4月 = 2024-04-01 2024-05-01
in early April | 4月初 | 四月上旬 = 2024-04-01 2024-04-11
mid-April | 4月中旬 = 2024-04-11 2024-04-21
四月中下旬 = 2024-04-11 2024-05-01
end of March | late march | 3月底 = 2024-03-21 2024-04-01
late June = 2023-06-21 2023-07-01
月底 | 上个月底 | the end of the month | end of last month = 2024-05-21 2024-06-01
去年年底 | late 2023 = 2023-09-01 2024-01-01
first week of May 2023 | 2023年5月第一周 = 2023-05-01 2023-05-08
the last week of May | last week in May = 2024-05-25 2024-06-01
9 July, 2022 | July 9th 2022 | 2022-07-09 | 2022-07-09T10:00Z | 9-Jul-2022 | ２０２２年７月９日 = 2022-07-09 2022-07-10
July 9th | the 9th of July | 七月九号 = 2023-07-09 2023-07-10
12月23号 | 23/12/2023 | on 12/23 | 去年12月23日 = 2023-12-23 2023-12-24
上个月5号 = 2024-05-05 2024-05-06
Feb 29 = 2024-02-29 2024-03-01
01/02/2024 = 2024-02-01 2024-02-02 2024-01-02 2024-01-03
last summer | summer of 2023 | 去年夏天 = 2023-06-01 2023-09-01
last winter = 2023-12-01 2024-03-01
Q3 | Q3 2023 | 2023 Q3 | 第三季度 | 去年Q3 = 2023-07-01 2023-10-01
since March | 三月以来 = 2024-03-01 END
after 9 June | 6月9日之后 = 2024-06-10 END
before 2023 | 2023年以前 = BEGINNING 2023-01-01
the week before 9 June = 2024-06-02 2024-06-09
between March and May | from March to May | 3月到5月 = 2024-03-01 2024-06-01
between May and July = 2024-05-01 2024-08-01
between November 3 and January 5, 2022 = 2021-11-03 2022-01-06
between 3 and 9 June | June 3-9 | 6月3日到9日 = 2024-06-03 2024-06-10
in March and May = 2024-03-01 2024-04-01 2024-05-01 2024-06-01
"""


@pytest.mark.parametrize(
    ("text", "bounds"),
    [(text, line.split(" = ")[1]) for line in CASES.strip().splitlines() for text in line.split(" = ")[0].split(" | ")],
)
def test_a_phrase_names_its_period(text, bounds):
    expected = [{"BEGINNING": BEGINNING, "END": END}.get(bound) or moment(bound) for bound in bounds.split()]

    assert [bound for period in find_periods(text, NOW, ZONE) for bound in period[:2]] == expected


NO_DATES = """
how is Atlas going? | May I ask? | this may break | these 3 may fail | log in may fail | we march on | ask April
upgrade to 3.11.2 | v2024.1.2 | version 2024.1.2 | 10.1.2024.5 | it costs $2022 | done in 2000 ms | port 2022
INV-2024-04-01 | 3/4 of us | in Spring Boot | at the last minute | 30 February 2023 | Feb 30 | 2023-02-29 | 13/13/2024
2月30日 | 13月 | 之前天气不好 | 要三个月 | 每周五开会 | 5号楼 | 这个周期
"""


@pytest.mark.parametrize("text", NO_DATES.strip().replace("\n", " | ").split(" | "))
def test_verbs_versions_amounts_and_impossible_dates_name_nothing(text):
    assert find_periods(text, NOW, ZONE) == []


def test_the_phrase_is_the_text_as_written():
    periods = find_periods("What changed since Early April, and 上週五呢?", NOW, ZONE)

    assert [period.phrase for period in periods] == ["since Early April", "上週五"]


def test_a_day_follows_the_clock_change():
    zone = ZoneInfo("America/New_York")
    (period,) = find_periods("yesterday", moment("2024-03-11T12:00", zone), zone)

    assert period.end - period.start == 23 * HOUR


PIECES = [*(CASES + NO_DATES).replace("\n", "|").replace("=", "|").split("|"), "999 years ", "十十", "0", "İ", "\ud83d"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(st.sampled_from([*PIECES, *" ".join(PIECES).split(), " "]), max_size=8).map("".join),
    st.just(NOW) | st.integers(BEGINNING, END),
)
def test_any_text_gives_well_formed_periods(text, at):
    assert all(start < end and phrase in text for start, end, phrase in find_periods(text, at, ZONE))
