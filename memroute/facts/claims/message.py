"""One message's clauses, and the part that each value plays in them: claimed, past, or naming the subject."""

import re
from functools import cached_property

from memroute.facts.claims import cues
from memroute.facts.claims.clauses import MOST_CHARACTERS, read_clauses
from memroute.facts.claims.gist import Gist
from memroute.facts.claims.naming import find_named, named
from memroute.facts.claims.spotting import Spot, phrase_around, spot_words
from memroute.facts.claims.terms import Word, content_words, is_attribute
from memroute.facts.claims.values import Value, find_values, is_counted_thing
from memroute.text.tokens import normalise

_MOST_VALUES = 6  # a clause with more is a table or a log
_MOST_SPOTTED = 2  # in a clause
_LEAST_ODDS, _LEAST_ODDS_BESIDE = -2.5, -1.0  # for a value that no pattern claims; and beside one that is claimed
_LIKELY_GIST, _FURTHEST_BEHIND = -1.5, 2.0
_ADDRESS = re.compile(r"[!-~]+ ?[:,] ")
_LINK = re.compile(
    r"(?:\b(?:is|are|be|am|at|to|on|by|of|in|now|still|due|until|for|about|around|only|just|got|have|has"
    r"|running)|'s|'re"
    r"|[:=→>~是为到成至在按共有要剩了于约定改])\s*(?:the |next |this |every )?$",
    re.IGNORECASE,
)
_COPULA_NEXT = re.compile(r"(?:'s)? (?:\w+ ){0,2}?(?:is|are|has|was)\b|的")
_LINKED_LABEL = re.compile(r"\b(?:is|in|on|at|to) [a-z]+ $")
_AGENT = re.compile(
    r"\b(?:(?:mov|chang|rais|reduc|increas|lower|push|bump|switch|extend|shift)(?:ed|ing|e)?|drop(?:ped)?"
    r"|cut|upped|set|says?|said)\b"
    r"|^after (?:the |that |our )?\w+(?: thing)?"
    r"|[讲说让把将](?![课座话明])|通知|要求"
)
_CONTACT = re.compile(r"(?P<phone>\+?\d{10,13})|(?P<email>.+@.+)")
_HEAD_FIRST = re.compile(" (?:for|of|on) ")
_IS_NEXT = re.compile(r"(?: [a-z]+)? (?:is|are) ")
_TAKEN_FROM = re.compile(r"\bover\b.* from $")
_NOUN_NEXT = re.compile(r"(?:'s)? [a-z]+")
_QUALIFIER = re.compile(r"\s*(?:\w+ )?(?:for|of|on|at|in) ((?:\S+ ?){1,4})")
_FROM = re.compile(r"(?:\bfrom (?:the )?|[从由])\s*$", re.IGNORECASE)
_TO = re.compile(r"\bto\b|[到成为至给]")
_ARROW_NEXT = re.compile(r"\s*(?:→|[-=]>|[改换变调涨降升减加][成为到至])")
_UNTIL = re.compile(r".* (?:till|until|but) ")  # "can't come till May 9" gives May 9
_ARROW = re.compile("→|[-=]>")
_ONWARDS = re.compile(r"起|开始|以后|之后|就[^是要]| onwards?")


def label(value: Value) -> str:
    """A value as a term, which no word can be taken for."""
    return f"#{value.normal}".replace(" ", "_")


class Message:
    """Clauses are named by their place in `clauses`."""

    def __init__(self, text: str) -> None:
        self.text = normalise(text[:MOST_CHARACTERS])
        self._is_addressed = bool(_ADDRESS.match(self.text))
        self.clauses = read_clauses(text)
        self.values = [_values_in(clause.text) if clause.asserted else [] for clause in self.clauses]

    @cached_property
    def corrects(self) -> bool:
        return bool(cues.RETRACTION(self.text) or (cues.APOLOGY(self.text) and cues.STAYS(self.text)))

    @cached_property
    def former(self) -> list[list[Value]]:
        return [
            [value for value in values if self._is_former(place, value)] for place, values in enumerate(self.values)
        ]

    @cached_property
    def claimed(self) -> list[list[Value]]:
        return [
            [value for value in values if self._is_claimed(place, value)] for place, values in enumerate(self.values)
        ]

    def setting(self, place: int) -> list[str]:
        """What kind of clause it is, in what kind of message."""
        return ["addressed"] * self._is_addressed + ["change"] * self.clauses[place].changes

    def candidates(self, place: int, gist: Gist) -> list[tuple[Value, float]]:
        """The values that a clause may be giving, with their odds: those claimed, and whatever else looks like one."""
        text, values, claimed = self.clauses[place].text, self.values[place], self.claimed[place]
        if not (gist.tells or claimed):
            return []
        spots = spot_words(text, values, self.setting(place))
        found = [(value, max((spot.odds for spot in spots if _meet(spot, value)), default=0)) for value in claimed]
        least = _LEAST_ODDS_BESIDE if any(odds > _LEAST_ODDS_BESIDE for _, odds in found) else _LEAST_ODDS
        least -= (self.clauses[place].changes or max(gist) > _LIKELY_GIST) and not found
        least = max(least, gist.least_odds)
        counted = [value.end + 1 for value in claimed if is_counted_thing(value.unit)]  # the "chairs" of "40 chairs"
        free = [s for s in spots if s.start not in counted and not any(_meet(s, value) for value in claimed)]
        for _ in range(_MOST_SPOTTED):
            if not free or (peak := max(free, key=lambda spot: spot.odds)).odds < least:
                break
            value = next((value for value in values if _meet(peak, value)), None)
            if value is None:
                start, end, _ = phrase_around(peak, [s for s in free if not any(_meet(s, each) for each in values)])
                value = named(start, text[start:end], "", plain=text[start].islower())
            free = [spot for spot in free if not _meet(spot, value)]
            if value.normal and not (self._is_aside(place, value) or self._is_former(place, value)):
                found.append((value, peak.odds))
                least = max(least, peak.odds - _FURTHEST_BEHIND)
        return [(value, odds) for value, odds in found if odds >= _LEAST_ODDS - 1]

    def _is_former(self, place: int, value: Value) -> bool:
        clause = self.clauses[place]
        before, after = clause.text[: value.start], clause.text[value.end :]
        followed = any(other.start > value.start and other.family == value.family for other in self.values[place])
        left = (_FROM.search(before) and _TO.search(after)) or (value.family != "name" and _ARROW_NEXT.match(after))
        return bool(
            clause.past
            or (followed and left)
            or cues.NEGATION(_UNTIL.sub("", before))
            or cues.REPLACED(before)
            or _TAKEN_FROM.search(before)
            or cues.VOID(after)
        )

    def _is_aside(self, place: int, value: Value) -> bool:
        """Whether it is a past value, or the date from which a change holds."""
        text = self.clauses[place].text
        dates = value.family == "day" and (cues.EFFECTIVE(text[: value.start]) or _ONWARDS.match(text, value.end))
        return bool(dates) or value in self.former[place]

    def _is_claimed(self, place: int, value: Value) -> bool:
        """False of a value that only picks the subject out: "room 4 is free", "the Saturday market"."""
        text = self.clauses[place].text
        before = text[: value.start]
        if self._is_aside(place, value):
            return False
        noun = _NOUN_NEXT.match(text, value.end)
        if value.family == "day" and noun and before.lower().endswith(("the ", "our ")) and content_words(noun[0]):
            return False
        if value.family == "name":  # the Sysco of "our rep at Sysco is Dominic" is no value
            first = self.values[place][0]
            in_charge = (
                first is not value
                and first.unit == "person"
                and not content_words(text[: first.start])
                and text.isascii()
            )
            return not (in_charge or (content_words(before) and _IS_NEXT.match(text, value.end)))
        if value.unit == "code" and before.endswith("the ") and value.normal[0].isalpha():
            return False
        if value.family == "status" or _LINK.search(before):
            return True
        if value.kind == "amount" and value.unit and not is_counted_thing(value.unit):
            return True
        later = [
            other for other in self.values[place] if other.start > value.start and not self._is_aside(place, other)
        ]
        words = content_words(before)
        if value.family in ("day", "clock"):
            return not _COPULA_NEXT.match(text, value.end) and all(
                (other.family in ("day", "clock") and other.start <= value.end + 4) or (words and other.unit == "place")
                for other in later
            )
        if any(other.family != "name" or _COPULA_NEXT.match(text, value.end) for other in later):
            return False
        if value.kind == "version" or (value.unit and value.unit != "code"):
            return value.kind == "version" or not _COPULA_NEXT.match(text, value.end)
        # A bare number or a code needs a label before it, or the clause to itself.
        labelled = bool(words) and (is_attribute(words[-1]) or words[-1].is_name or _LINKED_LABEL.search(before))
        closes = (value.unit != "code" or bool(words)) and len(words) <= 3 and not content_words(text[value.end :])
        figure = "," in text[value.start : value.end] or (bool(words) and not text.isascii())
        return not _COPULA_NEXT.match(text, value.end) and bool(labelled or closes or figure)

    def changes(self, place: int) -> bool:
        """A word of change, or a reason for one, counts in any clause that has no value of this type to spend it on."""
        clause = self.clauses[place]
        if self.corrects or clause.changes or len(_ARROW.findall(clause.text)) == 1:  # more are a path
            return True
        if clause.follows or clause.text.endswith(("了", "啦")):  # a final 了 marks a new state
            return True
        families = {value.family for value in self.claimed[place]} - {"status"}
        for other, near in enumerate(self.clauses[: place + 3]):
            if other == place or other < place - 3 or not near.asserted:
                continue
            unspent = families.isdisjoint(value.family for value in self.claimed[other])
            if unspent and near.changes and not cues.NEGATION(near.text):
                return True
            if other < place and cues.UPSET(near.text):
                return True
        return False

    def words_around(self, place: int, value: Value) -> tuple[Word, ...]:
        """The words of its own clause that say what a value belongs to."""
        text = self.clauses[place].text
        words = self.words(place, 0, value.start - value.lead, value)
        if head := _HEAD_FIRST.search(text, 0, value.start):  # "the budget for Atlas" is "the Atlas budget"
            words = self.words(place, head.end(), value.start - value.lead, value) + self.words(
                place, 0, head.start(), value
            )
        # In "the sellers dropped Linden to $589k", the sellers are no part of the subject.
        if agent := _AGENT.search(text, 0, value.start):
            acted_on = self.words(place, agent.end(), value.start - value.lead, value)
            if agent[0] in ("讲", "说", "通知", "says", "said") or not all(map(is_attribute, acted_on)):
                words = acted_on
        if value.unit == "code" and (implied := _CONTACT.fullmatch(value.normal)):
            words += (Word(implied.lastgroup or "", (f"~{implied.lastgroup}",), False),)
        if all(is_attribute(word) or word.is_action for word in words):
            return self.words(place, value.end, len(text), value)[:4] + words
        end = value.end
        if qualifier := _QUALIFIER.match(text, end):
            words, end = self.words(place, *qualifier.span(1), value) + words, qualifier.end()
        # What trails the value may name the attribute (门店9点开门), but as often is beside the point.
        trailing = self.words(place, end, len(text), value)[:2]
        return words + tuple(word._replace(is_name=False, is_action=True) for word in trailing)

    def words(self, place: int, start: int, end: int, value: Value) -> tuple[Word, ...]:
        """A stretch of a clause, less the other values that are claimed or past. The rest name the subject."""
        text = self.clauses[place].text
        words: list[Word] = []
        for other in self.values[place]:
            if other is value or other.end <= start or other.start >= end:
                continue
            elsewhere = value not in self.claimed[place]
            names_subject = other.family == "name" and (elsewhere or other.start < value.start)
            if (
                names_subject or (other.family == "name" and other not in self.claimed[place])
            ) and other not in self.former[place]:
                continue
            words += content_words(text[start : other.start])
            if other not in self.claimed[place] and not self._is_aside(place, other):
                words.append(Word(text[other.start : other.end], (label(other),), True))
            start = other.end
        return (*words, *content_words(text[start:end]))


def _meet(spot: Spot, value: Value) -> bool:
    return spot.start < value.end and value.start < spot.end


def _values_in(text: str) -> list[Value]:
    typed = find_values(text)
    return find_named(text, typed)[:_MOST_VALUES] if len(typed) <= _MOST_VALUES else []
