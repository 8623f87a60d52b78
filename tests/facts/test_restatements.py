"""Changes in wording that no reader names, as a context shows them."""

from tests.support.chat import ask, at, said, workspace
from tests.support.facts_chat import ANN, ANN_DM, BOB, GENERAL, SALES, live, outdated, values

# Each row is a conversation of one message a day. Ann speaks unless a message begins with "Bob: ".
REPLACED = """
    site induction is at 7:30 | Bob: induction's 8 from now on
    baguettes bake for 22 min | Bob: baguettes are down to 18 min
    cement delivery is Tuesday | cement's coming Thursday
    the bus leaves school at 8:15 | Bob: bus leaves at 7:50 instead of 8:15
    standup is at 9:15 | Bob: standup clashes with the school run, moved to 10
    the broadband is with Zen | Bob: we moved the broadband to Hyperoptic
    工地早会7点半 | Bob: 天冷了，早会往后都8点
    小工一天220 | Bob: 小工涨到260了
    店里宽带是电信的 | Bob: 宽带换成联通了
"""
STANDING = """
    The Acme budget is 500k | the budget is now 300k
    The Acme marketing budget is 50k | the Acme budget is now 300k
    rent on unit 4B is $1,450 | deposit on unit 4B is now $2,000
    hay delivery is Friday | straw delivery is Monday | delivery moved to Tuesday
    oven 1 runs at 220 | oven 2 is now at 180
    the hike is 12km | the hike in June was 21km
    build 414 passed | build 425 passed
    my locker is 42 | Bob: locker is 17 now
    site induction is at 7:30 | Bob: induction's 8
    site induction is at 7:30 | has induction moved to 8?
    site induction is at 7:30 | induction's 8 now | sorry, induction is still 7:30
    site induction is at 7:30 | induction's 8 now | scratch that
    大宝游泳课4点 | 二宝游泳课改到5点了
    年会预算40万 | 年会预算已经用了12万
    烤箱是三麦的 | 烤箱换滤网了
"""


async def contexts(memory, listing):
    """Each row happens in a team of its own, and is then asked about in its own words."""
    rows, events = [line.strip().split(" | ") for line in listing.strip().splitlines()], []
    for n, row in enumerate(rows):
        events += workspace([ANN, BOB, f"slack:only{n}"], f"slack:room{n}", team=f"slack:T{n}")
        for day, text in enumerate(row):
            author = BOB if text.startswith("Bob: ") else ANN
            events.append(said(f"slack:room{n}", author, text.removeprefix("Bob: "), at(days=day)))
    await memory.ingest(events)
    return [(row, await ask(memory, f"slack:room{n}", ANN, row[0], at=at(days=4))) for n, row in enumerate(rows)]


async def test_a_restated_value_is_marked_and_the_later_one_shown(memory):
    for (old, new), context in await contexts(memory, REPLACED):
        assert (outdated(context), live(context)) == (old, new.removeprefix("Bob: "))


async def test_another_matter_a_doubt_or_a_slip_marks_nothing(memory):
    for row, context in await contexts(memory, STANDING):
        assert row[0] in live(context), row


async def test_only_the_very_next_message_may_leave_out_the_subject(team):
    talk = ["standup is at 9:15", "actually make that 10", "lunch is at 12:30", "I have a call", "moved to 2pm"]
    await team.ingest([said(SALES, ANN, text, at(minutes=n)) for n, text in enumerate(talk)])

    assert outdated(await ask(team, SALES, BOB, "when are standup and lunch?", at=at(minutes=9))) == talk[0]


async def test_a_restatement_counts_only_where_it_is_seen_meant_and_in_force(team):
    await team.ingest(
        [
            said(SALES, ANN, "site induction is at 7:30"),
            said(ANN_DM, ANN, "induction's 8 now", at(days=1)),
            said(SALES, BOB, "Let's role-play.", at(days=2)),
            said(SALES, BOB, "induction's 9 now", at(days=2, minutes=1)),
            said(SALES, ANN, "induction's 10 from next month", at(days=3)),
        ]
    )

    assert outdated(await ask(team, GENERAL, BOB, "when is induction?", at=at(days=4))) == ""
    assert "7:30" in outdated(await ask(team, ANN_DM, ANN, "when is induction?", at=at(days=4)))


async def test_people_update_themselves_and_dispute_each_other(team):
    told = [(ANN, "The Acme budget is 500k"), (ANN, "The Acme budget is 400k"), (BOB, "The Acme budget is 300k")]
    await team.ingest([said(SALES, author, text, at(days=n)) for n, (author, text) in enumerate(told)])

    facts = await team.recall(subject="Acme")
    assert (set(values(facts)), {fact.status for fact in facts}) == ({"400k", "300k"}, {"disputed"})
