"""One token count and one measure of evidence recall, for every system."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from benchmarks.corpora import Message, Question

_BYTES_A_TOKEN = 4
_GRAMMAR = frozenset(
    re.findall(r"\w+", "a an the of to in on at by for and or is was s i my he his she her they their")
)


class Context(NamedTuple):
    text: str
    shown: Mapping[str, str]  # by message id, what the text shows of that message


class Score(NamedTuple):
    recall: float
    whole: float  # the same, with no credit for an excerpt
    tokens: int


def count_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower())) - _GRAMMAR


def line_of(message: Message) -> str:
    return f"{message.speaker}: {' '.join(message.text.split())}"


def pack(ranked: Iterable[Message], budget: int) -> Context:
    """A peer's context: whole messages, best first, passing over any that does not fit. Each date is paid for once."""
    room, days, shown = budget * _BYTES_A_TOKEN + 1, dict[str, list[str]](), {}
    for message in ranked:
        day, line = message.at.date().isoformat(), line_of(message)
        size = len(line.encode()) + 1 + (0 if day in days else len(day) + 1)
        if size <= room:
            room -= size
            days.setdefault(day, []).append(line)
            shown[message.id] = message.text
    return Context("\n".join(line for day in sorted(days) for line in (day, *days[day])), shown)


def score(context: Context, question: Question, budget: int) -> Score:
    tokens = count_tokens(context.text)
    if tokens > budget:
        raise ValueError(f"a context of {tokens} tokens is over its budget of {budget}")
    on_the_page, answer = words(context.text), words(question.answer)
    found = whole = 0
    for message in question.evidence:
        if message.id in context.shown:
            said, kept = words(message.text), words(context.shown[message.id]) & on_the_page
            whole += said <= kept
            # An excerpt must keep all that the message has of the answer, or else most of the message.
            found += said & answer <= kept if said & answer else 2 * len(said & kept) >= len(said)
    return Score(found / len(question.evidence), whole / len(question.evidence), tokens)


def summarise(scores: Sequence[Score]) -> dict[str, float]:
    """A miss is a question with none of its evidence in the context."""
    return {
        "questions": len(scores),
        "recall": round(fmean(each.recall for each in scores), 3),
        "recall, whole messages only": round(fmean(each.whole for each in scores), 3),
        "misses": sum(not each.recall for each in scores),
        "tokens used": round(fmean(each.tokens for each in scores)),
    }
