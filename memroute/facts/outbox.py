"""Queues word of a change, in the transaction that makes it. Who may hear of it is decided on delivery."""

from collections.abc import Sequence

from memroute import clock
from memroute.facts.statements import handle_of, is_within
from memroute.models import Change
from memroute.store import Connection, kv, notices, statements
from memroute.store.notices import WEBHOOK
from memroute.store.statements import Statement

KEPT_FOR = 7 * clock.DAY
_WEBHOOK_MARK = "webhook"


def expect_webhook(connection: Connection) -> None:
    """Noted in the store, so that a command run without the server's settings queues for it too."""
    kv.put(connection, _WEBHOOK_MARK, "configured", KEPT_FOR)


def announce(connection: Connection, changed: Sequence[Statement], change: Change, at: int | None = None) -> None:
    """For "superseded", these are the statements that won. `at` is the time of a ruling."""
    if not changed:
        return
    subscriptions, queued = notices.active_subscriptions(connection), list[tuple[str, int, str]]()
    webhook = [WEBHOOK] if kv.get(connection, _WEBHOOK_MARK) else []
    for statement in changed:
        # An import of old history is no news to a channel.
        listening = [each for each in subscriptions if each.at <= (at or statement.at)]
        handles = _handles(connection, statement) if any(each.subject for each in listening) else []
        channels = {
            each.channel
            for each in listening
            if not each.subject or any(is_within(handle, each.subject) for handle in handles)
        }
        queued += [(channel, statement.key, change) for channel in [*webhook, *sorted(channels)]]
    notices.add(connection, queued, clock.now())


def subject_key(subject: str | None) -> str:
    return handle_of(subject or "")


def _handles(connection: Connection, statement: Statement) -> list[str]:
    """A change may name its subject otherwise than the statement that it changes did."""
    return [statement.subject, *(other.subject for _, other in statements.neighbours(connection, [statement.key]))]
