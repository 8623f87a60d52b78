"""The audience rule: one channel's messages may be shown in another if everyone there can read them, or by a grant.

`Audience.reach` makes that decision for every read path, and `obstacle` explains a refusal.
"""

import shlex
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from memroute.audience.directory import Directory, Receiver, Room
from memroute.clock import BEGINNING, END
from memroute.scope import NOTHING, WHOLE, Reach, Scope

Person = frozenset[str]

_READERS_COMPARED = 20  # `scope` looks among this many readers for the one in the fewest channels

_BLOCKERS_NAMED, _BLOCKERS_COUNTED = 5, 50


class Audience:
    """Everyone who will see a reply in one channel. It is valid until the directory changes."""

    def __init__(self, directory: Directory, room: Room, speaker: str | None) -> None:
        self.directory, self.room = directory, room.successor or room
        # The speaker counts even if unlisted, since a missed join must not leak.
        self._speaker = [speaker] if speaker else []
        self._outsiders: dict[frozenset[str], dict[str, Person]] = {}

    @cached_property
    def people(self) -> list[Person]:
        """The readers to check one by one. In a team's channel these are only the people outside the team."""
        people = list(dict.fromkeys(map(self.directory.person, [*self._speaker, *self.room.joined])))
        return self._outside(self.room.team, people) if self.room.team else people

    @property
    def unlisted_speaker(self) -> str | None:
        """The speaker, if the channel lists none of their identities."""
        return next((each for each in self._speaker if self.directory.person(each).isdisjoint(self.room.joined)), None)

    @property
    def is_listed(self) -> bool:
        """Whether this channel's readers are known, and there is at least one."""
        if self.room.team:
            return bool(self.directory.teams.get(self.room.team))
        return self.room.readers == "members" and bool(self.room.joined)

    def reach(self, source: Room) -> Reach:
        """How far back `source` may be shown here. A channel's access to its own history is decided elsewhere."""
        if source.is_closed or self.room.is_closed:
            return NOTHING
        by_right = self._since(source, _teams_by_right(source), frozenset())
        if by_right == BEGINNING:
            return WHOLE
        if self.is_granted(source):
            return Reach(BEGINNING, by_right)
        if not source.shared_with and not source.trusted_by:
            return Reach(by_right, by_right)
        return Reach(self._since(source, teams_with_access(source), _people_with_access(source)), by_right)

    def is_granted(self, source: Room) -> bool:
        """Whether a share or a trust lets `source` be shown here, whoever the two channels' readers are."""
        is_target = Receiver("target", self.room.address) in source.shared_with
        return is_target or not self.room.trusted_by.isdisjoint(teams_with_access(source))

    def latecomers(self, source: Room) -> Iterator[tuple[Person, int]]:
        """The readers here who cannot read all of `source`, each with the time from which they can (END for never)."""
        return self._limits(source, teams_with_access(source), _people_with_access(source))

    def scope(self) -> Scope:
        """The `reach` of every channel, computed without visiting those that cannot qualify."""
        directory, whole = self.directory, set[int]()
        receivers, teams = [Receiver("target", self.room.address)], set(self.room.trusted_by)
        if self.is_listed:
            # A channel that everyone here can read is among any one reader's channels, so check only those.
            if self.people:
                person = min(self.people[:_READERS_COMPARED], key=directory.count_rooms_of)
                receivers += [Receiver("person", identity) for identity in person]
                teams.update(directory.teams_of(person))
            teams.update([self.room.team] if self.room.team else [])
        candidates = directory.ever_opened_to([*receivers, *(Receiver("team", team) for team in teams)])
        for team in teams:
            # Guests and grants only add readers. So if a team channel without any is visible, all of the team's are.
            if self.reach(Room(0, "", readers="team", team=team)) == WHOLE:
                whole |= directory.team_rooms(team)
            else:
                candidates.update(directory.rooms_by_key[key] for key in directory.team_rooms(team))
        reaches = {room.key: self.reach(room) for room in candidates if room.key not in whole}
        whole.update(key for key, reach in reaches.items() if reach == WHOLE)
        return Scope(frozenset(whole), {key: reach for key, reach in reaches.items() if reach not in (WHOLE, NOTHING)})

    def _since(self, source: Room, teams: set[str], granted: Person) -> int:
        """From when everybody here can read `source`, given the teams and people who can read all of it."""
        if not self.is_listed or (self.room.team and self.room.team not in teams):
            return END
        since = BEGINNING
        for _, limit in self._limits(source, teams, granted):
            since = max(since, limit)
            if since == END:
                break
        return since

    def _limits(self, source: Room, teams: set[str], granted: Person) -> Iterator[tuple[Person, int]]:
        # Most readers are on the source's member list. Check that first, since `reads_since` is slow for a crowd.
        joined = source.joined if source.present is source else {}
        in_time = END - 1 if source.history == "full" else BEGINNING
        for identity, person in self._outsiders_of(frozenset(teams)).items():
            if joined.get(identity, END) <= in_time:
                continue
            if person.isdisjoint(granted) and (since := reads_since(source, person)) != BEGINNING:
                yield person, since if since == END else since + 1  # what was said after they joined

    def _outsiders_of(self, teams: frozenset[str]) -> dict[str, Person]:
        """The readers who are in none of these teams, each keyed by any one of their identities."""
        if teams not in self._outsiders:
            people = self.people
            for team in teams:
                people = self._outside(team, people)
            self._outsiders[teams] = {next(iter(person)): person for person in people}
        return self._outsiders[teams]

    def _outside(self, team: str, people: Iterable[Person]) -> list[Person]:
        members = self.directory.teams.get(team, frozenset())
        return [person for person in people if members.isdisjoint(person)]


def reads_since(room: Room, person: Person) -> int:
    """From when this person's place on the member list lets them read; END if they are not on it."""
    joined = min(room.joined.get(identity, END) for identity in person)
    since = BEGINNING if joined != END and room.history == "full" else joined
    if room.present is room:
        return since
    now = reads_since(room.present, person)
    if now != BEGINNING or room.history == room.present.history == "full":
        return now
    # What a channel hid from newcomers stays hidden under its new id, as in a Telegram group that became a supergroup.
    return since


def teams_with_access(room: Room) -> set[str]:
    """The teams that can read all of a channel: its own, those that trust it and those it is shared with."""
    shared = {receiver.address for receiver in room.shared_with if receiver.kind == "team"}
    return _teams_by_right(room) | room.trusted_by | shared


def _teams_by_right(room: Room) -> set[str]:
    return {team} if (team := room.present.team) else set()


def _people_with_access(room: Room) -> Person:
    return frozenset(receiver.address for receiver in room.shared_with if receiver.kind == "person")


class Obstacle(NamedTuple):
    """Why a channel cannot be shown: the rule's name, an explanation, and a command that would allow it."""

    rule: str
    reason: str
    command: str


_UNTRACED = Obstacle(
    "untraced-reply", "a grant covers a reply of the bot's only if all of its sources are known and visible", ""
)


def obstacle(audience: Audience, source: Room) -> Obstacle:
    """Why some or all of `source` cannot be shown to this audience."""
    here, there = audience.room.address, source.address
    if_new = [] if here in audience.directory.rooms else ["--allow-unknown"]
    share = shlex.join(["memroute", "share", there, "--to", here, *if_new])
    if closed := next((room for room in (source, audience.room) if room.is_closed), None):
        return Obstacle("closed-channel", f"{closed.address} is closed: the bot has lost its access to it", "")
    if source is not audience.room and audience.reach(source) == WHOLE:
        return Obstacle("token-limit", "the caller's token is limited to other channels", "")
    if source is not audience.room and audience.reach(source).since == BEGINNING:
        return _UNTRACED
    if source is audience.room:
        return Obstacle("joined-later", f"the speaker was not yet in {here}, which hides its history", share)
    if audience.room.readers == "open":
        why = "was never declared" if audience.room.declared_at is None else "is open"
        if source.team:
            share = shlex.join(["memroute", "trust", here, "--team", source.team, *if_new])
        return Obstacle("open-channel", f"{here} {why}, so nobody can list who reads it", share)
    if not audience.is_listed:
        return Obstacle("empty-audience", f"{audience.room.team or here} has no listed members", share)
    if (team := audience.room.team) and team not in teams_with_access(source):
        reason = f"all of {team} reads {here}, and {there} is not open to that team"
        return Obstacle("team-cannot-read", reason, share)
    strangers, late = list[str](), list[str]()
    for person, since in audience.latecomers(source):
        (strangers if since == END else late).append(min(person))
        if len(strangers) > _BLOCKERS_COUNTED:
            break
    without_speaker = Audience(audience.directory, audience.room, None)
    if (speaker := audience.unlisted_speaker) and without_speaker.reach(source) < audience.reach(source):
        reason = f"the speaker {speaker} is not listed in {here}, and cannot read all that its listed readers can"
        return Obstacle("unlisted-speaker", reason, share)
    if strangers:
        return _obstacle_with_names("not-a-reader", strangers, f"can read {here} but not {there}", share)
    if late:
        return _obstacle_with_names("joined-later", late, f"joined {there} after it was said", share)
    return _UNTRACED


def _obstacle_with_names(rule: str, identities: list[str], predicate: str, command: str) -> Obstacle:
    named = identities[:_BLOCKERS_NAMED]
    unnamed = "many" if len(identities) > _BLOCKERS_COUNTED else len(identities) - len(named)
    more = f" and {unnamed} more" if unnamed else ""
    return Obstacle(rule, f"{', '.join(named)}{more} {predicate}", command)
