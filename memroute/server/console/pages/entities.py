"""Entities, their facts over time, and conflicts."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from memroute.api import entities, facts, rulings
from memroute.errors import StaleError
from memroute.events import Moment
from memroute.server.console.drawings import draw, validity
from memroute.server.console.request import Day, OperatorForm, PageNumber, Sent, SignedIn, Typed

router = APIRouter()

_CONFLICTS_A_PAGE, _SETTLEMENTS_SHOWN, _FACTS_SHOWN = 20, 10, 40


@router.get("/entities")
def show_entities(visit: SignedIn) -> Response:
    return visit.page("entities", entities=entities.known_entities(visit.services, limit=60))


@router.get("/entity")
def show_entity(visit: SignedIn, name: Typed, as_of: Day = None) -> Response:
    now, then = datetime.now(UTC), visit.end_of(as_of)
    today = entities.card(visit.services, name)
    card = entities.card(visit.services, name, as_of=then) if then else today
    graph = entities.graph(visit.services, name)
    visit.reads([today, card, graph])
    drawn = [*today.facts[:_FACTS_SHOWN], *today.versions[:_FACTS_SHOWN]]
    return visit.page(
        "entity",
        name=name,
        card=card,
        facts=card.facts[:_FACTS_SHOWN],
        as_of=as_of,
        validity=validity(drawn, now, then or now),
        graph=graph,
        picture=draw(graph),
    )


@router.get("/fact")
def show_fact(visit: SignedIn, id: Typed) -> Response:
    return visit.page("fact", id=id, history=visit.reads(facts.history(visit.services, id)))


@router.get("/conflicts")
def show_conflicts(visit: SignedIn, page: PageNumber = 1) -> Response:
    shown = slice(_CONFLICTS_A_PAGE * (page - 1), _CONFLICTS_A_PAGE * page)
    found = facts.conflicts(visit.services, limit=shown.stop + 1)
    settled = rulings.latest_settlements(visit.services, _SETTLEMENTS_SHOWN)
    visit.reads([found[shown], settled])
    return visit.page("conflicts", conflicts=found[shown], settled=settled, page=page, has_more=len(found) > shown.stop)


@router.post("/conflicts")
def settle_conflict(
    visit: OperatorForm, fact: Sent, other: Sent, action: Annotated[Literal["supersede", "coexist", "merge"], Form()]
) -> Response:
    try:
        rulings.settle_conflict(visit.services, fact, other, action, actor=visit.actor)
    except StaleError:
        return visit.telling(
            visit.redirect("/conflicts"), "Nothing was changed: that pair was already settled.", "warn"
        )
    return visit.telling(visit.redirect("/conflicts"), "The conflict is settled. You can undo that below.")


@router.post("/fact/undo")
def undo_ruling(
    visit: OperatorForm, id: Sent, at: Annotated[Moment, Form()], back: Annotated[Literal["fact", "conflicts"], Form()]
) -> Response:
    page = visit.redirect("/fact", id=id) if back == "fact" else visit.redirect("/conflicts")
    try:
        rulings.undo_ruling(visit.services, id, at, actor=visit.actor)
    except StaleError:
        return visit.telling(page, "Nothing was changed: that ruling was already undone.", "warn")
    return visit.telling(page, "The ruling is undone.")
