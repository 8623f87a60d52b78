"""Finds plain dates, such as 9 July and 上周五, and works out the calendar days that they span."""

import re
from calendar import isleap, monthrange
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


class DateSpan(NamedTuple):
    start: datetime
    end: datetime
    cycle: str = ""  # the unit after which it comes round again, where the text does not say which one is meant


_Reader = Callable[[dict[str, str], datetime], list[DateSpan]]


def shift(moment: datetime, unit: str, count: int) -> datetime:
    if unit not in _MONTHS_IN:
        return moment + timedelta(**{f"{unit}s": count})
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS_IN[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def moved(span: DateSpan, cycles: int) -> DateSpan:
    return DateSpan(shift(span.start, span.cycle, cycles), shift(span.end, span.cycle, cycles), span.cycle)


def begun(span: DateSpan, now: datetime) -> DateSpan:
    return moved(span, -1) if span.cycle and span.start > now else span


def whole(unit: str, moment: datetime, offset: int = 0) -> DateSpan:
    """The calendar day, week, month, quarter or year that lies `offset` from the one around `moment`."""
    start = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if unit == "week":
        start -= timedelta(start.weekday())
    elif unit in _MONTHS_IN:
        start = start.replace(month=start.month - (start.month - 1) % _MONTHS_IN[unit], day=1)
    return DateSpan(shift(start, unit, offset), shift(start, unit, offset + 1))


class DateMatch(NamedTuple):
    start: int
    end: int
    spans: list[DateSpan]
    weak: bool  # no date without a word such as "in" before it: April is also a name, and 2022 a number


def word_values(rows: str, first: int = 0) -> dict[str, int]:
    return {word: value for value, row in enumerate(rows.split(), first) for word in row.split("/")}


def compile_rule(pattern: str) -> re.Pattern[str]:
    # ASCII, so that \b holds between a Chinese character and a Latin one. Every repeat is bounded, for linear time.
    return re.compile(pattern.replace(" ", r"(?:\s{1,3})").replace("~", r"\s{0,3}"), re.IGNORECASE | re.ASCII)


_MONTHS = word_values("jan feb mar apr may jun jul aug sep oct nov dec", 1)
_WEEKDAYS = word_values("mon/一/1 tue/二/2 wed/三/3 thu/四/4 fri/五/5 sat/六/6 sun/日/天/7")
_SEASONS = word_values("spring/春 summer/夏 autumn/fall/秋 winter/冬", 1)
_NUMBERS = word_values(
    "a/an/one/first two/second three/third four/fourth five six seven eight nine ten eleven twelve", 1
)
_VAGUE = {"couple": (2, 3), "few": (2, 5), "several": (3, 7), "几": (2, 5), "两三": (2, 3)}
_OFFSETS = word_values(
    "大前/上上上 前/上上 last/previous/yesterday/昨/去/上 this/today/tonight/今/本/这 next/tomorrow/明/下 后/下下", -3
)
_UNITS = {"分钟": "minute", "小时": "hour", "天": "day", "日": "day", "月": "month", "季度": "quarter", "年": "year"}
_UNITS |= dict.fromkeys(("周", "星期", "礼拜"), "week")
_DIGITS = str.maketrans("〇零一二两三四五六七八九", "001223456789")


def read_number(word: str) -> int:
    if word in _NUMBERS:
        return _NUMBERS[word]
    tens, ten, ones = word.translate(_DIGITS).partition("十")
    return int(tens or 1) * 10 + int(ones or 0) if ten else int(tens)


def _calendar(found: dict[str, str], now: datetime) -> list[DateSpan]:
    """A year, or a half, season, quarter, month, day or run of days in one."""
    month, months = 1, 12
    if "month" in found:
        month, months = _MONTHS.get(found["month"][:3]) or read_number(found["month"]), 1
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
        return DateSpan(start, shift(start, "month", months))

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


def read_weekday(found: dict[str, str], now: datetime) -> list[DateSpan]:
    """A day of the week or, where none is named, the weekend."""
    first, days = (_WEEKDAYS[found["weekday"][:3]], 1) if "weekday" in found else (5, 2)
    start = whole("week", now, _OFFSETS[found.get("offset", "this")]).start + timedelta(first)
    span = DateSpan(start, start + timedelta(days), "week")
    if "offset" in found:
        return [span._replace(cycle="")]
    return [moved(span, -1) if "past" in found and span.end > now else begun(span, now)]


def read_amount(found: dict[str, str]) -> tuple[str, int, int]:
    """The unit, and the least and most of it that are meant."""
    unit, count = _UNITS.get(found["unit"], found["unit"]), found.get("count", "1")
    if count in ("半", "half"):
        return {"year": ("month", 6, 6), "month": ("week", 2, 2), "hour": ("minute", 30, 30)}.get(unit, (unit, 0, 1))
    return unit, *(_VAGUE.get(count) or (read_number(count),) * 2)


def _ago(found: dict[str, str], now: datetime) -> list[DateSpan]:
    unit, least, most = read_amount(found)
    first, last = shift(now, unit, -most), shift(now, unit, -least)
    if unit in ("minute", "hour"):
        return [DateSpan(first - timedelta(minutes=30), last + timedelta(minutes=30))]
    if unit in ("week", "month"):
        # Nobody who says "two weeks ago" means fourteen days exactly.
        slack = 3 if unit == "week" else 15
        return [DateSpan(whole("day", first, -slack).start, whole("day", last, slack).end)]
    return [DateSpan(whole(unit, first).start, whole(unit, last).end)]


def _past(found: dict[str, str], now: datetime) -> list[DateSpan]:
    unit, _, most = read_amount(found)
    start = shift(now, unit, -most)
    return [DateSpan(start if unit in ("minute", "hour") else whole("day", start).start, whole("day", now).end)]


# In a pattern, a space stands for white space and ~ for optional white space.
_SURE_MONTH = "january|february|july|september|october|november|december"
_MAY = r"(?-i:May|MAY)|may(?=~(?:$|[^\sa-z])| (?:and|or|to|at|in|on|of|about|when|with|last|this|i|we|did|what)\b)"
_MONTH = rf"(?P<month>{_SURE_MONTH}|march|april|june|august|{_MAY}|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec)\b"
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
WEEKDAY = r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
_ON = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day,? (?:the )?)?"
_SEASON = r"(?P<season>spring|summer|autumn|fall|winter)\b(?! (?:boot|back)\b)"
COUNT = rf"(?:a )?(?P<count>\d{{1,3}}|{'|'.join(_NUMBERS)}|couple|few|several|half)(?: of| an?)?"
UNIT = r"(?P<unit>minute|hour|day|week|month|quarter|year)s?\b"
_LONG_UNIT = r"(?P<unit>week|month|quarter|year)\b"
_ZH = r"(?:\d{1,2}|[一二三四五六七八九十]{1,3})"
_ZH_START = r"(?<![\d.一二三四五六七八九十第])"
_ZH_YEAR = r"(?:(?P<year>\d{4}|\d\d|[〇零一二三四五六七八九]{4})~年|(?P<years_off>[今去前明])年)的?~"
_ZH_DAY = rf"~(?P<day>{_ZH})~(?:[日号]?[到至-](?P<last_day>{_ZH}))?[日号]"
_ZH_AMOUNT = (
    r"(?P<count>\d{1,3}|两三|[一二两三四五六七八九十]{1,3}|几|半)~个?多?(?P<unit>分钟|小时|天|周|星期|礼拜|月|年)"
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
        rf"\b(?:(?P<past>last|this past) |(?P<offset>this|next) )?{WEEKDAY}"
        rf"(?! (?:before|after) (?:the )?(?:\d|{_MONTH}))",
        read_weekday,
        False,
    ),
    (rf"\b{WEEKDAY},? (?:of )?(?P<offset>last|this|next) week\b", read_weekday, False),
    (rf"\b(?P<offset>last|this|next) week,? (?:on )?{WEEKDAY}", read_weekday, False),
    (rf"\b(?:(?P<past>last|past)|(?P<offset>this|next)|the) weekend\b{_NO_ANCHOR}", read_weekday, False),
    (rf"{_START}{COUNT} {UNIT} (?:ago|back)\b", _ago, False),
    (rf"\b(?:past|last|previous) {COUNT} {UNIT}{_NO_ANCHOR}", _past, False),
    (rf"\b(?:past|the last) {UNIT}(?<!minute){_NO_ANCHOR}", _past, False),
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
    (rf"(?:{_ZH_OFFSET}{_ZH_WEEK}?|(?<![每一两几\d])(?<!每个)){_ZH_WEEK}{_ZH_WEEKDAY}", read_weekday, False),
    (rf"{_ZH_START}{_ZH_AMOUNT}多?[之以]?前(?![端台])", _ago, False),
    (rf"(?:最近|过去|近|这|(?<!提)前)的?这?~{_ZH_AMOUNT}(?<![\d三四五六七八九十]月)", _past, False),
]
# Most questions name no date, and never get past these cues.
_LANGUAGES = [
    (re.compile(cue), [(compile_rule(pattern), reader, weak) for pattern, reader, weak in rules])
    for cue, rules in [
        (
            r"day|week|month|year|night|quarter|hour|minute|morning|afternoon|evening|spring|summer|autumn|fall|winter"
            rf"|q[1-4]|19\d\d|20\d\d|\d/\d|(?:{_SURE_MONTH}|march|april|june|august|sept|{'|'.join(_MONTHS)})\b",
            _ENGLISH,
        ),
        ("[天日周月年季昨今]|星期|礼拜|小时|分钟", _CHINESE),
    ]
]


def named_groups(match: re.Match[str]) -> dict[str, str]:
    return {name: value.lower() for name, value in match.groupdict().items() if value}


def plain_dates(text: str, now: datetime) -> list[DateMatch]:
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
                spans = [span for span in reader(named_groups(match), now) if span.start.year >= 1800]
            except (ValueError, OverflowError):
                spans = []  # An impossible date still claims its words: "30 February" does not mean February.
            hits.append(DateMatch(*match.span(), spans, weak))
    return hits
