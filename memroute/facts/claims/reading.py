"""The claims that a message makes: each value in an asserted clause, with the words that say what it belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, islice
from zoneinfo import ZoneInfo

from memroute.facts.claims import cues
from memroute.facts.claims.clauses import MOST_CHARACTERS
from memroute.facts.claims.gist import gist_of
from memroute.facts.claims.message import Message, label
from memroute.facts.claims.model import Claim
from memroute.facts.claims.profile import HOME, Said, may_tell_of_speaker_or_relation, self_statements, stated_relations
from memroute.facts.claims.stating import keys_for, relation_claim, subject_and_attribute, trait_claim, whole_key
from memroute.facts.claims.subjects import MOST_WORDS, Earlier, Subject, find_subject
from memroute.facts.claims.terms import IMPLIED, content_words, is_attribute, stated_words, terms_of
from memroute.facts.claims.values import Value, is_counted_thing
from memroute.text import lexicon
from memroute.text.analysis import Analysis
from memroute.text.dates import find_periods
from memroute.text.tokens import Trait

_MONEY = ("$", "€", "£", "¥")
_MOST_CLAIMS = 12
_LEAST_DEFINITE, _LEAST_LISTENING = -0.7, -1.5  # log odds
_MOST_ABOUT, _MOST_FORMER, _MOST_CONTEXT = 8, 4, 30
_COPULA = re.compile(
    r"(?:\b(?:is|are|be|am|now|still|stays?|due|costs?|to|by|uses?|running)|'s|[a-z] ?[=→>])"
    r"(?: (?:on|at|in|the|an?|for|about))* ?$"
    r"|[是为到成至在叫用由归给吃走去]了? ?$"
)
_OWN = re.compile(
    r"\b(?:my|i'?m|i am|i (?:have|use|take|drive|got|pay|weigh|run|work|sit|park|charge)|(?:put|moved) me)\b"
    r"|我(?![们司方])",
    re.IGNORECASE,
)
_ACTS = re.compile(
    r"\b(?:i'?m|i am) \w+ing (?:the|our)|我(?:已经|刚)?(?:[把将给]|[挪放改调][到在成])|[跟和让给帮]我", re.IGNORECASE
)
_OUTRIGHT = re.compile(
    r" (?:(?:is|are|now|due) (?:[$\d]|[A-Z][a-z]+ \d|[A-Z][a-z]+day)|(?:owns|leads|manages|handles) |tak\w+ over )"
    r"|'s [$\d]|[A-Z]\w+ is (?:in|at) "
)
_ONE_OF_SEVERAL = re.compile(r"\w and [A-Z]|..[、和]..")
_AHEAD = re.compile(
    r"\b(?:will|starting|beginning|effective|until)\b|\b(?:from|by|to) (?:the )?(?:\d|[A-Z][a-z]+ \d|\w+day)|起|开始"
)
_HANDS = re.compile(
    r"\b(?:over|hand(?:ed|ing|s)|inherit\w+|pass(?:ed|es|ing)|look\w* after|heads|heading up)\b|[交转]给|归|由|接替",
    re.IGNORECASE,
)


def read_claims(text: str, analysis: Analysis, at: int, zone: ZoneInfo, earlier: Sequence[str] = ()) -> list[Claim]:
    return Reader(text, analysis, at, zone).claims(earlier)


class Reader:
    """Finds a message's values when it is made. Only what they belong to can depend on the messages before."""

    def __init__(self, text: str, analysis: Analysis, at: int, zone: ZoneInfo) -> None:
        is_telling = bool(text and analysis.traits & Trait.SUBSTANCE.value)
        self._gist = gist_of(analysis.tokens if is_telling else ())
        message = Message(text if is_telling and (self._gist.tells or _may_be_outright(text)) else "")
        self._message, self._at, self._zone = message, at, zone
        stated = (place for place, clause in enumerate(message.clauses) if clause.asserted and not clause.past)
        self._found = list(islice((each for place in stated for each in self._found_in(place)), _MOST_CLAIMS))
        if self._found and (cues.NOT_MEANT(message.text) or cues.ONLY_ONCE(message.text)):
            self._found = []

    def claims(self, earlier: Sequence[str]) -> list[Claim]:
        """`earlier` holds the topic's last texts, oldest first."""
        self._earlier = Earlier(earlier)
        claims: dict[tuple[str, tuple[str, ...]], Claim] = {}
        for found in self._found:
            if claim := found if isinstance(found, Claim) else self._claim(*found):
                claims.setdefault((claim.normal, claim.keys), claim)
        return [
            claim for claim in claims.values() if claim.definite or claim.slot or claim.odds >= self._gist.least_odds
        ]

    def _found_in(self, place: int) -> Iterator[Claim | tuple[int, Value, float]]:
        clause = self._message.clauses[place]
        if said := self._of_speaker(place):
            for each in said:
                changes = each.changes or self._message.changes(place)
                claim = trait_claim(each.trait, each.value, self._held_from(place, each.value) if changes else self._at)
                many = claim.many or bool(cues.ADDITION(clause.text))
                yield replace(claim, span=clause.span, changes=changes, many=many, definite=each.is_outright)
        elif relations := [
            link for found in stated_relations(clause.text) if (link := relation_claim(*found, self._at))
        ]:
            if not cues.NEGATION(clause.text):
                yield from (replace(claim, span=clause.span) for claim in relations)
        else:
            yield from ((place, *found) for found in self._message.candidates(place, self._gist))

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
        for clause in (own, *(clause for clause in before if clause.changes)):
            text = clause.text.replace(said, " ")
            past = (self._message.clauses[place].text[value.start : value.end] for value in self._message.former[place])
            for value in past:
                text = text.replace(value, " ")
            for period in find_periods(text, self._at, self._zone):
                begun = period.end <= self._at or period.phrase.lower().startswith("since")
                if begun and period.start > 0 and not _AHEAD.search(text):
                    return period.start
        return self._at

    def _claim(self, place: int, value: Value, odds: float) -> Claim | None:
        message = self._message
        clause = message.clauses[place]
        before, said = clause.text[: value.start], clause.text[value.start : value.end].strip()
        if not before.strip() and cues.NEGATION(clause.text):
            return None
        spotted, happened = value not in message.claimed[place], _only_happened(clause.text, value)
        former = [other.normal for other in chain(*message.former) if other.family == value.family][:_MOST_FORMER]
        changes = bool(former) or message.changes(place)
        subject = find_subject(message, place, value, changes, self._earlier)
        about, setting = terms_of(subject.words), terms_of(subject.setting)
        spelled = terms_of(content_words(said)) if value.family == "name" else ()
        circular = bool(spelled) and set(spelled) <= set(about)  # "#ubuntu is the Ubuntu channel"
        if circular and not subject.borrowed:
            return None
        if changes:
            former += subject.corrected
        trace = max(spelled, key=lexicon.rarity, default="")
        personal = _is_personal(before, value, about)
        owner = value.unit == "person" and not personal and ("~owner" in about or bool(_HANDS.search(clause.text)))
        name, attribute = subject_and_attribute(subject.words, subject.setting, value, owner)
        firm = not (clause.hedged or happened) and _is_firm(
            subject, value, before, owner or (changes and value.kind == "version")
        )
        whose = personal or bool(name) or not IMPLIED.issuperset(about)
        is_spelled_out = any(word.is_name for word in subject.words) and any(map(is_attribute, subject.words))
        likely = not spotted and (odds > _LEAST_DEFINITE or is_spelled_out)
        definite = firm and likely and whose and _is_presentable(subject, value, changes, owner)
        # Citing the messages before makes an inference of a claim, so a statement that is whole does without them.
        is_whole = definite or subject.leaned_on or odds < _LEAST_LISTENING
        talk = Subject(()) if is_whole else self._earlier.last_words()
        heard = tuple(term for term in terms_of(talk.words) if term not in about)[:_MOST_ABOUT]
        keys = keys_for(value, about, setting + self._others(spelled), tuple(former), trace, heard)
        return Claim(
            subject="" if personal else name,
            attribute=f"{name} {attribute}".strip() if personal else attribute,
            value=said if value.normal else "",
            kind=value.kind,
            normal=value.normal,
            keys=(*keys, whole_key(about)) if definite else keys,
            held_from=self._held_from(place, said) if changes else self._at,
            span=clause.span,
            about_speaker=personal,
            changes=changes,
            many=self._is_one_of_several(place, value, changes),
            leaned_on=subject.leaned_on or talk.leaned_on,
            relation="owns" if owner and name and not (subject.borrowed or spotted or happened) else None,
            definite=definite,
            heard=heard,
            family=value.family,
            unit=value.unit,
            about=about[-_MOST_ABOUT:],
            names=terms_of(tuple(word for word in subject.words + subject.setting if word.is_name))[:MOST_WORDS],
            incidental=terms_of(tuple(word for word in subject.words if word.is_action and not is_attribute(word))),
            context=self._context(place, value, changes, about + setting),
            former=tuple(former),
            trace=trace,
            lead=(before.lower().split() or [""])[-1][-20 if before.isascii() else -1 :],
            odds=round(odds, 1),
            gist=self._gist,
            behind=round(max(each[2] for each in self._found if isinstance(each, tuple)) - odds, 1),
            manner=self._manner(place, spotted=spotted, happened=happened),
            firm=firm,
            borrowed=subject.borrowed,
            hedged=clause.hedged or _may_be_temporary(clause.text, value),
            personal=personal,
        )

    def _others(self, spelled: tuple[str, ...]) -> tuple[str, ...]:
        """The subject or the old value may be named anywhere in the message."""
        return tuple(term for term in self._anchors if term not in spelled)

    @cached_property
    def _anchors(self) -> tuple[str, ...]:
        return terms_of(tuple(word for clause in self._message.clauses for word in content_words(clause.text)))

    def _manner(self, place: int, *, spotted: bool, happened: bool) -> tuple[str, ...]:
        clause, clauses = self._message.clauses[place], self._message.clauses
        signs = {
            "spotted": spotted,
            "happened": happened,
            "change": clause.changes,
            "follows": clause.follows,
            "corrects": self._message.corrects,
            "near change": any(other.changes for other in clauses if other is not clause),
            "near unreal": not all(other.asserted for other in clauses),
        }
        return tuple(compress(signs, signs.values()))

    def _is_one_of_several(self, place: int, value: Value, changes: bool) -> bool:
        text = self._message.clauses[place].text
        if value.family == "name":
            listed = _ONE_OF_SEVERAL.search(text, value.start, value.end)
            return bool(
                listed or cues.ADDITION(text) or (cues.SEVERAL(text) and not self._message.clauses[place].changes)
            )
        if cues.INCREMENT(text[: value.start]):
            return True
        alike = sum(other.family == value.family for other in self._message.claimed[place])
        return (value.family != "number" and alike > 1) or (not changes and bool(cues.ADDITION(text)))

    def _context(self, place: int, value: Value, changes: bool, subject: tuple[str, ...]) -> str:
        claimed = self._message.claimed
        # A value that is given in the same breath as this one is not replaced by it.
        beside = claimed[place] if changes or value.kind == "version" else list(chain(*claimed))[:MOST_WORDS]
        counted = [value.unit] if value.family == "number" and is_counted_thing(value.unit) else []
        return f" {' '.join(dict.fromkeys([*subject, *counted, *map(label, beside), *self._terms]))} "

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


def _may_be_outright(text: str) -> bool:
    """Mere talk can still hold a plain statement. Chinese is always read: no Chinese talk was there to learn from."""
    return not text.isascii() or bool(_OUTRIGHT.search(text)) or may_tell_of_speaker_or_relation(text[:MOST_CHARACTERS])


def _only_happened(text: str, value: Value) -> bool:
    """Whether the clause reports an occasion ("sold 40 today")."""
    before = text[: value.start]
    # A price or a version that was set today still holds tomorrow.
    lasting = value.kind == "version" or (value.unit in _MONEY and any(word.is_name for word in content_words(before)))
    occasion = cues.EPISODE(before) or (cues.ONCE(text) and not lasting)
    return value.family != "status" and bool(occasion) and not cues.CHANGE(text)


def _may_be_temporary(text: str, value: Value) -> bool:
    """A standup that "moved to 10 today" may be for today alone; "raised the price today" is not."""
    return bool(cues.FOR_A_WHILE(text) or ((value.family == "clock" or value.unit == "place") and cues.ONCE(text)))


def _is_personal(before: str, value: Value, about: tuple[str, ...]) -> bool:
    if value.unit == "code" and about in (("~phone",), ("~email",)):
        return True  # "new number: ..."
    return bool(value.normal and _OWN.search(before) and not _ACTS.search(before))


def _is_presentable(subject: Subject, value: Value, changes: bool, owner: bool) -> bool:
    """Whether "subject, attribute: value" says on its own what the sentence said."""
    if subject.borrowed and not (subject.corrected and changes):
        return False
    named = any(word.is_name for word in subject.words)
    if value.family == "status":
        return named
    if owner or value.kind == "version" or is_attribute(stated_words(subject.words)[-1]):
        return value.kind != "text" or changes
    return (
        value.kind != "text" and value.unit != "code" and (changes or named or value.unit in (*_MONEY, "%", "person"))
    )


def _is_firm(subject: Subject, value: Value, before: str, plain: bool) -> bool:
    if not 0 < sum(not word.is_action for word in subject.words) <= 4:
        return False
    attribute = value.family != "name" and any(map(is_attribute, subject.words))
    opens = not before.strip() and (value.family == "name" or value.kind == "version")  # "Priya is our accountant"
    return plain or attribute or opens or value.family == "status" or bool(_COPULA.search(before))
