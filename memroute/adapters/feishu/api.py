"""Feishu's API and its long connection, through the SDK. Errors from here quote no secret and no message."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

import websockets
from lark_channel import Client, ws
from lark_channel.core import AccessTokenType, HttpMethod, LogLevel
from lark_channel.core.exception import ObtainAccessTokenException
from lark_channel.core.model import BaseRequest
from lark_channel.ws.exception import ClientException, ServerException
from lark_channel.ws.pb.pbbp2_pb2 import Frame

from memroute.adapters.base import until_one_ends
from memroute.bot import PlatformError
from memroute.json_fields import Record
from memroute.settings import FeishuSettings

NOT_DESCRIBED = "not_described"  # our own code, for an answer that does not say who reads a chat

_TIMEOUT_SECONDS = 15
_CALLS_AT_ONCE = 4  # each takes a thread, and the store needs the others
_RATE_LIMITS_WAITED_OUT = 10
_RATE_LIMITED = (99991400, 230020, 232019)
_MISSING_SCOPE = (99991672, 230027)
# The bot is outside the chat; the chat is dissolved, unknown, another tenant's, or external and barred to the bot.
_LOST = ("230002", "232011", "232009", "232006", "232010", "232033", NOT_DESCRIBED)
_LONGEST_FRAME_BYTES = 16 << 20


class FeishuApi:
    """Calls Feishu as the app. The SDK fetches the access token, and renews it."""

    def __init__(self, settings: FeishuSettings) -> None:
        builder = Client.builder().app_id(settings.app_id).app_secret(settings.app_secret.get_secret_value())
        # The SDK prints its own log to stdout, with the socket's ticket in it.
        self._client = builder.domain(settings.api_url).timeout(_TIMEOUT_SECONDS).log_level(LogLevel.CRITICAL).build()
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def call(self, path: str, body: Record | None = None, **query: str | int | None) -> Record:
        """The data of a GET of a path under /open-apis/, or with a `body` of a POST. Rate limits are waited out."""
        for _ in range(_RATE_LIMITS_WAITED_OUT):
            request = BaseRequest()
            request.http_method = HttpMethod.GET if body is None else HttpMethod.POST
            request.uri, request.token_types, request.body = f"/open-apis/{path}", {AccessTokenType.TENANT}, body
            request.headers = {"Content-Type": "application/json; charset=utf-8"}
            request.queries = [(name, str(value)) for name, value in query.items() if value is not None]
            with _reaching(path):
                async with self._calls:
                    # The SDK's async call blocks the event loop whenever it needs a new token.
                    raw = (await asyncio.to_thread(self._client.request, request)).raw
                answer = json.loads(raw.content) if raw.status_code != 429 else {}
            code = answer.get("code")
            if code == 0:
                return dict(answer.get("data") or answer)
            if raw.status_code != 429 and code not in _RATE_LIMITED:
                advice = "; `memroute doctor` names the missing scope" if code in _MISSING_SCOPE else ""
                message = f"Feishu refuses {path} with code {code}{advice}"
                raise PlatformError(message, code=str(code), transient=raw.status_code >= 500)
            headers = {name.lower(): value for name, value in raw.headers.items()}
            await asyncio.sleep(float(headers.get("x-ogw-ratelimit-reset", 1)))
        raise PlatformError(f"Feishu keeps limiting {path}", transient=True)

    async def pages(self, path: str, **query: str | int | None) -> AsyncIterator[Record]:
        """Each page of a list. A page may be empty and still not be the last."""
        token = None
        while True:
            yield (page := await self.call(path, None, page_token=token, **query))
            if not page.get("has_more"):
                return
            if not (token := page.get("page_token")):
                raise PlatformError(f"Feishu's answer to {path} is incomplete", transient=True)

    async def items(self, path: str, **query: str | int | None) -> AsyncIterator[Record]:
        """The entries of a list, from all its pages."""
        async for page in self.pages(path, **query):
            for item in page.get("items") or ():
                yield item


class Socket(ws.Client):  # type: ignore[misc]
    """The SDK's long connection, on the running event loop, and with an async handler.

    As it comes, the SDK takes over a loop of its own, cannot be stopped, and acknowledges an event as soon as a
    synchronous handler returns. Its handshake, frames, pings and joining of split events are used unchanged.
    """

    def __init__(self, settings: FeishuSettings) -> None:
        secret = settings.app_secret.get_secret_value()
        super().__init__(settings.app_id, secret, LogLevel.CRITICAL, domain=settings.api_url, auto_reconnect=False)

    async def endpoint(self) -> str:
        """A URL to connect to. Asking for it checks the app's id and secret, and takes no event from a running bot."""
        with _reaching("a connection"):
            return str(await asyncio.to_thread(self._get_conn_url, timeout=_TIMEOUT_SECONDS))

    async def connect(self) -> None:
        """Open the connection. `receive` closes it."""
        url = await self.endpoint()
        self._service_id = parse_qs(urlsplit(url).query)["service_id"][0]
        with _reaching("a connection"):
            self._conn = await websockets.connect(url, max_size=_LONGEST_FRAME_BYTES, close_timeout=1)

    async def receive(self, record: Callable[[Record], Awaitable[bool]]) -> None:
        """Until the connection ends. An event is acknowledged if `record` returns True, or else is sent again later."""
        try:
            await until_one_ends(self._read_frames(record), self._ping_loop())
        finally:
            await self._disconnect()

    async def _read_frames(self, record: Callable[[Record], Awaitable[bool]]) -> None:
        # Each event has a task, so that a slow one does not make the next miss its three seconds.
        async with asyncio.TaskGroup() as handlers:
            with suppress(websockets.ConnectionClosed):
                async for data in self._conn:
                    handlers.create_task(self._answer_frame(Frame.FromString(data), record))

    async def _answer_frame(self, frame: Any, record: Callable[[Record], Awaitable[bool]]) -> None:
        headers = {header.key: header.value for header in frame.headers}
        if headers.get("type") == "pong":
            await self._handle_control_frame(frame)
        elif headers.get("type") == "event":
            payload = self._combine(headers["message_id"], int(headers["sum"]), int(headers["seq"]), frame.payload)
            if payload is not None:
                frame.payload = json.dumps({"code": 200 if await record(json.loads(payload)) else 500}).encode()
                with suppress(websockets.ConnectionClosed):  # the event then comes again, as a duplicate
                    await self._write_message(frame.SerializeToString())


def is_chat_lost(error: PlatformError) -> bool:
    """Whether Feishu will not describe the chat to the bot, so that asking again would not help."""
    return error.code in _LOST


@contextmanager
def _reaching(subject: str) -> Iterator[None]:
    try:
        yield
    except (ObtainAccessTokenException, ClientException) as error:
        text = f"Feishu rejects feishu.app_id or feishu.app_secret (code {error.code}); a Lark app also needs api_url"
        raise PlatformError(text) from None
    except (ServerException, OSError, ValueError, websockets.WebSocketException) as error:
        text = f"Feishu cannot be reached for {subject} ({type(error).__name__})"
        raise PlatformError(text, transient=True) from None
