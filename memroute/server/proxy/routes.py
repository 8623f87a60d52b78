"""An OpenAI-compatible endpoint that adds memory on the way to the LLM in the settings, and records what is said."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from memroute.api.facts import checked
from memroute.errors import MemrouteError, NotFoundError
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.llm import Llm, LlmError, LlmTimeoutError, Path, open_session
from memroute.memory import Memory
from memroute.server.guard import Asker, Teller, own_header
from memroute.server.proxy.completions import Answer, CompletionRequest, Options, latest_turns, parse_body
from memroute.server.proxy.recording import Recording, Turns

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

log = logging.getLogger(__name__)

# The caller's own credentials and cookies are for this server alone.
_SENT_ON = (
    *(b"accept", b"user-agent", b"openai-beta", b"idempotency-key"),
    *(b"x-client-request-id", b"http-referer", b"x-title"),
)
_KEPT_BACK = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"alt-svc", b"set-cookie"),
    *(b"content-length", b"content-encoding", b"date", b"server", b"strict-transport-security"),
}

Header = tuple[bytes, bytes]


class Proxy:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._recording = memory, Recording(memory)
        self._upstream: Llm | None = None
        self._session: ClientSession | None = None
        self.router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=self._lifespan)
        self.router.post("/chat/completions")(self.post_chat_completion)
        self.router.get("/models")(self.get_models)

    def install(self, app: FastAPI) -> None:
        app.include_router(self.router)
        app.add_middleware(self._recording.before)

    async def post_chat_completion(self, request: Request, caller: Teller) -> Response:
        """OpenAI's request and reply. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        llm, body = self._llm(), parse_body(await request.body())
        conversation = checked(
            CompletionRequest, **{key: body[key] for key in CompletionRequest.model_fields if key in body}
        )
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

        async def redis_worker(send: Send) -> None:
            decision = (b"x-memroute-decision", context.decision.encode())
            async with self._call(request, "chat/completions", json.dumps(body).encode(), asking) as reply:
                if reply.ok and reply.content_type == "text/event-stream":
                    await asyncio.shield(asking())
                    return await _relay_stream(llm, reply, record, send, decision)
                content, answer = await reply.read(), Answer()
            answer.read_whole(content)
            await record(answer.text if reply.ok and not answer.has_failed else "")
            return await _send_whole(llm, reply, content, send, decision)

        return _UntilDisconnected(redis_worker)

    async def get_models(self, request: Request, _caller: Asker) -> Response:
        """The LLM endpoint's own list."""
        llm = self._llm()

        async def redis_worker(send: Send) -> None:
            async with self._call(request, "models") as reply:
                await _send_whole(llm, reply, await reply.read(), send)

        return _UntilDisconnected(redis_worker)

    def _llm(self) -> Llm:
        if (llm := self._memory.settings.llm) is None:
            raise NotFoundError("the proxy has no LLM to pass this to: set `url` and `model` under [llm]")
        self._upstream = self._upstream or Llm.of(llm)
        return self._upstream

    def _call(
        self, request: Request, path: Path, body: bytes | None = None, when_sent: Callable[[], object] = lambda: None
    ) -> AbstractAsyncContextManager["ClientResponse"]:
        headers = [(k.decode(), v.decode(errors="replace")) for k, v in request.headers.raw if k in _SENT_ON]
        self._session = self._session or open_session()
        return self._llm().request(self._session, path, body, headers, when_sent)

    @asynccontextmanager
    async def _lifespan(self, _app: FastAPI) -> AsyncIterator[None]:
        yield
        await self._recording.finish()
        if self._session:
            await self._session.close()


class _UntilDisconnected(Response):
    """Gives up the call to the upstream when the client leaves, so that nobody pays for an answer that nobody reads."""

    def __init__(self, redis_worker: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._redis_worker = redis_worker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = relaying, _ = asyncio.ensure_future(self._redis_worker(send)), asyncio.ensure_future(disconnected())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        try:
            if not relaying.cancelled():
                relaying.result()
        except LlmError as error:
            raise HTTPException(504 if isinstance(error, LlmTimeoutError) else 502, str(error)) from None


async def _send_head(reply: "ClientResponse", send: Send, *added: Header) -> None:
    headers = [(name.lower(), value) for name, value in reply.raw_headers if name.lower() not in _KEPT_BACK]
    await send({"type": "http.response.start", "status": reply.status, "headers": [*headers, *added]})


async def _send_whole(llm: Llm, reply: "ClientResponse", content: bytes, send: Send, *added: Header) -> None:
    content = content if reply.ok else llm.without_key(content)
    await _send_head(reply, send, *added, (b"content-length", b"%d" % len(content)))
    await send({"type": "http.response.body", "body": content})


async def _relay_stream(
    llm: Llm, reply: "ClientResponse", record: Callable[[str], Awaitable[None]], send: Send, *added: Header
) -> None:
    await _send_head(reply, send, *added, (b"x-accel-buffering", b"no"))  # or an nginx in front would buffer it
    answer, last = Answer(), b""
    try:
        with llm.translating_errors():
            async for chunk in reply.content.iter_any():
                if not answer.is_complete:
                    answer.read_stream(chunk)
                    # A client may leave as soon as it has the last chunk, or ask again.
                    if answer.is_complete and not answer.has_failed:
                        await record(answer.text)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except MemrouteError as error:  # the status has gone out, so it is told as OpenAI tells one
        log.error("a proxied stream failed: %s", error)
        last = b"\n\ndata: %s\n\n" % json.dumps({"error": {"message": str(error), "type": "server_error"}}).encode()
    await send({"type": "http.response.body", "body": last})
