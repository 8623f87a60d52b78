"""Groups the channels that some audience might see together.

A statement looks for its rivals in its realm alone, so that a busy tenant cannot crowd out another's. A realm only
says where to look: it grants nothing, and so it need never split.
"""

from collections import Counter
from collections.abc import Iterator

from memroute import events
from memroute.facts.statements import digest
from memroute.store import Connection, changes, channels, statements


class Realms:
    """A union-find over the log of changes. Use it inside a write transaction, which also keeps threads apart."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._realms: dict[str, int] = {}  # by root
        self._last_change = 0
        self._may_have_moved = True

    def enter(self, connection: Connection, channel: int, address: str) -> int:
        """The channel's realm, with every channel's statements filed under the realm that it is in now."""
        for change in sorted(changes.after(connection, self._last_change)):
            first, *others = _joined_by(change.event) or [""]
            for other in others:
                self._unite(first, other)
            self._last_change = change.key
        if self._may_have_moved:
            self._may_have_moved = self._gather(connection)  # this transaction may yet be rolled back
        if (realm := statements.realm_of(connection, channel)) is None:
            root = self._root(address)
            realm = self._realms.get(root) or digest(root)
            statements.enter_realm(connection, channel, realm)
        return realm

    def _gather(self, connection: Connection) -> bool:
        """Move joined channels to the realm that most of them are in, and say whether any moved.

        The store names the realm, not the root: after an erasure, two processes may hold different roots.
        """
        filed = statements.realms_of_channels(connection)
        roots = {key: self._root(address) for key, address in channels.addresses_of(connection, filed).items()}
        self._realms = {}
        for (root, realm), _ in Counter((roots[key], realm) for key, realm in filed.items()).most_common():
            self._realms.setdefault(root, realm)
        moves = {key: now for key, then in filed.items() if (now := self._realms[roots[key]]) != then}
        statements.move_to_realms(connection, moves)
        return bool(moves)

    def _root(self, node: str) -> str:
        root = node
        while root in self._parents:
            root = self._parents[root]
        while node != root:
            self._parents[node], node = root, self._parents[node]
        return root

    def _unite(self, one: str, other: str) -> None:
        if (kept := self._root(one)) != (joined := self._root(other)):
            self._parents[max(kept, joined)] = min(kept, joined)
            self._may_have_moved = True


def _joined_by(event: events.Event) -> list[str]:
    return list(_addresses_in(event)) if isinstance(event, events.AudienceEvent) else []


def _addresses_in(event: events.AudienceEvent) -> Iterator[str]:
    for field in ("channel", "source", "team", "target", "to", "person"):
        if address := getattr(event, field, None):
            yield address
    yield from getattr(event, "members", ())
    yield from getattr(event, "identities", ())
