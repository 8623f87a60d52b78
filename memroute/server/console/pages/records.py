"""Search, pasted credentials, the audit log and erasure."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel, Field

from memroute import clock
from memroute.api import access, audit, erasure, messages, retention
from memroute.api.lookup import looking_up
from memroute.api.tokens import FIRST_OPERATOR, list_tokens
from memroute.errors import InvalidInputError, NotFoundError, StaleError
from memroute.events import MAX_ID_CHARACTERS
from memroute.masking import Masker
from memroute.models import ErasureKind
from memroute.server.console.highlight import masked, matched
from memroute.server.console.request import Day, OperatorForm, Question, SignedIn, Typed, Visit, counted
from memroute.store import activity
from memroute.store.audit import actions
from memroute.store.messages import by_key
from memroute.text.tokens import Trait

router = APIRouter()

_MATCHES_SHOWN, _RECEIPTS_SHOWN, _LOG_PAGE = 20, 8, 50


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
def search(visit: SignedIn, q: Question = "", channel: Typed = "") -> Response:
    def answer() -> dict[str, object]:
        if not q.strip():
            return {}
        address = access.find_channel(visit.services, channel) if channel else None
        found = messages.search(visit.services, q, within=address, limit=_MATCHES_SHOWN, actor=visit.actor)
        return {"matches": [(match, matched(match.text, q)) for match in found]}

    return visit.form_page("search", answer, q=q, channel=channel)


@router.get("/secrets")
def show_secrets(visit: SignedIn, cursor: str | None = None) -> Response:
    services = visit.services
    [before] = messages.numbers_in(cursor, 1) if cursor else [clock.END]
    with services.database.read() as connection:
        keys = activity.latest_with_trait(connection, Trait.SECRET.value, before, _MATCHES_SHOWN + 1)
        said = sorted(by_key(connection, keys[:_MATCHES_SHOWN]), key=lambda message: -message.key)
        records = messages.readable_records(services, connection, said, Masker(connection, services.cold, enabled=True))
    return visit.page(
        "secrets",
        found=[(record, masked(record.text)) for record in visit.reads(records)],
        is_masking=services.settings.mask_secrets,
        cursor=cursor,
        next=keys[_MATCHES_SHOWN - 1] if len(keys) > _MATCHES_SHOWN else None,
    )


@router.get("/log")
def show_log(
    visit: SignedIn,
    action: Typed = "",
    by: Typed = "",
    about: Typed = "",
    since: Annotated[Day, Query(alias="from")] = None,
    until: Annotated[Day, Query(alias="to")] = None,
    cursor: str | None = None,
) -> Response:
    services = visit.services

    def answer() -> dict[str, object]:
        times = {"since": visit.start_of(since), "until": visit.end_of(until)}
        subject = _id_called(visit, about) if about else None
        return {
            "log": audit.audit_log(services, cursor, _LOG_PAGE, action or None, by=by or None, about=subject, **times)
        }

    with services.database.read() as connection:
        known = actions(connection)
    filters = {"action": action, "by": by, "about": about, "since": since, "until": until, "cursor": cursor}
    tokens = [FIRST_OPERATOR, *(token.name for token in list_tokens(services))]
    return visit.form_page("log", answer, actions=known, tokens=tokens, **filters)


def _id_called(visit: Visit, wanted: str) -> str:
    """Any id, which may be of something erased, or the name of a channel or a person."""
    with looking_up(visit.services, allow_unknown=True) as lookup:
        with suppress(NotFoundError):
            return lookup.channel(wanted)
        return lookup.person(wanted)


@router.get("/erase")
def show_erasure(visit: SignedIn, form: Annotated[ErasureForm, Query()]) -> Response:
    def answer() -> dict[str, object]:
        if not form.subject.strip():
            return {}
        find = access.find_person if form.kind == "person" else access.find_channel
        address = find(visit.services, form.subject.strip(), allow_unknown=form.allow_unknown)
        return {"id": address, "plan": erasure.plan_erasure(visit.services, **form.arguments(address))}

    erased = audit.audit_log(visit.services, None, _RECEIPTS_SHOWN, "erase").records
    holds, periods = retention.list_holds(visit.services), retention.list_periods(visit.services)
    return visit.form_page("erase", answer, form=form, erased=erased, holds=holds, periods=periods)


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
    if receipt.held:
        outcome = f"The messages are hidden, but a legal hold keeps a copy of {receipt.held:,} until it is lifted."
    elif receipt.messages:
        outcome = f"Erased {counted(receipt.messages, 'message')} from every file."
    else:
        outcome = f"No message was stored for {', '.join(receipt.subjects)}. Older ones that arrive later are refused."
    return visit.telling(visit.redirect("/erase"), f"{outcome} The receipt is {receipt.id}.")
