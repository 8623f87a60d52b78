"""Commands about who may see what: channels, teams, grants, links, names and tokens."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memroute.cli import tokens
from memroute.cli.common import (
    DEFAULT_DATA,
    AllowUnknown,
    Channel,
    Commands,
    Data,
    Json,
    counted,
    day,
    emit,
    how_to_open,
    listed,
    opened,
    reading,
    say,
    suggesting_allow_unknown,
    table,
)

if TYPE_CHECKING:
    from memroute.models import AccessChange, ChannelDetail, ChannelList, ChannelRecord


_PANEL = "Decide who sees what"
_FLOWS_SHOWN, _FLOWS_AT_ONCE = 20, 10_000

app = Commands()
team = Commands(help="List teams, or change an operator's own.", no_args_is_help=True)
entity = Commands(help="Teach names and aliases.", no_args_is_help=True)

To = Annotated[str | None, typer.Option(help="A channel.")]
ToTeam = Annotated[str | None, typer.Option("--team", help="A team.")]
ToPerson = Annotated[str | None, typer.Option(help="A person.")]
InTeam = Annotated[str, typer.Option("--team", help="A team, such as slack:T01 or team:founders.")]
TeamName = Annotated[str, typer.Argument(metavar="TEAM", help="Such as team:founders.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the flows that it would open or close.")]
People = Annotated[list[str], typer.Argument(help="Names, or identities such as slack:U7.")]


for name, group in (("team", team), ("entity", entity), ("token", tokens.app)):
    app.add_typer(group, name=name, rich_help_panel=_PANEL)


@app.command(rich_help_panel=_PANEL)
async def channels(
    channel: Annotated[str | None, typer.Argument(help="Show this one's flows, open and blocked.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 50,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show who reads each channel and what it can draw on."""
    async with reading(data) as memory:
        if channel:
            emit(await memory.channel(channel, limit), as_json, lambda found: _show_channel(found, data))
        else:
            emit(await memory.channels(limit), as_json, _show_channels)


@app.command(rich_help_panel=_PANEL)
async def share(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    allow_unknown: AllowUnknown = False,
    dry_run: DryRun = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Let a channel's whole history flow to another channel, a team or a person."""
    with opened(data) as memory:
        await _change(
            partial(memory.share, source, target=to, team=team, person=person, allow_unknown=allow_unknown),
            dry_run,
            as_json,
        )


@app.command(rich_help_panel=_PANEL)
async def unshare(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    dry_run: DryRun = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Withdraw a share."""
    with opened(data) as memory:
        await _change(partial(memory.unshare, source, target=to, team=team, person=person), dry_run, as_json)


@app.command(rich_help_panel=_PANEL)
async def trust(
    channel: Channel,
    team: InTeam,
    allow_unknown: AllowUnknown = False,
    dry_run: DryRun = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Count a channel as inside a team: it is shared with the team, and receives what the team may read."""
    with opened(data) as memory:
        await _change(partial(memory.trust, channel, team, allow_unknown=allow_unknown), dry_run, as_json)


@app.command(rich_help_panel=_PANEL)
async def untrust(
    channel: Channel, team: InTeam, dry_run: DryRun = False, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Withdraw a trust."""
    with opened(data) as memory:
        await _change(partial(memory.untrust, channel, team), dry_run, as_json)


@app.command(rich_help_panel=_PANEL)
async def link(
    identities: Annotated[list[str] | None, typer.Argument(help="Left out, the linked people are listed.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A sheet with one person a row. Its ids may be new.")] = None,
    allow_unknown: AllowUnknown = False,
    dry_run: DryRun = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Say that several identities are one person."""
    from memroute.transfer.formats import read_links

    if csv and (identities or dry_run):
        raise typer.BadParameter("--csv takes neither identities nor --dry-run")
    links = list(read_links(csv)) if csv else []
    with opened(data, create=bool(links) or allow_unknown) as memory:
        if identities:
            await _change(partial(memory.link, identities, allow_unknown=allow_unknown), dry_run, as_json)
        elif csv:
            done = f"Linked the identities of {len(links):,} {'person' if len(links) == 1 else 'people'}."
            emit(await memory.ingest(links), as_json, done)
        else:
            emit(await memory.links(), as_json, lambda people: table(["One person"], ([", ".join(p)] for p in people)))


@app.command(rich_help_panel=_PANEL)
async def unlink(identity: str, dry_run: DryRun = False, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take one identity out of its person."""
    with opened(data) as memory:
        await _change(partial(memory.unlink, identity), dry_run, as_json)


@team.command("list")
async def list_teams(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the teams and their members."""

    def show(teams: dict[str, list[str]]) -> None:
        table(("Team", "Size", "Members"), ((name, len(m), listed(m, 20)) for name, m in teams.items()))

    async with reading(data) as memory:
        emit(await memory.teams(), as_json, show)


@team.command("add")
async def add_to_team(
    name: TeamName,
    people: People,
    allow_unknown: AllowUnknown = False,
    dry_run: DryRun = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Add people to a team, making it if it is new."""
    with opened(data, create=allow_unknown) as memory:
        await _change(partial(memory.add_to_team, name, people, allow_unknown=allow_unknown), dry_run, as_json)


@team.command("remove")
async def remove_from_team(
    name: TeamName, people: People, dry_run: DryRun = False, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Take people out of a team."""
    with opened(data) as memory:
        await _change(partial(memory.remove_from_team, name, people), dry_run, as_json)


@entity.command("list")
async def list_entities(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the entities that operators have added."""
    async with reading(data) as memory:
        found = await memory.entities()
    rows = ((each.name, each.kind, ", ".join(each.aliases)) for each in found)
    emit(found, as_json, lambda _: table(("Name", "Kind", "Aliases"), rows))


@entity.command("add")
async def add_entity(
    name: Annotated[str, typer.Argument(help="Its name; for a person, their identity.")],
    aliases: Annotated[list[str] | None, typer.Argument(help="Other names for it.")] = None,
    kind: Literal["project", "customer", "person", "name"] | None = None,
    allow_unknown: AllowUnknown = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Add an entity, or more aliases to one. They apply to the history so far too."""
    with opened(data, create=True) as memory, suggesting_allow_unknown():
        added = await memory.add_entity(name, aliases or (), kind=kind, allow_unknown=allow_unknown)
    emit(added, as_json, f"{name} is known{', also as ' * bool(added.aliases)}{', '.join(added.aliases)}.")


@entity.command("remove")
async def remove_entity(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Withdraw an entity and its aliases."""
    with opened(data) as memory:
        await memory.remove_entity(name)
    emit({"removed": name}, as_json, f"{name} is withdrawn.")


async def _change(make: Callable[..., Awaitable["AccessChange"]], dry_run: bool, as_json: bool) -> None:
    """A dry run lists every flow. A real change lists the first ones."""
    with suggesting_allow_unknown():
        result = await make(dry_run=dry_run, limit=_FLOWS_AT_ONCE if dry_run else _FLOWS_SHOWN)
    while dry_run and len(result.flows) < result.opened + result.closed:
        page = await make(dry_run=True, expect=result.fingerprint, limit=_FLOWS_AT_ONCE, offset=len(result.flows))
        result.flows.extend(page.flows)
    emit(result, as_json, _show_change)


def _show_change(change: "AccessChange") -> None:
    say(f"Nothing was changed. Afterwards: {change.summary}" if change.dry_run else change.summary)
    opens, closes = ("would open", "close") if change.dry_run else ("opened", "closed")
    say(f"It {opens} {counted(change.opened, 'flow')} and {closes} {change.closed:,}.")
    rows = [
        (
            flow.source,
            flow.destination,
            {"all": "whole history", "part": f"since {day(flow.since)}", "none": "nothing"}[flow.extent],
            ", ".join(flow.speakers + ["unlisted speakers"] * flow.unlisted_speakers) or "everyone",
        )
        for flow in change.flows
    ]
    if rows:
        table(("Messages of", "Shown in", "Afterwards", "In replies to"), rows)
    if more := change.opened + change.closed - len(rows):
        say(f"and {more:,} more", dim=True)


def _readers(channel: "ChannelRecord") -> str:
    if channel.readers == "members":
        return counted(channel.members, "member")
    if channel.readers == "closed":
        return "nobody (closed)"
    return f"team {channel.team}" if channel.team else "open" if channel.declared else "undeclared"


def _show_channels(listing: "ChannelList") -> None:
    rows = (
        (
            c.channel,
            c.name or "",
            _readers(c),
            f"{c.messages:,}",
            counted(c.draws_on, "other"),
            ", ".join(c.shared_with + c.trusted_by),
        )
        for c in listing.channels
    )
    table(("Channel", "Name", "Read by", "Messages", "Draws on", "Shared with"), rows)
    if listing.total > len(listing.channels):
        say(f"The {len(listing.channels)} most recently active of {listing.total:,}; --limit shows more.", dim=True)
    say("`memroute channels CHANNEL` names what is blocked, by whom, and the command that opens it.", dim=True)


def _show_channel(channel: "ChannelDetail", data: Path) -> None:
    say(
        f"{channel.channel} {channel.name or ''}: read by {_readers(channel)}, {counted(channel.messages, 'message')}",
        bold=True,
    )
    lists = {"Members": channel.member_list, "Shared with": channel.shared_with, "Trusted by": channel.trusted_by}
    for heading, names in lists.items():
        if names:
            say(f"{heading}: {listed(names, 20)}")
    for heading, total, flows in (
        ("Draws on", channel.draws_on, channel.open_flows),
        ("Blocked from", channel.blocked, channel.blocked_flows),
    ):
        say(f"\n{heading} {counted(total, 'channel')}", bold=True)
        for flow in flows:
            how = (
                f" by {flow.through}" if flow.through == "grant" else f" since {day(flow.since)}" if flow.since else ""
            )
            say(f"  {flow.source} {flow.name or ''}{how}".rstrip())
            if flow.blocked_by:
                say(f"    {flow.blocked_by}. {how_to_open(flow.command or '', data)}", dim=True)
        if total > len(flows):
            say(f"  and {total - len(flows):,} more; --limit shows them.", dim=True)
