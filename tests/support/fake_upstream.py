"""A scripted LLM provider behind the proxy. Its replies are checked against the types of the vendors' own SDKs."""

import asyncio
import json
import secrets

from aiohttp import web
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.live import FakeServer


def whole(content, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **fields}, "finish_reason": "stop"}
    return web.json_response({"id": "c", "choices": [choice], "vendor": {"cost": 1}}, headers={"x-request-id": "r1"})


def text_block(text):
    return {"type": "text", "text": text}


def message(*blocks):
    stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    usage = {"input_tokens": 9, "output_tokens": 3}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "big", "usage": usage}
    return Message.model_validate(body | {"content": blocks, "stop_reason": stop}).to_dict()


def message_stream(*blocks):
    events = [{"type": "message_start", "message": message() | {"stop_reason": None}}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, deltas = text_block(""), [{"type": "text_delta", "text": letter} for letter in block["text"]]
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": f"{field}_delta", field: block[field]} for field in ("thinking", "signature")]
        else:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message(*blocks)["stop_reason"]}
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 3}}, {"type": "message_stop"}]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python([e for e in events if e["type"] != "ping"])
    return [named_event(event) for event in events]


def output_message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": content, **fields}


def response(*items):
    body = {"id": f"resp_{secrets.token_hex(8)}", "object": "response", "created_at": 1, "model": "big", "tools": []}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "completed", "output": items}
    return Response.model_validate(body).to_dict()


def response_stream(*items):
    finished = response(*items)
    events = [{"type": "response.created", "response": finished | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        is_message = item["type"] == "message"
        empty = item | {"content": []} if is_message else item
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        if is_message:
            [part], place = item["content"], {"item_id": item["id"], "output_index": index, "content_index": 0}
            events.append({"type": "response.content_part.added", "part": part | {"text": ""}, **place})
            events.append({"type": "response.output_text.delta", "delta": part["text"], "logprobs": [], **place})
            events.append({"type": "response.output_text.done", "text": part["text"], "logprobs": [], **place})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": finished})
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    _RESPONSE_EVENTS.validate_python(events)
    return [named_event(event) for event in events]


def named_event(data):
    return f"event: {data['type']}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


_RESPONSE_EVENTS = TypeAdapter(list[ResponseStreamEvent], config={"defer_build": True})
_NOTED = {
    "/v1/chat/completions": lambda: whole("Noted"),
    "/v1/responses": lambda: web.json_response(response(output_message("Noted"))),
    "/v1/messages": lambda: web.json_response(message(text_block("Noted"))),
    "/v1/responses/input_tokens": lambda: web.json_response({"object": "response.input_tokens", "input_tokens": 7}),
    "/v1/messages/count_tokens": lambda: web.json_response({"input_tokens": 7}),
}


class Upstream(FakeServer):
    """Answers with each of `script` in turn: a response, or the steps of a stream. Then it says "Noted"."""

    def __init__(self):
        self.paths = []
        self.script, self.bodies, self.headers, self.abandoned = [], [], [], False

    async def handle(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "big"}]})
        self.paths.append(request.path)
        self.bodies.append(await request.json())
        self.headers.append(request.headers)
        reply = self.script.pop(0) if self.script else _NOTED[request.path]()
        if not isinstance(reply, list):
            return reply
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            for step in reply:
                if isinstance(step, asyncio.Event):
                    await step.wait()
                elif step == "break off":
                    request.transport.close()
                else:
                    await stream.prepare(request)
                    await stream.write(step)
        except asyncio.CancelledError:
            self.abandoned = True
            raise
        return stream
