"""An OpenAI-compatible endpoint that adds memory on the way to the LLM in the settings, and records what is said."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import cache, cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import httpx
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from memroute.errors import MemrouteError, NotFoundError
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.memory.facade import Memory, in_thread
from memroute.operations import proxying
from memroute.operations.parts import Parts
from memroute.operations.proxying import Turns
from memroute.operations.viewing import checked
from memroute.server.completions import Answer, Conversation, Options, latest_turns, parse_body
from memroute.server.guard import Asker, Teller, own_header
from memroute.settings import LlmSettings

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_TIMEOUT = httpx.Timeout(600, connect=10)  # as long as the `openai` package waits for each read
# The caller's own credentials and cookies are for this server alone.
_SENT_ON = ("accept", "user-agent", "openai-beta", "idempotency-key", "x-client-request-id", "http-referer", "x-title")
_KEPT_BACK = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"alt-svc", b"set-cookie"),
    *(b"content-length", b"content-encoding", b"date", b"server", b"strict-transport-security"),
}
_SHORTEST_SECRET = 8  # a shorter key, such as "none", is a placeholder and may be an ordinary word


class Proxy:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._speaking: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._writes: set[asyncio.Task[Any]] = set()
        self.router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=self._lifespan)
        self.router.post("/chat/completions")(self.post_chat_completion)
        self.router.get("/models")(self.get_models)

    async def post_chat_completion(self, request: Request, caller: Teller) -> Response:
        """OpenAI's request and reply. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        llm, body = self._llm, parse_body(await request.body())
        conversation = checked(Conversation, **{key: body[key] for key in Conversation.model_fields if key in body})
        in_headers = {name: own_header(request, name) for name in Options.model_fields}
        options = checked(Options, **in_headers | conversation.memroute.model_dump(exclude_none=True))
        channel, speaker = caller.standpoint(options.channel, options.speaker)
        latest = latest_turns(conversation)
        is_repeat = latest.is_continued or request.headers.get("x-stainless-retry-count", "0") != "0"
        turns = Turns(channel, speaker, latest.texts, latest.after, is_repeat, options.name or latest.name, options.id)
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
        asking = cache(lambda: self._write(turns, proxying.record_turns, turns, caller.name))

        async def record(text: str) -> None:
            asked = await asyncio.shield(asking())
            if text.strip():
                reply = (channel, asked, text, context.decision, caller.name)
                await asyncio.shield(self._write(turns, proxying.record_reply, *reply))

        async def relay(send: Send) -> None:
            async with self._upstream(request, "chat/completions", json.dumps(body).encode(), asking) as upstream:
                headers = [*_headers_of(upstream), (b"x-memroute-decision", context.decision.encode())]
                if upstream.is_success and upstream.headers.get("content-type", "").startswith("text/event-stream"):
                    await asyncio.shield(asking())
                    return await _relay_stream(upstream, headers, record, send)
                content, answer = await self._content_of(upstream), Answer()
            answer.read_whole(content)
            await record(answer.text if upstream.is_success and not answer.has_failed else "")
            return await _send_whole(upstream.status_code, headers, content, send)

        return _UntilDisconnected(relay)

    async def get_models(self, request: Request, _caller: Asker) -> Response:
        """The LLM endpoint's own list."""

        async def relay(send: Send) -> None:
            async with self._upstream(request, "models") as upstream:
                await _send_whole(upstream.status_code, _headers_of(upstream), await self._content_of(upstream), send)

        return _UntilDisconnected(relay)

    @property
    def _llm(self) -> LlmSettings:
        if (llm := self._memory.settings.llm) is None:
            raise NotFoundError("the proxy has no LLM to pass this to: set `url` and `model` under [llm]")
        return llm

    @property
    def _key(self) -> str:
        return self._llm.key.get_secret_value().strip() if self._llm.key else ""

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(limits=httpx.Limits(max_connections=None, max_keepalive_connections=50))

    @asynccontextmanager
    async def _lifespan(self, _app: FastAPI) -> AsyncIterator[None]:
        yield
        if self._writes:
            await asyncio.wait(self._writes)
        if http := vars(self).pop("_http", None):
            await http.aclose()

    @asynccontextmanager
    async def _upstream(
        self, request: Request, path: str, body: bytes | None = None, when_sent: Callable[[], object] | None = None
    ) -> AsyncIterator[httpx.Response]:
        async def trace(step: str, _details: object) -> None:
            if when_sent and step.endswith("receive_response_headers.started"):
                when_sent()

        base = httpx.URL(self._llm.url.strip())
        headers = [(name, value) for name, value in request.headers.raw if name.decode("latin-1") in _SENT_ON]
        headers += [(b"authorization", f"Bearer {self._key}".encode())] if self._key else []
        # Built apart from the client, which would add the cookies that the upstream set for somebody else.
        onward = httpx.Request(
            request.method,
            base.copy_with(path=f"{base.path.rstrip('/').removesuffix('/chat/completions')}/{path}"),
            headers=[*headers, (b"content-type", b"application/json")],
            content=body,
            extensions={"timeout": _TIMEOUT.as_dict(), "trace": trace},
        )
        with _as_gateway():
            async with aclosing(await self._http.send(onward, stream=True)) as upstream:
                if upstream.is_redirect:  # the client would follow it, and go without memory
                    raise HTTPException(502, "the LLM endpoint answered with a redirect: check `url` under [llm]")
                yield upstream

    async def _content_of(self, upstream: httpx.Response) -> bytes:
        content = await upstream.aread()
        may_quote_key = upstream.is_error and len(self._key) >= _SHORTEST_SECRET
        return content.replace(self._key.encode(), b"[the server's key]") if may_quote_key else content

    def _write(
        self, turns: Turns, operation: Callable[Concatenate[Parts, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Task[T]":
        """One at a time for a speaker. It goes on when its client has left, and the server outwaits it to stop."""

        async def write() -> T:
            async with self._speaking.setdefault((turns.channel, turns.speaker), asyncio.Lock()):
                return await in_thread(operation, self._memory.parts, *args, **kwargs)

        task = asyncio.create_task(write())
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        return task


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


_Headers = list[tuple[bytes, bytes]]


def _headers_of(upstream: httpx.Response) -> _Headers:
    return [(name.lower(), value) for name, value in upstream.headers.raw if name.lower() not in _KEPT_BACK]


async def _send_whole(status: int, headers: _Headers, content: bytes, send: Send) -> None:
    length = (b"content-length", b"%d" % len(content))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": content})


async def _relay_stream(
    upstream: httpx.Response, headers: _Headers, record: Callable[[str], Awaitable[None]], send: Send
) -> None:
    unbuffered = (b"x-accel-buffering", b"no")  # for an nginx in front
    await send({"type": "http.response.start", "status": upstream.status_code, "headers": [*headers, unbuffered]})
    answer, last = Answer(), b""
    try:
        with _as_gateway():
            async for chunk in upstream.aiter_bytes():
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


@contextmanager
def _as_gateway() -> Iterator[None]:
    """The address may hold a secret, so errors do not quote it."""
    try:
        yield
    except httpx.TimeoutException:
        raise HTTPException(504, "the LLM endpoint did not answer in time") from None
    except httpx.HTTPError as error:
        raise HTTPException(502, f"the call to the LLM endpoint failed ({type(error).__name__})") from None
