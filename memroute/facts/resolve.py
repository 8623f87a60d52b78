"""Works out what is current, at read time, from the statements and rulings that one viewer may see.

Statements are compared here and not when they are stored. What the viewer may not see therefore takes no part at all:
it can neither leak nor change what they are shown.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from memroute.audience.visibility import is_ruling_visible
from memroute.clock import END, HOUR
from memroute.facts.claims import Claim, Verdict, compare
from memroute.facts.statements import claim_of, expiry_of, slot_key, trust_of
from memroute.facts.viewer import Viewer
from memroute.models import FactStatus
from memroute.store import rulings, statements
from memroute.store.rulings import RulingRow
from memroute.store.statements import Replacement, Statement, StatementOrigin

_MOST_IN_A_SLOT = 300  # of the latest that the viewer sees; an older value meets the first of these
_MOST_AT_ONCE = 2000
RESTATED_AFTER = HOUR  # sooner, two values are more likely a list, or of two things
_MOST_DOUBTED = 3  # earlier values that one statement disputes


class _Comparison(NamedTuple):
    old: int
    new: int
    verdict: Verdict


@dataclass(eq=False)
class ResolvedFact:
    """One fact: a statement, and those that repeated it while it stood."""

    members: list[Statement]  # oldest first
    rulings: list[RulingRow] = field(default_factory=list)  # likewise
    undone: list[RulingRow] = field(default_factory=list)  # rulings that were taken back, and the undos that did it
    later: list["ResolvedFact"] = field(default_factory=list)  # what surely replaces it, now or from some day on
    earlier: list["ResolvedFact"] = field(default_factory=list)
    doubted: list["ResolvedFact"] = field(default_factory=list)  # what may replace it, or may be replaced by it
    rivals: list["ResolvedFact"] = field(default_factory=list)  # of those, or of their successors, the ones that stand
    ending: RulingRow | None = None  # that retracted or forgot it
    pinned: bool = False
    held_from: int = 0
    held_until: int | None = None
    status: FactStatus = "current"

    @property
    def first(self) -> Statement:
        """The earliest statement, which gives the fact its id."""
        return self.members[0]

    @property
    def best(self) -> Statement:
        """The member that words the fact most fully."""
        return max(self.members, key=lambda member: member.origin == StatementOrigin.GIVEN)

    @property
    def claim(self) -> Claim:
        """Its subject, attribute and value."""
        return claim_of(self.best)

    @property
    def stands(self) -> bool:
        """A statement that only ends a fact, such as "I left Initech", is no fact to list."""
        return self.status in ("current", "disputed") and not self.claim.ends

    @property
    def is_retracted(self) -> bool:
        """Whether somebody said that it was never true."""
        return self.ending is not None and self.ending.action == "retract"

    def successors(self) -> list["ResolvedFact"]:
        """What took its place. A retracted value never did, though what replaced that one has."""
        return [fact for fact in _reach(self, through_retracted_only=True) if not fact.is_retracted]

    def heads(self) -> list["ResolvedFact"]:
        """The latest values that descend from it, oldest first."""
        ends = [fact for fact in _reach(self) if fact.status not in ("superseded", "retracted")]
        return sorted(ends, key=lambda fact: _effective(fact.first))

    def chain(self) -> list["ResolvedFact"]:
        """The values before and after this one, itself and those in doubt beside them included, oldest first."""
        found, waiting = {self}, [self]
        while waiting:
            fact = waiting.pop()
            waiting += (new := {*fact.later, *fact.earlier} - found)
            found |= new
        found.update([other for fact in found for other in (*fact.doubted, *fact.rivals)])
        return sorted(found, key=lambda fact: _effective(fact.first))


def resolve(viewer: Viewer, seeds: Iterable[Statement]) -> dict[int, ResolvedFact]:
    """The fact of each seed that the viewer may see, and of every statement tied to one, by the statements' keys."""
    seen, judged, made = _load(viewer, seeds)
    taken_back = {(ruling.fact, ruling.undoes) for ruling in made if ruling.action == "undo"}
    heeded = [ruling for ruling in made if ruling.action != "undo" and (ruling.fact, ruling.at) not in taken_back]
    links = [_Comparison(old, new, _weakened(Verdict.REPLACES, seen[old], seen[new])) for old, new in judged]
    links += (link for slot in _slots(viewer, seen, judged) for link in _compare_in_order(slot, heeded))
    links.sort(key=lambda link: (_effective(seen[link.new]), _effective(seen[link.old]), link.old, link.new))
    facts = _group(seen, links, heeded)
    distinct = list(dict.fromkeys(facts.values()))
    for ruling in heeded:
        facts[ruling.fact].rulings.append(ruling)
    for ruling in set(made).difference(heeded):
        facts[ruling.fact].undone.append(ruling)
    _connect(facts, links, heeded)
    for fact in distinct:
        _apply_rulings(fact)
    for fact in distinct:
        _set_status(viewer, fact)
    _find_rivals(distinct)
    return facts


def resolve_each(viewer: Viewer, seeds: Sequence[Statement]) -> list[ResolvedFact]:
    """Each seed's fact, once, in the seeds' order."""
    facts = resolve(viewer, seeds)
    return list(dict.fromkeys(facts[seed.key] for seed in seeds if seed.key in facts))


def _load(
    viewer: Viewer, seeds: Iterable[Statement]
) -> tuple[dict[int, Statement], list[Replacement], list[RulingRow]]:
    """The seeds, and all that a slot, an LLM's judgement or a ruling ties to them."""
    connection, seen = viewer.connection, dict[int, Statement]()
    slots, judged, heeded = set[int](), set[Replacement](), set[RulingRow]()
    found = list(seeds)
    while layer := {each.key: each for each in viewer.among(found) if each.key not in seen}:
        wanted = {key for each in layer.values() for key in _slot_keys(viewer, each)} - slots
        layer |= {each.key: each for each in _in_slots(viewer, wanted) if each.key not in seen}
        seen |= layer
        slots |= wanted
        judged.update(statements.links_of(connection, layer))
        made = rulings.on(connection, [key for key in layer if layer[key].ruled])
        heeded.update(ruling for ruling in made if is_ruling_visible(viewer.scope, ruling))
        named = {key for link in judged for key in link}.union(*(ruling.named for ruling in heeded))
        found = statements.by_key(connection, named - seen.keys())
    whole = [link for link in judged if link.old in seen and link.new in seen]
    in_order = sorted(heeded, key=lambda ruling: (ruling.at, ruling.key))
    return (
        dict(sorted(seen.items(), key=lambda item: (_effective(item[1]), item[0]))),
        sorted(whole, key=lambda link: (seen[link.new].order, link)),
        [ruling for ruling in in_order if all(key in seen for key in ruling.named)],
    )


def _slot_keys(viewer: Viewer, statement: Statement) -> frozenset[int]:
    claim = claim_of(statement)
    if not (statement.slot and claim.about_speaker):
        return frozenset({statement.slot} - {0})
    return frozenset(slot_key(claim, identity) for identity in {statement.subject, *viewer.person(statement.subject)})


def _in_slots(viewer: Viewer, slots: Collection[int]) -> Iterator[Statement]:
    connection, channels = viewer.connection, viewer.channels
    found = statements.in_slots(connection, slots, _MOST_AT_ONCE)
    by_slot = defaultdict(list)
    for statement in found:
        by_slot[statement.slot].append(statement)
    for slot in slots:
        if len(found) < _MOST_AT_ONCE and len(by_slot[slot]) <= _MOST_IN_A_SLOT:
            yield from viewer.among(by_slot[slot])
            continue
        for until in {END, viewer.as_of or END}:
            yield from islice(viewer.among(statements.in_slot(connection, slot, until, channels)), _MOST_IN_A_SLOT)


def _slots(viewer: Viewer, seen: dict[int, Statement], judged: Sequence[Replacement]) -> Iterator[list[Statement]]:
    """The statements that are to be compared with each other, in the order in which they took effect."""
    own = {key: {each.slot} - {0} for key, each in seen.items()}
    for old, new in judged:  # whatever changes the old value later changes this one too
        own[new] |= own[old]
    members = defaultdict[int, list[Statement]](list)
    for key, its_slots in own.items():
        for slot in its_slots:
            members[slot].append(seen[key])
    for slots in {_slot_keys(viewer, statement) for statement in seen.values()}:
        together = sorted({each for slot in slots for each in members[slot]}, key=lambda s: (_effective(s), s.key))
        channels = {each.channel for each in together if not claim_of(each).about_speaker}
        groups = viewer.groups.of(viewer.connection, channels) if viewer.groups and len(channels) > 1 else {}
        by_group = defaultdict(list)
        for statement in together:
            by_group[groups.get(statement.channel)].append(statement)
        yield from by_group.values()


def _effective(statement: Statement) -> tuple[int, int, int]:
    """Its place in time. A change that is announced ahead comes after all that is said until it begins."""
    return max(statement.at, claim_of(statement).held_from), statement.at, statement.message


def _compare_in_order(slot: Sequence[Statement], heeded: Sequence[RulingRow]) -> Iterator[_Comparison]:
    """Each statement meets those that nothing has replaced yet, and those that a ruling may have brought back."""
    ruled = {key for ruling in heeded if ruling.action not in ("pin", "unpin") for key in ruling.named}
    retracted = {ruling.fact for ruling in heeded if ruling.action == "retract"}
    standing: dict[int, Statement] = {}
    for new in slot:
        doubted, is_repeat = 0, False
        for old in reversed(list(standing.values())):
            if old.message == new.message:
                continue
            verdict = _weakened(_compare(old, new), old, new)
            doubted += verdict is Verdict.MAY_REPLACE
            if verdict is Verdict.UNRELATED or (verdict is Verdict.MAY_REPLACE and doubted > _MOST_DOUBTED):
                continue
            yield _Comparison(old.key, new.key, verdict)
            if verdict is Verdict.MAY_REPLACE or old.key in ruled or new.key in retracted:
                continue
            if verdict is Verdict.REPLACES or _strength(new) > _strength(old):
                del standing[old.key]
            else:
                is_repeat = new.key not in ruled
        if not is_repeat:
            standing[new.key] = new


def _compare(old: Statement, new: Statement) -> Verdict:
    """People do not dispute themselves: whoever later gives another value has changed it."""
    claim = claim_of(new)
    is_own_update = old.author == new.author and new.at - old.at >= RESTATED_AFTER and claim.holds_one
    return compare(claim_of(old), replace(claim, changes=True) if is_own_update else claim)


def _strength(statement: Statement) -> tuple[bool, bool]:
    return statement.origin != StatementOrigin.NOTED, statement.origin == StatementOrigin.GIVEN


def _weakened(verdict: Verdict, old: Statement, new: Statement) -> Verdict:
    """A model's note does not overrule a person, nor an inference a correction."""
    if new.origin == StatementOrigin.NOTED:
        is_too_weak = old.origin != StatementOrigin.NOTED
    else:
        is_too_weak = (trust_of(old), trust_of(new)) == ("correction", "inference")
    return Verdict.MAY_REPLACE if verdict is Verdict.REPLACES and is_too_weak else verdict


def _group(seen: dict[int, Statement], links: list[_Comparison], heeded: list[RulingRow]) -> dict[int, ResolvedFact]:
    facts = {key: ResolvedFact([statement]) for key, statement in seen.items()}
    retracted = {ruling.fact for ruling in heeded if ruling.action == "retract"}
    ended: dict[ResolvedFact, list[tuple[int, ...]]] = defaultdict(list)
    for link in links:
        if link.verdict is Verdict.REPLACES and link.new not in retracted:
            ended[facts[link.old]].append(_effective(seen[link.new]))
    for ruling in heeded:
        if ruling.action in ("retract", "forget", "supersede"):
            ended[facts[ruling.fact]].append((ruling.at, 0))

    def join(old: ResolvedFact, new: ResolvedFact) -> None:
        if old is not new:
            old.members += new.members
            ended[old] = sorted(ended[old] + ended[new])[:1]
            facts.update((member.key, old) for member in new.members)

    for link in links:
        if link.verdict is Verdict.CONFIRMS:
            # A value that comes back after it had ended is a new fact. Taking back a repeat leaves the rest.
            said, old = seen[link.new], facts[link.old]
            has_ended = any(end < _effective(said) for end in ended[old])
            is_withdrawn_alone = (link.new in retracted) != (link.old in retracted)
            if not (has_ended or is_withdrawn_alone):
                join(old, facts[link.new])
    last_words = {frozenset(ruling.named): ruling for ruling in heeded if ruling.other is not None}
    for ruling in last_words.values():
        if ruling.action == "merge":
            join(*(facts[key] for key in ruling.named))
    for fact in set(facts.values()):
        fact.members.sort(key=lambda member: (member.order, member.origin, member.key))
    return facts


def _connect(facts: dict[int, ResolvedFact], links: list[_Comparison], heeded: list[RulingRow]) -> None:
    """For each pair of facts, the latest ruling counts; failing one, a sure link; failing that, an unsure one."""
    sure = [(link.old, link.new, "supersede") for link in links if link.verdict is Verdict.REPLACES]
    unsure = [(link.old, link.new, "contradict") for link in links if link.verdict is Verdict.MAY_REPLACE]
    ruled = [(ruling.fact, ruling.other, ruling.action) for ruling in reversed(heeded) if ruling.other is not None]
    judged, may_loop = set[frozenset[ResolvedFact]](), False
    for old_key, new_key, action in [*ruled, *reversed(sure), *unsure]:
        old, new = facts[old_key], facts[new_key]
        if old is new or (pair := frozenset((old, new))) in judged:
            continue
        judged.add(pair)
        if action == "contradict":
            old.doubted.append(new)
            new.doubted.append(old)
        elif action == "supersede":
            may_loop |= _effective(new.first) <= _effective(old.first)
            if not (may_loop and old in _reach(new)):
                old.later.append(new)
                new.earlier.append(old)


def _apply_rulings(fact: ResolvedFact) -> None:
    for ruling in fact.rulings:
        if ruling.action in ("pin", "unpin"):
            fact.pinned = ruling.action == "pin"
        elif ruling.action in ("retract", "forget") and not fact.is_retracted:
            fact.ending = ruling
    fact.held_from = min(claim_of(member).held_from for member in fact.members)


def _set_status(viewer: Viewer, fact: ResolvedFact) -> None:
    successors = fact.successors()
    expiry = expiry_of(next((member for member in reversed(fact.members) if member.given), fact.first))
    ends = [max(fact.held_from, later.held_from) for later in successors] + ([expiry] if expiry else [])
    fact.held_until = min(ends, default=None)
    if fact.ending:
        fact.status = "retracted" if fact.is_retracted else "forgotten"
    elif not viewer.has_begun(fact.held_from, fact.first.at):
        fact.status = "upcoming"
    elif any(viewer.has_begun(later.held_from, later.first.at) for later in successors):
        fact.status = "superseded"
    elif expiry and expiry <= viewer.moment:
        fact.status = "expired"


def _find_rivals(facts: list[ResolvedFact]) -> None:
    kept_apart = {frozenset(ruling.named) for fact in facts for ruling in fact.rulings if ruling.action == "coexist"}
    for fact in (fact for fact in facts if fact.stands):
        for doubted in fact.doubted:
            is_passed_on = doubted.status == "superseded" and doubted.first.order > fact.first.order
            for rival in doubted.heads() if is_passed_on else [doubted]:
                if not rival.stands or rival in fact.rivals or rival.claim.normal == fact.claim.normal:
                    continue
                pairs = (frozenset((ours.key, theirs.key)) for ours in fact.members for theirs in rival.members)
                if rival is doubted or not kept_apart or kept_apart.isdisjoint(pairs):
                    fact.rivals.append(rival)
                    rival.rivals.append(fact)
                    fact.status = rival.status = "disputed"


def _reach(start: ResolvedFact, *, through_retracted_only: bool = False) -> Iterator[ResolvedFact]:
    found, waiting = {start}, [start]
    while waiting:
        for fact in waiting.pop().later:
            if fact not in found:
                found.add(fact)
                yield fact
                if fact.is_retracted or not through_retracted_only:
                    waiting.append(fact)
