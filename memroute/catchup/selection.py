"""Lists the messages that an audience may see, by channel, author, time, thread, topic and entity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from memroute.clock import BEGINNING, END
from memroute.index.engine import Search
from memroute.router.name_resolution import name_search_term, visible_names
from memroute.router.read_context import ReadContext
from memroute.store import messages, names
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon
from memroute.text.people import alias_of
from memroute.text.tokens import Trait, tokenize

_PAGE = 2000
_RARE_ENOUGH = 2000  # blocks; the index finds a rarer word, and a scan soon meets a commoner one
_MOST_TERMS = 8

Spellings = Sequence[frozenset[str]]  # the ways to name one subject; a text names it if it has every term of one


@dataclass(frozen=True)
class MessageFilter:
    """Which messages are wanted. A message must meet every condition."""

    channels: frozenset[int] | None = None  # None for all that may be shown
    authors: frozenset[str] = frozenset()
    since: int = BEGINNING
    until: int = END  # exclusive
    thread: str | None = None
    topic: int | None = None
    subject: Spellings | None = None

    def admits(self, message: StoredMessage) -> bool:
        """Whether the message meets every condition but `thread`, which only the store can test."""
        return (
            (self.channels is None or message.channel in self.channels)
            and (not self.authors or message.author in self.authors)
            and self.since <= message.at < self.until
            and self.topic in (None, message.topic)
            and (self.subject is None or names_subject(message.terms, self.subject))
        )


def select(
    reader: ReadContext, wanted: MessageFilter, before: tuple[int, int] | None = None
) -> Iterator[StoredMessage]:
    """The visible messages, newest first, starting after the one whose (at, key) is `before`."""
    scope = reader.scope if wanted.channels is None else reader.scope.only(wanted.channels)
    if not scope or wanted.subject == []:
        return
    blocks = None
    if wanted.subject:
        rarest = {max(sorted(terms), key=lexicon.rarity): 1.0 for terms in wanted.subject}
        hits = reader.view.search(Search(rarest, scope, _RARE_ENOUGH, wanted.since, wanted.until, newest=True))
        blocks = [hit.block for hit in hits] if len(hits) < _RARE_ENOUGH else None
    before = min(before or (END, 0), (wanted.until, 0))
    while True:
        page = messages.matching(
            reader.connection,
            channels=[*scope.whole, *scope.partial],
            authors=wanted.authors,
            since=wanted.since,
            before=before,
            thread=wanted.thread,
            topic=wanted.topic,
            blocks=blocks,
            limit=_PAGE,
        )
        yield from reader.visible(list(filter(wanted.admits, page)) if wanted.subject else page)
        if len(page) < _PAGE:
            return
        before = chronological(page[-1])


def latest(reader: ReadContext, wanted: MessageFilter, limit: int) -> list[StoredMessage]:
    """The newest `limit` visible messages, newest first."""
    return list(islice(select(reader, wanted), limit))


def names_subject(packed_terms: str, subject: Spellings) -> bool:
    """Whether a message's stored terms hold one of the spellings."""
    return any(all(f" {term} " in packed_terms for term in terms) for terms in subject)


def spellings_of(reader: ReadContext, name: str) -> list[frozenset[str]]:
    """The terms of a name or phrase, and of each alias that this audience knows for it."""
    known = visible_names(reader, names.usages_called(reader.connection, [alias_of(name)]))
    things = {each.target for each in known if each.kind != "person"}
    aliases = {each.alias for each in visible_names(reader, names.usages_of(reader.connection, things))}
    return [terms for terms in dict.fromkeys(map(_terms_of, [name, *sorted(aliases)])) if terms]


def _terms_of(phrase: str) -> frozenset[str]:
    terms = []
    for token in tokenize(phrase):
        if not token.traits & Trait.SUBSTANCE.value:
            continue
        if token.text.isascii():
            terms += [term for term in token.terms if ":" not in term]
        else:  # Chinese is cut differently in each sentence, but its pairs of characters are always indexed
            terms += [pair for pair in token.terms if len(pair) == 2 and pair in token.lower] or token.terms[:1]
    if len(phrase) == 2 and not phrase.isascii():
        terms = list(filter(None, [name_search_term(phrase)]))
    return frozenset(sorted(terms, key=lexicon.rarity)[-_MOST_TERMS:])


def people_called(reader: ReadContext, name: str) -> frozenset[str]:
    """The identities of the one person whom this audience knows by the name. Empty if there is none, or several."""
    known = visible_names(reader, names.usages_called(reader.connection, [alias_of(name)]))
    people = [each for each in known if each.kind == "person"]
    in_full = [each for each in people if alias_of(each.label) == alias_of(name)]
    found = {reader.checker.person(each.target) for each in in_full or people}
    return found.pop() if len(found) == 1 else frozenset()
