"""Changes who sees what: shares, trusts, links and teams.

A dry run records the event as a real change does, reads the directory that results, and rolls back. So a preview and
its change are worked out by the same code.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack

from memroute import clock, events
from memroute.api.lookup import Lookup
from memroute.audience.directory import Directory, Receiver
from memroute.audience.flows import UNLISTED, AccessEvent, ChangedFlow, changed_flows
from memroute.errors import InvalidInputError, NotFoundError, StaleError
from memroute.ingest import intake
from memroute.models import FLOWS_LISTED, AccessChange, FlowChange, checked
from memroute.services import LIBRARY, Services
from memroute.store import Connection, activity, audit, state

_MOST_NAMED = 10


class ChangeOptions(TypedDict, total=False):
    """What every change takes. `Operations` explains them."""

    allow_unknown: bool
    dry_run: bool
    expect: str | None
    limit: int
    offset: int
    actor: str


class _Proposal(NamedTuple):
    """A checked change. `holds` tells whether a directory is as the change wants it."""

    event: AccessEvent
    summary: str
    holds: Callable[[Directory], bool]


def share(
    services: Services,
    source: str,
    *,
    target: str | None = None,
    team: str | None = None,
    person: str | None = None,
    **options: Unpack[ChangeOptions],
) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        channel, receiver = lookup.channel(source), _receiver(lookup, target, team, person)
        event = checked(events.Share, source=channel, **{receiver.kind: receiver.address})
        if _is_shared(lookup.directory, channel, receiver):
            raise InvalidInputError(f"{channel} is already shared with {receiver.address}")
        summary = f"{channel} is shared with {receiver.address}."
        return _Proposal(event, summary, lambda directory: _is_shared(directory, channel, receiver))

    return _make(services, propose, **options)


def unshare(
    services: Services,
    source: str,
    *,
    target: str | None = None,
    team: str | None = None,
    person: str | None = None,
    **options: Unpack[ChangeOptions],
) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        room = lookup.room(source)
        # A share with an id that was never seen can be withdrawn too.
        receiver = _receiver(Lookup(lookup.connection, lookup.directory, allow_unknown=True), target, team, person)
        if receiver not in room.shared_with:
            others = [
                f"the {kind.replace('target', 'channel')} {address}" for kind, address in sorted(room.shared_with)
            ]
            raise NotFoundError(
                f"{room.address} is not shared with {receiver.address}{_but('it is shared with', others)}"
            )
        event = checked(events.Share, type="unshare", source=room.address, **{receiver.kind: receiver.address})
        summary = f"{room.address} is no longer shared with {receiver.address}."
        return _Proposal(event, summary, lambda directory: not _is_shared(directory, room.address, receiver))

    return _make(services, propose, **options)


def trust(services: Services, channel: str, team: str, **options: Unpack[ChangeOptions]) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        event = checked(events.Trust, channel=lookup.channel(channel), team=lookup.team(team))
        if _is_trusted(lookup.directory, event):
            raise InvalidInputError(f"{event.channel} is already trusted by {team}")
        summary = f"Whoever is in {event.channel} counts as inside {team}, in both directions."
        return _Proposal(event, summary, lambda directory: _is_trusted(directory, event))

    return _make(services, propose, **options)


def untrust(services: Services, channel: str, team: str, **options: Unpack[ChangeOptions]) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        room = lookup.room(channel)
        if team not in room.trusted_by:
            raise NotFoundError(f"{room.address} is not trusted by {team}{_but('it is trusted by', room.trusted_by)}")
        event = events.Trust(type="untrust", channel=room.address, team=team)
        summary = f"{room.address} no longer counts as inside {team}."
        return _Proposal(event, summary, lambda directory: not _is_trusted(directory, event))

    return _make(services, propose, **options)


def link(services: Services, identities: Collection[str], **options: Unpack[ChangeOptions]) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        named = tuple(dict.fromkeys(map(lookup.person, identities)))
        if len(named) < 2:
            raise InvalidInputError("name two or more identities, such as slack:U7 and telegram:42")
        people = set(map(lookup.directory.person, named))
        if len(people) == 1:
            raise InvalidInputError(f"{_listing(named)} are already one person")
        person = frozenset[str]().union(*people)
        summary = f"{_listing(sorted(person), most=len(person))} are one person."
        return _Proposal(events.Link(identities=named), summary, lambda directory: directory.person(named[0]) == person)

    return _make(services, propose, **options)


def unlink(services: Services, identity: str, **options: Unpack[ChangeOptions]) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        found = lookup.person(identity)
        if not (others := sorted(lookup.directory.person(found) - {found})):
            raise NotFoundError(f"{found} is not linked to anyone")
        if ":" not in identity:  # a name belongs to the person, and does not say which identity is meant
            raise InvalidInputError(f"name one identity of {identity}: {_listing([found, *others])}")
        summary = f"{found} is no longer linked with {_listing(others)}."
        return _Proposal(events.Unlink(identity=found), summary, lambda directory: len(directory.person(found)) == 1)

    return _make(services, propose, **options)


def add_to_team(
    services: Services, team: str, people: Collection[str], **options: Unpack[ChangeOptions]
) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        lookup.check_kind("team", team)
        named, members = sorted(set(map(lookup.person, people))), lookup.directory.teams.get(team, frozenset())
        if not (joining := [person for person in named if person not in members]):
            raise InvalidInputError(f"{team} already has {_listing(named)}")
        how = "also has" if lookup.knows("team", team) else "is a new team of"
        return _new_members(team, members.union(joining), f"{team} {how} {_listing(joining)}.")

    return _make(services, propose, **options)


def remove_from_team(
    services: Services, team: str, people: Collection[str], **options: Unpack[ChangeOptions]
) -> AccessChange:
    def propose(lookup: Lookup) -> _Proposal:
        members, leaving = lookup.directory.teams.get(lookup.team(team), frozenset()), set[str]()
        for person in map(lookup.person, people):
            # Any one of a person's identities keeps them in the team, so all of them leave.
            if not (listed := members & lookup.directory.person(person)):
                raise NotFoundError(f"{person} is not in {team}{_but('it has', members)}")
            leaving |= listed
        return _new_members(team, members - leaving, f"{team} no longer has {_listing(sorted(leaving))}.")

    return _make(services, propose, **options)


def _make(
    services: Services,
    propose: Callable[[Lookup], _Proposal],
    *,
    allow_unknown: bool = False,
    dry_run: bool = False,
    expect: str | None = None,
    limit: int = FLOWS_LISTED,
    offset: int = 0,
    actor: str = LIBRARY,
) -> AccessChange:
    services.save_decisions()  # they show who has asked in a channel without being listed there
    with services.database.write(roll_back=dry_run) as connection:
        # A copy, since the shared checker must never follow a transaction that may be rolled back.
        checker = services.checker.copy(connection, state.read(connection).audience)
        with checker.directory(connection, 0) as after:
            proposal = propose(Lookup(connection, after, allow_unknown=allow_unknown))
            before = after.copy()
        intake.take(connection, [proposal.event], actor)
        with checker.directory(connection, state.read(connection).audience):
            for key in after.rooms_by_key.keys() - before.rooms_by_key.keys():
                before.add_room(key, after.rooms_by_key[key].address)
        if not proposal.holds(after):
            raise InvalidInputError(
                "nothing changed, because an event that is dated in the future outranks this change; "
                "import the change as an event with a later `at`"
            )
        if isinstance(event := proposal.event, events.Team):  # the intake logs no lists, which platforms send all day
            old, new = before.teams.get(event.team, frozenset()), after.teams[event.team]
            moved = {"added": sorted(new - old), "removed": sorted(old - new)}
            audit.record(connection, actor, "team", team=event.team, **{key: ids for key, ids in moved.items() if ids})
        comparison = _Comparison(proposal, before, after, dry_run, slice(offset, offset + limit))
        if expect is not None:
            if (result := comparison.result(connection)).fingerprint != expect:
                raise StaleError("nothing changed, because the effect is no longer as previewed; preview it again")
            return result
    with services.database.read() as connection:  # a large comparison should not hold up other writers
        return comparison.result(connection)


class _Comparison(NamedTuple):
    proposal: _Proposal
    before: Directory
    after: Directory
    dry_run: bool
    page: slice

    def result(self, connection: Connection) -> AccessChange:
        (event, summary, _), rooms = self.proposal, self.after.rooms_by_key
        found = changed_flows(connection, self.before, self.after, event)
        # In the order of the ids, so that pages do not shift while people chat.
        flows = sorted(
            (flow for flow in found if not flow.is_of_replies_only),
            key=lambda flow: (rooms[flow.destination].address, rooms[flow.source].address),
        )
        # A new channel's key is not the same in a dry run, so the fingerprint has addresses.
        effect = [(rooms[flow.source].address, rooms[flow.destination].address, *flow[2:]) for flow in flows]
        volumes = activity.of_channels(connection, {flow.source for flow in flows[self.page]})
        opened = sum(flow.after.since < flow.before.since for flow in flows)
        return AccessChange(
            dry_run=self.dry_run,
            summary=summary,
            fingerprint=hashlib.sha256(repr((event.model_dump_json(), summary, effect)).encode()).hexdigest()[:16],
            opened=opened,
            closed=len(flows) - opened,
            replies_only=len(found) - len(flows),
            flows=[self._record(flow, volumes[flow.source].messages) for flow in flows[self.page]],
        )

    def _record(self, flow: ChangedFlow, messages: int) -> FlowChange:
        destination, since = self.after.rooms_by_key[flow.destination], flow.after.since
        extent: Literal["all", "part", "none"]
        extent = "all" if since == clock.BEGINNING else "none" if since == clock.END else "part"
        return FlowChange(
            source=self.after.rooms_by_key[flow.source].address,
            destination=destination.address,
            opens=since < flow.before.since,
            extent=extent,
            since=clock.to_datetime(since) if extent == "part" else None,
            speakers=[speaker for speaker in flow.speakers if speaker != UNLISTED],
            unlisted_speakers=UNLISTED in flow.speakers,
            messages=messages,
            readers=destination.readers,
            team=destination.team,
            members=len(destination.joined),
        )


def _receiver(lookup: Lookup, target: str | None, team: str | None, person: str | None) -> Receiver:
    if [target, team, person].count(None) != 2:
        raise InvalidInputError("name exactly one channel, team or person to share with")
    if target is None:
        return Receiver("person", lookup.person(person or "")) if team is None else Receiver("team", lookup.team(team))
    room = lookup.directory.rooms.get(address := lookup.channel(target))
    return Receiver("target", room.with_former_ids[-1].address if room else address)


def _is_shared(directory: Directory, channel: str, receiver: Receiver) -> bool:
    return channel in directory.rooms and receiver in directory.rooms[channel].shared_with


def _is_trusted(directory: Directory, event: events.Trust) -> bool:
    return event.channel in directory.rooms and event.team in directory.rooms[event.channel].trusted_by


def _new_members(team: str, members: frozenset[str], summary: str) -> _Proposal:
    event = checked(events.Team, team=team, members=sorted(members))
    return _Proposal(event, summary, lambda directory: directory.teams[team] == members)


def _but(introduction: str, others: Collection[str]) -> str:
    return f"; {introduction} {_listing(sorted(others))}" if others else ""


def _listing(ids: Sequence[str], most: int = _MOST_NAMED) -> str:
    *first, last = ids if len(ids) <= most else [*ids[:most], f"{len(ids) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
