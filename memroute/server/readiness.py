"""Tells a load balancer whether this node can work, and answers quickly even while what it depends on hangs."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from memroute.adapters.runner import Adapters
from memroute.api.status import checks
from memroute.bot.platform import describe
from memroute.errors import StorageError, stack_of
from memroute.memory import Memory

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 2
_BELIEVED_SECONDS = 0.5  # anybody may ask, and must not be able to load the store by it


class Probe(Generic[T]):
    """A blocking look at something, of which one runs at a time, in a thread that busy calls cannot take."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self._thread = ThreadPoolExecutor(1, "memroute-probe")
        self._call: asyncio.Future[T] | None = None
        self._started = 0.0

    async def read(self) -> T:
        if self._call is None or (self._call.done() and time.monotonic() - self._started > _BELIEVED_SECONDS):
            self._call, self._started = asyncio.wrap_future(self._thread.submit(self._look)), time.monotonic()
            self._call.add_done_callback(asyncio.Future.exception)  # one that fails late was reported as late
        call = self._call
        if not call.done():
            await asyncio.wait([call], timeout=max(0, self._started + _PATIENCE_SECONDS - time.monotonic()))
        if not call.done():
            raise StorageError(f"no answer within {_PATIENCE_SECONDS} seconds")
        return call.result()


class Readiness:
    def __init__(self, memory: Memory, adapters: Adapters) -> None:
        self.is_draining = False
        self._adapters = adapters
        self._probes = {name: Probe(check) for name, check in checks(memory.services).items()}
        self._failing: set[str] = set()
        self.router = APIRouter(tags=["monitoring"], responses={503: {"description": "Send it no traffic."}})
        self.router.add_api_route("/readyz", self.get_readiness)
        self.router.add_api_route("/readyz/adapters", self.get_adapters_readiness)

    async def dependencies(self) -> dict[str, bool]:
        """Whether each works. A cause may name a host, so it goes to the log alone."""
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
