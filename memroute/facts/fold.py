"""What is current, worked out at read time from the statements and rulings that one viewer may see.

What the viewer may not see takes no part at all, so it can neither leak nor hide anything.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from memroute.facts.claims import Claim
from memroute.facts.gathering import CONFIRMS, REPLACES, gather
from memroute.facts.statements import claim_of, expiry_of
from memroute.facts.viewer import Viewer
from memroute.models import FactStatus
from memroute.store.rulings import Ruling
from memroute.store.statements import Link, Origin, Statement


@dataclass(eq=False)
class Run:
    """One fact: a statement, and those that repeated it while it stood."""

    members: list[Statement]  # oldest first
    rulings: list[Ruling] = field(default_factory=list)  # likewise
    later: list["Run"] = field(default_factory=list)  # what surely replaces it, now or from some day on
    earlier: list["Run"] = field(default_factory=list)
    doubted: list["Run"] = field(default_factory=list)  # what may replace it, or may be replaced by it
    rivals: list["Run"] = field(default_factory=list)  # of those, or of their successors, the ones that stand
    ending: Ruling | None = None  # that retracted or forgot it
    pinned: bool = False
    is_followed: bool = True  # false where a brief fold stopped short, so that it may not really stand
    held_from: int = 0
    held_until: int | None = None
    status: FactStatus = "current"

    @property
    def first(self) -> Statement:
        return self.members[0]

    @property
    def best(self) -> Statement:
        """The member that words the fact most fully."""
        return max(self.members, key=lambda member: (member.origin == Origin.GIVEN, member.definite))

    @property
    def claim(self) -> Claim:
        return claim_of(self.best)

    @property
    def stands(self) -> bool:
        return self.status in ("current", "disputed")

    @property
    def is_retracted(self) -> bool:
        return self.ending is not None and self.ending.action == "retract"

    def successors(self) -> list["Run"]:
        """What took its place. A retracted value never did, though what replaced that one has."""
        return [run for run in _reach(self, through_retracted_only=True) if not run.is_retracted]

    def heads(self) -> list["Run"]:
        """The latest values that descend from it, oldest first."""
        ends = [run for run in _reach(self) if run.status not in ("superseded", "retracted")]
        return sorted(ends, key=lambda run: run.first.order)

    def chain(self) -> list["Run"]:
        """The values before and after this one, itself and those in doubt beside them included, oldest first."""
        found, waiting = {self}, [self]
        while waiting:
            run = waiting.pop()
            waiting += (new := {*run.later, *run.earlier} - found)
            found |= new
        found.update([other for run in found for other in (*run.doubted, *run.rivals)])
        return sorted(found, key=lambda run: run.first.order)


def fold(viewer: Viewer, seeds: Iterable[Statement], *, brief: bool = False) -> dict[int, Run]:
    """The fact of each seed that the viewer may see, and of every statement tied to one, by the statements' keys.

    A brief fold is right about the seeds and about what holds in their place, but may lack values in between.
    """
    seen, links, heeded, unfollowed = gather(viewer, seeds, brief=brief)
    runs = _group(seen, links, heeded)
    distinct = list(dict.fromkeys(runs.values()))
    for ruling in heeded:
        runs[ruling.fact].rulings.append(ruling)
    for key in unfollowed:
        runs[key].is_followed = False
    _connect(runs, links, heeded)
    for run in distinct:
        _apply_rulings(run)
    for run in distinct:
        _settle(viewer, run)
    _find_rivals(distinct)
    return runs


def _group(seen: dict[int, Statement], links: list[Link], heeded: list[Ruling]) -> dict[int, Run]:
    runs = {key: Run([statement]) for key, statement in seen.items()}
    retracted = {ruling.fact for ruling in heeded if ruling.action == "retract"}
    ended: dict[Run, list[tuple[int, int]]] = defaultdict(list)
    for link in links:
        if link.verdict == REPLACES and link.new not in retracted:
            ended[runs[link.old]].append(seen[link.new].order)
    for ruling in heeded:
        if ruling.action in ("retract", "forget", "supersede"):
            ended[runs[ruling.fact]].append((ruling.at, 0))

    def join(old: Run, new: Run) -> None:
        if old is not new:
            old.members += new.members
            ended[old] = sorted(ended[old] + ended[new])[:1]
            runs.update((member.key, old) for member in new.members)

    for link in links:
        if link.verdict == CONFIRMS:
            # A value that comes back after it had ended is a new fact. Taking back a repeat leaves the rest.
            said, old = seen[link.new], runs[link.old]
            has_ended = any(end < said.order for end in ended[old])
            is_withdrawn_alone = (link.new in retracted) != (link.old in retracted)
            if said.message == seen[link.old].message or not (has_ended or is_withdrawn_alone):
                join(old, runs[link.new])
    last_words = {frozenset(ruling.named): ruling for ruling in heeded if ruling.other is not None}
    for ruling in last_words.values():
        if ruling.action == "merge":
            join(*(runs[key] for key in ruling.named))
    for run in set(runs.values()):
        run.members.sort(key=lambda member: (member.order, member.origin, member.key))
    return runs


def _connect(runs: dict[int, Run], links: list[Link], heeded: list[Ruling]) -> None:
    """For each pair of facts, the latest ruling counts; failing one, a sure link; failing that, an unsure one."""
    sure = [(link.old, link.new, "supersede") for link in links if link.verdict == REPLACES]
    unsure = [(link.old, link.new, "contradict") for link in links if link.verdict not in (REPLACES, CONFIRMS)]
    ruled = [(ruling.fact, ruling.other, ruling.action) for ruling in reversed(heeded) if ruling.other is not None]
    judged, may_loop = set[frozenset[Run]](), False
    for old_key, new_key, action in [*ruled, *reversed(sure), *unsure]:
        old, new = runs[old_key], runs[new_key]
        if old is new or (pair := frozenset((old, new))) in judged:
            continue
        judged.add(pair)
        if action == "contradict":
            old.doubted.append(new)
            new.doubted.append(old)
        elif action == "supersede":
            may_loop |= new.first.order <= old.first.order
            if not (may_loop and old in _reach(new)):
                old.later.append(new)
                new.earlier.append(old)


def _apply_rulings(run: Run) -> None:
    for ruling in run.rulings:
        if ruling.action in ("pin", "unpin"):
            run.pinned = ruling.action == "pin"
        elif ruling.action in ("retract", "forget") and not run.is_retracted:
            run.ending = ruling
    run.held_from = min(claim_of(member).held_from for member in run.members)


def _settle(viewer: Viewer, run: Run) -> None:
    successors = run.successors()
    expiry = expiry_of(next((member for member in reversed(run.members) if member.given), run.first))
    ends = [max(run.held_from, later.held_from) for later in successors] + ([expiry] if expiry else [])
    run.held_until = min(ends, default=None)
    if run.ending:
        run.status = "retracted" if run.is_retracted else "forgotten"
    elif not viewer.has_begun(run.held_from, run.first.at):
        run.status = "upcoming"
    elif any(viewer.has_begun(later.held_from, later.first.at) for later in successors):
        run.status = "superseded"
    elif expiry and expiry <= viewer.moment:
        run.status = "expired"


def _find_rivals(runs: list[Run]) -> None:
    kept_apart = {frozenset(ruling.named) for run in runs for ruling in run.rulings if ruling.action == "coexist"}
    for run in (run for run in runs if run.stands):
        for doubted in run.doubted:
            is_passed_on = doubted.status == "superseded" and doubted.first.order > run.first.order
            for rival in doubted.heads() if is_passed_on else [doubted]:
                if not rival.stands or rival in run.rivals or rival.claim.normal == run.claim.normal:
                    continue
                pairs = (frozenset((ours.key, theirs.key)) for ours in run.members for theirs in rival.members)
                if rival is doubted or not kept_apart or kept_apart.isdisjoint(pairs):
                    run.rivals.append(rival)
                    rival.rivals.append(run)
                    run.status = rival.status = "disputed"


def _reach(start: Run, *, through_retracted_only: bool = False) -> Iterator[Run]:
    found, waiting = {start}, [start]
    while waiting:
        for run in waiting.pop().later:
            if run not in found:
                found.add(run)
                yield run
                if run.is_retracted or not through_retracted_only:
                    waiting.append(run)
