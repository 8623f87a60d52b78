import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.text.analysis import analyse
from memroute.topics.model import Disentangler
from memroute.topics.turn import WINDOW, Turn

MINUTE, HOUR = 60, 3600


def turns_of(script):
    """From (seconds since the line before, name, text)."""
    turns, at = [], 0
    for key, (pause, name, text) in enumerate(script, 1):
        at += int(pause * 1_000_000)
        _, terms, traits = analyse(text)
        turns.append(Turn(key, f"slack:{name}", name, text, terms, traits, at, assistant=name == "bot"))
    return turns


def place(turns, batch=1000):
    for start in range(0, len(turns), batch):
        loaded = turns[max(0, start - WINDOW) : start + batch]
        first_new = min(start, WINDOW)
        disentangler = Disentangler(loaded, first_new)
        for position in range(first_new, len(loaded)):
            turn, followed = loaded[position], disentangler.follows(position)
            turn.topic, turn.previous = (followed.topic, followed.key) if followed else (turn.key, 0)
    return turns


def topics(script):
    """A letter for each line, such as "ABAB"."""
    letters = {}
    return "".join(letters.setdefault(turn.topic, chr(65 + len(letters))) for turn in place(turns_of(script)))


INTERLEAVED = {
    "English": [
        ("Zhang San", "Should we split the order service into microservices? I'm unsure about the architecture"),
        ("Li Si", "Does anyone know why the staging deployment fails? The docker image won't start"),
        ("Zhang San", "The order service shares one database with billing, which makes the split hard"),
        ("Li Si", "The deployment log says the docker container ran out of memory"),
        ("Wang Wu", "For that architecture I would split billing out first and keep the order service whole"),
        ("Li Si", "I raised the memory limit and restarted the staging deployment"),
        ("Zhang San", "Good idea, then billing needs its own database"),
        ("Wang Wu", "Yes, and a queue between billing and the order service"),
    ],
    "Chinese": [
        ("张三", "订单服务要不要拆成微服务？架构上我有点拿不准"),
        ("李四", "有人知道测试环境部署为什么失败吗？镜像起不来"),
        ("张三", "订单服务和计费共用一个数据库，拆起来比较麻烦"),
        ("李四", "部署日志里说容器内存不够"),
        ("王五", "这个架构我建议先把计费拆出去，订单服务先不动"),
        ("李四", "我把内存上限调高了，测试环境重新部署中"),
        ("张三", "有道理，那计费得有自己的数据库"),
        ("王五", "对，计费和订单服务之间再加个消息队列"),
    ],
}


@pytest.mark.parametrize("pause", [5, 30, 2 * MINUTE, 5 * MINUTE])
@pytest.mark.parametrize("language", INTERLEAVED)
def test_interleaved_topics_come_apart_and_a_newcomer_joins_the_right_one(language, pause):
    assert topics([(pause, name, text) for name, text in INTERLEAVED[language]]) == "ABABABAA"


@pytest.mark.parametrize("pause", [5 * MINUTE, 30 * MINUTE, 90 * MINUTE])
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Does anyone know where the spare projector is?", "try the cupboard behind reception"),
        ("有人知道备用投影仪放哪了吗？", "应该在前台后面的柜子里"),
    ],
)
def test_a_late_answer_joins_its_question(question, answer, pause):
    assert topics([(0, "Ana", question), (pause, "Ben", answer)]) == "AA"


PAUSED = {
    "English": (
        [
            (0, "Ana", "The Kestrel invoice export crashes on the Zurich ledger"),
            (2 * MINUTE, "Ben", "I'll look at the export after standup"),
            (2 * HOUR, "Cleo", "Anyone up for noodles at lunch?"),
            (MINUTE, "Dev", "yes, count me in"),
        ],
        "The Kestrel export is fixed, the Zurich ledger had a duplicate invoice",
        "The car park is closed on Friday for resurfacing",
    ),
    "Chinese": (
        [
            (0, "陈沐", "雪豹的发票导出在苏州账套上崩溃了"),
            (2 * MINUTE, "赵启鹏", "我开完会看看导出"),
            (2 * HOUR, "何雨桐", "中午有人去吃面吗？"),
            (MINUTE, "李知夏", "好啊，算我一个"),
        ],
        "雪豹导出修好了，苏州账套里有张重复的发票",
        "周五停车场施工，全天封闭",
    ),
}


@pytest.mark.parametrize("language", PAUSED)
def test_after_hours_rare_words_resume_a_topic_and_other_news_starts_one(language):
    script, related, unrelated = PAUSED[language]
    speaker = script[1][1]

    assert topics([*script, (4 * HOUR, speaker, related)]) == "AABBA"
    assert topics([*script, (4 * HOUR, speaker, unrelated)]) == "AABBC"


@pytest.mark.parametrize(
    ("language", "reply", "expected"),
    [
        ("English", "@Zhang San let me have a look", "ABA"),
        ("English", "@Li Si let me have a look", "ABB"),
        ("Chinese", "老张，我来看看", "ABA"),
        ("Chinese", "@李四 我来看看", "ABB"),
    ],
)
def test_a_name_decides_between_two_open_questions(language, reply, expected):
    questions = [(MINUTE, name, text) for name, text in INTERLEAVED[language][:2]]

    assert topics([*questions, (MINUTE, "Cleo", reply)]) == expected


def test_the_assistant_answers_rather_than_starts_a_topic():
    script = [(0, "Ana", "when is the audit?"), (5, "bot", "Hello everyone, does anyone need the calendar link?")]

    assert topics(script) == "AA"


def test_compacted_turns_are_still_found_by_their_terms():
    script, related, _ = PAUSED["English"]
    turns = place(turns_of([*script, (4 * HOUR, "Ben", related)]))
    for turn in turns[:-1]:
        turn.text = ""

    assert Disentangler(turns, len(script)).follows(len(script)).topic == turns[0].topic


def test_only_the_start_of_a_huge_message_counts():
    def followed(repeats):
        script = [(30, name, f"{text} " * repeats) for name, text in INTERLEAVED["English"]]
        return [turn.previous for turn in place(turns_of(script))]

    assert followed(2000) == followed(20)


NAMES = ["Ana", "Ana Bell", "ben_77", "Will", "张三", "王德川", "bot", ""]
WORDS = [*NAMES, "@Ana", "ben_77:", "老王", "kestrel", "ledger", "部署", "架构", "anyone", "yes", "thanks", "?", "🙏"]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.randoms(use_true_random=True), st.integers(1, 2 * WINDOW + 40), st.integers(2, 2 * WINDOW))
def test_batch_size_does_not_change_the_result(chance, length, batch):
    # Some people speak seldom, so that they enter and leave the window, and clocks also run backwards.
    names = chance.choices(NAMES, [0.5**place for place in range(len(NAMES))], k=length + WINDOW)
    pauses = [-MINUTE, 0, 0, 5, 5, MINUTE, HOUR, 1000 * HOUR]
    script = [(chance.choice(pauses), name, " ".join(chance.choices(WORDS, k=chance.randrange(5)))) for name in names]
    renamed = {place: chance.choice(NAMES) for place in chance.sample(range(len(script)), 5)}

    def followed(size):
        turns = turns_of(script)
        for position, name in renamed.items():
            turns[position].name = name
        return [turn.previous for turn in place(turns, size)]

    assert followed(1) == followed(batch) == followed(1000)
