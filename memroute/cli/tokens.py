"""Commands for the HTTP API's tokens."""

from enum import StrEnum
from typing import Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data, Json, actor, day, emit, opened, say, table

app = typer.Typer(help="Make and revoke tokens for the HTTP API.", no_args_is_help=True)


class RoleChoice(StrEnum):
    operator = "operator"
    auditor = "auditor"
    bot = "bot"


@app.command("list")
def list_tokens(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the named tokens."""
    from memroute.api import tokens

    with opened(data) as services:
        found = tokens.list_tokens(services)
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
    emit(found, as_json, lambda _: table(("Name", "RoleChoice", "Channels", "Bound to", "Made"), rows))


@app.command("create")
def create_token(
    name: str,
    role: Annotated[RoleChoice, typer.Option()],
    only: Annotated[
        list[str] | None, typer.Option(help="Read and write no other channel. Repeat it, or end an id with *.")
    ] = None,
    channel: Annotated[str | None, typer.Option(help="With --speaker: act only in this channel.")] = None,
    speaker: Annotated[str | None, typer.Option(help="With --channel: act only for this person.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Make a token and print it, this once."""
    from memroute.api import access, tokens

    with opened(data, create=True) as services:
        new = tokens.create_token(
            services,
            name,
            role.value,
            channels=[access.channel_address(services, each) for each in only] if only else None,
            channel=channel and access.channel_address(services, channel),
            speaker=speaker and access.find_person(services, speaker),
            actor=actor(),
        )
    emit(new, as_json, lambda _: say(new.token))


@app.command("revoke")
def revoke_token(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    from memroute.api import tokens

    with opened(data) as services:
        tokens.revoke_token(services, name, actor=actor())
    emit({"revoked": name}, as_json, lambda _: say(f"{name} is revoked."))
