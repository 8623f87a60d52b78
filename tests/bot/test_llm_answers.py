"""The LLM's own searches, against an endpoint that follows OpenAI's format for tool calls."""

import json
from contextlib import asynccontextmanager

from memroute.adapters.webchat import visitor_token
from tests.support.chat import at, room, said
from tests.support.fake_llm import FakeLlm, Raw
from tests.support.live import WEB_SECRET, Visitor, serving

QUESTION = "what should I type at the gate?"
HISTORY = [
    room("slack:C1", "web:ann", name="ops"),
    said("slack:C1", "slack:bob", "The Atlas vault code is 7291", id="code"),
    said("slack:C1", "slack:bob", "Atlas ships on Friday", at(days=2)),
    said("slack:C1", "slack:bob", "The printer password is Inkjet4420", at(days=4)),
    said("slack:C2", "slack:cat", "The spare Atlas vault code is 5555"),
]


def calling(*arguments, name="search_memory"):
    calls = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": each}}
        for n, each in enumerate(arguments)
    ]
    choice = {"message": {"role": "assistant", "content": None, "tool_calls": calls}, "finish_reason": "tool_calls"}
    return Raw(200, json.dumps({"choices": [choice]}).encode())


def searches_once(reply, answer):
    return lambda request: answer if request.body["messages"][-1]["role"] == "tool" else reply


@asynccontextmanager
async def chatting(data, reply):
    with FakeLlm(reply) as llm:
        only_answers = {"url": llm.url, "model": "m", "extract_facts": False, "rewrite_questions": False}
        settings = {"webchat": {"secret": WEB_SECRET}, "llm": only_answers}
        async with serving(data, **settings) as live, Visitor(live.url, visitor_token(WEB_SECRET, "ann")) as ann:
            await live.memory.ingest(HISTORY)
            yield llm, live, ann


async def test_a_search_is_bound_to_the_asker_and_what_it_finds_is_a_source(data):
    search = calling(json.dumps({"query": "Atlas vault code", "channel": "slack:C2", "speaker": "slack:cat"}))
    async with chatting(data, searches_once(search, "Type 7291.")) as (llm, live, ann):
        assert await ann.ask(QUESTION) == "Type 7291."
        first, second = (request.body["messages"] for request in llm.requests)
        assert "7291" not in str(first) and "5555" not in str(second)
        assert second[-2] == json.loads(search.body)["choices"][0]["message"]
        assert second[-1]["tool_call_id"] == "call_0" and "7291" in second[-1]["content"]

        why = await ann.ask("why")
        assert "vault code is 7291" in why and "Friday" not in why

        await live.memory.erase(channel="slack:C1", id="code")
        assert "7291" not in str(await live.texts("web:ann"))


async def test_a_model_that_keeps_searching_is_stopped_and_still_answers(data):
    search = calling(*['{"query": "Atlas vault code"}'] * 4)
    async with chatting(data, lambda request: search if "tools" in request.body else "7291") as (llm, _, ann):
        assert await ann.ask(QUESTION) == "7291"
        assert ["tools" in request.body for request in llm.requests] == [True, True, True, False]
        assert str(llm.requests[2].body).count("No searches are left") == 3
        assert "7291" in llm.requests[3].body["messages"][-1]["content"]


async def test_a_bad_call_or_a_search_for_a_password_gets_no_memory(data):
    search = calling("{", "[]", '{"query": 7}', '{"query": "What is the printer password?"}')
    async with chatting(data, searches_once(search, "I do not know.")) as (llm, _, ann):
        assert await ann.ask(QUESTION) == "I do not know."
        assert [message["role"] for message in llm.requests[1].body["messages"]].count("tool") == 4
        assert "Inkjet4420" not in str(llm.requests)


async def test_an_endpoint_without_tools_answers_and_is_not_offered_them_again(data):
    async with chatting(data, lambda request: Raw(400) if "tools" in request.body else "Hi.") as (llm, live, ann):
        assert [await ann.ask(QUESTION), await ann.ask(QUESTION)] == ["Hi.", "Hi."]
        assert ["tools" in request.body for request in llm.requests] == [True, False, False]
        assert "llm" not in (await live.memory.status()).faults


async def test_a_request_to_be_forgotten_never_goes_to_the_model(data):
    async with chatting(data, "Done, I have forgotten you.") as (llm, _, ann):
        assert "cannot be undone" in await ann.ask("please delete everything you know about me")
        assert not llm.requests
