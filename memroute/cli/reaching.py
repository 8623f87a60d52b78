"""Reaches a folder's memory through its server if one is running, since the engine is slow to load."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from memroute.cli.common import actor, opened, use_zone
from memroute.errors import ForbiddenError, UnreachableError
from memroute.server.address import Address, find_server

if TYPE_CHECKING:
    from memroute.client.methods import Client
    from memroute.memory.facade import Memory

T = TypeVar("T")

_ANSWER_SECONDS = 30


class Reached(NamedTuple):
    memory: "Memory | Client"
    signed: dict[str, Any]  # the arguments that name the reader in the audit log; a server goes by the token

    async def viewer(self, channel: str | None, speaker: str | None) -> dict[str, Any]:
        """Either may be a name."""
        return {
            "channel": channel and await self.memory.find_channel(channel),
            "speaker": speaker and await self.memory.find_person(speaker),
        }


def read_through(data: Path, read: Callable[[Reached], Coroutine[Any, Any, T]]) -> T:
    """`read` must change nothing: it is run again on the folder itself if the server fails to answer."""
    if server := find_server(data):
        use_zone(ZoneInfo(server.timezone))
        with suppress(UnreachableError, ForbiddenError):  # it is starting or stopping, or is in another container
            return asyncio.run(_ask(server, read))
    from memroute.memory.facade import Memory

    with opened(data) as parts:
        return asyncio.run(read(Reached(Memory.over(parts), {"actor": actor()})))


async def _ask(server: Address, read: Callable[[Reached], Coroutine[Any, Any, T]]) -> T:
    import httpx

    from memroute.client.methods import Client

    direct = httpx.AsyncHTTPTransport()  # past any proxy that the environment names
    async with Client(server.url, server.token, timeout=_ANSWER_SECONDS, transport=direct) as client:
        return await read(Reached(client, {}))
