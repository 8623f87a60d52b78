"""Entities, their facts over time, and conflicts."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from memroute.operations.facts import cards, recalling, remembering
from memroute.operations.oversight import trends
from memroute.server.console import charts
from memroute.server.console.graph import draw
from memroute.server.console.visit import Day, OperatorsForm, Reader, Sent, Typed

router = APIRouter()

_CONFLICTS_SHOWN, _FACTS_SHOWN = 20, 40


@router.get("/entities")
def show_entities(visit: Reader) -> Response:
    return visit.page("entities", entities=trends.latest_subjects(visit.parts))


@router.get("/entity")
def show_entity(visit: Reader, name: Typed, as_of: Day = None) -> Response:
    now, then = datetime.now(UTC), visit.end_of(as_of)
    today = cards.card(visit.parts, name)
    card = cards.card(visit.parts, name, as_of=then) if then else today
    graph = cards.graph(visit.parts, name)
    drawn = [*today.facts[:_FACTS_SHOWN], *today.versions[:_FACTS_SHOWN]]
    return visit.page(
        "entity",
        name=name,
        card=card,
        facts=card.facts[:_FACTS_SHOWN],
        as_of=as_of,
        validity=charts.validity(drawn, now, then or now),
        graph=graph,
        picture=draw(graph),
    )


@router.get("/fact")
def show_fact(visit: Reader, id: Typed) -> Response:
    return visit.page("fact", id=id, history=recalling.history(visit.parts, id))


@router.get("/conflicts")
def show_conflicts(visit: Reader) -> Response:
    return visit.page("conflicts", conflicts=recalling.conflicts(visit.parts, limit=_CONFLICTS_SHOWN))


@router.post("/conflicts")
def settle(
    visit: OperatorsForm, fact: Sent, other: Sent, action: Annotated[Literal["supersede", "coexist", "merge"], Form()]
) -> Response:
    remembering.improve(visit.parts, fact, action, other=other, actor=visit.actor)
    return visit.redirect("/conflicts", done="settled")
