"""Every report, with its titles, states and counts, is the same as if what is hidden had never been said."""

import random

import pytest

from memroute import Memory
from memroute.api import chat
from tests.support.archive import opened
from tests.support.chat import ask, at, room, said, workspace

ANN, BOB, EVE = "slack:ann", "slack:bob", "slack:eve"
PUBLIC, SECRET, LATE, DM = "slack:public", "slack:secret", "slack:late", "slack:dm-bob"
HERE = {"channel": DM, "speaker": BOB}
JOINED, END = 200, 400  # minutes
SENTENCES = [
    "Does anyone know how to restart the {} server?",
    "Run the {} script twice.",
    "That worked, thanks!",
    "I'll send the {} report by Friday.",
    "The {} report is sent.",
    "We decided to drop the {} contract.",
    "@Bob the {} invoice needs you",
    "谁知道{}的发票怎么开？",
]
ASKED = ["what did I miss?", "catch me up on #secret", "catch me up on #late", "open questions", "who promised what"]
ASKED += ["catch me up on Eve", "who knows about the server?"]


def histories(seed):
    """What Bob may see, and all. Threads in #late run on across his joining, and Ann also writes in #secret."""
    chance = random.Random(seed)
    start = [*workspace([ANN, BOB], PUBLIC), room(SECRET, ANN, EVE), room(LATE, ANN, EVE), room(DM, BOB)]
    visible = [event | {"at": at(-1)} for event in start]
    visible.append({"type": "join", "channel": LATE, "person": BOB, "at": at(JOINED - 1)})
    everything = list(visible)
    for minute in range(0, END, 4):
        channel = chance.choice([PUBLIC, SECRET, LATE])
        author = chance.choice([ANN, BOB] if channel == PUBLIC else [ANN, EVE])
        text = chance.choice(SENTENCES).format(chance.choice(["Heron", "Atlas", "Quillon"]))
        everything.append(said(channel, author, text, at(minute), id=str(minute), thread=f"t{chance.randrange(9)}"))
        if channel == PUBLIC or (channel == LATE and minute >= JOINED):
            visible.append(everything[-1])
    return visible, everything


async def everything_shown(folder, events):
    with opened(folder) as services:
        chat.ingest(services, events)
        memory, always = Memory.over(services, "test"), {"since": at(), **HERE}
        results = [await memory.catch_up(budget=budget, **always) for budget in (150, 2000)]
        results += [await memory.open_questions(limit=1, **always), await memory.commitments(limit=3, **always)]
        results += [await memory.who_knows("server", **HERE), *await memory.conversations(**always)]
        shown = [result.model_dump(exclude=UNCOMPARED) for result in results]
        listed = await memory.list_messages(entity="Heron", author=ANN, **HERE)
        contexts = [await ask(memory, DM, BOB, text, at=at(END + 60)) for text in ASKED]
        # A request that no report answers gets an ordinary context. Its word weights count blocks, and #late's blocks
        # are cut differently before Bob joined, so only its weakest lines may differ.
        shown += [bool(each.loaded) if "\n> " in each.text else each.text for each in contexts]
        assert sum(isinstance(each, str) for each in shown) >= 4
        return shown, [message.id for message in listed.messages]


# A topic's number is only a handle, and is that of the store.
UNCOMPARED = {"decision": True, "topic": True, "conversations": {"__all__": {"topic"}}}


@pytest.mark.parametrize("seed", range(3))
async def test_hidden_messages_change_no_report(tmp_path, seed):
    visible, everything = histories(seed)
    shown, listed = await everything_shown(tmp_path / "visible", visible)

    assert shown[0]["left_out"] and shown[1]["conversations"] and listed
    assert await everything_shown(tmp_path / "all", everything) == (shown, listed)
