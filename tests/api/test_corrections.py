"""An operator's correction of a key point wins everywhere, rulings can be undone, and explanations give real causes."""

from datetime import datetime

import pytest

from memroute import Memory, NotFoundError, StaleError
from memroute.api.compaction import recount_reviews
from memroute.ingest.upgrade import read_outdated_blocks
from memroute.store import keypoints, provenance
from tests.support.chat import ask, at, everything_in, room, said

ANN, PLANS, DM = "web:ann", "web:plans", "web:dm"
BLOCK, LATER = f"{PLANS}#1", datetime.fromisoformat(at(days=1))
WRONG, RIGHT = "The Quillon budget is 300k.", "The Quillon budget is 450k. Ottoline signed it."


@pytest.fixture
async def corrected(memory):
    await memory.ingest(
        [room(PLANS, ANN), room(DM, ANN), said(PLANS, ANN, "hi", id="0"), said(PLANS, ANN, WRONG, id="1")]
    )
    await memory.compact(LATER)
    [point] = (await memory.audit(BLOCK)).block.keypoints
    await memory.correct_keypoint(BLOCK, point.id, RIGHT)
    return memory


async def what_is_served(memory):
    """Which of the two amounts each way of reading gives."""
    here = {"channel": DM, "speaker": ANN}
    texts = [(await ask(memory, channel, ANN, "What is the Quillon budget?", at=at(5))).text for channel in (PLANS, DM)]
    texts += [(await ask(memory, PLANS, ANN, "", at=at(5))).text, str((await memory.card("Quillon")).facts)]
    texts += [
        str(await memory.search("Quillon", **here)),
        str(await memory.originals([{"channel": PLANS, "id": "1"}], **here)),
    ]
    texts.append((await memory.catch_up(since=at(-1), **here)).text)
    return {tuple(amount for amount in ("300k", "450k") if amount in text) for text in texts}


async def test_a_correction_wins_everywhere_until_its_block_is_restored(corrected):
    assert await what_is_served(corrected) == {("450k",)}
    [match] = await corrected.search("Ottoline")
    assert (match.text, match.correction) == (WRONG, RIGHT)  # an auditor sees both
    assert "450k" in (await ask(corrected, DM, ANN, "What did Ottoline sign?")).text

    await corrected.recompact(BLOCK)
    await corrected.rebuild_facts()
    assert await what_is_served(corrected) == {("450k",)}
    assert (await corrected.verify()).faults == []

    await corrected.restore_block(BLOCK)
    assert await what_is_served(corrected) == {("300k",)}
    assert await corrected.search("Ottoline") == []


async def test_a_correction_wins_after_an_export_and_an_import(corrected, tmp_path):
    await corrected.export(tmp_path / "all.jsonl")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl")
        assert await what_is_served(copy) == {("450k",)}


async def test_a_correction_goes_whole_with_any_message_that_it_cites(corrected):
    services = corrected.services
    with services.write() as connection:  # as an LLM's key point may
        [point] = keypoints.in_blocks(connection, [1])
        provenance.add(connection, provenance.Kind.KEYPOINT, [(point.key, point.message - 1)])
    await corrected.correct_keypoint(BLOCK, point.key, RIGHT.replace("signed", "wrote"))
    await corrected.erase(channel=PLANS, id="0")
    assert b"ottolin" not in everything_in(services.folder).lower()
    read_outdated_blocks(services.database, services.cold, services.recorder)
    assert await what_is_served(corrected) == {("300k",)}


async def test_an_earlier_releases_review_queue_is_counted_again(corrected):
    services = corrected.services
    with services.write() as connection:
        keypoints.queue_reviews(connection, {1: 7})
    recount_reviews(services)
    with services.database.read() as connection:
        assert keypoints.reviews_page(connection, 0, 9) == {1: 1}
    assert [detail for said in (await corrected.audit(BLOCK)).originals for detail in said.dropped] == ["300"]


async def test_a_correction_of_a_remembered_fact_replaces_its_value(memory):
    await memory.remember("Quillon", "budget", "300k", channel=PLANS, speaker=ANN, at=at())
    await memory.compact(LATER)
    [point] = (await memory.audit(BLOCK)).block.keypoints
    await memory.correct_keypoint(BLOCK, point.id, point.text.replace("300k", "450k"))
    assert [fact.value for fact in (await memory.card("Quillon")).facts] == ["450k"]


@pytest.mark.parametrize("action", ["supersede", "coexist", "merge"])
async def test_a_ruling_is_made_once_and_can_be_undone(memory, tmp_path, action):
    fact = await memory.remember("Offsite", "venue", "Harbour Hall", channel=PLANS, speaker=ANN)
    rival = (await memory.improve(fact.id, "contradict", value="Lakeside Lodge")).facts[-1]
    ruled_at = (await memory.settle_conflict(fact.id, rival.id, action)).steps[-1].at
    with pytest.raises(StaleError):
        await memory.settle_conflict(rival.id, fact.id, "supersede")

    steps = (await memory.undo_ruling(rival.id)).steps
    assert [(step.action, step.undone) for step in steps[-2:]] == [(action, True), ("undo", False)]
    with pytest.raises(StaleError):
        await memory.undo_ruling(fact.id, ruled_at)
    await memory.export(tmp_path / "all.jsonl")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl")
        assert len(await copy.conflicts()) == len(await memory.conflicts()) == 1


async def test_forgetting_can_be_undone(memory):
    fact = await memory.remember("Offsite", "venue", "Harbour Hall", channel=PLANS, speaker=ANN)
    await memory.forget(fact.id, "a slip")
    assert [each.status for each in (await memory.undo_ruling(fact.id)).facts] == ["current"]
    with pytest.raises(NotFoundError, match="no ruling"):
        await memory.undo_ruling(fact.id)


async def test_the_log_says_who_read_a_block_and_what_somebody_did(corrected):
    await corrected.ingest([said(f"{PLANS}2", ANN, "elsewhere")])
    await corrected.card("Quillon", actor="kim")
    await corrected.blocks(PLANS, actor="lee")
    await corrected.topics(f"{PLANS}2", actor="kim")
    await corrected.card("Quillon", channel=DM, speaker=ANN)  # a bot's, for a chat

    async def entries(**filters):
        return [(record.actor, record.action) for record in (await corrected.audit_log(**filters)).records]

    assert await entries(about=BLOCK, action="read") == [("lee", "read"), ("kim", "read"), ("library", "read")]
    assert await entries(about=PLANS, by="kim") == [("kim", "read")]
    assert (
        await entries(about=PLANS.upper())
        == await entries(until=at())
        == await entries(since="2999-01-01T00:00:00Z")
        == []
    )


@pytest.mark.parametrize(
    ("name", "cause", "withheld"),
    [
        ("Zed", "Zed is known only in channels that may not be shown here.", ["web:board"]),
        ("欧阳峰", "欧阳峰 is known only in channels that may not be shown here.", ["web:board"]),
        ("Xanthippe", "Nobody is called Xanthippe, and no message holds that word.", []),
    ],
)
async def test_an_explanation_says_why_a_name_meant_nothing(memory, name, cause, withheld):
    board = [said("web:board", "web:zed", "We sell the warehouse"), said("web:board", "web:o", "同意", name="欧阳峰")]
    await memory.ingest([room(DM, ANN), room("web:board", "web:zed", "web:o"), *board])
    context = await ask(memory, DM, ANN, f"What did {name} say?" if name.isascii() else f"{name}说了什么？")
    why = await memory.explain(context.decision)
    assert (context.text, why.causes, [held.channel for held in why.withheld]) == ("", [cause], withheld)
    assert ("withheld" in why.trigger.reason) == bool(withheld)
