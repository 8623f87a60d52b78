"""Finds the periods of time that a text names, in English or Chinese.

Rules first find plain dates, such as 9 July and 上周五. The words around a date then narrow it ("early"), leave one
end open ("since") or join it to the next date ("between").
"""

import re
from calendar import isleap, monthrange
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.clock import BEGINNING, DAY, END, to_datetime, to_micros
from memroute.text.lexicon import (
    CHINESE_DIGITS,
    CHINESE_ONE_TO_TEN,
    MONTH_ABBREVIATIONS,
    MONTH_NUMBERS,
    MONTHS,
    WEEKDAYS,
)

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


class DateSpan(NamedTuple):
    """A half-open range of local time."""

    start: datetime
    end: datetime
    cycle: str = ""  # the unit after which it comes round again, where the text does not say which one is meant


_Reader = Callable[[dict[str, str], datetime], list[DateSpan]]


def _shift(moment: datetime, unit: str, count: int) -> datetime:
    if unit not in _MONTHS_IN:
        return moment + timedelta(**{f"{unit}s": count})
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS_IN[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def moved(span: DateSpan, cycles: int) -> DateSpan:
    """The same span so many cycles later: next Friday for this Friday."""
    return DateSpan(_shift(span.start, span.cycle, cycles), _shift(span.end, span.cycle, cycles), span.cycle)


def _begun(span: DateSpan, now: datetime) -> DateSpan:
    """The span, or its last occurrence if it recurs and has not begun yet."""
    return moved(span, -1) if span.cycle and span.start > now else span


def whole(unit: str, moment: datetime, offset: int = 0) -> DateSpan:
    """The calendar day, week, month, quarter or year that lies `offset` from the one around `moment`."""
    start = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if unit == "week":
        start -= timedelta(start.weekday())
    elif unit in _MONTHS_IN:
        start = start.replace(month=start.month - (start.month - 1) % _MONTHS_IN[unit], day=1)
    return DateSpan(_shift(start, unit, offset), _shift(start, unit, offset + 1))


class DateMatch(NamedTuple):
    """A date phrase's position in the text, and the spans that it may mean."""

    start: int
    end: int
    spans: list[DateSpan]
    weak: bool  # a date only after a word such as "in": April is also a name, and 2022 a number


def _word_values(rows: str, first: int = 0) -> dict[str, int]:
    """Number the words in order. Those joined by a slash get the same number."""
    return {word: value for value, row in enumerate(rows.split(), first) for word in row.split("/")}


def _compile_rule(pattern: str) -> re.Pattern[str]:
    # ASCII, so that \b holds between a Chinese character and a Latin one. Every repeat is bounded, for linear time.
    return re.compile(pattern.replace(" ", r"(?:\s{1,3})").replace("~", r"\s{0,3}"), re.IGNORECASE | re.ASCII)


_WEEKDAYS = _word_values("mon/一/1 tue/二/2 wed/三/3 thu/四/4 fri/五/5 sat/六/6 sun/日/天/7")
_SEASONS = _word_values("spring/春 summer/夏 autumn/fall/秋 winter/冬", 1)
_NUMBERS = _word_values(
    "a/an/one/first two/second three/third four/fourth five six seven eight nine ten eleven twelve", 1
)
_VAGUE = {"couple": (2, 3), "few": (2, 5), "several": (3, 7), "几": (2, 5), "两三": (2, 3)}
_OFFSETS = _word_values(
    "大前/上上上 前/上上 last/previous/yesterday/昨/去/上 this/today/tonight/今/本/这 next/tomorrow/明/下 后/下下", -3
)
_UNITS = {"分钟": "minute", "小时": "hour", "天": "day", "日": "day", "月": "month", "季度": "quarter", "年": "year"}
_UNITS |= dict.fromkeys(("周", "星期", "礼拜"), "week")
_DIGITS = str.maketrans({digit: str(value) for digit, value in CHINESE_DIGITS.items()})


def read_number(word: str) -> int:
    if word in _NUMBERS:
        return _NUMBERS[word]
    tens, ten, ones = word.translate(_DIGITS).partition("十")
    return int(tens or 1) * 10 + int(ones or 0) if ten else int(tens)


def _calendar(found: dict[str, str], now: datetime) -> list[DateSpan]:
    """A year, or a half, season, quarter, month, day or run of days in one."""
    month, months = 1, 12
    if "month" in found:
        month, months = MONTH_NUMBERS.get(found["month"][:3]) or read_number(found["month"]), 1
    elif "season" in found:
        month, months = 3 * _SEASONS[found["season"]], 3
    elif "quarter" in found:
        month, months = 3 * read_number(found["quarter"]) - 2, 3
    elif "half" in found:
        month, months = (1 if found["half"] == "上" else 7), 6

    def in_year(year: int) -> DateSpan:
        start = now.min.replace(year, month, read_number(found.get("day", "1")))
        if "day" in found:
            return DateSpan(start, start.replace(day=read_number(found.get("last_day", found["day"]))) + timedelta(1))
        return DateSpan(start, _shift(start, "month", months))

    if "year" in found:
        year = read_number(found["year"])
        if year < 100:
            year += 2000 if year < 70 else 1900
        return [in_year(year)] if 1900 < year <= now.year + 20 else []
    if "years_off" in found:
        return [in_year(now.year + _OFFSETS[found["years_off"]])]
    leap_day = (month, read_number(found.get("day", "1"))) == (2, 29)
    spans = (in_year(year) for year in range(now.year, now.year - 9, -1) if isleap(year) or not leap_day)
    offset = _OFFSETS[found.get("offset", "this")]
    if offset < 0:
        return [next(span for span in spans if span.end <= now)]
    latest = next(span for span in spans if span.start <= now)._replace(cycle="year")
    return [moved(latest, offset)._replace(cycle="") if offset else latest]


def _either_order(found: dict[str, str], now: datetime) -> list[DateSpan]:
    spans = []
    for day, month in dict.fromkeys([(found["one"], found["two"]), (found["two"], found["one"])]):
        with suppress(ValueError):  # 25/12 has one reading only
            spans += _calendar({**found, "day": day, "month": month}, now)
    return spans


def _relative(found: dict[str, str], now: datetime) -> list[DateSpan]:
    unit = found.get("unit", "day")
    span = whole(_UNITS.get(unit, unit), now, _OFFSETS[found.get("offset", "this")])
    if "day" in found:
        return [whole("day", span.start.replace(day=read_number(found["day"])))]
    return [span if "offset" in found else span._replace(cycle=_UNITS.get(unit, unit))]


def _two_days_off(found: dict[str, str], now: datetime) -> list[DateSpan]:
    return [whole("day", now, -2 if "back" in found else 2)]


def _last_night(_: dict[str, str], now: datetime) -> list[DateSpan]:
    midnight = whole("day", now).start
    return [DateSpan(midnight - timedelta(hours=6), midnight + timedelta(hours=6))]


def _read_weekday(found: dict[str, str], now: datetime) -> list[DateSpan]:
    """A day of the week or, where none is named, the weekend."""
    first, days = (_WEEKDAYS[found["weekday"][:3]], 1) if "weekday" in found else (5, 2)
    start = whole("week", now, _OFFSETS[found.get("offset", "this")]).start + timedelta(first)
    span = DateSpan(start, start + timedelta(days), "week")
    if "offset" in found:
        return [span._replace(cycle="")]
    return [moved(span, -1) if "past" in found and span.end > now else _begun(span, now)]


def _read_amount(found: dict[str, str]) -> tuple[str, int, int]:
    """The unit, and the least and most of it that are meant."""
    unit, count = _UNITS.get(found["unit"], found["unit"]), found.get("count", "1")
    if count in ("半", "half"):
        return {"year": ("month", 6, 6), "month": ("week", 2, 2), "hour": ("minute", 30, 30)}.get(unit, (unit, 0, 1))
    return unit, *(_VAGUE.get(count) or (read_number(count),) * 2)


def _ago(found: dict[str, str], now: datetime) -> list[DateSpan]:
    unit, least, most = _read_amount(found)
    first, last = _shift(now, unit, -most), _shift(now, unit, -least)
    if unit in ("minute", "hour"):
        return [DateSpan(first - timedelta(minutes=30), last + timedelta(minutes=30))]
    if unit in ("week", "month"):
        # Nobody who says "two weeks ago" means fourteen days exactly.
        slack = 3 if unit == "week" else 15
        return [DateSpan(whole("day", first, -slack).start, whole("day", last, slack).end)]
    return [DateSpan(whole(unit, first).start, whole(unit, last).end)]


def _past(found: dict[str, str], now: datetime) -> list[DateSpan]:
    unit, _, most = _read_amount(found)
    start = _shift(now, unit, -most)
    return [DateSpan(start if unit in ("minute", "hour") else whole("day", start).start, whole("day", now).end)]


# In a pattern, a space stands for white space and ~ for optional white space.
_AMBIGUOUS_MONTHS = ("march", "april", "may", "june", "august")  # also names or ordinary words
_SURE_MONTH = "|".join(month for month in MONTHS if month not in _AMBIGUOUS_MONTHS)
_MONTH_EXCEPT_MAY = "|".join(month for month in (*MONTHS, *MONTH_ABBREVIATIONS) if month != "may")
_MAY = r"(?-i:May|MAY)|may(?=~(?:$|[^\sa-z])| (?:and|or|to|at|in|on|of|about|when|with|last|this|i|we|did|what)\b)"
_MONTH = rf"(?P<month>{_MONTH_EXCEPT_MAY}|{_MAY})\b"
_NO_AMOUNT = (
    r"(?![\w%]|[.,:]\d|~(?:%|(?:ms|[kmg]b|px|usd|eur|rmb|dollars|euros|bytes|tokens|users|people|times|words|lines|rows"
    r"|requests|items|steps|miles|km|seconds|minutes|hours|days|weeks|months|years)\b|[元块个条次人]))"
)
_START = r"(?<![\w$€£¥#./-])(?<!version\s)(?<!release\s)(?<!版本)(?<!版本\s)"
_YEAR = rf"(?P<year>(?:19|20)\d\d){_NO_AMOUNT}"
_IN_YEAR = rf"\.?,?~(?:of |in )?(?:{_YEAR}|(?P<years_off>last|this|next) year\b)"
_OF_YEAR = f"(?:{_IN_YEAR})?"
_NO_ANCHOR = r"(?! (?:of|before|after)\b)"
_TH = "(?:st|nd|rd|th)?"
_DAYS = rf"(?P<day>\d\d?){_TH}(?:(?:~-~| (?:to|and|through) )(?P<last_day>\d\d?){_TH})?"
_WEEKDAY = rf"(?P<weekday>{'|'.join(WEEKDAYS)})\b"
_ON = rf"(?:(?:{'|'.join(WEEKDAYS)}),? (?:the )?)?"
_SEASON = r"(?P<season>spring|summer|autumn|fall|winter)\b(?! (?:boot|back)\b)"
_COUNT = rf"(?:a )?(?P<count>\d{{1,3}}|{'|'.join(_NUMBERS)}|couple|few|several|half)(?: of| an?)?"
_UNIT = r"(?P<unit>minute|hour|day|week|month|quarter|year)s?\b"
_LONG_UNIT = r"(?P<unit>week|month|quarter|year)\b"
_ZH = rf"(?:\d{{1,2}}|[{CHINESE_ONE_TO_TEN}]{{1,3}})"
_ZH_START = rf"(?<![\d.{CHINESE_ONE_TO_TEN}第])"
_ZH_YEAR = r"(?:(?P<year>\d{4}|\d\d|[〇零一二三四五六七八九]{4})~年|(?P<years_off>[今去前明])年)的?~"
_ZH_DAY = rf"~(?P<day>{_ZH})~(?:[日号]?[到至-](?P<last_day>{_ZH}))?[日号]"
_ZH_AMOUNT = (
    rf"(?P<count>\d{{1,3}}|两三|[{CHINESE_ONE_TO_TEN}两]{{1,3}}|几|半)"
    r"~个?多?(?P<unit>分钟|小时|天|周|星期|礼拜|月|年)"
)
_ZH_OFFSET = "(?<![马晚早线加以一])(?P<offset>上{1,3}|下{1,2}|这|本)一?个?"
_ZH_MONTHS = "(?:第?(?P<quarter>[1-4一二三四])季度|(?P<half>[上下])半年|(?P<season>[春夏秋冬])[天季])"
_ZH_WEEK = "(?:周|星期|礼拜)"
_ZH_WEEKDAY = "(?:(?P<weekday>[一二三四五六日天1-7])(?![起共直些下次个天气\\d])|末)"

# (pattern, reader, weak). Where matches overlap, the leftmost wins, then the longest, then the first listed.
_ENGLISH: list[tuple[str, _Reader, bool]] = [
    (rf"{_START}{_ON}{_DAYS}(?: of |~|-){_MONTH}(?:-(?=\d{{4}}))?{_OF_YEAR}", _calendar, False),
    (rf"\b{_ON}{_MONTH}\.? (?:the )?{_DAYS}{_NO_AMOUNT}{_OF_YEAR}", _calendar, False),
    (rf"\b{_MONTH}{_IN_YEAR}", _calendar, False),
    (rf"\b(?P<offset>last|this|next) (?:{_MONTH}|{_SEASON})", _calendar, False),
    (rf"\b(?P<month>{_SURE_MONTH})\b", _calendar, False),
    (rf"\b{_MONTH}(?!['’]s)", _calendar, True),
    (rf"\b{_SEASON}{_IN_YEAR}", _calendar, False),
    (rf"\b{_SEASON}", _calendar, True),
    (rf"\b(?P<quarter>first|second|third|fourth) quarter\b{_OF_YEAR}", _calendar, False),
    (rf"{_START}(?:{_ZH_YEAR})?q(?P<quarter>[1-4])\b(?![.-]\d)", _calendar, False),
    (rf"{_START}q(?P<quarter>[1-4])\b(?![.-]\d){_OF_YEAR}", _calendar, False),
    (rf"{_START}(?P<year>20\d\d)~-?q(?P<quarter>[1-4])\b", _calendar, False),
    (rf"{_START}{_YEAR}(?![-/]\d)", _calendar, True),
    (rf"{_START}(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?![\da-su-z]|[.-]\d)", _calendar, False),
    (rf"{_START}(?P<year>\d{{4}})[-/](?P<month>0\d|1[0-2])(?![\w/-]|\.\d)", _calendar, False),
    (rf"{_START}(?P<one>\d\d?)([-/.])(?P<two>\d\d?)\2(?P<year>\d{{4}}|(?<=/)\d\d)\b(?![./-]\d)", _either_order, False),
    (rf"(?<=\bon\s)(?P<one>\d\d?)/(?P<two>\d\d?){_NO_AMOUNT}(?!/| of\b)", _either_order, False),
    (r"\b(?P<offset>today|tonight|yesterday|tomorrow|this(?= (?:morning|afternoon|evening)))\b", _relative, False),
    (r"\bday (?:(?P<back>before yesterday)|after tomorrow)\b", _two_days_off, False),
    (r"\blast night\b", _last_night, False),
    (rf"\b(?P<offset>last|previous|this|next) {_LONG_UNIT}(?! of\b|(?<=week) in {_MONTH})", _relative, False),
    (rf"(?<=of\sthe\s){_LONG_UNIT}{_NO_ANCHOR}", _relative, True),
    (
        rf"\b(?:(?P<past>last|this past) |(?P<offset>this|next) )?{_WEEKDAY}"
        rf"(?! (?:before|after) (?:the )?(?:\d|{_MONTH}))",
        _read_weekday,
        False,
    ),
    (rf"\b{_WEEKDAY},? (?:of )?(?P<offset>last|this|next) week\b", _read_weekday, False),
    (rf"\b(?P<offset>last|this|next) week,? (?:on )?{_WEEKDAY}", _read_weekday, False),
    (rf"\b(?:(?P<past>last|past)|(?P<offset>this|next)|the) weekend\b{_NO_ANCHOR}", _read_weekday, False),
    (rf"{_START}{_COUNT} {_UNIT} (?:ago|back)\b", _ago, False),
    (rf"\b(?:past|last|previous) {_COUNT} {_UNIT}{_NO_ANCHOR}", _past, False),
    (rf"\b(?:past|the last) {_UNIT}(?<!minute){_NO_ANCHOR}", _past, False),
]
_CHINESE: list[tuple[str, _Reader, bool]] = [
    (rf"{_ZH_START}(?:{_ZH_YEAR})?(?P<month>{_ZH})~月份?(?:{_ZH_DAY})?", _calendar, False),
    (rf"{_ZH_START}(?:{_ZH_YEAR})?(?P<month>{_ZH})月(?P<day>\d\d?)(?![\d个次条人万元%.])", _calendar, False),
    (rf"(?:{_ZH_YEAR})?{_ZH_MONTHS}", _calendar, False),
    (rf"{_ZH_START}(?P<year>\d{{4}}|[〇零一二三四五六七八九]{{4}})~年", _calendar, False),
    (r"(?<![之以目提当如过说证然最])(?P<offset>大前|[前昨今明后去])(?P<unit>[天年]|(?<=[昨今])日)", _relative, False),
    (r"(?P<offset>今)[早晚]", _relative, False),
    (r"昨[晚夜]|昨天(?:晚上|夜里)", _last_night, False),
    (rf"{_ZH_OFFSET}(?P<unit>周|星期|礼拜|月|季度)(?![期围边])", _relative, False),
    (rf"{_ZH_OFFSET}(?P<unit>月)的?{_ZH_DAY}", _relative, False),
    (r"(?P<unit>[月年])(?=[初底末]|中(?!国))", _relative, False),
    (rf"(?:{_ZH_OFFSET}{_ZH_WEEK}?|(?<![每一两几\d])(?<!每个)){_ZH_WEEK}{_ZH_WEEKDAY}", _read_weekday, False),
    (rf"{_ZH_START}{_ZH_AMOUNT}多?[之以]?前(?![端台])", _ago, False),
    (rf"(?:最近|过去|近|这|(?<!提)前)的?这?~{_ZH_AMOUNT}(?<![\d三四五六七八九十]月)", _past, False),
]
# Most questions name no date, and never get past these cues.
_LANGUAGES = [
    (re.compile(cue), [(_compile_rule(pattern), reader, weak) for pattern, reader, weak in rules])
    for cue, rules in [
        (
            r"day|week|month|year|night|quarter|hour|minute|morning|afternoon|evening|spring|summer|autumn|fall|winter"
            rf"|tomorrow|q[1-4]|19\d\d|20\d\d|\d/\d|(?:{_MONTH_EXCEPT_MAY}|may)\b",
            _ENGLISH,
        ),
        ("[天日周月年季昨今]|星期|礼拜|小时|分钟", _CHINESE),
    ]
]


def _named_groups(match: re.Match[str]) -> dict[str, str]:
    return {name: value.lower() for name, value in match.groupdict().items() if value}


def plain_dates(text: str, now: datetime) -> list[DateMatch]:
    """The dates in a text, in order, without the words around them that narrow, open or join them."""
    lowered = text.lower()
    matches = [
        (match, reader, weak)
        for cue, rules in _LANGUAGES
        if cue.search(lowered)
        for pattern, reader, weak in rules
        for match in pattern.finditer(text)
    ]
    hits: list[DateMatch] = []
    for match, reader, weak in sorted(matches, key=lambda entry: (entry[0].start(), -entry[0].end())):
        if not hits or match.start() >= hits[-1].end:
            try:
                spans = [span for span in reader(_named_groups(match), now) if span.start.year >= 1800]
            except (ValueError, OverflowError):
                spans = []  # An impossible date still claims its words: "30 February" does not mean February.
            hits.append(DateMatch(*match.span(), spans, weak))
    return hits


class Period(NamedTuple):
    """Microseconds, half-open. "Before May" starts at BEGINNING; "since May" and "after May" end at END."""

    start: int
    end: int
    phrase: str


_THIRDS = _word_values("early/beginning/start/初/上 mid/middle/中 late/end/底/末/下")
_PLAIN = str.maketrans("０１２３４５６７８９／－–\u00a0\u3000週這個號兩禮後", "0123456789/--  周这个号两礼后")
_EARLIEST, _LATEST = -100 * 366 * DAY, 1100 * 366 * DAY  # wider than any event's time
_LOOK_BACK = 48
_PART_BEFORE = _compile_rule(
    r"\b(?:(?P<third>early|mid|late)(?:-| (?:in )?)|(?P<edge>beginning|start|middle|end) of (?:the )?"
    r"|(?P<nth>first|second|third|fourth|last|[1-4](?=st|nd|rd|th))\w{0,2} (?P<piece>week|weekend|half) (?:of|in) )$"
)
_PART_AFTER = _compile_rule(
    r"的?(?:(?P<thirds>[上中下]{1,2})旬|[月年]?(?P<third>[初底末]|中(?![午国文心]))"
    "|第(?P<nth>[一二三四1-4])周|(?P<end>最后一周))"
)
_BESIDE = _compile_rule(
    rf"\b(?:(?:{_COUNT}|the|last) )?(?:{_UNIT}|{_WEEKDAY}|weekend) (?P<side>before|after|of) (?:the )?$"
)
_OPEN_BEFORE = _compile_rule(r"\b(?P<side>since|before|prior to|after|until|till) (?:the )?$")
_OPEN_AFTER = _compile_rule("(?P<side>以来|至今|[之以][前后]|(?<=[日号底])[前后](?![端台后]))")
_LEAD = _compile_rule(r"\b(?:in|during|throughout|(?:in|during|over) the|month of) $")
_RANGE_BEFORE = _compile_rule(r"\b(?:(?P<between>between)|from) (?:the )?$")
_LIST_JOINT = _compile_rule(" (?:and|or) ")
_RANGE_JOINT = _compile_rule(r"~(?:(?P<and>and|和|与)|to|through|until|till|-|到|至|～|\x7e)~(?:the )?")


def _before(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    return pattern.search(text, max(0, position - _LOOK_BACK), position)


def _part(span: DateSpan, found: dict[str, str]) -> DateSpan:
    """The piece of a span that "early", "the second week of" or 下旬 names."""
    start, end, cycle = span
    days = (end - start).days
    if days < 7:
        return span
    if found.get("piece") == "half":
        middle = _shift(start, "month", 6) if days > 360 else start + timedelta(days // 2)
        return DateSpan(start, middle, cycle) if found["nth"] in ("first", "1") else DateSpan(middle, end, cycle)
    if "nth" in found or "end" in found:
        nth = found.get("nth", "last")
        first = end - timedelta(7) if nth == "last" else start + timedelta(7 * read_number(nth) - 7)
        if found.get("piece") == "weekend":
            first += timedelta((5 - first.weekday()) % 7)
        return DateSpan(first, first + timedelta(2 if found.get("piece") == "weekend" else 7), cycle)
    thirds = [_THIRDS[word] for word in found.get("thirds") or found.values()]
    unit, step = ("month", round(days / 91)) if days > 80 else ("day", 10 if days > 7 else 2)
    cuts = [start, _shift(start, unit, step), _shift(start, unit, 2 * step), end]
    return DateSpan(cuts[min(thirds)], cuts[max(thirds) + 1], cycle)


def _narrowed(hit: DateMatch, text: str, now: datetime) -> DateMatch:
    match = _before(_PART_BEFORE, text, hit.start) or _PART_AFTER.match(text, hit.end)
    if not match:
        return hit
    spans = [_begun(_part(span, _named_groups(match)), now) for span in hit.spans]
    return DateMatch(min(hit.start, match.start()), max(hit.end, match.end()), spans, False)


def _range(first: DateSpan, last: DateSpan) -> DateSpan:
    """From the start of one span to the end of the other. One that names no year takes the other's."""
    years = last.start.year - first.start.year
    if last.cycle:
        last = moved(last, -years if last.cycle == "year" else 0)
        last = moved(last, 1) if last.end <= first.start else last
    elif first.cycle:
        first = _begun(moved(first, years if first.cycle == "year" else 0), last.start)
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
    """The span that "the week before", "the Friday after" or "the week of" names."""
    side = found["side"]
    if "unit" not in found:
        anchor = {"before": span.start, "after": span.end + timedelta(6), "of": span.end}[side]
        return _read_weekday(found, anchor - timedelta.resolution)[0]
    unit, _, count = _read_amount(found)
    if side == "of":
        return whole(unit, span.start) if unit == "week" and (span.end - span.start).days == 1 else span
    if side == "before":
        return DateSpan(_shift(span.start, unit, -count), span.start)
    return DateSpan(span.end, _shift(span.end, unit, count))


def _opened(span: DateSpan, side: str) -> DateSpan:
    if side in ("since", "以来", "至今"):
        return DateSpan(span.start, span.end.max)
    if side == "after" or side.endswith("后"):
        return DateSpan(span.end, span.end.max)
    return DateSpan(span.start.min, span.end if side in ("until", "till") else span.start)


def _placed(hit: DateMatch, text: str) -> DateMatch:
    if match := _before(_BESIDE, text, hit.start):
        hit = DateMatch(match.start(), hit.end, [_beside(span, _named_groups(match)) for span in hit.spans], False)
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
