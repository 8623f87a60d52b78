"""WhatsApp's "Export chat" text. It has no ids, no time zone and no list of members."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

from memroute.errors import InvalidInputError
from memroute.events import MAX_TEXT_CHARACTERS, Delete, Message
from memroute.text.parts import clean_name
from memroute.transfer.formats.base import (
    DateOrder,
    Entry,
    ExportFile,
    FormatReader,
    Hints,
    files_of,
    fingerprint,
    whole_characters,
)
from memroute.transfer.formats.json_stream import as_text
from memroute.transfer.formats.records import Chat
from memroute.transfer.formats.whatsapp_dates import Header, date_of, detect_order, follows, header_of, stamp_in
from memroute.transfer.formats.whatsapp_old_ids import OldMessage, old_messages

_LINES_TO_RECOGNISE = 20
_IDS_REMEMBERED = 100_000
_MARK = "\u200e"  # a phone puts it before its own words
_INVISIBLE = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_SENDER = re.compile(r"([^\n]{1,200}?):(?:\s|$)")
_QUOTATION_MARK = re.compile('["“”„«»「」『』]')
_OPEN_SINGLE_QUOTE = re.compile(r"(?:\S+ ){3}['‘‚](?!.*['’‘])")
# Names are short, and hold neither a sentence nor the verb of a notice.
_NOTICE = re.compile(
    r"(?:\S+ ){9}|(?:\S+ ){3}\S{4,}[.!] |。|\S (?:changed|added|removed|created|joined|pinned|turned|updated|deleted"
    r"|hat (?:den|die|das|dich)|cambió|añadió|creó|a (?:modifié|changé|ajouté|créé)|mudou|alterou|adicionou|criou"
    r"|ha (?:cambiato|modificato|aggiunto|creato)|heeft|изменила?|добавила?|создала?)\b"
)
_PHONE = re.compile(r"\+[0-9][0-9\s()‑-]{6,24}")
_DELETED = re.compile(
    r"(?:This message was deleted|You deleted this message|Diese Nachricht wurde gelöscht|Se eliminó este mensaje"
    r"|Eliminaste este mensaje|Du hast diese Nachricht gelöscht|Ce message a été supprimé|Vous avez supprimé ce message"
    r"|Mensagem apagada|Esta mensagem foi apagada|Você apagou esta mensagem|Questo messaggio è stato eliminato"
    r"|Hai eliminato questo messaggio|Dit bericht is verwijderd|[此这這][条則]?(?:消息|訊息)已[删刪]除|null)[.。]?"
)
_EDITED = re.compile(
    r" ?(?:\u200e<[^<>:：\n]{1,60}|\u200e?<(?:This message was edited|Diese Nachricht wurde bearbeitet|Mensagem editada"
    r"|Se editó este mensaje|Ce message a été modifié|Questo messaggio è stato modificato|Dit bericht is bewerkt"
    r"|[此这這][条則]?(?:消息|訊息)已(?:编辑|編輯))[.。]?)>$"
)
# In any language, an attachment is known by the phone's mark before it, or by a name of WhatsApp's making.
_ATTACHED = re.compile(
    r" ?(?:\u200e<[^<>:：\n]{1,30}|<(?:attached|Anhang|adjunto|附件)|<[^<>:：\n]{1,30}(?=: ?[0-9]{8}-))"
    r"[:：] ?([^<>\n]{1,255})>"
    r"| ?\u200e?\b([A-Z]{3}-[0-9]{8}-WA[0-9]{4}\.\w{0,5}) \([^()\n]{2,30}\)$"
    r"|^\u200e([^\n]{1,250}\.\w{1,5}) \([^()\n]{2,30}\)$"
    r"|^\u200e?([^\n]{1,255}) \((?:file attached|Datei angehängt|archivo adjunto|fichier joint|arquivo anexado"
    r"|file allegato|bestand bijgevoegd|文件附件|附件檔案)\)$",
    re.MULTILINE,
)
_MEDIA_OMITTED = re.compile(
    r"\A\u200e?<[^<>\n]{0,20}(?:\b(?:multi)?m[eéí]d[iy](?:as?|en)\b|медиа|媒体|媒體|メディア|미디어|وسائط|मीडिया)"
    r"[^<>\n]{0,30}>$"
    r"|\u200e(image|video|audio|sticker|GIF|document|Contact card) omitted$",
    re.IGNORECASE | re.MULTILINE,
)
_TITLE = re.compile(
    r"(?:WhatsApp[ -][Cc]hat (?:with|mit|met|-)|Chat (?:de )?WhatsApp con|Conversa [dn]o WhatsApp com"
    r"|Discussion WhatsApp avec|Чат WhatsApp с) (.+)|[与與] ?(.+?) ?的 ?WhatsApp.*"
)


@dataclass
class _Post:
    """A header and the lines that continue it. Lines before the first header make a post without one."""

    line: int
    header: Header | None
    lines: list[str] = field(default_factory=list)
    size: int = 0
    last_line: int = 0
    dated_line: int = 0  # the first of its further lines that begins with a date and a time

    @property
    def written(self) -> str:
        return "".join(self.lines).rstrip("\x1a").rstrip()

    def add(self, text: str) -> None:
        self.size += len(text)
        if self.size <= MAX_TEXT_CHARACTERS:
            self.lines.append(text)


def _lines(text: IO[str]) -> Iterator[str]:
    """The file's lines. A line over the limit for a message comes in pieces."""
    return iter(partial(text.readline, MAX_TEXT_CHARACTERS), "")


def _posts(lines: Iterable[str]) -> Iterator[_Post]:
    post, number, is_line_start = _Post(1, None), 1, True
    for text in lines:
        header = header_of(text, post.header) if is_line_start else None
        if header and (post.header is None or follows(header, post.header)):
            yield post
            post = _Post(number, header)
            post.add(header.rest)
        else:
            post.add(text)
            if is_line_start and not post.dated_line and stamp_in(text):
                post.dated_line = number
        post.last_line = number
        number += (is_line_start := text.endswith("\n"))
    yield post


def _lines_in(file: ExportFile) -> Iterator[str]:
    with file.open() as content, as_text(content) as text:
        yield from _lines(text)


def is_whatsapp(file: ExportFile) -> bool:
    return any(map(header_of, islice(_lines_in(file), _LINES_TO_RECOGNISE)))


def _dated_posts(file: ExportFile) -> Iterator[tuple[_Post, Header]]:
    return ((post, post.header) for post in _posts(_lines_in(file)) if post.header)


class _Said(NamedTuple):
    """A message's sender, text and attached files."""

    sender: str
    text: str
    files: list[str]

    @property
    def words(self) -> list[str]:
        return [*self.text.split(), *self.files]


def _sender_in(line: str) -> tuple[str, int] | None:
    """The name, and where the text begins. None for a notice, which can hold a colon too."""
    if not (match := _SENDER.match(line)):
        return None
    sender = clean_name(" ".join(_INVISIBLE.sub("", match[1]).split()).removeprefix("~"))
    is_inside_quotation = len(_QUOTATION_MARK.findall(sender)) % 2 or _OPEN_SINGLE_QUOTE.search(sender)
    return None if not sender or is_inside_quotation or _NOTICE.search(sender) else (sender, match.end())


def _label(omitted: re.Match[str]) -> str:
    return f"[{(omitted[1] or 'media').lower().replace('image', 'photo')}]"


def _said(header: Header, written: str) -> _Said | None:
    """A post's sender, text and files. None for a notice or a deleted message."""
    if not (found := _sender_in(written)):
        return None
    sender, start = found
    text, files, labels = written[start:].removeprefix("\n"), [], 0
    if _MARK in text or ">" in text or ")\n" in f"{text}\n":  # the patterns are slow, and most messages need none
        text = _EDITED.sub("", text)
        files = [name for names in _ATTACHED.findall(text) for name in names if name]
        text, labels = _MEDIA_OMITTED.subn(_label, _ATTACHED.sub("", text).strip("\n") if files else text)
    # An iPhone gives its notices a sender, and marks their text but not their line. A group's name can hold a colon.
    is_marked = text.startswith(_MARK) or f": {_MARK}" in text
    is_notice = is_marked and header.is_bracketed and not (header.is_marked or files or labels)
    if (is_notice and "\n" not in text and "://" not in text) or _DELETED.fullmatch(text.lstrip(_MARK)):
        return None
    return _Said(sender, text.lstrip(_MARK), files)


def _false_senders(senders: Counter[str]) -> set[str]:
    """The "senders" that are really notices.

    In any language those are a member's name and then a sentence, and seldom occur twice.
    """
    candidates = ((sender, sender.split()) for sender, count in senders.items() if count == 1)
    return {
        sender
        for sender, words in candidates
        for length in range(1, len(words) - 3)
        if " ".join(words[:length]) in senders and words[length].islower()
    }


def _channel_of(openings: Iterable[tuple[str, object]]) -> str:
    """The chat's address, made from its first messages, since every iPhone calls the file _chat.txt.

    It takes two speakers' messages, because one greeting may have opened several chats in the same minute.
    """
    first = dict[str, object]()
    for sender, opening in openings:
        first.setdefault(sender, opening)
        if len(first) == 2:
            break
    return f"whatsapp:{fingerprint(*first.values())}"


def _openings(file: ExportFile, order: DateOrder) -> Iterator[tuple[str, object]]:
    for post, header in _dated_posts(file):
        if header.clock and (said := _said(header, post.written)):
            day = date_of(header.digits, order)
            yield said.sender, (day, f"{header.clock:%H%M}", [*said.sender.split(), *said.words])


class _OldImport:
    """What memroute 0.2.0 stored of this chat, by the lines that each of its messages was made from."""

    def __init__(self, file: ExportFile, order: DateOrder, hints: Hints) -> None:
        def messages() -> Iterator[OldMessage]:
            yield from old_messages(_lines_in(file), order)

        self.channel = _channel_of((old.sender, old.opening) for old in messages())
        stored = hints.stored(self.channel, (old.id for old in messages()))
        self.exists = bool(stored)
        self.unclaimed = dict[int, tuple[str, str]]()  # the id and sender of each message, by its first line
        self.erased_lines = set[int]()
        for old in messages() if stored else ():
            if stored.get(old.id):
                self.unclaimed[old.lines.start] = old.id, old.sender
            elif old.id in stored:
                self.erased_lines.update(old.lines)

    def claim(self, line: int, sender: str) -> str | None:
        """The id of the stored message that begins at this line, if it has the right sender."""
        return self.unclaimed.pop(line)[0] if self.unclaimed.get(line, ("", ""))[1] == sender else None


@dataclass
class _Progress:
    """The state of reading one chat's file."""

    order: DateOrder
    channel: str
    false_senders: set[str]
    old: _OldImport
    last: datetime | None = None
    seen: Counter[str] = field(default_factory=Counter)


class WhatsAppExport(FormatReader):
    """Reads WhatsApp chats that were exported as text."""

    format = "whatsapp"

    def __init__(self, files: Sequence[ExportFile], hints: Hints, packed_as: str = "") -> None:
        super().__init__(files, hints)
        self._packed_as = packed_as
        self._surveys = {file.path: self._survey(file) for file in files}

    def _survey(self, file: ExportFile) -> tuple[DateOrder, set[str]]:
        senders = Counter[str]()

        def headers() -> Iterator[tuple[int, Header]]:
            for post, header in _dated_posts(file):
                if found := _sender_in(header.rest):
                    senders[found[0]] += 1
                yield post.line, header

        try:
            return detect_order(headers(), self.hints.date_order), _false_senders(senders)
        except InvalidInputError as error:
            raise InvalidInputError(f"{file.path}, {error}" if len(self.files) > 1 else str(error)) from None

    def read(self, file: ExportFile) -> Iterator[Entry]:
        title = _TITLE.fullmatch(file.path.stem) or _TITLE.fullmatch(self._packed_as)
        name = clean_name(title[title.lastindex or 0]) if title else None
        order, false_senders = self._surveys[file.path]
        old, dated_lines = _OldImport(file, order, self.hints), list[int]()
        channel = old.channel if old.exists else _channel_of(_openings(file, order))
        progress = _Progress(order, channel, false_senders, old)
        yield Chat(channel=progress.channel, name=name, readers="open")
        with file.open() as content, as_text(content) as text:
            for post in self.following(content, _posts(_lines(text))):
                if post.header:
                    yield from self.attempt(file, post.line, self._events, post, post.header, progress)
                    dated_lines += [post.dated_line] * bool(post.dated_line)
                elif post.written:
                    yield self.skipped(file, post.line, "comes before the first dated line, and is no message")
        # These were notices, or pieces of other messages.
        yield from (Delete(channel=progress.channel, id=id) for id, _ in old.unclaimed.values())
        if dated_lines:
            self.remarks.notes.add(
                f"Lines dated in another style were kept as pasted text, in {len(dated_lines):,} of the messages; "
                f"the first is line {dated_lines[0]}."
            )

    def _events(self, post: _Post, header: Header, progress: _Progress) -> list[Entry]:
        if post.size > MAX_TEXT_CHARACTERS:
            raise InvalidInputError(f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters a message")
        day = date_of(header.digits, progress.order)
        if day is None or header.clock is None:
            raise InvalidInputError(f"has no possible date and time when {header.written} is read as {progress.order}")
        if len(header.digits[0]) < 4:
            self.remarks.notes.add(f"Dates were read as {progress.order} (the option --date-order).")
        said = _said(header, whole_characters(post.written))
        if not said or said.sender in progress.false_senders:
            self.remarks.left_out["notice"] += 1
            return []
        local = datetime.combine(day, header.clock)
        at, minute = self.zoned(local), f"{local:%Y%m%dT%H%M}"
        if progress.last and at.astimezone(UTC) < progress.last - timedelta(minutes=5):
            at = at.replace(fold=1)  # the clocks went back, if they did so that night
        progress.last = at.astimezone(UTC)
        if len(progress.seen) > _IDS_REMEMBERED:
            progress.seen = Counter(dict(list(progress.seen.items())[-_IDS_REMEMBERED // 2 :]))
        # The id outlives an erasure, so it has too few of the text's bits to confirm a guess at it.
        id = f"{minute}-{fingerprint(said.words, digits=3)}"
        progress.seen[id] += 1
        old_id = progress.old.claim(post.line, said.sender)
        if not progress.old.erased_lines.isdisjoint(range(post.line, post.last_line + 1)):
            self.remarks.left_out["erased or repaired message"] += 1
            self.remarks.expects_messages = False
            return []
        message = Message(
            channel=progress.channel,
            id=old_id or f"{id}.{progress.seen[id]}",  # 0.2.0 wrote a hyphen, so its ids are never mistaken for these
            author=self._identity(said.sender, progress.channel),
            name=said.sender,
            text=said.text,
            files=files_of((name, None) for name in said.files),
            at=progress.last,
        )
        return [message]

    def _identity(self, sender: str, channel: str) -> str:
        """The sender's address. A name counts only within its chat, since two chats' "Mum" are not one person."""
        if _PHONE.fullmatch(sender):
            return f"whatsapp:{re.sub('[^0-9]', '', sender)}"
        return f"whatsapp:{(self.hints.into or channel).removeprefix('whatsapp:')}/{sender}"
