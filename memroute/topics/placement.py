"""Gives each arriving message its topic, from earlier messages alone.

A topic's id is the key of its first message.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memroute.clock import DAY, END, HOUR
from memroute.originals import prose_in
from memroute.store import Connection, messages
from memroute.store.messages import Stored
from memroute.topics.turn import WINDOW, Turn
from memroute.topics.untangle import Untangler

SILENCE = 3 * HOUR  # ends a sitting of two people, and any block
_LATEST_ANSWER = 2 * DAY
# A larger room counts as a two-person chat once only two have spoken for this many turns.
_TURNS_OF_TWO = 20


@dataclass(slots=True)
class Arrival:
    turn: Turn
    id: str
    thread: str | None
    reply_to: str | None


class Placement(NamedTuple):
    known: list[Turn]  # every turn looked at, the arrivals' included
    thread_roots: list[Stored]  # stored messages that the caller moves into topics of their own


def place(
    connection: Connection, channel: int, arrivals: Sequence[Arrival], *, is_pair: bool, give_way: Callable[[], None]
) -> Placement:
    """Set `topic` and `previous` on the arrivals' turns, which are in order of time. Writes nothing."""
    history = [
        _as_turn(stored) for stored in reversed(messages.latest(connection, channel, arrivals[0].turn.at, WINDOW))
    ]
    turns = history + [arrival.turn for arrival in arrivals]
    markers = _Markers(connection, channel, arrivals, history)
    untangler = None
    for position, arrival in enumerate(arrivals, len(history)):
        give_way()
        turn, parent = arrival.turn, markers.parent_of(arrival)
        if parent or arrival.thread:
            turn.topic = parent.topic if parent else turn.key
        elif is_pair or _only_two_speak(turns, position):
            last = turns[position - 1] if position else None
            pause = turn.at - last.at if last else END
            turn.topic = last.topic if last and pause < SILENCE else turn.key
            parent = last if last and pause < (SILENCE if last.author == turn.author else _LATEST_ANSWER) else None
        else:
            untangler = untangler or Untangler(turns, len(history))
            parent = untangler.follows(position)
            turn.topic = parent.topic if parent else turn.key
        turn.previous = parent.key if parent else 0
        markers.note(arrival)
    return Placement(turns, markers.thread_roots)


def _only_two_speak(turns: Sequence[Turn], position: int) -> bool:
    speakers = set()
    for earlier in range(position, max(-1, position - WINDOW), -1):
        if not turns[earlier].assistant:
            speakers.add(turns[earlier].author)
            if len(speakers) > 2:
                return False
    return len(speakers) < 2 or position >= _TURNS_OF_TWO


class _Markers:
    """What the platform says: threads and replies."""

    def __init__(self, connection: Connection, channel: int, arrivals: Sequence[Arrival], history: list[Turn]) -> None:
        self.thread_roots: list[Stored] = []
        threads = {arrival.thread for arrival in arrivals if arrival.thread}
        named = threads | {arrival.reply_to for arrival in arrivals if arrival.reply_to}
        self._stored = messages.by_id(connection, channel, named)
        known = {turn.key: turn for turn in history}
        self._by_id = {id: known.get(stored.key) or _as_turn(stored) for id, stored in self._stored.items()}
        # A root may also arrive after its replies.
        started = messages.last_of_threads(connection, channel, threads | {arrival.id for arrival in arrivals})
        self._last_in = {thread: _as_turn(stored) for thread, stored in started.items()}

    def parent_of(self, arrival: Arrival) -> Turn | None:
        answered = self._by_id.get(arrival.reply_to or "")
        thread = arrival.thread or arrival.id
        if last := self._last_in.get(thread):
            return answered if answered and answered.topic == last.topic else last
        if root := self._by_id.get(thread):
            if root.topic != root.key:  # a thread is a conversation of its own, wherever its root first fell
                root.topic = root.key
                if thread in self._stored:
                    self.thread_roots.append(self._stored[thread])
            return root
        return None if arrival.thread else answered

    def note(self, arrival: Arrival) -> None:
        self._by_id[arrival.id] = arrival.turn
        if arrival.thread:
            self._last_in[arrival.thread] = arrival.turn


def _as_turn(m: Stored) -> Turn:
    text = (m.text or b"").decode()
    terms, prose = m.terms.split(), text and prose_in(m, text)
    return Turn(m.key, m.author, m.name, text, terms, m.traits, m.at, m.assistant, m.topic, m.previous, prose)
