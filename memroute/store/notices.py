"""Subscriptions to fact changes, and the outbox of notices waiting to be delivered."""

from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from memroute.store.batches import MANY, add_rows, run_for
from memroute.store.tables import notices, subscriptions

WEBHOOK = ""
DIGEST: Final = "digest"  # the `change` of a notice that is a digest; its `statement` is then the start of its period
DIGEST_SUBJECT = " digest"  # no fact's subject starts with a space


class SubscriptionRow(NamedTuple):
    """A channel's latest subscribe or unsubscribe for one subject."""

    channel: str
    subject: str
    active: bool
    at: int
    author: str | None
    event: bytes


class Pending(NamedTuple):
    """A notice waiting to be delivered."""

    key: int
    channel: str
    statement: int
    change: str
    made_at: int
    attempts: int


_s, _n = subscriptions.c, notices.c
_ACTIVE = select(*_s[SubscriptionRow._fields]).where(_s.active).order_by(_s.channel, _s.subject)


def subscribe(connection: Connection, new: SubscriptionRow) -> bool:
    """Store a subscribe or unsubscribe. Return False if one at least as recent is already stored."""
    same = (_s.channel == new.channel) & (_s.subject == new.subject)
    if connection.execute(select(_s.at).where(same, _s.at >= new.at)).first():
        return False
    connection.execute(delete(subscriptions).where(same))
    connection.execute(insert(subscriptions), new._asdict())
    return True


def active_subscriptions(connection: Connection) -> list[SubscriptionRow]:
    return list(map(SubscriptionRow._make, connection.execute(_ACTIVE.where(_s.subject != DIGEST_SUBJECT))))


def active_digests(connection: Connection) -> list[SubscriptionRow]:
    return list(map(SubscriptionRow._make, connection.execute(_ACTIVE.where(_s.subject == DIGEST_SUBJECT))))


def subscription_events(connection: Connection) -> list[bytes]:
    return list(connection.execute(select(_s.event).order_by(_s.at, _s.channel, _s.subject)).scalars())


def remove_subscriptions(connection: Connection, authors: Collection[str], channels: Collection[str]) -> None:
    connection.execute(delete(subscriptions).where(_s.author.in_(authors) | _s.channel.in_(channels)))
    connection.execute(delete(notices).where(_n.channel.in_(channels)))


def add(connection: Connection, new: Iterable[tuple[str, int, str]], now: int) -> None:
    """Each is a channel, a statement and what became of it. One that waits already is not added again."""
    rows = (
        {"channel": channel, "statement": statement, "change": change, "made_at": now, "due_at": now, "attempts": 0}
        for channel, statement, change in new
    )
    add_rows(connection, notices, rows, if_new=True)


def due(connection: Connection, prefix: str | None, now: int, limit: int, *, digests: bool = False) -> list[Pending]:
    """Oldest first: the webhook's if `prefix` is None, or else those of the channels that begin with it."""
    query = select(*_n[Pending._fields]).where(_n.due_at <= now).order_by(_n.key).limit(limit)
    query = query.where(_n.change == DIGEST if digests else _n.change != DIGEST)
    if prefix is None:
        query = query.where(_n.channel == WEBHOOK)
    else:
        query = query.where(_n.channel > WEBHOOK, _n.channel.startswith(prefix, autoescape=True))
    return list(map(Pending._make, connection.execute(query)))


def postpone(connection: Connection, keys: Collection[int], until: int, *, failed: bool = False) -> None:
    later = update(notices).where(_n.key.in_(MANY)).values(due_at=until, attempts=_n.attempts + int(failed))
    run_for(connection, later, keys)


def remove(connection: Connection, keys: Collection[int]) -> None:
    run_for(connection, delete(notices).where(_n.key.in_(MANY)), keys)


def remove_about(connection: Connection, statements: Collection[int]) -> None:
    run_for(connection, delete(notices).where(_n.statement.in_(MANY)), statements)


def expire(connection: Connection, before: int) -> int:
    return connection.execute(delete(notices).where(_n.made_at < before)).rowcount
