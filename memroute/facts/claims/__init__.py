"""Reads claims from a message, and judges whether a later claim replaces an earlier one."""

from memroute.facts.claims.judging import compare
from memroute.facts.claims.model import Claim, Kind, Relation, Verdict
from memroute.facts.claims.reading import Reader, read_claims
from memroute.facts.claims.retracting import is_retraction, retracts
from memroute.facts.claims.stating import stated_claim

__all__ = [
    "Claim",
    "Kind",
    "Reader",
    "Relation",
    "Verdict",
    "compare",
    "is_retraction",
    "read_claims",
    "retracts",
    "stated_claim",
]
