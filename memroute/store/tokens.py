"""Named access tokens. Only their digests are kept."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from memroute.store import dialect
from memroute.store.tables import tokens


class TokenRow(NamedTuple):
    """An access token's name, role and limits."""

    name: str
    role: str
    at: int
    reach: str | None  # JSON: the channels that it is limited to, and the channel and speaker that it is bound to


_ALL = select(*tokens.c[TokenRow._fields]).order_by(tokens.c.name)
_BY_DIGEST = _ALL.where(tokens.c.digest == bindparam("digest"))


def add(connection: Connection, token: TokenRow, digest: bytes) -> bool:
    """False if the name is taken."""
    return bool(connection.execute(dialect.insert_new(tokens), {**token._asdict(), "digest": digest}).rowcount)


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.execute(delete(tokens).where(tokens.c.name == name)).rowcount)


def by_digest(connection: Connection, digest: bytes) -> TokenRow | None:
    row = connection.execute(_BY_DIGEST, {"digest": digest}).first()
    return TokenRow._make(row) if row else None


def list_all(connection: Connection) -> list[TokenRow]:
    return list(map(TokenRow._make, connection.execute(_ALL)))
