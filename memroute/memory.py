"""The library's front door."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import ExitStack
from functools import partial, wraps
from itertools import compress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from memroute import member_lists
from memroute.api import access, chat, compaction, erasure, fact_changes, fact_extraction, facts, tokens
from memroute.api import audit as audit_api
from memroute.api import entities as entities_api
from memroute.api import messages as messages_api
from memroute.api import notices as notices_api
from memroute.api import originals as originals_api
from memroute.api import status as status_api
from memroute.audience.scope_limits import ScopeLog, logging_scopes
from memroute.background import upkeep
from memroute.errors import InvalidInputError, MemrouteError
from memroute.member_lists import MemberLists, cited_channels
from memroute.models import Notice
from memroute.priority import in_thread
from memroute.router.page import CountTokens
from memroute.services import Services, open_services
from memroute.settings import Role, Settings, load_settings
from memroute.text.analysis import warm_up
from memroute.transfer import backup, history_import
from memroute.transfer import export as export_transfer

__all__ = ["Memory", "in_thread"]

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Services, P], T],
    *,
    repeatable: bool = False,
    cites: Callable[[T], Collection[str] | None] = cited_channels,
) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    """If the operation reads for an audience, the member lists behind its result are confirmed first."""

    @wraps(operation, assigned=("__name__", "__doc__"))
    async def method(self: "Memory", /, *args: P.args, **kwargs: P.kwargs) -> T:
        run = partial(in_thread, operation, self.services, *args, **kwargs)
        return await self.member_lists.run(run, repeatable=repeatable, cites=cites)

    return method


def _query(
    operation: Callable[Concatenate[Services, P], T],
) -> Callable[Concatenate["Memory", P], Coroutine[Any, Any, T]]:
    """For an operation that changes nothing, and so can run again if a member list was wrong."""
    return _method(operation, repeatable=True)


def _ruling(
    operation: Callable[Concatenate[Services, P], T],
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
        self._services: Services | None = None
        self._closing = ExitStack()
        self.member_lists = MemberLists(lambda: self.services)

    @classmethod
    def over(cls, services: Services) -> Self:
        """For a command that has opened the services itself, and wants no background work."""
        memory = cls(services.folder, services.settings)
        memory._services = services
        return memory

    @property
    def services(self) -> Services:
        if self._services is None:
            raise MemrouteError("the memory is not open: use `async with Memory(...)`, or `await memory.open()`")
        return self._services

    async def open(self) -> Self:
        if self._services is None:
            await asyncio.to_thread(self._open)
        return self

    async def close(self) -> None:
        self._services = None
        await asyncio.to_thread(self._closing.close)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> None:
        with ExitStack() as stack:
            services = stack.enter_context(open_services(self._folder, self.settings, self._count_tokens))
            if services.redis_worker:
                services.redis_worker.partitions.check()
            warm_up()
            services.applier.drain_all()
            stack.callback(services.nodes.leave)
            services.nodes.step()
            services.index.commit()
            services.index.refresh()
            stack.callback(erasure.finish_erasures, services)
            stack.callback(services.nodes.leave)  # before that, or two nodes that close would wait for each other
            stack.enter_context(upkeep(services, self.roles))
            self._services, self._closing = services, stack.pop_all()

    async def notices(self, *, platform: str | None = None, limit: int = 50) -> list[Notice]:
        """Notices to post, oldest first. One that is not acknowledged within a minute is handed out again."""
        with logging_scopes(scopes := ScopeLog()):
            due = await in_thread(notices_api.notices, self.services, platform=platform, limit=limit)

        async def holds(notice: Notice) -> bool:
            used, sources = await in_thread(member_lists.behind_notice, self.services, notice, scopes)
            return await self.member_lists.holds(used, sources)

        if not due or not await self.member_lists.are_kept():
            return due
        return list(compress(due, await asyncio.gather(*map(holds, due))))

    ingest = _method(chat.ingest)
    context = _query(chat.context)
    explain = _method(chat.explain)
    decisions = _method(chat.latest_decisions)
    remember = _method(fact_changes.remember)
    recall = _query(facts.recall)
    improve = _ruling(fact_changes.improve)
    forget = _ruling(fact_changes.forget)
    pin = _ruling(fact_changes.pin)
    history = _query(facts.history)
    conflicts = _query(facts.conflicts)
    card = _query(entities_api.card)
    graph = _query(entities_api.graph)
    known_entities = _method(entities_api.known_entities, repeatable=True, cites=lambda _: None)  # it names no sources
    extraction_jobs = _method(fact_extraction.extraction_jobs)
    extract_facts = _method(fact_extraction.extract_facts)
    rebuild_facts = _method(fact_extraction.rebuild_facts)
    subscribe = _method(notices_api.subscribe)
    unsubscribe = _method(notices_api.unsubscribe)
    subscriptions = _method(notices_api.subscriptions)
    acknowledge_notices = _method(notices_api.acknowledge_notices)
    search = _query(messages_api.search)
    originals = _query(originals_api.originals)
    messages = _method(messages_api.list_messages)
    versions = _method(messages_api.list_versions)
    blocks = _method(messages_api.list_blocks)
    topics = _method(messages_api.list_topics)
    merge_topics = _method(messages_api.merge_topics)
    move_message = _method(messages_api.move_message)
    channels = _method(access.list_channels)
    channel = _method(access.describe_channel)
    find_channel = _method(access.find_channel)
    find_person = _method(access.find_person)
    teams = _method(access.list_teams)
    links = _method(access.list_links)
    entities = _method(access.list_entities)
    import_history = _method(history_import.import_history)
    export = _method(export_transfer.export)
    status = _method(status_api.status)
    retry = _method(status_api.retry)
    reindex = _method(status_api.reindex)
    wait_for_embeddings = _method(status_api.wait_for_embeddings)
    compact = _method(compaction.compact)
    recompact = _method(compaction.recompact)
    restore_block = _method(compaction.restore_block)
    correct_keypoint = _method(compaction.correct_keypoint)
    audit = _method(compaction.audit_block)
    verify = _method(audit_api.verify)
    audit_log = _method(audit_api.audit_log)
    plan_erasure = _method(erasure.plan_erasure)
    erase = _method(erasure.erase)
    receipts = _method(erasure.list_receipts)
    backup = _method(backup.backup)
    create_token = _method(tokens.create_token)
    revoke_token = _method(tokens.revoke_token)
    find_token = _method(tokens.find_token)
    tokens = _method(tokens.list_tokens)
