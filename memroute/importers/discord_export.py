"""DiscordChatExporter's JSON: one file for each channel, thread or part. It holds no permissions."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from memroute.events import Message
from memroute.importers.archive import ExportFile
from memroute.importers.history import Entry
from memroute.importers.reader import DisplayName, Id, Optional, Reader, Shape, lines_of, with_edit
from memroute.importers.records import Chat

_LISTS = ("messages",)
# Any other kind is kept, so that a new kind of content is not lost. The exporter writes those that it has no name for
# as numbers, of which only 0, 19, and a bot's answers to commands (20 and 23) are speech.
_NOTICE = re.compile(r"Recipient\w+|Call|Channel\w+|Guild\w+|Thread\w+|PollResult|(?!(?:0|19|20|23)$)[0-9]+")
_PUBLIC_THREADS = ("GuildPublicThread", "GuildNewsThread")


class _Shape(Shape):
    model_config = ConfigDict(alias_generator=to_camel)


class _Author(_Shape):
    id: Id
    name: DisplayName | None = None
    nickname: DisplayName | None = None


class _Attachment(_Shape):
    file_name: str = ""


class _Named(_Shape):
    name: str = ""
    value: str = ""


class _Embed(_Shape):
    title: str | None = None
    description: str | None = None
    url: str | None = None
    fields: tuple[_Named, ...] = ()


class _Content(_Shape):
    content: str | None = None
    attachments: tuple[_Attachment, ...] = ()
    embeds: tuple[_Embed, ...] = ()
    stickers: tuple[_Named, ...] = ()

    def lines(self) -> Iterator[str | None]:
        yield self.content
        for embed in self.embeds:
            if not (embed.url and embed.url in (self.content or "")):  # a link's preview is not the author's words
                yield from (embed.title, embed.description, *(f"{each.name}: {each.value}" for each in embed.fields))
        # Names only: a file's link carries an access token.
        yield from (f"[file: {attachment.file_name}]" for attachment in self.attachments)
        yield from (f"[sticker: {sticker.name}]" for sticker in self.stickers)


class _Reference(_Shape):
    message_id: Optional[Id] = None


class _Record(_Content):
    id: Id
    type: Id = "Default"
    timestamp: datetime
    timestamp_edited: Optional[datetime] = None
    author: _Author
    reference: _Reference | None = None
    forwarded_message: _Content | None = None


class _Channel(_Shape):
    id: Id
    type: Id = ""
    name: DisplayName | None = None
    category_id: Optional[Id] = None
    category: DisplayName | None = None

    @property
    def thread(self) -> str | None:
        """A public thread is part of its channel. A private one has readers of its own."""
        return self.id if self.type in _PUBLIC_THREADS and self.category_id else None

    @property
    def address(self) -> str:
        return _address(self.category_id if self.thread else self.id)


def _address(id: object) -> str:
    return f"discord:{id}"


class DiscordExport(Reader):
    format = "discord"

    def read(self, file: ExportFile) -> Iterator[Entry]:
        fields, authors = dict[str | int, Any](), dict[str, bool]()
        for path, _, value, _ in self.leaves(file, _LISTS):
            if path[:-1] == (0, "channel"):
                fields[path[-1]] = value
            elif len(authors) < 2 and isinstance(value, dict) and isinstance(author := value.get("author"), dict):
                authors[_address(author.get("id"))] = bool(author.get("isBot"))
        channels = list[_Channel]()

        def begin() -> Iterator[Entry]:
            channel = _Channel.model_validate(fields)
            # Only between two does speaking prove reading.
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
        record = _Record.model_validate(value)
        if _NOTICE.fullmatch(record.type):
            self.remarks.left_out["notice"] += 1
            return []
        forward = record.forwarded_message
        passed_on = f"[forwarded from someone] {lines_of(forward.lines())}" if forward else None
        message = Message(
            channel=channel.address,
            id=record.id,
            author=_address(record.author.id),
            name=record.author.nickname or record.author.name,
            text=lines_of([*record.lines(), passed_on]),
            at=self.zoned(record.timestamp),
            reply_to=record.reference.message_id if record.reference and record.type in ("Reply", "19") else None,
            thread=channel.thread if channel.thread != record.id else None,
            forwarded=bool(forward),
        )
        return with_edit(message, record.timestamp_edited and self.zoned(record.timestamp_edited))
