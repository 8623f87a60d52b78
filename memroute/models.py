"""What the operations take and return. A client imports these without the engine behind them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memroute.errors import InvalidInputError, describe_problems
from memroute.events import Address, DigestSchedule, Moment, Readers, Text
from memroute.prompting import with_memory

DEFAULT_BUDGET = 1000
MAX_BUDGET = 200_000
MAX_SOURCES, MAX_AROUND = 50, 10  # in one call of `originals`

FLOWS_LISTED = 100  # in the result of a change of access, unless the call asks for more

M = TypeVar("M", bound=BaseModel)

Budget = Annotated[int, Field(ge=0, le=MAX_BUDGET)]
Progress = Callable[[int, int], None]  # told how much is done, and of how much

ItemKind = Literal["recent", "message", "keypoint", "fact", "card"]
Voice = Literal["own", "quote", "preview", "code", "file"]
TokenRole = Literal["operator", "auditor", "bot"]
ErasureKind = Literal["person", "channel", "message"]
ReceiptKind = ErasureKind | Literal["retention", "release"]
HoldKind = Literal["person", "channel"]
FactStatus = Literal[
    "current", "discussed_later", "disputed", "upcoming", "superseded", "expired", "retracted", "forgotten"
]
Trust = Literal["correction", "statement", "inference"]
Change = Literal["superseded", "retracted", "forgotten"]
ConversationState = Literal["open", "answered", "resolved"]
JobState = Literal["accepted", "processing", "completed", "failed"]


def checked(model: type[M], /, **fields: object) -> M:
    """The model with these fields. Raises an InvalidInputError that names each wrong one."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(describe_problems(error.errors())) from None


class Result(BaseModel):
    """The base of every result. Results are immutable."""

    model_config = ConfigDict(frozen=True)


class ContextRequest(BaseModel):
    """The validated arguments of `context`, as the router takes them."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    channel: Address
    speaker: Address
    text: Text
    budget: Budget = DEFAULT_BUDGET
    at: Moment | None = None
    as_of: Moment | None = None


# Contexts


class Source(Result):
    """A message that something was taken from."""

    channel: str
    id: str
    url: str | None = Field(
        default=None,
        exclude_if=lambda url: url is None,
        description="The message's permalink, if it has an http or https one.",
    )


class MessagePart(Result):
    """A stretch of a message: the author's own prose, a quotation, a link preview, code or a file."""

    kind: Voice
    text: str
    name: str | None = Field(default=None, description="Of the quoted person, where known, or of the file.")
    url: str | None = None


class Item(Result):
    """One line of a context, with who said it, when and where."""

    kind: ItemKind
    text: str
    superseded: bool = False
    sources: list[Source]
    speaker: str = Field(description='Such as "Bo", or "Bo (quoting Ann)" where the words are not their own.')
    at: datetime
    part: Voice = "own"
    url: str | None = Field(default=None, description="Of the file, the previewed page or the quoted message.")
    reactions: dict[str, int] = Field(default={}, description="Those that bear on the answer, with their counts.")
    repeats: int = Field(default=1, description="How often its author said the same in that channel, up to 500.")


class Context(Result):
    """What the bot should know. Put `text` in the prompt, and record the reply with `decision`."""

    text: str
    tokens: int
    loaded: list[str]
    decision: str
    items: list[Item]

    def to_messages(self, conversation: str | Iterable[Mapping[str, Any]]) -> list[Any]:
        """Chat messages for a model: a question, or a conversation so far, with this context in its last user turn."""
        return with_memory(conversation, self.text)


# Explanations


class EntityFound(Result):
    """A name that the router found in the question."""

    name: str
    kind: str
    identities: list[str] = []


class TopicWeights(Result):
    """How well one of the channel's recent topics fits the question."""

    topic: int
    chosen: bool
    score: float
    content: float
    decay: float
    participation: float
    heat: float
    role: float


class Trigger(Result):
    """Whether the message called for the history."""

    fired: bool = Field(description="At least one candidate was worth loading.")
    reason: str
    score: float = Field(description="The log-odds that the message calls for the history.")
    probability: float | None = Field(default=None, description="The probability that it calls for the history.")
    signals: dict[str, float] = Field(description="What each feature added to the score.")


class CandidateBlock(Result):
    """A block that the router considered, and how many of its messages it showed."""

    block: str
    score: float = Field(description="The probability that its best message is wanted.")
    message: str
    signals: dict[str, float] = Field(description="What added most to that message's score.")
    shown: int
    thawed: bool


class Withheld(Result):
    """Blocks that matched but may not be shown, with the reason and the command that would open them."""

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
    causes: list[str] = Field(default=[], description="Names that meant nothing here, and why.")
    faults: list[str]
    rewritten: str | None = Field(default=None, description="The LLM's words for a question that matched weakly.")


# Ingest and status


class Ingested(Result):
    """How many events were new, how many were repeats, and how many were ignored."""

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
    """An event that could not be applied. It is kept, and `retry` tries it again."""

    channel: str
    id: str
    error: str


class Status(Result):
    """What is stored, what is waiting and what has failed."""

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


# Messages, blocks and topics


class MessageRecord(Result):
    """A stored message, in full."""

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
    correction: str | None = Field(
        default=None,
        exclude_if=lambda text: text is None,
        description="Its key points, if an operator corrected one. In a result for a chat, `text` is this too.",
    )
    fault: str | None = Field(
        default=None,
        exclude_if=lambda text: text is None,
        description="Why the original cannot be read. `text` is then its key points.",
    )


class MessagePage(Result):
    """One page of messages. `next` is the cursor of the next page, if there is one."""

    messages: list[MessageRecord]
    next: str | None


class KeyPointRecord(Result):
    """One line of a compacted block, with the ids of the messages that it cites."""

    id: int
    text: str
    kind: str
    speaker: str
    corrected: bool
    messages: list[str]


class BlockRecord(Result):
    """A block: up to twelve messages of one topic, with its key points once it is compacted."""

    id: str
    kind: Literal["raw", "keypoints"]
    topic: int
    first_at: datetime
    last_at: datetime
    generator: str | None
    messages: list[str]
    keypoints: list[KeyPointRecord]


class BlockPage(Result):
    """One page of blocks. `next` is the cursor of the next page, if there is one."""

    blocks: list[BlockRecord]
    next: str | None


class Match(MessageRecord):
    """A message that a search found. A higher `score` is a better match."""

    score: float


class Version(Result):
    """One of the texts that a message has had, and since when."""

    at: datetime
    text: str


class TopicRecord(Result):
    """One conversation in a channel."""

    channel: str
    topic: int
    label: str = Field(description="Its opening sentence.")
    state: ConversationState | None = None
    participants: list[str]
    messages: int
    first_message: str
    first_at: datetime
    last_at: datetime


# Catching up


class Quotation(Result):
    """Some of a message's own words, on one line and with credentials masked, and where they come from."""

    text: str
    channel: str
    id: str
    url: str | None
    author: str
    speaker: str = Field(description="The author's display name.")
    at: datetime
    superseded: bool = Field(description="It states a value that no longer holds.")


class ConversationRecord(Result):
    """One topic of a channel, as far as the audience may see it."""

    channel: str
    channel_name: str | None
    topic: int
    title: str = Field(description="The start of `opening`.")
    state: ConversationState | None = Field(description="Null if nothing was asked, or if it is not clear.")
    opening: Quotation
    outcome: Quotation | None = Field(description="The answer, or the asker's account of what solved it.")
    decisions: list[Quotation]
    open_question: Quotation | None
    further_questions: list[Quotation] = Field(description="Later ones, by a newcomer or on a new subject.")
    mention: Quotation | None = Field(description="In a catch-up, where it names the speaker.")
    summary: str | None = Field(default=None, description="In a catch-up, by the LLM and checked against the messages.")
    participants: list[str]
    messages: int
    first_at: datetime
    last_at: datetime


class Commitment(Result):
    """Something that the author of `promise` said they would do."""

    promise: Quotation
    request: Quotation | None = Field(description='What a bare promise, such as "on it", answers.')
    due: date | None
    done: bool = Field(description="It was reported done, or ticked. False does not mean that it is not done.")
    report: Quotation | None


class Expert(Result):
    """Someone who has answered questions about a subject."""

    person: str
    name: str
    answers: int = Field(description="In how many conversations.")
    resolved: int = Field(description="How many of those their answer resolved.")
    last_at: datetime
    examples: list[Quotation]


class Report(Result):
    """What catch-ups and the like have in common."""

    text: str = Field(description="Ready to post, with links.")
    tokens: int
    sources: list[Source] = Field(description="The messages that `text` quotes.")
    decision: str = Field(description="Record the posted text with this, so that an erasure reaches it.")
    since: datetime | None = Field(description="The start of the period that it really covers.")
    until: datetime | None
    left_out: int = Field(description="How many more entries there are than fitted.")


class CatchUp(Report):
    """What happened in a period, conversation by conversation."""

    conversations: list[ConversationRecord]


class OpenQuestions(Report):
    """The conversations with an `open_question`."""

    conversations: list[ConversationRecord]


class Commitments(Report):
    """What people promised. Those that were not reported done come first."""

    commitments: list[Commitment]


class Experts(Report):
    """Who knows about a subject, the best first."""

    experts: list[Expert]


class Digest(DigestSchedule, frozen=True):
    """A channel's subscription to a daily or weekly catch-up."""

    channel: str
    next_at: datetime


# Who sees what


class ChannelRecord(Result):
    """A channel, who reads it, and how many other channels it can draw on."""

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
    """Some channels, and how many there are in all."""

    channels: list[ChannelRecord]
    total: int


class Flow(Result):
    """Whether another channel's messages may be shown in this one. If not, why, and the command that would allow it."""

    source: str
    name: str | None
    through: Literal["readers", "grant"] | None
    since: datetime | None
    blocked_by: str | None = None
    command: str | None = None


class ChannelDetail(ChannelRecord):
    """A channel with its members, and its open and blocked flows."""

    member_list: list[str]
    open_flows: list[Flow]
    blocked_flows: list[Flow]
    blocked: int


class FlowChange(Result):
    """How a change of access alters what one channel, `destination`, may show of another, `source`."""

    source: str
    destination: str
    opens: bool = Field(description="More of the source may be shown than before. Otherwise less may.")
    extent: Literal["all", "part", "none"] = Field(description="How much may be shown afterwards.")
    since: datetime | None = Field(description="Where the part begins.")
    speakers: list[str] = Field(description="If there are any, the flow changes only in replies to these people.")
    unlisted_speakers: bool = Field(description="Likewise, for anybody who speaks there without being listed.")
    messages: int = Field(description="How many the source has in all.")
    readers: Readers = Field(description="Who reads the destination. `team` and `members` describe it too.")
    team: str | None
    members: int


class AccessChange(Result):
    """What a share, trust, link or change of a team did or, in a dry run, would do."""

    dry_run: bool
    summary: str = Field(description="What holds after the change, in a sentence.")
    fingerprint: str = Field(description="Pass it as `expect` to make the change only if its effect is still this.")
    opened: int = Field(description="Flows that it opens or widens.")
    closed: int = Field(description="Flows that it closes or narrows.")
    replies_only: int = Field(description="Flows that stay open, and change only in which of the bot's replies pass.")
    flows: list[FlowChange] = Field(description="The opened and closed flows, from `offset` and up to `limit`.")


class EntityRecord(Result):
    """A name that an operator added, with its aliases."""

    name: str
    kind: str
    aliases: list[str]


# Compaction, erasure, retention and audit


class Compacted(Result):
    """What a compaction did or, in a dry run, would do. `failures` gives the cause for blocks that were left."""

    dry_run: bool
    blocks: int
    messages: int
    text_bytes: int
    keypoint_bytes: int | None
    left: int  # blocks that wait for a later run
    failures: dict[str, str]


class AuditedMessage(MessageRecord):
    """An original, with what its key points kept of it."""

    cited: bool
    dropped: list[str]  # names, numbers and dates that no key point of it holds
    versions: list[Version]


class BlockAudit(Result):
    """A block's key points beside its originals."""

    block: BlockRecord
    segment: str | None
    fault: str | None  # why the originals cannot be read
    originals: list[AuditedMessage]


class Receipt(Result):
    """The proof of an erasure. It holds ids and counts, and no text."""

    id: str
    at: datetime
    kind: ReceiptKind
    subjects: list[str] = Field(description="For `retention`, a time and then channels. For `release`, the hold.")
    messages: int
    finished_at: datetime | None = None
    held: int = Field(default=0, description="How many are only hidden, because a legal hold keeps a copy.")
    holds: list[str] = Field(default=[], description="The legal holds that applied.")


class RetentionPeriod(Result):
    """How long messages are kept in one channel or, with no `channel`, in all that have no period of their own."""

    channel: str | None
    days: float


class RetentionRun(Result):
    """What retention erased or, in a dry run, would erase now."""

    dry_run: bool
    messages: int = Field(description="Those that are older than their period.")
    replies: int = Field(description="The bot's later replies that drew on those.")
    held: int = Field(description="Older messages that stay because of a legal hold.")
    by_channel: dict[str, int]
    receipts: list[str]


class Hold(Result):
    """A legal hold on a person or a channel."""

    kind: HoldKind
    subject: str
    at: datetime
    reason: str
    kept: int = Field(description="How many deleted messages it keeps.")


class HeldMessage(Result):
    """A deleted message that a legal hold keeps."""

    channel: str
    id: str
    author: str
    name: str | None
    role: Literal["user", "assistant"]
    url: str | None
    at: datetime
    deleted_at: datetime
    text: str | None = Field(description="Null if its cold segment is damaged.")
    versions: list[Version] = Field(description="Its texts over time, if it was edited.")
    holds: list[str]


class HeldPage(Result):
    """One page of held messages. `next` is the cursor of the next page, if there is one."""

    messages: list[HeldMessage]
    next: str | None


class Rekeyed(Result):
    """How many cold segments there are, and how many were encrypted anew. Those in `left` could not be read."""

    segments: int
    rewritten: int
    left: list[str]


class ErasurePlan(Result):
    """What an erasure would remove."""

    kind: ErasureKind
    subjects: list[str]
    known: bool = Field(description="Whether the memory has ever seen this person, channel or message.")
    total: int = Field(description="The next three together. It becomes the receipt's `messages`.")
    messages: int = Field(description="Those of the person or channel itself.")
    notes: int = Field(description="Facts about the person that others had the memory keep, each stored as a message.")
    replies: int = Field(description="The bot's messages that drew on those, or are in the person's own chats.")
    held: int = Field(description="Messages that would be hidden but kept by a legal hold, or are so already.")
    channels: int
    by_channel: dict[str, int] = Field(description="How many of the total are in each channel.")
    fingerprint: str = Field(description="Pass it as `expect` to erase just this, and only once.")


class Verified(Result):
    """How much was checked, and the first of the faults that were found."""

    blocks: int
    keypoints: int
    fault_count: int
    faults: list[str]


class AuditRecord(Result):
    """One entry of the audit log."""

    at: datetime
    actor: str
    action: str
    details: dict[str, Any]


class AuditPage(Result):
    """One page of the audit log. `next` is the cursor of the next page, if there is one."""

    records: list[AuditRecord]
    next: str | None


# Tokens


class TokenRecord(Result):
    """A token for the HTTP API, without its secret."""

    name: str
    role: TokenRole
    created_at: datetime
    channels: list[str] | None = Field(default=None, description="It reads and writes no others.")
    channel: str | None = Field(default=None, description="With `speaker`: it acts only there, and only for them.")
    speaker: str | None = None


class NewToken(TokenRecord):
    """A token with its secret, which cannot be read again later."""

    token: str


# Facts


class Mention(Result):
    """A message that talks of something."""

    source: Source
    at: datetime
    by: str
    text: str | None = Field(description="The start of its author's own words. None once it is in the cold store.")


class Fact(Result):
    """One value of a subject's attribute, with the time in which it held and the messages that state it."""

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
    discussed_later: list[Mention] = Field(
        default=[], description="Later messages on the same matter, oldest first. They may have changed the value."
    )


class Step(Result):
    """One statement or ruling in a fact's history."""

    at: datetime
    action: str = Field(description="stated, confirmed, ended, or a ruling's action, such as retract.")
    fact: str
    other: str | None
    by: str | None
    text: str = Field(description="The sentence, or the ruling's reason.")
    undone: bool = Field(default=False, description="The ruling was taken back, and no longer counts.")
    sources: list[Source]


class History(Result):
    """The values that an attribute has had, and the evidence for each."""

    facts: list[Fact] = Field(description="Every value in the chain, oldest first.")
    steps: list[Step]


class Conflict(Result):
    """Two values of which neither surely replaces the other."""

    earlier: Fact
    later: Fact


class Place(Result):
    """A channel in which an entity is talked about."""

    channel: str
    name: str | None
    messages: int
    last_at: datetime


class Talker(Result):
    """Somebody who talks of an entity."""

    name: str
    messages: int
    last_at: datetime


class Card(Result):
    """What is known of one person or thing."""

    name: str
    kind: str
    aliases: list[str]
    identities: list[str] = Field(description="For operators, and for the person themselves in a DM.")
    facts: list[Fact]
    versions: list[Fact] = Field(description="Values that held before, newest first.")
    discussed_in: list[Place]
    discussed_by: list[Talker] = Field(default=[], description="Those who mention it most.")
    conversations: list[Mention] = Field(
        default=[], description="Its last mention in each of its latest conversations."
    )


class KnownEntity(Result):
    """A person or thing that has a card."""

    name: str
    handle: str = Field(description="What to pass to `card` or `graph`.")
    facts: int
    messages: int = Field(default=0, description="How many of the latest messages name it, if several do.")
    last_at: datetime


class Edge(Result):
    """A relation between two entities."""

    source: str
    relation: Literal["owns", "depends_on", "member_of", "mentioned_with"]
    target: str
    inferred: bool
    fact: str | None
    sources: list[Source]


class Affected(Result):
    """An entity that a change to another would affect."""

    name: str
    path: list[Edge] = Field(description="The stated relations that lead here from the entity that changes.")


class Graph(Result):
    """The relations around one entity."""

    name: str
    edges: list[Edge]
    affected: list[Affected]


class Subscribed(Result):
    """A channel that is told when a subject's facts change; with no subject, when any do."""

    channel: str
    subject: str | None
    since: datetime


class Notice(Result):
    """A message for the bot to post in `channel`. Acknowledge its `id` once it is posted."""

    id: int
    channel: str
    change: Change | Literal["digest"]
    text: str
    decision: str = Field(description="Record the posted notice with this, so that an erasure reaches it.")


class ExtractionJob(Result):
    """The LLM's reading of one block."""

    block: str
    state: JobState
    attempts: int
    facts: int
    error: str | None


# Import, export and backup


class Problem(Result):
    """One reason why records of an import were left out, with the first place where it occurred."""

    place: str
    reason: str
    count: int


class Readership(Result):
    """Who can read an imported channel."""

    channel: str
    name: str | None
    messages: int  # in the file
    readers: Readers
    team: str | None
    members: list[str]  # the first five
    member_count: int
    granted_to: list[str]
    command: str  # lets one more person read it, once PERSON is filled in


class Imported(Result):
    """The report of an import. If `failure` is set, the result cannot work as it is."""

    format: str
    accepted: int
    duplicates: int
    ignored: int  # events about messages that were erased, which stay gone
    overlap: int  # of the duplicates, those that the channel held under other ids
    repaired: int  # stored messages that an earlier import had misread
    skipped: int
    problems: list[Problem]  # of the first hundred causes, the most frequent first
    left_out: dict[str, int]  # on purpose, by kind
    notes: list[str]
    channels: dict[str, int]  # how many are read by a team, by their members, or are open
    audiences: list[Readership]  # of the hundred channels with the most messages
    owner: str | None  # the one identity that is listed in every channel, if there is just one
    messages: int
    failure: str | None  # why the result cannot work, and the fix


class Exported(Result):
    """The file that an export wrote, and what it holds."""

    path: str
    bytes: int
    messages: int
    records: dict[str, int]  # by type


class BackedUp(Result):
    """The file that a backup wrote."""

    path: str
    bytes: int
    segments: int
    encrypted: bool
    faults: list[str]  # missing or damaged segments and unfinished erasures, which are so in the backup too
