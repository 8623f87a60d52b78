"""Loads a history file."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar, get_args
from zoneinfo import ZoneInfo

import tomlkit

from memroute import clock, events
from memroute.api.access import find_channel
from memroute.api.chat import ingest
from memroute.api.erasure import finish_erasures
from memroute.audience.directory import Directory, Room
from memroute.errors import InvalidInputError, as_storage_error
from memroute.events import Event
from memroute.facts.rule_reader import retraction_in
from memroute.files import write_privately
from memroute.models import Imported, Problem, Progress, Readership
from memroute.services import LIBRARY, Services, no_progress
from memroute.settings import settings_path
from memroute.store import channels, export_queries, messages
from memroute.transfer.formats import EventFile, Hints, HistoryFile, Skipped, open_history, records
from memroute.transfer.formats.base import DateOrder, Entry, called, fingerprint
from memroute.transfer.import_records import DeferredRecord, apply_records, recover_ruled_facts
from memroute.transfer.reimport import Overlap, Repairer, message_ids_in

T = TypeVar("T")

_BATCH_EVENTS, _BATCH_RECORDS, _BATCH_CHARACTERS = 1000, 200, 4 << 20
_PROBLEMS_KEPT = _AUDIENCES_KEPT = 100
_MEMBERS_NAMED, _CHATS_NAMED = 5, 8
# What differs between two reports of one cause: numbers, and words that hold one or are an address.
_VARIABLE_PARTS = re.compile(r"\w+:[^\s,]+|[\w./-]*\d[\w./-]*")
# These exports may give a message another id than the one it is stored under, so repeats are also found by their words.
# In other formats, equal words with different ids are different messages.
_FORMATS_WITH_MADE_UP_IDS = ("telegram", "whatsapp")
# In an event file, as over the API, a repeat changes nothing. Mem0's memories have no markup to misread.
_REPAIRABLE = ("slack", "telegram", "whatsapp", "discord", "chatgpt")
_OF_MESSAGES = events.ChatEvent | events.Reaction | records.Names


def check_history(path: Path, zone: tzinfo, date_order: DateOrder | None) -> None:
    """Raise the error that an import would if the file is missing or of no known format. It opens no memory."""
    with open_history(path.expanduser(), Hints(zone, date_order)):
        pass


def import_history(
    services: Services,
    path: Path | str,
    *,
    into: str | None = None,
    chat: str | None = None,
    bots: Collection[str] = (),
    date_order: DateOrder | None = None,
    progress: Progress = no_progress,
    actor: str = LIBRARY,
) -> Imported:
    if date_order not in (None, *get_args(DateOrder)):
        raise InvalidInputError(f"date_order: should be one of {', '.join(get_args(DateOrder))}")
    into = None if into is None else find_channel(services, into)
    own_bots = frozenset([bots] if isinstance(bots, str) else bots)
    hints = Hints(services.settings.timezone, date_order, own_bots, into, partial(_stored, services, into))
    with open_history(Path(path).expanduser(), hints) as history:
        entries = choose(history, hints, chat).applied_to(history)
        if isinstance(history, EventFile) and history.zone and history.zone.key != services.settings.timezone.key:
            history.remarks.notes.add(adopt_zone(services, history.zone))
        load = _Import(services, history, actor, may_overlap=bool(into) or history.format in _FORMATS_WITH_MADE_UP_IDS)
        load.run(entries, lambda: progress(history.position, history.size))
    services.index.commit()
    finish_erasures(services)
    with services.database.read() as connection, services.directory(connection) as directory:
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


def _stored(services: Services, into: str | None, channel: str, ids: Iterable[str]) -> dict[str, bool]:
    """Which of these ids the channel has used: True if stored, False if erased. `ids` is read only if it exists."""
    found, rest, target = dict[str, bool](), iter(ids), into or channel
    with services.database.read() as connection:
        key = channels.keys_of(connection, [target]).get(target)
        while key and (batch := list(islice(rest, _BATCH_EVENTS))):
            in_file = {id if target == channel else moved_id(channel, id): id for id in batch}
            live = messages.by_id(connection, key, in_file)
            found.update((in_file[id], id in live) for id in messages.taken_ids(connection, key, in_file))
    return found


def _failure(history: HistoryFile, load: "_Import", directory: Directory) -> str | None:
    """Why the import's result is of no use, with the fix. None if it succeeded."""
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


class _Import:
    """One import in progress: it ingests the entries in batches, and counts the results."""

    def __init__(self, services: Services, history: HistoryFile, actor: str, *, may_overlap: bool) -> None:
        self._services, self._history, self._actor = services, history, actor
        with services.database.read() as connection:
            self._first_new = messages.next_key(connection)
        self.overlap = Overlap(services, self._first_new) if may_overlap else None
        self.repairer = None
        if history.format in _REPAIRABLE:
            self.repairer = Repairer(services, self._first_new, is_personal=history.format == "telegram")
        self.accepted = self.duplicates = self.ignored = self.skipped = 0
        self._rulings = list[events.Ruling]()
        self.problems = dict[str, Problem]()  # by cause
        self.declared = dict[str, None]()  # the channels whose readers the file names
        self.is_personal = False  # one person's own export, which lists no members
        self.said = Counter[str]()  # messages by channel

    def run(self, entries: Iterable[Entry], advance: Callable[[], None]) -> None:
        for is_deferred, run in groupby(self._usable(entries), lambda entry: isinstance(entry, DeferredRecord)):
            for batch in _batches(run, _BATCH_RECORDS if is_deferred else _BATCH_EVENTS):
                if is_deferred:
                    deferred = [each for each in batch if isinstance(each, DeferredRecord)]
                    apply_records(self._services, deferred, self._first_new, self._actor)
                else:
                    self._ingest([each for each in batch if not isinstance(each, DeferredRecord)])
                advance()
        is_old = isinstance(self._history, EventFile) and self._history.version < records.FIRST_WITH_CURRENT_FACT_IDS
        if is_old and (lost := recover_ruled_facts(self._services, self._rulings)):
            note = f"Rulings that have no effect, since their facts are no longer in their messages: {lost}."
            self._history.remarks.notes.add(note)

    def _usable(self, entries: Iterable[Entry]) -> Iterator[Event | DeferredRecord]:
        for entry in entries:
            if isinstance(entry, Skipped):
                self._note(entry)
            elif isinstance(entry, records.Retention) and self._first_new > 1:  # it would erase what was here before
                note = "The file's retention periods were left out, since this memory already had messages."
                self._history.remarks.notes.add(note)
            elif isinstance(entry, records.Chat):
                self.is_personal = True
                if self._is_new(entry.channel):
                    self.said[entry.channel] += 0
                    # Dated at the epoch, so that any other declaration of its readers replaces this one.
                    yield events.Channel(**entry.model_dump(exclude={"type"}), at=clock.to_datetime(0))
            else:
                if isinstance(entry, events.Message | events.Channel):
                    self.said[entry.channel] += isinstance(entry, events.Message)
                if isinstance(entry, events.Channel):
                    self.declared[entry.channel] = None
                yield entry

    def _note(self, skipped: Skipped) -> None:
        self.skipped += 1
        if first := self.problems.get(cause := _VARIABLE_PARTS.sub("", skipped.reason)):
            self.problems[cause] = first.model_copy(update={"count": first.count + 1})
        elif len(self.problems) < _PROBLEMS_KEPT:
            self.problems[cause] = Problem(place=skipped.place, reason=skipped.reason, count=1)

    def _is_new(self, address: str) -> bool:
        """Whether the channel is unused. An import never changes who reads one in use, even if it is undeclared."""
        if address in self.said:
            return False
        with self._services.database.read() as connection:
            with self._services.directory(connection) as directory:
                room = directory.rooms.get(address)
            if room is None:
                return True
            is_known = room.declared_at is not None or room.joined or len(room.with_former_ids) > 1
            return not is_known and export_queries.span(connection, room.key) is None

    def _ingest(self, batch: list[Event]) -> None:
        self._rulings += (event for event in batch if isinstance(event, events.Ruling))
        kept = self.overlap.without(batch) if self.overlap else batch
        new = self.repairer.without_known_edits(kept) if self.repairer else kept
        counts = ingest(self._services, new, actor=self._actor)
        if self.repairer and self._history.remarks.has_names:
            self.repairer.repair(kept)
        self.accepted += counts.accepted
        self.ignored += counts.ignored
        self.duplicates += len(batch) - counts.accepted - counts.ignored


def _batches(entries: Iterable[T], most: int) -> Iterator[list[T]]:
    batch, size = list[T](), 0
    for entry in entries:
        # A batch is applied channel by channel, and "scratch that" may take back what was said in another.
        retracts = isinstance(entry, events.Message) and retraction_in(entry.text) is not None
        # Keep an edit in its message's batch, or the repairer would take the message for a misread one.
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
    """The identity of whoever made the export, if that is clear and it is not linked yet."""
    common = set.intersection(*(set(room.joined) for room in rooms)) if rooms else set()
    return min(common) if len(common) == 1 and len(directory.person(min(common))) == 1 else None


@dataclass(frozen=True)
class Choices:
    """Applies the options `chat`, `into` and `bots` to a history's entries."""

    hints: Hints
    only: str | None = None  # the address, in the file, of the one chat to take

    def applied_to(self, history: HistoryFile) -> Iterator[Entry]:
        for entry in history.records():
            if isinstance(entry, Skipped):
                yield entry
            elif self._is_wanted(entry):
                yield self._moved(self._with_bots(entry))

    def _is_wanted(self, entry: Entry) -> bool:
        if self.only is None:
            return True
        if self.hints.into:  # nothing that says who reads a channel
            return isinstance(entry, _OF_MESSAGES) and entry.channel == self.only
        if isinstance(entry, events.Share):
            return entry.source == self.only
        return isinstance(entry, events.Team) or getattr(entry, "channel", None) == self.only

    def _with_bots(self, entry: Entry) -> Entry:
        if not self.hints.bots:
            return entry
        if isinstance(entry, events.Message) and self.hints.is_bot(entry.author, entry.name):
            return entry.model_copy(update={"role": "assistant"})
        if isinstance(entry, records.Chat):
            return entry.model_copy(update={"members": tuple(m for m in entry.members if not self.hints.is_bot(m))})
        return entry

    def _moved(self, entry: Entry) -> Entry:
        into = self.hints.into
        if into in (None, self.only) or not isinstance(entry, _OF_MESSAGES):
            return entry
        renamed = {field: moved_id(entry.channel, id) for field, id in message_ids_in(entry).items()}
        return entry.model_copy(update={"channel": into, **renamed})


def moved_id(source: str, id: str) -> str:
    """The id for a message that is imported into another channel.

    It gets a prefix, so that it cannot collide with an id there and be dropped as a duplicate.
    """
    whole = f"{fingerprint(source, digits=8)}/{id}"
    return whole if len(whole) <= events.MAX_ID_CHARACTERS else fingerprint(whole, digits=32)


def choose(history: HistoryFile, hints: Hints, chat: str | None) -> Choices:
    """Check the options against the history first, since an import cannot be undone."""
    if not (hints.into or hints.bots or chat):
        return Choices(hints)
    if history.format == "export":  # its rulings and sources name its channels and messages as they are
        raise InvalidInputError("memroute's own export is imported as it is; to take one channel, export only that")
    titles, spoken_in, silent_bots = dict[str, str | None](), dict[str, None](), set(hints.bots)
    for entry in history.records():
        if isinstance(entry, records.Chat | events.Channel):
            titles[entry.channel] = entry.name
        elif isinstance(entry, events.Message):
            spoken_in[entry.channel] = None
            silent_bots -= called(entry.author, entry.name)
    if silent_bots := silent_bots.difference(*(called(bot, None) for bot in history.remarks.bots)):
        raise InvalidInputError(f"--bot: nobody with the id or name {min(silent_bots)} speaks in this export")
    if not (hints.into or chat):
        return Choices(hints)
    fitting = [each for each in spoken_in if chat is None or {chat, chat.lstrip("#")} & called(each, titles.get(each))]
    if len(fitting) == 1:
        return Choices(hints, fitting[0])
    if not spoken_in:
        raise InvalidInputError("the export holds no messages")
    listed = [f"{each} ({titles[each]})" if titles.get(each) else each for each in fitting or spoken_in]
    problem = f"{len(fitting)} chats in the export are called {chat}" if chat else "--into takes one chat"
    raise InvalidInputError(
        f"{problem}; name one with --chat: {', '.join(listed[:_CHATS_NAMED])}{', …' * (len(listed) > _CHATS_NAMED)}"
    )


def adopt_zone(services: Services, zone: ZoneInfo) -> str:
    """Take over an export's time zone, and return a note for the summary. Raises if this memory has its own.

    The zone decides what "tomorrow" meant, and so the facts' values and ids.
    """
    with services.database.read() as connection:
        is_empty = not export_queries.count(connection, export_queries.ExportSelection(None))
    path = settings_path(services.folder)
    # A file outside the folder may be that of other memories too, and other machines would not read one inside it.
    is_ours_to_set = path.parent == services.folder and not services.database.is_shared
    if not (is_empty and is_ours_to_set) or "timezone" in services.settings.model_fields_set:
        raise InvalidInputError(
            f"the export was made where `timezone` is {zone}, but here it is {services.settings.timezone}: dates in "
            f"its messages would be read differently, and corrections to them lost. "
            f"Import it with MEMROUTE_TIMEZONE={zone}"
        )
    with as_storage_error(f"the export's time zone cannot be saved in {path}"):
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
        document["timezone"] = zone.key
        write_privately(path, tomlkit.dumps(document))
    services.settings = services.settings.model_copy(update={"timezone": zone})
    services.recorder.zone = services.router.zone = zone
    return f"`timezone` is now {zone}, as in the export, and is saved in {path}. Restart any server on this folder."
