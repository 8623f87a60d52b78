"""Puts the console's pages together, behind its security headers and its limits."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from memroute.adapters.base import Health
from memroute.api.registry import status_of
from memroute.errors import MemrouteError, StorageError, describe_problems
from memroute.memory import Memory
from memroute.server.console.pages import (
    access,
    blocks,
    catchup,
    channels,
    entities,
    overview,
    questions,
    records,
    sign_in,
)
from memroute.server.console.request import SignedOutError, Visit

log = logging.getLogger(__name__)

_LONGEST_FORM_BYTES = 256 << 10
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_console(memory: Memory, adapters: Callable[[], Sequence[Health]] = tuple) -> FastAPI:
    """The console, as an application to mount under any path. `adapters` returns each platform's health."""
    app = FastAPI(openapi_url=None)
    app.state.memory, app.state.adapters = memory, adapters
    for part in (sign_in, overview, channels, catchup, access, blocks, questions, entities, records):
        app.include_router(part.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.middleware("http")
    async def secure(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request) or await answer(request)
        response.headers.update(_HEADERS)
        # Pages hold chat text, which must not outlive an erasure in a browser's cache.
        response.headers["Cache-Control"] = "no-cache" if "etag" in response.headers else "no-store"
        return response

    @app.exception_handler(SignedOutError)
    def ask_for_token(request: Request, _error: SignedOutError) -> Response:
        visit = Visit(request)
        return visit.redirect("/sign-in", next=visit.here() if request.method == "GET" else None)

    @app.exception_handler(RequestValidationError)
    def refuse(request: Request, error: RequestValidationError) -> Response:
        return Visit(request).failure(422, describe_problems({**p, "loc": p["loc"][1:]} for p in error.errors()))

    @app.exception_handler(HTTPException)
    def decline(request: Request, error: HTTPException) -> Response:
        return Visit(request).failure(error.status_code, error.detail)

    @app.exception_handler(MemrouteError)
    def fail(request: Request, error: MemrouteError) -> Response:
        if status_of(error) == 503:
            log.error("%s", error)
        try:
            return Visit(request).failure(status_of(error), str(error))
        except StorageError:  # a page needs the store too, and without it nobody is known to be signed in
            return PlainTextResponse("The store cannot be reached. The server's log has the cause.", 503)

    return app


def _refusal(request: Request) -> Response | None:
    """Refuse a form that is too large. Forms are parsed before the sender is authenticated, so this comes first."""
    if request.method != "POST":
        return None
    if "transfer-encoding" in request.headers:
        return PlainTextResponse("a form needs a Content-Length", 411)
    if int(request.headers.get("content-length", 0)) > _LONGEST_FORM_BYTES:
        return PlainTextResponse(f"the form is over the limit of {_LONGEST_FORM_BYTES >> 10} KiB", 413)
    return None
