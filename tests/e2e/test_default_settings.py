"""Each main path once with the settings as shipped, embeddings included. The rest of the suite turns those off.

The question shares no word with its answer, so only a match by meaning finds it.
"""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from memroute import Client, Memory
from memroute.adapters.webchat import visitor_token
from memroute.ingest import embeddings
from memroute.settings import DEFAULT_MODEL
from memroute.text import model_files
from tests.support.chat import ask, everything_in, said, workspace
from tests.support.command_line import run_json, write_events
from tests.support.live import WEB_SECRET, Visitor, serving

ANN, BOB = "slack:ann", "web:bob"
ENG, ASK = "slack:eng", "slack:ask"
INCIDENT = "The reminder job sent every SMS twice."
QUESTION = "Why did people's phones get spammed with texts that night?"
# Too recent for a scheduled compaction, which may start during a test.
NOW = datetime.now(UTC)
HISTORY = [
    *workspace([ANN, BOB], ENG, ASK),
    said(ENG, ANN, INCIDENT, (NOW - timedelta(days=3)).isoformat(), id="incident"),
    said(ENG, BOB, "The lift smells of soup again.", (NOW - timedelta(days=2)).isoformat()),
]


@pytest.fixture(scope="module")
def load_once():
    if not model_files.local_model(DEFAULT_MODEL, None):
        model_files.fetch_model(DEFAULT_MODEL, None)
    return cache(embeddings.Embedder)


@pytest.fixture(autouse=True)
def default_settings(plain_environment, load_once, monkeypatch):
    monkeypatch.delenv("MEMROUTE_EMBEDDINGS__ENABLED")
    monkeypatch.delenv("MEMROUTE_COMPACTION__SCHEDULE")
    monkeypatch.setattr(embeddings, "Embedder", load_once)


@pytest.fixture
async def filled(data):
    async with Memory(data) as memory:
        await memory.ingest(HISTORY)
        await memory.wait_for_embeddings()
        yield memory


async def test_the_library_finds_a_paraphrase_only_for_those_who_may_read_it(filled):
    assert INCIDENT in (await ask(filled, ASK, BOB, QUESTION)).text
    assert INCIDENT not in (await ask(filled, "web:eve", "web:eve", QUESTION)).text


async def test_http_finds_a_paraphrase(data):
    async with serving(data, token="secret") as live, Client(live.url, token="secret") as client:
        await client.ingest(HISTORY)
        await live.memory.wait_for_embeddings()

        assert INCIDENT in (await ask(client, ASK, BOB, QUESTION)).text


def test_the_command_line_finds_a_paraphrase_in_an_import(data, tmp_path):
    async def embed():  # as a server on this folder would
        async with Memory(data) as memory:
            await memory.wait_for_embeddings()

    assert run_json("import", write_events(tmp_path / "history.jsonl", HISTORY), "--data", data)["messages"] == 2
    asyncio.run(embed())

    assert INCIDENT in run_json("context", QUESTION, "--channel", ASK, "--speaker", BOB, "--data", data)["text"]


async def test_the_bot_quotes_a_paraphrase(data):
    async with serving(data, webchat={"secret": WEB_SECRET}) as live:
        await live.memory.ingest(HISTORY)
        await live.memory.wait_for_embeddings()
        async with Visitor(live.url, visitor_token(WEB_SECRET, "bob")) as bob:
            assert INCIDENT in await bob.ask(QUESTION)


async def test_a_paraphrase_is_found_after_compaction(filled):
    assert (await filled.compact(NOW)).messages == 2
    await filled.wait_for_embeddings()

    assert INCIDENT in (await ask(filled, ASK, BOB, QUESTION)).text


async def test_an_erased_message_is_not_found_by_meaning_and_is_in_no_file(filled, data):
    assert INCIDENT in (await ask(filled, ASK, BOB, QUESTION)).text

    assert (await filled.erase(person=ANN)).messages == 1

    assert "SMS" not in (await ask(filled, ASK, BOB, QUESTION)).text
    assert b"every SMS" not in everything_in(data)


async def test_the_bot_finds_by_meaning_what_it_was_told_a_moment_ago(data, monkeypatch):
    monkeypatch.setattr(embeddings.EmbeddingWorker, "step", lambda _: 0)  # the background worker has not got to it
    async with (
        serving(data, webchat={"secret": WEB_SECRET}) as live,
        Visitor(live.url, visitor_token(WEB_SECRET, "ann")) as ann,
    ):
        for note in ("I support Arsenal", "I bought a lamp"):
            await ann.ask(note)
        reply = await ann.ask("which football team do I follow")
        assert "Arsenal" in reply and "lamp" not in reply
