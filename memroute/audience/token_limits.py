"""Narrows every scope to a set of channels, for the length of one caller's request.

It is applied where scopes are made and not passed from call to call, so that no way of reading can leave it out.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from memroute.audience.directory import Directory
from memroute.scope import Scope

_patterns: ContextVar[Collection[str] | None] = ContextVar("confinement", default=None)


@contextmanager
def limited_to_channels(patterns: Collection[str] | None) -> Iterator[None]:
    """Each pattern is a channel, or the start of several and `*`. None confines nothing."""
    before = _patterns.set(patterns)
    try:
        yield
    finally:
        _patterns.reset(before)


def covers(patterns: Collection[str], channel: str) -> bool:
    return channel in patterns or channel.startswith(_prefixes(patterns))


def apply_token_limit(scope: Scope, directory: Directory) -> Scope:
    """A channel that has changed its id stays inside under all of them."""
    if (patterns := _patterns.get()) is None:
        return scope
    rooms = [directory.rooms[address] for address in patterns if address in directory.rooms]
    if prefixes := _prefixes(patterns):
        rooms += [room for address, room in directory.rooms.items() if address.startswith(prefixes)]
    inside = {each.key for room in rooms for each in room.with_former_ids}
    partial = {key: reach for key, reach in scope.partial.items() if key in inside}
    return replace(scope, whole=scope.whole & inside, partial=partial)


def _prefixes(patterns: Collection[str]) -> tuple[str, ...]:
    return tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
