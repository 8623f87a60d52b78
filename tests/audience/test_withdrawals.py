"""What is taken back stops flowing: a grant, a membership, edited words, and the fact behind a correction."""

from datetime import UTC, datetime, timedelta

import pytest

from memroute import Memory
from memroute.audience.scope_limits import limited_to_channels
from tests.support.chat import ask, at, room, said, workspace

ANN, BOB, THERE, HERE, TEAM = "slack:ann", "slack:bob", "slack:there", "slack:here", "slack:T"
QUESTION, ANSWER = "Where is the key for Project Quillon?", "The key for Project Quillon is under the zebrafish tank"
AS_ANN = {"channel": HERE, "speaker": ANN}
APART = [room(THERE, BOB, history="full", at=at()), room(HERE, ANN, at=at())]
SHARE = {"type": "share", "source": THERE, "target": HERE}
JOIN = {"type": "join", "channel": THERE, "person": ANN}
TRUST = {"type": "trust", "channel": HERE, "team": TEAM}
OF_THE_TEAM = [{"type": "team", "team": TEAM, "members": [BOB], "at": at()}, TRUST | {"channel": THERE}]
WITH_ANN, WITHOUT_ANN = room(THERE, ANN, BOB, history="full"), room(THERE, BOB, history="full")


def in_hours(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


async def flows(memory):
    return "zebrafish" in (await ask(memory, HERE, ANN, QUESTION)).text


@pytest.mark.parametrize(
    ("grant", "withdrawal"),
    [
        (SHARE, SHARE | {"type": "unshare"}),
        (TRUST, TRUST | {"type": "untrust"}),
        ({"type": "link", "identities": [ANN, BOB]}, {"type": "unlink", "identity": ANN}),
        (JOIN, JOIN | {"type": "leave"}),
        (JOIN, WITHOUT_ANN),
        (WITH_ANN, JOIN | {"type": "leave"}),
        (WITH_ANN, WITHOUT_ANN),
        (WITH_ANN, WITH_ANN | {"readers": "closed"}),
        ({"type": "team", "team": TEAM, "members": [ANN, BOB]}, {"type": "team", "team": TEAM, "members": [BOB]}),
    ],
)
async def test_a_withdrawal_takes_effect_now_against_a_grant_dated_in_the_future(memory, grant, withdrawal):
    early = grant | {"at": in_hours(1)}
    await memory.ingest([*APART, *OF_THE_TEAM, said(THERE, BOB, ANSWER, at(1)), early])
    assert await flows(memory)

    await memory.ingest([withdrawal])
    assert not await flows(memory)
    assert (await memory.ingest([early])).duplicates == 1
    assert not await flows(memory)

    await memory.ingest([grant])
    assert await flows(memory)


@pytest.mark.parametrize("hours", [-1000, 1])
async def test_a_withdrawal_of_another_time_takes_its_place_by_its_date(memory, hours):
    await memory.ingest([*APART, said(THERE, BOB, ANSWER, at(1)), SHARE | {"at": in_hours(2)}])
    await memory.ingest([SHARE | {"type": "unshare", "at": in_hours(hours)}])

    assert await flows(memory)


async def test_facts_for_a_whole_channel_obey_a_tokens_limits_and_a_closing(memory):
    await memory.ingest([*workspace([ANN, BOB], THERE, HERE), said(THERE, BOB, "The Quillon budget is 300k")])
    assert [fact.value for fact in await memory.recall(subject="Quillon", channel=HERE)] == ["300k"]

    with limited_to_channels([HERE]):
        assert await memory.recall(subject="Quillon", channel=HERE) == []
    await memory.ingest([room(THERE, readers="closed")])
    assert await memory.recall(subject="Quillon", channel=THERE) == []


def reply(text, context, id):
    return said(HERE, "slack:bot", text, in_hours(0), id=id, role="assistant", decision=context.decision)


@pytest.mark.parametrize("edited", ["after the reply", "while it is written"])
async def test_words_that_an_edit_removes_go_from_the_replies_that_quoted_them(memory, edited):
    await memory.ingest([*workspace([ANN, BOB], THERE, HERE), said(THERE, BOB, ANSWER, id="source")])
    context = await ask(memory, HERE, ANN, QUESTION)
    replies = [reply("Under the zebrafish tank.", context, "quote"), reply("Bob has the key.", context, "other")]
    edit = [{"type": "edit", "channel": THERE, "id": "source", "text": "The key for Project Quillon is with me"}]
    for batch in (replies, edit) if edited == "after the reply" else (edit, replies):
        await memory.ingest(batch)

    assert not await flows(memory)
    assert [message.id for message in (await memory.messages(HERE)).messages] == ["other"]


async def test_a_password_that_an_edit_removes_goes_from_a_reply_too(memory):
    told = "The wifi password is Marigold" + "7755"
    await memory.ingest([*workspace([ANN, BOB], THERE, HERE), said(THERE, BOB, told, id="source")])
    await memory.ingest([reply(told, await ask(memory, HERE, ANN, "What is the wifi password?"), "quote")])
    await memory.ingest([{"type": "edit", "channel": THERE, "id": "source", "text": "The wifi password is ..."}])

    assert "Marigold" not in (await ask(memory, HERE, ANN, "What is the wifi password?")).text


async def all_shown(memory, **here):
    question = "What is the Quillon budget?"
    return str([await memory.recall(subject="Quillon", **here), (await memory.context(text=question, **here)).text])


async def correct_from_here(memory, **options):
    await memory.ingest([*APART, SHARE, said(THERE, BOB, "The Quillon budget is 300k", at(1), id="source")])
    [fact] = await memory.recall(subject="Quillon", **AS_ANN)
    await memory.improve(fact.id, "supersede", value="280k", **AS_ANN, **options)
    assert "280k" in await all_shown(memory, **AS_ANN)


async def test_a_correction_from_another_channel_is_shown_only_where_its_subject_may_be(memory, tmp_path):
    await correct_from_here(memory)
    await memory.ingest([room("slack:cys", "slack:cy"), {"type": "share", "source": HERE, "target": "slack:cys"}])
    assert "Quillon" not in await all_shown(memory, channel="slack:cys", speaker="slack:cy")

    await memory.ingest([SHARE | {"type": "unshare"}])
    await memory.export(tmp_path / "all.jsonl")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl")
        for each in (memory, copy):
            assert "Quillon" not in await all_shown(each, **AS_ANN)
            await each.ingest([SHARE])
            assert "280k" in await all_shown(each, **AS_ANN)


@pytest.mark.parametrize("by_model", [False, True])
async def test_a_correction_from_another_channel_is_erased_with_its_subject(memory, by_model):
    await correct_from_here(memory, by_model=by_model)
    await memory.erase(channel=THERE)

    assert ((await memory.messages(HERE)).messages, await memory.recall(archived=True)) == ([], [])
