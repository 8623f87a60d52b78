"""Trying a question, and the decisions made before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Form, Response

from memroute import clock
from memroute.api import chat
from memroute.api.access import find_channel, find_person
from memroute.api.messages import numbers_in
from memroute.facts.confidence import UseCounter
from memroute.models import DEFAULT_BUDGET, Context, Explanation, Result
from memroute.server.console.pages import channels
from memroute.server.console.request import Day, Sent, SignedIn, SignedInForm, Typed, Visit
from memroute.services import Services
from memroute.store import audit, decisions

router = APIRouter()


class DecisionPage(Result):
    """One page of logged decisions, and the cursor of the next."""

    decisions: list[Explanation]
    next: str | None


def page_of_decisions(
    services: Services, channel: str | None = None, cursor: str | None = None, limit: int = 40
) -> DecisionPage:
    """Newest first."""
    [before] = numbers_in(cursor, 1) if cursor else [clock.END]
    chat.tidy_decisions(services)
    with services.database.read() as connection:
        found = decisions.page(connection, channel, before, limit + 1)
    return DecisionPage(
        decisions=[Explanation.model_validate_json(explanation) for _, explanation in found[:limit]],
        next=str(found[limit - 1][0]) if len(found) > limit else None,
    )


@router.get("/ask")
def show_form(visit: SignedIn, channel: Typed = "", speaker: Typed = "", decision: Typed = "") -> Response:
    """The browser comes back to a question that it has asked by its `decision`."""

    def answer() -> dict[str, object]:
        return _explained(visit, decision) if decision else {}

    return visit.form_page("ask", answer, channel=channel, speaker=speaker, text="", budget=DEFAULT_BUDGET, as_of=None)


@router.post("/ask")
def ask(
    visit: SignedInForm,
    channel: Sent,
    speaker: Sent,
    text: Annotated[str, Form()] = "",
    budget: Annotated[int, Form()] = DEFAULT_BUDGET,
    as_of: Annotated[Day, Form()] = None,
) -> Response:
    services = visit.services

    def answer() -> dict[str, object]:
        context = try_question(services, channel, speaker, text, budget, visit.end_of(as_of))
        address = visit.url("/ask", channel=channel, speaker=speaker, decision=context.decision)
        return {"context": context, "address": address, **_explained(visit, context.decision)}

    typed = {"channel": channel, "speaker": speaker, "text": text, "budget": budget, "as_of": as_of}
    return visit.form_page("ask", answer, address=visit.url("/ask", channel=channel, speaker=speaker), **typed)


@router.get("/decisions")
def show_decisions(visit: SignedIn, channel: Typed = "", cursor: str | None = None) -> Response:
    def answer() -> dict[str, object]:
        address = find_channel(visit.services, channel, allow_unknown=True) if channel else None
        listed = page_of_decisions(visit.services, address, cursor)
        _note_reading(visit, listed.decisions)
        return {"listed": listed}

    keep_days = visit.services.settings.decisions.keep_days
    return visit.form_page("decisions", answer, channel=channel, cursor=cursor, keep_days=keep_days)


@router.get("/decision")
def show_decision(visit: SignedIn, id: Typed) -> Response:
    return visit.page("decision", **_explained(visit, id))


def _explained(visit: Visit, decision: str) -> dict[str, object]:
    why = chat.explain(visit.services, decision)
    _note_reading(visit, [why])
    return {"why": why, "shown": channels.read_sources(visit.services, why.shown, actor=visit.actor)}


def _note_reading(visit: Visit, explanations: Sequence[Explanation]) -> None:
    """An explanation has the main words of somebody's question."""
    if explanations:
        with visit.services.database.write() as connection:
            channels_read = sorted({why.channel for why in explanations})
            audit.record(
                connection, visit.actor, "read", decisions=[why.id for why in explanations], channels=channels_read
            )


def try_question(
    services: Services, channel: str, speaker: str, text: str, budget: int, as_of: datetime | None
) -> Context:
    """The context that the bot would get. Its facts do not count as used, so a trial changes no later answer."""
    return chat.context(
        replace(services, router=replace(services.router, usage=UseCounter())),
        channel=find_channel(services, channel, allow_unknown=True),
        speaker=find_person(services, speaker),
        text=text,
        budget=budget,
        as_of=as_of,
    )
