"""The list of channels, and each one's timeline and audience."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Response

from memroute import clock
from memroute.api import access
from memroute.api.messages import (
    cited_messages,
    find_message,
    note_reading,
    numbers_in,
    readable_records,
    topic_records,
)
from memroute.events import MessageId
from memroute.models import MessageRecord, Result, Source, TopicRecord
from memroute.router.explain import block_ids
from memroute.server.console.request import Day, Number, PageNumber, SignedIn, Typed
from memroute.services import LIBRARY, Services
from memroute.store import Connection, activity, channels, messages
from memroute.store.messages import StoredMessage

router = APIRouter()

_PAGE, _MESSAGES_A_PAGE = 25, 60
_COLOURS = 8  # in the stylesheet
_FLOWS_SHOWN, _MEMBERS_SHOWN, _EVERYTHING = 12, 40, 1_000_000


class Excerpt(Result):
    """Messages to show, and the blocks whose originals could not be read."""

    messages: list[MessageRecord]
    unreadable: dict[str, str]  # by block: why its key points stand in for its originals


class Timeline(Excerpt):
    """One page of a channel's history."""

    topics: list[TopicRecord]  # those on this page, the latest first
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
    """The latest messages that pass the filters, oldest first. `person` includes their linked identities."""
    before = min(
        numbers_in(cursor, 2) if cursor else [clock.END, 0], [clock.to_micros(until) if until else clock.END, 0]
    )
    identity = access.find_person(services, person, allow_unknown=False) if person else None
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
            limit=_MESSAGES_A_PAGE,
        )
        found = messages.by_key(connection, page.decisions)
        excerpt = _excerpt(services, connection, found)
    topics = topic_records(services, {message.topic for message in found})
    note_reading(services, actor, [excerpt, topics])
    return Timeline(
        **dict(excerpt),
        topics=topics,
        decisions={message.id: decision for message in found if (decision := page.decisions[message.key])},
        next="_".join(map(str, page.next)) if page.next else None,
    )


def read_sources(services: Services, sources: Sequence[Source], *, actor: str = LIBRARY) -> Excerpt:
    """Those of these messages that still exist, oldest first."""
    with services.database.read() as connection:
        excerpt = _excerpt(services, connection, cited_messages(connection, sources))
    note_reading(services, actor, excerpt.messages)
    return excerpt


def block_of(services: Services, channel: str, id: str) -> str:
    with services.database.read() as connection, services.directory(connection):
        message = find_message(connection, channel, id)
        return block_ids(connection, services.checker, {message.block})[message.block]


def _excerpt(services: Services, connection: Connection, found: Sequence[StoredMessage]) -> Excerpt:
    records = readable_records(services, connection, sorted(found, key=messages.chronological))
    return Excerpt(messages=records, unreadable={record.block: record.fault for record in records if record.fault})


def _cursor_around(services: Services, channel: str, id: str) -> str | None:
    """The cursor of the page that has this message in its middle. None if that is the latest page."""
    with services.database.read() as connection:
        message = find_message(connection, channel, id)
        later = messages.sizes_after(connection, message.channel, [message.at, message.key], _MESSAGES_A_PAGE // 2)
        if len(later) < _MESSAGES_A_PAGE // 2:
            return None
        [last] = messages.by_key(connection, list(later)[-1:])
    return f"{last.at}_{last.key}"


@router.get("/channels")
def show_channels(visit: SignedIn, q: Typed = "", page: PageNumber = 1) -> Response:
    listed = access.list_channels(visit.services, _PAGE, _PAGE * (page - 1), matching=q)
    return visit.page("channels", listed=listed, q=q, page=page, has_more=_PAGE * page < listed.total)


@router.get("/channel")
def show_timeline(
    visit: SignedIn,
    id: Typed,
    topic: Number = None,
    person: Typed = "",
    since: Annotated[Day, Query(alias="from")] = None,
    until: Annotated[Day, Query(alias="to")] = None,
    cursor: str | None = None,
    message: MessageId | None = None,
) -> Response:
    channel = access.find_channel(visit.services, id)
    if message and not (cursor or person or since or until or topic):
        cursor = _cursor_around(visit.services, channel, message)

    def answer() -> dict[str, object]:
        found = read_timeline(
            visit.services,
            channel,
            topic=topic,
            person=person,
            since=visit.start_of(since),
            until=visit.end_of(until),
            cursor=cursor,
            actor=visit.actor,
        )
        days = groupby(found.messages, lambda said: said.at.astimezone(visit.services.settings.timezone).date())
        return {
            "timeline": found,
            "days": [list(said) for _, said in days],
            "colours": {each.topic: place % _COLOURS for place, each in enumerate(found.topics)},
        }

    filters = {"topic": topic, "person": person, "since": since, "until": until, "cursor": cursor}
    return visit.form_page("timeline", answer, channel=channel, wanted=message, **filters)


@router.get("/channel/audience")
def show_audience(visit: SignedIn, id: Typed, everything: bool = False) -> Response:
    limit = _EVERYTHING if everything else _FLOWS_SHOWN
    detail = access.describe_channel(visit.services, id, limit)
    outflows = access.outflows(visit.services, detail.channel)
    return visit.page(
        "audience",
        channel=detail.channel,
        detail=detail,
        members=detail.member_list[: None if everything else _MEMBERS_SHOWN],
        outflows=outflows[:limit],
        outflow_count=len(outflows),
    )
