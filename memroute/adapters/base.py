"""The base class of the adapters: their routes, their health, and the loop that restarts them after a failure."""

import asyncio
import logging
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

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
    """An adapter's state, its last error and the time of its last event."""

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
    """Receives one platform's events and passes them to a `Responder`. Add `router` to your app for its routes."""

    name: str

    def __init__(self, responder: Responder, account: str) -> None:
        """`account` identifies this bot among others on the platform. It may be a secret, so it is never logged."""
        self.responder, self.account = responder, account
        self.router = APIRouter(include_in_schema=False)
        self.health = Health(name=self.name)
        self._pause = _FIRST_PAUSE
        self._receiving: asyncio.Task[None] | None = None
        self._deliveries: set[asyncio.Future[None]] = set()

    @classmethod
    def for_each_account(cls, responder: Responder, settings: Any) -> "list[Adapter]":
        """The adapters for the platform's section of the settings. Most platforms have just one."""
        return [cls(responder, settings)]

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
        """Run the adapter during the block. Use it in a program of your own that is the only process for this bot."""
        self.start()
        try:
            yield
        finally:
            await self.stop()
            await self.responder.stop()
            await self.close()

    def start(self) -> None:
        """Start receiving in the background, reconnecting after failures."""
        self._pause = _FIRST_PAUSE
        self._update(state="starting")
        self._receiving = asyncio.create_task(self._keep_running())

    async def stop(self, *, at_once: bool = False) -> None:
        """Stop accepting deliveries, and wait for those in progress to be stored. Answers can still be sent."""
        receiving, self._receiving = self._receiving, None
        if self._deliveries and not at_once:
            await asyncio.wait(self._deliveries, timeout=_DELIVERY_SECONDS)
        if receiving:
            receiving.cancel()
            await asyncio.wait([receiving])
        self._update(state="stopped")

    async def stand_by(self) -> None:
        """Mark the adapter as waiting, because another process receives this bot's events."""
        self.responder.memory.services.faults.pop(self.name, None)
        self._update(state="standby")

    def note_working(self) -> None:
        """Mark the adapter as running, and clear its fault."""
        if self._receiving and self.health.state != "running":
            log.info("%s is running", self.name)
            self.responder.memory.services.faults.pop(self.name, None)
            self._update(state="running")

    def note_failure(self, error: BaseException) -> None:
        """Mark the adapter as failing, and log the error unless it repeats the last one."""
        if not self._receiving:  # it was cut short by `stop`
            return
        fault = describe(error)
        if (self.health.state, self.health.last_error) != ("failing", fault):
            log.error("%s failed and will be tried again: %s", self.name, fault, exc_info=stack_of(error))
        self.responder.memory.services.faults[self.name] = fault
        self._update(state="failing", last_error=fault, last_error_at=datetime.now(UTC))

    def check_receiving(self) -> None:
        """Raise an HTTP 503 unless the adapter is started, so that the platform delivers again."""
        if not self._receiving:
            raise HTTPException(503, "this node is standing by or stopping; deliver it again")

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Wrap the storing of one delivery in this, so that `stop` waits for it."""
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
        """Like `recording`, but a failure becomes an HTTP 503, which makes the platform deliver again."""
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
    """Read a webhook's body. Anybody can call a webhook, so the size is limited."""
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _LONGEST_DELIVERY_BYTES:
            raise HTTPException(413, f"a delivery may have {_LONGEST_DELIVERY_BYTES >> 20} MiB")
    return bytes(body)


async def forever() -> None:
    await asyncio.Event().wait()


async def until_one_ends(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines together. When one returns or raises, cancel the others, and return or raise likewise."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
