import itertools
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.api import chat
from memroute.api import facts as facts_api
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import EVENT
from memroute.memory import Memory
from memroute.services import open_services
from memroute.settings import Settings
from memroute.store import rulings
from tests.support.chat import room, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    BOB,
    CAT,
    GENERAL,
    LEGAL,
    NEW_BUDGET,
    OLD_BUDGET,
    SALES,
    TEAM,
    on,
    only,
    values,
)

CHAINS = {
    "budget": ("Acme", ["The Acme budget is 500k.", "Acme budget is now 300k."], ["500k", "300k"]),
    "预算": ("华东项目", ["华东项目预算50万", "华东项目预算改成30万了"], ["50万", "30万"]),
    "lead": (
        "Acme case",
        ["The Acme case lead is Zhang.", "Li is taking over the Acme case.", "The Acme case lead is now Wang."],
        ["Zhang", "Li", "Wang"],
    ),
    "负责人": (
        "鼎盛案",
        ["鼎盛案的负责人是张律师", "鼎盛案的负责人改成李律师了", "鼎盛案现在由王律师负责"],
        ["张律师", "李律师", "王律师"],
    ),
    "contract": ("Acme contract", ["The Acme contract is V2.", "Acme contract V3 replaces V2."], ["V2", "V3"]),
    "合同": ("鼎盛的合同", ["鼎盛的合同是V2", "鼎盛的合同V3替代V2"], ["V2", "V3"]),
}


def ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


@pytest.mark.parametrize("name", CHAINS)
async def test_each_value_is_recalled_for_its_own_time(team, name):
    subject, texts, expected = CHAINS[name]
    places = zip(texts, [SALES, LEGAL, GENERAL], [ANN, BOB, CAT], ["03-05", "06-10", "08-01"], strict=False)
    await team.ingest([said(channel, author, text, on(day)) for text, channel, author, day in places])

    now = await only(team, subject)
    assert now.value == expected[-1]
    for day, value in zip(["04-15", "07-01", "09-01"], expected, strict=False):
        assert values(await team.recall(subject=subject, as_of=on(day))) == [value]
        assert values(await team.recall(f"{subject}?", as_of=on(day))) == [value]
    assert await team.recall(subject=subject, as_of=on("01-01")) == []
    history = await team.history(now.id)
    assert values(history.facts) == expected
    assert [step.text for step in history.steps] == texts
    assert history.facts[0].held_until == history.facts[1].held_from


@pytest.mark.parametrize(
    ("texts", "old", "new"),
    [
        (["I live in Shanghai.", "I moved to Hangzhou last month.", "That move was wrong."], "Shanghai", "Hangzhou"),
        (["我住在上海", "我上个月搬到杭州了", "搬家那条说错了"], "上海", "杭州"),
    ],
)
async def test_a_move_is_dated_from_its_message_and_can_be_taken_back(team, texts, old, new):
    await team.ingest([said(ANN_DM, ANN, texts[0], on("01-10")), said(ANN_DM, ANN, texts[1], on("07-10"))])

    assert (await only(team, ANN, as_of=on("05-20"))).value == old
    moved = await only(team, ANN, as_of=on("06-20"))
    assert (moved.value, moved.held_from.month, moved.learned_at.month) == (new, 6, 7)
    assert (await only(team, ANN, as_of=on("06-20"), known_at=on("06-20"))).value == old

    await team.ingest([said(ANN_DM, ANN, texts[2], on("08-01"))])
    assert (await only(team, ANN)).value == old
    assert (await only(team, ANN, as_of=on("06-20"))).value == old
    assert (await only(team, ANN, known_at=on("07-20"))).value == new
    assert [step.action for step in (await team.history(moved.id)).steps] == ["stated", "stated", "retract"]


@settings(max_examples=8)
@given(st.permutations(range(4)), st.booleans())
def test_the_order_of_arrival_changes_nothing(order, one_by_one):
    amounts = ["500k", "300k", "420k", "500k"]
    events = [said(SALES, ANN, f"The Acme budget is now {amounts[n]}.", on(f"0{n + 1}-10"), id=str(n)) for n in order]
    with tempfile.TemporaryDirectory() as folder, open_services(Path(folder), Settings()) as services:
        for batch in [TEAM, *([[event] for event in events] if one_by_one else [events])]:
            chat.ingest(services, batch)
        [now] = facts_api.recall(services, subject="Acme")
        assert [source.id for source in now.sources] == ["3"]
        assert values(facts_api.history(services, now.id).facts) == amounts


async def test_remembering_twice_is_one_fact_and_a_new_value_replaces_it(team):
    first = await team.remember("Atlas", "codeword", "heron", channel=SALES)
    assert await team.remember("Atlas", "codeword", "heron", channel=SALES) == first
    assert (first.trust, len(first.sources)) == ("correction", 1)

    await team.remember("Atlas", "codeword", "osprey", channel=LEGAL)
    assert (await only(team, "atlas")).value == "osprey"
    again = await team.remember("Atlas", "codeword", "heron", channel=SALES)
    assert again.id != first.id
    assert values(await team.recall("what is the Atlas codeword?")) == ["heron"]


async def test_a_repeat_of_an_id_does_not_bring_an_old_value_back(team):
    await team.remember("Atlas", "budget", "5k", channel=SALES, id="call-1")
    await team.remember("Atlas", "budget", "6k", channel=SALES, id="call-2")

    assert (await team.remember("Atlas", "budget", "5k", channel=SALES, id="call-1")).status == "superseded"
    assert (await only(team, "Atlas")).value == "6k"


async def test_an_attribute_of_several_values_keeps_them_all(team):
    await team.ingest([said(ANN_DM, ANN, "I am allergic to peanuts."), said(ANN_DM, ANN, "我对芒果过敏", on("04-01"))])
    for tag in ("urgent", "billing"):
        await team.remember("Atlas", "tag", tag, channel=SALES, many=True)

    assert set(values(await team.recall(subject=ANN))) == {"peanuts", "芒果"}
    assert set(values(await team.recall(subject="Atlas", attribute="tag"))) == {"urgent", "billing"}
    assert await team.recall(subject="Atlas", attribute="budget") == []
    assert set(values(await team.recall(attribute="Tag", channel=SALES))) == {"urgent", "billing"}
    assert await team.recall(attribute="budget") == []


async def test_a_retraction_restores_the_value_before(team):
    await team.ingest([OLD_BUDGET])
    fact = await only(team, "Acme")

    chain = await team.improve(fact.id, "supersede", value="280k", reason="signed today")
    assert [(each.value, each.status) for each in chain.facts] == [("500k", "superseded"), ("280k", "current")]
    chain = await team.improve(chain.facts[1].id, "retract", reason="wrong client")
    assert [each.status for each in chain.facts] == ["current", "retracted"]
    assert (chain.steps[-1].action, chain.steps[-1].text) == ("retract", "wrong client")


@pytest.mark.parametrize(
    ("action", "loser", "left"),
    [("supersede", "earlier", 1), ("supersede", "later", 1), ("coexist", "earlier", 2), ("merge", "earlier", 1)],
)
async def test_a_conflict_waits_for_an_operator(team, action, loser, left):
    await team.ingest([OLD_BUDGET])
    await team.improve((await only(team, "Acme")).id, "contradict", value="420k")
    [conflict] = await team.conflicts()
    assert [fact.status for fact in await team.recall(subject="Acme")] == ["disputed", "disputed"]

    first, second = (conflict.earlier, conflict.later)[:: 1 if loser == "earlier" else -1]
    await team.improve(first.id, action, other=second.id)
    standing = await team.recall(subject="Acme")
    assert (await team.conflicts(), [fact.status for fact in standing]) == ([], ["current"] * left)
    assert second.value in values(standing)


async def test_hearsay_is_cited_and_another_plain_value_is_a_conflict(team):
    await team.ingest([OLD_BUDGET, said(LEGAL, BOB, "I heard the Acme budget is now 420k.", on("04-01"), id="heard")])
    fact = await only(team, "Acme")
    assert (fact.status, [each.source.id for each in fact.discussed_later]) == ("discussed_later", ["heard"])

    await team.ingest([said(LEGAL, CAT, "The Acme budget is 420k.", on("04-02"))])
    assert [(c.earlier.value, c.later.value) for c in await team.conflicts()] == [("500k", "420k")]


async def test_rulings_in_a_ring_leave_one_value_standing(team):
    facts = [await team.remember("Atlas", "port", str(port), channel=SALES) for port in (8001, 8002, 8003)]
    for loser, winner in itertools.pairwise([*facts, facts[0]]):
        await team.improve(loser.id, "supersede", other=winner.id)

    assert (await only(team, "Atlas")).value == "8001"


async def test_forgetting_retires_a_fact_and_erases_nothing(team):
    await team.ingest([OLD_BUDGET, NEW_BUDGET])
    fact = await team.forget((await only(team, "Acme")).id, "the deal is off")

    assert fact.status == "forgotten"
    assert await team.recall(subject="Acme") == (await team.card("Acme")).facts == []
    assert values(await team.recall(subject="Acme", archived=True)) == ["300k"]
    assert (await team.messages(LEGAL)).messages[0].text == NEW_BUDGET["text"]
    assert (await team.remember("Acme", "budget", "300k", channel=LEGAL)).status == "current"


async def test_confidence_grows_with_other_people_and_fades_with_time(team):
    async def confidence_after(author, days):
        await team.ingest([said(SALES, author, "The Acme budget is 500k.", ago(days))])
        return (await only(team, "Acme")).confidence

    faded, fresh, repeated = [await confidence_after(ANN, days) for days in (700, 1, 1)]
    assert faded < fresh == repeated < await confidence_after(BOB, 1)


async def test_salience_follows_use_and_not_repetition(team):
    await team.ingest([said(SALES, ANN, "The Acme budget is 500k.", ago(20))])
    [before] = await team.recall()
    await team.ingest([said(SALES, ANN, "The Acme budget is 500k.", ago(days)) for days in range(1, 6)])
    assert [fact.salience for fact in await team.recall()] == [before.salience]

    await team.recall("Acme budget?")
    await team.ingest([room("slack:other", ANN)])
    assert (await team.recall())[0].salience > before.salience


async def test_unused_facts_are_archived_and_return_when_asked_for(team):
    texts = ["The Acme budget is 500k.", "The Borealis budget is 70k.", "I am allergic to peanuts."]
    await team.ingest([said(SALES, ANN, text, ago(400 - n)) for n, text in enumerate(texts)])
    assert values(await team.recall()) == ["peanuts"]

    await team.pin(next(fact.id for fact in await team.recall(archived=True) if fact.value == "70k"))
    assert set(values(await team.recall())) == {"peanuts", "70k"}
    assert (await only(team, "Acme")).archived
    await team.ingest([room("slack:other", ANN)])
    assert len(await team.recall()) == 3


async def test_an_expired_fact_is_archived(team):
    await team.remember("Lobby", "door code", "4417", channel=SALES, at=ago(9), expires_at=ago(2))

    assert await team.recall() == []
    assert (await only(team, "Lobby")).status == "expired"
    assert (await only(team, "Lobby", as_of=ago(5))).status == "current"


async def test_an_edit_is_read_again(team):
    await team.ingest([OLD_BUDGET, NEW_BUDGET])
    await team.compact(before=datetime.fromisoformat(on("12-01")))

    await team.ingest([{"type": "edit", "channel": LEGAL, "id": "new", "text": "Acme budget is now 350k."}])
    assert values((await team.history((await only(team, "Acme")).id)).facts) == ["500k", "350k"]
    await team.ingest([{"type": "edit", "channel": LEGAL, "id": "new", "text": "Lunch, anyone?"}])
    assert (await only(team, "Acme")).value == "500k"


async def test_changes_are_found_between_channels_that_were_declared_late_and_a_rebuild_keeps_pins(memory):
    await memory.ingest([OLD_BUDGET, NEW_BUDGET])
    await memory.ingest(TEAM)
    old = await only(memory, "Acme", as_of=on("04-01"))
    await memory.pin(old.id)

    assert await memory.rebuild_facts() == 2
    assert [(f.status, f.pinned) for f in (await memory.history(old.id)).facts] == [
        ("superseded", True),
        ("current", False),
    ]


async def test_a_rebuild_keeps_each_value_of_a_long_chain_in_its_own_time(team):
    days = [f"{month:02}-{day:02}" for month in (3, 4, 5) for day in range(1, 21)]
    changes = [
        said([SALES, LEGAL][n % 2], ANN, f"Acme budget is now {400 + n}k.", on(day)) for n, day in enumerate(days)
    ]
    for change in changes:
        await team.ingest([change])
    await team.rebuild_facts()

    for n in (0, 7, 30, 59):
        assert (await only(team, "Acme", as_of=on(days[n]))).value == f"{400 + n}k"


async def test_statements_follow_their_channel_into_a_team(memory):
    await memory.ingest([OLD_BUDGET])
    await memory.ingest([*TEAM, NEW_BUDGET])

    assert (await only(memory, "Acme")).value == "300k"


async def test_a_busy_tenant_does_not_crowd_out_another(team):
    await team.ingest([OLD_BUDGET, room("web:other", "web:zed")])
    await team.ingest([said("web:other", "web:zed", f"The Acme budget is now {n}k.", on("04-01")) for n in range(60)])
    await team.ingest([NEW_BUDGET])

    assert (await only(team, "Acme", channel=GENERAL)).value == "300k"


@pytest.mark.parametrize("rooms", [1, 40])
async def test_private_statements_do_not_keep_a_public_change_from_the_old_value(team, rooms):
    await team.ingest([OLD_BUDGET, *(room(f"slack:dm-{n}", ANN) for n in range(rooms))])
    await team.ingest(
        [said(f"slack:dm-{n % rooms}", ANN, f"The Acme budget is now {n + 600}k.", on("04-01")) for n in range(40)]
    )
    await team.ingest([NEW_BUDGET])

    assert (await only(team, "Acme", channel=GENERAL)).value == "300k"


async def test_talk_of_other_things_does_not_keep_a_change_from_the_old_value(team):
    await team.ingest([OLD_BUDGET])
    others = [text for n in range(25) for text in (f"Acme room {n} is booked for May 9.", f"Site{n} budget is 40k.")]
    others += [f"Acme order {n} is {n + 5} units." for n in range(25)]
    await team.ingest([said(GENERAL, CAT, text, on("04-01")) for text in others])
    await team.ingest([NEW_BUDGET])

    assert values(await team.recall(subject="Acme", attribute="budget")) == ["300k"]


async def test_rulings_replay_into_an_empty_folder_in_any_order(team, tmp_path):
    await team.ingest([OLD_BUDGET, NEW_BUDGET])
    before = await team.improve((await only(team, "Acme")).id, "retract", reason="wrong client")
    with team.services.database.read() as connection:
        decided = list(map(EVENT.validate_json, rulings.events(connection)))

    async with Memory(tmp_path / "copy") as copy:
        await copy.ingest([*TEAM, *decided])
        await copy.ingest([NEW_BUDGET, OLD_BUDGET])
        assert (await copy.ingest(decided)).duplicates == 1
        assert (await copy.history(before.facts[0].id)).steps == before.steps
        assert (await only(copy, "Acme")).value == "500k"


async def test_bad_requests_name_their_cause(team):
    fact = await team.remember("Atlas", "budget", "5k", channel=SALES)
    for call, cause in [
        (team.remember("Atlas", "budget", " ", channel=SALES), "value"),
        (team.remember("", "budget", "5k", channel=SALES), "subject"),
        (team.remember("Atlas", "budget", "5k", channel=SALES, held_from="soon"), "held_from"),
        (team.improve(fact.id, "supersede"), "either value or other"),
        (team.improve(fact.id, "merge", other=fact.id), "same fact"),
        (team.improve(fact.id, "polish"), "action"),
        (team.forget(fact.id, ""), "reason"),
        (team.recall(speaker=ANN), "channel"),
        (team.recall(limit=0), "limit"),
        (team.history("42"), "16 hexadecimal"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            await call
    with pytest.raises(NotFoundError, match="no channel"):
        await team.remember("Atlas", "budget", "5k", channel="slack:typo")


async def test_strangers_who_each_mention_a_version_change_nothing(team):
    texts = ["I think the kernel on that box was 2.6.{}, not sure", "with kernel 2.6.{} the card hangs at boot"]
    mentions = [said(SALES, f"slack:u{n}", texts[n % 2].format(n + 10), on(f"03-{n + 1:02}")) for n in range(12)]
    await team.ingest(mentions)

    context = await team.context(channel=GENERAL, speaker=ANN, text="which kernel?")
    assert (len(context.items) > 6, any(item.superseded for item in context.items)) == (True, False)


async def test_a_bare_retraction_the_next_morning_takes_back_the_authors_last_word(team):
    await team.ingest([OLD_BUDGET, NEW_BUDGET, said(LEGAL, BOB, "Sorry, scratch that.", on("06-11"))])

    assert (await only(team, "Acme")).value == "500k"
