"""The claims that a message makes: each value in an asserted clause, with the words that say what it belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.extract import lexicon
from memroute.extract.analysis import Analysis
from memroute.extract.dates import find_periods
from memroute.extract.tokens import CAPITALISED, Trait, normalise
from memroute.facts.claims import cues
from memroute.facts.claims.clauses import MOST_CHARACTERS, Clause, read_clauses
from memroute.facts.claims.model import Claim
from memroute.facts.claims.naming import find_named
from memroute.facts.claims.profile import HOME, Said, self_statements, stated_relations
from memroute.facts.claims.stating import keys_for, relation_claim, subject_and_attribute, trait_claim
from memroute.facts.claims.terms import ATTRIBUTES, Word, content_words, terms_of
from memroute.facts.claims.values import Value, find_values, is_counted_thing

_MOST_CLAIMS = 12
_MOST_ABOUT = 6
_MOST_CONTEXT = 30
_LOOK_BACK = 3
# A message in English with no digit, capital or attribute makes no claim without one of these.
_SIGNS = frozenset(ATTRIBUTES) | {
    lexicon.stem(word)
    for word in """
    switch change move swap migrate relocate take hand inherit replace depend rely block member part belong join prefer
    love like enjoy hate vegan vegetarian pescatarian diabetic intolerant eat drink promote review hold pending approve
    sign settle cancel reject await instead monday tuesday wednesday thursday friday saturday sunday noon team
    """.split()
}
_LINK = re.compile(
    r"(?:\b(?:is|are|be|am|at|to|on|by|of|in|now|still|due|until|for|about|around|only|just|got|have|has)|'s|'re|[:=→>~]"
    r"|[是为到成至在按共有要剩了于约定改])\s*(?:the |next |this |every )?$",
    re.IGNORECASE,
)
_COPULA = re.compile(
    r"\b(?:is|are|be|am|now|still|stays?|due|costs?|to|by)\b|'s (?:on|at|in)\b|[:=→>是为到成至在叫用由归给]"
)
_COPULA_NEXT = re.compile(r"(?:'s)? (?:\w+ ){0,2}?(?:is|are|has|was)\b|的")
_QUALIFIER = re.compile(r"\s*(?:\w+ )?(?:for|of|on|at|in) ((?:\S+ ?){1,4})")
_FROM = re.compile(r"(?:\bfrom (?:the )?|[从由])\s*$", re.IGNORECASE)
_TO = re.compile(r"\bto\b|[到成为至给]")
_ONWARDS = re.compile(r"起|开始|以后|之后| onwards?")
_OWN = re.compile(
    r"\b(?:my|i'?m|i am|i (?:have|use|take|drive|got|pay|weigh|run|work|sit|park|charge))\b|我(?![们司方])",
    re.IGNORECASE,
)
_ACTS = re.compile(r"\b(?:i'?m|i am) \w+ing (?:the|our)|我(?:已经|刚)?[把将给]|[跟和让给帮]我", re.IGNORECASE)
_REFERS = re.compile(r"\b(?:it|its|that|they|she|he)\b|[它他她]|那个|这个|还是|\bstill\b", re.IGNORECASE)
_ONE_OF_SEVERAL = re.compile(r"\w (?:and|&) [A-Z]|[、和]")


def read_claims(text: str, analysis: Analysis, at: int, zone: ZoneInfo, earlier: Sequence[str] = ()) -> list[Claim]:
    """`earlier` holds the topic's last texts, oldest first. It is read only for a sentence without a subject."""
    if not _may_claim(text, analysis):
        return []
    message = _Message(text, at, zone, earlier)
    claims = [claim for place in range(len(message.clauses)) for claim in message.claims_in(place)]
    if not claims or cues.NOT_MEANT(message.text) or cues.ONLY_ONCE(message.text):
        return []
    unique = {(claim.normal, claim.keys): claim for claim in claims}
    return list(unique.values())[:_MOST_CLAIMS]


def _may_claim(text: str, analysis: Analysis) -> bool:
    if not analysis.traits & Trait.SUBSTANCE.value:
        return False
    if not text.isascii() or analysis.traits & Trait.NUMBER.value or not _SIGNS.isdisjoint(analysis.terms):
        return True
    return any(token.tag == CAPITALISED or token.lower == "now" for token in analysis.tokens)


class _Subject(NamedTuple):
    words: tuple[Word, ...]
    setting: tuple[Word, ...] = ()  # what was said before it, which may name it
    borrowed: bool = False
    leaned_on: tuple[int, ...] = ()


class _Message:
    def __init__(self, text: str, at: int, zone: ZoneInfo, earlier: Sequence[str]) -> None:
        self.text = normalise(text[:MOST_CHARACTERS])
        self.clauses = read_clauses(text)
        self._at, self._zone, self._earlier = at, zone, earlier
        self._values = [_values_in(clause.text) if clause.asserted else [] for clause in self.clauses]

    def claims_in(self, place: int) -> Iterator[Claim]:
        clause = self.clauses[place]
        if not clause.asserted or clause.past:
            return
        if said := self._of_speaker(place):
            for each in said:
                changes = each.changes or self._changes(place)
                claim = trait_claim(each.trait, each.value, self._held_from(place) if changes else self._at)
                yield replace(
                    claim, span=clause.span, changes=changes, many=claim.many or bool(cues.ADDITION(clause.text))
                )
            return
        relations = [claim for found in stated_relations(clause.text) if (claim := relation_claim(*found, self._at))]
        if relations:
            if not cues.NEGATION(clause.text):
                yield from (replace(claim, span=clause.span) for claim in relations)
            return
        for value in self._values[place]:
            if self._is_claimed(place, value) and (stated := self._claim(place, value)):
                yield stated

    def _of_speaker(self, place: int) -> list[Said]:
        text = self.clauses[place].text
        if said := [each for each in self_statements(text) if each.trait.many or not cues.NEGATION(text[: each.start])]:
            return said
        # "I moved last month, it's 9 Wicklow Mews"
        for value in self._values[place]:
            if value.unit == "place" and not content_words(text[: value.start - value.lead]) and self._moved_house:
                return [Said(HOME, text[value.start : value.end], value.start, True)]
        return []

    @cached_property
    def _moved_house(self) -> bool:
        personal = (clause.text for clause in self.clauses if clause.asserted and not cues.NEGATION(clause.text))
        return any((match := cues.MOVED_HOUSE(text)) and not content_words(text[: match.start()]) for text in personal)

    def _is_former(self, place: int, value: Value) -> bool:
        clause = self.clauses[place]
        before, after = clause.text[: value.start], clause.text[value.end :]
        left = _FROM.search(before) and any(
            other.start > value.start and other.family == value.family for other in self._values[place]
        )
        return bool(
            clause.past
            or cues.NEGATION(before)
            or cues.REPLACED(before)
            or cues.VOID(after)
            or (left and _TO.search(after))
        )

    @cached_property
    def _former(self) -> list[Value]:
        return [value for place, values in enumerate(self._values) for value in values if self._is_former(place, value)]

    def _is_claimed(self, place: int, value: Value) -> bool:
        """False of a value that is past, that dates a change, or that only picks the subject out: "room 4 is free"."""
        text, values = self.clauses[place].text, self._values[place]
        before = text[: value.start]
        if value in self._former or (value.family == "day" and _dates_a_change(text, value)):
            return False
        if value.family in ("name", "status") or _LINK.search(before):
            return True
        later = [other for other in values if other.start > value.start and other not in self._former]
        if value.kind == "amount" and value.unit and not is_counted_thing(value.unit):
            return True
        if any(other.family != "clock" or other.start > value.end + 4 for other in later):
            return False
        return value.kind == "version" or not (
            _COPULA_NEXT.match(text, value.end) or (value.unit == "code" and not before)
        )

    def _changes(self, place: int) -> bool:
        """A word of change counts in its own clause, and in a neighbour that has no value to spend it on."""
        near = range(max(0, place - 1), min(len(self.clauses), place + 2))
        return self._corrects or any(
            self.clauses[other].asserted
            and (other == place or not self._values[other])
            and cues.CHANGE(self.clauses[other].text)
            and (other == place or not cues.NEGATION(self.clauses[other].text))
            for other in near
        )

    @cached_property
    def _corrects(self) -> bool:
        return bool(cues.RETRACTION(self.text))

    def _held_from(self, place: int, value: str = "") -> int:
        """The start of a past time that is named with the change, or else the time of the message."""
        for clause in reversed(self.clauses[max(0, place - 1) : place + 1]):
            if clause is not self.clauses[place] and not cues.CHANGE(clause.text):
                continue
            text = clause.text.replace(value, " ") if value else clause.text
            for period in find_periods(text, self._at, self._zone):
                ended = period.end <= self._at or period.phrase.lower().startswith("since")
                if ended and period.start > 0 and not _AHEAD.search(text):
                    return period.start
        return self._at

    def _words_around(self, place: int, value: Value) -> tuple[Word, ...]:
        text = self.clauses[place].text
        before, after = self._without_values(place, value, 0, value.start - value.lead), text[value.end :]
        words = content_words(before)
        if not any(word.terms[0][0] != "~" for word in words) or not after.isascii():
            return words + content_words(self._without_values(place, value, value.end, len(text)))[:4]
        if qualifier := _QUALIFIER.match(after):
            start = value.end + qualifier.start(1)
            words += content_words(self._without_values(place, value, start, value.end + qualifier.end()))
        return words

    def _without_values(self, place: int, value: Value, start: int, end: int) -> str:
        """A stretch of the clause, less the values that are claimed themselves or past. The rest name the subject."""
        text, pieces = self.clauses[place].text, []
        for other in self._values[place]:
            if other is value or other.end <= start or other.start >= end:
                continue
            names_subject = other.family == "name" and value.family != "name" and other.start < value.start
            if (
                other in self._former
                or _dates_a_change(text, other)
                or (self._is_claimed(place, other) and not names_subject)
            ):
                pieces.append(text[start : other.start])
                start = other.end
            elif other.family != "name":
                pieces += [text[start : other.start], _label(other)]
                start = other.end
        return " ".join([*pieces, text[start:end]])

    def _subject(self, place: int, value: Value, changes: bool) -> _Subject:
        words = self._words_around(place, value)
        setting = tuple(
            word
            for other in range(max(0, place - 3), place)
            for word in content_words(self._without_values(other, value, 0, len(self.clauses[other].text)))
        )
        if any(word.terms[0][0] != "~" for word in words):
            return _Subject(words, setting if len(words) < 3 and not any(word.is_name for word in words) else ())
        refers = changes or _REFERS.search(self.clauses[place].text)
        if not refers or (any(word.is_name for word in setting) and not self._corrects):
            return _Subject(words, setting) if words else _Subject(setting[-_MOST_ABOUT:], (), True)
        leaned_on, heard = self._antecedent(value)
        if words:
            return _Subject(words, heard + setting, False, leaned_on)
        return _Subject((heard if self._corrects and heard else setting[-_MOST_ABOUT:] + heard), (), True, leaned_on)

    def _antecedent(self, value: Value) -> tuple[tuple[int, ...], tuple[Word, ...]]:
        """The earlier message that "it" points at: the last with a value of this type, or with a name, or any words."""
        best: tuple[int, tuple[int, ...], tuple[Word, ...]] = (0, (), ())
        for position in range(len(self._earlier))[-_LOOK_BACK:]:
            text = normalise(self._earlier[position][:200])
            rivals = [other for other in _values_in(text) if other.family == value.family]
            words = content_words(text[: rivals[0].start - rivals[0].lead]) if rivals else ()
            rank = 3 if words else 0
            if not words and (words := content_words(text)):
                rank = 2 if any(word.is_name for word in words) else 1
            if words and rank >= best[0]:
                best = (rank, (position,), words[:_MOST_ABOUT])
        return best[1:]

    def _claim(self, place: int, value: Value) -> Claim | None:
        clause = self.clauses[place]
        text, before = clause.text, clause.text[: value.start]
        former = tuple(other.normal for other in self._former if other.family == value.family)
        changes = bool(former) or self._changes(place)
        once = value.family != "status" and cues.ONCE(text)
        if (once or (value.family != "status" and cues.EPISODE(before))) and not cues.CHANGE(text):
            return None
        if not before.strip() and cues.NEGATION(text):
            return None
        subject = self._subject(place, value, changes)
        counted = (
            (value.unit,) if value.family == "number" and is_counted_thing(value.unit) and value.unit.isascii() else ()
        )
        about = terms_of(subject.words)
        if not (about or former) or (len(about) > _MOST_ABOUT + 2 and not subject.borrowed):
            return None
        setting = terms_of(subject.setting)
        names = terms_of(tuple(word for word in subject.words + subject.setting if word.is_name))
        owner = value.unit == "person" and ("~owner" in about or _HANDS.search(text) is not None)
        personal = bool(value.normal and _OWN.search(before) and not _ACTS.search(before))
        name, attribute = subject_and_attribute(subject.words, subject.setting, value, owner)
        said = text[value.start : value.end].strip()
        return Claim(
            subject="" if personal else name,
            attribute=f"{name} {attribute}".strip() if personal else attribute,
            value=said if value.normal else "",
            kind=value.kind,
            normal=value.normal,
            keys=keys_for(value, about, setting, former),
            held_from=self._held_from(place, said) if changes else self._at,
            span=clause.span,
            about_speaker=personal,
            changes=changes,
            many=bool(value.family == "name" and _ONE_OF_SEVERAL.search(said))
            or bool(cues.ADDITION(text) and not (changes and value.family != "name")),
            leaned_on=subject.leaned_on,
            relation="owns" if owner else None,
            definite=bool(name or personal)
            and value.kind != "text"
            and len(about) <= 5
            and not clause.hedged
            and (owner or bool(_COPULA.search(before)) or (bool(about) and about[-1][0] == "~")),
            family=value.family,
            unit=value.unit,
            about=about,
            names=names[:_MOST_ABOUT],
            context=f" {' '.join(dict.fromkeys(about + counted + setting + self._terms))} ",
            former=former,
            borrowed=subject.borrowed,
            hedged=clause.hedged or bool(once),
            personal=personal,
        )

    @cached_property
    def _terms(self) -> tuple[str, ...]:
        """Chinese words stay whole, so that any part of one can be found."""
        words = (word for clause in self.clauses for word in content_words(clause.text))
        found = (
            term
            for word in words
            for term in (
                word.terms if word.text.isascii() else (word.text, *(term for term in word.terms if term[0] == "~"))
            )
        )
        return tuple(found)[:_MOST_CONTEXT]


_AHEAD = re.compile(
    r"\b(?:will|starting|from|effective|until|by|to)\b(?= (?:the |next )?(?:\d|[A-Z][a-z]+ \d|\w+day))|起|开始"
)
_HANDS = re.compile(
    r"(?i)\b(?:over|hand(?:ed|ing|s)|inherit\w+|pass(?:ed|es|ing)|look\w* after|head\w+)\b|[交转]给|归|由|接替"
)


def _values_in(text: str) -> list[Value]:
    return find_named(text, find_values(text))


def _label(value: Value) -> str:
    """A value as one word of a subject, which no other value can be taken for."""
    return "n" + "".join(character if character.isalnum() else "x" for character in value.normal) + "0"


def _dates_a_change(text: str, value: Value) -> bool:
    return value.family == "day" and bool(cues.EFFECTIVE(text[: value.start]) or _ONWARDS.match(text, value.end))
