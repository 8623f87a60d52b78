"""A channel's history as a person reads it, and the messages behind a decision."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from memroute import clock
from memroute.api.access import find_person
from memroute.api.messages import message_records, note_reading, numbers_in
from memroute.errors import NotFoundError, StorageError
from memroute.models import MessageRecord, Result, Source
from memroute.router.explaining import block_ids
from memroute.services import LIBRARY, Services
from memroute.store import Connection, activity, channels, messages
from memroute.store.messages import StoredMessage
from memroute.text.people import aliases_of
from memroute.topics.labels import label_of

_PAGE = 60
_CHARACTERS_LABELLED = 200  # of each message


class Excerpt(Result):
    messages: list[MessageRecord]
    unreadable: dict[str, str]  # by block: why its originals are left out


class Timeline(Excerpt):
    topics: dict[int, str]  # the label of each topic on this page, in order of appearance
    decisions: dict[str, str]  # by the id of a reply of the bot's
    next: str | None  # the cursor of the older messages


def read_timeline(
    services: Services,
    channel: str,
    *,
    topic: int | None = None,
    person: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    cursor: str | None = None,
    actor: str = LIBRARY,
) -> Timeline:
    """The latest messages that pass the filters, oldest first. A person is all their linked identities."""
    before = min(
        numbers_in(cursor, 2) if cursor else [clock.END, 0], [clock.to_micros(until) if until else clock.END, 0]
    )
    identity = find_person(services, person) if person else None
    with services.database.read() as connection:
        with services.directory(connection) as directory:
            authors = directory.person(identity) if identity else frozenset()
        page = activity.timeline_page(
            connection,
            channels.key_of(connection, channel),
            before=before,
            since=clock.to_micros(since) if since else clock.BEGINNING,
            topic=topic,
            authors=authors,
            limit=_PAGE,
        )
        found = messages.by_key(connection, page.decisions)
        excerpt = _excerpt(services, connection, found)
    note_reading(services, actor, excerpt.messages)
    return Timeline(
        **dict(excerpt),
        topics=_labels(excerpt.messages),
        decisions={message.id: decision for message in found if (decision := page.decisions[message.key])},
        next="_".join(map(str, page.next)) if page.next else None,
    )


def read_sources(services: Services, sources: Sequence[Source], *, actor: str = LIBRARY) -> Excerpt:
    """Those of these messages that still exist, oldest first."""
    ids = defaultdict(set)
    for source in sources:
        ids[source.channel].add(source.id)
    with services.database.read() as connection:
        keys = channels.keys_of(connection, ids)
        found = [m for channel, key in keys.items() for m in messages.by_id(connection, key, ids[channel]).values()]
        excerpt = _excerpt(services, connection, found)
    note_reading(services, actor, excerpt.messages)
    return excerpt


def block_of(services: Services, channel: str, id: str) -> str:
    with services.database.read() as connection, services.directory(connection):
        if not (message := messages.by_id(connection, channels.key_of(connection, channel), [id]).get(id)):
            raise NotFoundError(f"{channel} has no message {id}")
        return block_ids(connection, services.checker, {message.block})[message.block]


def _excerpt(services: Services, connection: Connection, found: Sequence[StoredMessage]) -> Excerpt:
    """One damaged segment does not hide the messages around it."""
    ordered, faults = sorted(found, key=messages.chronological), {}
    try:
        return Excerpt(messages=message_records(services, connection, ordered), unreadable={})
    except StorageError:
        for block in {message.block for message in ordered}:
            try:
                message_records(services, connection, [message for message in ordered if message.block == block])
            except StorageError as error:
                faults[block] = str(error)
    records = message_records(services, connection, [message for message in ordered if message.block not in faults])
    with services.directory(connection):
        ids = block_ids(connection, services.checker, set(faults))
    return Excerpt(messages=records, unreadable={ids[block]: fault for block, fault in faults.items()})


def _labels(records: Sequence[MessageRecord]) -> dict[int, str]:
    texts = defaultdict(list)
    for record in records:
        texts[record.topic].append(record.text[:_CHARACTERS_LABELLED])
    names = frozenset().union(*map(aliases_of, {record.name for record in records if record.name}))
    return {topic: label_of(said, names) for topic, said in texts.items()}
