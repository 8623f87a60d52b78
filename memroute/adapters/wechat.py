"""WeChat Official Accounts, in encrypted mode.

Each follower's message is stored before WeChat is told `success`. Answers go through the customer-service API.
"""

import asyncio
import base64
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from typing import Any

import httpx
import orjson
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from defusedxml import ElementTree
from fastapi import HTTPException, Request
from fastapi.responses import PlainTextResponse

from memroute.adapters.base import Adapter, Finding, forever, read_delivery
from memroute.bot import Heard, PlatformError, Responder, pending_replies
from memroute.bot.platform import split
from memroute.errors import InvalidInputError
from memroute.events import File, Message
from memroute.settings import WeChatSettings
from memroute.text.parts import Composer, clean_name

PATH = "/hooks/wechat"
_LONGEST_MESSAGE_BYTES = 2000
_MOST_PARTS = 5  # WeChat allows no more for each message of the follower's
_RENEW_EARLY_SECONDS = 120
_STALE_TOKEN, _BUSY = ("40001", "40014", "42001"), ("-1", "45011")
_CAUSES = {
    "40013": "wechat.app_id is wrong",
    "40125": "wechat.app_secret is wrong",
    "40164": "this server's address is not on the account's IP allowlist",
    "45015": "the follower has not written for 48 hours",
    "45047": "the follower has had all the messages that one of theirs allows",
    "48001": "the account may not send customer-service messages; it has to be verified",
}
_ANCHOR = re.compile(r"<(?=/?a\b)", re.IGNORECASE)  # WeChat shows <a href> as a link under any label

_PADDED_TO_BITS = 256
_RANDOM_BYTES, _LENGTH_BYTES = 16, 4


class WeChatAdapter(Adapter):
    """Receives an Official Account's messages by webhook. Each follower's chat is their DM with the bot."""

    name = "wechat"

    def __init__(self, responder: Responder, settings: WeChatSettings) -> None:
        super().__init__(responder, settings.app_id)
        self._settings = settings
        self._http = httpx.AsyncClient(base_url=settings.api_url, timeout=20)
        self._token, self._token_expires = "", 0.0
        self._renewing = asyncio.Lock()
        self.router.add_api_route(PATH, self._verify_url, methods=["GET"])
        self.router.add_api_route(PATH, self._receive, methods=["POST"])
        responder.attach(self, has_groups=False)

    async def run(self) -> None:
        if self.responder.memory.settings.bot.replies:
            await self._access_token()
        await self.responder.resume(self)
        self.note_working()
        await forever()

    async def close(self) -> None:
        await self._http.aclose()

    async def examine(self) -> list[Finding]:
        await self._access_token()
        return [Finding(self.name, "ok", f"WeChat accepts the app id and secret; it should deliver to {PATH}")]

    def split(self, text: str) -> list[str]:
        parts = split(_ANCHOR.sub("＜", text), _LONGEST_MESSAGE_BYTES, lambda piece: len(piece.encode()))
        return parts if len(parts) <= _MOST_PARTS else [*parts[: _MOST_PARTS - 1], f"{parts[_MOST_PARTS - 1]}…"]

    async def send(self, request: pending_replies.PendingReply, part: str) -> AsyncIterator[Message]:
        body = {"touser": request.channel.partition(":")[2], "msgtype": "text", "text": {"content": part}}
        for is_retry in (False, True):
            try:
                await self._post("/cgi-bin/message/custom/send", body, access_token=await self._access_token())
                break
            except PlatformError as error:
                if is_retry or error.code not in _STALE_TOKEN:
                    raise
                self._token_expires = 0
        # WeChat gives no id to what is sent.
        yield Message(
            channel=request.channel,
            id=f"reply-{secrets.token_hex(8)}",
            author=address(self._settings.app_id),
            text=part,
            at=datetime.now(UTC).replace(microsecond=0),  # as WeChat dates the next question
            reply_to=request.id or None,
        )

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> None:
        """Every chat has one reader, who never changes."""

    async def _verify_url(
        self, signature: str = "", timestamp: str = "", nonce: str = "", echostr: str = ""
    ) -> PlainTextResponse:
        self._check(signature, timestamp, nonce)
        return PlainTextResponse(echostr, headers={"X-Content-Type-Options": "nosniff"})

    async def _receive(
        self, request: Request, signature: str = "", msg_signature: str = "", timestamp: str = "", nonce: str = ""
    ) -> PlainTextResponse:
        self._check(signature, timestamp, nonce)
        try:
            encrypted = fields_of(await read_delivery(request)).get("Encrypt")
            if not encrypted:  # the plain signature does not cover the body
                raise InvalidInputError(
                    "a delivery is not encrypted; choose safe mode (安全模式) in the account's settings"
                )
            self._check(msg_signature, timestamp, nonce, encrypted)
            fields = fields_of(decrypt(encrypted, self._settings.aes_key.get_secret_value(), self._settings.app_id))
            message = to_message(fields)
        except InvalidInputError as error:
            self.note_failure(error)
            raise HTTPException(400, str(error)) from None
        with self.webhook():
            if message:
                await self.responder.declare_dm(message.channel, message.author)
                if fields.get("MsgType") in ("text", "voice"):
                    await self.responder.hear([], Heard(message, message.text, direct=True))
                else:
                    await self.responder.hear([message])
        return PlainTextResponse("success")

    def _check(self, signature: str, *parts: str) -> None:
        if not is_signed(signature, self._settings.token.get_secret_value(), *parts):
            raise HTTPException(401, "the signature is wrong")

    async def _access_token(self) -> str:
        """A current access token. It is WeChat's stable kind, so fetching it does not cancel other programs' tokens."""
        async with self._renewing:
            if time.monotonic() >= self._token_expires:
                account = {"appid": self._settings.app_id, "secret": self._settings.app_secret.get_secret_value()}
                found = await self._post("/cgi-bin/stable_token", {"grant_type": "client_credential", **account})
                self._token = found["access_token"]
                self._token_expires = time.monotonic() + found["expires_in"] - _RENEW_EARLY_SECONDS
            return self._token

    async def _post(self, path: str, body: dict[str, Any], **query: str) -> dict[str, Any]:
        try:
            # As UTF-8: WeChat would show \u escapes as they are.
            content, headers = orjson.dumps(body), {"Content-Type": "application/json"}
            response = await self._http.post(path, content=content, headers=headers, params=query)
            answer: dict[str, Any] = response.raise_for_status().json()
        except (httpx.HTTPError, ValueError) as error:
            raise PlatformError(f"WeChat cannot be reached ({type(error).__name__})", transient=True) from None
        if answer.get("errcode"):
            code = str(answer["errcode"])
            cause = _CAUSES.get(code, f"it refuses {path}")
            raise PlatformError(f"WeChat error {code}: {cause}", code=code, transient=code in _BUSY)
        return answer


def is_signed(signature: str, *parts: str) -> bool:
    expected = hashlib.sha1("".join(sorted(parts)).encode()).hexdigest()
    return hmac.compare_digest(signature.encode(), expected.encode())


def fields_of(xml: bytes) -> dict[str, str]:
    try:
        return {child.tag: child.text or "" for child in ElementTree.fromstring(xml, forbid_dtd=True)}
    except (ElementTree.ParseError, ValueError, LookupError):
        raise InvalidInputError("the body is not WeChat's XML") from None


def decrypt(encrypted: str, aes_key: str, app_id: str) -> bytes:
    key = base64.b64decode(f"{aes_key}=")
    decryptor = Cipher(algorithms.AES(key), modes.CBC(key[:16])).decryptor()
    unpadder = padding.PKCS7(_PADDED_TO_BITS).unpadder()
    try:
        padded = decryptor.update(base64.b64decode(encrypted)) + decryptor.finalize()
        plain = (unpadder.update(padded) + unpadder.finalize())[_RANDOM_BYTES:]
    except ValueError:
        raise InvalidInputError("a delivery cannot be decrypted; check wechat.aes_key") from None
    end = _LENGTH_BYTES + int.from_bytes(plain[:_LENGTH_BYTES])
    if plain[end:] != app_id.encode():
        raise InvalidInputError("a delivery is for another account; check wechat.app_id and wechat.aes_key")
    return plain[_LENGTH_BYTES:end]


def address(open_id: str) -> str:
    return f"wechat:{open_id}"


def to_message(fields: Mapping[str, str]) -> Message | None:
    """None for an event, such as a follow or a tap on the menu. An empty field is a missing one."""
    given = {name: value for name, value in fields.items() if value.strip()}
    kind, body, files = given.get("MsgType", "message"), Composer(), None
    if kind == "event":
        return None
    details = " ".join(filter(None, map(given.get, ("Title", "Description", "Url", "Label"))))
    if said := given.get("Content") or given.get("Recognition"):
        body.add(said)
    elif kind == "file" and (name := clean_name(given.get("Title", ""))):
        files = (File(name=name),)
    elif kind == "link":  # the title and the description are the page's words
        body.add(f"[link: {details}]" if details else "[link]", "preview", url=given.get("Url"))
    else:
        body.add(f"[{kind}: {details}]" if details else f"[{kind}]")
    try:
        follower, seconds = address(given["FromUserName"]), given.get("CreateTime")
        return Message(
            channel=follower,
            id=given.get("MsgId") or f"at-{given['CreateTime']}",  # as WeChat advises for telling repeats apart
            author=follower,
            text=body.text,
            parts=body.parts,
            files=files,
            at=datetime.fromtimestamp(int(seconds), UTC) if seconds else None,
        )
    except (KeyError, ValueError, OverflowError, OSError):
        raise InvalidInputError("a delivery is not shaped like a WeChat message") from None
