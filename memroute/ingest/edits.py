"""Applies what changes a message after it was said: new text, or another topic."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from memroute import events
from memroute.coldstore import ColdStore
from memroute.errors import NotFoundError
from memroute.facts import earlier_formats, recording
from memroute.facts.recording import Recorder, Silenced
from memroute.facts.rule_reader import FRAME_LASTS
from memroute.facts.statements import utterance_of
from memroute.ingest import erase
from memroute.ingest.intake import digest_of
from memroute.originals import Texts, prose_in, read_texts
from memroute.store import (
    Connection,
    blocks,
    channels,
    messages,
    names,
    provenance,
    rulings,
    statements,
    vectors,
)
from memroute.store.messages import Revision, StoredMessage, chronological
from memroute.store.provenance import Kind
from memroute.store.statements import StatementOrigin
from memroute.text.analysis import analyse_message
from memroute.text.parts import Content, pack, unpack
from memroute.text.tokens import Trait
from memroute.topics.placement import merge_topics, move_message

_LOOK_BACK = 30


def keep_edits(connection: Connection, channel: int, edits: Sequence[tuple[events.Edit, int]]) -> None:
    for edit, at in edits:
        text, markup = pack(Content(edit.text, edit.parts, edit.files))
        messages.add_revision(
            connection, channel, Revision(edit.id, at, False, digest_of(edit, at), text.encode(), markup)
        )


def bring_up_to_date(
    connection: Connection, cold: ColdStore, recorder: Recorder, channel: int, ids: Collection[str]
) -> set[int]:
    """Give these messages their latest text, and return the changed blocks. An edit may arrive before its message."""
    edited, changed, rewritten = messages.revisions_of(connection, channel, ids), {}, {}
    for id, message in messages.by_id(connection, channel, edited).items():
        text, versions = read_texts(connection, cold, [message])[message.key], edited[id]
        if not versions[0].original:
            versions.insert(0, Revision(id, message.at, True, b"", text.encode(), message.markup))
            messages.add_revision(connection, channel, versions[0])
        if pack(latest := latest_content(versions)) != (text, message.markup):
            replace_content(connection, message, latest)
            changed[message.key] = message.block
            rewritten[message.key] = text, pack(latest)[0]
    if changed:
        after_edit(connection, recorder, cold, changed)
    for key, (old, new) in rewritten.items():
        if replies := provenance.citing(connection, Kind.REPLY, [key]):
            erase.erase_quotes_of_removed(connection, replies, [old], new)
    return set(changed.values())


def latest_content(versions: Sequence[Revision]) -> Content:
    """An edit that names no files keeps those that the message had."""
    contents = [unpack(version.text.decode(), version.markup) for version in versions]
    files = next((content.files for content in reversed(contents) if content.files is not None), None)
    return contents[-1]._replace(files=files or None)


def replace_content(connection: Connection, message: StoredMessage, content: Content) -> None:
    """Store a message's new content. The caller must then read its facts again and refresh its block."""
    erase.remove_keypoints_citing(connection, [message.key])
    text, markup = pack(content)
    messages.change(connection, [{"message": message.key, **analysed(text, markup, message.traits)}])
    messages.put_texts(connection, {message.key: text.encode()})
    vectors.remove(connection, [message.key])
    vectors.enqueue(connection, [(message.at, message.key)])
    names.forget_taught_by(connection, [message.key])


def analysed(text: str, markup: bytes | None, former_traits: int) -> dict[str, Any]:
    """The columns of a message's row that follow from its text."""
    analysis = analyse_message(text, markup, forwarded=bool(former_traits & Trait.FORWARDED.value))
    terms = messages.pack_terms(analysis.terms)
    return {"size": len(text.encode()), "terms": terms, "traits": analysis.traits, "markup": markup}


def regroup(connection: Connection, channel: int, event: events.Regroup) -> None:
    found = messages.by_id(connection, channel, [event.id, event.into or event.id])
    if missing := {event.id, event.into or event.id} - found.keys():
        raise NotFoundError(f"{event.channel} has no message {min(missing)}")
    into = found[event.into].topic if event.into else None
    if event.type == "merge" and into:
        merge_topics(connection, found[event.id].topic, into)
    else:
        move_message(connection, found[event.id], into)


def after_edit(connection: Connection, recorder: Recorder, cold: ColdStore, edited: Collection[int]) -> None:
    """Whatever any reader found in the old text goes."""
    outdated = recording.drawing_on(connection, edited)
    recording.withdraw(connection, outdated)
    silenced = {statement.key for statement in outdated}
    for message in sorted(messages.by_key(connection, edited), key=chronological):
        read_again(connection, recorder, cold, [message], silenced)


def after_correction(
    connection: Connection, recorder: Recorder, cold: ColdStore, said: Sequence[StoredMessage], *, announce: bool
) -> None:
    """Give these messages the terms, vectors and facts of what now stands for them: a correction, or the original.

    The original's terms stay beside a correction's, so that a question in the old words finds the new ones.
    """
    texts, keys = Texts(connection, cold), [message.key for message in said]
    for message in said:
        terms = analysed(texts.of(message), message.markup, message.traits)["terms"]
        messages.change(connection, [{"message": message.key, "terms": with_correction(terms, texts, message)}])
    blocks.refresh(connection, {message.block for message in said})
    vectors.remove(connection, keys)
    vectors.enqueue(connection, [(message.at, message.key) for message in said])
    outdated = [statement for statement in recording.drawing_on(connection, keys) if not statement.given]
    recording.withdraw(connection, outdated)
    for message in sorted(messages.by_key(connection, keys), key=chronological):
        read_again(connection, recorder, cold, [message], {each.key for each in outdated} if announce else None)


def with_correction(terms: str, texts: Texts, message: StoredMessage) -> str:
    """The message's packed `terms`, and those of its correction if it has one."""
    if (points := texts.correction(message)) is None:
        return terms
    added = analyse_message("\n".join(point.text for point in points), None, forwarded=False).terms
    return messages.pack_terms({*terms.split(), *added})


def after_upgrade(connection: Connection, recorder: Recorder, found: Sequence[StoredMessage], texts: Texts) -> None:
    """Read these messages as today's reader would, and keep what people decided. It sends no notices."""
    prose = {message.key: texts.prose(message) for message in found}
    stored = statements.of_messages(connection, prose)
    # An LLM may have been given a quotation, a preview or code as if its poster had said it.
    misread = [s for s in stored if s.origin == StatementOrigin.LLM and s.quote.decode() not in prose[s.message]]
    recording.withdraw(connection, [statement for statement in misread if not statement.ruled])
    earlier_formats.give_slots(
        connection, [statement for statement in stored if statement.origin != StatementOrigin.READ]
    )
    by_channel = defaultdict(list)
    for message in sorted(found, key=chronological):
        by_channel[message.channel].append(message)
    for said in by_channel.values():
        earlier = [message for message in _before(connection, said[0]) if message.text is not None]
        hot = {message.key: prose_in(message, (message.text or b"").decode()) for message in earlier}
        _read(connection, recorder, earlier, said, prose | hot, None)
        _cite_sources_of_corrections(connection, texts, said)


def read_again(
    connection: Connection, recorder: Recorder, cold: ColdStore, said: Sequence[StoredMessage], silenced: Silenced
) -> None:
    """`said` is consecutive messages of one channel."""
    earlier = _before(connection, said[0])
    texts = Texts(connection, cold)
    texts.expect([*earlier, *said])
    _read(connection, recorder, earlier, said, {m.key: texts.prose(m) for m in (*earlier, *said)}, silenced)
    _cite_sources_of_corrections(connection, texts, said)


def _cite_sources_of_corrections(connection: Connection, texts: Texts, said: Sequence[StoredMessage]) -> None:
    """A key point may draw on several messages, and so does a fact that was read from it."""
    for message in said:
        if others := {key for point in texts.correction(message) or () for key in point.sources} - {message.key}:
            read = [s for s in statements.of_messages(connection, [message.key]) if s.origin == StatementOrigin.READ]
            first_at = min(each.at for each in [message, *messages.by_key(connection, others)])
            statements.remove(connection, [statement.key for statement in read])
            sources = {statement.key: [message.key, *others] for statement in read}
            statements.add(connection, [statement._replace(first_at=first_at) for statement in read], sources)


def _before(connection: Connection, first: StoredMessage) -> list[StoredMessage]:
    latest = messages.latest(connection, first.channel, first.at, _LOOK_BACK)
    return [m for m in reversed(latest) if first.at - FRAME_LASTS < m.at and chronological(m) < chronological(first)]


def _read(
    connection: Connection,
    recorder: Recorder,
    earlier: Sequence[StoredMessage],
    said: Sequence[StoredMessage],
    prose: Mapping[int, str],
    silenced: Silenced,
) -> None:
    keys, channel = [message.key for message in said], said[0].channel
    found = statements.of_messages(connection, keys)
    read = [statement for statement in found if statement.origin == StatementOrigin.READ]
    links = statements.links_of(connection, [statement.key for statement in read])
    retractions = provenance.citing(connection, Kind.RULING, keys)
    recording.withdraw(connection, read)
    rulings.remove(connection, retractions)
    given = {statement.message for statement in found if statement.given}
    recorder.read(
        connection,
        channels.addresses_of(connection, [channel])[channel],
        [utterance_of(message, prose[message.key]) for message in earlier],
        [utterance_of(message, prose[message.key]) for message in said if message.key not in given],
        None if silenced is None else {*silenced, *retractions, *(statement.key for statement in read)},
    )
    earlier_formats.keep_if_ruled_on(connection, read)
    statements.link(connection, links)
    statements.keep_uses(connection, read)
