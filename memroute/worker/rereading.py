"""Reads stored messages for facts again: after an edit, or to rebuild them all."""

from collections.abc import Collection, Sequence

from memroute.coldstore import ColdStore
from memroute.extract.analysis import analyse
from memroute.facts import recording
from memroute.facts.claims import Reader
from memroute.facts.recording import Reading, Recorder
from memroute.originals import prose_in, read_texts
from memroute.store import Connection, channels, messages, provenance, rulings, statements
from memroute.store.messages import Stored, chronological
from memroute.store.provenance import Kind
from memroute.store.statements import Origin
from memroute.topics.turn import Turn

_LOOK_BACK = 30


def after_edit(connection: Connection, recorder: Recorder, cold: ColdStore, edited: Collection[int]) -> None:
    """A later "it" may have leaned on the old text, so its message is read again too."""
    outdated = recording.drawing_on(connection, edited)
    recording.withdraw(connection, outdated)
    told = {statement.key for statement in outdated}
    for message in sorted(messages.by_key(connection, {*edited, *(s.message for s in outdated)}), key=chronological):
        read_again(connection, recorder, cold, [message], told)


def after_upgrade(connection: Connection, recorder: Recorder, cold: ColdStore, mixed: Collection[int]) -> None:
    """Take back what was read from quotations, previews and code as if their poster had said it. Nobody is told."""
    read = [statement for statement in recording.drawing_on(connection, mixed) if statement.origin == Origin.READ]
    inferred = [each for each in statements.of_messages(connection, mixed) if each.origin == Origin.LLM]
    said = {m.key: m for m in messages.by_key(connection, {each.message for each in (*read, *inferred)})}
    texts = read_texts(connection, cold, said.values())
    prose = {key: prose_in(message, texts[key]) for key, message in said.items()}
    recording.withdraw(connection, [each for each in inferred if each.quote.decode() not in prose[each.message]])
    for message in sorted(said.values(), key=chronological):
        read_again(connection, recorder, cold, [message], None)


def read_again(
    connection: Connection, recorder: Recorder, cold: ColdStore, run: Sequence[Stored], told: Collection[int] | None
) -> None:
    """`run` is consecutive messages of one channel. Changes are announced but for `told`; with None, none is."""
    keys, channel = [message.key for message in run], run[0].channel
    found = statements.of_messages(connection, keys)
    read = [statement for statement in found if statement.origin == Origin.READ]
    recording.withdraw(connection, read)
    retractions = provenance.drawing_on(connection, Kind.RULING, keys)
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
    old_news = None if told is None else {*told, *retractions, *(statement.key for statement in read)}
    recorder.read(connection, channel, channels.addresses_of(connection, [channel])[channel], turns, readings, old_news)
    statements.keep_uses(connection, read)
