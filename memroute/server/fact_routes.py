"""The routes for facts. A bot names a channel and a speaker; an operator or an auditor may leave them out."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from memroute.events import Address, FactId, Improvement, MessageId, Moment, Name, Reason, Stated, Text
from memroute.models import (
    Card,
    Conflict,
    ExtractionJob,
    Fact,
    Graph,
    History,
    JobState,
    KnownEntity,
    Notice,
    Subscribed,
)
from memroute.server.bot_routes import Request
from memroute.server.guard import Asker, Caller, Operator, Reader, Teller, Writer
from memroute.server.operator_routes import Limit

router = APIRouter(prefix="/v1", tags=["facts"])


class Viewed(Request):
    channel: Address | None = Field(default=None, description="Only what may be shown there, or decided there.")
    speaker: Address | None = None

    def by(self, caller: Caller) -> dict[str, Any]:
        caller.check(self.channel, self.speaker)
        return dict(self)


class Authored(Request):
    by_model: bool = Field(default=False, description="A model chose this, so it does not count as the speaker's word.")


class RememberRequest(Stated, Viewed, Authored):
    channel: Address
    id: MessageId | None = Field(default=None, description="A repeat of it changes nothing.")
    at: Moment | None = None


class RecallRequest(Viewed):
    text: Text = ""
    subject: Name | None = None
    attribute: Name | None = None
    as_of: Moment | None = Field(default=None, description="What held then, by all that is known.")
    known_at: Moment | None = Field(default=None, description="By what had been said then.")
    archived: bool = False
    limit: int = 20


class FactRequest(Viewed):
    fact: FactId


class ImproveRequest(FactRequest, Authored):
    action: Improvement
    value: Name | None = None
    other: FactId | None = None
    held_from: Moment | None = None
    reason: Reason = ""


class ForgetRequest(FactRequest, Authored):
    reason: Reason


class PinRequest(FactRequest):
    pinned: bool = True


class CardRequest(Viewed):
    name: Name | None = Field(default=None, description="Left out, the speaker's own.")
    as_of: Moment | None = None


class GraphRequest(Viewed):
    name: Name
    hops: int = 3


class ConflictsRequest(Viewed):
    limit: int = 50


class EntitiesRequest(Viewed):
    limit: int = 100


class SubscriptionRequest(Request):
    channel: Address
    subject: Name | None = None
    speaker: Address | None = None


class NoticesRequest(Request):
    platform: Name | None = None
    limit: int = 50


class Acknowledgement(Request):
    ids: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(max_length=1000)]


@router.post("/facts/remember")
async def post_remember(request: RememberRequest, caller: Teller) -> Fact:
    return await caller.memory.remember(**request.by(caller), actor=caller.name)


@router.post("/facts/recall")
async def post_recall(request: RecallRequest, caller: Asker) -> dict[str, list[Fact]]:
    return {"facts": await caller.memory.recall(**request.by(caller))}


@router.post("/facts/improve")
async def post_improve(request: ImproveRequest, caller: Teller) -> History:
    return await caller.memory.improve(**request.by(caller), actor=caller.name)


@router.post("/facts/forget")
async def post_forget(request: ForgetRequest, caller: Teller) -> Fact:
    """Retires a fact. It is no erasure."""
    return await caller.memory.forget(**request.by(caller), actor=caller.name)


@router.post("/facts/pin")
async def post_pin(request: PinRequest, caller: Teller) -> Fact:
    return await caller.memory.pin(**request.by(caller), actor=caller.name)


@router.post("/facts/history")
async def post_history(request: FactRequest, caller: Asker) -> History:
    return await caller.memory.history(**request.by(caller))


@router.post("/facts/card")
async def post_card(request: CardRequest, caller: Asker) -> Card:
    return caller.redacted(await caller.memory.card(**request.by(caller)))


@router.post("/facts/graph")
async def post_graph(request: GraphRequest, caller: Asker) -> Graph:
    return await caller.memory.graph(**request.by(caller))


@router.get("/facts/conflicts")
async def get_conflicts(request: Annotated[ConflictsRequest, Query()], caller: Asker) -> dict[str, list[Conflict]]:
    return {"conflicts": await caller.memory.conflicts(**request.by(caller))}


@router.get("/facts/entities")
async def get_known_entities(
    request: Annotated[EntitiesRequest, Query()], caller: Asker
) -> dict[str, list[KnownEntity]]:
    return {"entities": await caller.memory.known_entities(**request.by(caller))}


@router.get("/facts/jobs")
async def get_jobs(caller: Reader, state: JobState | None = None, limit: Limit = 50) -> dict[str, list[ExtractionJob]]:
    """The LLM's readings of blocks."""
    return {"jobs": await caller.memory.extraction_jobs(state=state, limit=limit)}


@router.post("/facts/extract")
async def post_extract(caller: Operator) -> dict[str, int]:
    """Runs the waiting and failed jobs now."""
    return {"jobs": await caller.memory.extract_facts()}


@router.post("/facts/rebuild")
async def post_rebuild(caller: Operator) -> dict[str, int]:
    return {"messages": await caller.memory.rebuild_facts()}


@router.get("/subscriptions")
async def get_subscriptions(caller: Reader) -> dict[str, list[Subscribed]]:
    """`subscribe` and `unsubscribe` events change them."""
    return {"subscriptions": await caller.memory.subscriptions()}


@router.post("/subscribe", status_code=204)
async def post_subscribe(request: SubscriptionRequest, caller: Writer) -> None:
    await caller.memory.subscribe(**dict(request), actor=caller.name)


@router.post("/unsubscribe", status_code=204)
async def post_unsubscribe(request: SubscriptionRequest, caller: Writer) -> None:
    """Without `subject`, from everything."""
    await caller.memory.unsubscribe(**dict(request), actor=caller.name)


@router.post("/notices")
async def post_notices(request: NoticesRequest, caller: Writer) -> dict[str, list[Notice]]:
    """Hands out notices to post. One that is not acknowledged within a minute comes again."""
    return {"notices": await caller.memory.notices(**dict(request))}


@router.post("/notices/acknowledge", status_code=204)
async def post_acknowledgement(request: Acknowledgement, caller: Writer) -> None:
    await caller.memory.acknowledge_notices(request.ids)
