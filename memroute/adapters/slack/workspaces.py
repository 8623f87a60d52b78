"""Several workspaces as one platform: a Slack address does not name its workspace, so each call is routed here."""

from collections.abc import AsyncIterator

from memroute.adapters.slack.api import is_channel_lost
from memroute.adapters.slack.chats import SlackChats
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.bot.pending_replies import PendingReply
from memroute.events import Message


class Workspaces:
    """Slack's `Platform`. It hands each answer and each check to the workspace that the channel belongs to."""

    name = "slack"

    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self.served: list[SlackChats] = []  # each adds itself
        responder.attach(self)

    def split(self, text: str) -> list[str]:
        return self.served[0].split(text)

    async def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        owners = await self._possible_owners(request.channel)
        # If two bots share a channel and one has been removed, the other can still answer there.
        *others, last = dict.fromkeys([*owners, *self.served])
        for chats in others:
            try:
                yield await chats.send(request, part)
                return
            except PlatformError as error:
                if not is_channel_lost(error):
                    raise
        yield await last.send(request, part)

    async def confirm(self, channel: str, members: frozenset[str], *, whole: bool) -> bool:
        *others, last = await self._possible_owners(channel)
        for chats in others:
            try:
                return await chats.confirm(channel)
            except PlatformError as error:
                if not is_channel_lost(error):
                    raise
        return await last.confirm(channel)

    async def _possible_owners(self, channel: str) -> list[SlackChats]:
        """The workspaces to try, in order. One whose token Slack has not accepted yet could be any channel's."""
        if len(self.served) == 1:
            return self.served
        team = (await self._responder.call(adapter_state.roster, channel)).team
        last_seen_by = await self._responder.call(adapter_state.read_value, adapter_state.confirmed_key(channel))
        if owner := team.partition(":")[2] if team else last_seen_by:
            known = [chats for chats in self.served if chats.me and chats.me.team == owner]
            return known or [chats for chats in self.served if not chats.me] or self.served
        return sorted(self.served, key=lambda chats: not chats.me)
