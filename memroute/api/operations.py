"""Every public operation, declared once: its arguments, result, docstring, route and roles.

`Memory` and `Client` both inherit these methods, and the server makes its routes from them. To add an operation,
declare it here, write its function beside this file, and add its result to `models.py`.

This module imports none of the engine, so that a client starts quickly.
"""

# mypy: disable-error-code="empty-body"
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from memroute import models
from memroute.api.registry import (
    ANY_ROLE,
    OPERATOR,
    OPERATOR_OR_AUDITOR,
    OPERATOR_OR_BOT,
    READ_IN_CHANNEL,
    WRITE_IN_CHANNEL,
    Operation,
    blocks_left,
    copies_held,
    operation,
)
from memroute.events import (
    Address,
    Event,
    FactId,
    Frequency,
    Improvement,
    Language,
    MessageId,
    Moment,
    Name,
    Reason,
    Text,
    TimeOfDay,
    TimeZone,
    Weekday,
    Words,
    whole_number_as_text,
)
from memroute.models import DEFAULT_BUDGET, FLOWS_LISTED, Budget, Progress


class Citation(BaseModel, from_attributes=True):
    """A message, by its channel and its id there."""

    channel: Address
    id: MessageId


if TYPE_CHECKING:  # what a caller may pass
    When = datetime | str | None
    Events = Iterable[Event | Mapping[str, Any]]
    Sources = Iterable[models.Source | Mapping[str, str]]
    NoticeIds = Collection[int]
    Patterns = Collection[str] | None
    Names = Collection[str]
    Aliases = Collection[str]
else:  # what it is validated as
    When = Moment | None
    Events = Any  # `parse_events` does that, and stops early where a large batch is all wrong
    Sources = Annotated[list[Citation], Field(max_length=models.MAX_SOURCES)]
    NoticeIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(max_length=1000)]
    Patterns = list[str] | None
    Names = Annotated[list[Name], Field(min_length=1, max_length=1000)]
    Aliases = Annotated[list[Name], Field(max_length=100)]

Limit = Annotated[int, Field(ge=1, le=1000)]
LargeLimit = Annotated[int, Field(ge=1, le=10_000)]
Audience = Annotated[Address | None, Field(description="Where the result is shown, or the change is made.")]
Speaker = Annotated[Address | None, Field(description="Who asks there.")]
AsOf = Annotated[When, Field(description="Answer as things stood then.")]
Days = Annotated[float, Field(gt=0, le=36_500, description="How long messages are kept.")]
Offset = Annotated[int, Field(ge=0)]
AllowUnknown = Annotated[bool, Field(description="Accept an id that the memory has never seen.")]
Expect = Annotated[Name | None, Field(description="A preview's fingerprint. Go ahead only if the effect is the same.")]
Within = Annotated[Name | None, Field(description="Only this channel: its id, or its name.")]
Author = Annotated[Name | None, Field(description='Only this person: an identity, a name, or "me".')]
Since = Annotated[When, Field(description="Only messages from this time on.")]
Until = Annotated[When, Field(description="Only messages before this time.")]
Thread = Annotated[MessageId | None, Field(description="Only this thread, with its first message.")]
Topic = Annotated[int | None, Field(ge=0, lt=2**62, description="Only the conversation with this `topic`.")]
Entity = Annotated[Words | None, Field(description="Only messages that name this project, thing or subject.")]
Zone = Annotated[TimeZone | None, Field(description="Left out, that of the settings.")]
ShortLimit = Annotated[int, Field(ge=1, le=200)]
ByModel = Annotated[bool, Field(description="A model chose this, so it does not count as the speaker's word.")]


class Operations:
    """The methods that `Memory` and `Client` share.

    `channel` and `speaker` say where a result is shown and to whom, and limit it to what may be shown there. Where
    they are optional and left out, the call is an operator's and sees everything: keep its result out of the chat.

    A change of access takes names as well as ids, and returns the flows between channels that it opens or closes, from
    `offset` and up to `limit`. With `dry_run` it changes nothing. With that preview's fingerprint as `expect`, it
    raises a `StaleError` if the effect has changed since. A change that is already in force is an error, and so is an
    id that was never seen, unless you pass `allow_unknown`.

    `actor` is the name in the audit log, and `progress` is called with how much is done and of how much. A `Client`
    uses neither: the server logs its token's name.
    """

    async def _call(
        self,
        operation: Operation,
        arguments: dict[str, Any],
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """Carry out an operation whose arguments are valid."""
        raise NotImplementedError

    # Chat

    @operation("POST", "events", WRITE_IN_CHANNEL, "chat.ingest", batch="events")
    async def ingest(self, events: Events, *, actor: str | None = None) -> models.Ingested:
        """Record events, and return once they are durable and searchable. One invalid event rejects them all."""

    @operation("POST", "context", READ_IN_CHANNEL, "chat.context", is_query=True)
    async def context(
        self,
        *,
        channel: Address,
        speaker: Address,
        text: Annotated[Text, Field(description="The message about to be answered. The call does not record it.")],
        budget: Budget = DEFAULT_BUDGET,
        at: Annotated[When, Field(description="When it is asked; anchors words such as 'last week'.")] = None,
        as_of: AsOf = None,
    ) -> models.Context:
        """What the bot should know before it answers `text` from `speaker` in `channel`, within `budget` tokens."""

    @operation("POST", "search", READ_IN_CHANNEL, "messages.search", under="matches", is_query=True)
    async def search(
        self,
        text: Text,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        thread: Thread = None,
        topic: Topic = None,
        entity: Entity = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 20,
        actor: str | None = None,
    ) -> list[models.Match]:
        """The messages that best match `text`, hot or cold, best first."""

    @operation("POST", "messages/list", READ_IN_CHANNEL, "messages.browse", is_query=True)
    async def list_messages(
        self,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        thread: Thread = None,
        topic: Topic = None,
        entity: Entity = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 50,
        cursor: str | None = None,
        actor: str | None = None,
    ) -> models.MessagePage:
        """One page of the messages that meet every filter, newest first. Pass its `next` as the next `cursor`."""

    @operation("POST", "originals", READ_IN_CHANNEL, "messages.originals", under="messages", is_query=True)
    async def originals(
        self,
        sources: Sources,
        *,
        channel: Address,
        speaker: Address,
        around: Annotated[int, Field(ge=0, le=models.MAX_AROUND)] = 0,
        actor: str | None = None,
    ) -> list[models.MessageRecord]:
        """The cited messages in full, oldest first, each with up to `around` neighbours on either side in its block.

        Credentials are masked. A message that may not be shown there is left out, like one that does not exist.
        """

    @operation("GET", "decisions/{decision}", OPERATOR_OR_AUDITOR, "chat.explain")
    async def explain(self, decision: Name) -> models.Explanation:
        """Why a context held what it did, and what was withheld. It is for operators, never for the chat."""

    @operation("GET", "decisions", OPERATOR_OR_AUDITOR, "chat.latest_decisions", under="decisions")
    async def decisions(self, channel: Address | None = None, limit: Limit = 20) -> list[models.Explanation]:
        """The explanations of the latest contexts, newest first, everywhere or in one channel."""

    # Catching up

    @operation("POST", "catch-up", READ_IN_CHANNEL, "catchup.catch_up", is_query=True)
    async def catch_up(
        self,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        entity: Entity = None,
        channel: Audience = None,
        speaker: Speaker = None,
        budget: Budget = DEFAULT_BUDGET,
        prose: Annotated[bool, Field(description="Let the LLM, if there is one, sum up each conversation.")] = True,
        timezone: Zone = None,
        language: Language = "en",
        actor: str | None = None,
    ) -> models.CatchUp:
        """What was asked, decided and left open, and what mentions the speaker, within `budget` tokens.

        Without `since`, it starts when the speaker last spoke, or else a week ago. For an `author` or an `entity`, it
        starts 30 days ago.
        """

    @operation("POST", "conversations", READ_IN_CHANNEL, "catchup.conversations", under="conversations", is_query=True)
    async def conversations(
        self,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        thread: Thread = None,
        topic: Topic = None,
        entity: Entity = None,
        state: models.ConversationState | None = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 20,
        actor: str | None = None,
    ) -> list[models.ConversationRecord]:
        """The conversations that have a message which meets every filter, with titles and states, the latest first."""

    @operation("POST", "open-questions", READ_IN_CHANNEL, "catchup.open_questions", is_query=True)
    async def open_questions(
        self,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        entity: Entity = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 20,
        language: Language = "en",
        actor: str | None = None,
    ) -> models.OpenQuestions:
        """The latest questions that nobody has answered. Without `since`, those of the last week."""

    @operation("POST", "commitments", READ_IN_CHANNEL, "catchup.commitments", is_query=True)
    async def commitments(
        self,
        *,
        within: Within = None,
        author: Author = None,
        since: Since = None,
        until: Until = None,
        entity: Entity = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 20,
        language: Language = "en",
        actor: str | None = None,
    ) -> models.Commitments:
        """Who promised what and by when, and whether they reported it done. Without `since`, in the last 30 days."""

    @operation("POST", "who-knows", READ_IN_CHANNEL, "catchup.who_knows", is_query=True)
    async def who_knows(
        self,
        entity: Annotated[Words, Field(min_length=1, description="A project, thing or subject, in a few words.")],
        *,
        within: Within = None,
        since: Since = None,
        until: Until = None,
        channel: Audience = None,
        speaker: Speaker = None,
        limit: ShortLimit = 5,
        language: Language = "en",
        actor: str | None = None,
    ) -> models.Experts:
        """The people who answered when others asked about a subject, the best first."""

    @operation("POST", "digests/subscribe", WRITE_IN_CHANNEL, "digests.subscribe_digest")
    async def subscribe_digest(
        self,
        *,
        channel: Annotated[Address, Field(description="Where it is posted. For one person, their DM with the bot.")],
        speaker: Speaker = None,
        every: Frequency = "day",
        time: TimeOfDay = "09:00",
        weekday: Annotated[Weekday, Field(description="For a weekly digest.")] = "mon",
        timezone: Zone = None,
        within: Within = None,
        language: Language = "en",
        actor: str | None = None,
    ) -> models.Digest:
        """Post a daily or weekly catch-up in the channel, in place of any that it had. `notices` hands them out."""

    @operation("POST", "digests/unsubscribe", WRITE_IN_CHANNEL, "digests.unsubscribe_digest")
    async def unsubscribe_digest(self, *, channel: Address, speaker: Speaker = None, actor: str | None = None) -> None:
        """Stop the channel's digest."""

    @operation("GET", "digests", OPERATOR_OR_AUDITOR, "digests.digests", under="digests")
    async def digests(self) -> list[models.Digest]:
        """The channels that get a digest, and when the next is due."""

    # Facts

    @operation("POST", "facts/remember", WRITE_IN_CHANNEL, "fact_changes.remember")
    async def remember(
        self,
        subject: Annotated[Words, Field(description="A name, or a person's identity. Empty for the speaker.")],
        attribute: Words,
        value: Annotated[Words, BeforeValidator(whole_number_as_text)],
        *,
        channel: Address,
        speaker: Speaker = None,
        held_from: When = None,
        expires_at: When = None,
        lasting: Annotated[bool, Field(description="Never archive it, as for an allergy.")] = False,
        many: Annotated[bool, Field(description="Add a value to the attribute, and replace none.")] = False,
        id: Annotated[MessageId | None, Field(description="A repeat of it changes nothing.")] = None,
        at: When = None,
        by_model: ByModel = False,
        actor: str | None = None,
    ) -> models.Fact:
        """Record a fact in a channel, in place of any earlier value. An empty `subject` is the speaker.

        Remembering a fact again changes nothing while it still holds. Neither does a repeat of `id`.
        """

    @operation("POST", "facts/recall", READ_IN_CHANNEL, "facts.recall", under="facts", is_query=True, logs_reading=True)
    async def recall(
        self,
        text: Text = "",
        *,
        subject: Name | None = None,
        attribute: Name | None = None,
        as_of: AsOf = None,
        known_at: Annotated[When, Field(description="Use only what had been said by then.")] = None,
        archived: bool = False,
        limit: Limit = 20,
        channel: Audience = None,
        speaker: Speaker = None,
        actor: str | None = None,
    ) -> list[models.Fact]:
        """The facts that hold now, or held at `as_of`, for a question (`text`) or a name (`subject`).

        With neither, the latest facts. `archived` adds those that were archived, expired or forgotten.
        """

    @operation("POST", "facts/improve", WRITE_IN_CHANNEL, "fact_changes.improve", confirms="facts")
    async def improve(
        self,
        fact: FactId,
        action: Improvement,
        *,
        value: Name | None = None,
        other: FactId | None = None,
        held_from: When = None,
        reason: Reason = "",
        channel: Audience = None,
        speaker: Speaker = None,
        by_model: ByModel = False,
        actor: str | None = None,
    ) -> models.History:
        """Correct a fact, and return its history.

        `supersede` replaces it with a new `value` or the `other` fact, and `contradict` sets one against it. `merge`
        makes it one fact with `other`, and `coexist` lets both stand. `retract` says that it was never true, which
        brings back the value before it.
        """

    @operation("POST", "facts/settle", OPERATOR, "rulings.settle_conflict")
    async def settle_conflict(
        self, fact: FactId, other: FactId, action: Literal["supersede", "coexist", "merge"], *, actor: str | None = None
    ) -> models.History:
        """Rule on a pair from `conflicts`, as `improve` does; `supersede` keeps `other`.

        It raises a `StaleError` if somebody has settled the pair meanwhile.
        """

    @operation("POST", "facts/undo", OPERATOR, "rulings.undo_ruling")
    async def undo_ruling(self, fact: FactId, at: When = None, *, actor: str | None = None) -> models.History:
        """Take back the latest ruling on a fact, or with `at` the ruling that was made at that time.

        A new value that came with the ruling is a fact of its own, and stays until you retract it.
        """

    @operation("POST", "facts/forget", WRITE_IN_CHANNEL, "fact_changes.forget", confirms="facts")
    async def forget(
        self,
        fact: FactId,
        reason: Reason,
        *,
        channel: Audience = None,
        speaker: Speaker = None,
        by_model: ByModel = False,
        actor: str | None = None,
    ) -> models.Fact:
        """Retire a fact from contexts, cards and the graph. Its messages and history stay; `erase` removes those."""

    @operation("POST", "facts/pin", WRITE_IN_CHANNEL, "fact_changes.pin", confirms="facts")
    async def pin(
        self,
        fact: FactId,
        *,
        pinned: bool = True,
        channel: Audience = None,
        speaker: Speaker = None,
        actor: str | None = None,
    ) -> models.Fact:
        """Keep a fact from fading and from being archived. `pinned=False` undoes that."""

    @operation("POST", "facts/history", READ_IN_CHANNEL, "facts.history", is_query=True, logs_reading=True)
    async def history(
        self, fact: FactId, *, channel: Audience = None, speaker: Speaker = None, actor: str | None = None
    ) -> models.History:
        """Every value that came before or after this fact, and who said or ruled what, when and where."""

    @operation(
        "GET",
        "facts/conflicts",
        READ_IN_CHANNEL,
        "facts.conflicts",
        under="conflicts",
        is_query=True,
        logs_reading=True,
    )
    async def conflicts(
        self, *, limit: Limit = 50, channel: Audience = None, speaker: Speaker = None, actor: str | None = None
    ) -> list[models.Conflict]:
        """Pairs of values that both stand because neither surely replaces the other. `improve` settles one."""

    @operation("POST", "facts/card", READ_IN_CHANNEL, "entities.card", is_query=True, logs_reading=True)
    async def card(
        self,
        name: Name | None = None,
        *,
        as_of: AsOf = None,
        channel: Audience = None,
        speaker: Speaker = None,
        actor: str | None = None,
    ) -> models.Card:
        """What is known of a person or a thing; without `name`, of the speaker."""

    @operation("POST", "facts/graph", READ_IN_CHANNEL, "entities.graph", is_query=True, logs_reading=True)
    async def graph(
        self, name: Name, *, hops: int = 3, channel: Audience = None, speaker: Speaker = None, actor: str | None = None
    ) -> models.Graph:
        """The relations around an entity, and who and what a change to it would affect."""

    @operation(
        "GET",
        "facts/entities",
        READ_IN_CHANNEL,
        "entities.known_entities",
        under="entities",
        is_query=True,
        confirms="scope",
    )
    async def known_entities(
        self, *, limit: Limit = 100, channel: Audience = None, speaker: Speaker = None
    ) -> list[models.KnownEntity]:
        """The people and named things of the latest facts and conversations, most recently discussed first."""

    @operation("GET", "facts/jobs", OPERATOR_OR_AUDITOR, "fact_extraction.extraction_jobs", under="jobs")
    async def extraction_jobs(
        self, *, state: models.JobState | None = None, limit: Limit = 50
    ) -> list[models.ExtractionJob]:
        """The latest jobs in which the LLM reads a block for facts."""

    @operation("POST", "facts/extract", OPERATOR, "fact_extraction.extract_facts", under="jobs")
    async def extract_facts(self, progress: Progress | None = None, *, history: bool = False) -> int:
        """Have the LLM read the blocks that are waiting or have failed, and return how many jobs ran.

        With `history`, it also reads every block that no LLM has read; `unread_blocks` tells how many calls that takes.
        Jobs are stored, so a second call resumes where the first stopped.
        """

    @operation("GET", "facts/unread", OPERATOR_OR_AUDITOR, "fact_extraction.unread_blocks", under="blocks")
    async def unread_blocks(self) -> int:
        """How many blocks no LLM has read for facts. Reading one takes one call, unless that call fails."""

    @operation("POST", "facts/rebuild", OPERATOR, "fact_extraction.rebuild_facts", under="messages")
    async def rebuild_facts(self, progress: Progress | None = None) -> int:
        """Read every message for facts again, and return how many were read.

        What people remembered or ruled and what an LLM found are kept. No notices are sent.
        """

    # Notices

    @operation("POST", "subscribe", OPERATOR_OR_BOT, "notices.subscribe")
    async def subscribe(
        self, channel: Address, subject: Name | None = None, *, speaker: Speaker = None, actor: str | None = None
    ) -> None:
        """From now on, tell the channel when a fact that all its readers may see changes."""

    @operation("POST", "unsubscribe", OPERATOR_OR_BOT, "notices.unsubscribe")
    async def unsubscribe(
        self, channel: Address, subject: Name | None = None, *, speaker: Speaker = None, actor: str | None = None
    ) -> None:
        """Stop the channel's notices about `subject`. Without a subject, stop them all."""

    @operation("GET", "subscriptions", OPERATOR_OR_AUDITOR, "notices.subscriptions", under="subscriptions")
    async def subscriptions(self) -> list[models.Subscribed]:
        """The channels that are told of changes, and about what."""

    @operation("POST", "notices", OPERATOR_OR_BOT, "notices.notices", under="notices", confirms="per notice")
    async def notices(self, *, platform: Name | None = None, limit: Limit = 50) -> list[models.Notice]:
        """Notices to post, oldest first. One that is not acknowledged within a minute is handed out again."""

    @operation("POST", "notices/acknowledge", OPERATOR_OR_BOT, "notices.acknowledge_notices")
    async def acknowledge_notices(self, ids: NoticeIds) -> None:
        """Say that these notices were posted, so that they are not handed out again."""

    # Messages and topics

    @operation("GET", "messages", OPERATOR_OR_AUDITOR, "messages.list_messages")
    async def messages(
        self, channel: Address, cursor: str | None = None, *, actor: str | None = None
    ) -> models.MessagePage:
        """One page of a channel's originals, byte for byte, oldest first. Pass its `next` as the next `cursor`."""

    @operation("GET", "versions", OPERATOR_OR_AUDITOR, "messages.list_versions", under="versions")
    async def versions(self, channel: Address, id: MessageId, *, actor: str | None = None) -> list[models.Version]:
        """Every text that a message has had, oldest first."""

    @operation("GET", "blocks", OPERATOR_OR_AUDITOR, "messages.list_blocks", logs_reading=True)
    async def blocks(
        self, channel: Address, cursor: str | None = None, *, actor: str | None = None
    ) -> models.BlockPage:
        """One page of a channel's blocks, with their key points. Pass its `next` as the next `cursor`."""

    @operation("GET", "topics", OPERATOR_OR_AUDITOR, "messages.list_topics", under="topics", logs_reading=True)
    async def topics(
        self, channel: Address, limit: Limit = 30, *, actor: str | None = None
    ) -> list[models.TopicRecord]:
        """A channel's topics, the latest first."""

    @operation("POST", "topics/merge", OPERATOR, "messages.merge_topics")
    async def merge_topics(self, channel: Address, topic: int, into: int, *, actor: str | None = None) -> None:
        """Join one of a channel's topics to another, by their numbers in `topics`."""

    @operation("POST", "topics/move", OPERATOR, "messages.move_message")
    async def move_message(
        self, channel: Address, id: MessageId, into: int | None = None, *, actor: str | None = None
    ) -> None:
        """Move a message into another topic, or without `into` to a new one."""

    # Who sees what

    @operation("GET", "channels", OPERATOR_OR_AUDITOR, "access.list_channels")
    async def channels(self, limit: LargeLimit = 100, offset: Offset = 0, *, matching: Name = "") -> models.ChannelList:
        """The channels, most recently active first; with `matching`, those that have it in their name or id."""

    @operation("GET", "channel", OPERATOR_OR_AUDITOR, "access.describe_channel")
    async def channel(self, channel: str, limit: LargeLimit = 30) -> models.ChannelDetail:
        """What one channel can draw on, what it cannot, and why; up to `limit` of each."""

    @operation("GET", "find/channel", OPERATOR_OR_AUDITOR, "access.find_channel", under="channel")
    async def find_channel(self, wanted: Name, *, allow_unknown: AllowUnknown = False) -> str:
        """The id of the channel with this id, or of the only one with this name."""

    @operation("GET", "find/person", OPERATOR_OR_AUDITOR, "access.find_person", under="person")
    async def find_person(self, wanted: Name, *, allow_unknown: AllowUnknown = True) -> str:
        """The identity of the only person who has this name. An identity is returned unchanged."""

    @operation("GET", "teams", OPERATOR_OR_AUDITOR, "access.list_teams", under="teams")
    async def teams(self) -> dict[str, list[str]]:
        """Each team's members. A team that a channel names is listed even if its members never were."""

    @operation("GET", "links", OPERATOR_OR_AUDITOR, "access.list_links", under="links")
    async def links(self) -> list[list[str]]:
        """The identities of each person who has more than one."""

    @operation("GET", "entities", OPERATOR_OR_AUDITOR, "access.list_entities", under="entities")
    async def entities(self) -> list[models.EntityRecord]:
        """The names and aliases that operators have added."""

    @operation("POST", "share", OPERATOR, "access_changes.share")
    async def share(
        self,
        source: Name,
        *,
        target: Name | None = None,
        team: Name | None = None,
        person: Name | None = None,
        allow_unknown: AllowUnknown = False,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Let a channel's whole history flow to exactly one of another channel (`target`), a team and a person."""

    @operation("POST", "unshare", OPERATOR, "access_changes.unshare")
    async def unshare(
        self,
        source: Name,
        *,
        target: Name | None = None,
        team: Name | None = None,
        person: Name | None = None,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Withdraw a share."""

    @operation("POST", "trust", OPERATOR, "access_changes.trust")
    async def trust(
        self,
        channel: Name,
        team: Name,
        *,
        allow_unknown: AllowUnknown = False,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Count a channel as inside a team: it is shared with the team, and receives what the team may read."""

    @operation("POST", "untrust", OPERATOR, "access_changes.untrust")
    async def untrust(
        self,
        channel: Name,
        team: Name,
        *,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Withdraw a trust."""

    @operation("POST", "link", OPERATOR, "access_changes.link")
    async def link(
        self,
        identities: Names,
        *,
        allow_unknown: AllowUnknown = False,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Say that two or more identities are one person, who may read what any of them may."""

    @operation("POST", "unlink", OPERATOR, "access_changes.unlink")
    async def unlink(
        self,
        identity: Name,
        *,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Take one identity out of its person."""

    @operation("POST", "teams/add", OPERATOR, "access_changes.add_to_team")
    async def add_to_team(
        self,
        team: Name,
        people: Names,
        *,
        allow_unknown: AllowUnknown = False,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Add people to a team, making it if it is new. A platform's next list of its own team replaces this."""

    @operation("POST", "teams/remove", OPERATOR, "access_changes.remove_from_team")
    async def remove_from_team(
        self,
        team: Name,
        people: Names,
        *,
        dry_run: bool = False,
        expect: Expect = None,
        limit: LargeLimit = FLOWS_LISTED,
        offset: Offset = 0,
        actor: str | None = None,
    ) -> models.AccessChange:
        """Take people out of a team, under all their linked identities."""

    @operation("POST", "entities/add", OPERATOR, "access.add_entity")
    async def add_entity(
        self,
        name: Annotated[Name, Field(description="Its name; for a person, their identity.")],
        aliases: Aliases = (),
        *,
        kind: Literal["project", "customer", "person", "name"] | None = None,
        allow_unknown: AllowUnknown = False,
        actor: str | None = None,
    ) -> models.EntityRecord:
        """Add an entity, or more aliases to one. They apply to the history so far too."""

    @operation("POST", "entities/remove", OPERATOR, "access.remove_entity")
    async def remove_entity(self, name: Name, *, actor: str | None = None) -> None:
        """Withdraw an entity that an operator added, with its aliases."""

    @operation("POST", "tokens", OPERATOR, "tokens.create_token")
    async def create_token(
        self,
        name: str,
        role: models.TokenRole,
        *,
        channels: Patterns = None,
        channel: str | None = None,
        speaker: str | None = None,
        actor: str | None = None,
    ) -> models.NewToken:
        """Make a token for the HTTP API. Its secret is returned only now, since only a digest is kept.

        With `channels`, a bot's token reads and writes no others; one that ends in `*` stands for all that start so.
        With `channel` and `speaker`, it acts only there and only for them.
        """

    @operation("DELETE", "tokens/{name}", OPERATOR, "tokens.revoke_token")
    async def revoke_token(self, name: Name, *, actor: str | None = None) -> None:
        """Revoke a token. A running server refuses it at once."""

    @operation("GET", "tokens", OPERATOR_OR_AUDITOR, "tokens.list_tokens", under="tokens")
    async def tokens(self) -> list[models.TokenRecord]:
        """The named tokens, without their secrets."""

    # Upkeep

    @operation("GET", "status", ANY_ROLE, "status.status")
    async def status(self) -> models.Status:
        """What is stored, what is waiting and what has failed."""

    @operation("POST", "retry", OPERATOR, "status.retry")
    async def retry(self) -> models.Status:
        """Try again the events that were set aside, and finish any erasure."""

    @operation("POST", "reindex", OPERATOR, "status.reindex", under="blocks")
    async def reindex(self, progress: Progress | None = None) -> int:
        """Build the index again from the store, and return how many blocks it holds. Nothing is embedded again."""

    @operation("POST", "embed", OPERATOR, "status.wait_for_embeddings")
    async def wait_for_embeddings(self, progress: Progress | None = None) -> None:
        """Return once every message can be found by meaning, or as soon as the model turns out to be unavailable."""

    # Compaction and audit

    @operation("POST", "compact", OPERATOR, "compaction.compact", unfinished=blocks_left)
    async def compact(
        self, before: When = None, *, dry_run: bool = False, progress: Progress | None = None, actor: str | None = None
    ) -> models.Compacted:
        """Compact every block whose last message is older than `before`; without it, what the settings say is due.

        Blocks that had to wait for a later run are counted in the result's `left`. The HTTP status is then 503.
        """

    @operation("POST", "blocks/recompact", OPERATOR, "compaction.recompact", unfinished=blocks_left)
    async def recompact(self, block: Address, *, actor: str | None = None) -> models.Compacted:
        """Write one block's key points again. Corrected ones stay."""

    @operation("POST", "blocks/restore", OPERATOR, "compaction.restore_block")
    async def restore_block(self, block: Address, *, actor: str | None = None) -> models.BlockRecord:
        """Bring a block's originals back to the hot tier, where the schedule leaves them for `after_days`."""

    @operation("POST", "blocks/correct", OPERATOR, "compaction.correct_keypoint")
    async def correct_keypoint(
        self, block: Address, keypoint: int, text: Text, *, actor: str | None = None
    ) -> models.BlockRecord:
        """Replace a key point's text. Its message's key points then stand in for the original everywhere."""

    @operation("GET", "audit", OPERATOR_OR_AUDITOR, "compaction.audit_block")
    async def audit(self, block: Address, *, actor: str | None = None) -> models.BlockAudit:
        """A block's key points beside its originals, with the details that were dropped."""

    @operation("POST", "verify", OPERATOR_OR_AUDITOR, "audit.verify")
    async def verify(self, progress: Progress | None = None) -> models.Verified:
        """Check the store, the index, every cold block's checksum and every key point's citations."""

    @operation("GET", "log", OPERATOR_OR_AUDITOR, "audit.audit_log")
    async def audit_log(
        self,
        cursor: str | None = None,
        limit: LargeLimit = 50,
        action: Name | None = None,
        *,
        by: Annotated[Name | None, Field(description="A token's name, or a person who used a chat command.")] = None,
        about: Annotated[Name | None, Field(description="The id of a block, a channel, a person or a team.")] = None,
        since: When = None,
        until: When = None,
    ) -> models.AuditPage:
        """One page of who did what, newest first. Pass its `next` as the next `cursor`.

        A person stands for all their linked identities, and a channel for its blocks too.
        """

    # Erasure

    @operation("POST", "erase/plan", OPERATOR_OR_AUDITOR, "erasure.plan_erasure")
    async def plan_erasure(
        self,
        *,
        person: Address | None = None,
        channel: Address | None = None,
        id: MessageId | None = None,
        allow_unknown: AllowUnknown = True,
    ) -> models.ErasurePlan:
        """What `erase` would remove. Nothing is changed."""

    @operation("POST", "erase", OPERATOR, "erasure.erase", unfinished=copies_held)
    async def erase(
        self,
        *,
        person: Address | None = None,
        channel: Address | None = None,
        id: MessageId | None = None,
        allow_unknown: AllowUnknown = True,
        expect: Expect = None,
        actor: str | None = None,
    ) -> models.Receipt:
        """Erase a person with all their linked identities, a channel under all its ids, or with `id` one message.

        It returns once the data is gone from every file, and cannot be undone. With the fingerprint of `plan_erasure`
        as `expect`, it erases just what that planned or raises a `StaleError`, and a repeat returns the same receipt.

        An id that was never seen gets a receipt for no messages, and whatever it said until now is refused later. If a
        person typed the id, pass `allow_unknown=False` to get an error with the near matches instead.

        Messages under a legal hold are hidden but kept. The receipt's `held` counts them, and the HTTP status is 202.
        """

    @operation("GET", "receipts", OPERATOR_OR_AUDITOR, "erasure.list_receipts", under="receipts")
    async def receipts(self) -> list[models.Receipt]:
        """The erasures so far, and whether each has finished. A receipt holds no message text."""

    # Retention and legal holds

    @operation("GET", "retention", OPERATOR_OR_AUDITOR, "retention.list_periods", under="periods")
    async def retention(self) -> list[models.RetentionPeriod]:
        """The retention periods. With none, messages are kept until they are deleted."""

    @operation("POST", "retention", OPERATOR, "retention.set_period", under="periods")
    async def set_retention(
        self, days: Days | None, *, channel: Address | None = None, actor: str | None = None
    ) -> list[models.RetentionPeriod]:
        """Set how long messages are kept, in the whole memory or in one channel. `None` removes the period.

        A channel's own period goes before the whole memory's. An open memory erases older messages within the hour.
        """

    @operation("POST", "retention/plan", OPERATOR_OR_AUDITOR, "retention.plan_retention")
    async def plan_retention(self, days: Days | None = None, *, channel: Address | None = None) -> models.RetentionRun:
        """What retention would erase now; with `days`, if that period were set. Nothing is changed."""

    @operation("POST", "retention/apply", OPERATOR, "retention.apply_retention")
    async def apply_retention(
        self, *, progress: Progress | None = None, actor: str | None = None
    ) -> models.RetentionRun:
        """Erase now the messages that are older than their period. It returns once they are gone from every file."""

    @operation("GET", "holds", OPERATOR_OR_AUDITOR, "retention.list_holds", under="holds")
    async def holds(self) -> list[models.Hold]:
        """The legal holds, oldest first."""

    @operation("POST", "holds", OPERATOR, "retention.place_hold")
    async def place_hold(
        self, *, person: Name | None = None, channel: Name | None = None, reason: Reason = "", actor: str | None = None
    ) -> models.Hold:
        """Place a legal hold on a person with all their linked identities, or on a channel under all its ids.

        Retention skips their messages. One that is deleted, expires or is erased is hidden, and a copy is kept.
        """

    @operation("POST", "holds/release", OPERATOR, "retention.release_hold", unfinished=copies_held)
    async def release_hold(
        self, *, person: Name | None = None, channel: Name | None = None, actor: str | None = None
    ) -> models.Receipt:
        """Lift a legal hold, and erase from every file the deleted messages that no other hold covers."""

    @operation("GET", "holds/messages", OPERATOR_OR_AUDITOR, "retention.list_held")
    async def held_messages(
        self,
        *,
        person: Name | None = None,
        channel: Name | None = None,
        cursor: str | None = None,
        limit: Limit = 100,
        actor: str | None = None,
    ) -> models.HeldPage:
        """One page of the deleted messages that legal holds keep: all, or one author's or channel's."""

    # Encryption

    @operation("POST", "rekey", OPERATOR, "compaction.rekey")
    async def rekey(self, *, progress: Progress | None = None, actor: str | None = None) -> models.Rekeyed:
        """Encrypt with `encryption_key` each cold segment that is plain or under `previous_encryption_key`.

        It is safe to interrupt and to repeat. Once nothing is `left`, the previous key is no longer needed.
        """
