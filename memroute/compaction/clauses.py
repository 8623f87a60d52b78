"""Splits a message into clauses that can be quoted alone, and scores how likely each is to be asked about later."""

import json
import math
import re
from collections.abc import Iterator, Set
from importlib.resources import files
from typing import Literal, NamedTuple

from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.entities import is_entity
from memroute.text.lexicon import phrase_pattern
from memroute.text.tokens import Token, Trait, normalise, split_sentences

Span = tuple[int, int]

# Such a word may govern any clause of its sentence, so the sentence stays whole.
_QUALIFIER = re.compile(
    r"n['’]t\b|\b(?:no|not|never|none|nobody|nothing|neither|nor|cannot|without|nope|nah"
    r"|(?:do|does|did|is|are|was|were|ca|wo|has|have|had|could|should|would)nt"
    r"|if|unless|until|till|once|when|whenever|provided|providing|assuming|suppose|supposing|imagine|depending"
    r"|depends|pending|subject to|as long as|as soon as|in case|on condition|only|except|otherwise|or else|instead"
    r"|maybe|perhaps|might|probably|hopefully|apparently|think|guess|says?|said|claims?|claimed|kidding|wrong)\b",
    re.IGNORECASE,
)
# A sentence that opens like this limits the one before it.
_AFTERTHOUGHT = re.compile(
    r"\W{0,3}(?:(?:but |and )?(?:not|unless|only|except|provided|assuming|pending|subject to|as long as|otherwise"
    r"|just kidding|jk|scratch that|never mind|actually,? no)\b|(?:but )?if\b[^,]{0,40}$"
    r"|除非|前提|否则|不然|但|不过|只限|仅限|开玩笑|算了)",
    re.IGNORECASE,
)
_OPENER = re.compile(
    r"(?:(?:oh|ah|wow|well|so|hey|hi|hello|thanks|thank you|haha|lol|btw|by the way|anyways?|also|plus|honestly), +"
    r"|(?:哈哈+|哦|对了|另外|谢谢|你好|大家好)[，, ] *){1,3}(?=.{8})",
    re.IGNORECASE,
)
# Split only before a clause with its own subject. Chinese is never split, since its conditions are often unmarked.
_CLAUSE_BREAK = re.compile(
    r"(?:[,;] | [-–—]{1,2} |(?<! )—)(?=(?:and |so )?(?:i|we|it|they|she|he|you|that['’]s|this is|there['’]s)\b)",
    re.IGNORECASE,
)
# "After the audit passes, we ship" is one clause, whatever its commas.
_DEPENDENT = re.compile(
    r"\W{0,3}(?:(?:and|so|but|then|just|right|even) )?(?:after|before|in|on|at|for|with|from|to|by|as|since|while"
    r"|during|although|though|because|given|should|had|were|upon|last|next|every|\w+ing)\b",
    re.IGNORECASE,
)
_QUOTING_OR_ASKING = re.compile(r"[(“\"`?]")


def split_clauses(text: str) -> list[Span]:
    """Where each part lies in `text`, in order. Openers such as "Oh, by the way," belong to none."""
    return [clause for start, end in _statements(text) for clause in _clauses(text, start, end)]


def _statements(text: str) -> list[Span]:
    """Sentences, each joined with those that limit it."""
    spans: list[Span] = []
    end = 0
    under_heading = leads_on = False
    for sentence in split_sentences(text):
        start = text.index(sentence, end)
        under_heading = under_heading and text.count("\n", end, start) < 2
        end = start + len(sentence)
        if spans and (under_heading or leads_on or _AFTERTHOUGHT.match(sentence)):
            start = spans.pop()[0]
        spans.append((start, end))
        leads_on = sentence.endswith((":", "：", ",", "，", "；"))
        if sentence.endswith((":", "：")) and (_QUALIFIER.search(sentence) or not sentence.isascii()):
            under_heading = True  # "Do not deploy:" governs the list below it
    return spans


def _clauses(text: str, start: int, end: int) -> Iterator[Span]:
    if opener := _OPENER.match(text, start, end):
        start = opener.end()
    breaks = list(_CLAUSE_BREAK.finditer(text, start, end))
    if breaks and not _QUALIFIER.search(text, start, end) and not _QUOTING_OR_ASKING.search(text, start, end):
        for clause_break in breaks:
            if _DEPENDENT.match(text, start):
                break
            if len(text[start : clause_break.start()].split()) > 2:
                yield start, clause_break.start()
                start = clause_break.end()
    yield start, end


Cue = Literal[
    "first person", "second person", "pronoun first", "name", "number", "date", "past", "decision", "commitment",
    "question", "open question", "after question", "answer", "assistant",
]  # fmt: skip

_OLD_WORDS, _ECHOED_WORDS = 0.5, 0.4
# Logarithms of the factors by which each cue multiplies a clause's score. `training/keypoints.py` fits the file.
WEIGHTS: dict[Cue, float] = {
    **json.loads(files(__package__).joinpath("weights.json").read_bytes()),
    # These matter more to a team than to the friends in the training data, so they are set by judgement.
    "date": 0.45,
    "number": 0.7,
    "decision": 1.0,
    "commitment": 0.2,
    "open question": 0.9,
    "assistant": -1.0,
}
# "I'll take it" and "it is 40" say much in common words.
_CONTENT: dict[Cue, float] = {"decision": 1.0, "commitment": 0.3, "number": 0.3, "date": 0.3}
_UNSPACED_WORD = 0.55  # Chinese is cut into more and rarer words than English that says the same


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
NUMBER_WORDS = phrase_pattern(
    r"two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion|dozen",
    rf"(?<![周期拜万])(?!十分|千万|百分百)[{lexicon.CHINESE_ONE_TO_TEN}{''.join(lexicon.CHINESE_POWERS)}两半]{{1,12}}"
    r"(?<![^十百千]一)(?<!^一)(?=[个多年月天周次家台人块元折点位倍条份件岁小分号]|(?<=[十百千万亿]))",
)
DATE_WORDS = phrase_pattern(
    rf"(?:{'|'.join(lexicon.WEEKDAYS)})s?|tomorrow|yesterday|noon|midnight|eod|q[1-4]"
    rf"|(?:{'|'.join(lexicon.MONTH_ABBREVIATIONS)})\.? \d\d?|\d\d?(?::\d\d)? ?[ap]m|\d{{4}}-\d\d-\d\d"
    rf"|{'|'.join(month for month in lexicon.MONTHS if month != 'may')}",
    rf"(?:周|星期|礼拜)[一二三四五六日天]|[{lexicon.CHINESE_ONE_TO_TEN}]{{1,2}}月|[明后昨前]天|[月年]底",
)
_PHRASES: dict[Cue, re.Pattern[str]] = {
    "number": NUMBER_WORDS,
    "date": DATE_WORDS,
    "past": phrase_pattern(
        r"[a-z]{2,20}[a-df-z]ed|went|got|had|made|took|bought|saw|met|won|began|came|found|gave|was|were|did"
        r"|ran|wrote|built|lost|left",
        r"已经|了[^\x00-\x7f，。！？]",
    ),
    "decision": phrase_pattern(
        r"decided|decision|agreed (?:to|on|that)|approved?|rejected|signed|official|confirmed|going with|go with"
        r"|let's (?:use|ship|drop|move|switch)|settled on|chose|(?:switch|mov)(?:ed|ing) to|postponed|cancell?ed"
        r"|on hold|from now on|new rule|policy|(?:do not|don't|never) (?:use|ship|deploy|send|share|merge|delete)"
        r"|in charge|responsible for|is (?:leading|running)|owns|taking over|root cause|fix(?:ed)?",
        r"决定|定了|定为|定在|敲定|拍板|同意|批准|批了|改成|改为|改到|改用|就用|换成|推迟|延期|取消|暂停|不做|先不|以后|一律"
        r"|必须|禁止|不准|不许|规矩|规定|负责|牵头|接手|签了|原因",
    ),
    "commitment": phrase_pattern(
        r"(?:i|we)(?:'ll| will)|will (?:do|send|take|handle|review)|promised?|deadline|due (?:by|on)",
        r"我来|我会|我接|我们会|交给我|答应|承诺|截止",
    ),
}
# Farewells mention days ("see you tomorrow") that should not count as dates.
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
    """What scoring needs to know about one clause: its terms and its cues."""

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
    if lexicon.QUESTION_CLAUSE.search(plain):
        cues.add("question")
    if any(is_entity(term) and term.partition(":")[2] not in addressed for term in found):
        cues.add("name")
    if tokens and tokens[0].lower in _PRONOUNS:
        cues.add("pronoun first")
    return ClauseTerms(terms - _SENTIMENTS, cues)


def worth(reading: ClauseTerms, said_before: Set[str], taken_up: Set[str]) -> float:
    """Score a clause. Rare words count most, especially if they are new to the block and a reply repeats them."""
    new = reading.terms - said_before
    content = math.fsum(_CONTENT.get(cue, 0.0) for cue in reading.cues)
    if not content and len(reading.terms) < 2 and reading.cues.isdisjoint(("answer", "first person")):
        return 0.0  # an exclamation
    content += _rarity(new) + _OLD_WORDS * _rarity(reading.terms - new)
    echo = math.pow(1 + _rarity(new & taken_up), _ECHOED_WORDS)
    return content * echo * math.exp(math.fsum(WEIGHTS[cue] for cue in reading.cues))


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
