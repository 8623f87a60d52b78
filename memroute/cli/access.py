"""Commands about who may see what: channels, teams, grants, links, names and tokens."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memroute.cli import tokens
from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Commands,
    Data,
    Json,
    channel_id,
    counted,
    day,
    emit,
    how_to_open,
    opened,
    reading,
    say,
    table,
)
from memroute.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from memroute.memory import Memory
    from memroute.models import ChannelDetail, ChannelList, ChannelRecord


_PANEL = "Decide who sees what"

app = Commands()
team = Commands(help="List teams, or change an operator's own.", no_args_is_help=True)
entity = Commands(help="Teach names and aliases.", no_args_is_help=True)

To = Annotated[str | None, typer.Option(help="A channel.")]
ToTeam = Annotated[str | None, typer.Option("--team", help="A team.")]
ToPerson = Annotated[str | None, typer.Option(help="A person.")]
InTeam = Annotated[str, typer.Option("--team", help="A team, such as slack:T01 or team:founders.")]
TeamName = Annotated[str, typer.Argument(metavar="TEAM", help="Such as team:founders.")]
People = Annotated[list[str], typer.Argument(help="Identities, such as slack:U7.")]


for name, group in (("team", team), ("entity", entity), ("token", tokens.app)):
    app.add_typer(group, name=name, rich_help_panel=_PANEL)


class EntityKind(StrEnum):
    project = "project"
    customer = "customer"
    person = "person"
    other = "name"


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
            emit(await memory.channel(channel, limit), as_json, lambda found: show_channel(found, data))
        else:
            emit(await memory.channels(limit), as_json, show_channels)


@app.command(rich_help_panel=_PANEL)
async def share(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Let a channel's whole history flow to another channel, a team or a person."""
    await _share("share", source, to, team, person, data, as_json)


@app.command(rich_help_panel=_PANEL)
async def unshare(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Withdraw a share."""
    await _share("unshare", source, to, team, person, data, as_json)


@app.command(rich_help_panel=_PANEL)
async def trust(channel: Channel, team: InTeam, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Count a channel as inside a team: it is shared with the team, and receives what the team may read."""
    with opened(data) as memory:
        address = await channel_id(memory, channel)
        event = {"type": "trust", "channel": address, "team": await _known_team(memory, team)}
        await _record(
            memory, [event], as_json, f"Whoever is in {address} now counts as inside {team}, in both directions."
        )


@app.command(rich_help_panel=_PANEL)
async def untrust(channel: Channel, team: InTeam, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Withdraw a trust."""
    with opened(data) as memory:
        found = await memory.channel(channel, 1)
        _must_be_among(team, found.trusted_by, f"{found.channel} is not trusted by {team}")
        event = {"type": "untrust", "channel": found.channel, "team": team}
        await _record(memory, [event], as_json, "The trust is withdrawn.")


@app.command(rich_help_panel=_PANEL)
async def link(
    identities: Annotated[list[str] | None, typer.Argument(help="Left out, the linked people are listed.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A sheet with one person a row.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Say that several identities are one person."""
    from memroute.transfer.formats import read_links

    if identities and len(set(identities)) < 2:
        raise typer.BadParameter("name two or more identities, such as slack:U7 telegram:42")
    links: list[Any] = [
        *(read_links(csv) if csv else ()),
        *([{"type": "link", "identities": identities}] if identities else ()),
    ]
    with opened(data, create=bool(links)) as memory:
        if links or csv:
            await _record(
                memory,
                links,
                as_json,
                f"Linked the identities of {len(links):,} {'person' if len(links) == 1 else 'people'}.",
            )
        else:
            emit(
                await memory.links(),
                as_json,
                lambda people: table(["One person"], ([", ".join(p)] for p in people)),
            )


@app.command(rich_help_panel=_PANEL)
async def unlink(identity: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take one identity out of its person."""
    with opened(data) as memory:
        if not any(identity in person for person in await memory.links()):
            raise NotFoundError(f"{identity} is not linked to anyone")
        await _record(memory, [{"type": "unlink", "identity": identity}], as_json, f"{identity} stands alone again.")


@team.command("list")
async def list_teams(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the teams and their members."""

    def show(teams: dict[str, list[str]]) -> None:
        table(
            ("Team", "Size", "Members"),
            ((name, len(m), ", ".join(m[:20]) + "…" * (len(m) > 20)) for name, m in teams.items()),
        )

    async with reading(data) as memory:
        emit(await memory.teams(), as_json, show)


@team.command("add")
async def add_to_team(name: TeamName, people: People, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Add people to a team, making it if it is new."""
    with opened(data, create=True) as memory:
        members = {
            *(await memory.teams()).get(name, ()),
            *[await memory.find_person(person) for person in people],
        }
        await _set_team(memory, name, members, as_json)


@team.command("remove")
async def remove_from_team(name: TeamName, people: People, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take people out of a team."""
    with opened(data) as memory:
        members, leaving = (
            (await memory.teams())[await _known_team(memory, name)],
            [await memory.find_person(p) for p in people],
        )
        for person in leaving:
            _must_be_among(person, members, f"{person} is not in {name}")
        await _set_team(memory, name, set(members) - set(leaving), as_json)


@entity.command("list")
async def list_entities(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the entities that operators have added."""
    async with reading(data) as memory:
        found = await memory.entities()
    emit(
        found,
        as_json,
        lambda _: table(("Name", "EntityKind", "Aliases"), ((e.name, e.kind, ", ".join(e.aliases)) for e in found)),
    )


@entity.command("add")
async def add_entity(
    name: Annotated[str, typer.Argument(help="Its name; for a person, their identity.")],
    aliases: Annotated[list[str] | None, typer.Argument(help="Other names for it.")] = None,
    kind: Annotated[EntityKind | None, typer.Option()] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Add an entity, or more aliases to one. They apply to the history so far too."""
    with opened(data, create=True) as memory:
        known = next((each for each in await memory.entities() if each.name == name), None)
        called = list(dict.fromkeys([*(known.aliases if known else ()), *(aliases or ())]))
        its_kind = kind.value if kind else known.kind if known else "person" if ":" in name else "name"
        event = {"type": "entity", "name": name, "kind": its_kind, "aliases": called}
        await _record(memory, [event], as_json, f"{name} is known{', also as ' * bool(called)}{', '.join(called)}.")


@entity.command("remove")
async def remove_entity(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Withdraw an entity and its aliases."""
    with opened(data) as memory:
        _must_be_among(name, [each.name for each in await memory.entities()], f"no operator has added {name}")
        await _record(memory, [{"type": "unentity", "name": name}], as_json, f"{name} is withdrawn.")


async def _share(
    verb: str, source: str, to: str | None, team: str | None, person: str | None, data: Path, as_json: bool
) -> None:

    if [to, team, person].count(None) != 2:
        raise typer.BadParameter("name exactly one of --to, --team and --person")
    with opened(data) as memory:
        found = await memory.channel(source, 1)
        if to:
            field, receiver = "target", await channel_id(memory, to)
        elif team:
            field, receiver = "team", await _known_team(memory, team) if verb == "share" else team
        else:
            field, receiver = "person", await memory.find_person(person or "")
        event = {"type": verb, "source": found.channel, field: receiver}
        if verb == "unshare":
            _must_be_among(receiver, found.shared_with, f"{found.channel} is not shared with {receiver}")
        how = "now" if verb == "share" else "no longer"
        await _record(memory, [event], as_json, f"{found.channel} is {how} shared with {receiver}.")


async def _record(memory: "Memory", events: Sequence[Any], as_json: bool, done: str) -> None:
    from memroute.events import parse_event

    # Checked here, so that an error names the field and no place in a batch that the user never saw.
    emit(await memory.ingest([parse_event(event) for event in events]), as_json, lambda _: say(done))


async def _set_team(memory: "Memory", name: str, members: set[str], as_json: bool) -> None:
    from memroute.events import parse_event

    result = await memory.ingest([parse_event({"type": "team", "team": name, "members": sorted(members)})])
    if set((await memory.teams())[name]) != members:
        raise InvalidInputError(
            "nothing changed: a list of this team that is dated in the future outranks this one; "
            "import a `team` event with a later `at`"
        )
    emit(result, as_json, lambda _: say(f"{name} has {counted(len(members), 'member')}."))


async def _known_team(memory: "Memory", name: str) -> str:
    _must_be_among(name, list(await memory.teams()), f"there is no team {name}; `memroute team add` makes one")
    return name


def _must_be_among(wanted: str, known: Sequence[str], problem: str) -> None:
    """An undo that matches nothing must not look as if it had worked."""
    if wanted not in known:
        raise NotFoundError(problem + (f" (there is: {', '.join(known[:10])})" if known else ""))


def _readers(channel: "ChannelRecord") -> str:
    if channel.readers == "members":
        return counted(channel.members, "member")
    if channel.readers == "closed":
        return "nobody (closed)"
    return f"team {channel.team}" if channel.team else "open" if channel.declared else "undeclared"


def show_channels(listing: "ChannelList") -> None:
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


def show_channel(channel: "ChannelDetail", data: Path) -> None:
    say(
        f"{channel.channel} {channel.name or ''}: read by {_readers(channel)}, {counted(channel.messages, 'message')}",
        bold=True,
    )
    listed = {"Members": channel.member_list, "Shared with": channel.shared_with, "Trusted by": channel.trusted_by}
    for heading, names in listed.items():
        if names:
            say(f"{heading}: {', '.join(names[:20])}{'…' * (len(names) > 20)}")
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
