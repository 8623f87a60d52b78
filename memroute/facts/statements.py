"""Turns a claim into the statement that is stored, and back."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import regex

from memroute import clock
from memroute.events import Stated
from memroute.facts.claims import Claim, stated_claim
from memroute.models import Trust
from memroute.store.statements import Filed, Origin, Statement
from memroute.text.people import alias_of

_LONGEST_QUOTE = 400
_IDENTITY = regex.compile(r"[a-z][\w-]*:\S+")
_GRAMMAR = regex.compile(r"^(?:the|our|a|an) |^(?:我们|咱们)的?(?=..)|(?<=..)的(?=.)")
_PERSONAL_KEY = "me:"


class Spoken(NamedTuple):
    """The message that makes a claim."""

    key: int
    channel: int
    address: str
    id: str
    topic: int
    at: int
    author: str


class Draft(NamedTuple):
    statement: Statement
    sources: list[int]


def digest(*parts: object) -> int:
    """A key that is the same in every store."""
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()) >> 1


def id_of(key: int) -> str:
    return f"{key:016x}"


def is_identity(name: str) -> bool:
    return bool(_IDENTITY.fullmatch(name))


def handle_of(name: str) -> str:
    """The form under which an entity is filed: "The Payment Gateway" and "payment-gateway" are one."""
    return name if is_identity(name) else _GRAMMAR.sub("", alias_of(name))


def is_within(handle: str, whole: str) -> bool:
    """Whether it names the whole or a part of it, as "atlas launch" does of "atlas"."""
    return handle == whole or handle.startswith(prefix_of_parts(whole))


def prefix_of_parts(whole: str) -> str:
    return whole + " " * whole[-1:].isascii()


@lru_cache(maxsize=8192)
def _parsed(claim: bytes) -> Claim:
    return Claim.from_json(claim)


def claim_of(statement: Statement) -> Claim:
    return _parsed(statement.claim)


def trust_of(statement: Statement) -> Trust:
    if statement.origin == Origin.GIVEN:
        return "correction"
    return "inference" if statement.origin != Origin.READ or claim_of(statement).inferred else "statement"


def expiry_of(statement: Statement) -> int | None:
    expires_at = Stated.model_validate_json(statement.given).expires_at if statement.given else None
    return clock.to_micros(expires_at) if expires_at else None


def holder_of(statement: Statement) -> str:
    """Who "I" is in the claim."""
    return statement.subject if claim_of(statement).about_speaker else statement.author


def terms_of(statement: Statement, holder: str | None = None) -> set[int]:
    """What people say of themselves is filed by person, so that a crowd's "I" does not hide their own."""
    holder = holder or holder_of(statement)
    return {digest(holder, key) if key.startswith(_PERSONAL_KEY) else digest(key) for key in claim_of(statement).keys}


def filings_of(statement: Statement) -> Iterator[Filed]:
    return (Filed(term, statement.at, statement.key, statement.channel) for term in terms_of(statement))


def draft(
    said: Spoken,
    claim: Claim,
    sentence: str,
    origin: Origin = Origin.READ,
    leaned_on: Sequence[tuple[int, int]] = (),
    holder: str | None = None,
) -> Draft:
    """`leaned_on` has the key and time of each other message that the claim draws on."""
    subject = (holder or said.author) if claim.about_speaker else handle_of(claim.subject)
    other_end = handle_of(claim.value) if claim.value else said.author
    statement = Statement(
        key=digest(said.address, said.id, origin.value, subject, claim.attribute, claim.normal),
        message=said.key,
        channel=said.channel,
        topic=said.topic,
        at=said.at,
        first_at=min([said.at, *(at for _, at in leaned_on)]),
        author=said.author,
        origin=origin.value,
        subject=subject,
        object=other_end if claim.relation else None,
        definite=claim.definite,
        claim=claim.to_json().encode(),
        quote=_around(claim.value, sentence).encode(),
        kept=claim.lasting or origin in (Origin.GIVEN, Origin.NOTED),
    )
    return Draft(statement, [said.key, *(key for key, _ in leaned_on)])


def draft_given(said: Spoken, fact: Stated, text: str, zone: ZoneInfo, *, by_model: bool) -> Draft:
    origin = Origin.NOTED if by_model else Origin.GIVEN
    holder = fact.subject if is_identity(fact.subject) else None
    claim = stated_claim("" if holder else fact.subject, fact.attribute, fact.value, said.at, zone)
    claim = replace(
        claim,
        held_from=clock.to_micros(fact.held_from) if fact.held_from else said.at,
        lasting=claim.lasting or fact.lasting,
        many=claim.many or fact.many,
    )
    statement, sources = draft(said, claim, text if text.strip() else wording(fact), origin, holder=holder)
    return Draft(statement._replace(given=fact.model_dump_json(exclude_defaults=True).encode()), sources)


def wording(fact: Stated) -> str:
    return f"{' '.join(filter(None, (fact.subject, fact.attribute)))}: {fact.value}"


def _around(value: str, sentence: str) -> str:
    longest = _LONGEST_QUOTE + len(value)
    if len(sentence) <= longest:
        return sentence.strip()
    start = max(0, sentence.find(value) - _LONGEST_QUOTE // 2)
    return sentence[start : start + longest].strip()
