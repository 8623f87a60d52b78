"""Checks the token, its limits and the size of a request before any of its body is parsed."""

import hmac
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memroute.api.registry import OPERATIONS, READ_IN_CHANNEL, WRITE_IN_CHANNEL, Permission
from memroute.api.tokens import FIRST_OPERATOR, first_operators_token
from memroute.audience.scope_limits import covers, limited_to_channels
from memroute.errors import InvalidInputError, StorageError
from memroute.memory import Memory
from memroute.models import Card, TokenRole

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 32 << 20
_TOO_LARGE = f"the request is over the limit of {MAX_BODY_BYTES >> 20} MiB; send it in parts"
# Parsed JSON can take thirty times its bytes, and each wrong value becomes an error object. So values are counted.
_OPENAI_PROMPTS = ("/v1/chat/completions", "/v1/responses", "/v1/responses/input_tokens")
_ANTHROPIC_PROMPTS = ("/v1/messages", "/v1/messages/count_tokens")
_BULK_ROUTES = ("/v1/events", *_OPENAI_PROMPTS, *_ANTHROPIC_PROMPTS)
_MOST_IN_BULK, _MOST_ELSEWHERE = (500_000, 4_000_000), (50_000, 50_000)  # objects, lists and fields; list entries
_SCANNED_AT_ONCE = 1 << 16
_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}


@dataclass(frozen=True)
class Caller:
    """Who is calling, by their token, and the limits of that token."""

    memory: Memory
    name: str
    role: TokenRole
    channels: Collection[str] | None = None
    channel: str | None = None
    speaker: str | None = None

    @property
    def is_limited(self) -> bool:
        return self.channels is not None or self.channel is not None

    def check(self, channel: str | None, speaker: str | None, place: str = "") -> None:
        """Refuse unless this caller may act in that channel for that speaker. Only a bot has to name them."""
        if self.role != "bot":
            return
        if not (channel and speaker):
            raise HTTPException(403, f"{place}a token with the role bot needs channel and speaker")
        if self.channel and (channel, speaker) != (self.channel, self.speaker):
            raise HTTPException(403, f"{place}this token is bound to {self.speaker} in {self.channel}")
        if self.channels is not None and not covers(self.channels, channel):
            raise HTTPException(403, f"{place}this token is limited to other channels")

    def channel_and_speaker(self, channel: str | None, speaker: str | None) -> tuple[str, str]:
        """The channel and speaker that were named, or else the token's own."""
        channel, speaker = channel or self.channel, speaker or self.speaker
        if not (channel and speaker):
            raise InvalidInputError(
                "name the channel and the speaker in the headers X-Memroute-Channel and X-Memroute-Speaker, "
                "or use a token that is bound to them"
            )
        self.check(channel, speaker)
        return channel, speaker

    async def call(self, name: str, /, *args: object, **arguments: object) -> Any:
        """Run an operation under this caller's name in the audit log. The caller's rights must have been checked."""
        operation = OPERATIONS[name]
        if operation.takes_actor and not (operation.logs_reading and self.role == "bot"):
            arguments["actor"] = self.name
        result = await getattr(self.memory, name)(*args, **arguments)
        if isinstance(result, Card) and self.channels is not None:
            # Who a person is on other platforms lies outside a limited token's channels.
            return result.model_copy(update={"identities": []})
        return result


def own_header(request: Request, name: str) -> str | None:
    """`X-Memroute-<name>`, in UTF-8. It may be percent-encoded, since many clients send only ASCII."""
    value = request.headers.get(f"x-memroute-{name}")
    try:
        return unquote(value.encode("latin-1").decode(), errors="strict") if value else None
    except UnicodeDecodeError:
        raise InvalidInputError(f"X-Memroute-{name.title()}: should be UTF-8") from None


def bearer_token(headers: Headers) -> str:
    """Empty if there is none."""
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip(" ") if scheme.lower() == "bearer" else ""


def is_anthropic(scope: Scope) -> bool:
    """Whether the request is in Anthropic's API. `GET /v1/messages` is memroute's own, and both vendors list models."""
    if scope["path"].endswith("/v1/models"):
        return "anthropic-version" in Headers(scope=scope)
    return bool(scope["method"] == "POST" and scope["path"].endswith(_ANTHROPIC_PROMPTS))


def openai_error(status: int, cause: str) -> dict[str, object]:
    return {"error": {"message": cause, "type": "server_error" if status >= 500 else "invalid_request_error"}}


def anthropic_error(status: int, cause: str) -> dict[str, object]:
    kind = _ANTHROPIC_ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": cause}}


def refusal(scope: Scope, status: int, cause: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    body: dict[str, object] = {"detail": cause}
    if is_anthropic(scope):  # each vendor's clients look for the cause in a place of their own
        body |= anthropic_error(status, cause)
    elif scope["path"].endswith((*_OPENAI_PROMPTS, "/v1/models")):
        body |= openai_error(status, cause)
    return JSONResponse(body, status, headers)


class _BodyMeter:
    """Refuses a body as soon as it has too many bytes or JSON values, without parsing it."""

    def __init__(self, path: str) -> None:
        self._most_structures, self._most_entries = _MOST_IN_BULK if path.endswith(_BULK_ROUTES) else _MOST_ELSEWHERE
        self._bytes = self._structures = self._entries = 0
        self._is_in_string, self._open_escape = False, b""

    def add(self, chunk: bytes) -> None:
        self._bytes += len(chunk)
        if self._bytes > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        for start in range(0, len(chunk), _SCANNED_AT_ONCE):
            syntax = self._outside_strings(chunk[start : start + _SCANNED_AT_ONCE])
            self._structures += sum(map(syntax.count, b"{[:"))
            self._entries += syntax.count(b",")
            if self._structures > self._most_structures or self._entries > self._most_entries:
                raise HTTPException(
                    413,
                    f"the request is over the limit of {self._most_structures:,} JSON objects, lists and fields, or "
                    f"of {self._most_entries:,} entries; send it in parts",
                )

    def _outside_strings(self, piece: bytes) -> bytes:
        piece = (self._open_escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.split(b'"')
        outside = runs[self._is_in_string :: 2]
        self._is_in_string ^= len(runs) % 2 == 0
        return b"".join(outside)


class Guard:
    """Middleware that lets a request under `/v1` through only with a valid token and a body within the limits."""

    def __init__(self, app: ASGIApp, memory: Memory) -> None:
        self._app, self._memory = app, memory
        self._first_token = first_operators_token(memory.services).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1/"):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        secret = (is_anthropic(scope) and headers.get("x-api-key")) or bearer_token(headers)
        try:
            caller = await self._caller(secret, getattr(scope["app"].state, "local_token", None))
        except StorageError as error:  # whoever asks is not known yet, and the cause may name a host
            log.error("%s", error)
            return await refusal(scope, 503, "the token cannot be checked now; send it again")(scope, receive, send)
        if caller is None:
            header = "x-api-key:" if is_anthropic(scope) else "Authorization: Bearer"
            cause = f"send a valid token as `{header} TOKEN`"
            return await refusal(scope, 401, cause, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return await refusal(scope, 413, _TOO_LARGE)(scope, receive, send)
        meter = _BodyMeter(scope["path"])

        async def receive_within_limit() -> Message:
            # FastAPI reads and parses a body before it runs the route's dependencies. The route is known by now.
            for needs in _needs_of(scope):
                needs.check(caller)
            message = await receive()
            meter.add(message.get("body", b""))
            return message

        scope["memroute.caller"] = caller
        with limited_to_channels(caller.channels):
            return await self._app(scope, receive_within_limit, send)

    async def _caller(self, secret: str, local_token: str | None) -> Caller | None:
        if not secret:
            return None
        if hmac.compare_digest(secret.encode("latin-1"), self._first_token):
            return Caller(self._memory, FIRST_OPERATOR, "operator")
        if local_token and hmac.compare_digest(secret.encode("latin-1"), local_token.encode()):
            return Caller(self._memory, "cli:local", "auditor")
        if (token := await self._memory.find_token(secret)) is None:
            return None
        return Caller(self._memory, token.name, token.role, token.channels, token.channel, token.speaker)


class Needs(HTTPBearer):
    """The caller, if their token has the permission. Being an HTTPBearer puts the scheme in the OpenAPI document."""

    def __init__(self, permission: Permission) -> None:
        super().__init__(scheme_name="token")
        self._permission = permission

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller: Caller = request.scope["memroute.caller"]
        self.check(caller)
        return caller

    def check(self, caller: Caller) -> None:
        if caller.role not in self._permission.roles:
            raise HTTPException(403, f"this needs a token with the role {' or '.join(self._permission.roles)}")
        if caller.is_limited and not self._permission.per_channel:
            raise HTTPException(403, "this reaches beyond single channels, so a limited or bound token cannot call it")


def _needs_of(scope: Scope) -> list[Needs]:
    route = scope.get("route")
    dependencies = route.dependant.dependencies if isinstance(route, APIRoute) else []
    return [dependency.call for dependency in dependencies if isinstance(dependency.call, Needs)]


# For routes that are written by hand. They admit a limited token, so they must `check` each channel and speaker.
ChannelReader = Annotated[Caller, Depends(Needs(READ_IN_CHANNEL))]
ChannelWriter = Annotated[Caller, Depends(Needs(WRITE_IN_CHANNEL))]
