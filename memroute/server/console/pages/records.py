"""Search, the audit log and erasure."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from memroute.errors import InvalidInputError
from memroute.operations.archive import erasure, footprint, verifying
from memroute.operations.oversight import access, browsing
from memroute.records import ErasureKind
from memroute.server.console.marking import matched
from memroute.server.console.visit import OperatorsForm, Reader, Sent, Typed, Visit

router = APIRouter()

_MATCHES_SHOWN, _RECEIPTS_SHOWN = 20, 8


@router.get("/search")
def search(visit: Reader, q: Annotated[str, Query(max_length=2000)] = "", channel: Typed = "") -> Response:
    def answer() -> dict[str, object]:
        if not q.strip():
            return {}
        address = access.find_channel(visit.parts, channel) if channel else None
        found = browsing.search(visit.parts, q, channel=address, limit=_MATCHES_SHOWN, actor=visit.actor)
        return {"matches": [(match, matched(match.text, q)) for match in found]}

    return visit.form_page("search", answer, q=q, channel=channel)


@router.get("/log")
def show_log(visit: Reader, action: Typed = "", cursor: str | None = None) -> Response:
    return visit.page(
        "log", log=verifying.audit_log(visit.parts, cursor, 50, action or None), action=action, cursor=cursor
    )


@router.get("/erase")
def show_erasure(visit: Reader, kind: ErasureKind = "person", subject: Typed = "", id: str = "") -> Response:
    def answer() -> dict[str, object]:
        return {"plan": _footprint(visit, kind, subject, id)} if subject else {}

    erased = verifying.audit_log(visit.parts, None, _RECEIPTS_SHOWN, "erase").records
    return visit.form_page("erase", answer, kind=kind, subject=subject, id=id, erased=erased)


@router.post("/erase")
def erase(
    visit: OperatorsForm,
    kind: Annotated[ErasureKind, Form()],
    subject: Annotated[str, Form()],  # exactly as it was planned
    confirmation: Sent = "",
    id: Annotated[str, Form()] = "",
) -> Response:
    if confirmation != subject.strip():
        raise InvalidInputError(f"nothing was erased: type {subject} to confirm")
    if kind == "person":
        erasure.erase(visit.parts, person=subject, actor=visit.actor)
    else:
        erasure.erase(visit.parts, channel=subject, id=id if kind == "message" else None, actor=visit.actor)
    return visit.redirect("/erase", done="erased")


def _footprint(visit: Visit, kind: ErasureKind, subject: str, id: str) -> footprint.Footprint:
    if kind == "message":
        return footprint.footprint_of_message(visit.parts, subject, id)
    return (footprint.footprint_of_person if kind == "person" else footprint.footprint_of_channel)(visit.parts, subject)
