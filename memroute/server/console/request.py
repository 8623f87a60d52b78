"""One request to the console: its sign-in session, what the user may do, and the helpers that render a page."""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property
from http import HTTPStatus
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlencode

from fastapi import Depends, Form, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from pydantic import BeforeValidator, Field, StringConstraints

from memroute import clock
from memroute.api.lookup import UnknownIdError
from memroute.api.messages import note_reading
from memroute.api.registry import status_of
from memroute.api.tokens import FIRST_OPERATOR, find_token, first_operators_token, list_tokens
from memroute.audience.directory import Directory
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import MAX_ID_CHARACTERS
from memroute.services import Services
from memroute.store import Connection, activity, audit, kv
from memroute.text.parts import describe

T = TypeVar("T")

LIFETIME = 12 * clock.HOUR

COOKIE = "memroute_console"
_OUTCOME_COOKIE, _OUTCOME_SECONDS, _LONGEST_OUTCOME = "memroute_outcome", 60, 300

# A form sends what was typed, and an empty string for what was not.
_blank_is_none = BeforeValidator(lambda value: value or None)
Typed = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=MAX_ID_CHARACTERS + 20, pattern=r"^[^\x00]*$")
]
Question = Annotated[str, StringConstraints(max_length=2000)]
Sent = Annotated[Typed, Form()]
Day = Annotated[Annotated[date, Field(ge=date(1900, 1, 1), le=date(2998, 12, 31))] | None, _blank_is_none]
Number = Annotated[Annotated[int, Field(ge=0, lt=2**62)] | None, _blank_is_none]
PageNumber = Annotated[int, Field(ge=1, le=1_000_000)]

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))

_MOST_NAMED = 3
_MESSAGES_READ, _MOST_OFFERED = 2000, 30


class User(NamedTuple):
    """A person who is signed in, named by their token."""

    name: str
    role: Literal["operator", "auditor"]


def sign_in(services: Services, token: str) -> str:
    """Start a session and return its secret. Only a digest is stored, and the session ends if the token is revoked."""
    token = token.strip()
    if hmac.compare_digest(token.encode(), first_operators_token(services).encode()):
        name = FIRST_OPERATOR
    elif found := find_token(services, token):
        name = found.name
    else:
        raise InvalidInputError("that is not a token of this memory, or it was revoked")
    secret = new_secret()
    if not (holder := _holder(services, name, secret)):
        raise InvalidInputError("that is a bot's token; the console needs an operator's or an auditor's")
    with services.database.write() as connection:
        kv.expire(connection)
        kv.put(connection, _session_key(secret), f"{name} {holder[1]}", LIFETIME)
        audit.record(connection, name, "sign-in")
    return secret


def user_of(services: Services, secret: str) -> User | None:
    with services.database.read() as connection:
        name, _, proof = (kv.get(connection, _session_key(secret)) or "").partition(" ")
    holder = _holder(services, name, secret) if name else None
    return holder[0] if holder and hmac.compare_digest(proof, holder[1]) else None


def sign_out(services: Services, secret: str) -> None:
    with services.database.write() as connection:
        kv.remove(connection, _session_key(secret))


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def sign(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), text.encode(), hashlib.sha256).hexdigest()


def _holder(services: Services, name: str, secret: str) -> tuple[User, str] | None:
    """The user whose token has this name now, and a proof that changes if the name is given to a new token."""
    if name == FIRST_OPERATOR:
        return User(name, "operator"), sign(secret, first_operators_token(services))
    token = next((token for token in list_tokens(services) if token.name == name), None)
    if token is None or token.role == "bot":
        return None
    return User(name, token.role), sign(secret, token.created_at.isoformat())


def _session_key(secret: str) -> str:
    return f"console session {sign(secret, 'session')}"


class SignedOutError(Exception):
    """Raised to send the browser to the sign-in page."""


class Visit:
    """One request to the console, with its user and the helpers that build its response."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.services: Services = request.app.state.memory.services
        self.root: str = request.scope.get("root_path", "")
        self.secret = request.cookies.get(COOKIE, "")

    @cached_property
    def user(self) -> User | None:
        return user_of(self.services, self.secret) if self.secret else None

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
        return sign(self.secret, "form")

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.root}{path}?{given}" if given else f"{self.root}{path}"

    def here(self, **changed: object) -> str:
        """This page's address, with some of its query changed."""
        path = self.request.scope["path"].removeprefix(self.root)
        return self.url(path, **{**self.request.query_params, **changed})

    def start_of(self, day: date | None) -> datetime | None:
        return datetime.combine(day, time.min, self.services.settings.timezone) if day else None

    def end_of(self, day: date | None) -> datetime | None:
        return self.start_of(day + timedelta(days=1)) if day else None

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        with labels(self.services) as named:
            shared = {"visit": self, "url": self.url, "named": named, "zone": self.services.settings.timezone}
            defaults = {"problem": None, "is_unknown": False, "outcome": self._outcome(), "address": None}
            html = TEMPLATES.get_template(f"{template}.html").render({**defaults, **shared, **values})
        response = HTMLResponse(html, status)
        if _OUTCOME_COOKIE in self.request.cookies:
            response.delete_cookie(_OUTCOME_COOKIE, self.root or "/")
        return response

    def form_page(self, template: str, answer: Callable[[], Mapping[str, Any]], /, **values: Any) -> Response:
        """Render a page with what `answer` returns.

        If that refuses the input, show the form as typed, with the error.
        """
        try:
            found = answer()
        except (InvalidInputError, NotFoundError) as error:
            is_unknown = isinstance(error, UnknownIdError)
            return self.page(template, status_of(error), problem=str(error), is_unknown=is_unknown, **values)
        return self.page(template, **{**values, **found})

    def reads(self, result: T) -> T:
        """Put in the audit log that this user is shown the people's words in `result`."""
        note_reading(self.services, self.actor, result)
        return result

    def failure(self, status: int, cause: str) -> Response:
        address = self.url("/") if self.request.method == "POST" else None
        return self.page("failure", status, heading=HTTPStatus(status).phrase, cause=cause, address=address)

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def telling(self, redirect: Response, outcome: str, look: Literal["good", "warn"] = "good") -> Response:
        """Have the next page say, once, what a form did. A signed cookie carries it, so a link cannot fake it."""
        shortened = outcome if len(outcome) <= _LONGEST_OUTCOME else f"{outcome[:_LONGEST_OUTCOME]}…"
        told = quote(f"{look} {shortened}", safe="")
        return self._set_cookie(redirect, _OUTCOME_COOKIE, f"{sign(self.secret, told)}.{told}", _OUTCOME_SECONDS)

    def _outcome(self) -> list[str] | None:
        """The look and the text that `telling` left."""
        proof, _, told = self.request.cookies.get(_OUTCOME_COOKIE, "").partition(".")
        return (
            unquote(told).split(" ", 1)
            if hmac.compare_digest(proof.encode(), sign(self.secret, told).encode())
            else None
        )

    def keep_secret(self, response: Response) -> Response:
        return self._set_cookie(response, COOKIE, self.secret)

    def _set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> Response:
        # Behind a TLS proxy the request arrives as HTTP, and only the Origin header shows that the browser uses HTTPS.
        is_tls = self.request.url.scheme == "https" or self.request.headers.get("origin", "").startswith("https:")
        response.set_cookie(name, value, seconds, path=self.root or "/", httponly=True, samesite="lax", secure=is_tls)
        return response


def _signed_in(visit: Annotated[Visit, Depends()]) -> Visit:
    if visit.user is None:
        raise SignedOutError
    return visit


def _checked_for_csrf(visit: Annotated[Visit, Depends()], csrf: Annotated[str, Form()] = "") -> Visit:
    is_from_here = visit.request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (is_from_here and visit.secret and hmac.compare_digest(csrf.encode(), visit.csrf.encode())):
        raise HTTPException(403, "this form is out of date or came from another site; go back, reload and try again")
    return visit


def _signed_in_form(
    visit: Annotated[Visit, Depends(_signed_in)], _: Annotated[Visit, Depends(_checked_for_csrf)]
) -> Visit:
    return visit


def _operator(visit: Annotated[Visit, Depends(_signed_in_form)]) -> Visit:
    if not visit.may_change:
        raise HTTPException(403, "an auditor can read everything and change nothing; this needs an operator's token")
    return visit


Anonymous = Annotated[Visit, Depends()]
AnonymousForm = Annotated[Visit, Depends(_checked_for_csrf)]
SignedIn = Annotated[Visit, Depends(_signed_in)]
SignedInForm = Annotated[Visit, Depends(_signed_in_form)]
OperatorForm = Annotated[Visit, Depends(_operator)]


@pass_context
def _local(context: Context, moment: datetime, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone(context["zone"]).strftime(pattern)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if count := int(abs(seconds) // length):
            return f"{count:,} {unit} ago" if seconds > 0 else f"in {count:,} {unit}"
    return "just now"


def _size(count: int) -> str:
    return next((f"{count / length:,.1f} {unit}" for unit, length in _SIZES if count >= length), f"{count} B")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"local": _local, "ago": _ago, "size": _size, "counted": counted, "number": "{:,}".format}
TEMPLATES.filters["origin"] = describe


class Active(NamedTuple):
    """The channels and people that were active most recently."""

    channels: list[str]
    people: dict[str, str]  # names, by identity


class Labels:
    """Display names of people and channels, for templates. The address stands in for a missing name."""

    def __init__(self, services: Services, connection: Connection) -> None:
        self._checker, self._connection = services.checker, connection
        self._name = cache(lambda identity: activity.latest_name(connection, identity))
        with services.directory(connection) as directory:
            self._directory: Directory = directory

    @cached_property
    def lately_active(self) -> Active:
        """The channels and people to suggest in a form."""
        said = activity.latest_speakers(self._connection, _MESSAGES_READ)
        keys = list(dict.fromkeys(channel for channel, _, _ in said))[:_MOST_OFFERED]
        people = dict.fromkeys(author for _, author, _ in said)
        names = {author: name for _, author, name in reversed(said) if name}
        return Active(
            [self._checker.room(key).address for key in keys],
            {author: names.get(author, author) for author in islice(people, _MOST_OFFERED)},
        )

    def person(self, identity: str) -> str:
        return self._name(identity) or identity

    def channel(self, address: str) -> str:
        with self._checker.directory(self._connection, 0):
            room = self._directory.rooms.get(address)
            members = sorted(islice(room.joined, _MOST_NAMED + 1)) if room else []
        if room and room.name:
            return room.name
        if room and room.readers == "members" and 0 < len(members) <= _MOST_NAMED:
            return f"DM · {', '.join(map(self.person, members))}"
        return address


@contextmanager
def labels(services: Services) -> Iterator[Labels]:
    with services.database.read() as connection:
        yield Labels(services, connection)
