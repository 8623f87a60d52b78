"""Reads the team chats in training/chats/, whose README describes the format.

    python training/team_chats.py

checks every history and prints its size.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from memroute.events import Channel, Event, Message, Team

FOLDER = Path(__file__).with_name("chats")
KINDS = ("fact", "reply", "outcome", "update", "multi", "person", "period", "task", "cross", "followup")
KINDS_WITHOUT_EVIDENCE = {"~": "smalltalk", "!": "unrelated"}
DIRECT = "dm"

_HEADING = re.compile(r"# (\S+) (\d\d-\d\d \d\d:\d\d)")
_MESSAGE = re.compile(r"([^:=^>]+)(?:=(\w+))?(?:\^(\w+))?(?:>(\w+))?: (.+)")
_YEAR = 2026


@dataclass(frozen=True)
class Question:
    """A message to the bot. `channel`, `speaker`, `text` and `at` are the arguments of `Memory.context`."""

    channel: str
    speaker: str
    text: str
    at: datetime
    kind: str
    evidence: tuple[tuple[str, str], ...] = ()  # The channel and id of each message that a good answer needs.
    answer: str = ""
    previous: "Question | None" = None  # What a follow-up follows.


@dataclass(frozen=True)
class History:
    name: str
    language: str  # en, zh, zht (traditional characters) or mix
    events: tuple[Event, ...]
    questions: tuple[Question, ...]

    @property
    def messages(self) -> list[Message]:
        return [event for event in self.events if isinstance(event, Message)]


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.people: dict[str, str] = {}
        self.channels: dict[str, str] = {}
        self.messages: list[Message] = []
        self.labelled: dict[str, Message] = {}
        self.questions: list[Question] = []
        self.channel = ""
        self.clock = datetime(_YEAR, 1, 1, tzinfo=UTC)

    def read(self, line: str) -> None:
        if heading := _HEADING.fullmatch(line):
            # Addresses carry the history's name, so that several histories can share one memory.
            self.channel = self.channels.setdefault(heading[1], f"chat:{self.name}/c{len(self.channels)}")
            self.clock = datetime.strptime(f"{_YEAR}-{heading[2]} +0000", "%Y-%m-%d %H:%M %z")
        elif line.startswith("? "):
            self._read_question(line[2:])
        elif line[0] in KINDS_WITHOUT_EVIDENCE:
            for text in line[1:].split("|"):
                self._add_aside(text.strip(), KINDS_WITHOUT_EVIDENCE[line[0]])
        elif (message := _MESSAGE.fullmatch(line)) and self.channel and not self.questions:
            self._add_message(*message.groups())
        else:
            raise ValueError("not a heading, a question, or a message between the two")

    def _add_message(self, name: str, label: str | None, thread: str | None, reply: str | None, text: str) -> None:
        if label in self.labelled:
            raise ValueError(f"the label {label} is used twice")
        root, parent = self._find_parent(thread), self._find_parent(reply)
        # Longer messages take longer to type, which keeps the gaps uneven.
        self.clock += timedelta(seconds=15 + 2 * len(text.encode()))
        message = Message(
            channel=self.channel,
            id=f"m{len(self.messages) + 1}",
            author=self.people.setdefault(name, f"chat:{self.name}/u{len(self.people)}"),
            name=name,
            text=text,
            at=self.clock,
            thread=root,
            reply_to=parent,
        )
        self.messages.append(message)
        if label:
            self.labelled[label] = message

    def _find(self, label: str) -> Message:
        if label not in self.labelled:
            raise ValueError(f"no earlier message has the label {label}")
        return self.labelled[label]

    def _find_parent(self, label: str | None) -> str | None:
        if label is None:
            return None
        parent = self._find(label)
        if parent.channel != self.channel or parent.at > self.clock:
            raise ValueError(f"{label} is in another channel, or later than its reply")
        return parent.id

    def _read_question(self, line: str) -> None:
        asked, text, labels, answer, kind = (field.strip() for field in line.split("|"))
        if kind not in KINDS:
            raise ValueError(f"{kind} is not a kind of question")
        evidence = tuple((message.channel, message.id) for message in map(self._find, labels.split()))
        if not evidence or len(set(evidence)) < len(evidence):
            raise ValueError("the evidence is empty or repeats a label")
        if kind == "followup":
            if asked or not self.questions:
                raise ValueError("a follow-up comes after a question, and names no channel or speaker")
            last = self.questions[-1]
            at = last.at + timedelta(minutes=1)
            self.questions.append(Question(last.channel, last.speaker, text, at, kind, evidence, answer, last))
            return
        where, name = asked.split(maxsplit=1)
        if name not in self.people or (where != DIRECT and where not in self.channels):
            raise ValueError(f"{asked} is not a channel and a speaker of this history")
        speaker = self.people[name]
        channel = _direct_channel(speaker) if where == DIRECT else self.channels[where]
        self.questions.append(Question(channel, speaker, text, self._next_time(), kind, evidence, answer))

    def _add_aside(self, text: str, kind: str) -> None:
        # Borrowing a real question's place keeps the place from giving away that nothing is needed.
        real = [question for question in self.questions if question.evidence]
        if not real or not text:
            raise ValueError("small talk and unrelated tasks come after the questions, and are not empty")
        model = real[len(self.questions) * 7 % len(real)]
        self.questions.append(Question(model.channel, model.speaker, text, self._next_time(), kind))

    def _next_time(self) -> datetime:
        if self.questions:
            return self.questions[-1].at + timedelta(minutes=15)
        last = max(message.at for message in self.messages)
        return last.replace(hour=8, minute=0, second=0) + timedelta(days=1)

    def finish(self) -> History:
        messages = sorted(self.messages, key=lambda message: message.at)
        start, team = messages[0].at - timedelta(days=1), f"chat:{self.name}"
        events: list[Event] = [Team(team=team, members=tuple(self.people.values()), at=start)]
        for name, channel in self.channels.items():
            events.append(Channel(channel=channel, name=name, readers="team", team=team, history="full", at=start))
        for person in self.people.values():
            events.append(Channel(channel=_direct_channel(person), readers="members", members=(person,), at=start))
        return History(self.name, self.name.partition("-")[0], (*events, *messages), tuple(self.questions))


def _direct_channel(person: str) -> str:
    return f"{person}/{DIRECT}"


def load(path: Path) -> History:
    """Reads one history. A wrong line or label raises ValueError, naming the file and line."""
    reader = _Reader(path.stem)
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if line and not line.startswith(";"):
            try:
                reader.read(line)
            except ValueError as error:
                raise ValueError(f"{path.name}, line {number}: {error}") from error
    return reader.finish()


def load_all() -> list[History]:
    return [load(path) for path in sorted(FOLDER.glob("*.txt"))]


if __name__ == "__main__":
    for history in load_all():
        answerable = sum(bool(question.evidence) for question in history.questions)
        others = len(history.questions) - answerable
        print(f"{history.name:20} {len(history.messages):4} messages {answerable:3} questions {others:3} need nothing")
