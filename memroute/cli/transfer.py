"""Commands that bring histories in, and take them out."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Commands,
    Data,
    Json,
    complain,
    counted,
    emit,
    how_to_open,
    opened,
    progress_bar,
    say,
)
from memroute.cli.status import embed_backlog

if TYPE_CHECKING:
    from memroute.models import Imported, Readership

app = Commands()

_AUDIENCES_SHOWN = 3
_PROBLEMS_SHOWN = 5
_READERS = {
    "team": "read by their whole team",
    "members": "private to their members",
    "open": "with unlisted readers",
    "closed": "closed",
}


@app.command("import", rich_help_panel="Run")
async def import_history(
    path: Annotated[
        Path, typer.Argument(help="An event file, or an export of Slack, Telegram, WhatsApp, Discord, ChatGPT or Mem0.")
    ],
    into: Annotated[
        str | None, typer.Option(help="Join the export to this channel, whose readers then read it.")
    ] = None,
    chat: Annotated[str | None, typer.Option(help="Take only the chat with this name or id.")] = None,
    bot: Annotated[list[str] | None, typer.Option(help="Your own bot's id or name in the export. Repeatable.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How a WhatsApp chat writes its dates.")
    ] = None,
    data: Data = DEFAULT_DATA,
    embed: Annotated[
        bool, typer.Option(help="Wait for the embeddings too. Otherwise `serve` makes them later.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Load a history. Running it again adds nothing, and repairs what an older version stored."""
    from memroute.background import indexing
    from memroute.processes import usable_cores
    from memroute.services import has_memory
    from memroute.settings import load_settings
    from memroute.transfer import history_import

    if not has_memory(data):  # a mistaken path should leave no empty memory behind
        history_import.check_history(path, load_settings(data).timezone, date_order)
    with opened(data, create=into is None) as memory:
        with (
            indexing(memory.services),
            memory.services.processes.using(usable_cores()),
            progress_bar("Importing") as progress,
        ):
            result = await memory.import_history(
                path, into=into, chat=chat, bots=bot or (), date_order=date_order, progress=progress
            )
        _show_problems(result)
        emit(result, as_json, lambda _: _show_import(result, data))
        if embed and not result.failure:
            await embed_backlog(memory)
    if result.failure:
        sys.stdout.flush()  # so that this comes last where both streams go to one file
        complain(result.failure)
        raise typer.Exit(1)


@app.command(rich_help_panel="Run")
async def export(
    path: Annotated[Path, typer.Argument(help="A new file. One that ends in .gz is compressed.")],
    channel: Annotated[str | None, typer.Option(help="Only this channel.")] = None,
    person: Annotated[
        str | None, typer.Option(help="Only what this person said, and their chats with the bot.")
    ] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Write everything, one channel or one person to an event file, which `import` reads."""
    with opened(data, to_copy=True) as memory, progress_bar("Exporting") as progress:
        result = await memory.export(path, channel=channel, person=person, progress=progress)
    summary = f"Wrote {counted(result.messages, 'message')} to {result.path} ({counted(result.bytes, 'byte')})."
    emit(result, as_json, f"{summary} The file is not encrypted, and later erasures do not reach it.")


def _show_problems(result: "Imported") -> None:
    shown = result.problems[:_PROBLEMS_SHOWN]
    for problem in shown:
        more = f" and {problem.count - 1:,} more" * (problem.count > 1)
        complain(f"{problem.place}{more}: {problem.reason}")
    if rest := result.skipped - sum(problem.count for problem in shown):
        complain(f"… and {counted(rest, 'record')} with other problems, which --json lists.")


def _show_import(result: "Imported", data: Path) -> None:
    channels = sum(result.channels.values())
    say(
        f"{result.format}: {counted(result.messages, 'message')} in {counted(channels, 'channel')}; "
        f"{counted(result.accepted, 'new event')}, {counted(result.duplicates, 'duplicate')}."
    )
    if result.ignored:
        say(f"Ignored, since their messages were erased or are unknown: {counted(result.ignored, 'event')}.")
    if result.overlap:
        say(f"Already there under other ids: {counted(result.overlap, 'message')}.")
    if result.repaired:
        say(f"Repaired: {counted(result.repaired, 'message')} that an earlier import had misread.")
    if result.left_out:
        say(f"Left out: {', '.join(counted(number, kind) for kind, number in result.left_out.items())}.")
    if result.skipped:
        say(f"{counted(result.skipped, 'record')} could not be taken as written; see above.")
    for note in result.notes:
        say(note)
    if result.audiences and not result.failure:
        _show_audiences(result, data)


def _show_audiences(result: "Imported", data: Path) -> None:
    say("Who can read it:", bold=True)
    for each in result.audiences[:_AUDIENCES_SHOWN]:
        say(f"  {each.channel}{f' ({each.name})' if each.name else ''}: {_in_words(each)}")
        say(f"    {how_to_open(each.command, data)}")
    if len(result.audiences) > _AUDIENCES_SHOWN:
        kinds = ", ".join(f"{number:,} {_READERS[readers]}" for readers, number in result.channels.items())
        say(f"  … and more. In all: {kinds}. `memroute channels` lists them.")
    if result.owner:
        say(f"If {result.owner} also talks to the bot under another identity, one link gives them all of this.")
        say(f"    {how_to_open(shlex.join(['memroute', 'link', result.owner, 'PERSON']), data)}")
    say("PERSON is an identity, such as slack:U7. `share` also takes --team TEAM or --to CHANNEL.", dim=True)


def _in_words(audience: "Readership") -> str:
    if audience.readers == "closed":
        return "nobody, since it is closed"
    unnamed = audience.member_count - len(audience.members)
    readers = [*audience.members, *[f"{unnamed:,} more"] * (unnamed > 0)]
    if audience.team:
        readers = [f"everyone in {audience.team}", *["its listed members"] * bool(readers)]
    readers += [f"{receiver} by a grant" for receiver in audience.granted_to]
    inside = "; whoever is in that chat itself can ask there" * (audience.readers == "open")
    return f"{', '.join(readers) or 'nobody yet'}{inside}"
