"""One request to the console: who is asking, whether they may, and the ways to answer."""

import hmac
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from functools import cached_property
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BeforeValidator, Field, StringConstraints

from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import MAX_ID_CHARACTERS
from memroute.operations.labels import labels
from memroute.operations.oversight import sessions
from memroute.operations.parts import Parts
from memroute.server.console.templating import TEMPLATES
from memroute.server.guard import status_of

COOKIE = "memroute_console"

# A form sends what was typed, and an empty string for what was not.
_blank_is_none = BeforeValidator(lambda value: value or None)
Typed = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=MAX_ID_CHARACTERS + 20, pattern=r"^[^\x00]*$")
]
Sent = Annotated[Typed, Form()]
Day = Annotated[Annotated[date, Field(ge=date(1900, 1, 1), le=date(2998, 12, 31))] | None, _blank_is_none]
Number = Annotated[Annotated[int, Field(ge=0, lt=2**62)] | None, _blank_is_none]
PageNumber = Annotated[int, Field(ge=1, le=1_000_000)]


class SignedOutError(Exception):
    pass


class Visit:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.parts: Parts = request.app.state.memory.parts
        self.root: str = request.scope.get("root_path", "")
        self.secret = request.cookies.get(COOKIE, "")

    @cached_property
    def user(self) -> sessions.User | None:
        return sessions.user_of(self.parts, self.secret) if self.secret else None

    @property
    def actor(self) -> str:
        if self.user is None:
            raise SignedOutError
        return self.user.name

    @property
    def may_change(self) -> bool:
        return self.user is not None and self.user.role == "operator"

    @property
    def csrf(self) -> str:
        return sessions.sign(self.secret, "form")

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.root}{path}?{given}" if given else f"{self.root}{path}"

    def here(self, **changed: object) -> str:
        """This page's address, with some of its query changed."""
        path = self.request.scope["path"].removeprefix(self.root)
        kept = {name: value for name, value in self.request.query_params.items() if name != "done"}
        return self.url(path, **kept | changed)

    def start_of(self, day: date | None) -> datetime | None:
        return datetime.combine(day, time.min, self.parts.settings.timezone) if day else None

    def end_of(self, day: date | None) -> datetime | None:
        return self.start_of(day + timedelta(days=1)) if day else None

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        with labels(self.parts) as named:
            shared = {"visit": self, "url": self.url, "named": named, "zone": self.parts.settings.timezone}
            html = TEMPLATES.get_template(f"{template}.html").render({"problem": None, **shared, **values})
        return HTMLResponse(html, status)

    def form_page(self, template: str, answer: Callable[[], Mapping[str, Any]], /, **values: Any) -> Response:
        """A page whose form stays as it was typed, with the cause beside it, if `answer` refuses the input."""
        try:
            found = answer()
        except (InvalidInputError, NotFoundError) as error:
            return self.page(template, status_of(error), problem=str(error), **values)
        return self.page(template, **values, **found)

    def failure(self, status: int, cause: str) -> Response:
        return self.page("failure", status, heading=HTTPStatus(status).phrase, cause=cause)

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def keep_secret(self, response: Response) -> Response:
        # Behind a TLS proxy the request itself is plain, and only the browser's Origin tells.
        is_tls = self.request.url.scheme == "https" or self.request.headers.get("origin", "").startswith("https:")
        response.set_cookie(COOKIE, self.secret, path=self.root or "/", httponly=True, samesite="lax", secure=is_tls)
        return response


def _signed_in(visit: Annotated[Visit, Depends()]) -> Visit:
    if visit.user is None:
        raise SignedOutError
    return visit


def _unforged(visit: Annotated[Visit, Depends()], csrf: Annotated[str, Form()] = "") -> Visit:
    is_from_here = visit.request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (is_from_here and visit.secret and hmac.compare_digest(csrf.encode(), visit.csrf.encode())):
        raise HTTPException(403, "this form is out of date or came from another site; go back, reload and try again")
    return visit


def _sender(visit: Annotated[Visit, Depends(_signed_in)], _: Annotated[Visit, Depends(_unforged)]) -> Visit:
    return visit


def _operator(visit: Annotated[Visit, Depends(_sender)]) -> Visit:
    if not visit.may_change:
        raise HTTPException(403, "an auditor can read everything and change nothing; this needs an operator's token")
    return visit


Stranger = Annotated[Visit, Depends()]
StrangersForm = Annotated[Visit, Depends(_unforged)]
Reader = Annotated[Visit, Depends(_signed_in)]
ReadersForm = Annotated[Visit, Depends(_sender)]
OperatorsForm = Annotated[Visit, Depends(_operator)]
