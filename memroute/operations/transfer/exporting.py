"""Writes everything, one channel or one person to an event file."""

import gzip
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel

from memroute import clock, events
from memroute.audience.directory import Directory
from memroute.audience.gate import Gate
from memroute.errors import InvalidInputError, NotFoundError, StorageError
from memroute.files import appearing_when_whole
from memroute.importers import records
from memroute.operations.oversight.access import find_channel, find_person
from memroute.operations.parts import LIBRARY, Parts, audit_copy
from memroute.operations.progress import Progress, quietly
from memroute.operations.transfer import export_scope
from memroute.operations.transfer.export_scope import Part
from memroute.operations.transfer.export_stream import Snapshot
from memroute.results import Result
from memroute.store import Connection, exporting, state

_GZIP_LEVEL = 6
_MESSAGES_A_STEP = 500
_Output = BinaryIO | gzip.GzipFile


class Exported(Result):
    path: str
    bytes: int
    messages: int
    records: dict[str, int]  # by type


def export(
    parts: Parts,
    path: Path | str,
    *,
    channel: str | None = None,
    person: str | None = None,
    progress: Progress = quietly,
    actor: str = LIBRARY,
) -> Exported:
    """One moment of the memory, hot and cold. Chat goes on meanwhile; compaction and the clearing of files wait."""
    path = Path(path).expanduser()
    if channel is not None and person is not None:
        raise InvalidInputError("name a channel or a person, not both")
    if path.exists():
        raise InvalidInputError(f"{path} exists already; name a new file, since an export never overwrites")
    channel = None if channel is None else find_channel(parts, channel)
    person = None if person is None else find_person(parts, person)
    with suppress(StorageError):  # a full disk must not stop an export; `audit_copy` reports it
        parts.save_decisions()
    try:
        with appearing_when_whole(path) as file:
            with (
                gzip.GzipFile(path.name, "wb", _GZIP_LEVEL, file) if path.suffix == ".gz" else nullcontext(file) as out
            ):
                written = _write_moment(parts, out, channel, person, progress)
            # Logged before the file appears, so that a crash leaves no export which the log does not know of.
            scope = {name: value for name, value in (("channel", channel), ("person", person)) if value}
            audit_copy(parts, actor, "export", **scope, messages=written["message"])
    except OSError as error:
        raise StorageError(f"the export cannot be written to {path}: {error.strerror}") from None
    return Exported(path=str(path), bytes=path.stat().st_size, messages=written["message"], records=written)


def _write_moment(
    parts: Parts, file: _Output, channel: str | None, person: str | None, progress: Progress
) -> Counter[str]:
    with parts.segments.lock, parts.database.read() as connection:
        at = clock.now()
        # The shared directory moves on while this reads, and context calls wait for whoever holds it.
        with Gate().directory(connection, state.read(connection).audience) as directory:
            part = _part(connection, directory, channel, person)
            start = records.Start(
                version=records.VERSION,
                at=clock.to_datetime(at),
                timezone=str(parts.settings.timezone),
                channel=channel,
                person=person,
            )
            content = chain([start], Snapshot(connection, parts.cold, directory, part, at).contents(), [records.End()])
            return _write(parts, file, content, exporting.count(connection, part.selection), progress)


def _part(connection: Connection, directory: Directory, channel: str | None, person: str | None) -> Part:
    if channel:
        return export_scope.one_channel(connection, directory, channel)
    if not person:
        return export_scope.everything(connection)
    part = export_scope.one_person(connection, directory, person)
    if not part.decided:
        raise NotFoundError(f"the memory holds nothing of {person}")
    return part


def _write(parts: Parts, file: _Output, content: Iterable[BaseModel], total: int, progress: Progress) -> Counter[str]:
    written = Counter[str]()
    for record in content:
        file.write(record.model_dump_json(exclude_none=True).encode() + b"\n")
        written[vars(record)["type"]] += 1
        if isinstance(record, events.Message) and not written["message"] % _MESSAGES_A_STEP:
            parts.traffic.answering.give_way()
            progress(written["message"], total)
    return written
