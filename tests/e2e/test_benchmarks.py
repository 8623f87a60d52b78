"""The benchmarks' readers and scorer, on tiny files in the published layouts."""

import gzip
import json
from datetime import UTC, datetime
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import irc
from benchmarks.corpora import Message, Question, read_locomo, read_longmemeval
from benchmarks.scoring import Context, count_tokens, pack, score, summarise
from benchmarks.system import Memroute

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


@pytest.fixture
def conversation(tmp_path):
    (tmp_path / "locomo10.json").write_text(json.dumps([LOCOMO]))
    [history] = read_locomo(tmp_path)
    return history


def test_locomo_keeps_the_questions_that_its_turns_answer(conversation):
    assert [message.text for message in conversation.messages] == [PET.text, "Look (photo: a red canoe)"]
    assert [(each.answer, [message.id for message in each.evidence]) for each in conversation.questions] == [
        ("Biscuit", ["D2:1"]),
        ("2023", ["D2:1", "D10:1"]),
    ]


@pytest.mark.parametrize(
    ("name", "encode"), [("longmemeval_s_cleaned.json", bytes), ("longmemeval.json.gz", gzip.compress)]
)
def test_longmemeval_is_read_in_order_of_time_without_its_abstentions(tmp_path, name, encode):
    (tmp_path / "longmemeval_oracle.json").write_text("[]")
    (tmp_path / name).write_bytes(encode(json.dumps([haystack("a"), haystack("a_abs")]).encode()))

    [(messages, [question])] = read_longmemeval(tmp_path)

    assert [message.text for message in messages] == [CAR.text, PET.text, "Lovely"]
    assert question.evidence == (messages[1],)


def test_irc_skips_notices_and_runs_on_past_a_twelve_hour_clock(tmp_path):
    (logs := tmp_path / "data" / "train").mkdir(parents=True)
    (logs / "a.ascii.txt").write_text("[12:59] <ann> hi\n=== bo has joined #ubuntu\n[01:01] <bo> ann: hello\n")

    first, second, again = islice(irc.messages(tmp_path), 3)

    assert (second.speaker, second.text, (second.at - first.at).seconds) == ("bo", "ann: hello", 120)
    assert again.text == first.text and again.id != first.id


def test_a_missing_set_is_named(tmp_path):
    with pytest.raises(SystemExit, match="holds no locomo"):
        read_locomo(tmp_path)


def test_a_peer_passes_over_a_message_that_does_not_fit():
    assert pack([PET, CAR], 8) == Context("2023-05-08\nBo: My car broke down", {"2": CAR.text})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=30), st.integers(1, 3)), max_size=10), st.integers(0, 60))
def test_a_peer_keeps_to_the_budget(said, budget):
    ranked = [Message(str(n), 0, "张三", text, DAY.replace(day=day)) for n, (text, day) in enumerate(said)]

    assert count_tokens(pack(ranked, budget).text) <= budget


@pytest.mark.parametrize(
    ("text", "claimed", "recall", "whole"),
    [
        (PET.text, PET.text, 0.5, 0.5),
        ("The puppy is called Biscuit.", "The puppy is called Biscuit.", 0.5, 0),
        ("We had a long drive home.", "We had a long drive home.", 0, 0),
        ("Something else", PET.text, 0, 0),
    ],
)
def test_evidence_counts_only_if_the_text_shows_its_answer(text, claimed, recall, whole):
    scored = score(Context(text, {"1": claimed}), Question("?", answer="Biscuit", evidence=(PET, CAR)), 100)

    assert (scored.recall, scored.whole, summarise([scored])["misses"]) == (recall, whole, not recall)


def test_a_context_over_its_budget_stops_the_run():
    with pytest.raises(ValueError, match="over its budget"):
        score(pack([PET], 100), Question("?", evidence=(PET,)), 5)


def test_memroute_is_scored_on_what_it_routes(conversation, tmp_path):
    system, question = Memroute(tmp_path / "memory", embeddings=False), conversation.questions[0]
    system.add(conversation.messages)
    none, enough = system.contexts(question, [5, 100])
    system.close()

    assert (score(none, question, 5).recall, score(enough, question, 100).recall) == (0, 1)
