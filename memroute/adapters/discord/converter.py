"""Turns discord.py's messages into events, by way of the record that the importer reads, and escapes answers."""

import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

import discord

from memroute.bot import Heard
from memroute.events import Message, Reaction
from memroute.transfer.formats.base import reactions_to
from memroute.transfer.formats.discord import DIRECT_MESSAGES, DiscordMessage, address, permalink

_MARKUP = re.compile(r"<(?P<kind>@!?|@&|#|t:|a?:(?P<emoji>\w+):)(?P<id>[0-9]{1,20})(?::[a-zA-Z])?>")
_URL_OR_MARKDOWN = re.compile(r"(https?://[^\s<>\[\]]+)|[\\*_~|`\[<]|(?<!\S)[>#-]")
ESCAPED_CHARACTERS = frozenset("\\*_~|`[<>#-")


class StoredAs(NamedTuple):
    """Where the messages of one Discord channel or thread are stored."""

    channel: str
    thread: str | None = None


def place_of(channel: discord.abc.Snowflake) -> StoredAs:
    """A public thread is part of its channel. A private one has readers of its own, and so is a channel."""
    if isinstance(channel, discord.Thread) and not channel.is_private():
        return StoredAs(address(channel.parent_id), str(channel.id))
    return StoredAs(address(channel.id))


def convert(message: discord.Message, place: StoredAs) -> Message | None:
    """None for a notice that Discord wrote itself, and for a message that only one person can see."""
    reference = message.reference
    record = DiscordMessage.model_validate(
        {
            **_content(message, message),
            "id": message.id,
            "type": message.type.value,
            "timestamp": message.created_at,
            "author": {"id": message.author.id, "name": message.author.display_name},
            "reference": reference
            and {"messageId": reference.message_id, "channelId": reference.channel_id, "guildId": reference.guild_id},
            "forwardedMessage": next((_content(each, message) for each in message.message_snapshots), None),
        }
    )
    if record.is_notice or message.flags.ephemeral:
        return None
    return record.message(*place, link_to(message), message.created_at)


def link_to(message: discord.Message) -> str | None:
    """The message's permalink."""
    guild = str(message.guild.id) if message.guild else DIRECT_MESSAGES
    return permalink(guild, str(message.channel.id), str(message.id))


def counted_reactions(message: discord.Message, converted: Message) -> list[Reaction]:
    """The reactions that a fetched message lists. It counts them and names nobody."""
    return list(reactions_to(converted, [(emoji_name(each.emoji), (), each.count) for each in message.reactions]))


def emoji_name(emoji: discord.PartialEmoji | discord.Emoji | str) -> str:
    """The character, or `:name:` for a server's own emoji. Discord sends no name for one that has been deleted."""
    return emoji if isinstance(emoji, str) else f":{emoji.name or emoji.id}:" if emoji.id else emoji.name


def as_heard(message: discord.Message, converted: Message, me: int) -> Heard | None:
    """The message as one to answer, if a person sent it in a DM, mentions the bot or replies to it."""
    # Typing "@" also offers the role that Discord made for the bot, which has the same name.
    role = message.guild.self_role if message.guild else None
    words, mentions = re.subn(rf"<@!?{me}>" + (f"|<@&{role.id}>" if role else ""), "", message.content)
    replied_to = message.reference.resolved if message.reference and converted.reply_to else None
    is_reply = isinstance(replied_to, discord.Message) and replied_to.author.id == me
    is_direct = isinstance(message.channel, discord.DMChannel)
    if message.author.bot or message.webhook_id or not (is_direct or mentions or is_reply):
        return None
    return Heard(converted, _readable(words, message).strip(" ,:，："), is_direct, place_of(message.channel).thread)


def escaped(text: str) -> str:
    """The text as Discord shows it unchanged. Otherwise recalled text could hide a link's address behind a label."""
    return _URL_OR_MARKDOWN.sub(lambda found: found[1] or f"\\{found[0]}", text)


def _content(source: discord.Message | discord.MessageSnapshot, message: discord.Message) -> dict[str, Any]:
    return {
        "content": _readable(source.content, message),
        "attachments": [{"fileName": each.filename, "url": each.url} for each in source.attachments],
        "embeds": [each.to_dict() for each in source.embeds],
        "stickers": [{"name": each.name} for each in source.stickers],
    }


def _readable(text: str, message: discord.Message) -> str:
    """The text with names in place of Discord's ids, as its readers see it."""
    guild, people = message.guild, {user.id: user for user in message.mentions}

    def name(found: re.Match[str]) -> str:
        kind, id = found["kind"], int(found["id"])
        if found["emoji"]:
            return f":{found['emoji']}:"
        if kind == "t:":
            return f"{datetime.fromtimestamp(id, UTC):%Y-%m-%d %H:%M} UTC" if id < 2**34 else found[0]
        if kind == "@&":
            return f"@{role.name}" if guild and (role := guild.get_role(id)) else "@role"
        if kind == "#":
            # Discord shows the name of a private channel only to those who can open it.
            channel = guild.get_channel(id) if guild else None
            is_public = channel and channel.permissions_for(channel.guild.default_role).view_channel
            return f"#{channel.name}" if channel and is_public else "#channel"
        person = people.get(id) or (guild and guild.get_member(id))
        return f"@{person.display_name}" if person else "@someone"

    return _MARKUP.sub(name, text)
