"""Search, the audit log and erasure."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from memroute.api import access, audit, erasure, messages
from memroute.api.access import find_channel, find_person
from memroute.api.erasure import plan_erasure
from memroute.errors import InvalidInputError
from memroute.models import ErasureKind, Result
from memroute.server.console.highlight import matched
from memroute.server.console.pages.channels import block_of
from memroute.server.console.request import OperatorForm, Sent, SignedIn, Typed, Visit
from memroute.services import Services
from memroute.store import activity

_MOST_TRACED = 3000

router = APIRouter()

_MATCHES_SHOWN, _RECEIPTS_SHOWN = 20, 8


class Footprint(Result):
    """How much an erasure would remove."""

    address: str
    subjects: list[str]  # a person's linked identities, or the ids that a channel has had
    messages: int
    # Counting these two means reading every message, so they are left out for a large subject.
    replies: int | None = None
    channels: int | None = None


def footprint_of_person(services: Services, person: str) -> Footprint:
    address = find_person(services, person)
    with services.database.read() as connection:
        with services.directory(connection) as directory:
            subjects = sorted(directory.person(address))
        count = activity.count_by(connection, subjects)
    return _traced(services, Footprint(address=address, subjects=subjects, messages=count), person=address)


def footprint_of_channel(services: Services, channel: str) -> Footprint:
    address = find_channel(services, channel)
    with services.database.read() as connection:
        with services.directory(connection) as directory:
            with_former_ids = {room.key: room.address for room in directory.rooms[address].with_former_ids}
        count = sum(volume.messages for volume in activity.of_channels(connection, with_former_ids).values())
    return _traced(
        services, Footprint(address=address, subjects=list(with_former_ids.values()), messages=count), channel=address
    )


def footprint_of_message(services: Services, channel: str, id: str) -> Footprint:
    address = find_channel(services, channel)
    block_of(services, address, id)  # check that it exists: erasing a mistyped id would block that id for good
    return _traced(services, Footprint(address=address, subjects=[address, id], messages=1), channel=address, id=id)


def _traced(services: Services, counted: Footprint, **subject: str) -> Footprint:
    if counted.messages > _MOST_TRACED:
        return counted
    plan = plan_erasure(services, **subject)
    return counted.model_copy(update=plan.model_dump(include={"messages", "replies", "channels"}))


@router.get("/search")
def search(visit: SignedIn, q: Annotated[str, Query(max_length=2000)] = "", channel: Typed = "") -> Response:
    def answer() -> dict[str, object]:
        if not q.strip():
            return {}
        address = access.find_channel(visit.services, channel) if channel else None
        found = messages.search(visit.services, q, within=address, limit=_MATCHES_SHOWN, actor=visit.actor)
        return {"matches": [(match, matched(match.text, q)) for match in found]}

    return visit.form_page("search", answer, q=q, channel=channel)


@router.get("/log")
def show_log(visit: SignedIn, action: Typed = "", cursor: str | None = None) -> Response:
    return visit.page(
        "log", log=audit.audit_log(visit.services, cursor, 50, action or None), action=action, cursor=cursor
    )


@router.get("/erase")
def show_erasure(visit: SignedIn, kind: ErasureKind = "person", subject: Typed = "", id: str = "") -> Response:
    def answer() -> dict[str, object]:
        return {"plan": _footprint(visit, kind, subject, id)} if subject else {}

    erased = audit.audit_log(visit.services, None, _RECEIPTS_SHOWN, "erase").records
    return visit.form_page("erase", answer, kind=kind, subject=subject, id=id, erased=erased)


@router.post("/erase")
def erase(
    visit: OperatorForm,
    kind: Annotated[ErasureKind, Form()],
    subject: Annotated[str, Form()],  # exactly as it was planned
    confirmation: Sent = "",
    id: Annotated[str, Form()] = "",
) -> Response:
    if confirmation != subject.strip():
        raise InvalidInputError(f"nothing was erased: type {subject} to confirm")
    if kind == "person":
        erasure.erase(visit.services, person=subject, actor=visit.actor)
    else:
        erasure.erase(visit.services, channel=subject, id=id if kind == "message" else None, actor=visit.actor)
    return visit.redirect("/erase", done="erased")


def _footprint(visit: Visit, kind: ErasureKind, subject: str, id: str) -> Footprint:
    if kind == "message":
        return footprint_of_message(visit.services, subject, id)
    return (footprint_of_person if kind == "person" else footprint_of_channel)(visit.services, subject)
