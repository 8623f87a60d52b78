"""Adds memory to a Bolt app that already exists."""

from collections.abc import Awaitable, Callable
from typing import Any

from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
from slack_bolt.middleware.async_middleware import AsyncMiddleware
from slack_bolt.response import BoltResponse
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from memroute import clock
from memroute.adapters.slack.chats import SlackChats
from memroute.bot import Responder
from memroute.events import Edit, Event, Message
from memroute.platforms.slack import Record, message_events


class BoltMemory(AsyncMiddleware):
    """For `app.use`. It records each event before Bolt acknowledges it, and what listeners post through `say`
    or `client`. A listener of a person's new message finds the context in `context["memory_context"]`.

    With `commands`, memroute's chat commands are answered here and reach no listener; "help" stays yours.
    """

    def __init__(self, responder: Responder, app: AsyncApp, *, commands: bool = True) -> None:
        self._responder, self._commands = responder, commands
        self._chats = SlackChats(responder, app.client)
        self._forgot_at: int | None = None

    async def async_process(
        self, *, req: AsyncBoltRequest, resp: BoltResponse, next: Callable[[], Awaitable[BoltResponse]]
    ) -> BoltResponse | None:
        await self._keep_fresh()
        events, heard = await self._chats.read(req.body.get("event") or {})
        if heard and self._commands and self._responder.is_command(heard, but="help"):
            await self._responder.hear(events, heard)
            return BoltResponse(status=200)
        events = [heard.message, *events] if heard else events
        await self._responder.hear(events)
        context = None
        if events and isinstance(said := events[0], Message):
            context = await self._responder.context(said.channel, said.author, said.text)
        req.context["memory_context"] = context
        req.context["client"] = _RecordingClient(req.context.client, self, context.decision if context else None)
        req.context.pop("say", None)  # Bolt makes it again, around the new client
        return await next()

    async def record_reply(self, sent: Record, decision: str | None, *, is_update: bool) -> None:
        me = await self._chats.identify()
        record = {"bot_id": me.bot, "username": me.name, "ts": sent["ts"], **sent["message"]}
        replies: list[Event] = []
        for event in message_events(record, sent["channel"], me.workspace.directory):
            if isinstance(event, Message):
                replies.append(event.model_copy(update={"role": "assistant", "decision": decision}))
                replies += [Edit(channel=event.channel, id=event.id, text=event.text)] * is_update
        await self._responder.hear(replies)

    async def _keep_fresh(self) -> None:
        workspace = (await self._chats.identify()).workspace
        workspace.is_listening = False  # the connection is the app's, so its outages cannot be seen from here
        if self._forgot_at is None:
            await self._responder.resume(self._chats)
        if clock.now() - (self._forgot_at or 0) > clock.HOUR:
            self._forgot_at = clock.now()
            workspace.forget()


class _RecordingClient(AsyncWebClient):
    def __init__(self, client: AsyncWebClient, memory: BoltMemory, decision: str | None) -> None:
        vars(self).update(vars(client))
        self._memory, self._decision = memory, decision

    async def api_call(self, api_method: str, **arguments: Any) -> AsyncSlackResponse:
        response = await super().api_call(api_method, **arguments)
        if api_method in ("chat.postMessage", "chat.update") and isinstance(response.data, dict):
            await self._memory.record_reply(response.data, self._decision, is_update=api_method == "chat.update")
        return response
