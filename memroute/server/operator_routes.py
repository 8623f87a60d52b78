"""The routes for operators, and for auditors where they only read."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from memroute.events import Address, MessageId, Moment, Name, Text
from memroute.models import (
    AuditPage,
    BlockAudit,
    BlockPage,
    BlockRecord,
    ChannelDetail,
    ChannelList,
    Compacted,
    EntityRecord,
    ErasurePlan,
    Explanation,
    MessagePage,
    NewToken,
    Receipt,
    Status,
    TokenRecord,
    TokenRole,
    TopicRecord,
    Verified,
    Version,
)
from memroute.server.bot_routes import Request
from memroute.server.guard import Operator, Reader

router = APIRouter(prefix="/v1", tags=["operators"])

Limit = Annotated[int, Query(ge=1, le=1000)]


class MergeRequest(Request):
    channel: Address
    topic: int
    into: int


class MoveRequest(Request):
    channel: Address
    id: MessageId
    into: int | None = None


class CompactRequest(Request):
    before: Moment | None = None
    dry_run: bool = False


class BlockRequest(Request):
    block: Address


class CorrectionRequest(BlockRequest):
    keypoint: int
    text: Text


class EraseRequest(Request):
    person: Address | None = None
    channel: Address | None = None
    id: MessageId | None = None


class TokenRequest(Request):
    name: str
    role: TokenRole
    channels: list[str] | None = None
    channel: str | None = None
    speaker: str | None = None


@router.get("/messages")
async def get_messages(caller: Reader, channel: Address, cursor: str | None = None) -> MessagePage:
    """A channel's originals, byte for byte, oldest first."""
    return await caller.memory.messages(channel, cursor, actor=caller.name)


@router.get("/versions")
async def get_versions(caller: Reader, channel: Address, id: MessageId) -> dict[str, list[Version]]:
    """Every text that a message has had."""
    return {"versions": await caller.memory.versions(channel, id, actor=caller.name)}


@router.get("/blocks")
async def get_blocks(caller: Reader, channel: Address, cursor: str | None = None) -> BlockPage:
    return await caller.memory.blocks(channel, cursor)


@router.get("/topics")
async def get_topics(caller: Reader, channel: Address, limit: Limit = 30) -> dict[str, list[TopicRecord]]:
    """A channel's latest topics. `move` and `merge` events correct them."""
    return {"topics": await caller.memory.topics(channel, limit)}


@router.post("/topics/merge", status_code=204)
async def post_merge(request: MergeRequest, caller: Operator) -> None:
    await caller.memory.merge_topics(**dict(request), actor=caller.name)


@router.post("/topics/move", status_code=204)
async def post_move(request: MoveRequest, caller: Operator) -> None:
    await caller.memory.move_message(**dict(request), actor=caller.name)


@router.get("/decisions")
async def get_decisions(
    caller: Reader, channel: Address | None = None, limit: Limit = 20
) -> dict[str, list[Explanation]]:
    return {"decisions": await caller.memory.decisions(channel, limit)}


@router.get("/decisions/{decision}")
async def get_decision(caller: Reader, decision: str) -> Explanation:
    """Why a context held what it did, and what was withheld."""
    return await caller.memory.explain(decision)


@router.get("/channels")
async def get_channels(
    caller: Reader, limit: Limit = 100, offset: Annotated[int, Query(ge=0)] = 0, matching: Name = ""
) -> ChannelList:
    return await caller.memory.channels(limit, offset, matching=matching)


@router.get("/channel")
async def get_channel(caller: Reader, channel: str, limit: Limit = 30) -> ChannelDetail:
    """What one channel can draw on, what it cannot, and why."""
    return await caller.memory.channel(channel, limit)


@router.get("/find/channel")
async def get_found_channel(caller: Reader, wanted: Name) -> dict[str, str]:
    """The id of the only channel with this name."""
    return {"channel": await caller.memory.find_channel(wanted)}


@router.get("/find/person")
async def get_found_person(caller: Reader, wanted: Name) -> dict[str, str]:
    """An identity of the only person with this name."""
    return {"person": await caller.memory.find_person(wanted)}


@router.get("/teams")
async def get_teams(caller: Reader) -> dict[str, dict[str, list[str]]]:
    return {"teams": await caller.memory.teams()}


@router.get("/links")
async def get_links(caller: Reader) -> dict[str, list[list[str]]]:
    return {"links": await caller.memory.links()}


@router.get("/entities")
async def get_entities(caller: Reader) -> dict[str, list[EntityRecord]]:
    return {"entities": await caller.memory.entities()}


@router.post("/retry")
async def post_retry(caller: Operator) -> Status:
    """Try again the events that were set aside."""
    return await caller.memory.retry()


@router.post("/reindex")
async def post_reindex(caller: Operator) -> dict[str, int]:
    return {"blocks": await caller.memory.reindex()}


@router.post("/embed", status_code=204)
async def post_embed(caller: Operator) -> None:
    """Answers once every message can be found by meaning, or no model is to be had."""
    await caller.memory.wait_for_embeddings()


@router.post("/compact")
async def post_compact(request: CompactRequest, caller: Operator) -> Compacted:
    """Answers once every block older than `before` is compacted; 503 if some had to be left."""
    return _complete(await caller.memory.compact(request.before, dry_run=request.dry_run, actor=caller.name))


@router.get("/audit")
async def get_audit(caller: Reader, block: Address) -> BlockAudit:
    """A block's key points beside its originals."""
    return await caller.memory.audit(block, actor=caller.name)


@router.post("/blocks/correct")
async def post_correction(request: CorrectionRequest, caller: Operator) -> BlockRecord:
    return await caller.memory.correct_keypoint(request.block, request.keypoint, request.text, actor=caller.name)


@router.post("/blocks/recompact")
async def post_recompact(request: BlockRequest, caller: Operator) -> Compacted:
    return _complete(await caller.memory.recompact(request.block, actor=caller.name))


@router.post("/blocks/restore")
async def post_restore_block(request: BlockRequest, caller: Operator) -> BlockRecord:
    return await caller.memory.restore_block(request.block, actor=caller.name)


@router.post("/verify")
async def post_verify(caller: Reader) -> Verified:
    return await caller.memory.verify()


@router.get("/log")
async def get_log(
    caller: Reader, cursor: str | None = None, limit: Limit = 50, action: Name | None = None
) -> AuditPage:
    """The audit log, newest first."""
    return await caller.memory.audit_log(cursor, limit, action)


@router.post("/erase")
async def post_erase(request: EraseRequest, caller: Operator) -> Receipt:
    """Answers once the data is gone from every file."""
    return await caller.memory.erase(**dict(request), actor=caller.name)


@router.post("/erase/plan")
async def post_erase_plan(request: EraseRequest, caller: Reader) -> ErasurePlan:
    return await caller.memory.plan_erasure(**dict(request))


@router.get("/receipts")
async def get_receipts(caller: Reader) -> dict[str, list[Receipt]]:
    return {"receipts": await caller.memory.receipts()}


@router.get("/tokens")
async def get_tokens(caller: Reader) -> dict[str, list[TokenRecord]]:
    return {"tokens": await caller.memory.tokens()}


@router.post("/tokens")
async def post_token(request: TokenRequest, caller: Operator) -> NewToken:
    return await caller.memory.create_token(**dict(request), actor=caller.name)


@router.delete("/tokens/{name}", status_code=204)
async def delete_token(name: str, caller: Operator) -> None:
    await caller.memory.revoke_token(name, actor=caller.name)


def _complete(result: Compacted) -> Compacted:
    if result.left:
        cause = next(iter(result.failures.values()), "the server is stopping")
        raise HTTPException(
            503, f"{result.blocks} blocks were compacted and {result.left} wait for a later run: {cause}"
        )
    return result
