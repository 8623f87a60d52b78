"""Writes everything, one channel or one person to an event file."""

import gzip
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel

from memroute import clock, events
from memroute.api.access import find_channel, find_person
from memroute.api.erasure import has_had_nobody_else, log_of
from memroute.api.retention import held_records
from memroute.audience.directory import LINKS, Directory, Room
from memroute.audience.rule import reads_since
from memroute.audience.visibility import AccessChecker
from memroute.clock import BEGINNING, END, to_datetime
from memroute.coldstore import ColdStore
from memroute.errors import InvalidInputError, NotFoundError, StorageError, as_storage_error
from memroute.events import EVENT, Event
from memroute.facts.statements import claim_of, id_of
from memroute.files import atomic_file
from memroute.ingest import names
from memroute.models import Exported, Progress
from memroute.originals import read_texts
from memroute.services import LIBRARY, Services, audit_copy, no_progress
from memroute.store import (
    Connection,
    blocks,
    changes,
    export_queries,
    holds,
    keypoints,
    messages,
    notices,
    provenance,
    rulings,
    state,
    statements,
)
from memroute.store.batches import in_batches
from memroute.store.changes import ChangeRow
from memroute.store.export_queries import ExportSelection
from memroute.store.messages import Revision
from memroute.text.parts import unpack
from memroute.text.people import aliases_of
from memroute.text.tokens import Trait
from memroute.transfer.formats import records
from memroute.transfer.formats.base import fingerprint
from memroute.transfer.formats.records import Chat

_PAGE_MESSAGES, _PAGE_BYTES = 2000, 8 << 20
_PAGE_BLOCKS = 50
_GZIP_LEVEL = 6
_MESSAGES_A_STEP = 500
_Output = BinaryIO | gzip.GzipFile


@dataclass
class ExportScope:
    """What an export covers: its messages, channels and person, and the audience events that go with them."""

    selection: ExportSelection
    rooms: set[str] | None = None  # the addresses of the whole channels; None for all
    person: frozenset[str] = frozenset()
    audience_events: list[Event | Chat] = field(default_factory=list)

    @property
    def is_everything(self) -> bool:
        return self.rooms is None

    def has_room(self, address: str) -> bool:
        return self.rooms is None or address in self.rooms


def _dated(log: list[ChangeRow]) -> list[Event | Chat]:
    """The changes as events with their times, oldest first.

    Topic moves are left out, since the blocks show their result.
    """
    return [
        change.event.model_copy(update={"at": to_datetime(change.at)})
        for change in sorted(log, key=lambda change: (change.at, change.key))
        if not isinstance(change.event, events.Regroup)
    ]


def everything(connection: Connection) -> ExportScope:
    return ExportScope(ExportSelection(None), audience_events=_dated(changes.after(connection, 0)))


def _whole_rooms(connection: Connection, directory: Directory, rooms: list[Room]) -> ExportScope:
    log = log_of(connection, rooms)
    targets = {change.event.target for change in log if isinstance(change.event, events.Share)}
    # A share may have been withdrawn under its target's later id.
    moved = {each for target in targets if target for each in directory.rooms[target].with_former_ids} - set(rooms)
    log += [change for change in log_of(connection, moved) if isinstance(change.event, events.Migrate)]
    for team in {room.team for room in rooms if room.team}:
        log += changes.about(connection, f"team {team}")[-1:]
    return ExportScope(
        ExportSelection({room.key for room in rooms}), {room.address for room in rooms}, audience_events=_dated(log)
    )


def one_channel(connection: Connection, directory: Directory, address: str) -> ExportScope:
    return _whole_rooms(connection, directory, directory.rooms[address].with_former_ids)


def one_person(connection: Connection, directory: Directory, identity: str) -> ExportScope:
    person = directory.person(identity)
    spoke_in = {directory.rooms_by_key[key] for key in export_queries.channels_of(connection, person)}
    listed_in = {room for room in directory.rooms.values() if not person.isdisjoint(room.joined)}
    own = [room for room in listed_in if room.readers == "members" and has_had_nobody_else(connection, room, person)]
    scope = _whole_rooms(connection, directory, own)
    scope.selection, scope.person = scope.selection._replace(authors=person), person
    if len(person) > 1:
        links = [c for c in changes.about(connection, LINKS) if person & set(getattr(c.event, "identities", ()))]
        scope.audience_events.append(events.Link(identities=tuple(sorted(person)), at=to_datetime(links[-1].at)))
    for each in sorted(person):
        scope.audience_events += _dated(changes.about(connection, names.subject_of(each))[-1:])
    for room in sorted(spoke_in - set(own), key=lambda room: room.key):
        scope.audience_events += _their_place_in(room, person, directory)
    return scope


def _their_place_in(room: Room, person: frozenset[str], directory: Directory) -> Iterator[Event | Chat]:
    """Events that describe a person's access to a shared channel.

    One placeholder stands for all its other readers, so that it never looks like a private chat.
    """
    since = BEGINNING if room.present.team in directory.teams_of(person) else reads_since(room, person)
    identity = min(person & room.joined.keys() or person)
    others = f"withheld:{fingerprint(room.address)}"
    yield Chat(
        channel=room.address,
        name=room.name if since != END else None,
        readers="members",
        members=(identity, others) if since == BEGINNING else (others,),
    )
    if BEGINNING < since < END:
        yield events.Membership(type="join", channel=room.address, person=identity, at=to_datetime(since))
    elif since == END:
        absences = [at for each, at in room.left.items() if each in person]
        if room.readers != "open" and room.declared_at is not None:
            absences.append(room.declared_at)
        if absences:
            yield events.Membership(type="leave", channel=room.address, person=identity, at=to_datetime(max(absences)))


def _pages(sized: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    page, size = list[int](), 0
    for key, its_size in sized:
        page.append(key)
        size += its_size
        if len(page) >= _PAGE_MESSAGES or size >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page


@dataclass
class ExportSnapshot:
    """Reads an export's records from one snapshot of the store."""

    connection: Connection
    cold: ColdStore
    directory: Directory
    scope: ExportScope
    at: int

    def contents(self) -> Iterator[BaseModel]:
        """Every record in order.

        Audiences, deletions and rulings come before the messages, so that an import which stops halfway never shows too
        much.
        """
        yield from self.scope.audience_events
        for channel, id in export_queries.tombstones(self.connection, self.scope.selection):
            yield events.Delete(channel=self._address(channel), id=id)
        yield from self._rulings()
        for page in _pages(export_queries.in_order(self.connection, self.scope.selection)):
            yield from self._messages(page)
        yield from self._unapplied()
        yield from self._reactions()
        for replies in in_batches(export_queries.replies(self.connection, self.scope.selection), _PAGE_BLOCKS):
            yield from self._sources(replies)
        yield from self._names()
        for keys in in_batches(export_queries.inferred_keys(self.connection, self.scope.selection), _PAGE_BLOCKS):
            yield from self._inferences(keys)
        for keys in in_batches(export_queries.statement_keys(self.connection, self.scope.selection), _PAGE_MESSAGES):
            yield from self._fact_links(keys)
        for keys in in_batches(export_queries.block_keys(self.connection, self.scope.selection), _PAGE_BLOCKS):
            yield from self._blocks(keys)
        # After the messages, or subscribers would be told of the whole history as news.
        for subscription in map(events.Subscription.model_validate_json, notices.subscription_events(self.connection)):
            if self.scope.has_room(subscription.channel):
                yield subscription
        # Cutoffs come last, since one from an older format may stand for both a Telegram DM and its person.
        for subject, at in export_queries.all_cutoffs(self.connection):
            if self.scope.has_room(subject.removeprefix("#")) or subject in self.scope.person:
                yield records.Cutoff(subject=subject, at=to_datetime(at))
        if self.scope.is_everything:  # a person's export must not tell them of a hold
            yield from self._holds_and_retention()

    def _holds_and_retention(self) -> Iterator[BaseModel]:
        """Retention comes last, so that an import which stops halfway erases nothing that is under a hold."""
        for hold in holds.list_all(self.connection):
            yield records.LegalHold.model_validate(hold._asdict() | {"at": to_datetime(hold.at)})
        for rows in in_batches(holds.kept(self.connection), _PAGE_BLOCKS):
            yield from (records.Held(**each.model_dump()) for each in held_records(self.connection, self.cold, rows))
        for channel, days in holds.periods(self.connection).items():
            yield records.Retention(channel=channel or None, days=days)

    def _address(self, channel: int) -> str:
        return self.directory.rooms_by_key[channel].address

    def _rulings(self) -> Iterator[events.Ruling]:
        for ruling in map(events.Ruling.model_validate_json, rulings.events(self.connection)):
            if self.scope.is_everything:
                yield ruling
            elif self._was_made_inside(ruling) and self._has_facts(ruling):
                is_others = bool(self.scope.person) and ruling.author not in self.scope.person
                yield ruling.model_copy(update={"reason": ""}) if is_others else ruling

    def _was_made_inside(self, ruling: events.Ruling) -> bool:
        return ruling.within is None or self.scope.has_room(ruling.within) or ruling.author in self.scope.person

    def _has_facts(self, ruling: events.Ruling) -> bool:
        named = [int(fact, 16) for fact in (ruling.fact, ruling.other) if fact]
        found = statements.by_key(self.connection, named)
        return len(found) == len(named) and all(self.scope.selection.has(s.channel, s.author) for s in found)

    def _messages(self, keys: list[int]) -> Iterator[events.Message | events.Edit]:
        connection = self.connection
        said = sorted(messages.by_key(connection, keys), key=messages.chronological)
        texts, markers = read_texts(connection, self.cold, said), export_queries.markers(connection, keys)
        given, ids = statements.given_by(connection, keys), defaultdict(list)
        for message in said:
            ids[message.channel].append(message.id)
        edited = {channel: messages.revisions_of(connection, channel, its_ids) for channel, its_ids in ids.items()}
        for m in said:
            versions = edited[m.channel].get(m.id, [])
            if versions and not (self.scope.is_everything or m.author in self.scope.person):
                # What someone took back by editing is for operators and auditors only.
                versions = [versions[-1]._replace(text=texts[m.key].encode(), markup=m.markup)]
            first = (
                unpack(versions[0].text.decode(), versions[0].markup) if versions else unpack(texts[m.key], m.markup)
            )
            yield events.Message(
                channel=self._address(m.channel),
                id=m.id,
                author=m.author,
                name=m.name or None,
                **first._asdict(),
                url=m.url,
                expires_at=to_datetime(m.expires_at) if m.expires_at else None,
                at=to_datetime(m.at),
                role="assistant" if m.assistant else "user",
                reply_to=markers[m.key].reply_to,
                thread=markers[m.key].thread,
                forwarded=bool(m.traits & Trait.FORWARDED.value),
                fact=events.Stated.model_validate_json(given[m.key]) if m.key in given else None,
            )
            yield from (self._edit(m.channel, version) for version in versions if not version.original)

    def _edit(self, channel: int, version: Revision) -> events.Edit:
        content = unpack(version.text.decode(), version.markup)
        return events.Edit(
            channel=self._address(channel), id=version.id, at=to_datetime(version.at), **content._asdict()
        )

    def _reactions(self) -> Iterator[events.Reaction]:
        for channel, id, emoji, author, at, total in export_queries.reactions_in(self.connection, self.scope.selection):
            who = {"author": author, "removed": not total} if author else {"count": total}
            yield events.Reaction(channel=self._address(channel), id=id, emoji=emoji, at=to_datetime(at), **who)

    def _unapplied(self) -> Iterator[events.Event]:
        """Events that were acknowledged but have not been applied yet."""
        for channel, id, at, text, markup in export_queries.early_edits(self.connection, self.scope.selection):
            yield self._edit(channel, Revision(id, at, False, b"", text, markup))
        for at, event in export_queries.unapplied(self.connection, self.scope.selection):
            yield EVENT.validate_json(event).model_copy(update={"at": to_datetime(at)})

    def _sources(self, replies: list[int]) -> Iterator[records.Sources]:
        drawn = provenance.sources(self.connection, provenance.Kind.REPLY, replies)
        known = {m.key: m for m in messages.by_key(self.connection, {*replies}.union(*drawn.values()))}
        for key, sources in drawn.items():
            reply, drew_on = known[key], defaultdict(list)
            held = [
                known[s] for s in sources if s in known and self.scope.selection.has(known[s].channel, known[s].author)
            ]
            for source in sorted(held, key=lambda m: (self._address(m.channel), m.id)):
                drew_on[self._address(source.channel)].append(source.id)
            complete = reply.traced and len(held) == len(sources)
            if complete or held:
                yield records.Sources(
                    channel=self._address(reply.channel), id=reply.id, drew_on=drew_on, complete=complete
                )

    def _names(self) -> Iterator[records.Names]:
        given = export_queries.given_names(self.connection, self.scope.selection)
        for (channel, person, name), rows in groupby(given, lambda row: (row.channel, row.target, row.label)):
            if aliases := tuple(row.alias for row in rows if row.alias not in aliases_of(name)):
                yield records.Names(channel=self._address(channel), person=person, name=name, aliases=aliases)

    def _inferences(self, keys: list[int]) -> Iterator[records.Inference]:
        """Facts that an LLM found.

        One that cites a message outside the export is left out, since it may repeat its words.
        """
        drawn = provenance.sources(self.connection, provenance.Kind.STATEMENT, keys)
        cited = messages.by_key(self.connection, set[int]().union(*drawn.values()))
        ids = {m.key: m.id for m in cited if self.scope.selection.has(m.channel, m.author)}
        for found in sorted(statements.by_key(self.connection, keys), key=lambda each: (each.order, each.key)):
            if ids.keys() >= set(drawn[found.key]):
                claim = claim_of(found)
                yield records.Inference(
                    channel=self._address(found.channel),
                    id=ids[found.message],
                    at=to_datetime(self.at),
                    drew_on=sorted(ids[key] for key in drawn[found.key] if key != found.message),
                    quote=found.quote.decode(),
                    subject=claim.subject,
                    attribute=claim.attribute,
                    value=claim.value,
                    held_from=to_datetime(claim.held_from),
                    change=claim.changes,
                    ends=claim.ends,
                    unnamed=not (claim.subject or claim.about_speaker),
                    fact=id_of(found.key) if found.origin == statements.StatementOrigin.KEPT else None,
                    many=claim.many,
                    lasting=claim.lasting,
                    relation=claim.relation,
                )

    def _fact_links(self, keys: list[int]) -> Iterator[records.FactLinks]:
        links, earlier = statements.links_of(self.connection, keys), defaultdict[int, dict[str, str]](dict)
        found = statements.by_key(self.connection, {*keys, *(link.old for link in links)})
        held = {each.key: each for each in found if self.scope.selection.has(each.channel, each.author)}
        for old, new in sorted(links):
            if old in held:
                earlier[new][id_of(old)] = "replaces"
        for key in keys:
            # Use counts reveal activity in other channels, so only a full export has them.
            is_used = held[key].uses and self.scope.is_everything
            use = {"uses": held[key].uses, "used_at": to_datetime(held[key].used_at)} if is_used else {}
            yield records.FactLinks.model_validate({"fact": id_of(key), "earlier": earlier[key], **use})

    def _blocks(self, keys: list[int]) -> Iterator[records.BlockExport]:
        connection, members, points = self.connection, defaultdict(list), defaultdict(list)
        said = sorted(messages.in_blocks(connection, keys), key=messages.chronological)
        ids = export_queries.ids_of(connection, {key for m in said for key in (m.key, m.topic, m.previous)})
        for m in said:
            members[m.block].append(records.Placed(id=m.id, topic=ids[m.topic], follows=ids.get(m.previous)))
        mixed = {m.key for m in said if m.traits & Trait.MIXED.value}
        for p in keypoints.in_blocks(connection, keys):
            cited = [ids[source] for source in p.sources]
            points[p.block].append(
                records.KeyPointExport(
                    message=ids[p.message],
                    sources=cited,
                    kind=p.kind,
                    text=p.text,
                    corrected=p.corrected,
                    origin=p.origin if p.message in mixed else None,
                )
            )
        found = export_queries.facts_found_in(connection, keys)
        for key, block in sorted(blocks.by_key(connection, keys).items()):
            yield records.BlockExport(
                channel=self._address(block.channel),
                at=to_datetime(self.at),
                messages=members[key],
                generator=block.generator,
                keypoints=points[key],
                inferences=found.get(key),
            )


def export(
    services: Services,
    path: Path | str,
    *,
    channel: str | None = None,
    person: str | None = None,
    progress: Progress = no_progress,
    actor: str = LIBRARY,
) -> Exported:
    """Write a snapshot of the memory, hot and cold, to a new file.

    Chat goes on meanwhile; compaction and the clearing of erased data wait.
    """
    path = Path(path).expanduser()
    if channel is not None and person is not None:
        raise InvalidInputError("name a channel or a person, not both")
    if path.exists():
        raise InvalidInputError(f"{path} exists already; name a new file, since an export never overwrites")
    channel = None if channel is None else find_channel(services, channel)
    person = None if person is None else find_person(services, person)
    with suppress(StorageError):  # a full disk must not stop an export; `audit_copy` reports it
        services.save_decisions()
    with as_storage_error(f"the export cannot be written to {path}"), atomic_file(path) as file:
        with gzip.GzipFile(path.name, "wb", _GZIP_LEVEL, file) if path.suffix == ".gz" else nullcontext(file) as out:
            written = _write_snapshot(services, out, channel, person, progress)
        # Logged before the file appears, so that a crash leaves no export which the log does not know of.
        subject = {name: value for name, value in (("channel", channel), ("person", person)) if value}
        audit_copy(services, actor, "export", **subject, messages=written["message"])
    return Exported(path=str(path), bytes=path.stat().st_size, messages=written["message"], records=written)


def _write_snapshot(
    services: Services, file: _Output, channel: str | None, person: str | None, progress: Progress
) -> Counter[str]:
    with services.segments.lock, services.database.read() as connection:
        at = clock.now()
        # The shared directory moves on while this reads, and context calls wait for whoever holds it.
        with AccessChecker().directory(connection, state.read(connection).audience) as directory:
            scope = _scope_of(connection, directory, channel, person)
            start = records.Start(
                version=records.VERSION,
                at=clock.to_datetime(at),
                timezone=str(services.settings.timezone),
                channel=channel,
                person=person,
            )
            content = chain(
                [start], ExportSnapshot(connection, services.cold, directory, scope, at).contents(), [records.End()]
            )
            return _write(services, file, content, export_queries.count(connection, scope.selection), progress)


def _scope_of(connection: Connection, directory: Directory, channel: str | None, person: str | None) -> ExportScope:
    if channel:
        return one_channel(connection, directory, channel)
    if not person:
        return everything(connection)
    scope = one_person(connection, directory, person)
    if not scope.audience_events:
        raise NotFoundError(f"the memory holds nothing of {person}")
    return scope


def _write(
    services: Services, file: _Output, content: Iterable[BaseModel], total: int, progress: Progress
) -> Counter[str]:
    written = Counter[str]()
    for record in content:
        file.write(record.model_dump_json(exclude_none=True).encode() + b"\n")
        written[vars(record)["type"]] += 1
        if isinstance(record, events.Message) and not written["message"] % _MESSAGES_A_STEP:
            services.priorities.answering.wait_if_busy()
            progress(written["message"], total)
    return written
