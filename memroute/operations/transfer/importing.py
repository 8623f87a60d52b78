"""Loads a history file."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import tzinfo
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar, get_args

from memroute import clock, events
from memroute.audience.directory import Directory, Room
from memroute.errors import InvalidInputError
from memroute.events import Event, Readers
from memroute.facts.claims import is_retraction
from memroute.importers import EventFile, Hints, History, Skipped, open_history, records
from memroute.importers.history import DateOrder, Entry
from memroute.operations.chat import ingest
from memroute.operations.oversight.access import find_channel
from memroute.operations.parts import LIBRARY, Parts
from memroute.operations.progress import Progress, quietly
from memroute.operations.transfer.carrying import Later, carry
from memroute.operations.transfer.import_choices import choose, moved_id
from memroute.operations.transfer.import_zone import adopt_zone
from memroute.operations.transfer.joining import Overlap
from memroute.operations.transfer.repairing import Repairer
from memroute.results import Result
from memroute.store import channels, exporting, messages

T = TypeVar("T")

_BATCH_EVENTS, _BATCH_RECORDS, _BATCH_CHARACTERS = 1000, 200, 4 << 20
_PROBLEMS_KEPT = _AUDIENCES_KEPT = 100
_MEMBERS_NAMED = 5
_SHORT = 1000
# What differs between two reports of one cause: numbers, and words that hold one or are an address.
_PARTICULARS = re.compile(r"\w+:[^\s,]+|[\w./-]*\d[\w./-]*")
# Everywhere else an id is the message's one id, and two messages with the same words are two messages.
_IDS_OF_THEIR_OWN = ("telegram", "whatsapp")
# In an event file, as over the API, a repeat changes nothing. Mem0's memories have no markup to misread.
_REPAIRABLE = ("slack", "telegram", "whatsapp", "discord", "chatgpt")


class Problem(Result):
    """One cause, as it was reported at its first place."""

    place: str
    reason: str
    count: int


class Readership(Result):
    channel: str
    name: str | None
    messages: int  # in the file
    readers: Readers
    team: str | None
    members: list[str]  # the first five
    member_count: int
    granted_to: list[str]
    command: str  # lets one more person read it, once PERSON is filled in


class Imported(Result):
    format: str
    accepted: int
    duplicates: int
    ignored: int  # events about messages that were erased, which stay gone
    overlap: int  # of the duplicates, those that the channel held under other ids
    repaired: int  # stored messages that an earlier import had misread
    skipped: int
    problems: list[Problem]  # of the first hundred causes, the most frequent first
    left_out: dict[str, int]  # on purpose, by kind
    notes: list[str]
    channels: dict[str, int]  # how many are read by a team, by their members, or are open
    audiences: list[Readership]  # of the hundred channels with the most messages
    owner: str | None  # the one identity that is listed in every channel, if there is just one
    messages: int
    failure: str | None  # why the result cannot work, and the fix


def check_history(path: Path, zone: tzinfo, date_order: DateOrder | None) -> None:
    """Raises what an import would if the file is missing or of no known format. It needs no memory."""
    with open_history(path.expanduser(), Hints(zone, date_order)):
        pass


def import_history(
    parts: Parts,
    path: Path | str,
    *,
    into: str | None = None,
    chat: str | None = None,
    bots: Collection[str] = (),
    date_order: DateOrder | None = None,
    progress: Progress = quietly,
    actor: str = LIBRARY,
) -> Imported:
    """Safe to run twice. A bad record is reported with its place, and the rest is kept.

    `into` joins the export to a channel that exists, `chat` takes one chat of several, and `bots` names your own bot.
    """
    if date_order not in (None, *get_args(DateOrder)):
        raise InvalidInputError(f"date_order: should be one of {', '.join(get_args(DateOrder))}")
    into = None if into is None else find_channel(parts, into)
    own_bots = frozenset([bots] if isinstance(bots, str) else bots)
    hints = Hints(parts.settings.timezone, date_order, own_bots, into, partial(_stored, parts, into))
    with open_history(Path(path).expanduser(), hints) as history:
        entries = choose(history, hints, chat).applied_to(history)
        if isinstance(history, EventFile) and history.zone and history.zone.key != parts.settings.timezone.key:
            history.remarks.notes.add(adopt_zone(parts, history.zone))
        load = _Load(parts, history, actor, may_overlap=bool(into) or history.format in _IDS_OF_THEIR_OWN)
        load.run(entries, lambda: progress(history.position, history.size))
    parts.index.commit()
    with parts.database.read() as connection, parts.directory(connection) as directory:
        rooms = [(directory.rooms[address], count) for address, count in load.said.most_common()]
        return Imported(
            format=history.format,
            accepted=load.accepted,
            duplicates=load.duplicates,
            ignored=load.ignored,
            overlap=load.overlap.count if load.overlap else 0,
            repaired=len(load.repairer.repaired) if load.repairer else 0,
            skipped=load.skipped,
            problems=sorted(load.problems.values(), key=lambda problem: -problem.count),
            left_out=+history.remarks.left_out,
            notes=sorted(history.remarks.notes),
            channels=dict(sorted(Counter(room.present.readers for room, _ in rooms).items())),
            audiences=[_readership(room, count) for room, count in rooms[:_AUDIENCES_KEPT]],
            owner=_owner([room.present for room, _ in rooms], directory) if load.is_personal else None,
            messages=load.said.total(),
            failure=_failure(history, load, directory),
        )


def _stored(parts: Parts, into: str | None, channel: str, ids: Iterable[str]) -> dict[str, bool]:
    """`ids` is not read unless the channel exists."""
    found, rest, target = dict[str, bool](), iter(ids), into or channel
    with parts.database.read() as connection:
        key = channels.keys_of(connection, [target]).get(target)
        while key and (batch := list(islice(rest, _BATCH_EVENTS))):
            in_file = {id if target == channel else moved_id(channel, id): id for id in batch}
            live = messages.by_id(connection, key, in_file)
            found.update((in_file[id], id in live) for id in messages.taken_ids(connection, key, in_file))
    return found


def _failure(history: History, load: "_Load", directory: Directory) -> str | None:
    fix = "Correct the problems above" if load.skipped else "Export the history again, with its messages"
    if history.remarks.expects_messages and not load.said.total():
        return f"No message could be imported. {fix}, and repeat the import."
    if load.skipped and not (load.accepted or load.duplicates or load.ignored):
        return f"Nothing could be imported. {fix}, and repeat the import."
    # One person's export is private on purpose, and memroute's own holds whatever its memory did.
    if not load.declared or history.format == "export":
        return None
    is_slack = history.format == "slack"
    for room in (directory.rooms[address].present for address in load.declared):
        if room.team and not directory.teams.get(room.team):
            fix = "Add the workspace's users.json to the export" if is_slack else "Add a `team` event that lists them"
            return (
                f"The team {room.team} has no members, so its channels cannot draw on each other. "
                f"{fix}, and repeat the import."
            )
    spoken_in = [directory.rooms[address].present for address, count in load.said.items() if count]
    if spoken_in and all(map(_is_unread, spoken_in)):
        fix = "Add a channels.json that lists each channel's members" if is_slack else "List each channel's `members`"
        return f"Nobody can read these messages. {fix}, and repeat the import; or grant them with `memroute share`."
    return None


def _is_unread(room: Room) -> bool:
    return room.readers == "members" and not (room.joined or room.shared_with or room.trusted_by)


class _Load:
    def __init__(self, parts: Parts, history: History, actor: str, *, may_overlap: bool) -> None:
        self._parts, self._history, self._actor = parts, history, actor
        with parts.database.read() as connection:
            self._first_new = messages.next_key(connection)
        self.overlap = Overlap(parts, self._first_new) if may_overlap else None
        self.repairer = None
        if history.format in _REPAIRABLE:
            self.repairer = Repairer(parts, self._first_new, is_second_hand=history.format == "telegram")
        self.accepted = self.duplicates = self.ignored = self.skipped = 0
        self.problems = dict[str, Problem]()  # by cause
        self.declared = dict[str, None]()  # the channels whose readers the file names
        self.is_personal = False  # one person's own export, which lists no members
        self.said = Counter[str]()  # messages by channel

    def run(self, entries: Iterable[Entry], advance: Callable[[], None]) -> None:
        for is_later, run in groupby(self._usable(entries), lambda entry: isinstance(entry, Later)):
            for batch in _batches(run, _BATCH_RECORDS if is_later else _BATCH_EVENTS):
                if is_later:
                    carry(
                        self._parts, [each for each in batch if isinstance(each, Later)], self._first_new, self._actor
                    )
                else:
                    self._ingest([each for each in batch if not isinstance(each, Later)])
                advance()

    def _usable(self, entries: Iterable[Entry]) -> Iterator[Event | Later]:
        for entry in entries:
            if isinstance(entry, Skipped):
                self._note(entry)
            elif isinstance(entry, records.Chat):
                self.is_personal = True
                if self._is_new(entry.channel):
                    self.said[entry.channel] += 0
                    # Dated before all else, so that whatever is ever said of its readers replaces this.
                    yield events.Channel(**entry.model_dump(exclude={"type"}), at=clock.to_datetime(0))
            else:
                if isinstance(entry, events.Message | events.Channel):
                    self.said[entry.channel] += isinstance(entry, events.Message)
                if isinstance(entry, events.Channel):
                    self.declared[entry.channel] = None
                yield entry

    def _note(self, skipped: Skipped) -> None:
        self.skipped += 1
        if first := self.problems.get(cause := _PARTICULARS.sub("", skipped.reason)):
            self.problems[cause] = first.model_copy(update={"count": first.count + 1})
        elif len(self.problems) < _PROBLEMS_KEPT:
            self.problems[cause] = Problem(place=skipped.place, reason=skipped.reason, count=1)

    def _is_new(self, address: str) -> bool:
        """An import never changes who reads a channel that is in use, even one that was never declared."""
        if address in self.said:
            return False
        with self._parts.database.read() as connection:
            with self._parts.directory(connection) as directory:
                room = directory.rooms.get(address)
            if room is None:
                return True
            is_known = room.declared_at is not None or room.joined or len(room.lineage) > 1
            return not is_known and exporting.span(connection, room.key) is None

    def _ingest(self, batch: list[Event]) -> None:
        kept = self.overlap.without(batch) if self.overlap else batch
        new = self.repairer.without_known_edits(kept) if self.repairer else kept
        counts = ingest(self._parts, new, actor=self._actor)
        if self.repairer and self._history.remarks.has_names:
            self.repairer.repair(kept)
        self.accepted += counts.accepted
        self.ignored += counts.ignored
        self.duplicates += len(batch) - counts.accepted - counts.ignored


def _batches(entries: Iterable[T], most: int) -> Iterator[list[T]]:
    batch, size = list[T](), 0
    for entry in entries:
        # A batch is applied channel by channel, and "scratch that" may take back what was said in another.
        retracts = isinstance(entry, events.Message) and len(entry.text) < _SHORT and is_retraction(entry.text)
        # Parted from its edit, an edited message would look misread.
        edits_last = isinstance(entry, events.Edit) and batch and isinstance(batch[-1], events.Message)
        if batch and (retracts or len(batch) >= most or size >= _BATCH_CHARACTERS) and not edits_last:
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += len(getattr(entry, "text", "")) + sum(len(file.text) for file in getattr(entry, "files", None) or ())
    if batch:
        yield batch


def _readership(room: Room, count: int) -> Readership:
    declared = room.present
    return Readership(
        channel=room.address,
        name=declared.name,
        messages=count,
        readers=declared.readers,
        team=declared.team,
        members=sorted(declared.joined)[:_MEMBERS_NAMED],
        member_count=len(declared.joined),
        granted_to=sorted({receiver.address for receiver in room.shared_with} | room.trusted_by),
        command=shlex.join(["memroute", "share", room.address, "--person", "PERSON"]),
    )


def _owner(rooms: list[Room], directory: Directory) -> str | None:
    """Whoever made the export, unless they are linked already."""
    common = set.intersection(*(set(room.joined) for room in rooms)) if rooms else set()
    return min(common) if len(common) == 1 and len(directory.person(min(common))) == 1 else None
