"""Named, revocable tokens for the HTTP API."""

import hashlib
import os
import secrets
from datetime import datetime
from typing import Literal, get_args

import regex

from memroute import clock
from memroute.errors import InvalidInputError, NotFoundError
from memroute.operations.parts import LIBRARY, Parts
from memroute.results import Result
from memroute.store import audit, tokens

Role = Literal["operator", "auditor", "bot"]

FIRST_OPERATOR = "first-operator"
TOKEN_FILE = "token"
_NAME = regex.compile(r"\w[\w.@-]{0,63}")


class TokenRecord(Result):
    name: str
    role: Role
    created_at: datetime


class NewToken(TokenRecord):
    token: str


def first_operators_token(parts: Parts) -> str:
    """The one in the settings, or else the one in the data folder, which is made on first use."""
    if parts.settings.token:
        return parts.settings.token.get_secret_value().strip()
    path = parts.folder / TOKEN_FILE
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if not path.read_text().strip():
            file.write(f"{_new_secret()}\n")
    return path.read_text().split()[0]  # two servers that start together both write, and agree on the first


def create_token(parts: Parts, name: str, role: Role, *, actor: str = LIBRARY) -> NewToken:
    """The secret is returned this once; only its digest is kept."""
    if not _NAME.fullmatch(name):
        raise InvalidInputError("name: should be up to 64 letters, digits, dots and dashes")
    if role not in get_args(Role):
        raise InvalidInputError(f"role: should be one of {', '.join(get_args(Role))}")
    at, secret = clock.now(), _new_secret()
    new = NewToken(name=name, role=role, created_at=clock.to_datetime(at), token=secret)
    with parts.database.write() as connection:
        if name == FIRST_OPERATOR or not tokens.add(connection, tokens.Token(name, role, at), _digest(secret)):
            raise InvalidInputError(f"name: there is a token called {name} already")
        audit.record(connection, actor, "create-token", name=name, role=role)
    return new


def revoke_token(parts: Parts, name: str, *, actor: str = LIBRARY) -> None:
    if name == FIRST_OPERATOR:
        raise InvalidInputError(f"change MEMROUTE_TOKEN, or remove {parts.folder / TOKEN_FILE}, and restart the server")
    with parts.database.write() as connection:
        if not tokens.remove(connection, name):
            raise NotFoundError(f"there is no token called {name}")
        audit.record(connection, actor, "revoke-token", name=name)


def list_tokens(parts: Parts) -> list[TokenRecord]:
    with parts.database.read() as connection:
        return list(map(_record, tokens.list_all(connection)))


def find_token(parts: Parts, secret: str) -> TokenRecord | None:
    with parts.database.read() as connection:
        token = tokens.by_digest(connection, _digest(secret))
    return _record(token) if token else None


def _record(token: tokens.Token) -> TokenRecord:
    return TokenRecord.model_validate(
        {"name": token.name, "role": token.role, "created_at": clock.to_datetime(token.at)}
    )


def _new_secret() -> str:
    return f"mr_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
