"""With the real default model, which the first run fetches."""

import http.server
import os
import shutil
import subprocess
import sys
import threading

import pytest
import spacy
from chat import ask, at, room, said, workspace
from command_line import run_json, write_events

from memroute import Memory, MemrouteError, Settings
from memroute.extract import embedding, model_files
from memroute.settings import DEFAULT_MODEL

ANN, BOB = "slack:ann", "slack:bob"
ENG, ASK = "slack:eng", "slack:ask"
INCIDENT = "The reminder job sent every SMS twice."
PARAPHRASE = "Why did people's phones get spammed with texts that night?"
HISTORY = [
    *workspace([ANN, BOB], ENG, ASK),
    said(ENG, ANN, INCIDENT, id="incident"),
    said(ENG, BOB, "The lift smells of soup again.", at(days=1)),
    said(ENG, BOB, "ok thanks", at(days=2)),
]


@pytest.fixture(scope="module")
def model():
    return model_files.local_model(DEFAULT_MODEL, None) or model_files.fetch_model(DEFAULT_MODEL, None)


def with_model(name=DEFAULT_MODEL, **more):
    return Settings(embeddings={"enabled": True, "model": str(name)}, **more)


@pytest.fixture
async def embedded(data, model):
    async with Memory(data, with_model()) as memory:
        await memory.ingest(HISTORY)
        await memory.wait_for_embeddings()
        yield memory


@pytest.fixture
def texts_embedded(monkeypatch):
    texts, embed = [], embedding.Embedder.embed
    monkeypatch.setattr(embedding.Embedder, "embed", lambda self, text: texts.append(text) or embed(self, text))
    return texts


async def test_a_paraphrase_finds_what_shares_no_word_with_it(embedded):
    assert INCIDENT in (await ask(embedded, ASK, BOB, PARAPHRASE)).text
    assert not (await ask(embedded, ASK, BOB, "what's the capital of mongolia")).items


async def test_with_the_setting_off_words_still_work_and_status_says_so(memory):
    await memory.ingest(HISTORY)
    status = await memory.status()

    assert (status.background, status.embeddings) == (0, "off: matching by words alone")
    assert not (await ask(memory, ASK, BOB, PARAPHRASE)).items
    assert INCIDENT in (await ask(memory, ASK, BOB, "what did the reminder job do?")).text


async def test_the_scope_is_applied_before_the_nearest_are_taken(embedded):
    closer = (said("slack:dm", ANN, f"People's phones got spammed with texts on night {n}.", at(n)) for n in range(150))
    await embedded.ingest([room("slack:dm", ANN), *closer])
    await embedded.wait_for_embeddings()

    assert [item.text for item in (await ask(embedded, ASK, BOB, PARAPHRASE)).items][:1] == [INCIDENT]
    assert "night" not in (await ask(embedded, ASK, BOB, PARAPHRASE)).text


async def test_the_newest_go_first_pleasantries_are_skipped_and_long_messages_are_split(data, model, texts_embedded):
    long = "We walked through the quarterly planning board at some length. " * 8 + INCIDENT
    async with Memory(data) as words_only:
        await words_only.ingest([*HISTORY, said(ENG, ANN, long, at(days=-1))])
    async with Memory(data, with_model()) as memory:
        await memory.wait_for_embeddings()

    assert texts_embedded[:2] == ["The lift smells of soup again.", INCIDENT]
    assert len(texts_embedded) > 3 and " ".join(texts_embedded[2:]) == long


async def test_reindex_computes_no_vector_again(embedded, texts_embedded):
    await embedded.reindex()

    assert INCIDENT in (await ask(embedded, ASK, BOB, PARAPHRASE)).text
    assert texts_embedded == [PARAPHRASE]


async def test_an_edit_changes_what_a_message_means(embedded):
    await embedded.ingest([{"type": "edit", "channel": ENG, "id": "incident", "text": "Lunch is at noon."}])
    await embedded.wait_for_embeddings()

    assert not (await ask(embedded, ASK, BOB, PARAPHRASE)).items


async def test_compacted_messages_are_embedded_too(data, model):
    async with Memory(data) as words_only:
        await words_only.ingest(HISTORY)
        assert (await words_only.compact()).messages == 3
    async with Memory(data, with_model()) as memory:
        await memory.wait_for_embeddings()

        assert INCIDENT in (await ask(memory, ASK, BOB, PARAPHRASE)).text


async def test_a_change_of_model_embeds_everything_again(data, tmp_path, model, texts_embedded):
    other = shutil.copytree(model, tmp_path / "model")
    (other / "1_Pooling").mkdir()
    (other / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    for name in (DEFAULT_MODEL, DEFAULT_MODEL, other):
        async with Memory(data, with_model(name)) as memory:
            await memory.ingest(HISTORY)
            await memory.wait_for_embeddings()
            context = await ask(memory, ASK, BOB, f"{PARAPHRASE} Was it the job?")

    assert texts_embedded.count(INCIDENT) == 2
    assert INCIDENT in context.text


async def test_a_folder_that_holds_no_model_is_refused_by_name(data, tmp_path):
    with pytest.raises(MemrouteError, match=r"needs tokenizer\.json"):
        await Memory(data, with_model(tmp_path)).open()


def test_import_waits_for_the_embeddings(data, tmp_path, model, monkeypatch):
    monkeypatch.setenv("MEMROUTE_EMBEDDINGS__ENABLED", "true")
    write_events(tmp_path / "events.jsonl", HISTORY)
    run_json("import", tmp_path / "events.jsonl", "--data", data)

    assert INCIDENT in run_json("context", PARAPHRASE, "--channel", ASK, "--speaker", BOB, "--data", data)["text"]


def test_when_the_model_cannot_be_fetched_words_work_and_the_cause_is_named(data, tmp_path):
    class NoHub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

    write_events(tmp_path / "events.jsonl", HISTORY)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), NoHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        offline = {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        command = [sys.executable, "-m", "memroute", "import", tmp_path / "events.jsonl", "--data", data]
        done = subprocess.run(
            command, env=os.environ | offline | {"MEMROUTE_EMBEDDINGS__ENABLED": "true"}, capture_output=True, text=True
        )
        hub.shutdown()

    assert done.returncode == 0
    assert f"matching by words alone: {DEFAULT_MODEL} could not be fetched" in done.stderr
    assert INCIDENT in run_json("context", "reminder job?", "--channel", ASK, "--speaker", BOB, "--data", data)["text"]


async def test_a_named_spacy_pipeline_adds_entities_in_the_background(data, tmp_path):
    pipeline = spacy.blank("en")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "ORG", "pattern": "blue river"}])
    pipeline.to_disk(tmp_path / "pipeline")
    async with Memory(data, Settings(entities={"pipelines": [str(tmp_path / "pipeline")]})) as memory:
        await memory.ingest([*HISTORY, said(ENG, ANN, "blue river signed today")])
        await memory.wait_for_embeddings()
        context = await ask(memory, ASK, BOB, "any news from blue river?")

        assert [entity.name for entity in (await memory.explain(context.decision)).entities] == ["blue river"]
