"""The first half of an erasure: in one transaction, the data is hidden and its rows are emptied.

The receipt stays unfinished until `api.erasure` has cleared the files too.
"""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from memroute import clock
from memroute.facts import deciding, recording
from memroute.store import (
    Connection,
    Database,
    audit,
    blocks,
    channels,
    decisions,
    erasures,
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

_TELLING_RARITY = 0.4


def erase_messages(connection: Connection, channel: int, address: str, ids: Collection[str], actor: str) -> None:
    open_receipt(connection, "message", [address, *sorted(ids)], remove_ids(connection, channel, address, ids), actor)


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
    """A message that read `earlier` now reads `text`. Erase those of its `replies` that repeat a removed word.

    Later replies that drew on such a reply and repeat it in turn go too.
    """
    before = "\n".join(earlier)
    removed = {term for term in analyse(before).terms if ":" not in term} - set(analyse(text).terms)
    # A credential is not among a reply's terms.
    lost_secret = any(before[start:end] not in text for start, end, _ in find_secrets(before))
    doomed, keys = dict[int, StoredMessage](), set(replies)
    while keys:
        layer = {
            m.key: m
            for m in messages.by_key(connection, keys)
            if not removed.isdisjoint(m.terms.split()) or (lost_secret and m.traits & Trait.SECRET.value)
        }
        doomed |= layer
        keys = provenance.drawing_on(connection, Kind.REPLY, layer) - doomed.keys()
    for channel, address in channels.addresses_of(connection, {m.channel for m in doomed.values()}).items():
        here = [message for message in doomed.values() if message.channel == channel]
        _empty(connection, here, ())
        open_receipt(connection, "message", [address, *sorted(m.id for m in here)], len(here), "memroute")


def remove_ids(connection: Connection, channel: int, address: str, ids: Collection[str]) -> int:
    found = list(messages.by_id(connection, channel, ids).values())
    bar(connection, channel, ids)
    # The message may itself have been a question, whose words its decision holds.
    return remove(connection, found, {(address, message.author) for message in found})


def open_receipt(connection: Connection, kind: str, subjects: list[str], count: int, actor: str) -> Erasure:
    receipt = Erasure(secrets.token_hex(8), clock.now(), kind, subjects, count)
    erasures.add(connection, receipt)
    audit.record(connection, actor, "erase", receipt=receipt.id, kind=kind, subjects=subjects, messages=count)
    return receipt


def bar(connection: Connection, channel: int, ids: Collection[str]) -> None:
    """Drop whatever waits under these ids, and refuse it from now on."""
    stream.drop(connection, channel, ids)
    messages.remove_revisions(connection, channel, ids)
    reactions.remove_about(connection, channel, ids)
    rulings.remove_about(connection, channel, ids)
    messages.bar(connection, channel, ids)


def bar_each(connection: Connection, waiting: Iterable[tuple[int, str]]) -> None:
    by_channel = defaultdict(list)
    for channel, id in waiting:
        by_channel[channel].append(id)
    for channel, ids in by_channel.items():
        bar(connection, channel, ids)


def remove(
    connection: Connection, found: Sequence[StoredMessage], askers: Collection[tuple[str | None, str | None]] = ()
) -> int:
    """Empty these messages and all that was derived from them. Returns how many messages went.

    An asker is a channel and a person. With None for either, the other is being erased as a whole.
    """
    people = [person for place, person in askers if person and not place]
    places = [place for place, person in askers if place and not person]
    found = list({*found, *messages.by_key(connection, statements.given_about(connection, people) if people else ())})
    doomed = [*found, *replies_drawing_on(connection, found)]
    _empty(connection, doomed, askers)
    if people or places:
        deciding.erase_decided_by(connection, people, places)
        reactions.remove_from(connection, people, list(channels.keys_of(connection, places).values()))
    return len(doomed)


def _empty(
    connection: Connection, doomed: Sequence[StoredMessage], askers: Collection[tuple[str | None, str | None]]
) -> None:
    keys, homes = [message.key for message in doomed], {message.block for message in doomed}
    if doomed or askers:
        decisions.scrub(connection, homes, askers)
        state.outdate_indexes(connection)
    bar_each(connection, ((message.channel, message.id) for message in doomed))
    messages.blank(connection, keys)
    vectors.remove(connection, keys)
    vectors.dequeue(connection, ((message.at, message.key) for message in doomed))
    keypoints.remove_citing(connection, keys)
    recording.erase_drawing_on(connection, keys)
    provenance.remove(connection, Kind.REPLY, keys)
    names.forget_taught_by(connection, keys)
    names.forget_unused(connection, {(message.author, message.channel) for message in doomed})
    erasures.mark_stale(
        connection, {block.segment for block in blocks.by_key(connection, homes).values() if block.segment}
    )
    blocks.refresh(connection, homes)


def replies_drawing_on(connection: Connection, found: Sequence[StoredMessage]) -> list[StoredMessage]:
    """The bot's replies that drew on these, and replies that drew on those and repeat any of the erased words.

    Each reply draws on the one before it, so following every link would empty the rest of the chat.
    """
    seen, replies = {message.key for message in found}, list[StoredMessage]()
    telling: set[str] | None = None
    layer = found
    while keys := provenance.drawing_on(connection, Kind.REPLY, [message.key for message in layer]) - seen:
        seen |= keys
        layer = [
            m for m in messages.by_key(connection, keys) if telling is None or not telling.isdisjoint(m.terms.split())
        ]
        replies += layer
        if telling is None:
            telling = {term for m in found for term in m.terms.split() if lexicon.rarity(term) >= _TELLING_RARITY}
    return replies
