"""Channels' addresses and the integer keys that everything else uses."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from memroute.errors import NotFoundError
from memroute.store import state
from memroute.store.batches import MANY, add_rows, rows_for
from memroute.store.tables import channels

_KEYS = select(channels.c.address, channels.c.key).where(channels.c.address.in_(MANY))


def keys_of(connection: Connection, addresses: Collection[str]) -> dict[str, int]:
    return {address: key for address, key in rows_for(connection, _KEYS, addresses)}  # noqa: C416


def key_of(connection: Connection, address: str) -> int:
    if key := keys_of(connection, [address]).get(address):
        return key
    raise NotFoundError(f"there is no channel {address}; `memroute channels` lists them")


def register(connection: Connection, addresses: Collection[str]) -> dict[str, int]:
    """The key of each address, made where it is new."""
    keys = keys_of(connection, addresses)
    if new := [address for address in addresses if address not in keys]:
        add_rows(connection, channels, ({"address": address} for address in new))
        state.note_audience_change(connection)
        keys |= keys_of(connection, new)
    return keys


def after(connection: Connection, key: int) -> list[tuple[int, str]]:
    return [tuple(row) for row in connection.execute(select(channels).where(channels.c.key > key).order_by("key"))]


def addresses_of(connection: Connection, keys: Collection[int]) -> dict[int, str]:
    return {
        row.key: row.address for row in rows_for(connection, select(channels).where(channels.c.key.in_(MANY)), keys)
    }
