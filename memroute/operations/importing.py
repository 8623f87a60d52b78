"""Loads a history file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from memroute import events
from memroute.importers import Skipped, open_history
from memroute.operations.chat import ingest
from memroute.operations.health import Progress, quietly
from memroute.operations.parts import LIBRARY, Parts
from memroute.results import Result

_BATCH_EVENTS, _BATCH_CHARACTERS = 1000, 4 << 20
_PROBLEMS_KEPT = 100


class Problem(Result):
    place: str
    reason: str


class Imported(Result):
    format: str
    accepted: int
    duplicates: int
    skipped: int
    problems: list[Problem]  # the first hundred
    channels: dict[str, int]  # how many are read by a team, by their members, or are open
    messages: int


def import_history(
    parts: Parts,
    path: Path | str,
    *,
    progress: Progress = quietly,
    report: Callable[[Problem], None] = lambda _: None,
    actor: str = LIBRARY,
) -> Imported:
    """Safe to run twice. A bad record is reported with its place, and the rest is kept."""
    accepted = duplicates = skipped = said = 0
    problems, addresses = list[Problem](), set[str]()
    with open_history(Path(path)) as history:

        def batches() -> Iterator[list[events.Event]]:
            nonlocal skipped
            batch, size = list[events.Event](), 0
            for record in history.records():
                if isinstance(record, Skipped):
                    skipped += 1
                    report(problem := Problem(place=record.place, reason=record.reason))
                    problems.extend([problem] * (skipped <= _PROBLEMS_KEPT))
                    continue
                batch.append(record)
                size += len(getattr(record, "text", ""))
                if len(batch) >= _BATCH_EVENTS or size >= _BATCH_CHARACTERS:
                    yield batch
                    batch, size = [], 0
            yield batch

        for batch in batches():
            result = ingest(parts, batch, actor=actor)
            accepted, duplicates = accepted + result.accepted, duplicates + result.duplicates
            said += sum(isinstance(event, events.Message) for event in batch)
            addresses.update(event.channel for event in batch if isinstance(event, events.Message | events.Channel))
            progress(history.position, history.size)
    parts.index.commit()
    with parts.database.read() as connection, parts.directory(connection) as directory:
        readers = [directory.rooms[address].readers for address in addresses]
    return Imported(
        format=history.format,
        accepted=accepted,
        duplicates=duplicates,
        skipped=skipped,
        problems=problems,
        channels={kind: readers.count(kind) for kind in sorted(set(readers))},
        messages=said,
    )
