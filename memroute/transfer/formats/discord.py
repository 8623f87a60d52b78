"""DiscordChatExporter's JSON: one file for each channel, thread or part. It holds no permissions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from memroute.events import Message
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
    lines_of,
    reactions_to,
    with_edit,
)
from memroute.transfer.formats.records import Chat

_LISTS = ("messages",)
# Any other kind is kept, so that a new kind of content is not lost. The exporter writes those that it has no name for
# as numbers, of which only 0, 19, and a bot's answers to commands (20 and 23) are speech.
_NOTICE = re.compile(r"Recipient\w+|Call|Channel\w+|Guild\w+|Thread\w+|PollResult|(?!(?:0|19|20|23)$)[0-9]+")
_PUBLIC_THREADS = ("GuildPublicThread", "GuildNewsThread")
DIRECT_MESSAGES = "0"  # the exporter's id for the server that direct chats do not have
_MENTION = re.compile(r"<@!?([0-9]+)>")
# ">>> " quotes all the rest of a message, unless it is Python's prompt in a block of code.
_CODE_OR_QUOTE = re.compile(r"```.*?(?:```|\Z)|^(>>> )", re.DOTALL | re.MULTILINE)


class _Shape(Shape):
    """A record of the exporter's, whose field names are in camel case."""

    model_config = ConfigDict(alias_generator=to_camel)


class _User(_Shape):
    """An author, or a person who is mentioned or reacts."""

    id: Id
    name: Lenient[DisplayName] = None
    nickname: Lenient[DisplayName] = None
    is_bot: Lenient[bool] = None


class _Attachment(_Shape):
    """An attached file."""

    file_name: Lenient[DisplayName] = None
    url: Lenient[str] = None

    @property
    def link(self) -> str | None:
        """Without its query, which is an access token. An export with media has a local path instead."""
        return self.url.partition("?")[0] if self.url and self.url.startswith(("https://", "http://")) else None


class _Named(_Shape):
    """An embed's author or field, or a sticker."""

    name: Words = ""
    value: Words = ""


class _Footer(_Shape):
    """An embed's footer."""

    text: Words = ""


class _Embed(_Shape):
    """A link preview, or a bot's rich card."""

    title: Lenient[Words] = None
    description: Lenient[Words] = None
    url: Lenient[str] = None
    author: Lenient[_Named] = None
    fields: LenientList[_Named] = ()
    footer: Lenient[_Footer] = None

    @property
    def text(self) -> str:
        fields = (f"{each.name}: {each.value}" for each in self.fields)
        return lines_of([self.title, self.description, *fields, self.footer.text if self.footer else None])


class _Content(_Shape):
    """What a message and a forwarded message both have."""

    content: Words = ""
    attachments: LenientList[_Attachment] = ()
    embeds: LenientList[_Embed] = ()
    stickers: LenientList[_Named] = ()

    def add_extras(self, body: Composer) -> None:
        for embed in self.embeds:
            body.add_line(embed.text, "preview", embed.author.name if embed.author else None, embed.url)
        for sticker in self.stickers:
            body.add_line(f"[sticker: {sticker.name}]" if sticker.name else "[sticker]")


class _Reference(_Shape):
    """The message that is replied to or forwarded."""

    message_id: Lenient[Id] = None
    channel_id: Lenient[Id] = None
    guild_id: Lenient[Id] = None


class _Emoji(_Shape):
    """A reaction's emoji."""

    id: Lenient[Id] = None  # only a server's own have one
    name: DisplayName


class _Reaction(_Shape):
    """One emoji's reactions to a message."""

    emoji: _Emoji
    count: Lenient[int] = None
    users: LenientList[_User] = ()

    @property
    def given(self) -> tuple[str, list[str], int | None]:
        emoji = f":{self.emoji.name}:" if self.emoji.id else self.emoji.name
        return emoji, [address(user.id) for user in self.users], self.count


class DiscordMessage(_Content):
    """One message. The adapter puts live messages into this shape too, so that both are stored alike."""

    id: Id
    type: Id = "Default"
    timestamp: datetime
    timestamp_edited: LenientTime = None
    author: _User
    reference: Lenient[_Reference] = None
    forwarded_message: Lenient[_Content] = None
    mentions: LenientList[_User] = ()
    reactions: LenientList[_Reaction] = ()

    @property
    def is_notice(self) -> bool:
        """Whether Discord wrote it, as it does for a pin or a join."""
        return bool(_NOTICE.fullmatch(self.type))

    def message(self, channel: str, thread: str | None, url: str | None, at: datetime) -> Message:
        """The event for this message. `thread` is the public thread that it is in."""
        forward, body = self.forwarded_message, self._body()
        attachments = [*self.attachments, *(forward.attachments if forward else ())]
        return Message(
            channel=channel,
            id=self.id,
            author=address(self.author.id),
            name=self.author.nickname or self.author.name,
            text=body.text,
            parts=body.parts,
            files=files_of((each.file_name or "file", each.link) for each in attachments),
            url=url,
            at=at,
            reply_to=self.reference.message_id if self.reference and self.type in ("Reply", "19") else None,
            thread=thread if thread != self.id else None,
            forwarded=bool(forward),
        )

    def _body(self) -> Composer:
        # An export made with `--markdown false` leaves mentions as ids.
        names = {user.id: f"@{name}" for user in self.mentions if (name := user.nickname or user.name)}
        written, body = _MENTION.sub(lambda mention: names.get(mention[1], mention[0]), self.content), Composer()
        quoted_from = next((mark.start() for mark in _CODE_OR_QUOTE.finditer(written) if mark[1]), len(written))
        body.add(written[:quoted_from])
        body.add(written[quoted_from:], "quote")
        self.add_extras(body)
        if forward := self.forwarded_message:  # Discord does not say whose it was
            source = self.reference or _Reference()
            link = permalink(source.guild_id or DIRECT_MESSAGES, source.channel_id, source.message_id)
            body.add_line(forward.content, "quote", url=link)
            forward.add_extras(body)
        return body


class _Channel(_Shape):
    """The channel or thread that a file is an export of."""

    id: Id
    type: Id = ""
    name: Lenient[DisplayName] = None
    category_id: Optional[Id] = None
    category: Lenient[DisplayName] = None
    guild_id: Lenient[Id] = None

    @property
    def thread(self) -> str | None:
        """A public thread is part of its channel. A private one has readers of its own."""
        return self.id if self.type in _PUBLIC_THREADS and self.category_id else None

    @property
    def address(self) -> str:
        return address(self.category_id if self.thread else self.id)


def address(id: object) -> str:
    """The address of a Discord channel, user or server."""
    return f"discord:{id}"


def permalink(guild: str | None, channel: str | None, message: str | None) -> str | None:
    """A message's link, or None if one of the ids is missing or malformed."""
    if not all(id and id.isdecimal() for id in (guild, channel, message)):
        return None
    return f"https://discord.com/channels/{'@me' if guild == DIRECT_MESSAGES else guild}/{channel}/{message}"


class DiscordExport(FormatReader):
    """Reads DiscordChatExporter's JSON files."""

    format = "discord"

    def read(self, file: ExportFile) -> Iterator[Entry]:
        fields, authors = dict[str | int, Any](), dict[str, bool]()
        for path, _, value, _ in self.leaves(file, _LISTS):
            if path[:-1] == (0, "channel"):
                fields[path[-1]] = value
            elif path == (0, "guild", "id"):
                fields["guildId"] = value
            elif len(authors) < 2 and isinstance(value, dict):
                with suppress(ValidationError):  # reported when the message's turn comes
                    author = _User.model_validate(value.get("author"))
                    authors[address(author.id)] = bool(author.is_bot)
        channels = list[_Channel]()

        def begin() -> Iterator[Entry]:
            channel = _Channel.model_validate(fields)
            # The speakers are known to be all of the readers only in a direct chat of two.
            parties = authors if channel.type == "DirectTextChat" else {}
            yield Chat(
                channel=channel.address,
                name=channel.category if channel.thread else channel.name,
                readers="members" if len(parties) == 2 else "open",
                members=tuple(party for party, is_bot in parties.items() if not is_bot),
            )
            channels.append(channel)

        yield from self.attempt(file, 1, begin)
        for path, line, value, problem in self.leaves(file, _LISTS) if channels else ():
            if problem:
                yield self.skipped(file, line, problem)
            elif path[0]:
                yield self.skipped(file, line, "a second export begins here; keep each in a file of its own")
                return
            elif path[1:-1] == _LISTS:
                yield from self.attempt(file, line, self._events, channels[0], value)

    def _events(self, channel: _Channel, value: object) -> list[Entry]:
        record = DiscordMessage.model_validate(value)
        if record.is_notice:
            self.remarks.left_out["notice"] += 1
            return []
        link = permalink(channel.guild_id, channel.id, record.id)
        message = record.message(channel.address, channel.thread, link, self.zoned(record.timestamp))
        events = with_edit(message, record.timestamp_edited and self.zoned(record.timestamp_edited))
        return [*events, *reactions_to(message, (each.given for each in record.reactions))]
