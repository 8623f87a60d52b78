"""Places a channel's new messages in topics, the costliest part of applying them. It only reads, so needs no lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from memroute import events
from memroute.extract.analysis import MessageAnalysis
from memroute.facts.recording import Reading
from memroute.store import Connection, stream
from memroute.topics.placement import Arrival, Placement, place
from memroute.topics.turn import Turn


class Said(NamedTuple):
    entry: stream.Entry
    message: events.Message
    text: str  # with its files
    markup: bytes | None
    analysis: MessageAnalysis
    reading: Reading


class Plan(NamedTuple):
    said: Sequence[Said]  # in order of time
    turns: Sequence[Turn]  # one for each, placed
    placement: Placement

    def is_for(self, said: Sequence[Said]) -> bool:
        return {each.entry.key for each in said} == {each.entry.key for each in self.said}

    def renumber(self, first_key: int) -> None:
        """Other writers may have taken the keys that were free when this was planned."""
        planned = self.turns[0].key
        for turn in self.turns:
            turn.key, turn.topic, turn.previous = (
                key - planned + first_key if key >= planned else key for key in (turn.key, turn.topic, turn.previous)
            )


def plan(
    connection: Connection, said: Sequence[Said], first_key: int, *, is_pair: bool, give_way: Callable[[], None]
) -> Plan:
    said = sorted(said, key=lambda each: each.entry.at)
    turns = [
        Turn(key, m.author, m.name or "", text, a.terms, a.traits, entry.at, m.role == "assistant", prose=a.prose)
        for key, (entry, m, text, _, a, _) in enumerate(said, first_key)
    ]
    arrivals = [Arrival(turn, m.id, m.thread, m.reply_to) for turn, (_, m, *_) in zip(turns, said, strict=True)]
    return Plan(said, turns, place(connection, said[0].entry.channel, arrivals, is_pair=is_pair, give_way=give_way))
