"""What speakers say of themselves, and the relations that a sentence states."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memroute.facts.claims.model import Relation
from memroute.facts.claims.naming import NAME, chinese_name_at
from memroute.facts.claims.terms import content_words


class Trait(NamedTuple):
    attribute: str
    unit: str = ""
    many: bool = False
    lasting: bool = False


class Said(NamedTuple):
    trait: Trait
    value: str
    start: int
    changes: bool
    is_outright: bool = True  # false where it only follows from what was said: "day 1 at Thornby went great"


HOME = Trait("lives in", "place")
_HOMETOWN = Trait("comes from", "place", lasting=True)
_EMPLOYER = Trait("works at")
_ROLE = Trait("role")
_ALLERGY = Trait("allergic to", many=True, lasting=True)
_DIET = Trait("diet", many=True, lasting=True)
_AVOIDS = Trait("avoids", many=True, lasting=True)
_LIKES = Trait("likes", many=True)
_DISLIKES = Trait("dislikes", many=True)
_PREFERS = Trait("prefers", many=True)
# By the term that an explicit statement's attribute comes to.
TRAITS = {"~home": HOME, "citi": HOME, "城市": HOME, "~employer": _EMPLOYER, "compani": _EMPLOYER, "公司": _EMPLOYER}
TRAITS |= {"~role": _ROLE, "~allergy": _ALLERGY, "hometown": _HOMETOWN, "老家": _HOMETOWN, "diet": _DIET}
TRAITS |= {"like": _LIKES, "喜欢": _LIKES, "爱好": _LIKES, "hobbi": _LIKES, "dislik": _DISLIKES, "prefer": _PREFERS}

_SOFT = (
    r"(?:(?:just|now|also|still|really|actually|finally|recently|currently|officially|severely|very|absolutely) ){0,2}"
)
_I = rf"(?i:\bi(?:'ve| have)? {_SOFT})"
_AM = rf"(?i:\b(?:i'?m|i am) {_SOFT})"
_OPENS = rf"(?:{_I}|(?i:^{_SOFT}))"
_PHRASE = (
    r"[\w' -]{2,40}?(?=\W*$| (?:now|btw|though|tho|too|at|for|in|on|when|since|these|last|this|as|with|over|from)\b)"
)
_NAMED = rf"(?:the )?(?P<value>{NAME}|{_PHRASE})"
_PROPER = rf"(?:the )?(?P<value>{NAME})"
_JOBS = (
    r"(?:[a-z]+ ){0,2}(?:[a-z]{2,}(?:[eo]r|ist|ian|ant|ect|yst)|nurse|chef|lead|dev|student|intern|vet|pm"
    r"|cto|ceo|head of \w+)\b"
)
_ZH_I = (
    r"(?:^|(?<![给跟和问帮替让]))我(?:们家|家)?(?:现在|目前|其实|已经|一直|最近|刚刚?|也|还|就|都|是"
    r"|[上这]个?[周月]|[去今]年|\w{1,2}月份?|从\w{2,4}?){0,4}"
)
_ZH_OPENS = rf"(?:{_ZH_I}|^(?:现在|已经?|刚刚?|终于|正式|今天|[上这]个?[周月]){{0,3}})"
_ZH_THING = r"(?P<value>[\w、]{1,16}?)"

# (trait, whether the wording means a change, pattern). Without a group, the value is the Chinese name that follows.
_ENGLISH = [
    (
        HOME,
        True,
        rf"(?:{_OPENS}|\b[Ww]e {_SOFT})(?i:moved|relocated)(?: house| back| here)?(?: from {NAME})? "
        rf"(?:to|into) {_PROPER}",
    ),
    (HOME, False, rf"(?:{_I}live|{_OPENS}been living|{_AM}(?:living|based)) (?:in|at|on) {_NAMED}"),
    (
        HOME,
        False,
        rf"(?:{_AM}at|\b[Ww]e're at|(?i:\bmy (?:new |home )?(?:address|place|flat|apartment) is)(?: now)?"
        rf"(?: at| in)?) (?=\d+\w? [A-Z]){_PROPER}",
    ),
    (_HOMETOWN, False, rf"(?:{_AM}(?:originally )?from|{_I}grew up in) {_PROPER}"),
    (
        _EMPLOYER,
        True,
        rf"(?:{_OPENS}(?i:joined|start(?:ed|ing)(?: work(?:ing)?| (?:a|my) new job)? at"
        rf"|accepted (?:a job|an offer) (?:at|from|with))"
        rf"|(?i:^(?:my )?(?:first (?:day|shift|week|month)|(?:day|week) (?:one|two|\d)|new job) "
        rf"(?:at|with))) {_PROPER}",
    ),
    (
        _EMPLOYER,
        False,
        rf"(?:(?:{_I}work|{_AM}working)(?: as an? {_JOBS})? (?:at|for)|{_AM}an? {_JOBS} at"
        rf"|{_I}been at(?=.* (?:yrs|years))|^\w+ (?:yrs|years) at) {_PROPER}",
    ),
    (_ROLE, True, rf"(?:{_OPENS}(?:got |was |been )?promoted to) (?P<value>{_PHRASE})"),
    (
        _ROLE,
        False,
        rf"(?:{_AM}(?:an?|the new)|{_I}work as an?|(?i:\bmy (?:role|title|job) is)(?: now)?(?: an?)?) "
        rf"(?!big|huge|bit|little|total)(?P<value>{_JOBS})",
    ),
    (_ALLERGY, False, rf"{_AM}(?:\w+ly )?allergic to (?P<value>{_PHRASE})"),
    (_ALLERGY, False, rf"{_I}(?:have|got) an? (?:severe |mild |bad )?(?P<value>[\w -]{{2,30}}) allergy"),
    (
        _DIET,
        False,
        rf"{_AM}(?:an? )?(?P<value>vegan|vegetarian|pescatarian|co?eliac|diabetic|\w+[ -](?:intolerant|free))\b",
    ),
    (_AVOIDS, False, rf"{_I}(?:don't|do not|can't|cannot|never) (?:eat|drink) (?P<value>{_PHRASE})"),
    (_PREFERS, False, rf"{_I}prefer (?P<value>{_PHRASE})"),
    (
        _LIKES,
        False,
        rf"{_I}(?:love|like|enjoy) (?!(?:it|that|this|the|all|their|his|her|when|you|your|how|what|to|them|those"
        rf"|these)\b)(?P<value>{_PHRASE})",
    ),
    (
        _DISLIKES,
        False,
        rf"{_I}(?:hate|dislike|can't stand|don't like) (?!(?:it|that|this|the|you|how|when|to)\b)(?P<value>{_PHRASE})",
    ),
]
_CHINESE = [
    (HOME, True, rf"{_ZH_OPENS}(?:搬家?[到去来进至]|住[到进])了?"),
    (HOME, True, rf"{_ZH_OPENS}[来到在](?P<value>\w{{2,6}}?)(?:定居|安家)"),
    (HOME, False, rf"{_ZH_I}(?:住在?|定居在?)|^现在住在?|我家在|我的?新?(?:住址|地址|家)(?:是|在|:)"),
    (_HOMETOWN, False, r"我的?(?:老家|家乡)[是在]?|我来自"),
    (_EMPLOYER, True, rf"{_ZH_OPENS}(?:入职|跳槽[到去]|跳到)了?"),
    (_EMPLOYER, False, rf"{_ZH_OPENS}在(?P<value>\w{{2,12}}?)(?:上班|工作|任职|的第\w年|[干做待]了\w年)"),
    (_EMPLOYER, True, rf"{_ZH_OPENS}[到在来](?P<value>\w{{2,12}}?)(?:报到|入职|(?:上班)?的?第[一二三][天周])"),
    (_EMPLOYER, True, rf"{_ZH_OPENS}第一天[在到来](?P<value>\w{{2,12}}?)上班"),
    (_ROLE, True, rf"{_ZH_I}(?:升任|升为|升职为|转岗[做到为]|转行做)了?"),
    (
        _ROLE,
        False,
        r"我(?:现在)?(?:是|的?(?:职业|职位|岗位)是)(?:一?[名个位])?(?:新来的)?"
        r"(?P<value>\w{0,6}(?:师|经理|医生|护士|总监|主管|会计|学生|员|店长|运营|测试))$",
    ),
    (_ALLERGY, False, rf"(?:{_ZH_I}[对吃]?|^对)(?![妈爸儿女老朋同们家的]){_ZH_THING}(?:严重|有点|会)?(?<!不)过敏"),
    (_DIET, False, rf"{_ZH_I}(?P<value>吃素|素食|乳糖不耐受?)"),
    (_AVOIDS, False, rf"{_ZH_I}(?:不能?|从不)[吃喝]{_ZH_THING}[的了啊哈]?$"),
    (_DISLIKES, False, rf"{_ZH_I}(?:不太?喜欢|最?讨厌|不爱)(?![你他她这那]){_ZH_THING}[的了啊哈]?$"),
    (
        _LIKES,
        False,
        rf"{_ZH_I}(?:最|很|特别|比较|超|更|平时)?(?:喜欢|爱(?=[吃喝看])|偏好)(?![你他她这那的]){_ZH_THING}[的了啊哈]?$",
    ),
]
# A quick look, in lower case, that spares most clauses all of those patterns.
_MAY_BE_ENGLISH = re.compile(
    r"\b(?:(?:i|im|we)(?:'\w+)?(?: \w+){0,4}? (?:liv|based|moved|relocated|grew|joined|start|accepted|work|promoted"
    r"|been at|allerg|veg|pesc|co?eliac|diabetic|eat|drink|prefer|love|like|enjoy|hate|dislike|can't (?:st|eat|dr)"
    r"|don't (?:like|eat|drink))|(?:i'?m|i am|we're)(?: \w+){0,3}? (?:an?|the new|at|from) "
    r"|my (?:\w+ )?(?:address|place|flat|apartment|role|title|job)|allergy|intolerant|(?:yrs|years) at)|[a-z][ -]free"
    r"|^(?:\w+ ){0,3}(?:moved|relocated|living|joined|start\w+ (?:at|work|a|my)|accepted|promoted"
    r"|first|day|week|new job)"
)
_LANGUAGES = [
    (cue, [(trait, changes, re.compile(pattern)) for trait, changes, pattern in rules])
    for cue, rules in [(_MAY_BE_ENGLISH, _ENGLISH), (re.compile("[我住搬职跳在敏居报]"), _CHINESE)]
]
_TIME_THERE = re.compile(r"^(?:my )?(?:first|day|week|\w+ (?:yrs|years)) |第.[天周年]")
_LIST = re.compile(r" and | or |[、和]")
_ORDINAL_TAIL = re.compile(r"第.[天周年]$")
_RELATIONS: list[tuple[Relation, re.Pattern[str]]] = [
    (
        "depends_on",
        re.compile(
            r"(.{2,60}?) (?:(?:depends?|rel(?:y|ies)|is dependent|is built) (?:up)?on|(?:is|are) blocked by) (.{2,60})"
        ),
    ),
    ("depends_on", re.compile(r"(.{2,20}?)(?:依赖于?|取决于|调用了?)(.{2,20})")),
    (
        "member_of",
        re.compile(r"(.{1,40}?)(?: is| are| am|'m)(?: now| also)? (?:a member of|members of|part of) (.{2,60})"),
    ),
    (
        "member_of",
        re.compile(
            r"(.{1,40}?)(?:(?: is| are| am|'m)(?: now| also)? [oi]n| belongs to| joined) "
            r"(.{2,40} (?:team|squad|group|committee|crew|department))\b"
        ),
    ),
    ("member_of", re.compile(r"(.{1,12}?)(?:隶属于?|属于|加入了)(.{2,16})")),
    ("member_of", re.compile(r"(.{1,12}?)[是在](.{1,12}(?:组|团队|部|部门|委员会))(?:的?成员|的人|的)?$")),
]
_MAY_RELATE = re.compile(
    "depend|rel[yi]|built|blocked|member|part of|team|squad|group|committee|crew|department|[依取调属加组团部委]"
)


def may_tell_of_speaker_or_relation(text: str) -> bool:
    return bool(_MAY_BE_ENGLISH.search(text.lower()) or _MAY_RELATE.search(text))


def self_statements(clause: str) -> Iterator[Said]:
    lower = clause.lower()
    seen = set()
    for cue, rules in _LANGUAGES:
        for trait, changes, pattern in rules if cue.search(lower) else ():
            if trait in seen or not (match := pattern.search(clause)):
                continue
            if trait is _LIKES and content_words(clause[: match.start()]):
                continue  # "the things I love make it fun"
            found = (match.start("value"), match["value"]) if pattern.groups else chinese_name_at(clause, match.end())
            if found:
                seen.add(trait)
                start, value = found[0], _ORDINAL_TAIL.sub("", found[1])
                parts = _LIST.split(value) if trait.many else [value]
                is_outright = not (trait is _EMPLOYER and _TIME_THERE.search(lower))
                yield from (Said(trait, part, start, changes, is_outright) for part in parts if content_words(part))


def stated_relations(clause: str) -> Iterator[tuple[str, Relation, str]]:
    """The subject, the relation and its object. Owners are found as values."""
    for relation, pattern in _RELATIONS if _MAY_RELATE.search(clause) else ():
        if match := pattern.match(clause):
            yield from ((match[1], relation, part) for part in _LIST.split(match[2]))
            return
