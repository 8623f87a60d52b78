"""Stores each message for the bot together with a note that it needs an answer, so that a restart loses no reply."""

from collections.abc import Collection, Sequence

from memroute import clock
from memroute.api import chat
from memroute.events import Event, Language, Message
from memroute.models import Result
from memroute.originals import read_texts
from memroute.services import Services
from memroute.store import Connection, channels, decisions, kv, messages, notices, provenance

_PENDING_FOR = clock.DAY  # an answer any later would only confuse


class PendingReply(Result):
    """A message that the bot has yet to answer. It is kept in the key-value table until then, without the text."""

    channel: str
    id: str
    speaker: str
    direct: bool
    thread: str | None = None  # where the answer goes, in the platform's own terms
    language: Language = "en"
    mention: str = ""  # how the message names the bot
    command: str | None = None
    argument: str | None = None
    notice: int | None = None  # the id of a notice, which is posted without any message to answer
    nonce: str = ""  # the same on every attempt to send one part, so that the platform can drop a repeat

    @property
    def kv_key(self) -> str:
        """Its key in the key-value table."""
        return f"owed {self.channel} {self.id}"


def receive(services: Services, request: PendingReply, message: Message, before: Sequence[Event]) -> bool:
    """Store a message and its pending reply in one transaction. Returns False if the message was seen before.

    A command's text is not stored. Its id is reserved, so that neither a retry nor an import brings it back.
    """
    is_new = False

    def note(connection: Connection, accepted: int) -> None:
        nonlocal is_new
        if is_new := bool(accepted):
            kv.put(connection, request.kv_key, request.model_dump_json(), _PENDING_FOR)

    chat.record(services, before, request.speaker)
    if request.command:
        with services.write() as connection:
            note(connection, _reserve_id(connection, request.channel, request.id))
    else:
        chat.record(services, [message], request.speaker, note)
    return is_new


def complete(services: Services, request: PendingReply, answer: Message | None = None, *, keep: bool = True) -> None:
    """Clear the pending reply, and store the answer if there is one. Without `keep`, only reserve the answer's id."""

    def clear(connection: Connection, _accepted: int = 0) -> None:
        kv.remove(connection, request.kv_key)
        if answer and request.notice is not None:  # in this transaction, so that a crash cannot post it again
            notices.remove(connection, [request.notice])

    if answer and keep:
        chat.record(services, [answer], answer.author, clear)
        return
    with services.write() as connection:
        clear(connection)
        if answer:
            _reserve_id(connection, answer.channel, answer.id)


def cite(services: Services, decision: str, keys: Collection[int] = (), decisions_used: Collection[str] = ()) -> None:
    """Make these messages, and those that `decisions_used` showed, the sources of the reply that names `decision`."""
    with services.write() as connection:
        shown = decisions.sources(connection, decisions_used).values()
        provenance.set_for_decision(connection, decision, set(keys).union(*shown))


def list_pending(services: Services, platform: str) -> list[PendingReply]:
    """The platform's unanswered messages, oldest first."""
    with services.write() as connection:
        kv.expire(connection)
        return list(map(PendingReply.model_validate_json, kv.starting_with(connection, f"owed {platform}:")))


def text_of(services: Services, channel: str, id: str) -> str | None:
    """A message's current text, or None if it does not exist or was erased."""
    with services.database.read() as connection:
        found = messages.by_id(connection, channels.key_of(connection, channel), [id])
        return next(iter(read_texts(connection, services.cold, found.values()).values()), None)


def _reserve_id(connection: Connection, channel: str, id: str) -> bool:
    key = channels.register(connection, [channel])[channel]
    if messages.taken_ids(connection, key, [id]):
        return False
    messages.add_tombstones(connection, key, [id])
    return True
