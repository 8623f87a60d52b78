"""Lists, searches and opens stored messages, blocks and topics. Each reading of originals goes in the audit log."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate, islice
from typing import NamedTuple, Unpack

from pydantic import BaseModel

from memroute import clock
from memroute.api.chat import ingest
from memroute.api.operations import Citation
from memroute.api.reading import Filters, reading_for, resolve_filters
from memroute.catchup.conversations import Conversation, Transcript
from memroute.catchup.layout import title_of
from memroute.catchup.selection import MessageFilter, latest, select
from memroute.errors import InvalidInputError, NotFoundError, StorageError
from memroute.events import Regroup
from memroute.masking import Masker
from memroute.models import (
    BlockPage,
    BlockRecord,
    KeyPointRecord,
    Match,
    MessagePage,
    MessagePart,
    MessageRecord,
    Source,
    TopicRecord,
    Version,
)
from memroute.originals import Texts, Visible, read_texts
from memroute.router.explain import block_ids
from memroute.router.name_resolution import narrowed_to_channel
from memroute.router.prompt import one_line
from memroute.router.question import read_question
from memroute.router.ranking import rank
from memroute.router.read_context import ReadContext
from memroute.services import LIBRARY, Services
from memroute.store import Connection, audit, blocks, channels, keypoints, messages, reactions, state
from memroute.store.blocks import Block
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.text.parts import OWN, Piece, credit, unpack, web_link
from memroute.text.tokens import UNSPACED

_PAGE_MESSAGES, _PAGE_BYTES, _PAGE_BLOCKS = 500, 4 << 20, 200
_MOST_FILTERED, _MOST_RANKED = 10_000, 400  # the latest messages that meet a search's filters, and the best of those
_FAINTEST = 0.02  # a match that scores less than this share of the best one is left out


def list_messages(services: Services, channel: str, cursor: str | None = None, *, actor: str = LIBRARY) -> MessagePage:
    after = numbers_in(cursor, 2) if cursor else [clock.BEGINNING, 0]
    with services.database.read() as connection:
        key = channels.keys_of(connection, [channel]).get(channel, 0)
        found = messages.sizes_after(connection, key, after, _PAGE_MESSAGES + 1)
        starts = accumulate(found.values(), initial=0)
        fitting = [message for message, start in zip(found, starts, strict=False) if start < _PAGE_BYTES]
        page = sorted(messages.by_key(connection, fitting[:_PAGE_MESSAGES]), key=messages.chronological)
        records = message_records(services, connection, page)
    note_reading(services, actor, records)
    return MessagePage(messages=records, next=f"{page[-1].at}_{page[-1].key}" if len(page) < len(found) else None)


def list_blocks(services: Services, channel: str, cursor: str | None = None) -> BlockPage:
    [after] = numbers_in(cursor, 1) if cursor else [0]
    with services.database.read() as connection:
        found = blocks.page(
            connection, channels.keys_of(connection, [channel]).get(channel, 0), after, _PAGE_BLOCKS + 1
        )
        page = found[:_PAGE_BLOCKS]
        records = block_records(services, connection, channel, page)
    return BlockPage(blocks=records, next=str(page[-1].number) if len(page) < len(found) else None)


def list_versions(services: Services, channel: str, id: str, *, actor: str = LIBRARY) -> list[Version]:
    with services.database.read() as connection:
        message = find_message(connection, channel, id)
        [record] = message_records(services, connection, [message])
        versions = versions_of(connection, [message]).get(id) or [Version(at=record.at, text=record.text)]
    note_reading(services, actor, [record])
    return versions


def list_topics(services: Services, channel: str, limit: int = 30) -> list[TopicRecord]:
    with services.database.read() as connection:
        topics = blocks.latest_topics(connection, channels.key_of(connection, channel), limit)
    return topic_records(services, topics)


def topic_records(services: Services, topics: Collection[int]) -> list[TopicRecord]:
    """The latest first."""
    with reading_for(services, None, None) as reader:
        transcript = Transcript(reader, services.cold, services.router.faults)
        records = [_topic_record(reader, each) for each in transcript.read(sorted(topics), untitled=True)]
    return sorted(records, key=lambda record: record.last_at, reverse=True)


def search(
    services: Services,
    text: str,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 20,
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> list[Match]:
    with reading_for(services, channel, speaker, text) as reader:
        router, wanted = services.router, resolve_filters(reader, filters)
        if wanted.channels is not None:
            reader = replace(reader, scope=reader.scope.only(wanted.channels))
        reader, words = narrowed_to_channel(reader, text)
        query = router.query(reader, state.read(reader.connection), read_question(words, reader.at, router.zone))
        # The index knows nothing of these filters, so its best matches may all fail them.
        filtered = [] if wanted == MessageFilter(wanted.channels) else latest(reader, wanted, _MOST_FILTERED)
        weights = query.search_weights(reader) if filtered else {}
        also = nlargest(_MOST_RANKED, filtered, lambda m: sum(w for t, w in weights.items() if f" {t} " in m.terms))
        ranking = rank(reader, query, 50 * limit, also=also)
        shares, in_thread = ranking.shares, {m.key for m in filtered}
        # A Chinese word is also found inside a longer one, as 茶 in 喝茶.
        chinese = [term for term in query.weights if UNSPACED.match(term)]
        matching = [
            is_match or any(term in message.terms for term in chinese)
            for message, is_match in zip(ranking.messages, ranking.matching(), strict=True)
        ]
        best = [
            position
            for position in (-shares).argsort().tolist()
            if matching[position] and wanted.admits(found := ranking.messages[position])
            if wanted.thread is None or found.key in in_thread
        ]
        best = [position for position in best[:limit] if shares[position] >= _FAINTEST * shares[best[0]]]
        hits, visible = [ranking.messages[position] for position in best], reader.visible if channel else None
        records = readable_records(services, reader.connection, hits, reader.masker, visible)
    note_reading(services, actor, records)
    return [
        Match(**dict(record), score=round(shares[position], 4)) for position, record in zip(best, records, strict=True)
    ]


def browse(
    services: Services,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> MessagePage:
    at, key = numbers_in(cursor, 2) if cursor else (clock.END, 0)
    with reading_for(services, channel, speaker) as reader:
        found = list(islice(select(reader, resolve_filters(reader, filters), (at, key)), limit + 1))
        page = _within_page_size(found[:limit])
        records = readable_records(
            services, reader.connection, page, reader.masker, reader.visible if channel else None
        )
    note_reading(services, actor, records)
    return MessagePage(messages=records, next=f"{page[-1].at}_{page[-1].key}" if len(page) < len(found) else None)


def _within_page_size(found: Sequence[StoredMessage]) -> list[StoredMessage]:
    starts = accumulate((message.size for message in found), initial=0)
    return [message for message, start in zip(found, starts, strict=False) if start < _PAGE_BYTES]


def originals(
    services: Services,
    sources: Sequence[Citation | Source],
    *,
    channel: str,
    speaker: str,
    around: int = 0,
    actor: str = LIBRARY,
) -> list[MessageRecord]:
    with reading_for(services, channel, speaker) as reader:
        connection = reader.connection
        cited = reader.visible(cited_messages(connection, sources))
        blocks = {message.block for message in cited}
        near = sorted(reader.visible(messages.in_blocks(connection, blocks)), key=messages.chronological)
        shown = set[StoredMessage]()
        for message in cited:
            block = [other for other in near if other.block == message.block]
            place = block.index(message)
            shown.update(block[max(0, place - around) : place + around + 1])
        records = readable_records(
            services, connection, sorted(shown, key=messages.chronological), reader.masker, reader.visible
        )
    note_reading(services, actor, records)
    return records


def find_message(connection: Connection, channel: str, id: str) -> StoredMessage:
    if not (message := messages.by_id(connection, channels.key_of(connection, channel), [id]).get(id)):
        raise NotFoundError(f"{channel} has no message {id}")
    return message


def cited_messages(connection: Connection, sources: Iterable[Citation | Source]) -> list[StoredMessage]:
    """Those of these messages that exist."""
    ids = defaultdict(set)
    for source in sources:
        ids[source.channel].add(source.id)
    keys = channels.keys_of(connection, ids)
    return [m for channel, key in keys.items() for m in messages.by_id(connection, key, ids[channel]).values()]


def message_records(
    services: Services, connection: Connection, found: Sequence[StoredMessage], masker: Masker | None = None
) -> list[MessageRecord]:
    """The originals, whole unless there is a masker. Raises a StorageError if one cannot be read."""
    masker = masker or Masker(connection, services.cold, enabled=False)
    texts = read_texts(connection, services.cold, found)
    contents = {
        m.key: _Content(masker.mask(unpack(texts[m.key], m.markup).text, m), masker.pieces(m, texts[m.key]))
        for m in found
    }
    return _records(services, connection, found, contents)


def readable_records(
    services: Services,
    connection: Connection,
    found: Sequence[StoredMessage],
    masker: Masker | None = None,
    visible: Visible | None = None,
) -> list[MessageRecord]:
    """Like `message_records`, but key points stand in for an original that cannot be read.

    With `visible`, the records are for a chat, where a correction takes the place of its original. Without, it is given
    beside the original.
    """
    masker = masker or Masker(connection, services.cold, enabled=False)
    texts, contents, faults = Texts(connection, services.cold, visible or list), {}, dict[int, str]()
    texts.expect(found)

    def of_points(message: StoredMessage, points: Sequence[Point]) -> _Content:
        pieces = [Piece(masker.mask_origin(p.origin, message), masker.mask(p.text, message)) for p in points]
        return _Content("\n".join(piece.text for piece in pieces), pieces)

    for m in found:
        points = texts.correction(m)
        correction = None if points is None else of_points(m, points)
        if correction and visible:
            contents[m.key] = correction._replace(correction=correction.text)
            continue
        try:
            if m.text is None and m.block in faults:
                raise StorageError(faults[m.block])  # asking a bucket that is away again would only wait again
            text = texts.of(m)
            content = _Content(masker.mask(unpack(text, m.markup).text, m), masker.pieces(m, text))
        except StorageError as error:
            faults[m.block] = services.router.faults["cold store"] = str(error)
            own = [point for point in keypoints.in_blocks(connection, [m.block]) if list(point.sources) == [m.key]]
            content = of_points(m, own)._replace(fault=str(error))
        contents[m.key] = content._replace(correction=correction and correction.text)
    return _records(services, connection, found, contents)


class _Content(NamedTuple):
    text: str
    pieces: list[Piece]
    correction: str | None = None
    fault: str | None = None


def _records(
    services: Services, connection: Connection, found: Sequence[StoredMessage], contents: Mapping[int, _Content]
) -> list[MessageRecord]:
    reacted = reactions.counts(connection, contents, clock.END)
    with services.directory(connection):
        ids = block_ids(connection, services.checker, {message.block for message in found})
    return [
        MessageRecord(
            id=m.id,
            channel=services.checker.room(m.channel).address,
            author=m.author,
            name=m.name or None,
            role="assistant" if m.assistant else "user",
            text=contents[m.key].text,
            at=clock.to_datetime(m.at),
            topic=m.topic,
            block=ids[m.block],
            tier="cold" if m.text is None else "hot",
            url=web_link(m.url),
            parts=_parts(contents[m.key].pieces),
            reactions=reacted.get(m.key, {}),
            correction=contents[m.key].correction,
            fault=contents[m.key].fault,
        )
        for m in found
    ]


def _parts(pieces: Sequence[Piece]) -> list[MessagePart]:
    if all(origin == OWN for origin, _ in pieces):
        return []
    return [MessagePart(kind=kind, text=words, name=name, url=web_link(url)) for (kind, name, url), words in pieces]


def block_records(
    services: Services, connection: Connection, channel: str, found: Sequence[Block]
) -> list[BlockRecord]:
    keys, masker = [block.key for block in found], services.router.masker(connection)
    said = {m.key: m for m in sorted(messages.in_blocks(connection, keys), key=messages.chronological)}
    ids, points = defaultdict(list), defaultdict(list)
    for message in said.values():
        ids[message.block].append(message.id)
    for p in sorted(keypoints.in_blocks(connection, keys), key=lambda point: (said[point.message].at, point.message)):
        speaker = credit(said[p.message].name or said[p.message].author, p.origin)
        sources = [said[key] for key in p.sources if key in said]
        text, cited = masker.mask(p.text, *sources), [source.id for source in sources]
        points[p.block].append(
            KeyPointRecord(id=p.key, text=text, kind=p.kind, speaker=speaker, corrected=p.corrected, messages=cited)
        )
    return [
        BlockRecord(
            id=f"{channel}#{block.number}",
            kind="keypoints" if block.generator else "raw",
            topic=block.topic,
            first_at=clock.to_datetime(block.first_at),
            last_at=clock.to_datetime(block.last_at),
            generator=block.generator,
            messages=ids[block.key],
            keypoints=points[block.key],
        )
        for block in found
    ]


def versions_of(connection: Connection, found: Sequence[StoredMessage]) -> dict[str, list[Version]]:
    """By id, the texts that each edited message has had. The messages are all of one channel."""
    versions = {}
    for id, kept in messages.revisions_of(
        connection, found[0].channel if found else 0, [message.id for message in found]
    ).items():
        changes = [new for old, new in zip([None, *kept], kept, strict=False) if old is None or old.text != new.text]
        if len(changes) > 1:
            versions[id] = [Version(at=clock.to_datetime(change.at), text=change.text.decode()) for change in changes]
    return versions


def note_reading(services: Services, actor: str, result: object) -> None:
    """Log which blocks a result shows words of, whether as messages, key points or facts."""
    read, cited = set[str](), list[Source]()
    for model in models_in(result):
        match model:
            case MessageRecord(block=block) | BlockRecord(id=block):
                read.add(block)
            case Source(channel=channel, id=id) | TopicRecord(channel=channel, first_message=id):
                cited.append(Source(channel=channel, id=id))
    if not (read or cited):
        return
    with services.write() as connection:
        said = cited_messages(connection, cited)
        with services.directory(connection):
            read.update(block_ids(connection, services.checker, {message.block for message in said}).values())
        if read:
            audit.record(connection, actor, "read", blocks=sorted(read))


def models_in(value: object) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
        value = list(vars(value).values())
    for each in value if isinstance(value, list | tuple) else ():
        yield from models_in(each)


def numbers_in(cursor: str, count: int) -> list[int]:
    """The numbers that a page's cursor is made of."""
    pieces = cursor.split("_")
    if len(pieces) != count or not all(p.isascii() and p.removeprefix("-").isdigit() and len(p) < 19 for p in pieces):
        raise InvalidInputError("cursor: should be the `next` of the page before")
    return list(map(int, pieces))


def _topic_record(reader: ReadContext, conversation: Conversation) -> TopicRecord:
    said, title = conversation.messages, conversation.title
    names = {message.author: message.name for message in said if not message.assistant}
    return TopicRecord(
        channel=reader.checker.room(said[0].channel).address,
        topic=said[0].topic,
        label=title_of(one_line(reader.masker.mask(title.text, title.message))) if title else "",
        state=conversation.state,
        participants=[name or author for author, name in names.items()],
        messages=len(said),
        first_message=said[0].id,
        first_at=clock.to_datetime(said[0].at),
        last_at=clock.to_datetime(said[-1].at),
    )


def merge_topics(services: Services, channel: str, topic: int, into: int, *, actor: str = LIBRARY) -> None:
    with services.database.read() as connection:
        event = Regroup(
            type="merge",
            channel=channel,
            id=_message_in(connection, channel, topic),
            into=_message_in(connection, channel, into),
        )
    ingest(services, [event], actor=actor)


def move_message(services: Services, channel: str, id: str, into: int | None = None, *, actor: str = LIBRARY) -> None:
    with services.database.read() as connection:
        find_message(connection, channel, id)
        target = None if into is None else _message_in(connection, channel, into)
    ingest(services, [Regroup(type="move", channel=channel, id=id, into=target)], actor=actor)


def _message_in(connection: Connection, channel: str, topic: int) -> str:
    """The id of a message in the topic. Events name a topic that way, since its number is not kept in an export."""
    found = messages.latest_of_topic(connection, topic, 1) if 0 < topic < 2**62 else []
    if not found or found[0].channel != channels.key_of(connection, channel):
        raise NotFoundError(f"{channel} has no topic {topic}")
    return found[0].id
