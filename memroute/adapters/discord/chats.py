"""Discord's side of the reply loop: events in, answers out."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any

import discord

from memroute import clock
from memroute.adapters import history
from memroute.adapters.discord import converter
from memroute.adapters.discord.api import Gateway, calling
from memroute.adapters.discord.converter import StoredAs, emoji_name, place_of
from memroute.adapters.discord.readers import DiscordReaders, ServerChannel, id_of, may_read_history
from memroute.bot import Heard, PlatformError, Responder, adapter_state
from memroute.bot.pending_replies import PendingReply
from memroute.bot.platform import split
from memroute.events import Delete, Event, Message, Reaction
from memroute.transfer.formats.discord import address

_LONGEST_MESSAGE = 2000
EVER = (clock.BEGINNING, clock.END)


class DiscordChats:
    """Records what happens in Discord's channels, sends the bot's answers, and confirms who reads them."""

    name = "discord"

    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self.renew_client()
        responder.attach(self)

    def renew_client(self) -> None:
        """Start again with an empty cache. A client that has been closed cannot connect again."""
        self.client = Gateway()
        self.readers = DiscordReaders(self._responder, self.client)

    @property
    def me(self) -> discord.ClientUser:
        """The bot's own account."""
        if self.client.user is None:
            raise PlatformError("the bot is not logged in to Discord", transient=True)
        return self.client.user

    async def read(self, message: discord.Message) -> tuple[Message | None, Heard | None]:
        """A message's event, once its channel is declared, and whether it is meant for the bot.

        The bot's own messages give nothing: they are recorded as they are sent, with what they drew on.
        """
        if message.author.id == self.me.id:
            return None, None
        if isinstance(message.channel, discord.PartialMessageable):  # a thread that the SDK has not been told of
            with calling("describe a channel"):
                message.channel = await self.client.fetch_channel(message.channel.id)  # type: ignore[assignment]
        place = place_of(message.channel)
        if (converted := converter.convert(message, place)) is None:
            return None, None
        if isinstance(message.channel, discord.DMChannel):
            await self.readers.note_dm(message.channel.id, message.author.id)
        heard = converter.as_heard(message, converted, self.me.id)
        await self.readers.prepare(place.channel, is_question=heard is not None)
        return converted, heard

    async def note_message(self, message: discord.Message) -> None:
        """Record a new message, and answer it if it is meant for the bot."""
        converted, heard = await self.read(message)
        await self._responder.hear([converted] if converted and not heard else [], heard)

    async def note_edit(self, message: discord.Message) -> None:
        """Record an edit or a link preview. Pinning a message also sends this event, and changes nothing."""
        converted, heard = await self.read(message)
        if converted is None:
            return
        stored = await self._responder.call(history.with_ids, converted.channel, [converted.id])
        if stored:
            await self._responder.hear(await history.text_changes(self._responder, converted, _now()))
        elif not heard:  # a question is left for the catch-up, which also answers it
            await self._responder.hear([converted])

    async def note_deletion(self, channel: int, ids: Iterable[int]) -> None:
        """Erase messages that were deleted in Discord."""
        place = await self._place(channel)
        await self._responder.hear([Delete(channel=place.channel, id=str(id)) for id in ids])

    async def erase_thread(self, parent: int, thread: int) -> None:
        """Erase a deleted public thread. Discord reports no deletion for its messages."""
        replies = await self._responder.call(history.messages_in, address(parent), str(thread), EVER)
        ids = [each.id for each in replies]
        # A forum's post begins with a message of the same id. Elsewhere that message is outside the thread, and stays.
        ids += [str(thread)] * isinstance(self.client.get_channel(parent), discord.ForumChannel)
        await self._responder.hear([Delete(channel=address(parent), id=id) for id in ids])

    async def note_reaction(self, event: discord.RawReactionActionEvent) -> None:
        """Record a reaction, or its withdrawal."""
        channel, id = (await self._place(event.channel_id)).channel, str(event.message_id)
        is_removed = event.event_type == "REACTION_REMOVE"
        if event.user_id != self.me.id:
            emoji, author = emoji_name(event.emoji), address(event.user_id)
            await self._responder.hear(
                [Reaction(channel=channel, id=id, emoji=emoji, author=author, removed=is_removed)]
            )
        counted = await self._responder.call(adapter_state.counted_emoji, channel, id) if is_removed else []
        if counted:
            await self.recount_reactions(event.channel_id, event.message_id)  # it may be one that was only counted

    async def recount_reactions(self, channel: int, id: int) -> None:
        """Fetch a stored message, and take its reactions from there."""
        place, now = await self._place(channel), _now()
        if stored := (await self._responder.call(history.with_ids, place.channel, [str(id)])).get(str(id)):
            with calling("fetch a message"):
                message = await self.client.get_partial_messageable(channel).fetch_message(id)
            await self._responder.hear(await self.reaction_changes(message, stored, now))

    async def reaction_changes(
        self, message: discord.Message, stored: history.ComparedMessage, now: datetime
    ) -> list[Event]:
        """The events that give a stored message the reactions of its fetched copy."""
        if not (message.reactions or stored.reactions):
            return []
        listed = []
        for reaction in message.reactions:
            emoji = emoji_name(reaction.emoji)
            counted = Reaction(
                channel=stored.channel, id=stored.id, emoji=emoji, count=reaction.count, at=message.created_at
            )
            plain = emoji.replace("\ufe0f", "")
            named = sum(total for (name, author), total in stored.reactions.items() if author and name == plain)
            if named > reaction.count:  # the count does not say who has withdrawn theirs
                with calling("list a message's reactions"):
                    authors = [address(user.id) async for user in reaction.users()]
                listed += [counted.model_copy(update={"count": None, "author": author}) for author in authors]
            else:
                listed.append(counted)
        return list(history.reaction_changes(stored, listed, now))

    async def _place(self, id: int) -> StoredAs:
        if (channel := self.client.get_channel(id)) is None:  # a DM, or an archived thread
            if await self.readers.is_followed(id):
                return StoredAs(address(id))
            with calling("describe a channel"):
                channel = await self.client.fetch_channel(id)
        return place_of(channel)

    def split(self, text: str) -> list[str]:
        return split(text, _LONGEST_MESSAGE, lambda piece: len(piece) + (piece[0] in converter.ESCAPED_CHARACTERS))

    async def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        me, id = self.me, int(request.thread or id_of(request.channel))
        if self.client.is_closed():
            raise PlatformError("the connection to Discord is being made again", transient=True)
        known = self.client.get_channel(id_of(request.channel))
        guild, options = None, dict[str, Any]()
        if isinstance(known, ServerChannel | discord.Thread):
            guild = known.guild
            # Discord lets only those reply to a message who may read the history.
            if request.id and may_read_history(known, known.permissions_for(known.guild.me)):
                question = discord.MessageReference(message_id=int(request.id), channel_id=id, fail_if_not_exists=False)
                options["reference"] = question
        with calling("send a message"):
            # Discord fetches a link to preview it, and a model can be talked into writing secrets into one.
            sent = await self.client.get_partial_messageable(id, guild_id=guild.id if guild else None).send(
                converter.escaped(part), nonce=request.nonce, suppress_embeds=True, **options
            )
        yield Message(
            channel=request.channel,
            id=str(sent.id),
            author=address(me.id),
            name=me.display_name,
            url=converter.link_to(sent),
            text=part,
            at=sent.created_at,
            thread=request.thread,
            reply_to=request.id or None,
        )

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> bool:
        return await self.readers.confirm(channel)


def _now() -> datetime:
    return clock.to_datetime(clock.now())
