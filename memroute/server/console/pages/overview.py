"""The first page: how the memory is doing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from fastapi import APIRouter, Response

from memroute import clock
from memroute.api import audit, status
from memroute.models import Fact, Result
from memroute.server.console.pages import blocks
from memroute.server.console.request import OperatorForm, SignedIn
from memroute.services import Services
from memroute.store import activity, decisions, state

router = APIRouter()

_COMPACTIONS_SHOWN = 5

_TICKS = 4
_NARROWEST_SPAN = 0.8


class DayTraffic(Result):
    """How many of one day's messages are hot, and how many are compacted."""

    day: date
    hot: int
    cold: int


class DecisionTime(Result):
    """How long one context call took."""

    decision: str
    at: datetime
    milliseconds: float


def traffic(services: Services, days: int = 60) -> list[DayTraffic]:
    """The number of messages on each day, up to the day of the latest. A message counts on the day its block ended."""
    zone, now = services.settings.timezone, clock.now()
    with services.database.read() as connection:
        last = clock.to_datetime(activity.latest(connection, now) or now).astimezone(zone).date()
        dates = [last - timedelta(days=back) for back in range(days - 1, -2, -1)]
        starts = [clock.to_micros(datetime.combine(day, time.min, zone)) for day in dates]
        volumes = [activity.between(connection, start, end) for start, end in pairwise(starts)]
    return [DayTraffic(day=day, hot=v.hot, cold=v.messages - v.hot) for day, v in zip(dates, volumes, strict=False)]


def latencies(services: Services, limit: int = 120) -> list[DecisionTime]:
    """The latest context calls, oldest first."""
    services.save_decisions()
    with services.database.read() as connection:
        found = decisions.latest_timings(connection, limit)
    return [DecisionTime(decision=id, at=clock.to_datetime(at), milliseconds=took) for id, at, took in reversed(found)]


def last_scheduled_compaction(services: Services) -> datetime | None:
    with services.database.read() as connection:
        at = state.read(connection).compacted_at
    return clock.to_datetime(at) if at else None


@router.get("/")
def show_overview(visit: SignedIn) -> Response:
    services = visit.services
    days, timings = traffic(services), latencies(services)
    took = [timing.milliseconds for timing in timings]
    return visit.page(
        "overview",
        status=status.status(services),
        adapters=visit.request.app.state.adapters(),
        days=days,
        traffic_scale=scale_for(max(day.hot + day.cold for day in days)),
        timings=timings,
        latency_scale=scale_for(max(took, default=0)),
        median=percentile(took, 0.5) if took else None,
        slow=percentile(took, 0.95) if took else None,
        to_review=blocks.count_awaiting_review(services),
        most_counted=blocks.MOST_COUNTED,
        compactions=audit.audit_log(services, None, _COMPACTIONS_SHOWN, "compact").records,
        compaction=services.settings.compaction,
        last_run=last_scheduled_compaction(services),
    )


@router.post("/retry")
def retry(visit: OperatorForm) -> Response:
    if left := status.retry(visit.services).set_aside:
        return visit.telling(visit.redirect("/"), f"They were tried again. Still set aside: {left:,}.", "warn")
    return visit.telling(visit.redirect("/"), "No event is set aside any more.")


class Scale(NamedTuple):
    """A chart's vertical axis."""

    top: float
    ticks: list[float]


class TimelineBar(NamedTuple):
    """The period in which a fact held, in per cent of the chart's width."""

    fact: Fact
    start: float
    width: float


class Validity(NamedTuple):
    """The chart of when each of an entity's values held."""

    rows: dict[
        tuple[str, str], list[list[TimelineBar]]
    ]  # by subject and attribute; values that held together get a lane each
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
