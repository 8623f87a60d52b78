"""What has been happening: traffic by day, how long contexts took, their decisions, and what facts are about."""

from collections import defaultdict
from datetime import date, datetime, time, timedelta
from itertools import islice, pairwise

from memroute import clock
from memroute.api.chat import tidy_decisions
from memroute.api.messages import numbers_in
from memroute.facts.statements import claim_of, is_identity
from memroute.models import Explanation, Result
from memroute.services import Services
from memroute.store import activity, decisions, state, statements

_STATEMENTS_READ = 2000


class Day(Result):
    day: date
    hot: int
    cold: int


class DecisionTime(Result):
    decision: str
    at: datetime
    milliseconds: float


class TrendingSubject(Result):
    handle: str  # what to pass to `card`
    name: str | None  # None for an identity
    statements: int
    last_at: datetime


class DecisionPage(Result):
    decisions: list[Explanation]
    next: str | None


def traffic(services: Services, days: int = 60) -> list[Day]:
    """Messages on each of the days that end with the latest message. Each counts on the day that its block ended."""
    zone, now = services.settings.timezone, clock.now()
    with services.database.read() as connection:
        last = clock.to_datetime(activity.latest(connection, now) or now).astimezone(zone).date()
        dates = [last - timedelta(days=back) for back in range(days - 1, -2, -1)]
        starts = [clock.to_micros(datetime.combine(day, time.min, zone)) for day in dates]
        volumes = [activity.between(connection, start, end) for start, end in pairwise(starts)]
    return [Day(day=day, hot=v.hot, cold=v.messages - v.hot) for day, v in zip(dates, volumes, strict=False)]


def latencies(services: Services, limit: int = 120) -> list[DecisionTime]:
    """The latest context calls, oldest first."""
    services.save_decisions()
    with services.database.read() as connection:
        found = decisions.latest_timings(connection, limit)
    return [DecisionTime(decision=id, at=clock.to_datetime(at), milliseconds=took) for id, at, took in reversed(found)]


def page_of_decisions(
    services: Services, channel: str | None = None, cursor: str | None = None, limit: int = 40
) -> DecisionPage:
    """Newest first."""
    [before] = numbers_in(cursor, 1) if cursor else [clock.END]
    tidy_decisions(services)
    with services.database.read() as connection:
        found = decisions.page(connection, channel, before, limit + 1)
    return DecisionPage(
        decisions=[Explanation.model_validate_json(explanation) for _, explanation in found[:limit]],
        next=str(found[limit - 1][0]) if len(found) > limit else None,
    )


def latest_subjects(services: Services, limit: int = 60) -> list[TrendingSubject]:
    """Whom and what the latest statements are about. Unlike `known_entities` it folds no facts, so it is quick."""
    about = defaultdict(list)
    with services.database.read() as connection:
        for statement in islice(statements.latest(connection), _STATEMENTS_READ):
            if statement.subject:
                about[statement.subject].append(statement)
    return [
        TrendingSubject(
            handle=handle,
            name=None if is_identity(handle) else claim_of(said[0]).subject or handle,
            statements=len(said),
            last_at=clock.to_datetime(said[0].at),
        )
        for handle, said in islice(about.items(), limit)
    ]


def last_scheduled_compaction(services: Services) -> datetime | None:
    with services.database.read() as connection:
        at = state.read(connection).compacted_at
    return clock.to_datetime(at) if at else None
