"""Memories that are each large in one way. In all of them, the first channel is the busiest."""

import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks import irc, team
from benchmarks.corpora import Message

QUESTION = "how do I mount an ntfs drive?"
START = datetime(2020, 1, 1, tzinfo=UTC)
_MESSAGES = 1000
_CHANNELS, _MEMBERS, _CROWDED_CHANNELS = 10_000, 5000, 20
_LONG_MESSAGES, _LINES_IN_EACH, _LINES_IN_LONGEST = 60, 80, 2000

_PEOPLE = ("张三", "李四", "王芳", "陈沐", "周敏", "赵磊", "孙悦", "刘洋")
_PROJECTS = ("海星项目", "支付系统", "门店小程序", "数据平台", "会员中心", "仓库改造")
_SENTENCES = (
    "{project}的负责人是{person}。",
    "{project}的上线时间改到{month}月{day}日。",
    "{project}的预算是{number}万。",
    "{project}依赖{other}。",
    "{person}，{project}现在进展怎么样了？",
    "昨天{project}出了故障，影响了{number}个订单，{person}正在排查原因。",
    "我下周去杭州出差，{project}有事先找{person}。",
    "好的，收到，我看一下再回复你。",
)


class Shape(NamedTuple):
    events: Callable[[Path], Iterator[team.Event]]
    question: str = QUESTION
    is_embedded: bool = False  # which takes longer than all the calls, and changes few of them


def _small(folder: Path) -> Iterator[team.Event]:
    return team.events(_said(folder))


def _many_channels(folder: Path) -> Iterator[team.Event]:
    """Half are the team's, and half are chats of two."""
    said = _said(folder, 2 * _MESSAGES)
    names = sorted({message.speaker for message in said})
    yield from team.declarations(range(_CHANNELS // 2), names)
    for room in range(_CHANNELS // 2, _CHANNELS):
        yield _private(room, [team.identity(names[room % len(names)]), f"slack:guest{room}"])
    yield from map(team.event, said[:_MESSAGES])
    for place, message in enumerate(said[_MESSAGES:], 1):
        yield team.event(message._replace(room=9 * place))


def _many_members(folder: Path) -> Iterator[team.Event]:
    """The first channel's members joined one by one. The others list nearly all of them."""
    said = _said(folder, 2 * _MESSAGES)
    people = sorted({team.identity(message.speaker) for message in said})
    people += [f"slack:member{number}" for number in range(_MEMBERS - len(people))]
    yield {"type": "team", "team": team.TEAM, "members": people}
    yield _private(0, people[:1])
    for place, person in enumerate(people[1:], 1):
        at = START - timedelta(minutes=_MEMBERS - place)
        yield {"type": "join", "channel": team.channel(0), "person": person, "at": at.isoformat()}
    for room in range(1, _CROWDED_CHANNELS):
        yield _private(room, people[: _MEMBERS - room % 2])
    for place, message in enumerate(said):
        yield team.event(message._replace(room=0 if place < _MESSAGES else 1 + place % (_CROWDED_CHANNELS - 1)))


def _long_messages(folder: Path) -> Iterator[team.Event]:
    """Pasted logs of about 5 KB, and one of over 100 KB."""
    lines = (message.text for message in irc.messages(folder))
    sizes = [_LINES_IN_LONGEST, *[_LINES_IN_EACH] * (_LONG_MESSAGES - 1)]
    said = zip(_said(folder, _LONG_MESSAGES), sizes, strict=True)
    return team.events([message._replace(text="\n".join(islice(lines, size))) for message, size in said])


def _chinese(_folder: Path) -> Iterator[team.Event]:
    chance = random.Random(1)

    def message(number: int) -> Message:
        (project, other), (speaker, person) = chance.sample(_PROJECTS, 2), chance.sample(_PEOPLE, 2)
        figures = {"month": chance.randint(1, 12), "day": chance.randint(1, 28), "number": chance.randint(2, 900)}
        text = chance.choice(_SENTENCES).format(project=project, other=other, person=person, **figures)
        return Message(str(number), 0, speaker, text, START + timedelta(minutes=7 * number))

    return team.events(list(map(message, range(_MESSAGES))))


def _said(folder: Path, count: int = _MESSAGES) -> list[Message]:
    return [message._replace(room=0) for message in islice(irc.messages(folder), count)]


def _private(room: int, members: list[str]) -> team.Event:
    at = (START - timedelta(days=365)).isoformat()
    return {"type": "channel", "channel": team.channel(room), "readers": "members", "members": members, "at": at}


SHAPES = {
    "1,000 messages": Shape(_small, is_embedded=True),
    "10,000 channels": Shape(_many_channels),
    "5,000 members": Shape(_many_members),
    "long messages": Shape(_long_messages),
    "Chinese": Shape(_chinese, "海星项目的上线时间是什么时候？"),
}
