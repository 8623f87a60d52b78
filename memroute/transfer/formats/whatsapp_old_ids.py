"""The ids under which memroute 0.2.0 stored a WhatsApp chat.

A chat has no ids of its own, so they are made from its text, and 0.2.0 cut some chats into messages wrongly. Only the
same cuts and the same text give the same ids, so nothing here may be improved. They let a second import repair a stored
message, and keep an erased one away.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import time
from typing import NamedTuple

from memroute.errors import InvalidInputError
from memroute.events import MAX_TEXT_CHARACTERS
from memroute.text.parts import clean_name
from memroute.transfer.formats.base import DateOrder, fingerprint, whole_characters
from memroute.transfer.formats.whatsapp_dates import date_of

_MORNING = r"a\.?\s?m\.?|vorm\.|上午|凌晨|清晨|早上|午前|오전|ص"
_HALF = rf"{_MORNING}|p\.?\s?m\.?|nachm\.|下午|傍晚|晚上|午後|오후|م|中午"
_HEADER = re.compile(
    rf"""[\s\ufeff]{{0,8}}(?P<marked>[\u200e\u200f]{{0,3}})(?P<bracket>\[)?
    (\d{{1,4}})\u200f?[./年-]\s?(\d{{1,2}})\u200f?[./月-]\s?(\d{{1,4}})[.日]?
    [,،]?[\sT]{{1,3}}(?:(?:klo|kl\.|à|às|um|at)\s)?
    (?:(?P<before>{_HALF})\s?)?(?P<hour>\d{{1,2}})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d))?(?:\s?(?P<after>{_HALF}))?
    (?(bracket)\]\s?|(?:\s{{1,3}}[-–—]\s|:\s))""",
    re.VERBOSE | re.IGNORECASE,
)
_INVISIBLE = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_SENDER = re.compile(r'((?:[^"“„«:]|"[^":]*"|“[^”:]*”|:(?!\s)){1,100}?):(?:\s|$)')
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


class OldMessage(NamedTuple):
    """A message as 0.2.0 read it: its id, its sender and its lines in the file."""

    id: str
    sender: str
    lines: range
    opening: object  # what it adds to the chat's id, if it is the first of one of the first two speakers


def _posts(lines: Iterable[str]) -> Iterator[tuple[re.Match[str], str, range]]:
    header, body, first, number, size = None, list[str](), 1, 1, 0
    is_line_start = True
    for text in lines:
        found = _HEADER.match(text) if is_line_start else None
        if found and (header is None or found["bracket"] == header["bracket"]):
            if header and size <= MAX_TEXT_CHARACTERS:
                yield header, "".join(body), range(first, number)
            header, body, first, size = found, [], number, 0
            text = text[found.end() :]
        if (size := size + len(text)) <= MAX_TEXT_CHARACTERS:
            body.append(text)
        number += (is_line_start := text.endswith("\n"))
    if header and size <= MAX_TEXT_CHARACTERS:
        yield header, "".join(body), range(first, number + 1)


def _clock(header: re.Match[str]) -> time | None:
    hour, minute = int(header["hour"]), int(header["minute"])
    if (half := header["before"] or header["after"]) and hour <= 12 and (half, hour) != ("中午", 11):
        is_morning = (half, hour) == ("晚上", 12) or re.fullmatch(_MORNING, half, re.IGNORECASE)
        hour = hour % 12 + (0 if is_morning else 12)
    return time(hour, minute) if hour < 24 and minute < 60 and int(header["second"] or 0) < 60 else None


def _said(header: re.Match[str], written: str) -> tuple[str, str] | None:
    if not (match := _SENDER.match(written.partition("\n")[0])):
        return None
    sender = " ".join(_INVISIBLE.sub("", match[1]).split()).removeprefix("~").strip()
    text = _EDITED.sub("", written[match.end() :].removeprefix("\n"))
    text = _FILE.sub(lambda file: f"[file: {file[1] or file[2]}]", text)
    is_notice = text.startswith("\u200e") and header["bracket"] and not header["marked"]
    text = text.lstrip("\u200e")
    if not sender or (is_notice and "\n" not in text and "://" not in text) or _DELETED.fullmatch(text):
        return None
    return clean_name(sender), text


def old_messages(lines: Iterable[str], order: DateOrder) -> Iterator[OldMessage]:
    seen = Counter[str]()
    for header, written, numbers in _posts(lines):
        day, clock = date_of((header[3], header[4], header[5]), order), _clock(header)
        try:
            said = _said(header, whole_characters(written.rstrip("\x1a").rstrip()))
        except InvalidInputError:
            continue  # 0.2.0 reported it, and stored nothing
        if day and clock and said:
            seen[id := f"{day:%Y%m%d}T{clock:%H%M}-{fingerprint(said[1].split(), digits=3)}"] += 1
            yield OldMessage(f"{id}-{seen[id]}", said[0], numbers, (day, f"{clock:%H%M}", " ".join(said).split()))
