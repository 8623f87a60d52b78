"""The routes that a bot calls."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

from memroute.api.chat import MAX_EVENTS
from memroute.api.originals import Wanted
from memroute.events import EVENT, Address, Delete, Edit, Event, Message, Reaction, Text, parse_events
from memroute.models import Context, ContextRequest, Ingested, Match, MessageRecord, Status
from memroute.server.guard import Anyone, Asker, Caller, Teller

router = APIRouter(prefix="/v1", tags=["bots"])

_MOST_FIELDS_NAMED = 100
_TYPES = tuple(EVENT.json_schema()["discriminator"]["mapping"])
_OF_ONE_SPEAKER = ("message", "reaction")
_CHAT = (*_OF_ONE_SPEAKER, "edit", "delete")
_OPERATORS_ONLY = ("share", "unshare", "trust", "untrust", "entity", "unentity", "move", "merge", "ruling")


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EventBatch(Request):
    events: Annotated[list[SkipValidation[Event]], Field(max_length=MAX_EVENTS)]  # `ingest` validates them

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, body: object) -> object:
        """This route admits a large body, and each unknown field would become an error object."""
        if isinstance(body, dict) and len(body) > _MOST_FIELDS_NAMED:
            raise ValueError("should have only the field `events`")
        return body


class SearchRequest(Request):
    text: Text
    channel: Address | None = None
    speaker: Address | None = None
    limit: Annotated[int, Field(ge=1, le=200)] = 20


class OriginalsRequest(Wanted, Request):
    channel: Address
    speaker: Address


@router.post("/events")
async def post_events(batch: EventBatch, caller: Teller) -> Ingested:
    """Answers once the events are durable and searchable. One invalid event rejects the batch."""
    _check_types(caller, batch.events)
    events = batch.events
    if caller.is_limited:
        events = await asyncio.to_thread(parse_events, events)
        _check_places(caller, events)
    return await caller.memory.ingest(events, actor=caller.name)


@router.post("/context")
async def post_context(request: ContextRequest, caller: Asker) -> Context:
    """What the bot should know before it answers."""
    caller.check(request.channel, request.speaker)
    return await caller.memory.context(**dict(request))


@router.post("/search")
async def post_search(request: SearchRequest, caller: Asker) -> dict[str, list[Match]]:
    """Everywhere, in `channel`, or with `speaker` in all that they may be shown there. A bot names both."""
    caller.check(request.channel, request.speaker)
    return {"matches": await caller.memory.search(**dict(request), actor=caller.name)}


@router.post("/originals")
async def post_originals(request: OriginalsRequest, caller: Asker) -> dict[str, list[MessageRecord]]:
    """The messages behind sources, less those that `speaker` may not be shown in `channel`."""
    caller.check(request.channel, request.speaker)
    return {"messages": await caller.memory.originals(**request.model_dump(), actor=caller.name)}


@router.get("/status")
async def get_status(caller: Anyone) -> Status:
    return await caller.memory.status()


def _check_types(caller: Caller, unparsed: Sequence[object]) -> None:
    """Before the events are validated, which costs far more. A limited token sends only chat.

    Every other event can change what flows into a channel. Even a member list of the token's own would: a bot with a
    wider token could then answer there from those members' other chats, for this token to read.
    """
    for position, event in enumerate(unparsed):
        kind = event.get("type") if isinstance(event, dict) else None
        if kind not in _TYPES:
            continue  # validation names the fault
        # An edit or a delete may be of anybody's message.
        if caller.is_limited and kind not in (_OF_ONE_SPEAKER if caller.speaker else _CHAT):
            raise HTTPException(403, f"events[{position}]: {kind} needs a token that is neither limited nor bound")
        if caller.role == "bot" and kind in _OPERATORS_ONLY:
            raise HTTPException(403, f"events[{position}]: {kind} needs a token with the role operator")


def _check_places(caller: Caller, events: Sequence[Event]) -> None:
    for position, event in enumerate(events):
        place = f"events[{position}]: "
        if isinstance(event, Message):
            is_reply = event.role == "assistant"
            caller.check(event.channel, caller.speaker if is_reply and caller.speaker else event.author, place)
        elif isinstance(event, Reaction):
            caller.check(event.channel, event.author or "any:one", place)
        elif isinstance(event, Edit | Delete):
            caller.check(event.channel, "any:one", place)
        else:
            raise HTTPException(403, f"{place}{event.type} needs a token that is neither limited nor bound")
