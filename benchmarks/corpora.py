"""Finds the public data sets in a folder, and reads those whose questions have labelled evidence."""

import gzip
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

VISITOR = "Visitor"  # asks questions, and took no part in the history
_UNANSWERABLE = 5  # LoCoMo's category of questions with a false premise


class Message(NamedTuple):
    id: str
    room: int
    speaker: str
    text: str
    at: datetime
    role: str = "user"


class Question(NamedTuple):
    text: str
    asker: str = VISITOR
    at: datetime | None = None
    answer: str = ""
    evidence: tuple[Message, ...] = ()


class History(NamedTuple):
    messages: list[Message]
    questions: list[Question]


def find(folder: Path, pattern: str) -> Path:
    """The first match in the folder or below it, nearest first."""
    found = sorted(folder.rglob(pattern), key=lambda path: (len(path.parts), path))
    if not found:
        raise SystemExit(f"{folder} holds no {pattern}; benchmarks/README.md lists the files")
    return found[0]


def read_locomo(folder: Path, most: int | None = None) -> list[History]:
    return [_conversation(sample) for sample in _spread(_records(find(folder, "locomo*.json")), most)]


def read_longmemeval(folder: Path, most: int | None = None) -> list[History]:
    # The oracle and M files are published beside the S file, and are other benchmarks.
    pattern = "longmemeval_s*.json*" if any(folder.rglob("longmemeval_s*.json*")) else "longmemeval.json*"
    answerable = [record for record in _records(find(folder, pattern)) if not record["question_id"].endswith("_abs")]
    return _spread([history for history in map(_haystack, answerable) if history.questions[0].evidence], most)


def _records(path: Path) -> list[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        try:
            records: list[dict[str, Any]] = json.load(file)
        except (ValueError, OSError) as error:
            raise SystemExit(f"{path} cannot be read as JSON: {error}") from None
    return records


def _spread(items: list[Any], most: int | None) -> list[Any]:
    """Evenly spaced, since LongMemEval is published in order of question type."""
    count = min(most or len(items), len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _conversation(sample: dict[str, Any]) -> History:
    messages = {message.id: message for message in _turns(sample["conversation"])}
    next_day = max(message.at for message in messages.values()) + timedelta(days=1)
    questions = []
    for item in sample["qa"]:
        # A few labels hold several ids in one string, or an id that no turn has.
        ids = dict.fromkeys(re.findall(r"D\d+:\d+", str(item["evidence"])))
        evidence = tuple(messages[id] for id in ids if id in messages)
        if evidence and item["category"] != _UNANSWERABLE:
            questions.append(Question(item["question"], VISITOR, next_day, str(item["answer"]), evidence))
    return History(list(messages.values()), questions)


def _turns(conversation: dict[str, Any]) -> Iterator[Message]:
    sessions = sorted(int(key.removeprefix("session_")) for key in conversation if re.fullmatch(r"session_\d+", key))
    for session in sessions:
        start = _utc(conversation[f"session_{session}_date_time"], "%I:%M %p on %d %B, %Y")
        for place, turn in enumerate(conversation[f"session_{session}"]):
            text = f"{turn['text']} (photo: {turn['blip_caption']})" if turn.get("blip_caption") else turn["text"]
            yield Message(turn["dia_id"], _room(session), turn["speaker"], text, start + timedelta(minutes=place))


def _haystack(record: dict[str, Any]) -> History:
    layout = "%Y/%m/%d (%a) %H:%M"
    starts = [_utc(date, layout) for date in record["haystack_dates"]]
    messages, evidence = [], []
    for session in sorted(range(len(starts)), key=starts.__getitem__):
        for place, turn in enumerate(record["haystack_sessions"][session]):
            role, at = turn["role"], starts[session] + timedelta(seconds=place)
            messages.append(Message(f"{session}.{place}", _room(session), role.title(), turn["content"], at, role))
            if turn.get("has_answer"):
                evidence.append(messages[-1])
    # Some sessions are dated after their question, on the same day.
    asked = max(_utc(record["question_date"], layout), messages[-1].at + timedelta(hours=1))
    return History(messages, [Question(record["question"], "User", asked, str(record["answer"]), tuple(evidence))])


def _room(session: int) -> int:
    """Sessions take turns in three channels, as those of somebody who meets the bot in several places."""
    return session % 3


def _utc(text: str, layout: str) -> datetime:
    return datetime.strptime(text, layout).replace(tzinfo=UTC)
