"""The claims that a message makes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

from memroute.extract.analysis import Analysis
from memroute.facts.claims.model import Claim

_STATEMENT = re.compile(
    r"(.{1,40}?)(?:'s |的| )?(budget|lead|预算|负责人) ?(is now|is|改成|改为|是) ?([^,，.。?？]{1,20})"
)
_RETRACTION = re.compile(r"scratch that|that \w+ was wrong|说错了", re.IGNORECASE)


def read_claims(text: str, analysis: Analysis, at: int, zone: ZoneInfo, earlier: Sequence[str] = ()) -> list[Claim]:
    if not (found := _STATEMENT.match(text)):
        return []
    claim = stated_claim(found[1], found[2], found[4], at, zone)
    return [replace(claim, span=(0, len(text)), changes=found[3] not in ("is", "是"))]


def stated_claim(subject: str, attribute: str, value: str, at: int, zone: ZoneInfo) -> Claim:
    keys = (f"{subject}/{attribute}".casefold(),)
    return Claim(
        subject=subject, attribute=attribute, value=value, kind="text", normal=value.casefold(), keys=keys, held_from=at
    )


def is_retraction(text: str) -> bool:
    return bool(_RETRACTION.search(text))
