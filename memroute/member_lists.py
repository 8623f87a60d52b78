"""Has the adapters confirm the member lists that a result relies on, before the result is shown.

A stored list may be out of date if a join or a leave was missed. If the adapter runs in another process, the request
and its answer pass through the store's key-value table.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from memroute import clock
from memroute.api.messages import models_in
from memroute.audience.directory import Receiver, Room
from memroute.audience.rule import Audience
from memroute.audience.scope_limits import ScopeLog, UsedScope, logging_scopes
from memroute.errors import MemrouteError, NotFoundError, StorageError, describe_fault, stack_of
from memroute.models import Notice, Result
from memroute.priority import in_reader_thread, in_thread
from memroute.services import Services
from memroute.store import decisions, kv, messages, state

HEARTBEAT_SECONDS = 10
_ALIVE_FOR = 3 * HEARTBEAT_SECONDS * clock.SECOND
_REPORTED_FOR = 10 * clock.SECOND  # how long other processes rely on a list whose changes the platform reports
_REQUESTS_LAST = 30 * clock.SECOND

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10  # for all the checks of one call
_REQUESTS_SECONDS, _ANSWER_SECONDS, _AFTER_FAILURE_SECONDS = 0.1, 0.02, 2  # between looks at the store


class Check(NamedTuple):
    """A request to confirm that these people are still in the channel and, with `whole`, that nobody else is."""

    channel: str
    members: frozenset[str]
    whole: bool
    required: bool = True  # otherwise it only gives the adapter a chance to find that the channel is lost

    @property
    def platform(self) -> str:
        return self.channel.partition(":")[0]


class Heartbeat(Result):
    """Says which process runs a platform's adapter, and when it last ran. It stays in the store after that stops."""

    platform: str
    process: str | None  # None once it has stopped
    at: int

    @property
    def is_alive(self) -> bool:
        return self.process is not None and clock.now() < self.at + _ALIVE_FOR


class CheckRequest(Result):
    """Checks that one process has stored for the process that runs the adapter."""

    id: str
    platform: str
    checks: list[Check]


def checks_needed(services: Services, used: UsedScope, sources: Collection[str] | None) -> dict[int, set[Check]]:
    """The checks that must pass before each of `sources` is shown, by channel key. None means the whole scope."""
    with services.database.read() as connection, services.directory(connection) as directory:
        audience = Audience(directory, directory.rooms[used.channel], used.speaker)
        here, readers = audience.room, frozenset[str]().union(*audience.people)
        whole = [] if _is_dm(here) else [Check(here.address, frozenset(here.joined), True)]
        in_scope, needed = used.scope.whole | used.scope.partial.keys(), {}
        if sources is not None:
            in_scope &= {directory.rooms[address].key for address in sources if address in directory.rooms}
        for key in in_scope - {room.key for room in here.with_former_ids}:
            source = directory.rooms_by_key[key]
            now = source.present
            if not audience.is_granted(source):
                listed = [] if _is_dm(now) else [Check(now.address, readers.intersection(now.joined), False)]
                needed[key] = {*whole, *listed}
            else:
                is_required = _is_granted_as_public(source, here)
                needed[key] = set() if _is_dm(now) else {Check(now.address, frozenset(), False, is_required)}
        return needed


def has_narrowed(services: Services, used: UsedScope, keys: Iterable[int]) -> bool:
    """Whether less of any of these channels may be shown now than when the scope was made."""
    with services.database.read() as connection, services.directory(connection) as directory:
        if state.read(connection).audience == used.version:
            return False
        audience = Audience(directory, directory.rooms[used.channel], used.speaker)
        reaches = ((audience.reach(directory.rooms_by_key[key]), used.scope.reach(key)) for key in keys)
        return any(now.since > then.since or now.replies_since > then.replies_since for now, then in reaches)


def behind_notice(services: Services, notice: Notice, scopes: ScopeLog) -> tuple[UsedScope, set[str]]:
    """The scope that a notice was written under, and the channels that it cites."""
    with services.database.read() as connection, services.directory(connection) as directory:
        ids = {room.address for room in directory.rooms[notice.channel].with_former_ids}
        shown = messages.by_key(connection, decisions.sources(connection, [notice.decision]).get(notice.decision, ()))
        sources = {directory.rooms_by_key[message.channel].address for message in shown}
    return next(used for used in scopes.used.values() if used.channel in ids), sources


def _is_dm(room: Room) -> bool:
    """Whether the channel has the same address as its only reader. Nobody else can join such a chat."""
    return room.readers == "members" and len(room.joined) == 1 and room.address in room.joined


def _is_granted_as_public(source: Room, here: Room) -> bool:
    """Whether `source` is granted only because it is public in a team that trusts `here`.

    It may have become private since, so it must be confirmed.
    """
    receivers = {Receiver("target", here.address), *(Receiver("team", team) for team in here.trusted_by)}
    return receivers.isdisjoint(source.shared_with) and here.trusted_by.isdisjoint(source.trusted_by)


def heartbeats(services: Services) -> dict[str, Heartbeat]:
    with services.database.read() as connection:
        found = map(Heartbeat.model_validate_json, kv.starting_with(connection, "heartbeat "))
        return {heartbeat.platform: heartbeat for heartbeat in found}


def record_heartbeat(services: Services, platform: str, process: str, *, stopped: bool = False) -> None:
    name = f"heartbeat {platform}"
    with services.database.write() as connection:
        if (last := kv.get(connection, name)) is None:
            state.note_audience_change(connection)  # so that every process looks for heartbeats again
        elif stopped and Heartbeat.model_validate_json(last).process != process:
            return
        heartbeat = Heartbeat(platform=platform, process=None if stopped else process, at=clock.now())
        kv.put(connection, name, heartbeat.model_dump_json())
        kv.expire(connection)


def declared_by_others(services: Services, last: Heartbeat, checks: Iterable[Check]) -> set[Check]:
    """The checks whose channel was declared after the adapter stopped. Whoever declared it is responsible for it."""
    with services.database.read() as connection, services.directory(connection) as directory:
        return {check for check in checks if (directory.rooms[check.channel].declared_at or 0) > last.at + _ALIVE_FOR}


def reported_lately(services: Services, checks: Iterable[Check]) -> set[Check]:
    """The checks whose channel was just confirmed, and whose changes the platform reports as they happen."""
    with services.database.read() as connection:
        return {check for check in checks if kv.get(connection, f"reported {check.channel}")}


def add_request(services: Services, request: CheckRequest) -> None:
    with services.database.write() as connection:
        kv.put(connection, f"check {request.platform} {request.id}", request.model_dump_json(), _REQUESTS_LAST)


def open_requests(services: Services, platform: str) -> list[CheckRequest]:
    with services.database.read() as connection:
        return list(map(CheckRequest.model_validate_json, kv.starting_with(connection, f"check {platform} ")))


def answer_request(services: Services, request: CheckRequest, confirmed: dict[Check, bool]) -> None:
    """Store the answer to another process.

    `confirmed` maps each passed check to whether the platform reports changes.
    """
    positions = " ".join(str(position) for position, check in enumerate(request.checks) if check in confirmed)
    with services.database.write() as connection:
        kv.remove(connection, f"check {request.platform} {request.id}")
        kv.put(connection, f"checked {request.id}", positions, _REQUESTS_LAST)
        for check in filter(confirmed.get, confirmed):
            kv.put(connection, f"reported {check.channel}", "yes", _REPORTED_FOR)


def read_answer(services: Services, request: CheckRequest) -> set[Check] | None:
    """The checks that were confirmed. None until the adapter has answered."""
    with services.database.read() as connection:
        positions = kv.get(connection, f"checked {request.id}")
    return None if positions is None else {request.checks[int(position)] for position in positions.split()}


class ListKeeper(Protocol):
    """The part of an adapter that keeps the member lists of its platform's channels."""

    name: str  # what its addresses start with

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> bool | None:
        """Correct the directory unless these people are still in the channel and, with `whole`, nobody else is.

        Returns True if the platform reports the channel's changes as they happen, so that other processes need not
        ask again for some seconds. Raises a PlatformError if the readers cannot be known.
        """


def cited_channels(result: object) -> set[str]:
    """Every `channel` field in a result, at any depth."""
    return {channel for each in models_in(result) if isinstance(channel := getattr(each, "channel", None), str)}


@dataclass
class _Progress:
    """The checks that one call has asked for so far, and the channels that failed."""

    deadline: float = field(default_factory=lambda: asyncio.get_running_loop().time() + _PATIENCE_SECONDS)
    asked: set[Check] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)  # channels

    def has_failed(self, checks: Collection[Check]) -> bool:
        return any(check.required and check.channel in self.failed for check in checks)


class MemberLists:
    """Confirms member lists through the adapters, whether they run in this process or in another."""

    def __init__(self, services: Callable[[], Services]) -> None:
        self._services = services
        self._process = secrets.token_hex(8)
        self._keepers: dict[str, ListKeeper] = {}
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._has_heartbeats, self._looked_at_version = False, -1

    def attach(self, keeper: ListKeeper) -> None:
        """Register the adapter that can confirm a platform's lists."""
        self._keepers[keeper.name] = keeper

    def detach(self, platform: str) -> None:
        """Remove a platform's adapter."""
        self._keepers.pop(platform, None)

    async def start_serving(self, platform: str) -> None:
        """From now on, this process confirms the platform's lists for all that have the store open."""
        if platform in self._keepers and platform not in self._serving:
            await in_thread(record_heartbeat, self._services(), platform, self._process)
            if platform not in self._serving:
                self._serving[platform] = asyncio.create_task(self._serve(self._keepers[platform]))

    async def stop_serving(self, platform: str) -> None:
        """Stop confirming the platform's lists for other processes."""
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
        any other raises. `cites` gives the channels that a result cites, or None for the whole scope.
        """
        scopes, progress = ScopeLog(), None
        while True:
            with logging_scopes(scopes):
                result = await operation()
            if not scopes.used or not await self.are_kept(max(used.version for used in scopes.used.values())):
                return result
            progress = progress or _Progress()
            sources = None if (cited := cites(result)) is None else scopes.counted.union(cited)
            if all([await self._holds(used, sources, progress) for used in scopes.used.values()]):
                return result
            if not repeatable:
                raise NotFoundError("the change is made, but its result cites a channel that may not be shown here")
            for used in scopes.used.values():
                needed = await in_reader_thread(checks_needed, self._services(), used, None)
                scopes.withheld.update(key for key, checks in needed.items() if progress.has_failed(checks))
            scopes.used.clear()
            scopes.counted.clear()

    async def holds(self, used: UsedScope, sources: Collection[str]) -> bool:
        """Whether what was read from these channels under this scope may be shown."""
        return not await self.are_kept(used.version) or await self._holds(used, sources, _Progress())

    async def are_kept(self, version: int | None = None) -> bool:
        """Whether any adapter has ever kept member lists in this store.

        The first one to do so raises the directory's version, so the store is read again only when `version` is new.
        """
        if self._keepers or self._has_heartbeats:
            return True
        if version is None or version > self._looked_at_version:
            self._has_heartbeats = bool(await in_reader_thread(heartbeats, self._services()))
            self._looked_at_version = max(self._looked_at_version, version or 0)
        return self._has_heartbeats

    async def _holds(self, used: UsedScope, sources: Collection[str] | None, progress: _Progress) -> bool:
        if not used.scope or (sources is not None and set(sources) <= {used.channel}):
            return True
        needed = await in_reader_thread(checks_needed, self._services(), used, sources)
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
        return not await in_reader_thread(has_narrowed, self._services(), used, needed)

    async def _confirm(self, checks: list[Check], deadline: float) -> Collection[Check]:
        """Those of one platform's checks that pass."""
        services, platform = self._services(), checks[0].platform
        keeper, serving = self._keepers.get(platform), self._serving.get(platform)
        if keeper and serving and serving.get_loop() is asyncio.get_running_loop():
            return await _ask_keeper(keeper, checks, deadline)
        heartbeat = (await in_reader_thread(heartbeats, services)).get(platform)
        if heartbeat and heartbeat.is_alive:
            return await _ask_other_process(services, checks, deadline)
        if keeper:
            return await _ask_keeper(keeper, checks, deadline)
        if heartbeat:
            return await in_reader_thread(declared_by_others, services, heartbeat, checks)
        return checks  # no adapter has run for this platform, so the program that declares its channels is trusted

    async def _serve(self, keeper: ListKeeper) -> None:
        services, loop, job = self._services(), asyncio.get_running_loop(), f"{keeper.name} member lists"
        answering: dict[str, asyncio.Task[None]] = {}
        beat_at = loop.time()
        try:
            while True:
                await asyncio.sleep(_REQUESTS_SECONDS)
                try:
                    for id in [id for id, task in answering.items() if task.done()]:
                        answering.pop(id).result()
                    for request in await in_reader_thread(open_requests, services, keeper.name):
                        if request.id not in answering:
                            answering[request.id] = asyncio.create_task(_answer(services, keeper, request))
                    if loop.time() > beat_at + HEARTBEAT_SECONDS:
                        await in_thread(record_heartbeat, services, keeper.name, self._process)
                        beat_at = loop.time()
                    services.faults.pop(job, None)
                except Exception as error:
                    if services.faults.get(job) != (fault := describe_fault(error)):
                        log.error(
                            "%s cannot be confirmed for other processes: %s", job, fault, exc_info=stack_of(error)
                        )
                    services.faults[job] = fault
                    await asyncio.sleep(_AFTER_FAILURE_SECONDS)
        finally:
            for task in answering.values():
                task.cancel()
            await asyncio.gather(*answering.values(), return_exceptions=True)
            services.faults.pop(job, None)
            with suppress(StorageError):  # the heartbeat then runs out by itself
                await in_thread(record_heartbeat, services, keeper.name, self._process, stopped=True)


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


async def _answer(services: Services, keeper: ListKeeper, request: CheckRequest) -> None:
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS - 1  # so that the answer arrives in time
    await in_thread(answer_request, services, request, await _ask_keeper(keeper, request.checks, deadline))


async def _ask_other_process(services: Services, checks: list[Check], deadline: float) -> set[Check]:
    reported = await in_reader_thread(reported_lately, services, checks)
    if not (rest := [check for check in checks if check not in reported]):
        return reported
    request = CheckRequest(id=secrets.token_hex(8), platform=rest[0].platform, checks=rest)
    try:
        async with asyncio.timeout_at(deadline):
            await in_thread(add_request, services, request)
            while (confirmed := await in_reader_thread(read_answer, services, request)) is None:
                await asyncio.sleep(_ANSWER_SECONDS)
    except (StorageError, TimeoutError) as error:
        log.warning("the %s adapter did not answer: %s", request.platform, describe_fault(error) or "too slow")
        return reported
    return reported | confirmed
