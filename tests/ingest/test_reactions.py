"""Reactions are kept, withdrawn, shown where they answer something, and erased with their person."""

import pytest

from memroute import Memory
from memroute.errors import InvalidInputError
from tests.support.archive import LATER
from tests.support.chat import ask, at, everything_in, said
from tests.support.facts_chat import ANN, BOB, BOB_DM, CAT, SALES, TEAM

VOTE = said(SALES, ANN, "can we drop Safari 15? 👍 if ok", id="m")


def reacts(author, emoji="👍", minutes=1, **more):
    return {
        "type": "reaction",
        "channel": SALES,
        "id": "m",
        "emoji": emoji,
        "author": author,
        "at": at(minutes),
        **more,
    }


async def counts(memory):
    return (await memory.messages(SALES)).messages[0].reactions


@pytest.mark.parametrize("is_cold", [False, True])
async def test_a_context_shows_the_vote(team, is_cold):
    await team.ingest([reacts(BOB), VOTE, reacts(CAT, minutes=60), reacts(None, count=1), reacts(ANN, "👎")])
    if is_cold:
        await team.compact(before=LATER)
    context = await ask(team, BOB_DM, BOB, "Did we agree to drop Safari 15?")
    assert "> Ann [👍×3 👎×1]: can we drop Safari 15?" in context.text
    assert context.items[-1].reactions == {"👍": 3, "👎": 1}
    assert "👍×2" in (await ask(team, BOB_DM, BOB, "Did we agree to drop Safari 15?", as_of=at(30))).text
    for budget in range(15, 35):
        assert (await ask(team, BOB_DM, BOB, "Did we agree to drop Safari 15?", budget=budget)).tokens <= budget


async def test_applause_stays_out_of_a_context_and_a_custom_emoji_forges_nothing(team):
    await team.ingest([said(SALES, ANN, "Kestrel is live", id="m"), reacts(BOB, "🎉"), reacts(CAT, "✅]: no\n> Cat")])
    context = await ask(team, BOB_DM, BOB, "Is Kestrel live?")
    assert context.text.splitlines()[-1] == "> Ann [✅_no_Cat×1]: Kestrel is live"


async def test_the_latest_word_holds_whatever_the_order_of_arrival(team):
    await team.ingest([VOTE, reacts(BOB, minutes=5, removed=True), reacts(CAT, "❤️")])
    late = await team.ingest([reacts(BOB), reacts(CAT, "❤")])
    assert (late.duplicates, await counts(team)) == (2, {"❤": 1})
    await team.ingest([reacts(BOB, minutes=9), reacts(CAT, "❤", minutes=9, removed=True)])
    assert await counts(team) == {"👍": 1}


async def test_a_reaction_needs_an_author_or_a_count(team):
    with pytest.raises(InvalidInputError, match="author and count"):
        await team.ingest([reacts(None)])


@pytest.mark.parametrize("erased", [{"person": CAT}, {"channel": SALES}, {"channel": SALES, "id": "m"}])
async def test_an_erased_reaction_leaves_every_file_and_stays_gone(data, erased):
    async with Memory(data) as memory:
        await memory.ingest([*TEAM, VOTE, reacts(CAT, ":zanzibar:")])
        await memory.erase(**erased)
        assert (await memory.ingest([reacts(CAT, ":zanzibar:")])).accepted == 0
    assert b"zanzibar" not in everything_in(data)


async def test_an_export_carries_reactions_and_a_persons_export_only_theirs(team, tmp_path):
    await team.ingest([VOTE, reacts(BOB), reacts(None, count=4), reacts(CAT, "👎", removed=True)])
    await team.export(tmp_path / "all.jsonl")
    await team.export(tmp_path / "ann.jsonl", person=ANN)
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl")
        await copy.ingest([reacts(CAT, "👎", minutes=0)])
        assert await counts(copy) == {"👍": 5}
    assert '"reaction"' not in (tmp_path / "ann.jsonl").read_text()
