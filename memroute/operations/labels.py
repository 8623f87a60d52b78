"""What to call people and channels in front of an operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from memroute.audience.directory import Directory
from memroute.operations.parts import Parts
from memroute.store import Connection, activity

_MOST_NAMED = 3
_MESSAGES_READ, _MOST_OFFERED = 2000, 30


class Active(NamedTuple):
    channels: list[str]
    people: dict[str, str]  # names, by identity


class Labels:
    """Whatever has no name is called by its address."""

    def __init__(self, parts: Parts, connection: Connection) -> None:
        self._gate, self._connection = parts.gate, connection
        self._name = cache(lambda identity: activity.latest_name(connection, identity))
        with parts.directory(connection) as directory:
            self._directory: Directory = directory

    @cached_property
    def lately_active(self) -> Active:
        """For a form to suggest."""
        said = activity.latest_speakers(self._connection, _MESSAGES_READ)
        keys = list(dict.fromkeys(channel for channel, _, _ in said))[:_MOST_OFFERED]
        people = dict.fromkeys(author for _, author, _ in said)
        names = {author: name for _, author, name in reversed(said) if name}
        return Active(
            [self._gate.room(key).address for key in keys],
            {author: names.get(author, author) for author in islice(people, _MOST_OFFERED)},
        )

    def person(self, identity: str) -> str:
        return self._name(identity) or identity

    def channel(self, address: str) -> str:
        with self._gate.directory(self._connection, 0):
            room = self._directory.rooms.get(address)
            members = sorted(islice(room.joined, _MOST_NAMED + 1)) if room else []
        if room and room.name:
            return room.name
        if room and room.readers == "members" and 0 < len(members) <= _MOST_NAMED:
            return f"DM · {', '.join(map(self.person, members))}"
        return address


@contextmanager
def labels(parts: Parts) -> Iterator[Labels]:
    with parts.database.read() as connection:
        yield Labels(parts, connection)
