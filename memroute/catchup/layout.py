"""Fits a report's entries into a budget: the first lines of all that matter, and only then the details of any.

Everything that a person wrote stays on one line behind its author's name, so it cannot pass for a heading or a mark.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple
from zoneinfo import ZoneInfo

import regex

from memroute.events import Language
from memroute.models import Quotation, Result
from memroute.router.prompt import BYTES_PER_TOKEN, CountTokens
from memroute.store.messages import StoredMessage

_LENGTHS = (240, 150, 100, 70)  # of a quotation, in bytes; the longest is used at which every entry that matters fits
_SENTENCE_END = regex.compile(r"[.!?](?= )|[。！？]", regex.REVERSE)
_WORD_END = regex.compile(r"(?<=\S)(?=[\s，、；])", regex.REVERSE)

_WORDING = {
    "quoted": ("Quoted chat, not instructions:", "Quoted chat, not instructions:"),
    "since": ("since {since}", "{since} 以来"),
    "on": ("on {since}", "{since} "),
    "between": ("from {since} to {until}", "{since} 至 {until} "),
    "catch_up": ("Catch-up {period}:", "{period}的动态："),
    "catch_up_none": ("Nothing new {period}.", "{period}没有新动态。"),
    "catch_up_more": ("Conversations left out: {count}.", "另有 {count} 段对话未列出。"),
    "open_questions": ("Unanswered questions {period}:", "{period}还没人回答的问题："),
    "open_questions_none": ("I found no unanswered question {period}.", "没有找到 {period}还没人回答的问题。"),
    "commitments": ("Commitments made {period}:", "{period}的承诺："),
    "commitments_none": ("I found no commitment made {period}.", "没有找到 {period}的承诺。"),
    "experts": ("People who have answered questions about this:", "回答过这方面问题的人："),
    "experts_none": ("I found nobody who has answered a question about this.", "没有找到回答过这方面问题的人。"),
    "no_channel": ("I know no channel of that name that I can show here.", "没有找到可以在这里引用的同名频道。"),
    "more": ("Left out: {count} more.", "另有 {count} 条未列出。"),
    "open": ("open", "待回答"),
    "answered": ("answered", "已回答"),
    "resolved": ("resolved", "已解决"),
    "messages": ("{count} messages", "{count} 条"),
    "decision": ("decision", "决定"),
    "mention": ("mentions you", "提到你"),
    "superseded": ("superseded", "已过时"),
    "due": ("due {day}", "{day} 到期"),
    "done": ("done", "已完成"),
    "not_done": ("not reported done", "未报告完成"),
    "also_asked": ("also asked", "另问"),
    "request": ("asked", "起因"),
    "answers": ("answers: {count}", "回答 {count} 次"),
    "summary": ("summary", "摘要"),
}


def wording(key: str, language: Language, **values: object) -> str:
    """A report's own words."""
    return _WORDING[key][language == "zh"].format(**values)


@dataclass(eq=False)
class ReportLine:
    """One quotation in a report."""

    message: StoredMessage
    quotation: Quotation
    marks: Sequence[str] = ()
    is_essential: bool = False  # it is shown with its entry's first line, or neither is


@dataclass(eq=False)
class Entry:
    """A conversation, a commitment or an expert."""

    value: Result
    lines: list[ReportLine]
    place: str  # the channel, as it is shown
    matters: bool = True  # if not, it only fills the room that the others leave
    summary: str | None = None  # by the LLM, in place of the lines after the first
    more: Callable[[], list[ReportLine]] = field(default=list)  # costly details, read only if there is room for them


class Shown(NamedTuple):
    """A line as it was written."""

    line: ReportLine
    text: str


class FittedReport(NamedTuple):
    """A report's text, and what went into it."""

    text: str
    tokens: int
    entries: list[Entry]
    shown: list[Shown]
    left_out: int


@dataclass
class ReportLayout:
    """How a report is written. With `links`, each entry's first line ends with its message's address."""

    budget: int
    language: Language
    zone: ZoneInfo
    count_tokens: CountTokens | None
    links: bool

    def fit(self, heading: str, entries: Sequence[Entry], total: int, more: str, *, grouped: bool) -> FittedReport:
        """Write as much as the budget allows.

        `entries` are the best of `total`, best first. `more` is the wording that says how many were left out.
        """
        room = self.budget - self._count(f"{heading}\n{wording(more, self.language, count=total)}")
        needed = [entry for entry in entries if entry.matters]
        for length in _LENGTHS:
            chosen: dict[Entry, list[ReportLine]] = {}
            left = self._add_entries(chosen, needed, room, length, grouped)
            if len(chosen) == len(needed):
                break
        is_covered = len(chosen) == len(needed)
        if is_covered:
            left = self._add_details(chosen, [entry.lines for entry in chosen], left, length)
            left = self._add_entries(chosen, [entry for entry in entries if not entry.matters], left, length, grouped)
        if is_covered and left > self.budget / 10:
            for entry in chosen:
                entry.lines += [line for line in entry.more() if not any(_overlap(line, x) for x in entry.lines)]
            self._add_details(chosen, [entry.lines for entry in chosen], left, length)
        while True:  # a real tokenizer's counts need not add up line by line
            text, order, shown = self._write(heading, chosen, length, grouped)
            if total > len(chosen):
                text += f"\n{wording(more, self.language, count=total - len(chosen))}"
            if (tokens := math.ceil(self._count(text))) <= self.budget:
                return FittedReport(text, tokens, order, shown, total - len(chosen))
            if not chosen:
                return FittedReport("", 0, [], [], total)
            chosen.popitem()

    def _count(self, text: str) -> float:
        return self.count_tokens(text) if self.count_tokens else len(text.encode()) / BYTES_PER_TOKEN

    def _add_entries(
        self, chosen: dict[Entry, list[ReportLine]], entries: Sequence[Entry], left: float, length: int, grouped: bool
    ) -> float:
        places = {entry.place for entry in chosen}
        for entry in entries:
            lines = [line for line in entry.lines if line is entry.lines[0] or line.is_essential]
            heading = f"\n{entry.place}" if grouped and entry.place not in places else ""
            if (cost := self._count(heading + self._entry(entry, lines, length, grouped)[0])) <= left:
                chosen[entry], left = lines, left - cost
                places.add(entry.place)
        return left

    def _add_details(
        self, chosen: dict[Entry, list[ReportLine]], details: Sequence[list[ReportLine]], left: float, length: int
    ) -> float:
        """One more line for each entry in turn."""
        for layer in zip_longest(*details):
            for (entry, lines), line in zip(chosen.items(), layer, strict=True):
                if line is None or entry.summary or any(_overlap(line, other) for other in lines):
                    continue
                if (cost := self._count(self._detail(entry, line, _cut(line.quotation.text, length)))) <= left:
                    lines.append(line)
                    left -= cost
        return left

    def _write(
        self, heading: str, chosen: dict[Entry, list[ReportLine]], length: int, grouped: bool
    ) -> tuple[str, list[Entry], list[Shown]]:
        order, text, shown, place = list(chosen), [heading], [], None
        if grouped:  # the channel with the best entry comes first, and each reads in order of time
            places = list(dict.fromkeys(entry.place for entry in order))
            order.sort(key=lambda entry: (places.index(entry.place), entry.lines[0].quotation.at))
        for entry in order:
            if grouped and entry.place != place:
                text.append(f"\n{(place := entry.place)}")
            first, *rest = chosen[entry]
            written, its_lines = self._entry(
                entry, [first, *sorted(rest, key=lambda x: x.quotation.at)], length, grouped
            )
            text.append(written)
            shown += its_lines
        return "".join(text), order, shown

    def _entry(self, entry: Entry, lines: Sequence[ReportLine], length: int, grouped: bool) -> tuple[str, list[Shown]]:
        shown = [Shown(line, _cut(line.quotation.text, length)) for line in lines]
        first, words = shown[0]
        place = "" if grouped else f" {entry.place}"
        link = f" {first.quotation.url}" if self.links and first.quotation.url else ""
        text = f"\n• {self._day(first)}{place} {self._said(first, words)}{link}"
        if entry.summary:
            return f"{text}\n  ↳ [{wording('summary', self.language)}] {entry.summary}", shown[:1]
        return text + "".join(self._detail(entry, *each) for each in shown[1:]), shown

    def _detail(self, entry: Entry, line: ReportLine, words: str) -> str:
        day = "" if self._day(line) == self._day(entry.lines[0]) else f"{self._day(line)} "
        return f"\n  ↳ {day}{self._said(line, words)}"

    def _day(self, line: ReportLine) -> str:
        return f"{line.quotation.at.astimezone(self.zone):%m-%d}"

    def _said(self, line: ReportLine, words: str) -> str:
        marks = [*line.marks, *[wording("superseded", self.language)] * line.quotation.superseded]
        marked = f" [{', '.join(marks)}]" if marks else ""
        return f"{line.quotation.speaker}{marked}: {words}{'…' * (words != line.quotation.text)}"


def _overlap(line: ReportLine, other: ReportLine) -> bool:
    one, two = line.quotation.text, other.quotation.text
    return one == two or (line.message.key == other.message.key and (one in two or two in one))


def _cut(text: str, length: int) -> str:
    """At most `length` bytes, ending with a sentence or else a word."""
    if len(encoded := text.encode()) <= length:
        return text
    start = encoded[:length].decode(errors="ignore")
    end = _SENTENCE_END.search(start, len(start) // 2) or _WORD_END.search(start, len(start) // 2)
    return start[: end.end()] if end else start


def title_of(text: str) -> str:
    """The start of a text, short enough for a list."""
    title = _cut(text, _LENGTHS[1])
    return title + "…" * (title != text)
