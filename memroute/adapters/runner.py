"""Runs the adapters that the settings name, all on one node at a time.

They cannot be spread over nodes, because member lists, reply limits and the web chat's sockets are kept in the process.
Other processes ask this one to confirm member lists through the store.
"""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib import import_module

from memroute.adapters.base import Adapter, Finding, Health
from memroute.bot import Handler, PlatformError, Responder
from memroute.errors import InvalidInputError, StorageError, needing_extra
from memroute.memory import Memory
from memroute.settings import PLATFORMS, Role
from memroute.store.dialect import Lock

log = logging.getLogger(__name__)

_WATCH_SECONDS, _LOCK_CHECK_SECONDS = 1, 3
_TASK = "adapters"


class Adapters:
    """The configured adapters. They run while this node holds their locks, and stand by otherwise."""

    def __init__(self, memory: Memory, handler: Handler | None = None) -> None:
        self.responder = Responder(memory, handler)
        self.loaded: list[Adapter] = []
        self.is_on_duty = False
        self._missing: dict[str, str] = {}
        self._held: ExitStack | None = None
        self._stopping = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        for section, platform in PLATFORMS.items():
            if Role.ADAPTERS in memory.roles and (settings := getattr(memory.settings, section)):
                try:
                    with needing_extra(section, f"[{section}]"):
                        adapter = getattr(import_module(f"memroute.adapters.{section}"), platform.adapter)
                except InvalidInputError as error:
                    self._missing[section] = str(error)
                else:
                    self.loaded += adapter.for_each_account(self.responder, settings)

    def health(self) -> list[Health]:
        missing = [Health(name=name, state="stopped", last_error=why) for name, why in self._missing.items()]
        return [adapter.health for adapter in self.loaded] + missing

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        memory = self.responder.memory
        if Role.ADAPTERS not in memory.roles:  # such a node may lack the bot's settings, and would undo its [teams]
            yield
            return
        for name, why in self._missing.items():
            self.responder.note_fault(name, why)
        async with self.responder:
            try:
                if self.loaded:
                    locks = [memory.services.database.lock(_lock_name(adapter)) for adapter in self.loaded]
                    if await self._take(locks):
                        self._start()
                    else:
                        await self._stand_by()
                    self._watching = asyncio.create_task(self._watch(locks))
                yield
            finally:
                await self.stop()
                await asyncio.gather(*(adapter.close() for adapter in self.loaded))

    async def stop(self) -> None:
        """Finish the deliveries and answers in progress, and release the locks for another node."""
        self._stopping.set()
        if self._watching:
            await self._watching

    async def examine(self) -> list[Finding]:
        found = await asyncio.gather(*map(_examine, self.loaded))
        missing = [Finding(name, "error", why) for name, why in self._missing.items()]
        return [finding for findings in found for finding in findings] + missing

    async def _watch(self, locks: Sequence[Lock]) -> None:
        while not await _is_set_within(self._stopping, _WATCH_SECONDS):
            if not self._held:
                await self._take(locks)
            elif not await _still_held(locks):
                log.warning("the adapters' lock is lost")
                await self._release(at_once=True)
            # Start one round after taking the locks, so that a node which lost them has time to notice.
            elif not self.is_on_duty:
                self._start()
        if self._held:
            await self._release(at_once=False)

    async def _take(self, locks: Sequence[Lock]) -> bool:
        faults = self.responder.memory.services.faults
        try:
            self._held = await asyncio.to_thread(_all_or_none, locks)
            faults.pop(_TASK, None)
        except StorageError as error:
            if _TASK not in faults:
                self.responder.note_fault(_TASK, str(error))
        return self._held is not None

    def _start(self) -> None:
        self.is_on_duty = True
        for adapter in self.loaded:
            adapter.start()

    async def _release(self, *, at_once: bool) -> None:
        self.is_on_duty = False
        await asyncio.gather(*(adapter.stop(at_once=at_once) for adapter in self.loaded))
        await self.responder.stop(at_once=at_once)
        await self._stand_by()
        if held := self._held:
            self._held = None
            await asyncio.to_thread(held.close)

    async def _stand_by(self) -> None:
        if not self._stopping.is_set():
            log.info("the adapters stand by until no other process runs them")
        await asyncio.gather(*(adapter.stand_by() for adapter in self.loaded))


def _lock_name(adapter: Adapter) -> str:
    return f"{adapter.name}-{hashlib.sha256(adapter.account.encode()).hexdigest()[:8]}"


def _all_or_none(locks: Sequence[Lock]) -> ExitStack | None:
    """Take all the locks, or none and return None. Closing the result releases them."""
    with ExitStack() as taken:
        for lock in locks:
            if not lock.acquire(blocking=False):
                return None
            taken.callback(lock.release)
        return taken.pop_all()


async def _still_held(locks: Sequence[Lock]) -> bool:
    try:
        return await asyncio.wait_for(
            asyncio.to_thread(lambda: all(lock.is_held() for lock in locks)), _LOCK_CHECK_SECONDS
        )
    except TimeoutError:
        return False


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


async def _examine(adapter: Adapter) -> list[Finding]:
    try:
        return await adapter.examine()
    except PlatformError as error:
        return [Finding(adapter.name, "error", str(error))]
    finally:
        await adapter.close()
