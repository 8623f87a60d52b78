"""The routes that a bot calls."""

from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from memroute.events import Event
from memroute.operations.chat import MAX_EVENTS, Ingested
from memroute.operations.health import Status
from memroute.results import Context, ContextRequest
from memroute.server.guard import Anyone, Writer

router = APIRouter(prefix="/v1", tags=["bots"])

_OPERATORS_ONLY = ("share", "unshare", "trust", "untrust", "entity", "unentity", "move", "merge", "ruling")


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EventBatch(Request):
    events: Annotated[list[SkipValidation[Event]], Field(max_length=MAX_EVENTS)]  # `ingest` validates them


@router.post("/events")
async def post_events(batch: EventBatch, caller: Writer) -> Ingested:
    """Answers once the events are durable and searchable. One invalid event rejects the batch."""
    if caller.role == "bot":
        for position, event in enumerate(batch.events):
            if isinstance(event, dict) and event.get("type") in _OPERATORS_ONLY:
                raise HTTPException(403, f"events[{position}]: {event['type']} needs a token with the role operator")
    return await caller.memory.ingest(batch.events, actor=caller.name)


@router.post("/context")
async def post_context(request: ContextRequest, caller: Anyone) -> Context:
    """What the bot should know before it answers."""
    return await caller.memory.context(**dict(request))


@router.get("/status")
async def get_status(caller: Anyone) -> Status:
    return await caller.memory.status()
