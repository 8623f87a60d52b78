"""Commands for the HTTP API's tokens."""

from typing import Annotated, Literal

import typer

from memroute.cli.common import DEFAULT_DATA, Commands, Data, Json, day, emit, opened, reading, table

app = Commands(help="Make and revoke tokens for the HTTP API.", no_args_is_help=True)


@app.command("list")
async def list_tokens(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the named tokens."""
    async with reading(data) as memory:
        found = await memory.tokens()
    rows = (
        (
            t.name,
            t.role,
            ", ".join(t.channels or ["any"]),
            f"{t.speaker} in {t.channel}" if t.channel else "",
            day(t.created_at),
        )
        for t in found
    )
    emit(found, as_json, lambda _: table(("Name", "Role", "Channels", "Bound to", "Made"), rows))


@app.command("create")
async def create_token(
    name: str,
    role: Annotated[Literal["operator", "auditor", "bot"], typer.Option()],
    only: Annotated[
        list[str] | None, typer.Option(help="Read and write no other channel. Repeat it, or end an id with *.")
    ] = None,
    channel: Annotated[str | None, typer.Option(help="With --speaker: act only in this channel.")] = None,
    speaker: Annotated[str | None, typer.Option(help="With --channel: act only for this person.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    with opened(data, create=True) as memory:
        new = await memory.create_token(
            name,
            role,
            channels=[await memory.find_channel(each, allow_unknown=True) for each in only] if only else None,
            channel=channel and await memory.find_channel(channel, allow_unknown=True),
            speaker=speaker and await memory.find_person(speaker),
        )
    emit(new, as_json, new.token)


@app.command("revoke")
async def revoke_token(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    with opened(data) as memory:
        await memory.revoke_token(name)
    emit({"revoked": name}, as_json, f"{name} is revoked.")
