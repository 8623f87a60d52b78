"""Commands for the HTTP API's tokens."""

from enum import StrEnum
from typing import Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data, Json, actor, day, emit, opened, say, table

app = typer.Typer(help="Make and revoke tokens for the HTTP API.", no_args_is_help=True)


class Role(StrEnum):
    operator = "operator"
    auditor = "auditor"
    bot = "bot"


@app.command("list")
def list_tokens(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the named tokens."""
    from memroute.operations import tokens

    with opened(data) as parts:
        found = tokens.list_tokens(parts)
    emit(
        found, as_json, lambda _: table(("Name", "Role", "Made"), ((t.name, t.role, day(t.created_at)) for t in found))
    )


@app.command("create")
def create_token(
    name: str, role: Annotated[Role, typer.Option()], data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Make a token and print it, this once."""
    from memroute.operations import tokens

    with opened(data, create=True) as parts:
        emit(tokens.create_token(parts, name, role.value, actor=actor()), as_json, lambda new: say(new.token))


@app.command("revoke")
def revoke_token(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    from memroute.operations import tokens

    with opened(data) as parts:
        tokens.revoke_token(parts, name, actor=actor())
    emit({"revoked": name}, as_json, lambda _: say(f"{name} is revoked."))
