"""The default key points, quoted unchanged: a conversation's question and outcome, then the densest other clauses."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import filterfalse, takewhile
from typing import NamedTuple

from memroute.compaction.clauses import ClauseTerms, kind_of, read_clause, split_clauses, worth
from memroute.text import speech_acts
from memroute.text.tokens import tokenize

GENERATOR = "extractive/2"
KINDS = ("decision", "fact", "number", "date", "commitment", "question")

# Sizes are in UTF-8 bytes, in which English and Chinese say about as much.
_LEAST_WORTH_PER_BYTE = 0.034
_POINT_OVERHEAD = 12  # added to each clause's size, so that one rare word does not outscore a statement
_USUAL_SHARE = 0.2
_SMALL_BLOCK = 200  # added to each block's size, since a fifth of two lines would not hold a whole statement
_LONE_LINE_THRESHOLD = 0.4
_CROWDING = 10.0  # how fast the threshold rises past the usual share

_SCRAP_CUES = frozenset({"name", "number", "second person", "question", "after question"})
_LONGEST_RUN = 240
_FRAGMENT_WORDS = 3
_QUESTION_WORDS = 3  # of substance, in an opening that is worth keeping for its own sake
_YES_OR_NO = re.compile(
    r"\W{0,3}(?:(?:yes|yeah|yep|yup|sure|ok|okay|correct|nope|nah|not yet)\b|no\b(?! \w)"
    r"|(?:是的|对的?|可以|行|好的?|能|有|没问题|不行|不是|不能|不可以|不用|没有|还没)[啊呀的]?(?!\w))",
    re.IGNORECASE,
)


class SourceMessage(NamedTuple):
    """A message, or one piece of it, from which key points are taken."""

    key: int
    speaker: str  # the display name
    text: str
    assistant: bool
    previous: int  # the key of the message that this one follows or answers, or 0
    is_pasted: bool = False  # code, a log or a link preview


class KeyPoint(NamedTuple):
    """One summary line of a block, with the messages that it cites."""

    text: str
    message: int  # the key of the message whose author is the speaker
    sources: tuple[int, ...]  # that message, then any other that the point needs
    kind: str  # one of KINDS


@dataclass(slots=True, eq=False)
class _Clause:
    """A clause being considered for a key point, with its position in the message and its score."""

    said: SourceMessage
    start: int
    end: int
    reading: ClauseTerms
    size: int
    worth: float = 0.0
    question: "_Clause | None" = None  # without which this answer would mean nothing
    kept: bool = False

    @property
    def text(self) -> str:
        return self.said.text[self.start : self.end]

    def with_question(self) -> list["_Clause"]:
        return [self.question, self] if self.question else [self]


def pick_keypoints(block: Sequence[SourceMessage]) -> list[KeyPoint]:
    """Return a block's key points in message order. Small talk gives none; a short, dense block may be kept whole."""
    clauses = weigh_clauses(block)
    for clause in _question_and_outcome(clauses):
        clause.kept = True
    _choose(clauses)
    return [_point(run) for run in _runs(clauses)]


def weigh_clauses(block: Sequence[SourceMessage]) -> list[_Clause]:
    """Split a block into clauses and score each."""
    names = {said.speaker for said in block}
    speakers = {term for name in names for token in tokenize(name) for term in token.terms}
    messages = {said.key: _read(said, speakers) for said in block}
    _link_answers(block, messages)
    _weigh(block, messages)
    return [clause for message in messages.values() for clause in message]


def _read(said: SourceMessage, speakers: set[str]) -> list[_Clause]:
    clauses = []
    for start, end in () if said.is_pasted else split_clauses(said.text):
        text = said.text[start:end]
        if speech_acts.is_noise(text) or speech_acts.is_machine_output(text):
            continue
        reading = read_clause(text, speakers)
        if said.assistant:
            reading.cues.add("assistant")
        elif "question" in reading.cues:
            reading.cues.add("open question")
        clauses.append(_Clause(said, start, end, reading, len(text.encode())))
    return clauses


def _link_answers(block: Sequence[SourceMessage], messages: dict[int, list[_Clause]]) -> None:
    for said in block:
        questions = [
            clause
            for clause in messages.get(said.previous, ())
            if "question" in clause.reading.cues and clause.said.speaker != said.speaker
        ]
        statements = [clause for clause in messages[said.key] if "question" not in clause.reading.cues]
        if not questions or not statements:
            continue
        for clause in statements:
            clause.reading.cues.add("after question")
        substantial = [clause for clause in statements if clause.reading.terms]
        verdicts = [clause for clause in statements[:2] if _YES_OR_NO.match(clause.text)]
        if not verdicts and not substantial:
            continue
        answer = (verdicts or substantial)[0]
        for question in questions:
            question.reading.cues.discard("open question")
        for clause in (answer, *substantial[:1]):
            clause.reading.cues.add("answer")
        if _is_fragment(answer):
            answer.question = next((clause for clause in reversed(questions) if clause.reading.terms), questions[-1])


def _is_fragment(answer: _Clause) -> bool:
    terms, cues = answer.reading
    return len(terms) <= _FRAGMENT_WORDS and ("first person" not in cues or bool(_YES_OR_NO.match(answer.text)))


def _weigh(block: Sequence[SourceMessage], messages: dict[int, list[_Clause]]) -> None:
    taken_up: dict[int, set[str]] = {}
    for said in block:
        taken_up.setdefault(said.previous, set()).update(*(clause.reading.terms for clause in messages[said.key]))
    said_before: set[str] = set()
    for said in block:
        for clause in messages[said.key]:
            if clause.question:  # the two make one statement
                asked = clause.question.reading
                cues = clause.reading.cues | (asked.cues & {"name", "number", "date", "decision"})
                clause.worth = worth(ClauseTerms(clause.reading.terms | asked.terms, cues), set(), set())
            else:
                clause.worth = worth(clause.reading, said_before, taken_up.get(said.key, set()))
            said_before |= clause.reading.terms


def _question_and_outcome(clauses: list[_Clause]) -> list[_Clause]:
    """If the block opens a conversation with a question or a problem: that, and the reply that best settles it."""
    if not clauses or clauses[0].said.previous or clauses[0].said.assistant:
        return []
    asker = clauses[0].said.speaker
    opening = list(takewhile(lambda clause: clause.said.speaker == asker, clauses))
    asking = [each for each in opening if speech_acts.asks(each.text) or speech_acts.reports_trouble(each.text)]
    if not asking:
        return []
    # "Any ideas?" leaves it to the sentence before to say what about.
    before = reversed(opening[: opening.index(asking[0])])
    is_vague = "second person" not in asking[0].reading.cues
    question = next((c for c in (*asking, *(before if is_vague else ())) if _substance(c) >= _QUESTION_WORDS), None)
    if question is None or question.size > _LONGEST_RUN:
        return []
    replies: list[_Clause] = []
    for clause in clauses[len(opening) :]:
        if clause.said.speaker != asker:
            is_answer = not (speech_acts.asks(clause.text) or speech_acts.shrugs(clause.text) or clause.said.assistant)
            replies += [clause] * (is_answer and _substance(clause) >= 1 and clause.size <= _LONGEST_RUN)
        elif replies and (speech_acts.thanks(clause.said.text) or speech_acts.reports_solved(clause.said.text)):
            return [question, max(replies[-2:], key=_substance)]
    return [question, *nlargest(1, replies[:2], key=_substance)]


def _substance(clause: _Clause) -> float:
    return speech_acts.substance(clause.text)


def _is_scrap(clause: _Clause) -> bool:
    """A word or two that mean nothing without their surroundings, such as a name or "try 0.99"."""
    return clause.question is None and len(clause.reading.terms) <= 2 and clause.reading.cues <= _SCRAP_CUES


def _density(clause: _Clause) -> float:
    return clause.worth / (sum(part.size for part in clause.with_question()) + _POINT_OVERHEAD)


def _choose(clauses: list[_Clause]) -> None:
    """Keep the clauses with the best score per byte. Past the block's usual share, the threshold rises with each."""
    size = sum(clause.size for clause in clauses)
    room = size + _SMALL_BLOCK
    # In a block of a line or two, the choice is between that line and nothing.
    threshold = _LEAST_WORTH_PER_BYTE * min(1.0, _LONE_LINE_THRESHOLD + size / _SMALL_BLOCK)
    used = sum(clause.size for clause in clauses if clause.kept)
    repeats = set()
    for clause in sorted(filterfalse(_is_scrap, clauses), key=_density, reverse=True):
        excess = max(0.0, used / room - _USUAL_SHARE)
        if _density(clause) < threshold * math.exp(_CROWDING * excess):
            break
        if (statement := (clause.said.speaker, clause.text, clause.question)) not in repeats:
            repeats.add(statement)
            for part in clause.with_question():
                used += 0 if part.kept else part.size
                part.kept = True


def _runs(clauses: list[_Clause]) -> Iterator[list[_Clause]]:
    """Group adjacent kept clauses into one point, so that "he is five" stays with the clause that says who he is."""
    run: list[_Clause] = []
    for clause in clauses:
        if run and not (clause.kept and _continues(run, clause)):
            yield run
            run = []
        if clause.kept:
            run.append(clause)
    if run:
        yield run


def _continues(run: list[_Clause], clause: _Clause) -> bool:
    return (
        clause.said is run[0].said
        and ("question" in clause.reading.cues) == ("question" in run[0].reading.cues)
        and sum(part.size for part in run) + clause.size <= _LONGEST_RUN
    )


def _point(run: list[_Clause]) -> KeyPoint:
    said = run[0].said
    questions = [clause.question.said.key for clause in run if clause.question]
    cues = {cue for clause in run for cue in clause.reading.cues}
    return KeyPoint(said.text[run[0].start : run[-1].end], said.key, (said.key, *questions), kind_of(cues))
