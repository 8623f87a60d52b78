import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
import zstandard
from filelock import FileLock

from memroute import Memory
from memroute.api import chat, compaction, erasure, messages
from memroute.api.audit import audit_log, verify
from memroute.compaction import compactor
from memroute.errors import InvalidInputError, NotFoundError
from tests.support.archive import (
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
from tests.support.chat import at, everything_in, said
from tests.support.fake_llm import FakeLlm, Raw


@pytest.fixture
def services(data):
    with opened(data) as services:
        chat.ingest(services, history())
        yield services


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


def cold(services):
    return {id for id, record in records(services).items() if record.tier == "cold"}


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def actions(services, action):
    return audit_log(services, action=action).records


def test_originals_move_to_a_segment_that_zstd_reads_and_are_still_found(services, data):
    result = compaction.compact(services, LATER)

    assert (result.blocks, result.messages, result.left) == (4, 6, 0)
    assert cold(services) == texts_of(history()).keys()
    assert originals(services) == texts_of(history())
    with zstandard.open(segments(data)[0]) as segment:
        assert {m["id"]: m["text"] for m in map(json.loads, segment.read().splitlines())} == texts_of(history())
    assert "4,300" in recall(services, "What is the Orion budget?").text
    assert "周五晚上十点" in recall(services, "数据库迁移是什么时候？").text
    assert compaction.compact(services, LATER).blocks == 0


def test_only_blocks_that_end_before_the_date_are_compacted(services):
    compaction.compact(services, datetime.fromisoformat(at(6)))

    assert cold(services) == {"p1", "p2"}


def test_a_dry_run_counts_and_changes_nothing(services, data):
    result = compaction.compact(services, LATER, dry_run=True)

    assert (result.blocks, result.messages) == (4, 6)
    assert not cold(services) and not segments(data)


def test_blocks_are_due_by_age_and_behind_a_channels_newest_messages(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__AFTER_MESSAGES", "2")
    with opened(data) as services:
        chat.ingest(services, [said(PLANS, ANN, "Note", ago(days=days), id=f"p{days}") for days in (31, 29)])
        chat.ingest(services, [said(OPS, ANN, "Note", ago(days=days), id=f"o{days}") for days in (12, 9, 6, 3)])

        compaction.compact(services)

        assert cold(services) == {"p31", "o12", "o9"}


async def test_a_missed_run_is_made_up_for_once_however_many_have_the_folder_open(services, data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "0 3 1 1 *")
    monkeypatch.setattr(compactor, "CATCH_UP_AFTER", timedelta(0))

    async with Memory(data), Memory(data), asyncio.timeout(30):
        while not actions(services, "compact"):
            await asyncio.sleep(0.02)

    assert [record.actor for record in actions(services, "compact")] == ["schedule"]
    assert len(cold(services)) == 6


def test_the_schedule_skips_its_turn_while_another_holds_it_and_does_not_repeat_a_run(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "0 3 1 1 *")
    monkeypatch.setattr(compactor, "CATCH_UP_AFTER", timedelta(0))

    def has_run(services, patience):
        reported = threading.Event()
        started = compactor.Schedule(services.settings, services.compactor, lambda _: reported.set())
        started.start()
        reported.wait(patience)
        started.stop()
        return reported.is_set()

    with opened(data) as services:
        with FileLock(data / "compaction.lock"):
            assert not has_run(services, 0.2)
        assert has_run(services, 30)
        assert not has_run(services, 0.2)


@pytest.mark.parametrize("crontab", ["daily", "", "0 3 * * 1", "61 * * * *", "0 0 30 2 *"])
async def test_a_bad_schedule_is_refused_at_the_start(data, monkeypatch, crontab):
    data.mkdir()
    (data / "memroute.toml").write_text(f'compaction.schedule = "{crontab}"')
    monkeypatch.delenv("MEMROUTE_COMPACTION__SCHEDULE")

    with pytest.raises(InvalidInputError, match=r"compaction\.schedule"):
        await Memory(data).open()


def test_two_compactors_at_once_compact_each_block_once(services, data):
    with opened(data) as other:
        threads = [threading.Thread(target=compaction.compact, args=(each, LATER)) for each in (services, other)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert sum(len(record.details["blocks"]) for record in actions(services, "compact")) == 4
    assert len(segments(data)) == 1


def test_a_late_message_leaves_the_compacted_block_as_it_was(services):
    compaction.compact(services, LATER)
    late = said(PLANS, BOB, "Caterer is Nobu.", at(2), id="late", thread="p1")

    chat.ingest(services, [late])

    assert "late" not in cold(services)
    assert "Nobu" in recall(services, "Who is the caterer, Nobu?").text
    assert compaction.compact(services, LATER).messages == 1
    assert originals(services) == texts_of([*history(), late])


def test_an_edit_replaces_a_cold_message_and_its_key_points(services, data):
    compaction.compact(services, LATER)
    before, text = originals(services), "We decided that the Zanzibar launch moves to June 2."

    chat.ingest(services, [{"type": "edit", "channel": PLANS, "id": "p1", "text": text, "at": at(days=9)}])

    assert "May 9" not in str(block_of(services, "p1").keypoints)
    assert "June 2" in recall(services, "When is the Zanzibar launch?").text
    compaction.compact(services, LATER)
    assert "June 2" in str(block_of(services, "p1").keypoints)
    assert originals(services) == before | {"p1": text}
    assert [version.text for version in messages.list_versions(services, PLANS, "p1")] == [before["p1"], text]
    assert verify(services).faults == []


def test_a_delete_hides_a_cold_message_at_once_and_its_neighbours_stay(services, data):
    compaction.compact(services, LATER)

    chat.ingest(services, [{"type": "delete", "channel": PLANS, "id": "p1"}])

    assert "May 9" not in recall(services, "When is the launch?").text
    assert block_of(services, "p2").messages == ["p2"]
    erasure.finish_erasures(services)
    assert traces(data, ["zanzibar", "lisbon"]) == {"lisbon"}


def test_a_correction_is_served_and_outlives_recompaction(services):
    compaction.compact(services, LATER)
    block = block_of(services, "p3")

    compaction.correct_keypoint(services, block.id, block.keypoints[0].id, "The Orion budget is 4,500 euros.")
    compaction.recompact(services, block.id)

    assert [(p.text, p.corrected) for p in block_of(services, "p3").keypoints] == [
        ("The Orion budget is 4,500 euros.", True)
    ]
    answer = recall(services, "What is the Orion budget?").text
    assert "4,500" in answer and "4,300" not in answer
    assert originals(services) == texts_of(history())
    assert verify(services).faults == []


def test_a_restored_block_is_hot_and_the_schedule_leaves_it_alone(data, monkeypatch):
    with opened(data) as services:
        chat.ingest(services, [said(PLANS, ANN, "The Orion budget is 4,300 euros.", ago(days=90), id="old")])
        compaction.compact(services)

        record = compaction.restore_block(services, block_of(services, "old").id)

        assert (record.kind, record.keypoints, cold(services), segments(data)) == ("raw", [], set(), [])
        assert compaction.compact(services).blocks == 0
        assert compaction.compact(services, LATER).blocks == 1


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("7", InvalidInputError),
        (f"{PLANS}#x", InvalidInputError),
        (f"{PLANS}#99", NotFoundError),
        ("a:b#1", NotFoundError),
    ],
)
def test_a_bad_block_id_is_named(services, block, error):
    for operation in (compaction.audit_block, compaction.recompact, compaction.restore_block):
        with pytest.raises(error):
            operation(services, block)


def test_a_correction_needs_text_and_a_key_point_of_that_block(services):
    compaction.compact(services, LATER)
    block, other = block_of(services, "p3"), block_of(services, "p1")

    for text in (" ", "x" * 2001, "caf\udce9"):
        with pytest.raises(InvalidInputError, match="text"):
            compaction.correct_keypoint(services, block.id, block.keypoints[0].id, text)
    with pytest.raises(NotFoundError):
        compaction.correct_keypoint(services, block.id, other.keypoints[0].id, "New")


def test_the_log_says_who_did_what_and_holds_no_text(services):
    compaction.compact(services, LATER, actor="olga")
    block = block_of(services, "p3")
    compaction.audit_block(services, block.id, actor="audrey")
    compaction.correct_keypoint(services, block.id, block.keypoints[0].id, "Orion costs nothing", actor="olga")
    compaction.restore_block(services, block.id, actor="olga")
    grants = [{"type": "share", "source": PLANS, "target": OPS}, {"type": "link", "identities": [ANN, "telegram:1"]}]
    chat.ingest(services, grants, actor="olga")
    erasure.erase(services, person=ANN, actor="olga")

    log, cursor = [], None
    while not log or cursor:
        page = audit_log(services, cursor, 3)
        log, cursor = log + page.records, page.next

    done = [(r.actor, r.action) for r in reversed(log) if r.actor != "library"]
    later = [("olga", action) for action in ("correct", "restore-block", "share", "link", "erase")]
    assert done == [("olga", "compact"), ("audrey", "read"), *later]
    assert actions(services, "compact")[0].details["generator"].startswith("extractive/")
    assert not [word for word in (*SECRETS, "orion", "lisbon") if word in str(log).lower()]


def test_with_a_key_segments_are_encrypted(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_ENCRYPTION_KEY", KEY)
    with opened(data) as services:
        chat.ingest(services, history())
        compaction.compact(services, LATER)

        assert originals(services) == texts_of(history())
    assert everything_in(data / "cold").startswith(b"memroute-enc")
    assert traces(data / "cold", [*SECRETS, "slack:"]) == set()


def test_an_llm_writes_key_points_and_the_audit_shows_what_they_dropped(llm, services):
    llm.reply = points(("Ann moved the Zanzibar launch.", [1]), ("Bob books a venue for 400 people.", [2]))

    compaction.compact(services, datetime.fromisoformat(at(2)))

    audit = compaction.audit_block(services, block_of(services, "p1").id)
    assert audit.block.generator == "llm/1:small"
    assert [(p.text, p.speaker, p.messages) for p in audit.block.keypoints] == [
        ("Ann moved the Zanzibar launch.", "Ann", ["p1"])
    ]
    assert [(m.cited, m.dropped) for m in audit.originals] == [(True, ["May 9"]), (False, ["Lisbon", "40"])]


def test_a_failed_call_leaves_the_block_for_a_later_run(llm, services):
    llm.reply = lambda request: Raw(500) if "Orion" in str(request.body) else quote_first(request)

    result = compaction.compact(services, LATER)

    assert (result.blocks, result.left) == (3, 1)
    assert "HTTP 500" in result.failures[block_of(services, "p3").id]
    assert "p3" not in cold(services)
    llm.reply = quote_first
    assert compaction.compact(services, LATER).blocks == 1


def test_blocks_that_always_fail_end_a_run_early_but_starve_no_others(llm, data):
    llm.reply = lambda request: Raw(400) if "Hopeless" in str(request.body) else quote_first(request)
    with opened(data) as services:
        chat.ingest(services, [said(PLANS, ANN, "Hopeless", at(days=day)) for day in range(12)])
        chat.ingest(services, [said(PLANS, ANN, "Fine", at(days=20), id="fine")])

        assert compaction.compact(services, LATER).left == 13
        assert len(llm.requests) < 12
        for _ in range(2):
            compaction.compact(services, LATER)

        assert cold(services) == {"fine"}


def test_a_message_erased_while_the_llm_writes_is_not_written_out(llm, services, data):
    def erase_meanwhile(request):
        if "Zanzibar" in str(request.body):
            erasure.erase(services, person=ANN)
        return quote_first(request)

    llm.reply = erase_meanwhile

    assert compaction.compact(services, LATER).left == 0
    assert originals(services) == texts_of(history(), but=ANN)
    assert traces(data) == set()


def test_erasure_reaches_an_llms_point_that_used_a_message_without_citing_it(llm, services, data):
    llm.reply = points(("Bob waits for the quokka.", [2]))
    compaction.recompact(services, block_of(services, "o1").id)
    assert block_of(services, "o1").keypoints

    erasure.erase(services, person=ANN)

    assert traces(data) == set()
