from datetime import datetime

import pytest

from memroute.errors import NotFoundError
from tests.support.chat import ask, everything_in, room, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    AS_ANN,
    AS_BOB,
    BOB,
    BOB_DM,
    GENERAL,
    LEGAL,
    NEW_BUDGET,
    OLD_BUDGET,
    SALES,
    on,
    only,
    values,
)


async def test_a_private_correction_neither_leaks_nor_hides_the_public_value(team):
    await team.ingest([OLD_BUDGET])
    before = await team.card("Acme", **AS_BOB)
    await team.ingest([said(ANN_DM, ANN, "Acme budget is now 300k.", on("06-10"))])

    assert await team.card("Acme", **AS_BOB) == before
    private = await only(team, "Acme", **AS_ANN)
    assert private.value == "300k"
    assert values((await team.history(before.facts[0].id, **AS_BOB)).facts) == ["500k"]
    for call in (team.history(private.id, **AS_BOB), team.forget(private.id, "nosy", **AS_BOB)):
        with pytest.raises(NotFoundError):
            await call


async def test_a_ruling_holds_for_those_who_may_see_where_it_was_made(team):
    await team.ingest([OLD_BUDGET, NEW_BUDGET])
    await team.improve((await only(team, "Acme")).id, "retract", reason="Bob is bluffing", **AS_ANN)

    assert (await only(team, "Acme", **AS_ANN)).value == "500k"
    public = await only(team, "Acme", **AS_BOB)
    assert public.value == "300k"
    assert "bluffing" not in (await team.history(public.id, **AS_BOB)).model_dump_json()


async def test_two_people_who_privately_speak_of_a_third_each_see_their_own(team):
    await team.remember("Charlie", "likes", "sushi", many=True, **AS_ANN)
    await team.remember("Charlie", "likes", "ramen", many=True, **AS_BOB)
    await team.ingest([said(ANN_DM, ANN, "Charlie owns Quillon."), said(BOB_DM, BOB, "Charlie owns Borealis.")])

    for viewer, own, others in [
        (AS_ANN, "sushi Quillon", "ramen Borealis"),
        (AS_BOB, "ramen Borealis", "sushi Quillon"),
    ]:
        views = [
            await team.recall("what does Charlie like?", **viewer),
            await team.card("Charlie", **viewer),
            await team.graph("Charlie", **viewer),
            await team.known_entities(**viewer),
            await team.context(text="what does Charlie like?", **viewer),
        ]
        assert all(word in str(views) for word in own.split())
        assert not any(word.lower() in str(views).lower() for word in others.split())


async def test_a_channel_that_may_read_nothing_gets_nothing(team):
    await team.ingest([OLD_BUDGET])
    stranger = {"channel": "web:unknown", "speaker": "web:zed"}

    assert await team.recall("Acme budget", **stranger) == await team.recall(**stranger) == []
    assert (await team.card("Acme", **stranger)).discussed_in == []


async def test_a_latecomer_gets_no_fact_from_before_joining(team):
    await team.ingest([room("slack:deal", ANN, at=on("01-01")), {**OLD_BUDGET, "channel": "slack:deal"}])
    await team.ingest([{"type": "join", "channel": "slack:deal", "person": BOB, "at": on("04-01")}])

    assert values(await team.recall(subject="Acme", **AS_ANN)) == ["500k"]
    assert await team.recall(subject="Acme", **AS_BOB) == []


async def test_a_card_joins_linked_identities_only_for_their_person(team):
    other = "telegram:nightowl"
    await team.ingest(
        [
            {"type": "link", "identities": [ANN, other]},
            room("telegram:group", other, BOB),
            said(SALES, ANN, "I live in Shanghai.", on("01-10")),
            said("telegram:group", other, "I am allergic to peanuts.", on("02-10")),
        ]
    )

    own = await team.card(**AS_ANN)
    assert (own.identities, set(values(own.facts))) == ([ANN, other], {"Shanghai", "peanuts"})
    for name in ("Ann", ANN):
        seen = await team.card(name, **AS_BOB)
        assert values(seen.facts) == ["Shanghai"]
        assert "nightowl" not in seen.model_dump_json().lower()


async def test_unlinking_undoes_a_change_between_the_two_identities(team):
    await team.ingest([{"type": "link", "identities": [ANN, BOB]}])
    await team.ingest([said(SALES, ANN, "I live in Shanghai."), said(SALES, BOB, "I moved to Hangzhou.", on("06-01"))])
    assert (await only(team, ANN)).value == "Hangzhou"

    await team.ingest([{"type": "unlink", "identity": BOB}])
    assert (await only(team, ANN)).value == "Shanghai"


async def test_a_forward_and_the_bots_repeats_state_nothing(team):
    repeats = [said(SALES, "slack:bot", "The Acme budget is 500k.", on("04-01"), role="assistant") for _ in range(20)]
    await team.ingest([OLD_BUDGET, *repeats, said(ANN_DM, ANN, "I am allergic to nuts", forwarded=True)])

    assert (await team.card(**AS_ANN)).facts == []
    assert [source.id for source in (await only(team, "Acme")).sources] == ["old"]


@pytest.mark.parametrize("what", [{"person": BOB}, {"channel": LEGAL}, {"channel": LEGAL, "id": "new"}])
@pytest.mark.parametrize("is_cold", [False, True])
async def test_erasure_takes_a_statement_and_all_that_names_it(team, data, what, is_cold):
    await team.ingest([OLD_BUDGET, {"type": "subscribe", "channel": GENERAL, "at": on("01-01")}])
    await team.ingest([{**NEW_BUDGET, "text": "Acme budget is now 317.53k."}])
    fact = await only(team, "Acme")
    await team.forget(fact.id, "zorbulate said so")
    if is_cold:
        await team.compact(before=datetime.fromisoformat(on("12-01")))

    await team.erase(**what)
    assert (await only(team, "Acme")).value == "500k"
    assert await team.notices() == []
    ruling = {"type": "ruling", "action": "forget", "channel": LEGAL, "id": "new", "fact": fact.id}
    assert (await team.ingest([{**ruling, "reason": "zorbulate again"}])).accepted == 0
    await team.rebuild_facts()
    assert not any(word in everything_in(data) for word in (b"317.53", b"zorbulate"))


@pytest.mark.parametrize("what", [{"person": ANN}, {"channel": ANN_DM}])
async def test_erasure_takes_what_a_person_remembered_ruled_and_subscribed_to(team, data, what):
    await team.ingest([NEW_BUDGET])
    await team.remember("", "locker code", "quixflarn", **AS_ANN)
    await team.forget((await only(team, "Acme")).id, "zorbulate", **AS_ANN)
    await team.subscribe(ANN_DM, "Vexmorrow", speaker=ANN)

    await team.erase(**what)
    assert (await only(team, "Acme")).status == "current"
    assert not any(word in everything_in(data).lower() for word in (b"quixflarn", b"zorbulate", b"vexmorrow"))
    assert "quixflarn" not in (await ask(team, ANN_DM, ANN, "what did I say?")).text


async def test_a_models_note_disputes_a_person_and_no_grant_carries_it(team):
    await team.ingest([OLD_BUDGET, {"type": "share", "source": ANN_DM, "person": BOB}])
    note = await team.remember("Acme", "budget", "280k", by_model=True, **AS_ANN)

    assert (note.trust, note.status, note.said_by == ANN) == ("inference", "disputed", False)
    assert (await only(team, "Acme", **AS_BOB)).status == "current"
    assert "280k" not in (await ask(team, BOB_DM, BOB, "What is the Acme budget?")).text


@pytest.mark.parametrize("by_model", [False, True])
async def test_erasing_a_person_takes_the_facts_that_were_filed_under_their_identity(team, data, by_model):
    await team.remember(ANN, "locker code", "quixflarn", channel=ANN_DM, by_model=by_model)
    assert [item.text for item in (await ask(team, ANN_DM, ANN, "hi")).items] == [f"{ANN} locker code: quixflarn"]

    await team.erase(person=ANN)
    assert b"quixflarn" not in everything_in(data)
