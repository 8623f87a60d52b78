"""Commands that run a memory: demo, status and upkeep."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Commands,
    Data,
    Json,
    counted,
    emit,
    opened,
    progress_bar,
    reading,
    say,
    table,
)

if TYPE_CHECKING:
    from memroute.memory import Memory
    from memroute.models import Status

app = Commands()


@app.command(rich_help_panel="Run")
def demo(
    data: Annotated[Path | None, typer.Option(help="Keep the demo's memory in this new folder.")] = None,
    console: Annotated[bool, typer.Option("--console", help="Serve the console on a longer history.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the console. 0 takes any free one.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a small invented history through the real pipeline."""
    from memroute.cli.demo import play, serve_console, show

    if console:
        serve_console(data, port, as_json)
    else:
        emit(asyncio.run(play(data)), as_json, show)


@app.command(rich_help_panel="Run")
async def status(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Show what is stored, what is waiting and what has failed."""
    async with reading(data) as memory:
        emit(await memory.status(), as_json, _show_status)


@app.command(rich_help_panel="Run")
async def retry(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Try again the events that were set aside, and finish any erasure."""
    with opened(data) as memory:
        emit(await memory.retry(), as_json, _show_status)


@app.command(rich_help_panel="Run")
async def embed(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Make the embeddings that are waiting."""
    with opened(data) as memory:
        await embed_backlog(memory)
        emit(await memory.status(), as_json, _show_status)


@app.command(rich_help_panel="Run")
async def reindex(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Build the index again from the store. Nothing is embedded again."""
    with opened(data) as memory, progress_bar("Indexing") as progress:
        result = {"blocks": await memory.reindex(progress)}
    emit(result, as_json, f"Indexed {counted(result['blocks'], 'block')}.")


async def embed_backlog(memory: "Memory") -> None:
    with progress_bar("Embedding (words already work; Ctrl-C is safe)") as progress:
        await memory.wait_for_embeddings(progress)


def _show_status(status: "Status") -> None:
    rows = {
        "Messages": f"{status.messages:,} ({status.cold_messages:,} cold)",
        "Blocks": f"{status.blocks:,} in {counted(status.channels, 'channel')}",
        "On disk": f"{status.store_bytes / 1e6:,.1f} MB hot, {status.cold_bytes / 1e6:,.1f} MB cold",
        "Index": f"{status.index}, on data format {status.format}",
        "Embeddings": status.embeddings,
        "Pending": counted(status.pending, "event"),
        "Background": counted(status.background, "job"),
        "Set aside": counted(status.set_aside, "event"),
        **{f"Fault in {job}": fault for job, fault in status.faults.items()},
    }
    for name, value in rows.items():
        say(f"{name:<11} {value}")
    if status.set_aside:
        table(("Channel", "Message", "Error"), ((e.channel, e.id, e.error) for e in status.set_aside_events))
    if status.set_aside or status.pending:
        say("`memroute retry` applies what is pending or set aside.", dim=True)
