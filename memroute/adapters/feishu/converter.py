"""Reads Feishu's messages, in the shape of an event or of the history, and writes the bot's."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from memroute import clock
from memroute.events import File
from memroute.json_fields import Record, objects_at
from memroute.text.parts import Composer, Content
from memroute.transfer.formats.base import files_of

_PLACEHOLDER = re.compile(r"@_user_[0-9]+|@_all")
_URL = re.compile(r"(https?://[\w\-.~:/?#@!$&*+,;=%]+(?<![.,:;!?*]))", re.ASCII)
_LABELS = {"image": "[image]", "sticker": "[sticker]", "audio": "[voice message]", "hongbao": "[red packet]"}
_FILE_KINDS = ("file", "folder", "media")
_CARD_TEXT_KEYS = ("title", "summary", "topic", "name", "address", "text", "content", "options")
_EMOJI = {
    "THUMBSUP": "👍",
    "THUMBSDOWN": "👎",
    "OK": "👌",
    "DONE": "✅",
    "CHECKMARK": "✔",
    "CROSSMARK": "❌",
    "HEART": "❤",
    "APPLAUSE": "👏",
    "THANKS": "🙏",
    "PARTY": "🎉",
    "FIRE": "🔥",
}


def address(id: str) -> str:
    """The address of a Feishu chat or user."""
    return f"feishu:{id}"


def time_of(milliseconds: str | int) -> datetime:
    """One of Feishu's times."""
    return clock.to_datetime(int(milliseconds) * 1000)


def emoji_name(kind: str) -> str:
    """The character for one of Feishu's reactions if it has a plain one, or else `:name:`."""
    return _EMOJI.get(kind.upper(), f":{kind.lower()}:")


@dataclass(frozen=True)
class FeishuMessage:
    """A message. Events and the history name its fields differently."""

    id: str
    chat: str
    kind: str
    content: Record
    at: datetime
    sender: str
    is_from_person: bool
    mentions: dict[str, tuple[str, str]]  # each person's id and name, by the placeholder in the text
    parent: str | None
    thread_root: str | None  # the first message of the thread that this one is a reply in
    sender_name: str | None = None
    link: str | None = None

    @classmethod
    def from_event(cls, event: Record) -> Self:
        """From the body of `im.message.receive_v1`."""
        message, sender = event["message"], event["sender"]
        return cls.from_history(
            {
                **message,
                "msg_type": message["message_type"],
                "body": {"content": message.get("content")},
                "sender": {"id": sender["sender_id"]["open_id"], "sender_type": sender["sender_type"]},
                "mentions": [{**each, "id": each["id"].get("open_id")} for each in message.get("mentions") or ()],
            }
        )

    @classmethod
    def from_history(cls, item: Record) -> Self:
        """From an entry of `im/v1/messages`."""
        sender = item.get("sender") or {}
        # An ordinary reply has a root too, but only a reply in a thread has a thread's id.
        root = item.get("root_id") if item.get("thread_id") and item.get("root_id") != item["message_id"] else None
        return cls(
            id=item["message_id"],
            chat=item.get("chat_id", ""),
            kind=item["msg_type"],
            content=_parsed((item.get("body") or {}).get("content")),
            at=time_of(item["create_time"]),
            sender=sender.get("id") or "unknown",
            is_from_person=sender.get("sender_type") == "user",
            mentions={each["key"]: (each.get("id"), each.get("name") or "") for each in item.get("mentions") or ()},
            parent=item.get("parent_id") or None,
            thread_root=root or None,
            sender_name=sender.get("sender_name"),
            link=item.get("message_app_link"),
        )

    def read(self, *, without: Sequence[str] = ()) -> Content:
        """Its text, parts and files. Mentions of the ids in `without` are left out."""
        body, names = Composer(), list[str]()
        if self.kind == "text":
            body.add(self._named(str(self.content.get("text", "")), without))
        elif self.kind == "post":
            self._add_post(body, without)
            names = [each.get("file_name") or "file" for each in objects_at(self.content, "files")]
        elif self.kind in _FILE_KINDS:
            names = [self.content.get("file_name") or self.kind]
        elif self.kind in _LABELS:
            body.add(_LABELS[self.kind])
        else:  # a card, a calendar entry, a task, a vote or a place
            body.add("\n".join(_texts_in(self.content)) or f"[{self.kind}]", "preview")
        return Content(body.text, body.parts, files_of((name, None) for name in names))

    def _add_post(self, body: Composer, without: Sequence[str]) -> None:
        # A post that an app sent may have a version for each language.
        post = self.content if "content" in self.content else next(iter(objects_at(list(self.content.values()))), {})
        body.add(str(post.get("title") or ""))
        for paragraph in post.get("content") or ():
            body.add("\n" if body.text else "")
            for element in objects_at(paragraph):
                text = str(element.get("text") or "")
                match element.get("tag"):
                    case "code_block":
                        body.add(text.rstrip("\n"), "code")
                    case "a":
                        link = str(element.get("href") or "")
                        body.add(link if text in ("", link) else f"{text} ({link})")
                    case "at":
                        key = str(element.get("user_id") or "")
                        is_placeholder = key in self.mentions or key == "@_all"
                        body.add(self._named(key, without) if is_placeholder else f"@{element.get('user_name') or ''}")
                    case "emotion":
                        body.add(emoji_name(str(element.get("emoji_type") or "")))
                    case "img" | "media" as tag:
                        body.add("[image]" if tag == "img" else "[video]")
                    case _:
                        body.add(self._named(text, without))

    def _named(self, text: str, without: Sequence[str]) -> str:
        def name(found: re.Match[str]) -> str:
            if found[0] not in self.mentions:
                return "@all" if found[0] == "@_all" else found[0]
            id, name = self.mentions[found[0]]
            return "" if id in without else f"@{name}"

        return _PLACEHOLDER.sub(name, text)


def read_forwarded(items: Sequence[Record]) -> Content:
    """Messages that were forwarded together, each as a quotation under its author's name where Feishu gives that."""
    body, files = Composer(), list[File]()
    for item in items:
        if item.get("upper_message_id") and item.get("msg_type") != "merge_forward":
            content = (message := FeishuMessage.from_history(item)).read()
            body.add_line(content.text, "quote", message.sender_name)
            files += content.files or ()
    return Content(body.text or "[forwarded messages]", body.parts, files_of((each.name, None) for each in files))


def as_post(text: str) -> str:
    """The content of a post that shows this text unchanged. A text message would read `<at>` as a mention."""
    pieces = enumerate(_URL.split(text))
    elements = [
        {"tag": "a", "text": it, "href": it} if n % 2 else {"tag": "text", "text": it} for n, it in pieces if it
    ]
    return json.dumps({"zh_cn": {"content": [elements]}}, ensure_ascii=False)


def _parsed(content: object) -> Record:
    """A message's content. Empty for a recalled one or a bundle of forwards, which have a sentence and no JSON."""
    try:
        parsed = json.loads(str(content))
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _texts_in(value: object, key: str = "") -> Iterator[str]:
    """What a card shows, in its order, without its layout."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _texts_in(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each, key)
    elif isinstance(value, str) and key in _CARD_TEXT_KEYS and value.strip():
        yield value
