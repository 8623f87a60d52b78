"""Entities: each one's card, the graph around it, and the list of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from memroute import clock
from memroute.api.facts import When, own_identities, viewing
from memroute.api.mentions import (
    as_mention,
    describe_with_later,
    latest_messages,
    mentions_of,
    read_context_of,
)
from memroute.errors import InvalidInputError
from memroute.facts import confidence
from memroute.facts.describe import Describer
from memroute.facts.entities import ResolvedEntity, facts_about, find_entity, walk
from memroute.facts.names import names_in
from memroute.facts.resolve import ResolvedFact, resolve_each
from memroute.facts.rule_reader import has_name
from memroute.facts.statements import handle_of, is_identity, is_within
from memroute.facts.viewer import Viewer
from memroute.models import Card, Edge, Graph, KnownEntity, Place, Talker
from memroute.router.later_talk import terms_in
from memroute.services import Services
from memroute.store import statements
from memroute.store.messages import StoredMessage
from memroute.text.people import alias_of
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import Trait

_STATEMENTS_A_SUBJECT, _BLOCKS_AN_ENTITY, _FEWEST_BLOCKS, _FEWEST_MENTIONS = 10, 5, 500, 3
_MOST_TALKERS, _MOST_CONVERSATIONS = 10, 5
_MOST_NAMED, _MOST_WRITERS, _FEWEST_SHARED, _SOURCES_CITED = 8, 3, 2, 3


def card(
    services: Services,
    name: str | None = None,
    *,
    as_of: When = None,
    channel: str | None = None,
    speaker: str | None = None,
) -> Card:
    with viewing(services, channel, speaker, as_of) as viewer:
        entity = _entity(services, viewer, name or speaker, channel, speaker)
        own = facts_about(viewer, entity)
        later = [
            head for fact in own if fact.best.subject in entity.handles or not fact.best.object for head in fact.heads()
        ]
        facts = [fact for fact in dict.fromkeys([*own, *later]) if not fact.claim.ends]
        standing = [fact for fact in facts if fact.stands or (fact.status == "upcoming" and as_of is None)]
        standing.sort(key=lambda fact: (not confidence.is_lasting(fact), -confidence.salience(viewer, fact)))
        past = sorted(
            (fact for fact in facts if fact.status in ("superseded", "expired")), key=lambda fact: -fact.held_from
        )
        is_own = channel is None or _is_own(services, viewer, entity, channel, speaker)
        mentions = mentions_of(services, viewer, entity, facts)
        entity = _as_known(entity, name or str(speaker), mentions)
        latest = {message.topic: message for message in reversed(mentions)}
        conversations = [message for message in mentions if latest[message.topic] is message][:_MOST_CONVERSATIONS]
        return Card(
            name=entity.name,
            kind=entity.kind,
            aliases=list(entity.aliases),
            identities=sorted(entity.identities) if is_own else [],
            facts=describe_with_later(services, viewer, standing),
            versions=list(map(Describer(viewer, past).fact, past)),
            discussed_in=_places(services, mentions),
            discussed_by=_talkers([message for message in mentions if message.author not in entity.identities]),
            conversations=[as_mention(services, viewer, message) for message in conversations],
        )


def graph(
    services: Services, name: str, *, hops: int = 3, channel: str | None = None, speaker: str | None = None
) -> Graph:
    with viewing(services, channel, speaker) as viewer:
        entity = _entity(services, viewer, name, channel, speaker)
        edges, affected = walk(viewer, entity, hops, lambda far: find_entity(viewer, far, with_links=channel is None))
        related = {alias_of(end) for edge in edges for end in (edge.source, edge.target)}
        mentions = mentions_of(services, viewer, entity)
        entity = _as_known(entity, name, mentions)
        inferred = _companions(services, viewer, entity, mentions)
        edges += [edge for edge in inferred if alias_of(edge.target) not in related]
        return Graph(name=entity.name, edges=edges, affected=affected)


def known_entities(
    services: Services, *, limit: int = 100, channel: str | None = None, speaker: str | None = None
) -> list[KnownEntity]:
    with viewing(services, channel, speaker) as viewer:
        talk = latest_messages(services, viewer, max(_FEWEST_BLOCKS, _BLOCKS_AN_ENTITY * limit))
        found = {
            each.handle: KnownEntity(
                name=each.name,
                handle=each.handle,
                facts=0,
                messages=len(each.messages),
                last_at=clock.to_datetime(max(message.at for message in each.messages)),
            )
            for each in names_in(viewer, talk)
            if len(each.messages) >= _FEWEST_MENTIONS
        }
        for handle, (name, facts) in _subjects(viewer, limit).items():
            last_at = clock.to_datetime(max(fact.members[-1].at for fact in facts))
            entity = found.get(handle) or KnownEntity(name=name, handle=handle, facts=0, last_at=last_at)
            found[handle] = entity.model_copy(update={"facts": len(facts), "last_at": max(last_at, entity.last_at)})
    return sorted(found.values(), key=lambda each: (each.last_at, each.handle), reverse=True)[:limit]


def _subjects(viewer: Viewer, limit: int) -> dict[str, tuple[str, list[ResolvedFact]]]:
    """The name and the standing facts of each named subject of the latest statements, by handle."""
    seen = viewer.among(statements.latest(viewer.connection, viewer.channels))
    facts = [fact for fact in resolve_each(viewer, list(islice(seen, _STATEMENTS_A_SUBJECT * limit))) if fact.stands]
    describer, find = Describer(viewer, facts), cache(lambda name: find_entity(viewer, name, with_links=False))
    found: dict[str, tuple[str, list[ResolvedFact]]] = {}
    for fact in facts:
        subject = describer.subject(fact)
        handle = fact.best.subject or handle_of(subject)
        if not handle or PLACEHOLDER.search(subject):  # its handle would give the password away
            continue
        if not is_identity(handle) and (entity := find(subject)).kind != "name":
            subject, handle = entity.name, entity.handle
        elif not (is_identity(handle) or fact.best.given or fact.claim.relation or has_name(subject)):
            continue
        found.setdefault(handle, (subject, []))[1].append(fact)
    for handle in sorted((each for each in found if not is_identity(each)), key=len, reverse=True):
        prefixes = (handle[:end] for end in range(2, len(handle)))  # "Atlas demo" is on the card of "Atlas"
        if whole := next((each for each in prefixes if each in found and is_within(handle, each)), None):
            found[whole][1].extend(found.pop(handle)[1])
    return found


def _entity(
    services: Services, viewer: Viewer, name: str | None, channel: str | None, speaker: str | None
) -> ResolvedEntity:
    if not name or not alias_of(name):
        raise InvalidInputError("name: give a name or an identity, or a speaker for their own card")
    entity = find_entity(viewer, name, with_links=channel is None)
    if channel and speaker and _is_own(services, viewer, entity, channel, speaker):
        return find_entity(viewer, speaker, with_links=True)
    return entity


def _is_own(services: Services, viewer: Viewer, entity: ResolvedEntity, channel: str, speaker: str | None) -> bool:
    return speaker in entity.identities and bool(own_identities(services, viewer.connection, channel, speaker))


def _as_known(entity: ResolvedEntity, asked: str, mentions: Sequence[StoredMessage]) -> ResolvedEntity:
    """The operator's list helps to find an entity, but tells nobody a name that they have not met."""
    said = [set(message.terms.split()) for message in mentions] if entity.listed else []
    met = [
        name
        for name in (entity.name, *entity.aliases)
        if name not in entity.listed
        or alias_of(name) == alias_of(asked)
        or ((terms := terms_in(name)) and any(map(terms.issubset, said)))
    ]
    name, *aliases = met or [asked]
    return replace(
        entity,
        name=_as_written(name, mentions) if entity.kind == "name" else name,
        kind=entity.kind if name == entity.name else "name",
        aliases=tuple(aliases),
    )


def _as_written(name: str, mentions: Sequence[StoredMessage]) -> str:
    """A name that was asked for in lower case gets the capitals that people give it."""
    texts = (message.text.decode() for message in mentions if message.text and not message.traits & Trait.SECRET)
    pattern = re.compile(rf"(?<=\w )({re.escape(name)})\b", re.IGNORECASE)
    written = Counter(match[1] for text in texts if (match := pattern.search(text))) if name.islower() else Counter()
    return next((each for each, _ in written.most_common() if each != name), name)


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


def _talkers(mentions: Sequence[StoredMessage]) -> list[Talker]:
    latest = {message.author: message for message in reversed(mentions)}
    return [
        Talker(name=latest[author].name or author, messages=count, last_at=clock.to_datetime(latest[author].at))
        for author, count in Counter(message.author for message in mentions).most_common(_MOST_TALKERS)
    ]


def _companions(
    services: Services, viewer: Viewer, entity: ResolvedEntity, mentions: Sequence[StoredMessage]
) -> list[Edge]:
    """The names that come up in the same messages, and who writes those."""
    own = set[str]().union(*map(terms_in, (entity.name, *entity.aliases)))
    reader = read_context_of(services, viewer)
    found = names_in(viewer, mentions, lambda term: reader.blocks_holding(f"name:{term}") >= _FEWEST_SHARED)
    named = {each.name: each.messages for each in found if not own.issuperset(terms_in(each.name))}
    writers = defaultdict[str, set[StoredMessage]](set)
    for message in (each for each in mentions if each.author not in entity.identities):
        writers[message.name or message.author].add(message)
    together = _commonest(writers, _MOST_WRITERS)
    for name, its in _commonest({name: its for name, its in named.items() if name != entity.name}, _MOST_NAMED).items():
        together[name] = its | writers[name]
    return [
        Edge(
            source=entity.name,
            relation="mentioned_with",
            target=name,
            inferred=True,
            fact=None,
            sources=[as_mention(services, viewer, m).source for m in mentions if m in together[name]][:_SOURCES_CITED],
        )
        for name in _commonest(together, len(together))
    ]


def _commonest(by_name: dict[str, set[StoredMessage]], most: int) -> dict[str, set[StoredMessage]]:
    names = sorted(by_name, key=lambda name: (-len(by_name[name]), name))[:most]
    return {name: by_name[name] for name in names if len(by_name[name]) >= _FEWEST_SHARED}
