"""How likely a clause is to be asked about later."""

import math
import re
from collections.abc import Set
from typing import Literal, NamedTuple

from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.entities import is_entity
from memroute.text.tokens import Token, Trait, normalise

Cue = Literal[
    "first person", "second person", "pronoun first", "name", "number", "date", "past", "decision", "commitment",
    "question", "open question", "after question", "answer", "assistant",
]  # fmt: skip

# Logarithms of factors, rounded from a Poisson regression of the answer words that a clause holds,
# on five conversations of LoCoMo (Maharana et al. 2024).
_OLD_WORDS, _ECHOED_WORDS = 0.5, 0.4
_WEIGHTS: dict[Cue, float] = {
    "first person": 0.7,
    "second person": -0.4,
    "pronoun first": -0.3,
    "name": 0.7,
    "date": 0.45,
    "past": 0.35,
    "question": -0.4,
    "after question": 0.3,
    "answer": 0.4,
    # These matter more to a team than to the friends in that data, and are set by judgement.
    "number": 0.7,
    "decision": 1.0,
    "commitment": 0.2,
    "open question": 0.9,
    "assistant": -1.0,
}
# "I'll take it" and "it is 40" say much in common words.
_CONTENT: dict[Cue, float] = {"decision": 1.0, "commitment": 0.3, "number": 0.3, "date": 0.3}
_UNSPACED_WORD = 0.55  # Chinese is cut into more and rarer words than English that says the same


def _phrases(english: str, chinese: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{english})\b|{chinese}", re.ASCII)


_SENTIMENTS = frozenset(
    lexicon.stem(word)
    for word in re.findall(
        r"\w+",
        """
        amazing awesome wonderful fantastic incredible glad happy proud excited beautiful fun special important
        inspire appreciate grateful congrats congratulations luck hope totally definitely absolutely really super
        feel agree thrilled wait keep always joy tough hard worth mean stuff thing way life true best omg ugh yay
        开心 高兴 加油 恭喜 感觉 觉得 确实 好像 太好了 哈哈哈哈 笑死 可爱 大家
        """,
    )
)
NUMBER_WORDS = _phrases(
    r"two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion|dozen",
    r"(?<![周期拜万])(?!十分|千万|百分百)[一二两三四五六七八九十百千万亿半]{1,12}"
    r"(?<![^十百千]一)(?<!^一)(?=[个多年月天周次家台人块元折点位倍条份件岁小分号]|(?<=[十百千万亿]))",
)
DATE_WORDS = _phrases(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)days?|tomorrow|yesterday|noon|midnight|eod|q[1-4]"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)\.? \d\d?|\d\d?(?::\d\d)? ?[ap]m|\d{4}-\d\d-\d\d"
    r"|january|february|march|april|june|july|august|september|october|november|december",
    r"(?:周|星期|礼拜)[一二三四五六日天]|[一二三四五六七八九十]{1,2}月|[明后昨前]天|[月年]底",
)
_PHRASES: dict[Cue, re.Pattern[str]] = {
    "number": NUMBER_WORDS,
    "date": DATE_WORDS,
    "past": _phrases(
        r"[a-z]{2,20}[a-df-z]ed|went|got|had|made|took|bought|saw|met|won|began|came|found|gave|was|were|did"
        r"|ran|wrote|built|lost|left",
        r"已经|了[^\x00-\x7f，。！？]",
    ),
    "decision": _phrases(
        r"decided|decision|agreed (?:to|on|that)|approved?|rejected|signed|official|confirmed|going with|go with"
        r"|let's (?:use|ship|drop|move|switch)|settled on|chose|(?:switch|mov)(?:ed|ing) to|postponed|cancell?ed"
        r"|on hold|from now on|new rule|policy|(?:do not|don't|never) (?:use|ship|deploy|send|share|merge|delete)"
        r"|in charge|responsible for|is (?:leading|running)|owns|taking over|root cause|fix(?:ed)?",
        r"决定|定了|定为|定在|敲定|拍板|同意|批准|批了|改成|改为|改到|改用|就用|换成|推迟|延期|取消|暂停|不做|先不|以后|一律"
        r"|必须|禁止|不准|不许|规矩|规定|负责|牵头|接手|签了|原因",
    ),
    "commitment": _phrases(
        r"(?:i|we)(?:'ll| will)|will (?:do|send|take|handle|review)|promised?|deadline|due (?:by|on)",
        r"我来|我会|我接|我们会|交给我|答应|承诺|截止",
    ),
}
# People often leave the question mark out.
_QUESTION = re.compile(
    r"\?\W{0,3}$|^(?:(?:who|what|when|where|which|why|how)(?:'s| is| are| do| does| did)\b"
    r"|(?:can|could|should|shall|do|did|are) (?:we|you)\b|(?:does )?any(?:one|body) know\b|谁|请问)"
    r"|(?:吗|什么|多少|哪[个里儿天]?|几[点号个]|[了好]没)[啊呀]?\W{0,3}$|什么时候|能不能|要不要|是不是|有没有"
)
# The days in these are no dates.
_FAREWELL = re.compile(
    r"(?:(?:see you|see ya|talk to you|catch you)(?: all)? (?:tomorrow|next week|later|soon)"
    r"|(?:have a \w+|enjoy (?:the|your)|happy) (?:\w*day|week|weekend)(?:,? (?:all|everyone))?"
    r"|(?:大家)?(?:周末愉快|周末快乐|明天见|下周见))\W*"
)
_PRONOUNS = frozenset({"it", "that", "they", "this"})
_TRAITS: dict[Cue, int] = {
    "first person": Trait.FIRST_PERSON.value,
    "second person": Trait.SECOND_PERSON.value,
    "date": Trait.TIME.value,
}
_SUBSTANCE = Trait.SUBSTANCE.value
_DIGIT = re.compile(r"(?!(?<=\+)1(?!\d))\d")  # but not the applause "+1"
_KINDS: tuple[Cue, ...] = ("question", "decision", "commitment", "date", "number")


class ClauseTerms(NamedTuple):
    terms: set[str]  # what the clause is about
    cues: set[Cue]


def read_clause(text: str, speakers: Set[str]) -> ClauseTerms:
    """`speakers` holds the terms of the names of those present."""
    plain = normalise(text).lower()
    if _FAREWELL.fullmatch(plain):
        return ClauseTerms(set(), set())
    tokens, found, traits = analyse(text)
    addressed = _addressed(tokens, speakers)
    terms = {token.terms[0] for token in tokens if token.traits & _SUBSTANCE} - addressed
    cues: set[Cue] = {cue for cue, trait in _TRAITS.items() if traits & trait}
    cues.update(cue for cue, pattern in _PHRASES.items() if pattern.search(plain))
    if _DIGIT.search(plain):
        cues.add("number")
    if _QUESTION.search(plain):
        cues.add("question")
    if any(is_entity(term) and term.partition(":")[2] not in addressed for term in found):
        cues.add("name")
    if tokens and tokens[0].lower in _PRONOUNS:
        cues.add("pronoun first")
    return ClauseTerms(terms - _SENTIMENTS, cues)


def worth(reading: ClauseTerms, said_before: Set[str], taken_up: Set[str]) -> float:
    """Rare words count, the more so where they are new to the block and a reply takes them up."""
    new = reading.terms - said_before
    content = math.fsum(_CONTENT.get(cue, 0.0) for cue in reading.cues)
    if not content and len(reading.terms) < 2 and reading.cues.isdisjoint(("answer", "first person")):
        return 0.0  # an exclamation
    content += _rarity(new) + _OLD_WORDS * _rarity(reading.terms - new)
    echo = math.pow(1 + _rarity(new & taken_up), _ECHOED_WORDS)
    return content * echo * math.exp(math.fsum(_WEIGHTS[cue] for cue in reading.cues))


def kind_of(cues: Set[Cue]) -> str:
    return next((cue for cue in _KINDS if cue in cues), "fact")


def _rarity(terms: Set[str]) -> float:
    # fsum, so that the order of a set cannot change the result
    return math.fsum(lexicon.rarity(term) * (1.0 if term.isascii() else _UNSPACED_WORD) for term in terms)


def _addressed(tokens: list[Token], speakers: Set[str]) -> set[str]:
    """The name in "Thanks, Ann!" or "Ann: look", but not in "Ann leads it"."""
    return {
        token.terms[0]
        for place, token in enumerate(tokens, 1)
        if token.terms and token.terms[0] in speakers and (place == len(tokens) or tokens[place].text[0] in ",.!?:")
    }
