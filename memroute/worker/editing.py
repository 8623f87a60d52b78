"""Applies what changes a message after it was said: new text, or another topic."""

from collections.abc import Collection, Sequence

from memroute import events
from memroute.coldstore import ColdStore
from memroute.errors import NotFoundError
from memroute.extract.analysis import analyse
from memroute.extract.tokens import Trait
from memroute.facts.recording import Recorder
from memroute.originals import read_texts
from memroute.store import Connection, keypoints, messages, names, revisions, vectors
from memroute.store.revisions import Revision
from memroute.topics.regrouping import merge_topics, move_message
from memroute.worker import rereading
from memroute.worker.intake import digest_of


def keep_edits(connection: Connection, channel: int, edits: Sequence[tuple[events.Edit, int]]) -> None:
    for edit, at in edits:
        revisions.add(connection, channel, Revision(edit.id, at, False, digest_of(edit, at), edit.text.encode()))


def bring_up_to_date(
    connection: Connection, cold: ColdStore, recorder: Recorder, channel: int, ids: Collection[str]
) -> set[int]:
    """Give these messages their latest text, and return the blocks that changed. An edit may have come first."""
    edited, changed = revisions.of(connection, channel, ids), {}
    for id, message in messages.by_id(connection, channel, edited).items():
        text, latest = read_texts(connection, cold, [message])[message.key].encode(), edited[id][-1].text
        if not edited[id][0].original:
            revisions.add(connection, channel, Revision(id, message.at, True, b"", text))
        if latest != text:
            _replace_text(connection, message, latest)
            changed[message.key] = message.block
    if changed:
        rereading.after_edit(connection, recorder, cold, changed)
    return set(changed.values())


def _replace_text(connection: Connection, message: messages.Stored, text: bytes) -> None:
    _, terms, traits = analyse(text.decode())
    traits |= message.traits & Trait.FORWARDED.value
    row = {"size": len(text), "terms": messages.pack_terms(terms), "traits": traits}
    messages.change(connection, [{"message": message.key, **row}])
    messages.drop_texts(connection, [message.key])
    messages.put_texts(connection, {message.key: text})
    vectors.remove(connection, [message.key])
    vectors.enqueue(connection, [(message.at, message.key)])
    keypoints.remove_citing(connection, [message.key])
    names.forget_taught_by(connection, [message.key])


def regroup(connection: Connection, channel: int, event: events.Regroup) -> None:
    found = messages.by_id(connection, channel, [event.id, event.into or event.id])
    if missing := {event.id, event.into or event.id} - found.keys():
        raise NotFoundError(f"{event.channel} has no message {min(missing)}")
    into = found[event.into].topic if event.into else None
    if event.type == "merge" and into:
        merge_topics(connection, found[event.id].topic, into)
    else:
        move_message(connection, found[event.id], into)
