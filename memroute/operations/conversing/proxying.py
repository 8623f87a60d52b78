"""Records a conversation that its client sends again and again: whole with each turn, and anew with each retry.

What is new is told from the messages in the store, so that no digest of anybody's words outlives an erasure.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from memroute import clock, events
from memroute.errors import InvalidInputError
from memroute.operations.chat import ingest
from memroute.operations.facts.viewing import checked
from memroute.operations.parts import Parts
from memroute.prompting import ASSISTANT, ASSISTANTS_NAME
from memroute.store import Connection, channels, messages, unknown_sources
from memroute.store.messages import Stored
from memroute.worker import intake

_REPEATS_WITHIN = clock.HOUR  # longer than three tries that each time out
MOST_TURNS = 1000  # of one request; a longer run of them is a history, which an import is for
_LOOK_BACK = 20  # messages of the speaker's, beyond as many as were sent
_LATEST_READ = 20  # messages of a turn's topic, to find its answers among


class Turns(NamedTuple):
    """What the speaker has said since the last reply."""

    channel: str
    speaker: str
    texts: Sequence[str]
    after: str | None  # that reply, as the client has it
    is_repeat: bool  # the request shows that they were sent before: it is a retry, or brings a tool's result
    name: str | None = None
    id: str | None = None  # the client's own, for the last of them
    is_shareable: bool = False  # the client vouches that its own prompts may go wherever the reply does

    def messages(self) -> list[events.Message]:
        """With an id of the client's, only the last: it has sent the others under ids of their own."""
        if len(self.texts) > MOST_TURNS:
            raise InvalidInputError(f"messages: at most {MOST_TURNS:,} user turns may follow the last reply")
        place = {"channel": self.channel, "author": self.speaker, "name": self.name}
        texts = self.texts[-1:] if self.id else self.texts
        return [checked(events.Message, **place, id=self.id or _new_id(), text=text) for text in texts]


class Asked(NamedTuple):
    """What a reply will name."""

    channel: str
    id: str | None
    decision: str | None


def record_turns(parts: Parts, turns: Turns, decision: str, actor: str) -> Asked:
    """Record those that are new. Calls for one speaker and channel must not overlap."""
    said = turns.messages()
    with parts.write() as connection:
        known = _recorded(connection, turns) if said else []
        # The model also reads the client's own prompts, history and tools. Unmarked, the decision must go unnamed.
        may_be_named = turns.is_shareable or unknown_sources.add_to_decision(connection, decision)
    if new := said[len(known) :]:
        ingest(parts, new, actor=actor)
    ids = [each.id for each in known] + [each.id for each in new]
    return Asked(turns.channel, ids[-1] if ids else None, decision if may_be_named else None)


def accept_reply(parts: Parts, asked: Asked, text: str, actor: str) -> intake.Taken | None:
    """Make it durable, unless that message has had this very answer. Earlier replies must have been applied."""
    text = text[: events.MAX_TEXT_CHARACTERS].encode(errors="replace").decode()  # a model may emit half a character
    reply = events.Message(
        channel=asked.channel,
        id=_new_id(),
        author=ASSISTANT,
        name=ASSISTANTS_NAME,
        role="assistant",
        text=text,
        reply_to=asked.id,
        decision=asked.decision,
    )
    with parts.write() as connection:
        if any(_has_answer(connection, message, text) for message in _named(connection, asked.channel, asked.id)):
            return None
        return intake.take(connection, [reply], actor)


def apply_replies(parts: Parts, accepted: Sequence[intake.Taken]) -> None:
    with parts.traffic.ingesting.occupied():
        for taken in accepted:
            parts.applier.drain(taken.channels, taken.last)
            parts.traffic.count_events(taken.offered, taken.accepted, taken.ignored)


def _recorded(connection: Connection, turns: Turns) -> list[Stored]:
    """The leading turns that are in the store."""
    if turns.id:
        return _named(connection, turns.channel, turns.id)
    room = channels.keys_of(connection, [turns.channel]).get(turns.channel)
    latest = messages.latest_by(connection, turns.speaker, clock.END, _LOOK_BACK + len(turns.texts))
    since = clock.BEGINNING if turns.is_repeat else clock.now() - _REPEATS_WITHIN
    known = _overlap([m for m in reversed(latest) if m.channel == room and m.at > since], turns.texts)
    # The client has the answer to those words and says them again: a second "yes" is a turn of its own.
    is_said_anew = known and turns.after and not turns.is_repeat and _has_answer(connection, known[-1], turns.after)
    return [] if is_said_anew else known


def _named(connection: Connection, channel: str, id: str | None) -> list[Stored]:
    room = channels.keys_of(connection, [channel]).get(channel)
    return list(messages.by_id(connection, room, [id]).values()) if room and id else []


def _has_answer(connection: Connection, asked: Stored, answer: str) -> bool:
    replies = (m for m in messages.latest_of_topic(connection, asked.topic, _LATEST_READ) if m.assistant)
    return any(m.previous == asked.key and m.text and m.text.decode().strip() == answer.strip() for m in replies)


def _overlap(said: list[Stored], texts: Sequence[str]) -> list[Stored]:
    """The longest end of what was said that the texts begin with."""
    stored, sent = [message.text for message in said], [text.encode() for text in texts]
    count = next((n for n in range(min(len(said), len(sent)), 0, -1) if stored[-n:] == sent[:n]), 0)
    return said[len(said) - count :]


def _new_id() -> str:
    return f"chat-{secrets.token_hex(8)}"
