"""The audience rule, its explanations, and the commands that open a blocked flow."""

import shlex

import pytest

from memroute import Memory, NotFoundError
from tests.support.chat import ask, at, room, said, workspace
from tests.support.command_line import run

ANN, BOB, CY, GUEST = "slack:ann", "slack:bob", "slack:cy", "slack:guest"
THERE, HERE, TEAM = "slack:there", "slack:here", "slack:T"
QUESTION = "Where is the key for Project Quillon?"
SECRET = "The key for Project Quillon is under the zebrafish tank"
TELL = said(THERE, BOB, SECRET)


def event(type, **fields):
    return {"type": type, **fields}


def public(channel, *guests, team=TEAM):
    return room(channel, *guests, readers="team", team=team)


def team(*members, name=TEAM):
    return event("team", team=name, members=members)


def join(person, channel=THERE):
    return event("join", channel=channel, person=person)


def leave(person, channel=THERE):
    return event("leave", channel=channel, person=person)


def share(source=THERE, **receiver):
    return event("share", source=source, **receiver)


def trust(channel):
    return event("trust", channel=channel, team=TEAM)


ANNS_DM, BOBS_DM, STAFF = room(HERE, ANN), room(THERE, BOB), team(ANN, BOB)
LINK = event("link", identities=[ANN, "telegram:1"])

# In each, Ann asks in HERE about what Bob said in THERE.
FLOWS = {
    "a group that she is in, to her DM": [room(THERE, ANN, BOB), ANNS_DM, TELL],
    "a public channel, to her DM": [STAFF, public(THERE), ANNS_DM, TELL],
    "a public channel, to another": [STAFF, public(THERE), public(HERE), TELL],
    "a public channel, said before she was hired": [team(BOB), public(THERE), ANNS_DM, TELL, STAFF],
    "between channels that have the same guest": [STAFF, public(THERE, GUEST), public(HERE, GUEST), TELL],
    "to a guest's DM, from their own channel": [team(BOB), public(THERE, ANN), ANNS_DM, TELL],
    "through two links": [
        room(THERE, "web:1"),
        ANNS_DM,
        TELL,
        LINK,
        event("link", identities=["web:1", "telegram:1"]),
    ],
    "said after she joined": [BOBS_DM, ANNS_DM, join(ANN), TELL],
    "said before she joined, with full history": [room(THERE, BOB, history="full"), ANNS_DM, TELL, join(ANN)],
    "a new list keeps her time of joining": [room(THERE, ANN), ANNS_DM, TELL, room(THERE, ANN, CY)],
    "an open channel that lists her": [room(THERE, ANN, readers="open"), ANNS_DM, TELL],
    "once the outsider has left": [room(THERE, ANN), room(HERE, ANN, CY), TELL, leave(CY, HERE)],
    "shared with an undeclared channel": [BOBS_DM, TELL, share(target=HERE)],
    "shared with her other identity": [BOBS_DM, ANNS_DM, TELL, LINK, share(person="telegram:1")],
    "one reads by right and one by grant": [BOBS_DM, room(HERE, ANN, BOB), TELL, share(person=ANN)],
    "a trusted DM, to the team": [STAFF, BOBS_DM, public(HERE), TELL, trust(THERE)],
    "shared with a team that trusts this channel": [STAFF, BOBS_DM, TELL, share(team=TEAM), trust(HERE)],
}
# With the rule that an operator is told of.
BLOCKS = {
    "another person's DM": ("not-a-reader", [BOBS_DM, ANNS_DM, TELL]),
    "her own DM, to a group": ("not-a-reader", [room(THERE, ANN), room(HERE, ANN, CY), TELL]),
    "her own DM, to the team": ("team-cannot-read", [STAFF, room(THERE, ANN), public(HERE), TELL]),
    "a private channel of the whole team": ("team-cannot-read", [STAFF, room(THERE, ANN, BOB), public(HERE), TELL]),
    "another workspace": ("team-cannot-read", [STAFF, public(THERE, team="slack:U"), public(HERE), TELL]),
    "a guest is listening": ("not-a-reader", [STAFF, public(THERE), public(HERE, GUEST), TELL]),
    "she is not on the team's list": ("unlisted-speaker", [team(BOB), public(THERE), public(HERE), TELL]),
    "her join was missed": ("unlisted-speaker", [BOBS_DM, room(HERE, BOB), TELL]),
    "speaking there is not reading": ("not-a-reader", [BOBS_DM, ANNS_DM, said(THERE, ANN, "hello"), TELL]),
    "she has left": ("not-a-reader", [room(THERE, ANN, history="full"), ANNS_DM, TELL, leave(ANN)]),
    "she left and came back": ("joined-later", [room(THERE, ANN), ANNS_DM, TELL, leave(ANN), join(ANN)]),
    "a listener joined there later": ("joined-later", [room(THERE, ANN), room(HERE, ANN, CY), TELL, join(CY)]),
    "the link is undone": (
        "not-a-reader",
        [room(THERE, "telegram:1"), ANNS_DM, TELL, LINK, event("unlink", identity=ANN)],
    ),
    "the trust is undone": (
        "open-channel",
        [STAFF, public(THERE), TELL, trust(HERE), trust(HERE) | {"type": "untrust"}],
    ),
    "a channel never heard of": ("open-channel", [STAFF, public(THERE), TELL]),
    "a team never listed, to a new channel": ("open-channel", [public(THERE), TELL]),
    "an open channel": ("open-channel", [room(THERE, ANN), room(HERE, ANN, readers="open"), TELL]),
    "an empty team": ("empty-audience", [team(), public(THERE), public(HERE), TELL]),
    "an empty channel": ("empty-audience", [room(THERE, ANN), room(HERE), TELL]),
    "shared with her, while a guest listens": (
        "not-a-reader",
        [BOBS_DM, room(HERE, ANN, GUEST), TELL, share(person=ANN)],
    ),
    "shared with another channel of hers": (
        "not-a-reader",
        [BOBS_DM, ANNS_DM, room("slack:hers", ANN), TELL, share(target="slack:hers")],
    ),
}


async def play(memory, story):
    """A minute apart, and with a question after each, whose answer must not be kept."""
    for minute, step in enumerate(story):
        await memory.ingest([step | {"at": at(minute)}])
        context = await ask(memory, HERE, ANN, QUESTION)
    return context


async def is_shown(memory, channel=HERE, speaker=ANN):
    in_context = "zebrafish" in (await ask(memory, channel, speaker, QUESTION)).model_dump_json()
    matches = await memory.search("Quillon zebrafish", channel=channel, speaker=speaker)
    assert in_context == any("zebrafish" in match.text for match in matches)
    return in_context


@pytest.mark.parametrize("story", FLOWS.values(), ids=FLOWS)
async def test_it_flows(memory, story):
    context = await play(memory, story)

    assert await is_shown(memory)
    assert context.loaded == [f"{THERE}#1"]
    assert (await memory.explain(context.decision)).withheld == []


@pytest.mark.parametrize(("rule", "story"), BLOCKS.values(), ids=BLOCKS)
async def test_it_is_withheld_and_the_advised_command_opens_it(memory, data, rule, story):
    context = await play(memory, story)

    assert not await is_shown(memory)
    assert THERE not in context.model_dump_json()
    [withheld] = (await memory.explain(context.decision)).withheld
    assert (withheld.channel, withheld.rule) == (THERE, rule)

    assert run(*shlex.split(withheld.command)[1:], "--data", data).code == 0
    assert await is_shown(memory)


async def test_a_newcomer_is_not_shown_a_channels_hidden_history_but_a_founder_is(memory):
    await play(memory, [BOBS_DM, TELL, join(ANN)])

    assert not await is_shown(memory, THERE, ANN)
    assert not await is_shown(memory, THERE, CY)
    assert await is_shown(memory, THERE, BOB)


async def test_an_undeclared_channel_remembers_its_own_history(memory):
    await memory.ingest([TELL])

    assert await is_shown(memory, THERE, ANN)


async def test_late_and_repeated_events_do_not_undo_later_ones(data):
    late = [join(ANN) | {"at": at(1)}, share(target=HERE) | {"at": at(1)}]
    async with Memory(data) as memory:
        await play(memory, [BOBS_DM, ANNS_DM, TELL, leave(ANN), share(target=HERE) | {"type": "unshare"}])
        await memory.ingest(late)
        assert not await is_shown(memory)
    async with Memory(data) as memory:
        assert (await memory.ingest(late)).duplicates == 2
        assert not await is_shown(memory)


async def test_a_leave_recorded_by_another_process_holds_at_once(memory, data):
    await play(memory, [room(THERE, ANN), ANNS_DM, TELL])
    async with Memory(data) as other:
        await other.ingest([leave(ANN)])

    assert not await is_shown(memory)


async def test_a_grant_carries_the_bots_reply_only_with_all_that_it_drew_on(memory):
    await memory.ingest([room("slack:hr", BOB), BOBS_DM, ANNS_DM, said("slack:hr", BOB, SECRET), share(person=ANN)])
    drawn = await ask(memory, THERE, BOB, QUESTION)
    reply = "For Project Quillon, lift the zebrafish and take the key"
    await memory.ingest([said(THERE, "slack:bot", reply, at(5), role="assistant", decision=drawn.decision)])
    assert not await is_shown(memory)

    await memory.ingest([share("slack:hr", person=ANN)])
    assert reply in [match.text for match in await memory.search("Quillon lift", channel=HERE, speaker=ANN)]


@pytest.mark.parametrize("decision", [None, "expired"])
async def test_a_reply_with_unknown_sources_is_read_by_right_but_not_by_grant(memory, decision):
    reply = said(THERE, "slack:bot", SECRET, role="assistant", decision=decision)
    context = await play(memory, [room(THERE, BOB, history="full"), ANNS_DM, reply, share(target=HERE)])

    assert not await is_shown(memory)
    assert [each.rule for each in (await memory.explain(context.decision)).withheld] == ["untraced-reply"]
    await memory.ingest([join(ANN)])
    assert await is_shown(memory)


async def test_two_people_who_each_confide_see_only_their_own(memory):
    await memory.ingest([ANNS_DM, BOBS_DM, *workspace([ANN, BOB], "slack:general")])
    await memory.ingest([said(HERE, ANN, "Charlie likes kumquats"), said(THERE, BOB, "Charlie likes zebrafish")])

    for channel, speaker, seen in ((HERE, ANN, {HERE}), (THERE, BOB, {THERE}), ("slack:general", ANN, set())):
        for text in ("What does Charlie like?", "where were we?", "接着刚才的说", ""):
            context = await ask(memory, channel, speaker, text, at=at(1))
            assert {source.channel for item in context.items for source in item.sources} == seen


async def test_taking_somebodys_display_name_gives_none_of_their_access(memory):
    await memory.ingest([BOBS_DM, ANNS_DM, TELL, said(HERE, ANN, "hello", name="Bob")])

    assert not await is_shown(memory)


async def test_channels_shows_each_flow_and_who_blocks_it(memory):
    await play(memory, [STAFF, public(THERE), public("slack:wide", GUEST), room(HERE, ANN, GUEST)])

    detail = await memory.channel(HERE)
    [opened], [blocked] = detail.open_flows, detail.blocked_flows
    assert (opened.source, opened.through, blocked.source) == ("slack:wide", "readers", THERE)
    assert blocked.blocked_by.startswith(f"{GUEST} can read")
    assert {each.channel: each.draws_on for each in (await memory.channels()).channels} == {
        HERE: 1,
        THERE: 1,
        "slack:wide": 0,
    }


async def test_an_explanation_has_the_working_and_none_of_the_withheld_text(memory):
    await memory.ingest([BOBS_DM, ANNS_DM, room("slack:ours", ANN, BOB), TELL])
    await memory.ingest([said("slack:ours", BOB, "Project Quillon needs a new key")])
    context = await ask(memory, HERE, ANN, QUESTION)

    why = await memory.explain(context.decision)
    assert any("quillon" in entity.name.lower() for entity in why.entities)
    assert [candidate.block for candidate in why.candidates] == why.loaded == ["slack:ours#1"]
    assert [each.blocks for each in why.withheld] == [[f"{THERE}#1"]]
    assert "zebrafish" not in why.model_dump_json()
    assert (await memory.decisions(HERE), await memory.decisions(THERE)) == ([why], [])


async def test_decisions_outlive_a_restart_but_not_their_time(data, monkeypatch):
    async with Memory(data) as memory:
        decision = (await ask(memory, HERE, ANN, QUESTION)).decision
    async with Memory(data) as memory:
        assert (await memory.explain(decision)).speaker == ANN

    monkeypatch.setenv("MEMROUTE_DECISIONS__KEEP_DAYS", "1e-9")
    assert "they are kept for" in run("explain", decision, "--data", data).err
    async with Memory(data) as memory:
        with pytest.raises(NotFoundError):
            await memory.explain(decision)
