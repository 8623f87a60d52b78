"""Turns a claim into the statement that is stored, and back."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import regex

from memroute import clock
from memroute.events import Stated
from memroute.facts.claims import Claim, FoundClaim, Utterance, make_claim
from memroute.models import Trust
from memroute.store.messages import StoredMessage
from memroute.store.statements import Statement, StatementOrigin
from memroute.text.languages import simplify
from memroute.text.people import alias_of

_LONGEST_QUOTE = 400
_IDENTITY = regex.compile(r"[a-z][\w-]*:\S+")
_GRAMMAR = regex.compile(r"^(?:the|our|a|an) |^(?:我们|咱们)的?(?=..)|(?<=..)的(?=.)")


class Draft(NamedTuple):
    """A statement that is not stored yet."""

    statement: Statement
    sources: list[int]
    replaces: Sequence[int] = ()


def digest(*services: object) -> int:
    """A key that is the same in every store."""
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, services)).encode(), digest_size=8).digest()) >> 1


def id_of(key: int) -> str:
    return f"{key:016x}"


def is_identity(name: str) -> bool:
    return bool(_IDENTITY.fullmatch(name))


def spelling_of(name: str) -> str:
    """The name without case, punctuation or article. Ids and subscriptions are made from it, so it must not change."""
    return name if is_identity(name) else _GRAMMAR.sub("", alias_of(name))


def handle_of(name: str) -> str:
    """The form under which an entity is looked up: "The Payment Gateway" and "payment-gateway" are one."""
    return name if is_identity(name) else spelling_of(simplify(name))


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
    if statement.origin == StatementOrigin.GIVEN:
        return "correction"
    return "inference" if statement.origin in (StatementOrigin.LLM, StatementOrigin.NOTED) else "statement"


def expiry_of(statement: Statement) -> int | None:
    expires_at = Stated.model_validate_json(statement.given).expires_at if statement.given else None
    return clock.to_micros(expires_at) if expires_at else None


def slot_key(claim: Claim, holder: str) -> int:
    """What people say of themselves has a slot for each person. 0 is for a claim with no slot."""
    return digest(holder * claim.about_speaker, claim.slot) if claim.slot else 0


def utterance_of(message: StoredMessage, prose: str, given: Stated | None = None) -> Utterance:
    m = message
    return Utterance(m.key, m.channel, m.id, m.topic, m.at, m.author, m.name, prose, m.assistant, given)


def draft(address: str, finding: FoundClaim, origin: StatementOrigin, holder: str | None = None) -> Draft:
    """`holder` is who a claim about the speaker is about, if not the author."""
    claim, said = finding.claim, finding.cited[0]
    holder = holder or said.author
    spelling = holder if claim.about_speaker else spelling_of(claim.subject)
    statement = Statement(
        key=digest(address, said.id, origin.value, spelling, claim.attribute, claim.normal),
        message=said.key,
        channel=said.channel,
        topic=said.topic,
        at=said.at,
        first_at=min(each.at for each in finding.cited),
        author=said.author,
        origin=origin.value,
        subject=holder if claim.about_speaker else handle_of(claim.subject),
        object=handle_of(claim.value) if claim.relation else None,
        slot=slot_key(claim, holder),
        claim=claim.to_json().encode(),
        quote=_around(claim.value, finding.sentence).encode(),
        kept=claim.lasting or origin in (StatementOrigin.GIVEN, StatementOrigin.NOTED),
    )
    return Draft(statement, [each.key for each in finding.cited], finding.replaces)


def draft_given(address: str, said: Utterance, fact: Stated) -> Draft:
    """For a fact that its message gives field by field. It replaces any earlier value."""
    holder = fact.subject if is_identity(fact.subject) else None
    held_from = clock.to_micros(fact.held_from) if fact.held_from else said.at
    claim = make_claim("" if holder else fact.subject, fact.attribute, fact.value, held_from, many=fact.many)
    claim = replace(claim, changes=True, explicit=True, lasting=claim.lasting or fact.lasting)
    finding = FoundClaim(claim, said.prose if said.prose.strip() else wording(fact), [said])
    statement, sources, _ = draft(
        address, finding, StatementOrigin.NOTED if said.assistant else StatementOrigin.GIVEN, holder
    )
    return Draft(statement._replace(given=fact.model_dump_json(exclude_defaults=True).encode()), sources)


def wording(fact: Stated) -> str:
    return f"{' '.join(filter(None, (fact.subject, fact.attribute)))}: {fact.value}"


def _around(value: str, sentence: str) -> str:
    longest = _LONGEST_QUOTE + len(value)
    if len(sentence) <= longest:
        return sentence.strip()
    start = max(0, sentence.find(value) - _LONGEST_QUOTE // 2)
    return sentence[start : start + longest].strip()
