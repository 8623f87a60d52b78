"""One moment of the store as the records of an export, in the order in which an import needs them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from pydantic import BaseModel

from memroute import events
from memroute.audience.directory import Directory
from memroute.clock import to_datetime
from memroute.coldstore import ColdStore
from memroute.events import EVENT
from memroute.extract.message_parts import unpack
from memroute.extract.people import aliases_of
from memroute.extract.tokens import Trait
from memroute.facts.statements import claim_of, id_of
from memroute.importers import records
from memroute.operations.transfer.export_scope import Part
from memroute.originals import read_texts
from memroute.store import (
    Connection,
    blocks,
    exporting,
    keypoints,
    messages,
    notices,
    provenance,
    revisions,
    rulings,
    statements,
)
from memroute.store.batches import in_batches
from memroute.store.revisions import Revision

_PAGE_MESSAGES, _PAGE_BYTES = 2000, 8 << 20
_PAGE_BLOCKS = 50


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
class Snapshot:
    connection: Connection
    cold: ColdStore
    directory: Directory
    part: Part
    at: int

    def contents(self) -> Iterator[BaseModel]:
        """Whatever narrows or retires comes before the messages, so that half an import never shows too much."""
        yield from self.part.decided
        for channel, id in exporting.barred(self.connection, self.part.selection):
            yield events.Delete(channel=self._address(channel), id=id)
        yield from self._rulings()
        for page in _pages(exporting.in_order(self.connection, self.part.selection)):
            yield from self._messages(page)
        yield from self._unapplied()
        yield from self._reactions()
        for replies in in_batches(exporting.replies(self.connection, self.part.selection), _PAGE_BLOCKS):
            yield from self._sources(replies)
        yield from self._names()
        for keys in in_batches(exporting.inferred_keys(self.connection, self.part.selection), _PAGE_BLOCKS):
            yield from self._inferences(keys)
        for keys in in_batches(exporting.statement_keys(self.connection, self.part.selection), _PAGE_MESSAGES):
            yield from self._standings(keys)
        for keys in in_batches(exporting.block_keys(self.connection, self.part.selection), _PAGE_BLOCKS):
            yield from self._blocks(keys)
        # After the messages, or subscribers would be told of the whole history as news.
        for wish in map(events.Subscription.model_validate_json, notices.subscription_events(self.connection)):
            if self.part.has_room(wish.channel):
                yield wish
        # Last, since a Telegram DM has its person's id: the cut-off of either would refuse what is left of the other.
        for subject, at in exporting.all_cutoffs(self.connection):
            if self.part.has_room(subject) or subject in self.part.person:
                yield records.Cutoff(subject=subject, at=to_datetime(at))

    def _address(self, channel: int) -> str:
        return self.directory.rooms_by_key[channel].address

    def _rulings(self) -> Iterator[events.Ruling]:
        for ruling in map(events.Ruling.model_validate_json, rulings.events(self.connection)):
            if self.part.is_everything:
                yield ruling
            elif self._was_made_inside(ruling) and self._has_facts(ruling):
                is_others = bool(self.part.person) and ruling.author not in self.part.person
                yield ruling.model_copy(update={"reason": ""}) if is_others else ruling

    def _was_made_inside(self, ruling: events.Ruling) -> bool:
        return ruling.within is None or self.part.has_room(ruling.within) or ruling.author in self.part.person

    def _has_facts(self, ruling: events.Ruling) -> bool:
        named = [int(fact, 16) for fact in (ruling.fact, ruling.other) if fact]
        found = statements.by_key(self.connection, named)
        return len(found) == len(named) and all(self.part.selection.has(s.channel, s.author) for s in found)

    def _messages(self, keys: list[int]) -> Iterator[events.Message | events.Edit]:
        connection = self.connection
        said = sorted(messages.by_key(connection, keys), key=messages.chronological)
        texts, markers = read_texts(connection, self.cold, said), exporting.markers(connection, keys)
        given, ids = statements.given_by(connection, keys), defaultdict(list)
        for message in said:
            ids[message.channel].append(message.id)
        edited = {channel: revisions.of(connection, channel, its_ids) for channel, its_ids in ids.items()}
        for m in said:
            versions = edited[m.channel].get(m.id, [])
            if versions and not (self.part.is_everything or m.author in self.part.person):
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
        for channel, id, emoji, author, at, total in exporting.reactions_in(self.connection, self.part.selection):
            who = {"author": author, "removed": not total} if author else {"count": total}
            yield events.Reaction(channel=self._address(channel), id=id, emoji=emoji, at=to_datetime(at), **who)

    def _unapplied(self) -> Iterator[events.Event]:
        """These were acknowledged too."""
        for channel, id, at, text, markup in exporting.early_edits(self.connection, self.part.selection):
            yield self._edit(channel, Revision(id, at, False, b"", text, markup))
        for at, event in exporting.unapplied(self.connection, self.part.selection):
            yield EVENT.validate_json(event).model_copy(update={"at": to_datetime(at)})

    def _sources(self, replies: list[int]) -> Iterator[records.Sources]:
        drawn = provenance.sources(self.connection, provenance.Kind.REPLY, replies)
        known = {m.key: m for m in messages.by_key(self.connection, {*replies}.union(*drawn.values()))}
        for key, sources in drawn.items():
            reply, drew_on = known[key], defaultdict(list)
            held = [
                known[s] for s in sources if s in known and self.part.selection.has(known[s].channel, known[s].author)
            ]
            for source in sorted(held, key=lambda m: (self._address(m.channel), m.id)):
                drew_on[self._address(source.channel)].append(source.id)
            complete = reply.traced and len(held) == len(sources)
            if complete or held:
                yield records.Sources(
                    channel=self._address(reply.channel), id=reply.id, drew_on=drew_on, complete=complete
                )

    def _names(self) -> Iterator[records.Names]:
        given = exporting.given_names(self.connection, self.part.selection)
        for (channel, person, name), rows in groupby(given, lambda row: (row.channel, row.target, row.label)):
            if aliases := tuple(row.alias for row in rows if row.alias not in aliases_of(name)):
                yield records.Names(channel=self._address(channel), person=person, name=name, aliases=aliases)

    def _inferences(self, keys: list[int]) -> Iterator[records.Inference]:
        """One that leans on a message outside the part is left out, since it may repeat that message's words."""
        drawn = provenance.sources(self.connection, provenance.Kind.STATEMENT, keys)
        cited = messages.by_key(self.connection, set[int]().union(*drawn.values()))
        ids = {m.key: m.id for m in cited if self.part.selection.has(m.channel, m.author)}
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
                    many=claim.many,
                    lasting=claim.lasting,
                    relation=claim.relation,
                )

    def _standings(self, keys: list[int]) -> Iterator[records.Standing]:
        links, earlier = exporting.links_to(self.connection, keys), defaultdict[int, dict[str, str]](dict)
        found = statements.by_key(self.connection, {*keys, *(link.old for link in links)})
        held = {each.key: each for each in found if self.part.selection.has(each.channel, each.author)}
        for old, new, verdict in sorted(links):
            if old in held:
                earlier[new][id_of(old)] = verdict
        for key in keys:
            # How often it was asked for tells of other channels.
            is_used = held[key].uses and self.part.is_everything
            use = {"uses": held[key].uses, "used_at": to_datetime(held[key].used_at)} if is_used else {}
            yield records.Standing.model_validate({"fact": id_of(key), "earlier": earlier[key], **use})

    def _blocks(self, keys: list[int]) -> Iterator[records.Block]:
        connection, members, points = self.connection, defaultdict(list), defaultdict(list)
        said = sorted(messages.in_blocks(connection, keys), key=messages.chronological)
        ids = exporting.ids_of(connection, {key for m in said for key in (m.key, m.topic, m.previous)})
        for m in said:
            members[m.block].append(records.Placed(id=m.id, topic=ids[m.topic], follows=ids.get(m.previous)))
        mixed = {m.key for m in said if m.traits & Trait.MIXED.value}
        for p in keypoints.in_blocks(connection, keys):
            cited = [ids[source] for source in p.sources]
            points[p.block].append(
                records.KeyPoint(
                    message=ids[p.message],
                    sources=cited,
                    kind=p.kind,
                    text=p.text,
                    corrected=p.corrected,
                    origin=p.origin if p.message in mixed else None,
                )
            )
        found = exporting.facts_found_in(connection, keys)
        for key, block in sorted(blocks.by_key(connection, keys).items()):
            yield records.Block(
                channel=self._address(block.channel),
                at=to_datetime(self.at),
                messages=members[key],
                generator=block.generator,
                keypoints=points[key],
                inferences=found.get(key),
            )
