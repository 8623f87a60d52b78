"""Messages to quote back into a chat. All of them have passed the audience rule for that chat."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

import regex

from memroute import clock
from memroute.api import entities
from memroute.audience.visibility import visible
from memroute.bot.intents import SMALL_TALK, intent_of, telling_part
from memroute.bot.pending_replies import PendingReply
from memroute.originals import Texts, read_texts
from memroute.services import Services
from memroute.store import Connection, channels, messages, provenance, state
from memroute.store.messages import StoredMessage
from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.parts import OWN, Attribution, as_shown, web_link

LONGEST_QUOTE = 240  # characters
_LOOK_BACK = 200
_LEAST_USE = 0.2  # the rarity of the words that a further source must account for
_CHARACTERS_READ = 20_000
_PIECE = regex.compile(r".{1,80}?(?:[.,;:!?]\s|[。，；！？\n]|$)|.{1,60}\s|.{1,60}", regex.DOTALL)
_ENDS = regex.compile(r"[.!?。！？\n]\s*$")


class Quote(NamedTuple):
    """A piece of a message, with who said it, where and when."""

    channel: str
    place: str  # the channel's name, or empty
    id: str
    speaker: str  # the author's display name, or empty
    at: datetime
    text: str
    assistant: bool = False
    superseded: bool = False
    url: str | None = None
    author: str = ""
    origin: Attribution = OWN  # whether they are the author's own words
    key: int = 0  # of the message
    is_sure: bool = True  # that it answers the question


def sources_of_last_answer(services: Services, request: PendingReply) -> list[Quote] | None:
    """What the bot's last answer here used, cut around the part that it used. None if it has not answered here."""
    services.save_decisions()
    with services.database.read() as connection:
        key = channels.key_of(connection, request.channel)
        latest = _shown(services, connection, request, messages.latest(connection, key, clock.END, _LOOK_BACK))
        small_talk = {m.key for m in latest if m.text and not m.assistant and intent_of(m.text.decode()) in SMALL_TALK}
        replies = [message for message in latest if message.assistant]
        if not replies:
            return None
        answer = next((reply for reply in replies if reply.previous not in small_talk), replies[0])
        keys = provenance.sources(connection, provenance.Kind.REPLY, [answer.key])[answer.key]
        sources = [m for m in messages.by_key(connection, keys) if m.key != answer.previous and not m.assistant]
        sources = _shown(services, connection, request, sorted(sources, key=messages.chronological, reverse=True))
        return _used_by(answer, _quotes(services, connection, request, sources))


def _used_by(answer: StoredMessage, shown: Sequence[Quote]) -> list[Quote]:
    """The fewest quotes that account for the answer's words. An LLM is shown many messages and uses few."""
    unexplained, used = set(answer.terms.split()), list[Quote]()
    around = [quote._replace(text=cut_around(quote.text, unexplained)) for quote in shown]
    terms = {quote: set(analyse(quote.text).terms) for quote in around if telling_part(quote.text)}
    while terms:
        gains = {quote: sum(map(lexicon.rarity, own & unexplained)) for quote, own in terms.items()}
        best = max(gains, key=lambda quote: (gains[quote], -len(terms[quote])))
        if gains[best] <= _LEAST_USE * bool(used):
            break
        used.append(best)
        unexplained -= terms.pop(best)
    return used


def cut_around(text: str, terms: Set[str]) -> str:
    """The stretch of a long text that holds the most of these terms."""
    if len(text) <= LONGEST_QUOTE:
        return text
    pieces = _PIECE.findall(text[:_CHARACTERS_READ])
    held = [terms & set(analyse(piece).terms) for piece in pieces]
    stretches = []
    for start in range(len(pieces)):
        end = start + bisect(list(accumulate(map(len, pieces[start : start + 20]))), LONGEST_QUOTE)
        end = max((place + 1 for place in range(start, end) if held[place]), default=end)
        stretches.append((sum(map(lexicon.rarity, set[str]().union(*held[start:end]))), start, end))
    weight, start, end = max(stretches)
    if not weight:
        _, start, end = stretches[0]
    # A value tends to follow the words that name it.
    while (
        end < len(pieces)
        and not _ENDS.search(pieces[end - 1])
        and sum(map(len, pieces[start : end + 1])) <= LONGEST_QUOTE
    ):
        end += 1
    return "…" * bool(start) + "".join(pieces[start:end]).strip() + "…" * (end < len(pieces))


def own_card(services: Services, request: PendingReply) -> list[Quote]:
    """The sentences behind the facts on the speaker's card, the lasting ones first."""
    card = entities.card(services, channel=request.channel, speaker=request.speaker)
    with services.database.read() as connection:
        ids = defaultdict(set)
        for fact in card.facts:
            ids[fact.sources[0].channel].add(fact.sources[0].id)
        found = {
            (address, id): message
            for address, key in channels.keys_of(connection, ids).items()
            for id, message in messages.by_id(connection, key, ids[address]).items()
        }
    stated = ((fact, found.get((fact.sources[0].channel, fact.sources[0].id))) for fact in card.facts)
    return list(dict.fromkeys(quote_of(services, message, fact.text) for fact, message in stated if message))


def transcript(services: Services, channel: str, reader: str, most: int) -> list[Quote]:
    """The end of a channel as this reader may see it, oldest first."""
    with services.database.read() as connection:
        scope = services.checker.scope(connection, state.read(connection).audience, channel, reader)
        latest = messages.latest(connection, channels.keys_of(connection, [channel]).get(channel, 0), clock.END, most)
        shown = visible(connection, scope, latest[::-1])
        texts = read_texts(connection, services.cold, shown)
        return [quote_of(services, m, texts[m.key]) for m in shown]


def _shown(
    services: Services, connection: Connection, request: PendingReply, found: Sequence[StoredMessage]
) -> list[StoredMessage]:
    scope = services.checker.scope(connection, state.read(connection).audience, request.channel, request.speaker)
    return visible(connection, scope, found)


def _quotes(
    services: Services, connection: Connection, request: PendingReply, found: Sequence[StoredMessage]
) -> list[Quote]:
    """Each piece of these messages, masked. An operator's correction takes the place of the original."""
    texts = Texts(connection, services.cold, lambda cited: _shown(services, connection, request, cited))
    masker = services.router.masker(connection)
    texts.expect(found)
    return [
        quote_of(services, m, masker.mask(as_shown(piece), m), masker.mask_origin(piece.origin, m))
        for m in found
        for piece in texts.pieces(m)
    ]


def quote_of(services: Services, message: StoredMessage, text: str, origin: Attribution = OWN) -> Quote:
    """A quote of `text`, which is a part of this message and is masked already."""
    room = services.checker.room(message.channel)
    return Quote(
        channel=room.address,
        place=room.name or "",
        id=message.id,
        speaker=message.name,
        at=clock.to_datetime(message.at),
        text=text,
        assistant=message.assistant,
        url=web_link(message.url),
        author=message.author,
        origin=origin,
        key=message.key,
    )
