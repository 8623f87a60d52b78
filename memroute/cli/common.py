"""What the commands share: options, opening the memory, and printing."""

import asyncio
import getpass
import inspect
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

import typer

from memroute.errors import ForbiddenError, InvalidInputError, NotFoundError, UnreachableError
from memroute.server.address import find_server

if TYPE_CHECKING:
    from memroute.api.operations import Operations
    from memroute.memory import Memory


T = TypeVar("T")

DEFAULT_DATA = Path("memroute-data")
Data = Annotated[Path, typer.Option("--data", envvar="MEMROUTE_DATA", help="The data folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AllowUnknown = Annotated[bool, typer.Option("--allow-unknown", help="Accept an id that has never been seen.")]
Channel = Annotated[str, typer.Argument(help="A channel's id, such as slack:C01, or its name.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]
OnlyCount = Annotated[bool, typer.Option("--dry-run", help="Only count.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from an earlier page.")]

# Chat text must not steer the terminal, and a file's name may hold bytes that cannot be printed.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Times are shown in the zone in which they are typed: that of the memory opened last.
_zone: ContextVar[tzinfo] = ContextVar("zone", default=UTC)

_ANSWER_SECONDS = 30


class Commands(typer.Typer):
    """A group of commands, which may be async."""

    def command(self, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        register = super().command(*args, **kwargs)
        return lambda function: register(_blocking(function) if inspect.iscoroutinefunction(function) else function)


def _blocking(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @wraps(function)
    def run(**options: object) -> None:
        # Not `asyncio.run`, which holds Ctrl-C back until the command next waits, and a long import never does.
        with closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(function(**options))

    return run


@contextmanager
def opened(data: Path, *, create: bool = False, to_copy: bool = False) -> Iterator["Memory"]:
    """The memory in the folder, with no background work. `to_copy` opens even one whose disk is full or read-only."""
    from memroute.memory import Memory
    from memroute.services import open_services
    from memroute.settings import load_settings
    from memroute.store import is_writable

    if not create:
        check_folder(data)
    with open_services(data, load_settings(data), read_only=to_copy and not is_writable(data)) as services:
        _zone.set(services.settings.timezone)
        yield Memory.over(services, actor())


@asynccontextmanager
async def reading(data: Path) -> AsyncIterator["Operations"]:
    """For a command that changes nothing: the folder's running server, which answers far sooner, or else the folder."""
    if server := find_server(data):
        import httpx

        from memroute.client import Client

        direct = httpx.AsyncHTTPTransport()  # past any proxy that the environment names
        async with Client(server.url, server.token, timeout=_ANSWER_SECONDS, transport=direct) as client:
            if await _answers(client):
                _zone.set(ZoneInfo(server.timezone))
                yield client
                return
    with opened(data) as memory:
        yield memory


async def _answers(server: "Operations") -> bool:
    try:
        await server.tokens()
    except (UnreachableError, ForbiddenError):  # it is starting or stopping, or is in another container
        return False
    return True


async def audience(memory: "Operations", channel: str | None, speaker: str | None) -> dict[str, Any]:
    """The arguments `channel` and `speaker`, from options that may be names."""
    return {
        "channel": channel and await memory.find_channel(channel),
        "speaker": speaker and await memory.find_person(speaker),
    }


@contextmanager
def suggesting_allow_unknown() -> Iterator[None]:
    """Adds the option that would help to an error about an id that was never seen."""
    from memroute.api.lookup import UnknownIdError

    try:
        yield
    except UnknownIdError as error:
        raise NotFoundError(f"{error} (if the id is right, add --allow-unknown)") from None


def check_folder(data: Path) -> None:
    from memroute.services import has_memory

    if not has_memory(data):
        raise NotFoundError(
            f"there is no memory in {data}; name its folder with --data, or start one with `memroute serve` or `import`"
        )


def actor() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def typed_time(written: str | None, option: str) -> datetime | None:
    """A date or time as typed, in the configured time zone unless it has an offset."""
    if written is None:
        return None
    try:
        parsed = datetime.fromisoformat(written)
    except ValueError:
        raise InvalidInputError(f"{option}: should be like 2026-04-30 or 2026-04-30T14:00, not {written}") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=_zone.get())


def emit(result: T, as_json: bool, show: Callable[[T], None] | str) -> None:
    """Print the result as JSON, or else for a person: through the function `show`, or as the text `show`."""
    if as_json:
        from pydantic_core import to_json

        escaped = _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", to_json(result, indent=2).decode())
        sys.stdout.buffer.write(f"{escaped}\n".encode())
    elif isinstance(show, str):
        say(show)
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


def listed(names: Sequence[object], most: int, between: str = ", ") -> str:
    return between.join([*map(str, names[:most]), *["…"] * (len(names) > most)])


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
