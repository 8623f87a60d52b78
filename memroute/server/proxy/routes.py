"""The proxy's routes: each adds memory to a request, relays the LLM's reply and has the conversation recorded."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING, Annotated, NamedTuple

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import Receive, Scope, Send

from memroute import clock
from memroute.errors import InvalidInputError, MemrouteError, NotFoundError
from memroute.events import MAX_TEXT_CHARACTERS, Address, MessageId, Name
from memroute.llm import Llm, LlmError, LlmTimeoutError, Path, open_session
from memroute.memory import Memory
from memroute.models import MAX_BUDGET, checked
from memroute.priority import in_thread
from memroute.router.prompt import plain_name
from memroute.server.guard import Caller, ChannelReader, ChannelWriter, is_anthropic, own_header
from memroute.server.proxy.continuations import (
    AddedMemory,
    HeldMemory,
    ProviderHistory,
    history_of,
    is_unchanged,
    save_history,
)
from memroute.server.proxy.formats import Answer, ApiPrompt, Body, ChatPrompt, MessagesPrompt, ResponsesPrompt
from memroute.server.proxy.recording import Recording, Turns
from memroute.services import Services
from memroute.store import channels, messages

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

log = logging.getLogger(__name__)

# The caller's own credentials and cookies are for this server alone.
_SENT_ON = (
    *(b"accept", b"user-agent", b"openai-beta", b"idempotency-key"),
    *(b"anthropic-version", b"anthropic-beta"),
    *(b"x-client-request-id", b"http-referer", b"x-title"),
)
_KEPT_BACK = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"alt-svc", b"set-cookie"),
    *(b"content-length", b"content-encoding", b"date", b"server", b"strict-transport-security"),
}

_NAMES_READ = 20

Header = tuple[bytes, bytes]


class Options(BaseModel):
    """memroute's own options in a request, given under `memroute` in the body or in `X-Memroute-` headers."""

    model_config = ConfigDict(extra="forbid")

    channel: Address | None = None
    speaker: Address | None = None
    name: Name | None = None
    id: MessageId | None = None
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] | None = None
    shareable: bool | None = None


class _OptionsInBody(BaseModel):
    memroute: Options = Options()


class _Exchange(NamedTuple):
    """A request that has been checked, with the memory for it."""

    prompt: ApiPrompt
    turns: Turns
    history: ProviderHistory
    added: AddedMemory
    body: bytes  # to pass on


class Proxy:
    """The routes that follow OpenAI's and Anthropic's APIs. Each passes its request on in the same API."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._recording, self._held = memory, Recording(memory), HeldMemory()
        self._upstream: Llm | None = None
        self._session: ClientSession | None = None
        self.router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=self._lifespan)
        self.router.post("/chat/completions")(self.post_chat_completion)
        self.router.post("/responses")(self.post_response)
        self.router.post("/responses/input_tokens")(self.count_response_tokens)
        self.router.post("/messages")(self.post_message)
        self.router.post("/messages/count_tokens")(self.count_message_tokens)
        self.router.get("/models")(self.get_models)

    def install(self, app: FastAPI) -> None:
        app.include_router(self.router)
        app.add_middleware(self._recording.before)

    async def post_chat_completion(self, request: Request, caller: ChannelWriter) -> Response:
        """OpenAI's Chat Completions API. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        return await self._answer(request, caller, ChatPrompt)

    async def post_response(self, request: Request, caller: ChannelWriter) -> Response:
        """OpenAI's Responses API. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        return await self._answer(request, caller, ResponsesPrompt)

    async def post_message(self, request: Request, caller: ChannelWriter) -> Response:
        """Anthropic's Messages API. Name the place in `X-Memroute-Channel` and `X-Memroute-Speaker`."""
        return await self._answer(request, caller, MessagesPrompt)

    async def count_response_tokens(self, request: Request, caller: ChannelWriter) -> Response:
        """OpenAI's count of a request's tokens, with the memory. Nothing is recorded."""
        exchange = await self._prepare(request, caller, ResponsesPrompt)
        return self._pass_on(request, "responses/input_tokens", exchange.body)

    async def count_message_tokens(self, request: Request, caller: ChannelWriter) -> Response:
        """Anthropic's count of a request's tokens, with the memory. Nothing is recorded."""
        exchange = await self._prepare(request, caller, MessagesPrompt)
        return self._pass_on(request, "messages/count_tokens", exchange.body)

    async def get_models(self, request: Request, _caller: ChannelReader) -> Response:
        """The LLM endpoint's own list."""
        return self._pass_on(request, "models")

    async def _prepare(self, request: Request, caller: Caller, kind: type[ApiPrompt]) -> _Exchange:
        llm, body, services = self._llm(), _parse_body(await request.body()), self._memory.services
        in_body = checked(_OptionsInBody, memroute=body.pop("memroute", {})).memroute
        prompt = kind({"model": llm.model, **body})
        in_headers = {name: own_header(request, name) for name in Options.model_fields}
        options = checked(Options, **in_headers | in_body.model_dump(exclude_none=True))
        channel, speaker = caller.channel_and_speaker(options.channel, options.speaker)
        latest = prompt.latest
        history = ProviderHistory.empty(channel)
        if prompt.previous_response or prompt.conversation:
            history = await in_thread(
                history_of, services, channel, speaker, prompt.previous_response, prompt.conversation
            )
        turns = Turns(
            channel,
            speaker,
            latest.texts,
            latest.after,
            is_repeat=latest.is_continued or request.headers.get("x-stainless-retry-count", "0") != "0",
            name=options.name or latest.name,
            id=options.id,
            is_shareable=bool(options.shareable),
            answered=history.question,
            also_shown=history.from_elsewhere,
        )
        turns.messages()  # validate now, before the LLM call costs anything
        if history.decision and not prompt.has_user_turn:  # a tool's result: the provider has the question's memory
            added = AddedMemory("", history.decision)
        else:
            added = await self._memory_for(turns, options.budget)
        held = self._held.get(_turn_key(caller, turns)) if latest.is_continued else None
        if held is not None:
            earlier, shown = held
            is_current = await in_thread(is_unchanged, services, channel, speaker, shown)
            added = earlier if is_current else added
        return _Exchange(prompt, turns, history, added, json.dumps(prompt.with_memory(added.text)).encode())

    async def _memory_for(self, turns: Turns, budget: int | None) -> AddedMemory:
        settings = self._memory.settings
        context = await self._memory.context(
            channel=turns.channel,
            speaker=turns.speaker,
            text="\n".join(turns.texts)[-MAX_TEXT_CHARACTERS:],
            budget=settings.bot.budget if budget is None else budget,
        )
        if not context.text:
            return AddedMemory("", context.decision)
        name = turns.name or await in_thread(_latest_name, self._memory.services, turns.channel, turns.speaker)
        identity = ":".join(map(plain_name, turns.speaker.split(":", 1)))
        asker = f"{plain_name(name)} ({identity})" if plain_name(name) else identity
        today = clock.to_datetime(clock.now()).astimezone(settings.timezone)
        return AddedMemory(f"Today is {today:%A %Y-%m-%d}. {asker} is asking.\n{context.text}", context.decision)

    async def _answer(self, request: Request, caller: Caller, kind: type[ApiPrompt]) -> Response:
        prompt, turns, history, added, body = await self._prepare(request, caller, kind)
        llm, services = self._llm(), self._memory.services
        # Store the turns after the request is sent, while the model works, so that storing adds no delay.
        asking = cache(lambda: self._recording.turns(turns, added.decision, caller.name))
        if prompt.conversation:  # the provider may add the memory to it even if the answer never arrives
            history.from_elsewhere = set((await asyncio.shield(asking())).from_elsewhere)
            await in_thread(save_history, services, history, None, prompt.conversation)

        async def record(answer: Answer) -> None:
            asked = await asyncio.shield(asking())
            if answer.has_failed:
                return
            if asked.shown is not None:
                self._held.put(_turn_key(caller, turns), added, asked.shown)
            if answer.text.strip():
                await self._recording.reply(turns, asked, answer.text, caller.name)
            if answer.id:
                after = ProviderHistory(
                    channel=history.channel,
                    question=asked.id,
                    decision=asked.decision,
                    from_elsewhere=set(asked.from_elsewhere),
                )
                await in_thread(save_history, services, after, answer.id, prompt.conversation)

        async def relay(send: Send) -> None:
            decision = (b"x-memroute-decision", added.decision.encode())
            async with self._call(request, prompt.path, body, asking) as reply:
                if reply.ok and reply.content_type == "text/event-stream":
                    await asyncio.shield(asking())
                    return await _relay_stream(llm, reply, prompt, record, send, decision)
                content, answer = await reply.read(), prompt.answer()
            answer.read_whole(content)
            answer.has_failed |= not reply.ok
            await record(answer)
            return await _send_whole(llm, reply, content, send, decision)

        return _UntilDisconnected(relay)

    def _pass_on(self, request: Request, path: Path, body: bytes | None = None) -> Response:
        llm = self._llm()

        async def relay(send: Send) -> None:
            async with self._call(request, path, body) as reply:
                await _send_whole(llm, reply, await reply.read(), send)

        return _UntilDisconnected(relay)

    def _llm(self) -> Llm:
        if (llm := self._memory.settings.llm) is None:
            raise NotFoundError("the proxy has no LLM to pass this to: set `url` and `model` under [llm]")
        self._upstream = self._upstream or Llm.of(llm)
        return self._upstream

    def _call(
        self, request: Request, path: Path, body: bytes | None = None, when_sent: Callable[[], object] = lambda: None
    ) -> AbstractAsyncContextManager["ClientResponse"]:
        headers = [(k.decode(), v.decode(errors="replace")) for k, v in request.headers.raw if k in _SENT_ON]
        if is_anthropic(request.scope):
            headers += self._llm().anthropic_headers
        self._session = self._session or open_session()
        return self._llm().request(self._session, path, body, headers, when_sent)

    @asynccontextmanager
    async def _lifespan(self, _app: FastAPI) -> AsyncIterator[None]:
        yield
        await self._recording.finish()
        if self._session:
            await self._session.close()


def _parse_body(raw: bytes) -> Body:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InvalidInputError("the body should be a JSON object")
    return body


def _turn_key(caller: Caller, turns: Turns) -> object:
    return caller.name, turns.channel, turns.speaker, hash((turns.after, *turns.texts))


def _latest_name(services: Services, channel: str, speaker: str) -> str:
    """The name that the speaker last wrote under in this channel, if that was lately."""
    with services.database.read() as connection:
        room = channels.keys_of(connection, [channel]).get(channel)
        latest = messages.latest_by(connection, speaker, clock.END, _NAMES_READ)
    return next((message.name for message in latest if message.channel == room and message.name), "")


class _UntilDisconnected(Response):
    """A response that cancels the call to the LLM when the client disconnects, to save the cost of the answer."""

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
    llm: Llm,
    reply: "ClientResponse",
    prompt: ApiPrompt,
    record: Callable[[Answer], Awaitable[None]],
    send: Send,
    *added: Header,
) -> None:
    await _send_head(reply, send, *added, (b"x-accel-buffering", b"no"))  # or an nginx in front would buffer it
    answer, last = prompt.answer(), b""
    try:
        with llm.translating_errors():
            async for chunk in reply.content.iter_any():
                if not answer.is_complete:
                    answer.read_stream(chunk)
                    # A client may leave as soon as it has the last chunk, or ask again.
                    if answer.is_complete:
                        await record(answer)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except MemrouteError as error:  # the status is already sent, so report the error in the stream
        log.error("a proxied stream failed: %s", error)
        last = prompt.error_event(str(error))
    await send({"type": "http.response.body", "body": last})
