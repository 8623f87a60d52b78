"""The pages for a channel's conversations, for catching up, and for digests."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel

from memroute.api import catchup, digests
from memroute.api.access import find_channel, find_person
from memroute.api.reading import Filters
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import Frequency, Language, Weekday
from memroute.models import ConversationState
from memroute.server.console.request import Day, OperatorForm, Sent, SignedIn, Typed

router = APIRouter()

_CONVERSATIONS_SHOWN = 50
_CATCH_UP_TOKENS = 3000


class DigestForm(BaseModel):
    """A digest's schedule, with its channels as the operator typed them."""

    channel: Typed
    within: Typed = ""
    every: Frequency = "day"
    weekday: Weekday = "mon"
    time: Typed = "09:00"
    language: Language = "en"


@router.get("/channel/conversations")
def show_conversations(
    visit: SignedIn,
    id: Typed,
    state: ConversationState | Literal[""] = "",
    since: Annotated[Day, Query(alias="from")] = None,
    until: Annotated[Day, Query(alias="to")] = None,
) -> Response:
    channel = find_channel(visit.services, id)

    def answer() -> dict[str, object]:
        filters = Filters(within=channel, since=visit.start_of(since), until=visit.end_of(until))
        found = catchup.conversations(
            visit.services, state=state or None, limit=_CONVERSATIONS_SHOWN, actor=visit.actor, **filters
        )
        return {"conversations": found, "may_have_more": len(found) == _CONVERSATIONS_SHOWN}

    return visit.form_page("conversations", answer, channel=channel, state=state, since=since, until=until)


@router.get("/catch-up")
def show_catch_up(
    visit: SignedIn,
    within: Typed = "",
    channel: Typed = "",
    speaker: Typed = "",
    since: Annotated[Day, Query(alias="from")] = None,
    until: Annotated[Day, Query(alias="to")] = None,
) -> Response:
    services = visit.services

    def answer() -> dict[str, object]:
        report = catchup.catch_up(
            services,
            within=find_channel(services, within) if within else None,
            channel=find_channel(services, channel) if channel else None,
            speaker=find_person(services, speaker, allow_unknown=False) if speaker else None,
            since=visit.start_of(since),
            until=visit.end_of(until),
            budget=_CATCH_UP_TOKENS,
            prose=False,  # opening a page should not call the LLM
            actor=visit.actor,
        )
        return {"report": report}

    return visit.form_page(
        "catch_up", answer, within=within, channel=channel, speaker=speaker, since=since, until=until
    )


@router.get("/digests")
def show_digests(visit: SignedIn) -> Response:
    return visit.page("digests", digests=digests.digests(visit.services), form=DigestForm(channel=""))


@router.post("/digests")
def subscribe(visit: OperatorForm, form: Annotated[DigestForm, Form()]) -> Response:
    services = visit.services
    try:
        channel = find_channel(services, form.channel)
        within = find_channel(services, form.within) if form.within else None
        schedule = form.model_dump(exclude={"channel", "within"})
        digest = digests.subscribe_digest(services, channel=channel, within=within, **schedule, actor=visit.actor)
    except (InvalidInputError, NotFoundError) as error:
        listed = digests.digests(services)
        return visit.page("digests", 422, digests=listed, form=form, problem=str(error), address=visit.url("/digests"))
    return visit.telling(
        visit.redirect("/digests"), f"{channel} gets its next digest on {digest.next_at:%Y-%m-%d at %H:%M}."
    )


@router.post("/digests/stop")
def unsubscribe(visit: OperatorForm, channel: Sent) -> Response:
    if all(digest.channel != channel for digest in digests.digests(visit.services)):
        return visit.telling(visit.redirect("/digests"), f"Nothing was changed: {channel} gets no digest.", "warn")
    digests.unsubscribe_digest(visit.services, channel=channel, actor=visit.actor)
    return visit.telling(visit.redirect("/digests"), f"{channel} no longer gets a digest.")
