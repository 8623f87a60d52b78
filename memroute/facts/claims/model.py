"""A claim, and what a later claim can mean for an earlier one."""

import json
from dataclasses import dataclass, fields
from enum import Enum
from typing import Literal, Self

Kind = Literal["amount", "date", "person", "version", "place", "name", "text"]
Relation = Literal["owns", "depends_on", "member_of"]


class Verdict(Enum):
    UNRELATED = "unrelated"
    CONFIRMS = "confirms"
    REPLACES = "replaces"
    MAY_REPLACE = "may_replace"


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """One value of one attribute of one subject, as one sentence gives it."""

    subject: str  # as written; empty for the speaker
    attribute: str
    value: str  # as written; empty where the value is the speaker ("I'm taking over billing")
    kind: Kind
    normal: str  # the value in comparable form
    keys: tuple[str, ...]  # two claims that could conflict share one
    held_from: int
    span: tuple[int, int] = (0, 0)  # of its sentence in the message
    about_speaker: bool = False
    changes: bool = False  # said with change words
    many: bool = False  # the attribute holds several values
    lasting: bool = False
    leaned_on: tuple[int, ...] = ()  # positions in `earlier` of the messages that gave it its subject
    relation: Relation | None = None
    definite: bool = True  # false for a passing mention of a value: worth comparing, not worth a place on a card

    # The rest is for `compare`.
    family: str = "name"  # values are compared within one: number, day, clock, name or status
    unit: str = ""  # of a number; for a name, "person" or "place"; empty where the sentence does not tell
    slot: str = ""  # subject and attribute in comparable form, where both are known exactly
    about: tuple[str, ...] = ()  # the terms of the subject and attribute, in their order
    names: tuple[str, ...] = ()  # the terms that single the subject out: Atlas, Q2, the 4B of "unit 4B"
    incidental: tuple[str, ...] = ()  # the terms in `about` that are verbs or follow the value
    context: str = ""  # the terms of the whole message, with a space around each
    heard: tuple[str, ...] = ()  # the terms of the messages just before, which may name the subject
    former: tuple[str, ...] = ()  # the values that the message calls past or wrong
    trace: str = ""  # the rarest term of a name, by which a later message may mention it
    lead: str = ""  # the word before the value
    odds: float = 2.0  # logarithmic, that the value is that of a standing fact
    gist: tuple[float, ...] = ()  # of its message; empty if it was given outright, or stored without one
    behind: float = 0  # how far its odds fall short of the message's likeliest value
    manner: tuple[str, ...] = ()  # signs for the scorer, such as a word of change in another clause
    firm: bool = True  # worded as a state ("is", "costs"), not as something that happened
    borrowed: bool = False  # `about` comes from other clauses or messages, so some of it is beside the point
    hedged: bool = False  # hearsay, a condition or laughter came with it
    personal: bool = False  # said of "I" or "my", so it means something else from another author

    @property
    def inferred(self) -> bool:
        return bool(self.leaned_on)

    @property
    def is_news(self) -> bool:
        """Whether its message sounds like news of a change, with or without a word for one."""
        return bool(self.gist) and self.gist[1] > 0

    def to_json(self) -> str:
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        return json.dumps(given, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        given = json.loads(text)
        for name, value in given.items():
            if isinstance(value, list):
                given[name] = tuple(value)
        return cls(**given)
