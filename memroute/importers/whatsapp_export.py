"""WhatsApp's "Export chat" text. It has no ids, no time zone and no list of members."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import IO

from memroute.errors import InvalidInputError
from memroute.events import MAX_TEXT_CHARACTERS, Message
from memroute.importers.archive import ExportFile
from memroute.importers.history import DateOrder, Entry, Hints
from memroute.importers.json_records import as_text
from memroute.importers.reader import Reader, fingerprint, whole_characters
from memroute.importers.records import Chat
from memroute.importers.whatsapp_dates import Header, date_of, header_of, settle_order
from memroute.platforms.text import clean_name

_LINES_TO_RECOGNISE = 20
_IDS_REMEMBERED = 100_000
_MARK = "\u200e"
_INVISIBLE = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
# A notice can hold a colon too, inside the quoted name of the group.
_SENDER = re.compile(r'((?:[^"“„«:]|"[^":]*"|“[^”:]*”|:(?!\s)){1,100}?):(?:\s|$)')
_PHONE = re.compile(r"\+[0-9][0-9\s()‑-]{6,24}")
_DELETED = re.compile(
    r"(?:This message was deleted|You deleted this message|Diese Nachricht wurde gelöscht|Se eliminó este mensaje"
    r"|Eliminaste este mensaje|Du hast diese Nachricht gelöscht|[此这這][条則]?(?:消息|訊息)已[删刪]除|null)[.。]?"
)
_EDITED = re.compile(
    r" ?\u200e?<(?:This message was edited|Diese Nachricht wurde bearbeitet|Se editó este mensaje"
    r"|[此这這][条則]?(?:消息|訊息)已(?:编辑|編輯))[.。]?>$"
)
_FILE = re.compile(
    r"\A\u200e?(?:<(?:attached|Anhang|adjunto|附件)[:：] ?([^<>\n]{1,255})>"
    r"|([^\n]{1,255}) \((?:file attached|Datei angehängt|archivo adjunto|文件附件|附件檔案)\))"
)
_TITLE = re.compile(r"WhatsApp[ -]Chat (?:with|mit|-) (.+)|Chat de WhatsApp con (.+)|[与與] ?(.+?) ?的 ?WhatsApp.*")


@dataclass
class _Post:
    """A header and the lines that continue it. Lines before the first header make a post without one."""

    line: int
    header: Header | None
    lines: list[str] = field(default_factory=list)
    size: int = 0

    @property
    def written(self) -> str:
        return "".join(self.lines).rstrip("\x1a").rstrip()

    def add(self, text: str) -> None:
        self.size += len(text)
        if self.size <= MAX_TEXT_CHARACTERS:
            self.lines.append(text)


def _lines(text: IO[str]) -> Iterator[str]:
    """An endless line comes in pieces."""
    return iter(partial(text.readline, MAX_TEXT_CHARACTERS), "")


def _posts(lines: Iterable[str]) -> Iterator[_Post]:
    post, number, is_line_start = _Post(1, None), 1, True
    for text in lines:
        header = header_of(text) if is_line_start else None
        # One phone wrote the whole file, so a header in the other style is part of a chat that was pasted in.
        if header and (post.header is None or header.is_bracketed == post.header.is_bracketed):
            yield post
            post = _Post(number, header)
            post.add(header.rest)
        else:
            post.add(text)
        number += (is_line_start := text.endswith("\n"))
    yield post


def is_whatsapp(file: ExportFile) -> bool:
    with file.open() as content, as_text(content) as text:
        return any(map(header_of, islice(_lines(text), _LINES_TO_RECOGNISE)))


def _dated_posts(file: ExportFile) -> Iterator[tuple[_Post, Header]]:
    with file.open() as content, as_text(content) as text:
        yield from ((post, post.header) for post in _posts(_lines(text)) if post.header)


def _said(header: Header, written: str) -> tuple[str, str] | None:
    """The sender and the text; None for a notice."""
    if not (match := _SENDER.match(written.partition("\n")[0])):
        return None
    sender = " ".join(_INVISIBLE.sub("", match[1]).split()).removeprefix("~").strip()
    text = _EDITED.sub("", written[match.end() :].removeprefix("\n"))
    text = _FILE.sub(lambda file: f"[file: {file[1] or file[2]}]", text)
    # An iPhone gives its notices a sender, and marks their text but not their line.
    is_notice = text.startswith(_MARK) and header.is_bracketed and not header.is_marked
    if not sender or (is_notice and "\n" not in text and "://" not in text) or _DELETED.fullmatch(text.lstrip(_MARK)):
        return None
    return clean_name(sender), text.lstrip(_MARK)


def _channel_of(file: ExportFile, order: DateOrder) -> str:
    """Every iPhone calls the file _chat.txt, so a chat is known by how it begins.

    That takes two speakers: one greeting may have opened several chats in the same minute.
    """
    openings = dict[str, object]()
    for post, header in _dated_posts(file):
        if header.clock and (said := _said(header, post.written)):
            openings.setdefault(
                said[0], (date_of(header.digits, order), f"{header.clock:%H%M}", " ".join(said).split())
            )
            if len(openings) == 2:
                break
    return f"whatsapp:{fingerprint(*openings.values())}"


@dataclass
class _Progress:
    order: DateOrder
    channel: str
    last: datetime | None = None
    seen: Counter[str] = field(default_factory=Counter)


class WhatsAppExport(Reader):
    format = "whatsapp"

    def __init__(self, files: Sequence[ExportFile], hints: Hints, packed_as: str = "") -> None:
        super().__init__(files, hints)
        self._packed_as = packed_as
        self._orders = {file.path: hints.date_order or self._order_in(file) for file in files}

    def _order_in(self, file: ExportFile) -> DateOrder:
        try:
            return settle_order((post.line, header) for post, header in _dated_posts(file))
        except InvalidInputError as error:
            raise InvalidInputError(f"{file.path}, {error}" if len(self.files) > 1 else str(error)) from None

    def read(self, file: ExportFile) -> Iterator[Entry]:
        title = _TITLE.fullmatch(file.path.stem) or _TITLE.fullmatch(self._packed_as)
        name = clean_name(title[title.lastindex or 0]) if title else None
        progress = _Progress(order := self._orders[file.path], _channel_of(file, order))
        yield Chat(channel=progress.channel, name=name, readers="open")
        with file.open() as content, as_text(content) as text:
            for post in self.following(content, _posts(_lines(text))):
                if post.header:
                    yield from self.attempt(file, post.line, self._events, post, post.header, progress)
                elif post.written:
                    yield self.skipped(file, post.line, "comes before the first dated line, and is no message")

    def _events(self, post: _Post, header: Header, progress: _Progress) -> list[Entry]:
        if post.size > MAX_TEXT_CHARACTERS:
            raise InvalidInputError(f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters a message")
        day = date_of(header.digits, progress.order)
        if day is None or header.clock is None:
            raise InvalidInputError(f"has no possible date and time when {header.written} is read as {progress.order}")
        if len(header.digits[0]) < 4:
            self.remarks.notes.add(f"Dates were read as {progress.order} (the option --date-order).")
        if not (said := _said(header, whole_characters(post.written))):
            self.remarks.left_out["notice"] += 1
            return []
        (sender, text), local = said, datetime.combine(day, header.clock)
        at, minute = self.zoned(local), f"{local:%Y%m%dT%H%M}"
        if progress.last and at.astimezone(UTC) < progress.last - timedelta(minutes=5):
            at = at.replace(fold=1)  # the clocks went back, if they did so that night
        progress.last = at.astimezone(UTC)
        if len(progress.seen) > _IDS_REMEMBERED:
            progress.seen = Counter(dict(list(progress.seen.items())[-_IDS_REMEMBERED // 2 :]))
        # The id outlives an erasure, so it has too few of the text's bits to confirm a guess at it.
        id = f"{minute}-{fingerprint(text.split(), digits=3)}"
        progress.seen[id] += 1
        message = Message(
            channel=progress.channel,
            id=f"{id}-{progress.seen[id]}",
            author=self._identity(sender, progress.channel),
            name=sender,
            text=text,
            at=progress.last,
        )
        return [message]

    def _identity(self, sender: str, channel: str) -> str:
        """A contact's name means something only on one phone: two chats' "Mum" are not one person."""
        if _PHONE.fullmatch(sender):
            return f"whatsapp:{re.sub('[^0-9]', '', sender)}"
        return f"whatsapp:{(self.hints.into or channel).removeprefix('whatsapp:')}/{sender}"
