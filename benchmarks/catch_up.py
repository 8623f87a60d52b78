"""Scores catch-ups and open questions against the annotated conversations of the Ubuntu IRC logs.

    python -m benchmarks.catch_up FOLDER [--speed]

FOLDER holds *.ascii.txt logs and their annotations (Kummerfeld et al. 2019, CC BY 4.0). No message is printed.
"""

import argparse
import asyncio
import itertools
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from memroute import Memory
from memroute.settings import EmbeddingSettings, Settings
from training.topic_logs import Line, Log, read_logs

START = datetime(2026, 3, 2, tzinfo=UTC)
READER = "irc:reader"
_WINDOW, _BUDGET, _LARGE = 200, 1000, 5
_LEAD_IN = 100  # earlier messages, so that the topic model does not start cold
_WEEK, _A_DAY = 7, 1000


def events(channel: str, lines: Sequence[Line]) -> list[dict[str, object]]:
    """The lines as messages. Logs give whole minutes, so each line's number orders it within its minute."""
    return [
        {"type": "message", "channel": channel, "id": str(line.number), "author": f"irc:{line.nick}"}
        | {"name": line.nick, "text": line.text, "at": moment(line)}
        for line in lines
    ]


def moment(line: Line) -> datetime:
    return START + timedelta(seconds=line.seconds, milliseconds=line.number)


async def score(memory: Memory, channel: str, log: Log) -> Counter[str]:
    """A catch-up on the first 200 annotated messages, and then the open questions among all the annotated ones."""
    annotated = [line for line in log.lines if line.annotated]
    window, by_id = annotated[:_WINDOW], {str(line.number): line for line in annotated}
    earlier = [line for line in log.lines if line.number < window[0].number][-_LEAD_IN:]
    here = {"channel": channel, "speaker": READER, "since": moment(window[0])}
    counts = Counter[str]()

    await memory.ingest(events(channel, earlier + window))
    if len(window) == _WINDOW:
        report = await memory.catch_up(budget=_BUDGET, **here)
        large = {key for key, size in Counter(line.conversation for line in window).items() if size >= _LARGE}
        known = {str(line.number): line.conversation for line in log.lines}
        named = {known[each.opening.id] for each in report.conversations}
        quoted = {known[source.id] for source in report.sources}
        counts.update(large=len(large), titled=len(large & named), named=len(large & quoted))
        counts.update(shown=len(report.conversations), catch_ups=1)

    await memory.ingest(events(channel, annotated[_WINDOW:]))
    for conversation in (await memory.open_questions(limit=200, **here)).conversations:
        assert conversation.open_question is not None
        counts.update(listed=1, right=not is_answered(by_id[conversation.open_question.id], annotated))
    for first, *_ in log.conversations():
        counts["unanswered"] += "?" in first.text and not first.parents and not is_answered(first, annotated)
    return counts


def is_answered(question: Line, annotated: Sequence[Line]) -> bool:
    """Any later line by someone else in its annotated conversation counts, whatever that line says."""
    return any(
        line.conversation == question.conversation and line.number > question.number and line.nick != question.nick
        for line in annotated
    )


async def accuracy(memory: Memory, logs: Sequence[Log]) -> None:
    total = Counter[str]()
    for number, log in enumerate(logs):
        total += await score(memory, f"irc:log{number}", log)
    print(f"{total['catch_ups']} catch-ups of {total['shown'] / total['catch_ups']:.0f} conversations on average")
    for label, part, whole in (
        ("Large conversations that are quoted", "named", "large"),
        ("Large conversations that give an entry its title", "titled", "large"),
        ("Open questions that really got no answer", "right", "listed"),
    ):
        print(f"{label}: {total[part]} of {total[whole]} ({total[part] / total[whole]:.0%})")
    print(f"For scale, {total['unanswered']} conversations open with a question mark and get no answer")


async def speed(memory: Memory, logs: Sequence[Log]) -> None:
    lines = itertools.islice(itertools.cycle(line for log in logs for line in log.lines), _WEEK * _A_DAY)
    week = [
        event | {"id": str(place), "at": START + timedelta(days=place / _A_DAY)}
        for place, event in enumerate(events("irc:week", list(lines)))
    ]
    await memory.ingest(week)
    for tier in ("hot", "cold"):
        if tier == "cold":
            await memory.compact(START + timedelta(days=_WEEK + 1))
        seconds = []
        for _ in range(9):
            started = time.perf_counter()
            await memory.catch_up(channel="irc:week", speaker=str(week[0]["author"]), since=START)
            seconds.append(time.perf_counter() - started)
        print(f"A week of {len(week)} messages, {tier}: {1000 * statistics.median(seconds):.0f} ms at the median")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--speed", action="store_true", help="time a catch-up on a week of 1,000 messages a day")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:
        async with Memory(data, Settings(embeddings=EmbeddingSettings(enabled=False))) as memory:
            await (speed if arguments.speed else accuracy)(memory, read_logs(arguments.folder))


if __name__ == "__main__":
    asyncio.run(main())
