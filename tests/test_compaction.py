import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
import zstandard
from archive import (
    ANN,
    BOB,
    KEY,
    LATER,
    OPS,
    PLANS,
    SECRETS,
    block_of,
    history,
    opened,
    originals,
    recall,
    records,
    segments,
    texts_of,
    traces,
)
from chat import at, everything_in, said
from fake_llm import FakeLlm, Raw
from filelock import FileLock

from memroute import Memory
from memroute.compaction import schedule
from memroute.errors import InvalidInputError, NotFoundError
from memroute.operations import chat
from memroute.operations.archive import compacting, erasure, verifying
from memroute.operations.oversight import browsing


@pytest.fixture
def parts(data):
    with opened(data) as parts:
        chat.ingest(parts, history())
        yield parts


@pytest.fixture
def llm(monkeypatch):
    with FakeLlm(quote_first) as fake:
        monkeypatch.setenv("MEMROUTE_LLM__URL", fake.url)
        monkeypatch.setenv("MEMROUTE_LLM__MODEL", "small")
        yield fake


def points(*entries):
    return json.dumps({"points": [{"text": text, "messages": cited} for text, cited in entries]})


def quote_first(request):
    return points((json.loads(request.body["messages"][1]["content"])[0]["text"], [1]))


def cold(parts):
    return {id for id, record in records(parts).items() if record.tier == "cold"}


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def actions(parts, action):
    return verifying.audit_log(parts, action=action).records


def test_originals_move_to_a_segment_that_zstd_reads_and_are_still_found(parts, data):
    result = compacting.compact(parts, LATER)

    assert (result.blocks, result.messages, result.left) == (4, 6, 0)
    assert cold(parts) == texts_of(history()).keys()
    assert originals(parts) == texts_of(history())
    with zstandard.open(segments(data)[0]) as segment:
        assert {m["id"]: m["text"] for m in map(json.loads, segment.read().splitlines())} == texts_of(history())
    assert "4,300" in recall(parts, "What is the Orion budget?").text
    assert "周五晚上十点" in recall(parts, "数据库迁移是什么时候？").text
    assert compacting.compact(parts, LATER).blocks == 0


def test_only_blocks_that_end_before_the_date_are_compacted(parts):
    compacting.compact(parts, datetime.fromisoformat(at(6)))

    assert cold(parts) == {"p1", "p2"}


def test_a_dry_run_counts_and_changes_nothing(parts, data):
    result = compacting.compact(parts, LATER, dry_run=True)

    assert (result.blocks, result.messages) == (4, 6)
    assert not cold(parts) and not segments(data)


def test_blocks_are_due_by_age_and_behind_a_channels_newest_messages(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__AFTER_MESSAGES", "2")
    with opened(data) as parts:
        chat.ingest(parts, [said(PLANS, ANN, "Note", ago(days=days), id=f"p{days}") for days in (31, 29)])
        chat.ingest(parts, [said(OPS, ANN, "Note", ago(days=days), id=f"o{days}") for days in (12, 9, 6, 3)])

        compacting.compact(parts)

        assert cold(parts) == {"p31", "o12", "o9"}


async def test_a_missed_run_is_made_up_for_once_however_many_have_the_folder_open(parts, data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "0 3 1 1 *")
    monkeypatch.setattr(schedule, "CATCH_UP_AFTER", timedelta(0))

    async with Memory(data), Memory(data), asyncio.timeout(30):
        while not actions(parts, "compact"):
            await asyncio.sleep(0.02)

    assert [record.actor for record in actions(parts, "compact")] == ["schedule"]
    assert len(cold(parts)) == 6


def test_the_schedule_skips_its_turn_while_another_holds_it_and_does_not_repeat_a_run(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "0 3 1 1 *")
    monkeypatch.setattr(schedule, "CATCH_UP_AFTER", timedelta(0))

    def has_run(parts, patience):
        reported = threading.Event()
        started = schedule.Schedule(parts.settings, parts.compactor, lambda _: reported.set())
        started.start()
        reported.wait(patience)
        started.stop()
        return reported.is_set()

    with opened(data) as parts:
        with FileLock(data / "compaction.lock"):
            assert not has_run(parts, 0.2)
        assert has_run(parts, 30)
        assert not has_run(parts, 0.2)


@pytest.mark.parametrize("crontab", ["daily", "", "0 3 * * 1", "61 * * * *", "0 0 30 2 *"])
async def test_a_bad_schedule_is_refused_at_the_start(data, monkeypatch, crontab):
    data.mkdir()
    (data / "memroute.toml").write_text(f'compaction.schedule = "{crontab}"')
    monkeypatch.delenv("MEMROUTE_COMPACTION__SCHEDULE")

    with pytest.raises(InvalidInputError, match=r"compaction\.schedule"):
        await Memory(data).open()


def test_two_compactors_at_once_compact_each_block_once(parts, data):
    with opened(data) as other:
        threads = [threading.Thread(target=compacting.compact, args=(each, LATER)) for each in (parts, other)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert sum(len(record.details["blocks"]) for record in actions(parts, "compact")) == 4
    assert len(segments(data)) == 1


def test_a_late_message_leaves_the_compacted_block_as_it_was(parts):
    compacting.compact(parts, LATER)
    late = said(PLANS, BOB, "Caterer is Nobu.", at(2), id="late", thread="p1")

    chat.ingest(parts, [late])

    assert "late" not in cold(parts)
    assert "Nobu" in recall(parts, "Who is the caterer, Nobu?").text
    assert compacting.compact(parts, LATER).messages == 1
    assert originals(parts) == texts_of([*history(), late])


def test_an_edit_replaces_a_cold_message_and_its_key_points(parts, data):
    compacting.compact(parts, LATER)
    before, text = originals(parts), "We decided that the Zanzibar launch moves to June 2."

    chat.ingest(parts, [{"type": "edit", "channel": PLANS, "id": "p1", "text": text, "at": at(days=9)}])

    assert "May 9" not in str(block_of(parts, "p1").keypoints)
    assert "June 2" in recall(parts, "When is the Zanzibar launch?").text
    compacting.compact(parts, LATER)
    assert "June 2" in str(block_of(parts, "p1").keypoints)
    assert originals(parts) == before | {"p1": text}
    assert [version.text for version in browsing.list_versions(parts, PLANS, "p1")] == [before["p1"], text]
    assert verifying.verify(parts).faults == []


def test_a_delete_hides_a_cold_message_at_once_and_its_neighbours_stay(parts, data):
    compacting.compact(parts, LATER)

    chat.ingest(parts, [{"type": "delete", "channel": PLANS, "id": "p1"}])

    assert "May 9" not in recall(parts, "When is the launch?").text
    assert block_of(parts, "p2").messages == ["p2"]
    erasure.finish_erasures(parts)
    assert traces(data, ["zanzibar", "lisbon"]) == {"lisbon"}


def test_a_correction_is_served_and_outlives_recompaction(parts):
    compacting.compact(parts, LATER)
    block = block_of(parts, "p3")

    compacting.correct_keypoint(parts, block.id, block.keypoints[0].id, "The Orion budget is 4,500 euros.")
    compacting.recompact(parts, block.id)

    assert [(p.text, p.corrected) for p in block_of(parts, "p3").keypoints] == [
        ("The Orion budget is 4,500 euros.", True)
    ]
    answer = recall(parts, "What is the Orion budget?").text
    assert "4,500" in answer and "4,300" not in answer
    assert originals(parts) == texts_of(history())
    assert verifying.verify(parts).faults == []


def test_a_restored_block_is_hot_and_the_schedule_leaves_it_alone(data, monkeypatch):
    with opened(data) as parts:
        chat.ingest(parts, [said(PLANS, ANN, "The Orion budget is 4,300 euros.", ago(days=90), id="old")])
        compacting.compact(parts)

        record = compacting.restore_block(parts, block_of(parts, "old").id)

        assert (record.kind, record.keypoints, cold(parts), segments(data)) == ("raw", [], set(), [])
        assert compacting.compact(parts).blocks == 0
        assert compacting.compact(parts, LATER).blocks == 1


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("7", InvalidInputError),
        (f"{PLANS}#x", InvalidInputError),
        (f"{PLANS}#99", NotFoundError),
        ("a:b#1", NotFoundError),
    ],
)
def test_a_bad_block_id_is_named(parts, block, error):
    for operation in (compacting.audit_block, compacting.recompact, compacting.restore_block):
        with pytest.raises(error):
            operation(parts, block)


def test_a_correction_needs_text_and_a_key_point_of_that_block(parts):
    compacting.compact(parts, LATER)
    block, other = block_of(parts, "p3"), block_of(parts, "p1")

    for text in (" ", "x" * 2001, "caf\udce9"):
        with pytest.raises(InvalidInputError, match="text"):
            compacting.correct_keypoint(parts, block.id, block.keypoints[0].id, text)
    with pytest.raises(NotFoundError):
        compacting.correct_keypoint(parts, block.id, other.keypoints[0].id, "New")


def test_the_log_says_who_did_what_and_holds_no_text(parts):
    compacting.compact(parts, LATER, actor="olga")
    block = block_of(parts, "p3")
    compacting.audit_block(parts, block.id, actor="audrey")
    compacting.correct_keypoint(parts, block.id, block.keypoints[0].id, "Orion costs nothing", actor="olga")
    compacting.restore_block(parts, block.id, actor="olga")
    grants = [{"type": "share", "source": PLANS, "target": OPS}, {"type": "link", "identities": [ANN, "telegram:1"]}]
    chat.ingest(parts, grants, actor="olga")
    erasure.erase(parts, person=ANN, actor="olga")

    log, cursor = [], None
    while not log or cursor:
        page = verifying.audit_log(parts, cursor, 3)
        log, cursor = log + page.records, page.next

    done = [(r.actor, r.action) for r in reversed(log) if r.actor != "library"]
    later = [("olga", action) for action in ("correct", "restore-block", "share", "link", "erase")]
    assert done == [("olga", "compact"), ("audrey", "read"), *later]
    assert actions(parts, "compact")[0].details["generator"].startswith("extractive/")
    assert not [word for word in (*SECRETS, "orion", "lisbon") if word in str(log).lower()]


def test_with_a_key_segments_are_encrypted(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    with opened(data) as parts:
        chat.ingest(parts, history())
        compacting.compact(parts, LATER)

        assert originals(parts) == texts_of(history())
    assert everything_in(data / "cold").startswith(b"memroute-enc")
    assert traces(data / "cold", [*SECRETS, "slack:"]) == set()


def test_an_llm_writes_key_points_and_the_audit_shows_what_they_dropped(llm, parts):
    llm.reply = points(("Ann moved the Zanzibar launch.", [1]), ("Bob books a venue for 400 people.", [2]))

    compacting.compact(parts, datetime.fromisoformat(at(2)))

    audit = compacting.audit_block(parts, block_of(parts, "p1").id)
    assert audit.block.generator == "llm/1:small"
    assert [(p.text, p.speaker, p.messages) for p in audit.block.keypoints] == [
        ("Ann moved the Zanzibar launch.", "Ann", ["p1"])
    ]
    assert [(m.cited, m.dropped) for m in audit.originals] == [(True, ["May 9"]), (False, ["Lisbon", "40"])]


def test_a_failed_call_leaves_the_block_for_a_later_run(llm, parts):
    llm.reply = lambda request: Raw(500) if "Orion" in str(request.body) else quote_first(request)

    result = compacting.compact(parts, LATER)

    assert (result.blocks, result.left) == (3, 1)
    assert "HTTP 500" in result.failures[block_of(parts, "p3").id]
    assert "p3" not in cold(parts)
    llm.reply = quote_first
    assert compacting.compact(parts, LATER).blocks == 1


def test_blocks_that_always_fail_end_a_run_early_but_starve_no_others(llm, data):
    llm.reply = lambda request: Raw(400) if "Hopeless" in str(request.body) else quote_first(request)
    with opened(data) as parts:
        chat.ingest(parts, [said(PLANS, ANN, "Hopeless", at(days=day)) for day in range(12)])
        chat.ingest(parts, [said(PLANS, ANN, "Fine", at(days=20), id="fine")])

        assert compacting.compact(parts, LATER).left == 13
        assert len(llm.requests) < 12
        for _ in range(2):
            compacting.compact(parts, LATER)

        assert cold(parts) == {"fine"}


def test_a_message_erased_while_the_llm_writes_is_not_written_out(llm, parts, data):
    def erase_meanwhile(request):
        if "Zanzibar" in str(request.body):
            erasure.erase(parts, person=ANN)
        return quote_first(request)

    llm.reply = erase_meanwhile

    assert compacting.compact(parts, LATER).left == 0
    assert originals(parts) == texts_of(history(), but=ANN)
    assert traces(data) == set()


def test_erasure_reaches_an_llms_point_that_used_a_message_without_citing_it(llm, parts, data):
    llm.reply = points(("Bob waits for the quokka.", [2]))
    compacting.recompact(parts, block_of(parts, "o1").id)
    assert block_of(parts, "o1").keypoints

    erasure.erase(parts, person=ANN)

    assert traces(data) == set()
