"""Commands that bring histories in."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Data,
    Json,
    actor,
    complain,
    counted,
    emit,
    opened,
    progress_bar,
    say,
)
from memroute.cli.running import embed_backlog

if TYPE_CHECKING:
    from memroute.operations.importing import Imported

app = typer.Typer()

_READERS = {"team": "read by their whole team", "members": "private to their members", "open": "with unknown readers"}


@app.command("import", rich_help_panel="Run")
def import_history(
    path: Annotated[Path, typer.Argument(help="An event file, or a Slack export as a zip or a folder.")],
    data: Data = DEFAULT_DATA,
    embed: Annotated[
        bool, typer.Option(help="Wait for the embeddings too. Otherwise `serve` makes them later.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Load a history. Running it twice adds nothing."""
    from memroute.memory.upkeep import upkeep
    from memroute.operations import erasure, importing

    with opened(data, create=True) as parts:
        with upkeep(parts, only_indexing=True), progress_bar("Importing") as progress:
            result = importing.import_history(
                parts, path, progress=progress, report=lambda p: complain(f"{p.place}: {p.reason}"), actor=actor()
            )
        erasure.finish_erasures(parts)
        emit(result, as_json, _show_import)
        if embed:
            embed_backlog(parts)


def _show_import(result: "Imported") -> None:
    say(f"{result.format}: {counted(result.accepted, 'new event')}, {counted(result.duplicates, 'duplicate')}.")
    if result.skipped:
        say(f"{counted(result.skipped, 'record')} could not be taken as written; see above.")
    for readers, number in result.channels.items():
        say(f"  {counted(number, 'channel')} {_READERS[readers]}")
    say("`memroute channels` shows what each can draw on.", dim=True)
