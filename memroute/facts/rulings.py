"""Stores rulings and subscriptions. They take effect at intake, without waiting for the stream."""

from memroute import clock, events
from memroute.facts import outbox
from memroute.facts.statements import claim_of, digest
from memroute.models import Change
from memroute.store import Connection, audit, channels, erasures, messages, notices, rulings, statements
from memroute.store.notices import SubscriptionRow
from memroute.store.rulings import RulingRow

_CHANGES: dict[str, Change] = {"supersede": "superseded", "retract": "retracted", "forget": "forgotten"}


def record(connection: Connection, event: events.FactEvent, at: int, identity: bytes, actor: str) -> bool:
    """False for a repeat, and for what an erasure has taken. `identity` is the same for repeats of the event."""
    within = event.within if isinstance(event, events.Ruling) else None
    cutoffs = erasures.cutoffs_of(connection, erasures.subjects_of(within or event.channel, event.author))
    if any(at <= cutoff for cutoff in cutoffs.values()):
        return False
    dated = events.EVENT.dump_json(event.model_copy(update={"at": clock.to_datetime(at)}), exclude_none=True)
    if isinstance(event, events.Ruling):
        return _rule(connection, event, at, digest(identity.hex()), dated, actor)
    is_active = event.type == "subscribe"
    subject = notices.DIGEST_SUBJECT if event.digest else outbox.subject_key(event.subject)
    wish = SubscriptionRow(event.channel, subject, is_active, at, event.author, dated)
    if is_new := notices.subscribe(connection, wish):
        audit.record(connection, actor, event.type, channel=event.channel)
    return is_new


def erase_decided_by(connection: Connection, people: list[str], addresses: list[str]) -> None:
    """Erase the rulings and subscriptions of these people and channels, since those hold their words."""
    rooms = list(channels.keys_of(connection, addresses).values())
    rulings.remove(connection, rulings.made_by(connection, people, rooms))
    notices.remove_subscriptions(connection, people, addresses)


def _rule(connection: Connection, event: events.Ruling, at: int, key: int, dated: bytes, actor: str) -> bool:
    keys = channels.register(connection, [*filter(None, {event.channel, event.within})])
    channel = keys[event.channel]
    if messages.taken_ids(connection, channel, [event.id]) and not messages.by_id(connection, channel, [event.id]):
        return False
    fact, other = int(event.fact, 16), int(event.other, 16) if event.other else None
    within, reason = keys.get(event.within or ""), event.reason.encode()
    ruling = RulingRow(key, event.action, fact, other, at, event.author, within, reason, None, channel, event.id, dated)
    if not rulings.add(connection, ruling):
        return False
    # A fact's id is a digest of its words, so the log names the message instead.
    audit.record(connection, actor, f"{event.action} fact", channel=event.channel, id=event.id)
    if (change := _CHANGES.get(event.action)) and not _was_announced(connection, ruling):
        outbox.announce(connection, statements.by_key(connection, ruling.named[-1:]), change, at)
    return True


def _was_announced(connection: Connection, ruling: RulingRow) -> bool:
    """Whether the winner of a supersede had replaced the loser by itself, and so has sent its own notice."""
    found = {statement.key: statement for statement in statements.by_key(connection, ruling.named)}
    old, new = found.get(ruling.fact), found.get(ruling.other or 0)
    return bool(old and new and old.slot == new.slot and old.order < new.order and claim_of(new).changes)
