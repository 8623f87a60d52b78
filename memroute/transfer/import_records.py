"""Imports the records of an export that are not events. Importing a record twice changes nothing."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice

import orjson

from memroute import clock, events
from memroute.errors import StorageError
from memroute.facts import earlier_formats, recording
from memroute.facts.claims import FoundClaim
from memroute.facts.llm_reader import InferredValue, inferred_claim
from memroute.facts.statements import draft, utterance_of
from memroute.ingest import edits, erase
from memroute.originals import prose_in, read_texts
from memroute.services import Services
from memroute.store import (
    Connection,
    audit,
    blocks,
    changes,
    channels,
    erasures,
    export_queries,
    extractions,
    holds,
    keypoints,
    messages,
    names,
    provenance,
    statements,
)
from memroute.store.blocks import Block
from memroute.store.extractions import Job
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.store.names import Name
from memroute.store.provenance import UNKNOWN
from memroute.store.statements import Replacement
from memroute.text.parts import Attribution
from memroute.text.people import alias_of
from memroute.text.tokens import Trait
from memroute.transfer.formats import records

_MESSAGES_TRIED = 20

_Safeguard = records.LegalHold | records.Held | records.Retention
DeferredRecord = (
    records.Cutoff
    | records.Names
    | records.Sources
    | records.Inference
    | records.FactLinks
    | records.BlockExport
    | _Safeguard
)


def apply_records(services: Services, batch: Sequence[DeferredRecord], first_new: int, actor: str) -> None:
    """Apply a batch of records.

    Their messages must be applied already; those from this import have keys from `first_new` on.
    """
    raw, compacted = list[int](), list[records.BlockExport]()
    with services.write() as connection:
        for record in (record for record in batch if not isinstance(record, records.FactLinks)):
            if isinstance(record, records.Cutoff):
                _cut_off(connection, record, actor)
            elif isinstance(record, _Safeguard):
                _add_hold_or_retention(connection, record, actor)
            elif not (channel := channels.keys_of(connection, [record.channel]).get(record.channel)):
                continue
            elif isinstance(record, records.Names):
                _add_names(connection, channel, record)
            elif isinstance(record, records.Sources):
                _add_reply_sources(connection, channel, record, actor)
            elif isinstance(record, records.Inference):
                _add_inference(connection, channel, record)
            else:
                if home := _restore_block(connection, channel, record):
                    _note_reading(services, connection, home, record.inferences)
                if record.generator:
                    compacted.append(record)
                    raw += [home] if home else []
        _restore_fact_links(
            connection, [record for record in batch if isinstance(record, records.FactLinks)], first_new
        )
        to_compact = list(blocks.by_key(connection, raw).values())
    # The key points are about to be replaced by the file's, so no LLM is asked for any.
    if to_compact and (failures := replace(services.compactor, llm=None).compact(to_compact, actor).failures):
        raise StorageError(f"a block could not be compacted again ({min(failures.values())}); repeat the import")
    if compacted:
        with services.write() as connection:
            for record in compacted:
                _restore_points(services, connection, record, set(raw))


def _cut_off(connection: Connection, record: records.Cutoff, actor: str) -> None:
    """Store an erase-before time. It only refuses messages from now on; the file's `delete` events do the erasing."""
    at = clock.to_micros(record.at)
    if at > erasures.cutoffs_of(connection, [record.subject]).get(record.subject, clock.BEGINNING):
        erasures.cut_off(connection, [record.subject], at)
        audit.record(connection, actor, "cut-off", subject=record.subject)


def _add_hold_or_retention(connection: Connection, record: _Safeguard, actor: str) -> None:
    if isinstance(record, records.Retention):
        holds.set_period(connection, record.channel or holds.WHOLE_MEMORY, record.days)
        audit.record(connection, actor, "set-retention", channel=record.channel, days=record.days)
    elif isinstance(record, records.LegalHold):
        identities = sorted({record.subject, *record.identities}) if record.kind == "person" else []
        hold = holds.HoldRow(record.kind, record.subject, identities, clock.to_micros(record.at), record.reason)
        if not erasures.was_released_since(connection, hold.id, hold.at) and holds.add(connection, hold):
            audit.record(connection, actor, "hold", kind=hold.kind, subject=hold.subject)
    # Keep a held message only while its hold is in force, or a second import would undo a release.
    elif standing := sorted({hold.id for hold in holds.list_all(connection)}.intersection(record.holds)):
        versions = [{"at": clock.to_micros(each.at), "text": each.text} for each in record.versions]
        details = orjson.dumps(record.model_dump(include={"name", "role", "url"}) | {"versions": versions})
        channel = channels.register(connection, [record.channel])[record.channel]
        at, deleted_at = clock.to_micros(record.at), clock.to_micros(record.deleted_at)
        text = None if record.text is None else record.text.encode()
        row = holds.HeldRow(channel, record.id, record.author, at, deleted_at, standing, details, text)
        holds.keep(connection, [row], is_new=False)


def _restore_fact_links(connection: Connection, batch: Sequence[records.FactLinks], first_new: int) -> None:
    by_key = {int(record.fact, 16): record for record in batch}
    judged = ((old, key) for key, record in by_key.items() for old, how in record.earlier.items() if how == "replaces")
    statements.link(connection, [Replacement(int(old, 16), key) for old, key in judged])
    brought = {each.key: each for each in statements.by_key(connection, by_key) if each.message >= first_new}
    used = (
        brought[key]._replace(uses=record.uses, used_at=clock.to_micros(record.used_at))
        for key, record in by_key.items()
        if key in brought and record.uses and record.used_at
    )
    statements.keep_uses(connection, used)


def _add_names(connection: Connection, channel: int, record: records.Names) -> None:
    """Add a person's aliases under their display name, so that they are removed along with it."""
    if names.has_used_name(connection, channel, record.person, record.name):
        aliases = filter(None, map(alias_of, record.aliases))
        names.add(connection, (Name(alias, record.person, channel, "person", record.name) for alias in aliases))


def _add_reply_sources(connection: Connection, channel: int, record: records.Sources, actor: str) -> None:
    reply = messages.by_id(connection, channel, [record.id]).get(record.id)
    if reply is None or not (reply.assistant or statements.given_by(connection, [reply.key])):
        return
    sources = list[StoredMessage]()
    for address, key in channels.keys_of(connection, record.drew_on).items():
        found = messages.by_id(connection, key, record.drew_on[address])
        if messages.taken_ids(connection, key, record.drew_on[address]) - found.keys():
            # One of its sources has been erased here, though not where it was exported.
            erase.erase_messages(connection, channel, record.channel, [record.id], actor)
            return
        sources += found.values()
    is_complete = record.complete and len(sources) == sum(map(len, record.drew_on.values()))
    # A part of an export may lack sources that are known here.
    keys = [source.key for source in sources] + [UNKNOWN] * (not is_complete and not reply.traced)
    provenance.add(connection, provenance.Kind.REPLY, ((reply.key, key) for key in keys))
    messages.change(connection, [{"message": reply.key, "traced": True}])


def _add_inference(connection: Connection, channel: int, record: records.Inference) -> None:
    """Store a fact that an LLM found, unless a message that it cites is gone here or was edited after the export."""
    ids = dict.fromkeys([record.id, *record.drew_on])
    found = messages.by_id(connection, channel, ids)
    if len(found) == len(ids) and not _edited_after(connection, channel, ids, record.at):
        subject, held_from = None if record.unnamed else record.subject, clock.to_micros(record.held_from)
        value = InferredValue.model_construct(**record.model_dump())
        claim = replace(inferred_claim(value, subject, record.attribute, held_from), explicit=not record.fact)
        finding = FoundClaim(claim, record.quote, [utterance_of(found[id], "") for id in ids])
        inferred = draft(
            record.channel, finding, statements.StatementOrigin.KEPT if record.fact else statements.StatementOrigin.LLM
        )
        if record.fact:
            inferred = inferred._replace(statement=inferred.statement._replace(key=int(record.fact, 16)))
        recording.add(connection, [inferred], None)


def recover_ruled_facts(services: Services, made: Sequence[events.Ruling]) -> int:
    """Find the facts that an older export's rulings name, under their old ids. Returns how many were not found."""
    lost = 0
    for ruling in made:
        with services.write() as connection:
            key = int(ruling.fact, 16)
            channel = channels.keys_of(connection, [ruling.channel])[ruling.channel]
            said = list(messages.by_id(connection, channel, [ruling.id]).values())
            is_found = _recover(services, connection, said, key)
            if is_found and ruling.other:  # a ruling does not name the second fact's message
                [first] = statements.by_key(connection, [key])
                near = islice(statements.about(connection, first.subject), _MESSAGES_TRIED)
                said = messages.by_key(connection, {statement.message for statement in near})
                is_found = _recover(services, connection, said, int(ruling.other, 16))
            lost += bool(said) and not is_found
    return lost


def _recover(services: Services, connection: Connection, candidates: Sequence[StoredMessage], key: int) -> bool:
    if statements.by_key(connection, [key]):
        return True
    texts = read_texts(connection, services.cold, candidates)
    addresses = channels.addresses_of(connection, {message.channel for message in candidates})
    return any(
        earlier_formats.recover(connection, addresses[m.channel], utterance_of(m, prose_in(m, texts[m.key])), key)
        for m in candidates
    )


def _note_reading(services: Services, connection: Connection, block: int, inferences: int | None) -> None:
    """Mark the block as already read for facts, so that no LLM call is repeated. If it was never read, queue it."""
    if (services.fact_reader or inferences is not None) and not export_queries.facts_found_in(connection, [block]):
        extractions.accept(connection, [block], now := clock.now())
        if inferences is not None:
            extractions.replace(connection, Job(block, "accepted", now), Job(block, "completed", None, 1, inferences))


def _edited_after(connection: Connection, channel: int, ids: Collection[str], moment: datetime) -> set[str]:
    edited = messages.revisions_of(connection, channel, ids)
    return {id for id, versions in edited.items() if versions[-1].at > clock.to_micros(moment)}


def _restore_block(connection: Connection, channel: int, record: records.BlockExport) -> int | None:
    """Put the messages in one block, with the file's topics, and return it. None where they are left as they are."""
    named = {id for each in record.messages for id in (each.id, each.topic, each.follows) if id}
    found, keys = messages.by_id(connection, channel, named), export_queries.keys_of(connection, channel, named)
    members = [(found[each.id], each) for each in record.messages if each.id in found]
    homes = blocks.by_key(connection, {message.block for message, _ in members})
    moves = changes.about(connection, f"topics {record.channel}")
    if not members or any(home.segment for home in homes.values()):
        return None
    if moves and moves[-1].at > clock.to_micros(record.at):  # an operator has moved topics here since the export
        return None
    topics = {m.key: keys.get(each.topic, m.topic) for m, each in members}
    home, topic = next(iter(homes.values())), topics[members[0][0].key]
    if len(homes) > 1 or home.messages != len(members):
        key, number = blocks.next_key_and_number(connection, channel)
        blocks.add(connection, [home := Block(key, channel, number, topic)])
    wanted = [(m, topics[m.key], keys.get(each.follows or "", 0)) for m, each in members]
    if rows := [
        {"message": m.key, "block": home.key, "topic": its_topic, "previous": previous}
        for m, its_topic, previous in wanted
        if (m.block, m.topic, m.previous) != (home.key, its_topic, previous)
    ]:
        messages.change(connection, rows)
        blocks.change(connection, [{"block": home.key, "topic": topic}])
        blocks.refresh(connection, {home.key, *homes})
    return home.key


def _restore_points(services: Services, connection: Connection, record: records.BlockExport, fresh: set[int]) -> None:
    """Restore key points: all of them for a block that this import compacted, and only corrections otherwise."""
    channel = channels.key_of(connection, record.channel)
    found = messages.by_id(connection, channel, [each.id for each in record.messages])
    outdated = _edited_after(connection, channel, found, record.at)
    homes = {key for key, home in blocks.by_key(connection, {m.block for m in found.values()}).items() if home.segment}
    present = keypoints.in_blocks(connection, homes)
    already_corrected = {point.message for point in present if point.corrected}
    corrected = {point.message for point in record.keypoints if point.corrected}
    # An earlier release's key points do not say whose words they hold, so those written just now stay.
    unsure = {p.message for p in record.keypoints if not (p.origin or p.corrected)}
    outdated |= {id for id in unsure - corrected if id in found and found[id].traits & Trait.MIXED.value}
    replaceable = {
        id: m
        for id, m in found.items()
        if m.block in homes
        and m.key not in already_corrected
        and id not in outdated
        and (m.block in fresh or id in corrected)
    }
    replaced = {m.key for m in replaceable.values()}
    keypoints.remove(connection, [point.key for point in present if point.message in replaced])
    new = [
        Point(
            0,
            m.block,
            m.key,
            p.kind,
            p.corrected,
            p.text,
            sorted({m.key, *(found[id].key for id in p.sources)}),
            Attribution(*p.origin or ()),
        )
        for p in record.keypoints
        if (m := replaceable.get(p.message))
        and all(id in found and found[id].block == m.block and id not in outdated for id in p.sources)
    ]
    keypoints.add(connection, new)
    if said := messages.by_key(connection, {point.message for point in new if point.corrected}):
        edits.after_correction(connection, services.recorder, services.cold, said, announce=False)
    blocks.change(connection, ({"block": key, "generator": record.generator} for key in homes & fresh))
