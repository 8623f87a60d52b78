"""Puts a history in memroute's terms: a team's public channels, and an empty one from which questions are asked."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks.corpora import VISITOR, Message, Question

TEAM, ASK = "slack:T", "slack:ask"
Event = dict[str, Any]


def identity(name: str) -> str:
    return f"slack:{name.encode().hex()}"


def channel(room: int) -> str:
    return f"slack:C{room}"


def declarations(rooms: Iterable[int], names: Iterable[str] = ()) -> Iterator[Event]:
    yield {"type": "team", "team": TEAM, "members": sorted(map(identity, {VISITOR, *names}))}
    for address in (ASK, *map(channel, sorted(rooms))):
        yield {"type": "channel", "channel": address, "readers": "team", "team": TEAM}


def event(message: Message) -> Event:
    where = {"channel": channel(message.room), "id": message.id, "at": message.at.isoformat()}
    who = {"author": identity(message.speaker), "name": message.speaker, "role": message.role}
    links = {name: id for name, id in (("thread", message.thread), ("reply_to", message.reply_to)) if id}
    return {"type": "message", **where, **who, **links, "text": message.text}


def events(messages: Sequence[Message], others: Iterable[str] = ()) -> Iterator[Event]:
    people = (message.speaker for message in messages if message.role == "user")
    yield from declarations({message.room for message in messages}, [*people, *others])
    yield from map(event, messages)


def request(question: Question) -> dict[str, Any]:
    at = question.at.isoformat() if question.at else None
    return {"channel": ASK, "speaker": identity(question.asker), "text": question.text, "at": at}
