"""Opens the messages behind a context's items and a fact's sources, under the audience rule."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from memroute.api.chat import parse_request
from memroute.api.facts import checked
from memroute.api.messages import message_records, note_reading
from memroute.events import Address, MessageId
from memroute.models import MessageRecord, Source
from memroute.services import LIBRARY, Services
from memroute.store import channels, messages, state
from memroute.store.messages import StoredMessage

MOST_SOURCES, MOST_AROUND = 50, 10


class Cited(BaseModel, from_attributes=True):
    channel: Address
    id: MessageId


class Wanted(BaseModel):
    sources: Annotated[list[Cited], Field(max_length=MOST_SOURCES)]
    around: Annotated[int, Field(ge=0, le=MOST_AROUND)] = 0


def originals(
    services: Services,
    sources: Iterable[Source | Mapping[str, str]],
    *,
    channel: str,
    speaker: str,
    around: int = 0,
    actor: str = LIBRARY,
) -> list[MessageRecord]:
    """These messages in full, hot or cold, each with up to `around` on either side in its block; oldest first.

    Credentials are masked. One that `speaker` may not be shown in `channel` is left out, like one that does not exist.
    """
    wanted = checked(Wanted, sources=sources, around=around)
    request = parse_request(channel=channel, speaker=speaker, text="")
    with services.database.read() as connection:
        sight = services.router.sight(connection, state.read(connection), request)
        keys = channels.keys_of(connection, {source.channel for source in wanted.sources})
        known = [source for source in wanted.sources if source.channel in keys]
        cited = sight.visible([m for s in known for m in messages.by_id(connection, keys[s.channel], [s.id]).values()])
        blocks = {message.block for message in cited}
        near = sorted(sight.visible(messages.in_blocks(connection, blocks)), key=messages.chronological)
        shown = set[StoredMessage]()
        for message in cited:
            block = [other for other in near if other.block == message.block]
            place = block.index(message)
            shown.update(block[max(0, place - wanted.around) : place + wanted.around + 1])
        records = message_records(services, connection, sorted(shown, key=messages.chronological), sight.masker)
    note_reading(services, actor, records)
    return records
