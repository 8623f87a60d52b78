import asyncio
import json
import threading

import pytest
from typer.testing import CliRunner

from memroute import clock
from memroute.cli import app
from memroute.errors import InvalidInputError
from memroute.memory import Memory
from memroute.settings import Settings
from tests.support.chat import ask, everything_in, said
from tests.support.facts_chat import ANN, ANN_DM, BOB, LEGAL, OLD_BUDGET, SALES, TEAM, on, only, outdated, values
from tests.support.fake_llm import FakeLlm, Raw

FEEDING = said(SALES, ANN, "Whenever Pickles whines we reach for sardines.", on("03-05"), id="cat")
SARDINES = {"subject": "Pickles", "attribute": "treat", "value": "sardines", "messages": [1]}


def answer(*facts):
    return json.dumps({"facts": facts})


@pytest.fixture
def fake():
    with FakeLlm(answer(SARDINES)) as endpoint:
        yield endpoint


@pytest.fixture
async def reading(data, fake, monkeypatch):
    monkeypatch.setattr("memroute.background._FACTS_SECONDS", 0.1)
    async with Memory(data, Settings(llm={"url": fake.url, "model": "m"})) as memory:
        await memory.ingest(TEAM)
        yield memory


async def extract(memory):
    """The background worker may take a job that `extract_facts` has just made due."""
    await memory.extract_facts()
    async with asyncio.timeout(30):
        while {"accepted", "processing"} & {*await states(memory)}:
            await asyncio.sleep(0.01)


async def states(memory):
    return [job.state for job in await memory.extraction_jobs()]


async def test_a_quiet_block_is_read_in_the_background_in_one_call(reading, fake, monkeypatch):
    replies = [said(SALES, "slack:bot", "Noted!", on("03-05"), role="assistant", reply_to="cat")]
    await reading.ingest([FEEDING, *replies])
    await reading.ingest([said(SALES, BOB, "He does love them.", on("03-05"), reply_to="cat")])
    assert (await states(reading), fake.requests) == (["accepted"], [])

    real = clock.now
    monkeypatch.setattr(clock, "now", lambda: real() + clock.HOUR)
    async with asyncio.timeout(30):
        while await states(reading) != ["completed"]:
            await asyncio.sleep(0.05)
    fact = await only(reading, "Pickles")
    assert (fact.value, fact.trust, fact.sources[0].id) == ("sardines", "inference", "cat")
    assert len(fake.requests) == 1
    assert "Noted" not in str(fake.requests[0].body)


async def test_what_the_sources_do_not_bear_out_is_dropped(reading, fake):
    invented = [
        {"value": "tuna"},
        {"value": "sardine"},
        {"subject": "Whiskers"},
        {"attribute": "treat since 2019"},
        {"messages": [7]},
    ]
    fake.reply = answer(SARDINES, "nonsense", *({**SARDINES, **each} for each in invented))
    await reading.ingest([FEEDING])

    assert await reading.extract_facts() == 1
    assert [(job.state, job.facts) for job in await reading.extraction_jobs()] == [("completed", 1)]
    assert (await only(reading, "Pickles")).attribute == "treat"


async def test_its_facts_supersede_like_any_others(reading, fake):
    await reading.ingest([FEEDING])
    await extract(reading)
    fake.reply = answer({**SARDINES, "value": "mackerel", "change": True})
    await reading.ingest([said(SALES, ANN, "Pickles turns his nose up at anything but mackerel.", on("05-01"))])
    await extract(reading)

    assert values((await reading.history((await only(reading, "Pickles")).id)).facts) == ["sardines", "mackerel"]


async def test_a_statement_goes_with_the_message_that_named_its_subject(reading, fake):
    fake.reply = answer({"subject": "Quillon", "attribute": "launch", "value": "June 6", "messages": [2, 1]})
    await reading.ingest([said(SALES, ANN, "Any news of the Quillon launch?", id="named")])
    await reading.ingest([said(SALES, BOB, "they pushed it to June 6.", reply_to="named")])
    await extract(reading)
    fact = await only(reading, "Quillon")
    assert (fact.value, fact.trust, len(fact.sources)) == ("June 6", "inference", 2)

    await reading.erase(channel=SALES, id="named")
    assert await reading.recall(archived=True) == []


async def test_what_the_rules_found_too_is_one_fact(reading, fake):
    fake.reply = answer({"subject": "Acme", "attribute": "spending cap", "value": "500k", "messages": [1]})
    await reading.ingest([OLD_BUDGET])
    await extract(reading)

    assert len((await only(reading, "Acme")).sources) == 1


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(Raw(429), "HTTP 429"), ("Sure!", "not JSON"), (answer({**SARDINES, "value": "x"}), "borne out")],
)
async def test_a_failure_shows_and_can_be_tried_again(reading, fake, reply, cause):
    fake.reply = reply
    await reading.ingest([FEEDING])
    await extract(reading)
    [job] = await reading.extraction_jobs(state="failed")
    assert cause in job.error

    fake.reply = answer(SARDINES)
    await extract(reading)
    assert await states(reading) == ["completed"]


async def test_what_is_erased_while_the_llm_reads_does_not_come_back(reading, fake, data):
    asked, erased = threading.Event(), threading.Event()
    fake.reply = lambda _: asked.set() or (erased.wait(30) and answer(SARDINES))
    await reading.ingest([FEEDING])
    running = asyncio.create_task(reading.extract_facts())
    await asyncio.to_thread(asked.wait, 30)
    assert await states(reading) == ["processing"]

    await reading.erase(person=ANN)
    erased.set()
    await running
    assert b"sardines" not in everything_in(data)


async def test_history_from_before_the_llm_is_counted_read_and_resumed(data, fake):
    async with Memory(data) as memory:
        await memory.ingest([*TEAM, FEEDING, said(LEGAL, BOB, "Anybody for lunch?", on("04-01"))])
    fake.reply = lambda request: answer(SARDINES) if "Pickles whines" in str(request.body) else Raw(500)
    async with Memory(data, Settings(llm={"url": fake.url, "model": "m"})) as memory:
        assert (await memory.unread_blocks(), await memory.extract_facts(), fake.requests) == (2, 0, [])
        steps = []
        await memory.extract_facts(lambda *step: steps.append(step), history=True)
        assert (await memory.unread_blocks(), (await only(memory, "Pickles")).value) == (1, "sardines")
        assert steps[-1] == (2, 2)

    fake.reply, calls = answer(), len(fake.requests)
    environment = {"MEMROUTE_LLM__URL": fake.url, "MEMROUTE_LLM__MODEL": "m"}
    for reply, code in [("n", 1), ("y", 0)]:
        command = ["facts", "read-history", "--data", str(data)]
        result = await asyncio.to_thread(
            CliRunner().invoke, app, command, input=reply, env=environment, catch_exceptions=False
        )
        assert ("up to 1 call " in result.output, result.exit_code) == (True, code), result.output
    assert len(fake.requests) == calls + 1


async def test_it_judges_a_loose_change_against_only_the_facts_that_its_readers_may_see(reading, fake):
    fake.reply = answer()
    await reading.ingest([OLD_BUDGET, said(ANN_DM, ANN, "The Vexmorrow budget is 70k.", on("03-06"))])
    await extract(reading)
    fake.reply = answer({"subject": "Acme", "attribute": "budget", "value": "250", "messages": [1], "replaces": [1]})
    await reading.ingest([said(LEGAL, BOB, "finance halved that, so 250 it is", on("04-01"))])
    await extract(reading)

    assert json.loads(fake.requests[-1].body["messages"][1]["content"])["known"] == [
        {"number": 1, "subject": "Acme", "attribute": "budget", "value": "500k"}
    ]
    fact = await only(reading, "Acme")
    assert (fact.subject, fact.attribute, fact.value) == ("Acme", "budget", "250")
    assert "500k" in outdated(await ask(reading, SALES, ANN, "What is the Acme budget?"))


async def test_without_an_llm_there_are_no_jobs(memory):
    await memory.ingest([*TEAM, FEEDING])

    assert await states(memory) == []
    with pytest.raises(InvalidInputError, match="no LLM"):
        await memory.extract_facts()
