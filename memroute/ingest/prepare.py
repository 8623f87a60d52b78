"""The work on new messages that comes before the write transaction: analysing each, then placing them in topics."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from memroute import events
from memroute.facts.claims import FoundClaim, Utterance
from memroute.facts.recording import is_retraction
from memroute.facts.rule_reader import FRAME_LASTS, RuleReader
from memroute.facts.statements import utterance_of
from memroute.ingest.names import learn
from memroute.originals import prose_in
from memroute.processes import ProcessPool
from memroute.store import Connection, stream
from memroute.store.batches import in_batches
from memroute.store.names import Name
from memroute.text.analysis import MessageAnalysis, analyse_message
from memroute.text.parts import Content, pack
from memroute.topics.placement import Arrival, Placement, place
from memroute.topics.turn import Turn

if TYPE_CHECKING:
    from memroute.services import Services

_ENTRIES_IN_A_PIECE = 100


class PreparedMessage(NamedTuple):
    """A message, with all that follows from its own text."""

    entry: stream.StreamEntry
    message: events.Message
    text: str  # with its files
    markup: bytes | None
    analysis: MessageAnalysis
    utterance: Utterance  # its key and topic are not known yet
    claims: Sequence[FoundClaim]
    is_retraction: bool


class PreparedEntry(NamedTuple):
    """A stream entry with its parsed event."""

    entry: stream.StreamEntry
    event: events.Event
    said: PreparedMessage | None  # if it is a message


def prepare(entry: stream.StreamEntry, zone: ZoneInfo) -> PreparedEntry:
    """Parse an entry, and analyse it if it is a message. This reads nothing from the store."""
    m = events.EVENT.validate_json(entry.event)
    if not isinstance(m, events.Message):
        return PreparedEntry(entry, m, None)
    text, markup = pack(Content(m.text, m.parts, m.files or None))
    analysis = analyse_message(text, markup, forwarded=m.forwarded)
    prose, is_reply = text if m.fact else analysis.prose, m.role == "assistant"
    heard = Utterance(0, entry.channel, m.id, 0, entry.at, m.author, m.name or "", prose, is_reply, m.fact)
    claims = RuleReader(zone).claims_in(heard)
    return PreparedEntry(
        entry, m, PreparedMessage(entry, m, text, markup, analysis, heard, claims, is_retraction(heard))
    )


class Preparation:
    """Prepares entries. Those named at the start go to child processes, which work while this one stores others."""

    def __init__(
        self,
        zone: ZoneInfo,
        pause: Callable[[], None],
        processes: ProcessPool,
        ahead: Sequence[stream.StreamEntry] = (),
    ) -> None:
        self._zone, self.pause = zone, pause
        pieces = ((piece, processes.submit(_prepare_piece, piece)) for piece in in_batches(ahead, _ENTRIES_IN_A_PIECE))
        self._sent = {entry.key: future for piece, future in pieces for entry in piece}

    def of(self, entries: Sequence[stream.StreamEntry]) -> list[PreparedEntry]:
        """The children work from the first entry and this process from the last, until they meet."""
        return list(map(self._one, reversed(entries)))[::-1]

    def _one(self, entry: stream.StreamEntry) -> PreparedEntry:
        if (future := self._sent.pop(entry.key, None)) and not future.cancel() and (piece := future.result()):
            return piece[entry.key]
        self.pause()
        return prepare(entry, self._zone)


def _prepare_piece(services: "Services", entries: Sequence[stream.StreamEntry]) -> dict[int, PreparedEntry]:
    return {entry.key: prepare(entry, services.recorder.zone) for entry in entries}


class Plan(NamedTuple):
    """What one channel's new messages add to the store. Its keys are provisional until `renumbered`."""

    said: Sequence[PreparedMessage]  # in order of time
    turns: Sequence[Turn]  # one for each, placed
    placement: Placement
    claims: Sequence[FoundClaim]
    names: Sequence[Name]

    def is_for(self, said: Sequence[PreparedMessage]) -> bool:
        """Whether it was made for exactly these messages."""
        return {each.entry.key for each in said} == {each.entry.key for each in self.said}

    def renumbered(self, first_key: int) -> "Plan":
        """Start the keys at `first_key`, since other writers may have taken the planned ones. Call it only once."""
        planned = self.turns[0].key

        def shifted(key: int) -> int:
            return key - planned + first_key if key >= planned else key

        for turn in self.turns:
            turn.key, turn.topic, turn.previous = map(shifted, (turn.key, turn.topic, turn.previous))
        return self._replace(names=[name._replace(source=shifted(name.source)) for name in self.names])


def plan(
    connection: Connection,
    said: Sequence[PreparedMessage],
    first_key: int,
    zone: ZoneInfo,
    *,
    is_pair: bool,
    pause: Callable[[], None],
) -> Plan:
    """Place one channel's new messages, and read their facts and names in the light of the messages before them."""
    said, channel = sorted(said, key=lambda each: each.entry.at), said[0].entry.channel
    turns = [
        Turn(key, u.author, u.name, text, a.terms, a.traits, u.at, u.assistant, prose=a.prose)
        for key, (_, _, text, _, a, u, *_) in enumerate(said, first_key)
    ]
    arrivals = [Arrival(turn, m.id, m.thread, m.reply_to) for turn, (_, m, *_) in zip(turns, said, strict=True)]
    placement = place(connection, channel, arrivals, is_pair=is_pair, wait_if_busy=pause)
    claims = []
    if any(each.claims for each in said):
        earlier = [
            utterance_of(m, prose_in(m, m.text.decode()) if m.text else "")
            for m in placement.history
            if turns[0].at - FRAME_LASTS < m.at
        ]
        claims = RuleReader(zone, earlier).unless_framed([s.utterance for s in said], [s.claims for s in said])
    speakers = {m.key: (m.author, m.name) for m in placement.history if not m.assistant}
    speakers |= {turn.key: (turn.author, turn.name) for turn in turns if not turn.assistant}
    names = list(learn(channel, turns, [each.analysis.of_prose.tokens for each in said], speakers))
    return Plan(said, turns, placement, claims, names)
