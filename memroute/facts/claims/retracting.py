"""Taking a statement back in chat: "scratch that", "that move was wrong", 说错了."""

from memroute.facts.claims import cues
from memroute.facts.claims.clauses import read_clauses
from memroute.facts.claims.model import Claim
from memroute.facts.claims.profile import HOME
from memroute.facts.claims.terms import content_words, terms_of
from memroute.text.tokens import normalise

_LONGEST = 300
_MOVE = cues.Cue("move|moved|moving|address", "搬|地址")
_APOLOGY = "wrong mistake incorrect mistaken typo message ignore scratch disregard 错 消息 作废 信息 条 事"


def is_retraction(text: str) -> bool:
    if not cues.RETRACTION(normalise(text[:_LONGEST])):
        return False
    return any(
        clause.asserted and (match := cues.RETRACTION(clause.text)) and not cues.NEGATION(clause.text[: match.start()])
        for clause in read_clauses(text[:_LONGEST])
    )


def retracts(text: str, claim: Claim, *, adjacent: bool) -> bool:
    """Whether a retraction points at this claim by the same author. `adjacent`: it is from their previous message."""
    text = normalise(text[:_LONGEST])
    if _MOVE(text) and claim.changes and claim.attribute == HOME.attribute:
        return True
    if _MOVE(text) and claim.kind not in ("place", "date"):
        return False
    pointed: set[str] = set()
    for clause in read_clauses(text):
        if match := cues.RETRACTION(clause.text):
            if claim.value and claim.value.lower() in clause.text.lower():
                return True
            # "That budget was wrong" names its target inside the cue; the Chinese cues are all verb.
            around = (
                clause.text
                if match[0].endswith(("wrong", "mistake", "incorrect"))
                else clause.text[: match.start()] + " " + clause.text[match.end() :]
            )
            pointed.update(terms_of(content_words(around)))
    pointed -= set(terms_of(content_words(_APOLOGY)))
    if pointed:
        return pointed <= set(claim.about) or (adjacent and not pointed.isdisjoint(claim.about))
    # "My bad, it is 300k" after saying 300k stands by it.
    return adjacent and not (claim.value and claim.value.lower() in text.lower())
