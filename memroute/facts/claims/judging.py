"""Whether a later claim replaces an earlier one.

Two claims are rivals when their values are of one type and their subjects agree. Subjects agree when one says nothing
that the other's message lacks. Where each has a word of its own ("iOS app", "Android app"), they are two things.
"""

from memroute.clock import DAY
from memroute.extract.lexicon import rarity
from memroute.facts.claims.model import Claim, Verdict
from memroute.facts.claims.naming import UNDER_WAY
from memroute.facts.claims.terms import IMPLIED
from memroute.facts.claims.values import is_counted_thing

_VAGUENESS = 45 * DAY  # "last month" is dated from its first day
_ABSURD_RATIO = 25
_ATTRIBUTE_WEIGHT = 0.45
# Sums of rarity: an everyday noun weighs about 0.45, and a name 1.
_SOME, _SPECIFIC, _STRONG = 0.35, 0.85, 1.3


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
    if old.normal not in new.former and (new.many or (old.many and (old.slot or not new.changes))):
        return Verdict.UNRELATED
    if new.hedged or new.held_from < old.held_from - _VAGUENESS or _absurd(old, new):
        return Verdict.MAY_REPLACE
    return verdict


def _one_type(old: Claim, new: Claim) -> bool:
    if old.family != new.family:
        # The 10 of "moved to 10" is an hour if the earlier value was one.
        return old.family == "clock" and new.family == "number" and not new.unit and _is_hour(new.normal)
    if old.unit == new.unit or not old.unit or not new.unit or old.family == "status":
        return True
    return old.family == "number" and any(
        is_counted_thing(one.unit) and (_mentions(other, one.unit) or other.unit == "people")
        for one, other in ((old, new), (new, old))
    )


def _is_hour(normal: str) -> bool:
    return normal.isdecimal() and int(normal) <= 12


def _one_value(old: Claim, new: Claim, same_author: bool) -> bool:
    if old.normal == new.normal:
        return bool(old.normal) or same_author
    if old.family != new.family:
        return _is_hour(new.normal) and old.normal == f"{int(new.normal) % 12}:00"
    short, long = sorted((old.normal, new.normal), key=len)
    if old.family == "day":  # "the 9th" and "May" both fit May 9
        return (short[0] == "/" and long.endswith(short)) or (short[-1] == "/" and long.startswith(short))
    if old.family == "number" or not short:
        return False
    return f" {short} " in f" {long} " if short.isascii() else short in long


def _absurd(old: Claim, new: Claim) -> bool:
    if not (old.kind == new.kind == "amount") or (old.slot and new.slot) or old.normal in new.former:
        return False
    low, high = sorted((float(old.normal), float(new.normal)))
    return high > low * _ABSURD_RATIO


def _mentions(claim: Claim, term: str) -> bool:
    return (f" {term} " if term.isascii() else term) in claim.context


def _weight(terms: list[str]) -> float:
    return sum([_ATTRIBUTE_WEIGHT if term[0] == "~" else rarity(term) for term in terms])


def _split(claim: Claim, other: Claim) -> tuple[list[str], list[str]]:
    """The terms of a claim's subject that the other's message has, and those that matter and that it lacks."""
    shared, own = [], []
    for term in claim.about:
        if _mentions(other, term):
            shared.append(term)
        elif term not in IMPLIED:
            own.append(term)
    return shared, own


def _by_subject(old: Claim, new: Claim, same_author: bool, same_topic: bool) -> Verdict:
    old_shared, old_own = _split(old, new)
    new_shared, new_own = _split(new, old)
    weight = max(_weight(old_shared), _weight(new_shared))
    old_names = [name for name in old.names if not _mentions(new, name)]
    new_names = [name for name in new.names if not _mentions(old, name)]
    named = len(old_names) < len(old.names) or len(new_names) < len(new.names)
    if old_names and new_names and not (named and (old.borrowed or new.borrowed)):
        return Verdict.UNRELATED
    if old.normal and old.normal in new.former and (weight or same_topic or (old.family == "name" and not new_own)):
        if not (old_own and new_own and not new.borrowed and _contrast(old, new, old_own, new_own)):
            return Verdict.REPLACES
    if weight < _SOME or (old.personal != new.personal and (new_own if old.personal else old_own)):
        return Verdict.UNRELATED
    changes = new.changes or (old.family == "status" and old.unit == UNDER_WAY)
    if old.borrowed or new.borrowed:
        stated, own = (new, new_own) if old.borrowed else (old, old_own)
        covered = not own or (named and len(own) * 2 <= len(stated.about) + 1) or (weight >= _STRONG and len(own) < 2)
        sure = changes and (covered or (old.borrowed and new.borrowed and weight >= _SPECIFIC))
    elif old_own and new_own:
        if _contrast(old, new, old_own, new_own):
            return Verdict.UNRELATED
        sure = changes and weight >= _SPECIFIC and len(old_shared) >= min(2, len(old_own) + len(new_own) - 1)
    elif changes:
        # "The budget is now 300k" does not say whose.
        generic = all(term[0] == "~" for term in new_shared + old_shared)
        sure = same_topic or not (
            (old_own and generic) or (new_own and generic) or (old_names and not named and weight < _SPECIFIC)
        )
    else:
        sure = _restates(old, new, weight, bool(old_own), bool(new_own)) and not (old_names or new_names)
    if sure:
        return Verdict.REPLACES
    return (
        Verdict.MAY_REPLACE
        if weight >= _SPECIFIC or not (old_own or new_own) or (changes and not new_own)
        else Verdict.UNRELATED
    )


def _contrast(old: Claim, new: Claim, old_own: list[str], new_own: list[str]) -> bool:
    """Whether each has a word of its own in the same place: an attribute, or the neighbour of a word that they share."""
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


def _restates(old: Claim, new: Claim, weight: float, old_own: bool, new_own: bool) -> bool:
    """Whether a different value, with no word of change, is sure to be a change all the same."""
    if old.family == "status" or new.kind == "text" or old.family != new.family:
        return False
    if old.family == "name":
        return (
            old.definite and new.definite and not (old_own or new_own) and new.relation is None and weight >= _SPECIFIC
        )
    if old.family == "day" and old.normal.startswith("day") != new.normal.startswith("day"):
        return False  # Friday may be May 9
    if new_own:
        return weight >= _STRONG
    return weight >= _SPECIFIC or (
        old.definite and new.definite and (not old_own or bool(old.unit and old.unit == new.unit))
    )
