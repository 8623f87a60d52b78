"""Puts the routes together and serves them."""

import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from memroute.adapters.runner import Adapters
from memroute.bot import Handler
from memroute.errors import InvalidInputError, MemrouteError, NotFoundError, describe_problems
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.memory.facade import Memory
from memroute.operations.chat import MAX_EVENTS
from memroute.operations.tokens import TOKEN_FILE
from memroute.server import bot_routes, fact_routes, mcp_routes, operator_routes
from memroute.server.address import announced
from memroute.server.console import create_console
from memroute.server.guard import MAX_BODY_BYTES, Guard, refusal
from memroute.server.proxy import Proxy

log = logging.getLogger(__name__)

_LIMITS = (
    f"A request may have {MAX_BODY_BYTES >> 20} MiB and {MAX_EVENTS:,} events, "
    f'and a text {MAX_TEXT_CHARACTERS:,} characters. An error is `{{"detail": "its cause"}}`.'
)
_DRAIN_SECONDS = 30
_LONGEST_FRAME_BYTES = 1 << 17


def create_app(memory: Memory, handler: Handler | None = None) -> FastAPI:
    """The API of an open memory, with the adapters that its settings name. `handler` writes their answers."""
    adapters = Adapters(memory, handler)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with adapters.running():
            yield

    # The interactive docs pages load scripts from elsewhere, so only the OpenAPI document is served.
    app = FastAPI(
        title="memroute",
        version=version("memroute"),
        description=_LIMITS,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.adapters = adapters
    app.add_middleware(Guard, memory=memory)
    app.include_router(bot_routes.router)
    app.include_router(operator_routes.router)
    app.include_router(fact_routes.router)
    app.include_router(Proxy(memory).router)
    app.include_router(mcp_routes.router)
    for adapter in adapters.loaded:
        app.include_router(adapter.router)
    app.mount("/console", create_console(memory, adapters.health))

    @app.get("/healthz", tags=["bots"])
    async def get_health() -> dict[str, str]:
        return {"status": "ready"}

    @app.exception_handler(RequestValidationError)
    async def refuse(_request: Request, error: RequestValidationError) -> JSONResponse:
        problems = [
            {**p, "loc": p["loc"][1:] if p["loc"][1:] and p["type"] != "json_invalid" else p["loc"]}
            for p in error.errors()
        ]
        hint = "; send JSON, with `Content-Type: application/json`" if isinstance(error.body, bytes) else ""
        return JSONResponse({"detail": describe_problems(problems) + hint}, 422)

    @app.exception_handler(MemrouteError)
    async def fail(request: Request, error: MemrouteError) -> JSONResponse:
        status = 422 if isinstance(error, InvalidInputError) else 404 if isinstance(error, NotFoundError) else 503
        if status == 503:
            log.error("%s", error)
        return refusal(request.scope, status, str(error))

    @app.exception_handler(HTTPException)
    async def turn_away(request: Request, error: HTTPException) -> JSONResponse:
        return refusal(request.scope, error.status_code, error.detail, error.headers)

    return app


async def serve(memory: Memory, host: str, port: int, ready: Callable[[int], Awaitable[None]] | None = None) -> None:
    """Until SIGTERM or Ctrl-C, after which calls in progress are finished. `ready` is told the port first."""
    with _listen(host, port) as listener:
        async with memory:
            app = create_app(memory)
            config = uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=_DRAIN_SECONDS,
                ws_max_size=_LONGEST_FRAME_BYTES,
            )
            server = uvicorn.Server(config)
            # Uvicorn raises the signal again when it has stopped, which would end the process before the memory closes.
            for stop in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop, server.handle_exit)
            listener.listen()  # so that whoever is told of the port is not turned away
            where = "MEMROUTE_TOKEN" if memory.settings.token else memory.parts.folder / TOKEN_FILE
            log.info(
                "listening on http://%s:%d; the first operator's token is in %s", host, listener.getsockname()[1], where
            )
            log.info("embeddings are %s", (await memory.status()).embeddings)
            log.info("the console is at http://%s:%d/console/", host, listener.getsockname()[1])
            if ready:
                await ready(listener.getsockname()[1])
            gc.freeze()  # or every full collection walks the libraries' objects, and stalls a reply
            with announced(memory.parts.folder, host, listener.getsockname()[1], memory.settings.timezone.key) as token:
                app.state.local_token = token
                await server.serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Bound before the memory opens, so that a port in use is refused at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InvalidInputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener
