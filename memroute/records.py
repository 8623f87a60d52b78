"""What the operations return, besides contexts and facts. A client imports these without the engine behind them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from memroute.events import Readers
from memroute.results import MessagePart, Result

Role = Literal["operator", "auditor", "bot"]
ErasureKind = Literal["person", "channel", "message"]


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
    role: Role
    created_at: datetime
    channels: list[str] | None = Field(default=None, description="It reads and writes no others.")
    channel: str | None = Field(default=None, description="With `speaker`: it acts only there, and only for them.")
    speaker: str | None = None


class NewToken(TokenRecord):
    token: str
