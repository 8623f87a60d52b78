"""Requests that go on from an earlier one: with a tool's result, or from a history that the provider keeps.

In both, the model reads memory that was chosen for the earlier request. So it must still be fit for this audience.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Collection, Hashable
from typing import NamedTuple

from pydantic import BaseModel

from memroute import clock
from memroute.audience.visibility import visible
from memroute.errors import InvalidInputError
from memroute.services import Services
from memroute.store import Connection, kv, messages, state
from memroute.store.messages import StoredMessage

_PROVIDER_KEEPS = 30 * clock.DAY  # a response; a conversation has no limit
_TOOLS_TAKE = 30 * clock.MINUTE
_MOST_HELD = 1000


class AddedMemory(NamedTuple):
    """The text that the proxy adds to a prompt."""

    text: str
    decision: str


class HeldMemory:
    """The memory of recent turns, so that it stays the same while a model calls tools.

    A change would miss the provider's cache, and make Anthropic refuse the model's signed thinking.
    """

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, tuple[int, AddedMemory, list[StoredMessage]]] = OrderedDict()

    def put(self, turn: Hashable, added: AddedMemory, shown: list[StoredMessage]) -> None:
        self._held.pop(turn, None)
        self._held[turn] = clock.now() + _TOOLS_TAKE, added, shown
        while len(self._held) > _MOST_HELD or next(iter(self._held.values()))[0] < clock.now():
            self._held.popitem(last=False)

    def get(self, turn: Hashable) -> tuple[AddedMemory, list[StoredMessage]] | None:
        held = self._held.get(turn)
        return held[1:] if held and held[0] > clock.now() else None


def is_unchanged(services: Services, channel: str, speaker: str, shown: list[StoredMessage]) -> bool:
    """Whether these messages may still be shown there, and none was edited."""
    with services.database.read() as connection:
        now = _visible(services, connection, channel, speaker, [message.key for message in shown])
    return {(m.key, m.text) for m in now} == {(m.key, m.text) for m in shown}


class ProviderHistory(BaseModel):
    """What memroute knows of a response or a conversation that the provider keeps, with the memory that was added."""

    channel: str  # a hash, since erasure does not reach these rows
    question: str | None = None
    decision: str | None = None
    from_elsewhere: set[int] = set()  # the keys of the messages that it quotes from other channels

    @classmethod
    def empty(cls, channel: str) -> "ProviderHistory":
        return cls(channel=_hashed(channel))


def history_of(
    services: Services, channel: str, speaker: str, response: str | None, conversation: str | None
) -> ProviderHistory:
    """The history that a request names. Refuses one whose memory this audience may not read."""
    field, id = ("previous_response_id", response) if response else ("conversation", conversation or "")
    history = ProviderHistory.empty(channel)
    with services.database.read() as connection:
        if saved := kv.get(connection, _name(id)):
            history = ProviderHistory.model_validate_json(saved)
        if (response and not saved) or history.channel != _hashed(channel):
            raise InvalidInputError(f"{field}: this proxy did not answer it in this channel; start without it")
        if len(_visible(services, connection, channel, speaker, history.from_elsewhere)) < len(history.from_elsewhere):
            raise InvalidInputError(f"{field}: it holds memory that may no longer be shown here; start without it")
    return history


def save_history(services: Services, history: ProviderHistory, response: str | None, conversation: str | None) -> None:
    with services.write() as connection:
        for id, lasting in ((response, _PROVIDER_KEEPS), (conversation, None)):
            if id:
                kv.put(connection, _name(id), history.model_dump_json(), lasting)


def _visible(
    services: Services, connection: Connection, channel: str, speaker: str, keys: Collection[int]
) -> list[StoredMessage]:
    scope = services.checker.scope(connection, state.read(connection).audience, channel, speaker)
    return visible(connection, scope, messages.by_key(connection, keys))


def _name(id: str) -> str:
    return f"provider history {_hashed(id)}"


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
