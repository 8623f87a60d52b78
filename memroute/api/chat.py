"""The two calls that a bot makes, and the explanation of the second."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from memroute import clock
from memroute.api.catchup import as_context
from memroute.api.lookup import IdKind, looking_up
from memroute.errors import NotFoundError
from memroute.events import Delete, Edit, Event, Message, Regroup, parse_events
from memroute.ingest import intake
from memroute.models import DEFAULT_BUDGET, Context, ContextRequest, Explanation, Ingested, checked
from memroute.services import LIBRARY, Services
from memroute.store import decisions
from memroute.store.batches import in_batches

if TYPE_CHECKING:
    from memroute.ingest.redis_stream import RedisWorker

MAX_EVENTS = 10_000  # in one transaction, and so in one HTTP request


def ingest(services: Services, events: Iterable[Event | Mapping[str, Any]], *, actor: str = LIBRARY) -> Ingested:
    with services.priorities.ingesting.occupied():
        valid, redis_worker = parse_events(events), services.redis_worker
        total = Ingested.total(
            _over_redis(services, redis_worker, batch, actor) if redis_worker else _here(services, batch, actor)
            for batch in in_batches(valid, MAX_EVENTS)
        )
    services.priorities.count_events(len(valid), total.accepted, total.ignored)
    return total


def _here(services: Services, batch: Sequence[Event], actor: str) -> Ingested:
    if not batch:
        return Ingested.of(0, 0, 0)
    with services.write() as connection:
        taken = intake.take(connection, batch, actor)
    # Applying before acknowledging means that no context call ever waits for a backlog.
    services.applier.drain(taken.channels, taken.last)
    return Ingested.of(taken.offered, taken.accepted, taken.ignored)


def _over_redis(services: Services, redis_worker: "RedisWorker", batch: Sequence[Event], actor: str) -> Ingested:
    """Only chat text waits for a worker. A leave or a delete takes effect even when there is none."""
    with services.database.read() as connection:  # text that will not be kept must not reach Redis's files
        unwanted = intake.cut_off_among(connection, batch)
    unwanted |= {(event.channel, event.id) for event in batch if isinstance(event, Delete)}
    first, said, last = list[Event](), list[Message | Edit](), list[Event]()
    for event in map(_stamped, batch):
        if isinstance(event, Message | Edit) and (event.channel, event.id) not in unwanted:
            said.append(event)
        else:
            (last if isinstance(event, Regroup) else first).append(event)
    services.save_decisions()  # for the worker to trace replies by
    return Ingested.total(
        [_here(services, first, actor), _send(services, redis_worker, said), _here(services, last, actor)]
    )


def _send(services: Services, redis_worker: "RedisWorker", said: Sequence[Message | Edit]) -> Ingested:
    accepted, ignored = redis_worker.send(said), 0
    if accepted < len(said):  # a worker reports only how many were new
        with services.database.read() as connection:
            ignored = min(intake.count_erased(connection, said), len(said) - accepted)
    return Ingested.of(len(said), accepted, ignored)


def _stamped(event: Event) -> Event:
    """Before the batch is split, or a `join` would be dated before the messages ahead of it, and show them."""
    return event if event.at else event.model_copy(update={"at": clock.to_datetime(clock.now())})


def context(
    services: Services,
    *,
    channel: str,
    speaker: str,
    text: str,
    budget: int = DEFAULT_BUDGET,
    at: datetime | str | None = None,
    as_of: datetime | str | None = None,
) -> Context:
    request = checked(ContextRequest, channel=channel, speaker=speaker, text=text, budget=budget, at=at, as_of=as_of)
    return as_context(services, request) or services.router.context(
        services.database, services.priorities.answering, request
    )


def explain(services: Services, decision: str) -> Explanation:
    tidy_decisions(services)
    with services.database.read() as connection:
        exists, explanation = decisions.explanation(connection, decision)
    if explanation:
        why = Explanation.model_validate_json(explanation)
        return why.model_copy(update={"causes": [*_unknown_ids(services, why), *why.causes]})
    if exists:
        raise NotFoundError(f"the explanation of decision {decision} went with an erasure")
    raise NotFoundError(
        f"there is no decision {decision}; they are kept for {services.settings.decisions.keep_days:g} days"
    )


def _unknown_ids(services: Services, why: Explanation) -> list[str]:
    """A mistyped channel or speaker has no access, which would look like the work of the audience rule."""
    asked: dict[IdKind, str] = {"channel": why.channel, "person": why.speaker}
    with looking_up(services) as lookup:
        return [
            f"The {kind} {id} has never been seen{lookup.suggest(kind, id) or '.'}"
            for kind, id in asked.items()
            if not lookup.knows(kind, id)
        ]


def latest_decisions(services: Services, channel: str | None = None, limit: int = 20) -> list[Explanation]:
    tidy_decisions(services)
    with services.database.read() as connection:
        return list(map(Explanation.model_validate_json, decisions.latest_explanations(connection, channel, limit)))


def tidy_decisions(services: Services) -> None:
    """Save this process's decisions, and drop those that have been kept long enough."""
    with services.write() as connection:
        decisions.expire(connection, clock.now() - round(services.settings.decisions.keep_days * clock.DAY))
