"""The Bot API's message records as events.

They are read as plain JSON: a strict model would refuse a whole message for one field newer than itself.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from memroute.events import Edit, Message
from memroute.platforms.text import clean_name

Record = Mapping[str, Any]

_MEDIA = ("photo", "live_photo", "animation", "video", "video_note", "voice", "audio", "document", "sticker", "story")
_RICH_CHILDREN = ("summary", "blocks", "items", "cells", "caption")


class Me(NamedTuple):
    id: int
    username: str


def address(telegram_id: int | str) -> str:
    return f"telegram:{telegram_id}"


def time_of(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def message_id(chat: Record, number: int, bot: int) -> str:
    """Outside supergroups and channels each account numbers messages for itself, so a new bot would reuse ids."""
    return str(number) if chat["type"] in ("supergroup", "channel") else f"{bot}-{number}"


def number_of(id: str) -> int:
    return int(id.rpartition("-")[2])


def has_one_audience(record: Record) -> bool:
    """False where the chat's id says nothing of who reads the message."""
    apart = ("receiver_user", "business_connection_id", "guest_query_id", "direct_messages_topic")
    return bool(record["message_id"]) and not any(map(record.get, apart))


def name_of(party: Record) -> str:
    full = " ".join(filter(None, (party.get("first_name"), party.get("last_name"))))
    return clean_name(party.get("title") or full or party.get("username") or "")


def topic_of(record: Record) -> str | None:
    """An ordinary reply has a `message_thread_id` too."""
    return str(record["message_thread_id"]) if record.get("is_topic_message") else None


def to_message(record: Record, bot: int) -> Message | None:
    """None for a notice, such as a join or a pin."""
    text = _text(record)
    if not text:
        return None
    chat, replied = record["chat"], _replied(record)
    # With a `sender_chat`, `from` is a placeholder that every anonymous sender shares.
    author = record.get("sender_chat") or record.get("from") or chat
    origin = record.get("forward_origin")
    real_author = origin and (origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {})
    forwarded = bool(origin) and (real_author or {}).get("id") != author["id"]
    if origin and forwarded:
        text = f"[forwarded from {name_of(real_author or {}) or origin.get('sender_user_name') or 'someone'}] {text}"
    return Message(
        channel=address(chat["id"]),
        id=message_id(chat, record["message_id"], bot),
        author=address(author["id"]),
        name=name_of(author),
        text=text,
        at=time_of(record["date"]),
        reply_to=message_id(chat, replied["message_id"], bot) if replied else None,
        thread=topic_of(record),
        forwarded=forwarded,
    )


def to_edit(record: Record, message: Message, update_id: int | None = None) -> Edit:
    at = time_of(record.get("edit_date") or record["date"])
    # Dates are whole seconds; the update's number orders two edits within one.
    at = at.replace(microsecond=(update_id or 0) % 1_000_000)
    return Edit(channel=message.channel, id=message.id, text=message.text, at=at)


def words_for(me: Me, record: Record) -> str | None:
    """What the message says to the bot, without the bot's name. None if it is not meant for the bot."""
    if record.get("is_automatic_forward") or record["chat"]["type"] == "channel":
        return None
    if record.get("from", {}).get("is_bot") and not record.get("sender_chat"):
        return None  # two bots would answer each other for ever
    handle = f"@{me.username}".lower()
    is_named = any(
        entity.get("user", {}).get("id") == me.id
        or (entity["type"] in ("mention", "bot_command") and covered.lower().endswith(handle))
        for entity, covered in _entities(record)
    )
    is_answered = (_replied(record) or {}).get("from", {}).get("id") == me.id
    if record["chat"]["type"] == "private" or (is_named and not record.get("forward_origin")) or is_answered:
        return re.sub(rf"{re.escape(handle)}(?![a-z0-9_])[,:，：]?", "", _text(record), flags=re.IGNORECASE).strip()
    return None


def _replied(record: Record) -> Record | None:
    """Every message in a topic poses as a reply to the topic's first."""
    replied: Record | None = record.get("reply_to_message")
    return replied if replied and "forum_topic_created" not in replied else None


def _entities(record: Record) -> Iterator[tuple[Record, str]]:
    """Each with the text that it covers. Offsets count UTF-16 units."""
    units = (record.get("text") or record.get("caption") or "").encode("utf-16-le")
    for entity in record.get("entities") or record.get("caption_entities") or ():
        start = 2 * entity["offset"]
        yield entity, units[start : start + 2 * entity["length"]].decode("utf-16-le", "replace")


def _text(record: Record) -> str:
    """Quotes from other chats are left out: those chats have other readers."""
    links = [f"({entity['url']})" for entity, _ in _entities(record) if entity["type"] == "text_link"]
    written = " ".join([record.get("text") or record.get("caption") or "", *links])
    return "\n".join(filter(None, [written, *_rich_lines(record.get("rich_message")), *_attached(record)]))


def _attached(record: Record) -> Iterator[str]:
    if kind := next(filter(record.get, _MEDIA), None):
        media = record[kind] if isinstance(record[kind], Mapping) else {}
        label = media.get("file_name") or media.get("title") or media.get("emoji")
        yield f"[{kind.replace('_', ' ')}: {label}]" if label else f"[{kind.replace('_', ' ')}]"
    if poll := record.get("poll"):
        yield f"[poll: {poll['question']}] {' / '.join(option['text'] for option in poll['options'])}"
    if checklist := record.get("checklist"):
        yield f"[checklist: {checklist['title']}] {' / '.join(task['text'] for task in checklist['tasks'])}"
    if contact := record.get("contact"):
        yield f"[contact: {name_of(contact)}, {contact['phone_number']}]"
    if venue := record.get("venue"):
        yield f"[place: {venue['title']}, {venue['address']}]"
    elif location := record.get("location"):
        yield f"[location: {location['latitude']}, {location['longitude']}]"


def _rich_lines(block: object) -> Iterator[str]:
    if isinstance(block, list):
        for child in block:
            yield from _rich_lines(child)
    elif isinstance(block, Mapping):
        yield _rich_text(block)
        for key in _RICH_CHILDREN:
            yield from _rich_lines(block.get(key))
    elif isinstance(block, str):
        yield block


def _rich_text(span: object) -> str:
    if isinstance(span, list):
        return "".join(map(_rich_text, span))
    if isinstance(span, Mapping):
        return _rich_text(span.get("text") or span.get("expression") or span.get("alternative_text"))
    return span if isinstance(span, str) else ""
