"""What a context call takes and gives, and how its decision is explained."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from memroute.events import Address, Moment, Text
from memroute.prompting import with_memory

DEFAULT_BUDGET = 1000
MAX_BUDGET = 200_000


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class ContextRequest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    channel: Address
    speaker: Address
    text: Text = Field(description="The message about to be answered. The call does not record it.")
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] = DEFAULT_BUDGET
    at: Moment | None = Field(default=None, description="When it is asked; anchors words such as 'last week'.")
    as_of: Moment | None = Field(default=None, description="Answer as things stood then.")


Voice = Literal["own", "quote", "preview", "code", "file"]


class Source(Result):
    channel: str
    id: str
    url: str | None = Field(
        default=None,
        exclude_if=lambda url: url is None,
        description="The message's permalink, if it has an http or https one.",
    )


class MessagePart(Result):
    """A stretch of a message in one voice."""

    kind: Voice
    text: str
    name: str | None = Field(default=None, description="Of the quoted person, where known, or of the file.")
    url: str | None = None


ItemKind = Literal["recent", "message", "keypoint", "fact", "card"]


class Item(Result):
    kind: ItemKind
    text: str
    superseded: bool = False
    sources: list[Source]
    speaker: str = Field(description='Such as "Bo", or "Bo (quoting Ann)" where the words are not their own.')
    at: datetime
    part: Voice = "own"
    url: str | None = Field(default=None, description="Of the file, the previewed page or the quoted message.")
    reactions: dict[str, int] = Field(default={}, description="Those that bear on the answer, with their counts.")


class Context(Result):
    text: str
    tokens: int
    loaded: list[str]
    decision: str
    items: list[Item]

    def to_messages(self, conversation: str | Iterable[Mapping[str, Any]]) -> list[Any]:
        """Chat messages for a model: a question, or a conversation so far, with this context in its last user turn."""
        return with_memory(conversation, self.text)


class EntityFound(Result):
    name: str
    kind: str
    identities: list[str] = []


class TopicWeights(Result):
    topic: int
    chosen: bool
    score: float
    content: float
    decay: float
    participation: float
    heat: float
    role: float


class Trigger(Result):
    fired: bool
    reason: str
    score: float
    signals: dict[str, float]


class CandidateBlock(Result):
    block: str
    score: float = Field(description="Its best message's share of the ranker's belief.")
    message: str
    signals: dict[str, float] = Field(description="What added most to that message's score.")
    shown: int
    thawed: bool


class Withheld(Result):
    channel: str
    blocks: list[str]
    rule: str
    reason: str
    command: str


class Explanation(Result):
    """For operators and auditors only: it names what was withheld."""

    id: str
    at: datetime
    channel: str
    speaker: str
    milliseconds: float
    budget: int
    tokens: int
    entities: list[EntityFound]
    terms: dict[str, float]
    borrowed: list[str]
    periods: list[tuple[datetime, datetime]]
    topics: list[TopicWeights]
    carried_from: str | None
    trigger: Trigger
    candidates: list[CandidateBlock]
    loaded: list[str]
    shown: list[Source]
    withheld: list[Withheld]
    faults: list[str]
