"""Grants and linked identities. Every change is previewed before it can be made."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel

from memroute.api import access, chat
from memroute.server.console import grant_preview
from memroute.server.console.request import OperatorsForm, PageNumber, Reader, Typed

router = APIRouter()

_PAGE = 25
_SECONDS_FOR_PREVIEW = 0.07


class AccessChange(BaseModel):
    type: Typed = "share"
    subject: Typed = ""
    kind: Typed = ""
    other: Typed = ""
    thorough: bool = False


@router.get("/access")
def show_access(visit: Reader, page: PageNumber = 1) -> Response:
    services, shown = visit.services, slice(_PAGE * (page - 1), _PAGE * page)
    grants, links, teams = (
        access.list_grants(services),
        access.list_links(services),
        list(access.list_teams(services).items()),
    )
    return visit.page(
        "access",
        grants=grants[shown],
        links=links[shown],
        teams=teams[shown],
        page=page,
        has_more=max(len(grants), len(links), len(teams)) > shown.stop,
    )


@router.get("/access/change")
def show_change(visit: Reader, change: Annotated[AccessChange, Query()]) -> Response:
    def answer() -> dict[str, object]:
        if not (change.subject and (change.other or change.type == "unlink")):
            return {}
        event = grant_preview.propose(visit.services, change.type, change.subject, change.kind, change.other)
        seconds = None if change.thorough else _SECONDS_FOR_PREVIEW
        return {
            "event": event,
            "exposure": grant_preview.preview(visit.services, event, seconds=seconds),
            "confirmed": event.model_dump_json(exclude_none=True),
        }

    return visit.form_page("change", answer, change=change)


@router.post("/access/change")
def make_change(visit: OperatorsForm, event: Annotated[str, Form()]) -> Response:
    """It takes the very event that was previewed, since a name may have come to mean somebody else meanwhile."""
    chat.ingest(visit.services, [grant_preview.read_proposal(event)], actor=visit.actor)
    return visit.redirect("/access", done="changed")
