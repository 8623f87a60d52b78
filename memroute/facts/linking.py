"""Stores new statements, and finds what each means for those that were there."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from memroute.facts.claims import Verdict, compare
from memroute.facts.statements import Draft, claim_of, filings_of, holder_of, terms_of, trust_of
from memroute.scope import Scope
from memroute.store import Connection, rulings, statements
from memroute.store.statements import Ask, Entry, Link, Origin, Statement

Person = Callable[[str], frozenset[str]]
ScopeOf = Callable[[str], Scope]  # what may be shown where the drafts were said, by speaker

# These keep the work for one statement flat as the history grows.
_RIVALS_A_TERM, _OWN_CHANNELS_A_TERM, _MOST_RIVALS = 20, 5, 30
_DEEPEST, _MOST_KNOWN_RIVALS = 500, 10
_CROWDED = 4  # statements under a term, past which sharing it says little of two passing mentions
_MOST_CONFIRMED = 3  # a longer run of repeats holds together as a chain


def add_and_link(
    connection: Connection, realm: int, drafts: Sequence[Draft], person: Person, scope_of: ScopeOf
) -> list[Link]:
    """The drafts are of one channel, in order of time. Returns the links in which one of them is the later."""
    sources = {draft.statement.key: draft.sources for draft in drafts}
    known = {statement.key: statement for statement in statements.by_key(connection, sources)}
    new = list({s.key: s for s, _ in drafts if s.key not in known}.values())
    shelves = _Shelves(connection, realm, drafts[0].statement.channel, drafts[0].statement.at, scope_of)
    rivals = shelves.take_in(new, person)
    known |= {statement.key: statement for statement in new}
    wanted = {key for keys in rivals.values() for key in keys} - known.keys()
    known |= {statement.key: statement for statement in statements.by_key(connection, wanted)}
    links = [link for each in new for link in _judge(each, _worth_judging(each, rivals[each.key], known), person)]
    links += _second_readings(connection, new)
    statements.add(connection, new, sources)
    statements.file(connection, realm, (row for statement in new for row in filings_of(statement)))
    statements.link(connection, links)
    rulings.leave_hints(connection, rulings.on(connection, rivals))
    return [link for link in links if link.new in rivals]


class _Shelves:
    """The statements under each term that are nearest in time to those of a batch."""

    def __init__(self, connection: Connection, realm: int, channel: int, start: int, scope_of: ScopeOf) -> None:
        self._connection, self._realm, self._channel, self._start = connection, realm, channel, start
        # A late batch, as when a history is imported channel by channel, falls between what is stored.
        # Any other comes after it all, so one reading of each term serves the whole batch.
        self._is_late = statements.any_after(connection, start)
        self._added: dict[int, list[Entry]] = defaultdict(list)
        self._deep: dict[Ask, list[Entry]] = {}
        self._scope_of = cache(scope_of)

    def take_in(self, new: Sequence[Statement], person: Person) -> dict[int, dict[int, bool]]:
        """Shelve the statements and return each one's rivals: first those that share most terms, then the nearest.

        Each comes with whether they share a term that few others have.
        """
        asks = [self._asks(statement, person(holder_of(statement))) for statement in new]
        stored = self._read(list({ask for its in asks for ask in its}))
        return {statement.key: self._shelve(statement, its, stored) for statement, its in zip(new, asks, strict=True)}

    def _shelve(self, statement: Statement, asks: Sequence[Ask], stored: Mapping[Ask, list[Entry]]) -> dict[int, bool]:
        shelves = {ask: stored[ask] + self._added[ask.term][-ask.most :] for ask in asks}
        # Most of chat is a passing mention, which only a distinctive term can tie to anything.
        telling = [shelf for ask, shelf in shelves.items() if ask.most == _RIVALS_A_TERM or len(shelf) <= _CROWDED]
        rivals = _best(telling, statement.at, _MOST_RIVALS)
        if _matters(statement) and any(len(shelf) > _CROWDED for shelf in shelves.values()):
            for key, is_distinctive in self._known_to_readers(statement, shelves).items():
                rivals[key] = is_distinctive or rivals.get(key, False)
        for term in terms_of(statement):
            self._added[term].append((statement.at, statement.key, statement.channel))
        return rivals

    def _known_to_readers(self, statement: Statement, shelves: Mapping[Ask, list[Entry]]) -> dict[int, bool]:
        """A second, deeper look, in which what its readers cannot see takes no room."""
        deeper = {ask: ask._replace(most=_DEEPEST) for ask, shelf in shelves.items() if len(shelf) >= _RIVALS_A_TERM}
        if self._is_late:
            self._deep.clear()  # no other statement asks of the same moment
        self._deep |= self._read([ask for ask in deeper.values() if ask not in self._deep])
        whole = (
            self._deep[deeper[ask]] + self._added[ask.term][-_DEEPEST:] if ask in deeper else shelf
            for ask, shelf in shelves.items()
        )
        sees = self._scope_of(statement.author).touches
        seen = [[(at, key, channel) for at, key, channel in shelf if sees(channel, at, at)] for shelf in whole]
        return _best(seen, statement.at, _MOST_KNOWN_RIVALS)

    def _asks(self, statement: Statement, identities: frozenset[str]) -> list[Ask]:
        is_weighty = self._is_late or _matters(statement) or claim_of(statement).changes
        moment, most = statement.at if self._is_late else self._start, _RIVALS_A_TERM if is_weighty else _CROWDED + 1
        return [
            Ask(term, moment, most) for term in {t for identity in identities for t in terms_of(statement, identity)}
        ]

    def _read(self, asks: Sequence[Ask]) -> dict[Ask, list[Entry]]:
        stored = dict(zip(asks, statements.filed_in_realm(self._connection, self._realm, asks), strict=True))
        # A realm may join tenants through one guest.
        full = [ask for ask in asks if len(stored[ask]) == ask.most >= _RIVALS_A_TERM]
        fewer = [ask._replace(most=_OWN_CHANNELS_A_TERM) for ask in full]
        for ask, own in zip(full, statements.filed_in_channel(self._connection, self._channel, fewer), strict=True):
            stored[ask] = list({*stored[ask], *own})
        if self._is_late:
            for ask, later in zip(asks, statements.filed_after(self._connection, self._realm, asks), strict=True):
                stored[ask] += later
        return stored


def _matters(statement: Statement) -> bool:
    return statement.definite or claim_of(statement).is_news


def _best(shelves: Sequence[list[Entry]], at: int, most: int) -> dict[int, bool]:
    shared = Counter(chain(*shelves))
    distinctive = {entry for shelf in shelves if len(shelf) <= _CROWDED for entry in shelf}
    best = heapq.nlargest(most, shared, key=lambda entry: (shared[entry], -abs(entry[0] - at), entry))
    return {entry[1]: entry in distinctive for entry in best}


def _worth_judging(statement: Statement, rivals: Mapping[int, bool], known: Mapping[int, Statement]) -> list[Statement]:
    """In a help channel, hundreds mention "the kernel" and a version, and each means their own machine."""
    chosen = []
    for key, is_distinctive in rivals.items():
        old, new = sorted((known[key], statement), key=lambda each: each.order)
        is_near = old.author == new.author or old.topic == new.topic
        if is_distinctive or (new.definite and old.definite) or (claim_of(new).changes and (is_near or new.definite)):
            chosen.append(known[key])
    return chosen


def _judge(statement: Statement, rivals: Sequence[Statement], person: Person) -> Iterator[Link]:
    identities = person(holder_of(statement))
    confirmed = Counter[int]()  # by channel, or repeats in a private one would cut the links between public ones
    for rival in sorted(rivals, key=lambda rival: abs(rival.at - statement.at)):
        if rival.message == statement.message:
            continue
        old, new = (rival, statement) if rival.order < statement.order else (statement, rival)
        same_author, same_topic = holder_of(rival) in identities, old.topic == new.topic
        verdict = compare(claim_of(old), claim_of(new), same_author=same_author, same_topic=same_topic)
        if verdict is Verdict.REPLACES and _is_too_weak(new, old):
            verdict = Verdict.MAY_REPLACE
        confirmed[rival.channel] += verdict is Verdict.CONFIRMS
        is_spare = verdict is Verdict.CONFIRMS and confirmed[rival.channel] > _MOST_CONFIRMED
        if verdict is not Verdict.UNRELATED and not is_spare:
            yield Link(old.key, new.key, verdict.value)


def _is_too_weak(new: Statement, old: Statement) -> bool:
    """A model's note does not overrule a person, nor an inference a correction."""
    if new.origin == Origin.NOTED:
        return old.origin != Origin.NOTED
    return (trust_of(old), trust_of(new)) == ("correction", "inference")


def _second_readings(connection: Connection, new: Sequence[Statement]) -> Iterator[Link]:
    """Where the LLM and the rules found one value in one message, it is one fact, however each words it."""
    for first in statements.of_messages(connection, {statement.message for statement in new}):
        for second in (statement for statement in new if statement.message == first.message):
            if Origin.LLM in (first.origin, second.origin) and claim_of(first).normal == claim_of(second).normal:
                yield Link(first.key, second.key, Verdict.CONFIRMS.value)
