"""Annotated IRC logs, and the slower and smaller rooms that are made of them for training."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.topics.turn import Turn

_LINE = re.compile(r"\[(\d\d):(\d\d)\] +(?:<(.*?)>|\* (\S+))\s?(.*)")
_FIRST_ANNOTATED = 1000
_LONGEST_LOG = 10_000
_REPLYING = lexicon.PLEASANTRIES | {"no", "but", "and", "it", "that", "you", "well"}
_NAMES = ("Amara", "Bogdan", "Chidi", "Dalia", "Eitan", "Farida", "Goran", "Hamid")
MINUTE, HOUR = 60, 3600


@dataclass(frozen=True)
class Line:
    number: int
    nick: str
    text: str
    seconds: float
    conversation: int | None  # None where the annotators did not look
    parents: tuple[int, ...]  # the numbers of the lines that it answers
    annotated: bool


@dataclass
class Log:
    lines: list[Line]
    system_lines: list[int]  # the conversations of the annotated joins and parts, which scoring counts

    def turns(self) -> list[Turn]:
        turns = []
        for key, line in enumerate(self.lines, 1):
            _, terms, traits = analyse(line.text)
            turns.append(Turn(key, line.nick, line.nick, line.text, terms, traits, int(line.seconds * 1e6), False))
        return turns

    def conversations(self) -> list[list[Line]]:
        found = defaultdict(list)
        for line in self.lines:
            if line.annotated:
                found[line.conversation].append(line)
        return list(found.values())


def read_logs(folder: Path) -> list[Log]:
    paths = sorted(folder.glob("*.ascii.txt"))
    if not paths:
        raise SystemExit(f"{folder} holds no *.ascii.txt logs")
    return [_read_log(path) for path in paths]


def _read_log(path: Path) -> Log:
    parents: defaultdict[int, list[int]] = defaultdict(list)
    merged: dict[int, int] = {}

    def root(number: int) -> int:
        while merged.setdefault(number, number) != number:
            number = merged[number]
        return number

    for link in path.with_name(path.name.replace(".ascii.", ".annotation.")).read_text().splitlines():
        earlier, later = sorted(map(int, link.split()[:2]))
        merged[root(later)] = root(earlier)
        if later >= _FIRST_ANNOTATED:
            parents[later].append(earlier)

    log, seconds = Log([], []), 0
    for number, raw in enumerate(path.read_text("utf-8", "replace").split("\n")[: max(parents) + 1]):
        if match := _LINE.match(raw):
            step = (int(match[1]) * HOUR + int(match[2]) * MINUTE - seconds) % (12 * HOUR)  # some clocks have 12 hours
            seconds += step if step < 12 * HOUR - 10 * MINUTE or not log.lines else 0
            conversation = root(number) if number in merged else None
            answers = tuple(parent for parent in parents.get(number, ()) if parent != number)
            nick = match[3] or match[4]
            log.lines.append(Line(number, nick, match[5], seconds, conversation, answers, number in parents))
        elif number in parents:
            log.system_lines.append(root(number))
    return log


def quieter(log: Log, chance: random.Random) -> Log:
    """The log as a calmer channel: fewer conversations, fewer names, a slower clock with seconds."""
    share = chance.uniform(0.3, 1)
    kept = [line for lines in log.conversations() if chance.random() < share for line in lines]
    names = {line.nick: line.nick for line in log.lines}
    unnamed, stretch = chance.uniform(0, 0.9), math.exp(chance.uniform(0, 2.5))
    times = sorted((line.seconds + chance.uniform(0, MINUTE)) * stretch for line in kept)
    kept.sort(key=lambda line: line.number)
    return Log(
        _known_parents(
            [
                replace(line, text=_readdressed(line.text, names, unnamed, chance), seconds=seconds)
                for line, seconds in zip(kept, times, strict=True)
            ]
        ),
        [],
    )


def team_room(conversations: Sequence[list[Line]], chance: random.Random) -> Log:
    """A few conversations dealt out to three to eight people, who talk in bursts between long silences."""
    people = _NAMES[: chance.randint(3, len(_NAMES))]
    pace = math.exp(chance.uniform(math.log(5), math.log(15 * MINUTE)))
    unnamed = chance.uniform(0.7, 1)
    overlap = chance.choice((0.05, 0.3, 0.5, 0.7) if pace < 3 * MINUTE else (0.03, 0.06, 0.2))
    silence = math.exp(chance.uniform(math.log(2 * HOUR), math.log(72 * HOUR)))
    lines: list[Line] = []
    start = end = 0.0
    busy: set[str] = set()
    for index in range(chance.choice((2, 2, 3, 4, 8, 16, 40))):
        conversation = chance.choice(conversations)
        if index and chance.random() < overlap:
            start += pace * chance.lognormvariate(-0.3, 1)
            # Among colleagues, a few words in the middle of a talk belong to that talk.
            while len(conversation[0].text.split()) < 6:
                conversation = chance.choice(conversations)
        else:
            start, busy = end + 3 * pace + silence * chance.lognormvariate(0, 1.3), set()
        # A help channel opens with questions, a team as often with news.
        remarks = [place for place, line in enumerate(conversation) if _could_open(line, conversation[0])]
        if remarks and chance.random() < 0.6:
            conversation = conversation[chance.choice(remarks) :]
        conversation = [replace(conversation[0], parents=()), *conversation[1 : chance.choice((1, 2, 3, 4, 6, 10, 20))]]

        # People mostly keep to one conversation at a time.
        cast = sorted(people, key=lambda name: chance.random() + 0.7 * (name in busy))
        nicks = dict.fromkeys(line.nick for line in conversation)
        names = {nick: cast[place % len(cast)] for place, nick in enumerate(nicks)}
        busy.update(names.values())
        dealt = [
            replace(
                line,
                number=line.number + index * _LONGEST_LOG,
                parents=tuple(parent + index * _LONGEST_LOG for parent in line.parents),
                nick=names[line.nick],
                text=_readdressed(line.text, names, unnamed, chance),
                conversation=index,
            )
            for line in conversation
        ]
        seconds, set_aside = start, False
        for line, (pause, resumed) in zip(dealt, _pauses(dealt, pace, chance), strict=True):
            seconds, set_aside = seconds + pause, set_aside or resumed
            lines.append(replace(line, seconds=seconds))
            if not set_aside:  # other conversations may fill a long pause
                end = max(end, seconds)
    return Log(sorted(lines, key=lambda line: line.seconds), [])


def _could_open(line: Line, opening: Line) -> bool:
    words = line.text.casefold().split()
    return line.nick == opening.nick and len(words) > 7 and "?" not in line.text and _REPLYING.isdisjoint(words[:3])


def _pauses(conversation: list[Line], pace: float, chance: random.Random) -> Iterator[tuple[float, bool]]:
    """The seconds before each line, and whether it takes the conversation up again after hours."""
    said: set[str] = set()
    for place, line in enumerate(conversation):
        rare = {term for term in analyse(line.text).terms if lexicon.rarity(term) > 0.6 and ":" not in term}
        ties = len(rare & said) + any(f"@{earlier.nick}" in line.text for earlier in conversation[:place])
        said |= rare
        earlier = conversation[place - 1]
        if place == 0:
            yield 0, False
        elif chance.random() < (0, 0.06, 0.35)[min(ties, 2)]:
            yield chance.lognormvariate(math.log(4 * HOUR), 1), True
        elif place == 1 and line.nick != earlier.nick and chance.random() < (0.5 if "?" in earlier.text else 0.2):
            yield chance.uniform(5, 120) * MINUTE * min(1, pace / MINUTE), False  # a late answer
        else:
            yield pace * chance.lognormvariate(-0.8 * (line.nick == earlier.nick), 0.9), False


def _known_parents(lines: list[Line]) -> list[Line]:
    """Without the conversations whose opening is missing, which would teach that an answer starts a topic."""
    openings: dict[int | None, Line] = {}
    return [line for line in lines if not openings.setdefault(line.conversation, line).parents]


def _readdressed(text: str, names: dict[str, str], unnamed: float, chance: random.Random) -> str:
    """Nicks are replaced by `names`; a share `unnamed` of them is dropped and some become @mentions."""
    lookup = {nick.casefold(): name for nick, name in names.items()}
    words = []
    for word in text.split():
        name = lookup.get(word.strip(":,;.>!?").casefold())
        if name is None:
            words.append(word)
        elif chance.random() > unnamed:
            words.append(chance.choice((f"@{name}", name, name + word[-1] * (word[-1] in ":,"))))
    return " ".join(words) or text
