"""What has been happening: traffic by day, how long contexts took, and the decisions behind them."""

from datetime import date, datetime, time, timedelta
from itertools import pairwise

from memroute import clock
from memroute.operations.browsing import numbers_in
from memroute.operations.chat import tidy_decisions
from memroute.operations.parts import Parts
from memroute.results import Explanation, Result
from memroute.store import activity, decisions, state


class Day(Result):
    day: date
    hot: int
    cold: int


class Timing(Result):
    decision: str
    at: datetime
    milliseconds: float


class DecisionPage(Result):
    decisions: list[Explanation]
    next: str | None


def traffic(parts: Parts, days: int = 60) -> list[Day]:
    """Messages on each of the days that end with the latest message. Each counts on the day that its block ended."""
    zone, now = parts.settings.timezone, clock.now()
    with parts.database.read() as connection:
        last = clock.to_datetime(activity.latest(connection, now) or now).astimezone(zone).date()
        dates = [last - timedelta(days=back) for back in range(days - 1, -2, -1)]
        starts = [clock.to_micros(datetime.combine(day, time.min, zone)) for day in dates]
        volumes = [activity.between(connection, start, end) for start, end in pairwise(starts)]
    return [Day(day=day, hot=v.hot, cold=v.messages - v.hot) for day, v in zip(dates, volumes, strict=False)]


def latencies(parts: Parts, limit: int = 120) -> list[Timing]:
    """The latest context calls, oldest first."""
    parts.save_decisions()
    with parts.database.read() as connection:
        found = decisions.latest_timings(connection, limit)
    return [Timing(decision=id, at=clock.to_datetime(at), milliseconds=took) for id, at, took in reversed(found)]


def page_of_decisions(
    parts: Parts, channel: str | None = None, cursor: str | None = None, limit: int = 40
) -> DecisionPage:
    """Newest first."""
    [before] = numbers_in(cursor, 1) if cursor else [clock.END]
    tidy_decisions(parts)
    with parts.database.read() as connection:
        found = decisions.page(connection, channel, before, limit + 1)
    return DecisionPage(
        decisions=[Explanation.model_validate_json(explanation) for _, explanation in found[:limit]],
        next=str(found[limit - 1][0]) if len(found) > limit else None,
    )


def last_scheduled_compaction(parts: Parts) -> datetime | None:
    with parts.database.read() as connection:
        at = state.read(connection).compacted_at
    return clock.to_datetime(at) if at else None
