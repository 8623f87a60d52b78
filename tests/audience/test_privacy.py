"""Ways in which one room could learn of another, or an erasure could miss something, each as a small case."""

import pytest

from memroute.bot import commands
from memroute.bot.pending_replies import PendingReply
from tests.support.archive import traces
from tests.support.chat import ask, room, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    AS_ANN,
    AS_BOB,
    BOB,
    BOB_DM,
    CAT,
    GENERAL,
    OLD_BUDGET,
    SALES,
    on,
    only,
    values,
)

OWL, GROUP = "telegram:nightowl", "telegram:group"
LINKED = [{"type": "link", "identities": [ANN, OWL]}, room(GROUP, OWL, BOB)]


def about_me(memory, channel, speaker, *, direct=False):
    return commands.run(
        memory.services, PendingReply(channel=channel, id="1", speaker=speaker, direct=direct, command="me")
    ).text


async def test_what_do_you_know_about_me_joins_accounts_only_in_a_dm(team):
    await team.ingest([*LINKED, said(SALES, ANN, "The Quillon rollout starts in Lisbon next week.")])

    assert "Quillon" in about_me(team, ANN_DM, ANN, direct=True)
    assert "Quillon" not in about_me(team, GROUP, OWL)


@pytest.mark.parametrize(("name", "expected"), [("Nightowl", "Shanghai"), ("Ann", "Hangzhou")])
async def test_a_change_under_another_name_does_not_give_the_link_away(team, name, expected):
    moved = said(GROUP, OWL, "I moved to Hangzhou.", on("06-01"), name=name)
    await team.ingest([*LINKED, said(SALES, ANN, "I live in Shanghai.", on("01-10")), moved])

    [fact] = await team.recall(subject=ANN, **AS_BOB)
    seen = [fact, await team.card(ANN, **AS_BOB), await team.history(fact.id, **AS_BOB)]
    assert fact.value == expected
    assert ("Hangzhou" in str(seen)) == (name == "Ann")
    assert values((await team.card(**AS_ANN)).facts) == values(await team.recall(subject=ANN)) == ["Hangzhou"]


@pytest.mark.parametrize("asked", ["Falcon", CAT])
async def test_the_operators_list_tells_a_stranger_no_name(team, asked):
    stranger = {"channel": "web:zed", "speaker": "web:zed"}
    await team.ingest(
        [
            {"type": "entity", "name": "Globex takeover", "kind": "project", "aliases": ["Falcon", "猎鹰"]},
            {"type": "entity", "name": CAT, "kind": "person", "aliases": ["Globex liaison"]},
            said(SALES, ANN, "The Globex takeover budget is 9m."),
            said("web:zed", "web:zed", "Is Falcon a bird?"),
        ]
    )

    seen = str([await team.card(asked, **stranger), await team.graph(asked, **stranger)])
    assert not any(word in seen for word in ("Globex", "猎鹰", "project"))
    assert (await team.card("Falcon", **AS_BOB)).name == "Globex takeover"


async def test_a_latecomer_does_not_learn_a_name_that_was_used_only_before(team):
    deal, dan = "slack:deal", "slack:dan"
    await team.ingest(
        [
            room(deal, dan, at=on("01-01")),
            said(deal, dan, "hello", on("02-01"), name="Dan Undercover"),
            {"type": "join", "channel": deal, "person": BOB, "at": on("04-01")},
            said(deal, dan, "welcome", on("05-01"), name="Daniel"),
        ]
    )

    card = await team.card(dan, **AS_BOB)
    assert (card.name, card.aliases) == ("Daniel", [])


async def test_no_grant_carries_a_models_reason(team):
    await team.ingest([OLD_BUDGET, {"type": "share", "source": ANN_DM, "target": BOB_DM}])
    fact = await only(team, "Acme")
    await team.forget(fact.id, "Ann's lawyer says Zanzibar", by_model=True, **AS_ANN)

    assert "Zanzibar" in str(await team.history(fact.id, **AS_ANN))
    assert "Zanzibar" not in str(await team.history(fact.id, **AS_BOB))


async def test_asking_in_private_changes_nothing_that_others_see(team):
    await team.ingest([OLD_BUDGET])
    before = await team.recall(archived=True, **AS_BOB)
    await team.recall("Acme budget?", **AS_ANN)
    await team.explain((await ask(team, ANN_DM, ANN, "what is the Acme budget?")).decision)

    assert await team.recall(archived=True, **AS_BOB) == before


async def test_a_private_pin_puts_nothing_on_the_public_card(team):
    await team.ingest([said(SALES, ANN, "My salary is 91k.", on("12-20"))])
    before = await ask(team, GENERAL, ANN, "ok")
    await team.pin((await only(team, ANN)).id, **AS_ANN)

    assert (await ask(team, GENERAL, ANN, "ok")).items == before.items == []
    assert "91k" in (await ask(team, ANN_DM, ANN, "ok")).text


async def test_a_public_retraction_means_what_was_said_in_public(team):
    await team.ingest([said(SALES, ANN, "I live in Shanghai.", on("01-10"))])
    await team.ingest([said(SALES, ANN, "I moved to Hangzhou.", on("06-01"))])
    await team.ingest([said(ANN_DM, ANN, "I moved to Hangzhou.", on("06-02"))])
    await team.ingest([said(GENERAL, ANN, "that move was wrong", on("06-03"))])

    assert (await only(team, ANN, **AS_BOB)).value == "Shanghai"


async def test_an_operators_correction_is_not_lost_in_a_private_repeat(team):
    await team.ingest([OLD_BUDGET])
    await team.remember("Acme", "budget", "500k", **AS_ANN)
    await team.improve((await only(team, "Acme")).id, "supersede", value="300k")

    assert [(await only(team, "Acme", **viewer)).value for viewer in (AS_ANN, AS_BOB)] == ["300k", "300k"]


@pytest.mark.parametrize("names_it", [True, False])
async def test_a_reply_goes_with_a_question_that_was_recorded_after_its_context(team, data, names_it):
    question = said(SALES, ANN, "My quokka is ill, what now?", id="asked")
    context = await ask(team, SALES, ANN, question["text"])
    reply = said(SALES, "slack:bot", "Take the quokka to a vet.", on("03-03"), role="assistant")
    await team.ingest([question, reply | {"decision": context.decision, "reply_to": "asked" if names_it else None}])

    await team.erase(person=ANN)
    assert not traces(data)


async def test_erasing_a_person_takes_all_that_the_bot_said_and_noted_in_their_dm(team, data):
    await team.ingest([OLD_BUDGET | {"author": BOB}, said(ANN_DM, ANN, "My quokka is ill.")])
    await team.ingest([said(ANN_DM, "slack:bot", "Take the quokka to a vet.", role="assistant")])
    await team.ingest([said(SALES, "slack:bot", "Lunch is at noon.", role="assistant")])
    await team.remember("Ann", "pet", "quokka", by_model=True, **AS_ANN)
    await team.forget((await only(team, "Acme")).id, "her quokka matters more", by_model=True, **AS_ANN)

    plan = await team.plan_erasure(person=ANN)
    assert (plan.messages, plan.replies, (await team.erase(person=ANN)).messages) == (1, 2, 3)
    assert not traces(data)
    assert (await team.messages(SALES)).messages[0].text == "Lunch is at noon."


@pytest.mark.parametrize(
    ("members", "name", "erased", "left"),
    [
        ([ANN], "Quokka surgery costs", {"person": ANN}, "DM"),
        ([ANN, BOB], "DM: Ann Quokka, Bob", {"person": ANN}, "DM: …, Bob"),
        ([ANN, BOB], "Quokka takeover", {"channel": "chat:1"}, None),
    ],
)
async def test_erasure_reaches_a_chats_name(team, data, members, name, erased, left):
    history = [room("chat:1", *members, name=name, at=on("01-01")), said("chat:1", ANN, "hello", name="Ann Quokka")]
    await team.ingest(history)
    assert (await team.channel("chat:1")).name == name

    await team.erase(**erased)
    await team.ingest(history)
    await team.export(data / "export.jsonl")

    assert not traces(data)
    assert (await team.channel("chat:1")).name == left
