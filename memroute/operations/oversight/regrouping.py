"""Operators' corrections to topics. Each becomes an event that names messages, so that it outlives topics' numbers."""

from memroute.errors import NotFoundError
from memroute.events import Regroup
from memroute.operations.chat import ingest
from memroute.operations.parts import LIBRARY, Parts
from memroute.store import Connection, channels, messages


def merge_topics(parts: Parts, channel: str, topic: int, into: int, *, actor: str = LIBRARY) -> None:
    with parts.database.read() as connection:
        event = Regroup(
            type="merge",
            channel=channel,
            id=_any_of(connection, channel, topic),
            into=_any_of(connection, channel, into),
        )
    ingest(parts, [event], actor=actor)


def move_message(parts: Parts, channel: str, id: str, into: int | None = None, *, actor: str = LIBRARY) -> None:
    """Into another topic, or without `into` to a new one."""
    with parts.database.read() as connection:
        if not messages.by_id(connection, channels.key_of(connection, channel), [id]):
            raise NotFoundError(f"{channel} has no message {id}")
        target = None if into is None else _any_of(connection, channel, into)
    ingest(parts, [Regroup(type="move", channel=channel, id=id, into=target)], actor=actor)


def _any_of(connection: Connection, channel: str, topic: int) -> str:
    found = messages.latest_of_topic(connection, topic, 1) if 0 < topic < 2**62 else []
    if not found or found[0].channel != channels.key_of(connection, channel):
        raise NotFoundError(f"{channel} has no topic {topic}")
    return found[0].id
