"""What people may decide for themselves from a chat: links between their accounts, and sharing their own DM."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from memroute import clock
from memroute.audience.directory import Directory, Receiver
from memroute.events import Link, Share, Unlink
from memroute.ingest import intake
from memroute.services import Services
from memroute.store import kv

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


def issue_code(services: Services, identity: str) -> str:
    """Replaces the identity's earlier code."""
    code = "-".join("".join(secrets.choice(CODE_LETTERS) for _ in range(4)) for _ in range(2))
    with services.write() as connection:
        if earlier := kv.get(connection, f"code of {identity}"):
            kv.remove(connection, f"link code {earlier}")
        kv.put(connection, f"code of {identity}", digest_of_code(code), CODE_MINUTES * clock.MINUTE)
        kv.put(connection, f"link code {digest_of_code(code)}", identity, CODE_MINUTES * clock.MINUTE)
    return code


def cancel_code(services: Services, digest: str) -> None:
    with services.write() as connection:
        kv.remove(connection, f"link code {digest}")


def redeem_code(services: Services, identity: str, digest: str) -> Redeemed:
    with services.write() as connection:
        attempts = int(kv.get(connection, f"link attempts {identity}") or 0)
        if attempts >= _ATTEMPTS:
            return Redeemed("too_many_attempts")
        owner = kv.get(connection, f"link code {digest}")
        if owner is None:
            kv.put(connection, f"link attempts {identity}", str(attempts + 1), _ATTEMPTS_LAPSE)
            return Redeemed("wrong_code")
        if owner == identity:
            return Redeemed("own_code")
        kv.remove(connection, f"link code {digest}")
        intake.take(connection, [Link(identities=(owner, identity))], identity)
    return Redeemed("linked", other_identities(services, identity))


def other_identities(services: Services, identity: str) -> list[str]:
    with services.database.read() as connection, services.directory(connection) as directory:
        return sorted(directory.person(identity) - {identity})


def unlink(services: Services, identity: str) -> list[str]:
    """Returns the identities that it was linked with."""
    if others := other_identities(services, identity):
        with services.write() as connection:
            intake.take(connection, [Unlink(identity=identity)], identity)
    return others


def sharing(services: Services, channel: str, identity: str) -> Sharing:
    with services.database.read() as connection, services.directory(connection) as directory:
        room = directory.rooms[channel]
        shared_with = sorted(receiver.address for receiver in room.shared_with)
        return Sharing(_own_teams(directory, identity), shared_with, sorted(room.trusted_by))


def share(services: Services, channel: str, identity: str, team: str) -> bool:
    """Only with a team of one's own, or any stranger could put words into its members' contexts."""
    if team not in sharing(services, channel, identity).possible:
        return False
    with services.write() as connection:
        intake.take(connection, [Share(source=channel, team=team)], identity)
    return True


def unshare(services: Services, channel: str, identity: str) -> list[str]:
    """Withdraws every share of the channel, and returns who had one."""
    with services.write() as connection:
        with services.directory(connection) as directory:
            receivers = sorted(directory.rooms[channel].shared_with)
        withdrawals = [Share.model_validate({"type": "unshare", "source": channel, k: to}) for k, to in receivers]
        intake.take(connection, withdrawals, identity)
    return [receiver.address for receiver in receivers]


def ask_to_forget(services: Services, identity: str, subjects: list[str]) -> None:
    with services.write() as connection:
        kv.put(connection, f"forget {identity}", "\n".join(subjects), CONFIRM_MINUTES * clock.MINUTE)


def was_asked_to_forget(services: Services, identity: str, subjects: list[str]) -> bool:
    """Whether they were told lately that just these identities would be erased."""
    with services.database.read() as connection:
        return kv.get(connection, f"forget {identity}") == "\n".join(subjects)


def close_forgetting(services: Services, identity: str) -> None:
    with services.write() as connection:
        kv.remove(connection, f"forget {identity}")


def _own_teams(directory: Directory, identity: str) -> list[str]:
    """The teams that list the person, or that trust a chat which does."""
    person = directory.person(identity)
    rooms = directory.ever_opened_to(Receiver("person", each) for each in person)
    trusting = {team for room in rooms if not person.isdisjoint(room.present.joined) for team in room.trusted_by}
    return sorted(trusting.union(directory.teams_of(person)))
