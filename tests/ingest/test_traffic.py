"""Many calls at once: writes that share a commit, reads beside waiting writes, and work done by a child process."""

import asyncio
import os
import signal
import sqlite3
from contextlib import closing

from memroute import Memory
from memroute.api import chat
from memroute.audience.scope_limits import ScopeLog, limited_to_channels, logging_scopes
from memroute.bot import pending_replies
from memroute.events import parse_events
from memroute.ingest import apply, prepare
from memroute.store import state
from tests.support.chat import at, room, said
from tests.support.live import until

ANN, BOB, CAT = "web:ann", "web:bob", "web:cat"


def commits(memory):
    with memory.services.database.read() as connection:
        return state.read(connection).feed


async def test_messages_that_arrive_together_share_a_commit_and_each_caller_gets_its_own_count(memory):
    await memory.ingest([room("web:a", ANN), room("web:b", ANN), said("web:a", ANN, "old", id="old")])
    await memory.ingest([{"type": "delete", "channel": "web:b", "id": "gone"}])
    batches = [[said(f"web:{'ab'[n % 2]}", ANN, f"line {n}", id=str(n))] for n in range(12)]
    batches += [[said("web:a", ANN, "old", id="old")], [said("web:b", ANN, "erased", id="gone")]]
    batches += [[said("web:new", ANN, "elsewhere")]]
    while (await memory.status()).pending:
        await asyncio.sleep(0.02)
    before, group = commits(memory), memory.services.live_messages

    with memory.services.database.write():
        calls = [asyncio.create_task(memory.ingest(batches[0]))]
        await until(lambda: group._is_writing)
        calls += [asyncio.create_task(memory.ingest(batch)) for batch in batches[1:]]
        await until(lambda: len(group._waiting) == len(batches) - 1)
    counts = [(each.accepted, each.duplicates, each.ignored) for each in await asyncio.gather(*calls)]

    assert counts == [(1, 0, 0)] * 12 + [(0, 1, 0), (0, 0, 1), (1, 0, 0)]
    assert commits(memory) - before == 3  # the first, the group, and the one for a new channel
    assert len((await memory.messages("web:b")).messages) == 6


async def test_messages_for_a_bot_share_a_commit_with_their_pending_replies(memory):
    await memory.ingest([room("web:a", ANN), said("web:a", ANN, "old", id="old")])
    services, before, group = memory.services, commits(memory), memory.services.live_messages

    def receive(id):
        request = pending_replies.PendingReply(channel="web:a", id=id, speaker=ANN, direct=True)
        [message] = parse_events([said("web:a", ANN, "hello", id=id)])
        return asyncio.create_task(asyncio.to_thread(pending_replies.receive, services, request, message, []))

    with services.database.write():
        calls = [receive("1")]
        await until(lambda: group._is_writing)
        calls += map(receive, ["2", "old", "3"])
        await until(lambda: len(group._waiting) == 3)

    assert await asyncio.gather(*calls) == [True, True, False, True]
    assert commits(memory) - before == 2
    assert {each.id for each in pending_replies.list_pending(services, "web")} == {"1", "2", "3"}


async def test_a_message_that_cannot_be_applied_is_set_aside_and_the_others_are_kept(memory, monkeypatch):
    await memory.ingest([room("web:a", ANN)])
    analyse = prepare.analyse_message
    monkeypatch.setattr(
        prepare, "analyse_message", lambda text, *a, **k: 1 / 0 if text == "bad" else analyse(text, *a, **k)
    )

    await asyncio.gather(*(memory.ingest([said("web:a", ANN, text)]) for text in ("one", "bad", "two")))

    assert {message.text for message in (await memory.messages("web:a")).messages} == {"one", "two"}
    assert (await memory.status()).set_aside == 1


async def test_a_context_is_answered_while_more_ingests_wait_to_write_than_there_are_threads(memory, data):
    await memory.ingest([room("web:a", ANN), said("web:a", ANN, "the kiln is fired on Tuesdays")])
    with closing(sqlite3.connect(data / "memroute.db")) as other_process:
        other_process.execute("BEGIN IMMEDIATE")
        waiting = [asyncio.create_task(memory.ingest([said("web:a", ANN, f"line {n}")])) for n in range(70)]
        await asyncio.sleep(0)
        async with asyncio.timeout(30):
            context = await memory.context(channel="web:a", speaker=ANN, text="when is the kiln fired?")
        assert "Tuesdays" in context.text
        assert not any(call.done() for call in waiting)
    assert sum(each.accepted for each in await asyncio.gather(*waiting)) == 70


def history(channel):
    lines = ["does the kiln need a new shelf?", "I live in Porto", "yes, the top one cracked", "thanks, Annie!"]
    people = [(ANN, "Annabel"), (BOB, "Bob"), (CAT, "Cat")]
    return [
        said(channel, people[n % 3][0], lines[n % 4], id=str(n), name=people[n % 3][1], at=at(n / 60))
        for n in range(apply.BATCH + 20)
    ]


def stored(data, channel):
    query = """SELECT id, messages.key - topic, traits, (SELECT count(*) FROM statements WHERE message = messages.key)
        FROM messages JOIN channels ON channels.key = channel WHERE address = ? ORDER BY messages.key"""
    with closing(sqlite3.connect(data / "memroute.db")) as store:
        return store.execute(query, [channel]).fetchall()


async def test_a_child_process_gives_the_results_of_its_parent_and_is_not_missed_when_it_dies(data, caplog):
    async with Memory(data) as memory:
        pool, question = memory.services.processes, {"channel": "web:dm", "speaker": ANN, "text": "what glaze is best?"}
        await memory.ingest([room("web:dm", ANN), *(room(f"web:{name}", ANN, BOB, CAT) for name in "abc")])
        await memory.ingest([said("web:c", BOB, "celadon is the best glaze")])
        with pool.using(2):
            await memory.ingest(history("web:a"))
            await until(lambda: pool.ready, 120)
            await memory.ingest(history("web:b"))
            assert stored(data, "web:a") == stored(data, "web:b")
            here = await memory.context(**question)
            await until(lambda: pool._warm(), 120)
            assert [each.id for each in chat.latest_decisions(memory.services)] == [here.decision]

            with pool.turn(print):  # this process is busy, so the child answers
                with pool.turn(print) as child:
                    pid = child._process.pid
                there = await memory.context(**question)
                assert "celadon" in there.text
                assert there.text == here.text
                assert (await memory.explain(there.decision)).id == there.decision
                with limited_to_channels(["web:dm"]):
                    assert "celadon" not in (await memory.context(**question)).text
                with logging_scopes(scopes := ScopeLog()):
                    await asyncio.to_thread(chat.context, memory.services, **question)
                [used] = scopes.used.values()
                with logging_scopes(ScopeLog(withheld=set(used.scope.whole))):
                    assert "celadon" not in (await asyncio.to_thread(chat.context, memory.services, **question)).text
                await memory.ingest([{"type": "leave", "channel": "web:c", "person": ANN}])
                assert "celadon" not in (await memory.context(**question)).text
                assert not caplog.records

                os.kill(pid, signal.SIGKILL)
                assert (await memory.context(**question | {"text": "what cracked?"})).loaded
                assert "a child process has ended" in caplog.text
