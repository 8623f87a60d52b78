"""What people may decide for themselves from a chat: links between their accounts, and sharing their own DM."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from memroute import clock
from memroute.audience.directory import Directory, Receiver
from memroute.events import Link, Share, Unlink
from memroute.operations.parts import Parts
from memroute.store import marks
from memroute.worker import intake

CODE_LETTERS = "23456789ABCDEFGHJKLMNPQRSTUVWXYZ"  # none that is mistaken for another
CODE_MINUTES = 10
CONFIRM_MINUTES = 10
_ATTEMPTS, _ATTEMPTS_LAPSE = 5, clock.HOUR


class Redeemed(NamedTuple):
    outcome: Literal["linked", "wrong_code", "own_code", "too_many_attempts"]
    others: list[str] = []  # noqa: RUF012


class Sharing(NamedTuple):
    possible: list[str]  # teams
    shared_with: list[str]
    trusted_by: list[str]


def digest_of_code(code: str) -> str:
    return hashlib.sha256("".join(filter(str.isalnum, code.upper())).encode()).hexdigest()


def issue_code(parts: Parts, identity: str) -> str:
    """Replaces the identity's earlier code."""
    code = "-".join("".join(secrets.choice(CODE_LETTERS) for _ in range(4)) for _ in range(2))
    with parts.write() as connection:
        if earlier := marks.get(connection, f"code of {identity}"):
            marks.remove(connection, f"link code {earlier}")
        marks.put(connection, f"code of {identity}", digest_of_code(code), CODE_MINUTES * clock.MINUTE)
        marks.put(connection, f"link code {digest_of_code(code)}", identity, CODE_MINUTES * clock.MINUTE)
    return code


def cancel_code(parts: Parts, digest: str) -> None:
    with parts.write() as connection:
        marks.remove(connection, f"link code {digest}")


def redeem_code(parts: Parts, identity: str, digest: str) -> Redeemed:
    with parts.write() as connection:
        attempts = int(marks.get(connection, f"link attempts {identity}") or 0)
        if attempts >= _ATTEMPTS:
            return Redeemed("too_many_attempts")
        owner = marks.get(connection, f"link code {digest}")
        if owner is None:
            marks.put(connection, f"link attempts {identity}", str(attempts + 1), _ATTEMPTS_LAPSE)
            return Redeemed("wrong_code")
        if owner == identity:
            return Redeemed("own_code")
        marks.remove(connection, f"link code {digest}")
        intake.take(connection, [Link(identities=(owner, identity))], identity)
    return Redeemed("linked", other_identities(parts, identity))


def other_identities(parts: Parts, identity: str) -> list[str]:
    with parts.database.read() as connection, parts.directory(connection) as directory:
        return sorted(directory.person(identity) - {identity})


def unlink(parts: Parts, identity: str) -> list[str]:
    """Returns the identities that it was linked with."""
    if others := other_identities(parts, identity):
        with parts.write() as connection:
            intake.take(connection, [Unlink(identity=identity)], identity)
    return others


def sharing(parts: Parts, channel: str, identity: str) -> Sharing:
    with parts.database.read() as connection, parts.directory(connection) as directory:
        room = directory.rooms[channel]
        shared_with = sorted(receiver.address for receiver in room.shared_with)
        return Sharing(_own_teams(directory, identity), shared_with, sorted(room.trusted_by))


def share(parts: Parts, channel: str, identity: str, team: str) -> bool:
    """Only with a team of one's own, or any stranger could put words into its members' contexts."""
    if team not in sharing(parts, channel, identity).possible:
        return False
    with parts.write() as connection:
        intake.take(connection, [Share(source=channel, team=team)], identity)
    return True


def unshare(parts: Parts, channel: str, identity: str) -> list[str]:
    """Withdraws every share of the channel, and returns who had one."""
    with parts.write() as connection:
        with parts.directory(connection) as directory:
            receivers = sorted(directory.rooms[channel].shared_with)
        withdrawals = [Share.model_validate({"type": "unshare", "source": channel, k: to}) for k, to in receivers]
        intake.take(connection, withdrawals, identity)
    return [receiver.address for receiver in receivers]


def ask_to_forget(parts: Parts, identity: str, subjects: list[str]) -> None:
    with parts.write() as connection:
        marks.put(connection, f"forget {identity}", "\n".join(subjects), CONFIRM_MINUTES * clock.MINUTE)


def was_asked_to_forget(parts: Parts, identity: str, subjects: list[str]) -> bool:
    """Whether they were told lately that just these identities would be erased."""
    with parts.database.read() as connection:
        return marks.get(connection, f"forget {identity}") == "\n".join(subjects)


def close_forgetting(parts: Parts, identity: str) -> None:
    with parts.write() as connection:
        marks.remove(connection, f"forget {identity}")


def _own_teams(directory: Directory, identity: str) -> list[str]:
    """The teams that list the person, or that trust a chat which does."""
    person = directory.person(identity)
    rooms = directory.ever_opened_to(Receiver("person", each) for each in person)
    trusting = {team for room in rooms if not person.isdisjoint(room.present.joined) for team in room.trusted_by}
    return sorted(trusting.union(directory.teams_of(person)))
