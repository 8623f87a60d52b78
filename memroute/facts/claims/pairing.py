"""The evidence that two claims give rival values to one subject, as features for a learned scorer.

The anchors are the terms that the two share. What each has of its own, next to an anchor, speaks for two subjects:
"iOS app" and "Android app".
"""

from typing import NamedTuple

from memroute.clock import DAY
from memroute.facts.claims.model import Claim
from memroute.facts.claims.terms import IMPLIED
from memroute.text.lexicon import rarity

_SITTING = DAY // 4
_ATTRIBUTE_WEIGHT, _LEAST_WEIGHT = 0.45, 0.35  # an everyday noun has a rarity of about 0.45, and a name of 1


class _Side(NamedTuple):
    """The terms of one claim, by whether the other's message has them."""

    shared: list[str]  # of its subject
    own: list[str]  # likewise, less verbs and what the type of the value implies
    names: list[str]  # shared
    own_names: list[str]


def mentions(claim: Claim, term: str) -> bool:
    if term.isascii() or term[0] in "~#":
        return f" {term} " in claim.context
    return term in claim.context.replace(" ", "")


def _weight(terms: list[str]) -> float:
    return sum([_ATTRIBUTE_WEIGHT if term[0] == "~" else max(_LEAST_WEIGHT, rarity(term)) for term in terms])


def _side(claim: Claim, other: Claim) -> _Side:
    side = _Side([], [], [], [])
    for term in claim.about:
        if mentions(other, term):
            side.shared.append(term)
        elif term not in IMPLIED and term not in claim.incidental:
            side.own.append(term)
    for name in claim.names:
        (side.names if mentions(other, name) else side.own_names).append(name)
    return side


def _contrast(old: Claim, new: Claim, was: _Side, now: _Side) -> bool:
    """Whether each has a word of its own on the same side of an anchor."""
    for here, term in enumerate(old.about):
        if term in new.about:
            there = new.about.index(term)
            for step in (-1, 1):
                inside = 0 <= here + step < len(old.about) and 0 <= there + step < len(new.about)
                if inside and old.about[here + step] in was.own and new.about[there + step] in now.own:
                    return True
    return False


def _head(claim: Claim) -> str:
    return next((term for term in reversed(claim.about) if term not in claim.incidental), "")


def gist_in(claim: Claim) -> tuple[float, ...]:
    return claim.gist or (claim.odds, claim.odds - 2 * (not claim.changes))


def _side_features(claim: Claim, other: Claim, side: _Side) -> dict[str, float]:
    head, (states, announces) = _head(claim), gist_in(claim)
    return dict.fromkeys(claim.manner, 1.0) | {
        "odds": claim.odds,
        "behind": claim.behind,
        "states": states,
        "announces": announces,
        "tells": max(states, announces),
        "value rarity": rarity(claim.trace) if claim.trace else 0,
        "capital": claim.value[:1].isupper(),
        "firm": claim.firm,
        "definite": claim.definite,
        "borrowed": claim.borrowed,
        "inferred": claim.inferred,
        "changes": claim.changes,
        "shared": min(_weight(side.shared), 2),
        "share": len(side.shared) / (len(claim.about) or 1),
        "own": 0 if claim.borrowed else min(_weight(side.own), 2),
        "none own": not side.own,
        "rarest own": max((_weight([term]) for term in side.own), default=0),
        "own name": bool(side.own_names),
        "own name in subject": not claim.borrowed and any(name in side.own for name in side.own_names),
        "own attribute": any(term[0] == "~" for term in side.own),
        "own verb": any(not mentions(other, term) for term in claim.incidental),
        "heard": min(_weight([term for term in claim.about if term in other.heard]), 2),
        "share heard": sum(term in other.heard or term in side.shared for term in claim.about)
        / (len(claim.about) or 1),
        "terms": len(claim.about),
        "head shared": head in side.shared,
        "first shared": bool(claim.about) and claim.about[0] in side.shared,
        "value mentioned": len(claim.trace) > 1 and mentions(other, claim.trace),
        "value is subject": claim.trace in other.about and not other.borrowed,
        "length": claim.context.count(" "),
    }


def pair_features(old: Claim, new: Claim, *, same_author: bool, same_topic: bool) -> dict[str, float]:
    was, now = _side(old, new), _side(new, old)
    anchors = list({*was.shared, *now.shared, *was.names, *now.names})
    old_terms, new_terms = set(old.context.split()), set(new.context.split())
    common = list(old_terms & new_terms | set(anchors))
    both = [term for term in was.shared if term in new.about]
    stated = not (old.borrowed or new.borrowed)
    letters = [{letter for term in one.about for letter in term if letter > "⺀"} for one in (old, new)]
    features: dict[str, float] = {
        "chinese": not new.context.isascii(),
        f"family {new.family}": 1,
        f"kinds {' '.join(sorted((old.kind, new.kind)))}": 1,
        "same unit": bool(old.unit) and old.unit == new.unit,
        "other unit": bool(old.unit and new.unit) and old.unit != new.unit,
        "one unit": old.family == "number" and bool(old.unit) != bool(new.unit),
        "same shape": _shape(old.value) == _shape(new.value),
        "same ending": old.family == "name" and _ending(old.normal) == _ending(new.normal),
        "same lead": bool(old.lead) and old.lead == new.lead,
        "ratio": ratio(old, new),
        "same author": same_author,
        "same topic": same_topic,
        "soon": 0 <= new.held_from - old.held_from < _SITTING,
        "both personal": old.personal and new.personal,
        "given up": bool(old.normal) and old.normal in new.former,
        "another given up": bool(new.former) and old.normal not in new.former,
        "rarest anchor": max((_weight([term]) for term in anchors), default=0),
        "anchors": len(anchors),
        "keys": len(set(old.keys).intersection(new.keys)),
        "gists": max(gist_in(old)) + gist_in(new)[1],
        "lesser odds": min(old.odds, new.odds),
        "subjects share": min(_weight(both), 2),
        "messages share": min(_weight(common), 3),
        "share of messages": len(common) / (min(len(old_terms), len(new_terms), 12) + 1),
        "share of characters": len(letters[0] & letters[1]) / (min(map(len, letters)) + 1),
        "attribute shared": any(term[0] == "~" for term in anchors),
        "only attributes shared": all(term[0] == "~" for term in anchors),
        "name shared": bool(was.names or now.names),
        "two names": bool(was.own_names and now.own_names),
        "two subjects": stated and bool(was.own and now.own),
        "contrast": stated and _contrast(old, new, was, now),
        "same subject": bool(both) and not (was.own or now.own),
        "same head": bool(both) and _head(old) == _head(new),
    }
    for name, claim, other, side in (("old", old, new, was), ("new", new, old, now)):
        features |= {f"{name} {key}": value for key, value in _side_features(claim, other, side).items() if value}
    return features


def ratio(old: Claim, new: Claim) -> float:
    """Of the larger amount to the smaller, or 0 where they are not both amounts."""
    if not old.kind == new.kind == "amount":
        return 0
    low, high = sorted((float(old.normal), float(new.normal)))
    return high / low if low else 0


def _shape(value: str) -> tuple[bool, bool, bool, bool]:
    return value[:1].isupper(), value[:1].isdigit(), value[-1:].isdigit(), value.isascii()


def _ending(name: str) -> str:
    """What kind of thing it names: the "Road" of "Larkhill Road", the 银行 of 瑞禾银行."""
    return name.rpartition(" ")[2] if name.isascii() else name[-1:]
