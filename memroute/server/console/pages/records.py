"""Search, the audit log and erasure."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel, Field

from memroute.api import access, audit, erasure, messages
from memroute.errors import InvalidInputError, StaleError
from memroute.events import MAX_ID_CHARACTERS
from memroute.models import ErasureKind
from memroute.server.console.highlight import matched
from memroute.server.console.request import OperatorForm, SignedIn, Typed, counted

router = APIRouter()

_MATCHES_SHOWN, _RECEIPTS_SHOWN = 20, 8


class ErasureForm(BaseModel):
    """What the operator wants to erase. `id` is that of a message in the channel `subject`."""

    kind: ErasureKind = "person"
    subject: Annotated[str, Field(max_length=MAX_ID_CHARACTERS + 20, pattern=r"^[^\x00]*$")] = ""
    id: str = ""
    allow_unknown: bool = False

    def arguments(self, address: str) -> dict[str, Any]:
        """For `plan_erasure` and `erase`."""
        named = {"person" if self.kind == "person" else "channel": address}
        return {**named, "id": self.id if self.kind == "message" else None, "allow_unknown": self.allow_unknown}


class ErasureConfirmation(ErasureForm):
    """The form with `subject` as an id, that id typed again, and the fingerprint of the plan that was shown."""

    confirmation: Typed = ""
    expect: Typed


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
def show_erasure(visit: SignedIn, form: Annotated[ErasureForm, Query()]) -> Response:
    def answer() -> dict[str, object]:
        if not form.subject.strip():
            return {}
        find = access.find_person if form.kind == "person" else access.find_channel
        address = find(visit.services, form.subject.strip(), allow_unknown=form.allow_unknown)
        return {"id": address, "plan": erasure.plan_erasure(visit.services, **form.arguments(address))}

    erased = audit.audit_log(visit.services, None, _RECEIPTS_SHOWN, "erase").records
    return visit.form_page("erase", answer, form=form, erased=erased)


@router.post("/erase")
def erase(visit: OperatorForm, form: Annotated[ErasureConfirmation, Form()]) -> Response:
    if form.confirmation != form.subject.strip():
        raise InvalidInputError(f"nothing was erased: type {form.subject} to confirm")
    try:
        receipt = erasure.erase(visit.services, **form.arguments(form.subject), expect=form.expect, actor=visit.actor)
    except StaleError:
        again = visit.redirect("/erase", **form.model_dump(exclude={"confirmation", "expect"}))
        return visit.telling(
            again, "Nothing was erased, because what would go has changed. This is the new list.", "warn"
        )
    if receipt.messages:
        outcome = f"Erased {counted(receipt.messages, 'message')} from every file."
    else:
        outcome = f"No message was stored for {', '.join(receipt.subjects)}. Older ones that arrive later are refused."
    return visit.telling(visit.redirect("/erase"), f"{outcome} The receipt is {receipt.id}.")
