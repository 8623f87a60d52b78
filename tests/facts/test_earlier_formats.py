"""What people decided about facts in version 0.2.0 outlasts the change of reader.

Version 0.2.0 made both files. Ann stated the values below in #sales, and the first four messages were compacted.
Then an operator remembered two codewords in turn, pinned Porto, 张律师 and the size of Ubuntu (which today's reader
would not store), corrected 70k to 75k, retracted 300k, forgot Initech, let Tom and Sam coexist, and subscribed.
"""

import gzip
import sqlite3
from contextlib import closing

import pytest

from memroute import Memory
from tests.support import FILES
from tests.support.chat import said
from tests.support.command_line import run
from tests.support.facts_chat import BOB, GENERAL, SALES, only


@pytest.fixture(params=["backup.tar", "export.jsonl"])
async def upgraded(request, tmp_path):
    file = tmp_path / request.param
    file.write_bytes(gzip.decompress((FILES / f"format_2_facts_{request.param}.gz").read_bytes()))
    if file.suffix == ".tar":
        assert run("restore", file, "--data", tmp_path / "new", "--no-receipts").code == 0
    async with Memory(tmp_path / "new") as memory:
        if file.suffix == ".jsonl":
            await memory.import_history(file)
        yield memory


async def test_what_people_decided_stays_and_no_notice_is_sent(upgraded):
    for _ in ("as upgraded", "after a rebuild"):
        facts = await upgraded.recall(archived=True, limit=100)
        assert {(fact.value, fact.status, fact.pinned) for fact in facts} == {
            ("osprey", "current", False),
            ("Porto", "current", True),
            ("张律师", "current", True),
            ("700mb", "current", True),
            ("75k", "current", False),
            ("500k", "current", False),
            ("Initech", "forgotten", False),
            ("Tom", "current", False),
            ("Sam", "current", False),
            ("June 6", "current", False),
        }
        assert (len(facts), await upgraded.notices()) == (10, [])
        await upgraded.rebuild_facts()

    assert {(each.channel, each.subject) for each in await upgraded.subscriptions()} == {
        (GENERAL, None),
        (SALES, "acme"),
    }
    await upgraded.ingest([said(SALES, BOB, "Acme budget is now 450k.", "2026-06-01T00:00:00Z")])
    assert (await only(upgraded, "Acme")).value == "450k"
    assert {notice.channel for notice in await upgraded.notices()} == {GENERAL, SALES}


async def test_history_that_an_earlier_reader_read_is_read_again(data):
    async with Memory(data) as memory:
        await memory.ingest([said(SALES, BOB, "standup is at 9:15")])
    with closing(sqlite3.connect(data / "memroute.db")) as database, database:
        database.execute("DELETE FROM statements")
        database.execute("DELETE FROM marks")

    async with Memory(data) as memory:
        assert (await only(memory, "standup")).value == "9:15"
