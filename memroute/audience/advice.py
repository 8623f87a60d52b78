"""Tells an operator why a flow is blocked, and the command that opens it."""

import shlex
from itertools import islice
from typing import NamedTuple

from memroute.audience.directory import Room
from memroute.audience.rule import Audience, teams_with_access
from memroute.clock import BEGINNING, END
from memroute.scope import WHOLE

_BLOCKERS_NAMED = 5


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
    limits = list(audience.latecomers(source))
    strangers = [min(person) for person, since in limits if since == END]
    if strangers:
        return _naming("not-a-reader", strangers, f"can read {here} but not {there}", share)
    if limits:
        return _naming(
            "joined-later", [min(person) for person, _ in limits], f"joined {there} after it was said", share
        )
    return _UNTRACED


def _naming(rule: str, identities: list[str], predicate: str, command: str) -> Obstacle:
    named = list(islice(identities, _BLOCKERS_NAMED))
    more = f" and {len(identities) - len(named)} more" if len(identities) > len(named) else ""
    return Obstacle(rule, f"{', '.join(named)}{more} {predicate}", command)
