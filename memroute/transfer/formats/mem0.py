"""What Mem0's `get_all` returns, saved as JSON. Each memory becomes a message in its user's own channel."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

from memroute.events import Message
from memroute.transfer.formats.base import (
    Entry,
    ExportFile,
    FormatReader,
    Id,
    LenientTime,
    Optional,
    Shape,
    Words,
    fingerprint,
    with_edit,
)
from memroute.transfer.formats.records import Chat

_LISTS = ("results",)
_DEFAULT_PAGE = 20


class _Memory(Shape):
    """One of Mem0's memories."""

    id: Id
    memory: Words
    created_at: Optional[datetime] = None
    updated_at: LenientTime = None
    expiration_date: Optional[datetime] = None
    user_id: Optional[Id] = None
    agent_id: Optional[Id] = None
    run_id: Optional[Id] = None
    actor_id: Optional[Id] = None
    role: str | None = None
    attributed_to: str | None = None


class Mem0Export(FormatReader):
    """Reads Mem0's memories from JSON."""

    format = "mem0"

    def read(self, file: ExportFile) -> Iterator[Entry]:
        declared, read, promised = set[str](), 0, 0
        unowned = list[str]()  # names the channel of memories that are nobody's, after the first of them
        for _, leaves in groupby(self.leaves(file, _LISTS), lambda leaf: leaf.path[:1]):
            fields, first_line = {}, 0
            for path, line, value, problem in leaves:
                first_line = first_line or line
                if problem:
                    yield self.skipped(file, line, problem)
                elif path[1:-1] == _LISTS:
                    read += 1
                    yield from self.attempt(file, line, self._events, value, declared, unowned)
                elif len(path) == 2:
                    fields[path[1]] = value
            if "memory" in fields or "id" in fields:  # older versions return a bare list
                read += 1
                yield from self.attempt(file, first_line, self._events, fields, declared, unowned)
            elif isinstance(count := fields.get("count"), int):
                promised = count
        if len(self.files) == 1 and promised > read:
            self.remarks.notes.add(f"The file holds {read:,} of {promised:,} memories; save the other pages too.")
        elif read == _DEFAULT_PAGE and not promised:
            self.remarks.notes.add(f"get_all returns {read} memories by default. If there are more, raise its top_k.")

    def _events(self, value: object, declared: set[str], unowned: list[str]) -> list[Entry]:
        memory = _Memory.model_validate(value)
        if memory.expiration_date and self.zoned(memory.expiration_date) < datetime.now(UTC):
            self.remarks.left_out["expired record"] += 1
            return []
        if memory.user_id:
            channel = f"mem0:{memory.user_id}"
        elif memory.agent_id or memory.run_id:
            channel = f"mem0-agent:{memory.agent_id}" if memory.agent_id else f"mem0-run:{memory.run_id}"
        else:
            unowned[:] = unowned or [fingerprint(memory.id)]
            channel = f"mem0-unowned:{unowned[0]}"
        is_bots = "assistant" in (memory.role, memory.attributed_to)
        other = "assistant" if is_bots else memory.actor_id if memory.actor_id != memory.user_id else None
        written_at = memory.created_at or memory.updated_at
        message = Message(
            channel=channel,
            id=memory.id,
            author=f"{channel}/{other}" if other else channel,
            name=other or memory.user_id,
            role="assistant" if is_bots else "user",
            text=memory.memory,
            at=written_at and self.zoned(written_at),
        )
        chat = Chat(channel=channel, name="Mem0", readers="members", members=(channel,) if memory.user_id else ())
        events = with_edit(message, memory.updated_at and self.zoned(memory.updated_at))
        if channel in declared:
            return events
        declared.add(channel)
        return [chat, *events]
