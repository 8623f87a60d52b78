"""Gives each arriving message its topic and its block, from earlier messages alone.

A topic's id is the key of its first message.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memroute.clock import DAY, END, HOUR
from memroute.store import Connection, blocks, messages
from memroute.store.blocks import Block
from memroute.store.messages import StoredMessage
from memroute.topics.model import Disentangler
from memroute.topics.turn import WINDOW, Turn

SILENCE = 3 * HOUR  # a pause this long ends a block, and a topic in a two-person chat
_LATEST_ANSWER = 2 * DAY
# A larger channel counts as a two-person chat once only two have spoken for this many turns.
_TURNS_OF_TWO = 20

MOST_MESSAGES = 12
MOST_BYTES = 4000


@dataclass(slots=True)
class Arrival:
    """A new message to place in a topic, with the thread and reply ids that its platform gave."""

    turn: Turn
    id: str
    thread: str | None
    reply_to: str | None


class Placement(NamedTuple):
    """The result of placing a channel's new messages."""

    history: list[StoredMessage]  # the stored messages just before the arrivals, oldest first
    thread_roots: list[StoredMessage]  # stored messages that the caller moves into topics of their own


def place(
    connection: Connection,
    channel: int,
    arrivals: Sequence[Arrival],
    *,
    is_pair: bool,
    wait_if_busy: Callable[[], None],
) -> Placement:
    """Set `topic` and `previous` on the arrivals' turns, which are in order of time. Writes nothing."""
    stored = messages.latest(connection, channel, arrivals[0].turn.at, WINDOW)[::-1]
    history = list(map(_as_turn, stored))
    turns = history + [arrival.turn for arrival in arrivals]
    markers = _Markers(connection, channel, arrivals, history)
    disentangler = None
    for position, arrival in enumerate(arrivals, len(history)):
        wait_if_busy()
        turn, parent = arrival.turn, markers.parent_of(arrival)
        if parent or arrival.thread:
            turn.topic = parent.topic if parent else turn.key
        elif is_pair or _only_two_speak(turns, position):
            last = turns[position - 1] if position else None
            pause = turn.at - last.at if last else END
            turn.topic = last.topic if last and pause < SILENCE else turn.key
            parent = last if last and pause < (SILENCE if last.author == turn.author else _LATEST_ANSWER) else None
        else:
            disentangler = disentangler or Disentangler(turns, len(history))
            parent = disentangler.follows(position)
            turn.topic = parent.topic if parent else turn.key
        turn.previous = parent.key if parent else 0
        markers.note(arrival)
    return Placement(stored, markers.thread_roots)


def _only_two_speak(turns: Sequence[Turn], position: int) -> bool:
    speakers = set()
    for earlier in range(position, max(-1, position - WINDOW), -1):
        if not turns[earlier].assistant:
            speakers.add(turns[earlier].author)
            if len(speakers) > 2:
                return False
    return len(speakers) < 2 or position >= _TURNS_OF_TWO


class _Markers:
    """Finds a message's parent from the thread and reply ids that its platform gave."""

    def __init__(self, connection: Connection, channel: int, arrivals: Sequence[Arrival], history: list[Turn]) -> None:
        self.thread_roots: list[StoredMessage] = []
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


def _as_turn(m: StoredMessage) -> Turn:
    text = (m.text or b"").decode()
    return Turn(m.key, m.author, m.name, text, m.terms.split(), m.traits, m.at, m.assistant, m.topic, m.previous)


def assign_blocks(connection: Connection, channel: int, turns: Sequence[Turn], sizes: Sequence[int]) -> list[int]:
    """The block of each placed turn. The caller refreshes these blocks once it has added the messages."""
    last = blocks.last_of_topics(connection, {turn.topic for turn in turns if turn.topic != turn.key})
    next_key, next_number = blocks.next_key_and_number(connection, channel)
    new: list[Block] = []
    assigned = []
    for turn, size in zip(turns, sizes, strict=True):
        block = last.get(turn.topic)
        if block is None or not _has_room(block, turn.at, size):
            block = Block(next_key + len(new), channel, next_number + len(new), turn.topic, first_at=turn.at)
            new.append(block)
        last[turn.topic] = block._replace(messages=block.messages + 1, size=block.size + size, last_at=turn.at)
        assigned.append(block.key)
    blocks.add(connection, new)
    return assigned


def _has_room(block: Block, at: int, size: int) -> bool:
    is_near = block.first_at - SILENCE < at < block.last_at + SILENCE
    return is_near and block.segment is None and block.messages < MOST_MESSAGES and block.size + size <= MOST_BYTES


def merge_topics(connection: Connection, topic: int, into: int) -> None:
    _make_topic(connection, messages.in_topics(connection, [topic, into]))


def move_message(connection: Connection, message: StoredMessage, into: int | None) -> None:
    """Into another topic, or with None into one of its own."""
    if into == message.topic:
        return
    if message.key == message.topic:  # those who stay need another first message
        _make_topic(connection, [m for m in messages.in_topics(connection, [message.topic]) if m.key != message.key])
    home = blocks.by_key(connection, [message.block])[message.block]
    if home.messages > 1 and home.segment is None:  # a compacted block stays whole, beside its segment
        key, number = blocks.next_key_and_number(connection, message.channel)
        blocks.add(connection, [Block(key, message.channel, number, message.key)])
        messages.change(connection, [{"message": message.key, "block": key}])
        blocks.refresh(connection, [home.key, key])
        message = message._replace(block=key)
    messages.change(connection, [{"message": message.key, "previous": 0}])
    _make_topic(connection, [message, *messages.in_topics(connection, [into] if into else [])])


def _make_topic(connection: Connection, members: Sequence[StoredMessage]) -> None:
    if members:
        topic = min(member.key for member in members)
        messages.change(connection, ({"message": m.key, "topic": topic} for m in members if m.topic != topic))
        homes = {member.block for member in members}
        blocks.change(connection, ({"block": key, "topic": topic} for key in homes))
        blocks.refresh(connection, homes)  # so that whoever is placing messages by the old topics starts again
