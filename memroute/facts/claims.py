"""A claim is one value of one attribute of one subject. This has what readers return, and how two claims compare."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Literal, NamedTuple, Protocol, Self

from memroute.clock import DAY, to_datetime
from memroute.events import Stated
from memroute.facts.values import Kind, Value, is_hour, parse_value
from memroute.text import lexicon
from memroute.text.languages import simplify
from memroute.text.people import alias_of
from memroute.text.tokens import normalise

Relation = Literal["owns", "depends_on", "member_of"]


class Verdict(Enum):
    """What a later claim means for an earlier one."""

    UNRELATED = "unrelated"
    CONFIRMS = "confirms"
    REPLACES = "replaces"
    MAY_REPLACE = "may_replace"


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """Subject, attribute and value are as they were written."""

    subject: str
    attribute: str
    value: str
    kind: Kind
    normal: str  # the value in comparable form
    held_from: int
    unit: str = ""
    slot: str = ""  # subject and attribute in comparable form; only claims of one slot are compared
    about_speaker: bool = False
    changes: bool = False  # it was said to replace an earlier value
    ends: bool = False  # it says that the value no longer holds
    many: bool = False  # the attribute holds several values
    lasting: bool = False
    explicit: bool = False  # a person or a model named the attribute, so any value of it is comparable
    relation: Relation | None = None

    @property
    def holds_one(self) -> bool:
        """Whether a second value must take the place of the first. Somebody may have two jobs, phones or friends."""
        return not self.many and self.unit not in ("text", "code")

    def to_json(self) -> str:
        """The stored form, which leaves out fields that have their default."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        return json.dumps(given, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Earlier formats stored more fields."""
        return cls(**{name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__})


class Utterance(NamedTuple):
    """A message as a reader gets it."""

    key: int
    channel: int
    id: str
    topic: int
    at: int
    author: str
    name: str
    prose: str  # the author's own words
    assistant: bool = False
    given: Stated | None = None


class FoundClaim(NamedTuple):
    """A claim, with the sentence that makes it."""

    claim: Claim
    sentence: str
    cited: Sequence[Utterance]  # the first holds the sentence
    replaces: Sequence[int] = ()  # keys of known statements that it replaces or ends, whatever their slot


class Reader(Protocol):
    """Finds the claims of one channel's messages. `RuleReader` and `LlmReader` implement it."""

    def read(self, messages: Sequence[Utterance], known: Mapping[int, Claim]) -> list[FoundClaim]:
        """`messages` are in order of time. `known` has facts that the channel's readers may see, by statement key."""


class Attribute(NamedTuple):
    """What is known of an attribute, under whichever word."""

    name: str
    unit: str  # the type of its values, or "amount"
    many: bool = False
    lasting: bool = False


# Each line has the type of the values, and words that mean the same. The first word names the attribute.
_SYNONYMS = """
    amount: budget, 预算, 经费
    amount: price, pricing, cost, amount, 价格, 售价, 定价, 价钱, 金额
    amount: rent, 房租, 租金, 月租
    amount: salary, 工资, 薪资
    amount: limit, cap, 上限, 限额
    amount: headcount, 人数
    amount: port, 端口, 端口号
    date: deadline, due date, due, 截止日期, 截止时间, 截止日, 截止
    date: launch, launch date, 上线, 上线时间, 上线日期
    date: expiry, expiry date, expiration date, expires, 到期, 到期日, 到期时间
    date: birthday, 生日
    date: date, 日期
    date: time, 时间
    date: opening, 开门
    date: closing, 关门
    date: end, 结束
    date: departure, 出发, 发车
    date: arrival
    version: version, 版本, 版本号
    status: status, state, stage, 状态, 阶段
    person: owner, lead, 负责人
    person: manager, project manager, 项目经理
    person: contact, point of contact, 联系人, 对接人
    place: place, location, venue, 地点, 场地
    place: address, 地址
    place: lives in, home, city, 住址, 城市, 居住地
    place: comes from, hometown, 老家, 家乡
    text: works at, employer, company, 公司
    text: role, job, title, job title, 职位, 职业, 岗位
    text: name, 名字, 姓名
    text: supplier, vendor, 供应商
    code: phone, phone number, number, mobile, mobile number, 电话, 电话号码, 手机, 手机号, 手机号码
    token: password, passcode, passphrase, 密码
    token: code, pin
    code: email, email address, 邮箱
    text: allergic to, allergy, allergies, 过敏
    text: diet, 饮食
    text: avoids, 忌口
    text: has condition, condition
    text: likes, like, hobby, 喜欢, 爱好
    text: dislikes, dislike
    text: prefers, preference
    text: depends on, 依赖, 依赖于
    text: member of, belongs to, 属于
"""
_HEALTH = {"allergic to", "diet", "avoids", "has condition"}
_MANY = _HEALTH | {"likes", "dislikes", "prefers", "depends on", "member of"}
_LASTING = _HEALTH | {"comes from", "name", "birthday"}
ATTRIBUTES = {
    word: Attribute(words[0], unit.strip(), words[0] in _MANY, words[0] in _LASTING)
    for unit, _, listed in (line.partition(": ") for line in _SYNONYMS.strip().splitlines())
    if (words := listed.split(", "))
    for word in words
}
_RELATIONS: dict[str, Relation] = {"owner": "owns", "depends on": "depends_on", "member of": "member_of"}
_KINDS: dict[str, Kind] = {"person": "person", "place": "place", "version": "version", "status": "text"}
# The type of the value says as much as these do: "the demo is at 3pm" and "the demo time is 3pm" are one slot.
_IMPLIED = frozenset({"price", "date", "time", "version", "place"})
_FILLER = re.compile(r"\b(?:the|our|s|project)\b|^(?:我们|咱们)|项目|的| (?:date|time)$|(?<=..)(?:日期|时间)$")
_SPEAKER = frozenset({"i", "me", "my", "我"})
_LONGEST = 300
_VAGUENESS = 45 * DAY  # "last month" is dated from its first day
_ABSURD_RATIO = 25


def plain(text: str) -> str:
    """The form in which words are compared."""
    return alias_of(simplify(text[:_LONGEST]))


def name_of_attribute(attribute: str) -> str:
    """One name for all its synonyms: "deadline" for "due date" and 截止日期."""
    return known.name if (known := ATTRIBUTES.get(plain(attribute))) else plain(attribute)


def is_implied(attribute: str) -> bool:
    """Whether people give a value of this attribute without naming it, as they do a date or a price."""
    return name_of_attribute(attribute) in (*_IMPLIED, "status", "owner")


def make_claim(subject: str, attribute: str, value: str, held_from: int, *, many: bool = False) -> Claim:
    """An empty subject, like "I", is the speaker."""
    about_speaker = not subject.strip() or plain(subject) in _SPEAKER
    known = ATTRIBUTES.get(plain(attribute)) or Attribute(plain(attribute), "")
    typed, many = _typed(value, known.unit), many or known.many
    words = f"{'' if about_speaker else plain(subject)} {'' if known.name in _IMPLIED else known.name}"
    slot = "".join(map(lexicon.stem, _FILLER.sub("", words.strip()).split())) or words
    return Claim(
        subject="" if about_speaker else subject,
        attribute=attribute,
        value=value,
        kind=typed.kind,
        normal=typed.normal,
        unit=typed.unit,
        # Each of several values stands or ends by itself.
        slot=f"{slot}={typed.normal}" if many else slot,
        held_from=held_from,
        about_speaker=about_speaker,
        many=many,
        lasting=known.lasting and (about_speaker or known.many),
        relation=_RELATIONS.get(known.name),
    )


def _typed(value: str, unit: str) -> Value:
    text = simplify(normalise(value[:_LONGEST]))
    text += ":00" * (unit == "date" and is_hour(text))
    if unit not in ("person", "place", "status", "text", "token") and (typed := parse_value(text)):
        if unit != "version" or typed.kind != "amount":
            return typed
        return Value("version", text, "version")
    if unit == "token":
        return Value("name", value[:_LONGEST], "text")
    kind = _KINDS.get(unit) or ("name" if value[:1].isupper() else "text")
    return Value(kind, plain(value).removeprefix("the ") or value, unit if unit in _KINDS else "text")


def compare(old: Claim, new: Claim) -> Verdict:
    """Both are of one slot, and `new` took effect later. Nothing but the two claims decides."""
    if not _are_comparable(old, new):
        return Verdict.UNRELATED
    is_same = is_same_value(old, new)
    if old.ends or new.ends:
        return (Verdict.CONFIRMS if old.ends == new.ends else Verdict.REPLACES) if is_same else Verdict.UNRELATED
    if is_same:
        return Verdict.CONFIRMS
    if _may_be_one_day(old, new):
        return Verdict.UNRELATED
    is_history = new.held_from < old.held_from - _VAGUENESS
    is_sure = new.changes and not is_history and (new.explicit or not _is_absurd(old, new))
    return Verdict.REPLACES if is_sure else Verdict.MAY_REPLACE


def is_same_value(old: Claim, new: Claim) -> bool:
    """One may say more than the other: "Ann" and "Ann Lee", "the 9th" and "May 9"."""
    short, long = sorted((old.normal, new.normal), key=len)
    if short == long or f"{short} " in long[: len(short) + 1]:
        return short == long or old.unit in ("date", "clock", "person", "place")
    if old.unit == new.unit == "date":
        day = long.partition(" ")[0]
        return (short[0] == "/" and day.endswith(short)) or (short[-1] == "/" and day.startswith(short))
    if old.unit == new.unit and old.unit in ("person", "place") and len(short) > 1:
        return f" {short} " in f" {long} " if short.isascii() else short in long
    return False


def _are_comparable(old: Claim, new: Claim) -> bool:
    is_untyped = old.explicit or new.explicit or ("text" in (old.unit, new.unit) and plain(old.attribute) in ATTRIBUTES)
    if is_untyped and name_of_attribute(old.attribute) == name_of_attribute(new.attribute):
        return True
    if old.kind == new.kind == "amount":  # a unit that one leaves out is taken to be the other's
        pairs = zip(old.unit.partition("/"), new.unit.partition("/"), strict=True)
        return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)
    return old.unit == new.unit


def _may_be_one_day(old: Claim, new: Claim) -> bool:
    """As "Friday" and "May 9" are, if that is a Friday."""
    day, weekday = sorted((old.normal, new.normal))
    if not (old.unit == new.unit == "date" and weekday.startswith("day")) or day.startswith("day"):
        return False
    soon = (to_datetime(new.held_from + days * DAY) for days in range(15))
    return any(
        day.partition(" ")[0] in (f"{d.month}/{d.day}", f"/{d.day}") and int(weekday[3]) == d.isoweekday() for d in soon
    )


def _is_absurd(old: Claim, new: Claim) -> bool:
    """A figure that is far off is more likely a joke, or about something else, than a change."""
    if not old.kind == new.kind == "amount" or plain(new.attribute) in ("port", "端口"):
        return False
    low, high = sorted((float(old.normal), float(new.normal)))
    return low > 0 and high > _ABSURD_RATIO * low
