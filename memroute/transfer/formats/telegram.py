"""Telegram Desktop's `result.json`, of one chat or of a whole account."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePosixPath
from string import ascii_lowercase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from memroute.adapters.telegram.converter import CHANNEL_OFFSET, address, permalink
from memroute.errors import InvalidInputError
from memroute.events import Message, PartKind
from memroute.text.parts import Composer
from memroute.transfer.formats.base import (
    DisplayName,
    Entry,
    ExportFile,
    FormatReader,
    Id,
    Lenient,
    LenientList,
    LenientTime,
    Optional,
    Shape,
    Words,
    files_of,
    fingerprint,
    reactions_to,
    with_edit,
)
from memroute.transfer.formats.json_stream import Path
from memroute.transfer.formats.records import Chat

_LISTS = ("messages",)
_REMEMBERED = 100_000  # how far back a reply finds its message
_MEDIA = {"video_file": "video", "video_message": "video note", "voice_message": "voice", "audio_file": "audio"}
_NOTICES = ("service", "unsupported")
_PAIRS = ("personal_chat", "bot_chat")
_OWN = ("saved_messages", "replies")
_KINDS: dict[str | None, PartKind] = {"blockquote": "quote", "quote": "quote", "embed_post": "quote", "pre": "code"}
_UNNAMED = ("sticker", "voice_message", "video_message")  # their files' names say nothing
_Peer = Annotated[Id, StringConstraints(pattern=r"^(user|channel|chat)?[0-9]{1,19}$")]


def _as_spans(text: object) -> object:
    """Text is a string, or a list of strings and objects. In a rich message it is one object, and objects nest."""
    pieces = text if isinstance(text, list) else [text]
    return [piece if isinstance(piece, dict) else {"text": piece} for piece in pieces if piece is not None]


def _plain(spans: "Iterable[_Span]") -> str:
    return "".join(span.words for span in spans)


_Text = Annotated["tuple[_Span, ...]", BeforeValidator(_as_spans)]


class _Span(Shape):
    """A piece of text with one format."""

    type: Lenient[str] = None
    text: "Words | _Span | list[_Span]" = ""
    href: Lenient[Words] = None

    @property
    def words(self) -> str:
        if isinstance(self.text, str):
            return self.text
        return _plain(self.text) if isinstance(self.text, list) else self.text.words


class _Block(Shape):
    """A piece of a rich message: a paragraph, a list or its item, a table or its row or cell."""

    type: Lenient[str] = None
    title: Lenient[_Text] = None
    text: Lenient[_Text] = None
    blocks: "LenientList[_Block]" = ()
    items: "LenientList[_Block]" = ()
    rows: "LenientList[_Block]" = ()
    cells: "LenientList[_Block]" = ()
    caption: Lenient[_Text] = None

    def lines(self, kind: PartKind | None = None) -> Iterator[tuple[str, PartKind | None]]:
        kind = kind or ("code" if self.type == "code" else _KINDS.get(self.type))
        yield from ((_plain(text), kind) for text in (self.title, self.text) if text)
        for inner in (*self.blocks, *self.items, *self.rows, *self.cells):
            yield from inner.lines(kind)
        yield _plain(self.caption or ()), kind


class _Answer(Shape):
    """An option of a poll, or a task of a checklist."""

    text: _Text


class _List(Shape):
    """A poll or a checklist."""

    question: _Text = ()
    title: _Text = ()
    answers: LenientList[_Answer] = ()

    def label(self, kind: str) -> str:
        answers = " / ".join(_plain(answer.text) for answer in self.answers)
        return f"[{kind}: {_plain(self.question or self.title)}] {answers}"


class _Contact(Shape):
    """A shared contact."""

    first_name: Words = ""
    last_name: Words = ""
    phone_number: Words = ""


class _Location(Shape):
    """A shared location."""

    latitude: float
    longitude: float


class _Reactor(Shape):
    """A person who reacted."""

    from_id: _Peer


class _Reaction(Shape):
    """One emoji's reactions to a message."""

    type: Lenient[str] = None
    emoji: Lenient[str] = None
    count: Lenient[int] = None
    recent: LenientList[_Reactor] = ()

    @property
    def given(self) -> tuple[str, list[str], int | None]:
        emoji = self.emoji or ("⭐" if self.type == "paid" else ":custom:")
        return emoji, [_identity(each.from_id) for each in self.recent], self.count


class _Record(Shape):
    """One exported message or service message."""

    type: str = "message"
    id: Optional[int] = None
    action: Lenient[str] = None
    date: LenientTime = None
    date_unixtime: LenientTime = None
    edited: LenientTime = None
    edited_unixtime: LenientTime = None
    name: Lenient[DisplayName] = Field(default=None, alias="from")
    from_id: Optional[_Peer] = None
    text: _Text = ()
    rich_message: Lenient[_Block] = None
    reply_to_message_id: Lenient[int] = None
    reply_to_peer_id: Any = None
    forwarded_from: Lenient[DisplayName] = None
    forwarded_from_id: Lenient[_Peer] = None
    photo: Any = None
    file: Lenient[Words] = None
    file_name: Lenient[DisplayName] = None
    media_type: Lenient[Words] = None
    title: Lenient[Words] = None
    sticker_emoji: Lenient[Words] = None
    poll: Lenient[_List] = None
    todo_list: Lenient[_List] = None
    contact_information: Lenient[_Contact] = None
    location_information: Lenient[_Location] = None
    place_name: Lenient[Words] = None
    address: Lenient[Words] = None
    game_title: Lenient[Words] = None
    paid_stars_amount: Any = None
    invoice_information: Any = None
    giveaway_information: Any = None
    giveaway_results: Any = None
    reactions: LenientList[_Reaction] = ()

    @property
    def named_file(self) -> str | None:
        """Older exports give only a path, or in its place a notice in brackets."""
        if self.media_type in _UNNAMED:
            return None
        is_path = self.file and not self.file.startswith("(") and not self.media_type
        return self.file_name or (PurePosixPath(self.file or "").name if is_path else None)


class _Head(Shape):
    """A chat's id, type and name."""

    id: Optional[int] = None
    type: str = ""
    name: Lenient[DisplayName] = None


@dataclass
class _Survey:
    """What must be known of a chat before its first message is read, wherever in the file it stands."""

    fields: dict[str | int, Any] = field(default_factory=dict)
    first: str = ""
    senders: list[str] = field(default_factory=list)  # the first two


@dataclass
class _Conversation:
    """The chat that is being read, with its recent messages' ids for resolving replies."""

    chat: Chat
    shares_ids: bool  # every account, the bot's too, has the same numbers for its messages
    number: int  # the Bot API's id of a supergroup or channel, and 0 for any other chat
    earlier: OrderedDict[int, tuple[str, str | None]] = field(default_factory=OrderedDict)  # id and thread, by number


def _identity(peer: str) -> str:
    """The address of an export's "user7", "chat7" or "channel7", with the id that the Bot API gives it."""
    number = int(peer.lstrip(ascii_lowercase))
    if peer.startswith("channel"):
        return address(-(CHANNEL_OFFSET + number))
    return address(-number if peer.startswith("chat") else number)


def _attached(record: _Record) -> Iterator[str]:
    """A label for each thing attached to the message, worded as the live adapter words it."""
    if record.photo:
        yield "[photo]"
    elif (record.file or record.media_type) and not record.named_file:
        kind = _MEDIA.get(record.media_type or "", record.media_type or "document")
        label = record.sticker_emoji or record.title
        yield f"[{kind}: {label}]" if label else f"[{kind}]"
    if record.poll:
        yield record.poll.label("poll")
    if record.todo_list:
        yield record.todo_list.label("checklist")
    if record.game_title:
        yield f"[game: {record.game_title}]"
    others = {
        "paid media": record.paid_stars_amount,
        "invoice": record.invoice_information,
        "giveaway": record.giveaway_information or record.giveaway_results,
    }
    yield from (f"[{kind}]" for kind, value in others.items() if value is not None)
    if contact := record.contact_information:
        yield f"[contact: {f'{contact.first_name} {contact.last_name}'.strip()}, {contact.phone_number}]"
    if record.place_name:
        yield f"[place: {record.place_name}, {record.address or ''}]"
    elif location := record.location_information:
        yield f"[location: {location.latitude}, {location.longitude}]"


def _body(record: _Record) -> Composer:
    body = Composer()
    for kind, spans in groupby(record.text, lambda span: _KINDS.get(span.type)):
        body.add(_plain(spans), kind)
    body.add("".join(f" ({span.href})" for span in record.text if span.href))
    for line, kind in record.rich_message.lines() if record.rich_message else ():
        body.add_line(line, kind)
    for label in _attached(record):
        body.add_line(label)
    return body


def _is_forward(record: _Record, value: object) -> bool:
    """Whether the words are somebody else's. A null `forwarded_from` counts: it is the name of a deleted account."""
    if record.forwarded_from_id and record.from_id:
        return _identity(record.forwarded_from_id) != _identity(record.from_id)
    return isinstance(value, dict) and "forwarded_from" in value and record.forwarded_from != (record.name or "")


def _is_chat(path: Path) -> bool:
    return len(path) == 1 or (len(path) == 4 and path[1] in ("chats", "left_chats"))


class TelegramExport(FormatReader):
    """Reads Telegram Desktop's `result.json`."""

    format = "telegram"

    def read(self, file: ExportFile) -> Iterator[Entry]:
        surveys, owners = self._survey(file)
        place: Path = ()
        conversations = list[_Conversation]()  # the present one, unless it is passed over

        def begin(path: Path) -> Iterator[Entry]:
            head = _Head.model_validate(surveys[path].fields)
            if head.type == "verification_codes":
                self.remarks.left_out["login-code chat"] += 1
                return
            chat = self._chat(head, surveys[path], owners.get(path[0]), has_left="left_chats" in path)
            shares_ids = head.type.endswith(("supergroup", "channel"))
            number = -(CHANNEL_OFFSET + head.id) if shares_ids and head.id and head.id > 0 else 0
            conversations.append(_Conversation(chat, shares_ids, number))
            yield chat

        for path, line, value, problem in self.leaves(file, _LISTS):
            if problem:
                yield self.skipped(file, line, problem)
            elif path[-2:-1] == _LISTS and _is_chat(path[:-2]):
                if path[:-2] != place:
                    place = path[:-2]
                    conversations.clear()
                    yield from self.attempt(file, line, begin, place)
                if conversations:
                    yield from self.attempt(file, line, self._events, conversations[0], value)

    def _survey(self, file: ExportFile) -> tuple[dict[Path, _Survey], dict[str | int, str]]:
        surveys, owners = defaultdict[Path, _Survey](_Survey), dict[str | int, str]()
        for path, _, value, _ in self.leaves(file, _LISTS):
            if (
                path[1:] == ("personal_information", "user_id")
                and (number := str(value).removesuffix(".0")).isdecimal()
            ):
                owners[path[0]] = address(number)
            elif _is_chat(path[:-1]) and path[-1] in _Head.model_fields:
                surveys[path[:-1]].fields[path[-1]] = value
            elif path[-2:-1] == _LISTS and isinstance(value, dict):
                survey, sender = surveys[path[:-2]], str(value.get("from_id")).removeprefix("user")
                survey.first = survey.first or fingerprint(*map(value.get, ("id", "date_unixtime", "date", "from_id")))
                if len(survey.senders) < 2 and sender.isdecimal() and address(sender) not in survey.senders:
                    survey.senders.append(address(sender))
        return surveys, owners

    def _chat(self, head: _Head, survey: _Survey, owner: str | None, *, has_left: bool) -> Chat:
        if head.id is not None and head.type in _PAIRS + _OWN:
            peer = address(head.id)
            if head.type == "saved_messages":
                owner = peer
            elif head.type in _PAIRS:
                owner = owner or next((sender for sender in survey.senders if sender != peer), None)
            own = [owner] if owner else []
            if owner and head.type == "bot_chat" and self.hints.is_bot(peer, head.name):
                return Chat(channel=owner, name=head.name, readers="members", members=(owner,))
            # A private chat's id is the other person's, which is also that of their own chat with the bot.
            channel = f"{owner or address(survey.first)}-with-{head.id}"
            members = (*own, peer) if head.type == "personal_chat" else tuple(own)
            return Chat(channel=channel, name=head.name, readers="members" if owner else "open", members=members)
        if head.id is not None and head.type.endswith(("group", "channel")):
            kind = "chat" if head.type == "private_group" else "channel"
            channel = _identity(f"{kind}{head.id}") if head.id > 0 else address(head.id)
        else:
            channel = address(f"export-{fingerprint(head.id, head.name, survey.first)}")
        return Chat(channel=channel, name=head.name, readers="open", members=(owner,) if owner and not has_left else ())

    def _events(self, conversation: _Conversation, value: object) -> list[Entry]:
        record, channel, earlier = _Record.model_validate(value), conversation.chat.channel, conversation.earlier
        body, files = _body(record), files_of([(record.named_file, None)])
        if record.type in _NOTICES or not (body.text or files):
            if record.action == "topic_created" and record.id is not None:
                earlier[record.id] = "", str(record.id)
            self.remarks.left_out["notice" if record.type in _NOTICES else "empty message"] += 1
            return []
        if not (written_at := record.date_unixtime or record.date):
            raise InvalidInputError("has no date")
        if not (record.from_id or record.name):
            raise InvalidInputError("has no author: neither from nor from_id")
        at = self.zoned(written_at)
        author = _identity(record.from_id) if record.from_id else f"{channel}/{record.name}"
        if is_shared := conversation.shares_ids and record.id is not None and record.id > 0:
            id = str(record.id)
        else:  # each account numbers these for itself, so the number alone could be another message's
            id = f"{at.timestamp():.0f}_{fingerprint(author, body.text, digits=6) if record.id is None else record.id}"
        answered = None if record.reply_to_peer_id else record.reply_to_message_id
        unseen = str(answered) if answered and conversation.shares_ids else "", None
        reply_to, thread = earlier.get(answered or 0, unseen)
        if is_forward := _is_forward(record, value):
            text, body = body.text, Composer()
            body.add(text, "quote", record.forwarded_from)
        message = Message(
            channel=channel,
            id=id,
            author=author,
            name=record.name,
            text=body.text,
            parts=body.parts,
            files=files,
            url=permalink(conversation.number, int(id), topic=thread) if is_shared else None,
            at=at,
            reply_to=reply_to or None,
            thread=thread,
            forwarded=is_forward,
        )
        if record.id:
            earlier[record.id] = id, thread
            if len(earlier) > _REMEMBERED:
                number, oldest = earlier.popitem(last=False)
                if not oldest[0]:  # it opened a forum topic, which can get replies at any time
                    earlier[number] = oldest
        edited_at = record.edited_unixtime or record.edited
        events = with_edit(message, edited_at and self.zoned(edited_at))
        return [*events, *reactions_to(message, (each.given for each in record.reactions))]
