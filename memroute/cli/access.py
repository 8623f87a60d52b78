"""Commands about who may see what: channels, teams, grants, links, names and tokens."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memroute.cli.common import DEFAULT_DATA, Channel, Data, Json, actor, counted, day, emit, opened, say, table
from memroute.errors import NotFoundError

if TYPE_CHECKING:
    from memroute.operations.access import ChannelDetail, ChannelList, ChannelRecord
    from memroute.operations.parts import Parts

_PANEL = "Decide who sees what"

app = typer.Typer()
team = typer.Typer(help="List teams, or change an operator's own.", no_args_is_help=True)
entity = typer.Typer(help="Teach names and aliases.", no_args_is_help=True)
token = typer.Typer(help="Make and revoke tokens for the HTTP API.", no_args_is_help=True)
for name, group in (("team", team), ("entity", entity), ("token", token)):
    app.add_typer(group, name=name, rich_help_panel=_PANEL)

To = Annotated[str | None, typer.Option(help="A channel.")]
ToTeam = Annotated[str | None, typer.Option("--team", help="A team.")]
ToPerson = Annotated[str | None, typer.Option(help="A person.")]
InTeam = Annotated[str, typer.Option("--team", help="A team, such as slack:T01 or team:founders.")]
TeamName = Annotated[str, typer.Argument(metavar="TEAM", help="Such as team:founders.")]
People = Annotated[list[str], typer.Argument(help="Identities, such as slack:U7.")]


class Kind(StrEnum):
    project = "project"
    customer = "customer"
    person = "person"
    other = "name"


class Role(StrEnum):
    operator = "operator"
    auditor = "auditor"
    bot = "bot"


@app.command(rich_help_panel=_PANEL)
def channels(
    channel: Annotated[str | None, typer.Argument(help="Show this one's flows, open and blocked.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show who reads each channel and what it can draw on."""
    from memroute.operations import access

    with opened(data) as parts:
        if channel:
            emit(access.describe_channel(parts, channel, limit), as_json, _show_channel)
        else:
            emit(access.list_channels(parts, limit), as_json, _show_channels)


@app.command(rich_help_panel=_PANEL)
def share(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Let a channel's whole history flow to another channel, a team or a person."""
    _share("share", source, to, team, person, data, as_json)


@app.command(rich_help_panel=_PANEL)
def unshare(
    source: Channel,
    to: To = None,
    team: ToTeam = None,
    person: ToPerson = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Withdraw a share."""
    _share("unshare", source, to, team, person, data, as_json)


@app.command(rich_help_panel=_PANEL)
def trust(channel: Channel, team: InTeam, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Count a channel as inside a team: it is shared with the team, and receives what the team may read."""
    from memroute.operations import access

    with opened(data) as parts:
        address = access.find_channel(parts, channel)
        event = {"type": "trust", "channel": address, "team": _known_team(parts, team)}
        _decide(parts, [event], as_json, f"Whoever is in {address} now counts as inside {team}, in both directions.")


@app.command(rich_help_panel=_PANEL)
def untrust(channel: Channel, team: InTeam, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Withdraw a trust."""
    from memroute.operations import access

    with opened(data) as parts:
        found = access.describe_channel(parts, channel, 0)
        _must_be_among(team, found.trusted_by, f"{found.channel} is not trusted by {team}")
        _decide(
            parts, [{"type": "untrust", "channel": found.channel, "team": team}], as_json, "The trust is withdrawn."
        )


@app.command(rich_help_panel=_PANEL)
def link(
    identities: Annotated[list[str] | None, typer.Argument(help="Left out, the linked people are listed.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A sheet with one person a row.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Say that several identities are one person."""
    from memroute.importers import read_links
    from memroute.operations import access

    links: list[Any] = [
        *(read_links(csv) if csv else ()),
        *([{"type": "link", "identities": identities}] if identities else ()),
    ]
    with opened(data, create=bool(links)) as parts:
        if links or csv:
            _decide(
                parts,
                links,
                as_json,
                f"Linked the identities of {len(links):,} {'person' if len(links) == 1 else 'people'}.",
            )
        else:
            emit(
                access.list_links(parts),
                as_json,
                lambda people: table(["One person"], ([", ".join(p)] for p in people)),
            )


@app.command(rich_help_panel=_PANEL)
def unlink(identity: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take one identity out of its person."""
    from memroute.operations import access

    with opened(data) as parts:
        if not any(identity in person for person in access.list_links(parts)):
            raise NotFoundError(f"{identity} is not linked to anyone")
        _decide(parts, [{"type": "unlink", "identity": identity}], as_json, f"{identity} stands alone again.")


@team.command("list")
def list_teams(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the teams and their members."""
    from memroute.operations import access

    def show(teams: dict[str, list[str]]) -> None:
        table(
            ("Team", "Size", "Members"),
            ((name, len(m), ", ".join(m[:20]) + "…" * (len(m) > 20)) for name, m in teams.items()),
        )

    with opened(data) as parts:
        emit(access.list_teams(parts), as_json, show)


@team.command("add")
def add_to_team(name: TeamName, people: People, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Add people to a team, making it if it is new."""
    from memroute.operations import access

    with opened(data, create=True) as parts:
        members = {*access.list_teams(parts).get(name, ()), *(access.find_person(parts, person) for person in people)}
        _set_team(parts, name, members, as_json)


@team.command("remove")
def remove_from_team(name: TeamName, people: People, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take people out of a team."""
    from memroute.operations import access

    with opened(data) as parts:
        members, leaving = (
            access.list_teams(parts)[_known_team(parts, name)],
            [access.find_person(parts, p) for p in people],
        )
        for person in leaving:
            _must_be_among(person, members, f"{person} is not in {name}")
        _set_team(parts, name, set(members) - set(leaving), as_json)


@entity.command("list")
def list_entities(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the entities that operators have added."""
    from memroute.operations import access

    with opened(data) as parts:
        found = access.list_entities(parts)
    emit(
        found,
        as_json,
        lambda _: table(("Name", "Kind", "Aliases"), ((e.name, e.kind, ", ".join(e.aliases)) for e in found)),
    )


@entity.command("add")
def add_entity(
    name: Annotated[str, typer.Argument(help="Its name; for a person, their identity.")],
    aliases: Annotated[list[str] | None, typer.Argument(help="Other names for it.")] = None,
    kind: Annotated[Kind | None, typer.Option()] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Add an entity, or more aliases to one. They apply to the history so far too."""
    from memroute.operations import access

    with opened(data, create=True) as parts:
        known = next((each for each in access.list_entities(parts) if each.name == name), None)
        called = list(dict.fromkeys([*(known.aliases if known else ()), *(aliases or ())]))
        its_kind = kind.value if kind else known.kind if known else "person" if ":" in name else "name"
        event = {"type": "entity", "name": name, "kind": its_kind, "aliases": called}
        _decide(parts, [event], as_json, f"{name} is known{', also as ' * bool(called)}{', '.join(called)}.")


@entity.command("remove")
def remove_entity(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Withdraw an entity and its aliases."""
    from memroute.operations import access

    with opened(data) as parts:
        _must_be_among(name, [each.name for each in access.list_entities(parts)], f"no operator has added {name}")
        _decide(parts, [{"type": "unentity", "name": name}], as_json, f"{name} is withdrawn.")


@token.command("list")
def list_tokens(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the named tokens."""
    from memroute.operations import tokens

    with opened(data) as parts:
        found = tokens.list_tokens(parts)
    emit(
        found, as_json, lambda _: table(("Name", "Role", "Made"), ((t.name, t.role, day(t.created_at)) for t in found))
    )


@token.command("create")
def create_token(
    name: str, role: Annotated[Role, typer.Option()], data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Make a token and print it, this once."""
    from memroute.operations import tokens

    with opened(data, create=True) as parts:
        emit(tokens.create_token(parts, name, role.value, actor=actor()), as_json, lambda new: say(new.token))


@token.command("revoke")
def revoke_token(name: str, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Revoke a token. A running server refuses it at once."""
    from memroute.operations import tokens

    with opened(data) as parts:
        tokens.revoke_token(parts, name, actor=actor())
    emit({"revoked": name}, as_json, lambda _: say(f"{name} is revoked."))


def _share(
    verb: str, source: str, to: str | None, team: str | None, person: str | None, data: Path, as_json: bool
) -> None:
    from memroute.operations import access

    if [to, team, person].count(None) != 2:
        raise typer.BadParameter("name exactly one of --to, --team and --person")
    with opened(data) as parts:
        found = access.describe_channel(parts, source, 0)
        if to:  # an id may be of a channel that has not spoken yet
            field, receiver = "target", to if ":" in to else access.find_channel(parts, to)
        else:
            field, receiver = (
                ("team", _known_team(parts, team)) if team else ("person", access.find_person(parts, str(person)))
            )
        if verb == "unshare":
            _must_be_among(receiver, found.shared_with, f"{found.channel} is not shared with {receiver}")
        done = f"{found.channel} is {'now' if verb == 'share' else 'no longer'} shared with {receiver}."
        _decide(parts, [{"type": verb, "source": found.channel, field: receiver}], as_json, done)


def _decide(parts: "Parts", events: Sequence[Any], as_json: bool, done: str) -> None:
    from memroute.operations import chat

    emit(chat.ingest(parts, events, actor=actor()), as_json, lambda _: say(done))


def _set_team(parts: "Parts", name: str, members: set[str], as_json: bool) -> None:
    event = {"type": "team", "team": name, "members": sorted(members)}
    _decide(parts, [event], as_json, f"{name} has {counted(len(members), 'member')}.")


def _known_team(parts: "Parts", name: str) -> str:
    from memroute.operations import access

    _must_be_among(name, list(access.list_teams(parts)), f"there is no team {name}; `memroute team add` makes one")
    return name


def _must_be_among(wanted: str, known: Sequence[str], problem: str) -> None:
    """An undo that matches nothing must not look as if it had worked."""
    if wanted not in known:
        raise NotFoundError(problem + (f" (there is: {', '.join(known[:10])})" if known else ""))


def _readers(channel: "ChannelRecord") -> str:
    if channel.readers == "members":
        return counted(channel.members, "member")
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


def _show_channel(channel: "ChannelDetail") -> None:
    say(
        f"{channel.channel} {channel.name or ''}: read by {_readers(channel)}, {counted(channel.messages, 'message')}",
        bold=True,
    )
    listed = {"Members": channel.member_list, "Shared with": channel.shared_with, "Trusted by": channel.trusted_by}
    for heading, names in listed.items():
        if names:
            say(f"{heading}: {', '.join(names[:20])}{'…' * (len(names) > 20)}")
    sections = {
        f"Draws on {channel.draws_on:,}": channel.open_flows,
        f"Blocked from {channel.blocked:,}": channel.blocked_flows,
    }
    for heading, flows in sections.items():
        say(f"\n{heading}", bold=True)
        for flow in flows:
            how = (
                f" by {flow.through}" if flow.through == "grant" else f" since {day(flow.since)}" if flow.since else ""
            )
            say(f"  {flow.source} {flow.name or ''}{how}".rstrip())
            if flow.blocked_by:
                say(f"    {flow.blocked_by}. To open it: {flow.command}", dim=True)
