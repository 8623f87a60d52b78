"""What is stored of a platform's channels, for an adapter to compare with what the platform holds now."""

from dataclasses import replace
from typing import NamedTuple

from memroute.audience.directory import Room
from memroute.extract.message_parts import Content, unpack
from memroute.operations.parts import Parts
from memroute.originals import read_texts
from memroute.store import Connection, channels, messages, reactions


class StoredMessage(NamedTuple):
    channel: str  # the id that the channel had at the time
    id: str
    thread: str | None
    has_markup: bool
    reactions: dict[tuple[str, str | None], int]  # by emoji and author; 0 once withdrawn


def channels_of(parts: Parts, platform: str) -> list[Room]:
    """Copies without their member lists, and none for an id that a channel no longer has."""
    with parts.database.read() as connection, parts.directory(connection) as directory:
        rooms = (room for room in directory.rooms.values() if room.address.startswith(f"{platform}:"))
        return [replace(room, joined={}, left={}) for room in rooms if room.successor is None]


def earliest(parts: Parts, channel: str) -> int | None:
    """The time of the channel's first stored message."""
    with parts.database.read() as connection:
        return messages.earliest(connection, _addresses(parts, connection, channel))


def between(parts: Parts, channel: str, times: tuple[int, int], threads: tuple[str, str]) -> list[StoredMessage]:
    """The messages outside threads in one half-open range, and the replies whose thread's id is in another."""
    with parts.database.read() as connection:
        addresses = _addresses(parts, connection, channel)
        rows = messages.ids_between(connection, addresses, times, threads)
        found = {(key, id): StoredMessage(addresses[key], id, thread, marked, {}) for key, id, thread, marked in rows}
        for channel_key in addresses:
            for each in reactions.about(connection, channel_key, [id for key, id in found if key == channel_key]):
                found[each.channel, each.id].reactions[each.emoji, each.author or None] = each.total
        return list(found.values())


def content_of(parts: Parts, message: StoredMessage) -> Content | None:
    """None if it has been erased meanwhile."""
    with parts.database.read() as connection:
        found = messages.by_id(connection, channels.key_of(connection, message.channel), [message.id])
        texts = read_texts(connection, parts.cold, found.values())
        return next((unpack(texts[each.key], each.markup) for each in found.values() if each.key in texts), None)


def _addresses(parts: Parts, connection: Connection, channel: str) -> dict[int, str]:
    with parts.directory(connection) as directory:
        room = directory.rooms.get(channel)
        return {each.key: each.address for each in room.lineage} if room else {}
