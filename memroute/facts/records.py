"""What the fact operations return."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from memroute.results import Result, Source

Status = Literal["current", "disputed", "upcoming", "superseded", "expired", "retracted", "forgotten"]
Trust = Literal["correction", "statement", "inference"]
Change = Literal["superseded", "retracted", "forgotten"]
JobState = Literal["accepted", "processing", "completed", "failed"]


class Fact(Result):
    id: str
    subject: str
    attribute: str
    value: str
    kind: str
    text: str = Field(description="The sentence that first stated it.")
    status: Status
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
