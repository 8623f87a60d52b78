import json

import pytest
from aiohttp import web

from tests.support.chat import room, said
from tests.support.fake_upstream import response

QUESTION = "how is Atlas going?"
CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "calendar", "arguments": '{"day": 9}'}


@pytest.mark.parametrize("example", ["langgraph_agent.py", "pydantic_ai_agent.py"])
async def test_the_agent_recalls_and_records_and_keeps_no_memory_in_its_history(live, upstream, run, hosts, example):
    await live.memory.ingest([room("web:dm", "web:ann"), room("web:notes", "web:ann")])
    await live.memory.ingest([said("web:notes", "web:ann", "Atlas slips to May 9")])
    upstream.script = [web.json_response(response(CALL))] if "pydantic" in example else []
    llm = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "OPENAI_API_KEY": "none", "LANGSMITH_TRACING": "false"}
    printed = await run(hosts / "agents/bin/python", f"examples/{example}", QUESTION, "Thanks", **llm)
    first, *_, last = (body.get("messages") or body["input"] for body in upstream.bodies)

    assert printed.split()[-2:] == ["Noted", "Noted"]
    assert ("May 9" in json.dumps(first), "May 9" in json.dumps(last[:-1])) == (True, False)
    assert await live.texts("web:dm") == [QUESTION, "Noted", "Thanks", "Noted"]
    await live.memory.erase(channel="web:notes")
    assert (await live.texts("web:dm"))[:2] == [QUESTION, "Thanks"]
