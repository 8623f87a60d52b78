"""The routes under `/v1`, made from the declared operations. Only the one for events is written by hand."""

import asyncio
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

from memroute.api.chat import MAX_EVENTS
from memroute.api.registry import OPERATIONS, Operation
from memroute.events import EVENT, Delete, Edit, Event, Message, Reaction, parse_events
from memroute.models import Ingested
from memroute.server.guard import Caller, ChannelWriter, Needs

_MOST_FIELDS_NAMED = 100
_TYPES = tuple(EVENT.json_schema()["discriminator"]["mapping"])
_OF_ONE_SPEAKER = ("message", "reaction")
_CHAT = (*_OF_ONE_SPEAKER, "edit", "delete")
_OPERATORS_ONLY = ("share", "unshare", "trust", "untrust", "entity", "unentity", "move", "merge", "ruling")


class EventBatch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    events: Annotated[list[SkipValidation[Event]], Field(max_length=MAX_EVENTS)]  # `ingest` validates them

    @model_validator(mode="before")
    @classmethod
    def _has_few_fields(cls, body: object) -> object:
        """This route admits a large body, and each unknown field would become an error object."""
        if isinstance(body, dict) and len(body) > _MOST_FIELDS_NAMED:
            raise ValueError("should have only the field `events`")
        return body


@cache
def api_router() -> APIRouter:
    router = APIRouter(prefix="/v1")
    for name, operation in OPERATIONS.items():
        result = operation.signature.return_annotation
        router.add_api_route(
            f"/{operation.path}",
            _ingest if name == "ingest" else _endpoint(operation),
            methods=[operation.verb],
            name=name,
            operation_id=name,
            description=f"{operation.doc}\n\nRoles: {', '.join(operation.permission.roles)}.",
            tags=[operation.implementation.partition(".")[0]],
            status_code=204 if result is None else 200,
            response_model=dict[str, result] if operation.under else result,  # type: ignore[valid-type]
        )
    return router


def _endpoint(operation: Operation) -> Any:
    """A function with the signature that FastAPI needs in order to parse the operation's request."""
    fields = operation.request.model_fields
    if operation.permission.per_channel and not {"channel", "speaker"} <= fields.keys():
        raise TypeError(f"the operation {operation.name} admits limited tokens, so it needs a channel and a speaker")

    async def endpoint(caller: Caller, request: BaseModel | None = None, **in_path: str) -> object:
        arguments: dict[str, Any] = dict(request) if request else in_path
        if operation.permission.per_channel:
            caller.check(arguments["channel"], arguments["speaker"])
        result = await caller.call(operation.name, **arguments)
        if operation.unfinished and (unfinished := operation.unfinished(result)):
            body = result.model_dump(mode="json")
            error = unfinished.error and {"detail": unfinished.error, "partial": body}
            return JSONResponse(error or body, unfinished.status)
        return {operation.under: result} if operation.under else result

    takes: dict[str, Any] = {"caller": Annotated[Caller, Depends(Needs(operation.permission))]}
    if "{" in operation.path:
        takes |= dict.fromkeys(fields, str)
    elif fields:
        takes["request"] = operation.request if operation.verb == "POST" else Annotated[operation.request, Query()]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, annotation=kind) for name, kind in takes.items()]
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


async def _ingest(batch: EventBatch, caller: ChannelWriter) -> Ingested:
    _check_types(caller, batch.events)
    events = batch.events
    if caller.is_limited:
        events = await asyncio.to_thread(parse_events, events)
        _check_places(caller, events)
    return await caller.memory.ingest(events, actor=caller.name)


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
