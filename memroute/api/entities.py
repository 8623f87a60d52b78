"""Entities: each one's card, the graph around it, and the list of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from memroute import clock
from memroute.api.facts import MAX_LIMIT, When, check_range, own_identities, sight_of, viewing
from memroute.errors import InvalidInputError
from memroute.facts import weighing
from memroute.facts.describing import Describer
from memroute.facts.entities import Entity, facts_about, find_entity, runs_of
from memroute.facts.fold import Run
from memroute.facts.graph import walk
from memroute.facts.viewer import Viewer
from memroute.index.engine import Search
from memroute.models import Card, Edge, Graph, KnownEntity, Place, Source
from memroute.services import Services
from memroute.store import messages, statements
from memroute.store.messages import StoredMessage
from memroute.text.parts import web_link
from memroute.text.people import alias_of
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import tokenize

MAX_HOPS = 6
_BLOCKS_READ, _CHARACTERS_READ = 100, 5000
_STATEMENTS_A_SUBJECT = 10
_MOST_COMPANIONS, _FEWEST_SHARED, _SOURCES_CITED = 10, 2, 3


def card(
    services: Services,
    name: str | None = None,
    *,
    as_of: When = None,
    channel: str | None = None,
    speaker: str | None = None,
) -> Card:
    """What is known of a person or a thing; without `name`, of the speaker."""
    with viewing(services, channel, speaker, as_of) as viewer:
        entity = _entity(services, viewer, name or speaker, channel, speaker)
        own = facts_about(viewer, entity)
        later = [
            head for run in own if run.best.subject in entity.handles or not run.best.object for head in run.heads()
        ]
        runs = list(dict.fromkeys([*own, *later]))
        standing = [run for run in runs if run.stands or (run.status == "upcoming" and as_of is None)]
        standing.sort(key=lambda run: (not weighing.is_lasting(run), -weighing.salience(viewer, run)))
        past = sorted((run for run in runs if run.status in ("superseded", "expired")), key=lambda run: -run.held_from)
        describer = Describer(viewer, [*standing, *past])
        is_own = channel is None or _is_own(services, viewer, entity, channel, speaker)
        mentions = _mentions(services, viewer, entity, runs)
        entity = _as_known(entity, name or str(speaker), mentions)
        return Card(
            name=entity.name,
            kind=entity.kind,
            aliases=list(entity.aliases),
            identities=sorted(entity.identities) if is_own else [],
            facts=list(map(describer.fact, standing)),
            versions=list(map(describer.fact, past)),
            discussed_in=_places(services, mentions),
        )


def graph(
    services: Services, name: str, *, hops: int = 3, channel: str | None = None, speaker: str | None = None
) -> Graph:
    """The relations around an entity, and who and what a change to it would affect."""
    check_range("hops", hops, MAX_HOPS)
    with viewing(services, channel, speaker) as viewer:
        entity = _entity(services, viewer, name, channel, speaker)
        edges, affected = walk(viewer, entity, hops, lambda far: find_entity(viewer, far, with_links=channel is None))
        related = {alias_of(end) for edge in edges for end in (edge.source, edge.target)}
        mentions = _mentions(services, viewer, entity)
        entity = _as_known(entity, name, mentions)
        inferred = _companions(services, entity, mentions)
        edges += [edge for edge in inferred if alias_of(edge.target) not in related]
        return Graph(name=entity.name, edges=edges, affected=affected)


def known_entities(
    services: Services, *, limit: int = 100, channel: str | None = None, speaker: str | None = None
) -> list[KnownEntity]:
    """The subjects of the latest facts that stand, most recently discussed first."""
    check_range("limit", limit, MAX_LIMIT)
    with viewing(services, channel, speaker) as viewer:
        seen = viewer.among(statements.latest(viewer.connection, viewer.channels))
        latest = list(islice(seen, _STATEMENTS_A_SUBJECT * limit))
        by_subject = defaultdict(list)
        for run in runs_of(viewer, latest, brief=True):
            if run.stands and run.best.subject:
                by_subject[run.best.subject].append(run)
        listed = dict(islice(by_subject.items(), limit))
        describer = Describer(viewer, [runs[0] for runs in listed.values()])
        return [
            KnownEntity(
                name=describer.subject(runs[0]),
                handle=handle,
                facts=len(runs),
                last_at=clock.to_datetime(max(run.members[-1].at for run in runs)),
            )
            for handle, runs in listed.items()
            if not PLACEHOLDER.search(describer.subject(runs[0]))  # its handle would give the password away
        ]


def _entity(services: Services, viewer: Viewer, name: str | None, channel: str | None, speaker: str | None) -> Entity:
    if not name or not alias_of(name):
        raise InvalidInputError("name: give a name or an identity, or a speaker for their own card")
    entity = find_entity(viewer, name, with_links=channel is None)
    if channel and speaker and _is_own(services, viewer, entity, channel, speaker):
        return find_entity(viewer, speaker, with_links=True)
    return entity


def _is_own(services: Services, viewer: Viewer, entity: Entity, channel: str, speaker: str | None) -> bool:
    return speaker in entity.identities and bool(own_identities(services, viewer.connection, channel, speaker))


def _as_known(entity: Entity, asked: str, mentions: Sequence[StoredMessage]) -> Entity:
    """The operator's list helps to find an entity, but tells nobody a name that they have not met."""
    said = [set(message.terms.split()) for message in mentions] if entity.listed else []
    met = [
        name
        for name in (entity.name, *entity.aliases)
        if name not in entity.listed
        or alias_of(name) == alias_of(asked)
        or ((terms := _terms(name)) and any(map(terms.issubset, said)))
    ]
    name, *aliases = met or [asked]
    return replace(entity, name=name, kind=entity.kind if name == entity.name else "name", aliases=tuple(aliases))


def _terms(name: str) -> set[str]:
    return {term for token in tokenize(name) for term in token.terms}


def _mentions(services: Services, viewer: Viewer, entity: Entity, runs: Sequence[Run] = ()) -> list[StoredMessage]:
    """The messages that state its facts, and those that name it in the blocks that do so most."""
    sight = sight_of(services, viewer)
    spellings = [terms for terms in map(_terms, (entity.name, *entity.aliases)) if terms]
    weights = dict.fromkeys(set().union(*spellings), 1.0)
    hits = sight.view.search(Search(weights, sight.scope, _BLOCKS_READ)) if weights else []
    near = messages.in_blocks(viewer.connection, [hit.block for hit in hits])
    naming = [m for m in near if not m.assistant and any(terms.issubset(m.terms.split()) for terms in spellings)]
    stating = messages.by_key(viewer.connection, {member.message for run in runs for member in run.members})
    return sight.visible(sorted({*naming, *stating}, key=messages.chronological, reverse=True))


def _places(services: Services, mentions: Sequence[StoredMessage]) -> list[Place]:
    last_at = {message.channel: message.at for message in reversed(mentions)}
    return [
        Place(
            channel=services.checker.room(channel).address,
            name=services.checker.room(channel).name,
            messages=count,
            last_at=clock.to_datetime(last_at[channel]),
        )
        for channel, count in Counter(message.channel for message in mentions).most_common()
    ]


def _companions(services: Services, entity: Entity, mentions: Sequence[StoredMessage]) -> list[Edge]:
    """The names that come up in the same messages, and who writes those."""
    own = {term for name in (entity.name, *entity.aliases) for term in _terms(name)}
    together = defaultdict(list)
    for message in mentions:
        named = [term[5:].split("_") for term in message.terms.split() if term.startswith("name:")]
        stems = {" ".join(words) for words in named if not own.issuperset(words)}
        author = set() if message.author in entity.identities else {message.name or message.author}
        for name in {*stems, *author}:
            together[name].append(message)
    often = sorted(together, key=lambda name: (-len(together[name]), name))[:_MOST_COMPANIONS]
    return [
        Edge(
            source=entity.name,
            relation="mentioned_with",
            target=_as_written(name, together[name]),
            inferred=True,
            fact=None,
            sources=[
                Source(channel=services.checker.room(m.channel).address, id=m.id, url=web_link(m.url))
                for m in together[name][:_SOURCES_CITED]
            ],
        )
        for name in often
        if len(together[name]) >= _FEWEST_SHARED
    ]


def _as_written(name: str, naming: Sequence[StoredMessage]) -> str:
    """An entity's term holds the stems of its words. A compacted message has only those."""
    text = next((message.text.decode() for message in naming if message.text), "")
    words = {token.terms[-1]: token.text for token in tokenize(text[:_CHARACTERS_READ]) if token.terms}
    return " ".join(words.get(stem, stem) for stem in name.split()) if name.isascii() else name
