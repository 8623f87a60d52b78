"""Ties the bot's replies to the messages that their contexts showed."""

from collections.abc import Collection

from memroute.store import Connection, channels, decisions, messages, provenance
from memroute.worker import removal


def trace_replies(connection: Connection, decision_ids: Collection[str]) -> None:
    """Called when a reply arrives and when a decision is saved, since either may come first."""
    replies = messages.replies_to_decisions(connection, decision_ids)
    sources = decisions.sources(connection, {decision for _, decision in replies})
    traced = {key: sources[decision] for key, decision in replies if decision in sources}
    if not traced:
        return
    provenance.add(connection, provenance.Kind.REPLY, ((key, s) for key, shown in traced.items() for s in shown))
    messages.change(connection, ({"message": key, "traced": True} for key in traced))
    alive = {message.key for message in messages.by_key(connection, {s for shown in traced.values() for s in shown})}
    if late := messages.by_key(connection, [key for key, shown in traced.items() if not alive.issuperset(shown)]):
        # What they drew on was erased while they were being written.
        addresses = channels.addresses_of(connection, {message.channel for message in late})
        for message in late:
            removal.erase_messages(connection, message.channel, addresses[message.channel], [message.id], "memroute")
