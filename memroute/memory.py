"""`Memory`: the operations, on a memory in a folder of this machine."""

import asyncio
import pkgutil
from collections.abc import Awaitable, Callable, Collection, Iterable, Sized
from contextlib import ExitStack
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from memroute import member_lists
from memroute.api import erasure
from memroute.api.messages import note_reading
from memroute.api.operations import Operations
from memroute.api.registry import Operation
from memroute.api.tokens import find_token
from memroute.audience.scope_limits import ScopeLog, logging_scopes
from memroute.background import upkeep
from memroute.errors import InvalidInputError, MemrouteError
from memroute.member_lists import MemberLists, cited_channels
from memroute.models import BackedUp, Exported, Imported, Notice, Progress, TokenRecord
from memroute.priority import MOST_LIVE_EVENTS, Threads, in_bulk_thread, in_reader_thread, in_thread
from memroute.router.prompt import CountTokens
from memroute.services import LIBRARY, Services, no_progress, open_services
from memroute.settings import Role, Settings, load_settings
from memroute.text.analysis import warm_up
from memroute.transfer.backup import backup
from memroute.transfer.export import export
from memroute.transfer.history_import import import_history

T = TypeVar("T")


def _known_roles(roles: Iterable[Role | str]) -> frozenset[Role]:
    try:
        return frozenset(map(Role, roles))
    except ValueError:
        raise InvalidInputError(f"roles: should be a list of some of {', '.join(Role)}") from None


class Memory(Operations):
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
        self._actor, self._runs_inline = LIBRARY, False
        self.member_lists = MemberLists(lambda: self.services)

    @classmethod
    def over(cls, services: Services, actor: str) -> Self:
        """For a command, which has opened the services itself. There is no background work, and calls run in the
        caller's thread, where Ctrl-C reaches them.
        """
        memory = cls(services.folder, services.settings)
        memory._services, memory._actor, memory._runs_inline = services, actor, True
        return memory

    @property
    def services(self) -> Services:
        """The store, the index and the rest, for memroute's own modules. It is not a stable interface."""
        if self._services is None:
            raise MemrouteError("the memory is not open: use `async with Memory(...)`, or `await memory.open()`")
        return self._services

    async def open(self) -> Self:
        """Open the folder, making it if it is new, and start the background work. `async with` calls this."""
        if self._services is None:
            await asyncio.to_thread(self._open)
        return self

    async def close(self) -> None:
        """Stop the background work and close the files. Everything that was acknowledged is already durable."""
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

    async def import_history(
        self,
        path: Path | str,
        *,
        into: str | None = None,
        chat: str | None = None,
        bots: Collection[str] = (),
        date_order: Literal["dmy", "mdy", "ymd"] | None = None,
        progress: Progress = no_progress,
        actor: str | None = None,
    ) -> Imported:
        """Load an event file or a platform's export. It is safe to run twice.

        A bad record is reported with its place, and the rest is kept. `into` joins the export to a channel that
        exists, `chat` takes one chat of several, and `bots` names your own bot.
        """
        choices = {"into": into, "chat": chat, "bots": bots, "date_order": date_order}
        return await self._run(import_history, path, **choices, progress=progress, actor=actor or self._actor)

    async def export(
        self,
        path: Path | str,
        *,
        channel: str | None = None,
        person: str | None = None,
        progress: Progress = no_progress,
        actor: str | None = None,
    ) -> Exported:
        """Write everything, one channel or one person to a new event file, which `import_history` reads."""
        actor = actor or self._actor
        return await self._run(export, path, channel=channel, person=person, progress=progress, actor=actor)

    async def backup(self, path: Path | str, *, progress: Progress = no_progress, actor: str | None = None) -> BackedUp:
        """Write the whole memory to a new file. Chat goes on meanwhile; compaction and erasure wait."""
        return await self._run(backup, path, progress=progress, actor=actor or self._actor)

    async def find_token(self, secret: str) -> TokenRecord | None:
        """The named token that has this secret, if there is one."""
        return await self._run_in(in_reader_thread, find_token, secret)

    async def _call(
        self,
        operation: Operation,
        arguments: dict[str, Any],
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """If the operation reads for an audience, the member lists behind its result are confirmed first."""
        if operation.takes_actor and not operation.logs_reading:
            arguments["actor"] = actor or self._actor
        if progress:
            arguments["progress"] = progress
        run = partial(
            self._run_in, _threads_for(operation, arguments), _implementation(operation.implementation), **arguments
        )
        if operation.confirms == "per notice":
            return await self._confirmed_notices(run)
        if operation.confirms == "facts":
            await self._confirm_facts_are_visible(arguments)
        cites = cited_channels if operation.confirms != "scope" else lambda _: None
        result = await self.member_lists.run(run, repeatable=operation.is_query, cites=cites)
        # The log leaves out what a bot reads for a chat. Such a call names a channel, and no actor.
        is_for_a_chat = operation.permission.per_channel and arguments.get("channel") and not actor
        if operation.logs_reading and not is_for_a_chat:
            await self._run(note_reading, actor or self._actor, result)
        return result

    async def _run(self, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
        return await self._run_in(in_thread, function, *args, **kwargs)

    async def _run_in(self, threads: Threads, function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
        call = partial(function, self.services, *args, **kwargs)
        return call() if self._runs_inline else await threads(call)

    async def _confirm_facts_are_visible(self, arguments: dict[str, Any]) -> None:
        """A change to a fact cannot run twice, so the right to see the fact is confirmed before it."""
        if arguments["channel"] and await self.member_lists.are_kept():
            for fact in filter(None, (arguments["fact"], arguments.get("other"))):
                await self.history(fact, channel=arguments["channel"], speaker=arguments["speaker"])

    async def _confirmed_notices(self, fetch: Callable[[], Awaitable[list[Notice]]]) -> list[Notice]:
        """Each notice is for another channel, so each is confirmed by itself."""
        with logging_scopes(scopes := ScopeLog()):
            due = await fetch()

        async def holds(notice: Notice) -> bool:
            used, sources = await in_reader_thread(member_lists.behind_notice, self.services, notice, scopes)
            return await self.member_lists.holds(used, sources)

        if not due or not await self.member_lists.are_kept():
            return due
        return list(compress(due, await asyncio.gather(*map(holds, due))))


def _threads_for(operation: Operation, arguments: dict[str, Any]) -> Threads:
    if operation.batch:
        batch = arguments[operation.batch]
        return in_thread if isinstance(batch, Sized) and len(batch) <= MOST_LIVE_EVENTS else in_bulk_thread
    only_reads = (operation.is_query or operation.verb == "GET") and not operation.logs_reading
    return in_reader_thread if only_reads else in_thread


@cache
def _implementation(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(f"memroute.api.{name}")
    return function
