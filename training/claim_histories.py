"""The histories that the claim models learn from."""

import gzip
import json
import random
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

from memroute.clock import DAY, to_micros
from memroute.text.tokens import normalise

_IRC_LINE = re.compile(r"\[\d\d:\d\d\] +<(.*?)> (.*)")
_START = to_micros(datetime(2026, 1, 1, tzinfo=UTC))
_MINUTE = 60_000_000
_IRC_LOGS, _LONGMEMEVAL_HISTORIES = 24, 6
_ORDERS = 6


class Said(NamedTuple):
    at: int
    room: str
    author: str
    text: str


class Case(NamedTuple):
    history: list[Said]
    current: list[str]  # in lower case, like the stale ones
    stale: list[str]

    def has_value(self, text: str) -> bool:
        return any(value in text for value in self.current + self.stale)


def read_cases(path: Path) -> list[Case]:
    cases = []
    for item in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        history = [
            Said(to_micros(datetime.fromisoformat(day).replace(tzinfo=UTC)) + place * _MINUTE, room, author, text)
            for place, (day, room, author, text) in enumerate(item["messages"])
        ]
        current, stale = ([normalise(value).lower() for value in item[name]] for name in ("current", "stale"))
        cases.append(Case(history, current, stale))
    return cases


def team_histories(path: Path) -> Iterator[list[Said]]:
    """Each team's lines in several orders, since any of them might have come first, or followed any other."""
    _, _, text = path.read_text(encoding="utf-8").partition("\n")
    for team, seed in product(text.split("\n\n"), range(_ORDERS)):
        lines, chance = team.splitlines(), random.Random(seed)
        chance.shuffle(lines)
        yield [
            Said(_START + place * DAY, chance.choice("abcd"), chance.choice("ABC"), line)
            for place, line in enumerate(lines)
        ]


def irc_history(folder: Path) -> list[Said]:
    """The logs one after another. Two in three are slowed down, or a gap of days would always speak for a change."""
    history, at = [], _START
    logs = sorted(folder.glob("*.ascii.txt"))
    for number, log in enumerate(logs[:: len(logs) // _IRC_LOGS]):
        for author, text in _IRC_LINE.findall(log.read_text(encoding="utf-8", errors="replace")):
            at += DAY // 5 if number % 3 else _MINUTE
            history.append(Said(at, log.name, author, text))
    return history


def longmemeval_histories(path: Path) -> Iterator[list[Said]]:
    """One person's talk over months, less the sittings that hold an answer, where a value may really change."""
    for item in json.loads(gzip.decompress(path.read_bytes()))[:_LONGMEMEVAL_HISTORIES]:
        yield [
            Said(_START + 3 * number * DAY + place * _MINUTE, str(number), "user", turn["content"][:400])
            for number, turns in enumerate(item["haystack_sessions"])
            if not any(turn.get("has_answer") for turn in turns)
            for place, turn in enumerate(turns)
            if turn["role"] == "user"
        ]
