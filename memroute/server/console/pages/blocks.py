"""The pages for auditing a block, and the queue of compacted blocks to review, those that lost most first."""

from collections import defaultdict
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, HTTPException, Response

from memroute.api import compaction
from memroute.api.messages import block_records
from memroute.events import MessageId
from memroute.models import BlockRecord, Result
from memroute.server.console.highlight import audited
from memroute.server.console.pages.channels import block_of
from memroute.server.console.request import OperatorForm, PageNumber, Question, Sent, SignedIn, Typed
from memroute.services import LIBRARY, Services
from memroute.store import audit, blocks, channels, keypoints

MOST_COUNTED = 1000

router = APIRouter()

_PAGE = 25


class Loss(Result):
    """A compacted block in the review queue, with how much its key points left out."""

    block: BlockRecord
    dropped: int  # names, numbers and dates that its key points lacked when they were written
    text_bytes: int
    kept_bytes: int


class ReviewState(NamedTuple):
    """Whether a block is waiting for review, and the blocks before and after it."""

    awaits_review: bool
    checksum: str | None
    earlier: str | None  # its neighbours in the channel
    later: str | None


def review_queue(services: Services, limit: int = 25, offset: int = 0) -> list[Loss]:
    with services.database.read() as connection:
        dropped = keypoints.reviews_page(connection, offset, limit)
        found, by_channel = blocks.by_key(connection, dropped), defaultdict(list)
        for block in found.values():
            by_channel[block.channel].append(block)
        records: dict[int, BlockRecord] = {}
        for channel, address in channels.addresses_of(connection, by_channel).items():
            its = by_channel[channel]
            records.update(
                zip((block.key for block in its), block_records(services, connection, address, its), strict=True)
            )
    return [
        Loss(block=records[key], dropped=count, text_bytes=found[key].size, kept_bytes=kept_bytes(records[key]))
        for key, count in dropped.items()
    ]


def kept_bytes(block: BlockRecord) -> int:
    return sum(len(point.text.encode()) for point in block.keypoints)


def count_awaiting_review(services: Services) -> int:
    """How many blocks are waiting for review, counted up to `MOST_COUNTED`."""
    with services.database.read() as connection:
        return keypoints.count_reviews(connection, MOST_COUNTED)


def review_state_of(services: Services, block: str) -> ReviewState:
    with services.database.read() as connection:
        found = compaction.find_block(connection, block)
        channel = block.rpartition("#")[0]
        earlier, later = (f"{channel}#{n}" if n else None for n in keypoints.neighbouring_blocks(connection, found))
        return ReviewState(keypoints.awaits_review(connection, found.key), found.checksum, earlier, later)


def mark_reviewed(services: Services, block: str, *, actor: str = LIBRARY) -> None:
    """Take a block off the queue until it is compacted again."""
    with services.write() as connection:
        keypoints.remove_reviews(connection, [compaction.find_block(connection, block).key])
        audit.record(connection, actor, "review", block=block)


@router.get("/review")
def show_queue(visit: SignedIn, page: PageNumber = 1) -> Response:
    losses = review_queue(visit.services, _PAGE + 1, _PAGE * (page - 1))
    return visit.page("review", losses=visit.reads(losses[:_PAGE]), page=page, has_more=len(losses) > _PAGE)


@router.get("/message")
def find_message(visit: SignedIn, channel: Typed, id: MessageId) -> Response:
    return visit.redirect("/block", id=block_of(visit.services, channel, id), message=id)


@router.get("/block")
def show_block(visit: SignedIn, id: Typed, message: str = "", q: Question = "") -> Response:
    audit = compaction.audit_block(visit.services, id, actor=visit.actor)
    points = audit.block.keypoints
    return visit.page(
        "block",
        audit=audit,
        channel=audit.block.id.rpartition("#")[0],
        standing=review_state_of(visit.services, id),
        wanted=message,
        pieces={
            said.id: audited(
                said.text,
                {p.id: p.text for p in points if said.id in p.messages},
                said.dropped,
                q if said.id == message else "",
            )
            for said in audit.originals
        },
        text_bytes=sum(len(said.text.encode()) for said in audit.originals),
        kept_bytes=kept_bytes(audit.block),
    )


@router.post("/block/correct")
def correct(
    visit: OperatorForm, id: Sent, keypoint: Annotated[int, Form()], text: Annotated[str, Form()] = ""
) -> Response:
    compaction.correct_keypoint(visit.services, id, keypoint, text.replace("\r\n", "\n"), actor=visit.actor)
    return visit.telling(
        visit.redirect("/block", id=id), "The key point is corrected, and replaces the original in replies."
    )


@router.post("/block/recompact")
def recompact(visit: OperatorForm, id: Sent) -> Response:
    result = compaction.recompact(visit.services, id, actor=visit.actor)
    if result.left:
        raise HTTPException(
            503, f"the block is as it was: {next(iter(result.failures.values()), 'the server is stopping')}"
        )
    with visit.services.database.read() as connection:
        points = keypoints.in_blocks(connection, [compaction.find_block(connection, id).key])
    kept = sum(point.corrected for point in points)
    outcome = f"The block is compacted. Key points: {len(points)}."
    if kept:
        outcome += f" Corrected ones that were kept: {kept}."
    return visit.telling(visit.redirect("/block", id=id), outcome)


@router.post("/block/restore")
def restore(visit: OperatorForm, id: Sent) -> Response:
    compaction.restore_block(visit.services, id, actor=visit.actor)
    return visit.telling(
        visit.redirect("/block", id=id), "The originals are back in the hot tier, and the key points are gone."
    )


@router.post("/block/reviewed")
def finish_review(visit: OperatorForm, id: Sent) -> Response:
    mark_reviewed(visit.services, id, actor=visit.actor)
    if waiting := review_queue(visit.services, 1):
        return visit.telling(
            visit.redirect("/block", id=waiting[0].block.id), "Marked as reviewed. This is the next block in the queue."
        )
    return visit.telling(visit.redirect("/review"), "Marked as reviewed. That was the last block in the queue.")
