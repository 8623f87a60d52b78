"""Learns what people and things are called: from display names, from how people are addressed, from operators."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from memroute import events
from memroute.store import Connection, changes, names
from memroute.store.names import EVERYWHERE, Name
from memroute.text import people
from memroute.text.tokens import Token, Trait
from memroute.topics.turn import Turn


def subject_of(entity: str) -> str:
    return f"entity {entity}"


def apply_operators_list(connection: Connection, entity: str) -> None:
    """Make the latest event about this entity the one in force."""
    names.withdraw(connection, entity)
    for change in changes.about(connection, subject_of(entity))[-1:]:
        if isinstance(event := change.event, events.Entity) and event.type == "entity":
            written = event.aliases if event.kind == "person" else (event.name, *event.aliases)
            listed = (Name(people.alias_of(label), entity, EVERYWHERE, event.kind, label) for label in written)
            names.add(connection, (name for name in listed if name.alias))


def learn(
    channel: int, turns: Sequence[Turn], tokens: Sequence[Sequence[Token]], speakers: Mapping[int, tuple[str, str]]
) -> Iterator[Name]:
    """`speakers` gives the author and display name of these turns and those before them, by key and in order."""
    for author, name in {(turn.author, turn.name) for turn in turns if not turn.assistant}:
        yield from (Name(alias, author, channel, "person", name) for alias in people.aliases_of(name))
    spoke_before = {later: earlier for earlier, later in pairwise(speakers)}
    for turn, words in zip(turns, tokens, strict=True):
        if turn.assistant:
            continue
        if turn.traits & Trait.FIRST_PERSON.value and (alias := people.self_introduction(turn.prose)):
            yield Name(alias, turn.author, channel, "person", turn.name, turn.key)
        # An unknown nickname hides the link from the topic model, so whoever spoke just before counts too.
        for author, name in {
            speakers[key] for key in (turn.previous, spoke_before.get(turn.key, 0)) if key in speakers
        }:
            if author != turn.author and (alias := people.nickname_for(name, words)):
                yield Name(alias, author, channel, "person", name, turn.key)
