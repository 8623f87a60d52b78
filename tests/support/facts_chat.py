"""One small team, for the tests of facts."""

from tests.support.chat import room, said, workspace

ANN, BOB, CAT = "slack:ann", "slack:bob", "slack:cat"
SALES, LEGAL, GENERAL = "slack:sales", "slack:legal", "slack:general"
ANN_DM, BOB_DM = "slack:dm-ann", "slack:dm-bob"
TEAM = [*workspace([ANN, BOB, CAT], SALES, LEGAL, GENERAL), room(ANN_DM, ANN), room(BOB_DM, BOB)]
AS_ANN, AS_BOB = {"channel": ANN_DM, "speaker": ANN}, {"channel": BOB_DM, "speaker": BOB}


def on(day):
    return f"2026-{day}T10:00:00+00:00"


OLD_BUDGET = said(SALES, ANN, "The Acme budget is 500k.", on("03-05"), id="old")
NEW_BUDGET = said(LEGAL, BOB, "Acme budget is now 300k.", on("06-10"), id="new")


def values(facts):
    return [fact.value for fact in facts]


async def only(memory, subject, **more):
    [fact] = await memory.recall(subject=subject, **more)
    return fact


def live(context):
    return " | ".join(item.text for item in context.items if not item.superseded)


def outdated(context):
    return " | ".join(item.text for item in context.items if item.superseded)
