"""Slack workspace exports: index files beside one folder of day files for each conversation."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby

from memroute.clock import to_datetime
from memroute.errors import InvalidInputError
from memroute.events import Channel, Event, Message
from memroute.extract.people import aliases_of
from memroute.importers.archive import ExportFile
from memroute.importers.history import Entry, Hints, Remarks, Skipped
from memroute.importers.json_records import READ_ERRORS, json_records
from memroute.importers.records import Names
from memroute.importers.slack_workspace import INDEXES, USER_LISTS, Entries, Workspace
from memroute.platforms.slack import address, message_events, string_in, time_of
from memroute.platforms.text import clean_name

_LONGEST_NAME = 100
_DOWNLOADS = frozenset(("__uploads", "attachments"))  # where slackdump saves people's files
_DAY_FILE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*\.json")


def _day(file: ExportFile) -> str:
    return file.path.name[:10]


class SlackExport:
    format = "slack"

    def __init__(self, files: list[ExportFile], hints: Hints) -> None:
        self._hints, self.remarks = hints, Remarks()
        files = sorted(files, key=lambda file: file.path.parts)
        roots = {file.path.parent for file in files if file.path.name in INDEXES}
        # People zip the export's folder as often as its content.
        self._root = min(roots, key=lambda root: len(root.parts))
        if not all(root.is_relative_to(self._root) for root in roots):
            raise InvalidInputError("holds several Slack exports; import each one's folder by itself")
        self._lists = [
            file for file in files if file.path.parent == self._root and file.path.name in INDEXES + USER_LISTS
        ]
        days = [file for file in files if _DAY_FILE.fullmatch(file.path.name)]
        self._days = [
            file for file in days if file.path.parts[:-2] == self._root.parts and file.path.parent != self._root
        ]
        strays = {file.path.parent for file in days} - {file.path.parent for file in self._days}
        self._strays = sorted(folder for folder in strays if _DOWNLOADS.isdisjoint(folder.parts))
        self.size = sum(file.size for file in self._days)
        self.position = 0

    def _entries(self, file: ExportFile) -> Entries:
        name = clean_name(str(file.path.relative_to(self._root)))
        if not file.size:
            yield Skipped(name, "is empty")
        try:
            with file.open() as content:
                for _, number, value, problem in json_records(content):
                    place = f"{name}, record {number}"
                    yield Skipped(place, problem) if problem else (place, value)
        except READ_ERRORS as error:
            yield Skipped(name, f"cannot be read: {getattr(error, 'strerror', None) or 'the zip is damaged'}")

    def _latest_time(self) -> datetime:
        """The membership held at least this late. With no message to tell, it yields to every other declaration."""
        now = datetime.now(UTC)
        for day, files in groupby(sorted(self._days, key=_day, reverse=True), _day):
            times = []
            for entry in (entry for file in files for entry in self._entries(file) if not isinstance(entry, Skipped)):
                with suppress(InvalidInputError):  # reported when the file's turn comes
                    at = time_of(entry[1].get("ts"))
                    # One wild timestamp must not make an old export look new. Files are named by local days.
                    if at <= now and (at - timedelta(days=1)).date().isoformat() <= day:
                        times.append(at)
            if times:
                return max(times)
        return to_datetime(0)

    def _messages(self, file: ExportFile, channel_id: str, workspace: Workspace) -> Iterator[Event | Skipped]:
        for entry in self._entries(file):
            if isinstance(entry, Skipped):
                yield entry
                continue
            place, record = entry
            try:
                events = message_events(record, channel_id, workspace.directory)
            except InvalidInputError as error:
                removes = record.get("subtype") in ("message_changed", "message_deleted", "tombstone")
                yield Skipped(place, f"{error}. The text that it removes stays visible" if removes else str(error))
                continue
            if not events:
                self.remarks.left_out["notice"] += 1
            # A bot's messages go by its bot id, but operators know it by its user id.
            is_own = self._hints.is_bot(user := address(string_in(record, "user")))
            for event in events:
                if is_own and isinstance(event, Message):
                    self.remarks.bots.add(user)
                    yield event.model_copy(update={"role": "assistant"})
                else:
                    yield event

    def records(self) -> Iterator[Entry]:
        self.position, self.remarks = 0, Remarks()
        workspace = Workspace({file.path.name: self._entries(file) for file in self._lists})
        self.remarks.has_names = bool(workspace.directory.people)
        at = self._latest_time()
        yield from workspace.problems
        for stray in self._strays:
            yield Skipped(
                clean_name(f"{stray}/"), "is no channel folder of this export; import its own export's folder"
            )
        yield from workspace.audiences(at)
        channel_ids = {}
        for folder in dict.fromkeys(file.path.parent.name for file in self._days):
            listed = workspace.channel_id(folder)
            channel_ids[folder] = listed or workspace.unlisted_id(folder)
            if not listed:
                name, channel = clean_name(folder), address(channel_ids[folder])
                yield Skipped(f"{name}/", f"no index file lists it, or two do; imported as {channel}, with no members")
                yield Channel(channel=channel, name=name, readers="members", history="full", at=at)
        speakers = set[tuple[str, str, str]]()
        for file in self._days:
            for entry in self._messages(file, channel_ids[file.path.parent.name], workspace):
                if isinstance(entry, Message) and entry.name and entry.author in workspace.real_names:
                    speakers.add((entry.channel, entry.author, entry.name))
                yield entry
            self.position += file.size
        for channel, person, name in sorted(speakers):
            aliases = aliases_of(workspace.real_names[person][:_LONGEST_NAME]) - aliases_of(name)
            if aliases:
                yield Names(channel=channel, person=person, name=name, aliases=tuple(sorted(aliases)))
