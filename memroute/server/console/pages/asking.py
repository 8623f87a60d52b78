"""Trying a question, and the decisions made before."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from memroute.operations import chat
from memroute.operations.oversight import access, timeline, trends, trying
from memroute.results import DEFAULT_BUDGET
from memroute.server.console.visit import Day, Reader, ReadersForm, Sent, Typed

router = APIRouter()


@router.get("/ask")
def show_form(visit: Reader, channel: Typed = "", speaker: Typed = "") -> Response:
    return visit.page("ask", channel=channel, speaker=speaker, text="", budget=DEFAULT_BUDGET, as_of=None)


@router.post("/ask")
def ask(
    visit: ReadersForm,
    channel: Sent,
    speaker: Sent,
    text: Annotated[str, Form()] = "",
    budget: Annotated[int, Form()] = DEFAULT_BUDGET,
    as_of: Annotated[Day, Form()] = None,
) -> Response:
    parts = visit.parts

    def answer() -> dict[str, object]:
        context = trying.try_question(parts, channel, speaker, text, budget, visit.end_of(as_of))
        why = chat.explain(parts, context.decision)
        return {"context": context, "why": why, "shown": timeline.read_sources(parts, why.shown, actor=visit.actor)}

    return visit.form_page("ask", answer, channel=channel, speaker=speaker, text=text, budget=budget, as_of=as_of)


@router.get("/decisions")
def show_decisions(visit: Reader, channel: Typed = "", cursor: str | None = None) -> Response:
    def answer() -> dict[str, object]:
        address = access.channel_address(visit.parts, channel) if channel else None
        return {"listed": trends.page_of_decisions(visit.parts, address, cursor)}

    keep_days = visit.parts.settings.decisions.keep_days
    return visit.form_page("decisions", answer, channel=channel, cursor=cursor, keep_days=keep_days)


@router.get("/decision")
def show_decision(visit: Reader, id: Typed) -> Response:
    why = chat.explain(visit.parts, id)
    return visit.page("decision", why=why, shown=timeline.read_sources(visit.parts, why.shown, actor=visit.actor))
