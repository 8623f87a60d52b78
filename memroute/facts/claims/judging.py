"""Whether a later claim replaces an earlier one: rules for what is certain, and a learned score for the rest."""

from memroute.clock import DAY
from memroute.facts.claims.model import Claim, Verdict
from memroute.facts.claims.pairing import gist_in, mentions, pair_features, ratio
from memroute.facts.claims.terms import IMPLIED
from memroute.facts.claims.values import is_counted_thing
from memroute.facts.claims.weights import pair_trees

_VAGUENESS = 45 * DAY  # "last month" is dated from its first day
_ABSURD_RATIO = 25
_NO_MEASURE = ("", "code", "version")
# Log odds.
SURE, UNSURE = 0.2, -1.0
_LEAST_PROMISE = 0


def compare(old: Claim, new: Claim, *, same_author: bool, same_topic: bool) -> Verdict:
    """What `new`, which was said later, means for `old`."""
    if not are_comparable(old, new, same_author=same_author):
        return Verdict.UNRELATED
    if is_one_value(old, new, same_author=same_author):
        return Verdict.CONFIRMS if (old.slot and new.slot) or _one_subject(old, new) else Verdict.UNRELATED
    if stand_together(old, new):
        return Verdict.UNRELATED
    if old.slot and new.slot:
        is_sure = new.changes
    elif _is_plain_change(old, new):
        is_sure = not _is_ambiguous(old, new)
    elif not same_topic and _does_not_say_whose(old, new):
        is_sure = False
    elif not is_worth_scoring(old, new, same_author=same_author):
        return Verdict.UNRELATED
    else:
        odds = pair_trees().odds(pair_features(old, new, same_author=same_author, same_topic=same_topic))
        # An unsure link asks an operator, who should be shown two real values.
        if odds < (UNSURE if min(old.odds, new.odds) > 0 else SURE):
            return Verdict.UNRELATED
        is_sure = odds >= SURE and not _is_ambiguous(old, new)
    is_doubtful = new.hedged or new.held_from < old.held_from - _VAGUENESS
    return Verdict.REPLACES if is_sure and not is_doubtful else Verdict.MAY_REPLACE


def are_comparable(old: Claim, new: Claim, *, same_author: bool) -> bool:
    if set(old.keys).isdisjoint(new.keys) or ((old.personal or (new.personal and new.firm)) and not same_author):
        return False
    if old.slot and new.slot:
        return old.slot == new.slot
    if old.family != new.family:
        return all(one.family in ("name", "status") or one.unit == "code" for one in (old, new)) or (
            _hour(old) is not None and _hour(new) is not None
        )
    measures = [one.unit for one in (old, new) if one.unit not in _NO_MEASURE and not is_counted_thing(one.unit)]
    return old.family != "number" or len(set(measures)) < 2


def stand_together(old: Claim, new: Claim) -> bool:
    """Whether the later message gives both values, or one of several."""
    beside = f" #{old.normal.replace(' ', '_')} " in new.context
    return old.normal not in new.former and (beside or new.many or (old.many and bool(old.slot or not new.changes)))


def is_worth_scoring(old: Claim, new: Claim, *, same_author: bool) -> bool:
    """A cheap first look, which spares most pairs of idle chatter."""
    anchors, gists = min(3, len(set(old.keys).intersection(new.keys))), max(gist_in(old)) + max(gist_in(new))
    return old.odds + new.odds + gists / 2 + anchors + 2 * new.changes + old.firm + same_author >= _LEAST_PROMISE


def _one_subject(old: Claim, new: Claim) -> bool:
    """Strict, since a confirmation makes one fact of two statements."""
    sides = ((old, new), (new, old))
    two_names = all(any(not mentions(other, name) for name in one.names) for one, other in sides)
    agree = any(one.about and all(mentions(other, term) for term in _core(one)) for one, other in sides)
    is_guess = any("spotted" in one.manner and one.odds < 0 for one in (old, new))
    return agree and not (two_names or is_guess) and (old.firm or new.firm or min(old.odds, new.odds) > 0)


def _core(claim: Claim) -> list[str]:
    return [term for term in claim.about if term not in IMPLIED and term not in claim.incidental] or list(claim.about)


def _is_plain_change(old: Claim, new: Claim) -> bool:
    """A named subject in the same words, with a word of change. This must not hang on a score."""
    if not new.changes or old.family != new.family or (old.unit and new.unit and old.unit != new.unit):
        return False
    is_named = bool(old.names or old.slot or new.slot)
    if new.hedged:  # hearsay brings words of its own, and will only be unsure
        return old.definite and is_named and "spotted" not in new.manner and set(old.about) <= set(new.about)
    is_own = all(one.personal and one.firm and "spotted" not in one.manner for one in (old, new))
    return (is_own or (old.definite and new.definite and is_named)) and set(old.about) == set(new.about)


def _does_not_say_whose(old: Claim, new: Claim) -> bool:
    """As with "Acme's budget is 500k", and then "the budget is now 300k"."""
    if not (old.definite and new.definite and new.changes) or new.names or old.normal in new.former:
        return False
    whose = [term for term in old.about if term[0] != "~"]
    is_bare = all(term[0] == "~" and term in old.about for term in new.about)
    return is_bare and bool(whose) and not any(mentions(new, term) for term in whose)


def _is_ambiguous(old: Claim, new: Claim) -> bool:
    """What a high score does not settle: a figure that may be a joke, and an owner who may be a second one."""
    if old.normal in new.former and not new.borrowed:
        return False
    second_owner = bool(old.relation and new.relation) and not new.changes and old.about == new.about
    return second_owner or ratio(old, new) > _ABSURD_RATIO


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


def is_one_value(old: Claim, new: Claim, *, same_author: bool) -> bool:
    if old.normal == new.normal:
        return bool(old.normal) or same_author
    if old.family != new.family:
        return _hour(old) is not None and _hour(old) == _hour(new)
    short, long = sorted((old.normal, new.normal), key=len)
    if old.family == "day":  # "the 9th" and "May" both fit May 9
        return (short[0] == "/" and long.endswith(short)) or (short[-1] == "/" and long.startswith(short))
    if old.family == "number" or len(short) < 2:
        return False
    return f" {short} " in f" {long} " if short.isascii() else short in long
