"""Slack workspace exports: the user list, the index files, and a folder of day files for each conversation."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError

from memroute.adapters.slack.converter import WorkspaceNames, address, message_events, time_of
from memroute.clock import to_datetime
from memroute.errors import InvalidInputError, describe_problems
from memroute.events import Channel, Event, Message, Team, whole_number_as_text
from memroute.json_fields import string_at
from memroute.text.parts import clean_name
from memroute.text.people import aliases_of
from memroute.transfer.formats.base import Entry, ExportFile, Hints, Remarks, Skipped, normal_name
from memroute.transfer.formats.json_stream import READ_ERRORS, json_records
from memroute.transfer.formats.records import Names

USER_LISTS = ("users.json", "org_users.json")
INDEXES = ("channels.json", "groups.json", "mpims.json", "dms.json")

_Id = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,100}$")]
_Model = TypeVar("_Model", bound=BaseModel)
Entries = Iterator[tuple[str, dict[str, Any]] | Skipped]

_LONGEST_NAME = 100
_DOWNLOADS = frozenset(("__uploads", "attachments"))  # where slackdump saves people's files
_DAY_FILE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*\.json")


def _without_blanks(ids: object) -> object:
    """slackdump writes an empty id for a member whom it could not look up."""
    return [id for id in ids if id] if isinstance(ids, list) else ids or []


_Ids = Annotated[list[_Id], BeforeValidator(_without_blanks)]
_Flag = Annotated[bool, BeforeValidator(lambda value: value or False)]


class _GridUser(BaseModel):
    """A user's workspaces on Enterprise Grid."""

    teams: _Ids = []


class _User(BaseModel):
    """An entry of the user list."""

    id: _Id
    team_id: _Id | Literal[""] | None = None
    enterprise_user: Annotated[_GridUser | None, BeforeValidator(lambda value: value or None)] = None
    deleted: _Flag = False
    is_restricted: _Flag = False
    is_ultra_restricted: _Flag = False
    is_stranger: _Flag = False

    def teams(self) -> list[str]:
        return (self.enterprise_user and self.enterprise_user.teams) or ([self.team_id] if self.team_id else [])


class _Named(BaseModel):
    """What is left of a conversation whose readers cannot be understood."""

    id: _Id
    name: Annotated[str | None, BeforeValidator(whole_number_as_text)] = None


class _Conversation(_Named):
    """An entry of an index file: a channel, a group or a DM."""

    members: _Ids = []
    is_general: _Flag = False
    is_private: _Flag = False
    is_group: _Flag = False
    is_im: _Flag = False
    is_mpim: _Flag = False
    is_shared: _Flag = False
    is_ext_shared: _Flag = False
    is_org_shared: _Flag = False

    def is_public(self, index: str) -> bool:
        """Whether it is a public channel. slackdump lists private ones in channels.json too."""
        return index == "channels.json" and not (self.is_private or self.is_group or self.is_im or self.is_mpim)


def _real_name(user: Mapping[str, Any]) -> str:
    names = (each.get("real_name") for each in (user.get("profile"), user) if isinstance(each, Mapping))
    return next((clean_name(name) for name in names if name and isinstance(name, str)), "")


class ExportedWorkspace:
    """The people, team and channels that an export's user lists and index files describe."""

    def __init__(self, lists: Mapping[str, Entries]) -> None:
        """`lists` holds each file's (place, record) pairs, by the file's name."""
        self.names = WorkspaceNames()
        self.problems: list[Skipped] = []
        self.real_names: dict[str, str] = {}  # by identity
        self._users: dict[str, _User] = {}
        self._conversations: dict[str, tuple[str, _Conversation]] = {}
        self._unclear: dict[str, _Named] = {}
        self._folders: dict[str, set[str]] = {}
        for name in USER_LISTS:
            warning = "Those it lists are left out of the team, and stay in their channels even if deactivated"
            for user, record in self._valid(lists.get(name), _User, warning):
                self._users[user.id] = user
                self.names.add_user(record)
                if name_in_full := _real_name(record):
                    self.real_names[address(user.id)] = name_in_full
        if not self._users:
            self.problems.append(Skipped(USER_LISTS[0], "is missing or lists nobody, so the team is not declared"))
        # The private indexes come last, so that they win where a channel is listed twice.
        for index in INDEXES:
            warning = "The channels it lists keep any audience declared before, which may be wider than in this export"
            for conversation, _ in self._valid(lists.get(index), _Conversation, warning):
                self._add(index, conversation)
        self._team = self._home_team()
        self._outsiders = {
            user.id
            for user in self._users.values()
            if user.is_stranger or self._team not in (user.teams() or [self._team])
        }
        for id, (_, each) in self._conversations.items():
            is_shared = each.is_shared or each.is_ext_shared or each.is_org_shared
            if is_shared or not self._outsiders.isdisjoint(self._active(each.members)):
                self.names.shared.add(id)

    def _valid(
        self, entries: Entries | None, model: type[_Model], warning: str
    ) -> Iterator[tuple[_Model, dict[str, Any]]]:
        for entry in entries or ():
            if isinstance(entry, Skipped):
                self.problems.append(Skipped(entry.place, f"{entry.reason}. {warning}"))
                continue
            place, record = entry
            try:
                yield model.model_validate(record), record
            except ValidationError as error:
                is_closed = model is _Conversation and self._close(record)
                result = "The channel is closed until its readers are declared" if is_closed else warning
                self.problems.append(Skipped(place, f"{describe_problems(error.errors())}. {result}"))

    def _close(self, record: Mapping[str, Any]) -> bool:
        with suppress(ValidationError):
            conversation = _Named.model_validate(record)
            self._unclear[conversation.id] = conversation
            self._claim_folders(conversation)
            return True
        return False

    def _claim_folders(self, conversation: _Named) -> None:
        for folder in filter(None, (conversation.id, conversation.name)):
            self._folders.setdefault(normal_name(folder), set()).add(conversation.id)

    def _add(self, index: str, conversation: _Conversation) -> None:
        self._conversations[conversation.id] = index, conversation
        self._claim_folders(conversation)
        # A bare mention shows a private channel's name to its members only.
        if conversation.name and conversation.is_public(index):
            self.names.channels[conversation.id] = clean_name(conversation.name)

    def _home_team(self) -> str:
        """The workspace's id: the commonest in the general channel, since the user list also holds outsiders."""
        people = [user for user in self._users.values() if not user.is_stranger and user.id not in self.names.bots]
        general = {id for _, each in self._conversations.values() if each.is_general for id in each.members}
        voters = [user for user in people if user.id in general] or people
        if votes := Counter(team for user in voters for team in user.teams()):
            return votes.most_common(1)[0][0]
        # An id of its own, so that two workspaces without one never become one team.
        return f"workspace-of-{min(self._conversations, default='nothing')}"

    def _active(self, ids: list[str]) -> list[str]:
        users, bots = self._users, self.names.bots
        return [id for id in dict.fromkeys(ids) if id not in bots and not (id in users and users[id].deleted)]

    def _channel(self, index: str, conversation: _Conversation, at: datetime) -> Channel:
        everyone = conversation.members
        members = self._active(everyone)
        name = (conversation.name or conversation.id).lstrip("#")
        readers: Literal["members", "team", "open"] = "members"
        if index in ("dms.json", "mpims.json") or conversation.is_im or conversation.is_mpim:
            name = "DM: " + ", ".join(self.names.people.get(id, id) for id in everyone or [conversation.id])
        elif conversation.id in self.names.shared:
            readers = "open"  # the other side may have made it public
        elif conversation.is_public(index):
            readers = "team"
        return Channel(
            channel=address(conversation.id),
            name=clean_name(name),
            readers=readers,
            team=address(self._team) if readers == "team" else None,
            members=tuple(map(address, members)),
            history="full",
            at=at,
        )

    def audiences(self, at: datetime) -> Iterator[Team | Channel]:
        if self._users:
            staff = [
                user.id
                for user in self._users.values()
                if not (user.is_restricted or user.is_ultra_restricted or user.id in self._outsiders)
            ]
            yield Team(team=address(self._team), members=tuple(map(address, self._active(staff))), at=at)
        for index, conversation in self._conversations.values():
            if conversation.id not in self._unclear:
                yield self._channel(index, conversation, at)
        for id, unclear in self._unclear.items():
            yield Channel(channel=address(id), name=clean_name(unclear.name or id), readers="closed", at=at)

    def channel_id(self, folder: str) -> str | None:
        """None unless exactly one conversation claims the folder."""
        ids = self._folders.get(folder, ())
        return next(iter(ids)) if len(ids) == 1 else None

    def unlisted_id(self, folder: str) -> str:
        """An id for a folder that no index lists.

        It is never a real channel's, whose readers the messages would inherit.
        """
        return f"unlisted-{self._team}-{''.join(letter for letter in folder[:255] if letter.isprintable())}"


def _day(file: ExportFile) -> str:
    return file.path.name[:10]


class SlackExport:
    """Reads a Slack workspace export."""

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
        """The time to give the member lists: that of the latest message.

        With no messages it is the epoch, so that any other declaration wins.
        """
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

    def _messages(self, file: ExportFile, channel_id: str, workspace: ExportedWorkspace) -> Iterator[Event | Skipped]:
        for entry in self._entries(file):
            if isinstance(entry, Skipped):
                yield entry
                continue
            place, record = entry
            try:
                events = message_events(record, channel_id, workspace.names)
            except InvalidInputError as error:
                removes = record.get("subtype") in ("message_changed", "message_deleted", "tombstone")
                yield Skipped(place, f"{error}. The text that it removes stays visible" if removes else str(error))
                continue
            if not events:
                self.remarks.left_out["notice"] += 1
            # A bot's messages go by its bot id, but operators know it by its user id.
            is_own = self._hints.is_bot(user := address(string_at(record, "user")))
            for event in events:
                if is_own and isinstance(event, Message):
                    self.remarks.bots.add(user)
                    yield event.model_copy(update={"role": "assistant"})
                else:
                    yield event

    def records(self) -> Iterator[Entry]:
        self.position, self.remarks = 0, Remarks()
        workspace = ExportedWorkspace({file.path.name: self._entries(file) for file in self._lists})
        self.remarks.has_names = bool(workspace.names.people)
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
