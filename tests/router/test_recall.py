"""A floor under recall and a ceiling on waste, on the team chats that no weight is fitted to."""

from statistics import fmean

import pytest
import team_chats
from histories import HELD_OUT

from memroute import Memory, Settings
from memroute.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from memroute.text import model_files


async def ask(memory, question):
    return await memory.context(
        channel=question.channel, speaker=question.speaker, text=question.text, at=question.at, budget=400
    )


def recalled(context):
    return [item for item in context.items if item.kind in ("message", "keypoint", "fact")]


@pytest.mark.parametrize(("embeddings", "least_recall"), [(False, 0.7), (True, 0.85)])
async def test_recall_and_cost_on_chats_that_were_held_out(data, embeddings, least_recall):
    for model in (DEFAULT_MODEL, MULTILINGUAL_MODEL) if embeddings else ():
        assert model_files.local_model(model, None) or model_files.fetch_model(model, None)
    chats = [team_chats.load(team_chats.FOLDER / f"{name}.txt") for name in HELD_OUT]
    async with Memory(data, Settings(embeddings={"enabled": embeddings})) as memory:
        await memory.ingest([event for chat in chats for event in chat.events])
        await memory.wait_for_embeddings()
        asked = [(each, await ask(memory, each)) for chat in chats for each in chat.questions if not each.previous]

    real = [(question, context) for question, context in asked if question.evidence]
    cited = [{(s.channel, s.id) for item in context.items for s in item.sources} for _, context in real]
    recall = fmean(len(found & {*q.evidence}) / len(q.evidence) for (q, _), found in zip(real, cited, strict=True))
    idle = fmean(context.tokens * bool(recalled(context)) for question, context in asked if not question.evidence)
    assert recall >= least_recall
    assert fmean(not recalled(context) for _, context in real) <= 0.1
    assert idle <= 60
