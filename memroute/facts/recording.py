"""The write path: reads messages for claims and retractions, and takes them out again."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

from memroute.audience.scope_limits import logging_scopes
from memroute.audience.visibility import AccessChecker
from memroute.clock import DAY
from memroute.events import Message, Stated
from memroute.facts import outbox
from memroute.facts.claims import Reader, Verdict, is_retraction, retracts
from memroute.facts.linking import add_and_link
from memroute.facts.realms import Realms
from memroute.facts.statements import Draft, Spoken, claim_of, digest, draft, draft_given, filings_of
from memroute.scope import Scope
from memroute.store import Connection, messages, notices, provenance, rulings, state, statements
from memroute.store.provenance import Kind
from memroute.store.rulings import Ruling
from memroute.store.statements import Statement
from memroute.text.analysis import MessageAnalysis

_EARLIER = 3
_SAME_SITTING = 2 * DAY
_RETRACTABLE = 30  # of the author's latest statements
_LONGEST_RETRACTION = 300

# The keys of statements and rulings that are only being read again, and so are no news. None stands for all.
Told = Collection[int] | None


class Turn(Protocol):
    key: int
    author: str
    text: str
    prose: str
    at: int
    assistant: bool
    topic: int


class Reading(NamedTuple):
    id: str
    reader: Reader
    given: Stated | None = None


class Recorder:
    def __init__(self, zone: ZoneInfo, checker: AccessChecker, wait_if_busy: Callable[[], None]) -> None:
        self.zone, self._checker, self._wait_if_busy = zone, checker, wait_if_busy
        self._realms = Realms()

    def prepare(self, message: Message, analysis: MessageAnalysis, at: int) -> Reading:
        """The part of reading that needs no store and no lock."""
        states = not (message.fact or message.role == "assistant")
        return Reading(message.id, Reader(analysis.prose * states, analysis.of_prose, at, self.zone), message.fact)

    def read(
        self,
        connection: Connection,
        channel: int,
        address: str,
        turns: Sequence[Turn],
        readings: Mapping[int, Reading],
        told: Told = (),
    ) -> None:
        """Read the turns that have a reading; the others, before and between them, say what "it" is."""
        drafts, retractions = list[Draft](), list[tuple[Turn, list[Turn]]]()
        for turn, earlier in _with_earlier(turns):
            if (reading := readings.get(turn.key)) is None:
                continue
            self._wait_if_busy()
            said = Spoken(turn.key, channel, address, reading.id, turn.topic, turn.at, turn.author)
            if reading.given:
                drafts.append(draft_given(said, reading.given, turn.text, self.zone, by_model=turn.assistant))
            if reading.given or turn.assistant:
                continue
            for claim in reading.reader.claims([each.prose for each in earlier]):
                leaned_on = [(earlier[place].key, earlier[place].at) for place in claim.leaned_on]
                drafts.append(draft(said, claim, turn.prose[slice(*claim.span)], leaned_on=leaned_on))
            if len(turn.prose) <= _LONGEST_RETRACTION and is_retraction(turn.prose):
                retractions.append((turn, earlier))
        self.add(connection, address, drafts, told)
        for turn, earlier in retractions:
            self._retract(connection, channel, address, turn, earlier, told)

    def add(self, connection: Connection, address: str, drafts: Sequence[Draft], told: Told = ()) -> None:
        if not drafts:
            return
        realm = self._realms.enter(connection, drafts[0].statement.channel, address)
        links = add_and_link(connection, realm, drafts, self._checker.person, partial(self._scope, connection, address))
        news = {link.new for link in links if link.verdict == Verdict.REPLACES.value and _is_news(link.new, told)}
        changed = [statement for statement, _ in drafts if statement.key in news]
        outbox.announce(connection, changed, "superseded")

    def _scope(self, connection: Connection, address: str, speaker: str) -> Scope:
        with logging_scopes(None):
            return self._checker.scope(connection, state.read(connection).audience, address, speaker)

    def _retract(
        self, connection: Connection, channel: int, address: str, turn: Turn, earlier: list[Turn], told: Told
    ) -> None:
        """People take back only their own words. It holds for those who may see where they did so."""
        place = (turn.at, turn.key)
        own = [
            statement
            for identity in self._checker.person(turn.author)
            for statement in islice(statements.latest_by(connection, identity, turn.at), _RETRACTABLE)
            if statement.order < place
        ]
        spoke = messages.latest_by(connection, turn.author, turn.at, _RETRACTABLE) if own else []
        last = next((m for m in spoke if (m.at, m.key) < place and m.channel == channel), None)
        adjacent = (
            last.key if last and (last.topic == turn.topic or last.key in [each.key for each in earlier]) else None
        )
        meant = [each for each in own if retracts(turn.prose, claim_of(each), adjacent=each.message == adjacent)]
        if len({statement.channel for statement in meant}) > 1:  # they mean what these readers have heard, if anything
            scope = self._scope(connection, address, turn.author)
            meant = [each for each in meant if scope.reach(each.channel).since <= each.first_at] or meant
        latest = max((statement.order for statement in meant), default=None)
        for statement in (statement for statement in meant if statement.order == latest):
            key, words = digest(turn.key, statement.key), turn.prose.encode()
            ruling = Ruling(key, "retract", statement.key, None, turn.at, turn.author, channel, words, turn.key)
            if rulings.add(connection, ruling) and _is_news(key, told):
                outbox.announce(connection, [statement], "retracted", turn.at)


def _is_news(key: int, told: Told) -> bool:
    return told is not None and key not in told


def _with_earlier(turns: Sequence[Turn]) -> Iterator[tuple[Turn, list[Turn]]]:
    """Each turn, with the last of people's own words in its topic, or in the channel if it opens a topic."""
    by_topic: dict[int, deque[Turn]] = defaultdict(lambda: deque(maxlen=_EARLIER))
    latest = deque[Turn](maxlen=_EARLIER)
    for turn in turns:
        topic = by_topic[turn.topic]
        yield turn, list(topic) or [each for each in latest if turn.at - each.at < _SAME_SITTING]
        if turn.prose and not turn.assistant:
            topic.append(turn)
            latest.append(turn)


def withdraw(connection: Connection, doomed: Collection[Statement]) -> None:
    """Rulings on them stay, and hold again if the same statements come back."""
    filed = (row for statement in doomed for row in filings_of(statement))
    statements.remove(connection, [statement.key for statement in doomed], filed)


def drawing_on(connection: Connection, keys: Collection[int]) -> list[Statement]:
    return statements.by_key(connection, provenance.citing(connection, Kind.STATEMENT, keys))


def erase_drawing_on(connection: Connection, keys: Collection[int]) -> None:
    """Take out every statement that draws on these messages, and whatever names one."""
    doomed = drawing_on(connection, keys)
    gone = [statement.key for statement in doomed]
    withdraw(connection, doomed)
    notices.remove_about(connection, gone)
    said_there = provenance.citing(connection, Kind.RULING, keys)
    rulings.remove(connection, said_there | {ruling.key for ruling in rulings.on(connection, gone)})
