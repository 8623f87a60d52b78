"""An OpenAI-compatible endpoint that adds memory on the way to the LLM in the settings, and records what is said."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from memroute.errors import MemrouteError, NotFoundError
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.memory.facade import Memory
from memroute.operations.conversing.proxying import Turns
from memroute.operations.facts.viewing import checked
from memroute.server.completions import Answer, Conversation, Options, latest_turns, parse_body
from memroute.server.guard import Asker, Teller, own_header
from memroute.server.recording import Recording

if TYPE_CHECKING:
    from memroute.server.upstream import Reply, Upstream

log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._recording = memory, Recording(memory)
        self._upstream: Upstream | None = None
        self.router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=self._lifespan)
        self.router.post("/chat/completions")(self.post_chat_completion)
        self.router.get("/models")(self.get_models)

    def install(self, app: FastAPI) -> None:
        app.include_router(self.router)
        app.add_middleware(self._recording.before)

    async def post_chat_completion(self, request: Request, caller: Teller) -> Response:
        """OpenAI's request and reply. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        llm, body = self._llm(), parse_body(await request.body())
        conversation = checked(Conversation, **{key: body[key] for key in Conversation.model_fields if key in body})
        in_headers = {name: own_header(request, name) for name in Options.model_fields}
        options = checked(Options, **in_headers | conversation.memroute.model_dump(exclude_none=True))
        channel, speaker = caller.standpoint(options.channel, options.speaker)
        latest = latest_turns(conversation)
        is_repeat = latest.is_continued or request.headers.get("x-stainless-retry-count", "0") != "0"
        name, is_shareable = options.name or latest.name, bool(options.shareable)
        turns = Turns(channel, speaker, latest.texts, latest.after, is_repeat, name, options.id, is_shareable)
        turns.messages()  # refused now, if at all, and not after the model has been paid
        context = await self._memory.context(
            channel=channel,
            speaker=speaker,
            text="\n".join(latest.texts)[-MAX_TEXT_CHARACTERS:],
            budget=self._memory.settings.bot.budget if options.budget is None else options.budget,
        )
        body.pop("memroute", None)
        body = {"model": llm.model, **body, "messages": context.to_messages(body["messages"])}
        # Begun once the request is out: the model's time hides it then, while any sooner it would hold up the sending.
        asking = cache(lambda: self._recording.turns(turns, context.decision, caller.name))

        async def record(text: str) -> None:
            asked = await asyncio.shield(asking())
            if text.strip():
                await self._recording.reply(turns, asked, text, caller.name)

        async def relay(send: Send) -> None:
            async with llm.call(request, "chat/completions", json.dumps(body).encode(), asking) as reply:
                reply.headers.append((b"x-memroute-decision", context.decision.encode()))
                if reply.is_stream:
                    await asyncio.shield(asking())
                    return await _relay_stream(reply, record, send)
                content, answer = await reply.whole(), Answer()
            answer.read_whole(content)
            await record(answer.text if reply.is_success and not answer.has_failed else "")
            return await _send_whole(reply, content, send)

        return _UntilDisconnected(relay)

    async def get_models(self, request: Request, _caller: Asker) -> Response:
        """The LLM endpoint's own list."""
        llm = self._llm()

        async def relay(send: Send) -> None:
            async with llm.call(request, "models") as reply:
                await _send_whole(reply, await reply.whole(), send)

        return _UntilDisconnected(relay)

    def _llm(self) -> "Upstream":
        if (llm := self._memory.settings.llm) is None:
            raise NotFoundError("the proxy has no LLM to pass this to: set `url` and `model` under [llm]")
        from memroute.server.upstream import Upstream  # aiohttp is slow to import, and most servers never need it

        self._upstream = self._upstream or Upstream(llm)
        return self._upstream

    @asynccontextmanager
    async def _lifespan(self, _app: FastAPI) -> AsyncIterator[None]:
        yield
        await self._recording.finish()
        if self._upstream:
            await self._upstream.close()


class _UntilDisconnected(Response):
    """Gives up the call to the upstream when the client leaves, so that nobody pays for an answer that nobody reads."""

    def __init__(self, relay: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._relay = relay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = relaying, _ = asyncio.ensure_future(self._relay(send)), asyncio.ensure_future(disconnected())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not relaying.cancelled():
            relaying.result()


async def _send_whole(reply: "Reply", content: bytes, send: Send) -> None:
    length = (b"content-length", b"%d" % len(content))
    await send({"type": "http.response.start", "status": reply.status, "headers": [*reply.headers, length]})
    await send({"type": "http.response.body", "body": content})


async def _relay_stream(reply: "Reply", record: Callable[[str], Awaitable[None]], send: Send) -> None:
    unbuffered = (b"x-accel-buffering", b"no")  # for an nginx in front
    await send({"type": "http.response.start", "status": reply.status, "headers": [*reply.headers, unbuffered]})
    answer, last = Answer(), b""
    try:
        while chunk := await reply.next_chunk():
            if not answer.is_complete:
                answer.read_stream(chunk)
                # A client may leave as soon as it has the last chunk, or ask again.
                if answer.is_complete and not answer.has_failed:
                    await record(answer.text)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except (HTTPException, MemrouteError) as error:  # the status has gone out, so it is told as OpenAI tells one
        cause = error.detail if isinstance(error, HTTPException) else str(error)
        log.error("a proxied stream failed: %s", cause)
        last = b"\n\ndata: %s\n\n" % json.dumps({"error": {"message": cause, "type": "server_error"}}).encode()
    await send({"type": "http.response.body", "body": last})
