"""The pages for grants and linked identities, and the preview that is shown before every change.

A preview runs the audience rule itself for one receiving channel after another, the most recently active first. With
`seconds` it stops early, and says how many channels it left unchecked.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Query, Response
from pydantic import BaseModel, TypeAdapter, ValidationError

from memroute import clock, events
from memroute.api import access, chat
from memroute.api.access import by_activity, find_channel, find_person, room_called
from memroute.audience.directory import Directory, DirectoryPreview, Proposal, Receiver, Room, granted_channel
from memroute.audience.rule import Audience, teams_with_access
from memroute.errors import InvalidInputError
from memroute.events import Readers
from memroute.models import Result
from memroute.scope import NOTHING, Reach, Scope
from memroute.server.console.request import OperatorForm, PageNumber, SignedIn, Typed
from memroute.services import Services
from memroute.store import Connection, activity

_LISTED = 30
_PROPOSAL: TypeAdapter[Proposal] = TypeAdapter(Proposal)

router = APIRouter()

_PAGE = 25
_SECONDS_FOR_PREVIEW = 0.07


class ChannelFlow(Result):
    """How much of one channel's history can be shown in another."""

    source: str
    destination: str
    extent: Literal["all", "part", "none"]
    widens: bool
    messages: int  # all that the source has
    readers: Readers  # of the destination, like the next two
    team: str | None
    members: int


class FlowPreview(Result):
    """The first flows that were found, and how many there are in all."""

    passages: list[ChannelFlow]
    total: int
    unchecked: int  # receiving channels that there was no time for


class _ReachChange(NamedTuple):
    """How far back a channel can be shown, before and after a change."""

    source: int
    before: Reach
    after: Reach


def propose(services: Services, type: str, subject: str, kind: str = "", other: str = "") -> Proposal:
    """The event for a change as an operator types it, with names in place of addresses.

    `subject` is a channel, or for a link a person. `kind` says what `other` is in a share: target, team or person.
    """
    fields: dict[str, object]
    if type in ("share", "unshare") and kind in ("target", "team", "person"):
        find = {"target": find_channel, "person": find_person}.get(kind)
        fields = {"source": find_channel(services, subject), kind: find(services, other) if find else other}
    elif type in ("trust", "untrust"):
        fields = {"channel": find_channel(services, subject), "team": other}
    elif type == "link":
        fields = {"identities": [find_person(services, subject), find_person(services, other)]}
    elif type == "unlink":
        fields = {"identity": subject}
    else:
        raise InvalidInputError("a change is a share with a channel, team or person, a trust, a link, or their undoing")
    event = events.parse_event({"type": type, **fields})
    assert isinstance(event, Proposal)
    return event


def read_proposal(written: str) -> Proposal:
    try:
        return _PROPOSAL.validate_json(written)
    except ValidationError:
        raise InvalidInputError("event: should be a share, trust or link, or the undoing of one") from None


def preview(services: Services, event: Proposal, *, seconds: float | None = None) -> FlowPreview:
    """The flows between channels that this event would open or close. Nothing is changed."""
    with services.database.read() as connection:
        with services.directory(connection) as real:
            if isinstance(event, events.Share | events.Trust):
                granted = room_called(real, granted_channel(event))
                supposed = DirectoryPreview(real, event)
                receivers = _receivers_of(real, granted) | _receivers_of(supposed, supposed.rooms[granted.address])
                sources = [each.key for each in granted.with_former_ids]
                if isinstance(event, events.Share) and event.target:
                    receivers = {real.rooms[event.target].with_former_ids[-1].key}
            else:
                supposed, granted, sources = DirectoryPreview(real, event), None, []
                named = event.identities if isinstance(event, events.Link) else [event.identity]
                receivers = _listing(real, {identity for each in named for identity in real.person(each)})

        def shifts(key: int) -> Iterable[_ReachChange]:
            before, after = (Audience(each, each.rooms_by_key[key], None) for each in (real, supposed))
            if granted is None or (isinstance(event, events.Trust) and granted in before.room.with_former_ids):
                return _between(before.scope(), after.scope())
            return (
                _ReachChange(s, before.reach(real.rooms_by_key[s]), after.reach(supposed.rooms_by_key[s]))
                for s in sources
            )

        first = granted.with_former_ids[-1].key if granted else None
        return _survey(services, connection, receivers | ({first} if first else set()), shifts, seconds, first)


def outflows(services: Services, channel: str, *, seconds: float | None = None) -> FlowPreview:
    """The other channels in which this one's messages can appear today."""
    with services.database.read() as connection:
        with services.directory(connection) as directory:
            source = room_called(directory, channel)
            receivers = _receivers_of(directory, source)

        def shifts(key: int) -> list[_ReachChange]:
            return [
                _ReachChange(source.key, NOTHING, Audience(directory, directory.rooms_by_key[key], None).reach(source))
            ]

        return _survey(services, connection, receivers, shifts, seconds)


def _receivers_of(directory: Directory, source: Room) -> set[int]:
    """Every channel that may be able to show `source`."""
    if teams_with_access(source):
        return set(directory.rooms_by_key)
    shared = source.shared_with
    people = {*source.joined, *source.present.joined, *(address for kind, address in shared if kind == "person")}
    targets = {directory.rooms[address].key for kind, address in shared if kind == "target"}
    return targets | _listing(directory, {identity for each in people for identity in directory.person(each)})


def _listing(directory: Directory, identities: Collection[str]) -> set[int]:
    return {room.key for room in directory.ever_opened_to(Receiver("person", identity) for identity in identities)}


def _between(before: Scope, after: Scope) -> Iterator[_ReachChange]:
    for key in (before.whole ^ after.whole) | before.partial.keys() | after.partial.keys():
        yield _ReachChange(key, before.reach(key), after.reach(key))


def _survey(
    services: Services,
    connection: Connection,
    receivers: Collection[int],
    shifts: Callable[[int], Iterable[_ReachChange]],
    seconds: float | None,
    first: int | None = None,
) -> FlowPreview:
    latest = activity.latest_of_each(connection)
    with services.directory(connection) as directory:
        rooms = [room for key in receivers if not (room := directory.rooms_by_key[key]).successor]
    waiting = sorted(by_activity(rooms, latest), key=lambda room: room.key != first)[::-1]
    found: list[tuple[Room, _ReachChange]] = []
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while waiting and time.monotonic() < deadline:
        room = waiting.pop()
        own = {each.key for each in room.with_former_ids}
        with services.checker.directory(
            connection, 0
        ):  # held for one channel at a time, since context calls wait for it
            changed = [shift for shift in shifts(room.key) if shift.before != shift.after and shift.source not in own]
        changed.sort(key=lambda shift: latest.get(shift.source, clock.BEGINNING), reverse=True)
        found += [(room, shift) for shift in changed]
    volumes = activity.of_channels(connection, {shift.source for _, shift in found[:_LISTED]})
    passages = [
        ChannelFlow(
            source=services.checker.room(source).address,
            destination=room.address,
            extent="none" if after == NOTHING else "all" if after.since == clock.BEGINNING else "part",
            widens=after < before,
            messages=volumes[source].messages,
            readers=room.readers,
            team=room.team,
            members=len(room.joined),
        )
        for room, (source, before, after) in found[:_LISTED]
    ]
    return FlowPreview(passages=passages, total=len(found), unchecked=len(waiting))


class AccessChange(BaseModel):
    """The fields of the form for a share, trust or link."""

    type: Typed = "share"
    subject: Typed = ""
    kind: Typed = ""
    other: Typed = ""
    thorough: bool = False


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


@router.get("/access/change")
def show_change(visit: SignedIn, change: Annotated[AccessChange, Query()]) -> Response:
    def answer() -> dict[str, object]:
        if not (change.subject and (change.other or change.type == "unlink")):
            return {}
        event = propose(visit.services, change.type, change.subject, change.kind, change.other)
        seconds = None if change.thorough else _SECONDS_FOR_PREVIEW
        return {
            "event": event,
            "exposure": preview(visit.services, event, seconds=seconds),
            "confirmed": event.model_dump_json(exclude_none=True),
        }

    return visit.form_page("change", answer, change=change)


@router.post("/access/change")
def make_change(visit: OperatorForm, event: Annotated[str, Form()]) -> Response:
    """Apply the exact event that was previewed, since a typed name may mean somebody else by now."""
    chat.ingest(visit.services, [read_proposal(event)], actor=visit.actor)
    return visit.redirect("/access", done="changed")
