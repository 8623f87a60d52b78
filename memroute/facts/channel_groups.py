"""Groups the channels that some audience might see together.

An operator sees every channel, but one tenant's "Acme budget" must not replace another's. A group grants nothing, so
it never has to split.
"""

import threading
from collections.abc import Collection

from memroute import events
from memroute.store import Connection, changes, channels


class ChannelGroups:
    """A union-find over the channels, teams and people that membership events and grants name together."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._last_change = 0
        self._lock = threading.Lock()

    def of(self, connection: Connection, keys: Collection[int]) -> dict[int, str]:
        """A name for the group of each of these channels."""
        addresses = channels.addresses_of(connection, keys)
        with self._lock:
            for change in sorted(changes.after(connection, self._last_change)):
                roots = set(map(self._root, _joined_by(change.event)))
                kept = min(roots, default="")
                self._parents |= dict.fromkeys(roots - {kept}, kept)
                self._last_change = change.key
            return {key: self._root(address) for key, address in addresses.items()}

    def _root(self, node: str) -> str:
        root = node
        while root in self._parents:
            root = self._parents[root]
        while node != root:
            self._parents[node], node = root, self._parents[node]
        return root


def _joined_by(event: events.Event) -> list[str]:
    if not isinstance(event, events.AudienceEvent):
        return []
    named = (getattr(event, field, None) for field in ("channel", "source", "team", "target", "to", "person"))
    return [*filter(None, named), *getattr(event, "members", ()), *getattr(event, "identities", ())]
