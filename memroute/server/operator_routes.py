"""The routes for operators, and for auditors where they only read."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from memroute.events import Address, MessageId, Moment, Text
from memroute.operations.access import ChannelDetail, ChannelList, EntityRecord
from memroute.operations.browsing import BlockPage, BlockRecord, Match, MessagePage, TopicRecord, Version
from memroute.operations.compacting import BlockAudit, Compacted
from memroute.operations.erasure import ErasurePlan, Receipt
from memroute.operations.health import Status
from memroute.operations.tokens import NewToken, Role, TokenRecord
from memroute.operations.verifying import AuditPage, Verified
from memroute.results import Explanation
from memroute.server.bot_routes import Request
from memroute.server.guard import Operator, Reader

router = APIRouter(prefix="/v1", tags=["operators"])

Limit = Annotated[int, Query(ge=1, le=1000)]


class SearchRequest(Request):
    text: Text
    channel: Address | None = None
    speaker: Address | None = None
    limit: Annotated[int, Field(ge=1, le=200)] = 20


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
    role: Role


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


@router.post("/search")
async def post_search(request: SearchRequest, caller: Reader) -> dict[str, list[Match]]:
    """Everywhere, in `channel`, or with `speaker` in all that they may be shown there."""
    return {"matches": await caller.memory.search(**dict(request), actor=caller.name)}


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
async def get_channels(caller: Reader, limit: Limit = 100, offset: Annotated[int, Query(ge=0)] = 0) -> ChannelList:
    return await caller.memory.channels(limit, offset)


@router.get("/channel")
async def get_channel(caller: Reader, channel: str, limit: Limit = 30) -> ChannelDetail:
    """What one channel can draw on, what it cannot, and why."""
    return await caller.memory.channel(channel, limit)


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
async def get_log(caller: Reader, cursor: str | None = None, limit: Limit = 50) -> AuditPage:
    """The audit log, newest first."""
    return await caller.memory.audit_log(cursor, limit)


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
    return await caller.memory.create_token(request.name, request.role, actor=caller.name)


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
