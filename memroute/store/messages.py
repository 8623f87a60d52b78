"""Message rows, their texts, and the earlier versions of edited messages. The readers here skip erased messages."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Select, bindparam, delete, func, insert, select, tuple_, update

from memroute.store import contents
from memroute.store.batches import MANY, MANY_KEYS, add_rows, rows_for, rows_for_keys, run_each, run_for
from memroute.store.tables import annotations, messages, revisions, texts


class StoredMessage(NamedTuple):
    """A row of `messages`, with its text unless that is in the cold store."""

    key: int
    channel: int
    id: str
    block: int
    topic: int
    previous: int
    at: int
    author: str
    name: str
    assistant: bool
    traced: bool
    traits: int
    size: int
    terms: str  # with a space before and after each
    url: str | None
    markup: bytes | None
    expires_at: int | None
    text: bytes | None  # None while it is in the cold store


_c, _a = messages.c, annotations.c
_ANNOTATED = ("terms", "name", "url", "markup")
_ALL = (
    select(*((_a if field in _ANNOTATED else _c)[field] for field in StoredMessage._fields[:-1]), texts.c.text)
    .select_from(messages)
    .outerjoin(annotations, _a.key == _c.annotation_key)
    .outerjoin(texts, texts.c.key == _c.text_key)
)
_HAS_MARKUP = select(_a.markup.is_not(None)).where(_a.key == _c.annotation_key).scalar_subquery()
_CONTENT_KEYS = select(_c.annotation_key, _c.text_key).where(_c.key.in_(MANY))
_ANNOTATIONS = select(_c.key.label("message"), annotations).join(annotations, _a.key == _c.annotation_key)
_ANNOTATIONS = _ANNOTATIONS.where(_c.key.in_(MANY))
_LIVE = _ALL.where(_c.block.is_not(None))
_NEWEST_FIRST = (_c.at.desc(), _c.key.desc())
_LIMIT: BindParameter[int] = bindparam("limit")
_IN_CHANNEL = _c.channel == bindparam("channel")

_BY_KEY = _LIVE.where(_c.key.in_(MANY_KEYS)).order_by(_c.key)
_BY_ID = _LIVE.where(_IN_CHANNEL, _c.id.in_(MANY)).order_by(_c.id)
_IN_BLOCKS = _ALL.where(_c.block.in_(MANY_KEYS)).order_by(_c.block, _c.key)
_IN_THREADS = select(_c.key).where(_c.key.in_(MANY_KEYS), _c.thread.is_not(None))
_IN_TOPICS = _ALL.where(_c.topic.in_(MANY)).order_by(_c.topic, _c.key)
_UNTRACED_REPLIES = _ALL.add_columns(_c.decision, _c.reply_to).where(_c.decision.in_(MANY), ~_c.traced)
_TAKEN_IDS = select(_c.id).where(_IN_CHANNEL, _c.id.in_(MANY))
_ERASED_IDS = _TAKEN_IDS.where(_c.block.is_(None))
_LATEST = _LIVE.where(_IN_CHANNEL, _c.at <= bindparam("until")).order_by(*_NEWEST_FIRST).limit(_LIMIT)
_LATEST_BY = _LIVE.where(_c.author == bindparam("author"), _c.at <= bindparam("until")).order_by(*_NEWEST_FIRST)
_LATEST_BY = _LATEST_BY.limit(_LIMIT)
_LATEST_OF_TOPIC = _LIVE.where(_c.topic == bindparam("topic")).order_by(_c.key.desc()).limit(_LIMIT)
_LAST_OF_THREADS = _LIVE.add_columns(_c.thread).where(
    _c.key.in_(
        select(func.max(_c.key)).where(_IN_CHANNEL, _c.thread.in_(MANY), _c.block.is_not(None)).group_by(_c.thread)
    )
)
_NEXT_IN_CHANNEL = (
    select(_c.key, _c.at)
    .where(_IN_CHANNEL, _c.at.between(bindparam("at"), bindparam("until")), _c.block.is_not(None))
    .where((_c.at > bindparam("at")) | (_c.key > bindparam("key")))
    .order_by(_c.at, _c.key)
    .limit(_LIMIT)
)
_EXPIRED = _ALL.where(_c.expires_at.is_not(None), _c.expires_at <= bindparam("now"))
_LATER_IN_TOPIC = select(_c.key).where(_c.topic == bindparam("topic"), _c.key > bindparam("key")).limit(_LIMIT)
_NEXT_IN_TOPIC, _END_OF_TOPIC = _LATER_IN_TOPIC.order_by(_c.key), _LATER_IN_TOPIC.order_by(_c.key.desc())
_AUTHORS_IN_TOPICS = (
    select(_c.topic, _c.key, _c.author)
    .where(_c.topic.in_(MANY_KEYS), _c.at.between(bindparam("since"), bindparam("until")))
    .where(~_c.assistant | (_c.at >= bindparam("replies_since")))
    .limit(_LIMIT)
)
_AUTHORS_IN_BLOCKS = select(_c.author).where(_c.block.in_(MANY_KEYS), ~_c.assistant)
_NEXT_KEY = select(func.coalesce(func.max(_c.key), 0) + 1)
_BLANK: dict[str, Any] = {
    **dict.fromkeys(("block", "thread", "reply_to", "decision", "expires_at", "annotation_key", "text_key")),
    **dict.fromkeys(("topic", "previous", "at", "traits", "size"), 0),
    "author": "",
    **dict.fromkeys(("assistant", "traced"), False),
}


# The one order of messages: by time, then by arrival.
chronological: Callable[[StoredMessage], tuple[int, int]] = attrgetter("at", "key")


def pack_terms(terms: Iterable[str]) -> str:
    """Sorted, so that a compacted message's words do not still read as its text."""
    return f" {' '.join(sorted(terms))} "


def next_key(connection: Connection) -> int:
    key: int = connection.execute(_NEXT_KEY).scalar_one()
    return key


def add(connection: Connection, rows: Iterable[dict[str, Any]]) -> None:
    """Each row has the columns of `messages` and of `annotations`, and the `text`. The rows are used up."""
    rows = list(rows)
    annotation_keys = contents.add(connection, annotations, [{f: row.pop(f) for f in _ANNOTATED} for row in rows])
    text_keys = contents.add(connection, texts, [{"text": row.pop("text")} for row in rows])
    for row, annotation_key, text_key in zip(rows, annotation_keys, text_keys, strict=True):
        row["annotation_key"], row["text_key"] = annotation_key, text_key
    add_rows(connection, messages, rows)


def change(connection: Connection, rows: Iterable[dict[str, Any]]) -> None:
    """Each row holds `message`, a key, and the same columns to set, of `messages` or of `annotations`."""
    rows = list(rows)
    if rows and not rows[0].keys().isdisjoint(_ANNOTATED):
        changed = {row["message"]: row for row in rows}
        old = rows_for(connection, _ANNOTATIONS, changed)
        contents.blank(connection, annotations, [row.key for row in old])
        new = [{field: changed[row.message].get(field, getattr(row, field)) for field in _ANNOTATED} for row in old]
        rows = [
            {field: value for field, value in changed[row.message].items() if field not in _ANNOTATED}
            | {"annotation_key": key}
            for row, key in zip(old, contents.add(connection, annotations, new), strict=True)
        ]
    run_each(connection, update(messages).where(_c.key == bindparam("message")), rows)


def put_texts(connection: Connection, hot: Mapping[int, bytes]) -> None:
    """Give these messages their texts, in place of any that they have in the store."""
    drop_texts(connection, hot)
    keys = contents.add(connection, texts, [{"text": text} for text in hot.values()])
    change(connection, ({"message": message, "text_key": key} for message, key in zip(hot, keys, strict=True)))


def drop_texts(connection: Connection, keys: Collection[int]) -> None:
    contents.blank(connection, texts, [row.text_key for row in rows_for(connection, _CONTENT_KEYS, keys)])
    run_for(connection, update(messages).where(_c.key.in_(MANY)).values(text_key=None), keys)


def blank(connection: Connection, keys: Collection[int]) -> None:
    """Empty these messages, keeping only their channels and ids. Their vectors are removed separately."""
    found = rows_for(connection, _CONTENT_KEYS, keys)
    contents.blank(connection, annotations, [row.annotation_key for row in found])
    contents.blank(connection, texts, [row.text_key for row in found])
    run_for(connection, update(messages).where(_c.key.in_(MANY)).values(_BLANK), keys)


def add_tombstones(connection: Connection, channel: int, ids: Collection[str]) -> None:
    """Reserve these ids with empty rows, so that a message arriving later under one of them is refused."""
    if free := sorted(set(ids) - taken_ids(connection, channel, ids)):
        keyed = enumerate(free, next_key(connection))
        add_rows(connection, messages, ({"key": k, "channel": channel, "id": id, **_BLANK} for k, id in keyed))


def taken_ids(connection: Connection, channel: int, ids: Collection[str]) -> set[str]:
    """Those that a message has, or had before it was erased."""
    return {id for (id,) in rows_for(connection, _TAKEN_IDS, ids, channel=channel)}


def erased_ids(connection: Connection, channel: int, ids: Collection[str]) -> set[str]:
    return {id for (id,) in rows_for(connection, _ERASED_IDS, ids, channel=channel)}


def by_key(connection: Connection, keys: Collection[int]) -> list[StoredMessage]:
    return list(map(StoredMessage._make, rows_for_keys(connection, _BY_KEY, keys)))


def by_id(connection: Connection, channel: int, ids: Collection[str]) -> dict[str, StoredMessage]:
    return {row.id: StoredMessage._make(row) for row in rows_for(connection, _BY_ID, ids, channel=channel)}


def in_blocks(connection: Connection, blocks: Collection[int]) -> list[StoredMessage]:
    return list(map(StoredMessage._make, rows_for_keys(connection, _IN_BLOCKS, blocks)))


def in_topics(connection: Connection, topics: Collection[int]) -> list[StoredMessage]:
    return list(map(StoredMessage._make, rows_for(connection, _IN_TOPICS, topics)))


def latest(connection: Connection, channel: int, until: int, limit: int) -> list[StoredMessage]:
    """Newest first, like the two below."""
    return _run(connection, _LATEST, channel=channel, until=until, limit=limit)


def matching(
    connection: Connection,
    *,
    channels: Collection[int],
    authors: Collection[str],
    since: int,
    before: tuple[int, int],
    thread: str | None,
    topic: int | None,
    blocks: Collection[int] | None,
    limit: int,
) -> list[StoredMessage]:
    """Those from `since` up to the (at, key) `before`, newest first. No authors means any."""
    # Adding 0 keeps the planner off the channel's index, where another condition is narrower.
    channel = _c.channel + 0 if authors or topic is not None or blocks is not None else _c.channel
    keys = select(_c.key).where(channel.in_(MANY_KEYS), _c.block.is_not(None), _c.at.between(since, before[0]))
    keys = keys.where(tuple_(_c.at, _c.key) < before)
    if authors:
        keys = keys.where(_c.author.in_(authors))
    if thread is not None:
        keys = keys.where((_c.thread == thread) | (_c.id == thread))
    if topic is not None:
        keys = keys.where(_c.topic == topic)
    if blocks is not None:
        keys = keys.where(_c.block.in_(blocks))
    found = [key for (key,) in rows_for_keys(connection, keys.order_by(*_NEWEST_FIRST).limit(limit), channels)]
    return sorted(by_key(connection, found), key=chronological, reverse=True)


def placed_by_platform(connection: Connection, keys: Collection[int]) -> set[int]:
    """Those that are in a thread or are marked as replies, so that their topic is no guess."""
    query = select(_c.key).where(_c.key.in_(MANY_KEYS), _c.thread.is_not(None) | _c.reply_to.is_not(None))
    return {key for (key,) in rows_for_keys(connection, query, keys)}


def in_threads(connection: Connection, keys: Collection[int]) -> set[int]:
    """Those that are replies in a platform's thread."""
    return {key for (key,) in rows_for_keys(connection, _IN_THREADS, keys)}


def latest_by(connection: Connection, author: str, until: int, limit: int) -> list[StoredMessage]:
    return _run(connection, _LATEST_BY, author=author, until=until, limit=limit)


def latest_of_topic(connection: Connection, topic: int, limit: int) -> list[StoredMessage]:
    return _run(connection, _LATEST_OF_TOPIC, topic=topic, limit=limit)


def last_of_threads(connection: Connection, channel: int, threads: Collection[str]) -> dict[str, StoredMessage]:
    return {
        row[-1]: StoredMessage._make(row[:-1])
        for row in rows_for(connection, _LAST_OF_THREADS, threads, channel=channel)
    }


def sizes_after(connection: Connection, channel: int, after: Sequence[int], limit: int) -> dict[int, int]:
    """By key, oldest first, after the message with this (at, key)."""
    later = (_c.channel == channel, _c.block.is_not(None), tuple_(_c.at, _c.key) > tuple(after))
    query = select(_c.key, _c.size).where(*later).order_by(_c.at, _c.key).limit(limit)
    return {key: size for key, size in connection.execute(query)}  # noqa: C416


def next_in_channel(
    connection: Connection, message: StoredMessage, until: int, limit: int
) -> Sequence[tuple[int, int]]:
    """The keys and times of the messages that follow this one."""
    after = {"channel": message.channel, "at": message.at, "key": message.key, "until": until, "limit": limit}
    return [(key, at) for key, at in connection.execute(_NEXT_IN_CHANNEL, after).all()]


def rest_of_topic(connection: Connection, message: StoredMessage, first: int, last: int) -> list[int]:
    """The keys of the first few and the last few of the messages that follow this one in its topic."""
    after = {"topic": message.topic, "key": message.key}
    rows = list(connection.execute(_NEXT_IN_TOPIC, after | {"limit": first}).all())
    if len(rows) == first:
        rows += connection.execute(_END_OF_TOPIC, after | {"limit": last}).all()
    return [key for (key,) in rows]


def authors_in_topics(
    connection: Connection, topics: Collection[int], since: int, replies_since: int, until: int, limit: int
) -> dict[int, dict[int, str]]:
    """For each topic, the authors of all its messages by key, or of at least `limit` of them.

    The bot's replies count from `replies_since`, and other messages from `since`.
    """
    found, most = {topic: dict[int, str]() for topic in topics}, limit * len(topics)
    rows = rows_for_keys(
        connection, _AUTHORS_IN_TOPICS, topics, since=since, replies_since=replies_since, until=until, limit=most
    )
    for topic, key, author in rows:
        found[topic][key] = author
    if len(rows) == most and (unfinished := [topic for topic in topics if len(found[topic]) < limit]):
        found |= authors_in_topics(
            connection, unfinished, since, replies_since, until, limit
        )  # a long one took the room
    return found


def count_copies(connection: Connection, message: StoredMessage, start: int, end: int, limit: int) -> int:
    terms = select(_a.terms).where(_a.key == _c.annotation_key).scalar_subquery()
    same = (_c.author == message.author, _c.channel + 0 == message.channel, terms == message.terms)
    copies = select(_c.key).where(*same, _c.size == message.size, _c.at.between(start, end)).limit(limit)
    return connection.execute(select(func.count()).select_from(copies.subquery())).scalar_one()


def authors_in_blocks(connection: Connection, blocks: Collection[int]) -> Counter[str]:
    """How many messages each person wrote in them."""
    return Counter(author for (author,) in rows_for_keys(connection, _AUTHORS_IN_BLOCKS, blocks))


def earliest(connection: Connection, channels: Collection[int]) -> int | None:
    query = select(func.min(_c.at)).where(_c.channel.in_(channels), _c.block.is_not(None))
    at: int | None = connection.execute(query).scalar_one()
    return at


def ids_between(
    connection: Connection, channels: Collection[int], times: tuple[int, int], threads: tuple[str, str]
) -> list[tuple[int, str, str | None, bool]]:
    """The channel, id, thread and whether it has markup: of replies by their thread's id, and of others by time."""
    query = select(_c.channel, _c.id, _c.thread, _HAS_MARKUP)
    query = query.where(_c.channel.in_(channels), _c.block.is_not(None))
    roots = query.where(_c.thread.is_(None), _c.at >= times[0], _c.at < times[1])
    replies = query.where(_c.thread >= threads[0], _c.thread < threads[1])
    return [
        (channel, id, thread, bool(marked))
        for channel, id, thread, marked in connection.execute(roots.union_all(replies))
    ]


def ids_in_thread(
    connection: Connection, channels: Collection[int], thread: str | None, times: tuple[int, int]
) -> list[tuple[int, str, str | None, bool]]:
    """As `ids_between`, of one thread's replies, or with None of the messages outside threads."""
    query = select(_c.channel, _c.id, _HAS_MARKUP).where(_c.channel.in_(channels), _c.block.is_not(None))
    query = query.where(_c.thread == thread, _c.at >= times[0], _c.at < times[1])
    return [(channel, id, thread, bool(marked)) for channel, id, marked in connection.execute(query)]


def ids_among(
    connection: Connection, channels: Collection[int], ids: Collection[str]
) -> list[tuple[int, str, str | None, bool]]:
    """As `ids_between`, of the messages with these ids."""
    query = select(_c.channel, _c.id, _c.thread, _HAS_MARKUP).where(_c.block.is_not(None))
    rows = rows_for(connection, query.where(_c.channel.in_(channels), _c.id.in_(MANY)), ids)
    return [(channel, id, thread, bool(marked)) for channel, id, thread, marked in rows]


def threads_in(connection: Connection, channels: Collection[int]) -> list[str]:
    query = select(_c.thread).distinct().where(_c.channel.in_(channels), _c.thread.is_not(None), _c.block.is_not(None))
    return list(connection.execute(query).scalars())


def channel_with_id(connection: Connection, channels: Collection[int], id: str) -> int | None:
    """One of these channels in which a message has this id, or had it before it was erased."""
    query = select(_c.channel).where(_c.channel.in_(MANY), _c.id == id)
    return next((channel for (channel,) in rows_for(connection, query, channels)), None)


def first_spoke(connection: Connection, channel: int, authors: Collection[str], since: int) -> int | None:
    query = select(func.min(_c.at)).where(_c.author.in_(authors), _c.channel + 0 == channel, _c.at >= since)
    at: int | None = connection.execute(query).scalar_one()
    return at


def keys_from(connection: Connection, authors: Collection[str], channel: int | None) -> list[int]:
    """The messages of these authors, or of this channel."""
    query = select(_c.key).where(
        _c.author.in_(authors) if channel is None else _c.channel == channel, _c.block.is_not(None)
    )
    return list(connection.execute(query).scalars())


def said_before(connection: Connection, channel: int, at: int) -> list[tuple[int, str]]:
    """The key and author of each message in the channel that is older than `at`."""
    query = select(_c.key, _c.author).where(_c.channel == channel, _c.block.is_not(None))
    # Erased messages have the time 0, and there may be millions. Two ranges let the index pass over them.
    older = query.where(_c.at > 0, _c.at < at).union_all(query.where(_c.at < min(at, 0)))
    return [(key, author) for key, author in connection.execute(older)]


def expired(connection: Connection, now: int) -> list[StoredMessage]:
    return _run(connection, _EXPIRED, now=now)


def replies_to_decisions(
    connection: Connection, decisions: Collection[str]
) -> list[tuple[StoredMessage, str, str | None]]:
    """Those that are not traced yet, each with its decision and the id that it answers."""
    rows = rows_for(connection, _UNTRACED_REPLIES, decisions)
    return [(StoredMessage._make(row[:-2]), row.decision, row.reply_to) for row in rows]


def _run(connection: Connection, query: Select[*tuple[Any, ...]], **parameters: Any) -> list[StoredMessage]:
    return list(map(StoredMessage._make, connection.execute(query, parameters).all()))


class Revision(NamedTuple):
    """One version of an edited message."""

    id: str
    at: int
    original: bool
    digest: bytes
    text: bytes
    markup: bytes | None


_r = revisions.c
_REVISIONS_MATCHING = (_r.channel == bindparam("in_channel")) & _r.id.in_(MANY)
# The original comes first even where a platform dates an edit before its message.
_REVISIONS = select(*_r[Revision._fields]).where(_REVISIONS_MATCHING).order_by(_r.original.desc(), _r.at, _r.key)


def add_revision(connection: Connection, channel: int, revision: Revision) -> None:
    connection.execute(insert(revisions), {"channel": channel, **revision._asdict()})


def revisions_of(connection: Connection, channel: int, ids: Collection[str]) -> dict[str, list[Revision]]:
    """Oldest first."""
    found: dict[str, list[Revision]] = {}
    for row in rows_for(connection, _REVISIONS, ids, in_channel=channel):
        found.setdefault(row.id, []).append(Revision._make(row))
    return found


def remove_revisions(connection: Connection, channel: int, ids: Collection[str]) -> None:
    run_for(connection, delete(revisions).where(_REVISIONS_MATCHING), ids, in_channel=channel)


def edited_ids(connection: Connection, channel: int) -> list[str]:
    return list(connection.execute(select(_r.id).where(_r.channel == channel).distinct()).scalars())
