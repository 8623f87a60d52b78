"""Finds what a name stands for, its facts and its relations, through the names that a viewer may know."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from memroute.clock import BEGINNING, END
from memroute.facts.describe import Describer
from memroute.facts.resolve import ResolvedFact, resolve_each
from memroute.facts.statements import handle_of, id_of, is_identity, prefix_of_parts
from memroute.facts.viewer import Viewer
from memroute.models import Affected, Edge
from memroute.store import messages, names, statements
from memroute.store.names import EVERYWHERE, Name
from memroute.store.statements import Statement
from memroute.text.people import alias_of

_MOST_STATEMENTS = 300  # under one handle
_MOST_NODES = 200


@dataclass(frozen=True)
class ResolvedEntity:
    """A person or a thing, with every name by which this viewer knows it."""

    name: str
    kind: str
    aliases: tuple[str, ...]
    identities: frozenset[str]
    handles: frozenset[str]
    listed: frozenset[str]  # the names that a viewer has from the operator's list alone, and so may not be told

    @property
    def handle(self) -> str:
        """What to look it up by."""
        return min(self.identities, default=handle_of(self.name))


def find_entity(viewer: Viewer, name: str, *, with_links: bool) -> ResolvedEntity:
    """Without `with_links` a person is only the identities that go by this name, so that no link shows."""
    handle = handle_of(name)
    called = [] if is_identity(name) else known_names(viewer, {handle, alias_of(name)})
    things = {each.target: each.kind for each in called if each.kind != "person"}
    identities = {name} if is_identity(name) else set() if things else _bearers(called, handle)
    if len(set(map(viewer.person, identities))) > 1 and not _is_whole_name(called, handle):
        identities = set()  # "Wang" alone could be any of them
    if with_links:
        identities = {linked for identity in identities for linked in viewer.person(identity)}
    known = _known(
        viewer, names.of(viewer.connection, identities | things.keys(), anywhere=viewer.scope.is_unrestricted)
    )
    labels = list(dict.fromkeys(each.label for each in known if each.label))
    aliases = dict.fromkeys([*labels, *(each.alias for each in known if each.source)])
    handles = {handle, *identities, *map(handle_of, aliases), *_unshared(viewer, known)}
    title = min(things) if things else labels[0] if labels else name
    kind = things[title] if things else "person" if identities else "name"
    others = tuple(alias for alias in aliases if alias != title)
    learned = {written for each in known if each.channel != EVERYWHERE for written in (each.label, each.alias)}
    listed = set() if viewer.scope.is_unrestricted else {title, *others} - learned
    return ResolvedEntity(title, kind, others, frozenset(identities), frozenset(handles - {""}), frozenset(listed))


def evident_person(viewer: Viewer, identity: str) -> frozenset[str]:
    """Of the identities linked with this one, those that the viewer knows by a name of its own."""
    if len(linked := viewer.person(identity)) == 1:
        return linked
    known = _known(viewer, names.of(viewer.connection, linked))
    own = {each.alias for each in known if each.target == identity}
    return frozenset({identity, *(each.target for each in known if each.alias in own)})


def facts_about(viewer: Viewer, entity: ResolvedEntity) -> list[ResolvedFact]:
    """With those about its parts, and the relations that lead to it."""
    connection, found = viewer.connection, list[Statement]()
    for handle in entity.handles:
        found += _first(viewer, chain(statements.about(connection, handle), statements.pointing_at(connection, handle)))
        if not is_identity(handle) and (entity.kind != "person" or handle == handle_of(entity.name)):
            found += _first(viewer, statements.about_parts_of(connection, prefix_of_parts(handle)))
    return resolve_each(viewer, found)


def _relations_of(viewer: Viewer, entity: ResolvedEntity) -> list[ResolvedFact]:
    """The standing relations with this very entity at either end."""
    connection, found = viewer.connection, list[Statement]()
    for handle in entity.handles:
        found += _first(viewer, (each for each in statements.about(connection, handle) if each.object))
        found += _first(viewer, statements.pointing_at(connection, handle))
    return [fact for fact in resolve_each(viewer, found) if fact.stands and fact.best.object]


def _first(viewer: Viewer, found: Iterable[Statement]) -> Iterator[Statement]:
    return islice(viewer.among(found), _MOST_STATEMENTS)


def _bearers(called: list[Name], handle: str) -> set[str]:
    whole = {each.target for each in called if alias_of(each.label) == handle}
    return whole or {each.target for each in called}


def _is_whole_name(called: list[Name], handle: str) -> bool:
    return any(alias_of(each.label) == handle for each in called)


def _unshared(viewer: Viewer, own: list[Name]) -> set[str]:
    """The short forms of a name, such as "Ann" or 老张, that nobody else here goes by."""
    aliases, targets = {each.alias for each in own}, {each.target for each in own}
    shared = known_names(viewer, aliases)
    return aliases - {each.alias for each in shared if targets.isdisjoint(viewer.person(each.target))}


def known_names(viewer: Viewer, aliases: set[str]) -> list[Name]:
    """Whom and what the viewer knows under these aliases."""
    return _known(viewer, names.called(viewer.connection, aliases, anywhere=viewer.scope.is_unrestricted))


def _known(viewer: Viewer, found: list[Name]) -> list[Name]:
    """A name learned where the viewer cannot read means nothing to them."""
    whole = (each for each in found if not _is_piece_of_a_nickname(each))
    near = [each for each in whole if each.channel == EVERYWHERE or _was_visible(viewer, each)]
    sources = messages.by_key(viewer.connection, {each.source for each in near if each.source})
    readable = {0, *(message.key for message in sources if viewer.scope.reach(message.channel).since <= message.at)}
    return [each for each in near if each.source in readable]


def _is_piece_of_a_nickname(name: Name) -> bool:
    """The word "Lee" stands for Ann Lee and "ann" for ann.lee, but "gnome" does not stand for craig_gnome."""
    if name.kind != "person" or name.source or not name.label.isascii():
        return False
    parts = alias_of(name.label).split()
    return name.alias in parts and len(parts) > 1 and not re.search(r"[a-z][ .][a-z]", name.label, re.IGNORECASE)


def _was_visible(viewer: Viewer, name: Name) -> bool:
    since = viewer.scope.reach(name.channel).since
    if since in (BEGINNING, END):
        return since == BEGINNING
    return names.has_used_name(viewer.connection, name.channel, name.target, name.label, since)


class _Arc(NamedTuple):
    edge: Edge
    far: str  # the other end, as it is filed
    far_name: str
    passes_on: bool  # whether a change at the near end reaches the far one


def walk(
    viewer: Viewer, start: ResolvedEntity, hops: int, find: Callable[[str], ResolvedEntity]
) -> tuple[list[Edge], list[Affected]]:
    """A change reaches what depends on a thing, whoever owns it, and the members of a group that it reaches."""
    edges: dict[str | None, Edge] = {}
    affected: list[Affected] = []
    visited = set(start.handles)
    layer = [(start, list[Edge]())]
    for _ in range(hops):
        reached = []
        for entity, path in layer:
            for arc in _arcs(viewer, entity):
                if arc.passes_on or not path:
                    edges.setdefault(arc.edge.fact, arc.edge)
                if arc.passes_on and arc.far not in visited and len(affected) < _MOST_NODES:
                    far = find(arc.far)
                    visited |= far.handles
                    affected.append(Affected(name=arc.far_name, path=[*path, arc.edge]))
                    reached.append((far, [*path, arc.edge]))
        layer = reached
    return list(edges.values()), affected


def _arcs(viewer: Viewer, entity: ResolvedEntity) -> Iterator[_Arc]:
    facts = sorted(_relations_of(viewer, entity), key=lambda fact: fact.first.order)
    describer = Describer(viewer, facts)
    for fact in facts:
        subject, value = describer.subject(fact), describer.value(fact)
        is_subject = fact.best.subject in entity.handles
        far, far_name = (str(fact.best.object), value) if is_subject else (fact.best.subject, subject)
        yield _Arc(_edge(describer, fact), far, far_name, is_subject == (fact.claim.relation == "owns"))


def _edge(describer: Describer, fact: ResolvedFact) -> Edge:
    """The claim that somebody owns a thing is filed under the thing."""
    ends = [describer.subject(fact), describer.value(fact)]
    source, target = reversed(ends) if fact.claim.relation == "owns" else ends
    return Edge.model_validate(
        {
            "source": source,
            "relation": fact.claim.relation,
            "target": target,
            "inferred": False,
            "fact": id_of(fact.first.key),
            "sources": describer.sources(fact.members),
        }
    )
