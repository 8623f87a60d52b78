from datetime import datetime

import pytest

from tests.support.chat import ask, room, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    BOB,
    BOB_DM,
    CAT,
    GENERAL,
    LEGAL,
    NEW_BUDGET,
    OLD_BUDGET,
    SALES,
    live,
    on,
    only,
    outdated,
)

QUESTION = "What is the Acme budget?"


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize(
    ("texts", "question", "old", "new"),
    [
        (["The Acme budget is 500k.", "Acme budget is now 300k."], QUESTION, "500k", "300k"),
        (["华东项目预算50万", "华东项目预算改成30万了"], "华东项目预算是多少？", "50万", "30万"),
    ],
)
async def test_an_old_value_is_marked_now_and_plain_as_of_then(team, texts, question, old, new, is_cold):
    await team.ingest([{**OLD_BUDGET, "text": texts[0]}, {**NEW_BUDGET, "text": texts[1]}])
    if is_cold:
        await team.compact(before=datetime.fromisoformat(on("12-01")))

    now = await ask(team, GENERAL, CAT, question)
    assert (old in outdated(now), old in live(now), new in live(now)) == (True, False, True)
    assert "> Ann [superseded 2026-06-10]: " in now.text
    then = await ask(team, GENERAL, CAT, question, as_of=on("04-15"))
    assert (old in live(then), new in then.text) == (True, False)


async def test_an_old_value_never_appears_without_the_later_one(team):
    later = "After a very long and really rather painful meeting with finance, the Acme budget is now 300k."
    await team.ingest([OLD_BUDGET, {**NEW_BUDGET, "text": later}])

    contexts = [await ask(team, SALES, CAT, "", budget=budget) for budget in range(0, 120, 4)]
    assert all("300k" in context.text for context in contexts if "500k" in context.text)
    assert all(context.tokens <= 4 * n for n, context in enumerate(contexts))
    assert ("500k" in outdated(contexts[-1]), contexts[-1].loaded) == (True, [f"{LEGAL}#1"])


@pytest.mark.parametrize(
    "text",
    [
        "The Acme budget is 500k. The Acme launch is on May 9.",
        "The Acme budget is 500k, and the Acme launch is on May 9.",
    ],
)
async def test_only_the_outdated_part_of_a_message_is_marked(team, text):
    await team.ingest([{**OLD_BUDGET, "text": text}, NEW_BUDGET])

    context = await ask(team, GENERAL, CAT, QUESTION)
    assert ("500k" in outdated(context), "May 9" in outdated(context), "May 9" in live(context)) == (True, False, True)


async def test_an_unsure_pair_shows_both_unmarked(team):
    await team.ingest([OLD_BUDGET, said(LEGAL, BOB, "The Acme budget is 420k.", on("04-01"))])

    for channel in (SALES, LEGAL):
        context = await ask(team, channel, CAT, "")
        assert ("500k" in live(context), "420k" in live(context)) == (True, True)


async def test_a_private_change_marks_nothing_for_others(team):
    await team.ingest([OLD_BUDGET, {**NEW_BUDGET, "channel": ANN_DM, "author": ANN}])

    assert "500k" in outdated(await ask(team, ANN_DM, ANN, QUESTION))
    for channel, speaker in [(BOB_DM, BOB), (GENERAL, ANN)]:
        context = await ask(team, channel, speaker, QUESTION)
        assert ("500k" in live(context), "300k" in context.model_dump_json()) == (True, False)


async def test_as_of_uses_what_was_told_later_and_a_retraction_undoes_it(team):
    texts = {"01-10": "I live in Shanghai.", "07-10": "I moved to Hangzhou last month."}
    await team.ingest([said(SALES, ANN, text, on(day)) for day, text in texts.items()])

    june = await ask(team, GENERAL, CAT, "Where does Ann live?", as_of=on("06-20"))
    assert ("Shanghai" in outdated(june), "Hangzhou" in live(june)) == (True, True)
    await team.ingest([said(SALES, ANN, "That move was wrong.", on("08-01"))])
    now = await ask(team, GENERAL, CAT, "Where does Ann live? Has she moved?")
    assert ("Shanghai" in live(now), "Hangzhou" in live(now), "[retracted 2026-08-01]" in now.text) == (
        True,
        False,
        True,
    )


async def test_the_bots_repeat_of_an_old_value_is_marked_too(team):
    await team.ingest([OLD_BUDGET])
    decision = (await ask(team, BOB_DM, BOB, QUESTION)).decision
    await team.ingest(
        [said(BOB_DM, "slack:bot", "It is 500k. Anything else?", on("04-01"), role="assistant", decision=decision)]
    )
    await team.ingest([NEW_BUDGET])

    context = await ask(team, BOB_DM, BOB, "")
    assert (outdated(context), live(context)) == ("It is 500k.", "Acme budget is now 300k. | Anything else?")


async def test_a_remembered_fact_is_an_item_with_a_source(team):
    await team.ingest([OLD_BUDGET])
    fact = await team.remember("Acme", "budget", "280k", channel=LEGAL)

    context = await ask(team, GENERAL, CAT, QUESTION)
    assert [(item.kind, item.superseded) for item in context.items] == [("message", True), ("fact", False)]
    assert (context.items[1].text, context.items[1].sources) == ("Acme budget: 280k", fact.sources)


async def test_a_forgotten_value_is_left_out_and_so_is_the_one_before_it(team):
    await team.ingest([OLD_BUDGET, {**NEW_BUDGET, "text": "Acme budget is now 300k. Lovely people, Acme."}])
    await team.forget((await only(team, "Acme")).id, "confidential")

    assert [item.text for item in (await ask(team, GENERAL, CAT, QUESTION)).items] == ["Lovely people, Acme."]


@pytest.mark.parametrize(("told", "asked"), [("I am allergic to peanuts.", "thanks!"), ("我对花生过敏", "晚饭吃啥")])
async def test_the_speakers_card_comes_along_and_loads_nothing(team, told, asked):
    await team.ingest([room("slack:food", ANN), said("slack:food", ANN, told, "2020-01-01T00:00:00Z", id="told")])

    context = await ask(team, ANN_DM, ANN, asked)
    assert [(item.kind, item.text, item.sources[0].id) for item in context.items] == [("card", told, "told")]
    assert context.loaded == []
    for channel, speaker in [(GENERAL, ANN), (BOB_DM, BOB)]:
        assert (await ask(team, channel, speaker, asked)).text == ""


async def test_the_card_keeps_its_small_share_of_a_full_page(team):
    allergies = [said(SALES, ANN, f"I am allergic to {food}.") for food in ("peanuts", "kiwi", "eggs", "soy", "milk")]
    chatter = [said(ANN_DM, ANN, f"Quillon note {n} about the rollout", on("05-01")) for n in range(40)]
    await team.ingest([*allergies, *chatter])

    kinds = [item.kind for item in (await ask(team, ANN_DM, ANN, "Quillon rollout?", budget=200)).items]
    assert (kinds.count("card"), len(kinds) > 10) == (1, True)


async def test_a_fact_that_answered_a_question_gains_salience(team):
    await team.ingest([OLD_BUDGET])
    [before] = await team.recall(archived=True)
    await team.explain((await ask(team, GENERAL, CAT, QUESTION)).decision)

    assert (await team.recall())[0].salience > before.salience


async def test_a_long_run_of_changes_leads_to_its_last_value(team):
    days = (f"{month:02}-{day:02}" for month in range(4, 9) for day in range(1, 21))
    changes = [said(LEGAL, BOB, f"Acme budget is now {401 + n}.5k.", on(day)) for n, day in enumerate(days)]
    await team.ingest([OLD_BUDGET, *changes])

    context = await ask(team, SALES, CAT, "")
    assert live(context) == "Acme budget is now 500.5k."
    assert "[superseded 2026-04-01]" in context.text
    assert (await only(team, "Acme")).value == "500.5k"
