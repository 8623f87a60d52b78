"""The client for an OpenAI-compatible chat endpoint, used by the bot, the background jobs and the proxy.

aiohttp is slow to import and most programs set no LLM, so it is imported where it is first needed.
"""

import asyncio
import json
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from http.client import responses
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from yarl import URL

from memroute.errors import InvalidInputError, MemrouteError
from memroute.settings import LlmSettings

if TYPE_CHECKING:
    import aiohttp

Path = Literal["chat/completions", "responses", "responses/input_tokens", "messages", "messages/count_tokens", "models"]

_LONGEST_REPLY_BYTES = 4 << 20
_LONGEST_HEADER = 1 << 16
_TIMEOUT_SECONDS = 60  # for a whole answer, with its retries
_CONNECT_SECONDS, _READ_SECONDS = 10, 600  # the `openai` package waits as long for each read
_IDLE_SECONDS = 5  # short, since a call that fails on a connection the server has closed cannot be retried
_RETRY_SECONDS = (0.5, 2.0)  # where the endpoint does not say how long to wait
_SHORTEST_KEY = 8  # a shorter key, such as "none", is a placeholder and may be an ordinary word
_HINTS = {
    400: "check the model's name and its context length",
    401: "check the API key",
    403: "check the API key",
    404: "check the model's name and the base URL, which usually ends in /v1",
    429: "the rate limit or quota is used up",
}
# In backticks, a tag is what the answer is about.
_REASONING_TAG = re.compile(r"(?<!`)<(/?)(think|thinking|thought|reasoning)>", re.IGNORECASE)


class LlmError(MemrouteError):
    """The LLM could not be asked, or its answer cannot be used."""


class LlmTimeoutError(LlmError):
    """The LLM did not answer in time."""


class LlmRefusalError(LlmError):
    """The endpoint answered with an error status."""

    def __init__(self, status: int) -> None:
        hint = _HINTS.get(status) or responses.get(status, "an unknown status")
        super().__init__(f"the LLM endpoint answered HTTP {status}: {hint}")
        self.status = status


class ChatMessage(BaseModel):
    """The little that memroute reads of a message in OpenAI's chat format."""

    role: Any = None
    name: Any = None
    content: str | list[Any] | None = None

    @property
    def texts(self) -> list[str]:
        """`content` is a string, or a list of parts that may also hold images or reasoning."""
        if not isinstance(self.content, list):
            return [self.content or ""]
        parts = (part.get("text") for part in self.content if isinstance(part, dict) and part.get("type") == "text")
        return [part for part in parts if isinstance(part, str)]


class _Function(BaseModel):
    """The tool that a model calls. Most endpoints send the arguments as JSON text, and some as an object."""

    name: str = ""
    arguments: Any = None


class ToolCall(BaseModel):
    """A model's request to run a tool. Fields that only its endpoint knows are kept, to be sent back."""

    model_config = ConfigDict(extra="allow")

    id: str = ""
    function: _Function = _Function()

    def argument(self, name: str) -> str | None:
        """A text argument, or None if it is missing or malformed."""
        arguments = self.function.arguments
        try:
            value = (json.loads(arguments) if isinstance(arguments, str) else arguments)[name]
        except (ValueError, TypeError, KeyError, RecursionError):
            return None
        return value if isinstance(value, str) else None


class AssistantMessage(ChatMessage):
    """A model's message: an answer, or calls of tools."""

    model_config = ConfigDict(extra="allow")

    tool_calls: list[ToolCall] | None = None

    @property
    def answer(self) -> str:
        """Its text without the reasoning. Raises LlmError if that is empty."""
        if not (text := without_reasoning("".join(self.texts))).strip():
            raise LlmError("the LLM's answer is empty")
        return text


class _Choice(BaseModel):
    """One choice in a chat completion."""

    message: AssistantMessage
    finish_reason: str | None = None


class _Completion(BaseModel):
    """The part of a chat completion that memroute reads."""

    choices: list[_Choice] = Field(min_length=1)


def without_reasoning(answer: str) -> str:
    """Remove the reasoning that some models write before their answer. It often repeats the system prompt."""
    start = 0
    while tag := _REASONING_TAG.search(answer, start):
        if tag[1]:  # some chat templates put the opening tag in the prompt
            start = tag.end()
        elif answer[start : tag.start()].strip():
            break
        elif closing := re.compile(f"</{tag[2]}>", re.IGNORECASE).search(answer, tag.end()):
            start = closing.end()
        else:
            return ""
    return answer[start:].lstrip() if start else answer


class Llm:
    """A client for one model at an OpenAI-compatible endpoint. Safe to share between threads.

    Errors never quote the endpoint's reply, which may echo a key or a chat.
    """

    def __init__(self, base_url: str, model: str, api_key: str | None, timeout: float = _TIMEOUT_SECONDS) -> None:
        self.model, self._timeout, self._key = model, timeout, (api_key or "").strip()
        self._base = _parse_base_url(base_url)
        if not (self._key.isascii() and self._key.isprintable()):
            raise InvalidInputError("the LLM's API key holds a character that cannot be sent in a header")
        self._headers = [("content-type", "application/json")]
        if self._key and self._base.user is None:
            self._headers.append(("authorization", f"Bearer {self._key}"))
        # Anthropic reads the key from this header, and some servers with its API still read only the other.
        self.anthropic_headers = [("x-api-key", self._key)] if self._key else []
        self._host = f"{self._base.host}:{self._base.port}"
        # Looked up once: aiohttp's own `trust_env` enters a thread for every call.
        proxies = {} if urllib.request.proxy_bypass(self._host) else urllib.request.getproxies()
        proxy = proxies.get(self._base.scheme) or proxies.get("all")
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy

    @classmethod
    def of(cls, settings: LlmSettings, timeout: float = _TIMEOUT_SECONDS) -> Self:
        return cls(settings.url, settings.model, settings.key.get_secret_value() if settings.key else None, timeout)

    def complete(self, messages: list[dict[str, str]]) -> str:
        """`answer`, for blocking code. It takes a thread of its own, since a command blocks inside an event loop."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, self.answer(messages)).result()

    async def answer(self, messages: list[dict[str, str]]) -> str:
        """The model's whole answer without its reasoning. It is never empty."""
        return (await self.turn(messages)).answer

    async def turn(
        self, messages: Sequence[Mapping[str, Any]], tools: Sequence[Mapping[str, Any]] = ()
    ) -> AssistantMessage:
        """The model's next message, which may call one of `tools`."""
        request = json.dumps(
            {"model": self.model, "messages": messages, **({"tools": tools} if tools else {})}
        ).encode()
        try:
            async with asyncio.timeout(self._timeout), open_session() as session:
                choice = _Completion.model_validate_json(await self._post(session, request)).choices[0]
        except TimeoutError:
            raise LlmTimeoutError(f"the LLM endpoint did not answer within {self._timeout:g} seconds") from None
        except ValidationError:
            raise LlmError("the LLM endpoint's reply is not a chat completion: check the base URL") from None
        if choice.finish_reason in ("length", "content_filter"):
            raise LlmError(f"the LLM's answer was cut short ({choice.finish_reason})")
        return choice.message

    @asynccontextmanager
    async def request(
        self,
        session: "aiohttp.ClientSession",
        path: Path,
        body: bytes | None = None,
        headers: Sequence[tuple[str, str]] = (),
        when_sent: Callable[[], object] = lambda: None,
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        """One call, whatever its status: a POST with `body`, and otherwise a GET."""
        with self.translating_errors():
            async with session.request(
                "GET" if body is None else "POST",
                self._base.with_path(f"{self._base.path.rstrip('/')}/{path}").with_query(self._base.query),
                headers=[*headers, *self._headers],
                data=body,
                allow_redirects=False,
                proxy=self._proxy,
                trace_request_ctx={"when_sent": when_sent},
            ) as response:
                if 300 <= response.status < 400:  # the proxy's client would follow it, and go without memory
                    raise LlmError("the LLM endpoint answered with a redirect: check `url` under [llm]")
                yield response

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """The URL may hold a secret, so errors name only its host."""
        import aiohttp

        try:
            yield
        except TimeoutError:
            raise LlmTimeoutError("the LLM endpoint did not answer in time") from None
        except aiohttp.ClientConnectorError as error:
            raise LlmError(f"cannot connect to the LLM endpoint at {self._host}: {error.os_error}") from None
        except aiohttp.ClientError as error:
            raise LlmError(f"the call to the LLM endpoint failed ({type(error).__name__})") from None

    def without_key(self, error: bytes) -> bytes:
        """Some endpoints quote the key that they refuse."""
        return error.replace(self._key.encode(), b"[the server's key]") if len(self._key) >= _SHORTEST_KEY else error

    async def _post(self, session: "aiohttp.ClientSession", request: bytes) -> bytearray:
        deadline, usual_waits = time.monotonic() + self._timeout, iter(_RETRY_SECONDS)
        while True:
            async with self.request(session, "chat/completions", request) as response:
                if response.ok:
                    return await _read_body(response)
            status, usual = response.status, next(usual_waits, None)
            wait = _retry_after(response.headers) or (usual if status == 429 else None)
            if usual is None or wait is None or time.monotonic() + wait >= deadline:
                raise LlmRefusalError(status)
            await asyncio.sleep(wait)


def open_session() -> "aiohttp.ClientSession":
    """A pool of connections for `Llm.request`. It belongs to the running event loop, and the caller closes it."""
    import aiohttp

    tracing = aiohttp.TraceConfig()
    tracing.on_request_chunk_sent.append(_tell_sent)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=_ssl_context()),
        cookie_jar=aiohttp.DummyCookieJar(),  # or one caller would get the cookies that were set for another
        skip_auto_headers=["accept-encoding"],
        timeout=aiohttp.ClientTimeout(sock_read=_READ_SECONDS, connect=_CONNECT_SECONDS),
        max_field_size=_LONGEST_HEADER,
        trace_configs=[tracing],
    )


@cache
def _ssl_context() -> ssl.SSLContext:
    """Trusts the same authorities as the client and the webhook do, even where Python has no system certificates."""
    from httpx import create_ssl_context

    return create_ssl_context()


async def _tell_sent(_session: "aiohttp.ClientSession", trace: SimpleNamespace, _chunk: object) -> None:
    trace.trace_request_ctx["when_sent"]()


async def _read_body(response: "aiohttp.ClientResponse") -> bytearray:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > _LONGEST_REPLY_BYTES:
            raise LlmError(f"the LLM endpoint's reply is longer than {_LONGEST_REPLY_BYTES >> 20} MiB")
    return body


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the endpoint asks for, if it gives a number."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    return None


def _parse_base_url(text: str) -> URL:
    problem = "the LLM's base URL must look like https://host/v1"
    try:
        url = URL(text.strip())
    except ValueError:
        raise InvalidInputError(problem) from None
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError(problem)
    return url.with_path(url.path.rstrip("/").removesuffix("/chat/completions")).with_query(url.query)


def proposed_in(answer: str, field: str) -> list[object]:
    """The list under `field`. Models put remarks before their JSON, and code fences around it."""
    problem = f'the LLM\'s answer is not JSON with a list of "{field}"'
    if not (opening := re.search(rf'\{{\s*"{field}"', answer)):
        raise LlmError(problem)
    try:
        entries = json.JSONDecoder().raw_decode(answer, opening.start())[0][field]
    except (ValueError, RecursionError):
        raise LlmError(problem) from None
    if not isinstance(entries, list):
        raise LlmError(problem)
    return entries
