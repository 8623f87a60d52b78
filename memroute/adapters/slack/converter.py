"""Converts Slack's message records, live or exported, to events.

Only a record's time, author and text can make it invalid. Any other field is ignored if it has an unexpected type.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import emoji
from pydantic import ValidationError

from memroute.clock import SECOND, to_datetime
from memroute.errors import InvalidInputError, describe_problems
from memroute.events import MAX_FILES, MAX_TEXT_CHARACTERS, Delete, Edit, File, Message, Part, PartKind, Reaction
from memroute.json_fields import Record, list_at, objects_at, string_at
from memroute.text.parts import Composer, clean_name, clean_text, clean_url

MessageEvent = Message | Edit | Delete | Reaction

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
_ID = re.compile(r"[\w.-]{1,100}")
# A code block, or a quotation: three marks quote the rest of the message, and one mark quotes its line.
_CODE_OR_QUOTE = re.compile(
    r"(?P<code>```.+?```)|^(?:&gt;|>){3}.*|^(?:&gt;|>)(?:```.+?```|[^\n]|\n(?=&gt;(?!&gt;&gt;)|>(?!>>)))*+",
    re.DOTALL | re.MULTILINE,
)
_RICH_TEXT: dict[str, PartKind | None] = {
    "rich_text_section": None,
    "rich_text_quote": "quote",
    "rich_text_preformatted": "code",
}
_FLAG = re.compile("flag-([a-z]{2})")


@dataclass
class WorkspaceNames:
    """The names of a workspace's people and channels, by Slack's ids, for turning mentions into text."""

    people: dict[str, str] = field(default_factory=dict)
    channels: dict[str, str] = field(default_factory=dict)
    bots: set[str] = field(default_factory=lambda: {SLACKBOT})
    shared: set[str] = field(default_factory=set)  # channels that other workspaces read
    url: str = "https://slack.com/"  # Slack redirects from here where the workspace's own address is not known

    def add_user(self, user: Record) -> None:
        """Take in a record of `users.json` or `users.list`."""
        id: str = user["id"]
        self.people[id] = _display_name(user.get("profile"), user) or self.people.get(id, id)
        if user.get("is_bot") or user.get("is_app_user"):
            self.bots.add(user["id"])


class MessageBody(NamedTuple):
    """A Slack message's text, parts and files."""

    text: str
    parts: tuple[Part, ...] | None
    files: tuple[File, ...] | None  # empty where the message had files and they were deleted


class _Span(NamedTuple):
    """A piece of a message's text, with its kind if it is a quotation, a preview or code."""

    text: str
    kind: PartKind | None = None
    name: str | None = None
    url: str | None = None


def address(slack_id: str) -> str:
    return f"slack:{slack_id}"


def time_of(ts: object) -> datetime:
    match = _TS.fullmatch(ts) if isinstance(ts, str) else None
    if not match:
        raise InvalidInputError('ts: should be a string such as "1712000000.000100"')
    return to_datetime(int(match[1]) * SECOND + int((match[2] or "").ljust(6, "0")))


def ts_of(micros: int) -> str:
    return f"{micros // SECOND}.{micros % SECOND:06}"


def is_ts(value: str) -> bool:
    """Whether it has the form of Slack's message ids. A program may have stored others in the same channel."""
    return "." in value and bool(_TS.fullmatch(value))


def is_after(micros: int, ts: str) -> bool:
    return is_ts(ts) and time_of(ts) >= to_datetime(micros)


def permalink(record: Record, channel_id: str, names: WorkspaceNames) -> str | None:
    ts, thread = record["ts"], string_at(record, "thread_ts")
    in_thread = f"?thread_ts={thread}&cid={channel_id}" if thread != ts and _TS.fullmatch(thread) else ""
    is_slacks_id = channel_id.isascii() and channel_id.isalnum()
    url = f"{names.url.rstrip('/')}/archives/{channel_id}/p{ts.replace('.', '')}{in_thread}"
    return clean_url(url) if is_slacks_id else None


def emoji_of(shortcode: str) -> str:
    """The Unicode emoji, or `:name:` for a custom one. Skin tones are dropped, so that votes add up."""
    name = clean_name(shortcode).partition("::")[0][:98]
    if flag := _FLAG.fullmatch(name):
        return "".join(unicodedata.lookup(f"REGIONAL INDICATOR SYMBOL LETTER {letter}") for letter in flag[1])
    spellings = [emoji.emojize(f":{each}:", language="alias") for each in (name, name.replace("-", "_"))]
    with suppress(KeyError):  # many of Slack's names are Unicode's own
        spellings.append(unicodedata.lookup(name.replace("_", " ")))
    return next(filter(emoji.is_emoji, spellings), f":{name}:")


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


def _reference(markup: str, names: WorkspaceNames) -> str:
    target, _, label = markup.partition("|")
    sigil, name = target[:1], target[1:]
    if sigil == "@":
        return "@" + (names.people.get(name) or label.lstrip("@") or name)
    if sigil == "#":
        return "#" + (label or names.channels.get(name) or name)
    if sigil == "!":
        return label if label and "^" in name else "@" + name.rpartition("^")[2]
    return _link(target, label) if _LINK.fullmatch(target) else f"<{markup}>"


def readable(text: str, names: WorkspaceNames) -> str:
    """Slack's markup as a reader sees it. Emphasis and code marks stay, since they read well as they are."""
    text = _MARKUP.sub(lambda match: _reference(match[1], names), text)
    # Slack escapes these three only, so html.unescape would ruin "?a=1&copy=2".
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _inline(element: Record, names: WorkspaceNames) -> str:
    text = string_at(element, "text") or string_at(element, "fallback")
    match element.get("type"):
        case "user":
            return _reference("@" + string_at(element, "user_id"), names)
        case "channel":
            return _reference("#" + string_at(element, "channel_id"), names)
        case "usergroup":
            return "@" + string_at(element, "usergroup_id")
        case "broadcast":
            return "@" + string_at(element, "range")
        case "emoji":
            return f":{string_at(element, 'name')}:"
        case "link" | "message_mention" if url := string_at(element, "url"):
            return _link(url, text)
    return text or string_at(element, "value")


def _mrkdwn_spans(text: str, names: WorkspaceNames) -> list[_Span]:
    spans, end = [], 0
    for match in _CODE_OR_QUOTE.finditer(text):
        spans.append(_Span(readable(text[end : match.start()], names)))
        spans.append(_Span(readable(match[0], names), "code" if match["code"] else "quote"))
        end = match.end()
    return [*spans, _Span(readable(text[end:], names))]


def _block_lines(block: Record, names: WorkspaceNames, kind: PartKind | None = None) -> Iterator[list[_Span]]:
    match block_type := string_at(block, "type"):
        case _ if block_type in _RICH_TEXT:
            text = "".join(_inline(element, names) for element in objects_at(block, "elements"))
            yield [_Span(text.removesuffix("\n"), _RICH_TEXT[block_type] or kind)]
        case "mrkdwn" | "markdown":
            yield _mrkdwn_spans(string_at(block, "text"), names)
        case "plain_text" | "raw_text":
            yield [_Span(readable(string_at(block, "text"), names))]
        case "actions" | "input":
            return
        case _:
            cells = [cell for row in list_at(block, "rows") for cell in list_at(row)]
            nested = [*list_at(block, "fields"), *list_at(block, "elements"), *cells]
            is_quoted_list = block_type == "rich_text_list" and block.get("border")
            for child in objects_at([block.get("title"), block.get("text"), *nested]):
                yield from _block_lines(child, names, "quote" if is_quoted_list else kind)


def _plain(line: list[_Span]) -> str:
    return "".join(span.text for span in line)


def _has_parts(lines: list[list[_Span]]) -> bool:
    return any(span.kind for line in lines for span in line)


def _letters(lines: list[list[_Span]]) -> str:
    return "".join(filter(str.isalnum, "".join(map(_plain, lines))))


def _body_lines(message: Record, names: WorkspaceNames) -> list[list[_Span]]:
    if not isinstance(text := message.get("text") or "", str):
        raise InvalidInputError("text: should be a string")
    lines = [_mrkdwn_spans(text, names)]
    rich_text: list[list[_Span]] = []
    others: list[list[_Span]] = []
    for block in objects_at(message, "blocks"):
        (rich_text if block.get("type") == "rich_text" else others).extend(_block_lines(block, names))
    # A person's rich text repeats `text`, which keeps the emphasis. An app's `text` may be only a summary.
    is_from_app = _is_from_app(message, names)
    says_more = not text or (is_from_app and _letters(rich_text) not in _letters(lines))
    if says_more or (_has_parts(rich_text) and not _has_parts(lines)):
        lines = [*lines, *rich_text] if is_from_app and _letters(lines) not in _letters(rich_text) else rich_text
    said = _plain(lines[0]) if lines else ""
    return [*lines, *(line for line in others if _plain(line) != said)]


def _is_shared_message(attachment: Record) -> bool:
    return any(map(attachment.get, ("is_share", "is_msg_unfurl", "is_reply_unfurl")))


def _is_restricted(attachment: Record, channel_id: str, names: WorkspaceNames) -> bool:
    """Whether this previews a message that some of the channel's readers may not see. Apps get its text anyway."""
    if attachment.get("channel_id") == channel_id:
        return False
    is_pasted_link = _is_shared_message(attachment) and not attachment.get("is_share")
    return bool(attachment.get("private_channel_prompt")) or (is_pasted_link and channel_id in names.shared)


def _source_url(attachment: Record) -> str:
    return next(
        filter(None, (string_at(attachment, key) for key in ("from_url", "original_url", "app_unfurl_url"))), ""
    )


def _attachment_text(attachment: Record, names: WorkspaceNames) -> str:
    title, url = string_at(attachment, "title"), string_at(attachment, "title_link")
    title = _link(url, title) if title and url not in ("", _source_url(attachment)) else title
    texts = [string_at(attachment, "pretext"), title, string_at(attachment, "text")]
    for entry in objects_at(attachment, "fields"):
        texts.append(": ".join(str(entry[key]) for key in ("title", "value") if entry.get(key) not in (None, "")))
    blocks = objects_at(attachment, "blocks")
    if not any(texts) and not blocks:
        messages = objects_at([each.get("message") for each in objects_at(attachment, "message_blocks")])
        blocks = [block for message in messages for block in objects_at(message, "blocks")]
    lines = [readable(text, names) for text in texts]
    lines += [_plain(line) for block in blocks for line in _block_lines(block, names)]
    # The fallback of a shared message with no text is only its date and author.
    fallback = "" if _is_shared_message(attachment) and attachment.get("files") else string_at(attachment, "fallback")
    return "\n".join(filter(None, lines)) or readable(fallback, names)


def _attachment_span(attachment: Record, names: WorkspaceNames, *, is_from_app: bool) -> _Span:
    text, url = _attachment_text(attachment, names), _source_url(attachment)
    name = string_at(attachment, "author_name") or string_at(attachment, "author_subname")
    name = names.people.get(string_at(attachment, "author_id"), name)
    if _is_shared_message(attachment) or (name and not url):
        return _Span(text, "quote", name, url)
    return _Span(text) if is_from_app and not url else _Span(text, "preview", url=url)


def _files(records: list[Record], room: int) -> Iterator[File]:
    """The message's files. `room` is how many characters their texts may have together."""
    for record in records[:MAX_FILES]:
        name = clean_name(string_at(record, "name")) or clean_name(string_at(record, "title"))
        if not name or record.get("mode") == "tombstone":
            continue
        paths = (("plain_text",), ("transcription", "preview", "content"), ("preview_plain_text",), ("preview",))
        text = clean_text(next(filter(None, (string_at(record, *path) for path in paths)), ""))[: max(room, 0)]
        room -= len(text)
        # An export's download links carry a token, and `permalink_public` is a secret in itself.
        yield File(name=name, url=clean_url(string_at(record, "permalink").partition("?")[0]), text=text)


def content_of(message: Record, channel_id: str, names: WorkspaceNames) -> MessageBody:
    lines = _body_lines(message, names)
    files = objects_at(message.get("files") or [message.get("file")])
    for attachment in objects_at(message, "attachments"):
        if not _is_restricted(attachment, channel_id, names):
            span = _attachment_span(attachment, names, is_from_app=_is_from_app(message, names))
            lines += [[span]] if span.kind or span.text != _plain(lines[0] if lines else []) else []
            files += objects_at(attachment, "files")
        elif not message.get("text"):
            lines.append([_Span(_source_url(attachment), "preview")])
    composer = Composer()
    for line in filter(_plain, lines):
        composer.add("\n" if composer.text else "")
        for span in line:
            composer.add(*span)
    kept = tuple(_files(files, MAX_TEXT_CHARACTERS - len(composer.text))) if files else None
    return MessageBody(composer.text, composer.parts, kept)


def _is_from_app(message: Record, names: WorkspaceNames) -> bool:
    """Whether an app wrote the message. A `bot_id` is not enough: a person who posts through an app has one too."""
    user = string_at(message, "user")
    return bool(string_at(message, "bot_id")) and (user not in names.people or user in names.bots)


def _author(message: Record, names: WorkspaceNames) -> tuple[str, str | None]:
    user = string_at(message, "user") or string_at(message, "comment", "user") or string_at(message, "file", "user")
    if _is_from_app(message, names):
        name = _display_name(message, message.get("bot_profile")) or names.people.get(user)
        return address(message["bot_id"]), name
    name = names.people.get(user) or _display_name(message.get("user_profile"), message)
    if not user and not name:
        raise InvalidInputError("has no author: no user, bot_id or username")
    # History that was brought into Slack from elsewhere has only a username.
    return address(user or "named-" + "".join(filter(str.isprintable, name or ""))[:100]), name


def _reactions(record: Record, channel: str) -> Iterator[Reaction]:
    """The reactions listed on a message. Slack gives no times, so they get the message's, and any later change wins."""
    ts, unnamed = record["ts"], Counter[str]()
    for reaction in objects_at(record, "reactions"):
        if name := string_at(reaction, "name"):
            symbol, count = emoji_of(name), reaction.get("count")
            users = [user for user in list_at(reaction, "users") if isinstance(user, str) and _ID.fullmatch(user)]
            for user in users:
                yield Reaction(channel=channel, id=ts, emoji=symbol, author=address(user), at=time_of(ts))
            unnamed[symbol] += count - len(users) if type(count) is int and count < 10**7 else 0
    for symbol, count in (+unnamed).items():
        yield Reaction(channel=channel, id=ts, emoji=symbol, count=count, at=time_of(ts))


def reaction_events(event: Record) -> list[Reaction]:
    """What `reaction_added` or `reaction_removed` amounts to: nothing unless it is about a message."""
    channel_id, ts, user = string_at(event, "item", "channel"), string_at(event, "item", "ts"), string_at(event, "user")
    name, at = string_at(event, "reaction"), string_at(event, "event_ts")
    if not (name and _TS.fullmatch(ts) and _ID.fullmatch(channel_id) and _ID.fullmatch(user)):
        return []
    return [
        Reaction(
            channel=address(channel_id),
            id=ts,
            emoji=emoji_of(name),
            author=address(user),
            removed=event.get("type") == "reaction_removed",
            at=time_of(at) if _TS.fullmatch(at) else None,
        )
    ]


def _changes(record: Record, channel_id: str, names: WorkspaceNames) -> list[MessageEvent]:
    # A live event wraps the message; an export's record is the message, and names the original.
    message, previous = (objects_at([record.get(key)]) for key in ("message", "previous_message"))
    changed, channel = message[0] if message else record, address(channel_id)
    target = record.get("deleted_ts") or record.get("original_ts")
    target = target or (previous[0] if previous and not message else changed).get("ts", "")
    at = time_of(record.get("ts") or record.get("event_ts") or target)
    if record["subtype"] != "message_changed" or changed.get("subtype") == "tombstone":
        return [Delete(channel=channel, id=target, at=at)]
    text, parts, files = content = content_of(changed, channel_id, names)
    if previous and isinstance(previous[0].get("text") or "", str):
        before = content_of(previous[0], channel_id, names)
        if content == before:
            return []
        files = files or (() if before.files else None)
    return [Edit(channel=channel, id=target, text=text, parts=parts, files=files, at=at)]


def _events(record: Record, channel_id: str, names: WorkspaceNames) -> list[MessageEvent]:
    subtype = string_at(record, "subtype")
    if (record.get("type") or "message") not in ("message", "app_mention"):
        raise InvalidInputError("type: should be 'message'")
    if _NOTICE.fullmatch(subtype):
        return []
    if subtype in ("message_changed", "message_deleted", "tombstone"):
        return _changes(record, channel_id, names)
    at, ts, channel = time_of(record.get("ts")), record["ts"], address(channel_id)
    author, name = _author(record, names)
    text, parts, files = content_of(record, channel_id, names)
    events: list[MessageEvent] = [
        Message(
            channel=channel,
            id=ts,
            author=author,
            name=name,
            text=text,
            parts=parts,
            files=files or None,
            url=permalink(record, channel_id, names),
            at=at,
            thread=None if record.get("thread_ts") in (ts, "") else record.get("thread_ts"),
        )
    ]
    if _TS.fullmatch(edited_ts := string_at(record, "edited", "ts")):
        # Where the message is already stored it is a duplicate, and only the edit brings its text up to date.
        events.append(Edit(channel=channel, id=ts, text=text, parts=parts, files=files, at=time_of(edited_ts)))
    return [*events, *_reactions(record, channel)]


def message_events(record: Record, channel_id: str, names: WorkspaceNames) -> list[MessageEvent]:
    """The events of one message record: none for a notice. Raises InvalidInputError if the record is malformed."""
    try:
        return _events(record, channel_id, names)
    except ValidationError as error:
        raise InvalidInputError(describe_problems(error.errors())) from None
    except RecursionError:
        raise InvalidInputError("blocks: are nested too deeply") from None
