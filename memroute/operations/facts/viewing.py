"""Opens the facts as a speaker in a channel, a whole channel or an operator may see them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from memroute import clock
from memroute.errors import InvalidInputError, NotFoundError, describe_problems
from memroute.events import Address, Moment
from memroute.facts.entities import evident_person
from memroute.facts.fold import Run, fold
from memroute.facts.viewer import Viewer, is_alone_in
from memroute.operations.parts import Parts
from memroute.router.sight import Sight
from memroute.store import Connection, state, statements

When = datetime | str | None
M = TypeVar("M", bound=BaseModel)

_FACT_ID = re.compile(r"[0-7][0-9a-f]{15}")


class _Standpoint(BaseModel):
    channel: Address | None
    speaker: Address | None
    as_of: Moment | None
    known_at: Moment | None


def checked(model: type[M], **fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(describe_problems(error.errors())) from None


def check_range(name: str, number: int, most: int) -> None:
    if not 1 <= number <= most:
        raise InvalidInputError(f"{name}: should be from 1 to {most:,}")


@contextmanager
def viewing(
    parts: Parts,
    channel: str | None,
    speaker: str | None,
    as_of: When = None,
    known_at: When = None,
    question: str = "",
) -> Iterator[Viewer]:
    """A password is shown only if `question` asks for it."""
    given = checked(_Standpoint, channel=channel, speaker=speaker, as_of=as_of, known_at=known_at)
    if speaker and not channel:
        raise InvalidInputError("channel: is needed with a speaker, to tell who else would see the answer")
    with parts.database.read() as connection:
        version = state.read(connection).audience
        with parts.gate.directory(connection, version):  # an operator's view needs the latest links too
            scope = parts.gate.scope(connection, version, channel, speaker) if channel else None
        viewer = Viewer(
            connection,
            parts.router.masker(connection, question),
            scope,
            parts.gate.person,
            clock.now(),
            clock.to_micros(given.as_of) if given.as_of else None,
            clock.to_micros(given.known_at) if given.known_at else clock.END,
        )
        if channel is None:
            yield viewer
        else:
            # Or "I moved" under one name would replace "I live in" under another, and so give the link away.
            own = own_identities(parts, connection, channel, speaker)
            yield replace(viewer, person=cache(lambda each: own if each in own else evident_person(viewer, each)))


def own_identities(parts: Parts, connection: Connection, channel: str, speaker: str | None) -> frozenset[str]:
    """All of the speaker's identities where nobody else would learn of their link, and elsewhere none."""
    with parts.directory(connection) as directory:
        room, person = directory.rooms.get(channel), directory.person(speaker or "")
        return person if room and speaker and is_alone_in(room, person) else frozenset()


def sight_of(parts: Parts, viewer: Viewer, speaker: str | None = None) -> Sight:
    """The same view of the messages."""
    sight = parts.router.operators_sight(viewer.connection, state.read(viewer.connection), None)
    scope = replace(sight.scope if viewer.scope is None else viewer.scope, until=viewer.known_at)
    return replace(sight, scope=scope, speaker=viewer.person(speaker) if speaker else frozenset())


def find_fact(viewer: Viewer, id: str) -> Run:
    """A fact that the viewer may not see is answered like one that does not exist."""
    if not _FACT_ID.fullmatch(id):
        raise InvalidInputError("fact: an id is 16 hexadecimal digits; `memroute recall` lists them")
    key = int(id, 16)
    if run := fold(viewer, statements.by_key(viewer.connection, [key])).get(key):
        return run
    raise NotFoundError(f"there is no fact {id}")
