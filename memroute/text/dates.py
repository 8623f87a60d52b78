"""The spans of time that a question names, in English or Chinese.

Rules find plain dates. The words around one then narrow it ("early"), open it ("since") or join it to the next
("between").
"""

import re
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.clock import BEGINNING, DAY, END, to_datetime, to_micros
from memroute.text.date_patterns import (
    COUNT,
    UNIT,
    WEEKDAY,
    DateMatch,
    DateSpan,
    begun,
    compile_rule,
    moved,
    named_groups,
    plain_dates,
    read_amount,
    read_number,
    read_weekday,
    shift,
    whole,
    word_values,
)


class Period(NamedTuple):
    """Microseconds, half-open. "Before May" starts at BEGINNING; "since May" and "after May" end at END."""

    start: int
    end: int
    phrase: str


_THIRDS = word_values("early/beginning/start/初/上 mid/middle/中 late/end/底/末/下")
_PLAIN = str.maketrans("０１２３４５６７８９／－–\u00a0\u3000週這個號兩禮後", "0123456789/--  周这个号两礼后")
_EARLIEST, _LATEST = -100 * 366 * DAY, 1100 * 366 * DAY  # wider than any event's time
_LOOK_BACK = 48
_PART_BEFORE = compile_rule(
    r"\b(?:(?P<third>early|mid|late)(?:-| (?:in )?)|(?P<edge>beginning|start|middle|end) of (?:the )?"
    r"|(?P<nth>first|second|third|fourth|last|[1-4](?=st|nd|rd|th))\w{0,2} (?P<piece>week|weekend|half) (?:of|in) )$"
)
_PART_AFTER = compile_rule(
    r"的?(?:(?P<thirds>[上中下]{1,2})旬|[月年]?(?P<third>[初底末]|中(?![午国文心]))"
    "|第(?P<nth>[一二三四1-4])周|(?P<end>最后一周))"
)
_BESIDE = compile_rule(
    rf"\b(?:(?:{COUNT}|the|last) )?(?:{UNIT}|{WEEKDAY}|weekend) (?P<side>before|after|of) (?:the )?$"
)
_OPEN_BEFORE = compile_rule(r"\b(?P<side>since|before|prior to|after|until|till) (?:the )?$")
_OPEN_AFTER = compile_rule("(?P<side>以来|至今|[之以][前后]|(?<=[日号底])[前后](?![端台后]))")
_LEAD = compile_rule(r"\b(?:in|during|throughout|(?:in|during|over) the|month of) $")
_RANGE_BEFORE = compile_rule(r"\b(?:(?P<between>between)|from) (?:the )?$")
_LIST_JOINT = compile_rule(" (?:and|or) ")
_RANGE_JOINT = compile_rule(r"~(?:(?P<and>and|和|与)|to|through|until|till|-|到|至|～|\x7e)~(?:the )?")


def _before(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    return pattern.search(text, max(0, position - _LOOK_BACK), position)


def _part(span: DateSpan, found: dict[str, str]) -> DateSpan:
    start, end, cycle = span
    days = (end - start).days
    if days < 7:
        return span
    if found.get("piece") == "half":
        middle = shift(start, "month", 6) if days > 360 else start + timedelta(days // 2)
        return DateSpan(start, middle, cycle) if found["nth"] in ("first", "1") else DateSpan(middle, end, cycle)
    if "nth" in found or "end" in found:
        nth = found.get("nth", "last")
        first = end - timedelta(7) if nth == "last" else start + timedelta(7 * read_number(nth) - 7)
        if found.get("piece") == "weekend":
            first += timedelta((5 - first.weekday()) % 7)
        return DateSpan(first, first + timedelta(2 if found.get("piece") == "weekend" else 7), cycle)
    thirds = [_THIRDS[word] for word in found.get("thirds") or found.values()]
    unit, step = ("month", round(days / 91)) if days > 80 else ("day", 10 if days > 7 else 2)
    cuts = [start, shift(start, unit, step), shift(start, unit, 2 * step), end]
    return DateSpan(cuts[min(thirds)], cuts[max(thirds) + 1], cycle)


def _narrowed(hit: DateMatch, text: str, now: datetime) -> DateMatch:
    match = _before(_PART_BEFORE, text, hit.start) or _PART_AFTER.match(text, hit.end)
    if not match:
        return hit
    spans = [begun(_part(span, named_groups(match)), now) for span in hit.spans]
    return DateMatch(min(hit.start, match.start()), max(hit.end, match.end()), spans, False)


def _range(first: DateSpan, last: DateSpan) -> DateSpan:
    """An end that names no year takes it from the other."""
    years = last.start.year - first.start.year
    if last.cycle:
        last = moved(last, -years if last.cycle == "year" else 0)
        last = moved(last, 1) if last.end <= first.start else last
    elif first.cycle:
        first = begun(moved(first, years if first.cycle == "year" else 0), last.start)
    return DateSpan(first.start, last.end)


def _joined(first: DateMatch, last: DateMatch, text: str) -> DateMatch | None:
    joint = _RANGE_JOINT.fullmatch(text, first.end, last.start)
    if not joint:
        return None
    lead = _before(_RANGE_BEFORE, text, first.start)
    if joint["and"] and not (lead and lead["between"]) and not text.startswith("之间", last.end):
        return None
    spans = [_range(one, other) for one in first.spans for other in last.spans]
    return DateMatch(lead.start() if lead else first.start, last.end, spans, first.weak and last.weak and not lead)


def _beside(span: DateSpan, found: dict[str, str]) -> DateSpan:
    """The week before, the Friday after, the week of."""
    side = found["side"]
    if "unit" not in found:
        anchor = {"before": span.start, "after": span.end + timedelta(6), "of": span.end}[side]
        return read_weekday(found, anchor - timedelta.resolution)[0]
    unit, _, count = read_amount(found)
    if side == "of":
        return whole(unit, span.start) if unit == "week" and (span.end - span.start).days == 1 else span
    if side == "before":
        return DateSpan(shift(span.start, unit, -count), span.start)
    return DateSpan(span.end, shift(span.end, unit, count))


def _opened(span: DateSpan, side: str) -> DateSpan:
    if side in ("since", "以来", "至今"):
        return DateSpan(span.start, span.end.max)
    if side == "after" or side.endswith("后"):
        return DateSpan(span.end, span.end.max)
    return DateSpan(span.start.min, span.end if side in ("until", "till") else span.start)


def _placed(hit: DateMatch, text: str) -> DateMatch:
    if match := _before(_BESIDE, text, hit.start):
        hit = DateMatch(match.start(), hit.end, [_beside(span, named_groups(match)) for span in hit.spans], False)
    if match := _before(_OPEN_BEFORE, text, hit.start) or _OPEN_AFTER.match(text, hit.end):
        spans = [_opened(span, match["side"].lower()) for span in hit.spans]
        return DateMatch(min(hit.start, match.start()), max(hit.end, match.end()), spans, False)
    return hit._replace(weak=False) if hit.weak and _before(_LEAD, text, hit.start) else hit


def _micros(moment: datetime, zone: ZoneInfo) -> int:
    return {moment.min: BEGINNING, moment.max: END}.get(moment) or to_micros(moment.replace(tzinfo=zone))


def find_periods(text: str, at: int, zone: ZoneInfo) -> list[Period]:
    """The spans that `text` names, in its order, as someone in `zone` means them at the moment `at`."""
    if not _EARLIEST <= at <= _LATEST:
        return []
    now = to_datetime(at).astimezone(zone).replace(tzinfo=None)
    plain = text.translate(_PLAIN)
    hits: list[DateMatch] = []
    for hit in plain_dates(plain, now):
        if hits and hit.start < hits[-1].end:
            continue  # the 年底 of 去年年底
        hit = _narrowed(hit, plain, now)
        if hits and (joined := _joined(hits[-1], hit, plain)):
            hits[-1] = joined._replace(spans=joined.spans[:4])  # a chain of ambiguous dates would double at each link
        else:
            hits.append(hit)
    periods: list[Period] = []
    listed_until = 0
    for hit in hits:
        hit = _placed(hit, plain)
        # "In March and April": the second is as sure as the first.
        if not hit.weak or (periods and _LIST_JOINT.fullmatch(plain, listed_until, hit.start)):
            listed_until, phrase = hit.end, text[hit.start : hit.end]
            periods += [Period(_micros(start, zone), _micros(end, zone), phrase) for start, end, _ in hit.spans]
    return [period for period in dict.fromkeys(periods) if period.start < period.end]
