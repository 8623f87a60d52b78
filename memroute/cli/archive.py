"""Commands for the history over time: compaction, audit, erasure and backups."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    AllowUnknown,
    Channel,
    Commands,
    Cursor,
    Data,
    Json,
    OnlyCount,
    Yes,
    actor,
    complain,
    counted,
    day,
    emit,
    listed,
    opened,
    progress_bar,
    reading,
    say,
    suggesting_allow_unknown,
    table,
    typed_time,
)
from memroute.errors import InvalidInputError

if TYPE_CHECKING:
    from memroute.models import AuditPage, BlockAudit, BlockRecord, Compacted
    from memroute.transfer.backup import Restored

_PANEL = "Compact, audit and erase"

app = Commands()
block = Commands(help="List blocks; correct, recompact or restore one.", no_args_is_help=True)
app.add_typer(block, name="block", rich_help_panel=_PANEL)

BlockId = Annotated[str, typer.Argument(metavar="BLOCK", help="Such as 'slack:C01#7'.")]


@app.command(rich_help_panel=_PANEL)
async def compact(
    before: Annotated[
        str | None, typer.Option(help="Blocks older than this. Default: what the settings say is due.")
    ] = None,
    dry_run: OnlyCount = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Shrink old blocks to key points, and move their originals to the cold store."""
    with opened(data) as memory, progress_bar("Compacting") as progress:
        result = await memory.compact(typed_time(before, "--before"), dry_run=dry_run, progress=progress)
    _finish_compaction(result, as_json)


@app.command(rich_help_panel=_PANEL)
async def audit(id: BlockId, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Show a block's key points beside its originals, with what was dropped."""
    with opened(data) as memory:
        result = await memory.audit(id)
    emit(result, as_json, _show_audit)
    raise typer.Exit(bool(result.fault))


@app.command(rich_help_panel=_PANEL)
async def verify(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Check the store, the index, and every checksum and citation. Exits 1 on a fault."""
    with opened(data) as memory, progress_bar("Verifying") as progress:
        result = await memory.verify(progress)
    checked = f"{counted(result.blocks, 'cold block')} and {counted(result.keypoints, 'key point')}"
    emit(result, as_json, "\n".join([*result.faults, f"Checked {checked}: {counted(result.fault_count, 'fault')}."]))
    raise typer.Exit(bool(result.fault_count))


@block.command("list")
async def list_blocks(
    channel: Channel,
    cursor: Annotated[str | None, typer.Option(help="Start after this block number.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List a channel's blocks."""
    async with reading(data) as memory:
        page = await memory.blocks(await memory.find_channel(channel), cursor)
    rows = ((b.id, b.kind, day(b.first_at), len(b.messages), len(b.keypoints)) for b in page.blocks)
    emit(page, as_json, lambda _: table(("Block", "Kind", "From", "Messages", "Key points"), rows))
    if page.next:
        complain(f"There are more: --cursor {page.next}")


@block.command("correct")
async def correct_keypoint(
    id: BlockId,
    keypoint: Annotated[int, typer.Argument(help="Its number in `memroute audit`.")],
    text: str,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Replace a key point's text. It is then served in place of the original."""
    with opened(data) as memory:
        emit(await memory.correct_keypoint(id, keypoint, text), as_json, _show_block)


@block.command()
async def recompact(id: BlockId, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Write a block's key points again. Corrected ones stay."""
    with opened(data) as memory:
        _finish_compaction(await memory.recompact(id), as_json)


@block.command("restore")
async def restore_block(id: BlockId, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Bring a block's originals back to the hot tier, and drop its key points."""
    with opened(data) as memory:
        emit(await memory.restore_block(id), as_json, _show_block)


@app.command(rich_help_panel=_PANEL)
async def erase(
    person: Annotated[str | None, typer.Option(help="An identity; those linked to it go too.")] = None,
    channel: Annotated[str | None, typer.Option(help="A channel's id or name.")] = None,
    message: Annotated[str | None, typer.Option(help="With --channel, only the message with this id.")] = None,
    yes: Yes = False,
    allow_unknown: AllowUnknown = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Erase a person, a channel or a message from every file. It cannot be undone."""
    with opened(data) as memory, suggesting_allow_unknown():
        subject: dict[str, Any] = {
            "person": person and await memory.find_person(person),
            "channel": channel and await memory.find_channel(channel, allow_unknown=allow_unknown),
            "id": message,
            "allow_unknown": allow_unknown,
        }
        plan = None if yes else await memory.plan_erasure(**subject)
        if plan:
            whose = subject["channel"] if message else ", ".join(plan.subjects)
            complain(
                f"This erases {counted(plan.total, 'message')} in {counted(plan.channels, 'channel')}: "
                f"{counted(plan.messages, 'message')} of {whose}, "
                + f"{counted(plan.notes, 'fact')} that others noted about them, " * bool(plan.notes)
                + f"and {plan.replies:,} of the bot's replies."
                + f" A legal hold keeps {plan.held:,}: they are hidden, and erased when it is lifted." * bool(plan.held)
            )
            typer.confirm("Erase for good?", abort=True, err=True)
        with progress_bar("Erasing"):
            receipt = await memory.erase(**subject, expect=plan.fingerprint if plan else None)
    done = f"Erased {counted(receipt.messages, 'message')}."
    if receipt.held:
        done = (
            f"Hid {counted(receipt.messages, 'message')}. A legal hold ({', '.join(receipt.holds)}) keeps a copy of "
            f"{receipt.held:,} until it is lifted."
        )
    emit(receipt, as_json, f"{done} Receipt {receipt.id}.")


@app.command(rich_help_panel=_PANEL)
async def rekey(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Encrypt with MEMROUTE_ENCRYPTION_KEY the segments that are plain, or under MEMROUTE_PREVIOUS_ENCRYPTION_KEY."""
    with opened(data) as memory, progress_bar("Encrypting") as progress:
        result = await memory.rekey(progress=progress)
    lines = [f"Encrypted {result.rewritten:,} of {counted(result.segments, 'cold segment')} anew."]
    lines += [f"{segment} is damaged, and keeps its old key." for segment in result.left]
    lines += [] if result.left else ["All are under the present key. Earlier backups still need their own."]
    emit(result, as_json, "\n".join(lines))
    raise typer.Exit(bool(result.left))


@app.command("receipts", rich_help_panel=_PANEL)
async def list_receipts(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the erasures, and whether each has finished."""
    async with reading(data) as memory:
        found = await memory.receipts()
    rows = (
        (r.id, day(r.at), r.kind, _brief(r.subjects), r.messages, r.held, day(r.finished_at) or "not yet")
        for r in found
    )
    emit(found, as_json, lambda _: table(("Receipt", "When", "Kind", "Of", "Messages", "Held", "Finished"), rows))


@app.command(rich_help_panel=_PANEL)
async def log(
    cursor: Cursor = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 50,
    action: Annotated[str | None, typer.Option(help="Such as read, share or erase.")] = None,
    by: Annotated[str | None, typer.Option(help="A token's name, or a person's identity.")] = None,
    about: Annotated[str | None, typer.Option(help="The id of a block, a channel, a person or a team.")] = None,
    since: Annotated[str | None, typer.Option(help="A date or time.")] = None,
    until: Annotated[str | None, typer.Option(help="A date or time; entries before it.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show who did what, newest first."""
    async with reading(data) as memory:
        start, end = typed_time(since, "--since"), typed_time(until, "--until")
        page = await memory.audit_log(cursor, limit, action, by=by, about=about, since=start, until=end)
        emit(page, as_json, _show_log)


@app.command(rich_help_panel=_PANEL)
async def backup(
    path: Annotated[Path, typer.Argument(help="A new file.")], data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Write the whole memory to one file. It is safe while the server runs."""
    with opened(data, to_copy=True) as memory, progress_bar("Backing up") as progress:
        result = await memory.backup(path, progress=progress)
    how = "encrypted" if result.encrypted else "not encrypted"
    emit(result, as_json, "\n".join([*result.faults, f"Wrote {result.path}: {result.bytes / 1e6:,.1f} MB, {how}."]))
    raise typer.Exit(bool(result.faults))


@app.command(rich_help_panel=_PANEL)
def restore(
    path: Annotated[Path, typer.Argument(help="A backup.")],
    receipts: Annotated[
        list[str] | None, typer.Option(help="The old data folder, a copy of its `erasures`, or the old cold.url.")
    ] = None,
    no_receipts: Annotated[
        bool, typer.Option("--no-receipts", help="There are none. Whatever was erased since the backup comes back.")
    ] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Unpack a backup into a new data folder, and apply the erasures made since."""
    from memroute.settings import load_settings
    from memroute.transfer import backup as backups

    with progress_bar("Restoring"):
        result = backups.restore(
            path, data, load_settings(data), receipts or (), no_receipts=no_receipts, actor=actor()
        )
    emit(result, as_json, _show_restore)
    complain(
        "Tokens, grants, links and memberships that were withdrawn after the backup are in force again, and later "
        "legal holds are gone. Before you serve, check `memroute token list`, `channels`, `link` and `hold list`."
    )


@app.command(rich_help_panel=_PANEL)
def move(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Copy the folder's memory to the PostgreSQL database and the bucket that the settings name."""
    from memroute.server.address import find_server
    from memroute.settings import load_settings
    from memroute.transfer import move_to_cluster

    if find_server(data):
        raise InvalidInputError(f"stop the server of {data} first, or what it takes in from now on would stay behind")
    with progress_bar("Moving") as progress:
        moved = move_to_cluster.move(data, load_settings(data), progress=progress, actor=actor())
    lines = [f"Copied {counted(moved.rows, 'row')} and {counted(moved.segments, 'cold segment')}, and read them back."]
    lines += [f"Erasure no longer reaches {path}. Remove it once all is well." for path in moved.left_behind]
    emit(moved, as_json, "\n".join(lines))


def _finish_compaction(result: "Compacted", as_json: bool) -> None:
    what = f"{counted(result.blocks, 'block')} of {counted(result.messages, 'message')}, {result.text_bytes:,} bytes"
    lines = [
        f"Would compact {what}." if result.dry_run else f"Compacted {what}, to {result.keypoint_bytes:,} of key points."
    ]
    lines += [f"{id} was left: {failure}" for id, failure in result.failures.items()]
    lines += [f"Left for a later run: {counted(result.left, 'block')}."] * bool(result.left)
    emit(result, as_json, "\n".join(lines))
    raise typer.Exit(bool(result.left))


def _show_block(record: "BlockRecord") -> None:
    say(f"{record.id}: {record.kind}, {counted(len(record.messages), 'message')}", bold=True)
    for point in record.keypoints:
        say(f"  [{point.id}] {point.speaker}: {point.text}")


def _show_audit(result: "BlockAudit") -> None:
    record = result.block
    if result.fault:
        _show_block(record)
        return say(f"The originals cannot be read: {result.fault}", bold=True)
    how = f"compacted by {record.generator}; its checksum holds" if record.generator else "not compacted"
    say(f"{record.id}: {counted(len(record.messages), 'message')}, {how}", bold=True)
    rows = (
        (
            "\n".join(
                [f"{day(m.at)} {m.name or m.author} ({m.id})", m.text, *(f"(was: {v.text})" for v in m.versions[:-1])]
            ),
            "\n".join(
                f"[{p.id}] {p.text}{' (corrected)' * p.corrected}" for p in record.keypoints if m.id in p.messages
            ),
            ", ".join(m.dropped),
        )
        for m in result.originals
    )
    return table(("Original", "Key points", "Dropped"), rows, lines=True)


def _brief(value: object) -> str:
    return listed(value, 4, " ") if isinstance(value, list) else str(value)


def _show_log(page: "AuditPage") -> None:
    rows = (
        (day(r.at), r.actor, r.action, "; ".join(f"{k} {_brief(v)}" for k, v in r.details.items()))
        for r in page.records
    )
    table(("When", "Who", "Action", "Details"), rows)
    if page.next:
        say(f"There are more: --cursor {page.next}", dim=True)


def _show_restore(result: "Restored") -> None:
    say(f"Restored into {result.path}, with {counted(result.segments, 'cold segment')}.")
    if result.receipts_found:
        say(f"Applied {counted(result.erasures_applied, 'erasure')} made since the backup.")
    else:
        say("There were no receipts, so no erasure was applied.")
