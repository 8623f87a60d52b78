"""An endless team history, made of the public Ubuntu IRC logs (Kummerfeld et al. 2019, CC BY 4.0)."""

import itertools
import random
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.corpora import Message, Question, find

ROOMS = range(200)
_LINE = re.compile(r"\[(\d\d):(\d\d)\] <(.+?)> ?(.*)")
_LOGS_ASKED_FROM = 15  # about the first 20,000 messages


def messages(folder: Path) -> Iterator[Message]:
    """Each log is a day in one of the channels. The logs repeat when they run out."""
    for day, log in enumerate(itertools.cycle(_logs(folder))):
        start, last = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day), 0
        for number, (hour, minute, nick, text) in enumerate(log):
            last += (60 * int(hour) + int(minute) - last) % 720  # some logs use a 12-hour clock
            yield Message(f"{day}.{number}", day % len(ROOMS), nick, text, start + timedelta(minutes=last))


def questions(folder: Path, count: int) -> list[Question]:
    """Questions that people really asked there."""
    said = (text for log in itertools.islice(_logs(folder), _LOGS_ASKED_FROM) for *_, text in log)
    asked = [text for text in said if "?" in text and 6 <= len(text.split()) <= 25]
    return [Question(text) for text in random.Random(1).sample(asked, count)]


def _logs(folder: Path) -> Iterator[list[tuple[str, ...]]]:
    for path in sorted(find(folder, "train/*.ascii.txt").parent.glob("*.ascii.txt")):
        lines = path.read_text(encoding="utf-8", errors="replace").split("\n")
        yield [match.groups() for match in map(_LINE.match, lines) if match]
