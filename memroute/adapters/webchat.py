"""A chat page for a web site, and the WebSocket behind it. A visitor's chat is their DM with the bot."""

import asyncio
import html
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Annotated, Any, Literal

import jwt
from fastapi import HTTPException, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from starlette.requests import HTTPConnection

from memroute.adapters.base import Adapter, Finding, forever
from memroute.bot import Heard, Responder, quotes
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import RateLimit
from memroute.errors import InvalidInputError, MemrouteError, describe_problems
from memroute.events import Message, whole_number_as_text
from memroute.services import Services
from memroute.settings import WebChatSettings
from memroute.store import channels, messages, state
from memroute.text.parts import clean_name

log = logging.getLogger(__name__)

_AUDIENCE = "memroute"
_GUEST = "guest-"
_GUEST_LIFETIME = timedelta(days=365)

LONGEST_TEXT = 8000
# The codes with which a socket is closed.
MALFORMED, UNAUTHORIZED, TOO_MANY_TABS, TOO_MANY_GUESTS, TRY_AGAIN = 4400, 4401, 4429, 4503, 1013
_REPLAYED = 200
_MOST_SOCKETS = 10  # of one visitor
_HELLO_SECONDS, _PUSH_SECONDS = 10, 5
_WAIT_NOTICE_SECONDS = 3  # well within the silence after which the page gives a server up
_ASSETS = {"chat.css": "text/css", "chat.js": "text/javascript", "embed.js": "text/javascript"}
_BOT = "webchat:bot"  # outside `web:`, so that no visitor can have this identity

Frame = dict[str, Any]


class Visitor(BaseModel):
    """The claims in a visitor's token."""

    model_config = ConfigDict(frozen=True)

    sub: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$"), BeforeValidator(whole_number_as_text)]
    name: Annotated[str | None, BeforeValidator(lambda it: clean_name(it) if isinstance(it, str) else None)] = None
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
    except jwt.InvalidSignatureError:
        raise InvalidInputError("the visitor's token was not signed with webchat.secret") from None
    except jwt.InvalidTokenError:
        raise InvalidInputError("the visitor's token should be a JWT with aud=memroute, signed HS256") from None
    except ValidationError as error:
        raise InvalidInputError(f"the visitor's token has a bad claim: {describe_problems(error.errors())}") from None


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


class _Ping(BaseModel):
    """A frame that asks whether the server is still there."""

    type: Literal["ping"]


_PAGE_FRAME: TypeAdapter[_Said | _Ping] = TypeAdapter(Annotated[_Said | _Ping, Field(discriminator="type")])


class _RefusalError(Exception):
    """Ends a visit with this closing code and reason."""

    def __init__(self, code: int, reason: str) -> None:
        self.code, self.reason = code, reason


class _Tab:
    """One open socket, and what its page has been shown."""

    def __init__(self, socket: WebSocket, channel: str) -> None:
        self.socket, self.channel = socket, channel
        self.stored: set[str] = set()  # the ids on the page that the store has too; it keeps no commands
        self.last_erasure = 0
        # Held while the history is read, so that a newer frame follows the history and is not replaced by it.
        self.sending = asyncio.Lock()

    async def send(self, frame: Frame) -> None:
        async with self.sending:
            await self.socket.send_json(frame)


class WebChat(Adapter):
    """A chat page at `/chat/`, in which each visitor has a DM with the bot.

    Call `app.include_router(chat.router)` on your FastAPI app, and serve it inside `async with chat.running()`. Give
    your users a `visitor_token`, or allow guests in the settings.
    """

    name = "web"

    def __init__(self, responder: Responder, settings: WebChatSettings) -> None:
        self._settings, self._secret = settings, settings.secret.get_secret_value()
        super().__init__(responder, self._secret)
        self._tabs: dict[str, set[_Tab]] = {}
        self._unrecorded: dict[str, Message] = {}  # answers that are sent and not yet in the store
        self._messages, self._new_guests = RateLimit(60, 60), RateLimit(600, 3600)
        self._log_lines = RateLimit(1, 60)
        # Relative, since behind a TLS proxy the framework's own redirect would lead to http://.
        self.router.add_api_route("/chat", lambda: RedirectResponse("chat/"))
        self.router.add_api_route("/chat/", self._page)
        self.router.add_api_route("/chat/embeddable", self._embeddable)
        self.router.add_api_route("/chat/{name}", self._asset)
        self.router.add_api_websocket_route("/chat/socket", self._converse)
        responder.attach(self, has_groups=False, repeats_limit_notice=True)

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
        sockets = [tab.socket for tabs in self._tabs.values() for tab in tabs]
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
        if request.command:  # it may have erased the chat, and its answer has to outlast the clearing of the page
            await self._each_tab(request.channel, self._clear_erased)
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
        _, is_dropped = await self.responder.call(_erasures, request.channel, [id])
        if not is_dropped:
            self._note_stored(answer)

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
        return Response(_read(name), media_type=_ASSETS[name], headers={"Cache-Control": "no-cache"})

    async def _embeddable(self, request: Request) -> JSONResponse:
        """A browser does not tell a page why its frame failed to load, so `embed.js` asks here."""
        headers = {"Access-Control-Allow-Origin": "*", "Cache-Control": "no-store"}
        return JSONResponse({"embeddable": self._allows_origin(request)}, headers=headers)

    def _allows_origin(self, connection: HTTPConnection) -> bool:
        origin = connection.headers.get("origin")  # only browsers send one, and only they need guarding
        host = connection.headers.get("host")
        if not origin or origin in self._settings.origins or origin.partition("://")[2] == host:
            return True
        if self._log_lines.take("origin"):
            log.warning(
                "the web chat refused the site %.200r: it is not in webchat.origins, nor is it %.200r", origin, host
            )
        return False

    async def _converse(self, socket: WebSocket) -> None:
        if not self._allows_origin(socket):
            return await socket.close()
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                await self._serve(socket, *await self._admit(socket))
            except _RefusalError as refusal:
                if self._log_lines.take(refusal.reason):
                    log.warning("the web chat refused a visitor: %s", refusal.reason)
                await _close(socket, refusal.code, refusal.reason)
            except ValidationError as error:
                await _close(socket, MALFORMED, describe_problems(error.errors()))
            except InvalidInputError as error:
                await _close(socket, MALFORMED, str(error))
            except HTTPException as error:
                await _close(socket, TRY_AGAIN, error.detail)
            except MemrouteError as error:  # the page sends again whatever was not acknowledged
                self.note_failure(error)
                await _close(socket, TRY_AGAIN, "not recorded; connect and send it again")

    async def _admit(self, socket: WebSocket) -> tuple[Visitor, str | None]:
        """Read the hello. Returns the visitor, and their token if they are a new guest."""
        try:
            async with asyncio.timeout(_HELLO_SECONDS):
                hello = _Hello.model_validate_json(await _next_frame(socket))
        except TimeoutError:
            raise _RefusalError(TRY_AGAIN, f"no hello came within {_HELLO_SECONDS} seconds") from None
        self.check_receiving()
        token = hello.token or self._admit_guest()
        try:
            visitor = read_token(self._secret, token)
        except InvalidInputError as error:
            raise _RefusalError(UNAUTHORIZED, str(error)) from None
        if visitor.guest and not self._settings.guests:
            raise _RefusalError(UNAUTHORIZED, "this chat no longer admits guests")
        return visitor, None if hello.token else token

    def _admit_guest(self) -> str:
        if not self._settings.guests:
            raise _RefusalError(UNAUTHORIZED, "no token was sent, and webchat.guests is off")
        if not self._new_guests.take():
            raise _RefusalError(TOO_MANY_GUESTS, "too many new guests; try again later")
        return guest_token(self._secret)

    async def _serve(self, socket: WebSocket, visitor: Visitor, new_token: str | None) -> None:
        tab, tabs = _Tab(socket, visitor.identity), self._tabs.setdefault(visitor.identity, set())
        if len(tabs) >= _MOST_SOCKETS:
            raise _RefusalError(TOO_MANY_TABS, f"a visitor may have {_MOST_SOCKETS} chats open")
        # Listening starts before the history is read, so nothing falls between them. The page drops repeats.
        tabs.add(tab)
        try:
            async with asyncio.timeout(visitor.exp - time.time()):
                async with tab.sending:
                    await self._send_history(tab, type="ready", token=new_token)
                while True:
                    frame = _PAGE_FRAME.validate_json(await _next_frame(socket))
                    if isinstance(frame, _Said):
                        await self._take(tab, visitor, frame)
                    else:
                        await self._clear_erased(tab)
                        await tab.send({"type": "pong", "answering": self.responder.is_answering(tab.channel)})
        except TimeoutError:
            raise _RefusalError(UNAUTHORIZED, "the visitor's token has expired") from None
        finally:
            tabs.discard(tab)
            if not tabs:
                del self._tabs[tab.channel]

    async def _send_history(self, tab: _Tab, **frame: object) -> None:
        """Call it with `tab.sending` held. The tab's record changes only once the page has been sent the history."""
        replaced = set(tab.stored)
        fresh = [_frame(answer) for answer in self._unrecorded.values() if answer.channel == tab.channel]
        last_erasure, _ = await self.responder.call(_erasures, tab.channel, ())
        stored = {
            q.id: {"id": q.id, "role": "assistant" if q.assistant else "user", "text": q.text, "at": q.at.isoformat()}
            for q in await self.responder.call(quotes.transcript, tab.channel, tab.channel, _REPLAYED)
        }
        history = stored | {answer["id"]: answer for answer in fresh}  # an answer may be recorded meanwhile
        answering = self.responder.is_answering(tab.channel)
        await tab.socket.send_json({**frame, "messages": [*history.values()], "answering": answering})
        tab.stored, tab.last_erasure = (tab.stored - replaced) | set(stored), last_erasure

    async def _clear_erased(self, tab: _Tab) -> None:
        """Send the history again after any erasure, since a command's answer may quote any chat and is not stored."""
        async with tab.sending:
            last_erasure, has_lost_any = await self.responder.call(_erasures, tab.channel, list(tab.stored))
            if has_lost_any or last_erasure != tab.last_erasure:
                await self._send_history(tab, type="history")

    async def _take(self, tab: _Tab, visitor: Visitor, said: _Said) -> None:
        who = visitor.identity
        while not self._messages.take(who):
            await tab.send({"type": "wait"})
            await asyncio.sleep(min(self._messages.wait(who), _WAIT_NOTICE_SECONDS))
        message = Message(channel=who, id=said.id, author=who, name=visitor.name, text=said.text, at=datetime.now(UTC))
        heard = Heard(message, said.text, direct=True)
        with self.recording():
            await self.responder.declare_dm(who, who)
            await self.responder.hear([], heard)
        answering = self.responder.is_answering(who)
        await tab.send({"type": "ack", "id": said.id, "at": _frame(message)["at"], "answering": answering})
        await self._push(message, but=tab)
        if not self.responder.is_command(heard):
            self._note_stored(message)

    def _note_stored(self, message: Message) -> None:
        for tab in self._tabs.get(message.channel, ()):
            tab.stored.add(message.id)

    async def _push(self, message: Message, but: _Tab | None = None) -> None:
        await self._each_tab(message.channel, lambda tab: tab.send({"type": "message", **_frame(message)}), but)

    async def _each_tab(self, channel: str, tell: Callable[[_Tab], Awaitable[None]], but: _Tab | None = None) -> None:
        for tab in self._tabs.get(channel, set()) - {but}:
            # A page that has gone, or has stopped reading, catches up when it connects again.
            with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
                async with asyncio.timeout(_PUSH_SECONDS):
                    await tell(tab)


def _erasures(services: Services, channel: str, ids: Collection[str]) -> tuple[int, bool]:
    """A number that changes with every erasure, and whether any of these messages is erased or deleted."""
    with services.database.read() as connection:
        key = channels.keys_of(connection, [channel]).get(channel)
        return state.read(connection).purged, bool(key and messages.erased_ids(connection, key, ids))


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
