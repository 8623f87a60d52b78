"""Messages to quote back into a chat. All of them have passed the audience rule for that chat."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from memroute import clock
from memroute.api import entities
from memroute.api.facts import own_identities
from memroute.audience.visibility import visible
from memroute.bot.pending_replies import PendingReply
from memroute.models import Context, Item
from memroute.originals import prose_in, read_texts
from memroute.services import Services
from memroute.store import Connection, channels, messages, provenance, state
from memroute.store.messages import StoredMessage
from memroute.text.analysis import analyse
from memroute.text.lexicon import QUESTION_ENDINGS
from memroute.text.parts import as_shown, credit, web_link
from memroute.text.tokens import Trait

_LOOK_BACK = 200


class Quote(NamedTuple):
    """A piece of a message, with who said it, where and when."""

    channel: str
    place: str  # the channel's name
    id: str
    speaker: str
    at: datetime
    text: str
    assistant: bool = False
    superseded: bool = False
    url: str | None = None


class RelevantQuotes(NamedTuple):
    """The quotes that answer a message, and whether that message was a question."""

    is_question: bool
    quotes: list[Quote]


def relevant_quotes(services: Services, context: Context, text: str, most: int) -> RelevantQuotes:
    """The lines of a context that can serve as an answer to `text`, in the context's order.

    This leaves out the question itself, earlier questions, the bot's own words and unrelated recent messages.
    """
    asked, scored = analyse(text), []
    terms = {f" {term} " for term in asked.terms}
    with services.database.read() as connection:
        for position, (item, message) in enumerate(_first_sources(connection, context.items)):
            is_verbatim = item.kind in ("recent", "message")
            is_question = message.traits & Trait.QUESTION and item.text.rstrip().endswith(QUESTION_ENDINGS)
            if message.assistant or (is_verbatim and (is_question or message.text == text.encode())):
                continue
            shared = sum(term in message.terms for term in terms)
            if shared or item.kind != "recent":
                scored.append((shared, position, _quote(services, message, item.text, item.speaker, item.superseded)))
    best = sorted(scored, reverse=True)[:most]
    return RelevantQuotes(
        bool(asked.traits & Trait.QUESTION), [quote for *_, quote in sorted(best, key=lambda row: row[1])]
    )


def quote_items(services: Services, items: Sequence[Item]) -> list[Quote]:
    with services.database.read() as connection:
        found = _first_sources(connection, items)
    return [
        _quote(services, m, item.text, (item.part == "own" and m.name) or item.speaker, item.superseded)
        for item, m in found
    ]


def sources_of_last_answer(services: Services, request: PendingReply) -> list[Quote] | None:
    """The sources of the bot's last answer here, those from other channels first. None if it has not answered here."""
    services.save_decisions()
    with services.database.read() as connection:
        key = channels.key_of(connection, request.channel)
        latest = _shown(services, connection, request, messages.latest(connection, key, clock.END, _LOOK_BACK))
        answer = next((message for message in latest if message.assistant), None)
        if answer is None:
            return None
        keys = provenance.sources(connection, provenance.Kind.REPLY, [answer.key])[answer.key]
        sources = [m for m in messages.by_key(connection, keys) if m.key != answer.previous and not m.assistant]
        sources.sort(key=lambda message: (message.channel == key, -message.at))
        return _quotes(services, connection, _shown(services, connection, request, sources))


def own_card(services: Services, request: PendingReply) -> list[Quote]:
    """The sentences behind the facts on the speaker's card, the lasting ones first."""
    card = entities.card(services, channel=request.channel, speaker=request.speaker)
    items = [
        Item(kind="card", text=fact.text, sources=fact.sources, speaker=fact.said_by, at=fact.learned_at)
        for fact in card.facts
    ]
    return list(dict.fromkeys(quote_items(services, items)))


def own_words(services: Services, request: PendingReply, most: int) -> list[Quote]:
    """The speaker's latest substantial statements, newest first. In a DM, this includes their linked identities."""
    with services.database.read() as connection:
        person = own_identities(services, connection, request.channel, request.speaker) or [request.speaker]
        said = [m for identity in person for m in messages.latest_by(connection, identity, clock.END, _LOOK_BACK)]
        told = [m for m in said if m.traits & (Trait.SUBSTANCE | Trait.QUESTION | Trait.FORWARDED) == Trait.SUBSTANCE]
        told.sort(key=messages.chronological, reverse=True)
        latest = _shown(services, connection, request, told)[:most]
        texts, masker = read_texts(connection, services.cold, latest), services.router.masker(connection)
        prose = {m.key: masker.mask(prose_in(m, texts[m.key]), m) for m in latest}
        return [_quote(services, m, prose[m.key], m.name or m.author) for m in latest if prose[m.key]]


def transcript(services: Services, channel: str, reader: str, most: int) -> list[Quote]:
    """The end of a channel as this reader may see it, oldest first."""
    with services.database.read() as connection:
        scope = services.checker.scope(connection, state.read(connection).audience, channel, reader)
        latest = messages.latest(connection, channels.keys_of(connection, [channel]).get(channel, 0), clock.END, most)
        shown = visible(connection, scope, latest[::-1])
        texts = read_texts(connection, services.cold, shown)
        return [_quote(services, m, texts[m.key], m.name or m.author) for m in shown]


def _first_sources(connection: Connection, items: Sequence[Item]) -> list[tuple[Item, StoredMessage]]:
    """Each item with its first source message. Items whose message has been erased since are left out."""
    ids = defaultdict(set)
    for item in items:
        ids[item.sources[0].channel].add(item.sources[0].id)
    found = {
        (address, id): message
        for address, key in channels.keys_of(connection, ids).items()
        for id, message in messages.by_id(connection, key, ids[address]).items()
    }
    return [(item, m) for item in items if (m := found.get((item.sources[0].channel, item.sources[0].id)))]


def _shown(
    services: Services, connection: Connection, request: PendingReply, found: Sequence[StoredMessage]
) -> list[StoredMessage]:
    scope = services.checker.scope(connection, state.read(connection).audience, request.channel, request.speaker)
    return visible(connection, scope, found)


def _quotes(services: Services, connection: Connection, found: Sequence[StoredMessage]) -> list[Quote]:
    texts, masker = read_texts(connection, services.cold, found), services.router.masker(connection)
    return [
        _quote(services, m, as_shown(piece), credit(m.name or m.author, piece.origin))
        for m in found
        for piece in masker.pieces(m, texts[m.key])
    ]


def _quote(services: Services, message: StoredMessage, text: str, speaker: str, superseded: bool = False) -> Quote:
    room = services.checker.room(message.channel)
    place = room.name or room.address.partition(":")[2]
    at = clock.to_datetime(message.at)
    return Quote(
        room.address, place, message.id, speaker, at, text, message.assistant, superseded, web_link(message.url)
    )
