"""Changes that the default reader must not guess at, and those that it must date rightly, as callers see them."""

import pytest

from memroute import clock
from tests.support.chat import ask, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    BOB,
    CAT,
    GENERAL,
    LEGAL,
    OLD_BUDGET,
    SALES,
    live,
    on,
    only,
    outdated,
    values,
)


async def tell(memory, *texts, channel=SALES, author=ANN):
    """One message a day, from November 20 on."""
    await memory.ingest([said(channel, author, text, on(f"11-{20 + n}"), id=str(n)) for n, text in enumerate(texts)])


async def test_text_that_is_not_meant_changes_nothing(team):
    code = "```\n# I live in Oslo\nport = 8080\n```"
    framed = ["Translate into French: I moved to Lyon last week", "Let's role-play. I moved to Tortuga"]
    await tell(team, "I live in Porto", *framed, code, "Hey @Bo Lund 2, please check the logs")

    assert [(fact.value, fact.status) for fact in await team.recall(archived=True)] == [("Porto", "current")]
    assert outdated(await ask(team, SALES, ANN, "where do I live?")) == ""


async def test_a_role_play_frames_messages_that_arrive_later(team):
    await team.ingest([said(ANN_DM, ANN, "Let's role-play.")])
    await team.ingest([said(ANN_DM, ANN, "I moved to Tortuga")])

    assert await team.recall(archived=True) == []


async def test_no_longer_ends_a_fact(team):
    held = ["I work at Initech", "I'm allergic to peanuts", "I'm vegan", "I live in Porto"]
    ended = [
        "I left Initech",
        "I'm no longer allergic to peanuts",
        "I'm not vegan anymore",
        "I no longer live in Porto",
    ]
    await tell(team, *held, *ended)

    card = await team.card(ANN)
    assert (card.facts, set(values(card.versions))) == ([], {"Initech", "peanuts", "vegan", "Porto"})
    assert (await ask(team, ANN_DM, ANN, "hello")).items == []
    context = await ask(team, GENERAL, BOB, "Does Ann work at Initech?")
    assert ("I work at Initech" in outdated(context), "I left Initech" in live(context)) == (True, True)


async def test_unrelated_news_marks_nothing(team):
    await team.ingest(
        [said(SALES, ANN, "我下周休假，青禾的事找周凯"), said(SALES, BOB, "iOS 审核被拒了，我明天重新提", on("03-03"))]
    )

    context = await ask(team, GENERAL, CAT, "青禾的事找谁？")
    assert ("周凯" in live(context), outdated(context)) == (True, "")


async def test_a_loose_change_reaches_the_context_and_the_old_value_is_not_called_current(team):
    await tell(team, "pricing page says $29/seat", "29 felt steep, going w/ 24")

    assert "going w/ 24" in live(await ask(team, GENERAL, CAT, "what do we charge per seat on the pricing page?"))
    assert [fact for fact in await team.recall("price per seat?") if fact.status == "current"] == []


@pytest.mark.parametrize(
    ("name", "stated", "loose"),
    [
        ("Quillon", "The Quillon price is $29/seat", "29 felt steep, going w/ 24"),
        ("Quillon", "Tom owns Quillon", "handing quillon over to the new guy next sprint"),
        ("青禾项目", "青禾项目预算是50万", "青禾那边预算砍了一半，只剩25万可用"),
    ],
)
async def test_a_fact_that_was_discussed_later_says_so_and_cites_it(team, name, stated, loose):
    await tell(team, stated, "lunch is here", loose)

    fact = await only(team, name)
    assert (fact.status, [each.text for each in fact.discussed_later]) == ("discussed_later", [loose])
    assert (await team.card(name)).facts[0].discussed_later == fact.discussed_later
    assert (await team.history(fact.id)).facts[0].status == "discussed_later"
    assert (await only(team, name, as_of=on("11-21"))).status == "current"


async def test_private_talk_of_a_fact_is_cited_only_to_those_who_may_see_it(team):
    await team.ingest([OLD_BUDGET, said(ANN_DM, ANN, "they want the Acme budget cut by 100k", on("04-01"))])

    assert (await only(team, "Acme", channel=ANN_DM, speaker=ANN)).status == "discussed_later"
    assert (await only(team, "Acme", channel=GENERAL, speaker=ANN)).status == "current"


async def test_a_change_that_its_author_takes_back_in_passing_marks_nothing(team):
    texts = ["Acme budget is now 300k.", "oops, that was Globex. Acme budget unchanged at 500k"]
    await team.ingest([OLD_BUDGET, *(said(LEGAL, BOB, text, on(f"04-0{n}")) for n, text in enumerate(texts, 1))])

    assert outdated(await ask(team, GENERAL, CAT, "What is the Acme budget?")) == ""


async def test_traditional_numerals_are_compared_by_their_value(team):
    await tell(team, "專案預算是50萬", "專案預算是500000")

    assert [len(fact.sources) for fact in await team.recall(archived=True)] == [2]


@pytest.mark.parametrize("opening", ["Starting December 1,", "From December 1"])
async def test_a_change_announced_ahead_holds_from_its_day(team, opening):
    await tell(team, "The Orion budget is 500k", f"{opening} the Orion budget is 300k")

    moments = ["2026-11-30T23:59:59Z", "2026-12-01T00:00:00Z", "2026-01-01T00:00:00Z"]
    assert [values(await team.recall(subject="Orion", as_of=each)) for each in moments] == [["500k"], ["300k"], []]
    then = await team.recall(subject="Orion", known_at=on("11-25"))
    assert {(fact.value, fact.status) for fact in then} == {("500k", "current"), ("300k", "upcoming")}


async def test_yesterday_is_the_day_before_the_message(team):
    await team.ingest([said(SALES, ANN, "Tom owns Equinox", on("10-01"))])
    await tell(team, "Sam took over Equinox yesterday")

    cards = [await team.card("Equinox", as_of=on(day)) for day in ("11-18", "11-19")]
    assert [values(card.facts) for card in cards] == [["Tom"], ["Sam"]]


async def test_one_projects_date_stays_off_anothers_card(team):
    await tell(team, "we're pushing the atlas launch to Feb 12", "Borealis slipped, new date is March 24")

    assert [(fact.value, fact.disputed_with) for fact in (await team.card("Atlas")).facts] == [("Feb 12", [])]


async def test_owners_and_dates_in_lower_case_or_as_a_label(team):
    owners = ["tom owns pylon", "sam owns pylon now", "Nimbus owner: Tom"]
    await tell(team, *owners, "pylon launch is feb 9", "pylon launch moved to feb 23")

    assert {(f.value, f.status) for f in (await team.card("pylon")).facts} == {
        ("sam", "current"),
        ("feb 23", "current"),
    }
    assert values((await team.card("Nimbus")).facts) == ["Tom"]


async def test_a_remembered_fact_gives_no_second_one_from_its_wording(team):
    await team.remember("Project Atlas", "budget", "40k", channel=SALES)
    await team.rebuild_facts()

    assert [(f.subject, f.attribute, f.value) for f in await team.recall()] == [("Project Atlas", "budget", "40k")]
    await team.ingest([said(SALES, BOB, "The Atlas budget is now 45k", clock.to_datetime(clock.now() + 1))])
    assert values(await team.recall()) == ["45k"]


async def test_a_fact_goes_as_soon_as_its_message_expires(team, monkeypatch):
    now = clock.now()
    await team.ingest([{**OLD_BUDGET, "expires_at": clock.to_datetime(now + clock.HOUR)}])
    assert values(await team.recall(subject="Acme")) == ["500k"]

    monkeypatch.setattr(clock, "now", lambda: now + 2 * clock.HOUR)
    assert await team.recall(subject="Acme") == []


async def test_the_speakers_card_says_that_a_fact_was_discussed_later_and_quotes_it(team):
    await tell(team, "I live in Porto", "I'm allergic to peanuts", "swapped Porto for a new flat by the sea")

    context = await ask(team, GENERAL, ANN, "hello")
    assert "[discussed later 2026-11-22]: I live in Porto" in context.text
    assert ("flat by the sea" in live(context), context.text.count("discussed later")) == (True, 1)
