"""The events that you pass to `Memory.ingest`. Each is immutable, and is validated when it is made.

Channels, people and teams are named by addresses of the form `platform:id`, such as `slack:C01`.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from memroute.errors import InvalidInputError, describe_problems

MAX_TEXT_CHARACTERS = 1_000_000
MAX_ID_CHARACTERS = 500
MAX_MEMBERS = 1_000_000
MAX_REASON_CHARACTERS = 2000
MAX_URL_CHARACTERS = 4000
MAX_PARTS = 1000
MAX_FILES = 100

_MOST_PROBLEMS_READ = 1000
_ADDRESS = re.compile(r"[^\s:\x00-\x1f\x7f]+:[^\x00-\x1f\x7f]+")


def check_address(value: str) -> str:
    """Return the value if it has the form `platform:id`, and raise ValueError if not."""
    if not _ADDRESS.fullmatch(value):
        raise ValueError("should read platform:id, such as slack:C01")
    return value


def _check_storable(value: str) -> str:
    if "\0" in value:
        raise ValueError("should not hold a NUL character")
    return value


def whole_number_as_text(value: object) -> object:
    """Turn an integer id into a string, and leave any other value as it is."""
    # Telegram's ids are integers. A float is refused: it would round a Slack `ts`.
    return str(value) if type(value) is int else value


def _check_fact_id(id: str) -> str:
    if not re.fullmatch("[0-7][0-9a-f]{15}", id):
        raise ValueError("an id is 16 hexadecimal digits; `memroute recall` lists them")
    return id


def _check_year(value: datetime) -> datetime:
    if not 1900 <= value.year < 3000:
        raise ValueError("should be between the years 1900 and 2999")
    return value


_Short = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_CHARACTERS)]
Address = Annotated[_Short, AfterValidator(check_address)]
Label = Annotated[_Short, AfterValidator(_check_storable)]
MessageId = Annotated[Label, BeforeValidator(whole_number_as_text)]
Name = Annotated[str, StringConstraints(max_length=MAX_ID_CHARACTERS), AfterValidator(_check_storable)]
Text = Annotated[str, StringConstraints(max_length=MAX_TEXT_CHARACTERS)]
Url = Annotated[str, StringConstraints(max_length=MAX_URL_CHARACTERS), AfterValidator(_check_storable)]
Moment = Annotated[AwareDatetime, AfterValidator(_check_year)]
Members = Annotated[tuple[Address, ...], Field(max_length=MAX_MEMBERS, fail_fast=True)]
Words = Annotated[Name, StringConstraints(strip_whitespace=True)]
FactId = Annotated[str, AfterValidator(_check_fact_id)]
Reason = Annotated[str, StringConstraints(max_length=MAX_REASON_CHARACTERS)]
PartKind = Literal["quote", "preview", "code"]
Readers = Literal["members", "team", "open", "closed"]
Action = Literal["supersede", "contradict", "merge", "coexist", "retract", "forget", "pin", "unpin", "undo"]
Improvement = Literal["supersede", "contradict", "merge", "coexist", "retract"]
PAIR_ACTIONS = ("supersede", "contradict", "merge", "coexist")


class _Event(BaseModel):
    """The base of every event."""

    # A misspelt field is refused, not ignored: `histroy` could otherwise change who reads a channel.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    at: Moment | None = Field(default=None, description="When it happened. Left out, the time of arrival.")


class _Change(_Event):
    """An event with no id of its own by which a repeat could be recognised."""

    key: Label | None = Field(
        default=None, description="Makes an event without `at` safe to send twice: a repeat of the key is a duplicate."
    )


class Stated(BaseModel):
    """A fact given field by field, for `Message.fact`. Use it when your program already knows the fact."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    subject: Words = Field(description="A name, or a person's identity. Empty for the author.")
    attribute: Words
    value: Annotated[Words, BeforeValidator(whole_number_as_text)]
    held_from: Moment | None = Field(default=None, description="Left out, the time of the message.")
    expires_at: Moment | None = None
    lasting: bool = Field(default=False, description="Never archived, like an allergy.")
    many: bool = Field(default=False, description="Adds a value to the attribute, and replaces none.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.value.strip():
            raise ValueError("value: should not be empty")
        if self.held_from and self.expires_at and self.expires_at <= self.held_from:
            raise ValueError("expires_at: should be after held_from")
        return self


class Part(BaseModel):
    """A stretch of a message's text that is not the author's own prose: `text[start:end]`, counted in characters."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    kind: PartKind
    start: Annotated[int, Field(ge=0)]
    end: Annotated[int, Field(ge=1)]
    name: Name | None = Field(default=None, description="Who is quoted, where that is known.")
    url: Url | None = Field(default=None, description="The quoted message, or the page of a preview.")


class File(BaseModel):
    """A file that came with a message."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: Label
    url: Url | None = None
    text: Text = Field(default="", description="What the file says, such as a snippet or a transcript.")


Parts = Annotated[tuple[Part, ...], Field(max_length=MAX_PARTS, fail_fast=True)]
Files = Annotated[tuple[File, ...], Field(max_length=MAX_FILES, fail_fast=True)]


def _check_content(text: str, parts: Parts | None, files: Files | None) -> None:
    end = 0
    for part in parts or ():
        if not end <= part.start < part.end <= len(text):
            raise ValueError("parts: should lie inside the text, in order, and not overlap")
        end = part.end
    if files and len(text) + sum(len(file.text) for file in files) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"files: with the text, should have at most {MAX_TEXT_CHARACTERS:,} characters")


def _is_none(value: object) -> bool:
    return value is None


class Message(_Event):
    """A message was sent. A repeat of `id` in `channel` is a duplicate and changes nothing.

    Record your bot's own replies too, with `role="assistant"` and the `decision` of the context that they used.
    """

    type: Literal["message"] = "message"
    channel: Address
    id: MessageId
    author: Address
    text: Text
    name: Name | None = Field(default=None, description="The author's display name.")
    role: Literal["user", "assistant"] = "user"
    reply_to: MessageId | None = None
    thread: MessageId | None = None
    forwarded: bool = Field(default=False, description="The author passes on somebody else's words.")
    decision: Label | None = Field(default=None, description="On the bot's reply: the id of the context that it used.")
    fact: Stated | None = Field(default=None, description="Used in place of the facts that the text would give.")
    url: Url | None = Field(default=None, description="The message's permalink. Only http and https become links.")
    parts: Parts | None = Field(default=None, description="Quotations, previews and code that the platform marks.")
    files: Files | None = None
    expires_at: Moment | None = Field(default=None, description="When the platform deletes it. It is erased then.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_content(self.text, self.parts, self.files)
        if self.fact and self.forwarded:
            raise ValueError("fact: a forward states no facts")
        return self


class Edit(_Change):
    """A message has new text. It may arrive before its message."""

    type: Literal["edit"] = "edit"
    channel: Address
    id: MessageId
    text: Text
    # A repeated edit is recognised by its JSON, so fields that it does not use must not appear there.
    parts: Parts | None = Field(default=None, exclude_if=_is_none, description="Of the new text.")
    files: Files | None = Field(default=None, exclude_if=_is_none, description="Left out, the files stay.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_content(self.text, self.parts, self.files)
        return self


class Reaction(_Event):
    """Somebody reacts to a message, or takes the reaction back. It may arrive before its message."""

    type: Literal["reaction"] = "reaction"
    channel: Address
    id: MessageId
    emoji: Annotated[Label, StringConstraints(max_length=100)] = Field(description="Such as 👍, or :shipit:.")
    author: Address | None = None
    count: Annotated[int, Field(ge=0, lt=2**31)] | None = Field(
        default=None, description="In place of `author`: the number of people who reacted but are not named."
    )
    removed: bool = False

    @model_validator(mode="after")
    def _has_author_or_count(self) -> Self:
        if (self.author is None) == (self.count is None):
            raise ValueError("needs exactly one of author and count")
        return self


class Delete(_Event):
    """Erases a message. It may arrive before its message."""

    type: Literal["delete"] = "delete"
    channel: Address
    id: MessageId


class Regroup(_Change):
    """Corrects topics: `move` moves one message to the topic of `into`, and `merge` moves its whole topic there."""

    type: Literal["move", "merge"]
    channel: Address
    id: MessageId
    into: MessageId | None = Field(default=None, description="Any message of the topic to join. Left out, a new topic.")

    @model_validator(mode="after")
    def _merge_has_a_target(self) -> Self:
        if self.type == "merge" and self.into is None:
            raise ValueError("into: is required in a merge")
        return self


class Channel(_Change):
    """Says who can read a channel, replacing any earlier list.

    `readers` is `members` for the listed people only, `team` for a whole team and any listed guests, or `open` if the
    readers cannot be listed. `history` says whether newcomers can read what was said before they joined.

    Use `closed` when the bot has lost the channel or cannot tell who reads it. Nothing is then shown in it or from it,
    whatever was granted. Its members are kept for when it is declared again.
    """

    type: Literal["channel"] = "channel"
    channel: Address
    readers: Readers
    name: Name | None = None
    team: Address | None = None
    members: Members = ()
    history: Literal["since_join", "full"] = "since_join"

    @model_validator(mode="after")
    def _team_is_named(self) -> Self:
        if self.readers == "team" and self.team is None:
            raise ValueError("team: is required where readers is 'team'")
        return self


class Team(_Change):
    """Lists everyone in a team, replacing any earlier list."""

    type: Literal["team"] = "team"
    team: Address
    members: Members


class Membership(_Change):
    """One person joins or leaves a channel."""

    type: Literal["join", "leave"]
    channel: Address
    person: Address


class Migrate(_Change):
    """A channel goes on under a new id, as when a Telegram group becomes a supergroup."""

    type: Literal["migrate"] = "migrate"
    channel: Address
    to: Address


class Link(_Change):
    """Says that these identities are one person, so that what one of them can read counts for all."""

    type: Literal["link"] = "link"
    identities: Annotated[tuple[Address, ...], Field(min_length=2, max_length=1000, fail_fast=True)]


class Unlink(_Change):
    """Separates one identity from those that it was linked with."""

    type: Literal["unlink"] = "unlink"
    identity: Address


class Share(_Change):
    """Lets a channel's whole history be shown to another channel, a team or a person. `unshare` withdraws that.

    Give exactly one of `target`, `team` and `person`.
    """

    type: Literal["share", "unshare"] = "share"
    source: Address
    target: Address | None = None
    team: Address | None = None
    person: Address | None = None

    @model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if [self.target, self.team, self.person].count(None) != 2:
            raise ValueError("needs exactly one of target, team and person")
        return self


class Trust(_Change):
    """Treats a channel as part of a team, whoever is in it: the team and the channel can be shown each other's
    messages. `untrust` withdraws that.
    """

    type: Literal["trust", "untrust"] = "trust"
    channel: Address
    team: Address


class Entity(_Change):
    """Names a project, customer or person and its aliases, replacing any earlier list. `unentity` withdraws that."""

    type: Literal["entity", "unentity"] = "entity"
    name: Label = Field(description="The entity's name; for a person, their identity.")
    kind: Literal["project", "customer", "person", "name"] = "name"
    aliases: Annotated[tuple[Label, ...], Field(max_length=100, fail_fast=True)] = ()

    @model_validator(mode="after")
    def _person_is_an_identity(self) -> Self:
        if self.kind == "person" and not _ADDRESS.fullmatch(self.name):
            raise ValueError("name: a person is named by an identity, such as slack:U7, with names as aliases")
        return self


class Ruling(_Change):
    """Somebody corrects, retires or pins a fact. It may arrive before the message that states the fact."""

    type: Literal["ruling"] = "ruling"
    action: Action
    channel: Address = Field(description="With `id`, the message that states the fact.")
    id: MessageId
    fact: FactId
    other: FactId | None = Field(default=None, description="The second fact of a pair; in a supersede, the winner.")
    reason: Reason = ""
    author: Address | None = None
    within: Address | None = Field(
        default=None, description="Where it was made: it holds for those who may see that channel. Left out, for all."
    )
    undoes: Moment | None = Field(default=None, exclude_if=_is_none, description="In an undo: that ruling's `at`.")

    @model_validator(mode="after")
    def _has_the_fields_of_its_action(self) -> Self:
        if (self.action == "undo") != (self.undoes is not None):
            raise ValueError("undoes: belongs to undo, and to no other action")
        if (self.action in PAIR_ACTIONS) != (self.other is not None) or self.other == self.fact:
            raise ValueError(f"other: a second fact belongs to {', '.join(PAIR_ACTIONS)}, and to no other action")
        return self


def _check_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("should be a time zone, such as Asia/Shanghai") from None


Language = Literal["en", "zh"]
Frequency = Literal["day", "week"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
TimeOfDay = Annotated[str, StringConstraints(pattern=r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$")]
TimeZone = Annotated[Label, AfterValidator(_check_zone)]


class DigestSchedule(BaseModel, frozen=True, extra="forbid"):
    """When a channel gets its digest, and of what."""

    every: Frequency = "day"
    time: TimeOfDay = "09:00"
    weekday: Weekday = Field(default="mon", description="For a weekly digest.")
    timezone: TimeZone = "UTC"
    within: Label | None = Field(default=None, description="One channel. Left out, all that may be shown.")
    language: Language = "en"


class Subscription(_Change):
    """Asks for a notice in a channel whenever a fact that it may see changes. `unsubscribe` ends that."""

    type: Literal["subscribe", "unsubscribe"] = "subscribe"
    channel: Address
    subject: Label | None = Field(default=None, description="Left out, every subject.")
    digest: DigestSchedule | None = Field(default=None, description="The event is about the digest, and not facts.")
    author: Address | None = None


ChatEvent = Message | Edit | Delete | Regroup
AudienceEvent = Channel | Team | Membership | Migrate | Link | Unlink | Share | Trust
FactEvent = Ruling | Subscription
Event = Annotated[ChatEvent | Reaction | AudienceEvent | Entity | FactEvent, Field(discriminator="type")]

EVENT: TypeAdapter[Event] = TypeAdapter(Event)


def parse_event(raw: Event | Mapping[str, Any], *place: str | int) -> Event:
    """Validate one event, given as a dict or an object. Raises InvalidInputError, which names `place` and the field."""
    try:
        return EVENT.validate_python(raw)
    except ValidationError as error:
        if error.error_count() > _MOST_PROBLEMS_READ:  # each would become a dict
            problem = {"loc": place, "msg": f"has {error.error_count():,} unknown or invalid fields"}
            raise InvalidInputError(describe_problems([problem])) from None
        # The first step of pydantic's path is the event's type, which is no field.
        problems = [
            {"msg": _reason(problem), "loc": (*place, *(problem["loc"][1:] or _field_of(problem)))}
            for problem in error.errors()
        ]
        raise InvalidInputError(describe_problems(problems)) from None


def _reason(problem: Mapping[str, Any]) -> str:
    """The problem's message. Pydantic's own for an unknown type quotes the value, however long, so it is replaced."""
    is_unknown_type = problem["type"] == "union_tag_invalid"
    return f"should be one of {problem['ctx']['expected_tags']}" if is_unknown_type else str(problem["msg"])


def _field_of(problem: Mapping[str, Any]) -> tuple[str, ...]:
    return ("type",) if problem["type"].startswith("union_tag") else ()


def parse_events(batch: Iterable[Event | Mapping[str, Any]]) -> list[Event]:
    """Validate a list of events. Raises InvalidInputError, which names the first bad event's position and field."""
    if isinstance(batch, Mapping | BaseModel | str):
        raise InvalidInputError("events: should be a list; put a single event in one")
    return [parse_event(raw, "events", position) for position, raw in enumerate(batch)]
