"""What version 0.2.0 stored opens whole, and is read as it would be today."""

import gzip

import pytest

from memroute import Memory
from tests.support import FILES
from tests.support.chat import ask
from tests.support.command_line import run
from tests.support.format_2 import ANN, ASK, BOB, HISTORY, PASTED_KEY, PLANS


def unpacked(name, folder):
    file = folder / name
    file.write_bytes(gzip.decompress((FILES / f"{name}.gz").read_bytes()))
    return file


async def check_is_whole_and_current(memory):
    originals = {m.id: (m.text, m.tier) for m in (await memory.messages(PLANS)).messages}
    assert {id: text for id, (text, _) in originals.items()} == {e["id"]: e["text"] for e in HISTORY if "text" in e}
    assert {id for id, (_, tier) in originals.items() if tier == "cold"} == {"own", "quote", "share"}
    assert len(await memory.versions(PLANS, "edited")) == 2
    assert (await memory.ingest([event for event in HISTORY if "text" in event])).accepted == 0
    assert (await memory.verify()).faults == []

    deploying = await ask(memory, ASK, BOB, "What is the deploy key?")
    assert "The deploy key is [secret]" in deploying.text
    assert await memory.search(PASTED_KEY[4:].lower()) == []
    assert PASTED_KEY[4:] not in str([deploying, await memory.recall(archived=True), await memory.topics(PLANS)])

    values = {fact.value for fact in await memory.recall(archived=True)}
    assert "Porto" in values
    assert not values & {"nuts", "Oslo", "8080", "9 May"}
    speakers = {point.text: point.speaker for block in (await memory.blocks(PLANS)).blocks for point in block.keypoints}
    assert {speaker for text, speaker in speakers.items() if "Vesper" in text} == {"Ann (quoting someone)"}
    assert all("quoting" in speaker for text, speaker in speakers.items() if "Kestrel" in text)
    context = await ask(memory, ASK, BOB, "When is the Vesper launch?")
    assert {item.speaker for item in context.items if "Vesper" in item.text} == {"Ann (quoting someone)"}
    assert "Berlin" not in {fact.value for fact in (await memory.card(channel=ASK, speaker=ANN)).facts}


@pytest.mark.parametrize("where", ["plain_environment", "cluster"])
async def test_a_backup_of_format_2_restores_and_its_messages_get_their_parts(request, tmp_path, where):
    request.getfixturevalue(where)
    file = unpacked("format_2_backup.tar", tmp_path)
    assert run("restore", file, "--data", tmp_path / "new", "--no-receipts").code == 0

    async with Memory(tmp_path / "new") as memory:
        await check_is_whole_and_current(memory)
        context = await ask(memory, ASK, BOB, "How many rows does the Kestrel export drop?")
        assert {item.speaker for item in context.items if "Kestrel" in item.text} == {"Bob (quoting Ann)"}


async def test_an_export_of_version_2_imports(tmp_path):
    async with Memory(tmp_path / "new") as memory:
        await memory.import_history(unpacked("format_2_export.jsonl", tmp_path))
        await check_is_whole_and_current(memory)
