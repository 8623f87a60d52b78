"""Groups the channels that some audience might see together.

A statement looks for its rivals in its realm alone, so that a busy tenant cannot crowd out another's. A realm only
says where to look: it grants nothing, and so it need never split.
"""

from collections.abc import Iterator

from memroute import events
from memroute.facts.statements import digest
from memroute.store import Connection, changes, channels, statements


class Realms:
    """A union-find over the log of changes. Use it inside a write transaction, which also keeps threads apart."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._ages: dict[str, int] = {}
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
            filed = statements.realms_of_channels(connection)
            addresses = channels.addresses_of(connection, filed)
            moves = {key: now for key, then in filed.items() if (now := self._realm(addresses[key])) != then}
            statements.move_to_realms(connection, moves)
            self._may_have_moved = bool(moves)  # this transaction may yet be rolled back
        realm = self._realm(address)
        statements.enter_realm(connection, channel, realm)
        return realm

    def _realm(self, address: str) -> int:
        return digest(self._root(address))

    def _root(self, node: str) -> str:
        root = node
        while root in self._parents:
            root = self._parents[root]
        while node != root:
            self._parents[node], node = root, self._parents[node]
        return root

    def _unite(self, *pair: str) -> None:
        """The older root stays, so that a large realm is not filed anew for each newcomer."""
        ages = {root: self._ages.setdefault(root, len(self._ages)) for root in map(self._root, pair)}
        if len(ages) == 2:
            older, younger = sorted(ages, key=ages.__getitem__)
            self._parents[younger] = older
            self._may_have_moved = True


def _joined_by(event: events.Event) -> list[str]:
    return list(_addresses_in(event)) if isinstance(event, events.AudienceEvent) else []


def _addresses_in(event: events.AudienceEvent) -> Iterator[str]:
    for field in ("channel", "source", "team", "target", "to", "person"):
        if address := getattr(event, field, None):
            yield address
    yield from getattr(event, "members", ())
    yield from getattr(event, "identities", ())
