"""Finds the part of a line that gives a statement's value, so that the rest of the line is left alone."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

from memroute.facts.statements import claim_of
from memroute.router.prompt import one_line
from memroute.store.statements import Statement
from memroute.text.tokens import holds, split_sentences

Span = tuple[int, int]

_CLAUSE_END = regex.compile(r"[，；]|[,;] |(?= (?:and|but) )")
_SHORTEST_CLAUSE_BYTES = 16  # a shorter one is a lead-in, such as "by the way"
_SHORTEST_TELLING_BYTES = 3  # "4" turns up everywhere


def passages_of(text: str, statement: Statement, standing: Sequence[Statement]) -> list[Span]:
    """`text` is its message, an excerpt or a key point, and `standing` that message's statements which still hold."""
    quote, value = one_line(statement.quote.decode()), claim_of(statement).value
    kept = [claim_of(other).value for other in standing]
    spans = [(start, start + len(quote))] if (start := text.find(quote)) >= 0 else []
    for start, end in _sentences(text):
        sentence = text[start:end]
        if any(start < known_end and known_start < end for known_start, known_end in spans):
            continue
        if sentence.rstrip(" …") in quote:
            is_outdated = holds(sentence, value) or not holds(quote, value)
        else:
            is_taken = any(sentence in one_line(other.quote.decode()) for other in standing)
            is_outdated = is_telling(value) and holds(sentence, value) and not is_taken
        if is_outdated:
            spans.append((start, end))
    return [narrow for span in spans for narrow in _narrowed(text, span, value, kept)]


def passages_in(text: str, sentence: str, value: str) -> list[Span]:
    """Where this sentence of the text gives the value."""
    start = text.find(sentence)
    return _narrowed(text, (start, start + len(sentence)), value, [])


def repeats_of(text: str, value: str, later_values: Sequence[str]) -> list[Span]:
    """The sentences that give this value and none of those that took its place."""
    return [
        (start, end)
        for start, end in (_sentences(text) if is_telling(value) and holds(text, value) else ())
        if holds(text[start:end], value) and not any(holds(text[start:end], later) for later in later_values)
    ]


def is_telling(value: str) -> bool:
    return len(value.encode()) >= _SHORTEST_TELLING_BYTES


def _sentences(text: str) -> Iterator[Span]:
    end = 0
    for sentence in split_sentences(text):
        start = text.find(sentence, end)
        end = start + len(sentence)
        yield start, end


def _narrowed(text: str, span: Span, value: str, kept: Sequence[str]) -> list[Span]:
    """Only the clauses with the outdated value, if the others say anything: they may still be true."""
    cuts = sorted({*span, *(found.end() for found in _CLAUSE_END.finditer(text, *span))})
    outdated = [clause for clause in pairwise(cuts) if holds(text[slice(*clause)], value)]
    others = [text[slice(*clause)] for clause in pairwise(cuts) if clause not in outdated]
    say_more = any(
        len(other.encode()) >= _SHORTEST_CLAUSE_BYTES or holds(other, each) for other in others for each in ["", *kept]
    )
    return outdated if outdated and say_more else [span]
