"""Chooses the one to three quotes with which the bot answers when it has no LLM.

The router ranks the messages. A prompt for an LLM can afford lines that may help, but a person reads every quote, so
only the few that are likely to be the answer are kept. A note is a message that the speaker told the bot in this DM.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex

from memroute import clock
from memroute.api.facts import own_identities
from memroute.bot import intents
from memroute.bot.intents import (
    CORRECTION,
    NO_SUBJECT,
    Intent,
    clauses_of,
    intent_of,
    others_in,
    subject_of,
    telling_part,
)
from memroute.bot.pending_replies import PendingReply
from memroute.bot.quotes import LONGEST_QUOTE, Quote, cut_around, quote_of
from memroute.errors import StorageError
from memroute.models import ContextRequest
from memroute.originals import Texts, pieces_in, prose_in
from memroute.router.conversation import find_conversation, find_followed
from memroute.router.name_resolution import narrowed_to_channel
from memroute.router.packing import Packer
from memroute.router.prompt import Prompt
from memroute.router.query import Query
from memroute.router.question import following, read_question
from memroute.router.ranking import Ranking, rank
from memroute.router.stale_marks import StaleMarker
from memroute.services import Services
from memroute.store import Connection, channels, messages, state
from memroute.store.messages import StoredMessage, chronological
from memroute.text import languages, lexicon
from memroute.text.analysis import analyse
from memroute.text.tokens import UNSPACED, Token, Trait, split_sentences, tokenize

MOST_QUOTES = 3
_MOST_GUESSES = 2
_BUDGET = 1500  # tokens; it sets how many candidates are ranked
_LOOK_BACK, _FRESH = 100, 30  # the latest messages that are read, and those that are always ranked
_CONSIDERED = 8  # of the best ranked messages
_LIKELY, _SURE = 0.09, 0.3  # the router's probability from which a message is quoted, and quoted without a caveat
_AS_GOOD, _GOES_ON = 0.7, 0.52  # see `_share_needed`
_NEAR_SUBJECT, _SAME_SUBJECT = 0.15, 0.35  # the same two, for the probability that a note has the question's subject
_NEED, _NEED_ABOUT_SELF = 0.85, 0.3  # where no word matches, how likely it must be that the question needs the history
_SURE_FIT = 1.5  # see `_fit`
_SOME_WORDS, _MOST_WORDS = 0.3, 0.75  # shares of the question's words that a note holds
_CLOSE, _RELATED = 2.7, 1.5  # closeness in meaning, in standard deviations above chance
_MENTION = regex.compile(r"@[^\n]{1,80}")


class Reading(NamedTuple):
    """A message to the bot without the mention that opens it, and what it is for."""

    words: str
    intent: Intent


def mention_in(text: str, words: str) -> str:
    """The mention of the bot that an adapter removed from one end of `text` to leave `words`. Empty if none."""
    rest = text.strip().removeprefix(words).removesuffix(words).strip()
    return rest if words in text and _MENTION.fullmatch(rest) else ""


def read_request(services: Services, request: PendingReply, text: str) -> Reading:
    """Work out what a message is for. Only the writer's own words count, and not what they forward or quote."""
    own = text
    with services.database.read() as connection:
        message = messages.by_id(connection, channels.key_of(connection, request.channel), [request.id]).get(request.id)
    if message and message.text == text.encode():
        own = " ".join(piece.text for piece in pieces_in(message, text) if piece.origin.kind == "own")
    return Reading(text.replace(request.mention, "", 1).strip(), intent_of(own.replace(request.mention, "", 1)))


def quotes_for(services: Services, request: PendingReply, words: str, intent: Intent) -> list[Quote]:
    """The quotes that answer a message, the current value first. There are none unless it asks for something."""
    if intent in ("resume", "me"):
        return latest_statements(services, request, MOST_QUOTES)
    if intent != "question":
        return []
    with services.database.read() as connection:
        fresh = messages.latest(connection, channels.key_of(connection, request.channel), clock.END, _FRESH)
    services.embedding_worker.hurry([m.key for m in fresh if not m.assistant and m.id != request.id], words)
    with services.priorities.answering.occupied(), services.database.read() as connection:
        answers = [_Search(services, connection, request, part).answer(part) for part in _questions_in(words)]
        found = [quote for quotes in answers for quote in quotes[: MOST_QUOTES // len(answers)]]
        return list(dict.fromkeys(found))[:MOST_QUOTES]


def latest_statements(services: Services, request: PendingReply, most: int) -> list[Quote]:
    """The last things that the speaker told, newest first."""
    with services.database.read() as connection:
        search = _Search(services, connection, request, "")
        return search.quotes(search.own[:most], search.query(""))[:most]


def with_newer_values(services: Services, request: PendingReply, keys: Collection[int]) -> list[Quote]:
    """Quotes of these messages, marked where they no longer hold, and of the messages that replace them."""
    with services.database.read() as connection:
        search = _Search(services, connection, request, "")
        return search.quotes(search.visible(keys), search.query(""))


def _questions_in(words: str) -> list[str]:
    """The separate questions in a message, or the whole message if it asks one thing."""
    clauses = [clause for sentence in split_sentences(words)[-MOST_QUOTES:] for clause in clauses_of(sentence)]
    asking = [clause for clause in clauses if _is_whole_question(clause)]
    return asking if 1 < len(asking) <= MOST_QUOTES else [words]


def _is_whole_question(clause: str) -> bool:
    """Whether it can be looked up without the clause before it, unlike "and where?" or "who fixed it?"."""
    traits = analyse(clause).traits
    return bool(intents.ASKS.search(clause) and traits & Trait.FIRST_PERSON) and intent_of(clause) == "question"


class _Match(NamedTuple):
    """A message that may answer the question."""

    message: StoredMessage
    is_sure: bool = True
    is_note: bool = False


class _Search:
    """One reading of the memory, for one message to the bot."""

    def __init__(self, services: Services, connection: Connection, request: PendingReply, question: str) -> None:
        """A password is shown only if `question` asks for it."""
        self._services, self._request, self._router = services, request, services.router
        self._now = state.read(connection)
        asked = ContextRequest(channel=request.channel, speaker=request.speaker, text=question)
        self._reader = self._router.read_context(connection, self._now, asked)
        self._texts = Texts(connection, services.cold, self._reader.visible)

    @cached_property
    def own(self) -> list[StoredMessage]:
        """What the speaker has told, newest first. A DM includes their linked identities."""
        connection, request = self._reader.connection, self._request
        person = own_identities(self._services, connection, request.channel, request.speaker) or [request.speaker]
        said = [m for identity in person for m in messages.latest_by(connection, identity, clock.END, _LOOK_BACK)]
        said = self._reader.visible(sorted(said, key=chronological, reverse=True)[:_LOOK_BACK])
        self._texts.expect(said)
        return [m for m in said if not m.assistant and m.id != request.id and telling_part(self._prose(m))]

    def visible(self, keys: Collection[int]) -> list[StoredMessage]:
        return self._reader.visible(messages.by_key(self._reader.connection, keys))

    def query(self, text: str) -> Query:
        """The text as the router would look for it."""
        return self._router.query(self._reader, self._now, read_question(text, self._reader.at, self._router.zone))

    def answer(self, text: str) -> list[Quote]:
        """The quotes that answer one question."""
        self._reader, text = narrowed_to_channel(self._reader, text)
        query = self.query(text)
        question, subject = query.question, intents.subject_asked(split_sentences(text)[-1])
        found = self._about_speaker(subject, text)
        if not (found and found[0].is_sure):
            found = self._likeliest(self._rank(query), query, subject) or found
        is_settled = found and found[0].is_sure and found[0].is_note
        if not is_settled and self._follows_up(query):
            conversation = find_conversation(self._reader, question, self._asked_text)
            earlier, anchor = find_followed(self._reader, conversation, self._router.zone)
            if earlier:
                both = self._router.query(self._reader, self._now, following(question, earlier))
                found = self._likeliest(self._rank(both, anchor), query, subject)
        quotes = self.quotes(self._with_follow_ups([match.message for match in found]), query)
        return [quote._replace(is_sure=found[0].is_sure) for quote in quotes]

    def _follows_up(self, query: Query) -> bool:
        question = query.question
        is_dependent = question.points_back or not question.is_searchable
        return question.may_follow_up and is_dependent and not (query.names or query.listed)

    def _about_speaker(self, subject: str, question: str) -> list[_Match]:
        """The speaker's statements on a subject: "I'm a nurse" for "What's my job?", though they share no word."""
        if subject == NO_SUBJECT or (subject != "pet" and others_in(question)):
            return []
        found = []
        for message in self.own:
            sentences = split_sentences(telling_part(self._prose(message)))
            clauses = {each for sentence in sentences for each in (sentence, *clauses_of(sentence))}
            about = (each for each in clauses if subject == "pet" or not _is_of_another(each, subject))
            chance = max((intents.subjects_of(clause)[subject] for clause in about), default=0)
            if chance >= _NEAR_SUBJECT and not self._is_about_another(message, question, NO_SUBJECT):
                found.append(_Match(message, chance >= _SAME_SUBJECT, is_note=True))
        return ([match for match in found if match.is_sure] or found[:1])[:MOST_QUOTES]

    def _is_about_another(self, message: StoredMessage, question: str, subject: str) -> bool:
        """Whether the question is about the speaker or their dog, say, and the message about their sister or cat."""
        asked, told = others_in(question), others_in(self._prose(message), pets=subject != "diet")
        if intents.continues(self._prose(message)) and message in self._notes[1:]:
            told = told or others_in(self._prose(self._notes[self._notes.index(message) - 1]))
        return bool(told) and (asked.isdisjoint(told) if asked else subject not in (NO_SUBJECT, "pet"))

    def _prose(self, message: StoredMessage) -> str:
        if self._texts.correction(message) is not None:
            return self._texts.prose(message)
        return prose_in(message, self._text(message))

    def _text(self, message: StoredMessage) -> str:
        """Its text or its correction. Empty if its cold segment cannot be read, so that others can still answer."""
        if (points := self._texts.correction(message)) is not None:
            return "\n".join(point.text for point in points)
        try:
            return self._texts.of(message)
        except StorageError as error:
            self._router.faults["cold store"] = str(error)
            return ""

    def _rank(self, query: Query, anchor: StoredMessage | None = None) -> Ranking | None:
        if not query.question.is_searchable:
            return None
        # The index learns of a vector some seconds after the store, so the newest messages are ranked in any case.
        also = [*self._notes, *self._latest[:_FRESH]]
        return rank(self._reader, query, _BUDGET, self._talk_with_bot, anchor, also=also)

    def _is_note(self, message: StoredMessage) -> bool:
        """Whether the speaker told it to the bot in this DM."""
        reader = self._reader
        return self._request.direct and message.channel in reader.here and message.author in reader.speaker

    @cached_property
    def _notes(self) -> list[StoredMessage]:
        """The speaker's latest notes, oldest first."""
        return list(filter(self._is_note, reversed(self.own)))

    @cached_property
    def _latest(self) -> list[StoredMessage]:
        reader = self._reader
        return reader.visible(messages.latest(reader.connection, reader.channel or 0, clock.END, _LOOK_BACK))

    @cached_property
    def _asked_text(self) -> str:
        return next((self._text(message) for message in self._latest if message.id == self._request.id), "")

    @cached_property
    def _talk_with_bot(self) -> set[int]:
        """Earlier questions to the bot and its answers, which would match a question better than what answers it."""
        answered = {message.previous for message in self._latest if message.assistant}
        return {
            m.key
            for m in self._latest
            if m.assistant
            or m.id == self._request.id
            or ((self._request.direct or m.key in answered) and not telling_part(self._text(m)))
        }

    def _likeliest(self, ranking: Ranking | None, query: Query, subject: str) -> list[_Match]:
        """The best ranked messages that are worth quoting.

        `query` is the question alone. For a follow-up, the ranking also used the message before it.
        """
        if ranking is None:
            return []
        chances, found = ranking.probabilities, list[tuple[float, _Match]]()
        for position in (-chances).argsort()[:_CONSIDERED].tolist():
            message, chance = ranking.messages[position], float(chances[position])
            if message.assistant or not telling_part(self._text(message)):
                continue
            if not self._is_note(message):
                # If a message opens with a question, the rest only explains that question.
                opens_asking = intents.intent_of_sentence(split_sentences(self._text(message))[0]) == "question"
                if ranking.need * chance >= _LIKELY and not opens_asking:
                    found.append((chance, _Match(message, ranking.need * chance >= _SURE)))
            elif not self._is_about_another(message, query.question.text, subject):
                fit = self._fit(message, ranking, query)
                if fit >= 1:
                    found.append((chance * fit / _SURE_FIT, _Match(message, fit >= _SURE_FIT, is_note=True)))
        found.sort(key=lambda row: -row[0])
        best = [match for chance, match in found if chance >= found[0][0] * _share_needed(match, found[0][1], query)]
        best = [match for match in best if match.is_sure or not (best[0].is_sure and match.is_note)][:MOST_QUOTES]
        best = best if best and best[0].is_sure else best[:_MOST_GUESSES]
        if all(match.is_note for match in best):  # of equal answers, the later one holds
            best.sort(key=lambda match: (match.is_sure, chronological(match.message)), reverse=True)
        return best

    def _fit(self, message: StoredMessage, ranking: Ranking, query: Query) -> float:
        """How well a note answers the question. From 1 it is worth showing, and from `_SURE_FIT` without a caveat.

        The router's probabilities compare candidates, so the best of a few unrelated notes would look likely.
        """
        question = query.question
        words = [token for token in tokenize(question.text) if token.traits & Trait.SUBSTANCE.value]
        is_follow_up = ranking.features is not None and ranking.features.query is not query
        if not words:
            return _SURE_FIT * is_follow_up
        text = languages.simplify(self._text(message))
        weights = [lexicon.rarity(word.terms[0]) * question.emphasis.get(word.terms[0], 1) + 0.05 for word in words]
        held = [_share_held(word, message, text, query) for word in words]
        share, closeness = float(np.average(held, weights=weights)), _closeness(query, message, ranking)
        if closeness is None:
            return max(1 + share - _SOME_WORDS, 0) + 0.2 * (share > _MOST_WORDS) if share else is_follow_up
        # "What is the capital of France?" is close in meaning to "I live in Paris".
        if not share and ranking.need < (_NEED_ABOUT_SELF if question.traits & Trait.FIRST_PERSON else _NEED):
            return 0
        fit = closeness / _CLOSE + share + 0.3 * is_follow_up
        if 0 < share < _MOST_WORDS and fit < 2 * _SURE_FIT:
            # "My favourite colour" shares words with "my favourite food", but nothing in it means "food".
            rest = self.query(" ".join(word.text for word, part in zip(words, held, strict=True) if part < 1))
            if (_closeness(rest, message, ranking) or 0) < _RELATED:
                return min(fit, _SURE_FIT - 0.1)
        return fit

    def _with_follow_ups(self, found: Sequence[StoredMessage]) -> list[StoredMessage]:
        """Add what followed each note: a correction ("no wait, Friday") before it, and more ("she's 7") after it."""
        ordered: list[StoredMessage] = []
        for message in found:
            chain = [message]
            for later in self._notes[self._notes.index(message) + 1 :] if message in self._notes else ():
                text = self._text(later)
                if subject_of(text) == CORRECTION and not self._corrects_another(later, message):
                    chain.insert(0, later)
                elif intents.continues(text):
                    chain.append(later)
                else:
                    break
            ordered += chain
        return list(dict.fromkeys(ordered))

    def _corrects_another(self, correction: StoredMessage, note: StoredMessage) -> bool:
        """Whether it has more words in common with an earlier note than with this one."""
        terms = set(correction.terms.split())
        shared = [len(terms.intersection(each.terms.split())) for each in self._notes[: self._notes.index(note) + 1]]
        return shared[-1] < max(shared)

    def quotes(self, found: Sequence[StoredMessage], query: Query) -> list[Quote]:
        """These messages, masked and cut around the answer. A value that has changed comes after the current one."""
        reader, router = self._reader, self._router
        prompt = Prompt(10 * _BUDGET, self._request.channel, router.checker, router.zone, None, reader.masker)
        packer = Packer(reader, router.cold, query, prompt, _BUDGET)
        for message in found:
            packer.add_message(message, LONGEST_QUOTE, None)
        StaleMarker(reader, prompt, router.zone, packer.prose_of).update(self._request.speaker, 0)
        quotes: dict[str, Quote] = {}
        for line in sorted(prompt.lines, key=lambda line: bool(line.mark)):
            if line.kind != "card" and (text := cut_around(telling_part(line.text), query.weights.keys())):
                quote = quote_of(self._services, line.message, text, line.origin)
                is_outdated = bool(line.mark) and not line.mark.startswith("partly")
                quotes.setdefault(text.casefold(), quote._replace(superseded=is_outdated))
        return list(quotes.values())


def _is_of_another(clause: str, subject: str) -> bool:
    """Whether it speaks of somebody else than its writer. A cat in a note on allergies is only the cause."""
    return bool(others_in(clause, pets=subject != "diet")) or intents.continues(clause)


def _share_held(word: Token, message: StoredMessage, text: str, query: Query) -> float:
    """1 if the message holds this word of the question, and 0 if not. Part of a Chinese word counts in part."""
    term = word.terms[0]
    if any(f" {form} " in message.terms for form in (term, *query.synonyms.get(term, ()))):
        return 1
    if others_in(word.text) & others_in(text):  # "boss" and "manager"
        return 1
    characters = set(word.lower) - lexicon.FUNCTION_WORDS if UNSPACED.match(word.text) else set()
    return (sum(character in text for character in characters) / len(characters)) ** 2 if characters else 0


def _closeness(query: Query, message: StoredMessage, ranking: Ranking) -> float | None:
    """How close the message is in meaning, in standard deviations above chance. None without an embedding model."""
    vectors = ranking.found.vectors.get(message.key)
    return query.meaning.closeness({message.key: vectors}).get(message.key) if query.meaning and vectors else None


def _share_needed(match: _Match, best: _Match, query: Query) -> float:
    """The share of the best match's probability that a further quote needs.

    It needs less if it is later in the same topic, or is about something else that the question names.
    """
    goes_on = match.message.topic == best.message.topic and match.message.at > best.message.at
    named = {f" {term} " for _, keywords in query.names.values() for term in keywords}
    adds_a_name = any(term in match.message.terms and term not in best.message.terms for term in named)
    return _GOES_ON if (goes_on or adds_a_name) and not match.is_note else _AS_GOOD
