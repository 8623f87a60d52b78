import asyncio
import itertools
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute import InvalidInputError, Memory, MemrouteError, NotFoundError
from memroute.index import replica
from memroute.text.analysis import analyse
from tests.support.chat import ask, at, everything_in, room, said
from tests.support.command_line import write_events

DM, ANN = "web:dm", "web:ann"


def edit(id, text, when=None, channel=DM, **fields):
    return {"type": "edit", "channel": channel, "id": id, "text": text, "at": when, **fields}


def delete(id, channel=DM):
    return {"type": "delete", "channel": channel, "id": id}


async def texts(memory, channel=DM):
    return [message.text for message in (await memory.messages(channel)).messages]


def in_store(data, statement):
    with closing(sqlite3.connect(data / "memroute.db")) as store:
        store.execute(statement)


async def test_a_repeated_id_changes_nothing_even_after_a_restart(data):
    first, second = said(DM, ANN, "first", id="7"), said(DM, ANN, "second", id=7)
    async with Memory(data) as memory:
        assert dict(await memory.ingest([first, second])) == {"accepted": 1, "duplicates": 1, "ignored": 0}
    async with Memory(data) as memory:
        assert dict(await memory.ingest([second])) == {"accepted": 0, "duplicates": 1, "ignored": 0}
        assert (await memory.ingest([second | {"channel": "web:other"}])).accepted == 1
        assert await texts(memory) == ["first"]


async def test_messages_are_in_order_of_time_and_then_of_arrival(memory):
    await memory.ingest([said(DM, ANN, "b", at(5), id="z"), said(DM, ANN, "c", at(5), id="y")])
    await memory.ingest([said(DM, ANN, "d", at(5), id="x"), said(DM, ANN, "a", "2026-03-02T17:00:00+08:00")])
    await memory.ingest([said(DM, ANN, "e", at=None), said(DM, ANN, "f", at=None)])

    assert await texts(memory) == list("abcdef")


async def test_text_comes_back_byte_for_byte(memory):
    written = [
        "",
        " \r\n\t",
        "nul \0 and \x1b[2J",
        "老王说：好 👩‍👩‍👧",
        "e\u0301 é \ufeff",
        "'); DROP TABLE messages; --",
    ]
    await memory.ingest([said(DM, ANN, text) for text in written])

    assert await texts(memory) == written


async def test_pages_hold_each_message_once_however_large(memory):
    sent = [said(DM, ANN, "." * 900_000 if 500 <= number < 507 else "ok") for number in range(510)]
    await memory.ingest(sent)

    pages = [await memory.messages(DM)]
    while pages[-1].next:
        pages.append(await memory.messages(DM, pages[-1].next))

    assert [len(page.messages) for page in pages] == [500, 5, 5]
    assert [message.id for page in pages for message in page.messages] == [event["id"] for event in sent]


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ({"at": "2026-03-02T09:00:00"}, "at"),
        ({"channel": "general"}, "channel"),
        ({"id": 1712.0001}, "id"),
        ({"text": None}, "text"),
        ({"text": "half an emoji \ud83d"}, "text"),
        ({"text": "x" * 1_000_001}, "text"),
        ({"role": "system"}, "role"),
        ({"replyto": "1"}, "replyto"),
        ({"type": "note"}, "type"),
    ],
)
async def test_one_invalid_event_rejects_the_batch_and_is_named(memory, fault, field):
    with pytest.raises(InvalidInputError, match=rf"^events\[1\]\.{field}: "):
        await memory.ingest([said(DM, ANN, "fine"), said(DM, ANN, "fine") | fault])

    assert (await memory.status()).messages == 0


async def test_misuse_of_the_library_is_explained(data):
    memory = Memory(data)
    with pytest.raises(MemrouteError, match="not open"):
        await memory.status()
    async with memory:
        with pytest.raises(InvalidInputError, match="should be a list"):
            await memory.ingest(said(DM, ANN, "alone"))
        with pytest.raises(InvalidInputError, match=r"^budget"):
            await ask(memory, DM, ANN, "hello", budget=-1)


async def test_an_edit_keeps_the_earlier_text_for_auditors_only(memory):
    await memory.ingest([room(DM, ANN), said(DM, ANN, "Project Quillon uses the zebrafish vault", id="1")])
    await memory.ingest([edit("1", "Project Quillon uses the marmot vault", at(1))])

    context = await ask(memory, DM, ANN, "Which vault does Project Quillon use?")
    assert "marmot" in context.text
    assert "zebrafish" not in context.model_dump_json()
    assert await memory.search("zebrafish") == []
    assert [version.text.split()[-2] for version in await memory.versions(DM, "1")] == ["zebrafish", "marmot"]


async def test_the_latest_edit_wins_though_it_overtook_the_rest(memory):
    for event in (edit("1", "third", at(2)), edit("1", "second", at(1)), said(DM, ANN, "first", id="1")):
        await memory.ingest([event])

    assert await texts(memory) == ["third"]
    assert [version.text for version in await memory.versions(DM, "1")] == ["first", "second", "third"]


async def test_a_key_makes_an_undated_edit_safe_to_repeat(memory):
    earlier = edit("1", "second", key="update-8")
    await memory.ingest([said(DM, ANN, "first", id="1"), earlier, edit("1", "third", key="update-9")])

    assert (await memory.ingest([earlier])).duplicates == 1
    assert await texts(memory) == ["third"]


async def test_a_repeat_of_an_edit_that_is_still_waiting_does_not_outrank_a_later_one(memory, data):
    earlier = edit("1", "second", key="update-8")
    await memory.ingest([said(DM, ANN, "first", id="1")])
    in_store(data, "CREATE TRIGGER fail BEFORE INSERT ON revisions BEGIN SELECT RAISE(ABORT, 'no'); END")
    await memory.ingest([earlier])
    in_store(data, "DROP TRIGGER fail")
    await memory.ingest([edit("1", "third", key="update-9")])

    assert (await memory.ingest([earlier])).duplicates == 1
    await memory.retry()
    assert await texts(memory) == ["third"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_a_deleted_message_stays_gone_whatever_came_first(data, order):
    events = [said(DM, ANN, "the zebrafish vault", id="1"), edit("1", "a zebrafish safe", at(1)), delete("1")]
    async with Memory(data) as memory:
        for position in order:
            await memory.ingest([events[position]])

        assert (await memory.ingest(events)).accepted == 0
        assert await texts(memory) == []
        assert (await ask(memory, DM, ANN, "the vault?")).items == []
        with pytest.raises(NotFoundError):
            await memory.versions(DM, "1")
    assert b"zebrafish" not in everything_in(data)


async def test_a_message_that_keeps_failing_is_set_aside_and_can_be_retried(memory, data, caplog):
    in_store(
        data, "CREATE TRIGGER fail BEFORE INSERT ON messages WHEN new.id = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    bad = said(DM, ANN, "zebrafish", at(1), id="bad")
    await memory.ingest([said(DM, ANN, "before"), bad, said(DM, ANN, "after", at(2))])
    await memory.ingest([edit("bad", "zebrafish, edited", at(3))])

    status = await memory.retry()
    assert await texts(memory) == ["before", "after"]
    assert (status.pending, [(event.channel, event.id) for event in status.set_aside_events]) == (0, [(DM, "bad")])
    assert "zebrafish" not in status.model_dump_json() + caplog.text
    assert "in _add_messages" in caplog.text
    assert (await memory.ingest([bad])).duplicates == 1

    in_store(data, "DROP TRIGGER fail")
    assert (await memory.retry()).set_aside == 0
    assert await texts(memory) == ["before", "zebrafish, edited", "after"]


async def test_a_kill_between_the_durable_write_and_applying_it_loses_nothing(data, tmp_path):
    events = [said(DM, ANN, "one", id="1"), said(DM, ANN, "two"), edit("1", "one, edited", at(1))]
    script = (
        "import os, signal; from memroute.cli import main; from memroute.ingest.apply import Applier;"
        "Applier.drain = lambda *_: os.kill(os.getpid(), signal.SIGKILL); main()"
    )
    command = [sys.executable, "-c", script, "import", write_events(tmp_path / "events.jsonl", events), "--data", data]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL

    async with Memory(data) as memory:
        assert await texts(memory) == ["one, edited", "two"]
        assert (await memory.ingest(events)).accepted == 0


_WRITER = """
import asyncio, sys
from memroute import Memory

async def main(data, name):
    async with Memory(data) as memory:
        print(flush=True)
        input()
        for number in range(100):
            id = f"{name}-{1000 + number}"
            await memory.ingest([{"type": "message", "channel": "web:dm", "id": id, "author": "web:ann", "text": id}])

asyncio.run(main(*sys.argv[1:]))
"""


async def test_two_processes_each_add_a_hundred_messages(data):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", _WRITER, data, name], **pipes) for name in ("ABC", "XYZ")]
    for writer in writers:
        writer.stdout.readline()
    outcomes = await asyncio.gather(*(asyncio.to_thread(writer.communicate, b"\n", 120) for writer in writers))
    assert outcomes == [(b"", b"")] * 2

    async with Memory(data) as memory:
        stored = await texts(memory)
        assert len(set(stored)) == len(stored) == 200
        for ticket in stored:
            assert ticket in [match.text for match in await memory.search(ticket, limit=3)]


async def test_each_of_many_callers_reads_its_own_write_while_the_index_is_rebuilt(memory):
    async def converse(number):
        channel, person = f"web:dm{number}", f"web:u{number}"
        await memory.ingest([room(channel, person), room(f"{channel}b", person)])
        for turn in range(8):
            await memory.ingest([said(channel, person, f"QX-{number}{turn}00 is assigned", at(days=turn))])
            assert f"QX-{number}{turn}00" in (await ask(memory, f"{channel}b", person, f"QX-{number}{turn}00?")).text

    async def rebuild():
        for _ in range(5):
            await memory.reindex()

    await asyncio.wait_for(asyncio.gather(rebuild(), *map(converse, range(1, 5))), 120)


_runs = itertools.count()


def _history(channel):
    return [
        room(channel, ANN, at=at(0)),
        {"type": "join", "channel": channel, "person": "web:bob", "at": at(1)},
        {"type": "leave", "channel": channel, "person": "web:bob", "at": at(2)},
        {"type": "join", "channel": channel, "person": "web:cy", "at": at(3)},
        {"type": "share", "source": channel, "person": "web:di", "at": at(4)},
        {"type": "unshare", "source": channel, "person": "web:di", "at": at(5)},
        *(said(channel, ANN, f"text {id}", at(10 + id), id=id) for id in range(3)),
        edit(0, "second", at(20), channel),
        edit(0, "third", at(21), channel),
        edit(1, "doomed", at(22), channel),
        delete(1, channel),
    ]


def test_any_order_batching_and_redelivery_gives_the_same_state(data):
    positions = range(len(_history(DM)))

    async def deliver(order, size):
        events = _history(channel := f"web:c{next(_runs)}")
        for start in range(0, len(order), size):
            await memory.ingest([events[position] for position in order[start : start + size]])
            detail = await memory.channel(channel)
        assert await texts(memory, channel) == ["third", "text 2"]
        assert [version.text for version in await memory.versions(channel, "0")] == ["text 0", "second", "third"]
        assert (detail.member_list, detail.shared_with, detail.messages) == ([ANN, "web:cy"], [], 2)

    @settings(max_examples=20)
    @given(st.lists(st.sampled_from(positions)).flatmap(lambda more: st.permutations([*positions, *more])), st.data())
    def check(order, choices):
        runner.run(deliver(order, choices.draw(st.integers(1, 8))))

    with asyncio.Runner() as runner:
        memory = runner.run(Memory(data).open())
        try:
            check()
        finally:
            runner.run(memory.close())


async def test_a_delete_takes_the_explanations_that_read_it_or_answered_it(memory):
    await memory.ingest([room(DM, ANN), room("web:hers", ANN), said(DM, ANN, "ZX-4410 is late", id="1")])
    await ask(memory, "web:hers", ANN, "ZX-4410?")
    await ask(memory, DM, ANN, "ZX-4410 is late")
    unrelated = await ask(memory, "web:other", ANN, "hi")
    await memory.ingest([delete("1")])

    assert [why.id for why in await memory.decisions()] == [unrelated.decision]


async def test_an_erased_message_sent_again_is_counted_as_ignored(memory):
    kept, deleted = said(DM, ANN, "kept", id="1"), said(DM, ANN, "deleted", id="2")
    await memory.ingest([kept, deleted, delete("2")])
    await memory.erase(person="web:bob")

    again = [kept, deleted, edit("2", "edited"), said(DM, "web:bob", "from before"), delete("2")]
    assert dict(await memory.ingest(again)) == {"accepted": 0, "duplicates": 2, "ignored": 3}
    assert await texts(memory) == ["kept"]


async def test_a_move_of_an_unknown_message_is_counted_as_ignored_and_can_be_sent_again(memory):
    move = {"type": "move", "channel": DM, "id": "2", "into": "1", "at": at(5)}

    assert (await memory.ingest([said(DM, ANN, "one", id="1"), move, move | {"id": "1", "into": "3"}])).ignored == 2
    assert (await memory.status()).set_aside == 0
    assert (await memory.ingest([said(DM, ANN, "two", id="2"), move])).accepted == 2


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"type": "team", "team": "web:t", "members": [1] * 100_000}, r"members\[0\]: [^;]*$"),
        ({"type": "link", "identities": [ANN, ANN, *[1] * 500]}, r"identities\[2\]: [^;]*$"),
        (delete("1") | dict.fromkeys(map(str, range(5000))), "5,000 unknown or invalid fields"),
    ],
    ids=["members", "identities", "fields"],
)
async def test_an_event_with_many_faults_costs_no_more_than_one(memory, event, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await memory.ingest([event])


def test_a_huge_text_keeps_few_terms_but_its_words_are_found():
    chance = random.Random(0)
    filler = "".join(
        chance.choices(
            "发票导出超时修好项目预算客户数据迁移审核通过" + "".join(map(chr, range(0x5000, 0x5200))), k=100_000
        )
    )

    terms = analyse(f"{filler}。饕餮项目在 Zanzibar 上线").terms

    assert {"饕餮", "zanzibar"} <= set(terms)
    assert len(set(terms)) <= 20_000


async def test_a_large_backlog_is_committed_instead_of_being_searched_in_memory(memory, monkeypatch):
    monkeypatch.setattr(replica, "_MOST_OVERLAID_CHARACTERS", 10)
    await memory.ingest([said(DM, ANN, "Project Quillon ships with the zebrafish", id="1")])

    assert [match.id for match in await memory.search("zebrafish")] == ["1"]
    assert memory.services.index.lag()[0] == 0
