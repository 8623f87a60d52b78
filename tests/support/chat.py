"""Short ways to write events and questions in tests."""

import itertools
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_ids = itertools.count(1)


def at(minutes=0, days=0):
    return (START + timedelta(minutes=minutes, days=days)).isoformat()


def room(channel, *members, **fields):
    return {"type": "channel", "channel": channel, "readers": "members", "members": members, **fields}


def workspace(members, *channels, team="slack:T"):
    """A team and its public channels."""
    public = [{"type": "channel", "channel": channel, "readers": "team", "team": team} for channel in channels]
    return [{"type": "team", "team": team, "members": members}, *public]


def said(channel, author, text, when=None, **fields):
    """The display name is the identity's last part, capitalised, unless given."""
    defaults = {"id": f"m{next(_ids)}", "name": author.partition(":")[2].title(), "at": when or at()}
    return {"type": "message", "channel": channel, "author": author, "text": text, **defaults, **fields}


async def ask(memory, channel, speaker, text, **more):
    return await memory.context(channel=channel, speaker=speaker, text=text, **more)


def everything_in(folder):
    """The bytes of every file."""
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
