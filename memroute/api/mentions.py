"""Finds the messages that talk of an entity, and those that came back to a fact after it was stated.

It works on the stored terms, so that it never has to read the cold store.
"""

from collections.abc import Sequence
from dataclasses import replace

from memroute import clock
from memroute.facts.describe import Describer
from memroute.facts.entities import ResolvedEntity
from memroute.facts.resolve import ResolvedFact
from memroute.facts.viewer import Viewer
from memroute.index.engine import Search
from memroute.models import Fact, Mention, Source
from memroute.originals import prose_in
from memroute.router.later_talk import has_all, later_messages, terms_in
from memroute.router.read_context import ReadContext
from memroute.services import Services
from memroute.store import messages, state
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage, chronological
from memroute.text.parts import web_link

_BLOCKS_FOR_AN_ENTITY = 50
_LONGEST_EXCERPT = 300


def read_context_of(services: Services, viewer: Viewer, speaker: str | None = None) -> ReadContext:
    """What the router needs to search the messages within the viewer's scope."""
    reader = services.router.operator_read_context(viewer.connection, state.read(viewer.connection), None)
    scope = reader.scope.up_to(viewer.scope.until) if viewer.scope.is_unrestricted else viewer.scope
    return replace(reader, scope=scope, speaker=viewer.person(speaker) if speaker else frozenset())


def _reader(services: Services, viewer: Viewer) -> ReadContext:
    """With `as_of`, nothing that was said after it."""
    reader = read_context_of(services, viewer)
    return replace(reader, scope=reader.scope.up_to(viewer.as_of or clock.END))


def mentions_of(
    services: Services, viewer: Viewer, entity: ResolvedEntity, resolved_facts: Sequence[ResolvedFact] = ()
) -> list[StoredMessage]:
    """The messages that name it, state its facts or, for a person, are theirs; newest first.

    They come from its latest blocks, and from those that name it most.
    """
    reader = _reader(services, viewer)
    spellings = [terms for terms in map(terms_in, (entity.name, *entity.aliases)) if terms]
    weights = dict.fromkeys(set[str]().union(*spellings), 1.0)
    searches = [Search(weights, reader.scope, _BLOCKS_FOR_AN_ENTITY)] if weights else []
    if latest := weights | dict.fromkeys(map(author_term, entity.identities), 1.0):
        searches.append(Search(latest, reader.scope, _BLOCKS_FOR_AN_ENTITY, newest=True))
    near = messages.in_blocks(viewer.connection, {hit.block for search in searches for hit in reader.search(search)})
    naming = [
        message
        for message in near
        if not message.assistant
        and (message.author in entity.identities or any(has_all(message, terms) for terms in spellings))
    ]
    stating = messages.by_key(
        viewer.connection, {member.message for resolved in resolved_facts for member in resolved.members}
    )
    return reader.visible(sorted({*naming, *stating}, key=chronological, reverse=True))


def latest_messages(services: Services, viewer: Viewer, blocks: int) -> list[StoredMessage]:
    """People's messages in the latest blocks that the viewer may see, newest first."""
    reader = _reader(services, viewer)
    hits = reader.search(Search({}, reader.scope, blocks, newest=True))
    found = reader.visible(messages.in_blocks(viewer.connection, [hit.block for hit in hits]))
    return sorted((message for message in found if not message.assistant), key=chronological, reverse=True)


def as_mention(services: Services, viewer: Viewer, message: StoredMessage) -> Mention:
    text = None if message.text is None else viewer.masker.mask(prose_in(message, message.text.decode()), message)
    return Mention(
        source=Source(channel=services.checker.room(message.channel).address, id=message.id, url=web_link(message.url)),
        at=clock.to_datetime(message.at),
        by=message.name or message.author,
        text=text[:_LONGEST_EXCERPT] if text else None,
    )


def describe_with_later(services: Services, viewer: Viewer, resolved_facts: Sequence[ResolvedFact]) -> list[Fact]:
    """A fact that people came back to cites those messages, and is not called current."""
    reader, describer, facts = _reader(services, viewer), Describer(viewer, resolved_facts), []
    for resolved in resolved_facts:
        fact = describer.fact(resolved)
        if resolved.stands and (later := later_messages(viewer, reader, resolved)):
            status = "discussed_later" if fact.status == "current" else fact.status
            cited = [as_mention(services, viewer, message) for message in later]
            fact = fact.model_copy(update={"status": status, "discussed_later": cited})
        facts.append(fact)
    return facts
