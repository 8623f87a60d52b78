"""A message as clauses, each marked with how it is meant."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memroute.facts.claims import cues
from memroute.text.tokens import normalise, split_sentences

MOST_CHARACTERS = 1500
_MOST_CLAUSES = 24
_LONGEST_CLAUSE = 240
_BREAK = re.compile(
    r"""
    ,(?!\d{3}\b)(?!\ 20\d\d)\s* | [;()!。…~—–]+\s* | \ -+\  | \.+$ | [\U0001F300-\U0001FAFF☀-➿]+ | \[[^\]]{1,6}\]
    | :(?!//|\d)(?!\ ?[^\s,一-鿿]+(?:\ [^\s,]+){0,2}[.!]?(?:,|$))(?![一-鿿]{2,5}(?:[,。]|$))\s*
    | \ (?:but|so|because|cause|bc|since(?=\ (?:the|we|i|it)\b)|which
    |and(?!\ (?:the\ )?[A-Za-z]+(?:\ [A-Za-z]+)?(?:$|[,.!])|\ [A-Z]\w+\ are))\ (?!now$)
    | \ (?=if\ (?:any(?:one|body)|someone|you|u|ur)\b) | \ for\ (?=any(?:one|body)\ )
    | (?<=[一-鿿])\ +(?=[一-鿿]) | 但是|不过|所以|因为
    """,
    re.VERBOSE,
)
_SO_VERY = re.compile(r"(?:\b(?:is|are|was|were|be|been|looks?|feels?|felt|sounds?|you|thanks)|'[sm]|'re) so ")
_TAG_QUESTION_BYTES = 13


class Clause(NamedTuple):
    text: str
    span: tuple[int, int]  # of its sentence
    asserted: bool
    hedged: bool
    past: bool
    changes: bool = False  # it has a word of change
    follows: bool = False  # it is the "so ..." of a reason


def read_clauses(text: str) -> list[Clause]:
    clauses: list[Clause] = []
    end = 0
    for sentence in split_sentences(text[:MOST_CHARACTERS]):
        start = text.index(sentence, end)
        end = start + len(sentence)
        if end == MOST_CHARACTERS < len(text) or len(clauses) >= _MOST_CLAUSES:
            break  # the rest of a cut sentence might make it a question
        clauses += _sentence_clauses(normalise(sentence), (start, end))
    return clauses[:_MOST_CLAUSES]


def _sentence_clauses(sentence: str, span: tuple[int, int]) -> Iterator[Clause]:
    parts = [stripped for part in _BREAK.split(sentence) if (stripped := part.strip())][:_MOST_CLAUSES]
    if not parts:
        return
    asks = "?" in sentence or bool(cues.QUESTION(parts[-1]))
    # "It's Friday, right?" asks it all, and "moved to Friday, can you make it?" only the end.
    unreal = asks and len(parts[-1].encode()) <= _TAG_QUESTION_BYTES
    is_apart = len(parts) > 1 and bool(cues.QUESTION(parts[-1]))  # the question is worded as one on its own
    hedged, past = bool(cues.HEDGE(sentence)), False
    for part in parts:
        changes = bool(cues.CHANGE(part))
        question = "?" in part or bool(cues.QUESTION(part)) or (asks and not changes and not is_apart)
        memory = cues.PAST(part)
        past = bool(memory and not (changes and memory.start() > 0)) or (past and not changes)
        if (doubt := cues.UNREAL(part)) and doubt[0] in ("if", "in case", "unless") and doubt.start() > 12:
            yield Clause(part[: doubt.start()], span, not (unreal or question), True, past)
            part = part[doubt.start() :]
        asserted = not (unreal or doubt or question or len(part) > _LONGEST_CLAUSE)
        unreal = unreal or (doubt is not None and not cues.WISH(doubt[0]))
        yield Clause(
            part[:_LONGEST_CLAUSE],
            span,
            asserted,
            hedged,
            past,
            changes,
            f" so {part}" in sentence and not _SO_VERY.search(sentence),
        )
