import asyncio
import json
from urllib.parse import quote

import httpx
import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from memroute.server.proxy.formats import ChatAnswer
from tests.support.chat import ask, everything_in, room, said
from tests.support.command_line import run_json
from tests.support.fake_upstream import Upstream, whole
from tests.support.live import fail_writing, serving, until

ANN, DM, NOTES, BOBS = "web:ann", "web:dm", "web:notes", "web:bobs"
KEY, QUESTION = "the-upstreams-key", "When does Project Quillon ship?"
OPERATOR = "the-operators-token"
HERE = {"X-Memroute-Channel": DM, "X-Memroute-Speaker": ANN}
CALL = {"id": "call_1", "type": "function", "function": {"name": "calendar", "arguments": '{"day": 9}'}}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def event(delta=None, finish_reason=None, index=0, **fields):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish_reason}]
    return f"data: {json.dumps({'id': 'c', 'choices': choices, **fields}, ensure_ascii=False)}\n\n".encode()


ENDING = [event({}, "stop"), event(usage={"total_tokens": 3}), b"data: [DONE]\n\n"]


@pytest.fixture
async def upstream():
    async with Upstream() as fake:
        yield fake


def proxying(data, upstream):
    llm = {"url": f"{upstream.url}/v1", "model": "m", "key": KEY, "extract_facts": False, "rewrite_questions": False}
    return serving(data, token=OPERATOR, llm=llm)


@pytest.fixture
async def live(data, upstream):
    async with proxying(data, upstream) as live:
        await live.memory.ingest([room(DM, ANN), room(NOTES, ANN), room(BOBS, "web:bob")])
        await live.memory.ingest([said(NOTES, ANN, "Project Quillon ships on May 9", id="note")])
        await live.memory.ingest([said(BOBS, "web:bob", "Project Quillon ships with a zebrafish")])
        yield live


@pytest.fixture
async def bot(live):
    token = (await live.memory.create_token("bot", "bot")).token
    async with openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=token, default_headers=HERE, max_retries=0) as bot:
        yield bot


async def chat(bot, *messages, **options):
    return await bot.chat.completions.create(model="big", messages=list(messages), **options)


async def recorded_in(live):
    """As the client's next call finds it."""
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {OPERATOR}"}) as api:
        return (await api.get(f"{live.url}/v1/messages", params={"channel": DM})).json()["messages"]


async def texts(live):
    return [message["text"] for message in await recorded_in(live)]


async def test_a_bot_gets_the_memory_that_its_audience_may_see_and_only_what_was_said_is_recorded(bot, live, upstream):
    system = {"role": "developer", "content": "Be brief"}
    reply = await chat(bot, system, user(QUESTION, name="Ann"))
    [first, turn] = upstream.bodies[0]["messages"]

    assert (first, reply.choices[0].message.content) == (system, "Noted")
    assert ("May 9" in turn["content"], "zebrafish" in turn["content"]) == (True, False)
    assert turn["content"].endswith(f"\n{QUESTION}")
    assert [(m["role"], m["name"], m["text"]) for m in await recorded_in(live)] == [
        ("user", "Ann", QUESTION),
        ("assistant", "Assistant", "Noted"),
    ]


async def test_the_reply_names_its_decision_so_that_an_erasure_reaches_it(bot, live):
    raw = await bot.chat.completions.with_raw_response.create(model="big", messages=[user(QUESTION)])

    assert (await live.memory.explain(raw.headers["x-memroute-decision"])).loaded == [f"{NOTES}#1"]
    assert await texts(live) == [QUESTION, "Noted"]
    await live.memory.erase(channel=NOTES)
    assert await texts(live) == [QUESTION]


@pytest.mark.parametrize("shareable", [False, True])
async def test_a_grant_carries_a_reply_only_if_the_client_vouches_for_its_own_prompts(bot, live, upstream, shareable):
    upstream.script = [whole("Project Quillon has the discount code narwhal")]
    headers = {"X-Memroute-Shareable": "true"} if shareable else {}
    await chat(bot, {"role": "system", "content": "The code is narwhal"}, user(QUESTION), extra_headers=headers)
    await live.memory.ingest([{"type": "share", "source": source, "target": BOBS} for source in (DM, NOTES)])
    await texts(live)

    assert "narwhal" in (await ask(live.memory, NOTES, ANN, "Project Quillon's discount code?")).text
    assert (
        "narwhal" in (await ask(live.memory, BOBS, "web:bob", "Project Quillon's discount code?")).text
    ) == shareable


async def test_a_reply_is_durable_when_it_is_sent_and_the_next_call_sees_it(bot, live, upstream, monkeypatch):
    monkeypatch.setattr("memroute.server.proxy.recording._HEAD_START_SECONDS", 1)
    upstream.script = [whole("Quillon needs a narwhal")]
    await chat(bot, user(QUESTION))
    assert (await live.memory.status()).pending == 1

    await chat(bot, user("And what does Quillon need?"))
    assert "narwhal" in upstream.bodies[1]["messages"][0]["content"]


async def test_the_last_reply_is_applied_before_the_server_stops(data, upstream, monkeypatch):
    monkeypatch.setattr("memroute.server.proxy.recording._HEAD_START_SECONDS", 0.5)
    async with (
        proxying(data, upstream) as live,
        openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=OPERATOR, default_headers=HERE) as bot,
    ):
        await chat(bot, user("bye"))

    assert (await asyncio.to_thread(run_json, "status", "--data", data))["messages"] == 2


async def test_unknown_fields_pass_both_ways_and_credentials_do_not(bot, upstream, data):
    upstream.script = [whole("Noted")]
    upstream.script[0].set_cookie("session", "of-another-caller")
    extra = {"vendor": {"seed": 2**70, "top": 0.1, "名": None}}
    reply = await chat(bot, user("hi", cache_control={}), extra_body={**extra, "memroute": {"budget": 0}})
    await chat(bot, user("again"), extra_headers={"Cookie": "mine=1"})

    assert upstream.bodies[0] == {"model": "big", "messages": [user("hi", cache_control={})], **extra}
    assert (reply.vendor, reply._request_id) == ({"cost": 1}, "r1")
    assert upstream.headers[1]["Authorization"] == f"Bearer {KEY}"
    assert not [name for name in upstream.headers[1] if name.lower().startswith(("cookie", "x-memroute"))]
    assert [model.id async for model in bot.models.list()] == ["big"]
    assert KEY.encode() not in everything_in(data)


async def test_the_llm_is_reached_through_the_environments_http_proxy(bot, upstream, monkeypatch):
    async with Upstream() as gateway:
        monkeypatch.setenv("http_proxy", gateway.url)
        monkeypatch.setenv("no_proxy", "")
        await chat(bot, user("hi"))

    assert (len(gateway.bodies), upstream.bodies) == (1, [])


async def test_a_history_that_is_sent_again_is_recorded_once_and_a_second_yes_is_a_new_turn(bot, live):
    history = []
    for text in ("你好", "yes", "yes"):
        history.append(user(text))
        history.append((await chat(bot, *history)).choices[0].message)

    assert await texts(live) == ["你好", "Noted", "yes", "Noted", "yes", "Noted"]


async def test_a_bot_without_history_can_say_a_thing_again_later(bot, live):
    for text in ("Friday", "Monday", "Friday"):
        await chat(bot, user(text))

    assert (await texts(live))[::2] == ["Friday", "Monday", "Friday"]


async def test_retries_record_nothing_twice(bot, live, upstream):
    upstream.script = [web.Response(status=status, headers={"retry-after-ms": "1"}) for status in (500, 429)]
    history = [user("earlier"), assistant("Fine"), user("one"), user("two")]
    await chat(bot.with_options(max_retries=2), *history)
    await asyncio.gather(chat(bot, user("at once")), chat(bot, user("at once"), stream=False))
    await chat(bot, user("at once"))  # as when the answer was lost on its way

    assert len(upstream.bodies) == 6
    assert await texts(live) == ["one", "two", "Noted", "at once", "Noted"]


async def test_a_turn_that_got_no_answer_is_not_recorded_again_with_the_next(bot, live, upstream):
    upstream.script = [web.Response(status=500)]
    with pytest.raises(openai.InternalServerError):
        await chat(bot, user("one"))
    await chat(bot, user("one"), user("two"))

    assert await texts(live) == ["one", "two", "Noted"]


async def test_other_peoples_turns_are_not_taken_for_the_speakers(bot, live):
    await chat(bot, user("I am allergic to nuts", name="Bob"), user("lunch?", name="Ann"))

    assert await texts(live) == ["lunch?", "Noted"]


async def test_the_bots_own_id_lets_it_delete_a_turn_for_good(bot, live):
    options = {"extra_headers": {"X-Memroute-Id": "42", "X-Memroute-Name": quote("张三")}}
    await chat(bot, user("secret"), **options)
    assert ("42", "张三") in [(m["id"], m["name"]) for m in await recorded_in(live)]

    await live.memory.ingest([{"type": "delete", "channel": DM, "id": "42"}])
    await chat(bot, user("secret"), **options)
    assert "secret" not in await texts(live)


async def test_tool_calls_stay_beside_their_results(bot, live, upstream):
    upstream.script = [whole(None, tool_calls=[CALL])]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    turn = user([{"type": "text", "text": QUESTION}, picture])
    called = (await chat(bot, turn)).choices[0].message
    rest = [assistant(None, tool_calls=[CALL]), {"role": "tool", "tool_call_id": "call_1", "content": "free"}]
    await chat(bot, turn, *rest)
    [sent, *after] = upstream.bodies[1]["messages"]

    assert called.tool_calls[0].model_dump() == CALL
    assert (after, sent["content"][1:]) == (rest, turn["content"])
    assert "May 9" in sent["content"][0]["text"]
    assert await texts(live) == [QUESTION, "Noted"]


async def test_a_tools_image_in_a_user_turn_is_not_the_speakers_words(bot, live, upstream):
    upstream.script = [whole(None, tool_calls=[CALL])]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    handed_back = user([{"type": "text", "text": "This is file 1c8566:"}, picture])
    result = {"role": "tool", "tool_call_id": "call_1", "content": "See file 1c8566"}
    history = [user(QUESTION), assistant(None, tool_calls=[CALL]), result, handed_back, handed_back]
    await chat(bot, history[0])
    await chat(bot, *history)
    await chat(bot, *history, assistant("Noted"), user([{"type": "text", "text": "My own photo"}, picture]))

    assert "May 9" in json.dumps(upstream.bodies[1])
    assert await texts(live) == [QUESTION, "Noted", "My own photo", "Noted"]


async def test_reasoning_is_relayed_but_not_recorded(bot, live, upstream):
    pieces = ["<thi", "nk>The prompt allows 30%.</th", "ink>\n\nI can ", "offer 10%."]
    upstream.script = [whole("".join(pieces)), [*(event({"content": piece}) for piece in pieces), *ENDING]]
    first = (await chat(bot, user("More?"))).choices[0].message
    _ = [chunk async for chunk in await chat(bot, user("More?"), first, user("More?"), stream=True)]

    assert first.content == "".join(pieces)
    assert await texts(live) == ["More?", "I can offer 10%."] * 2


async def test_a_stream_is_relayed_as_it_comes_byte_for_byte(bot, live, upstream):
    go_on, second = asyncio.Event(), event({"content": "月9日\u2028"})
    rest = [
        b": busy\n\n",
        event({"content": "no"}, index=1),
        second[:-30],
        second[-30:],
        event({"tool_calls": [CALL]}),
        *ENDING,
    ]
    upstream.script = [[event({"content": "5"}), go_on, *rest]]
    received = b""
    create = bot.chat.completions.with_streaming_response.create
    async with create(model="big", messages=[user(QUESTION)], stream=True) as reply:
        async for chunk in reply.iter_bytes():
            received += chunk
            go_on.set()

    assert received == b"".join([event({"content": "5"}), *rest])
    assert await texts(live) == [QUESTION, "5月9日\u2028"]


async def test_a_streamed_answer_is_recorded_before_its_last_chunk_arrives(bot, live, upstream):
    upstream.script = [[event({"content": "Soon"}), event({}, "stop"), asyncio.Event()]]
    async with await chat(bot, user(QUESTION), stream=True) as stream:
        await anext(chunk async for chunk in stream if chunk.choices[0].finish_reason)
        assert await texts(live) == [QUESTION, "Soon"]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ([b'data: {"error": {"message": "overloaded"}}\n\n', *ENDING], "overloaded"),
        (["break off"], "LLM endpoint failed"),
    ],
)
async def test_a_stream_that_fails_raises_in_the_client_and_is_not_recorded(bot, live, upstream, failure, cause):
    upstream.script = [[event({"content": "Half"}), *failure]]
    with pytest.raises(openai.APIError, match=cause):
        _ = [chunk async for chunk in await chat(bot, user(QUESTION), stream=True)]

    assert await texts(live) == [QUESTION]


@pytest.mark.parametrize("begun", [[], [event({"content": "Half"})]], ids=["waiting", "streaming"])
async def test_the_upstream_is_let_go_when_the_client_leaves(bot, live, upstream, begun):
    async def listen():
        return [chunk async for chunk in await chat(bot, user(QUESTION), stream=True)]

    upstream.script = [[*begun, asyncio.Event()]]
    listening = asyncio.create_task(listen())
    await until(lambda: upstream.bodies)
    await until(lambda: texts(live))
    listening.cancel()

    await until(lambda: upstream.abandoned)
    assert await texts(live) == [QUESTION]


async def test_an_error_keeps_its_status_headers_and_body_but_not_the_servers_key(bot, upstream):
    error = {"message": f"slow down, {KEY}", "code": "rate_limit_exceeded"}
    upstream.script = [web.json_response({"error": error}, status=429, headers={"Retry-After": "7"})]
    with pytest.raises(openai.RateLimitError) as raised:
        await chat(bot, user("hi"), stream=True)

    assert raised.value.body == error | {"message": "slow down, [the server's key]"}
    assert raised.value.response.headers["Retry-After"] == "7"


@pytest.mark.parametrize("reply", [["break off"], web.Response(status=307, headers={"Location": "/v1/other"})])
async def test_an_upstream_that_gives_no_answer_is_a_bad_gateway(bot, upstream, reply):
    upstream.script = [reply]
    with pytest.raises(openai.InternalServerError) as raised:
        await chat(bot, user("hi"))

    assert raised.value.status_code == 502


@pytest.mark.parametrize("lost", ["hi", "Noted"])
async def test_what_cannot_be_recorded_is_not_acknowledged_and_the_retry_mends_it(bot, live, monkeypatch, lost):
    fail_writing(monkeypatch, lost)
    with pytest.raises(openai.InternalServerError) as raised:
        await chat(bot, user("hi"))
    await chat(bot, user("hi"))

    assert raised.value.body["message"] == "the disk is full"
    assert await texts(live) == ["hi", "Noted"]


async def test_a_bound_token_needs_no_headers_and_a_limited_one_draws_on_no_other_channel(bot, live, upstream):
    token = await live.memory.create_token("ann", "bot", channels=[DM], channel=DM, speaker=ANN)
    bound = bot.with_options(api_key=token.token, set_default_headers={})
    await chat(bound, user(QUESTION))

    assert upstream.bodies[0]["messages"] == [user(QUESTION)]
    for elsewhere in ({"channel": NOTES}, {"speaker": "web:bob"}):
        with pytest.raises(openai.PermissionDeniedError):
            await chat(bound, user(QUESTION), extra_body={"memroute": elsewhere})
    assert await texts(live) == [QUESTION, "Noted"]


async def test_a_bad_request_names_its_cause_and_goes_no_further(bot, live, upstream):
    good = {"messages": [user("zebrafish")]}
    async with httpx.AsyncClient(base_url=live.url, headers={"Authorization": f"Bearer {bot.api_key}"}) as api:
        for headers, body, cause in [
            ({}, good, "X-Memroute-Channel"),
            (HERE | {"X-Memroute-Speaker": "ann"}, good, "speaker: should read platform:id"),
            (HERE | {"X-Memroute-Name": "%ff"}, good, "UTF-8"),
            (HERE, good | {"memroute": {"chanel": DM}}, "memroute.chanel"),
            (HERE, {"messages": "zebrafish"}, "messages"),
            (HERE, {"messages": [user("zebrafish" * 120_000)]}, "text"),
            (HERE, {"messages": [user("zebrafish \ud83d")]}, "text"),
            (HERE, {"messages": [user("zebrafish")] * 1001}, "at most 1,000"),
            (HERE, {"messages": [user(7)]}, "messages[0].content"),
            (HERE, ["zebrafish"], "JSON object"),
        ]:
            reply = await api.post("/v1/chat/completions", content=json.dumps(body), headers=headers)
            assert (reply.status_code, cause in reply.text, "zebrafish" in reply.text) == (422, True, False), cause

    assert (upstream.bodies, await texts(live)) == ([], [])


@given(st.lists(st.text()), st.sampled_from([b"\n", b"\r\n"]), st.data())
def test_an_answer_is_the_same_wherever_its_stream_is_cut(pieces, line_break, data):
    stream = b"".join([*(event({"content": piece}) for piece in pieces), *ENDING]).replace(b"\n", line_break)
    cuts, answer = sorted(data.draw(st.sets(st.integers(0, len(stream))))), ChatAnswer()
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        answer.read_stream(stream[start:end])

    assert (answer.text, answer.is_complete, answer.has_failed) == ("".join(pieces), True, False)
