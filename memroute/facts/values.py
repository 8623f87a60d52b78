"""Reads a whole phrase as an amount, date, time, version or code, in a form that can be compared."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from memroute.text import lexicon
from memroute.text.dates import plain_dates, read_number

Kind = Literal["amount", "date", "person", "version", "place", "name", "text"]


class Value(NamedTuple):
    """A value in comparable form."""

    kind: Kind
    normal: str  # any detail that people often leave out, such as the year, follows a space
    unit: str  # for an amount, what it measures or counts, which may be unknown; otherwise the type of the value


_POWERS = dict(reversed(list(lexicon.CHINESE_POWERS.items())[1:]))  # from the largest, and without ten
_SCALES = _POWERS | {"k": 1000, "grand": 1000, "thousand": 1000, "w": 10**4, "bn": 10**9, "billion": 10**9}
_SCALES |= dict.fromkeys(("m", "mil", "million", "百万"), 10**6) | {"千万": 10**7}
# A base unit, how many of it the words mean, and the words.
_UNITS = {
    word: (unit, float(size))
    for unit, size, *words in map(
        str.split,
        """
        $ 1 $ usd dollar dollars bucks 美元 美金
        € 1 € eur euro euros 欧元 欧
        £ 1 £ gbp quid
        £ 0.01 p pence
        ¥ 1 ¥ rmb cny yuan 元 块钱 块
        % 1 % percent 个点
        $ 0.01 cents
        mph 1 mph
        times 1 x 倍
        seconds 1 s sec secs second seconds 秒
        seconds 60 min mins minute minutes 分钟
        seconds 3600 h hr hrs hour hours 小时 个小时
        seconds 86400 day days 天
        seconds 604800 week weeks 周
        seconds 2592000 month months 个月
        seconds 31104000 year years 年
        bytes 1 mb
        bytes 1024 gb
        bytes 1048576 tb
        grams 0.001 mg 毫克
        grams 1 g grams 克
        grams 500 斤
        grams 1000 kg 公斤
        grams 1000000 tons tonnes 吨
        litres 0.001 ml 毫升
        litres 1 l litres liters 升
        metres 1 米
        metres 1000 km 公里
        metres 1609 mile miles
        people 1 people guests attendees 人 个人 位 名
        degrees 1 ° °c °f degrees 度
        """.strip().splitlines(),
    )
    for word in words
}
TOKEN = re.compile(r"(?=.*\d)[!-~]{4,64}")  # a password or a door code
MONEY = frozenset("$€£¥")
_NUMERAL = f"[{''.join((*lexicon.CHINESE_DIGITS, *lexicon.CHINESE_POWERS))}]"
_SMALL = rf"(?:\d\d?|[{lexicon.CHINESE_ONE_TO_TEN}两]{{1,3}})"
_AMOUNT = re.compile(
    rf"(?:(?:每|一(?=[天晚次节斤年人]|个月|小时))个?(?P<each>[一-鿿]{{1,2}}?))?(?P<currency>[$€£¥])? ?"
    rf"(?P<number>\d{{1,3}}(?:,\d{{3}}){{1,4}}(?:\.\d\d?)?|\d{{1,9}}(?:\.\d{{1,4}})?|{_NUMERAL}{{1,9}})"
    r"(?: ?(?P<scale>[百千]万|[百千万亿]|(?:k|w|m|bn|mil|grand|thousand|million|billion)\b)(?P<tenths>\d)?)?"
    rf"(?: ?(?P<unit>{'|'.join(sorted(_UNITS, key=len, reverse=True)).replace('$', '[$]')}"
    r"|个?单位|[个件台套张份箱桌间辆条次单瓶折本码页片班]|(?<= )[a-z]{3,14}s))?"
    r"(?P<dimes>(?<=[块米])\d)?(?:(?: ?/ ?| per | an? |[一每]个?(?=[一-鿿]))(?P<per>[a-z]{1,10}|[一-鿿]{1,2}))?",
    re.ASCII,
)
_CLOCK = re.compile(
    r"(?P<hour>[01]?\d|2[0-3])(?:(?::|\.(?=\d\d ?[ap]m))(?P<minute>[0-5]\d)|(?= ?[ap]m)) ?(?P<half>[ap]m)?"
)
_CHINESE_CLOCK = re.compile(
    rf"(?P<half>[上下中]午|[早晚]上?)?(?P<hour>{_SMALL})(?:点|:(?=\d\d))(?P<minute>半|\d\d|[二三四五]?十五?)?[分钟整]?"
)
_VERSION = re.compile(r"(?:v|version |rev )(\d{1,4}(?:\.\d{1,4}){0,3})|(\d{1,2}\.\d{1,3}\.\d{1,3})")
_CODE = re.compile(
    r"[\w.+-]{1,40}@[\w-]{1,40}\.[\w.]{1,20}\w|\+?(?:\(?\d{2,5}\)?[ -]){1,3}\d{4,8}|0\d{6,11}|\+?\d{11,13}"
)
_DAY_OF_MONTH = re.compile(rf"(?:the )?(\d\d?)(?:st|nd|rd|th)|(?:每个?月)?({_SMALL})[号日]")
_WEEKDAY = re.compile(r"(?:(?:every|next|this) )?[a-z]{3,6}(?<!yester)day|[每下本这]?个?(?:周|星期|礼拜)[^末]")
_RELATIVE = re.compile(r"day|night|week|month|year|quarter|ago|last|this|[今明昨前后去本这上下周几近]|星期")
_MONTH = f"(?:{'|'.join((*lexicon.MONTHS, *reversed(lexicon.MONTH_ABBREVIATIONS)))})"
# Finds what may be a value anywhere in a clause. `parse_value` has the last word.
VALUE_IN_TEXT = re.compile(
    rf"(?<![a-z\d/+])(?:{_MONTH} \d\d?(?:st|nd|rd|th)?(?:, 20\d\d)?"
    rf"|\d\d?(?:st|nd|rd|th)?(?: of)? {_MONTH}|\d\d?(?:st|nd|rd|th)"
    rf"|(?:{'|'.join(lexicon.WEEKDAYS)})s?|noon|{_VERSION.pattern}|{_CODE.pattern}|\d\d?(?:[:.]\d\d)? ?[ap]m"
    rf"|(?:{_SMALL}月|每个?月)?{_SMALL}[号日](?![线楼馆厅机棚店])|[每下本这]?个?(?:周|星期|礼拜)[一二三四五六日天]"
    rf"|{_CHINESE_CLOCK.pattern}"
    rf"|(?={_NUMERAL}+[块元万天]|两|[每一]..?\d|[$€£¥\d]){_AMOUNT.pattern})(?![a-z\d])",
    re.ASCII | re.IGNORECASE,
)
_ANY_YEAR = datetime(2040, 12, 31)  # noqa: DTZ001 - only the month and the day are kept
_LONGEST = 80


@lru_cache(maxsize=4096)
def parse_value(phrase: str) -> Value | None:
    """None unless all of the phrase is one value. Chinese must be in simplified characters."""
    text = phrase.lower().strip().replace("noon", "12pm")
    if not text or len(text) > _LONGEST or text == "一点":  # which mostly means "a little"
        return None
    if match := _VERSION.fullmatch(text):
        return Value("version", match[1] or match[2], "version")
    if match := _CLOCK.fullmatch(text) or _CHINESE_CLOCK.fullmatch(text):
        return _clock(match)
    if date := _date(text):
        return Value("date", date, "date")
    if _CODE.fullmatch(text):
        return Value("name", re.sub(r"[ ()-]", "", text), "code")
    return _amount(match) if (match := _AMOUNT.fullmatch(text)) else None


def is_hour(text: str) -> bool:
    """Whether it is a bare figure that could be a time of day, as in "moved to 10"."""
    return text.isascii() and text.isdigit() and len(text) < 3 and 1 <= int(text) <= 12


def _number(text: str) -> float:
    if text[0].isdigit():
        return float(text.replace(",", ""))
    for character, power in _POWERS.items():
        high, found, low = text.partition(character)
        if found:
            rest = _number(low) * (power / 10 if len(low) == 1 and low != "十" else 1) if low else 0  # 两万五 is 25,000
            return (_number(high) if high else 1) * power + rest
    return read_number(text)


def _amount(match: re.Match[str]) -> Value | None:
    number, word = match["number"], match["currency"] or match["unit"] or ""
    unit, size = _UNITS.get(word) or (lexicon.stem(word) if word else "", 1)
    scale, per = _SCALES.get(match["scale"], 1), match["per"] or match["each"]
    if "." in number and not unit and scale == 1:
        return Value("amount", number.replace(",", ""), "")  # it may be a version, and 1.10 is not 1.1
    try:
        amount = (_number(number) + int(match["tenths"] or match["dimes"] or 0) / 10) * scale * size
    except ValueError:  # numerals that make no number, such as 十十
        return None
    return Value("amount", f"{amount:.12g}", f"{unit}/{lexicon.stem(per)[:2]}" if per else unit)


def _clock(match: re.Match[str]) -> Value | None:
    """On a twelve-hour dial, since "3:00", "3pm" and "15:00" are written for one time."""
    try:
        hour, minute = (
            read_number(match["hour"]),
            30 if match["minute"] == "半" else read_number(match["minute"] or "0"),
        )
    except ValueError:
        return None
    half = " pm" if hour > 12 or (match["half"] or " ")[0] in "p下晚" else " am" if match["half"] and hour < 12 else ""
    return Value("date", f"{hour % 12}:{minute:02}{half}", "clock") if hour < 25 and minute < 60 else None


def _date(text: str) -> str | None:
    """As "5/9", "5/" for May, "/9" for the 9th or "day5" for Friday. "Tomorrow" would soon mislead, so it is none."""
    if match := _DAY_OF_MONTH.fullmatch(text):
        day = _amount(found) if (found := _AMOUNT.fullmatch(match[1] or match[2])) else None
        return f"/{day.normal}" if day and 1 <= float(day.normal) <= 31 else None
    if not text.isascii() or text.endswith("days"):
        text = text.removeprefix("每").removesuffix("s")
    text = text.removeprefix("every ")
    hits = plain_dates(text, _ANY_YEAR)
    if len(hits) != 1 or (hits[0].start, hits[0].end) != (0, len(text)) or len(hits[0].spans) != 1 or text.isdigit():
        return None
    start, end, _ = hits[0].spans[0]
    days, year = (end - start).days, f" {start.year}" * (str(start.year) in text)
    if _WEEKDAY.fullmatch(text) and text != "today":
        return f"day{start.isoweekday()}"
    if days == 1 and re.search(r"\d|月.+[号日]", text) and not re.search("ago|[前后]|[上下这本]个?月", text):
        return f"{start.month}/{start.day}{year}"
    if _RELATIVE.search(text) or days < 28:
        return None
    return f"{start.month}/{year}" if days <= 31 else text.replace(" ", "")
