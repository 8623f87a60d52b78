"""Applies the operator's choices to a history: which chat to take, where it goes, and who the bot is."""

from collections.abc import Iterator
from dataclasses import dataclass

from memroute import events
from memroute.errors import InvalidInputError
from memroute.importers import Hints, History, Skipped, records
from memroute.importers.history import Entry, called
from memroute.importers.reader import fingerprint
from memroute.operations.transfer.joining import message_ids_in

_NAMED = 8
_OF_MESSAGES = events.ChatEvent | events.Reaction | records.Names


@dataclass(frozen=True)
class Choices:
    hints: Hints
    only: str | None = None  # the address, in the file, of the one chat to take

    def applied_to(self, history: History) -> Iterator[Entry]:
        for entry in history.records():
            if isinstance(entry, Skipped):
                yield entry
            elif self._is_wanted(entry):
                yield self._moved(self._with_bots(entry))

    def _is_wanted(self, entry: Entry) -> bool:
        if self.only is None:
            return True
        if self.hints.into:  # nothing that says who reads a channel
            return isinstance(entry, _OF_MESSAGES) and entry.channel == self.only
        if isinstance(entry, events.Share):
            return entry.source == self.only
        return isinstance(entry, events.Team) or getattr(entry, "channel", None) == self.only

    def _with_bots(self, entry: Entry) -> Entry:
        if not self.hints.bots:
            return entry
        if isinstance(entry, events.Message) and self.hints.is_bot(entry.author, entry.name):
            return entry.model_copy(update={"role": "assistant"})
        if isinstance(entry, records.Chat):
            return entry.model_copy(update={"members": tuple(m for m in entry.members if not self.hints.is_bot(m))})
        return entry

    def _moved(self, entry: Entry) -> Entry:
        into = self.hints.into
        if into in (None, self.only) or not isinstance(entry, _OF_MESSAGES):
            return entry
        renamed = {field: moved_id(entry.channel, id) for field, id in message_ids_in(entry).items()}
        return entry.model_copy(update={"channel": into, **renamed})


def moved_id(source: str, id: str) -> str:
    """Another channel's ids mean nothing in this one, and one that happened to be taken would lose its message."""
    whole = f"{fingerprint(source, digits=8)}/{id}"
    return whole if len(whole) <= events.MAX_ID_CHARACTERS else fingerprint(whole, digits=32)


def choose(history: History, hints: Hints, chat: str | None) -> Choices:
    """Reads the history once through if there is a choice to check, since an import cannot be taken back."""
    if not (hints.into or hints.bots or chat):
        return Choices(hints)
    if history.format == "export":  # its rulings and sources name its channels and messages as they are
        raise InvalidInputError("memroute's own export is imported as it is; to take one channel, export only that")
    titles, spoken_in, unheard = dict[str, str | None](), dict[str, None](), set(hints.bots)
    for entry in history.records():
        if isinstance(entry, records.Chat | events.Channel):
            titles[entry.channel] = entry.name
        elif isinstance(entry, events.Message):
            spoken_in[entry.channel] = None
            unheard -= called(entry.author, entry.name)
    if unheard := unheard.difference(*(called(bot, None) for bot in history.remarks.bots)):
        raise InvalidInputError(f"--bot: nobody with the id or name {min(unheard)} speaks in this export")
    if not (hints.into or chat):
        return Choices(hints)
    fitting = [each for each in spoken_in if chat is None or {chat, chat.lstrip("#")} & called(each, titles.get(each))]
    if len(fitting) == 1:
        return Choices(hints, fitting[0])
    if not spoken_in:
        raise InvalidInputError("the export holds no messages")
    listed = [f"{each} ({titles[each]})" if titles.get(each) else each for each in fitting or spoken_in]
    problem = f"{len(fitting)} chats in the export are called {chat}" if chat else "--into takes one chat"
    raise InvalidInputError(
        f"{problem}; name one with --chat: {', '.join(listed[:_NAMED])}{', …' * (len(listed) > _NAMED)}"
    )
