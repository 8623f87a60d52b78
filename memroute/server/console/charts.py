"""The geometry of the charts. Widths are percentages, so that a chart fits any screen and its text keeps its size."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from memroute.facts.records import Fact

_TICKS = 4
_NARROWEST_SPAN = 0.8


class Scale(NamedTuple):
    top: float
    ticks: list[float]


class Span(NamedTuple):
    fact: Fact
    start: float
    width: float


class Validity(NamedTuple):
    rows: dict[tuple[str, str], list[list[Span]]]  # by subject and attribute; values that held together get a lane each
    ticks: list[tuple[float, datetime]]
    marker: float


def scale_for(highest: float) -> Scale:
    """Whole, round steps from zero."""
    rough = max(highest / _TICKS, 1)
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    steps = max(math.ceil(highest / step), 1)
    return Scale(step * steps, [step * index for index in range(steps + 1)])


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def validity(facts: Sequence[Fact], now: datetime, marked: datetime) -> Validity:
    """When each value held, on one axis that also shows the moment asked about."""
    moments = [now, marked, *(fact.held_from for fact in facts), *(f.held_until for f in facts if f.held_until)]
    margin = max((max(moments) - min(moments)) * 0.04, timedelta(hours=12))
    first, length = min(moments) - margin, max(moments) - min(moments) + 2 * margin

    def place(moment: datetime) -> float:
        return round(100 * ((moment - first) / length), 2)

    rows = defaultdict[tuple[str, str], list[list[Span]]](list)
    for fact in sorted(facts, key=lambda fact: fact.held_from):
        start, end = place(fact.held_from), place(fact.held_until) if fact.held_until else 100
        span, lanes = Span(fact, start, max(end - start, _NARROWEST_SPAN)), rows[fact.subject, fact.attribute]
        if free := next(
            (lane for lane in lanes if (ended := lane[-1].fact.held_until) and ended <= fact.held_from), None
        ):
            free.append(span)
        else:
            lanes.append([span])
    ticks = [(share, first + length * share / 100) for share in (12.5, 37.5, 62.5, 87.5)]
    return Validity(dict(rows), ticks, place(marked))
