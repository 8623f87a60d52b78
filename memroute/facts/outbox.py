"""Queues a notice in the transaction that changes a fact. Who may receive it is decided on delivery."""

from collections.abc import Sequence

from memroute import clock
from memroute.facts.statements import claim_of, handle_of, is_within, spelling_of
from memroute.models import Change
from memroute.store import Connection, kv, notices, statements
from memroute.store.notices import WEBHOOK
from memroute.store.statements import Statement

KEPT_FOR = 7 * clock.DAY
_WEBHOOK_MARK = "webhook"
_MOST_RELATED = 20


def expect_webhook(connection: Connection) -> None:
    """Noted in the store, so that a command run without the server's settings queues for it too."""
    kv.put(connection, _WEBHOOK_MARK, "configured", KEPT_FOR)


def announce(connection: Connection, changed: Sequence[Statement], change: Change, at: int | None = None) -> None:
    """For "superseded", these are the statements that won. `at` is the time of a ruling."""
    if not changed:
        return
    subscriptions, queued = notices.active_subscriptions(connection), list[tuple[str, int, str]]()
    webhook = [WEBHOOK] if kv.get(connection, _WEBHOOK_MARK) else []
    for statement in changed if webhook or subscriptions else ():
        related = _related(connection, statement)
        if change == "superseded" and not related and not claim_of(statement).about_speaker:
            continue  # there is nothing that it could have changed
        # An import of old history is no news to a channel.
        listening = [each for each in subscriptions if each.at <= (at or statement.at)]
        handles = {each.subject for each in (statement, *related)}
        channels = {
            each.channel
            for each in listening
            if not each.subject or any(is_within(handle, handle_of(each.subject)) for handle in handles)
        }
        queued += [(channel, statement.key, change) for channel in [*webhook, *sorted(channels)]]
    notices.add(connection, queued, clock.now())


def subject_key(subject: str | None) -> str:
    return spelling_of(subject or "")


def _related(connection: Connection, statement: Statement) -> list[Statement]:
    """Some of the statements that it may change, which may name the subject otherwise."""
    judged = statements.by_key(connection, [link.old for link in statements.links_of(connection, [statement.key])])
    same_slot = statements.in_slots(connection, {statement.slot} - {0}, _MOST_RELATED)
    return [each for each in (*judged, *same_slot) if each.key != statement.key]
