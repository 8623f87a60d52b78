"""The command that serves."""

import ctypes
import platform
from typing import Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data

app = typer.Typer()

_M_ARENA_MAX = -8


@app.command(rich_help_panel="Run")
def serve(
    data: Data = DEFAULT_DATA,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8700,
    host: Annotated[str, typer.Option(help="Put a TLS proxy in front before opening this up.")] = "127.0.0.1",
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Serve the HTTP API, run the bot on each platform in the settings, and do the background work."""
    import asyncio

    from memroute.cli.logs import log_to_stderr
    from memroute.memory.facade import Memory
    from memroute.server.app import serve as run

    log_to_stderr(as_json=as_json)
    _share_one_heap()
    asyncio.run(run(Memory(data), host, port))


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, and each stays as large as the largest batch that it ever held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
