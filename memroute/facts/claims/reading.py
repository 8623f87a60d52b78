"""The claims that a message makes: each value in an asserted clause, with the words that say what it belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from functools import cached_property
from zoneinfo import ZoneInfo

from memroute.extract import lexicon
from memroute.extract.analysis import Analysis
from memroute.extract.dates import find_periods
from memroute.extract.tokens import CAPITALISED, Trait
from memroute.facts.claims import cues
from memroute.facts.claims.message import Message, label
from memroute.facts.claims.model import Claim
from memroute.facts.claims.naming import WORD
from memroute.facts.claims.profile import HOME, Said, self_statements, stated_relations
from memroute.facts.claims.stating import keys_for, relation_claim, subject_and_attribute, trait_claim
from memroute.facts.claims.subjects import MOST_WORDS, Earlier, Subject, find_subject
from memroute.facts.claims.terms import ATTRIBUTES, IMPLIED, content_words, is_attribute, terms_of
from memroute.facts.claims.values import Value, is_counted_thing

_MOST_CLAIMS = 12
_MOST_CONTEXT = 30
# A message in English with no digit, capital or attribute makes no claim without one of these.
_SIGN_WORDS = """
    switch change move swap migrate relocate take hand inherit replace depend rely block member part belong join prefer
    love like enjoy hate vegan vegetarian pescatarian diabetic intolerant eat drink promote review hold pending approve
    sign settle cancel reject await instead monday tuesday wednesday thursday friday saturday sunday noon team use
"""
_SIGNS = frozenset(ATTRIBUTES).union(map(lexicon.stem, _SIGN_WORDS.split()))
_COPULA = re.compile(
    r"(?:\b(?:is|are|be|am|now|still|stays?|due|costs?|to|by|uses?|running)|'s|[a-z] ?[=→>])(?: (?:on|at|in|the|an?|for|about))* ?$"
    r"|[是为到成至在叫用由归给吃走去]了? ?$"
)
_OWN = re.compile(
    r"\b(?:my|i'?m|i am|i (?:have|use|take|drive|got|pay|weigh|run|work|sit|park|charge)|(?:put|moved) me)\b|我(?![们司方])",
    re.IGNORECASE,
)
_ACTS = re.compile(
    r"\b(?:i'?m|i am) \w+ing (?:the|our)|我(?:已经|刚)?(?:[把将给]|[挪放改调][到在成])|[跟和让给帮]我", re.IGNORECASE
)
_ONE_OF_SEVERAL = re.compile(r"\w (?:and|&) [A-Z]|..[、和]..")
_AHEAD = re.compile(
    r"\b(?:will|starting|from|effective|until|by|to) (?:the |next )?(?:\d|[A-Z][a-z]+ \d|\w+day)|起|开始"
)
_HANDS = re.compile(
    r"\b(?:over|hand(?:ed|ing|s)|inherit\w+|pass(?:ed|es|ing)|look\w* after|head\w+)\b|[交转]给|归|由|接替",
    re.IGNORECASE,
)


def read_claims(text: str, analysis: Analysis, at: int, zone: ZoneInfo, earlier: Sequence[str] = ()) -> list[Claim]:
    """`earlier` holds the topic's last texts, oldest first. It is read only for a sentence without a subject."""
    if not _may_claim(text, analysis):
        return []
    message = Message(text)
    reader = _Reader(message, at, zone, Earlier(earlier))
    claims: dict[tuple[str, tuple[str, ...]], Claim] = {}
    for place, clause in enumerate(message.clauses):
        if clause.asserted and not clause.past and len(claims) < _MOST_CLAIMS:
            for claim in reader.claims_in(place):
                claims.setdefault((claim.normal, claim.keys), claim)
    if not claims or cues.NOT_MEANT(message.text) or cues.ONLY_ONCE(message.text):
        return []
    return list(claims.values())[:_MOST_CLAIMS]


def _may_claim(text: str, analysis: Analysis) -> bool:
    if not analysis.traits & Trait.SUBSTANCE.value:
        return False
    if not text.isascii() or analysis.traits & Trait.NUMBER.value or not _SIGNS.isdisjoint(analysis.terms):
        return True
    return any(token.tag == CAPITALISED or token.lower in ("now", "be", "is", "are") for token in analysis.tokens)


class _Reader:
    def __init__(self, message: Message, at: int, zone: ZoneInfo, earlier: Earlier) -> None:
        self._message, self._at, self._zone, self._earlier = message, at, zone, earlier

    def claims_in(self, place: int) -> Iterator[Claim]:
        clause = self._message.clauses[place]
        if said := self._of_speaker(place):
            for each in said:
                changes = each.changes or self._message.changes(place)
                claim = trait_claim(each.trait, each.value, self._held_from(place, each.value) if changes else self._at)
                many = claim.many or bool(cues.ADDITION(clause.text))
                yield replace(claim, span=clause.span, changes=changes, many=many)
        elif relations := [
            each for found in stated_relations(clause.text) if (each := relation_claim(*found, self._at))
        ]:
            if not cues.NEGATION(clause.text):
                yield from (replace(claim, span=clause.span) for claim in relations)
        else:
            yield from filter(None, (self._claim(place, value) for value in self._message.claimed[place]))

    def _of_speaker(self, place: int) -> list[Said]:
        text = self._message.clauses[place].text
        if said := [each for each in self_statements(text) if each.trait.many or not cues.NEGATION(text[: each.start])]:
            return said
        # "I moved last month, it's 9 Wicklow Mews"
        for value in self._message.claimed[place]:
            if value.unit == "place" and not content_words(text[: value.start - value.lead]) and self._moved_house:
                return [Said(HOME, text[value.start : value.end], value.start, True)]
        return []

    @cached_property
    def _moved_house(self) -> bool:
        texts = (clause.text for clause in self._message.clauses if clause.asserted and not cues.NEGATION(clause.text))
        return any((match := cues.MOVED_HOUSE(text)) and not content_words(text[: match.start()]) for text in texts)

    def _held_from(self, place: int, said: str) -> int:
        """The start of a past time that is named with the change, or else the time of the message."""
        own, *before = reversed(self._message.clauses[max(0, place - 1) : place + 1])
        for clause in (own, *(clause for clause in before if cues.CHANGE(clause.text))):
            text = clause.text.replace(said, " ")
            past = (self._message.clauses[place].text[value.start : value.end] for value in self._message.former[place])
            for value in past:
                text = text.replace(value, " ")
            for period in find_periods(text, self._at, self._zone):
                begun = period.end <= self._at or period.phrase.lower().startswith("since")
                if begun and period.start > 0 and not _AHEAD.search(text):
                    return period.start
        return self._at

    def _claim(self, place: int, value: Value) -> Claim | None:
        message = self._message
        clause = message.clauses[place]
        text, before, said = clause.text, clause.text[: value.start], clause.text[value.start : value.end].strip()
        once = value.family != "status" and bool(cues.ONCE(text))
        for_a_while = bool(cues.FOR_A_WHILE(text))
        passing = once or for_a_while or (value.family != "status" and cues.EPISODE(before))
        if (passing and not cues.CHANGE(text)) or (not before.strip() and cues.NEGATION(text)):
            return None
        former = tuple(other.normal for values in message.former for other in values if other.family == value.family)[
            :4
        ]
        changes = bool(former) or message.changes(place)
        subject = find_subject(message, place, value, changes, self._earlier)
        about, setting = terms_of(subject.words), terms_of(subject.setting)
        if not (about or former) or (len(about) > MOST_WORDS + 2 and not subject.borrowed):
            return None
        if changes:
            former += subject.corrected
        owner = value.unit == "person" and ("~owner" in about or _HANDS.search(text) is not None)
        own_contact = value.unit == "code" and about in (("~phone",), ("~email",))
        personal = own_contact or bool(value.normal and _OWN.search(before) and not _ACTS.search(before))
        name, attribute = subject_and_attribute(subject.words, subject.setting, value, owner)
        several = value.family == "name" and _ONE_OF_SEVERAL.search(said) is not None
        trace = max(terms_of(content_words(said)), key=lexicon.rarity, default="") if value.family == "name" else ""
        if trace and trace in about and not subject.borrowed:
            return None  # "#ubuntu is the Ubuntu channel"
        firm = not clause.hedged and _is_firm(subject, value, before, owner)
        # Another value for the same thing, given in the same breath, is not replaced by this one.
        beside = tuple(
            label(other)
            for other in (message.claimed[place] if changes or value.kind == "version" else chain(*message.claimed))
        )[:MOST_WORDS]
        several = (
            several
            or sum(other.family == value.family != "number" for other in message.claimed[place]) > 1
            and value.family != "name"
        )
        counted = (value.unit,) if value.family == "number" and is_counted_thing(value.unit) else ()
        return Claim(
            subject="" if personal else name,
            attribute=f"{name} {attribute}".strip() if personal else attribute,
            value=said if value.normal else "",
            kind=value.kind,
            normal=value.normal,
            keys=keys_for(value, about, setting, former, trace),
            held_from=self._held_from(place, said) if changes else self._at,
            span=clause.span,
            about_speaker=personal,
            changes=changes,
            many=several or bool(cues.ADDITION(text) and not (changes and value.family != "name")),
            leaned_on=subject.leaned_on,
            relation="owns" if owner and name and len(about) <= MOST_WORDS else None,
            definite=firm
            and _is_presentable(subject, value, changes, owner)
            and (personal or bool(name) or not IMPLIED.issuperset(about)),
            firm=firm,
            family=value.family,
            unit=value.unit,
            about=about,
            names=terms_of(tuple(word for word in subject.words + subject.setting if word.is_name))[:MOST_WORDS],
            context=f" {' '.join(dict.fromkeys(about + counted + beside + setting + self._terms))} ",
            former=former,
            trace=trace,
            borrowed=subject.borrowed,
            hedged=clause.hedged or (once and (value.family == "clock" or value.unit == "place")) or for_a_while,
            personal=personal,
        )

    @cached_property
    def _terms(self) -> tuple[str, ...]:
        """The message's labels, then its words. Chinese words stay whole, so that any part of one can be found."""
        message = self._message
        spent = {*chain(*message.former), *chain(*message.claimed)}
        terms = [label(value) for value in chain(*message.values) if value not in spent][:MOST_WORDS]
        for clause in message.clauses:
            for word in content_words(clause.text):
                terms += (
                    word.terms if word.text.isascii() else (word.text, *(term for term in word.terms if term[0] == "~"))
                )
        return tuple(terms[:_MOST_CONTEXT])


def _is_presentable(subject: Subject, value: Value, changes: bool, owner: bool) -> bool:
    """Whether "subject, attribute: value" says on its own what the sentence said."""
    if subject.borrowed and not (subject.corrected and changes):
        return False
    named = any(word.is_name for word in subject.words)
    if value.family == "status":
        return named
    if owner or is_attribute(subject.words[-1]):
        return value.kind != "text" or changes
    return (
        value.kind != "text"
        and value.unit != "code"
        and (changes or named or value.unit in ("$", "€", "£", "¥", "%", "person"))
    )


def _is_firm(subject: Subject, value: Value, before: str, owner: bool) -> bool:
    if not 0 < len(subject.words) <= 4 or value.unit == WORD:
        return False
    attribute = value.family != "name" and any(map(is_attribute, subject.words))
    opens = not before.strip() and (value.family == "name" or value.kind == "version")  # "Priya is our accountant"
    return owner or attribute or opens or value.family == "status" or bool(_COPULA.search(before))
