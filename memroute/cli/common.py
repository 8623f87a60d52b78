"""What the commands share: options, opening the memory, and printing."""

import asyncio
import getpass
import os
import re
import shlex
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import typer

from memroute.errors import ForbiddenError, InvalidInputError, NotFoundError, UnreachableError
from memroute.server.address import Address, find_server

if TYPE_CHECKING:
    from memroute.services import Services
if TYPE_CHECKING:
    from memroute.client import Client
    from memroute.memory import Memory


T = TypeVar("T")

DEFAULT_DATA = Path("memroute-data")
Data = Annotated[Path, typer.Option("--data", envvar="MEMROUTE_DATA", help="The data folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Channel = Annotated[str, typer.Argument(help="A channel's id, such as slack:C01, or its name.")]

# Chat text must not steer the terminal, and a file's name may hold bytes that cannot be printed.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Times are shown in the zone in which they are typed: that of the memory opened last.
_zone: ContextVar[tzinfo] = ContextVar("zone", default=UTC)

_ANSWER_SECONDS = 30


@contextmanager
def opened(data: Path, *, create: bool = False, to_copy: bool = False) -> Iterator["Services"]:
    """`to_copy` opens even a memory whose disk is full or read-only."""
    from memroute.services import open_services
    from memroute.settings import load_settings
    from memroute.store import is_writable

    if not create:
        check_folder(data)
    with open_services(data, load_settings(data), read_only=to_copy and not is_writable(data)) as services:
        use_zone(services.settings.timezone)
        yield services


def check_folder(data: Path) -> None:
    from memroute.services import has_memory

    if not has_memory(data):
        raise NotFoundError(
            f"there is no memory in {data}; name its folder with --data, or start with `memroute import`"
        )


def use_zone(zone: tzinfo) -> None:
    _zone.set(zone)


def actor() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def moment(services: "Services", written: str | None, option: str) -> datetime | None:
    return typed_time(written, option, services.settings.timezone)


def typed_time(written: str | None, option: str, zone: tzinfo | None = None) -> datetime | None:
    """A date or time as typed, in the configured time zone unless it has an offset."""
    if written is None:
        return None
    try:
        parsed = datetime.fromisoformat(written)
    except ValueError:
        raise InvalidInputError(f"{option}: should be like 2026-04-30 or 2026-04-30T14:00, not {written}") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone or _zone.get())


def emit(result: T, as_json: bool, show: Callable[[T], None]) -> None:
    if as_json:
        from pydantic_core import to_json

        escaped = _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", to_json(result, indent=2).decode())
        sys.stdout.buffer.write(f"{escaped}\n".encode())
    else:
        show(result)


def printable(text: object) -> str:
    return _CONTROLS.sub("\ufffd", str(text))


def say(text: str = "", *, bold: bool = False, dim: bool = False) -> None:
    typer.secho(printable(text), bold=bold or None, dim=dim or None)


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr)  # a progress bar redirects this, and stays below it


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def day(at: datetime | None) -> str:
    return f"{at.astimezone(_zone.get()):%Y-%m-%d %H:%M}" if at else ""


def how_to_open(command: str, data: Path) -> str:
    """Advice on a blocked flow, ready to paste."""
    if data != Path(os.environ.get("MEMROUTE_DATA", DEFAULT_DATA)):
        command = command and f"{command} --data {shlex.quote(str(data))}"
    return command and f"To open it: {command}"


def table(headings: Iterable[str], rows: Iterable[Iterable[object]], *, lines: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, overflow="fold") for heading in headings)
    grid = Table(*columns, box=box.HORIZONTALS if lines else box.SIMPLE_HEAD, show_lines=lines, show_edge=False)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(grid)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(label, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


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
    from memroute.memory import Memory

    with opened(data) as services:
        return asyncio.run(read(Reached(Memory.over(services), {"actor": actor()})))


async def _ask(server: Address, read: Callable[[Reached], Coroutine[Any, Any, T]]) -> T:
    import httpx

    from memroute.client import Client

    direct = httpx.AsyncHTTPTransport()  # past any proxy that the environment names
    async with Client(server.url, server.token, timeout=_ANSWER_SECONDS, transport=direct) as client:
        return await read(Reached(client, {}))
