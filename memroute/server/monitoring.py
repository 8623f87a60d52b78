"""The monitoring routes: `/readyz` for load balancers and `/metrics` for Prometheus.

Both answer quickly even while the store hangs. Metric labels come from fixed sets, so none holds an id or a text.
"""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPMethod
from importlib.metadata import version
from typing import Generic, TypeVar, get_args

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memroute.adapters.base import State
from memroute.adapters.runner import Adapters
from memroute.api.status import Backlog, backlog, checks
from memroute.api.tokens import first_operators_token
from memroute.bot.platform import describe
from memroute.errors import StorageError, stack_of
from memroute.memory import Memory
from memroute.server.guard import bearer_token

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 2
_CACHE_SECONDS = 0.5  # the routes need no token, so they must not be a way to overload the store

_BUCKETS = (0.0025, 0.005, 0.01, 0.015, 0.03, 0.06, 0.125, 0.25, 0.5, 1, 2.5, 10, 60)
_UNROUTED = "other"


class Probe(Generic[T]):
    """Runs a blocking check with a timeout, one at a time. It has its own thread, so a busy server cannot starve it."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self._thread = ThreadPoolExecutor(1, "memroute-probe")
        self._call: asyncio.Future[T] | None = None
        self._started = 0.0

    async def read(self) -> T:
        if self._call is None or (self._call.done() and time.monotonic() - self._started > _CACHE_SECONDS):
            self._call, self._started = asyncio.wrap_future(self._thread.submit(self._look)), time.monotonic()
            self._call.add_done_callback(asyncio.Future.exception)  # a late failure was already reported as a timeout
        call = self._call
        if not call.done():
            await asyncio.wait([call], timeout=max(0, self._started + _PATIENCE_SECONDS - time.monotonic()))
        if not call.done():
            raise StorageError(f"no answer within {_PATIENCE_SECONDS} seconds")
        return call.result()


class Readiness:
    """The `/readyz` routes, which tell a load balancer whether to send this node traffic."""

    def __init__(self, memory: Memory, adapters: Adapters) -> None:
        self.is_draining = False
        self._adapters = adapters
        self._probes = {name: Probe(check) for name, check in checks(memory.services).items()}
        self._failing: set[str] = set()
        self.router = APIRouter(tags=["monitoring"], responses={503: {"description": "Send it no traffic."}})
        self.router.add_api_route("/readyz", self.get_readiness)
        self.router.add_api_route("/readyz/adapters", self.get_adapters_readiness)

    async def dependencies(self) -> dict[str, bool]:
        """Whether each dependency works. The cause of a failure may name a host, so it is only logged."""
        return dict(zip(self._probes, await asyncio.gather(*map(self._works, self._probes)), strict=True))

    async def get_readiness(self) -> JSONResponse:
        """200 while the store and the stream take writes and the node is not stopping."""
        return await self._answer(is_standing_by=False)

    async def get_adapters_readiness(self) -> JSONResponse:
        """The same, but only on the node that runs the adapters now."""
        return await self._answer(is_standing_by=not self._adapters.is_on_duty)

    async def _answer(self, *, is_standing_by: bool) -> JSONResponse:
        works = await self.dependencies()
        if self.is_draining:
            status = "draining"
        elif not (works["store"] and works["stream"]):
            status = "failing"
        elif is_standing_by:
            status = "standby"
        else:  # Key points stand in for cold originals. Turning every node away would be the worse outage.
            status = "ready" if works["cold"] else "degraded"
        body = {"status": status} | {name: "ok" if is_up else "failing" for name, is_up in works.items()}
        return JSONResponse(body, 200 if status in ("ready", "degraded") else 503)

    async def _works(self, name: str) -> bool:
        try:
            await self._probes[name].read()
        except Exception as error:
            if name not in self._failing:
                log.error("the %s check fails: %s", name, describe(error), exc_info=stack_of(error))
            self._failing.add(name)
            return False
        if name in self._failing:
            log.info("the %s check passes again", name)
        self._failing.discard(name)
        return True


class Metrics:
    """The `/metrics` route, and the Prometheus collector behind it."""

    def __init__(self, memory: Memory, adapters: Adapters, readiness: Readiness) -> None:
        services = memory.services
        self._services, self._adapters, self._readiness = services, adapters, readiness
        # Neither is looked up in the store, whose outage is when metrics are needed most.
        self._tokens = [first_operators_token(services).encode()]
        if token := memory.settings.metrics_token:
            self._tokens.append(token.get_secret_value().encode())
        self._stored = Probe(partial(backlog, services))
        self._relayed = Probe(lambda: services.redis_worker.partitions.backlog().length if services.redis_worker else 0)
        self._readings: list[Metric] = []
        self._registry = registry = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter("memroute_http_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._seconds = Histogram(
            "memroute_http_request_duration_seconds", "To the last byte.", labels, buckets=_BUCKETS, registry=registry
        )
        node = {"version": version("memroute"), "roles": ",".join(sorted(memory.roles))}
        Info("memroute_node", "This node's version and roles.", registry=registry).info(node)
        ProcessCollector(registry=registry)
        registry.register(self)
        self.router = APIRouter(tags=["monitoring"])
        self.router.add_api_route("/metrics", self.get_metrics)

    async def get_metrics(self, request: Request) -> Response:
        """In Prometheus's text format. It needs `metrics_token`, or the first operator's token."""
        offered = bearer_token(request.headers).encode("latin-1")
        if not any(hmac.compare_digest(offered, token) for token in self._tokens):
            cause = "send the setting metrics_token as `Authorization: Bearer TOKEN`"
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
        works, stored, relayed = await asyncio.gather(
            self._readiness.dependencies(), _read_or_none(self._stored), _read_or_none(self._relayed)
        )
        self._readings = [
            _by("dependency_up", "Whether it answered.", "dependency", works),
            *self._of_this_node(),
            *(_of_the_backlog(stored, relayed) if stored else ()),
        ]
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterable[Metric]:
        return self._readings

    def note_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def _of_this_node(self) -> Iterator[Metric]:
        events = CounterMetricFamily("memroute_events", "Events that this node acknowledged.", labels=["outcome"])
        for outcome in ("accepted", "duplicate", "ignored"):
            events.add_metric([outcome], self._services.priorities.events[outcome])
        yield events
        failing = dict.fromkeys(list(self._services.faults), 1)
        yield _by("task_failing", "Present while it fails; the log has the cause.", "task", failing)
        states = GaugeMetricFamily("memroute_adapter_state", "1 for its present state.", labels=["adapter", "state"])
        healths = self._adapters.health()
        for health in healths:
            for state in get_args(State):
                states.add_metric([health.name, state], health.state == state)
        yield states
        heard = {health.name: health.last_event_at.timestamp() for health in healths if health.last_event_at}
        yield _by("adapter_last_event_timestamp_seconds", "When it last recorded a delivery.", "adapter", heard)


class Timing:
    """Middleware that counts and times requests."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, root, status = time.perf_counter(), scope.get("root_path", ""), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, note_status)
        finally:
            mount = scope.get("root_path", "").removeprefix(root)
            template = getattr(scope.get("route"), "path_format", None)
            route = (mount or _UNROUTED) if template is None or template.endswith("/{path}") else mount + template
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else _UNROUTED
            self._metrics.note_request(method, route, status, time.perf_counter() - started)


async def _read_or_none(probe: Probe[T]) -> T | None:
    """The probe's result, or None if it fails.

    Its metrics are then left out, since a zero would look like good news.
    """
    try:
        return await probe.read()
    except StorageError as error:
        log.warning("metrics lack a backlog: %s", error)
        return None


def _of_the_backlog(stored: Backlog, relayed: int | None) -> Iterator[Metric]:
    if relayed is not None:
        yield _gauge("pending_events", "Events not yet applied.", stored.events + relayed)
    yield _gauge("pending_erasures", "Erasures not yet gone from every file.", stored.erasures)
    yield _gauge("set_aside_events", "Events that could not be applied.", stored.set_aside)
    yield _gauge("background_jobs", "Runnable jobs that only improve answers, such as embeddings.", stored.jobs)
    yield _gauge("index_lag_blocks", "Blocks changed since this node's index was committed.", stored.unindexed_blocks)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"memroute_{name}", meaning, value)


def _by(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"memroute_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
