"""What one call may read: a snapshot of the store and of the index, limited to the audience's scope."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from memroute.audience.visibility import AccessChecker, visible
from memroute.clock import END
from memroute.index import Hit, View
from memroute.index.engine import Search
from memroute.masking import Masker
from memroute.scope import Scope
from memroute.store import Connection, messages
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage

_MOST_CHECKED = 16  # blocks with one term; beyond that, one more or less hardly changes its weight


@dataclass
class ReadContext:
    """Reads messages and searches the index for one call. Every method obeys `scope`."""

    connection: Connection
    view: View
    checker: AccessChecker
    scope: Scope
    channel: int | None  # where the reply goes; None if nothing is known of that channel
    speaker: frozenset[str]  # with their linked identities
    at: int
    masker: Masker
    _counts: dict[str, int] = field(default_factory=dict)

    @cached_property
    def here(self) -> list[int]:
        """The keys of the channel that the reply goes to, under each id that it has had, oldest first."""
        return [] if self.channel is None else [room.key for room in self.checker.room(self.channel).with_former_ids]

    def visible(self, found: Sequence[StoredMessage]) -> list[StoredMessage]:
        """Return those of the messages that the audience may read."""
        return visible(self.connection, self.scope, found)

    def visible_since(self, channel: int, *, by_bot: bool) -> int:
        """Return the time from which all of a channel's messages, or all the bot's replies in it, are visible."""
        reach = self.scope.reach(channel)
        return max(reach) if by_bot else reach.since

    def blocks_holding(self, term: str) -> int:
        """Count the blocks in scope that contain a term, so that a hidden message cannot change the term's weight."""
        if term not in self._counts:
            is_partial = self.scope.partial or self.scope.until != END
            self._counts[term] = self._count_checked(term) if is_partial else self.view.count(term, self.scope)
        return self._counts[term]

    @cached_property
    def blocks(self) -> int:
        """The number of blocks in scope."""
        return self.view.size(self.scope)

    def search(self, search: Search) -> list[Hit]:
        """Search the index, and keep the blocks in which a visible message matches."""
        return self.checked(self.view.search(search), search.weights)

    def is_whole(self, hit: Hit) -> bool:
        """Whether every message of the block is sure to be visible."""
        return hit.first_at >= self.scope.reach(hit.channel).replies_since and hit.last_at <= self.scope.until

    def checked(self, hits: Sequence[Hit], terms: Collection[str]) -> list[Hit]:
        """Drop each partly visible block in which only the hidden messages contain the terms."""
        mixed = {hit.block for hit in hits if not self.is_whole(hit)}
        # The index also lists a block under its authors, and under each Chinese character of its words.
        wanted = [term if len(term) == 1 and not term.isascii() else f" {term} " for term in terms]
        holding = {
            message.block
            for message in self.visible(messages.in_blocks(self.connection, mixed))
            if not terms or author_term(message.author) in terms or any(term in message.terms for term in wanted)
        }
        return [hit for hit in hits if hit.block in holding or hit.block not in mixed]

    def _count_checked(self, term: str) -> int:
        hits = self.view.search(Search({term: 1}, self.scope, _MOST_CHECKED, newest=True))
        count = len(self.checked(hits, [term]))
        return self.view.count(term, self.scope) if count and len(hits) == _MOST_CHECKED else count
