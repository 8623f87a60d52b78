"""The pages for grants, linked identities and teams, and the preview that is shown before every change."""

import re
from typing import Annotated, Literal, Unpack

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel

from memroute.api import access, access_changes
from memroute.api.access_changes import ChangeOptions
from memroute.api.lookup import looking_up
from memroute.errors import InvalidInputError, NotFoundError, StaleError
from memroute.models import AccessChange
from memroute.server.console.request import OperatorForm, PageNumber, SignedIn, Typed
from memroute.services import Services

router = APIRouter()

_PAGE, _MEMBERS_A_PAGE, _FLOWS_A_PAGE = 25, 100, 100


class ChangeForm(BaseModel):
    """A change as the operator typed it.

    `subject` is the channel of a grant, the first identity of a link, or the team. `other` is the receiver, the second
    identity, or the people. `kind` says what the receiver of a share is.
    """

    type: Literal["share", "unshare", "trust", "untrust", "link", "unlink", "add", "remove"] = "share"
    subject: Typed = ""
    kind: Literal["person", "target", "team"] = "person"
    other: Typed = ""
    allow_unknown: bool = False

    def run(self, services: Services, **options: Unpack[ChangeOptions]) -> AccessChange:
        options["allow_unknown"] = self.allow_unknown
        subject, other = self.subject, self.other
        match self.type:
            case "share" | "unshare":
                target, team, person = (other if self.kind == kind else None for kind in ("target", "team", "person"))
                grant = access_changes.share if self.type == "share" else access_changes.unshare
                return grant(services, subject, target=target, team=team, person=person, **options)
            case "trust":
                return access_changes.trust(services, subject, other, **options)
            case "untrust":
                return access_changes.untrust(services, subject, other, **options)
            case "link":
                return access_changes.link(services, [subject, other], **options)
            case "unlink":
                return access_changes.unlink(services, subject, **options)
            case "add":
                people = [each.strip() for each in re.split("[,，、]", other) if each.strip()]
                return access_changes.add_to_team(services, subject, people or [other], **options)
            case "remove":
                return access_changes.remove_from_team(services, subject, [other], **options)


class PreviewQuery(ChangeForm):
    """The form, and which page of its flows to show."""

    page: PageNumber = 1


class Confirmation(ChangeForm):
    """The form, and the fingerprint of the preview that the operator saw."""

    expect: Typed


@router.get("/access")
def show_access(visit: SignedIn, page: PageNumber = 1) -> Response:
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


@router.get("/team")
def show_team(visit: SignedIn, id: Typed, page: PageNumber = 1) -> Response:
    with looking_up(visit.services) as lookup:
        members = sorted(lookup.directory.teams.get(lookup.team(id), ()))
        channels = len(lookup.directory.team_rooms(id))
    shown = slice(_MEMBERS_A_PAGE * (page - 1), _MEMBERS_A_PAGE * page)
    return visit.page(
        "team",
        team=id,
        members=members[shown],
        size=len(members),
        channels=channels,
        page=page,
        has_more=len(members) > shown.stop,
    )


@router.get("/access/change")
def show_change(visit: SignedIn, form: Annotated[PreviewQuery, Query()]) -> Response:
    def answer() -> dict[str, object]:
        if not (form.subject and (form.other or form.type == "unlink")):
            return {}
        effect = form.run(visit.services, dry_run=True, limit=_FLOWS_A_PAGE, offset=_FLOWS_A_PAGE * (form.page - 1))
        return {"effect": effect, "has_more": effect.opened + effect.closed > _FLOWS_A_PAGE * form.page}

    return visit.form_page("change", answer, form=form, teams=list(access.list_teams(visit.services)))


@router.post("/access/change")
def make_change(visit: OperatorForm, form: Annotated[Confirmation, Form()]) -> Response:
    try:
        made = form.run(visit.services, expect=form.expect, limit=1, actor=visit.actor)
    except (StaleError, InvalidInputError, NotFoundError):  # the preview shows the new effect, or the error
        again = visit.redirect("/access/change", **form.model_dump(exclude={"expect"}))
        return visit.telling(again, "Nothing was changed, because things have moved since the preview.", "warn")
    page = visit.redirect("/team", id=form.subject) if form.type in ("add", "remove") else visit.redirect("/access")
    return visit.telling(page, f"{made.summary} Flows opened: {made.opened:,}. Flows closed: {made.closed:,}.")
