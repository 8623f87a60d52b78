"""Applies what changes a message after it was said: new text, or another topic."""

from collections.abc import Collection, Sequence
from typing import Any

from memroute import events
from memroute.coldstore import ColdStore
from memroute.errors import NotFoundError
from memroute.facts import recording
from memroute.facts.claims import Reader
from memroute.facts.recording import Reading, Recorder
from memroute.ingest import erase
from memroute.ingest.intake import digest_of
from memroute.originals import prose_in, read_texts
from memroute.store import (
    Connection,
    channels,
    keypoints,
    messages,
    names,
    provenance,
    rulings,
    statements,
    vectors,
)
from memroute.store.messages import Revision, StoredMessage, chronological
from memroute.store.provenance import Kind
from memroute.store.statements import Origin
from memroute.text.analysis import analyse, analyse_message
from memroute.text.parts import Content, pack, unpack
from memroute.text.tokens import Trait
from memroute.topics.placement import merge_topics, move_message
from memroute.topics.turn import Turn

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
        if replies := provenance.citing(connection, provenance.Kind.REPLY, [key]):
            erase.erase_quotes_of_removed(connection, replies, [old], new)
    return set(changed.values())


def latest_content(versions: Sequence[Revision]) -> Content:
    """An edit that names no files keeps those that the message had."""
    contents = [unpack(version.text.decode(), version.markup) for version in versions]
    files = next((content.files for content in reversed(contents) if content.files is not None), None)
    return contents[-1]._replace(files=files or None)


def replace_content(connection: Connection, message: messages.StoredMessage, content: Content) -> None:
    """Store a message's new content. The caller must then read its facts again and refresh its block."""
    text, markup = pack(content)
    messages.change(connection, [{"message": message.key, **analysed(text, markup, message.traits)}])
    messages.drop_texts(connection, [message.key])
    messages.put_texts(connection, {message.key: text.encode()})
    vectors.remove(connection, [message.key])
    vectors.enqueue(connection, [(message.at, message.key)])
    keypoints.remove_citing(connection, [message.key])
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
    """Read facts again from edited messages, and from later ones whose "it" took its subject from the old text."""
    outdated = recording.drawing_on(connection, edited)
    recording.withdraw(connection, outdated)
    suppressed = {statement.key for statement in outdated}
    for message in sorted(messages.by_key(connection, {*edited, *(s.message for s in outdated)}), key=chronological):
        read_again(connection, recorder, cold, [message], suppressed)


def after_upgrade(connection: Connection, recorder: Recorder, cold: ColdStore, mixed: Collection[int]) -> None:
    """Withdraw facts that were read from quotations, previews and code as the poster's own. Sends no notices."""
    read = [statement for statement in recording.drawing_on(connection, mixed) if statement.origin == Origin.READ]
    inferred = [each for each in statements.of_messages(connection, mixed) if each.origin == Origin.LLM]
    said = {m.key: m for m in messages.by_key(connection, {each.message for each in (*read, *inferred)})}
    texts = read_texts(connection, cold, said.values())
    prose = {key: prose_in(message, texts[key]) for key, message in said.items()}
    recording.withdraw(connection, [each for each in inferred if each.quote.decode() not in prose[each.message]])
    for message in sorted(said.values(), key=chronological):
        read_again(connection, recorder, cold, [message], None)


def read_again(
    connection: Connection,
    recorder: Recorder,
    cold: ColdStore,
    run: Sequence[StoredMessage],
    suppressed: Collection[int] | None,
) -> None:
    """Read facts again from `run`, which is consecutive messages of one channel.

    Changes cause notices, except for the statement keys in `suppressed`. Pass None to send no notices at all.
    """
    keys, channel = [message.key for message in run], run[0].channel
    found = statements.of_messages(connection, keys)
    read = [statement for statement in found if statement.origin == Origin.READ]
    recording.withdraw(connection, read)
    retractions = provenance.citing(connection, Kind.RULING, keys)
    rulings.remove(connection, retractions)
    latest = messages.latest(connection, channel, run[0].at, _LOOK_BACK)
    before = [message for message in latest if chronological(message) < chronological(run[0])]
    said = [*reversed(before), *run]
    texts = read_texts(connection, cold, said)
    prose = {m.key: prose_in(m, texts[m.key]) for m in said}
    turns = [
        Turn(m.key, m.author, m.name, texts[m.key], [], m.traits, m.at, m.assistant, m.topic, prose=prose[m.key])
        for m in said
    ]
    given = {statement.message for statement in found if statement.given}
    readings = {
        m.key: Reading(m.id, Reader(prose[m.key], analyse(prose[m.key]), m.at, recorder.zone))
        for m in run
        if m.key not in given
    }
    no_notice_for = None if suppressed is None else {*suppressed, *retractions, *(statement.key for statement in read)}
    recorder.read(
        connection, channel, channels.addresses_of(connection, [channel])[channel], turns, readings, no_notice_for
    )
    statements.keep_uses(connection, read)
