"""Notes the scopes that one call uses, and keeps out of them the channels whose readers could not be confirmed.

It is applied where scopes are made, so every way of reading takes part. `memory.member_lists` does the confirming.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memroute.scope import Scope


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
