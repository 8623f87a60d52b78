"""Two limits that narrow every scope made during one call: the channels that the caller's token is limited to, and
the channels whose member lists could not be confirmed (`memroute.member_lists` does the confirming).

Both are context variables that are applied where scopes are made, so that no read path can forget them.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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


class UsedScope(NamedTuple):
    channel: str
    speaker: str | None
    scope: Scope
    version: int  # of the directory


@dataclass
class ScopeLog:
    withheld: set[int] = field(default_factory=set)  # channels' keys
    used: dict[tuple[str, str | None], UsedScope] = field(default_factory=dict)


_log: ContextVar[ScopeLog | None] = ContextVar("scope_log", default=None)


@contextmanager
def logging_scopes(log: ScopeLog | None) -> Iterator[None]:
    """None is for scopes by which nothing is shown."""
    before = _log.set(log)
    try:
        yield
    finally:
        _log.reset(before)


def is_withheld(channel: int) -> bool:
    return (log := _log.get()) is not None and channel in log.withheld


def restrict(scope: Scope, channel: str, speaker: str | None, version: int) -> Scope:
    """The scope without the withheld channels."""
    if (log := _log.get()) is None:
        return scope
    if log.withheld:
        partial = {key: reach for key, reach in scope.partial.items() if key not in log.withheld}
        scope = replace(scope, whole=scope.whole - log.withheld, partial=partial)
    log.used.setdefault((channel, speaker), UsedScope(channel, speaker, scope, version))
    return scope
