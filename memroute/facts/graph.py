"""Walks the stated relations around an entity, and works out who a change to it would reach."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from memroute.facts.describing import Describer
from memroute.facts.entities import Entity, relations_of
from memroute.facts.fold import Run
from memroute.facts.statements import id_of
from memroute.facts.viewer import Viewer
from memroute.models import Affected, Edge

_MOST_NODES = 200


class _Arc(NamedTuple):
    edge: Edge
    far: str  # the other end, as it is filed
    far_name: str
    passes_on: bool  # whether a change at the near end reaches the far one


def walk(viewer: Viewer, start: Entity, hops: int, find: Callable[[str], Entity]) -> tuple[list[Edge], list[Affected]]:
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


def _arcs(viewer: Viewer, entity: Entity) -> Iterator[_Arc]:
    runs = sorted(relations_of(viewer, entity), key=lambda run: run.first.order)
    describer = Describer(viewer, runs)
    for run in runs:
        subject, value = describer.subject(run), describer.value(run)
        is_subject = run.best.subject in entity.handles
        far, far_name = (str(run.best.object), value) if is_subject else (run.best.subject, subject)
        yield _Arc(_edge(describer, run), far, far_name, is_subject == (run.claim.relation == "owns"))


def _edge(describer: Describer, run: Run) -> Edge:
    """The claim that somebody owns a thing is filed under the thing."""
    ends = [describer.subject(run), describer.value(run)]
    source, target = reversed(ends) if run.claim.relation == "owns" else ends
    return Edge.model_validate(
        {
            "source": source,
            "relation": run.claim.relation,
            "target": target,
            "inferred": False,
            "fact": id_of(run.first.key),
            "sources": describer.sources(run.members),
        }
    )
