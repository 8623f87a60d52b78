"""Applies what changes a message after it was said: new text, or another topic."""

from collections.abc import Collection, Sequence
from typing import Any

from memroute import events
from memroute.coldstore import ColdStore
from memroute.errors import NotFoundError
from memroute.extract.analysis import analyse_message
from memroute.extract.message_parts import Content, pack, unpack
from memroute.extract.tokens import Trait
from memroute.facts.recording import Recorder
from memroute.originals import read_texts
from memroute.store import Connection, keypoints, messages, names, provenance, revisions, vectors
from memroute.store.revisions import Revision
from memroute.topics.regrouping import merge_topics, move_message
from memroute.worker import removal, rereading
from memroute.worker.intake import digest_of


def keep_edits(connection: Connection, channel: int, edits: Sequence[tuple[events.Edit, int]]) -> None:
    for edit, at in edits:
        text, markup = pack(Content(edit.text, edit.parts, edit.files))
        revisions.add(connection, channel, Revision(edit.id, at, False, digest_of(edit, at), text.encode(), markup))


def bring_up_to_date(
    connection: Connection, cold: ColdStore, recorder: Recorder, channel: int, ids: Collection[str]
) -> set[int]:
    """Give these messages their latest text, and return the blocks that changed. An edit may have come first."""
    edited, changed, rewritten = revisions.of(connection, channel, ids), {}, {}
    for id, message in messages.by_id(connection, channel, edited).items():
        text, versions = read_texts(connection, cold, [message])[message.key], edited[id]
        if not versions[0].original:
            versions.insert(0, Revision(id, message.at, True, b"", text.encode(), message.markup))
            revisions.add(connection, channel, versions[0])
        if pack(latest := latest_content(versions)) != (text, message.markup):
            replace_content(connection, message, latest)
            changed[message.key] = message.block
            rewritten[message.key] = text, pack(latest)[0]
    if changed:
        rereading.after_edit(connection, recorder, cold, changed)
    for key, (old, new) in rewritten.items():
        if replies := provenance.drawing_on(connection, provenance.Kind.REPLY, [key]):
            removal.erase_quotes_of_removed(connection, replies, [old], new)
    return set(changed.values())


def latest_content(versions: Sequence[Revision]) -> Content:
    """An edit that names no files keeps those that the message had."""
    contents = [unpack(version.text.decode(), version.markup) for version in versions]
    files = next((content.files for content in reversed(contents) if content.files is not None), None)
    return contents[-1]._replace(files=files or None)


def replace_content(connection: Connection, message: messages.Stored, content: Content) -> None:
    """The caller then has its facts read again, and refreshes its block."""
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
