"""What the operations take and return. A client imports these without the engine behind them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from memroute.events import Address, Moment, Readers, Text
from memroute.prompting import with_memory

DEFAULT_BUDGET = 1000
MAX_BUDGET = 200_000


TokenRole = Literal["operator", "auditor", "bot"]
ErasureKind = Literal["person", "channel", "message"]


FactStatus = Literal["current", "disputed", "upcoming", "superseded", "expired", "retracted", "forgotten"]
Trust = Literal["correction", "statement", "inference"]
Change = Literal["superseded", "retracted", "forgotten"]
JobState = Literal["accepted", "processing", "completed", "failed"]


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


class Ingested(Result):
    accepted: int
    duplicates: int
    ignored: int = 0  # about a message that was erased or, for a move or a merge, is unknown

    @classmethod
    def of(cls, offered: int, accepted: int, ignored: int) -> "Ingested":
        return cls(accepted=accepted, duplicates=offered - accepted - ignored, ignored=ignored)

    @classmethod
    def total(cls, batches: Iterable["Ingested"]) -> "Ingested":
        counts = list(batches)
        return cls(**{field: sum(getattr(batch, field) for batch in counts) for field in cls.model_fields})


class SetAsideEvent(Result):
    channel: str
    id: str
    error: str


class Status(Result):
    pending: int = Field(description="Events not yet fully applied, erasures included.")
    background: int = Field(description="Runnable jobs that only improve answers, such as embeddings.")
    set_aside: int
    set_aside_events: list[SetAsideEvent]
    faults: dict[str, str] = Field(description="What is going wrong in the background of this process.")
    embeddings: str
    index: str
    format: int
    channels: int
    messages: int
    cold_messages: int
    blocks: int
    store_bytes: int
    cold_bytes: int


class MessageRecord(Result):
    id: str
    channel: str
    author: str
    name: str | None
    role: Literal["user", "assistant"]
    text: str
    at: datetime
    topic: int
    block: str
    tier: Literal["hot", "cold"]
    url: str | None = None
    parts: list[MessagePart] = Field(default=[], description="With its files. Empty if all is its author's own prose.")
    reactions: dict[str, int] = Field(default={}, description="How many reacted with each emoji.")


class MessagePage(Result):
    messages: list[MessageRecord]
    next: str | None


class KeyPointRecord(Result):
    id: int
    text: str
    kind: str
    speaker: str
    corrected: bool
    messages: list[str]


class BlockRecord(Result):
    id: str
    kind: Literal["raw", "keypoints"]
    topic: int
    first_at: datetime
    last_at: datetime
    generator: str | None
    messages: list[str]
    keypoints: list[KeyPointRecord]


class BlockPage(Result):
    blocks: list[BlockRecord]
    next: str | None


class Match(MessageRecord):
    score: float


class Version(Result):
    at: datetime
    text: str


class TopicRecord(Result):
    topic: int
    label: str
    participants: list[str]
    messages: int
    first_message: str
    first_at: datetime
    last_at: datetime


class ChannelRecord(Result):
    channel: str
    name: str | None
    readers: Readers
    declared: bool
    team: str | None
    members: int
    history: Literal["since_join", "full"]
    messages: int
    last_at: datetime | None
    draws_on: int
    shared_with: list[str]
    trusted_by: list[str]


class ChannelList(Result):
    channels: list[ChannelRecord]
    total: int


class Flow(Result):
    source: str
    name: str | None
    through: Literal["readers", "grant"] | None
    since: datetime | None
    blocked_by: str | None = None
    command: str | None = None


class ChannelDetail(ChannelRecord):
    member_list: list[str]
    open_flows: list[Flow]
    blocked_flows: list[Flow]
    blocked: int


class EntityRecord(Result):
    name: str
    kind: str
    aliases: list[str]


class Compacted(Result):
    dry_run: bool
    blocks: int
    messages: int
    text_bytes: int
    keypoint_bytes: int | None
    left: int  # blocks that wait for a later run
    failures: dict[str, str]


class AuditedMessage(MessageRecord):
    cited: bool
    dropped: list[str]  # names, numbers and dates that no key point of it holds
    versions: list[Version]


class BlockAudit(Result):
    block: BlockRecord
    segment: str | None
    fault: str | None  # why the originals cannot be read
    originals: list[AuditedMessage]


class Receipt(Result):
    id: str
    at: datetime
    kind: ErasureKind
    subjects: list[str]
    messages: int
    finished_at: datetime | None = None


class ErasurePlan(Result):
    kind: ErasureKind
    subjects: list[str]
    messages: int
    replies: int  # of the bot's, which drew on those
    channels: int


class Verified(Result):
    blocks: int
    keypoints: int
    fault_count: int
    faults: list[str]


class AuditRecord(Result):
    at: datetime
    actor: str
    action: str
    details: dict[str, Any]


class AuditPage(Result):
    records: list[AuditRecord]
    next: str | None


class TokenRecord(Result):
    name: str
    role: TokenRole
    created_at: datetime
    channels: list[str] | None = Field(default=None, description="It reads and writes no others.")
    channel: str | None = Field(default=None, description="With `speaker`: it acts only there, and only for them.")
    speaker: str | None = None


class NewToken(TokenRecord):
    token: str


class Fact(Result):
    id: str
    subject: str
    attribute: str
    value: str
    kind: str
    text: str = Field(description="The sentence that first stated it.")
    status: FactStatus
    trust: Trust
    said_by: str
    sources: list[Source]
    held_from: datetime
    held_until: datetime | None
    learned_at: datetime
    superseded_by: list[str]
    disputed_with: list[str]
    confidence: float
    salience: float
    pinned: bool
    lasting: bool
    archived: bool


class Step(Result):
    at: datetime
    action: str = Field(description="stated, confirmed, or a ruling's action, such as retract.")
    fact: str
    other: str | None
    by: str | None
    text: str = Field(description="The sentence, or the ruling's reason.")
    sources: list[Source]


class History(Result):
    facts: list[Fact] = Field(description="Every value in the chain, oldest first.")
    steps: list[Step]


class Conflict(Result):
    earlier: Fact
    later: Fact


class Place(Result):
    channel: str
    name: str | None
    messages: int
    last_at: datetime


class Card(Result):
    name: str
    kind: str
    aliases: list[str]
    identities: list[str] = Field(description="For operators, and for the person themselves in a DM.")
    facts: list[Fact]
    versions: list[Fact] = Field(description="Values that held before, newest first.")
    discussed_in: list[Place]


class KnownEntity(Result):
    name: str
    handle: str = Field(description="What to pass to `card` or `graph`.")
    facts: int
    last_at: datetime


class Edge(Result):
    source: str
    relation: Literal["owns", "depends_on", "member_of", "mentioned_with"]
    target: str
    inferred: bool
    fact: str | None
    sources: list[Source]


class Affected(Result):
    name: str
    path: list[Edge] = Field(description="The stated relations that lead here from the entity that changes.")


class Graph(Result):
    name: str
    edges: list[Edge]
    affected: list[Affected]


class Subscribed(Result):
    channel: str
    subject: str | None
    since: datetime


class Notice(Result):
    id: int
    channel: str
    change: Change
    text: str
    decision: str = Field(description="Record the posted notice with this, so that an erasure reaches it.")


class ExtractionJob(Result):
    block: str
    state: JobState
    attempts: int
    facts: int
    error: str | None
