"""Amounts, dates, times, versions and codes in a clause, each in a form that can be compared."""

import re
from collections.abc import Callable
from typing import NamedTuple

from memroute.facts.claims.model import Kind
from memroute.text import lexicon


class Value(NamedTuple):
    start: int
    end: int
    kind: Kind
    family: str
    normal: str
    unit: str = ""
    lead: int = 0  # the length of the linking words before it that belong to neither subject nor value


def _table(rows: str) -> dict[str, int]:
    return {word: value for value, row in enumerate(rows.split(), 1) for word in row.split("/")}


_DIGITS = _table("一 二/两 三 四 五 六 七 八 九") | {"零": 0}
_POWERS = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
_SCALES = _POWERS | {"k": 1000, "grand": 1000, "thousand": 1000, "w": 10**4, "bn": 10**9, "billion": 10**9}
_SCALES |= dict.fromkeys(("m", "mil", "million", "百万"), 10**6) | {"千万": 10**7, "hundred": 100}
_SPELLED = _table("one two three four five six seven eight nine ten eleven twelve")
_SPELLED |= {"fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_MONTHS = _table("jan feb mar apr may jun jul aug sep oct nov dec")
_WEEKDAYS = _table("mon/一 tue/二 wed/三 thu/四 fri/五 sat/六 sun/日/天")
# A unit, how many of the base unit it holds, and the ways to write it.
_UNITS = {
    word: (unit, float(size))
    for unit, size, *words in map(
        str.split,
        """
        $ 1 $ usd dollar dollars bucks 美元 美金 刀
        € 1 € eur euro euros 欧元 欧
        £ 1 £ gbp quid pounds 英镑
        ¥ 1 ¥ rmb cny yuan 元 块钱 块
        £ 0.01 p pence
        $ 0.01 ¢ cents
        ¥ 0.1 毛 角
        % 1 % percent pct 个点 个百分点
        seconds 1 s sec secs second seconds 秒
        seconds 60 min mins minute minutes 分钟
        seconds 3600 h hr hrs hour hours 小时 个小时
        seconds 86400 day days 天 个工作日
        seconds 604800 wk wks week weeks 周 个星期
        seconds 2592000 mo month months 个月
        seconds 31104000 yr yrs year years 年
        bytes 1 mb 兆
        bytes 1024 gb gig gigs
        bytes 1048576 tb
        grams 0.000001 mcg 微克
        grams 0.001 mg 毫克
        grams 1 g gram grams 克
        grams 500 斤
        grams 1000 kg kilo kilos 公斤 千克
        grams 1000000 ton tons tonne tonnes 吨
        litres 0.001 ml 毫升
        litres 1 l litre litres liter liters 升
        people 1 people ppl pax guests heads attendees 人 个人 位 名
        degrees 1 ° °c °f degrees 度
        """.strip().splitlines(),
    )
    for word in words
}
_ZH = "[零一二两三四五六七八九十百千万亿]"
_SMALL = r"(?:\d{1,2}|[一二两三四五六七八九十]{1,3})"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b"
)
_WEEKDAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|mon|tues?|weds?|thu(?:rs?)?|fri|(?<=to )sat|(?<=on )sat)\b"
_ON = rf"(?:{_WEEKDAY},? (?:the )?)?"
_TH = "(?:st|nd|rd|th)"
_MEASURES = "|".join(sorted((unit for unit in _UNITS if not unit.isascii()), key=len, reverse=True))
_COUNTERS = "个件台套张份箱桌间辆条次单瓶包袋盒片粒页节课期场轮批组队米层楼折倍岁床只头亩车柜班篇集首字针支杯晚站"
_NUMBER = r"\d{1,3}(?:,\d{3}){1,4}(?:\.\d\d?)?|\d{1,12}(?:\.\d{1,4})?"

_Found = dict[str, str]
_Reading = tuple[Kind, str, str, str]  # kind, family, normal, unit


def _number(text: str) -> float:
    if text[0].isdigit():
        return float(text.replace(",", ""))
    if text in _SPELLED:
        return _SPELLED[text]
    total = section = digit = 0
    power = 1
    for character in text:
        if character in _DIGITS:
            digit = _DIGITS[character]
            power = power if digit else 1
        elif (power := _POWERS[character]) < 10**4:
            section, digit = section + (digit or 1) * power, 0
        else:
            total, section, digit = total + ((section + digit) or 1) * power, 0, 0
    return total + section + digit * max(1, power // 10)  # 两万五 is 25,000


def _date(found: _Found) -> _Reading:
    """Months and days only: a part that is not given is left empty."""
    month = found.get("month", "")
    month = month and str(_MONTHS.get(month[:3]) or int(_number(month)))
    return "date", "day", f"{month}/{int(_number(found['day'])) if 'day' in found else found.get('part', '')}", ""


def _weekday(found: _Found) -> _Reading:
    return "date", "day", f"day{_WEEKDAYS[found['day'][:3]]}", ""


def _clock(found: _Found) -> _Reading:
    """On a twelve-hour dial, since "3", "3pm" and "15:00" are written for one time."""
    minute = found.get("minute", "0")
    minutes = {"半": 30, "一刻": 15}.get(minute) or int(_number(minute))
    return "date", "clock", f"{int(_number(found.get('hour', '12'))) % 12}:{minutes:02}", ""


def _version(found: _Found) -> _Reading:
    number = found["number"]
    return "version", "number", number if number.isascii() else str(int(_number(number))), "version"


def _code(found: _Found) -> _Reading:
    return "name", "number", re.sub(r"[ ()-]", "", found["code"]), "code"


def _amount(found: _Found) -> _Reading:
    number, word = found["number"], found.get("currency") or found.get("unit", "")
    scale = _SCALES.get(found.get("scale", ""), 1)
    unit, size = _UNITS.get(word) or (
        "" if word.isascii() and word in lexicon.FUNCTION_WORDS else lexicon.stem(word),
        1,
    )
    if "." in number and not unit and scale == 1:
        return "amount", "number", number.replace(",", ""), ""  # it may be a version, and 1.10 is not 1.1
    amount = (_number(number) + int(found.get("tenths", 0)) / 10) * scale * size
    return "amount", "number", f"{amount:.12g}", unit


# Where two match at one place, the first listed wins. They read lower-case text.
_RULES: list[tuple[str, Callable[[_Found], _Reading]]] = [
    (r"(?P<code>[\w.+-]{1,40}@[\w-]{1,40}\.[\w.]{1,20}\w)", _code),
    (r"(?:19|20)\d\d[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)\b", _date),
    (r"(?P<code>\+?\(?\d{3,5}\)?[ -]\d{3,4}[ -]\d{3,4}|0\d{4} \d{6}|\d{3,4}-\d{4,8}|0\d{3,11}|\d{11})\b", _code),
    (rf"{_ON}(?P<month>{_MONTH})\.? (?:the )?(?P<day>\d\d?){_TH}?\b(?!:)(?:,? 20\d\d)?", _date),
    (rf"{_ON}(?P<day>\d\d?){_TH}? (?:of )?(?P<month>{_MONTH})(?: 20\d\d)?", _date),
    (
        rf"{_ON}(?<=the )(?P<day>\d\d?){_TH}\b(?! (?:floor|time|grade|edition))|(?P<code>\d\d?){_TH}(?= floor)",
        lambda found: _code(found) if "code" in found else _date(found),
    ),
    (
        rf"(?:\d{{4}}年)?(?P<month>{_SMALL}) ?月份? ?"
        rf"(?:(?P<day>{_SMALL})(?: ?[日号]|(?![\d万千块元个%]))|(?P<part>[初中底末]))?",
        _date,
    ),
    (r"(?P<month>1[0-2]|0?[1-9])/(?P<day>[12]\d|3[01]|0?[1-9])\b(?:/\d{2,4})?", _date),
    (rf"(?!may\b(?<!in may)(?<!to may)|mar\b)(?P<month>{_MONTH})", _date),
    (rf"(?P<day>{_WEEKDAY})", _weekday),
    (r"(?:[每下本这]个?)?(?:周|星期|礼拜)(?P<day>[一二三四五六日天])(?![次起])", _weekday),
    (r"(?P<hour>[01]?\d|2[0-3])(?::|\.(?=\d\d ?[ap]m))(?P<minute>[0-5]\d)(?!\d) ?(?:[ap]m\b)?", _clock),
    (r"(?P<hour>\d\d?) ?(?:[ap]m|o'?clock)\b|noon\b|midnight\b", _clock),
    (
        rf"(?:[上下中]午|[早晚]上?|凌晨)?(?!一点(?![半钟]))(?P<hour>{_SMALL}) ?点"
        rf"(?P<minute>半|一刻|\d\d|[二三四五]?十五?)?[分钟]?",
        _clock,
    ),
    (r"(?:v|version |rev\.? ?|revision |draft )(?P<number>\d{1,4}(?:\.\d{1,4}){0,3}|(?<= )[a-h])\b", _version),
    (r"(?P<number>\d{1,4}(?:\.\d{1,4}){2,3})\b", _version),
    (rf"第(?P<number>{_SMALL})[版稿]", _version),
    (
        rf"(?P<code>\d{{1,4}}|[a-z]|{_ZH}{{1,3}}) ?"
        rf"(?:号(?:楼|线|门|厅|馆|库|仓|床|机|柜|窗口|车|桌|会议室|教室|房|棚|店|位|场)|[栋区座室厅馆])",
        _code,
    ),
    (r"(?P<code>\d{3,6}|[4-9]\d)号", _code),
    (r"第?(?P<code>[一二三四1-4]季度|[上下]半年|[一二三四五六1-6]年级)", _code),
    (r"(?P<number>\d{1,4})(?P<unit>[块毛])(?P<tenths>\d)(?!\d)", _amount),
    (rf"(?P<day>{_SMALL})[号日]", _date),
    (
        rf"(?:(?P<currency>[$€£¥]) ?)?(?P<number>{_NUMBER})(?![\d]|-\d+[a-z]|[a-fijlnoqrt-vyz]\b)"
        r"(?: ?(?P<scale>[百千]万|[百千万亿]|(?:k|w|m|bn|mil|grand|thousand|million|billion)\b)(?P<tenths>\d(?!\d))?)?"
        rf"(?:[ -]?多?(?P<unit>%|{_MEASURES}|[{_COUNTERS}]|[a-z]{{1,14}}\b(?!')))?",
        _amount,
    ),
    (r"(?P<code>(?=[a-z-]{0,16}\d)[a-z\d]{1,20}(?:-[a-z\d]{1,12}){0,3})\b", _code),
    (
        rf"(?P<number>{'|'.join(_SPELLED)})(?<!one)(?: (?P<scale>hundred|thousand|million|grand))?[ -]"
        rf"(?P<unit>[a-z]{{2,14}})\b",
        _amount,
    ),
    (
        rf"(?<![第周每这那几])(?<!星期)(?!一[{_COUNTERS}块位人天度]|[万千百])(?P<number>{_ZH}{{1,9}})"
        rf"(?:(?P<unit>{_MEASURES}|[{_COUNTERS}])|(?<=[百千万亿])|(?<=[百千万].))",
        _amount,
    ),
]
_COMPILED = [(re.compile(pattern, re.ASCII), reader) for pattern, reader in _RULES]
_START = re.compile(
    rf"(?<![\w.#/@])(?:[$€£¥+(]?\d|[a-z][a-z.+-]{{0,30}}[\d@]|{_MONTH}|{_WEEKDAY}|[a-z][栋区座厅馆]"
    rf"|(?:noon|midnight|version|rev|revision|draft|{'|'.join(_SPELLED)})\b)"
    rf"|[$€£¥]|(?:(?<!{_ZH})|(?<=统一))(?!(?<=[统唯同])一){_ZH}|[每下本这]个?(?=周|星期|礼拜)|周|星期|礼拜"
    rf"|[上下中]午|[早晚]上?|凌晨|第",
    re.ASCII,
)
_PLAIN_UNITS = frozenset(unit for unit, _ in _UNITS.values()) | {"", "code", "version"}


def is_counted_thing(unit: str) -> bool:
    """True of the "chair" of "40 chairs", which says what is counted, and false of a measure."""
    return unit not in _PLAIN_UNITS


def find_values(clause: str) -> list[Value]:
    lower = clause.lower()
    if len(lower) != len(clause):  # İ grows, which would shift every place after it
        lower = clause.replace("İ", "I").lower()
    values: list[Value] = []
    place = 0
    while start := _START.search(lower, place):
        place = start.end()
        for pattern, reader in _COMPILED:
            if match := pattern.match(lower, start.start()):
                found = {name: text for name, text in match.groupdict().items() if text}
                kind, family, normal, unit = reader(found)
                word = found.get("unit", "")
                # The word after a number is part of it only as a measure.
                apart = word.isascii() and word not in _UNITS and word and not lower[match.start("unit") - 1].isdigit()
                place = match.start("unit") - 1 if apart else match.end()
                values.append(Value(match.start(), place, kind, family, normal, unit))
                break
    return values
