"""The line that opens a WhatsApp message, as phones of every locale write it, and the order of its day and month."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple, get_args

from memroute.errors import InvalidInputError
from memroute.importers.history import DateOrder

_MORNING = r"a\.?\s?m\.?|vorm\.|上午|凌晨|清晨|早上|午前|오전|ص"
_AFTERNOON = r"p\.?\s?m\.?|nachm\.|下午|傍晚|晚上|午後|오후|م"
_HALF = rf"{_MORNING}|{_AFTERNOON}|中午"
_HEADER = re.compile(
    rf"""[\s\ufeff]{{0,8}}(?P<marked>[\u200e\u200f]{{0,3}})(?P<bracket>\[)?
    (?P<date>(\d{{1,4}})\u200f?[./年-]\s?(\d{{1,2}})\u200f?[./月-]\s?(\d{{1,4}}))[.日]?
    [,،]?[\sT]{{1,3}}(?:(?:klo|kl\.|à|às|um|at)\s)?
    (?:(?P<before>{_HALF})\s?)?(?P<hour>\d{{1,2}})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d))?(?:\s?(?P<after>{_HALF}))?
    (?(bracket)\]\s?|(?:\s{{1,3}}[-–—]\s|:\s))""",
    re.VERBOSE | re.IGNORECASE,
)
_IS_MORNING = re.compile(_MORNING, re.IGNORECASE).fullmatch
_FIRST_YEAR = 2009  # of WhatsApp
_STRAY_SHARE = 20  # one date in so many may contradict the rest, as in a chat that was pasted in

Digits = tuple[str, str, str]


class Header(NamedTuple):
    written: str
    digits: Digits
    clock: time | None  # None where there is no such time of day
    is_bracketed: bool
    is_marked: bool  # an iPhone marks the lines of attachments
    rest: str


def header_of(line: str) -> Header | None:
    if not (match := _HEADER.match(line)):
        return None
    hour, minute, second = int(match["hour"]), int(match["minute"]), int(match["second"] or 0)
    if (half := match["before"] or match["after"]) and hour <= 12 and (half, hour) != ("中午", 11):
        is_midnight = (half, hour) == ("晚上", 12)
        hour = hour % 12 + (0 if is_midnight or _IS_MORNING(half) else 12)
    clock = time(hour, minute, second) if hour < 24 and minute < 60 and second < 60 else None
    digits = match[4], match[5], match[6]
    return Header(match["date"], digits, clock, bool(match["bracket"]), bool(match["marked"]), line[match.end() :])


@lru_cache(maxsize=64)
def date_of(digits: Digits, order: DateOrder) -> date | None:
    """A year of four digits at the front settles the order by itself."""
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


def settle_order(headers: Iterable[tuple[int, Header]]) -> DateOrder:
    """By a value over 12, then by chronology. `headers` come with their lines' numbers."""
    trials, doubtful = [_Trial(order) for order in get_args(DateOrder)], None
    for line, header in headers:
        days = [date_of(header.digits, trial.order) for trial in trials]
        if days[0] != days[1]:
            doubtful = doubtful or (line, header.written)
        for trial, day in zip(trials, days, strict=True) if any(days) else ():
            trial.take(day)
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
