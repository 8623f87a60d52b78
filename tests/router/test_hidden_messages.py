"""What an audience cannot read has no effect on what it is given."""

import random

import pytest

from memroute import Memory
from tests.support.chat import ask, at, room, said, workspace

ANN, BOB, CY, EVE = "slack:ann", "slack:bob", "slack:cy", "slack:eve"
ASK, SECRET, LATE = "slack:ask", "slack:secret", "slack:late"
WORDS = ["budget", "launch", "invoice", "server", "vendor", "contract", "deadline", "printer", "预算", "发票", "合同"]
NAMES = ["Project Heron", "Project Atlas", "Oakhollow"]
HIDDEN_NAMES = ["Project Zorblax", "Quillon", "OPS-412"]


def sentence(chance, names):
    return f"The {' and the '.join(chance.sample(WORDS, 2))} of {chance.choice(names)} is {chance.randrange(99)}."


def visible_history(chance, channels):
    public = [f"slack:c{number}" for number in range(channels)]
    events = [*workspace([ANN, BOB, CY], *public), room(ASK, BOB), room(SECRET, ANN, EVE), room(LATE, ANN, EVE)]
    events = [event | {"at": at(days=-9)} for event in events]
    events.append({"type": "join", "channel": LATE, "person": BOB, "at": at(days=-1)})
    for number in range(30):
        where, who = chance.choice(public), chance.choice([ANN, BOB, CY])
        events.append(said(where, who, sentence(chance, NAMES), at(days=number / 2), id=f"v{number}"))
    return [*events, said(ASK, BOB, "Tell me about Project Heron.", at(days=20), id="last")]


def hidden_history(chance):
    """A closed channel in which the speaker also wrote, and what another said before the speaker joined it."""
    events = []
    for number in range(120):
        where, day = chance.choice([(SECRET, 20 * chance.random()), (LATE, -2 - chance.random())])
        who = chance.choice([ANN, EVE, BOB] if where == SECRET else [ANN])
        events.append(said(where, who, sentence(chance, NAMES + HIDDEN_NAMES), at(days=day), id=f"h{number}"))
    return events


async def contexts(folder, events, questions):
    async with Memory(folder) as memory:
        await memory.ingest(events)
        found = [await ask(memory, ASK, BOB, text, at=at(1, days=20), budget=200) for text in questions]
    return [(context.text, context.loaded) for context in found]


@pytest.mark.parametrize("channels", [3, 70])
@pytest.mark.parametrize("seed", range(3))
async def test_the_same_visible_history_loads_the_same(tmp_path, seed, channels):
    chance = random.Random(seed)
    visible = visible_history(chance, channels)
    questions = ["and Zorblax?", "what did Eve say?", "where were we?"]
    questions += [f"what is the {chance.choice(WORDS)} of {name}?" for name in 2 * (NAMES + HIDDEN_NAMES)]

    alone = await contexts(tmp_path / "alone", visible, questions)

    assert any(loaded for _, loaded in alone)
    assert await contexts(tmp_path / "mixed", visible + hidden_history(chance), questions) == alone


async def test_a_name_in_the_hidden_start_of_a_visible_block_changes_nothing(tmp_path):
    async def after(hidden):
        events = [
            *visible_history(random.Random(0), 3),
            said(LATE, ANN, f"We start on Project {hidden}.", at(-1, days=-1), id="before"),
            said(LATE, ANN, "Welcome, the printer is on the left.", at(1, days=-1), id="after"),
        ]
        return await contexts(tmp_path / hidden, events, ["and Zorblax?", "is the Zorblax printer on the left?"])

    assert await after("Zorblax") == await after("Quillon")


async def test_the_speakers_hidden_messages_do_not_crowd_out_the_conversation_that_carries_on(memory):
    hidden = [said(SECRET, BOB, f"note {number}", at(1 + number / 100)) for number in range(40)]
    await memory.ingest([*workspace([ANN, BOB], "slack:trips", ASK), room(SECRET, BOB), *hidden])
    await memory.ingest([said("slack:trips", BOB, "Help me plan the trip to Kyoto.")])

    assert "Kyoto" in (await ask(memory, ASK, BOB, "autumn, I think", at=at(3))).text
