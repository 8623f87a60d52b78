"""A chat page for a web site, and the WebSocket behind it. A visitor's chat is their DM with the bot."""

import asyncio
import html
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Annotated, Any, Literal

import jwt
from fastapi import HTTPException, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from memroute.adapters.base import Adapter, Finding, forever
from memroute.bot import Heard, Responder, quotes
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import RateLimit
from memroute.errors import InvalidInputError, MemrouteError, describe_problems
from memroute.events import Message, whole_number_as_text
from memroute.settings import WebChatSettings
from memroute.text.parts import clean_name

_AUDIENCE = "memroute"
_GUEST = "guest-"
_GUEST_LIFETIME = timedelta(days=365)

LONGEST_TEXT = 8000
UNAUTHORIZED, MALFORMED, TRY_AGAIN = 4401, 4400, 1013  # closing codes
_REPLAYED = 200
_MOST_SOCKETS = 10  # of one visitor
_HELLO_SECONDS, _PUSH_SECONDS = 10, 5
_ASSETS = {"chat.css": "text/css", "chat.js": "text/javascript", "embed.js": "text/javascript"}
_BOT = "webchat:bot"  # outside `web:`, so that no visitor can have this identity

Frame = dict[str, Any]


class Visitor(BaseModel):
    """The claims in a visitor's token."""

    model_config = ConfigDict(frozen=True)

    sub: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$"), BeforeValidator(whole_number_as_text)]
    name: Annotated[str | None, BeforeValidator(lambda name: clean_name(name) if isinstance(name, str) else None)] = (
        None
    )
    exp: float
    guest: Annotated[bool, BeforeValidator(bool)] = False

    @property
    def identity(self) -> str:
        """The visitor's address, which is also the address of their chat."""
        return f"web:{self.sub}"


def visitor_token(secret: str, visitor: str, name: str | None = None, lifetime: timedelta = timedelta(hours=12)) -> str:
    """Make the token that lets a logged-in user of your site open the chat, as the identity `web:<visitor>`.

    Call it on your server, with `secret` from `[webchat]`. `name` is their display name. The chat disconnects when
    `lifetime` has passed.
    """
    return _signed(secret, lifetime, sub=visitor, name=name)


def guest_token(secret: str) -> str:
    """Make a token for a new anonymous visitor."""
    return _signed(secret, _GUEST_LIFETIME, sub=_GUEST + secrets.token_hex(12), name="Guest", guest=True)


def read_token(secret: str, token: str) -> Visitor:
    """Check a visitor's token and return its claims. Raises InvalidInputError if it is invalid or has expired."""
    try:
        # Many sites make `sub` a number, and a clock that runs ahead puts `iat` in the future.
        unchecked: Any = dict.fromkeys(("verify_sub", "verify_jti", "verify_iat"), False)
        claims = jwt.decode(token, secret, ["HS256"], unchecked, audience=_AUDIENCE)
        return Visitor.model_validate(claims)
    except jwt.ExpiredSignatureError:
        raise InvalidInputError("the visitor's token has expired") from None
    except (jwt.InvalidTokenError, ValidationError):
        raise InvalidInputError(
            "the visitor's token needs sub, exp and aud=memroute, signed HS256 with the secret"
        ) from None


def _signed(secret: str, lifetime: timedelta, **claims: object) -> str:
    return jwt.encode({"aud": _AUDIENCE, "exp": datetime.now(UTC) + lifetime, **claims}, secret, "HS256")


class _Hello(BaseModel):
    """The first frame that the page sends."""

    type: Literal["hello"]
    token: str | None = None


class _Said(BaseModel):
    """A frame with a visitor's message."""

    type: Literal["message"]
    id: Annotated[str, Field(pattern=r"^v-[A-Za-z0-9-]{1,64}$")]  # the bot's own ids start otherwise
    text: Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT)]


class WebChat(Adapter):
    """A chat page at `/chat/`, in which each visitor has a DM with the bot.

    Call `app.include_router(chat.router)` on your FastAPI app, and serve it inside `async with chat.running()`. Give
    your users a `visitor_token`, or allow guests in the settings.
    """

    name = "web"

    def __init__(self, responder: Responder, settings: WebChatSettings) -> None:
        self._settings, self._secret = settings, settings.secret.get_secret_value()
        super().__init__(responder, self._secret)
        self._sockets: dict[str, set[WebSocket]] = {}
        self._unrecorded: dict[str, Message] = {}  # answers that are sent and not yet in the store
        self._messages, self._new_guests = RateLimit(60, 60), RateLimit(600, 3600)
        self.router.add_api_route("/chat/", self._page)
        self.router.add_api_route("/chat/{name}", self._asset)
        self.router.add_api_websocket_route("/chat/socket", self._converse)
        responder.attach(self, has_groups=False)

    async def run(self) -> None:
        """Answer what was left pending, and then wait until cancelled. `running` calls it for you."""
        await self.responder.resume(self)
        self.note_working()
        await forever()

    async def close(self) -> None:
        """Do nothing: the sockets belong to the server, which closes them."""

    async def stand_by(self) -> None:
        """Close the open sockets, so that the pages reconnect to the node that runs the adapters."""
        await super().stand_by()
        sockets = [socket for its in self._sockets.values() for socket in its]
        await asyncio.gather(*(_close(socket, TRY_AGAIN, "connect again") for socket in sockets))

    async def examine(self) -> list[Finding]:
        """Describe who can use the chat, for `memroute doctor`."""
        if not (self._settings.guests or self._settings.origins):
            text = "/chat/ admits no guests and no site may embed it, so it opens only from a link with a signed token"
            return [Finding(self.name, "warning", text, "run `memroute init` to admit guests or to name your site")]
        who = "anyone who can reach it" if self._settings.guests else "visitors with a signed token"
        sites = ", ".join(self._settings.origins) or "no other site"
        return [Finding(self.name, "ok", f"/chat/ is open to {who}; {sites} may embed it")]

    def split(self, text: str) -> list[str]:
        """Return the answer as one message, since the page has no length limit."""
        return [text] if text.strip() else []

    async def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        """Push an answer to the visitor's open pages.

        A visitor who is away gets it with the history on reconnecting.
        """
        id, now = f"b-{secrets.token_hex(8)}", datetime.now(UTC)
        answer = self._unrecorded[id] = Message(
            channel=request.channel,
            id=id,
            author=_BOT,
            text=part,
            at=now,
            role="assistant",
            reply_to=request.id or None,
        )
        try:
            await self._push(answer)
            yield answer
        finally:
            del self._unrecorded[id]

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> None:
        """Do nothing: every chat has one reader, who never changes."""

    async def _page(self) -> HTMLResponse:
        ancestors = " ".join(["'self'", *self._settings.origins])
        policy = (
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
            f"base-uri 'none'; form-action 'none'; frame-ancestors {ancestors}"
        )
        page = _read("index.html").replace("{title}", html.escape(self._settings.title))
        return HTMLResponse(page, headers={"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"})

    async def _asset(self, name: str) -> Response:
        if name not in _ASSETS:
            raise HTTPException(404, "the chat page has no such file")
        return Response(_read(name), media_type=_ASSETS[name], headers={"Cache-Control": "max-age=300"})

    async def _converse(self, socket: WebSocket) -> None:
        origin = socket.headers.get("origin")  # only browsers send one, and only they need guarding
        if origin and origin not in self._settings.origins and origin.partition("://")[2] != socket.headers.get("host"):
            return await socket.close()
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                async with asyncio.timeout(_HELLO_SECONDS):
                    hello = _Hello.model_validate_json(await _next_frame(socket))
                self.check_receiving()
                token = hello.token or self._admit_guest()
                visitor = read_token(self._secret, token)
                if visitor.guest and not self._settings.guests:
                    raise InvalidInputError("this chat no longer admits guests")
                async with asyncio.timeout(visitor.exp - time.time()):
                    await self._serve(socket, visitor, None if hello.token else token)
            except TimeoutError:
                await _close(socket, UNAUTHORIZED, "the visitor's token has expired, or was not sent")
            except ValidationError as error:
                await _close(socket, MALFORMED, describe_problems(error.errors()))
            except InvalidInputError as error:
                await _close(socket, UNAUTHORIZED, str(error))
            except HTTPException as error:
                await _close(socket, TRY_AGAIN, error.detail)
            except MemrouteError as error:  # the page sends again whatever was not acknowledged
                self.note_failure(error)
                await _close(socket, TRY_AGAIN, "not recorded; connect and send it again")

    def _admit_guest(self) -> str:
        if not self._settings.guests:
            raise InvalidInputError("this chat needs a visitor's token")
        if not self._new_guests.take():
            raise InvalidInputError("too many new guests; try again later")
        return guest_token(self._secret)

    async def _serve(self, socket: WebSocket, visitor: Visitor, new_token: str | None) -> None:
        channel = visitor.identity
        sockets = self._sockets.setdefault(channel, set())
        if len(sockets) >= _MOST_SOCKETS:
            return await _close(socket, TRY_AGAIN, f"a visitor may have {_MOST_SOCKETS} chats open")
        # Listening starts before the replay is read, so nothing falls between them. The page drops repeats.
        sockets.add(socket)
        try:
            fresh = [_frame(answer) for answer in self._unrecorded.values() if answer.channel == channel]
            replay = [
                {"id": q.id, "role": "assistant" if q.assistant else "user", "text": q.text, "at": q.at.isoformat()}
                for q in await self.responder.call(quotes.transcript, channel, channel, _REPLAYED)
            ]
            messages = {frame["id"]: frame for frame in replay + fresh}  # an answer may be recorded meanwhile
            await socket.send_json({"type": "ready", "token": new_token, "messages": [*messages.values()]})
            while True:
                await self._take(socket, visitor, _Said.model_validate_json(await _next_frame(socket)))
        finally:
            sockets.discard(socket)
            if not sockets:
                del self._sockets[channel]

    async def _take(self, socket: WebSocket, visitor: Visitor, said: _Said) -> None:
        who = visitor.identity
        await self._messages.enter(who)
        message = Message(channel=who, id=said.id, author=who, name=visitor.name, text=said.text, at=datetime.now(UTC))
        with self.recording():
            await self.responder.declare_dm(who, who)
            await self.responder.hear([], Heard(message, said.text, direct=True))
        await socket.send_json({"type": "ack", "id": said.id, "at": _frame(message)["at"]})
        await self._push(message, but=socket)

    async def _push(self, message: Message, but: WebSocket | None = None) -> None:
        for socket in self._sockets.get(message.channel, set()) - {but}:
            # A page that has gone, or has stopped reading, catches up when it connects again.
            with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
                async with asyncio.timeout(_PUSH_SECONDS):
                    await socket.send_json({"type": "message", **_frame(message)})


def _frame(message: Message) -> Frame:
    return {"id": message.id, "role": message.role, "text": message.text, "at": message.at and message.at.isoformat()}


def _read(name: str) -> str:
    return (files(__package__) / "webchat_page" / name).read_text(encoding="utf-8")


async def _next_frame(socket: WebSocket) -> str | bytes:
    frame = await socket.receive()
    if frame["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(frame.get("code", 1000))
    return frame.get("text") or frame.get("bytes") or ""


async def _close(socket: WebSocket, code: int, reason: str) -> None:
    with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):  # it is closed already, or has stopped reading
        async with asyncio.timeout(_PUSH_SECONDS):
            await socket.close(code, reason.encode()[:120].decode(errors="ignore"))  # a closing frame holds no more
