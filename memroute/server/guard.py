"""Checks the token and the size of a request before any of its body is parsed."""

import hmac
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memroute.memory.facade import Memory
from memroute.operations.tokens import FIRST_OPERATOR, Role, first_operators_token

MAX_BODY_BYTES = 32 << 20
_TOO_LARGE = f"the request is over the limit of {MAX_BODY_BYTES >> 20} MiB; send it in parts"


@dataclass(frozen=True)
class Caller:
    memory: Memory
    name: str
    role: Role


class Guard:
    def __init__(self, app: ASGIApp, memory: Memory) -> None:
        self._app, self._memory = app, memory
        self._first_token = first_operators_token(memory.parts).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1/"):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        caller = await self._caller(headers.get("authorization", ""))
        if caller is None:
            refusal = JSONResponse({"detail": "send a valid token as `Authorization: Bearer TOKEN`"}, 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return await refusal(scope, receive, send)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return await JSONResponse({"detail": _TOO_LARGE}, 413)(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        return await self._app({**scope, "memroute.caller": caller}, receive_within_limit, send)

    async def _caller(self, authorization: str) -> Caller | None:
        scheme, _, secret = authorization.partition(" ")
        secret = secret.strip(" ")
        if scheme.lower() != "bearer" or not secret:
            return None
        if hmac.compare_digest(secret.encode("latin-1"), self._first_token):
            return Caller(self._memory, FIRST_OPERATOR, "operator")
        token = await self._memory.find_token(secret)
        return Caller(self._memory, token.name, token.role) if token else None


class _Needs(HTTPBearer):
    """The caller, if their role is one of these. Being an HTTPBearer puts the scheme in the OpenAPI document."""

    def __init__(self, *roles: Role) -> None:
        super().__init__(scheme_name="token")
        self._roles = roles

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller: Caller = request.scope["memroute.caller"]
        if caller.role not in self._roles:
            raise HTTPException(403, f"this needs a token with the role {' or '.join(self._roles)}")
        return caller


Anyone = Annotated[Caller, Depends(_Needs("operator", "auditor", "bot"))]
Writer = Annotated[Caller, Depends(_Needs("operator", "bot"))]
Reader = Annotated[Caller, Depends(_Needs("operator", "auditor"))]
Operator = Annotated[Caller, Depends(_Needs("operator"))]
