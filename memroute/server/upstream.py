"""The proxy's calls to the LLM endpoint. They use aiohttp, which takes a fraction of httpx's time for each."""

import urllib.request
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace
from typing import Literal, get_args

import aiohttp
import httpx
from fastapi import HTTPException, Request

from memroute.settings import LlmSettings

Path = Literal["chat/completions", "models"]

_TIMEOUT = aiohttp.ClientTimeout(sock_read=600, connect=10)  # as long as the `openai` package waits for each read
_IDLE_SECONDS = 5  # a call that met a connection as its server closed it could not be repeated
_LONGEST_HEADER = 1 << 16
# The caller's own credentials and cookies are for this server alone.
_SENT_ON = (
    *(b"accept", b"user-agent", b"openai-beta", b"idempotency-key"),
    *(b"x-client-request-id", b"http-referer", b"x-title"),
)
_KEPT_BACK = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"trailer", b"upgrade", b"alt-svc", b"set-cookie"),
    *(b"content-length", b"content-encoding", b"date", b"server", b"strict-transport-security"),
}
_SHORTEST_SECRET = 8  # a shorter key, such as "none", is a placeholder and may be an ordinary word


class Reply:
    def __init__(self, response: aiohttp.ClientResponse, key: str) -> None:
        self._response, self._key = response, key
        self.status, self.is_success = response.status, response.ok
        self.is_stream = response.ok and response.content_type == "text/event-stream"
        self.headers = [(name.lower(), value) for name, value in response.raw_headers if name.lower() not in _KEPT_BACK]

    async def whole(self) -> bytes:
        content = await self._response.read()
        may_quote_key = not self.is_success and len(self._key) >= _SHORTEST_SECRET
        return content.replace(self._key.encode(), b"[the server's key]") if may_quote_key else content

    async def next_chunk(self) -> bytes:
        """Empty at the end."""
        with _as_gateway():
            return await self._response.content.readany()


class Upstream:
    def __init__(self, llm: LlmSettings) -> None:
        self.model, base = llm.model, httpx.URL(llm.url.strip())
        root = base.path.rstrip("/").removesuffix("/chat/completions")
        self._urls = {path: str(base.copy_with(path=f"{root}/{path}")) for path in get_args(Path)}
        self._key = llm.key.get_secret_value().strip() if llm.key else ""
        self._headers = [("content-type", "application/json")]
        if self._key and not base.userinfo:
            self._headers.append(("authorization", f"Bearer {self._key}"))
        # Looked up once: aiohttp's own `trust_env` enters a thread for every call.
        proxies = {} if urllib.request.proxy_bypass(base.netloc.decode()) else urllib.request.getproxies()
        proxy = proxies.get(base.scheme) or proxies.get("all")
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(_tell_sent)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=httpx.create_ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),  # or one caller would get the cookies that were set for another
            skip_auto_headers=["accept-encoding"],
            timeout=_TIMEOUT,
            max_field_size=_LONGEST_HEADER,
            trace_configs=[tracing],
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def call(
        self, request: Request, path: Path, body: bytes | None = None, when_sent: Callable[[], object] = lambda: None
    ) -> AsyncIterator[Reply]:
        headers = [(k.decode(), v.decode(errors="replace")) for k, v in request.headers.raw if k in _SENT_ON]
        with _as_gateway():
            async with self._session.request(
                request.method,
                self._urls[path],
                headers=headers + self._headers,
                data=body,
                allow_redirects=False,
                proxy=self._proxy,
                trace_request_ctx={"when_sent": when_sent},
            ) as response:
                if 300 <= response.status < 400:  # the client would follow it, and go without memory
                    raise HTTPException(502, "the LLM endpoint answered with a redirect: check `url` under [llm]")
                yield Reply(response, self._key)


async def _tell_sent(_session: aiohttp.ClientSession, trace: SimpleNamespace, _chunk: object) -> None:
    trace.trace_request_ctx["when_sent"]()


@contextmanager
def _as_gateway() -> Iterator[None]:
    """The address may hold a secret, so errors do not quote it."""
    try:
        yield
    except TimeoutError:
        raise HTTPException(504, "the LLM endpoint did not answer in time") from None
    except aiohttp.ClientError as error:
        raise HTTPException(502, f"the call to the LLM endpoint failed ({type(error).__name__})") from None
