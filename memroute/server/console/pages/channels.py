"""The list of channels, and each one's timeline and audience."""

from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Response

from memroute.api import access
from memroute.server.console import grant_preview, timeline
from memroute.server.console.request import Day, Number, PageNumber, Reader, Typed

router = APIRouter()

_PAGE = 25
_COLOURS = 8  # in the stylesheet
_SECONDS_FOR_OUTFLOWS = 0.02


@router.get("/channels")
def show_channels(visit: Reader, q: Typed = "", page: PageNumber = 1) -> Response:
    listed = access.list_channels(visit.services, _PAGE, _PAGE * (page - 1), matching=q)
    return visit.page("channels", listed=listed, q=q, page=page, has_more=_PAGE * page < listed.total)


@router.get("/channel")
def show_timeline(
    visit: Reader,
    id: Typed,
    topic: Number = None,
    person: Typed = "",
    since: Annotated[Day, Query(alias="from")] = None,
    until: Annotated[Day, Query(alias="to")] = None,
    cursor: str | None = None,
) -> Response:
    channel = access.find_channel(visit.services, id)

    def answer() -> dict[str, object]:
        found = timeline.read_timeline(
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
            "colours": {topic: place % _COLOURS for place, topic in enumerate(reversed(found.topics))},
        }

    filters = {"topic": topic, "person": person, "since": since, "until": until, "cursor": cursor}
    return visit.form_page("timeline", answer, channel=channel, **filters)


@router.get("/channel/audience")
def show_audience(visit: Reader, id: Typed, thorough: bool = False) -> Response:
    detail = access.describe_channel(visit.services, id, limit=12)
    outflows = grant_preview.outflows(
        visit.services, detail.channel, seconds=None if thorough else _SECONDS_FOR_OUTFLOWS
    )
    return visit.page("audience", channel=detail.channel, detail=detail, outflows=outflows)
