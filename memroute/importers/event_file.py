"""Files of memroute's own events."""

import gzip
import hashlib
import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, cast
from zoneinfo import ZoneInfo

from memroute.errors import InvalidInputError
from memroute.importers.history import Entry, Remarks, Skipped
from memroute.importers.json_records import JsonRecord, json_records
from memroute.importers.records import VERSION, End, Start, parse_record

EXPORTS = (
    "a whole Slack export (zip or folder), Telegram Desktop's or DiscordChatExporter's JSON, "
    "a WhatsApp chat, a ChatGPT export or Mem0's get_all"
)

_RECORDS_TO_RECOGNISE = 1000
_canonical = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False).encode


def _is_event(value: dict[str, Any]) -> bool:
    # Slack's day files and Telegram's exports have a `type` too.
    return "type" in value and "ts" not in value and "messages" not in value


def _with_warning(reason: str, kind: object) -> str:
    if kind in ("message", "entity", "unentity", "names", "inference", "fact", "block"):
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
    format = "events"

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.zone: ZoneInfo | None = None  # of the memory that it is an export of
        self._packed = file.peek(2).startswith(b"\x1f\x8b")
        self.size = file.seek(0, io.SEEK_END)
        self.position = 0
        self.remarks = Remarks()
        cause = "it is empty"
        for record in islice(self._json_records(), _RECORDS_TO_RECOGNISE):
            if record.value.get("type") == "export":
                self.format, self.zone = "export", _zone_of(record.value)
            if _is_event(record.value):
                return
            if record.number == 1:
                cause = f"line {record.line} {record.problem or 'is JSON, but no event'}"
        raise InvalidInputError(f"is neither an event file nor {EXPORTS}: {cause}")

    def _json_records(self) -> Iterator[JsonRecord]:
        self._file.seek(0)
        return json_records(cast(IO[bytes], gzip.GzipFile(fileobj=self._file)) if self._packed else self._file)

    def records(self) -> Iterator[Entry]:
        # Of the records, not of their bytes, so that saving the file another way keeps its keys.
        running = hashlib.sha256()
        previous_line, is_unfinished = 0, False
        for line, number, value, problem in self._json_records():
            self.position = self._file.tell()
            if not problem:
                try:
                    running.update(_canonical(value).encode())
                    event = parse_record(value)
                except UnicodeEncodeError:
                    problem = "holds bytes that are not UTF-8, or half a surrogate pair; save the file as UTF-8"
                except RecursionError:
                    problem = "is nested too deeply"
                except InvalidInputError as error:
                    problem = str(error)
                else:
                    if isinstance(event, Start | End):
                        is_unfinished = isinstance(event, Start)
                    elif getattr(event, "at", None) is None and getattr(event, "key", "") is None:
                        yield event.model_copy(update={"key": running.hexdigest()[:32]})
                    else:
                        yield event
            if problem:
                place = f"line {line}, record {number}" if line == previous_line else f"line {line}"
                yield Skipped(place, _with_warning(problem, value.get("type")))
            previous_line = line
        if is_unfinished:
            yield Skipped(f"line {previous_line + 1}", "is missing: the export is cut short")
        self.position = self.size
