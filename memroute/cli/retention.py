"""Commands for how long messages are kept: retention periods and legal holds."""

from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Commands,
    Cursor,
    Data,
    Json,
    OnlyCount,
    Yes,
    complain,
    counted,
    day,
    emit,
    opened,
    progress_bar,
    reading,
    say,
    table,
)

if TYPE_CHECKING:
    from memroute.models import RetentionPeriod, RetentionRun

_PANEL = "Compact, audit and erase"

app = Commands()
retention = Commands(help="Erase messages once they reach an age.", no_args_is_help=True)
hold = Commands(help="Keep a person's or a channel's messages from being destroyed.", no_args_is_help=True)
app.add_typer(retention, name="retention", rich_help_panel=_PANEL)
app.add_typer(hold, name="hold", rich_help_panel=_PANEL)

OneChannel = Annotated[str | None, typer.Option("--channel", help="A channel's id or name.")]
OnePerson = Annotated[str | None, typer.Option("--person", help="An identity, with those linked to it.")]


@retention.command("list")
async def list_periods(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the retention periods."""
    async with reading(data) as memory:
        emit(await memory.retention(), as_json, _show_periods)


@retention.command("set")
async def set_period(
    days: Annotated[float, typer.Argument(help="How long messages are kept.")],
    channel: OneChannel = None,
    dry_run: OnlyCount = False,
    yes: Yes = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Set the period of the whole memory, or of one channel. Older messages are erased within the hour."""
    with opened(data) as memory:
        channel = channel and await memory.find_channel(channel)
        if dry_run:
            return emit(await memory.plan_retention(days, channel=channel), as_json, _show_run)
        if not yes:
            complain(_described(await memory.plan_retention(days, channel=channel)))
            typer.confirm("Set this period?", abort=True, err=True)
        return emit(await memory.set_retention(days, channel=channel), as_json, _show_periods)


@retention.command("clear")
async def clear_period(channel: OneChannel = None, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Remove the period of the whole memory, or that of one channel, which then follows the whole memory's."""
    with opened(data) as memory:
        channel = channel and await memory.find_channel(channel)
        emit(await memory.set_retention(None, channel=channel), as_json, _show_periods)


@retention.command("run")
async def run(dry_run: OnlyCount = False, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Erase now what is older than its period. A running server does so every hour."""
    with opened(data) as memory, progress_bar("Erasing") as progress:
        result = await (memory.plan_retention() if dry_run else memory.apply_retention(progress=progress))
    emit(result, as_json, _show_run)


@hold.command("list")
async def list_holds(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the legal holds."""
    async with reading(data) as memory:
        found = await memory.holds()
    rows = ((each.kind, each.subject, day(each.at), each.kept, each.reason) for each in found)
    emit(found, as_json, lambda _: table(("On a", "Id", "Since", "Deleted messages kept", "Reason"), rows))


@hold.command("place")
async def place_hold(
    person: OnePerson = None,
    channel: OneChannel = None,
    reason: Annotated[str, typer.Option(help="Such as a case number.")] = "",
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Place a legal hold. Retention skips its messages, and those that are deleted or erased are hidden but kept."""
    with opened(data) as memory:
        placed = await memory.place_hold(person=person, channel=channel, reason=reason)
    emit(placed, as_json, f"The {placed.kind} {placed.subject} is under a legal hold.")


@hold.command("release")
async def release_hold(
    person: OnePerson = None,
    channel: OneChannel = None,
    yes: Yes = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Lift a legal hold, and erase the deleted messages that only it kept. It cannot be undone."""
    if not yes:
        typer.confirm("Lift the hold, and erase for good the deleted messages that it kept?", abort=True, err=True)
    with opened(data) as memory, progress_bar("Erasing"):
        receipt = await memory.release_hold(person=person, channel=channel)
    erased = counted(receipt.messages, "message")
    emit(receipt, as_json, f"Lifted the hold and erased {erased}. Receipt {receipt.id}.")


@hold.command("show")
async def show_held(
    person: OnePerson = None,
    channel: OneChannel = None,
    cursor: Cursor = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show the deleted messages that legal holds keep."""
    with opened(data) as memory:
        page = await memory.held_messages(person=person, channel=channel, cursor=cursor)
    rows = ((m.channel, day(m.at), m.name or m.author, day(m.deleted_at), m.text or "") for m in page.messages)
    emit(page, as_json, lambda _: table(("Channel", "Said", "By", "Deleted", "Text"), rows))
    if page.next:
        complain(f"There are more: --cursor {page.next}")


def _show_periods(periods: "list[RetentionPeriod]") -> None:
    if periods:
        table(("For", "Days"), ((each.channel or "the whole memory", f"{each.days:g}") for each in periods))
    else:
        say("Retention is off: messages are kept until they are deleted.")


def _show_run(result: "RetentionRun") -> None:
    say(_described(result))
    if result.by_channel:
        table(("Channel", "Messages"), result.by_channel.items())


def _described(result: "RetentionRun") -> str:
    return (
        f"{'This would erase' if result.dry_run else 'Erased'} {counted(result.messages, 'message')}"
        + f", and {result.replies:,} of the bot's later replies that drew on them" * bool(result.replies)
        + "."
        + f" Legal holds keep {result.held:,} more." * bool(result.held)
        + f" Receipts: {', '.join(result.receipts)}." * bool(result.receipts)
    )
