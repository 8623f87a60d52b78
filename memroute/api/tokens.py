"""Named, revocable tokens for the HTTP API."""

import hashlib
import json
import secrets
from collections.abc import Collection
from typing import Annotated, Self

import regex
from pydantic import AfterValidator, BaseModel, Field, model_validator

from memroute import clock
from memroute.audience.scope_limits import covers
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import Address
from memroute.files import private
from memroute.models import NewToken, TokenRecord, TokenRole, checked
from memroute.services import LIBRARY, Services
from memroute.store import audit, tokens

FIRST_OPERATOR = "first-operator"
TOKEN_FILE = "token"
_NAME = regex.compile(r"\w[\w.@-]{0,63}")
_MOST_CHANNELS = 1000


def _check_pattern(pattern: str) -> str:
    if "*" in pattern[:-1]:
        raise ValueError("a * should come last, as in web:acme-*")
    return pattern


_Patterns = Annotated[
    list[Annotated[Address, AfterValidator(_check_pattern)]], Field(min_length=1, max_length=_MOST_CHANNELS)
]


class _Limits(BaseModel):
    channels: _Patterns | None
    channel: Address | None
    speaker: Address | None

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if (self.channel is None) != (self.speaker is None):
            raise ValueError("a token is bound to a channel and a speaker together: give both or neither")
        if self.channel and self.channels and not covers(self.channels, self.channel):
            raise ValueError("channel: should be among the token's channels")
        return self


def first_operators_token(services: Services) -> str:
    """The one in the settings, or else the one in the data folder, which is made on first use."""
    if services.settings.token:
        return services.settings.token.get_secret_value().strip()
    path = services.folder / TOKEN_FILE
    with open(path, "a", opener=private) as file:
        if not path.read_text().strip():
            file.write(f"{_new_secret()}\n")
    return path.read_text().split()[0]  # two servers that start together both write, and agree on the first


def create_token(
    services: Services,
    name: str,
    role: TokenRole,
    *,
    channels: Collection[str] | None = None,
    channel: str | None = None,
    speaker: str | None = None,
    actor: str = LIBRARY,
) -> NewToken:
    if not _NAME.fullmatch(name):
        raise InvalidInputError("name: should be up to 64 letters, digits, dots and dashes")
    limits = checked(_Limits, channels=channels, channel=channel, speaker=speaker).model_dump(exclude_none=True)
    if limits and role != "bot":
        raise InvalidInputError(f"role: only a bot's token can be limited or bound; an {role} sees every channel")
    token, secret = tokens.TokenRow(name, role, clock.now(), json.dumps(limits) if limits else None), _new_secret()
    with services.database.write() as connection:
        if name == FIRST_OPERATOR or not tokens.add(connection, token, _digest(secret)):
            raise InvalidInputError(f"name: there is a token called {name} already")
        audit.record(connection, actor, "create-token", name=name, role=role, **limits)
    return NewToken(**dict(_record(token)), token=secret)


def revoke_token(services: Services, name: str, *, actor: str = LIBRARY) -> None:
    if name == FIRST_OPERATOR:
        raise InvalidInputError(
            f"change MEMROUTE_TOKEN, or remove {services.folder / TOKEN_FILE}, and restart the server"
        )
    with services.database.write() as connection:
        if not tokens.remove(connection, name):
            raise NotFoundError(f"there is no token called {name}")
        audit.record(connection, actor, "revoke-token", name=name)


def list_tokens(services: Services) -> list[TokenRecord]:
    with services.database.read() as connection:
        return list(map(_record, tokens.list_all(connection)))


def find_token(services: Services, secret: str) -> TokenRecord | None:
    with services.database.read() as connection:
        token = tokens.by_digest(connection, _digest(secret))
    return _record(token) if token else None


def _record(token: tokens.TokenRow) -> TokenRecord:
    return TokenRecord.model_validate(
        {
            "name": token.name,
            "role": token.role,
            "created_at": clock.to_datetime(token.at),
            **json.loads(token.reach or "{}"),
        }
    )


def _new_secret() -> str:
    return f"mr_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
