"""The conversation is the unit of recall: its answers, how it ended, and what was said later on the same matter."""

import pytest

from memroute import Memory, Settings
from memroute.router import routing
from tests.support.chat import ask, at, room, said, workspace
from tests.support.fake_llm import FakeLlm, Raw

ANN, BOB, CY, DI = "slack:ann", "slack:bob", "slack:cy", "slack:di"
HELP, RANDOM, OPS, ASK = "slack:help", "slack:random", "slack:ops", "slack:ask"
TEAM = workspace([ANN, BOB, CY, DI], HELP, RANDOM, OPS, ASK)
THINGS = [
    "printer",
    "kettle",
    "lift",
    "projector",
    "badge reader",
    "coffee machine",
    "wiki",
    "calendar",
    "fridge",
    "fan",
]
STATES = ["is making a noise", "was fixed by the landlord", "needs a new cable", "looks fine today", "is slow again"]
PLACES = ["upstairs", "downstairs", "in the annex", "by the door", "in the kitchen", "at reception"]
CHATTER = [
    said(
        RANDOM, (ANN, CY, DI)[n % 3], f"The {THINGS[n % 10]} {PLACES[n // 50]} {STATES[n // 10 % 5]}.", at(days=n / 20)
    )
    for n in range(300)
]


def thread(id, *lines, channel=HELP):
    """Each line is (author, text, minutes from the start)."""
    (author, text, minutes), *replies = lines
    root = said(channel, author, text, at(minutes), id=id)
    return [root, *(said(channel, author, text, at(minutes), thread=id) for author, text, minutes in replies)]


async def answer(memory, history, text, **more):
    await memory.ingest([*TEAM, *CHATTER, *history])
    return await ask(memory, ASK, BOB, text, **{"at": at(days=20), "budget": 400} | more)


@pytest.mark.parametrize("replies", [20, 60])
async def test_a_long_thread_comes_with_how_it_ended(memory, replies):
    middle = [
        ((ANN, CY)[n % 2], f"Tried variant {n}, and the trace looks no different.", 2 + n) for n in range(replies)
    ]
    history = thread(
        "export",
        (ANN, "The invoice export times out for large accounts.", 0),
        *middle,
        (CY, "I will have a patch ready this week.", 90),
        (CY, "Shipped in 4.2, please try again.", 4 * 24 * 60),
    )
    context = await answer(memory, history, "The invoice export times out, is there a fix?")

    assert "Shipped in 4.2" in context.text
    assert sum(item.sources[0].channel == HELP for item in context.items) > 0.8 * len(context.items)
    shown = sum(item.sources[0].channel == HELP for item in context.items)
    assert shown == len(history) or f"({len(history) - shown} more repl" in context.text


async def test_a_very_long_thread_does_not_spoil_the_count_of_another(memory):
    def talk(id, opening, replies, start):
        lines = [((CY, ANN)[n % 2], f"Ran check {id}{n}, with the same result.", start + 1 + n) for n in range(replies)]
        return thread(id, (ANN, opening, start), *lines)

    long = talk("a", "Uploads to the archive fail with a timeout.", 1200, 0)
    short = talk("b", "Uploads to the archive fail on the quota.", 60, 2000)
    context = await answer(memory, long + short, "why do uploads to the archive fail?")

    shown = sum("quota" in item.text or "check b" in item.text for item in context.items)
    assert "(500+ more replies)" in context.text
    assert f"({len(short) - shown} more replies)" in context.text


async def test_two_threads_of_one_channel_are_printed_apart(memory):
    first = thread("a", (ANN, "Uploads to the archive fail with a timeout.", 0), (CY, "Split the file in two.", 2))
    second = thread("b", (DI, "Archive uploads fail on my quota.", 1), (CY, "raised it, works now", 3))
    context = await answer(memory, first + second, "why do uploads to the archive fail?")

    assert (
        "> Ann: Uploads to the archive fail with a timeout.\n> Cy: Split the file in two.\n\n"
        "> Di: Archive uploads fail on my quota.\n> Cy: raised it, works now"
    ) in context.text


async def test_a_day_is_written_again_where_threads_overlap(memory):
    first = thread("a", (ANN, "Who signs the Atlas contract?", 0), (CY, "Di signs for Atlas.", 24 * 60))
    second = thread("b", (DI, "Who hosts the Atlas contract party?", 5), (CY, "Ann hosts for Atlas.", 6))
    context = await answer(memory, first + second, "who does what for the Atlas contract?")

    assert [line for line in context.text.splitlines()[1:] if line[:1] != ">"] == [
        "2026-03-02 #help",
        "03-03",
        "",
        "03-02",
    ]


@pytest.mark.parametrize(
    ("first", "later", "question"),
    [
        ("iOS 审核被拒了，说截图不符合要求", "过了过了", "iOS 审核过了吗？"),
        ("The bank refused our overdraft application.", "they said yes after all", "did we get the overdraft?"),
    ],
)
async def test_the_same_persons_later_word_comes_along(memory, first, later, question):
    history = [said(OPS, CY, "hi", at(days=-2)), said(OPS, DI, "hello", at(days=-2))]
    history += [said(OPS, ANN, first), said(OPS, ANN, later, at(days=1))]

    assert later in (await answer(memory, history, question)).text


async def test_a_later_word_on_the_same_name_comes_from_another_channel(memory):
    history = [
        said(OPS, ANN, "The offsite venue is Harrowgate Lodge."),
        said(HELP, CY, "Harrowgate Lodge is flooded, so we go to Pinefold instead.", at(days=6)),
    ]

    assert "Pinefold" in (await answer(memory, history, "what is the venue for the offsite?")).text


@pytest.mark.parametrize("follow_up", ["and who fixed it?", "who fixed that", "when?"])
async def test_a_follow_up_stays_in_the_conversation_that_the_last_answer_used(memory, follow_up):
    history = thread(
        "login",
        (ANN, "why does the login page loop back to itself?", 0),
        (CY, "a stale cookie from the old domain", 5),
        (DI, "merged my patch on tuesday, all good now", 60),
    )
    question = "why did the login page loop?"
    first = await answer(memory, history, question, budget=45)
    reply = {"role": "assistant", "decision": first.decision}
    await memory.ingest(
        [said(ASK, BOB, question, at(days=20)), said(ASK, "slack:bot", "A cookie.", at(1, 20), **reply)]
    )
    context = await ask(memory, ASK, BOB, follow_up, at=at(2, days=20), budget=150)

    assert "merged my patch" not in first.text
    assert "merged my patch" in context.text
    assert (await memory.explain(context.decision)).trigger.reason == "it follows up on the last answer"


@pytest.mark.parametrize("minutes_apart", [1, 240])
@pytest.mark.parametrize("asked_in", [ASK, OPS])
async def test_repeats_fold_into_one_line_with_their_count(memory, minutes_apart, asked_in):
    alerts = [said(OPS, "slack:pager", "ALERT: checkout is down", at(n * minutes_apart)) for n in range(100)]
    cause = said(OPS, CY, "An expired certificate, renewed now.", at(99 * minutes_apart + 10))
    await memory.ingest([*TEAM, *CHATTER, *alerts, cause])
    context = await ask(memory, asked_in, BOB, "why was checkout down?", at=at(days=20))

    assert context.text.count("ALERT") == 1
    assert "> Pager [said 100 times]: ALERT: checkout is down" in context.text
    assert [item.repeats for item in context.items if "ALERT" in item.text] == [100]
    assert "expired certificate" in context.text


async def test_lines_that_differ_in_a_number_are_not_folded(memory):
    history = [said(OPS, "slack:pager", f"Disk usage on ledger is {n}%", at(n)) for n in (91, 93, 96)]
    context = await answer(memory, history, "what was the disk usage on ledger?")

    assert context.text.count("Disk usage") == 3


async def test_of_two_like_matches_the_one_where_the_speaker_talks_comes_first(memory):
    history = [
        said(channel, author, "The release train leaves at nine.") for channel, author in ((OPS, CY), (HELP, DI))
    ]
    await memory.ingest([*TEAM, *CHATTER, *history, said(OPS, BOB, "good morning", at(days=2))])
    await memory.ingest(
        [said(HELP, "slack:eve", "good morning", at(days=2)), *workspace([ANN, BOB, CY, DI, "slack:eve"])]
    )

    for speaker, channel in ((BOB, OPS), ("slack:eve", HELP)):
        context = await ask(memory, ASK, speaker, "when does the release train leave?", at=at(days=20))
        assert (await memory.explain(context.decision)).candidates[0].block.startswith(channel)


async def test_a_person_with_linked_identities_is_ranked_as_one_author(tmp_path):
    notes = ["My cousin is called Wei.", "My cousin works as a nurse.", "My boss cycles.", "Wei was born in May."]
    scores = []
    for authors in ([ANN] * 4, [ANN, BOB, CY, DI]):
        async with Memory(tmp_path / authors[-1][6:], Settings(embeddings={"enabled": False})) as memory:
            await memory.ingest([*TEAM, {"type": "link", "identities": [ANN, BOB, CY, DI]}])
            await memory.ingest(
                [said(OPS, authors[n], text, at(days=n), name="Ann", thread=f"t{n}") for n, text in enumerate(notes)]
            )
            context = await ask(memory, ASK, ANN, "when was my cousin born?", at=at(days=20))
            scores.append([candidate.score for candidate in (await memory.explain(context.decision)).candidates])

    assert scores[0]
    assert scores[0] == scores[1]


MILEAGE = [said(OPS, ANN, "If you use your own car it is 45p a mile.")]
DRIVING = "what did we say about reimbursement for driving?"


def with_llm(llm, **more):
    return Settings(llm={"url": llm.url, "model": "m", "extract_facts": False, **more})


async def test_a_weak_match_is_tried_once_more_in_the_llms_words(data):
    with FakeLlm("own car, pence a mile") as llm:
        async with Memory(data, with_llm(llm)) as memory:
            context = await answer(memory, MILEAGE, DRIVING)
            for text in ("how much is it a mile in my own car?", "thanks!", "write a haiku about rain"):
                await ask(memory, ASK, BOB, text)

            assert "45p" in context.text
            assert (await memory.explain(context.decision)).rewritten == "own car, pence a mile"
    assert [request.body["messages"][1]["content"] for request in llm.requests] == [DRIVING]


@pytest.mark.parametrize("reply", [None, Raw(500)])
async def test_an_llm_that_fails_costs_one_wait_and_is_named_in_the_explanation(data, monkeypatch, reply):
    monkeypatch.setattr(routing, "_REWRITE_TIMEOUT_SECONDS", 0.3)
    with FakeLlm(reply) as llm:
        async with Memory(data, with_llm(llm)) as memory:
            context = await answer(memory, MILEAGE, DRIVING)
            await ask(memory, ASK, BOB, DRIVING)

            assert "not rewritten" in (await memory.explain(context.decision)).faults[0]
    assert len(llm.requests) <= 1


async def test_rewriting_can_be_turned_off(data):
    with FakeLlm("own car") as llm:
        async with Memory(data, with_llm(llm, rewrite_questions=False)) as memory:
            await answer(memory, MILEAGE, DRIVING)
    assert not llm.requests


async def test_a_message_sent_twice_in_a_row_is_shown_once(memory):
    history = [said(OPS, ANN, "The Atlas demo is in the boardroom.", at(minutes)) for minutes in (0, 1)]
    context = await answer(memory, history, "where is the Atlas demo?")

    assert [item.repeats for item in context.items if "Atlas" in item.text] == [2]


async def test_a_long_talk_of_two_brings_neither_its_goodbye_nor_a_count_of_replies(memory):
    lines = [f"The {thing} {state}." for thing in THINGS for state in STATES[:2]]
    lines[2], lines[-1] = "I took up chess last month.", "Lovely talking, sleep tight and take care!"
    talk = [said("web:pair", (ANN, BOB)[n % 2], text, at(n)) for n, text in enumerate(lines)]
    await memory.ingest([room("web:pair", ANN, BOB), room("web:bob", BOB), *talk])
    context = await ask(memory, "web:bob", BOB, "when did Ann take up chess?", at=at(days=20), budget=60)

    assert "chess" in context.text
    assert "sleep tight" not in context.text
    assert "more repl" not in context.text


async def test_a_name_that_is_all_over_the_history_does_not_end_a_follow_up(memory):
    notes = [
        said(OPS, (ANN, CY, DI)[n % 3], f"We run Debian on host {n}.", at(days=n / 20), id=f"h{n}", thread=f"h{n}")
        for n in range(220)
    ]
    history = thread(
        "scanner",
        (ANN, "why does the barcode scanner drop every second digit?", 0),
        (CY, "a bug in the old driver", 5),
        (DI, "it was fine under bullseye", 60),
    )
    question = "why did the barcode scanner drop digits?"
    first = await answer(memory, [*notes, *history], question, budget=45)
    reply = {"role": "assistant", "decision": first.decision}
    await memory.ingest(
        [said(ASK, BOB, question, at(days=20)), said(ASK, "slack:bot", "A driver bug.", at(1, 20), **reply)]
    )
    followed = await ask(memory, ASK, BOB, "which Debian release worked with it?", at=at(2, days=20), budget=150)
    changed = await ask(memory, ASK, BOB, "and Debian?", at=at(2, days=20), budget=150)

    assert "bullseye" in followed.text
    assert "We run Debian" in changed.text and "bullseye" not in changed.text


@pytest.mark.parametrize(("theirs", "budget"), [("no wifi since the upgrade", 45), ("no wireless any more", 400)])
async def test_a_question_about_a_person_gets_the_conversation_that_they_were_in(memory, theirs, budget):
    others = [
        line
        for n, place in enumerate(PLACES)
        for line in thread(
            f"wifi{n}",
            (ANN, f"my wifi problem is back, the connection {place} keeps dropping", 300 * n + 300),
            (CY, "restart the access point", 300 * n + 302),
        )
    ]
    own = thread("own", ("slack:marek", theirs, 0), (DI, "install the broadcom firmware", 3))
    await memory.ingest(workspace([ANN, BOB, CY, DI, "slack:marek"], HELP))
    context = await answer(memory, [*own, *others], "what was Marek's wifi problem?", budget=budget)

    assert theirs in context.text
