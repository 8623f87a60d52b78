"""Arithmetic on the wall clock, so that a day is a calendar day. Weeks begin on Monday."""

from calendar import monthrange
from datetime import datetime, timedelta
from typing import NamedTuple

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


class Span(NamedTuple):
    start: datetime
    end: datetime
    cycle: str = ""  # the unit after which it comes round again, where the text does not say which one is meant


def shift(moment: datetime, unit: str, count: int) -> datetime:
    if unit not in _MONTHS_IN:
        return moment + timedelta(**{f"{unit}s": count})
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS_IN[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def moved(span: Span, cycles: int) -> Span:
    return Span(shift(span.start, span.cycle, cycles), shift(span.end, span.cycle, cycles), span.cycle)


def begun(span: Span, now: datetime) -> Span:
    return moved(span, -1) if span.cycle and span.start > now else span


def whole(unit: str, moment: datetime, offset: int = 0) -> Span:
    """The calendar day, week, month, quarter or year that lies `offset` from the one around `moment`."""
    start = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if unit == "week":
        start -= timedelta(start.weekday())
    elif unit in _MONTHS_IN:
        start = start.replace(month=start.month - (start.month - 1) % _MONTHS_IN[unit], day=1)
    return Span(shift(start, unit, offset), shift(start, unit, offset + 1))
