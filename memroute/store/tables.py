"""The schema. Times are microseconds since 1970. What people wrote is bytes, since PostgreSQL refuses NUL in text."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

FORMAT = 3
PARTITION_KEYS = 1 << 16  # in one partition of an append-only table

metadata = MetaData()

# SQLite makes a column its row id only under the name INTEGER.
Key = BigInteger().with_variant(Integer(), "sqlite")


def _key(name: str = "key") -> Column[Any]:
    return Column(name, Key, primary_key=True)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _append_only(name: str, *columns: Column[Any]) -> Table:
    """A table that only `contents.py` writes. A blanked row is all nulls, and a live row's first column is not null."""
    return Table(name, metadata, Column("key", Key, primary_key=True, autoincrement=False), *columns)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


# One row. Every writer locks it, so its counters follow the order of commits.
state = Table(
    "state",
    metadata,
    _required("format", Integer),
    _required("store", Text),  # tells this store's index from another's
    _required("feed", BigInteger),  # the highest `blocks.version`
    _required("audience", BigInteger),  # rises with every new row of `channels` or `changes`
    _required("purged", BigInteger),  # an index built before this place in the feed may hold erased words
    _required("model", Text),  # what made the vectors, as fingerprint/dimensions; two are joined by +
    _required("pipelines", Text),  # the trained pipelines that have added entities
    _required("compacted_at", BigInteger),  # when the schedule last ran to its end
)

channels = Table(
    "channels",
    metadata,
    _key(),
    Column("address", Text, nullable=False, unique=True),
)

# What people decided: membership, links, grants, entities, topic moves. Replayed in order of (at, key).
changes = Table(
    "changes",
    metadata,
    _key(),
    _required("subject", Text),
    _required("at", BigInteger),
    Column("digest", LargeBinary, nullable=False, unique=True),
    _required("event", LargeBinary),
    Index("changes_by_subject", "subject"),
    sqlite_autoincrement=True,
)

# Messages and edits that are durable and not yet applied. One with an error is set aside.
stream = Table(
    "stream",
    metadata,
    _key(),
    _required("channel", BigInteger),
    _required("id", Text),
    Column("author", Text),  # null for an edit
    _required("at", BigInteger),
    _required("event", LargeBinary),
    Column("error", Text),
    sqlite_autoincrement=True,
)

# A row is never removed. Compaction takes its text; erasure leaves its id, so that it cannot come back.
messages = Table(
    "messages",
    metadata,
    _key(),
    _required("channel", BigInteger),
    _required("id", Text),
    Column("block", BigInteger),  # null once erased
    _required("topic", BigInteger),
    _required("previous", BigInteger),  # the message that it follows or answers, or 0
    _required("at", BigInteger),
    _required("author", Text),
    _required("assistant", Boolean),
    _required("traced", Boolean),  # a reply of the bot's whose sources are all in `provenance`
    _required("traits", Integer),
    _required("size", Integer),
    Column("thread", Text),
    Column("reply_to", Text),
    Column("decision", Text),
    Column("expires_at", BigInteger),
    Column("annotation_key", BigInteger),  # null once erased
    Column("text_key", BigInteger),  # null once compacted
    Column("vector_key", BigInteger),
    _partial("messages_by_expiry", "expires_at", where="expires_at IS NOT NULL"),
    Index("messages_by_id", "channel", "id", unique=True),
    Index("messages_by_time", "channel", "at"),
    Index("messages_by_block", "block"),
    Index("messages_by_topic", "topic"),
    # With the size here, counting an alert's repeats need not read every row that its busy author wrote.
    Index("messages_by_author", "author", "at", "key", "size"),
    _partial("messages_by_thread", "channel", "thread", where="thread IS NOT NULL"),
    _partial("messages_by_decision", "decision", where="decision IS NOT NULL"),
)

# The hot tier.
texts = _append_only("texts", Column("text", LargeBinary))

# What the store keeps of a message's words in either tier.
annotations = _append_only(
    "annotations",
    Column("terms", Text),
    Column("name", Text),  # the author's display name
    Column("url", Text),
    Column("markup", LargeBinary),  # JSON of the parts that the platform marked, and of the files
)

# Every text that an edited message has had, for auditors. An edit may be here before its message.
revisions = Table(
    "revisions",
    metadata,
    _key(),
    _required("channel", BigInteger),
    _required("id", Text),
    _required("at", BigInteger),
    _required("original", Boolean),
    _required("digest", LargeBinary),
    _required("text", LargeBinary),
    Column("markup", LargeBinary),
    Index("revisions_by_message", "channel", "id"),
)

# A reaction may be here before its message.
reactions = Table(
    "reactions",
    metadata,
    Column("channel", BigInteger, primary_key=True, autoincrement=False),
    Column("id", Text, primary_key=True),
    Column("emoji", Text, primary_key=True),
    Column("author", Text, primary_key=True),
    _required("at", BigInteger),
    _required("total", Integer),
    sqlite_with_rowid=False,
)

blocks = Table(
    "blocks",
    metadata,
    _key(),
    _required("channel", BigInteger),
    _required("number", BigInteger),
    _required("topic", BigInteger),
    _required("version", BigInteger),  # its place in the change feed
    _required("first_at", BigInteger),
    _required("last_at", BigInteger),
    _required("messages", Integer),
    _required("size", BigInteger),
    _required("hot", Integer),  # how many of its messages have their text in the store
    _required("held_until", BigInteger),  # an operator restored it; the schedule leaves it alone until then
    Column("generator", Text),  # what wrote its key points; null while it is raw
    Column("segment", Text),
    Column("offset", BigInteger),
    Column("length", BigInteger),
    Column("checksum", Text),
    Index("blocks_by_number", "channel", "number", unique=True),
    Index("blocks_by_version", "version"),
    Index("blocks_by_topic", "topic"),
    # These two hold all that operators' totals and charts need, so those read no rows.
    Index("blocks_by_activity", "channel", "last_at", "messages", "hot"),
    Index("blocks_by_time", "last_at", "messages", "hot"),
    _partial("blocks_to_compact", "last_at", where="hot > 0"),
    _partial("blocks_by_segment", "segment", where="segment IS NOT NULL"),
)

# Blocks that an earlier release stored, until they have been read again.
outdated_blocks = Table("outdated_blocks", metadata, _key("block"))

keypoints = Table(
    "keypoints",
    metadata,
    _key(),
    _required("block", BigInteger),
    _required("message", BigInteger),  # whose author is the speaker
    _required("kind", Text),
    _required("corrected", Boolean),
    _required("text_key", BigInteger),
    Index("keypoints_by_block", "block"),
    sqlite_autoincrement=True,
)

keypoint_texts = _append_only(
    "keypoint_texts",
    Column("text", LargeBinary),
    Column("origin", LargeBinary),  # JSON of whose words it holds; null for the speaker's own
)

# Compacted blocks whose key points lack so many names, numbers and dates, until an operator has looked.
reviews = Table("reviews", metadata, _key("block"), _required("dropped", Integer), Index("reviews_by_loss", "dropped"))

# The messages that each derived item cites. Visibility and erasure both read it.
provenance = Table(
    "provenance",
    metadata,
    Column("kind", Integer, primary_key=True, autoincrement=False),
    Column("item", BigInteger, primary_key=True, autoincrement=False),
    Column("message", BigInteger, primary_key=True, autoincrement=False),
    Index("provenance_by_message", "message"),
    sqlite_with_rowid=False,
)

# What people and things are called. Channel 0 holds the operator's own list.
names = Table(
    "names",
    metadata,
    Column("alias", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("channel", BigInteger, primary_key=True, autoincrement=False),
    _required("kind", Text),
    _required("label", Text),
    _required("source", BigInteger),  # the message that taught a nickname, or 0
    Index("names_by_target", "target", "channel"),
    _partial("names_by_source", "source", where="source > 0"),
    sqlite_with_rowid=False,
)

vectors = _append_only(
    "vectors",
    Column("data", LargeBinary),  # one row of int8 for each passage of the message
    Column("model", Integer),  # 1 for the multilingual one
    Column("packed_dimensions", Integer),  # set for a cold message, whose rows hold only this many sign bits each
)

# For each range of message keys, a number that rises when their vectors change. The vector index follows it.
vector_parts = Table(
    "vector_parts",
    metadata,
    Column("part", Key, primary_key=True, autoincrement=False),
    _required("version", BigInteger),
)

# Messages that the trained models have yet to read.
backlog = Table(
    "backlog",
    metadata,
    Column("at", BigInteger, primary_key=True, autoincrement=False),
    Column("message", BigInteger, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

# Messages that are not in English and wait for the multilingual model.
postponed = Table(
    "postponed",
    metadata,
    Column("at", BigInteger, primary_key=True, autoincrement=False),
    Column("message", BigInteger, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

decisions = Table(
    "decisions",
    metadata,
    _key(),
    Column("id", Text, nullable=False, unique=True),
    _required("at", BigInteger),
    _required("channel", Text),
    _required("speaker", Text),
    _required("milliseconds", Float),
    _required("sources", Text),  # the keys of the messages shown, as JSON
    _required("blocks", Text),  # the keys of the blocks read, as JSON
    Column("explanation_key", BigInteger),  # null once an erasure has touched it
    Index("decisions_by_time", "at"),
    Index("decisions_by_channel", "channel", "at"),
    sqlite_autoincrement=True,
)

explanations = _append_only("explanations", Column("explanation", LargeBinary))

# A receipt for each erasure. It holds ids and counts, never content.
erasures = Table(
    "erasures",
    metadata,
    _key(),
    Column("id", Text, nullable=False, unique=True),
    _required("at", BigInteger),
    _required("kind", Text),
    _required("subjects", Text),  # JSON
    _required("messages", BigInteger),
    Column("finished_at", BigInteger),
    Column("held", BigInteger, nullable=False, server_default="0"),  # messages that legal holds kept from it
    Column("holds", Text, nullable=False, server_default="[]"),  # JSON of those holds' ids
    _partial("erasures_unfinished", "key", where="finished_at IS NULL"),
    sqlite_autoincrement=True,
)

holds = Table(
    "holds",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    _required("identities", Text),  # JSON
    _required("at", BigInteger),
    _required("reason", Text),
)

# Copies of the messages that were deleted under a legal hold. Only operators and auditors read them.
held_messages = Table(
    "held_messages",
    metadata,
    _key(),
    _required("channel", BigInteger),
    _required("id", Text),
    _required("author", Text),
    _required("at", BigInteger),
    _required("deleted_at", BigInteger),
    _required("holds", Text),  # JSON of their ids
    _required("details", LargeBinary),
    Column("text", LargeBinary),
    Column("segment", Text),
    Column("frame", Text),
    _required("is_new", Boolean),  # no receipt has counted it yet
    Index("held_messages_by_id", "channel", "id", unique=True),
    sqlite_autoincrement=True,
)

# How long messages are kept. The empty channel stands for the whole memory.
retention = Table("retention", metadata, Column("channel", Text, primary_key=True), _required("days", Float))

# What an erased person or channel said up to `at` is refused, even under an id never seen before.
cutoffs = Table(
    "cutoffs",
    metadata,
    Column("subject", Text, primary_key=True),
    _required("at", BigInteger),
)

# Segments that hold a frame which must not survive: an erased message, or a replaced copy.
stale_segments = Table("stale_segments", metadata, Column("segment", Text, primary_key=True))

audit = Table(
    "audit",
    metadata,
    _key(),
    _required("at", BigInteger),
    _required("actor", Text),
    _required("action", Text),
    _required("details", Text),  # JSON of ids and counts
    Index("audit_by_action", "action", "key"),
    sqlite_autoincrement=True,
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),
    Column("reach", Text),  # JSON of the channels and the speaker that it is limited to
    Column("digest", LargeBinary, nullable=False, unique=True),
    _required("at", BigInteger),
)

# Key-value rows of the bot and its adapters: cursors, pending replies, link codes. They hold ids, never text.
marks = Table(
    "marks",
    metadata,
    Column("name", Text, primary_key=True),
    _required("value", Text),
    _required("expires_at", BigInteger),
    Index("marks_by_expiry", "expires_at"),
)

# What one sentence claims. A row never changes but for its hints and its use. The key is a digest of the message's
# address and the claim, so a statement read again, here or after an export, is the same statement.
statements = Table(
    "statements",
    metadata,
    _key(),
    _required("message", BigInteger),
    _required("channel", BigInteger),
    _required("topic", BigInteger),
    _required("at", BigInteger),
    _required("first_at", BigInteger),  # of the earliest message that it draws on
    _required("author", Text),
    _required("origin", Integer),
    _required("subject", Text),  # as it is looked up: a name in plain form, or an identity
    Column("object", Text),  # likewise the other end of a relation
    _required("claim", LargeBinary),
    _required("quote", LargeBinary),
    Column("given", LargeBinary),  # the `fact` of the message's event
    _required("ruled", Boolean),  # a hint: false only if no ruling names it
    _required("kept", Boolean),  # a hint: it is lasting, was given outright, or was ever pinned
    _required("uses", Integer),
    _required("used_at", BigInteger),
    Column("slot", BigInteger, nullable=False, server_default="0"),  # a digest of its subject and attribute
    Index("statements_by_message", "message"),
    Index("statements_by_author", "author", "at"),
    Index("statements_by_subject", "subject", "kept", "at"),
    Index("statements_by_slot", "slot", "at"),
    Index("statements_to_list", "at", "key", "channel"),  # passes over other audiences' rows
    _partial("statements_by_object", "object", "at", where="object IS NOT NULL"),
)

# An LLM judged that the new statement replaces the old one.
statement_links = Table(
    "statement_links",
    metadata,
    Column("old", BigInteger, primary_key=True, autoincrement=False),
    Column("new", BigInteger, primary_key=True, autoincrement=False),
    Index("statement_links_by_new", "new"),
    sqlite_with_rowid=False,
)

# What people decided about statements: by an event, or by taking one back in the chat.
rulings = Table(
    "rulings",
    metadata,
    _key(),
    _required("action", Text),
    _required("fact", BigInteger),
    Column("other", BigInteger),
    _required("at", BigInteger),
    Column("author", Text),
    Column("within", BigInteger),  # the channel whose audience it holds for; null for all
    _required("reason", LargeBinary),
    Column("message", BigInteger),  # in which it was said
    Column("channel", BigInteger),  # with `id`, the message that an event names
    Column("id", Text),
    Column("event", LargeBinary),
    Index("rulings_by_fact", "fact"),
    Index("rulings_by_other", "other"),
    Index("rulings_by_id", "channel", "id"),
)

# The latest event for each channel and subject, so an unsubscribe keeps its row.
subscriptions = Table(
    "subscriptions",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("subject", Text, primary_key=True),  # empty for every subject
    _required("active", Boolean),
    _required("at", BigInteger),
    Column("author", Text),
    _required("event", LargeBinary),
)

# Fact changes waiting to be delivered. The text is made on delivery, from what may be seen then.
notices = Table(
    "notices",
    metadata,
    _key(),
    _required("channel", Text),  # empty for the webhook
    _required("statement", BigInteger),
    _required("change", Text),
    _required("made_at", BigInteger),
    _required("due_at", BigInteger),
    _required("attempts", Integer),
    Index("notices_by_statement", "statement", "change", "channel", unique=True),
    Index("notices_by_channel", "channel", "due_at"),
    sqlite_autoincrement=True,
)

# The LLM's reading of each block for facts.
extractions = Table(
    "extractions",
    metadata,
    _key("block"),
    _required("state", Text),
    Column("due_at", BigInteger),  # null once it has ended; while processing, when the claim on it lapses
    _required("attempts", Integer),
    _required("facts", Integer),
    Column("error", Text),
    _partial("extractions_due", "due_at", where="due_at IS NOT NULL"),
)

# Where removed content may still take up space: a partition of an append-only table, or part 0 of any other table.
waste = Table(
    "waste",
    metadata,
    Column("name", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True, autoincrement=False),
    _required("bytes", BigInteger),
    sqlite_with_rowid=False,
)

APPEND_ONLY = (texts, annotations, vectors, keypoint_texts, explanations)
# A trigger lists each of these in `waste` when it loses content, and the next erasure then rewrites all of it.
WATCHED = frozenset({changes, revisions, reactions, names, statements, held_messages, rulings, subscriptions})
# These hold only numbers and ids, so an erasure has no words to clear from their files.
WITHOUT_CONTENT = frozenset(
    {state, channels, blocks, reviews, provenance, backlog, erasures, cutoffs, stale_segments, audit, tokens, marks}
    | {statement_links, notices, extractions, postponed, outdated_blocks}
    | {messages, keypoints, decisions, vector_parts, waste, holds, retention}
)
# Every erasure rewrites the rest, such as the stream, so they must stay small.
ALWAYS_REWRITTEN = frozenset(metadata.tables.values()) - {*APPEND_ONLY, *WATCHED, *WITHOUT_CONTENT}
