"""The Bot API's message records as events.

They are read as plain JSON: a strict model would refuse a whole message for one field newer than itself. Only a
message's chat, number and date are required. Any other field that is missing, null or of another type is passed over.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from memroute.events import MAX_FILES, Edit, File, Message, PartKind, Reaction
from memroute.json_fields import Record, number_at, object_at, objects_at, string_at
from memroute.text.parts import Composer, clean_name

CHANNEL_OFFSET = 10**12  # the Bot API's id of a supergroup or channel is minus this, minus the id in its links
_MEDIA = (
    *("photo", "live_photo", "animation", "video", "video_note", "voice", "voice_note", "audio", "document"),
    *("sticker", "story", "paid_media", "dice", "game", "invoice", "giveaway"),
)
_RICH_CHILDREN = ("summary", "blocks", "items", "cells", "caption")
# By the type of an entity or of a rich block.
_PART_KINDS: dict[str, PartKind] = {
    "blockquote": "quote",
    "expandable_blockquote": "quote",
    "pullquote": "quote",
    "pre": "code",
}


class Me(NamedTuple):
    """The bot's own id and username."""

    id: int
    username: str


class _Entity(NamedTuple):
    """A formatted span of a message, with its offsets converted to characters."""

    record: Record
    start: int  # in characters
    end: int


def address(telegram_id: int | str) -> str:
    return f"telegram:{telegram_id}"


def time_of(seconds: int, update_id: int | None = None) -> datetime:
    """Telegram's dates are whole seconds, so the update's number is used as microseconds, to keep the order."""
    return datetime.fromtimestamp(seconds, UTC).replace(microsecond=(update_id or 0) % 1_000_000)


def message_id(chat: Record, number: int, bot: int) -> str:
    """The id to store for a message.

    Outside supergroups and channels each account numbers messages for itself, so the bot's id is added; otherwise a new
    bot would reuse ids.
    """
    is_shared = chat.get("type") in ("supergroup", "channel") or chat["id"] < -CHANNEL_OFFSET
    return str(number) if is_shared else f"{bot}-{number}"


def number_of(id: str) -> int:
    return int(id.rpartition("-")[2])


def permalink(chat: int, number: int, username: str = "", topic: str | None = None) -> str | None:
    """A link to the message, or None: only supergroups and channels have links."""
    if chat >= -CHANNEL_OFFSET:
        return None
    place = username if re.fullmatch(r"\w{1,64}", username, re.ASCII) else f"c/{-chat - CHANNEL_OFFSET}"
    return f"https://t.me/{place}/{topic}/{number}" if topic else f"https://t.me/{place}/{number}"


def is_private(chat: Record) -> bool:
    """Whether it is somebody's DM with the bot. Only people's ids are positive."""
    return bool(chat["id"] > 0)


def has_one_audience(record: Record) -> bool:
    """Whether the message is read by its chat's members. False for kinds with other readers, such as business chats."""
    apart = ("receiver_user", "business_connection_id", "guest_query_id", "direct_messages_topic")
    return bool(record["message_id"]) and not any(map(record.get, apart))


def name_of(party: Record) -> str:
    full = " ".join(filter(None, (string_at(party, "first_name"), string_at(party, "last_name"))))
    return clean_name(string_at(party, "title") or full or string_at(party, "username"))


def topic_of(record: Record) -> str | None:
    """The message's forum topic, if any. An ordinary reply has a `message_thread_id` too, which does not count."""
    thread = number_at(record, "message_thread_id")
    return str(thread) if thread and record.get("is_topic_message") else None


def to_message(record: Record, bot: int) -> Message | None:
    """The record as a message event. None for a service message, such as a join or a pin."""
    body, files = _content(record)
    if not body.text and not files:
        return None
    chat, number, topic = record["chat"], record["message_id"], topic_of(record)
    # With a `sender_chat`, `from` is a placeholder that every anonymous sender shares.
    senders = (object_at(record, "sender_chat"), object_at(record, "from"))
    author = next((sender for sender in senders if number_at(sender, "id")), chat)
    forwarded, real_author, original = _forwarded_from(record, author)
    if forwarded:
        text, body = body.text, Composer()
        body.add(text, "quote", real_author, original)
    replied = number_at(_replied(record), "message_id")
    return Message(
        channel=address(chat["id"]),
        id=message_id(chat, number, bot),
        author=address(author["id"]),
        name=name_of(author),
        text=body.text,
        parts=body.parts,
        files=tuple(files[:MAX_FILES]) or None,
        url=permalink(chat["id"], number, string_at(chat, "username"), topic),
        at=time_of(record["date"]),
        reply_to=message_id(chat, replied, bot) if replied else None,
        thread=topic,
        forwarded=forwarded,
    )


def to_edit(record: Record, message: Message, update_id: int | None = None) -> Edit:
    """The record as an edit. Telegram sends the whole message again, so files that it lacks were removed."""
    at = time_of(number_at(record, "edit_date") or record["date"], update_id)
    content = {"text": message.text, "parts": message.parts, "files": message.files or ()}
    return Edit.model_validate({"channel": message.channel, "id": message.id, "at": at, **content})


def to_reactions(change: Record, bot: int, update_id: int | None = None) -> list[Reaction]:
    """From a `message_reaction` update, which has one person's reactions before and after."""
    author = number_at(change, "user", "id") or number_at(change, "actor_chat", "id")
    old, new = (set(map(_emoji, objects_at(change, key))) for key in ("old_reaction", "new_reaction"))
    return [
        _reaction(change, bot, update_id, emoji=emoji, author=address(author), removed=emoji in old)
        for emoji in sorted(old ^ new)
        if author
    ]


def to_reaction_counts(
    change: Record, bot: int, known: Collection[str], update_id: int | None = None
) -> list[Reaction]:
    """From a `message_reaction_count` update. It lists what is left, so the other `known` emoji were withdrawn."""
    counts = dict.fromkeys(known, 0)
    for each in objects_at(change, "reactions"):
        emoji = _emoji(object_at(each, "type"))
        counts[emoji] = counts.get(emoji, 0) + (number_at(each, "total_count") or 0)
    return [_reaction(change, bot, update_id, emoji=emoji, count=count) for emoji, count in counts.items()]


def _reaction(change: Record, bot: int, update_id: int | None, **fields: Any) -> Reaction:
    chat, at = change["chat"], time_of(change["date"], update_id)
    return Reaction(channel=address(chat["id"]), id=message_id(chat, change["message_id"], bot), at=at, **fields)


def _emoji(reaction: Record) -> str:
    """A reaction's emoji. A custom one comes without a name."""
    return string_at(reaction, "emoji") or ("⭐" if reaction.get("type") == "paid" else ":custom:")


def words_for(me: Me, record: Record) -> str | None:
    """What the message says to the bot, without the bot's name. None if it is not meant for the bot."""
    if not _may_be_answered(record):
        return None
    handle, written = f"@{me.username}".lower(), _written(record)
    is_named = any(
        object_at(entity, "user").get("id") == me.id
        or (entity.get("type") in ("mention", "bot_command") and written[start:end].lower().endswith(handle))
        for entity, start, end in _entities(record)
    )
    is_answered = object_at(_replied(record), "from").get("id") == me.id
    if is_private(record["chat"]) or (is_named and not record.get("forward_origin")) or is_answered:
        text = _content(record)[0].text
        return re.sub(rf"{re.escape(handle)}(?![a-z0-9_])[,:，：]?", "", text, flags=re.IGNORECASE).strip()
    return None


def bare_command(record: Record) -> str | None:
    """The text, if it starts with a command that names no bot. The apps' menus send those in a group with one bot."""
    written = _written(record)
    is_bare = any(
        entity.get("type") == "bot_command" and start == 0 and "@" not in written[:end]
        for entity, start, end in _entities(record)
    )
    return written if is_bare and _may_be_answered(record) else None


def _may_be_answered(record: Record) -> bool:
    """False for messages from bots and channels, since two bots would answer each other for ever."""
    is_from_bot = object_at(record, "from").get("is_bot") and not record.get("sender_chat")
    return not (is_from_bot or record.get("is_automatic_forward") or record["chat"].get("type") == "channel")


def _replied(record: Record) -> Record:
    """The message that this one replies to.

    Telegram marks every message in a topic as a reply to its first, which does not count.
    """
    replied = object_at(record, "reply_to_message")
    return replied if replied.get("forum_topic_created") is None else {}


def _forwarded_from(record: Record, sender: Record) -> tuple[bool, str, str | None]:
    """Whether the words are somebody else's, that author's name, and a link to the original."""
    if record.get("forward_origin") is None and not record.get("forward_date"):
        return False, "", None
    origin = object_at(record, "forward_origin")
    # Bot API servers older than 7.0 have fields of the message in place of `forward_origin`.
    parties = [object_at(origin, key) for key in ("sender_user", "sender_chat", "chat")]
    parties += [object_at(record, key) for key in ("forward_from", "forward_from_chat")]
    author = next(filter(None, parties), {})
    name = name_of(author) or string_at(origin, "sender_user_name") or string_at(record, "forward_sender_name")
    chat, number = number_at(author, "id"), number_at(origin, "message_id")
    link = permalink(chat, number, string_at(author, "username")) if chat and number else None
    return author.get("id") != sender["id"], name, link


def _written(record: Record) -> str:
    return string_at(record, "text") or string_at(record, "caption")


def _entities(record: Record) -> list[_Entity]:
    """The formatted spans in order, an outer one before those inside it. Telegram's offsets count UTF-16 units."""
    entities = objects_at(record, "entities") or objects_at(record, "caption_entities")
    written = _written(record) if entities else ""
    positions = [position for position, character in enumerate(written) for _ in range(1 + (character > "\uffff"))]
    found = []
    for entity in entities:
        offset, length = number_at(entity, "offset") or 0, number_at(entity, "length") or 0
        if 0 <= offset < len(positions) and length > 0:
            found.append(_Entity(entity, positions[offset], positions[min(offset + length, len(positions)) - 1] + 1))
    return sorted(found, key=lambda entity: (entity.start, -entity.end))


def _content(record: Record) -> tuple[Composer, list[File]]:
    """The message's text and files.

    What a reply quotes is left out, since it may come from a chat with other readers, or be erased later.
    """
    body, files, written, position = Composer(), list[File](), _written(record), 0
    entities = _entities(record)
    for entity, start, end in entities:
        if (kind := _PART_KINDS.get(string_at(entity, "type"))) and end > position:
            body.add(written[position:start])
            body.add(written[max(start, position) : end], kind)
            position = end
    body.add(written[position:])
    for entity, _, _ in entities:
        if entity.get("type") == "text_link" and (url := string_at(entity, "url")):
            body.add(f" ({url})")
    _add_rich(record.get("rich_message"), body, files)
    _add_attached(record, body, files)
    return body, files


def _add_attached(record: Record, body: Composer, files: list[File]) -> None:
    if kind := next((kind for kind in _MEDIA if record.get(kind) is not None), None):
        media = object_at(record, kind)
        if name := clean_name(string_at(media, "file_name")):
            files.append(File(name=name))  # a link to it would hold the bot's token
        else:
            label = string_at(media, "title") or string_at(media, "emoji")
            body.add_line(_labelled(kind.replace("_", " "), label))
    for kind, heading, entries in (("poll", "question", "options"), ("checklist", "title", "tasks")):
        if listing := object_at(record, kind):
            texts = filter(None, (string_at(entry, "text") for entry in objects_at(listing, entries)))
            body.add_line(f"{_labelled(kind, string_at(listing, heading))} {' / '.join(texts)}".rstrip())
    if contact := object_at(record, "contact"):
        body.add_line(_labelled("contact", name_of(contact), string_at(contact, "phone_number")))
    if venue := object_at(record, "venue"):
        body.add_line(_labelled("place", string_at(venue, "title"), string_at(venue, "address")))
    elif location := object_at(record, "location"):
        degrees = (location.get("latitude"), location.get("longitude"))
        body.add_line(_labelled("location", *(str(each) for each in degrees if each is not None)))


def _labelled(kind: str, *details: str) -> str:
    return f"[{kind}: {', '.join(filter(None, details))}]" if any(details) else f"[{kind}]"


def _add_rich(block: object, body: Composer, files: list[File]) -> None:
    if isinstance(block, list):
        for child in block:
            _add_rich(child, body, files)
    elif isinstance(block, Mapping) and block.get("type") != "thinking":
        kind = _PART_KINDS.get(string_at(block, "type"))
        inner = Composer() if kind else body
        inner.add_line(_rich_text(block))
        _add_attached(block, inner, files)
        for key in _RICH_CHILDREN:
            _add_rich(block.get(key), inner, files)
        if kind:
            body.add_line(inner.text, kind, "".join(_rich_words(block.get("credit"), with_links=False)))
    elif isinstance(block, str):
        body.add_line(block)


def _rich_text(span: object) -> str:
    return "".join(_rich_words(span, with_links=True))


def _rich_words(span: object, *, with_links: bool) -> Iterator[str]:
    if isinstance(span, list):
        for child in span:
            yield from _rich_words(child, with_links=with_links)
    elif isinstance(span, Mapping):
        inner = span.get("text") or span.get("expression") or span.get("alternative_text")
        yield from _rich_words(inner, with_links=with_links)
        if with_links and (url := string_at(span, "url")) and url != inner:
            yield f" ({url})"
    elif isinstance(span, str):
        yield span
