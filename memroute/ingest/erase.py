"""The first half of an erasure: in one transaction, the data is hidden and its rows are emptied.

The receipt stays unfinished until `api.erasure` has cleared the files too.
"""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement

from memroute import clock
from memroute.events import Event
from memroute.facts import recording
from memroute.facts.rulings import erase_decided_by
from memroute.ingest.holds import keep_held
from memroute.store import (
    Connection,
    Database,
    audit,
    blocks,
    channels,
    decisions,
    erasures,
    holds,
    keypoints,
    messages,
    names,
    provenance,
    reactions,
    rulings,
    state,
    statements,
    stream,
    vectors,
)
from memroute.store.erasures import Erasure
from memroute.store.messages import StoredMessage
from memroute.store.provenance import Kind
from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.secrets import find_secrets
from memroute.text.tokens import Trait

_DISTINCTIVE_RARITY = 0.4


def erase_messages(connection: Connection, channel: int, address: str, ids: Collection[str], actor: str) -> None:
    selection = select(connection, messages.by_id(connection, channel, ids).values())
    count = remove_ids(connection, channel, address, ids, selection)
    open_receipt(connection, "message", [address, *sorted(ids)], count, actor)


def erase_expired(database: Database) -> None:
    """Erase the messages that their platform has deleted by now."""
    with database.read() as connection:
        if not messages.expired(connection, clock.now()):
            return
    with database.write() as connection:
        ids = defaultdict(list)
        for message in messages.expired(connection, clock.now()):
            ids[message.channel].append(message.id)
        for channel, address in channels.addresses_of(connection, ids).items():
            erase_messages(connection, channel, address, ids[channel], "memroute")


def erase_quotes_of_removed(
    connection: Connection, replies: Collection[int], earlier: Iterable[str], text: str
) -> None:
    """After an edit from `earlier` to `text`, erase those of the bot's `replies` that repeat a removed word.

    Later replies that cite an erased reply and repeat such a word are erased too.
    """
    before = "\n".join(earlier)
    removed = {term for term in analyse(before).terms if ":" not in term} - set(analyse(text).terms)
    # A credential is not among a reply's terms.
    lost_secret = any(before[start:end] not in text for start, end, _ in find_secrets(before))
    to_erase, keys = dict[int, StoredMessage](), set(replies)
    while keys:
        layer = {
            m.key: m
            for m in messages.by_key(connection, keys)
            if not removed.isdisjoint(m.terms.split()) or (lost_secret and m.traits & Trait.SECRET.value)
        }
        to_erase |= layer
        keys = provenance.citing(connection, Kind.REPLY, layer) - to_erase.keys()
    for channel, address in channels.addresses_of(connection, {m.channel for m in to_erase.values()}).items():
        here = [message for message in to_erase.values() if message.channel == channel]
        _empty(connection, here, ())
        open_receipt(connection, "message", [address, *sorted(m.id for m in here)], len(here), "memroute")


class Selection(NamedTuple):
    """Every message that one erasure takes. A preview counts these, and `remove` empties them."""

    named: list[StoredMessage]  # the person's, the channel's, or those with the given ids
    notes: list[StoredMessage]  # facts about the person that others had the memory keep
    replies: list[StoredMessage]

    @property
    def all(self) -> list[StoredMessage]:
        return [*self.named, *self.notes, *self.replies]


def select(
    connection: Connection,
    named: Collection[StoredMessage],
    people: Collection[str] = (),
    replies: Collection[StoredMessage] = (),
) -> Selection:
    """The `named` messages, the notes about `people`, the given `replies`, and the replies that cite any of those."""
    notes = set(messages.by_key(connection, statements.given_about(connection, people) if people else ())) - set(named)
    own_replies = set(replies) - notes - set(named)
    citing = replies_citing(connection, [*named, *notes, *own_replies])
    return Selection(list(named), list(notes), [*own_replies, *citing])


def remove_ids(connection: Connection, channel: int, address: str, ids: Collection[str], selection: Selection) -> int:
    tombstone(connection, channel, ids)
    # The message may itself have been a question, whose words its decision holds.
    return remove(connection, selection, {(address, message.author) for message in selection.named})


def open_receipt(
    connection: Connection,
    kind: str,
    subjects: list[str],
    count: int,
    actor: str,
    id: str | None = None,
    other_holds: Collection[str] = (),
) -> Erasure:
    """Record an erasure, with what legal holds have kept of it or of an earlier one of the same subjects."""
    held, by = holds.report_new(connection, held_under(connection, kind, subjects))
    receipt = Erasure(
        id or secrets.token_hex(8), clock.now(), kind, subjects, count, None, held, sorted({*by, *other_holds})
    )
    erasures.add(connection, receipt)
    details = {"messages": count, "held": held} if held else {"messages": count}
    audit.record(connection, actor, "erase", receipt=receipt.id, kind=kind, subjects=subjects, **details)
    return receipt


def held_under(connection: Connection, kind: str, subjects: Sequence[str]) -> ColumnElement[bool]:
    """A condition for the held copies of the messages that an erasure of these subjects names."""
    if kind == "channel":
        return holds.among(channels=channels.keys_of(connection, subjects).values())
    if kind == "message" and len(subjects) == 2:
        return holds.among(channels=channels.keys_of(connection, subjects[:1]).values(), ids=subjects[1:])
    return holds.among(authors=subjects if kind == "person" else ())


def tombstone(connection: Connection, channel: int, ids: Collection[str]) -> None:
    """Drop everything queued or attached under these message ids, and refuse the ids from now on.

    Every erased message passes through here before it is emptied, so this is where legal holds keep their copies.
    """
    keep_held(connection, channel, ids)
    stream.drop(connection, channel, ids)
    messages.remove_revisions(connection, channel, ids)
    reactions.remove_about(connection, channel, ids)
    rulings.remove_about(connection, channel, ids)
    messages.add_tombstones(connection, channel, ids)


def keep_arriving(
    connection: Connection, channel: int, expired: set[str], deleted: set[str], batch: Sequence[tuple[Event, int]]
) -> None:
    """Legal holds also keep the messages that arrive expired, or in the same batch as their deletes."""
    if expired:
        keep_held(connection, channel, expired, batch)
        holds.report_new(connection, holds.among())  # these get no receipt, and must not count in the next one
    keep_held(connection, channel, deleted, batch)


def tombstone_each(connection: Connection, waiting: Iterable[tuple[int, str]]) -> None:
    by_channel = defaultdict(list)
    for channel, id in waiting:
        by_channel[channel].append(id)
    for channel, ids in by_channel.items():
        tombstone(connection, channel, ids)


def remove(connection: Connection, selection: Selection, askers: Collection[tuple[str | None, str | None]]) -> int:
    """Empty these messages and everything derived from them. Return how many messages were erased.

    `askers` are (channel, person) pairs whose decisions are scrubbed. (channel, None) means that the whole channel is
    being erased, and (None, person) the whole person.
    """
    people = [person for place, person in askers if person and not place]
    places = [place for place, person in askers if place and not person]
    _empty(connection, selection.all, askers)
    if people or places:
        erase_decided_by(connection, people, places)
        reactions.remove_from(connection, people, list(channels.keys_of(connection, places).values()))
    return len(selection.all)


def _empty(
    connection: Connection, to_erase: Sequence[StoredMessage], askers: Collection[tuple[str | None, str | None]]
) -> None:
    keys, block_keys = [message.key for message in to_erase], {message.block for message in to_erase}
    if to_erase or askers:
        decisions.scrub(connection, block_keys, askers)
        state.outdate_indexes(connection)
    tombstone_each(connection, ((message.channel, message.id) for message in to_erase))
    remove_keypoints_citing(connection, keys)
    messages.blank(connection, keys)
    vectors.remove(connection, keys)
    vectors.dequeue(connection, ((message.at, message.key) for message in to_erase))
    recording.erase_drawing_on(connection, keys)
    provenance.remove(connection, Kind.REPLY, keys)
    names.forget_taught_by(connection, keys)
    names.forget_unused(connection, {(message.author, message.channel) for message in to_erase})
    erasures.mark_stale(
        connection, {block.segment for block in blocks.by_key(connection, block_keys).values() if block.segment}
    )
    blocks.refresh(connection, block_keys)


def remove_keypoints_citing(connection: Connection, keys: Collection[int]) -> None:
    """If a correction goes, so do its terms and its vector. A background job then reads its original again."""
    points = keypoints.in_blocks(connection, {message.block for message in messages.by_key(connection, keys)})
    gone = set(keys)
    uncorrected = {point.message for point in points if point.corrected and not gone.isdisjoint(point.sources)} - gone
    keypoints.remove_citing(connection, keys)
    if said := messages.by_key(connection, uncorrected):
        messages.change(connection, [{"message": key, "terms": messages.pack_terms(())} for key in uncorrected])
        vectors.remove(connection, uncorrected)
        vectors.enqueue(connection, [(message.at, message.key) for message in said])
        blocks.mark_outdated(connection, {message.block for message in said})


def replies_citing(connection: Connection, found: Sequence[StoredMessage]) -> list[StoredMessage]:
    """The bot's replies that cite these messages, plus replies that cite those and repeat an erased word.

    Each reply cites the one before it, so following every citation would erase the rest of the chat.
    """
    seen, replies = {message.key for message in found}, list[StoredMessage]()
    distinctive: set[str] | None = None
    layer = found
    while keys := provenance.citing(connection, Kind.REPLY, [message.key for message in layer]) - seen:
        seen |= keys
        layer = [
            m
            for m in messages.by_key(connection, keys)
            if distinctive is None or not distinctive.isdisjoint(m.terms.split())
        ]
        replies += layer
        if distinctive is None:
            distinctive = {
                term for m in found for term in m.terms.split() if lexicon.rarity(term) >= _DISTINCTIVE_RARITY
            }
    return replies
