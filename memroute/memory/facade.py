"""`Memory`: every operation as an async method. Each call enters a thread once."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import ExitStack
from functools import partial, wraps
from itertools import compress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from memroute.audience.confirmation import ScopeLog, logging_scopes
from memroute.errors import InvalidInputError, MemrouteError
from memroute.extract.analysis import warm_up
from memroute.facts.records import Notice
from memroute.memory.member_lists import MemberLists, cited_channels
from memroute.memory.threads import in_thread
from memroute.memory.upkeep import upkeep
from memroute.operations import chat, health, tokens
from memroute.operations.archive import backup, compacting, erasure, verifying
from memroute.operations.conversing import confirming
from memroute.operations.facts import cards, extracting, notifying, rebuilding, recalling, remembering, sourcing
from memroute.operations.oversight import access, browsing, regrouping
from memroute.operations.parts import Parts, open_parts
from memroute.operations.transfer import exporting, importing
from memroute.router.page import CountTokens
from memroute.settings import Role, Settings, load_settings

__all__ = ["Memory", "in_thread"]

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Parts, P], T],
    *,
    repeatable: bool = False,
    cites: Callable[[T], Collection[str] | None] = cited_channels,
) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    """If the operation reads for an audience, the member lists behind its result are confirmed first."""

    @wraps(operation, assigned=("__name__", "__doc__"))
    async def method(self: "Memory", /, *args: P.args, **kwargs: P.kwargs) -> T:
        run = partial(in_thread, operation, self.parts, *args, **kwargs)
        return await self.member_lists.run(run, repeatable=repeatable, cites=cites)

    return method


def _query(operation: Callable[Concatenate[Parts, P], T]) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    """For an operation that changes nothing, and so can run again if a member list was wrong."""
    return _method(operation, repeatable=True)


def _ruling(
    operation: Callable[Concatenate[Parts, P], T],
) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    """For an operation that changes a fact. It cannot run twice, so the right to see the fact is confirmed before."""
    change = _method(operation)

    @wraps(change, assigned=("__name__", "__doc__"))
    async def method(self: "Memory", /, *args: P.args, **kwargs: P.kwargs) -> T:
        given: dict[str, Any] = {"fact": args[0], **kwargs} if args else kwargs
        if given.get("channel") and await self.member_lists.are_kept():
            for fact in filter(None, (given.get("fact"), given.get("other"))):
                await self.history(fact, channel=given["channel"], speaker=given.get("speaker"))
        return await change(self, *args, **kwargs)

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
        self.member_lists = MemberLists(lambda: self.parts)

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

    async def notices(self, *, platform: str | None = None, limit: int = 50) -> list[Notice]:
        """Notices to post, oldest first. One that is not acknowledged within a minute is handed out again."""
        with logging_scopes(scopes := ScopeLog()):
            due = await in_thread(notifying.notices, self.parts, platform=platform, limit=limit)

        async def holds(notice: Notice) -> bool:
            used, sources = await in_thread(confirming.behind_notice, self.parts, notice, scopes)
            return await self.member_lists.holds(used, sources)

        if not due or not await self.member_lists.are_kept():
            return due
        return list(compress(due, await asyncio.gather(*map(holds, due))))

    ingest = _method(chat.ingest)
    context = _query(chat.context)
    explain = _method(chat.explain)
    decisions = _method(chat.latest_decisions)
    remember = _method(remembering.remember)
    recall = _query(recalling.recall)
    improve = _ruling(remembering.improve)
    forget = _ruling(remembering.forget)
    pin = _ruling(remembering.pin)
    history = _query(recalling.history)
    conflicts = _query(recalling.conflicts)
    card = _query(cards.card)
    graph = _query(cards.graph)
    known_entities = _method(cards.known_entities, repeatable=True, cites=lambda _: None)  # it names no sources
    extraction_jobs = _method(extracting.extraction_jobs)
    extract_facts = _method(extracting.extract_facts)
    rebuild_facts = _method(rebuilding.rebuild_facts)
    subscribe = _method(notifying.subscribe)
    unsubscribe = _method(notifying.unsubscribe)
    subscriptions = _method(notifying.subscriptions)
    acknowledge_notices = _method(notifying.acknowledge_notices)
    search = _query(browsing.search)
    originals = _query(sourcing.originals)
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
