"""Retention periods and legal holds."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from memroute import clock
from memroute.api import chat, compaction, erasure, retention
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import parse_events
from memroute.ingest import erase, intake
from memroute.server.app import create_app
from memroute.settings import load_settings
from memroute.store import stream
from memroute.transfer import backup, export, history_import
from tests.support.archive import (
    ANN,
    ASK,
    BOB,
    BOT,
    LATER,
    OPS,
    PLANS,
    SECRETS,
    history,
    opened,
    originals,
    recall,
    texts_of,
    traces,
)
from tests.support.chat import at, room, said
from tests.support.command_line import run

TEXTS = texts_of(history())


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def delete(channel, id):
    return {"type": "delete", "channel": channel, "id": id}


def held(services, **wanted):
    return {message.id: message.text for message in retention.list_held(services, **wanted).messages}


@pytest.fixture
def services(data):
    with opened(data) as services:
        chat.ingest(services, [*history(), said(PLANS, BOB, "The Vega demo is ready.", ago(days=2), id="new")])
        yield services


def test_retention_is_off_until_a_period_is_set_and_a_dry_run_counts_what_then_goes(services, data):
    context = recall(services, "When is the Zanzibar launch?")
    answer = said(ASK, BOT, "Zanzibar is on May 9.", ago(days=1), role="assistant", decision=context.decision)
    chat.ingest(services, [answer])
    compaction.compact(services, LATER)
    assert retention.apply_retention(services).messages == 0
    plan = retention.plan_retention(services, 30)
    assert len(originals(services)) == 8

    retention.set_period(services, 30)
    done = retention.apply_retention(services)

    assert (plan.messages, plan.replies, plan.by_channel) == (6, 1, {PLANS: 3, OPS: 3, ASK: 1})
    assert done.model_dump(exclude={"dry_run", "receipts"}) == plan.model_dump(exclude={"dry_run", "receipts"})
    assert (list(originals(services)), traces(data)) == (["new"], set())
    [receipt] = erasure.list_receipts(services)
    assert (receipt.kind, receipt.messages, [receipt.id]) == ("retention", 7, done.receipts) and receipt.finished_at
    assert chat.ingest(services, history()).ignored == 6
    assert retention.apply_retention(services).receipts == []


def test_a_channels_period_goes_before_the_whole_memorys_under_any_of_its_ids(services):
    retention.set_period(services, 1)
    retention.set_period(services, 36_500, channel=OPS)
    chat.ingest(services, [{"type": "migrate", "channel": OPS, "to": "slack:moved"}])
    chat.ingest(services, [said("slack:moved", BOB, "Old, under the new id", at(9))])

    assert retention.apply_retention(services).by_channel == {PLANS: 4}
    assert [each.channel for each in retention.set_period(services, None, channel="slack:moved")] == [None]
    assert retention.apply_retention(services).by_channel == {OPS: 3, "slack:moved": 1}


def test_retention_skips_what_a_hold_covers_until_it_is_released(services):
    retention.set_period(services, 30)
    retention.place_hold(services, person=ANN)
    retention.place_hold(services, channel=OPS)

    done = retention.apply_retention(services)

    assert (done.messages, done.held, set(originals(services))) == (2, 4, {"p1", "o1", "o2", "o3", "new"})
    retention.release_hold(services, person=ANN)
    assert retention.apply_retention(services).messages == 1


def test_retention_takes_set_aside_messages_and_edits_whose_message_never_came(services, data):
    old, recent = said(OPS, BOB, "A wombat", at(1), id="old"), said(OPS, BOB, "A numbat", ago(days=1), id="recent")
    with services.write() as connection:
        for event in parse_events([old, recent]):
            stream.set_aside(connection, intake.take(connection, [event], "test").last, "it kept failing")
    chat.ingest(services, [{"type": "edit", "channel": OPS, "id": "early", "text": "A dingo", "at": at(1)}])
    retention.set_period(services, 30, channel=OPS)
    retention.place_hold(services, person=BOB)
    retention.apply_retention(services)
    assert traces(data, ["wombat", "numbat", "dingo"]) == {"wombat", "numbat", "dingo"}
    retention.release_hold(services, person=BOB)

    plan, done = retention.plan_retention(services), retention.apply_retention(services)

    assert traces(data, ["wombat", "numbat", "dingo"]) == {"numbat"}
    assert plan.messages == done.messages == sum(each.messages for each in erasure.list_receipts(services)[2:])
    assert chat.ingest(services, [old]).ignored == 1


@pytest.mark.parametrize("is_cold", [False, True])
def test_an_erasure_under_a_hold_hides_and_says_so_and_the_release_finishes_it(services, data, is_cold):
    chat.ingest(services, [{"type": "edit", "channel": PLANS, "id": "p1", "text": "A wombat", "at": at(days=9)}])
    if is_cold:
        compaction.compact(services, LATER)
    retention.place_hold(services, person=ANN, reason="Case 7")
    plan = erasure.plan_erasure(services, channel=PLANS)

    receipts = [erasure.erase(services, channel=PLANS), *(erasure.erase(services, person=ANN) for _ in range(2))]

    assert (plan.total, plan.held) == (4, 1)
    assert [(each.messages, each.held, each.holds) for each in receipts] == [
        (count, kept, [f"person {ANN}"]) for count, kept in ((4, 1), (1, 2), (0, 2))
    ]
    assert set(originals(services)) == {"o2", "o3"} and traces(data, ["lisbon"]) == set()
    assert "quokka" not in recall(services, "What arrives on Friday?").text
    assert held(services) == {"p1": "A wombat", "o1": TEXTS["o1"]}
    [edited] = retention.list_held(services, channel=PLANS).messages
    assert [version.text for version in edited.versions] == [TEXTS["p1"], "A wombat"]
    assert [(each.reason, each.kept) for each in retention.list_holds(services)] == [("Case 7", 2)]

    receipt = retention.release_hold(services, person=ANN)

    assert (receipt.kind, receipt.messages, receipt.held) == ("release", 2, 0)
    assert (held(services), traces(data, [*SECRETS, "wombat"])) == ({}, set())


def test_a_hold_covers_deletes_and_timers_at_every_stage(services, monkeypatch):
    retention.place_hold(services, channel=PLANS)
    with services.write() as connection:
        intake.take(connection, parse_events([said(PLANS, BOB, "On the stream", id="waiting")]), "test")
        intake.take(connection, parse_events([delete(PLANS, "waiting")]), "test")
    chat.ingest(services, [said(PLANS, BOB, "With its delete", id="same"), delete(PLANS, "same"), delete(OPS, "o1")])
    chat.ingest(services, [said(PLANS, BOB, "Came expired", id="late", expires_at=ago(days=1)), delete(PLANS, "p3")])
    chat.ingest(services, [said(PLANS, BOB, "Has a timer", id="timed", expires_at=ago(days=-1))])
    later = clock.now() + 2 * clock.DAY
    monkeypatch.setattr(clock, "now", lambda: later)
    erase.erase_expired(services.database)

    kept = {"waiting": "On the stream", "same": "With its delete", "late": "Came expired", "timed": "Has a timer"}
    assert held(services) == kept | {"p3": TEXTS["p3"]}
    assert set(originals(services)) == {"p1", "p2", "o2", "o3", "new"}
    first = retention.list_held(services, limit=3)
    assert len(first.messages) + len(held(services, cursor=first.next)) == 5


def test_a_deleted_cold_message_is_kept_though_its_block_is_compacted_again_before_the_sweep(services):
    compaction.compact(services, LATER)
    retention.place_hold(services, person=ANN)
    chat.ingest(services, [delete(PLANS, "p1")])
    assert held(services) == {"p1": TEXTS["p1"]}

    compaction.recompact(services, f"{PLANS}#1")
    erasure.finish_erasures(services)

    assert held(services) == {"p1": TEXTS["p1"]}


def test_a_hold_follows_links_former_ids_and_a_persons_own_chat_and_outlasts_another(services):
    chat.ingest(services, [{"type": "link", "identities": [ANN, "web:ann"]}, room("web:dm", "web:ann")])
    retention.place_hold(services, person=ANN)
    retention.place_hold(services, channel=OPS)
    moved = {"type": "migrate", "channel": OPS, "to": "slack:moved"}
    chat.ingest(services, [moved, {"type": "unlink", "identity": "web:ann"}])
    more = [
        said(ASK, "web:ann", "Unlinked since", id="a"),
        said("web:dm", BOT, "To her alone", id="b", role="assistant"),
        said("slack:moved", BOB, "Under the new id", id="c"),
    ]
    chat.ingest(services, more)
    chat.ingest(services, [delete(OPS, "o1"), *(delete(each["channel"], each["id"]) for each in more)])
    assert set(held(services)) == {"o1", "a", "b", "c"}

    assert retention.release_hold(services, person=ANN).messages == 2
    assert set(held(services)) == {"o1", "c"}
    assert retention.release_hold(services, channel="slack:moved").messages == 2


def test_an_unclear_request_changes_nothing(services):
    with pytest.raises(NotFoundError, match="did you mean"):
        retention.place_hold(services, person="slack:anne")
    with pytest.raises(InvalidInputError, match="either"):
        retention.place_hold(services, person=ANN, channel=OPS)
    with pytest.raises(NotFoundError, match="no legal hold"):
        retention.release_hold(services, person=ANN)
    with pytest.raises(NotFoundError):
        retention.set_period(services, 1, channel="slack:nowhere")

    assert retention.list_holds(services) == retention.list_periods(services) == []


def test_an_export_carries_periods_holds_and_held_messages(services, tmp_path):
    retention.set_period(services, 9000, channel=OPS)
    retention.place_hold(services, person=ANN, reason="Case 7")
    erasure.erase(services, channel=PLANS, id="p1")
    export.export(services, whole := tmp_path / "all.jsonl")
    export.export(services, own := tmp_path / "ann.jsonl", person=ANN)
    assert b"Case 7" not in own.read_bytes() and b"Zanzibar" not in own.read_bytes()

    with opened(tmp_path / "copy") as copy:
        history_import.import_history(copy, whole)
        for listing in (retention.list_periods, retention.list_holds, retention.list_held):
            assert listing(copy) == listing(services)

        retention.release_hold(copy, person=ANN)
        retention.set_period(copy, None, channel=OPS)
        assert "retention periods were left out" in " ".join(history_import.import_history(copy, whole).notes)
        assert retention.list_periods(copy) == retention.list_holds(copy) == [] and not held(copy)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_restore_repeats_retention_holds_and_releases_from_their_receipts(services, data, tmp_path, is_released):
    compaction.compact(services, LATER)
    backup.backup(services, file := tmp_path / "before.tar")
    retention.place_hold(services, person=ANN)
    retention.set_period(services, 30)
    retention.apply_retention(services)
    erasure.erase(services, channel=PLANS, id="p1")
    if is_released:
        retention.release_hold(services, person=ANN)

    backup.restore(file, restored := tmp_path / "restored", load_settings(restored), [data])

    with opened(restored) as copy:
        assert originals(copy) == originals(services) and set(originals(copy)) == {"o1", "new"}
        assert held(copy) == held(services) == ({} if is_released else {"p1": TEXTS["p1"]})
    assert traces(restored, ["zanzibar", "lisbon"]) == (set() if is_released else {"zanzibar"})


async def test_http_answers_202_for_an_erasure_that_a_hold_keeps_from_finishing(memory):
    await memory.ingest(history())
    await memory.place_hold(person=ANN)
    headers = {"Authorization": f"Bearer {(await memory.create_token('ops', 'operator')).token}"}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(memory)), headers=headers) as http:
        replies = [await http.post("http://test/v1/erase", json={"person": person}) for person in (ANN, BOB)]

    assert [(reply.status_code, reply.json()["held"]) for reply in replies] == [(202, 2), (200, 0)]


def test_the_commands(services, data):
    def command(*words):
        outcome = run(*words, "--data", data)
        assert outcome.code == 0, outcome.err
        return outcome.out

    assert "Retention is off" in command("retention", "list")
    assert "under a legal hold" in command("hold", "place", "--person", ANN, "--reason", "Case 7")
    assert "would erase 4 messages. Legal holds keep 2 more" in command("retention", "set", "30", "--dry-run")
    assert "the whole memory" in command("retention", "set", "30", "--yes")
    assert "Erased 4 messages" in command("retention", "run")
    assert "Retention is off" in command("retention", "clear")
    assert "keeps a copy of 2" in command("erase", "--person", ANN, "--yes")
    assert "Case 7" in command("hold", "list")
    assert len(json.loads(command("hold", "show", "--json"))["messages"]) == 2
    assert "erased 2 messages" in command("hold", "release", "--person", ANN, "--yes")
    assert run("retention", "set", "0", "--yes", "--data", data).code == 1
