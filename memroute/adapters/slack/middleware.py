"""Adds memory to a Bolt app that already exists."""

from collections.abc import Awaitable, Callable
from typing import Any

from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
from slack_bolt.middleware.async_builtins import AsyncIgnoringSelfEvents
from slack_bolt.middleware.async_middleware import AsyncMiddleware
from slack_bolt.response import BoltResponse
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from memroute.adapters.slack.chats import SlackChats
from memroute.adapters.slack.converter import message_events
from memroute.adapters.slack.workspaces import Workspaces
from memroute.bot import Responder
from memroute.events import Delete, Edit, Event, Message
from memroute.json_fields import Record, string_at


class BoltMemory(AsyncMiddleware):
    """Adds memory to your Bolt app: `app.use(BoltMemory(responder, app))`.

    It stores each event before Bolt acknowledges it, and whatever your listeners post through `say`, `say_stream` or
    `client`. A listener for a person's new message finds its context in `context["memory_context"]`.

    With `commands`, memroute's chat commands are answered here and do not reach your listeners. "help" always reaches
    them. Set `team_id` to choose the workspace if an org-wide token reaches several.
    """

    def __init__(
        self, responder: Responder, app: AsyncApp, *, commands: bool = True, team_id: str | None = None
    ) -> None:
        self._responder, self._commands = responder, commands
        self._platform = Workspaces(responder)
        self._chats = SlackChats(responder, self._platform.served, app.client, team_id)
        self._has_resumed = False
        # Bolt drops the events about the bot's own messages before any added middleware, and has no hook ahead of that.
        chain = app._async_middleware_list
        for position, middleware in enumerate(chain):
            if isinstance(middleware, AsyncIgnoringSelfEvents):
                chain.insert(position, _OwnDeletions(responder, self._chats))
                break

    async def async_process(
        self, *, req: AsyncBoltRequest, resp: BoltResponse, next: Callable[[], Awaitable[BoltResponse]]
    ) -> BoltResponse | None:
        """Store the event, add its context, and run the listeners. Bolt calls this for each request."""
        (await self._chats.workspace()).renew_old_users()
        if not self._has_resumed:
            await self._responder.resume(self._platform)
            self._has_resumed = True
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
        decision = context.decision if context else None
        req.context["client"] = client = _RecordingClient(req.context.client, self._responder, self._chats, decision)
        req.context.pop("say", None)  # Bolt makes it again, around the new client
        if say_stream := req.context.get("say_stream"):
            say_stream.client = client
        return await next()


class _OwnDeletions(AsyncMiddleware):
    """Middleware that records deletions of the bot's own messages, which Bolt would otherwise drop."""

    def __init__(self, responder: Responder, chats: SlackChats) -> None:
        self._responder, self._chats = responder, chats

    async def async_process(
        self, *, req: AsyncBoltRequest, resp: BoltResponse, next: Callable[[], Awaitable[BoltResponse]]
    ) -> BoltResponse | None:
        event = req.body.get("event") or {}
        if event.get("subtype") in ("message_deleted", "message_changed") and (channel := string_at(event, "channel")):
            events = await self._chats.convert(event, channel)
            await self._responder.hear([each for each in events if isinstance(each, Delete)])
        return await next()


class _RecordingClient(AsyncWebClient):
    """A copy of Bolt's client that also stores the messages that it posts, edits and deletes."""

    def __init__(self, client: AsyncWebClient, responder: Responder, chats: SlackChats, decision: str | None) -> None:
        vars(self).update(vars(client))
        self._responder, self._chats, self._decision = responder, chats, decision
        self._streams: dict[str, dict[str, str]] = {}  # by `ts`: the text so far, and the thread

    async def api_call(self, api_method: str, **arguments: Any) -> AsyncSlackResponse:
        response = await super().api_call(api_method, **arguments)
        asked = {key: value for kind in ("params", "data", "json") for key, value in _fields(arguments.get(kind))}
        channel, ts = (string_at(response.data, key) or string_at(asked, key) for key in ("channel", "ts"))
        if api_method in ("chat.startStream", "chat.appendStream", "chat.stopStream"):
            stream = self._streams.setdefault(ts, {"text": "", "thread_ts": string_at(asked, "thread_ts")})
            chunks = [each for each in asked.get("chunks") or () if string_at(each, "type") == "markdown_text"]
            stream["text"] += string_at(asked, "markdown_text") + "".join(string_at(each, "text") for each in chunks)
        if api_method in ("chat.postMessage", "chat.update", "chat.stopStream"):
            # Slack's copy of the message is optional in its answer.
            sent = {**asked, **self._streams.pop(ts, {}), **dict(_fields(response.get("message"))), "ts": ts}
            await self._record(sent, channel, is_update=api_method == "chat.update")
        elif api_method == "chat.delete":
            await self._responder.hear(await self._chats.convert({"subtype": "message_deleted", "ts": ts}, channel))
        return response

    async def _record(self, sent: Record, channel: str, *, is_update: bool) -> None:
        workspace = await self._chats.workspace()
        record = {"bot_id": workspace.me.bot, "username": workspace.me.name, **sent}
        replies: list[Event] = []
        for event in message_events(record, channel, workspace.names):
            if isinstance(event, Message):
                replies.append(event.model_copy(update={"role": "assistant", "decision": self._decision}))
                replies += [Edit(channel=event.channel, id=event.id, text=event.text, parts=event.parts)] * is_update
        await self._responder.hear(replies)


def _fields(value: object) -> list[tuple[str, Any]]:
    return [(key, each) for key, each in value.items() if each] if isinstance(value, dict) else []
