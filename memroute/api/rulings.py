"""Settles conflicts between facts, and takes rulings back."""

from datetime import datetime
from typing import Literal, NamedTuple

from memroute import clock, events
from memroute.api.chat import ingest
from memroute.api.fact_changes import author_of, improve, statements_of
from memroute.api.facts import find_fact, history, viewing
from memroute.errors import NotFoundError, StaleError
from memroute.facts.describe import Describer
from memroute.facts.resolve import ResolvedFact, resolve
from memroute.facts.statements import id_of
from memroute.facts.viewer import Viewer
from memroute.models import Fact, History, checked
from memroute.services import LIBRARY, Services
from memroute.store import rulings, statements
from memroute.store.rulings import RulingRow

_LOCK = "rulings"  # so that two operators cannot both find a conflict still open
_ROWS_READ = 500


class Settlement(NamedTuple):
    """A ruling on a pair of facts that is in force. In a `supersede`, `other` is the value that was kept."""

    at: datetime
    by: str | None
    action: str
    fact: Fact
    other: Fact


def settle_conflict(
    services: Services, fact: str, other: str, action: Literal["supersede", "coexist", "merge"], *, actor: str = LIBRARY
) -> History:
    with services.database.lock(_LOCK):
        with viewing(services, None, None) as viewer:
            rival = find_fact(viewer, other).first.key
            if rival not in [each.first.key for each in find_fact(viewer, fact).rivals]:
                raise StaleError("nothing was changed, because these two values are no longer in conflict")
        return improve(services, fact, action, other=other, actor=actor)


def undo_ruling(services: Services, fact: str, at: datetime | None = None, *, actor: str = LIBRARY) -> History:
    with services.database.lock(_LOCK):
        with viewing(services, None, None) as viewer:
            keys = [member.key for member in find_fact(viewer, fact).members]
            in_force = _in_force(viewer, rulings.on(viewer.connection, keys))
            wanted = [
                (ruling, resolved) for ruling, resolved in in_force if at is None or ruling.at == clock.to_micros(at)
            ]
            if not wanted:
                if at is None:
                    raise NotFoundError(f"no ruling on the fact {fact} is in force")
                raise StaleError("nothing was changed, because that ruling is not in force")
            ruling, resolved = max(wanted, key=lambda pair: pair[0].at)
            decided = {"action": "undo", "undoes": clock.to_datetime(ruling.at), "author": author_of(None, actor)}
            decided["at"] = clock.to_datetime(max(clock.now(), ruling.at + 1))
            ruled = {id_of(each.fact) for each in resolved.rulings if each.at == ruling.at}
            made = [
                checked(events.Ruling, **s, **decided) for s in statements_of(viewer, resolved) if s["fact"] in ruled
            ]
        ingest(services, made, actor=actor)
    return history(services, fact)


def latest_settlements(services: Services, limit: int) -> list[Settlement]:
    """Newest first."""
    with viewing(services, None, None) as viewer:
        in_force = _in_force(viewer, rulings.latest_on_pairs(viewer.connection, _ROWS_READ))
        # One decision is a ruling on each statement of its fact.
        latest = list({(ruling.at, ruling.action): ruling for ruling, _ in in_force}.values())[:limit]
        by_key = resolve(viewer, statements.by_key(viewer.connection, {key for each in latest for key in each.named}))
        describer = Describer(viewer, {by_key[key] for each in latest for key in each.named})
        return [
            Settlement(clock.to_datetime(r.at), r.author, r.action, *(describer.fact(by_key[key]) for key in r.named))
            for r in latest
        ]


def _in_force(viewer: Viewer, made: list[RulingRow]) -> list[tuple[RulingRow, ResolvedFact]]:
    """Those of the rulings that count, each with the fact that it was made on."""
    by_key = resolve(viewer, statements.by_key(viewer.connection, {ruling.fact for ruling in made}))
    return [
        (ruling, resolved) for ruling in made if (resolved := by_key.get(ruling.fact)) and ruling in resolved.rulings
    ]
