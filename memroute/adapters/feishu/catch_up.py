"""Fetches what Feishu did not deliver: edits, which it never reports, and whatever a long outage hid."""

from collections.abc import AsyncIterator

from memroute import clock
from memroute.adapters import history
from memroute.adapters.feishu.api import is_chat_lost
from memroute.adapters.feishu.chats import FeishuChats
from memroute.adapters.feishu.converter import FeishuMessage, address, time_of
from memroute.adapters.feishu.readers import split_address
from memroute.bot import PlatformError, Responder, adapter_state
from memroute.json_fields import Record

_PAGE = 50
_LOOK_BACK = clock.DAY  # for edits, and for new replies to threads
_REDELIVERED_FOR = 6 * clock.HOUR
_NO_HISTORY = ("231203", "230073")  # a chat in restricted mode, and a thread that is hidden from the bot
_LAST_PASS = "feishu last pass"


class FeishuFetcher(history.HistoryFetcher):
    """Reads recent history again. Feishu may ration an app's calls, so a quiet chat is read only after connecting."""

    def __init__(self, responder: Responder, chats: FeishuChats) -> None:
        super().__init__(responder, chats.name)
        self._chats = chats
        self._unchecked: set[str] | None = None  # the chats that have not been read since connecting

    async def fetch(self) -> None:
        started = clock.now()
        last_pass = await self._responder.call(adapter_state.read_value, _LAST_PASS)
        # Past that, Feishu has given up on some events, and any stored message may have been recalled.
        reads_all = int(last_pass or 0) < started - _REDELIVERED_FOR
        rooms = await self._responder.call(adapter_state.channels_of, "feishu")
        chats = {split_address(room.address)[0] for room in rooms if room.readers != "closed"}
        if self._unchecked is None:
            self._unchecked = chats | {
                each["chat_id"] async for each in self._chats.api.items("im/v1/chats", page_size=100)
            }
        for chat in sorted(chats | self._unchecked):
            if chat in self._unchecked:
                if await self.attempt(address(chat), self._read(chat, reads_all=reads_all)):
                    self._unchecked.discard(chat)
            elif await self._responder.call(history.has_messages_since, address(chat), started - _LOOK_BACK):
                await self.attempt(address(chat), self._read(chat, reads_all=False))
        if not self._unchecked:
            await self._responder.call(adapter_state.write_value, _LAST_PASS, str(started))

    async def _read(self, chat: str, *, reads_all: bool) -> None:
        started, cursor = clock.now(), await self.last_fetch(address(chat))
        room = await self._responder.call(adapter_state.roster, address(chat))
        try:
            await self._chats.readers.confirm(address(chat))
            # Nobody is known to have been able to read what was said before the bot came, so that is not fetched.
            earliest = await self._responder.call(history.earliest_stored, address(chat))
            first = min(each for each in (earliest, cursor, room.declared_at, started) if each is not None)
            since = first if reads_all else max(first, min(cursor or first, started - _LOOK_BACK))
            async for item in self._history(chat, since):
                await self._store(item, chat, first)
        except PlatformError as error:
            if not is_chat_lost(error) and error.code not in _NO_HISTORY:
                raise
        await self.note_fetched(address(chat), started)

    async def _history(self, chat: str, since: int) -> AsyncIterator[Record]:
        """Oldest first, and each thread's replies after its first message."""

        def listed(kind: str, id: str, **query: str | int) -> AsyncIterator[Record]:
            options = {"sort_type": "ByCreateTimeAsc", "page_size": _PAGE, "with_sender_name": "true", **query}
            return self._chats.api.items("im/v1/messages", container_id_type=kind, container_id=id, **options)

        async for item in listed("chat", chat, start_time=since // clock.SECOND, only_thread_root_messages="true"):
            yield item
            if item.get("thread_id") and item.get("root_id") in (None, "", item["message_id"]):
                async for reply in listed("thread", item["thread_id"]):
                    if reply["message_id"] != item["message_id"]:
                        yield reply

    async def _store(self, item: Record, chat: str, first: int) -> None:
        """Store a fetched message, or its edit or recall. A new one from before the time `first` is left out."""
        message = FeishuMessage.from_history({**item, "chat_id": chat})
        channel = await self._chats.channel_of(chat, message.id)
        if item.get("deleted"):
            await self._chats.erase(chat, message.id)
        elif not channel and clock.to_micros(message.at) >= first:
            converted, heard = await self._chats.read(message)
            await self._responder.hear(self.hold_back_question(converted, heard, was_outage=True) if converted else [])
        elif channel and item.get("updated"):
            converted, _ = await self._chats.read(message)
            stored = await self._responder.call(history.with_ids, channel, [message.id])
            if converted and stored:
                at = time_of(item["update_time"])
                await self._responder.hear(await history.text_changes(self._responder, converted, at))
