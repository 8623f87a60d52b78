"""Who reads each Feishu chat.

A group can hide its history from newcomers, and the API does not say whether it does. So everyone counts as reading
from when memroute first saw them there. Such a group also hides the new replies of a thread that began before they
came. Those replies are therefore stored in a channel of their own, `feishu:CHAT/ROOT`, which lists only the others.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from memroute import clock
from memroute.adapters.feishu.api import NOT_DESCRIBED, FeishuApi, is_chat_lost
from memroute.adapters.feishu.converter import FeishuMessage, address
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.events import Channel, Membership
from memroute.json_fields import Record
from memroute.text.parts import clean_name

_PAGE = 100
_LONG_LIST_SECONDS = 60  # for how long a list of several pages is believed, while its count stays the same


class _MemberList(NamedTuple):
    ids: frozenset[str]
    is_complete: bool
    fetched_at: float


def split_address(channel: str) -> tuple[str, str | None]:
    """The chat's id, and for a thread that is a channel of its own, the id of its first message."""
    chat, _, root = channel.partition(":")[2].partition("/")
    return chat, root or None


class FeishuReaders:
    """Keeps the stored readers of each chat equal to what Feishu says."""

    def __init__(self, responder: Responder, api: FeishuApi) -> None:
        self._responder, self._api = responder, api
        self.names: dict[str, str] = {}  # by open id
        self._lists: dict[str, _MemberList] = {}
        self._refreshed_at: dict[str, float] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def note_dm(self, chat: str, person: str) -> None:
        """Declare a DM, whose readers never change."""
        if not await self.is_dm(chat):
            await self._responder.declare_dm(address(chat), address(person))
            await self._responder.call(adapter_state.write_value, adapter_state.confirmed_key(address(chat)), "dm")

    async def is_dm(self, chat: str) -> bool:
        """Whether the chat has been declared as a DM."""
        return await self._responder.call(adapter_state.read_value, adapter_state.confirmed_key(address(chat))) == "dm"

    async def prepare(self, message: FeishuMessage) -> None:
        """Declare a message's chat if that is not done yet, and learn who its sender is."""
        chat, sender = message.chat, message.sender
        if await self.is_dm(chat):
            if sender not in self.names:
                self.names[sender] = ""  # Feishu is asked once
                await self._fetch_members(chat)
            return
        known = self._lists.get(chat)
        is_newcomer = known and known.is_complete and message.is_from_person and sender not in known.ids
        if is_newcomer or chat not in self._refreshed_at:
            await self.refresh(chat, first_message_at=message.at)
        if message.is_from_person and (known := self._lists.get(chat)) and sender not in known.ids:
            await self._note_unlisted(message)

    async def _note_unlisted(self, message: FeishuMessage) -> None:
        """Someone who is missing from a list that was cut short counts as absent until they first spoke."""
        room, person = await self._responder.call(adapter_state.roster, address(message.chat)), address(message.sender)
        if person not in room.left:
            await self._responder.hear([Membership(type="leave", channel=room.address, person=person, at=message.at)])

    async def note_change(self, chat: str, left: Iterable[str], at: datetime) -> None:
        """The chat or its members have changed. A leave is recorded by itself, in case that person is back by now."""
        self._lists.pop(chat, None)
        await self._responder.hear(
            [Membership(type="leave", channel=address(chat), person=address(id), at=at) for id in left]
        )
        await self.refresh(chat)

    async def confirm(self, channel: str) -> None:
        """Bring a channel's readers up to date, or raise."""
        chat, root = split_address(channel)
        if not await self.is_dm(chat):
            await self.refresh(chat)
            if root:
                began = await self._responder.call(adapter_state.read_value, _began_key(channel))
                await self._declare_thread(channel, int(began or clock.BEGINNING))

    async def refresh(self, chat: str, first_message_at: datetime | None = None) -> None:
        """Declare a group from Feishu's description of it. If it is lost, close it and raise."""
        asked_at = time.monotonic()
        async with self._locks[chat]:
            if self._refreshed_at.get(chat, -math.inf) > asked_at:  # another caller has just done it
                return
            started = time.monotonic()
            try:
                event = await self._describe(chat)
            except PlatformError as error:
                if is_chat_lost(error):
                    await self.close(chat)
                raise
            await self._declare(event, first_message_at)
            self._refreshed_at[chat] = started

    async def close(self, chat: str) -> None:
        """Stop all flow into and out of a chat and its threads, until a refresh succeeds."""
        self._lists.pop(chat, None)
        self._refreshed_at.pop(chat, None)
        rooms = await self._responder.call(adapter_state.channels_of, "feishu")
        lost = [room.address for room in rooms if split_address(room.address)[0] == chat and room.readers != "closed"]
        await self._responder.hear([Channel(channel=channel, readers="closed") for channel in lost])

    async def channel_for_reply(self, chat: str, root: str, began: int, at: int) -> str:
        """Where to store a reply of the time `at`, in a thread that began at the time `began`."""
        room = await self._responder.call(adapter_state.roster, address(chat))
        # Whoever joined after the reply is kept from it anyway.
        if not any(began <= joined <= at for joined in room.joined.values()) and room.declared_at is not None:
            return room.address
        channel = address(f"{chat}/{root}")
        await self._responder.call(adapter_state.write_value, _began_key(channel), str(began))
        await self._declare_thread(channel, began)
        return channel

    async def _declare_thread(self, channel: str, began: int) -> None:
        """Declare a thread as a channel of its own. It is open, since a newcomer who is mentioned in it can read it."""
        group = await self._responder.call(adapter_state.roster, address(split_address(channel)[0]))
        event = Channel(
            channel=channel,
            name=group.name,
            readers="closed" if group.readers == "closed" else "open",
            members=tuple(person for person, joined in group.joined.items() if joined < began),
            history="full",
        )
        if not adapter_state.is_declared_as(await self._responder.call(adapter_state.roster, channel), event):
            await self._responder.hear([event])

    async def _declare(self, event: Channel, first_message_at: datetime | None) -> None:
        room = await self._responder.call(adapter_state.roster, event.channel)
        if adapter_state.is_declared_as(room, event):
            return
        at, events = clock.now(), []
        if room.declared_at is None:
            if first_message_at and at - clock.MINUTE < (said := clock.to_micros(first_message_at)):
                at = min(at, said - 1)  # those who are there now were there for it
            # The members of a first declaration would count as having always been there.
            events.append(Channel(channel=event.channel, readers="open", at=clock.to_datetime(at - 1)))
        await self._responder.hear([*events, event.model_copy(update={"at": clock.to_datetime(at)})])

    async def _describe(self, chat: str) -> Channel:
        info = await self._api.call(f"im/v1/chats/{chat}")
        # Feishu gives a bot that is outside the chat a short description, without its type.
        if info.get("chat_status", "normal") != "normal" or info.get("chat_type") not in ("private", "public"):
            raise PlatformError(f"Feishu does not say who may read {chat}", code=NOT_DESCRIBED)
        count, known = str(info.get("user_count")), self._lists.get(chat)
        is_long = known and len(known.ids) > _PAGE and str(len(known.ids)) == count
        if not (known and is_long and time.monotonic() < known.fetched_at + _LONG_LIST_SECONDS):
            known = self._lists[chat] = await self._fetch_members(chat)
        is_private = info["chat_type"] == "private" and info.get("external") is False
        readers: Literal["members", "open"] = "members" if is_private and known.is_complete else "open"
        name = clean_name(str(info.get("name") or "")) or None
        return Channel(
            channel=address(chat), name=name, readers=readers, members=tuple(map(address, sorted(known.ids)))
        )

    async def _fetch_members(self, chat: str) -> _MemberList:
        """Fetch a chat's members, which excludes bots. An organisation can have the list cut short."""
        started, members = time.monotonic(), list[Record]()
        totals, is_cut = set[object](), False
        async for page in self._api.pages(f"im/v1/chats/{chat}/members", member_id_type="open_id", page_size=_PAGE):
            members += page.get("items") or ()
            totals.add(page.get("member_total"))
            is_cut |= bool(page.get("trigger_security_conf_limit"))
        names = {each["member_id"]: clean_name(each.get("name") or "") for each in members if each.get("member_id")}
        self.names |= names
        return _MemberList(frozenset(names), not is_cut and totals == {len(names)}, started)


def _began_key(channel: str) -> str:
    return f"began {channel}"
