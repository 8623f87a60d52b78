"""The two calls that a bot makes, and the explanation of the second."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from memroute import clock
from memroute.api.catchup import as_context
from memroute.api.lookup import IdKind, looking_up
from memroute.audience.scope_limits import ScopeLog, current_limits, limited_to_channels, logging_scopes
from memroute.errors import NotFoundError, StorageError, describe_fault
from memroute.events import EVENT, Delete, Edit, Event, Message, Regroup, parse_events
from memroute.ingest import intake
from memroute.models import DEFAULT_BUDGET, Context, ContextRequest, Explanation, Ingested, checked
from memroute.priority import MOST_LIVE_EVENTS
from memroute.router.decision_buffer import BufferedDecision
from memroute.services import LIBRARY, Alongside, LiveBatch, Services
from memroute.store import Connection, channels, decisions, kv, stream
from memroute.store.batches import in_batches

if TYPE_CHECKING:
    from memroute.ingest.redis_stream import RedisWorker

log = logging.getLogger(__name__)

_MOST_LIVE_BYTES = 32_000  # in one call; longer texts would hold up the rest of their group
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


def record(services: Services, batch: Sequence[Event], actor: str, alongside: Alongside | None = None) -> None:
    """For a bot: store and apply events in this process, even with Redis, in one transaction with `alongside`."""
    with services.priorities.ingesting.occupied():
        counts = _here(services, batch, actor, alongside)
    services.priorities.count_events(len(batch), counts.accepted, counts.ignored)


def _here(services: Services, batch: Sequence[Event], actor: str, alongside: Alongside | None = None) -> Ingested:
    if not batch:
        return Ingested.of(0, 0, 0)
    if said := _as_live(batch):
        ingested = services.live_messages.run(LiveBatch(said, alongside), partial(_apply_together, services))
        if ingested:
            return ingested
    with services.write() as connection:
        taken = intake.take(connection, batch, actor)
        if alongside:
            alongside(connection, taken.accepted)
    # Applying before acknowledging means that no context call ever waits for a backlog.
    services.applier.drain(taken.channels, taken.last)
    return Ingested.of(taken.offered, taken.accepted, taken.ignored)


def _as_live(batch: Sequence[Event]) -> list[tuple[Message, bytes]]:
    """The batch's messages, if it holds a few short ones and nothing else."""
    if len(batch) > MOST_LIVE_EVENTS:
        return []
    said = [(each, EVENT.dump_json(each, exclude_none=True)) for each in batch if isinstance(each, Message)]
    return said if len(said) == len(batch) and sum(len(written) for _, written in said) <= _MOST_LIVE_BYTES else []


def _apply_together(services: Services, batches: Sequence[LiveBatch]) -> list[Ingested | None]:
    """Apply several callers' messages in one commit, without the stream. None leaves a batch to the stream."""
    with services.database.read() as connection:
        keys = channels.keys_of(connection, {message.channel for said, _ in batches for message, _ in said})
    numbers = count()
    numbered = [
        {next(numbers): each for each in said} if all(message.channel in keys for message, _ in said) else {}
        for said, _ in batches
    ]
    arrived = {number: each for batch in numbered for number, each in batch.items()}
    entries = [
        intake.entry_for(message, keys[message.channel], intake.time_of(message), written)._replace(key=number)
        for number, (message, written) in arrived.items()
    ]
    source = intake.Admission({number: message for number, (message, _) in arrived.items()})

    @contextmanager
    def write() -> Iterator[Connection]:
        with services.write_with_decisions() as connection:
            yield connection
            for (_, alongside), its in zip(batches, numbered, strict=True):
                if alongside and its:
                    alongside(connection, len(source.new & its.keys()))

    try:
        new = services.applier.apply_together(source, entries, write) if entries else set()
    except StorageError:
        raise
    except Exception as error:  # the stream finds the message at fault, and sets it aside
        log.warning("%d messages failed together, and go through the stream: %s", len(entries), describe_fault(error))
        return [None] * len(batches)
    if repeated := {entry.channel for entry in entries if entry.key not in new}:
        with services.database.read() as connection:
            last = stream.head(connection)
        services.applier.drain(repeated, last)  # the first copy may still be waiting there
    return [
        Ingested.of(len(batch), len(new & batch.keys()), len(source.ignored & batch.keys())) if batch else None
        for batch in numbered
    ]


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
    if report := as_context(services, request):
        return report
    (patterns, scopes), models = current_limits(), len(services.embedding_worker.embedders)
    # A warm-up's context and decision are dropped.
    with services.processes.turn(lambda new: new.call(_route_in_child, request, patterns, None, models)) as child:
        if child and (routed := child.call(_route_in_child, request, patterns, scopes, models)):
            return _adopt(services, routed, scopes)
        return services.router.context(services.database, services.priorities.answering, request)


class _Routed(NamedTuple):
    """A context that a child process made, with all else that the call would have left behind in its parent."""

    context: Context
    scopes: ScopeLog | None
    decisions: list[BufferedDecision]
    shown: list[tuple[int, int, str | None]]
    faults: dict[str, str]


def _route_in_child(
    services: Services, request: ContextRequest, patterns: Collection[str] | None, scopes: ScopeLog | None, models: int
) -> _Routed:
    services.embedding_worker.load_fetched(models)
    router = services.router
    router.faults.clear()
    with limited_to_channels(patterns), logging_scopes(scopes):
        context = router.context(services.database, services.priorities.answering, request)
    with router.decisions.taken() as decided:
        return _Routed(context, scopes, decided, list(router.usage.take()), router.faults)


def _adopt(services: Services, routed: _Routed, scopes: ScopeLog | None) -> Context:
    if scopes and routed.scopes:
        vars(scopes).update(vars(routed.scopes))
    for decision in routed.decisions:
        services.router.decisions.note(decision)
    for message, channel, asked_in in routed.shown:
        services.router.usage.note([(message, channel)], asked_in)
    services.router.faults.update(routed.faults)
    return routed.context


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
        kv.expire(connection)  # such as what the proxy noted of responses
