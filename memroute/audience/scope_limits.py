"""Two limits that narrow every scope made during one call: the channels that the caller's token is limited to, and
the channels whose member lists could not be confirmed (`memroute.member_lists` does the confirming).

Both are context variables that are applied where scopes are made, so that no read path can forget them.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memroute.audience.directory import Directory
from memroute.scope import Scope

_patterns: ContextVar[Collection[str] | None] = ContextVar("token_limit", default=None)


@contextmanager
def limited_to_channels(patterns: Collection[str] | None) -> Iterator[None]:
    """Limit every scope made inside the block to these channels.

    Each pattern is a channel's address, or a prefix followed by `*`. None sets no limit.
    """
    before = _patterns.set(patterns)
    try:
        yield
    finally:
        _patterns.reset(before)


def covers(patterns: Collection[str], channel: str) -> bool:
    """Whether the channel matches one of the patterns."""
    return channel in patterns or channel.startswith(_prefixes(patterns))


def apply_token_limit(scope: Scope, directory: Directory) -> Scope:
    """Narrow a scope to the current token's channels. A channel that changed its id is allowed under all its ids."""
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
    """A scope that a call used, with the channel and speaker that it was made for."""

    channel: str
    speaker: str | None
    scope: Scope
    version: int  # of the directory


@dataclass
class ScopeLog:
    """The scopes that one call has used, and the channels to leave out because their members are unconfirmed."""

    withheld: set[int] = field(default_factory=set)  # channels' keys
    used: dict[tuple[str, str | None], UsedScope] = field(default_factory=dict)
    counted: set[str] = field(default_factory=set)  # channels that a result draws on without citing them


_log: ContextVar[ScopeLog | None] = ContextVar("scope_log", default=None)


@contextmanager
def logging_scopes(log: ScopeLog | None) -> Iterator[None]:
    """Record in `log` every scope made inside the block. Pass None for work whose results nobody is shown."""
    before = _log.set(log)
    try:
        yield
    finally:
        _log.reset(before)


def current_limits() -> tuple[Collection[str] | None, ScopeLog | None]:
    """The arguments of `limited_to_channels` and `logging_scopes` that are in force, to hand to a child process."""
    return _patterns.get(), _log.get()


def note_counted(channels: Iterable[str]) -> None:
    """Have these channels' member lists confirmed too, since a count tells of them even where nothing is quoted."""
    if (log := _log.get()) is not None:
        log.counted.update(channels)


def is_withheld(channel: int) -> bool:
    return (log := _log.get()) is not None and channel in log.withheld


def restrict(scope: Scope, channel: str, speaker: str | None, version: int) -> Scope:
    """Remove the withheld channels from a scope, and record that it was used."""
    if (log := _log.get()) is None:
        return scope
    if log.withheld:
        partial = {key: reach for key, reach in scope.partial.items() if key not in log.withheld}
        scope = replace(scope, whole=scope.whole - log.withheld, partial=partial)
    log.used.setdefault((channel, speaker), UsedScope(channel, speaker, scope, version))
    return scope
