"""Whether a later claim replaces an earlier one.

Two claims are rivals when their values are of one type and their subjects agree. Subjects agree when one says nothing
that the other's message lacks. Where each has a word of its own ("iOS app", "Android app"), they are two things.
"""

from typing import NamedTuple

from memroute.clock import DAY
from memroute.extract.lexicon import rarity
from memroute.facts.claims.model import Claim, Verdict
from memroute.facts.claims.naming import WORD
from memroute.facts.claims.stages import UNDER_WAY
from memroute.facts.claims.terms import IMPLIED
from memroute.facts.claims.values import is_counted_thing

_VAGUENESS = 45 * DAY  # "last month" is dated from its first day
_SITTING, _WEEK = DAY // 4, 7 * DAY
_ABSURD_RATIO = 25
_ATTRIBUTE_WEIGHT = 0.45
# Sums of rarity: an everyday noun weighs about 0.45, and a name 1.
_LEAST, _EVERYDAY, _SPECIFIC, _STRONG = 0.35, 0.65, 0.85, 1.3


def compare(old: Claim, new: Claim, *, same_author: bool, same_topic: bool) -> Verdict:
    """What `new`, which was said later, means for `old`."""
    if set(old.keys).isdisjoint(new.keys) or ((old.personal or new.personal) and not same_author):
        return Verdict.UNRELATED
    if old.slot and new.slot:
        verdict = (
            Verdict.UNRELATED if old.slot != new.slot else Verdict.REPLACES if new.changes else Verdict.MAY_REPLACE
        )
    elif _one_type(old, new):
        verdict = _by_subject(old, new, same_author, same_topic)
    else:
        return Verdict.UNRELATED
    if verdict is Verdict.UNRELATED:
        return verdict
    if _one_value(old, new, same_author):
        return Verdict.CONFIRMS
    beside = f" #{old.normal.replace(' ', '_')} " in new.context  # the later message gives both values
    if old.normal not in new.former and (beside or new.many or (old.many and (old.slot or not new.changes))):
        return Verdict.UNRELATED
    if new.hedged or new.held_from < old.held_from - _VAGUENESS or _absurd(old, new):
        return Verdict.MAY_REPLACE
    return verdict


def _one_type(old: Claim, new: Claim) -> bool:
    if old.family != new.family:
        return _hour(old) is not None and _hour(new) is not None
    if WORD in (old.unit, new.unit):
        return new.unit != WORD or old.kind == "text"
    if old.unit == new.unit or not old.unit or not new.unit or old.family == "status":
        return True
    return old.family == "number" and any(
        is_counted_thing(one.unit)
        and (other.unit in ("people", "个") or (is_counted_thing(other.unit) and _mentions(other, one.unit)))
        for one, other in ((old, new), (new, old))
    )


def _hour(claim: Claim) -> str | None:
    """The 10 of "moved to 10" is an hour if the other value is one."""
    if (
        claim.family == "number"
        and not claim.unit
        and claim.normal.isdecimal()
        and len(claim.normal) <= 2
        and int(claim.normal) <= 12
    ):
        return f"{int(claim.normal) % 12}:00"
    return claim.normal if claim.family == "clock" else None


def _one_value(old: Claim, new: Claim, same_author: bool) -> bool:
    if old.normal == new.normal:
        return bool(old.normal) or same_author
    if old.family != new.family:
        return _hour(old) is not None and _hour(old) == _hour(new)
    short, long = sorted((old.normal, new.normal), key=len)
    if old.family == "day":  # "the 9th" and "May" both fit May 9
        return (short[0] == "/" and long.endswith(short)) or (short[-1] == "/" and long.startswith(short))
    if old.family == "number" or not short:
        return False
    return f" {short} " in f" {long} " if short.isascii() else short in long


def _absurd(old: Claim, new: Claim) -> bool:
    if not (old.kind == new.kind == "amount") or (old.slot and new.slot):
        return False
    if old.normal in new.former and not new.borrowed:
        return False
    low, high = sorted((float(old.normal), float(new.normal)))
    return high > low * _ABSURD_RATIO


def _mentions(claim: Claim, term: str) -> bool:
    return (f" {term} " if term.isascii() else term) in claim.context


def _weight(terms: list[str]) -> float:
    return sum([_ATTRIBUTE_WEIGHT if term[0] == "~" else max(_LEAST, rarity(term)) for term in terms])


class _Overlap(NamedTuple):
    """The terms of a claim's subject, by whether the other's message has them."""

    shared: list[str]
    own: list[str]  # less those that the type of the value implies
    own_names: list[str]


class _Pair(NamedTuple):
    old: Claim
    new: Claim
    was: _Overlap  # of the old subject
    now: _Overlap
    weight: float  # of what they share
    named: bool  # they share a name
    in_earnest: bool  # the same author, or another long enough after that it is no passing remark
    same_topic: bool


def _overlap(claim: Claim, other: Claim) -> _Overlap:
    shared, own = [], []
    for term in claim.about:
        if _mentions(other, term):
            shared.append(term)
        elif term not in IMPLIED and term != other.trace and term not in claim.incidental:
            own.append(term)
    return _Overlap(shared, own, [name for name in claim.names if name != other.trace and not _mentions(other, name)])


def _by_subject(old: Claim, new: Claim, same_author: bool, same_topic: bool) -> Verdict:
    was, now = _overlap(old, new), _overlap(new, old)
    named = any(name in was.shared for name in old.names) or any(name in now.shared for name in new.names)
    weight = max(_weight(was.shared), _weight(now.shared)) + named * _LEAST
    pair = _Pair(old, new, was, now, weight, named, same_author or not _soon_after(old, new, _SITTING), same_topic)
    if _two_things(pair):
        return Verdict.UNRELATED
    if old.normal and old.normal in new.former and (weight or not now.own or (same_topic and not was.own)):
        return Verdict.REPLACES
    recalled = old.trace != new.trace and len(old.trace) > 1 and _mentions(new, old.trace)
    if recalled and _succeeded(pair):
        return Verdict.REPLACES
    if not weight or (old.personal != new.personal and (now.own if old.personal else was.own)):
        return Verdict.UNRELATED
    changes = new.changes or (recalled and new.firm and old.firm) or old.unit == UNDER_WAY
    if not _in_passing(pair) and (_changed(pair) if changes else _restated(pair)):
        return Verdict.REPLACES
    likely = weight >= _SPECIFIC or not (was.own or now.own) or (changes and not now.own)
    stated = (changes and (old.firm or same_author)) or (old.firm and new.firm)
    return Verdict.MAY_REPLACE if likely and stated else Verdict.UNRELATED


def _succeeded(pair: _Pair) -> bool:
    """Whether a message that mentions the old value has seen it off: "Feng retired, so it's Rosalind now"."""
    old, new, was, now = pair[:4]
    if "text" in (old.kind, new.kind) or not pair.in_earnest or rarity(old.trace) <= _LEAST:
        return False
    if old.trace in new.about and not new.borrowed:
        return False  # it is what the new value belongs to
    if new.changes and (pair.named or not old.about or (old.trace in new.about and not new.inferred)):
        return old.firm or not now.own or new.borrowed
    agreed = (set(was.shared) & set(new.about)) - {old.trace, *old.incidental}
    return bool(agreed) and (new.changes or not now.own)


def _two_things(pair: _Pair) -> bool:
    old, new, was, now = pair[:4]
    if old.borrowed or new.borrowed:
        return bool(was.own_names and now.own_names) and not pair.named
    if was.own_names and now.own_names:
        return True
    if old.names and any(name in new.about for name in now.own_names) and set(old.names).isdisjoint(new.about):
        return True  # "Kessler paid, and the Dunmore order is now 650"
    return bool(was.own and now.own) and _contrast(old, new, was.own, now.own)


def _in_passing(pair: _Pair) -> bool:
    """Whether one only mentions the other's subject: "because of the standup, retro moves to 11"."""
    old, new, was, now = pair[:4]
    counts_it = is_counted_thing(new.unit) and new.unit == old.unit and not was.own
    speaks_of_more = any(term[0] != "~" for term in new.about)
    if ((now.own or speaks_of_more) and not now.shared and not new.borrowed and not counts_it) or (
        was.own and not was.shared and not old.borrowed
    ):
        return True
    if old.borrowed or new.borrowed:
        return False
    if set(was.shared) <= set(old.incidental) and set(now.shared) <= set(new.incidental) and (was.own or now.own):
        return True
    if old.family == "name" and not (old.firm or new.firm or pair.named) and (was.own or now.own):
        return True
    if old.family == "name" and (not was.shared or (was.own and set(old.about).isdisjoint(new.about))):
        return True
    # A further noun makes another thing of it: the menu, and the menu's wine pairing.
    head = next((term for term in reversed(new.about) if term not in new.incidental), "")
    return old.family not in ("name", "status") and head in now.own and head[0] != "~" and len(head) > 1 and not was.own


def _changed(pair: _Pair) -> bool:
    """Whether a change that is announced is surely a change to this subject."""
    old, new, was, now, weight, named, in_earnest, same_topic = pair
    if old.borrowed and new.borrowed:
        return in_earnest and not old.inferred and old.unit == new.unit and weight >= _SPECIFIC
    if old.borrowed or new.borrowed:
        stated, loose = (now, old) if old.borrowed else (was, new)
        if loose.inferred and not (old.firm or _weight(stated.shared) >= _EVERYDAY):
            return False
        if not in_earnest and (not old.firm or (loose.inferred and len(stated.shared) < 2)):
            return False
        return not stated.own or (
            (weight >= _SPECIFIC or not loose.inferred) and len(stated.own) <= len(stated.shared) + named
        )
    if was.own and now.own:
        alike = bool(old.unit) and old.unit == new.unit
        return (
            in_earnest
            and (alike or old.firm or named)
            and weight >= _EVERYDAY
            and len(was.shared) + alike >= min(2, len(was.own) + len(now.own) - 1)
        )
    # "The budget is now 300k" does not say whose.
    shared = was.shared + now.shared
    one_off = old.normal.startswith("day") != new.normal.startswith("day") and not _soon_after(old, new, 3 * _WEEK)
    vague = bool(was.own_names or now.own_names) or _weight(was.own + now.own) > _EVERYDAY or one_off
    generic = (vague or IMPLIED.issuperset(shared)) and all(term[0] == "~" for term in shared)
    unnamed = bool(was.own_names or now.own_names) and not named and weight < _EVERYDAY
    remote = len(was.own + now.own) > 2 * len(was.shared) + named + in_earnest
    return (same_topic and not one_off) or not (generic or unnamed or remote)


def _soon_after(old: Claim, new: Claim, span: int) -> bool:
    return new.held_from - old.held_from < span


def _contrast(old: Claim, new: Claim, old_own: list[str], new_own: list[str]) -> bool:
    """Whether each has a word of its own in the same place: an attribute, or next to a word that they share."""
    if any(term[0] == "~" for term in old_own) and any(term[0] == "~" for term in new_own):
        return True
    for here, term in enumerate(old.about):
        if term in new.about:
            there = new.about.index(term)
            if here and there and old.about[here - 1] in old_own and new.about[there - 1] in new_own:
                return True
            if (
                old.about[here + 1 : here + 2]
                and new.about[there + 1 : there + 2]
                and old.about[here + 1] in old_own
                and new.about[there + 1] in new_own
            ):
                return True
    return False


def _restated(pair: _Pair) -> bool:
    """Whether a different value, with no word of change, is sure to be a change all the same."""
    old, new, was, now, weight, named, in_earnest, _ = pair
    if (
        old.family == "status"
        or "text" in (old.kind, new.kind)
        or old.family != new.family
        or old.personal != new.personal
    ):
        return False
    if (
        now.own_names
        and (set(now.own_names) & set(new.about) or all(term[0] == "~" for term in new.about))
        and not new.borrowed
    ):
        return False
    # Two values in one sitting are a list, or two people who disagree.
    repeated = old.definite and new.definite and bool(old.names) and old.about == new.about
    if not in_earnest or (_soon_after(old, new, _SITTING) and not repeated):
        return False
    if "~limit" in old.about and not _mentions(new, "~limit"):
        return False  # a figure within a limit is not a new limit
    if is_counted_thing(new.unit) and not (named or new.firm or (not now.own and new.value[0].isdigit())):
        return False  # things are counted in every story
    acts = [[term for term in one.incidental if not _mentions(other, term)] for one, other in ((old, new), (new, old))]
    if old.family == "name":
        one_subject = len(was.own) <= 1 and not now.own and not all(acts) and weight >= _EVERYDAY
        return one_subject and (old.firm or new.firm) and old.unit == new.unit and new.relation is None
    if old.family == "day" and old.normal.startswith("day") != new.normal.startswith("day"):
        return False  # Friday may be May 9
    if old.borrowed or new.borrowed:
        stated = now if old.borrowed else was
        return old.unit == new.unit and weight >= _SPECIFIC and len(stated.own) <= named and not new.inferred
    if ("." in old.normal or old.kind == "version") and {old.unit, new.unit} <= {"", "version"} and len(now.own) <= 1:
        return True  # the same thing, with another version
    if now.own:
        return weight >= _STRONG and len(now.own) == 1 and (not was.own or len(was.shared) > 1)
    if acts[1] and not (new.firm or (old.unit and old.unit == new.unit)):
        return False
    return weight >= _SPECIFIC or (
        len(was.own) <= 1 + bool(old.unit and old.unit == new.unit)
        and (weight >= _EVERYDAY or not was.own_names)
        and (new.firm or old.unit == new.unit or not was.own)
    )
