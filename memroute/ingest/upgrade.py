"""Reads history that an earlier release stored, so that it gets the terms, parts and facts that it would get today."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import regex

from memroute.coldstore import ColdStore, ColdStoreAwayError, DamagedSegmentError, EncryptionKeyError
from memroute.events import Part
from memroute.facts.recording import Recorder
from memroute.facts.rule_reader import READER_VERSION
from memroute.ingest import edits
from memroute.originals import Texts, pieces_in
from memroute.store import (
    Connection,
    Database,
    blocks,
    channels,
    decisions,
    keypoints,
    kv,
    messages,
    names,
    state,
    vectors,
)
from memroute.store.batches import in_batches
from memroute.store.messages import StoredMessage
from memroute.text.parts import Content, pack
from memroute.text.people import aliases_of
from memroute.text.tokens import Trait

log = logging.getLogger(__name__)

_BLOCKS_AT_ONCE = 200
_READER_MARK = "fact reader"
# Formats 1 and 2 put a shared Slack message on a line below its poster's comment.
_SLACK_SHARE = regex.compile(r"^(?P<name>[^\n:]{1,80}): ", regex.MULTILINE)


def read_outdated_blocks(database: Database, cold: ColdStore, recorder: Recorder) -> int:
    """Analyse outdated blocks again. Return how many are left because their originals cannot be read now."""
    _outdate_if_reader_changed(database)
    with database.read() as connection:
        outdated = blocks.outdated(connection)
    if not outdated:
        return 0
    log.info("reading %d blocks of an earlier release again", len(outdated))
    left, is_cold_readable = 0, True
    for batch in in_batches(outdated, _BLOCKS_AT_ONCE):
        with database.write() as connection:
            members = defaultdict(list)
            for message in messages.in_blocks(connection, blocks.outdated(connection, batch)):
                members[message.block].append(message)
            originals, texts, unread = Texts(connection, cold), dict[int, str](), set[int]()
            for block, said in members.items():
                try:
                    if is_cold_readable or all(message.text is not None for message in said):
                        texts |= {message.key: originals.of(message) for message in said}
                        continue
                except DamagedSegmentError:
                    pass  # `verify` reports it, and a repaired segment is read at the next try
                except (ColdStoreAwayError, EncryptionKeyError):
                    is_cold_readable = False
                unread.add(block)
            found = [message for block in members.keys() - unread for message in members[block]]
            _analyse_again(connection, found, texts, originals)
            edits.after_upgrade(connection, recorder, messages.by_key(connection, [m.key for m in found]), originals)
            vectors.shrink(connection, [message.key for message in found if message.text is None])
            blocks.mark_current(connection, set(batch) - unread)
            left += len(unread)
    return left


def _outdate_if_reader_changed(database: Database) -> None:
    with database.read() as connection:
        if kv.get(connection, _READER_MARK) == READER_VERSION:
            return
    with database.write() as connection:
        blocks.mark_all_outdated(connection)
        kv.put(connection, _READER_MARK, READER_VERSION)


def _analyse_again(
    connection: Connection, found: Sequence[StoredMessage], texts: Mapping[int, str], originals: Texts
) -> None:
    addresses = channels.addresses_of(connection, {message.channel for message in found})
    rows, mixed, with_secrets = [], [], []
    for message in found:
        text, markup = texts[message.key], message.markup
        if not markup and addresses[message.channel].startswith("slack:"):
            markup = pack(Content(text, _shared_message(text, message.traits)))[1]
        row = edits.analysed(text, markup, message.traits)
        row["terms"] = edits.with_correction(row["terms"], originals, message)
        if (row["terms"], row["traits"], markup) != (message.terms, message.traits, message.markup):
            rows.append({"message": message.key, **row})
        if row["traits"] & Trait.MIXED.value:
            mixed.append(message.key)
        if row["traits"] & ~message.traits & Trait.SECRET.value:
            with_secrets.append(message)
    # A name in Chinese or with accents is now also known in simplified characters, in pinyin and without them.
    speakers = {(m.author, m.channel, m.name) for m in found if not (m.assistant or m.name.isascii())}
    for author, channel, name in speakers:
        names.add(connection, (names.Name(alias, author, channel, "person", name) for alias in aliases_of(name)))
    if not rows:
        return
    messages.change(connection, rows)
    changed = {row["message"] for row in rows}
    blocks.refresh(connection, {message.block for message in found if message.key in changed})
    state.outdate_indexes(connection)  # the old terms must leave the index's files
    _forget_secrets(connection, with_secrets)
    misread = {*mixed, *(message.key for message in with_secrets)}
    names.forget_taught_by(connection, misread)
    _attribute_keypoints(connection, mixed, texts)


def _forget_secrets(connection: Connection, found: Sequence[StoredMessage]) -> None:
    """Vectors and explanations were made from the whole text. Key points and facts are masked when they are shown."""
    if found:
        vectors.remove(connection, [message.key for message in found])
        vectors.enqueue(connection, [(message.at, message.key) for message in found])
        decisions.scrub(connection, {message.block for message in found}, ())


def _shared_message(text: str, traits: int) -> list[Part]:
    if traits & Trait.FORWARDED.value and len(shares := list(_SLACK_SHARE.finditer(text))) == 1 and shares[0].start():
        return [Part(kind="quote", start=shares[0].start(), end=len(text), name=shares[0]["name"])]
    return []


def _attribute_keypoints(connection: Connection, mixed: Collection[int], texts: Mapping[int, str]) -> None:
    """Record whose words each key point holds. Remove one that spans several pieces, unless an operator wrote it."""
    said = {message.key: message for message in messages.by_key(connection, mixed)}
    for point in keypoints.in_blocks(connection, {message.block for message in said.values()}):
        if point.message in said and not point.corrected:
            pieces = pieces_in(said[point.message], texts[point.message])
            origins = {piece.origin for piece in pieces if point.text in piece.text}
            if len(origins) == 1:
                keypoints.attribute(connection, point.key, origins.pop())
            else:
                keypoints.remove(connection, [point.key])
