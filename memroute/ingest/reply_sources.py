"""Records the sources of the bot's replies: the messages that their contexts showed, and those that they answer."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from memroute import clock
from memroute.ingest import erase
from memroute.store import Connection, channels, decisions, messages, provenance
from memroute.store.messages import StoredMessage
from memroute.store.provenance import UNKNOWN

_LOOK_BACK = 50  # messages of the asker's
_EDIT_TIME_ERROR = 2 * clock.SECOND  # platforms round the time of an edit


def trace_replies(connection: Connection, decision_ids: Collection[str]) -> None:
    """Record the sources of replies to these decisions.

    Called both when a reply arrives and when a decision is saved, since either may come first.
    """
    if not (replies := messages.replies_to_decisions(connection, decision_ids)):
        return
    wanted = {decision for _, decision, _ in replies}
    sources, askers = decisions.sources(connection, wanted), decisions.askers(connection, wanted)
    traced = {
        reply.key: {*sources[decision], *_answered_by(connection, reply, to, *askers[decision])}
        for reply, decision, to in replies
        if decision in sources
    }
    if not traced:
        return
    provenance.add(connection, provenance.Kind.REPLY, ((key, s) for key, shown in traced.items() for s in shown))
    messages.change(connection, ({"message": key, "traced": True} for key in traced))
    alive = {UNKNOWN, *(message.key for message in messages.by_key(connection, set[int]().union(*traced.values())))}
    if late := messages.by_key(connection, [key for key, shown in traced.items() if not alive.issuperset(shown)]):
        # A source of these replies was erased while they were being written.
        addresses = channels.addresses_of(connection, {message.channel for message in late})
        for message in late:
            erase.erase_messages(connection, message.channel, addresses[message.channel], [message.id], "memroute")
    for reply, decision, _ in replies:
        if reply.key in traced:
            _erase_if_edited_meanwhile(connection, reply, traced[reply.key], askers[decision][1])


def _erase_if_edited_meanwhile(connection: Connection, reply: StoredMessage, sources: set[int], asked_at: int) -> None:
    """A source may be edited while the reply is being written, and so before the two are tied together."""
    ids = defaultdict(list)
    for source in messages.by_key(connection, sources):
        ids[source.channel].append(source.id)
    for versions in (
        each for channel in ids for each in messages.revisions_of(connection, channel, ids[channel]).values()
    ):
        if earlier := [old.text.decode() for old, new in pairwise(versions) if new.at > asked_at - _EDIT_TIME_ERROR]:
            erase.erase_quotes_of_removed(connection, [reply.key], earlier, versions[-1].text.decode())


def _answered_by(connection: Connection, reply: StoredMessage, to: str | None, asker: str, asked_at: int) -> set[int]:
    """The keys of the question that a reply answers. The model saw it even if it was not in the context."""
    latest = messages.latest_by(connection, asker, reply.at, _LOOK_BACK)
    said = [message for message in latest if message.channel == reply.channel and not message.assistant]
    named = list(messages.by_id(connection, reply.channel, [to]).values()) if to else []
    return {message.key for message in (*(named or said[:1]), *(each for each in said if each.at >= asked_at))}
