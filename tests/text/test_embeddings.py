"""With the real default models, which the first run fetches."""

import gzip
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import spacy

from memroute import Memory, MemrouteError, Settings
from memroute.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from memroute.store import vectors
from memroute.text import embedding, model_files
from tests.support.chat import ask, at, everything_in, room, said, workspace
from tests.support.command_line import run, run_json, write_events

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
CAT = "我家的猫最近不吃东西，带去宠物诊所打了一针"
CHINESE = [said(ENG, ANN, CAT, at(days=3), id="cat"), said(ENG, BOB, "停车场周五封闭施工", at(days=4))]


@pytest.fixture(scope="module")
def model():
    return model_files.local_model(DEFAULT_MODEL, None) or model_files.fetch_model(DEFAULT_MODEL, None)


@pytest.fixture(scope="module")
def multilingual(model):
    return model_files.local_model(MULTILINGUAL_MODEL, None) or model_files.fetch_model(MULTILINGUAL_MODEL, None)


def with_model(name=DEFAULT_MODEL, **more):
    return Settings(embeddings={"enabled": True, "model": str(name), **more})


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


async def test_the_nearest_message_in_meaning_is_loaded_though_it_is_not_very_near(embedded):
    await embedded.ingest([said(ENG, ANN, "if you use your own car its 45p a mile", at(days=5))])
    await embedded.wait_for_embeddings()

    assert "45p" in (await ask(embedded, ASK, BOB, "what do i get back for driving myself to a venue")).text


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


async def nearest(memory, question):
    return [item.text for item in (await ask(memory, ASK, BOB, question, budget=45)).items]


async def test_chinese_matches_by_meaning_and_english_keeps_its_vectors(embedded, multilingual, texts_embedded):
    assert (await embedded.status()).embeddings == f"on: {DEFAULT_MODEL}"
    await embedded.ingest(CHINESE)
    await embedded.wait_for_embeddings()

    assert INCIDENT not in texts_embedded
    assert MULTILINGUAL_MODEL in (await embedded.status()).embeddings
    assert CAT in await nearest(embedded, "咱们谁的小动物生病看过兽医来着？")
    assert CAT in await nearest(embedded, "Whose kitten was ill and had to see the vet?")
    assert INCIDENT in await nearest(embedded, PARAPHRASE)
    assert not await nearest(embedded, "蒙古的首都是哪里")


async def test_erasure_reaches_the_multilingual_vectors(embedded, data, multilingual):
    await embedded.ingest(CHINESE)
    await embedded.wait_for_embeddings()
    vector = embedding.quantise(embedding.Embedder(multilingual).embed(CAT))
    signs = np.packbits(np.frombuffer(vector, np.int8) > 0).tobytes()
    assert vector in everything_in(data) and signs in everything_in(data)

    await embedded.erase(person=ANN)

    assert vector not in everything_in(data) and signs not in everything_in(data)


async def test_the_multilingual_model_is_fetched_only_for_a_history_that_needs_it(data, model, monkeypatch):
    asked = []

    def refuse(name, revision):
        asked.append(name)
        raise model_files.ModelError(f"{name} could not be fetched")

    monkeypatch.setattr(model_files, "fetch_model", refuse)
    monkeypatch.setattr(model_files, "local_model", lambda name, _: model if name == DEFAULT_MODEL else None)
    async with Memory(data, with_model()) as memory:
        await memory.ingest([*HISTORY, *CHINESE])
        await memory.wait_for_embeddings()
        assert not asked
        await memory.ingest([said(ENG, BOB, f"第{number}批货物已经入库", at(days=5)) for number in range(20)])
        await memory.wait_for_embeddings()
        status = await memory.status()

        assert (asked, status.background) == ([MULTILINGUAL_MODEL], 0)
        assert status.embeddings.endswith(f"match by words alone: {MULTILINGUAL_MODEL} could not be fetched")
        assert CAT in await nearest(memory, "宠物诊所")
        assert INCIDENT in await nearest(memory, PARAPHRASE)


async def test_messages_that_waited_for_the_multilingual_model_are_embedded_once(data, multilingual, texts_embedded):
    for name in ("", MULTILINGUAL_MODEL, MULTILINGUAL_MODEL):
        texts_embedded.clear()
        async with Memory(data, with_model(multilingual=name)) as memory:
            await memory.ingest([*HISTORY, *CHINESE])
            await memory.wait_for_embeddings()
            found = await nearest(memory, "咱们谁给小狗看过兽医来着？")

        assert (CAT in found) == bool(name)
    assert CAT not in texts_embedded


async def test_a_stray_message_loads_the_multilingual_model_only_if_the_settings_name_it(data, multilingual):
    chatter = [said(ENG, BOB, "ok", at(number, days=6)) for number in range(400)]
    for chosen in (None, MULTILINGUAL_MODEL):
        async with Memory(data, with_model(multilingual=chosen)) as memory:
            await memory.ingest([*HISTORY, *chatter, *CHINESE])
            await memory.wait_for_embeddings()

            assert ("too few messages" in (await memory.status()).embeddings) == (chosen is None)


async def test_a_store_of_format_2_gets_vectors_for_its_chinese(tmp_path, multilingual):
    backup = tmp_path / "backup.tar"
    backup.write_bytes(gzip.decompress((Path(__file__).parents[1] / "support/format_2_backup.tar.gz").read_bytes()))
    assert run("restore", backup, "--data", tmp_path / "old", "--no-receipts").code == 0
    async with Memory(tmp_path / "old", with_model()) as memory:
        await memory.wait_for_embeddings()

        assert "数据库迁移定在周五。" in await nearest(memory, "Which weekday is the DB switchover?")


async def test_hidden_messages_do_not_change_what_is_close(tmp_path, multilingual):
    async def answers(folder, hidden):
        async with Memory(tmp_path / folder, with_model()) as memory:
            await memory.ingest([*HISTORY, *CHINESE, room("slack:dm", ANN), *hidden])
            await memory.wait_for_embeddings()
            asked = [
                await ask(memory, ASK, BOB, text, at=at(days=9)) for text in (PARAPHRASE, "宠物生病", "短信发重了")
            ]
        return [context.text for context in asked]

    hidden = [said("slack:dm", ANN, text, at(n)) for n in range(15) for text in (f"Spam text {n}", f"小狗{n}号病了")]

    assert await answers("mixed", hidden) == await answers("alone", [])


def test_a_built_graph_puts_translations_together(multilingual):
    embedder = embedding.Embedder(multilingual)
    cat, chinese, invoice = map(embedder.embed, ["my cat is sick", "我的猫生病了", "the invoice export timed out"])

    assert cat @ chinese > 0.9
    assert abs(invoice @ chinese) < 0.2


async def test_only_a_whole_name_is_embedded_as_its_bearer_would_say_it(embedded, texts_embedded):
    await ask(embedded, ASK, BOB, "What did Ann say about the Annual report and Ann's invioce?")

    assert texts_embedded == ["What did I say about the Annual report and my invoice?"]


async def test_weights_that_cannot_be_converted_are_refused_by_name(data, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"")
    (tmp_path / "config.json").write_text('{"model_type": "mpnet"}')

    with pytest.raises(MemrouteError, match="only a plain BERT encoder"):
        await Memory(data, with_model(tmp_path)).open()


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


async def test_a_cold_message_keeps_its_vectors_signs_and_a_restored_one_gets_the_rest_back(embedded):
    def stored():
        with embedded.services.database.read() as connection:
            return vectors.of(connection, [1])[1]

    full = stored()
    await embedded.compact("2100-01-01T00:00:00Z")

    assert stored().are_signs
    assert list(np.frombuffer(stored().data, np.int8) > 0) == list(np.frombuffer(full.data, np.int8) > 0)
    assert INCIDENT in (await ask(embedded, ASK, BOB, PARAPHRASE)).text
    await embedded.restore_block(f"{ENG}#1")
    await embedded.wait_for_embeddings()
    assert stored() == full
