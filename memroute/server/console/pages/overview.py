"""The first page: how the memory is doing."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

from fastapi import APIRouter, Response

from memroute import clock
from memroute.api import audit, status
from memroute.models import Result
from memroute.server.console.pages import blocks
from memroute.server.console.request import OperatorForm, SignedIn
from memroute.services import Services
from memroute.store import activity, decisions, state

router = APIRouter()

_COMPACTIONS_SHOWN = 5
_TICKS = 4  # about how many steps a chart's axis has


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


def scale_for(highest: float) -> Scale:
    """Whole, round steps from zero."""
    rough = max(highest / _TICKS, 1)
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    steps = max(math.ceil(highest / step), 1)
    return Scale(step * steps, [step * index for index in range(steps + 1)])


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]
