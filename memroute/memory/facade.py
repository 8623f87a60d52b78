"""`Memory`: every operation as an async method. Each call enters a thread once."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from memroute.errors import InvalidInputError, MemrouteError
from memroute.extract.analysis import warm_up
from memroute.memory.upkeep import upkeep
from memroute.operations import chat, health, tokens
from memroute.operations.archive import backup, compacting, erasure, verifying
from memroute.operations.facts import cards, extracting, notifying, rebuilding, recalling, remembering, sourcing
from memroute.operations.oversight import access, browsing, regrouping
from memroute.operations.parts import Parts, open_parts
from memroute.operations.transfer import exporting, importing
from memroute.router.page import CountTokens
from memroute.settings import Role, Settings, load_settings

P = ParamSpec("P")
T = TypeVar("T")

# The loop's own pool is so small that a few slow calls, such as ingests waiting to write, would stall every other.
_THREADS = ThreadPoolExecutor(max_workers=64, thread_name_prefix="memroute-call")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    call = partial(function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_THREADS, contextvars.copy_context().run, call)


def _method(
    operation: Callable[Concatenate[Parts, P], T],
) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    @wraps(operation, assigned=("__name__", "__doc__"))
    async def method(self: "Memory", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(operation, self.parts, *args, **kwargs)

    return method


def _known_roles(roles: Iterable[Role | str]) -> frozenset[Role]:
    try:
        return frozenset(map(Role, roles))
    except ValueError:
        raise InvalidInputError(f"roles: should be a list of some of {', '.join(Role)}") from None


class Memory:
    """A memory in a folder. Several processes may have the same folder open.

    `settings` defaults to the folder's `memroute.toml` and the environment. `count_tokens` is your
    model's tokenizer; without it, a token is four UTF-8 bytes. `roles` limits the background
    work, where other processes do the rest.
    """

    def __init__(
        self,
        data: Path | str,
        settings: Settings | None = None,
        *,
        count_tokens: CountTokens | None = None,
        roles: Iterable[Role | str] = tuple(Role),
    ) -> None:
        self.roles = _known_roles(roles)
        self._folder = Path(data).expanduser().absolute()
        self.settings = settings or load_settings(self._folder)
        self._count_tokens = count_tokens
        self._parts: Parts | None = None
        self._closing = ExitStack()

    @classmethod
    def over(cls, parts: Parts) -> Self:
        """For a command that has opened the parts itself, and wants no background work."""
        memory = cls(parts.folder, parts.settings)
        memory._parts = parts
        return memory

    @property
    def parts(self) -> Parts:
        if self._parts is None:
            raise MemrouteError("the memory is not open: use `async with Memory(...)`, or `await memory.open()`")
        return self._parts

    async def open(self) -> Self:
        if self._parts is None:
            await asyncio.to_thread(self._open)
        return self

    async def close(self) -> None:
        self._parts = None
        await asyncio.to_thread(self._closing.close)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> None:
        with ExitStack() as stack:
            parts = stack.enter_context(open_parts(self._folder, self.settings, self._count_tokens))
            if parts.relay:
                parts.relay.partitions.check()
            warm_up()
            parts.applier.drain_all()
            stack.callback(parts.attendance.leave)
            parts.attendance.step()
            parts.index.commit()
            parts.index.refresh()
            stack.callback(erasure.finish_erasures, parts)
            stack.callback(parts.attendance.leave)  # before that, or two nodes that close would wait for each other
            stack.enter_context(upkeep(parts, self.roles))
            self._parts, self._closing = parts, stack.pop_all()

    ingest = _method(chat.ingest)
    context = _method(chat.context)
    explain = _method(chat.explain)
    decisions = _method(chat.latest_decisions)
    remember = _method(remembering.remember)
    recall = _method(recalling.recall)
    improve = _method(remembering.improve)
    forget = _method(remembering.forget)
    pin = _method(remembering.pin)
    history = _method(recalling.history)
    conflicts = _method(recalling.conflicts)
    card = _method(cards.card)
    graph = _method(cards.graph)
    known_entities = _method(cards.known_entities)
    extraction_jobs = _method(extracting.extraction_jobs)
    extract_facts = _method(extracting.extract_facts)
    rebuild_facts = _method(rebuilding.rebuild_facts)
    subscribe = _method(notifying.subscribe)
    unsubscribe = _method(notifying.unsubscribe)
    subscriptions = _method(notifying.subscriptions)
    notices = _method(notifying.notices)
    acknowledge_notices = _method(notifying.acknowledge_notices)
    search = _method(browsing.search)
    originals = _method(sourcing.originals)
    messages = _method(browsing.list_messages)
    versions = _method(browsing.list_versions)
    blocks = _method(browsing.list_blocks)
    topics = _method(browsing.list_topics)
    merge_topics = _method(regrouping.merge_topics)
    move_message = _method(regrouping.move_message)
    channels = _method(access.list_channels)
    channel = _method(access.describe_channel)
    find_channel = _method(access.find_channel)
    find_person = _method(access.find_person)
    teams = _method(access.list_teams)
    links = _method(access.list_links)
    entities = _method(access.list_entities)
    import_history = _method(importing.import_history)
    export = _method(exporting.export)
    status = _method(health.status)
    retry = _method(health.retry)
    reindex = _method(health.reindex)
    wait_for_embeddings = _method(health.wait_for_embeddings)
    compact = _method(compacting.compact)
    recompact = _method(compacting.recompact)
    restore_block = _method(compacting.restore_block)
    correct_keypoint = _method(compacting.correct_keypoint)
    audit = _method(compacting.audit_block)
    verify = _method(verifying.verify)
    audit_log = _method(verifying.audit_log)
    plan_erasure = _method(erasure.plan_erasure)
    erase = _method(erasure.erase)
    receipts = _method(erasure.list_receipts)
    backup = _method(backup.backup)
    create_token = _method(tokens.create_token)
    revoke_token = _method(tokens.revoke_token)
    find_token = _method(tokens.find_token)
    tokens = _method(tokens.list_tokens)
