"""The line that opens a WhatsApp message, as phones of every locale write it, and the order of its day and month."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, get_args

from memroute.errors import InvalidInputError
from memroute.transfer.formats.base import DateOrder

_START = re.compile(r"[\s\ufeff]{0,8}(?P<marked>[\u200e\u200f]{0,3})(?P<bracket>\[)?")
_DATE = r"(?P<date>(?P<a>\d{1,4})\u200f?\s?(?P<separator>[./年-])\s?(?P<b>\d{1,2})\u200f?\s?[./月-]\s?(?P<c>\d{1,4}))"
_TIME = r"(?P<hour>\d{1,2})(?:[:.]|\s?h\s?)(?P<minute>\d\d)(?:(?:[:.]|\smin\s)(?P<second>\d\d))?(?!\d)"
_DATE_FIRST = re.compile(rf"{_DATE}(?P<before>[^\d\n\]]{{1,40}}){_TIME}")
_TIME_FIRST = re.compile(rf"(?P<before>[^\d\n\]]{{0,20}}){_TIME}(?P<after>[^\d\n\]]{{1,40}}){_DATE}")
# Each is what may follow the stamp's last number: some words, and then the mark that ends the header.
_BRACKET_END = re.compile(r"([^\d\n\]]{0,40})\]\s?")
_DASH_END = re.compile(r"([^\d\n:]{0,40}?)\s[-–—]\s")
_COLON_END = re.compile(r"([^\d\n:]{0,40}):\s")
_BARE_END = re.compile(r"((?:\s?[ap]\.?\s?m\.?)?)\s", re.IGNORECASE)
_NOT_LETTERS = re.compile(r"[\s.,،()'’#\u200e\u200f-]+")
# What phones with an older CLDR write, and today's no longer lists.
_OLDER_FILLERS = ("klo", "às", "um", "at", "uhr", "t")
_FIRST_YEAR = 2009  # of WhatsApp
_STRAY_SHARE = 20  # one date in so many may contradict the rest, as in a chat that was pasted in

Digits = tuple[str, str, str]


class Layout(NamedTuple):
    """What all the headers that one phone writes have in common."""

    end: re.Pattern[str]
    is_time_first: bool
    is_year_first: bool
    separator: str
    has_seconds: bool


class Header(NamedTuple):
    """The date and time that open a message, and the rest of that line."""

    written: str
    digits: Digits
    clock: time | None  # None where there is no such time of day
    layout: Layout
    has_period: bool
    is_marked: bool  # an iPhone marks the lines of attachments
    rest: str

    @property
    def is_bracketed(self) -> bool:
        return self.layout.end is _BRACKET_END


def letters_of(words: str) -> str:
    return _NOT_LETTERS.sub("", words).casefold()


@cache
def _vocabulary() -> tuple[dict[str, str], re.Pattern[str]]:
    """The day periods of every locale, and a run of the other words that its layouts have, such as "kl." and "г.".

    A period has an "a" or a "p" for each hour of the dial, from 12 to 11. training/day_periods.py writes the file.
    """
    table = json.loads(Path(__file__).with_name("day_periods.json").read_bytes())
    fillers = "|".join(map(re.escape, [*table["fillers"], *_OLDER_FILLERS]))
    return table["periods"], re.compile(f"(?:{fillers}){{0,3}}")


@lru_cache(maxsize=1024)
def _period_in(before: str, after: str) -> str | None:
    """The day period among the words around a time: empty if there is none, and None if they are other words."""
    if not (letters := letters_of(before + after)):
        return ""
    periods, fillers = _vocabulary()
    spans = ((start, end) for start in range(len(letters)) for end in range(len(letters), start, -1))
    if letters not in periods and fillers.fullmatch(letters):
        return ""
    for start, end in spans:
        if letters[start:end] in periods and fillers.fullmatch(letters[:start] + letters[end:]):
            return letters[start:end]
    return None


def stamp_in(line: str) -> re.Match[str] | None:
    """A date and a time at the start of a line, whatever words they come with."""
    start = opening.end() if (opening := _START.match(line)) else 0
    return _DATE_FIRST.match(line, start) or _TIME_FIRST.match(line, start)


def header_of(line: str, like: Header | None = None) -> Header | None:
    """The header that opens this line, if any. With `like`, it must end with the same mark as that one."""
    if not (opening := _START.match(line)) or not (stamp := stamp_in(line)):
        return None
    for end in (_BRACKET_END,) if opening["bracket"] else (_DASH_END, _COLON_END, _BARE_END):
        if (like and end is not like.layout.end) or not (ending := end.match(line, stamp.end())):
            continue
        # With no mark after the time, a line of a log file would pass for a header.
        if end is _BARE_END and (not stamp["second"] or (stamp["separator"], len(stamp["a"])) == ("-", 4)):
            continue
        if (period := _period_in(stamp["before"], stamp.groupdict().get("after", "") + ending[1])) is None:
            continue
        hour, minute, second = int(stamp["hour"]), int(stamp["minute"]), int(stamp["second"] or 0)
        if period and hour <= 12:
            hour = hour % 12 + 12 * (_vocabulary()[0][period][hour % 12] == "p")
        clock = time(hour, minute, second) if hour < 24 and minute < 60 and second < 60 else None
        digits = stamp["a"], stamp["b"], stamp["c"]
        layout = Layout(end, stamp.re is _TIME_FIRST, len(digits[0]) == 4, stamp["separator"], bool(stamp["second"]))
        return Header(stamp["date"], digits, clock, layout, bool(period), bool(opening["marked"]), line[ending.end() :])
    return None


def follows(header: Header, last: Header) -> bool:
    """Whether the phone that wrote `last` wrote this too. If not, it is a line of a log or chat that was pasted in."""
    if header.layout != last.layout:
        return False
    if header.has_period == last.has_period and len(header.digits[2]) // 4 == len(last.digits[2]) // 4:
        return True
    # The style differs only a little, so time decides: what is pasted comes from the past.
    days = ((date_of(header.digits, order), date_of(last.digits, order)) for order in ("dmy", "mdy"))
    return any(
        day and before and (day, header.clock or time.max) >= (before, last.clock or time.min) for day, before in days
    )


@lru_cache(maxsize=64)
def date_of(digits: Digits, order: DateOrder) -> date | None:
    """The date in this order, or None if it is impossible. A four-digit first number always means year, month, day."""
    field = dict(zip("ymd" if len(digits[0]) == 4 else order, digits, strict=True))
    year = int(field["y"]) + 2000 * (len(field["y"]) <= 2)
    try:
        day = date(year, int(field["m"]), int(field["d"]))
    except ValueError:
        return None
    is_believable = year >= _FIRST_YEAR and day <= datetime.now(UTC).date() + timedelta(days=2)
    return day if is_believable or (len(field["y"]) == 4 and 1900 < year < 2200) else None


@dataclass
class _Trial:
    """Counts the impossible and the backward dates that one order of day and month would give."""

    order: DateOrder
    impossible: int = 0
    backward: int = 0
    last: date = date.min

    def take(self, day: date | None) -> None:
        if day is None:
            self.impossible += 1
        else:
            self.backward += day < self.last
            self.last = day

    @property
    def faults(self) -> tuple[int, int]:
        return self.impossible, self.backward


def detect_order(headers: Iterable[tuple[int, Header]], given: DateOrder | None) -> DateOrder:
    """The order of day and month: `given`, or else the one with no impossible dates, or else the one that keeps dates
    ascending. `headers` come with their line numbers.
    """
    trials, doubtful = [_Trial(order) for order in get_args(DateOrder)], None
    for line, header in headers:
        days = [date_of(header.digits, trial.order) for trial in trials]
        if days[0] != days[1]:
            doubtful = doubtful or (line, header.written)
        for trial, day in zip(trials, days, strict=True) if any(days) else ():
            trial.take(day)
    if given:
        return given
    *usual, year_first = trials
    best, rival = sorted(usual, key=lambda trial: trial.faults)
    if not year_first.impossible and year_first.faults < best.faults and (best.impossible or not year_first.backward):
        return year_first.order
    if best.impossible:
        is_clear = best.impossible * _STRAY_SHARE <= rival.impossible
    else:
        is_clear = bool(rival.impossible) or best.backward * _STRAY_SHARE < rival.backward
    if doubtful and not is_clear:
        raise InvalidInputError(
            f"line {doubtful[0]}: the file does not settle whether {doubtful[1]} has its day or its month first; "
            "add --date-order dmy or --date-order mdy"
        )
    return best.order
