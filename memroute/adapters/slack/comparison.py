"""Compares stored messages with Slack's history, to find the deletions, edits and reactions that an outage hid."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from memroute import clock
from memroute.adapters.slack.api import fetch_thread, message_pages
from memroute.adapters.slack.chats import SlackChats
from memroute.bot import Responder
from memroute.events import Delete, Edit, Event, Message, Reaction
from memroute.operations.conversing import reconciling
from memroute.operations.conversing.reconciling import StoredMessage
from memroute.platforms.slack import Record, address, is_after, is_ts, time_of, ts_of

_STEP = 200  # messages outside threads
_ALWAYS_SHOWN = 89 * clock.DAY  # a free plan hides what is older than 90 days


@dataclass(eq=False)
class Comparison:
    """What is left to compare of one channel. It moves from the newest message to the oldest."""

    channel: str
    is_dm: bool
    earliest: int
    latest: int


async def compare_next(
    responder: Responder, chats: SlackChats, comparison: Comparison, *, is_first_look: bool = False
) -> None:
    """Compare the next stretch of history, with its threads.

    A first look opens only the threads that seem to have changed, adds no messages, and leaves the stretch to do again.
    """
    channel, latest, started = comparison.channel, comparison.latest, clock.now()
    listed, oldest, is_last = await _next_stretch(chats, comparison)
    stored = await responder.call(
        reconciling.between, address(channel), (oldest, latest), (_sortable(oldest), _sortable(latest))
    )
    threads = defaultdict[str, dict[str, StoredMessage]](dict)
    for message in stored:
        if is_ts(message.id) and is_ts(root := message.thread or message.id):
            threads[root][message.id] = message
    events: list[Event] = []
    missed: list[Record] = []
    for root, messages in threads.items():
        records = [listed[root]] if root in listed else []
        if is_first_look and records and _has_same_replies(records[0], messages.keys() - {root}):
            messages = {root: messages[root]} if root in messages else {}
        # Erasure cannot be undone, so a message that the list lacks is also asked for by itself.
        elif not records or messages.keys() != {root} or records[0].get("latest_reply"):
            records = await fetch_thread(chats.client, channel, root) + records
        found = {record["ts"]: record for record in records}
        for id, message in messages.items():
            if id in found:
                events += await _changes(responder, chats, message, found[id], channel, started)
            elif not is_after(started, id):
                events.append(Delete(channel=message.channel, id=id))
        missed += [record for id, record in found.items() if id not in messages and id != root]
    await responder.hear(events)
    if is_first_look:
        return
    missed.sort(key=lambda record: time_of(record["ts"]))
    await chats.record_missed(missed, channel, is_dm=comparison.is_dm, was_outage=True)
    comparison.latest = 0 if is_last else oldest


def _has_same_replies(root: Record, stored: Collection[str]) -> bool:
    return not stored or (root.get("latest_reply") == max(stored) and root.get("reply_count") == len(stored))


async def _next_stretch(chats: SlackChats, comparison: Comparison) -> tuple[dict[str, Record], int, bool]:
    """Slack's next messages by `ts`, the time back to which that list is complete, and whether the history ends."""
    listed: dict[str, Record] = {}
    latest, oldest, is_limited = comparison.latest, comparison.latest, False
    history = message_pages(chats.client, "conversations.history", channel=comparison.channel, latest=ts_of(latest))
    async with aclosing(history):
        async for page in history:
            listed |= {record["ts"]: record for record in page.messages if not is_after(latest, record["ts"])}
            oldest = min([oldest, *(clock.to_micros(time_of(record["ts"])) for record in page.messages)])
            is_limited |= page.is_limited
            if page.has_more and len(listed) >= _STEP:
                return listed, oldest, False
    # What is older than all that Slack shows may be hidden by the plan, and not deleted. An import may have kept it.
    return listed, oldest if is_limited else min(oldest, clock.now() - _ALWAYS_SHOWN), True


async def _changes(
    responder: Responder, chats: SlackChats, stored: StoredMessage, record: Record, channel: str, at: int
) -> list[Event]:
    events, now = await chats.convert(record, channel), clock.to_datetime(at)
    changes: list[Event] = [event for event in events if isinstance(event, Delete)]
    if (await chats.workspace()).me.has_all_events:
        changes += _reaction_changes(stored, [event for event in events if isinstance(event, Reaction)], now)
    message = next((event for event in events if isinstance(event, Message)), None)
    # Otherwise a text differs only where somebody it mentions has a new name.
    may_have_new_text = record.get("edited") or record.get("attachments")
    if message is None or not (may_have_new_text or stored.has_markup or message.files):
        return changes
    if not (old := await responder.call(reconciling.content_of, stored)):
        return changes
    has_other_parts = len(old.parts or ()) != len(message.parts or ()) or (old.files or None) != message.files
    if has_other_parts or (may_have_new_text and old.text != message.text):
        text, parts, files = message.text, message.parts, message.files or ()
        changes.append(Edit(channel=stored.channel, id=stored.id, text=text, parts=parts, files=files, at=now))
    return changes


def _reaction_changes(stored: StoredMessage, listed: list[Reaction], now: datetime) -> Iterator[Reaction]:
    # The store keeps an emoji without its variation selector.
    current = {(each.emoji.replace("\ufe0f", ""), each.author): each for each in listed}
    totals = {key: 1 if each.author else each.count or 0 for key, each in current.items()}
    for (emoji, author), total in stored.reactions.items():
        if author and total and (emoji, author) not in totals and totals.get((emoji, None)):
            # Slack names only the first few, so this person is taken to be among the rest.
            totals[emoji, None] -= 1
            totals[emoji, author] = 1
    for emoji, author in totals.keys() | stored.reactions.keys():
        total, known = totals.get((emoji, author), 0), stored.reactions.get((emoji, author))
        if total != (known or 0):
            # One that was never stored keeps the message's date, so that an erased person's is refused.
            at, count = current[emoji, author].at if known is None else now, None if author else total
            yield Reaction(
                channel=stored.channel, id=stored.id, emoji=emoji, author=author, count=count, removed=not total, at=at
            )


def _sortable(micros: int) -> str:
    return ts_of(micros).zfill(17)
