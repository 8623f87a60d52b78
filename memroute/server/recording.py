"""Keeps the recording of proxied chats in order, and as far as it can out of their callers' way.

A turn is recorded while the model thinks. A reply is only made durable before it is sent, and is applied afterwards.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from starlette.types import ASGIApp, Receive, Scope, Send

from memroute.errors import StorageError
from memroute.memory.facade import Memory, in_thread
from memroute.operations.conversing import proxying
from memroute.operations.conversing.proxying import Asked, Turns
from memroute.worker.intake import Taken

log = logging.getLogger(__name__)

T = TypeVar("T")

_HEAD_START_SECONDS = 0.01  # for a reply to go out before applying it competes for the interpreter


class Recording:
    """Its writes go on when their client has left."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._speaking: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._applying = asyncio.Lock()
        self._unapplied: list[Taken] = []
        self._tasks: set[asyncio.Task[Any]] = set()

    def turns(self, turns: Turns, decision: str, actor: str) -> "asyncio.Task[Asked]":
        async def write() -> Asked:
            async with self._lock_of(turns):
                await self.catch_up()
                return await in_thread(proxying.record_turns, self._memory.parts, turns, decision, actor)

        return self._start(write())

    async def reply(self, turns: Turns, asked: Asked, text: str, actor: str) -> None:
        """Returns once it is durable."""

        async def write() -> None:
            async with self._lock_of(turns):
                await self.catch_up()
                if taken := await in_thread(proxying.accept_reply, self._memory.parts, asked, text, actor):
                    self._unapplied.append(taken)
                    self._start(self._apply(after=_HEAD_START_SECONDS))

        await asyncio.shield(self._start(write()))

    async def catch_up(self) -> None:
        """Returns once every reply that has been sent can be found."""
        if self._unapplied:
            await asyncio.shield(self._start(self._apply()))

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def before(self, app: ASGIApp) -> ASGIApp:
        """A middleware, so that whatever a client asks next reflects the reply that it has had."""

        async def caught_up(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                await self.catch_up()
            await app(scope, receive, send)

        return caught_up

    async def _apply(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        async with self._applying:
            if waiting := self._unapplied[:]:
                try:
                    await in_thread(proxying.apply_replies, self._memory.parts, waiting)
                except StorageError as error:
                    log.error("a proxied reply waits on the stream, and will be tried again: %s", error)
                finally:
                    del self._unapplied[: len(waiting)]

    def _lock_of(self, turns: Turns) -> asyncio.Lock:
        return self._speaking.setdefault((turns.channel, turns.speaker), asyncio.Lock())

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        # Outside the limits of the caller's token, since it may apply other callers' replies too.
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
