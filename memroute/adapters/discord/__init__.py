"""Discord, on discord.py."""

from memroute.adapters.discord.adapter import DiscordAdapter

__all__ = ["DiscordAdapter"]
