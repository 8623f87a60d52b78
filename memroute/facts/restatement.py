"""Tells whether a later text gives an earlier one's matter another value, where no reader could name that matter.

It needs no grammar: the later clause must say nothing that the earlier one did not, except for words of change and one
other value of the same type. "baguettes are down to 18 min" restates "baguettes bake for 22 min", and "baguettes prove
for 18 min" does not.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from memroute.facts import chinese, english
from memroute.facts.claims import ATTRIBUTES, Claim, Verdict, compare, is_same_value, make_claim, plain
from memroute.facts.rule_reader import has_name, plain_clauses, tells_of_change
from memroute.facts.values import VALUE_IN_TEXT, is_hour, parse_value
from memroute.text import lexicon
from memroute.text.languages import HAN, simplify

LONGEST = 400  # bytes; in a longer text the rest is too likely to qualify the clause

_CHANGE = re.compile(
    rf"\b(?:{english.CHANGED}|now|new|instead|from (?:now|here) on|going forward|(?:up|down) to|make (?:it|that))\b"
    rf"|→|->|{chinese.CHANGE}|现在|[以今往]后|即日起|.到(?= [|] 了$)|了$",
    re.ASCII,
)
_CHANGED_TO = re.compile(rf"\b(?:{english.CHANGED}|up|down)\b[^,.]* to (?:the )?\S+(?: \S+){{0,3}}(?:[,.!]|$)")
_HINTS = frozenset({"now", "instead", "rather", "forward", "make", "starting", "effective", "from", "→", "->"})
_HINTED = re.compile(
    r"(?:\b(?:is|are)|'s) (?:now|[^,.]* (?:now|instead|forward)\b)|make (?:it|that) |[→>]"
    r"|\d[^,.]* (?:now|instead|rather|forward|starting|effective|from)\b|now [^,.]*\d"
)
_CHINESE_HINT = re.compile(
    "[改换換变變调調推延遲迟挪搬涨漲砍降提前缩縮升级級加减減移][成为為到至用]|改|[0-9点點].{0,2}了"
    "|(?:[现現]在|[以今往][后後]|日起|天起)[^，。]*[0-9点點是用在周]"
)
_START = re.compile(
    r"\b(?:from|starting|as of|effective) (?:today|tomorrow|(?:this|next) \w+|[a-z]+day|[a-z]{3,9}$)"
    r"|从?(?:[今明]天|[下本这]个?[周月].?)(?:起|开始)"
)
# These join a matter to its value and say nothing of their own.
_LINKING = frozenset(
    lexicon.stems(
        """
        the a an our we i it is are be been being will ll s re ve m has have got gets to at on in of for by with just
        all up down back out off over and so ok also fyi btw please pls everyone folks officially sharp every each
        forward daily weekly monthly actually sorry oops correction update yes yeah year term season
        start begin kick run go goes going come happen set fix book schedule confirm lock cost price time date
        """.split()  # noqa: SIM905 - a list literal would take a line for each word
    ).values()
)
_CHINESE_LINKING = re.compile(
    "[我咱]们|咱|大家|注意|已经|一律|统一|正式|最终|全部|固定|开始|每天|天天|时间|日期|价格|那[个套批]|[的是在为到按定都全就才只给要把了啦哈哦啊]"
)
# Alone, these could be of anything.
_VAGUE = re.compile("|".join(sorted([*ATTRIBUTES, "meeting", "call", "order", "会议", "项目"], key=len, reverse=True)))
_WORD = re.compile(r"[a-z\d]+|[一-鿿]")
_OWN = re.compile(r"\b(?:i|im|my)\b|我(?!们)")
_FORMER = re.compile(r"\b(?:instead of|rather than|not)(?: the)? |不是")
_FORMER_BEFORE = re.compile(rf"(?:{_FORMER.pattern}|\bfrom(?: the)? |[从由])$")
_FORMER_AFTER = re.compile(chinese.CHANGE)
_REASON = re.compile(r" (?:per [a-z]{7,}|since|due to|thanks to|cos|cause|as (?!of|well))\b.*")
# The value is denied, or was that of one occasion.
_PASSING = re.compile(
    r"\b(?:was|were|had|did|spent|ago|last|left|yesterday|today|tonight|tomorrow|not|never)\b|n't|://"
    "|[不没]|[今昨明][天晚早]|刚|剩|[花用买卖]了"
)
# With no figure, a value is known only by its place: after a link, at the end of the clause.
_NAME_AT_END = re.compile(
    rf"(?:(?:\b(?:is|are|be)|'s)(?: now| all)*(?: (?:with|on|in|at|through))?|\b(?i:{english.CHANGED})\b.* to) "
    rf"((?:the )?{english.PROPER}|the [a-z]+(?: [a-z]+)?)(?: now| from now on| going forward| instead)?$"
    rf"|(?<=..)(?:用的是?|(?<!现)在|[是用]|(?:{chinese.CHANGE})(?<=[成为到至用]))((?:(?![的了是在不吗])[一-鿿\w]){{2,8}})(?:的|[了啦哈]+)?$"
)
_IS_SUBJECT = re.compile(r"(?:'s| is| are| has)\b")


class _Clause(NamedTuple):
    sentence: str  # as written
    text: str
    rest: str  # without its values
    words_in_order: tuple[str, ...]  # of the rest, without those that only link; in Chinese, characters
    before: tuple[str, ...]  # the words of the clause before, if that has no value
    values: tuple[str, ...]
    former: tuple[str, ...]  # values that it gives as the old ones
    start: str
    changes: bool

    @property
    def words(self) -> frozenset[str]:
        return frozenset(self.words_in_order)


class Restatement(NamedTuple):
    """An earlier sentence's value, and what took its place."""

    sentence: str
    old: str
    new: str
    words: frozenset[str]  # of the earlier clause
    left_out: int  # how many of those the later clause does without
    start: str  # the later clause's words for when the change begins, if it has any
    has_cue: bool  # the later clause names the matter, and has a word of change
    is_announced: bool  # as a change, by that or by the rest of its message
    is_reply: bool  # it names nothing, so it must come straight after the earlier one


def restatements(earlier: str, later: str, *, is_reply: bool = False) -> Iterator[Restatement]:
    """The values of `earlier` that `later` gives otherwise. Only a reply may leave out what it is about."""
    for new in _clauses(later):
        for old in _clauses(earlier):
            if _is_same_matter(old, new, is_reply=is_reply) and (pair := _changed(old, new)):
                is_announced = new.changes or tells_of_change(later, pair[1])
                left_out, has_cue = len(old.words - new.words), new.changes and bool(new.words)
                is_bare = not (new.words or new.before)
                yield Restatement(old.sentence, *pair, old.words, left_out, new.start, has_cue, is_announced, is_bare)


@lru_cache(maxsize=4096)
def may_change(text: str) -> bool:
    """A quick test for a word of change. Most lines of a context fail it, and are never parsed."""
    if not text.isascii() and _CHINESE_HINT.search(text):
        return True
    words = set((lower := text.lower()).replace(",", " ").replace(".", " ").split())
    if "to" in words and _CHANGED_TO.search(lower):
        return True
    return not _HINTS.isdisjoint(words) and bool(_HINTED.search(lower))


def is_stated(value: str, claim: Claim) -> bool:
    """Whether this value of a restatement is the one that the claim gives."""
    return value.lower() in simplify(claim.value).lower()


def is_personal(sentence: str) -> bool:
    """Whether it is about its author, so that nobody else can restate it."""
    return bool(_OWN.search(sentence.lower()))


@lru_cache(maxsize=4096)
def _clauses(text: str) -> tuple[_Clause, ...]:
    found: list[_Clause] = []
    before = ""
    for sentence, clause in plain_clauses(text):
        each = _clause(sentence, clause, before)
        found += [each] if each and not _PASSING.search(each.rest) else []
        before = "" if each else clause
    return tuple(found)


def _clause(sentence: str, text: str, before: str) -> _Clause | None:
    start = found[0] if (found := _START.search(lower := _REASON.sub("", text.lower()))) else ""
    lower = lower.replace(start, "")
    values, former, pieces, end = list[str](), list[str](), list[str](), 0
    for value in VALUE_IN_TEXT.finditer(lower):
        if value[0].isdigit() and _IS_SUBJECT.match(lower, value.end()):
            continue  # "oven 2 is off"
        lead = _FORMER_BEFORE.search(lower, end, value.start())
        is_former = lead and (lead[0] != "from " or lower.startswith(" to ", value.end()))
        (former if is_former or _FORMER_AFTER.match(lower, value.end()) else values).append(value[0])
        pieces.append(lower[end : lead.start() if lead and is_former else value.start()])
        end = value.end()
    if not (values or start) and (name := _NAME_AT_END.search(text)):
        begin, end = name.span(1 if name[1] else 2)
        values, pieces = [text[begin:end]], [lower[:begin]]
    if not values:
        return None
    rest, changes = _CHANGE.subn(" ", " | ".join([*pieces, lower[end:]]))
    is_changed = bool(changes or start or former)
    words, earlier = _words(rest), _words(_CHANGE.sub(" ", before.lower()))
    return _Clause(sentence, text, rest, words, earlier, tuple(values), tuple(former), start, is_changed)


def _words(text: str) -> tuple[str, ...]:
    found = _WORD.findall(_CHINESE_LINKING.sub(" ", text))
    stems = (lexicon.stem(ATTRIBUTES[w].name if w in ATTRIBUTES else w) if w.isascii() else w for w in found)
    return tuple(stem for stem in stems if stem not in _LINKING)


def _changed(old: _Clause, new: _Clause) -> tuple[str, str] | None:
    """The one value that differs. A day and a time count as one."""
    before, after = ([_claim(value) for value in each.values] for each in (old, new))
    gone = [ours for ours in before if not any(is_same_value(ours, theirs) for theirs in after)]
    fresh = [theirs for theirs in after if not any(is_same_value(ours, theirs) for ours in before)]
    pairs = [(ours, theirs) for ours in gone for theirs in fresh if _replaces(ours, theirs)]
    is_moment = {each.unit for each in fresh} == {"date", "clock"} and len(fresh) == len(pairs) == 2
    if not (len(pairs) == len(fresh) == 1 or is_moment):
        return None
    if pairs[0][0].unit == "text" and not _is_renamed(old, new):
        return None
    is_named = any(not _replaces(pairs[0][0], _claim(value)) for value in new.former)
    return (pairs[0][0].value, pairs[0][1].value) if is_named or not new.former else None


def _is_same_matter(old: _Clause, new: _Clause, *, is_reply: bool) -> bool:
    """People shorten what they have named before, but they keep what tells it from others of its kind."""
    if not new.words:  # "standup clashes with the school run, moved to 10"
        is_continued = bool(new.before) and new.before[0] in old.words and old.words <= {*new.before}
        return new.changes and bool(old.words) and (is_continued or (is_reply and not new.before))
    if not new.words <= old.words or new.words <= lexicon.FUNCTION_WORDS:
        return False
    if new.words == old.words or new.former:
        return len(new.words) > bool(HAN.search(new.rest))
    telling = _WORD.findall(_CHINESE_LINKING.sub("", _VAGUE.sub("", new.rest)))
    if sum(2 if word.isascii() else 1 for word in telling if lexicon.stem(word) not in _LINKING) < 2:
        return False
    # "Acme budget" is not short for "Acme marketing budget".
    if (
        (kind := re.search(r"\w+ (?=budget)|..(?=预算)", old.rest))
        and kind[0] not in new.rest
        and "项目" not in kind[0]
    ):
        return False
    return _names(new) or not _names(old)


def _is_renamed(old: _Clause, new: _Clause) -> bool:
    """Any word may be a name, so it takes a word of change, and the same words before it."""
    ours, theirs = (plain(each.values[0]) for each in (old, new))
    is_other = ours not in theirs and theirs not in ours and not VALUE_IN_TEXT.search(f"{ours} {theirs}")
    return is_other and new.changes and old.words_in_order[-len(new.words_in_order) :] == new.words_in_order


def _names(clause: _Clause) -> bool:
    return has_name(VALUE_IN_TEXT.sub(" ", clause.text))


def _claim(value: str) -> Claim:
    # "40 pallets" is read whole where it can be, and otherwise as its figure.
    return make_claim("it", "", value.partition(" ")[0] if value[0].isdigit() and not parse_value(value) else value, 0)


def _replaces(old: Claim, new: Claim) -> bool:
    if "clock" in (old.unit, new.unit):
        old, new = (make_claim("it", "time", each.value, 0) if is_hour(each.value) else each for each in (old, new))
    return compare(old, replace(new, changes=True)) is Verdict.REPLACES
