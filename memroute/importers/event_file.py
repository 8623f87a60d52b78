"""Files of memroute's own events."""

import gzip
import hashlib
import io
import json
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, cast

from memroute.errors import InvalidInputError
from memroute.importers.history import Entry, Hints, Remarks, Skipped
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
    if kind in ("message", "entity", "unentity", "names", "fact", "block"):
        return reason
    return f"{reason}. Not applied: if it narrows an audience or removes text, more stays visible than was meant"


class EventFile:
    format = "events"

    def __init__(self, file: io.BufferedReader, hints: Hints) -> None:
        self._file, self._zone = file, str(hints.zone)
        self._packed = file.peek(2).startswith(b"\x1f\x8b")
        self.size = file.seek(0, io.SEEK_END)
        self.position = 0
        self.remarks = Remarks()
        cause = "it is empty"
        for record in islice(self._json_records(), _RECORDS_TO_RECOGNISE):
            if record.value.get("type") == "export":
                self._check_export(record.value)
                self.format = "export"
            if _is_event(record.value):
                return
            if record.number == 1:
                cause = f"line {record.line} {record.problem or 'is JSON, but no event'}"
        raise InvalidInputError(f"is neither an event file nor {EXPORTS}: {cause}")

    def _check_export(self, start: dict[str, Any]) -> None:
        if start.get("version") != VERSION:
            raise InvalidInputError(f"is not an export of version {VERSION}, which this memroute reads; upgrade it")
        if (zone := str(start.get("timezone"))[:100]) != self._zone:
            raise InvalidInputError(
                f"was exported where `timezone` is {zone}, but here it is {self._zone}: dates in its messages would be "
                f"read differently, and corrections to them lost. Import it with MEMROUTE_TIMEZONE={zone}"
            )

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
