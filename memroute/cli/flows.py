"""Prints who reads a channel, and what flows into it."""

from pathlib import Path
from typing import TYPE_CHECKING

from memroute.cli.common import counted, day, how_to_open, say, table

if TYPE_CHECKING:
    from memroute.records import ChannelDetail, ChannelList, ChannelRecord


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
