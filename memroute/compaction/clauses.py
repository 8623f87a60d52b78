"""Cuts a message into the smallest parts that can be quoted alone without changing what they say."""

import re
from collections.abc import Iterator

from memroute.text.sentences import split_sentences

Span = tuple[int, int]

# Such a word may govern any clause of its sentence, so the sentence stays whole.
_QUALIFIER = re.compile(
    r"n['’]t\b|\b(?:no|not|never|none|nobody|nothing|neither|nor|cannot|without|nope|nah"
    r"|(?:do|does|did|is|are|was|were|ca|wo|has|have|had|could|should|would)nt"
    r"|if|unless|until|till|once|when|whenever|provided|providing|assuming|suppose|supposing|imagine|depending"
    r"|depends|pending|subject to|as long as|as soon as|in case|on condition|only|except|otherwise|or else|instead"
    r"|maybe|perhaps|might|probably|hopefully|apparently|think|guess|says?|said|claims?|claimed|kidding|wrong)\b",
    re.IGNORECASE,
)
# A sentence that opens like this limits the one before it.
_AFTERTHOUGHT = re.compile(
    r"\W{0,3}(?:(?:but |and )?(?:not|unless|only|except|provided|assuming|pending|subject to|as long as|otherwise"
    r"|just kidding|jk|scratch that|never mind|actually,? no)\b|(?:but )?if\b[^,]{0,40}$"
    r"|除非|前提|否则|不然|但|不过|只限|仅限|开玩笑|算了)",
    re.IGNORECASE,
)
_OPENER = re.compile(
    r"(?:(?:oh|ah|wow|well|so|hey|hi|hello|thanks|thank you|haha|lol|btw|by the way|anyways?|also|plus|honestly), +"
    r"|(?:哈哈+|哦|对了|另外|谢谢|你好|大家好)[，, ] *){1,3}(?=.{8})",
    re.IGNORECASE,
)
# Only joints before a clause with its own subject. Chinese has none: its conditions often go unmarked.
_JOINT = re.compile(
    r"(?:[,;] | [-–—]{1,2} |(?<! )—)(?=(?:and |so )?(?:i|we|it|they|she|he|you|that['’]s|this is|there['’]s)\b)",
    re.IGNORECASE,
)
# "After the audit passes, we ship" is one clause, whatever its commas.
_DEPENDENT = re.compile(
    r"\W{0,3}(?:(?:and|so|but|then|just|right|even) )?(?:after|before|in|on|at|for|with|from|to|by|as|since|while"
    r"|during|although|though|because|given|should|had|were|upon|last|next|every|\w+ing)\b",
    re.IGNORECASE,
)
_QUOTING_OR_ASKING = re.compile(r"[(“\"`?]")


def split_clauses(text: str) -> list[Span]:
    """Where each part lies in `text`, in order. Openers such as "Oh, by the way," belong to none."""
    return [clause for start, end in _statements(text) for clause in _clauses(text, start, end)]


def _statements(text: str) -> list[Span]:
    """Sentences, each joined with those that limit it."""
    spans: list[Span] = []
    end = 0
    under_heading = leads_on = False
    for sentence in split_sentences(text):
        start = text.index(sentence, end)
        under_heading = under_heading and text.count("\n", end, start) < 2
        end = start + len(sentence)
        if spans and (under_heading or leads_on or _AFTERTHOUGHT.match(sentence)):
            start = spans.pop()[0]
        spans.append((start, end))
        leads_on = sentence.endswith((":", "：", ",", "，", "；"))
        if sentence.endswith((":", "：")) and (_QUALIFIER.search(sentence) or not sentence.isascii()):
            under_heading = True  # "Do not deploy:" governs the list below it
    return spans


def _clauses(text: str, start: int, end: int) -> Iterator[Span]:
    if opener := _OPENER.match(text, start, end):
        start = opener.end()
    joints = list(_JOINT.finditer(text, start, end))
    if joints and not _QUALIFIER.search(text, start, end) and not _QUOTING_OR_ASKING.search(text, start, end):
        for joint in joints:
            if _DEPENDENT.match(text, start):
                break
            if len(text[start : joint.start()].split()) > 2:
                yield start, joint.start()
                start = joint.end()
    yield start, end
