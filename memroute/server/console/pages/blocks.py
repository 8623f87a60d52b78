"""The block audit, its actions, and the review queue."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from memroute.api import compaction
from memroute.server.console import review_queue, timeline
from memroute.server.console.highlight import audited
from memroute.server.console.request import OperatorsForm, PageNumber, Reader, Sent, Typed

router = APIRouter()

_PAGE = 25


@router.get("/review")
def show_queue(visit: Reader, page: PageNumber = 1) -> Response:
    losses = review_queue.review_queue(visit.services, _PAGE + 1, _PAGE * (page - 1))
    return visit.page("review", losses=losses[:_PAGE], page=page, has_more=len(losses) > _PAGE)


@router.get("/message")
def find_message(visit: Reader, channel: str, id: str) -> Response:
    return visit.redirect("/block", id=timeline.block_of(visit.services, channel, id), message=id)


@router.get("/block")
def show_block(visit: Reader, id: Typed, message: str = "") -> Response:
    audit = compaction.audit_block(visit.services, id, actor=visit.actor)
    points = audit.block.keypoints
    return visit.page(
        "block",
        audit=audit,
        channel=audit.block.id.rpartition("#")[0],
        standing=review_queue.standing_of(visit.services, id),
        wanted=message,
        pieces={
            said.id: audited(said.text, {p.id: p.text for p in points if said.id in p.messages}, said.dropped)
            for said in audit.originals
        },
        text_bytes=sum(len(said.text.encode()) for said in audit.originals),
        kept_bytes=review_queue.kept_bytes(audit.block),
    )


@router.post("/block/correct")
def correct(
    visit: OperatorsForm, id: Sent, keypoint: Annotated[int, Form()], text: Annotated[str, Form()] = ""
) -> Response:
    compaction.correct_keypoint(visit.services, id, keypoint, text.replace("\r\n", "\n"), actor=visit.actor)
    return visit.redirect("/block", id=id, done="corrected")


@router.post("/block/recompact")
def recompact(visit: OperatorsForm, id: Sent) -> Response:
    result = compaction.recompact(visit.services, id, actor=visit.actor)
    if result.left:
        raise HTTPException(
            503, f"the block is as it was: {next(iter(result.failures.values()), 'the server is stopping')}"
        )
    return visit.redirect("/block", id=id, done="compacted")


@router.post("/block/restore")
def restore(visit: OperatorsForm, id: Sent) -> Response:
    compaction.restore_block(visit.services, id, actor=visit.actor)
    return visit.redirect("/block", id=id, done="restored")


@router.post("/block/reviewed")
def mark_reviewed(visit: OperatorsForm, id: Sent) -> Response:
    review_queue.mark_reviewed(visit.services, id, actor=visit.actor)
    for loss in review_queue.review_queue(visit.services, 1):
        return visit.redirect("/block", id=loss.block.id, done="reviewed")
    return visit.redirect("/review")
