"""The discord.py client, and its errors as ones that quote no token and no message."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import discord

from memroute.bot import PlatformError

UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, MISSING_ACCESS = "10003", "10008", "50001"
INTENTS_REMEDY = "switch on Server Members Intent and Message Content Intent on the app's Bot page"

_SERVER_WAIT_SECONDS = 2  # after connecting, for the next server to arrive
_READER_EVENTS = ("GUILD_", "CHANNEL_CREATE", "CHANNEL_UPDATE", "CHANNEL_DELETE", "THREAD_MEMBERS_UPDATE", "READY")

# The bot joins no voice channel, so the SDK need not warn that it could not.
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


class Gateway(discord.Client):
    """Queues the gateway's events in their order. The SDK would start a task for each, and swallow its errors."""

    def __init__(self) -> None:
        intents = discord.Intents(guilds=True, members=True, messages=True, message_content=True, reactions=True)
        super().__init__(
            intents=intents,
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            chunk_guilds_at_startup=False,  # the SDK would go on with half a member list after a timeout
            guild_ready_timeout=_SERVER_WAIT_SECONDS,
        )
        self.events: asyncio.Queue[tuple[str, tuple[Any, ...]]] = asyncio.Queue()
        self.connected = asyncio.Event()
        self.version = 0  # goes up whenever the readers of some channel may have changed
        self._complete: dict[int, discord.Guild] = {}

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        """The SDK calls this as it reads each event, so what is noted here is never behind its cache."""
        if event == "socket_event_type":
            self.version += args[0].startswith(_READER_EVENTS)
            return
        if event in ("connect", "resumed"):
            self.connected.set()
        elif event == "disconnect":
            self.connected.clear()
        elif event == "guild_unavailable":
            self._complete.pop(args[0].id, None)
        self.events.put_nowait((event, args))

    async def load_members(self, guild: discord.Guild) -> None:
        """Have Discord send every member of a server. Its events then keep the list up to date."""
        await guild.chunk()
        self._complete[guild.id] = guild
        self.version += 1

    def knows_members_of(self, guild: discord.Guild) -> bool:
        """Whether the server's members were loaded in this session. A new session has new `Guild` objects."""
        return self._complete.get(guild.id) is guild and self.get_guild(guild.id) is guild and not guild.unavailable

    def missing_intents(self) -> list[str]:
        """The privileged intents that the app has not been given. Call `login` first."""
        flags = self.application_flags
        given = {
            "Server Members": flags.gateway_guild_members or flags.gateway_guild_members_limited,
            "Message Content": flags.gateway_message_content or flags.gateway_message_content_limited,
        }
        return [name for name, is_given in given.items() if not is_given]


@contextmanager
def calling(action: str) -> Iterator[None]:
    """Wrap calls to the SDK in this. `action` ends the sentence "Discord refuses to ..."."""
    try:
        yield
    except discord.LoginFailure:
        raise PlatformError("Discord rejects discord.token") from None
    except discord.PrivilegedIntentsRequired:
        raise PlatformError(f"Discord refuses the connection; {INTENTS_REMEDY}") from None
    except discord.ConnectionClosed as error:
        raise PlatformError(f"Discord closed the connection with code {error.code}", transient=True) from None
    except discord.HTTPException as error:
        raise PlatformError(
            f"Discord refuses to {action} (status {error.status}, code {error.code})",
            code=str(error.code),
            transient=error.status == 429 or error.status >= 500,
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        raise PlatformError(f"Discord cannot be reached to {action} ({type(error).__name__})", transient=True) from None


def is_channel_lost(error: PlatformError) -> bool:
    """Whether the channel is deleted, or hidden from the bot."""
    return error.code in (UNKNOWN_CHANNEL, MISSING_ACCESS)
