"""Commands that run a memory: demo, status and upkeep."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Data,
    Json,
    counted,
    emit,
    opened,
    progress_bar,
    say,
    table,
)

if TYPE_CHECKING:
    from memroute.models import Status
    from memroute.services import Services

app = typer.Typer()


@app.command(rich_help_panel="Run")
def demo(
    data: Annotated[Path | None, typer.Option(help="Keep the demo's memory in this new folder.")] = None,
    console: Annotated[bool, typer.Option("--console", help="Serve the console on a longer history.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the console. 0 takes any free one.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a small invented history through the real pipeline."""
    if console:
        from memroute.cli.demo import run

        run(data, port, as_json)
    else:
        from memroute.cli import demo as story

        emit(story.play(data), as_json, story.show)


@app.command(rich_help_panel="Run")
def status(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Show what is stored, what is waiting and what has failed."""
    from memroute.cli.common import read_through

    emit(read_through(data, lambda reached: reached.memory.status()), as_json, _show_status)


@app.command(rich_help_panel="Run")
def retry(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Try again the events that were set aside, and finish any erasure."""
    from memroute.api import erasure
    from memroute.api import status as status_api

    with opened(data) as services:
        erasure.finish_erasures(services)
        emit(status_api.retry(services), as_json, _show_status)


@app.command(rich_help_panel="Run")
def embed(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Make the embeddings that are waiting."""
    from memroute.api import status as status_api

    with opened(data) as services:
        embed_backlog(services)
        emit(status_api.status(services), as_json, _show_status)


@app.command(rich_help_panel="Run")
def reindex(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Build the index again from the store. Nothing is embedded again."""
    from memroute.api import status as status_api

    with opened(data) as services, progress_bar("Indexing") as progress:
        result = {"blocks": status_api.reindex(services, progress)}
    emit(result, as_json, lambda _: say(f"Indexed {counted(result['blocks'], 'block')}."))


def embed_backlog(services: "Services") -> None:
    from memroute.api import status as status_api

    with progress_bar("Embedding (words already work; Ctrl-C is safe)") as progress:
        status_api.wait_for_embeddings(services, progress)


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
