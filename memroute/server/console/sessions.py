"""Sign-ins to the console. A session lasts only as long as the token that opened it."""

import hashlib
import hmac
import secrets
from typing import Literal, NamedTuple

from memroute import clock
from memroute.api.tokens import FIRST_OPERATOR, find_token, first_operators_token, list_tokens
from memroute.errors import InvalidInputError
from memroute.services import Services
from memroute.store import audit, kv

LIFETIME = 12 * clock.HOUR


class User(NamedTuple):
    name: str
    role: Literal["operator", "auditor"]


def sign_in(services: Services, token: str) -> str:
    """Returns the new session's secret, of which only a digest is kept."""
    token = token.strip()
    if hmac.compare_digest(token.encode(), first_operators_token(services).encode()):
        name = FIRST_OPERATOR
    elif found := find_token(services, token):
        name = found.name
    else:
        raise InvalidInputError("that is not a token of this memory, or it was revoked")
    secret = new_secret()
    if not (holder := _holder(services, name, secret)):
        raise InvalidInputError("that is a bot's token; the console needs an operator's or an auditor's")
    with services.database.write() as connection:
        kv.expire(connection)
        kv.put(connection, _mark(secret), f"{name} {holder[1]}", LIFETIME)
        audit.record(connection, name, "sign-in")
    return secret


def user_of(services: Services, secret: str) -> User | None:
    with services.database.read() as connection:
        name, _, proof = (kv.get(connection, _mark(secret)) or "").partition(" ")
    holder = _holder(services, name, secret) if name else None
    return holder[0] if holder and hmac.compare_digest(proof, holder[1]) else None


def sign_out(services: Services, secret: str) -> None:
    with services.database.write() as connection:
        kv.remove(connection, _mark(secret))


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def sign(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), text.encode(), hashlib.sha256).hexdigest()


def _holder(services: Services, name: str, secret: str) -> tuple[User, str] | None:
    """Who has the token of this name today, and a proof that differs for any other token given the same name."""
    if name == FIRST_OPERATOR:
        return User(name, "operator"), sign(secret, first_operators_token(services))
    token = next((token for token in list_tokens(services) if token.name == name), None)
    if token is None or token.role == "bot":
        return None
    return User(name, token.role), sign(secret, token.created_at.isoformat())


def _mark(secret: str) -> str:
    return f"console session {sign(secret, 'session')}"
