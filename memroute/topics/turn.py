"""A message as the topic model sees it."""

from dataclasses import dataclass

WINDOW = 100  # how many earlier turns of the channel a decision rests on


@dataclass(slots=True)
class Turn:
    key: int
    author: str  # an identity, such as slack:U1
    name: str  # the display name, if known
    text: str  # empty once the message is compacted
    terms: list[str]
    traits: int
    at: int  # microseconds
    assistant: bool
    topic: int = 0  # 0 until placed
    previous: int = 0  # the key of the turn that this one follows, or 0
    prose: str = ""  # the author's own words in `text`
