"""Entities: each one's card, the graph around it, and the list of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from memroute import clock
from memroute.api.facts import When, own_identities, viewing
from memroute.api.mentions import as_mention, describe_with_later, mentions_of, terms_in
from memroute.errors import InvalidInputError
from memroute.facts import confidence
from memroute.facts.describe import Describer
from memroute.facts.entities import ResolvedEntity, facts_about, find_entity, walk
from memroute.facts.resolve import ResolvedFact, resolve_each
from memroute.facts.rule_reader import has_name
from memroute.facts.statements import handle_of, is_identity, is_within
from memroute.facts.viewer import Viewer
from memroute.models import Card, Edge, Graph, KnownEntity, Place, Talker
from memroute.services import Services
from memroute.store import statements
from memroute.store.messages import StoredMessage
from memroute.text import dictionary
from memroute.text.people import alias_of
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import tokenize

_CHARACTERS_READ = 5000
_STATEMENTS_A_SUBJECT = 10
_MOST_TALKERS, _MOST_CONVERSATIONS = 10, 5
_MOST_COMPANIONS, _FEWEST_SHARED, _SOURCES_CITED = 10, 2, 3


def card(
    services: Services,
    name: str | None = None,
    *,
    as_of: When = None,
    channel: str | None = None,
    speaker: str | None = None,
) -> Card:
    """The facts of a person or a thing, and who talks of it where. Without `name`, of the speaker."""
    with viewing(services, channel, speaker, as_of) as viewer:
        entity = _entity(services, viewer, name or speaker, channel, speaker)
        own = facts_about(viewer, entity)
        later = [
            head for run in own if run.best.subject in entity.handles or not run.best.object for head in run.heads()
        ]
        runs = [run for run in dict.fromkeys([*own, *later]) if not run.claim.ends]
        standing = [run for run in runs if run.stands or (run.status == "upcoming" and as_of is None)]
        standing.sort(key=lambda run: (not confidence.is_lasting(run), -confidence.salience(viewer, run)))
        past = sorted((run for run in runs if run.status in ("superseded", "expired")), key=lambda run: -run.held_from)
        is_own = channel is None or _is_own(services, viewer, entity, channel, speaker)
        mentions = mentions_of(services, viewer, entity, runs)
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
    """The relations around an entity, and who and what a change to it would affect."""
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
    """The people and named things of the latest facts that stand, most recently discussed first."""
    with viewing(services, channel, speaker) as viewer:
        seen = viewer.among(statements.latest(viewer.connection, viewer.channels))
        runs = [run for run in resolve_each(viewer, list(islice(seen, _STATEMENTS_A_SUBJECT * limit))) if run.stands]
        describer, find = Describer(viewer, runs), cache(lambda name: find_entity(viewer, name, with_links=False))
        names, facts = dict[str, str](), defaultdict[str, list[ResolvedFact]](list)
        for run in runs:
            subject = describer.subject(run)
            handle = run.best.subject or handle_of(subject)
            if not handle or PLACEHOLDER.search(subject):  # its handle would give the password away
                continue
            if not is_identity(handle) and (entity := find(subject)).kind != "name":
                subject, handle = entity.name, min(entity.identities, default=handle_of(entity.name))
            elif not (is_identity(handle) or run.best.given or run.claim.relation or has_name(subject)):
                continue
            names.setdefault(handle, subject)
            facts[handle].append(run)
        wholes = defaultdict[str, list[ResolvedFact]](list)
        for handle, its in facts.items():  # "Atlas demo" is on the card of "Atlas"
            prefixes = (handle[:end].rstrip() for end in range(2, len(handle) + 1))
            whole = (
                handle
                if is_identity(handle)
                else next((p for p in prefixes if p in facts and is_within(handle, p)), handle)
            )
            wholes[whole] += its
        return [
            KnownEntity(
                name=names[handle],
                handle=handle,
                facts=len(its),
                last_at=clock.to_datetime(max(run.members[-1].at for run in its)),
            )
            for handle, its in islice(wholes.items(), limit)
        ]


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
    return replace(entity, name=name, kind=entity.kind if name == entity.name else "name", aliases=tuple(aliases))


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
    named, together = defaultdict[str, list[StoredMessage]](list), defaultdict[str, set[StoredMessage]](set)
    for message in mentions:
        for stems in _whole_names(message):
            named[stems] += [message] * (not own.issuperset(stems.split()))
        if message.author not in entity.identities:
            together[message.name or message.author].add(message)
    for stems in sorted(named, key=lambda stems: (-len(named[stems]), stems))[: 3 * _MOST_COMPANIONS]:
        other = find_entity(viewer, name := _as_written(stems, named[stems]), with_links=False)
        if other.kind != "name" and other.name not in other.listed:
            together[other.name].update(named[stems] if other.name != entity.name else ())
        elif not _is_ordinary(name):
            together[name].update(named[stems])
    often = sorted(together, key=lambda name: (-len(together[name]), name))[:_MOST_COMPANIONS]
    return [
        Edge(
            source=entity.name,
            relation="mentioned_with",
            target=name,
            inferred=True,
            fact=None,
            sources=[as_mention(services, viewer, m).source for m in mentions if m in together[name]][:_SOURCES_CITED],
        )
        for name in often
        if len(together[name]) >= _FEWEST_SHARED
    ]


def _whole_names(message: StoredMessage) -> Iterator[str]:
    """A name of several words is also indexed under each, and those pieces are no names of their own."""
    names = {term[5:].replace("_", " ") for term in message.terms.split() if term.startswith("name:")}
    return (name for name in names if not any(f" {name} " in f" {other} " for other in names - {name}))


def _is_ordinary(name: str) -> bool:
    """A capital or a tagger's guess does not make a name of a word in the dictionary."""
    return " " not in name and (dictionary.is_ordinary_word(name) if name.isascii() else bool(dictionary.senses(name)))


def _as_written(name: str, naming: Sequence[StoredMessage]) -> str:
    """An entity's term holds the stems of its words. A compacted message has only those."""
    text = next((message.text.decode() for message in naming if message.text), "")
    words = {token.terms[-1]: token.text for token in tokenize(text[:_CHARACTERS_READ]) if token.terms}
    return " ".join(words.get(stem, stem) for stem in name.split()) if name.isascii() else name
