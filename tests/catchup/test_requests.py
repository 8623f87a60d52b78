"""Which messages ask for a report, and which stay ordinary look-ups."""

from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute import clock
from memroute.catchup.request import read_request
from tests.support.chat import START


def read(text):
    return read_request(text, clock.to_micros(START) + 3 * clock.DAY, ZoneInfo("UTC"))


ASKED = {
    "catch_up": """
        what did I miss? | @bot catch me up | Hi, I'm back! What have I missed while I was away? | /catchup
        catch me up on #help this week | what happened yesterday? | what's new in #eng? | summarize #eng since Monday
        could you give me a recap of the last 3 days please | bring me up to speed on Atlas | !catchup #eng
        did I miss anything important? | what's been going on here lately | what happened in #eng this morning
        what did people talk about on Monday? | what was said in #eng yesterday? | what went on yesterday?
        what are people talking about in #eng | what topics came up this week? | anything interesting happen today?
        昨天群里都在说什么 | 周一大家讨论了哪些话题？ | 这周有什么重要的事
        我错过了什么？ | 帮我总结一下这周的消息 | 昨天群里聊了什么 | 我不在的时候发生了什么 | 最近有什么新消息吗
        總結一下 #eng 今天的討論 | 最近三天大家都聊了啥
    """,
    "open_questions": """
        what is still unanswered? | any open questions in #help? | /open | which questions haven't been answered
        还有哪些问题没人回答？ | 这周有什么没解决的问题 | 未回答的问题
    """,
    "commitments": """
        what did I promise? | what has Ann committed to this week | my action items | who promised what? | /commitments
        我答应了什么？ | 张三承诺过什么 | 我的待办
    """,
    "experts": """
        who knows about Kubernetes? | who's our Postgres expert | /whoknows billing | who should I ask about tax
        谁懂数据库？ | 谁对报销比较熟 | 发票的问题该问谁
    """,
}
LOOK_UPS = """
    what happened to the invoice yesterday? | what did Ann say last week? | what's new? | what happened? | summarize
    what did I promise Ann about the logo and when | I missed the train | who knows | who knows the wifi password?
    is the office open? | what did I miss-spell | what's going on | we need a summary of the contract by Friday
    what did people say? | what came up? | what did people say about the logo yesterday? | what did we talk about today?
    有什么事 | 发生了什么 | 合同的事后来怎么样了 | 张三昨天说了什么 | 我错过了末班车 | 谁知道呢 | 总结一下
"""


def listed(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split("|")]


@pytest.mark.parametrize("kind", ASKED)
def test_requests_are_recognised(kind):
    assert [text for text in listed(ASKED[kind]) if getattr(read(text), "kind", None) != kind] == []


def test_look_ups_are_not():
    assert [text for text in listed(LOOK_UPS) if read(text)] == []


@pytest.mark.parametrize(
    "text", ["catch me up on #help this week", "总结一下 #help 这周的消息", "/catchup #help this week"]
)
def test_the_channel_and_the_period_are_taken_out(text):
    request = read(text)

    assert (request.channel, request.subject, request.place) == ("help", None, None)
    assert clock.to_datetime(request.period.start) == START.replace(hour=0)


@given(st.lists(st.sampled_from([*" ".join(ASKED.values()).split(), "{", "\\", "(", "\0"]), max_size=12))
def test_any_jumble_of_such_words_is_read_without_error(words):
    assert getattr(read(" ".join(words)), "kind", "catch_up") in ASKED
