"""Moves messages between topics after they were placed."""

from collections.abc import Sequence

from memroute.store import Connection, blocks, messages
from memroute.store.blocks import Block
from memroute.store.messages import Stored


def merge_topics(connection: Connection, topic: int, into: int) -> None:
    _make_topic(connection, messages.in_topics(connection, [topic, into]))


def move_message(connection: Connection, message: Stored, into: int | None) -> None:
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


def _make_topic(connection: Connection, members: Sequence[Stored]) -> None:
    if members:
        topic = min(member.key for member in members)
        messages.change(connection, ({"message": m.key, "topic": topic} for m in members if m.topic != topic))
        homes = {member.block for member in members}
        blocks.change(connection, ({"block": key, "topic": topic} for key in homes))
        blocks.refresh(connection, homes)  # so that whoever is placing messages by the old topics starts again
