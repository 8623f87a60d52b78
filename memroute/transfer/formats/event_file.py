"""Files of memroute's own events."""

import gzip
import hashlib
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, cast
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from memroute import events
from memroute.errors import InvalidInputError
from memroute.transfer.formats.base import Entry, Remarks, Skipped
from memroute.transfer.formats.json_stream import NO_OBJECT, JsonRecord, json_records
from memroute.transfer.formats.records import FIRST_WITH_CURRENT_FACT_IDS, VERSION, End, FactLinks, Start, parse_record

FORMATS = (
    "memroute reads a whole Slack export (zip or folder), Telegram Desktop's or DiscordChatExporter's JSON (not HTML), "
    "a WhatsApp chat's text or zip, a ChatGPT export, Mem0's get_all as JSON, and its own events as JSON lines"
)

_RECORDS_TO_RECOGNISE = 1000
_NESTED = ("parts", "files")
_CHAT_EVENTS: dict[str, type[BaseModel]] = {
    "message": events.Message,
    "edit": events.Edit,
    "delete": events.Delete,
    "reaction": events.Reaction,
}
_FIELD_NAME = re.compile(r"\w{1,40}")
_FIELDS_NAMED = 10
_canonical = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False).encode


def _is_event(value: dict[str, Any]) -> bool:
    # Slack's day files and Telegram's exports have a `type` too.
    return "type" in value and "ts" not in value and "messages" not in value


def _without_nulls(value: dict[str, Any]) -> dict[str, Any]:
    """The record without null fields, also inside its fact, parts and files."""

    def inner(each: Any) -> Any:
        return {name: field for name, field in each.items() if field is not None} if isinstance(each, dict) else each

    fields = {name: inner(each) for name, each in inner(value).items()}
    return fields | {name: list(map(inner, each)) for name in _NESTED if isinstance(each := fields.get(name), list)}


def _unknown_fields(value: dict[str, Any]) -> set[str]:
    """The unknown fields that are safe to ignore.

    Only dated chat events have any: elsewhere, one may be a misspelt time or list of readers.
    """
    model = _CHAT_EVENTS.get(str(value.get("type")))
    return value.keys() - model.model_fields.keys() if model and "at" in value else set()


def _with_warning(reason: str, kind: object) -> str:
    if kind in ("message", "reaction", "entity", "unentity", "names", "inference", "fact", "block"):
        return reason
    return f"{reason}. Not applied: if it narrows an audience or removes text, more stays visible than was meant"


def _zone_of(start: dict[str, Any]) -> ZoneInfo:
    if start.get("version") not in range(1, VERSION + 1):
        raise InvalidInputError(
            f"is an export of a version after {VERSION}, the last that this memroute reads; upgrade it"
        )
    try:
        return ZoneInfo(str(start.get("timezone")))
    except (KeyError, ValueError, OSError):
        raise InvalidInputError("is an export whose `timezone` is not known here") from None


class EventFile:
    """Reads a file of memroute's events, or one of its exports. It may be gzipped."""

    format = "events"

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.zone: ZoneInfo | None = None  # of the memory that it is an export of
        self.version = VERSION
        self._packed = file.peek(2).startswith(b"\x1f\x8b")
        self.size = file.seek(0, io.SEEK_END)
        self.position = 0
        self.remarks = Remarks(expects_messages=False)
        cause = " (it is empty)"
        for record in islice(self._json_records(), _RECORDS_TO_RECOGNISE):
            if record.value.get("type") == "export":
                self.format, self.zone = "export", _zone_of(record.value)
                self.version = record.value["version"]
            if _is_event(record.value):
                return
            if record.number == 1:
                # Where a file is no JSON at all, a fault in its JSON would only mislead.
                is_json = not record.problem.startswith(NO_OBJECT)
                cause = f" (line {record.line} {record.problem or 'is JSON, but no event'})" * is_json
        raise InvalidInputError(f"is in no known format{cause}. {FORMATS}")

    def _json_records(self) -> Iterator[JsonRecord]:
        self._file.seek(0)
        return json_records(cast(IO[bytes], gzip.GzipFile(fileobj=self._file)) if self._packed else self._file)

    def records(self) -> Iterator[Entry]:
        # An undated event gets this hash of the records so far as its key, so that a second import skips it. It
        # does not hash the bytes, so that saving the file another way keeps the keys.
        running = hashlib.sha256()
        previous_line, is_unfinished, ignored = 0, False, set[str]()
        for line, number, value, problem in self._json_records():
            self.position = self._file.tell()
            self.remarks.expects_messages |= value.get("type") == "message"
            if not problem:
                try:
                    running.update(_canonical(value).encode())
                    fields = _without_nulls(value)
                    for name in _unknown_fields(fields):
                        del fields[name]
                        if len(ignored) < _FIELDS_NAMED:
                            ignored.add(name if _FIELD_NAME.fullmatch(name) else "…")
                    event = parse_record(fields)
                except UnicodeEncodeError:
                    problem = "holds bytes that are not UTF-8, or half a surrogate pair; save the file as UTF-8"
                except RecursionError:
                    problem = "is nested too deeply"
                except InvalidInputError as error:
                    problem = str(error)
                else:
                    if isinstance(event, Start | End):
                        is_unfinished = isinstance(event, Start)
                    elif isinstance(event, FactLinks) and self.version < FIRST_WITH_CURRENT_FACT_IDS:
                        yield event.model_copy(update={"earlier": {}})  # that release only guessed them
                    elif getattr(event, "at", None) is None and getattr(event, "key", "") is None:
                        yield event.model_copy(update={"key": running.hexdigest()[:32]})
                    else:
                        yield event
            if problem:
                place = f"line {line}, record {number}" if line == previous_line else f"line {line}"
                yield Skipped(place, _with_warning(problem, value.get("type")))
            previous_line = line
        if ignored:
            self.remarks.notes.add(f"Unknown fields were ignored: {', '.join(sorted(ignored))}.")
        if is_unfinished:
            yield Skipped(f"line {previous_line + 1}", "is missing: the export is cut short")
        self.position = self.size
