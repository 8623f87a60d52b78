"""The commands that run a server: serve and mcp."""

import ctypes
import platform
import sys
from typing import Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data, actor, check_folder
from memroute.errors import InvalidInputError, MemrouteError

app = typer.Typer()

_M_ARENA_MAX = -8  # glibc's number for the option that limits its heaps


@app.command(rich_help_panel="Run")
def serve(
    data: Data = DEFAULT_DATA,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8700,
    host: Annotated[str, typer.Option(help="Put a TLS proxy in front before opening this up.")] = "127.0.0.1",
    role: Annotated[
        list[str] | None,
        typer.Option(envvar="MEMROUTE_ROLES", help="api, adapters, worker or compactor. Repeatable. Default: all."),
    ] = None,
    drain_seconds: Annotated[
        int,
        typer.Option(
            envvar="MEMROUTE_DRAIN_SECONDS",
            min=0,
            max=3600,
            help="How long to go on taking calls after SIGTERM, for a load balancer to notice /readyz.",
        ),
    ] = 0,
    processes: Annotated[
        int | None,
        typer.Option(
            envvar="MEMROUTE_PROCESSES", min=1, max=64, help="The most to run under load. Default: one a core, up to 4."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Serve the HTTP API, run the bot on each platform in the settings, and do the background work."""
    if sys.platform == "win32":
        from asyncio import run as run_loop
    else:
        from uvloop import run as run_loop

    from memroute.cli.logs import log, log_to_stderr
    from memroute.memory import Memory
    from memroute.processes import usable_cores
    from memroute.server.node import serve as run

    log_to_stderr(as_json=as_json)
    _share_one_heap()
    try:
        memory = Memory(data, roles=_roles(role or []))
        run_loop(run(memory, host, port, drain_seconds=drain_seconds, processes=processes or usable_cores()))
    except (MemrouteError, OSError) as error:
        if not as_json:
            raise
        log.critical("%s", error)
        raise SystemExit(1) from None


def _roles(given: list[str]) -> list[str]:
    from memroute.settings import Role

    names, known = ",".join(given).lower().replace(",", " ").split(), [role.value for role in Role]
    if unknown := [name for name in names if name not in known]:
        raise InvalidInputError(f"--role or MEMROUTE_ROLES: {unknown[0]} is not one of {', '.join(known)}")
    return names or known


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each stays as large as the largest batch that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@app.command(rich_help_panel="Run")
def mcp(
    channel: Annotated[
        str, typer.Option(envvar="MEMROUTE_MCP_CHANNEL", help="Where the model's answers are read: an id or a name.")
    ],
    speaker: Annotated[
        str, typer.Option(envvar="MEMROUTE_MCP_SPEAKER", help="Whom the model answers: an identity or a name.")
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="Leave out remember, improve and forget.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Give a model this memory as MCP tools, over standard input and output."""
    import asyncio

    from memroute.cli.logs import log_to_stderr
    from memroute.memory import Memory
    from memroute.models import ContextRequest, checked
    from memroute.server.guard import Caller
    from memroute.server.mcp import bound_to, load_server

    check_folder(data)  # a host starts this in a folder of its own choosing, where a new memory would go unnoticed
    log_to_stderr(as_json=as_json)
    server = load_server(may_write=not read_only)

    async def serve() -> None:
        async with Memory(data) as memory:
            here = await memory.find_channel(channel, allow_unknown=True)
            person = await memory.find_person(speaker)
            checked(ContextRequest, channel=here, speaker=person, text="")
            with bound_to(Caller(memory, actor(), "bot"), here, person):
                await server.run_stdio_async()

    asyncio.run(serve())
