"""Lays out the two drawings on an entity's page: when each value held, and the graph of its relations."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from memroute.models import Edge, Fact, Graph

_NARROWEST_SPAN = 0.8  # in per cent of the chart's width
_MOST_NODES, _MOST_INFERRED = 40, 4
_WIDTH, _HEIGHT = 136, 32  # of a node
_COLUMN, _ROW, _MARGIN = 272, 56, 12
_LABEL_CELLS = 17  # a Chinese character takes two


class TimelineBar(NamedTuple):
    """The period in which a fact held, in per cent of the chart's width."""

    fact: Fact
    start: float
    width: float


class Validity(NamedTuple):
    """The chart of when each of an entity's values held."""

    # By subject and attribute. Values that held at the same time get a lane each.
    rows: dict[tuple[str, str], list[list[TimelineBar]]]
    ticks: list[tuple[float, datetime]]
    marker: float


def validity(facts: Sequence[Fact], now: datetime, marked: datetime) -> Validity:
    """When each value held, on one axis that also shows the moment asked about."""
    moments = [now, marked, *(fact.held_from for fact in facts), *(f.held_until for f in facts if f.held_until)]
    margin = max((max(moments) - min(moments)) * 0.04, timedelta(hours=12))
    first, length = min(moments) - margin, max(moments) - min(moments) + 2 * margin

    def place(moment: datetime) -> float:
        return round(100 * ((moment - first) / length), 2)

    rows = defaultdict[tuple[str, str], list[list[TimelineBar]]](list)
    for fact in sorted(facts, key=lambda fact: fact.held_from):
        start, end = place(fact.held_from), place(fact.held_until) if fact.held_until else 100
        span, lanes = TimelineBar(fact, start, max(end - start, _NARROWEST_SPAN)), rows[fact.subject, fact.attribute]
        if free := next(
            (lane for lane in lanes if (ended := lane[-1].fact.held_until) and ended <= fact.held_from), None
        ):
            free.append(span)
        else:
            lanes.append([span])
    ticks = [(share, first + length * share / 100) for share in (12.5, 37.5, 62.5, 87.5)]
    return Validity(dict(rows), ticks, place(marked))


class Node(NamedTuple):
    """An entity's box in the drawing of a graph."""

    name: str
    label: str
    x: float
    y: float
    role: str  # centre, affected or plain


class GraphLine(NamedTuple):
    """A relation's curve in the drawing of a graph, as an SVG path."""

    edge: Edge
    path: str
    label_x: float
    label_y: float


class Picture(NamedTuple):
    """A graph, laid out for the SVG template."""

    nodes: list[Node]
    lines: list[GraphLine]
    width: float
    height: float
    left_out: int
    node_width: int = _WIDTH
    node_height: int = _HEIGHT


def draw(graph: Graph) -> Picture:
    edges = [edge for edge in graph.edges if not edge.inferred]
    edges += [edge for edge in graph.edges if edge.inferred][:_MOST_INFERRED]
    columns = _columns(graph.name.casefold(), edges)
    written = {end.casefold(): end for edge in edges for end in (edge.source, edge.target)}
    written[graph.name.casefold()] = graph.name
    affected = {each.name.casefold() for each in graph.affected}
    tallest, nodes = max(map(len, columns)), {}
    for column, keys in enumerate(columns):
        for row, key in enumerate(keys):
            role = "centre" if key == graph.name.casefold() else "affected" if key in affected else "plain"
            y = _MARGIN + _ROW * (row + (tallest - len(keys)) / 2)
            nodes[key] = Node(written[key], _shortened(written[key]), _MARGIN + _COLUMN * column, y, role)
    ends = [(edge, nodes.get(edge.source.casefold()), nodes.get(edge.target.casefold())) for edge in edges]
    lines = [_line(edge, source, target) for edge, source, target in ends if source and target and source != target]
    width, height = _COLUMN * (len(columns) - 1) + _WIDTH, _ROW * (tallest - 1) + _HEIGHT
    return Picture(
        list(nodes.values()), lines, width + 2 * _MARGIN, height + 2 * _MARGIN, len(graph.edges) - len(lines)
    )


def _columns(centre: str, edges: list[Edge]) -> list[list[str]]:
    """Each node stands one column further out than the node that it was reached from."""
    neighbours = defaultdict(list)
    for edge in edges:
        neighbours[edge.source.casefold()].append((edge.target.casefold(), 1))
        neighbours[edge.target.casefold()].append((edge.source.casefold(), -1))
    depth, queue = {centre: 0}, [centre]
    # The edges may use an alias of the centre, so a node that is not connected to it starts in the centre's column.
    for root in (centre, *neighbours):
        if root not in depth and len(depth) < _MOST_NODES:
            depth[root], queue = 0, [root]
        while queue:
            near = queue.pop(0)
            for far, side in neighbours.get(near, ()):
                if far not in depth and len(depth) < _MOST_NODES:
                    depth[far] = depth[near] + (side if depth[near] == 0 else 1 if depth[near] > 0 else -1)
                    queue.append(far)
    return [[key for key in depth if depth[key] == column] for column in sorted(set(depth.values()))]


def _line(edge: Edge, source: Node, target: Node) -> GraphLine:
    start = source.x + _WIDTH * (source.x < target.x)
    end = target.x + _WIDTH * (target.x < source.x)
    y1, y2 = source.y + _HEIGHT / 2, target.y + _HEIGHT / 2
    bend = (start + end) / 2 if start != end else start - _HEIGHT
    return GraphLine(edge, f"M{start} {y1}C{bend} {y1} {bend} {y2} {end} {y2}", bend, (y1 + y2) / 2)


def _shortened(name: str) -> str:
    cells = 0
    for place, character in enumerate(name):
        cells += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if cells > _LABEL_CELLS:
            return f"{name[: place - 1]}…"
    return name
