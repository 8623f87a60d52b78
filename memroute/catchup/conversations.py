"""Reads a topic's visible messages as a conversation: its title, what was asked, and how it ended."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from memroute.catchup.request import is_request
from memroute.clock import DAY, END, HOUR, MINUTE
from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.facts.resolve import resolve
from memroute.facts.viewer import Viewer
from memroute.models import ConversationState
from memroute.originals import Texts, pieces_in, prose_in
from memroute.router.read_context import ReadContext
from memroute.store import keypoints, messages, reactions, statements
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon, speech_acts
from memroute.text.parts import OWN
from memroute.text.people import alias_of, aliases_of
from memroute.text.tokens import Trait, split_sentences

_CHARACTERS_READ = 2000  # of one message
_MOST_READ, _FEWEST_READ = 80, 20  # messages of one long conversation
_READ_AT_ONCE = 1000  # messages; where the conversations have more together, fewer are read of each
_OPENING_MESSAGES = 4
_TITLE_WORDS, _QUESTION_WORDS, _LATER_QUESTION_WORDS = 2, 2, 3  # the least that each needs, by `speech_acts.substance`
_FOLLOWING, _FOLLOWING_FOR = 60, DAY  # how far a channel is read for an answer that fell into another topic
_NEXT_FEW, _NEXT_FOR = 3, 2 * HOUR  # the messages right after a question, which may answer it without sharing a word
_AT_ONCE, _BUSY = 15 * MINUTE, 15  # a channel is busy if so many messages follow at once
_REPLY_WORDS = 5  # of substance
_RARE = 0.55
_ADDRESS = re.compile(r"@?([^\s,:，：]{2,30})\s?[:,，：]\s*")
_CHECK_MARKS = ("✅", "✔", "☑", "white_check_mark", "heavy_check_mark")
_VERDICTS = ("👍", "👎", "👌", "🆗", "❌", "+1", "-1")
_GRATITUDE = ("🙏", "👍", "❤", "🎉", "+1")


class Passage(NamedTuple):
    """Some of one message's own words, unchanged and not yet masked."""

    message: StoredMessage
    text: str


class Transcript:
    """The texts, reactions and neighbours of visible messages, each read once and only when it is needed."""

    def __init__(self, reader: ReadContext, cold: ColdStore, faults: dict[str, str]) -> None:
        """If the cold store fails, key points stand in for the texts, and the cause is put in `faults`."""
        self._faults = faults
        self._stating: set[int] = set()  # messages that state a fact
        self._stand_ins: set[int] = set()  # messages whose key points are read in place of their text
        self._points: dict[int, list[Point]] = defaultdict(list)
        self.reader, self._texts = reader, Texts(reader.connection, cold, reader.visible)
        self._prose: dict[int, str] = {}
        self._reactions: dict[int, dict[str, int]] = {}
        self._prepared: set[int] = set()
        self._outdated: dict[int, list[str]] = defaultdict(list)  # by message, the sentences that no longer hold
        self._forgotten: dict[int, list[str]] = defaultdict(list)
        self._timelines: dict[int, list[StoredMessage]] = {}

    def prepare(self, found: Iterable[StoredMessage]) -> None:
        """Fetch in one go what reading these messages will need."""
        reader, new = self.reader, {m.key: m for m in found if m.key not in self._prepared}
        self._prepared |= new.keys()
        self._texts.expect(new.values())
        for point in keypoints.in_blocks(reader.connection, {m.block for m in new.values() if m.text is None}):
            if point.message in new:
                self._points[point.message].append(point)
        self._reactions |= reactions.counts(reader.connection, new, reader.scope.until)
        as_of = None if reader.scope.until == END else reader.scope.until
        viewer = Viewer(reader.connection, reader.masker, reader.scope, reader.checker.person, reader.at, as_of)
        stated = list(viewer.among(statements.of_messages(reader.connection, new)))
        self._stating.update(statement.message for statement in stated)
        facts = resolve(viewer, stated) if stated else {}
        for statement in stated:
            fact = facts[statement.key]
            if fact.status == "forgotten":
                self._forgotten[statement.message].append(statement.quote.decode())
            elif fact.status in ("superseded", "retracted", "expired") and not fact.claim.ends:
                self._outdated[statement.message].append(statement.quote.decode())

    def prose(self, message: StoredMessage) -> str:
        """The author's own words, without quotations, code and facts that were forgotten."""
        if message.key not in self._prose:
            text = self._own_words(message)
            for quote in self._forgotten.get(message.key, ()):
                text = text.replace(quote, "\n") if quote in text else ""
            self._prose[message.key] = text[:_CHARACTERS_READ].strip()
        return self._prose[message.key]

    def _own_words(self, message: StoredMessage) -> str:
        points = self._points.get(message.key, ())
        if any(point.corrected for point in points):
            self._stand_ins.add(message.key)
            return self._texts.prose(message)
        try:
            return prose_in(message, self._texts.of(message))
        except StorageError as error:
            self._faults["cold store"] = str(error)
        self._stand_ins.add(message.key)
        return "\n".join(point.text for point in points if point.origin == OWN and len(point.sources) == 1)

    def in_full(self, passage: Passage) -> str:
        """The passage, continued through any code or quotation that lies within its last sentence."""
        message = passage.message
        if not message.traits & Trait.MIXED.value or message.key in self._forgotten or message.key in self._stand_ins:
            return passage.text
        for origin, words in pieces_in(message, self._texts.of(message)):
            if origin == OWN and (start := words.find(passage.text)) >= 0:
                line = words[start : start + _CHARACTERS_READ].partition("\n")[0]
                last = split_sentences(line[max(0, len(passage.text) - 1) :])
                return line[: line.index(last[0], len(passage.text) - 1) + len(last[0])] if last else passage.text
        return passage.text

    def states_fact(self, message: StoredMessage) -> bool:
        """Whether a fact was read from it, such as a budget, an owner or a date."""
        return message.key in self._stating

    def is_outdated(self, passage: Passage) -> bool:
        """Whether it states a value that no longer holds."""
        quotes = self._outdated.get(passage.message.key, ())
        return any(quote[:40] in passage.text or passage.text[:40] in quote for quote in quotes)

    def has_reaction(self, message: StoredMessage, emoji: tuple[str, ...]) -> bool:
        """Whether anybody reacted with one of these."""
        return any(each.strip(":").startswith(emoji) for each in self._reactions.get(message.key, ()))

    def is_ticked(self, message: StoredMessage) -> bool:
        """Whether anybody marked it as dealt with."""
        return self.has_reaction(message, _CHECK_MARKS)

    def cache_timelines(self, found: Iterable[StoredMessage]) -> None:
        """Cache all of some channels' visible messages from some time until now, so that `after` needs no query."""
        timelines = defaultdict(list)
        for message in sorted(found, key=chronological):
            timelines[message.channel].append(message)
        self._timelines = dict(timelines)

    def after(self, message: StoredMessage) -> list[StoredMessage]:
        """The next visible messages of its channel, in any topic."""
        timeline = self._timelines.get(message.channel)
        if timeline and chronological(timeline[0]) <= chronological(message):
            start = bisect_right(timeline, chronological(message), key=chronological)
            following = timeline[start : start + _FOLLOWING]
        else:
            keys = messages.sizes_after(self.reader.connection, message.channel, chronological(message), _FOLLOWING)
            following = sorted(self.reader.visible(messages.by_key(self.reader.connection, keys)), key=chronological)
        return [each for each in following if each.at <= message.at + _FOLLOWING_FOR]

    def read(self, topics: Sequence[int], *, untitled: bool = False) -> list["Conversation"]:
        """These topics as conversations, in the same order. Those with no title are left out, unless `untitled`."""
        members = group_by_topic(self.reader.visible(messages.in_topics(self.reader.connection, topics)))
        limit = _FEWEST_READ if sum(map(len, members.values())) > _READ_AT_ONCE else _MOST_READ
        found = [Conversation(self, members[topic], limit) for topic in topics if topic in members]
        self.prepare(message for conversation in found for message in conversation.read)
        return [conversation for conversation in found if untitled or conversation.title]


def group_by_topic(found: Iterable[StoredMessage]) -> dict[int, list[StoredMessage]]:
    """Each topic's messages, oldest first."""
    members = defaultdict(list)
    for message in sorted(found, key=chronological):
        members[message.topic].append(message)
    return members


def rare_terms(message: StoredMessage) -> set[str]:
    """The terms that are rare enough to tie two messages to one subject."""
    return {term for term in message.terms.split() if len(term) > 1 and lexicon.rarity(term) >= _RARE}


@dataclass(eq=False)
class Conversation:
    """One topic, as far as the audience may see it. Each property is worked out when it is first used."""

    transcript: Transcript
    messages: list[StoredMessage]  # oldest first
    limit: int  # how many of them are read
    _bodies: dict[int, str] = field(default_factory=dict)

    @cached_property
    def read(self) -> list[StoredMessage]:
        """The messages whose text is looked at. A long conversation is judged by its start and its end."""
        half = self.limit // 2
        return self.messages[:half] + self.messages[half:][-half:]

    def body(self, message: StoredMessage) -> str:
        """Its own prose without the greeting, or the name of whom it addresses. Empty for noise."""
        if message.key not in self._bodies:
            text = self.transcript.prose(message)
            if (address := _ADDRESS.match(text)) and alias_of(address[1]) in self._names:
                text = text[address.end() :]
            is_empty = speech_acts.is_noise(text) or is_request(text)
            self._bodies[message.key] = "" if is_empty else speech_acts.without_lead_in(text)
        return self._bodies[message.key]

    @cached_property
    def _names(self) -> set[str]:
        return {alias for name in {message.name for message in self.messages} for alias in aliases_of(name)}

    def sentences(self, message: StoredMessage) -> list[str]:
        """The sentences of its body."""
        return split_sentences(self.body(message))

    @cached_property
    def title(self) -> Passage | None:
        """The first thing of substance that a person said, from that sentence to the end of its line."""
        for least in (_TITLE_WORDS, 1):
            for message in (each for each in self.read if not each.assistant):
                if passage := self._from_first_sentence(message, least):
                    return passage
        return None

    def _from_first_sentence(self, message: StoredMessage, least: float) -> Passage | None:
        body = self.body(message)
        for line in body.splitlines():
            if speech_acts.substance(line) >= least:
                start = next((line.index(s) for s in split_sentences(line) if speech_acts.substance(s)), 0)
                return Passage(message, speech_acts.without_lead_in(line[start:]).strip())
        return None

    def _question_in(self, message: StoredMessage) -> Passage | None:
        """Its first question. One that says little by itself, such as "Any ideas?", comes with what led up to it."""
        if message.assistant or speech_acts.substance(self.body(message)) < 1:
            return None
        asked = next(filter(speech_acts.asks, self.sentences(message)), None)
        if asked and speech_acts.substance(asked) > _LATER_QUESTION_WORDS:
            return Passage(message, speech_acts.without_lead_in(asked))
        return (self._from_first_sentence(message, 1) or Passage(message, asked)) if asked else None

    @cached_property
    def _opening(self) -> list[StoredMessage]:
        """What its first speaker said from the title on, before anyone else spoke."""
        opening: list[StoredMessage] = []
        for message in self.read[self.read.index(self.title.message) :][:_OPENING_MESSAGES] if self.title else ():
            if opening and message.author != opening[0].author:
                break
            opening.append(message)
        return opening

    @cached_property
    def question(self) -> Passage | None:
        """The question that it opens with, if it does."""
        return next(filter(None, map(self._question_in, self._opening)), None)

    @cached_property
    def request(self) -> StoredMessage | None:
        """The opening message that calls for an answer: a question, or a report of trouble."""
        if self.question:
            return self.question.message
        return next((each for each in self._opening if speech_acts.reports_trouble(self.body(each))), None)

    def _later(self, message: StoredMessage) -> list[StoredMessage]:
        return self.read[self.read.index(message) + 1 :]

    def _is_answer(self, message: StoredMessage, request: StoredMessage) -> bool:
        body = self.body(message)
        # A bot may reply to every message, and explains itself at length when it does not know.
        is_to_request = message.previous == request.key
        if message.assistant and (not is_to_request or any(map(speech_acts.shrugs, self.sentences(message)[:1]))):
            return False
        if not body:  # pasted code or a file answers too
            return bool(message.traits & Trait.MIXED.value)
        return not speech_acts.shrugs(body) and not all(map(speech_acts.asks, self.sentences(message)))

    @cached_property
    def answers(self) -> list[StoredMessage]:
        """What others said to the request, apart from questions back and shrugs."""
        if (request := self.request) is None:
            return []
        return [m for m in self._later(request) if m.author != request.author and self._is_answer(m, request)]

    @cached_property
    def closing(self) -> StoredMessage | None:
        """The asker's thanks or "that worked", unless they came back afterwards with more trouble."""
        if (request := self.request) is None:
            return None
        for message in reversed([each for each in self._later(request) if each.author == request.author]):
            body = self.body(message)
            was_answered = bool(self.answers) and chronological(self.answers[0]) < chronological(message)
            if speech_acts.reports_solved(body) or (was_answered and speech_acts.thanks(body)):
                return message
            if speech_acts.reports_trouble(body) or any(map(speech_acts.asks, self.sentences(message))):
                return None
        return None

    @cached_property
    def state(self) -> ConversationState | None:
        """Open, answered or resolved. None where nothing was asked, or it is not clear whether anyone answered."""
        if (request := self.request) is None:
            return None
        transcript = self.transcript
        if self.closing or any(map(transcript.is_ticked, (request, *self.answers))):
            return "resolved"
        if self.answers or transcript.has_reaction(request, _VERDICTS):
            return "answered"
        return "open" if self._is_unanswered(request) else None

    @cached_property
    def answer(self) -> Passage | None:
        """The reply that most likely settled the request."""
        end = chronological(self.closing or self.messages[-1])
        said = [each for each in self.answers if chronological(each) <= end and self.body(each)]
        if not said:
            return None

        def merit(place: int) -> float:
            message = said[place]
            is_liked = self.transcript.has_reaction(message, _CHECK_MARKS + _GRATITUDE)
            # Thanks follow the answer that helped. Without them, the first reply is the likeliest to be on the point.
            distance = len(said) - 1 - place if self.closing else 2 * place
            is_direct = self.request is not None and message.previous == self.request.key
            return min(speech_acts.substance(self.body(message)), 6) + 6 * is_liked + 2 * is_direct - 0.7 * distance

        best = said[max(range(len(said)), key=merit)]
        return self._from_first_sentence(best, 1) or Passage(best, self.body(best).partition("\n")[0])

    @cached_property
    def outcome(self) -> Passage | None:
        """How the request ended: the asker's own account if it says something, or else the answer."""
        body = self.body(self.closing) if self.closing else ""
        if self.closing and speech_acts.reports_solved(body) and (not self.answer or speech_acts.substance(body) > 6):
            return self._from_first_sentence(self.closing, 0)
        return self.answer

    @cached_property
    def further_questions(self) -> list[Passage]:
        """Later questions by a newcomer, or on a new subject. One topic often holds several people's problems."""
        found, authors, terms = [], set[str](), set[str]()
        for message in self.read:
            is_newcomer, subject = message.author not in authors, rare_terms(message)
            is_marked = message.traits & Trait.QUESTION.value
            is_new = is_newcomer or (is_marked and len(subject - terms) >= 2 and len(subject & terms) < 2)
            is_later = self.title and chronological(message) > chronological(self._opening[-1])
            if is_later and is_new and not self._is_addressed(message):
                asked = self._question_in(message)
                if asked is None and is_newcomer and speech_acts.reports_trouble(self.body(message)):
                    asked = self._from_first_sentence(message, 1)
                if asked and speech_acts.substance(asked.text) >= _LATER_QUESTION_WORDS:
                    found.append(asked)
            authors.add(message.author)
            terms |= subject
        return found

    def _is_addressed(self, message: StoredMessage) -> bool:
        """Whether it begins with somebody's name, as a reply does."""
        address = _ADDRESS.match(self.transcript.prose(message))
        if address is None or not address[1].isascii():
            return False
        word = address[1].lower()
        return alias_of(word) in self._names or (not address[0].startswith("@") and not lexicon.is_spelt_right(word))

    @cached_property
    def decisions(self) -> list[Passage]:
        """The sentences that announce a decision or a change, oldest first."""
        return [
            Passage(message, speech_acts.without_lead_in(sentence))
            for message in self.read
            if not message.assistant and speech_acts.may_decide(self.transcript.prose(message))
            for sentence in self.sentences(message)
            if speech_acts.decides(sentence) and speech_acts.substance(sentence) >= _TITLE_WORDS
        ]

    @cached_property
    def open_question(self) -> Passage | None:
        """A question that surely got no answer: the opening one, or one that the conversation ended on."""
        if self.state == "open":
            question = self.question
            is_clear = question and speech_acts.substance(question.text) >= _QUESTION_WORDS
            return question if question and is_clear and not self._is_addressed(question.message) else None
        for message in reversed(self.read[1:]):
            if message.author != self.read[-1].author or message in self._opening:
                break
            question = self._question_in(message)
            # In the middle of a conversation, most questions are only part of the back and forth.
            is_clear = question and speech_acts.substance(question.text) >= _LATER_QUESTION_WORDS
            if is_clear and self._asks_the_room(message):
                return question if self._is_unanswered(message) else None
        return None

    def _asks_the_room(self, message: StoredMessage) -> bool:
        return speech_acts.asks_anyone(self.body(message)) or self.transcript.prose(message).startswith("@")

    def _is_unanswered(self, asked: StoredMessage) -> bool:
        """Whether surely nobody answered. Topics are only a guess, so what might be a reply counts in any topic."""
        transcript = self.transcript
        if transcript.has_reaction(asked, _CHECK_MARKS + _VERDICTS):
            return False
        replies = (each for each in self.messages[self.messages.index(asked) :] if each.author != asked.author)
        if any(each not in self.read or not speech_acts.shrugs(self.body(each)) for each in replies):
            return False
        following = transcript.after(asked)
        transcript.prepare(following)
        others = [each for each in following if each.author != asked.author and each.topic != asked.topic]
        own = [each for each in following if each.author == asked.author]
        return not (
            any(mentions(transcript.prose(each), asked.name) for each in others)
            or any(map(self._shows_an_answer, own))
            or any(self._might_answer(asked, others))
        )

    def _shows_an_answer(self, own: StoredMessage) -> bool:
        """Whether the asker thanks someone, or has solved it."""
        text = self.transcript.prose(own)
        return speech_acts.thanks(text) or speech_acts.reports_solved(text)

    def _might_answer(self, asked: StoredMessage, others: Sequence[StoredMessage]) -> Iterator[bool]:
        subject, transcript = rare_terms(asked), self.transcript
        is_busy = len(others) >= _BUSY and others[_BUSY - 1].at - asked.at < _AT_ONCE
        # In a busy channel, the next lines mostly go on with older conversations.
        near = [m for m in others[:_NEXT_FEW] if m.at - asked.at < _NEXT_FOR and (m.topic > asked.key or not is_busy)]
        elsewhere = messages.placed_by_platform(transcript.reader.connection, [message.key for message in near])
        for message in others:
            shared, is_near = len(subject & rare_terms(message)), message in near and message.key not in elsewhere
            text = transcript.prose(message) if shared >= 2 or is_near else ""
            if text and not any(map(speech_acts.asks, split_sentences(text))):
                # A reply depends on its question, and so says little by itself.
                most = _REPLY_WORDS if message.at - asked.at < _AT_ONCE else _REPLY_WORDS / 2
                leans = speech_acts.substance(text) <= most or speech_acts.leans_on_question(text)
                yield shared > 0 or (leans and not (is_busy and _ADDRESS.match(text)))


def mentions(text: str, name: str) -> bool:
    """Whether the text names the person. A name that is also a word needs an @, a colon or a capital."""
    lower = text.casefold()
    for alias in {name.casefold(), *aliases_of(name)} - {""}:
        if alias not in lower:
            continue
        if not alias.isascii():
            return True
        word = re.escape(alias)
        if lexicon.rarity(lexicon.stem(alias)) >= _RARE and alias not in lexicon.FUNCTION_WORDS:
            pattern = rf"(?i:(?<![a-z0-9]){word}(?![a-z0-9]))"
        else:
            pattern = rf"(?i:@{word}\b|^{word}\s?[:,])|(?<=[a-z,] ){re.escape(alias.title())}\b"
        if re.search(pattern, text):
            return True
    return False
