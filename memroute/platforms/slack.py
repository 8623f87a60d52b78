"""Slack's message records as events, with their markup as readable text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from memroute.clock import SECOND, to_datetime
from memroute.errors import InvalidInputError, describe_problems
from memroute.events import ChatEvent, Delete, Edit, Message
from memroute.platforms.text import clean_name, clean_text

Record = Mapping[str, Any]

SLACKBOT = "USLACKBOT"

# Subtypes that Slack writes itself. Any other is kept, so that a new kind of content is not lost.
_NOTICE = re.compile(
    r"(?:channel|group|mpim|sh_room|huddle|app_conversation)_\w+|bot_(?:add|remove|enable|disable)|(?:un)?pinned_item"
    r"|reminder_(?:add|delete)|message_replied|reply_broadcast|ekm_access_denied|joiner_notification\w*"
    r"|assistant_app_thread|tabbed_canvas_updated"
)
_TS = re.compile(r"([0-9]{1,10})(?:\.([0-9]{1,6}))?")
_MARKUP = re.compile(r"<([^<>]+)>")
_LINK = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:\S+")


@dataclass
class Directory:
    """What is known of a workspace, by Slack's bare ids."""

    people: dict[str, str] = field(default_factory=dict)
    channels: dict[str, str] = field(default_factory=dict)
    bots: set[str] = field(default_factory=lambda: {SLACKBOT})

    def add_user(self, user: Record) -> None:
        """Take in a record of `users.json` or `users.list`."""
        self.people[user["id"]] = _display_name(user.get("profile"), user) or user["id"]
        if user.get("is_bot") or user.get("is_app_user"):
            self.bots.add(user["id"])


def address(slack_id: str) -> str:
    return f"slack:{slack_id}"


def time_of(ts: object) -> datetime:
    match = _TS.fullmatch(ts) if isinstance(ts, str) else None
    if not match:
        raise InvalidInputError('ts: should be a string such as "1712000000.000100"')
    return to_datetime(int(match[1]) * SECOND + int((match[2] or "").ljust(6, "0")))


def _display_name(*profiles: object) -> str | None:
    for key in ("display_name", "real_name", "username", "name"):
        for profile in profiles:
            if isinstance(profile, Mapping) and isinstance(name := profile.get(key), str) and name.strip():
                return clean_name(name)
    return None


def _link(url: str, label: str) -> str:
    # Slack turns a typed address into a link that is labelled with what was typed.
    if label and url.partition(":")[2].strip("/") == label.rstrip("/"):
        return label
    return f"{label} ({url})" if label and label != url else url


def _reference(markup: str, directory: Directory) -> str:
    target, _, label = markup.partition("|")
    sigil, name = target[:1], target[1:]
    if sigil == "@":
        return "@" + (directory.people.get(name) or label.lstrip("@") or name)
    if sigil == "#":
        return "#" + (label or directory.channels.get(name) or name)
    if sigil == "!":
        return label if label and "^" in name else "@" + name.rpartition("^")[2]
    return _link(target, label) if _LINK.fullmatch(target) else f"<{markup}>"


def readable(text: str, directory: Directory) -> str:
    """Slack's markup as a reader sees it. Emphasis and code marks stay, since they read well as they are."""
    text = _MARKUP.sub(lambda match: _reference(match[1], directory), text)
    # Slack escapes these three only, so html.unescape would ruin "?a=1&copy=2".
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _inline(element: Record, directory: Directory) -> str:
    match element.get("type"):
        case "user":
            return _reference(f"@{element['user_id']}", directory)
        case "channel":
            return _reference(f"#{element['channel_id']}", directory)
        case "usergroup":
            return f"@{element['usergroup_id']}"
        case "broadcast":
            return f"@{element['range']}"
        case "emoji":
            return f":{element['name']}:"
        case "link":
            return _link(element["url"], element.get("text") or "")
    return element.get("text") or element.get("fallback") or ""


def _block_lines(block: Record, directory: Directory) -> Iterator[str]:
    match block.get("type"):
        case "rich_text_section" | "rich_text_quote" | "rich_text_preformatted":
            yield "".join(_inline(element, directory) for element in block.get("elements") or ())
        case "mrkdwn" | "plain_text" | "markdown" | "raw_text":
            yield readable(block.get("text") or "", directory)
        case "actions" | "input":
            return
        case _:
            cells = [cell for row in block.get("rows") or () for cell in row]
            nested = [*(block.get("fields") or ()), *(block.get("elements") or ()), *cells]
            for child in (block.get("title"), block.get("text"), *nested):
                if isinstance(child, Mapping):
                    yield from _block_lines(child, directory)


def _attachment_lines(attachment: Record, directory: Directory) -> list[str]:
    title, url = attachment.get("title"), attachment.get("title_link")
    parts = [attachment.get("pretext"), _link(url, title) if url and title else title, attachment.get("text")]
    for entry in attachment.get("fields") or ():
        parts.append(": ".join(str(entry[key]) for key in ("title", "value") if entry.get(key)))
    lines = [readable(part, directory) for part in parts if part]
    lines += [line for block in attachment.get("blocks") or () for line in _block_lines(block, directory)]
    lines = lines or [readable(attachment.get("fallback") or "", directory)]
    if author := attachment.get("author_name"):
        lines[0] = f"{author}: {lines[0]}"  # a forwarded message is not the sender's own words
    return lines


def _text(message: Record, directory: Directory) -> str:
    text = readable(message.get("text") or "", directory)
    extras: list[str] = []
    for block in message.get("blocks") or ():
        # A person's rich text repeats `text`; an app's blocks say more than it.
        if not text or block.get("type") != "rich_text":
            extras += _block_lines(block, directory)
    for attachment in message.get("attachments") or ():
        extras += _attachment_lines(attachment, directory)
    # Names only: a file's link can carry an access token.
    for file in message.get("files") or [message.get("file") or {}]:
        if name := file.get("name") or file.get("title"):
            extras.append(f"[file: {name}]")
    return clean_text("\n".join(filter(None, dict.fromkeys([text, *extras]))))


def _author(message: Record, directory: Directory) -> tuple[str, str | None]:
    user = message.get("user") or (message.get("comment") or {}).get("user") or ""
    bot = message.get("bot_id")
    # A person who posts through an app has a `bot_id` too.
    if bot and (user not in directory.people or user in directory.bots):
        name = _display_name(message, message.get("bot_profile")) or directory.people.get(user)
        user = bot
    else:
        name = directory.people.get(user) or _display_name(message.get("user_profile"), message)
    if not user or not isinstance(user, str):
        raise InvalidInputError("has no author: neither user nor bot_id")
    return address(user), name


def _events(record: Record, channel: str, directory: Directory) -> list[ChatEvent]:
    subtype = record.get("subtype")
    if record.get("type", "message") not in ("message", "app_mention"):
        raise InvalidInputError("type: should be 'message'")
    if subtype and _NOTICE.fullmatch(subtype):
        return []
    ts = record.get("ts", "")
    at = time_of(ts)
    if subtype in ("message_changed", "message_deleted", "tombstone"):
        # A live event wraps the message; an export's record is the message, and names the original.
        message = record.get("message") or record
        target = record.get("deleted_ts") or record.get("original_ts") or message["ts"]
        if subtype != "message_changed" or message.get("subtype") == "tombstone":
            return [Delete(channel=channel, id=target, at=at)]
        text = _text(message, directory)
        previous = record.get("previous_message")
        if previous and text == _text(previous, directory):
            return []
        return [Edit(channel=channel, id=target, text=text, at=at)]
    author, name = _author(record, directory)
    text = _text(record, directory)
    thread = None if record.get("thread_ts") == ts else record.get("thread_ts")
    forwarded = any(each.get("is_share") or each.get("is_msg_unfurl") for each in record.get("attachments") or ())
    said = Message(
        channel=channel, id=ts, author=author, name=name, text=text, at=at, thread=thread, forwarded=forwarded
    )
    if edited_ts := (record.get("edited") or {}).get("ts"):
        # Where the message is already stored it is a duplicate, and only the edit brings its text up to date.
        return [said, Edit(channel=channel, id=ts, text=text, at=time_of(edited_ts))]
    return [said]


def message_events(record: Record, channel_id: str, directory: Directory) -> list[ChatEvent]:
    """What one message record, live or exported, amounts to: nothing for a notice, InvalidInputError if malformed."""
    try:
        return _events(record, address(channel_id), directory)
    except ValidationError as error:
        raise InvalidInputError(describe_problems(error.errors())) from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise InvalidInputError("is not shaped like a Slack message: a field is missing or of the wrong type") from None
