"""Turns what an operator typed into the id of a channel, a person or a team. Every interface checks names here."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Literal

from memroute.audience.directory import Directory, Room
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import check_address
from memroute.services import Services
from memroute.store import Connection, activity, erasures, names, statements, stream
from memroute.text.people import alias_of

IdKind = Literal["channel", "person", "team"]

_MOST_SUGGESTED, _MOST_LISTED = 3, 5
_LEAST_SIMILARITY = 0.65


class UnknownIdError(NotFoundError):
    """A well-formed id has never been seen. The call would go ahead with `allow_unknown`."""


class Lookup:
    """Resolves names and checks ids. With `allow_unknown`, any well-formed id passes, but a name must still exist."""

    def __init__(self, connection: Connection, directory: Directory, *, allow_unknown: bool = False) -> None:
        self.connection, self.directory, self._allow_unknown = connection, directory, allow_unknown

    def channel(self, wanted: str) -> str:
        """The id of the channel with this id, or of the only one with this name."""
        if wanted in self.directory.rooms:
            return wanted
        name = wanted.lstrip("#").casefold()
        named = [room for room in self.directory.rooms.values() if name and (room.name or "").casefold() == name]
        found = sorted({room.with_former_ids[-1].address for room in named})
        if len(found) > 1:
            raise InvalidInputError(f"{len(found)} channels are called {wanted}: {', '.join(found[:_MOST_LISTED])}")
        return found[0] if found else self._id("channel", wanted)

    def room(self, wanted: str) -> Room:
        """Like `channel`, for one that must exist."""
        return self.directory.rooms[Lookup(self.connection, self.directory).channel(wanted)]

    def person(self, wanted: str) -> str:
        """An identity, or that of the only person who goes by this name."""
        if ":" in wanted:
            return self._id("person", wanted)
        called = names.called(self.connection, [alias_of(wanted)], anywhere=True)
        found = sorted({name.target for name in called if name.kind == "person"})
        if len(set(map(self.directory.person, found))) > 1:
            raise InvalidInputError(f"several people are called {wanted}: {', '.join(found[:_MOST_LISTED])}")
        if not found:
            hint = self.suggest("person", wanted) or "; an identity reads like slack:U7"
            raise NotFoundError(f"nobody is called {wanted}{hint}")
        return found[0]

    def team(self, wanted: str) -> str:
        """The id of a team."""
        return self._id("team", wanted)

    def teams(self) -> set[str]:
        """A team that a channel names exists even if its members were never listed."""
        return {room.team for room in self.directory.rooms.values() if room.team} | self.directory.teams.keys()

    def knows(self, kind: IdKind, id: str) -> bool:
        """Whether the memory has ever seen this id as one of this kind."""
        if kind != "person":
            return id in (self.directory.rooms if kind == "channel" else self.teams())
        connection = self.connection
        return bool(
            self.directory.has_listed(id)
            or activity.count_by(connection, [id], 1)
            or names.of(connection, [id], anywhere=True)
            or stream.ids_from(connection, [id], None)
            or statements.given_about(connection, [id])
            or id in erasures.erased_people(connection)
        )

    def check_kind(self, kind: IdKind, id: str) -> None:
        """Refuse an id that is known only as another kind. One id may be of two, as a Telegram user and their DM."""
        kinds: tuple[IdKind, ...] = ("channel", "team", "person")
        if not self.knows(kind, id) and (actual := next((each for each in kinds if self.knows(each, id)), None)):
            raise InvalidInputError(f"{id} is a {actual}, not a {kind}")

    def suggest(self, kind: IdKind, wanted: str) -> str:
        """The end of an error's sentence that names the near matches. It is empty if there are none."""
        known: dict[IdKind, Callable[[], Mapping[str, str | None]]] = {
            "channel": lambda: {address: room.name for address, room in self.directory.rooms.items()},
            "person": lambda: dict.fromkeys(self.directory.listed()) | names.people(self.connection),
            "team": lambda: dict.fromkeys(self.teams()),
        }
        return did_you_mean(wanted, known[kind]())

    def _id(self, kind: IdKind, wanted: str) -> str:
        is_id = ":" in wanted
        if is_id:
            checked_id(kind, wanted)
            if self._allow_unknown or self.knows(kind, wanted):
                return wanted
            self.check_kind(kind, wanted)
        raise (UnknownIdError if is_id else NotFoundError)(f"there is no {kind} {wanted}{self.suggest(kind, wanted)}")


@contextmanager
def looking_up(services: Services, *, allow_unknown: bool = False) -> Iterator[Lookup]:
    """A `Lookup` in a transaction of its own."""
    with services.database.read() as connection, services.directory(connection) as directory:
        yield Lookup(connection, directory, allow_unknown=allow_unknown)


def checked_id(kind: IdKind, id: str) -> str:
    """Raises an InvalidInputError unless it has the form of an id."""
    try:
        return check_address(id)
    except ValueError as error:
        raise InvalidInputError(f"{kind}: {error}") from None


def did_you_mean(wanted: str, known: Mapping[str, str | None]) -> str:
    """`known` gives each id's name, if it has one. Ids are compared without the platform, which most share."""
    spellings: dict[str, list[str]] = {}
    for id, name in sorted(known.items()):
        for spelling in {_bare(id), (name or "").casefold()} - {""}:
            spellings.setdefault(spelling, []).append(f"{id} ({name})" if name and name != id else id)
    close = get_close_matches(_bare(wanted), spellings, _MOST_SUGGESTED, _LEAST_SIMILARITY)
    near = list(dict.fromkeys(label for spelling in close for label in spellings[spelling]))[:_MOST_SUGGESTED]
    return f"; did you mean {' or '.join(near)}?" if near else ""


def _bare(id: str) -> str:
    return (id.partition(":")[2] or id).lstrip("#").casefold()
