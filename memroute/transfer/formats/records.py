"""The records that an export holds besides events. They are accepted only from files, never from a bot or over HTTP."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from memroute.errors import InvalidInputError, describe_problems
from memroute.events import (
    MAX_ID_CHARACTERS,
    Address,
    Event,
    FactId,
    Label,
    Members,
    MessageId,
    Moment,
    Name,
    Reason,
    Text,
    Url,
    parse_event,
)
from memroute.models import HoldKind, Voice

VERSION = 3
FIRST_WITH_CURRENT_FACT_IDS = 3  # in earlier versions, a fact may have another id than it gets today


class ExportRecord(BaseModel):
    """The base of every record below."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Start(ExportRecord):
    """The first line of an export."""

    type: Literal["export"] = "export"
    version: int
    at: Moment
    timezone: Label
    channel: Address | None = None
    person: Address | None = None


class End(ExportRecord):
    """The last line of an export, so that a file which was cut short is noticed."""

    type: Literal["end"] = "end"


class Chat(ExportRecord):
    """The little that a file knows of a channel's readers. It declares the channel only if that is new."""

    type: Literal["chat"] = "chat"
    channel: Address
    name: Name | None = None
    readers: Literal["members", "open"]
    members: Members = ()


class Cutoff(ExportRecord):
    """A person or channel was erased. Their messages from up to `at` are refused if they arrive again."""

    type: Literal["cutoff"] = "cutoff"
    subject: Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS + 1)]  # a channel's starts with #
    at: Moment


class Retention(ExportRecord):
    """How long messages are kept, in a channel or in the whole memory."""

    type: Literal["retention"] = "retention"
    channel: Address | None = None
    days: Annotated[float, Field(gt=0, le=36_500)]


class LegalHold(ExportRecord):
    """A legal hold. `identities` are those that a person had when it was placed."""

    type: Literal["hold"] = "hold"
    kind: HoldKind
    subject: Address
    identities: Members = ()
    at: Moment
    reason: Reason = ""


class HeldVersion(ExportRecord):
    """One of the texts that a held message has had."""

    at: Moment
    text: str


class Held(ExportRecord):
    """A deleted message that a legal hold keeps."""

    type: Literal["held"] = "held"
    channel: Address
    id: MessageId
    author: Address
    name: Name | None = None
    role: Literal["user", "assistant"] = "user"
    url: Url | None = None
    at: Moment
    deleted_at: Moment
    text: str | None = None
    versions: Annotated[list[HeldVersion], Field(fail_fast=True)] = []
    holds: Annotated[list[str], Field(min_length=1, fail_fast=True)]


class Names(ExportRecord):
    """Aliases for a person. They last as long as one of their messages in `channel` has the display name `name`."""

    type: Literal["names"] = "names"
    channel: Address
    person: Address
    name: Name
    aliases: Annotated[tuple[Label, ...], Field(max_length=1000, fail_fast=True)]


class Sources(ExportRecord):
    """The messages that a reply of the bot's was based on, as ids by channel."""

    type: Literal["sources"] = "sources"
    channel: Address
    id: MessageId
    drew_on: dict[Address, Annotated[list[MessageId], Field(fail_fast=True)]]
    complete: bool


class Inference(ExportRecord):
    """A fact that an LLM found in a message, as the text stood at `at`. `drew_on` has its other sources' ids."""

    type: Literal["inference"] = "inference"
    channel: Address
    id: MessageId
    at: Moment
    drew_on: Annotated[list[MessageId], Field(max_length=1000, fail_fast=True)] = []
    quote: Text
    subject: Name
    attribute: Name
    value: Label
    held_from: Moment
    change: bool = False
    ends: bool = False
    unnamed: bool = False  # its empty subject is not the speaker, but that of the fact which it replaces
    fact: FactId | None = None  # given if an earlier release read it, and it is kept because of a ruling
    many: bool = False
    lasting: bool = False
    relation: Literal["owns", "depends_on", "member_of"] | None = None


class FactLinks(ExportRecord):
    """How often a fact was used, and the ids of the earlier ones that an LLM judged it to replace."""

    type: Literal["fact"] = "fact"
    fact: FactId
    earlier: dict[FactId, Literal["confirms", "replaces", "may_replace"]]
    uses: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    used_at: Moment | None = None


class Placed(ExportRecord):
    """A message in a block, with its topic and the message that it follows."""

    id: MessageId
    topic: MessageId
    follows: MessageId | None = None


class KeyPointExport(ExportRecord):
    """One key point of a compacted block."""

    message: MessageId
    sources: Annotated[list[MessageId], Field(fail_fast=True)]
    kind: Label
    text: Text
    corrected: bool = False
    # Whose words it holds: the kind of part, a name and a link. Given where its message has parts.
    origin: tuple[Voice, Name | None, Url | None] | None = None


class BlockExport(ExportRecord):
    """Messages that belong together, as of `at`. With a `generator`, they are compacted to these key points."""

    type: Literal["block"] = "block"
    channel: Address
    at: Moment
    messages: Annotated[list[Placed], Field(min_length=1, max_length=1000, fail_fast=True)]
    generator: Label | None = None
    keypoints: Annotated[list[KeyPointExport], Field(fail_fast=True)] = []
    inferences: Annotated[int, Field(ge=0, le=1000)] | None = None  # how many an LLM found, if one has read the block


FileRecord = Chat | Cutoff | Names | Sources | Inference | FactLinks | BlockExport | Retention | LegalHold | Held

_MODELS: tuple[type[ExportRecord], ...] = (Start, End, *get_args(FileRecord))
_TYPES = [model.model_fields["type"].default for model in _MODELS]
_RECORD: TypeAdapter[Start | End | FileRecord] = TypeAdapter(
    Annotated[Start | End | FileRecord, Field(discriminator="type")]
)


def parse_record(raw: Mapping[str, Any]) -> Event | Start | End | FileRecord:
    if raw.get("type") not in _TYPES:
        return parse_event(raw)
    try:
        return _RECORD.validate_python(raw)
    except ValidationError as error:
        problems = ({"msg": problem["msg"], "loc": problem["loc"][1:2]} for problem in error.errors())
        raise InvalidInputError(describe_problems(problems)) from None
