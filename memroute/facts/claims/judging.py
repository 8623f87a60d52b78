"""Whether a later claim replaces an earlier one."""

from memroute.facts.claims.model import Claim, Verdict


def compare(old: Claim, new: Claim, *, same_author: bool, same_topic: bool, closeness: float | None = None) -> Verdict:
    if old.keys != new.keys or (old.about_speaker and not same_author):
        return Verdict.UNRELATED
    if old.normal == new.normal:
        return Verdict.CONFIRMS
    return Verdict.REPLACES if new.changes else Verdict.MAY_REPLACE
