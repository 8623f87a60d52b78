"""One token count and one measure of evidence recall, for every system."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.corpora import Message, Question

_BYTES_A_TOKEN = 4
_RESAMPLES = 2000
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
    answered: bool | None = None  # whether an LLM answered rightly, if one was asked


def count_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)


def words(text: str) -> set[str]:
    """Each Chinese character counts as a word."""
    return set(re.findall(r"[\u4e00-\u9fff]|[^\W_\u4e00-\u9fff]+", text.lower())) - _GRAMMAR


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

    def credit(message: Message) -> tuple[bool, bool]:
        if message.id not in context.shown:
            return False, False
        said, kept = words(message.text), words(context.shown[message.id]) & on_the_page
        # An excerpt must keep all that the message has of the answer, or else most of the message.
        return said & answer <= kept if said & answer else 2 * len(said & kept) >= len(said), said <= kept

    found, whole = zip(*(max(map(credit, group)) for group in question.evidence), strict=True)
    return Score(fmean(found), fmean(whole), tokens)


def summarise(by_history: Collection[Sequence[Score]]) -> dict[str, float]:
    """Means over all questions, with their intervals. A miss is a question with none of its evidence in the context."""
    scores = [each for history in by_history for each in history]
    row: dict[str, float] = {"histories": len(by_history), "questions": len(scores)}
    for name in ("recall", "whole", "answered"):
        values = ([value for each in history if (value := getattr(each, name)) is not None] for history in by_history)
        if measured := list(filter(None, values)):
            figures = fmean(value for history in measured for value in history), *interval(measured)
            row |= {name + end: round(x, 3) for end, x in zip(("", " from", " to"), figures, strict=True)}
    misses, tokens = sum(not each.recall for each in scores), round(fmean(each.tokens for each in scores))
    return row | {"misses": misses, "tokens used": tokens}


def interval(by_history: Sequence[Sequence[float]]) -> tuple[float, float]:
    """A 95% bootstrap interval of the mean. It draws histories, and then questions within each one that it drew."""
    chance, histories, means = np.random.default_rng(0), [np.array(each, float) for each in by_history], []
    for _ in range(_RESAMPLES):
        drawn = (histories[n] for n in chance.integers(len(histories), size=len(histories)))
        means.append(np.concatenate([each[chance.integers(len(each), size=len(each))] for each in drawn]).mean())
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
