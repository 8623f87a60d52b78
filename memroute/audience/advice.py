"""Tells an operator why a flow is blocked, and the command that opens it."""

import shlex
from typing import NamedTuple

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.clock import BEGINNING, END
from memroute.scope import WHOLE

_BLOCKERS_NAMED, _BLOCKERS_COUNTED = 5, 50


class Obstacle(NamedTuple):
    rule: str
    reason: str
    command: str


_UNTRACED = Obstacle(
    "untraced-reply", "a grant carries a reply of the bot's only if all that it drew on is known and visible", ""
)


def obstacle(audience: Audience, source: Room) -> Obstacle:
    """Why some or all of `source` cannot be shown to this audience."""
    here, there = audience.room.address, source.address
    share = shlex.join(["memroute", "share", there, "--to", here])
    if closed := next((room for room in (source, audience.room) if room.is_closed), None):
        return Obstacle("closed-channel", f"{closed.address} is closed: the bot has lost its access to it", "")
    if source is not audience.room and audience.reach(source) == WHOLE:
        return Obstacle("token-limit", "the caller's token is limited to other channels", "")
    if source is not audience.room and audience.reach(source).since == BEGINNING:
        return _UNTRACED
    if source is audience.room:
        return Obstacle("joined-later", f"the speaker was not yet in {here}, which hides its history", share)
    if audience.room.readers == "open":
        why = "was never declared" if audience.room.declared_at is None else "is open"
        if source.team:
            share = shlex.join(["memroute", "trust", here, "--team", source.team])
        return Obstacle("open-channel", f"{here} {why}, so nobody can list who reads it", share)
    if not audience.is_listed:
        return Obstacle("empty-audience", f"{audience.room.team or here} has no listed members", share)
    if (team := audience.room.team) and team not in teams_with_access(source):
        reason = f"all of {team} reads {here}, and {there} is not open to that team"
        return Obstacle("team-cannot-read", reason, share)
    strangers, late = list[str](), list[str]()
    for person, since in audience.latecomers(source):
        (strangers if since == END else late).append(min(person))
        if len(strangers) > _BLOCKERS_COUNTED:
            break
    if strangers:
        return _naming("not-a-reader", strangers, f"can read {here} but not {there}", share)
    if late:
        return _naming("joined-later", late, f"joined {there} after it was said", share)
    return _UNTRACED


def _naming(rule: str, identities: list[str], predicate: str, command: str) -> Obstacle:
    named = identities[:_BLOCKERS_NAMED]
    unnamed = "many" if len(identities) > _BLOCKERS_COUNTED else len(identities) - len(named)
    more = f" and {unnamed} more" if unnamed else ""
    return Obstacle(rule, f"{', '.join(named)}{more} {predicate}", command)
