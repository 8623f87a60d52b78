"""Telegram Desktop's `result.json`, of one chat or of a whole account."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from memroute.errors import InvalidInputError
from memroute.events import Message
from memroute.importers.archive import ExportFile
from memroute.importers.history import Entry
from memroute.importers.json_tree import Path
from memroute.importers.reader import DisplayName, Id, Optional, Reader, Shape, fingerprint, lines_of, with_edit
from memroute.importers.records import Chat
from memroute.platforms.telegram import address

_LISTS = ("messages",)
_CHANNEL_OFFSET = 10**12
_REMEMBERED = 100_000  # how far back a reply finds its message
_MEDIA = {"video_file": "video", "video_message": "video note", "voice_message": "voice", "audio_file": "audio"}
_NOTICES = ("service", "unsupported")
_PAIRS = ("personal_chat", "bot_chat")
_OWN = ("saved_messages", "replies")


class _Span(Shape):
    text: str = ""
    href: str | None = None


class _Answer(Shape):
    text: str


class _Poll(Shape):
    question: str
    answers: tuple[_Answer, ...] = ()


class _Contact(Shape):
    first_name: str = ""
    last_name: str = ""
    phone_number: str = ""


class _Location(Shape):
    latitude: float
    longitude: float


class _Record(Shape):
    type: str = "message"
    id: int | None = None
    action: str | None = None
    date: Optional[datetime] = None
    date_unixtime: Optional[datetime] = None
    edited: Optional[datetime] = None
    edited_unixtime: Optional[datetime] = None
    name: DisplayName | None = Field(default=None, alias="from")
    from_id: Optional[Annotated[Id, StringConstraints(pattern=r"^(user|channel|chat)?[0-9]{1,19}$")]] = None
    text: str | list[str | _Span] | None = None
    reply_to_message_id: int | None = None
    reply_to_peer_id: Any = None
    forwarded_from: DisplayName | None = None
    photo: str | None = None
    file: str | None = None
    file_name: str | None = None
    media_type: str | None = None
    title: str | None = None
    sticker_emoji: str | None = None
    poll: _Poll | None = None
    contact_information: _Contact | None = None
    location_information: _Location | None = None
    place_name: str | None = None
    address: str | None = None


class _Head(Shape):
    id: int | None = None
    type: str = ""
    name: DisplayName | None = None


@dataclass
class _Survey:
    """What must be known of a chat before its first message is read, wherever in the file it stands."""

    fields: dict[str | int, Any] = field(default_factory=dict)
    first: str = ""
    senders: list[str] = field(default_factory=list)  # the first two


@dataclass
class _Conversation:
    chat: Chat
    shares_ids: bool  # every account, the bot's too, has the same numbers for its messages
    earlier: OrderedDict[int, tuple[str, str | None]] = field(default_factory=OrderedDict)  # id and thread, by number


def _identity(peer: str) -> str:
    """The Bot API's id for an export's."""
    number = int(peer.lstrip("userchanlt"))
    if peer.startswith("channel"):
        return address(-(_CHANNEL_OFFSET + number))
    return address(-number if peer.startswith("chat") else number)


def _attached(record: _Record) -> Iterator[str]:
    """Worded as the live adapter words it."""
    if record.photo:
        yield "[photo]"
    elif record.file or record.media_type:
        kind = _MEDIA.get(record.media_type or "", record.media_type or "document")
        label = record.sticker_emoji or record.file_name or record.title
        yield f"[{kind}: {label}]" if label else f"[{kind}]"
    if poll := record.poll:
        yield f"[poll: {poll.question}] {' / '.join(answer.text for answer in poll.answers)}"
    if contact := record.contact_information:
        yield f"[contact: {f'{contact.first_name} {contact.last_name}'.strip()}, {contact.phone_number}]"
    if record.place_name:
        yield f"[place: {record.place_name}, {record.address or ''}]"
    elif location := record.location_information:
        yield f"[location: {location.latitude}, {location.longitude}]"


def _text(record: _Record) -> str:
    spans = record.text if isinstance(record.text, list) else [record.text or ""]
    written = "".join(span if isinstance(span, str) else span.text for span in spans)
    links = [f"({span.href})" for span in spans if isinstance(span, _Span) and span.href]
    return lines_of([" ".join([written, *links]), *_attached(record)])


def _is_chat(path: Path) -> bool:
    return len(path) == 1 or (len(path) == 4 and path[1] in ("chats", "left_chats"))


class TelegramExport(Reader):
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
            conversations.append(_Conversation(chat, head.type.endswith(("supergroup", "channel"))))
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
        text = _text(record)
        if record.type in _NOTICES or not text:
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
        if conversation.shares_ids and record.id is not None and record.id > 0:
            id = str(record.id)
        else:  # each account numbers these for itself, so the number alone could be another message's
            id = f"{at.timestamp():.0f}_{fingerprint(author, text, digits=6) if record.id is None else record.id}"
        answered = None if record.reply_to_peer_id else record.reply_to_message_id
        unseen = str(answered) if answered and conversation.shares_ids else "", None
        reply_to, thread = earlier.get(answered or 0, unseen)
        is_forward = "forwarded_from" in record.model_fields_set and record.forwarded_from != (record.name or "")
        message = Message(
            channel=channel,
            id=id,
            author=author,
            name=record.name,
            text=f"[forwarded from {record.forwarded_from or 'someone'}] {text}" if is_forward else text,
            at=at,
            reply_to=reply_to or None,
            thread=thread,
            forwarded=is_forward,
        )
        if record.id:
            earlier[record.id] = id, thread
            if len(earlier) > _REMEMBERED:
                number, oldest = earlier.popitem(last=False)
                if not oldest[0]:  # a topic is posted to for ever
                    earlier[number] = oldest
        edited_at = record.edited_unixtime or record.edited
        # Old exports date a message that was never edited at 1970.
        return with_edit(message, self.zoned(edited_at) if edited_at and edited_at.year > 1970 else None)
