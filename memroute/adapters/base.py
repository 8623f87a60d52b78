"""What every adapter has: routes, a health record, and a life that outlasts its failures."""

import asyncio
import logging
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from fastapi import APIRouter, HTTPException, Request

from memroute.bot import Responder
from memroute.bot.platform import describe
from memroute.errors import stack_of
from memroute.models import Result

log = logging.getLogger(__name__)

_LONGEST_DELIVERY_BYTES = 1 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0
_DELIVERY_SECONDS = 5

State = Literal["starting", "running", "failing", "standby", "stopped"]


class Health(Result):
    name: str
    state: State = "starting"
    last_error: str | None = None
    last_error_at: datetime | None = None
    last_event_at: datetime | None = None


class Finding(NamedTuple):
    """A line of `memroute doctor`."""

    subject: str
    level: Literal["ok", "warning", "error"]
    text: str
    remedy: str = ""


class Adapter(ABC):
    name: str

    def __init__(self, responder: Responder, account: str) -> None:
        """`account` tells this bot from the platform's others. It may be a secret."""
        self.responder, self.account = responder, account
        self.router = APIRouter(include_in_schema=False)
        self.health = Health(name=self.name)
        self._pause = _FIRST_PAUSE
        self._receiving: asyncio.Task[None] | None = None
        self._deliveries: set[asyncio.Future[None]] = set()

    @abstractmethod
    async def run(self) -> None:
        """Connect and receive until cancelled. After an error it is called again."""

    @abstractmethod
    async def close(self) -> None:
        """Release the connections."""

    @abstractmethod
    async def examine(self) -> list[Finding]:
        """Check the set-up against the platform, changing nothing there."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For a program of your own, in which this is the only process for the account."""
        self.start()
        try:
            yield
        finally:
            await self.stop()
            await self.responder.stop()
            await self.close()

    def start(self) -> None:
        self._pause = _FIRST_PAUSE
        self._update(state="starting")
        self._receiving = asyncio.create_task(self._keep_running())

    async def stop(self, *, at_once: bool = False) -> None:
        """Take no more deliveries, and let those in hand be recorded. Answers can still be sent."""
        receiving, self._receiving = self._receiving, None
        if self._deliveries and not at_once:
            await asyncio.wait(self._deliveries, timeout=_DELIVERY_SECONDS)
        if receiving:
            receiving.cancel()
            await asyncio.wait([receiving])
        self._update(state="stopped")

    async def stand_by(self) -> None:
        """Another process receives now, or soon will."""
        self.responder.memory.services.faults.pop(self.name, None)
        self._update(state="standby")

    def note_working(self) -> None:
        if self._receiving and self.health.state != "running":
            log.info("%s is running", self.name)
            self.responder.memory.services.faults.pop(self.name, None)
            self._update(state="running")

    def note_failure(self, error: BaseException) -> None:
        if not self._receiving:  # it was cut short by `stop`
            return
        fault = describe(error)
        if (self.health.state, self.health.last_error) != ("failing", fault):
            log.error("%s failed and will be tried again: %s", self.name, fault, exc_info=stack_of(error))
        self.responder.memory.services.faults[self.name] = fault
        self._update(state="failing", last_error=fault, last_error_at=datetime.now(UTC))

    def check_receiving(self) -> None:
        if not self._receiving:
            raise HTTPException(503, "this node is standing by or stopping; deliver it again")

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Around the recording of one delivery, which `stop` then waits for."""
        self.check_receiving()
        self._deliveries.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
            self._pause = _FIRST_PAUSE
            self.note_working()
            self._update(last_event_at=datetime.now(UTC))
        finally:
            self._deliveries.discard(done)
            done.set_result(None)

    @contextmanager
    def webhook(self) -> Iterator[None]:
        """As `recording`, and a failure gets a status that makes the platform deliver again."""
        with self.recording():
            try:
                yield
            except Exception as error:
                self.note_failure(error)
                raise HTTPException(503, "not recorded; deliver it again") from None

    async def _keep_running(self) -> None:
        loop = asyncio.get_running_loop()
        while self._receiving:
            started = loop.time()
            try:
                await self.run()
            except Exception as error:
                self.note_failure(error)
            if loop.time() - started > _LONGEST_PAUSE:
                self._pause = _FIRST_PAUSE
            await asyncio.sleep(self._pause * random.uniform(0.75, 1.25))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _update(self, **fields: object) -> None:
        self.health = self.health.model_copy(update=fields)


async def read_delivery(request: Request) -> bytes:
    """The body of a webhook, which anybody may call and so is bounded."""
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _LONGEST_DELIVERY_BYTES:
            raise HTTPException(413, f"a delivery may have {_LONGEST_DELIVERY_BYTES >> 20} MiB")
    return bytes(body)


async def forever() -> None:
    await asyncio.Event().wait()
