"""Follows links out from some statements, through those that the viewer may see, as far as a fold needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from memroute.facts.claims import Verdict
from memroute.facts.statements import claim_of
from memroute.facts.viewer import Viewer
from memroute.store import rulings, statements
from memroute.store.rulings import Ruling
from memroute.store.statements import Link, Statement

CONFIRMS, REPLACES = Verdict.CONFIRMS.value, Verdict.REPLACES.value

_MOST_IN_FULL = 500  # past this many statements, only what is current is looked for
_BRIEF_STEPS = 12  # each may pass over twenty changes
_BRIEF_RIVALS = 2


class _Want(IntEnum):
    """How much must be known of a statement."""

    OUTCOME = 1  # only what became of it
    EVERYTHING = 2  # also what came before it, and what is in doubt beside it


class Gathered(NamedTuple):
    seen: dict[int, Statement]
    links: list[Link]  # in the order in which they were said, like the rulings
    rulings: list[Ruling]
    unfollowed: set[int]  # statements whose links were not read


def gather(viewer: Viewer, seeds: Iterable[Statement], *, brief: bool) -> Gathered:
    """`brief` finds what became of the seeds by the shortest way, passing over the values in between."""
    seen = {statement.key: statement for statement in viewer.among(seeds)}
    layer = dict.fromkeys(seen, _Want.EVERYTHING)
    wanted, links, heeded, steps = dict(layer), set[Link](), set[Ruling](), 0
    while layer and not (brief and steps == _BRIEF_STEPS):
        is_brief = (brief and viewer.as_of is None) or len(seen) > _MOST_IN_FULL
        ties, reached = _ties(viewer, [key for key in layer if seen[key].linked], seen), list[tuple[Statement, _Want]]()
        for key, its_ties in ties.items():
            links.update(link for link, _ in its_ties)
            reached += _next(seen[key], its_ties, layer[key], is_brief=is_brief)
        ruled = set(filter(viewer.heeds, rulings.on(viewer.connection, [key for key in layer if seen[key].ruled])))
        named = statements.by_key(viewer.connection, {key for ruling in ruled - heeded for key in ruling.named})
        reached += [(statement, _Want.EVERYTHING) for statement in viewer.among(named)]
        heeded |= ruled
        layer, steps = {}, steps + 1
        for statement, want in reached:
            if want > wanted.get(statement.key, 0):
                seen[statement.key] = statement
                layer[statement.key] = wanted[statement.key] = want
    whole = [link for link in links if link.old in seen and link.new in seen]
    whole.sort(key=lambda link: (seen[link.new].order, seen[link.old].order, link))
    in_order = sorted(heeded, key=lambda ruling: (ruling.at, ruling.key))
    return Gathered(seen, whole, [each for each in in_order if all(key in seen for key in each.named)], set(layer))


def _ties(viewer: Viewer, keys: list[int], seen: dict[int, Statement]) -> dict[int, list[tuple[Link, Statement]]]:
    ties = defaultdict(list)
    for link, other in statements.neighbours(viewer.connection, keys):
        key = link.new if other.key == link.old else link.old
        if viewer.sees(other) and _still_holds(viewer, seen[key], other):
            ties[key].append((link, other))
    return ties


def _still_holds(viewer: Viewer, one: Statement, other: Statement) -> bool:
    """Two identities that were one person when they each said "I" may have been unlinked since."""
    if one.author == other.author or not (claim_of(one).about_speaker and claim_of(other).about_speaker):
        return True
    return one.subject in viewer.person(other.subject)


def _next(
    statement: Statement, ties: list[tuple[Link, Statement]], want: _Want, *, is_brief: bool
) -> Iterator[tuple[Statement, _Want]]:
    later, earlier = defaultdict[str, list[Statement]](list), defaultdict[str, list[Statement]](list)
    for link, other in sorted(ties, key=lambda tie: tie[1].order):
        (later if link.old == statement.key else earlier)[link.verdict].append(other)
    unsure = [*earlier[Verdict.MAY_REPLACE.value], *later[Verdict.MAY_REPLACE.value]]
    if not is_brief or statement.ruled or any(other.ruled for _, other in ties):
        yield from ((other, want) for other in (*later[REPLACES], *later[CONFIRMS]))
        if want is _Want.EVERYTHING:
            yield from (
                (other, _Want.OUTCOME if is_brief else want) for other in (*earlier[REPLACES], *earlier[CONFIRMS])
            )
            yield from ((other, _Want.OUTCOME) for other in unsure)
    elif later[REPLACES]:
        # The first successor says when it stopped holding, and the last is nearest to what holds now.
        ends = [later[REPLACES][-1], *later[REPLACES][: want is _Want.EVERYTHING]]
        yield from ((other, _Want.OUTCOME) for other in ends)
    else:
        beside = [*earlier[CONFIRMS][-1:], *unsure[-_BRIEF_RIVALS:]] if want is _Want.EVERYTHING else []
        yield from ((other, _Want.OUTCOME) for other in (*later[CONFIRMS][-1:], *beside))
