"""Finds who promised what and by when, and whether they later reported it done."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute import clock
from memroute.catchup.conversations import Passage, Transcript, rare_terms
from memroute.catchup.selection import MessageFilter, latest
from memroute.store import messages
from memroute.store.messages import StoredMessage, chronological
from memroute.text import speech_acts
from memroute.text.dates import moved, plain_dates, whole
from memroute.text.tokens import Trait, split_sentences, tokenize

_SHORT = 60  # bytes; a compacted message this short is always read, since "on it" has none of a promise's traits
_LATER_MESSAGES = 1000  # of one author
_BARE = 3  # words of substance, below which a promise needs the request that it answers
_END_OF = {
    "month": re.compile(r"(?i)\b(?:eom|end of (?:the )?month)\b"),
    "week": re.compile(r"(?i)\b(?:eow|end of (?:the )?week)\b"),
    "day": re.compile(r"(?i)\b(?:eod|end of (?:the )?day|after lunch)\b|下午|晚上|下班前|晚点|稍后"),
}
# "I will send Monday's notes" and "I'll write up what happened on Monday" name no deadline.
_BEFORE_A_DEADLINE = re.compile(r"(?i)(?:\b(?:by|on|before|until|due|for)(?: the)? |[^\x00-\x7f] ?|^)$")
_SELF_EVIDENT = re.compile(r"(?i)to(?:day|night|morrow)|this|next|[^\x00-\x7f]")


class Promise(NamedTuple):
    """A promise, with what it answers if it says little by itself, and the later report that it was kept."""

    passage: Passage
    request: Passage | None
    due: datetime | None  # the last day, at its start
    is_done: bool
    report: Passage | None


def find_promises(transcript: Transcript, found: Sequence[StoredMessage], zone: ZoneInfo) -> Iterator[Promise]:
    """The promises among these messages, in their order."""
    possible = [message for message in found if not message.assistant and _may_promise(message)]
    transcript.prepare(possible)
    since = min((message.at for message in possible), default=0)
    later: dict[str, list[StoredMessage]] = {}
    for message in possible:
        prose = transcript.prose(message)
        for sentence in split_sentences(prose) if speech_acts.may_promise(prose) else ():
            if not speech_acts.promises(sentence, has_date=True):
                continue
            due = _due(sentence, clock.to_datetime(message.at).astimezone(zone))
            if not speech_acts.promises(sentence, has_date=due is not None):
                continue
            passage = Passage(message, speech_acts.without_lead_in(sentence))
            is_bare = speech_acts.substance(passage.text) < _BARE
            request = _request(transcript, message) if is_bare else None
            if speech_acts.substance(passage.text) < 2 and request is None:
                continue  # nobody could tell what was promised
            if message.author not in later:
                theirs = MessageFilter(authors=frozenset([message.author]), since=since)
                later[message.author] = latest(transcript.reader, theirs, _LATER_MESSAGES)[::-1]
            report = _report(transcript, passage, request, later[message.author])
            yield Promise(passage, request, due, bool(report) or transcript.is_ticked(message), report)


def _may_promise(message: StoredMessage) -> bool:
    if message.text is not None:
        return speech_acts.may_promise(message.text.decode())
    return bool(message.traits & (Trait.FIRST_PERSON | Trait.TIME).value) or message.size < _SHORT


def _due(sentence: str, said: datetime) -> datetime | None:
    """The start of the last day of the deadline that a sentence names, if any."""
    now = said.replace(tzinfo=None)
    span = None
    for date in plain_dates(sentence, now):
        is_deadline = _BEFORE_A_DEADLINE.search(sentence[: date.start]) or _SELF_EVIDENT.match(sentence, date.start)
        if date.spans and is_deadline and not sentence.startswith(("'s", "’s", "的"), date.end):
            ahead = (moved(each, 1) if each.cycle and each.end <= now else each for each in date.spans)
            span = min((each for each in ahead if each.end > now), default=span)
    span = span or next((whole(unit, now) for unit, words in _END_OF.items() if words.search(sentence)), None)
    return span and whole("day", span.end - timedelta.resolution).start.replace(tzinfo=said.tzinfo)


def _request(transcript: Transcript, promise: StoredMessage) -> Passage | None:
    """The message before a promise, if it says what is to be done."""
    reader = transcript.reader
    for before in reader.visible(messages.by_key(reader.connection, [promise.previous])):
        transcript.prepare([before])
        text = speech_acts.without_lead_in(transcript.prose(before)).partition("\n")[0]
        is_own = before.author == promise.author
        is_request = is_own or speech_acts.reports_trouble(text) or speech_acts.requests(text)
        if is_request and before.topic == promise.topic and not before.assistant and speech_acts.substance(text) >= 2:
            return Passage(before, text)
    return None


def _report(
    transcript: Transcript, promise: Passage, request: Passage | None, theirs: Sequence[StoredMessage]
) -> Passage | None:
    """The author's first later "done" that names the task, or that says nothing else and is in its conversation."""
    made = promise.message
    task = _task_terms(promise.text) | (rare_terms(request.message) if request else set())
    for message in theirs:
        if chronological(message) <= chronological(made):
            continue
        shared = len(task.intersection(message.terms.split()))
        is_here = message.topic == made.topic
        if not (is_here or shared):
            continue
        transcript.prepare([message])
        for sentence in split_sentences(transcript.prose(message)):
            if speech_acts.reports_done(sentence):
                named = task & _task_terms(sentence)
                is_bare = speech_acts.substance(sentence) <= 2 and not rare_terms(message) - task
                if len(named) >= min(2, len(task) or 2) or (is_here and (named or is_bare)):
                    return Passage(message, sentence)
    return None


def _task_terms(sentence: str) -> set[str]:
    substance = Trait.SUBSTANCE.value
    return {
        token.terms[0]
        for token in tokenize(sentence)
        if token.traits & (substance | Trait.TIME.value) == substance and len(token.terms[0]) > 1
    }
