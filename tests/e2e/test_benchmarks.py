"""The benchmarks' readers and scorer, on tiny files in the published layouts."""

import gzip
import json
from datetime import UTC, datetime
from functools import partial
from itertools import islice

import histories
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import irc, recall
from benchmarks.answers import is_answered
from benchmarks.corpora import Message, Question, read, read_locomo, read_longmemeval, sample
from benchmarks.options import Options
from benchmarks.scoring import Context, count_tokens, interval, pack, score, summarise
from benchmarks.system import Memroute
from memroute.llm import Llm, LlmError
from memroute.router.model import WEIGHTS_FILE, default_model
from tests.support.fake_llm import FakeLlm

DAY = datetime(2023, 5, 8, tzinfo=UTC)
PET = Message("1", 0, "Ann", "We had a long drive home. The puppy is called Biscuit.", DAY)
CAR = Message("2", 0, "Bo", "My car broke down", DAY)
LOCOMO = {
    "conversation": {
        "session_10": [{"dia_id": "D10:1", "speaker": "Bo", "text": "Look", "blip_caption": "a red canoe"}],
        "session_10_date_time": "1:56 pm on 8 June, 2023",
        "session_2": [{"dia_id": "D2:1", "speaker": "Ann", "text": PET.text}],
        "session_2_date_time": "9:05 am on 8 May, 2023",
        "session_11_date_time": "9:05 am on 9 June, 2023",
    },
    "qa": [
        {"question": "What is Ann's puppy called?", "answer": "Biscuit", "evidence": ["D2:1"], "category": 4},
        {"question": "In which year?", "answer": 2023, "evidence": ["D2:1; D10:1", "D9:9"], "category": 2},
        {
            "question": "What is Bo's puppy called?",
            "adversarial_answer": "Biscuit",
            "evidence": ["D2:1"],
            "category": 5,
        },
        {"question": "Is Bo happy?", "answer": "Yes", "evidence": [], "category": 3},
    ],
}


def haystack(id):
    return {
        "question_id": id,
        "question": "What is my puppy called?",
        "question_date": "2023/05/30 (Tue) 18:11",
        "answer": "Biscuit",
        "haystack_dates": ["2023/05/21 (Sun) 05:48", "2023/05/20 (Sat) 01:45"],
        "haystack_sessions": [
            [{"role": "user", "content": PET.text, "has_answer": True}, {"role": "assistant", "content": "Lovely"}],
            [{"role": "user", "content": CAR.text, "has_answer": False}],
        ],
    }


def write_gzipped(path, records):
    path.write_bytes(gzip.compress(json.dumps(records).encode()))


@pytest.fixture
def conversation(tmp_path):
    (tmp_path / "locomo.json").write_text(json.dumps([LOCOMO]))
    [history] = read_locomo(tmp_path)
    return history


def test_locomo_keeps_the_questions_that_its_turns_answer(conversation):
    assert [message.text for message in conversation.messages] == [PET.text, "Look [photo: a red canoe]"]
    assert [(each.answer, [message.speaker for [message] in each.evidence]) for each in conversation.questions] == [
        ("Biscuit", ["Ann"]),
        ("2023", ["Ann", "Bo"]),
    ]


def test_longmemeval_is_read_in_order_of_time_without_its_abstentions(tmp_path):
    write_gzipped(tmp_path / "longmemeval.json.gz", [haystack("a"), haystack("a_abs")])

    [(_, messages, [question])] = read_longmemeval(tmp_path)

    assert [message.text for message in messages] == [CAR.text, PET.text, "Lovely"]
    assert question.evidence == ((messages[1],),)


def test_irc_skips_notices_and_runs_on_past_a_twelve_hour_clock(tmp_path):
    (logs := tmp_path / "data" / "train").mkdir(parents=True)
    (logs / "a.ascii.txt").write_text("[12:59] <ann> hi\n=== bo has joined #ubuntu\n[01:01] <bo> ann: hello\n")

    first, second, again = islice(irc.messages(tmp_path), 3)

    assert (second.speaker, second.text, (second.at - first.at).seconds) == ("bo", "ann: hello", 120)
    assert again.text == first.text and again.id != first.id


def test_a_missing_set_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"locomo\.json is missing"):
        read_locomo(tmp_path)


def test_a_peer_passes_over_a_message_that_does_not_fit():
    assert pack([PET, CAR], 8) == Context("2023-05-08\nBo: My car broke down", {"2": CAR.text})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=30), st.integers(1, 3)), max_size=10), st.integers(0, 60))
def test_a_peer_keeps_to_the_budget(said, budget):
    ranked = [Message(str(n), 0, "张三", text, DAY.replace(day=day)) for n, (text, day) in enumerate(said)]

    assert count_tokens(pack(ranked, budget).text) <= budget


@pytest.mark.parametrize(
    ("text", "claimed", "share", "whole"),
    [
        (PET.text, PET.text, 0.5, 0.5),
        ("The puppy is called Biscuit.", "The puppy is called Biscuit.", 0.5, 0),
        ("We had a long drive home.", "We had a long drive home.", 0, 0),
        ("Something else", PET.text, 0, 0),
    ],
)
def test_evidence_counts_only_if_the_text_shows_its_answer(text, claimed, share, whole):
    scored = score(Context(text, {"1": claimed}), Question("?", answer="Biscuit", evidence=((PET,), (CAR,))), 100)

    assert (scored.recall, scored.whole, summarise([[scored]])["misses"]) == (share, whole, not share)


def test_a_context_over_its_budget_stops_the_run():
    with pytest.raises(ValueError, match="over its budget"):
        score(pack([PET], 100), Question("?", evidence=((PET,),)), 5)


def test_a_chinese_excerpt_is_not_a_whole_message():
    said = Message("1", 0, "张三", "会议推迟到星期五，地点不变", DAY)
    question = Question("?", answer="星期五", evidence=((said, CAR),))

    assert score(Context("会议推迟到星期五", {"1": "会议推迟到星期五"}), question, 100)[:2] == (1, 0)


def test_the_interval_is_wide_when_whole_histories_differ():
    low, high = interval([[0, 1] * 50] * 4)

    assert 0.4 < low < 0.5 < high < 0.6
    assert interval([[0] * 100, [1] * 100] * 2) == (0, 1)


def test_a_larger_sample_holds_a_smaller_one():
    assert set(sample(range(50), 5)) < set(sample(range(50), 9)) < set(sample(range(50), None)) == set(range(50))


def test_only_team_chats_that_were_held_out_are_scored(tmp_path):
    scored = {history.name for name in ("chats-en", "chats-zh") for _, history in read(name, tmp_path)}

    assert len(scored) == 3 and scored.isdisjoint(history.name for history in histories.chats())


def test_a_fitted_set_is_scored_with_weights_that_left_its_fold_out(tmp_path, monkeypatch):
    turns = [["a", "Ann", "The launch budget is 500 USD."], ["b", "Bo", "The launch budget is now 700 USD."]]
    episode = {"turns": turns, "questions": [["a", "Bo", "What is the launch budget?", ["500 USD"]]]}
    write_gzipped(tmp_path / "gatemem.json.gz", [episode] * 3)
    weights = json.loads(WEIGHTS_FILE.read_bytes())
    (tmp_path / "weights-without-fold-1.json").write_text(json.dumps(weights | {"emphasis": {"marker": 0.5}}))
    monkeypatch.setattr("benchmarks.system.Memroute", partial(Memroute, embeddings=False))
    in_use = []

    def reply(request):
        in_use.append(default_model().emphasis)
        return "Yes." if "expected" in request.body["messages"][1]["content"] else "500 dollars"

    with FakeLlm(reply) as fake:
        options = Options(
            tmp_path, ["memroute"], None, None, None, out=tmp_path, folds=[1], llm=Llm(fake.url, "m", None)
        )
        rows = list(recall.recall("gatemem", options))

    assert [(row["histories"], row["recall"], row.get("answered")) for row in rows] == [
        (1, 1, None),
        (1, 1, 1),
        (1, 1, None),
    ]
    assert in_use == [{"marker": 0.5}] * 2 and "marker" not in default_model().emphasis
    asked, judged = (json.loads(request.body["messages"][1]["content"]) for request in fake.requests)
    assert "500 USD" in asked["history"] and "700" not in asked["history"]  # that is said after the question
    assert judged == {"question": "What is the launch budget?", "expected": "500 USD", "answer": "500 dollars"}


def test_a_judge_that_gives_no_verdict_stops_the_run():
    with FakeLlm("**No**, it differs") as fake:
        llm, context, question = Llm(fake.url, "m", None), pack([CAR], 100), Question("Who?", answer="Ann")
        assert not is_answered(llm, context, question)
        fake.reply = "Nothing to say"
        with pytest.raises(LlmError, match="yes or no"):
            is_answered(llm, context, question)
