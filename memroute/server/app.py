"""Puts the routes of a node's roles together."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse

from memroute.adapters.runner import Adapters
from memroute.api.chat import MAX_EVENTS
from memroute.api.registry import WRONG_NODE, status_of
from memroute.bot import Handler
from memroute.errors import MemrouteError, describe_problems
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.memory import Memory
from memroute.server import mcp
from memroute.server.console import create_console
from memroute.server.guard import MAX_BODY_BYTES, Guard, refusal
from memroute.server.monitoring import Metrics, Readiness, Timing
from memroute.server.proxy import Proxy
from memroute.server.routes import api_router
from memroute.settings import Role

log = logging.getLogger(__name__)

_LIMITS = (
    f"A request may have {MAX_BODY_BYTES >> 20} MiB and {MAX_EVENTS:,} events, "
    f'and a text {MAX_TEXT_CHARACTERS:,} characters. An error is `{{"detail": "its cause"}}`.'
)


def create_app(memory: Memory, handler: Handler | None = None) -> FastAPI:
    """The API of an open memory, with the adapters that its settings name. `handler` writes their answers."""
    adapters = Adapters(memory, handler)
    readiness = Readiness(memory, adapters)
    metrics = Metrics(memory, adapters, readiness)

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
    app.state.adapters, app.state.readiness = adapters, readiness
    if Role.API in memory.roles:
        Proxy(memory).install(app)
        app.add_middleware(Guard, memory=memory)
        app.include_router(api_router())
        app.include_router(mcp.router)
        app.mount("/console", create_console(memory, adapters.health))
        for path in ("/", "/console"):  # relative, since behind a TLS proxy an absolute address would be http://
            app.add_route(path, lambda _request: RedirectResponse("console/"))
    else:
        app.add_route("/v1/{rest:path}", _lack_role, ["GET", "POST", "DELETE"])
    for router in (*(adapter.router for adapter in adapters.loaded), readiness.router, metrics.router):
        app.include_router(router)
    app.add_middleware(Timing, metrics=metrics)

    @app.get("/healthz", tags=["monitoring"])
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
        if (status := status_of(error)) == 503:
            log.error("%s", error)
        return refusal(request.scope, status, str(error))

    @app.exception_handler(HTTPException)
    async def turn_away(request: Request, error: HTTPException) -> JSONResponse:
        return refusal(request.scope, error.status_code, error.detail, error.headers)

    return app


async def _lack_role(request: Request) -> JSONResponse:
    """Not 404, which a client would take for a missing channel."""
    return refusal(request.scope, WRONG_NODE, "this node lacks the api role; ask one that has it")
