import asyncio

import pytest

from memroute import Memory
from memroute.api import audit, chat, compaction, erasure, status
from memroute.api.messages import list_messages
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import parse_events
from memroute.ingest import intake
from memroute.store import messages, vectors
from memroute.transfer import history_import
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
from tests.support.chat import at, everything_in, said


@pytest.fixture
def services(data):
    with opened(data) as services:
        chat.ingest(services, history())
        services.index.commit()
        yield services


def edit(id, text, channel=PLANS):
    return {"type": "edit", "channel": channel, "id": id, "text": text, "at": at(days=9)}


def reply(id, text, context):
    return said(ASK, BOT, text, at(days=10), id=id, role="assistant", decision=context.decision)


@pytest.mark.parametrize("engine", ["tantivy", "whoosh"])
@pytest.mark.parametrize("is_cold", [False, True])
def test_a_person_goes_from_every_file_and_the_others_stay(data, monkeypatch, engine, is_cold):
    monkeypatch.setenv("MEMROUTE_INDEX__ENGINE", engine)
    with opened(data) as services:
        chat.ingest(services, history())
        services.index.commit()
        if is_cold:
            compaction.compact(services, LATER)
        assert traces(data) == set(SECRETS)
        plan = erasure.plan_erasure(services, person=ANN)

        receipt = erasure.erase(services, person=ANN)

        assert (plan.messages, plan.channels, receipt.messages) == (2, 2, 2)
        assert traces(data) == set()
        assert originals(services) == texts_of(history(), but=ANN)
        assert "40 people" in recall(services, "Who books the Lisbon venue?").text
        assert audit.verify(services).faults == []
        assert receipt.finished_at and erasure.list_receipts(services) == [receipt]
        assert (data / "erasures" / f"{receipt.id}.json").exists()


def test_a_person_is_all_their_linked_identities(services, data):
    link = {"type": "link", "identities": [ANN, "telegram:7"]}
    chat.ingest(services, [link, said("telegram:dm", "telegram:7", "My wombat is ill.")])

    assert erasure.erase(services, person="telegram:7").subjects == [ANN, "telegram:7"]
    assert traces(data, [*SECRETS, "wombat"]) == set()


def test_a_channel_goes_under_every_id_that_it_has_had(services, data):
    chat.ingest(services, [{"type": "migrate", "channel": OPS, "to": "slack:new"}, said("slack:new", BOB, "A wombat!")])
    compaction.compact(services, LATER)

    assert erasure.erase(services, channel="slack:new").messages == 4
    assert traces(data, ["quokka", "wombat", "迁移", "zanzibar"]) == {"zanzibar"}
    assert chat.ingest(services, [said(OPS, BOB, "Old, and never seen", at(1))]).accepted == 0


def test_erasure_reaches_earlier_versions_and_edits_that_came_first(services, data):
    chat.ingest(services, [edit("p1", "A wombat"), edit("unseen", "A capybara")])

    erasure.erase(services, channel=PLANS, id="p1")
    assert traces(data, ["zanzibar", "wombat", "capybara"]) == {"capybara"}
    erasure.erase(services, channel=PLANS)
    assert traces(data, ["capybara"]) == set()


@pytest.mark.parametrize("subject", [{"person": ANN}, {"channel": PLANS}, {"channel": PLANS, "id": "waiting"}])
def test_erasure_reaches_events_that_are_accepted_and_not_yet_applied(services, data, subject):
    events = parse_events([said(PLANS, ANN, "A wombat", id="waiting"), edit("waiting", "A capybara")])
    with services.write() as connection:
        intake.take(connection, events, "test")

    erasure.erase(services, **subject)
    services.applier.drain_all()

    assert traces(data, ["wombat", "capybara"]) == set()
    assert status.status(services).pending == 0


def test_erasure_reaches_what_a_person_was_called(services, data):
    introduction = said(OPS, "slack:u9", "Hi, call me Pikaq.", at(days=7), name="Wendelin Okonkwo")
    chat.ingest(
        services, [introduction, {"type": "entity", "kind": "person", "name": "slack:u9", "aliases": ["Boffinq"]}]
    )
    recall(services, "What did Wendelin Okonkwo say?")
    recall(services, "Is Boffinq around?")

    erasure.erase(services, person="slack:u9")

    assert traces(data, ["pikaq", "wendelin", "okonkwo", "boffinq"]) == set()


def test_erasure_reaches_vectors(services, data):
    vector = b"a vector stands for its text"
    with services.write() as connection:
        vectors.put(connection, dict.fromkeys(messages.keys_from(connection, [ANN], None), vectors.Vectors(0, vector)))
    assert vector in everything_in(data)

    erasure.erase(services, person=ANN)

    assert vector not in everything_in(data)


def test_erasure_reaches_decisions_that_read_the_message_or_answered_the_person(services, data):
    read = recall(services, "When is the Zanzibar launch?")
    asked = chat.context(services, channel=ASK, speaker=ANN, text="Is my wombat insured?")
    other = recall(services, "good night")

    erasure.erase(services, person=ANN)

    assert traces(data, [*SECRETS, "wombat"]) == set()
    for context in (read, asked):
        with pytest.raises(NotFoundError, match="erasure"):
            chat.explain(services, context.decision)
    assert chat.explain(services, other.decision).speaker == BOB


@pytest.mark.parametrize("budget", [0, 1000])
def test_erasure_reaches_words_that_somebody_elses_follow_up_borrowed(services, data, budget):
    chat.ingest(services, [said(ASK, ANN, "Is the Wombatix contract signed?", at(days=9))])
    chat.context(services, channel=ASK, speaker=BOB, text="and when?", budget=budget, at=at(1, days=9))

    erasure.erase(services, person=ANN)

    assert traces(data, ["wombatix"]) == set()


def test_erasure_reaches_a_name_that_a_decision_only_looked_up(services, data):
    hello = said(OPS, "slack:u9", "ok", at(days=7), name="Wendelin Okonkwo")
    chat.ingest(services, [hello, {"type": "entity", "kind": "person", "name": "slack:u9", "aliases": ["Boffinq"]}])
    for channel in (ASK, "slack:elsewhere"):
        chat.context(services, channel=channel, speaker=BOB, text="Thanks Boffinq, Wendelin", budget=0)

    erasure.erase(services, person="slack:u9")

    assert traces(data, ["okonkwo"]) == set()


def test_erasure_reaches_the_bots_replies_that_drew_on_it(services, data):
    chat.ingest(services, [reply("kept", "Good night!", recall(services, "good night"))])
    chat.ingest(services, [reply("first", "Zanzibar is on May 9.", recall(services, "When is the Zanzibar launch?"))])
    chat.ingest(services, [reply("second", "As I said of Zanzibar.", recall(services, "Really?"))])
    compaction.compact(services, LATER)
    assert erasure.plan_erasure(services, person=ANN).replies == 2

    erasure.erase(services, person=ANN)

    assert traces(data) == set()
    assert [message.id for message in list_messages(services, ASK).messages] == ["kept"]


@pytest.mark.parametrize("erased_elsewhere", [False, True])
def test_a_reply_that_arrives_after_its_source_was_erased_goes_too(services, data, erased_elsewhere):
    context = recall(services, "When is the Zanzibar launch?")
    with opened(data) as other:
        erasure.erase(other if erased_elsewhere else services, person=ANN)

    chat.ingest(services, [reply("late", "Zanzibar is on May 9.", context)])

    assert "late" not in originals(services)
    erasure.finish_erasures(services)
    assert traces(data) == set()


def test_a_refused_request_does_not_make_erasure_miss_a_reply(services):
    context = recall(services, "When is the Zanzibar launch?")
    with pytest.raises(NotFoundError):
        compaction.restore_block(services, f"{PLANS}#99")
    chat.ingest(services, [reply("answer", "Zanzibar is on May 9.", context)])

    erasure.erase(services, person=ANN)

    assert "answer" not in originals(services)


def test_neither_redelivery_nor_a_second_import_brings_it_back(services, data, tmp_path):
    erasure.erase(services, person=ANN)
    again = [*history(), edit("p1", "Zanzibar again"), said(OPS, ANN, "quokka", at(7), id="another-id")]
    file = tmp_path / "history.jsonl"
    file.write_bytes(b"\n".join(event.model_dump_json(exclude_none=True).encode() for event in parse_events(again)))

    chat.ingest(services, again)
    history_import.import_history(services, file)

    assert originals(services) == texts_of(history(), but=ANN)
    assert traces(data) == set()


def test_an_erased_person_can_speak_again(services):
    erasure.erase(services, person=ANN)

    chat.ingest(services, [said(PLANS, ANN, "Hello again", id="new") | {"at": None}])

    assert originals(services)["new"] == "Hello again"


@pytest.mark.parametrize(
    "subject",
    [
        {},
        {"person": "ann"},
        {"person": ANN, "channel": PLANS},
        {"id": "p1"},
        {"channel": PLANS, "id": ""},
        {"channel": ""},
    ],
)
def test_an_unclear_request_erases_nothing(services, subject):
    with pytest.raises(InvalidInputError):
        erasure.erase(services, **subject)

    assert originals(services) == texts_of(history())


async def test_a_delete_is_pending_until_an_open_memory_has_cleared_the_files(services, data):
    chat.ingest(services, [{"type": "delete", "channel": PLANS, "id": "p1"}])
    assert status.status(services).pending == 1

    async with Memory(data) as memory, asyncio.timeout(30):
        while (await memory.status()).pending:
            await asyncio.sleep(0.02)

        assert traces(data, ["zanzibar"]) == set()


async def test_erasing_a_dm_refuses_nothing_that_the_person_of_the_same_id_said_elsewhere(memory):
    ann, group = "telegram:42", "telegram:-7"
    await memory.ingest([said(ann, ann, "in the DM", id="1")])
    await memory.erase(channel=ann)

    taken = await memory.ingest([said(ann, ann, "older, in the DM", id="0"), said(group, ann, "in the group", id="2")])
    assert (taken.accepted, taken.ignored) == (1, 1)
    assert [message.text for message in (await memory.messages(group)).messages] == ["in the group"]
