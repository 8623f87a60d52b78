"""Has the adapters confirm the member lists that a result relies on, before anybody is given the result.

The check follows the read, so only the lists of the channels that the result cites cost a call to a platform. An
adapter in this process is asked directly, and one in another process through the store.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pydantic import BaseModel

from memroute.audience.confirmation import ScopeLog, UsedScope, logging_scopes
from memroute.errors import MemrouteError, NotFoundError, StorageError, describe_fault, stack_of
from memroute.memory.threads import in_thread
from memroute.operations.conversing import confirming
from memroute.operations.conversing.confirming import Check, CheckRequest
from memroute.operations.parts import Parts

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10  # for all the checks of one call
_REQUESTS_SECONDS, _ANSWER_SECONDS, _AFTER_FAILURE_SECONDS = 0.1, 0.02, 2  # between looks at the store


class ListKeeper(Protocol):
    """The part of an adapter that knows who reads its platform's channels."""

    name: str  # what its addresses start with

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> bool | None:
        """Correct the directory unless these people are still in the channel and, with `whole`, nobody else is.

        Returns True if the platform reports the channel's changes as they happen, so that other processes need not
        ask again for some seconds. Raises a PlatformError if the readers cannot be known.
        """


def cited_channels(result: object) -> set[str]:
    """Every `channel` field in a result, at any depth."""

    def walk(value: object) -> Iterator[str]:
        if isinstance(value, BaseModel):
            if isinstance(channel := getattr(value, "channel", None), str):
                yield channel
            yield from walk(list(vars(value).values()))
        elif isinstance(value, list | tuple):
            for each in value:
                yield from walk(each)

    return set(walk(result))


@dataclass
class _Progress:
    """Of the checks for one call."""

    deadline: float = field(default_factory=lambda: asyncio.get_running_loop().time() + _PATIENCE_SECONDS)
    asked: set[Check] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)  # channels

    def has_failed(self, checks: Collection[Check]) -> bool:
        return any(check.required and check.channel in self.failed for check in checks)


class MemberLists:
    def __init__(self, parts: Callable[[], Parts]) -> None:
        self._parts = parts
        self._process = secrets.token_hex(8)
        self._keepers: dict[str, ListKeeper] = {}
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._has_heartbeats, self._looked_at_version = False, -1

    def attach(self, keeper: ListKeeper) -> None:
        self._keepers[keeper.name] = keeper

    def detach(self, platform: str) -> None:
        self._keepers.pop(platform, None)

    async def start_serving(self, platform: str) -> None:
        """From now on, this process confirms the platform's lists for all that have the store open."""
        if platform in self._keepers and platform not in self._serving:
            await in_thread(confirming.record_heartbeat, self._parts(), platform, self._process)
            if platform not in self._serving:
                self._serving[platform] = asyncio.create_task(self._serve(self._keepers[platform]))

    async def stop_serving(self, platform: str) -> None:
        if task := self._serving.pop(platform, None):
            task.cancel()
            await asyncio.wait([task])

    async def run(
        self,
        operation: Callable[[], Awaitable[T]],
        *,
        repeatable: bool,
        cites: Callable[[T], Collection[str] | None] = cited_channels,
    ) -> T:
        """The operation's result, once every list that lets it be shown is confirmed.

        If a list was wrong or cannot be confirmed, a repeatable operation runs again under the narrower scope, and
        any other raises. `cites` gives the channels that a result draws on, or None for the whole scope.
        """
        scopes, progress = ScopeLog(), None
        while True:
            with logging_scopes(scopes):
                result = await operation()
            if not scopes.used or not await self.are_kept(max(used.version for used in scopes.used.values())):
                return result
            progress = progress or _Progress()
            if all([await self._holds(used, cites(result), progress) for used in scopes.used.values()]):
                return result
            if not repeatable:
                raise NotFoundError("the change is made, but its result draws on a channel that may not be shown here")
            for used in scopes.used.values():
                needed = await in_thread(confirming.checks_needed, self._parts(), used, None)
                scopes.withheld.update(key for key, checks in needed.items() if progress.has_failed(checks))
            scopes.used.clear()

    async def holds(self, used: UsedScope, sources: Collection[str]) -> bool:
        """Whether what was read from these channels under this scope may be shown."""
        return not await self.are_kept(used.version) or await self._holds(used, sources, _Progress())

    async def are_kept(self, version: int | None = None) -> bool:
        """Whether an adapter has ever kept lists in this store. The first to do so changes the directory's version."""
        if self._keepers or self._has_heartbeats:
            return True
        if version is None or version > self._looked_at_version:
            self._has_heartbeats = bool(await in_thread(confirming.heartbeats, self._parts()))
            self._looked_at_version = max(self._looked_at_version, version or 0)
        return self._has_heartbeats

    async def _holds(self, used: UsedScope, sources: Collection[str] | None, progress: _Progress) -> bool:
        if not used.scope or (sources is not None and set(sources) <= {used.channel}):
            return True
        needed = await in_thread(confirming.checks_needed, self._parts(), used, sources)
        checks = set[Check]().union(*needed.values())
        new = {check for check in checks - progress.asked if check.channel not in progress.failed}
        progress.asked |= new
        by_platform = [[check for check in new if check.platform == name] for name in {c.platform for c in new}]
        confirmed = await asyncio.gather(*(self._confirm(its, progress.deadline) for its in by_platform))
        for check in new.difference(*confirmed):
            if check.required:
                log.warning("cannot confirm who reads %s, so less is shown", check.channel)
                progress.failed.add(check.channel)
        if progress.has_failed(checks):
            return False
        return not await in_thread(confirming.has_narrowed, self._parts(), used, needed)

    async def _confirm(self, checks: list[Check], deadline: float) -> Collection[Check]:
        """Those of one platform's checks that pass."""
        parts, platform = self._parts(), checks[0].platform
        keeper, serving = self._keepers.get(platform), self._serving.get(platform)
        if keeper and serving and serving.get_loop() is asyncio.get_running_loop():
            return await _ask_keeper(keeper, checks, deadline)
        heartbeat = (await in_thread(confirming.heartbeats, parts)).get(platform)
        if heartbeat and heartbeat.is_alive:
            return await _ask_other_process(parts, checks, deadline)
        if keeper:
            return await _ask_keeper(keeper, checks, deadline)
        if heartbeat:
            return await in_thread(confirming.declared_by_others, parts, heartbeat, checks)
        return checks  # no adapter has run for this platform, so whoever declares its channels answers for them

    async def _serve(self, keeper: ListKeeper) -> None:
        parts, loop, job = self._parts(), asyncio.get_running_loop(), f"{keeper.name} member lists"
        answering: dict[str, asyncio.Task[None]] = {}
        beat_at = loop.time()
        try:
            while True:
                await asyncio.sleep(_REQUESTS_SECONDS)
                try:
                    for id in [id for id, task in answering.items() if task.done()]:
                        answering.pop(id).result()
                    for request in await in_thread(confirming.open_requests, parts, keeper.name):
                        if request.id not in answering:
                            answering[request.id] = asyncio.create_task(_answer(parts, keeper, request))
                    if loop.time() > beat_at + confirming.HEARTBEAT_SECONDS:
                        await in_thread(confirming.record_heartbeat, parts, keeper.name, self._process)
                        beat_at = loop.time()
                    parts.faults.pop(job, None)
                except Exception as error:
                    if parts.faults.get(job) != (fault := describe_fault(error)):
                        log.error(
                            "%s cannot be confirmed for other processes: %s", job, fault, exc_info=stack_of(error)
                        )
                    parts.faults[job] = fault
                    await asyncio.sleep(_AFTER_FAILURE_SECONDS)
        finally:
            for task in answering.values():
                task.cancel()
            await asyncio.gather(*answering.values(), return_exceptions=True)
            parts.faults.pop(job, None)
            with suppress(StorageError):  # the heartbeat then runs out by itself
                await in_thread(confirming.record_heartbeat, parts, keeper.name, self._process, stopped=True)


async def _ask_keeper(keeper: ListKeeper, checks: Collection[Check], deadline: float) -> dict[Check, bool]:
    """The checks that pass, each with whether the platform reports its channel's changes."""
    confirmed = {}

    async def ask(check: Check) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                confirmed[check] = bool(await keeper.confirm(check.channel, check.members, whole=check.whole))
        except (MemrouteError, TimeoutError) as error:
            level = logging.WARNING if check.required else logging.DEBUG
            log.log(level, "%s did not confirm %s: %s", keeper.name, check.channel, describe_fault(error) or "too slow")

    await asyncio.gather(*map(ask, checks))
    return confirmed


async def _answer(parts: Parts, keeper: ListKeeper, request: CheckRequest) -> None:
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS - 1  # so that the answer arrives in time
    await in_thread(confirming.answer_request, parts, request, await _ask_keeper(keeper, request.checks, deadline))


async def _ask_other_process(parts: Parts, checks: list[Check], deadline: float) -> set[Check]:
    reported = await in_thread(confirming.reported_lately, parts, checks)
    if not (rest := [check for check in checks if check not in reported]):
        return reported
    request = CheckRequest(id=secrets.token_hex(8), platform=rest[0].platform, checks=rest)
    try:
        async with asyncio.timeout_at(deadline):
            await in_thread(confirming.add_request, parts, request)
            while (confirmed := await in_thread(confirming.read_answer, parts, request)) is None:
                await asyncio.sleep(_ANSWER_SECONDS)
    except (StorageError, TimeoutError) as error:
        log.warning("the %s adapter did not answer: %s", request.platform, describe_fault(error) or "too slow")
        return reported
    return reported | confirmed
