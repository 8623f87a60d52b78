"""What searches, listings and reports share: the view of one audience, and the filters that narrow it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from memroute import clock
from memroute.catchup.selection import MessageFilter, people_called, spellings_of
from memroute.errors import InvalidInputError
from memroute.models import ContextRequest
from memroute.router.name_resolution import channels_called
from memroute.router.read_context import ReadContext
from memroute.services import Services
from memroute.store import state


class Filters(NamedTuple):
    """The filters as a caller gives them. `operations.py` says what each means."""

    within: str | None = None
    author: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    thread: str | None = None
    topic: int | None = None
    entity: str | None = None


@contextmanager
def reading_for(
    services: Services,
    channel: str | None,
    speaker: str | None,
    text: str = "",
    *,
    at: datetime | None = None,
    as_of: datetime | None = None,
) -> Iterator[ReadContext]:
    """What `speaker` may be shown in `channel`. Without a speaker, what all its readers may; without either, all."""
    if speaker and not channel:
        raise InvalidInputError("channel: is needed with a speaker, to tell who else would see the answer")
    with services.priorities.answering.occupied(), services.database.read() as connection:
        now, router = state.read(connection), services.router
        if channel and speaker:
            request = ContextRequest(channel=channel, speaker=speaker, text=text, at=at, as_of=as_of)
            reader = router.read_context(connection, now, request)
        else:
            reader = replace(
                router.operator_read_context(connection, now, None), masker=router.masker(connection, text)
            )
            if channel:
                reader = replace(reader, scope=services.checker.scope(connection, now.audience, channel, None))
        yield reader


def resolve_filters(reader: ReadContext, filters: Filters) -> MessageFilter:
    """A name that this audience does not know matches nothing, whether it is hidden or does not exist."""
    if filters.since and filters.until and filters.since > filters.until:
        raise InvalidInputError("since: should not be after until")
    authors: frozenset[str] = frozenset()
    if (author := filters.author) == "me":
        authors = reader.speaker
    elif author:
        authors = reader.checker.person(author) if ":" in author else people_called(reader, author)
    return MessageFilter(
        channels=channels_called(reader, filters.within) if filters.within else None,
        authors=authors or frozenset(filter(None, [author])),
        since=clock.to_micros(filters.since) if filters.since else clock.BEGINNING,
        until=clock.to_micros(filters.until) if filters.until else clock.END,
        thread=filters.thread,
        topic=filters.topic,
        subject=spellings_of(reader, filters.entity) if filters.entity else None,
    )
