"""Entities, their facts over time, and conflicts."""

import unicodedata
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Response

from memroute.api import entities, facts, rulings
from memroute.errors import StaleError
from memroute.events import Moment
from memroute.models import Edge, Graph
from memroute.server.console.pages import overview
from memroute.server.console.request import Day, OperatorForm, PageNumber, Sent, SignedIn, Typed

router = APIRouter()

_CONFLICTS_A_PAGE, _SETTLEMENTS_SHOWN, _FACTS_SHOWN = 20, 10, 40

_MOST_NODES, _MOST_INFERRED = 40, 4
_WIDTH, _HEIGHT = 136, 32  # of a node
_COLUMN, _ROW, _MARGIN = 272, 56, 12
_LABEL_CELLS = 17  # a Chinese character takes two


@router.get("/entities")
def show_entities(visit: SignedIn) -> Response:
    return visit.page("entities", entities=entities.known_entities(visit.services, limit=60))


@router.get("/entity")
def show_entity(visit: SignedIn, name: Typed, as_of: Day = None) -> Response:
    now, then = datetime.now(UTC), visit.end_of(as_of)
    today = entities.card(visit.services, name)
    card = entities.card(visit.services, name, as_of=then) if then else today
    graph = entities.graph(visit.services, name)
    visit.reads([today, card, graph])
    drawn = [*today.facts[:_FACTS_SHOWN], *today.versions[:_FACTS_SHOWN]]
    return visit.page(
        "entity",
        name=name,
        card=card,
        facts=card.facts[:_FACTS_SHOWN],
        as_of=as_of,
        validity=overview.validity(drawn, now, then or now),
        graph=graph,
        picture=draw(graph),
    )


@router.get("/fact")
def show_fact(visit: SignedIn, id: Typed) -> Response:
    return visit.page("fact", id=id, history=visit.reads(facts.history(visit.services, id)))


@router.get("/conflicts")
def show_conflicts(visit: SignedIn, page: PageNumber = 1) -> Response:
    shown = slice(_CONFLICTS_A_PAGE * (page - 1), _CONFLICTS_A_PAGE * page)
    found = facts.conflicts(visit.services, limit=shown.stop + 1)
    settled = rulings.latest_settlements(visit.services, _SETTLEMENTS_SHOWN)
    visit.reads([found[shown], settled])
    return visit.page("conflicts", conflicts=found[shown], settled=settled, page=page, has_more=len(found) > shown.stop)


@router.post("/conflicts")
def settle_conflict(
    visit: OperatorForm, fact: Sent, other: Sent, action: Annotated[Literal["supersede", "coexist", "merge"], Form()]
) -> Response:
    try:
        rulings.settle_conflict(visit.services, fact, other, action, actor=visit.actor)
    except StaleError:
        return visit.telling(
            visit.redirect("/conflicts"), "Nothing was changed: that pair was already settled.", "warn"
        )
    return visit.telling(visit.redirect("/conflicts"), "The conflict is settled. You can undo that below.")


@router.post("/fact/undo")
def undo_ruling(
    visit: OperatorForm, id: Sent, at: Annotated[Moment, Form()], back: Annotated[Literal["fact", "conflicts"], Form()]
) -> Response:
    page = visit.redirect("/fact", id=id) if back == "fact" else visit.redirect("/conflicts")
    try:
        rulings.undo_ruling(visit.services, id, at, actor=visit.actor)
    except StaleError:
        return visit.telling(page, "Nothing was changed: that ruling was already undone.", "warn")
    return visit.telling(page, "The ruling is undone.")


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
