"""Gives AstrBot's model the memory of a memroute server, and records what is said in its chats."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

from astrbot.api import AstrBotConfig, logger
from astrbot.api.event import AstrMessageEvent, filter
from astrbot.api.message_components import Reply
from astrbot.api.provider import LLMResponse, ProviderRequest
from astrbot.api.star import Context, Star
from astrbot.core.agent.message import TextPart

from memroute import events, models
from memroute.client import Client
from memroute.errors import MemrouteError

_TIMEOUT_SECONDS = 15
_DECISION = "memroute_decision"
# Only here is a group's member list known to be everybody who reads it.
_ONEBOT = "aiocqhttp"
_RECALLS, _MEMBER_CHANGES = ("group_recall", "friend_recall"), ("group_increase", "group_decrease")


class MemroutePlugin(Star):
    """If the server cannot be reached, the bot goes on without memory."""

    def __init__(self, context: Context, config: AstrBotConfig) -> None:
        super().__init__(context)
        self._config = config
        self._declared: dict[str, events.Channel] = {}
        # AstrBot shows a plugin's settings only once it has loaded, so it must load without a token.
        self._client = Client(config["url"], config["token"] or "not-set", timeout=_TIMEOUT_SECONDS)

    async def terminate(self) -> None:
        await self._client.close()

    @filter.event_message_type(filter.EventMessageType.ALL, priority=100)
    async def record(self, event: AstrMessageEvent) -> None:
        """Record every message, whether or not it is meant for the bot."""
        if not (channel := _channel(event)):
            return
        raw = event.message_obj.raw_message
        notice = raw.get("notice_type") if event.get_platform_name() == _ONEBOT and isinstance(raw, Mapping) else None
        is_command = bool(event.get_extra("handlers_parsed_params"))
        with _logging_failure("a message was not recorded"):
            if notice in _RECALLS:
                await self._client.ingest([{"type": "delete", "channel": channel, "id": raw["message_id"]}])
            elif notice in _MEMBER_CHANGES:
                await self._declare(event, event.get_group_id())
            elif event.message_str.strip() and not is_command and event.get_sender_id() != event.get_self_id():
                known = self._declared.get(channel)
                if not known or (known.readers != "open" and _speaker(event) not in known.members):
                    await self._declare(event, event.get_group_id())
                quoted = next((str(part.id) for part in event.get_messages() if isinstance(part, Reply)), None)
                await self._client.ingest([_message(event, channel) | {"reply_to": quoted or None}])

    @filter.on_llm_request(priority=-100)
    async def add_memory(self, event: AstrMessageEvent, request: ProviderRequest) -> None:
        """Add the memory last and for this request only, so that prompt caches and the saved history are unharmed."""
        if not (channel := _channel(event)):
            return
        with _logging_failure("the model answers without memory"):
            context = await self._confirmed_context(event, channel)
            event.set_extra(_DECISION, context.decision)
            if context.text:
                request.extra_user_content_parts.append(TextPart(text=context.text).mark_as_temp())

    @filter.on_llm_response()
    async def record_reply(self, event: AstrMessageEvent, response: LLMResponse) -> None:
        """Record the model's answer with its decision, so that erasing a source erases the answer too."""
        if not ((channel := _channel(event)) and response.role == "assistant" and response.completion_text):
            return
        asked = str(event.message_obj.message_id)
        reply = {"type": "message", "channel": channel, "id": f"reply-{asked}", "reply_to": asked, "role": "assistant"}
        reply |= {"author": _address(event, event.get_self_id()), "text": response.completion_text}
        with _logging_failure("a reply was not recorded"):
            await self._client.ingest([reply | {"decision": event.get_extra(_DECISION)}])

    async def _confirmed_context(self, event: AstrMessageEvent, channel: str) -> models.Context:
        """People may have joined or left unnoticed, so the lists of this group and of each quoted one are read anew."""
        groups, confirmed = _address(event, "group/"), {channel}
        await self._declare(event, event.get_group_id())
        while True:
            context = await self._client.context(
                channel=channel, speaker=_speaker(event), text=event.message_str, budget=self._config["budget"]
            )
            quoted = {source.channel for item in context.items for source in item.sources} - confirmed
            confirmed |= quoted
            ids = [unquote(each.removeprefix(groups)) for each in quoted if each.startswith(groups)]
            changes = [await self._declare(event, id) for id in ids]
            if not any(changes):
                return context

    async def _declare(self, event: AstrMessageEvent, group: str) -> bool:
        """Tell the server who reads a group, or without one this private chat. Returns whether that is news."""
        readers = await _readers(event, group) if group else {"readers": "members", "members": [_speaker(event)]}
        channel = events.Channel(channel=_address(event, f"group/{group}") if group else _channel(event), **readers)
        if self._declared.get(channel.channel) == channel:
            return False
        await self._client.ingest([channel])
        self._declared[channel.channel] = channel
        return True


async def _readers(event: AstrMessageEvent, group_id: str) -> dict[str, Any]:
    if event.get_platform_name() != _ONEBOT:
        return {"readers": "open"}
    group = await event.get_group(group_id)
    if not (group and group.members) or len(group.members) < (group.member_count or 0):
        return {"readers": "closed"}  # until the whole list can be read again
    people = sorted(_address(event, each.user_id) for each in group.members if each.user_id != event.get_self_id())
    return {"readers": "members", "members": people, "name": group.group_name}


def _message(event: AstrMessageEvent, channel: str) -> dict[str, Any]:
    said = {"id": str(event.message_obj.message_id), "text": event.message_str, "name": event.get_sender_name() or None}
    return {"type": "message", "channel": channel, "author": _speaker(event), **said}


def _channel(event: AstrMessageEvent) -> str | None:
    """None for an event that belongs to neither a group nor a private chat."""
    if group := event.get_group_id():
        return _address(event, f"group/{group}")
    return _address(event, f"dm/{event.get_sender_id()}") if event.is_private_chat() and event.get_sender_id() else None


def _speaker(event: AstrMessageEvent) -> str:
    return _address(event, event.get_sender_id())


def _address(event: AstrMessageEvent, id: str) -> str:
    """Most platforms' ids hold only within one bot account, so each starts with the name of its connection."""
    return f"astrbot:{quote(event.get_platform_id(), safe='')}/{quote(str(id))}"


@contextmanager
def _logging_failure(consequence: str) -> Iterator[None]:
    """AstrBot would post an uncaught error in the chat."""
    try:
        yield
    except MemrouteError as error:
        logger.error(f"memroute: {consequence}: {error}")
