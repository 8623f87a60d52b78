"""The histories whose questions have labelled evidence. `training/histories.py` reads their files."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import histories as training
from topic_logs import read_logs

VISITOR = "Visitor"  # asks questions, and took no part in the history
_Item = TypeVar("_Item")


class Message(NamedTuple):
    id: str
    room: int
    speaker: str
    text: str
    at: datetime
    role: str = "user"
    thread: str | None = None
    reply_to: str | None = None


class Question(NamedTuple):
    text: str
    asker: str = VISITOR
    at: datetime | None = None
    answer: str = ""
    # Each entry is one thing that a good answer needs, as the messages of which any one gives it.
    evidence: tuple[tuple[Message, ...], ...] = ()
    as_of: datetime | None = None  # later messages have not been written when it is asked


class History(NamedTuple):
    name: str
    messages: list[Message]
    questions: list[Question]

    @property
    def is_chinese(self) -> bool:
        return 2 * sum(bool(re.search("[\u4e00-\u9fff]", each.text)) for each in self.messages) > len(self.messages)


class DataSet(NamedTuple):
    title: str
    budget: int  # the one of the summary table
    read: Callable[[Path], Iterable[training.History]]
    is_fitted: bool  # the shipped weights have seen it, so it is scored by cross-validation


def find(folder: Path, pattern: str) -> Path:
    """The first match in the folder or below it, nearest first."""
    found = sorted(folder.rglob(pattern), key=lambda path: (len(path.parts), path))
    if not found:
        raise SystemExit(f"{folder} holds no {pattern}; benchmarks/README.md lists the files")
    return found[0]


def _team_chats(language: str, folder: Path) -> Iterator[training.History]:
    return (history for history in training.chats(held_out=True) if history.name.startswith(language))


def _large(language: str, folder: Path) -> Iterator[training.History]:
    """The held-out team chats in one workspace, with thousands of unrelated messages from the same weeks."""
    if language == "en":
        lines = (line for log in read_logs(folder / "irc/dev") for line in log.lines)
        talk = [training.History("irc", "dev", [{"name": line.nick, "text": line.text} for line in lines])]
    else:
        talk = list(_lifebench(language, folder))
    whole = training.History("large", f"large-{language}")
    for part in training.buried(list(_team_chats(language, folder)), talk):
        whole.messages += part.messages
        # Training asks each question again as other people. The first is the original.
        whole.questions += {question.text: question for question in reversed(part.questions)}.values()
    yield whole


def _irc_threads(folder: Path) -> Iterator[training.History]:
    """Only the replies count as evidence, since the first message is the question in its own words."""
    for history in training.irc(folder, "dev"):
        yield replace(history, questions=[replace(each, evidence=each.evidence[1:]) for each in history.questions])


def _lifebench(language: str, folder: Path) -> Iterator[training.History]:
    for history in training.lifebench(folder):
        if history.source.endswith(language):
            yield replace(history, questions=[each for each in history.questions if each.kind != "cross"])


def _longmemeval(folder: Path) -> Iterator[training.History]:
    """With all their sessions. An abstention has no answer in its history."""
    return (history for history in training.longmemeval(folder, thinned=1) if not history.name.endswith("_abs"))


# The budgets are those that the router is fitted with.
SETS = {
    "chats-en": DataSet("Team chats, English", 400, partial(_team_chats, "en"), False),
    "chats-zh": DataSet("Team chat, Chinese", 400, partial(_team_chats, "zh"), False),
    "irc-threads": DataSet("IRC threads", 1000, _irc_threads, False),
    "large-en": DataSet("Large workspace, English", 400, partial(_large, "en"), False),
    "large-zh": DataSet("Large workspace, Chinese", 400, partial(_large, "zh"), False),
    "gatemem": DataSet("GateMem", 400, training.gatemem, True),
    "memdaily": DataSet("MemDaily, Chinese", 150, training.memdaily, True),
    "locomo": DataSet("LoCoMo", 1000, training.locomo, True),
    "lifebench-en": DataSet("LifeBench, English", 1000, partial(_lifebench, "en"), True),
    "lifebench-zh": DataSet("LifeBench, Chinese", 1000, partial(_lifebench, "zh"), True),
    "longmemeval": DataSet("LongMemEval-S", 1000, _longmemeval, True),
}


def read(name: str, folder: Path) -> list[tuple[int, History]]:
    """A set's histories that have questions, each after the number of its fold."""
    try:
        found = [(training.fold_of(history), _converted(history)) for history in SETS[name].read(folder)]
    except FileNotFoundError as error:
        raise SystemExit(f"{error.filename} is missing; benchmarks/README.md lists the files") from None
    return [(fold, history) for fold, history in found if history.questions]


def read_locomo(folder: Path, most: int | None = None) -> list[History]:
    return sample([history for _, history in read("locomo", folder)], most)


def read_longmemeval(folder: Path, most: int | None = None) -> list[History]:
    return sample([history for _, history in read("longmemeval", folder)], most)


def sample(items: Sequence[_Item], most: int | None) -> list[_Item]:
    """At most so many, in their order. Every run draws the same ones, and a larger sample holds each smaller one."""
    return [items[n] for n in sorted(random.Random(0).sample(range(len(items)), len(items))[:most])]


def _converted(history: training.History) -> History:
    """Follow-ups are left out, since a peer is not told the question before."""
    events = sorted(history.messages, key=lambda event: event["at"])
    ids = {(event["channel"], event["id"]): str(number) for number, event in enumerate(events)}
    rooms = {channel: number for number, channel in enumerate(sorted(history.channels))}
    names, said = {event["author"]: event["name"] for event in events}, {}
    for event in events:
        channel, place = event["channel"], (event["channel"], event["id"])
        links = (ids.get((channel, event.get(link))) for link in ("thread", "reply_to"))
        role = event.get("role", "user")
        said[place] = Message(ids[place], rooms[channel], event["name"], event["text"], event["at"], role, *links)
    questions = []
    for each in history.questions:
        if each.evidence and not each.earlier:
            evidence = tuple(tuple(said[place] for place in sorted(group)) for group in each.evidence)
            asker = names.get(each.speaker, VISITOR)
            questions.append(Question(each.text, asker, each.at, each.answer, evidence, each.as_of))
    return History(history.name, list(said.values()), sorted(questions, key=lambda question: question.at))
