import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute import Client, ForbiddenError, InvalidInputError, NotFoundError
from memroute.audience.scope_limits import covers
from memroute.server.app import create_app
from tests.support.chat import at, room, said
from tests.support.command_line import run, run_json, write_events

ANN, BOB = "web:ann", "web:bob"
DESK, NOTES, PRIVATE = "web:acme-desk", "web:acme-notes", "slack:private"
QUESTION = "What is the Project Quillon budget, and where is its key?"
HERE = {"channel": DESK, "speaker": ANN}
HISTORY = [
    *(room(channel, ANN) for channel in (DESK, NOTES, PRIVATE)),
    {"type": "link", "identities": [ANN, "slack:zebrafish"]},
    said(NOTES, ANN, "The Project Quillon budget is 300k", id="note"),
    said(PRIVATE, ANN, "The key for Project Quillon is under the zebrafish tank", at(1), id="key"),
    said(PRIVATE, ANN, "The Project Quillon budget is now 777k", at(2), id="budget"),
]


@pytest.fixture
async def connect(memory):
    await memory.ingest(HISTORY)
    transport, names = httpx.ASGITransport(create_app(memory)), iter("abcdef")

    async def connect(**limits):
        return Client(
            "http://test", (await memory.create_token(next(names), "bot", **limits)).token, transport=transport
        )

    return connect


async def everything_read(bot, **here):
    """Each way in which a bot can read."""
    facts = await bot.recall(subject="Project Quillon", **here)
    return repr(
        [
            (await bot.context(text=QUESTION, **here)).text,
            (await bot.context(text="where were we?", **here)).text,
            await bot.search("Project Quillon key", **here),
            await bot.originals(
                [{"channel": PRIVATE, "id": "key"}, {"channel": NOTES, "id": "note"}], around=3, **here
            ),
            facts,
            await bot.recall(QUESTION, **here),
            [await bot.history(fact.id, **here) for fact in facts],
            await bot.card("Project Quillon", **here),
            await bot.card(**here),
            await bot.graph("Project Quillon", **here),
            await bot.conflicts(**here),
            await bot.known_entities(**here),
            await bot.list_messages(**here),
            await bot.conversations(**here),
            await bot.catch_up(since=at(), **here),
        ]
    )


@pytest.mark.parametrize("channels", [[DESK, NOTES], ["web:acme-*"]])
async def test_a_limited_token_draws_on_its_own_channels_alone(connect, channels):
    limited = await everything_read(await connect(channels=channels), **HERE)
    unlimited = await everything_read(await connect(), **HERE)

    assert "300k" in limited
    for outside in ("zebrafish", "777k", PRIVATE):
        assert (outside in unlimited, outside in limited) == (True, False)


async def test_a_bound_token_draws_on_what_its_audience_may_see_unless_it_is_limited_too(connect):
    assert "zebrafish" in await everything_read(await connect(**HERE), **HERE)
    assert "zebrafish" not in await everything_read(await connect(channels=[DESK], **HERE), **HERE)


async def test_an_explanation_tells_the_operator_that_the_token_withheld_it(connect, memory):
    context = await (await connect(channels=[DESK, NOTES])).context(text=QUESTION, **HERE)

    assert [(w.channel, w.rule) for w in (await memory.explain(context.decision)).withheld] == [
        (PRIVATE, "token-limit")
    ]


@pytest.mark.parametrize(
    ("limits", "elsewhere"),
    [
        ({"channels": ["web:acme-*"]}, {"channel": PRIVATE, "speaker": ANN}),
        ({"channels": [DESK]}, {"channel": f"{DESK}2", "speaker": ANN}),
        (HERE, {"channel": NOTES, "speaker": ANN}),
        (HERE, {"channel": DESK, "speaker": BOB}),
    ],
)
async def test_no_call_acts_outside_the_limits(connect, memory, limits, elsewhere):
    bot, [fact] = await connect(**limits), await memory.recall(subject="Project Quillon", attribute="budget")
    calls = [
        lambda **at: bot.search("key", **at),
        lambda **at: bot.who_knows("key", **at),
        *(
            getattr(bot, name)
            for name in ("list_messages", "conversations", "catch_up", "open_questions", "commitments")
        ),
        lambda **at: bot.recall(**at),
        lambda **at: bot.history(fact.id, **at),
        lambda **at: bot.card("Project Quillon", **at),
        lambda **at: bot.graph("Project Quillon", **at),
        lambda **at: bot.conflicts(**at),
        lambda **at: bot.known_entities(**at),
        lambda **at: bot.improve(fact.id, "retract", **at),
        lambda **at: bot.forget(fact.id, "why not", **at),
        lambda **at: bot.pin(fact.id, **at),
    ]
    for call in calls:
        for standpoint in (elsewhere, {"channel": DESK}, {}):
            with pytest.raises(ForbiddenError):
                await call(**standpoint)
    for call in [
        lambda: bot.context(text="", **elsewhere),
        lambda: bot.originals([], **elsewhere),
        lambda: bot.remember("Quillon", "owner", "Eve", **elsewhere),
        lambda: bot.ingest([said(elsewhere["channel"], elsewhere["speaker"], "hello")]),
        bot.status,
        bot.notices,
        lambda: bot.subscribe(DESK),
    ]:
        with pytest.raises(ForbiddenError):
            await call()


async def test_a_fact_outside_the_limits_is_as_if_it_did_not_exist(connect, memory):
    bot, [fact] = await connect(channels=[DESK]), await memory.recall(subject="Project Quillon", attribute="budget")

    for call in (bot.history(fact.id, **HERE), bot.forget(fact.id, "why not", **HERE), bot.pin(fact.id, **HERE)):
        with pytest.raises(NotFoundError):
            await call


OUTSIDE_OR_WIDENING = [
    {"type": "edit", "channel": PRIVATE, "id": "key", "text": "moved"},
    {"type": "delete", "channel": PRIVATE, "id": "key"},
    said(PRIVATE, "web:bot", "hello", role="assistant"),
    room(DESK, BOB),
    {"type": "team", "team": "web:acme-team", "members": [ANN]},
    {"type": "join", "channel": DESK, "person": BOB},
    {"type": "leave", "channel": DESK, "person": ANN},
    {"type": "migrate", "channel": DESK, "to": PRIVATE},
    {"type": "migrate", "channel": PRIVATE, "to": DESK},
    {"type": "link", "identities": [ANN, BOB]},
    {"type": "unlink", "identity": ANN},
    *({"type": kind, "source": PRIVATE, "target": DESK} for kind in ("share", "unshare")),
    *({"type": kind, "channel": DESK, "team": "slack:T"} for kind in ("trust", "untrust")),
    *({"type": kind, "name": "Quillon"} for kind in ("entity", "unentity")),
    *({"type": kind, "channel": DESK, "id": "1", "into": "2"} for kind in ("move", "merge")),
    *({"type": kind, "channel": DESK} for kind in ("subscribe", "unsubscribe")),
    {"type": "ruling", "action": "pin", "channel": DESK, "id": "1", "fact": "0" * 16},
]


@pytest.mark.parametrize("limits", [{"channels": ["web:*"]}, HERE], ids=["limited", "bound"])
async def test_a_limited_token_sends_only_chat_of_its_own_channels(connect, memory, limits):
    bot, own = await connect(**limits), [said(DESK, ANN, "hello"), said(DESK, "web:bot", "hi", role="assistant")]

    for event in OUTSIDE_OR_WIDENING:
        with pytest.raises(ForbiddenError, match=r"^events\[2\]"):
            await bot.ingest([*own, event])
    assert (await memory.messages(DESK)).messages == []
    assert (await bot.ingest(own)).accepted == 2


async def test_only_a_token_that_speaks_for_everyone_in_a_channel_edits_there(connect):
    edit = {"type": "edit", "channel": NOTES, "id": "note", "text": "never mind"}

    with pytest.raises(ForbiddenError):
        await (await connect(channel=NOTES, speaker=BOB)).ingest([edit])
    assert (await (await connect(channels=[NOTES])).ingest([edit])).accepted == 1


async def test_a_channel_that_changed_its_id_keeps_its_history(connect, memory):
    await memory.ingest([{"type": "migrate", "channel": NOTES, "to": "web:new"}, room("web:new", ANN)])
    bot = await connect(channels=["web:new"])

    assert "300k" in (await bot.context(channel="web:new", speaker=ANN, text=QUESTION)).text


@pytest.mark.parametrize(
    ("role", "limits", "cause"),
    [
        ("auditor", {"channels": [DESK]}, "only a bot's"),
        ("operator", HERE, "only a bot's"),
        ("bot", {"channels": []}, "channels"),
        ("bot", {"channels": DESK}, "channels"),
        ("bot", {"channels": ["*"]}, "platform:id"),
        ("bot", {"channels": ["web:*-desk"]}, "should come last"),
        ("bot", {"channel": DESK}, "both or neither"),
        ("bot", {"channels": [NOTES], **HERE}, "among"),
    ],
)
async def test_limits_that_would_not_hold_are_refused(memory, role, limits, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await memory.create_token("agent", role, **limits)
    assert await memory.tokens() == []


def test_the_command_takes_names_and_lists_the_limits(data, tmp_path):
    run_json("import", write_events(tmp_path / "e.jsonl", [*HISTORY, room(DESK, ANN, name="desk")]), "--data", data)
    limits = ("--only", "desk", "--only", "crm:*", "--channel", "desk", "--speaker", "Ann")
    made = run_json("token", "create", "agent", "--role", "bot", *limits, "--data", data)

    assert (made["channels"], made["channel"], made["speaker"]) == ([DESK, "crm:*"], DESK, ANN)
    assert f"{ANN} in {DESK}" in run("token", "list", "--data", data).out


@given(st.text("ab:?[.", min_size=1), st.text("ab:?[.*", min_size=1))
def test_only_a_last_star_is_special(start, rest):
    assert covers([f"{start}*"], start + rest)
    assert not covers([start], start + rest)
    assert covers([f"{start}*"], rest) == rest.startswith(start)
