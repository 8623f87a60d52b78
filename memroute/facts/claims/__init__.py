"""Reads claims from a message, and judges whether a later claim replaces an earlier one."""

from memroute.facts.claims.judging import compare
from memroute.facts.claims.model import Claim, Kind, Relation, Verdict
from memroute.facts.claims.reading import is_retraction, read_claims, stated_claim

__all__ = ["Claim", "Kind", "Relation", "Verdict", "compare", "is_retraction", "read_claims", "stated_claim"]
