"""What searches, listings and reports share: the view of one audience, and the filters that narrow it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import TypedDict

from memroute import clock
from memroute.catchup.selection import MessageFilter, people_called, spellings_of
from memroute.errors import InvalidInputError
from memroute.models import ContextRequest
from memroute.router.name_resolution import channels_called
from memroute.router.read_context import ReadContext
from memroute.services import Services
from memroute.store import state


class Filters(TypedDict, total=False):
    """The filters as a caller gives them. `operations.py` says what each means."""

    within: str | None
    author: str | None
    since: datetime | None
    until: datetime | None
    thread: str | None
    topic: int | None
    entity: str | None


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
        raise InvalidInputError("a speaker needs the channel that they speak in, to tell who else would see the answer")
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
    since, until = filters.get("since"), filters.get("until")
    within, author, entity = filters.get("within"), filters.get("author"), filters.get("entity")
    if since and until and since > until:
        raise InvalidInputError("since: should not be after until")
    return MessageFilter(
        channels=channels_called(reader, within) if within else None,
        authors=(_identities(reader, author) or frozenset([author])) if author else frozenset(),
        since=clock.to_micros(since) if since else clock.BEGINNING,
        until=clock.to_micros(until) if until else clock.END,
        thread=filters.get("thread"),
        topic=filters.get("topic"),
        subject=spellings_of(reader, entity) if entity else None,
    )


def _identities(reader: ReadContext, author: str) -> frozenset[str]:
    if author == "me":
        return reader.speaker
    return reader.checker.person(author) if ":" in author else people_called(reader, author)
