"""The numbers that the topic model reads. Each rests on a turn and the `WINDOW` turns before it, and on no other."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.tokens import WORDS_CACHED
from memroute.topics.turn import CUES, WINDOW, Floats, Turn, cues_of, mentions_of

Integers = NDArray[np.intp]

CANDIDATES = 32
HISTORY_FEATURES = 7
_ALWAYS_CANDIDATES = 10  # the latest turns
_LONGEST_TERMS = 60
_LONGEST_NAME = 80
_PACE_TURNS = 20
_LOOSE_PAIR_RARITY = 0.7
_LOOSE_PAIR_SHARE = 0.1  # a shared pair is evidence, but an unshared one adds next to no content
_SURE = 0.5
_NEVER = 30 * 86_400.0  # seconds; any longer pause counts as this long
_BACK = np.arange(WINDOW)
_DAMPED = np.log1p(np.arange(WINDOW + 1, dtype=np.float32)) / 2


class Placements(NamedTuple):
    """How the candidates of one turn were placed."""

    heads: Integers  # for each of their topics, its latest candidate
    members: Floats  # topic by candidate: 1 where it belongs
    topic: Integers  # for each candidate, its topic's place in `heads`
    features: Floats


class Features:
    """The model's inputs that do not depend on earlier placements.

    Row r describes `turns[first + r]` and the earlier turns that it may follow (its candidates), latest first.
    """

    def __init__(self, turns: Sequence[Turn], first: int) -> None:
        authors: dict[str, int] = {}
        people: dict[tuple[str, str], int] = {}  # an author may change names, and a later name must not count
        self.authors = np.array([authors.setdefault(turn.author, len(authors)) for turn in turns])
        person = np.array([people.setdefault((turn.author, turn.name), len(people)) for turn in turns])
        names = [name[:_LONGEST_NAME] for _, name in people]
        mentions = mentions_of(turns, names)
        mentions[np.arange(len(turns)), person] = 0
        sure = (mentions > _SURE).astype(np.float32)

        new = np.arange(first, len(turns))
        rows = np.arange(len(new))[:, None]
        window = new[:, None] - 1 - _BACK
        real = window >= 0
        window = np.maximum(window, 0)
        who, me = person[window], person[new, None]

        def per_person(flags: NDArray[np.bool_]) -> NDArray[Any]:
            counts = np.bincount((rows * len(people) + who)[flags], minlength=len(new) * len(people))
            return counts.reshape(len(new), -1)

        spoken = per_person(real)
        present = (spoken > 0).astype(np.float32)
        mine = (self.authors[window] == self.authors[new, None]) & real
        i_name = mentions[new[:, None], who] * real
        names_me = mentions[window, me] * real
        names_any = ((present @ sure.T)[rows, window] > 0) & real
        names_same = (((sure[new] * present) @ sure.T)[rows, window] > 0) & real
        my_turns = np.zeros((len(new), len(turns) + 1), np.float32)
        my_turns[rows, np.where(mine, window, -1)] = 1
        i_named = (my_turns[:, :-1] @ sure)[rows, who] * real
        named_me = per_person(names_me > _SURE)[rows, who] * real
        my_naming, naming_me = mine & names_any, names_me > _SURE
        i_last_named = sure[window[rows, my_naming.argmax(1)[:, None]], who] * my_naming.any(1)[:, None]
        last_named_me = (who == who[rows, naming_me.argmax(1)[:, None]]) & naming_me.any(1)[:, None]
        mine_since = mine.cumsum(1)
        before, after = _neighbours_by_author(self.authors)
        their_last = (after[window] >= new[:, None]) & real
        their_first = before[window] < np.maximum(new - WINDOW, 0)[:, None]
        (shared, rarest, of_mine, of_theirs), novelty = _overlaps(turns, first, names, sure[new] * present)

        times = np.array([turn.at for turn in turns])
        age = np.where(real, np.clip((times[new, None] - times[window]) / 1e6, 0, _NEVER), _NEVER)
        log_age = np.log1p(age / 30)
        steps = np.log1p(np.abs(np.diff(age[:, : _PACE_TURNS + 1])) / 30) * real[:, 1 : _PACE_TURNS + 1]
        pace = (steps.sum(1) + 1) / (real[:, 1 : _PACE_TURNS + 1].sum(1) + 1)

        # Scoring the whole window would cost three times as much, nearly all of it on hopeless turns.
        promise = (
            100.0 * (_BACK < _ALWAYS_CANDIDATES)
            - np.log1p(_BACK)
            + mine * (1 + 3 / np.maximum(mine_since, 1))
            + i_name * (1.5 + 3 / np.maximum((i_name > _SURE).cumsum(1), 1))
            + 2 * names_me
            + 0.5 * their_last
            + 0.7 * (i_named + named_me > 0)
            + 1.5 * np.minimum(shared, 2)
            - 1000.0 * ~real
        )
        back = np.sort(np.argsort(-promise, axis=1, kind="stable")[:, :CANDIDATES], axis=1)
        self.candidates: Integers = window[rows, back]
        self.real: NDArray[np.bool_] = real[rows, back]

        needed = np.union1d(self.candidates, new)
        cues = np.zeros((len(turns), CUES), np.float32)
        cues[needed] = cues_of([turns[position] for position in needed.tolist()])
        follows_mine = np.zeros_like(mine)
        follows_mine[:, :-1] = mine[:, 1:]
        pair = np.array(
            [
                *(mine, mine & (mine_since == 1), mine & (mine_since == 2), mine_since == 0, follows_mine),
                *(i_name, names_me, names_any, names_same, i_last_named, last_named_me),
                *(np.log1p(i_named), np.log1p(named_me), their_last, their_first, np.log1p(spoken[rows, who]) / 2),
                *(np.log1p(shared), rarest, of_mine, of_theirs),
                *(log_age / 3, np.exp(-age / 60), np.exp(-age / 600), np.exp(-age / 7200)),
                *((log_age - pace[:, None]) / 3, (log_age - log_age[:, :1]) / 3),
            ],
            np.float32,
        ).transpose(1, 2, 0)[rows, back]
        distance = np.stack([np.log1p(back) / 3, 1 / (1 + back)], axis=2)
        self.pairs: Floats = np.concatenate([pair, distance, cues[self.candidates]], axis=2, dtype=np.float32)

        my_last = np.where(mine.any(1), mine.argmax(1), WINDOW - 1)
        seen = real.sum(1)
        situation = [
            *(i_name.max(1), names_me.max(1), (names_me * (mine_since == 0)).max(1), my_naming.any(1)),
            *(mine.any(1), np.log1p(mine.sum(1)) / 2, np.log1p(my_last) / 3, log_age[rows[:, 0], my_last] / 5),
            *(np.log1p(their_last.sum(1)) / 3, names_any.sum(1) / (seen + 1), np.log1p(seen) / 4),
            *(their_last[:, :_ALWAYS_CANDIDATES].mean(1), pace / 2, log_age[:, 0] / 3, np.log1p(shared.max(1))),
            *np.log1p(novelty),
        ]
        self.own: Floats = np.concatenate([np.array(situation).T, cues[new]], axis=1, dtype=np.float32)


def history_of(
    position: int, candidates: Integers, authors: Integers, topics: Integers, parents: Integers
) -> Placements:
    """`topics` are numbered by the position of one of their earlier turns.

    `parents` holds the position that each turn follows: -1 for none, less for a turn that is not loaded.
    """
    start = max(0, position - WINDOW)
    topic, parent = topics[candidates], parents[candidates]
    together = topic[:, None] == topic
    latest = together.argmax(1)
    is_head = latest == _BACK[: len(latest)]
    heads = is_head.nonzero()[0]
    seen, followed, mine = topics[start:position], parents[start:position], authors[:position] == authors[position]
    my_parent = next((each for each in followed[mine[start:]][::-1].tolist() if each >= start), None)

    features = np.empty((HISTORY_FEATURES, len(candidates)), np.float32)
    features[0] = parent == -1
    features[1] = is_head
    features[2] = _DAMPED[np.bincount(seen)[topic]]
    features[3] = _DAMPED[np.bincount(seen[mine[start:]], minlength=position)[topic]]
    features[4] = np.bincount(followed + 2, minlength=position + 2)[2:][candidates] > 0
    features[5] = (parent >= start) & mine.take(parent, mode="clip")
    features[6] = my_parent is not None and authors[candidates] == authors[my_parent]
    return Placements(heads, together[heads].astype(np.float32), heads.searchsorted(latest), features.T)


def _neighbours_by_author(authors: Integers) -> tuple[Integers, Integers]:
    """The positions of each turn's author's previous and next turn."""
    order = np.argsort(authors, kind="stable")
    same = authors[order[1:]] == authors[order[:-1]]
    earlier, later = order[:-1][same], order[1:][same]
    before, after = np.full(len(authors), -1), np.full(len(authors), len(authors))
    before[later], after[earlier] = earlier, later
    return before, after


def _overlaps(turns: Sequence[Turn], first: int, names: Sequence[str], named: Floats) -> tuple[Floats, Floats]:
    """For each new turn and each turn of its window: the weight of the terms they share, the
    weight of the rarest, and the shared part of either turn's terms. Then, for each new turn,
    the weight of all its terms and of those that are new to the window."""
    terms = [set(turn.terms[:_LONGEST_TERMS]) for turn in turns]
    owns = terms[first:]
    for row, person in zip(*named.nonzero(), strict=True):
        # Whom a turn names is a feature of its own, and says nothing of the subject.
        owns[row] = owns[row].difference(_terms_of_name(names[person]))
    wanted, users = set[str]().union(*owns), defaultdict[str, list[int]](list)
    for position, its in enumerate(terms):
        for term in its & wanted:
            users[term].append(position)

    rows, positions, weights, novelty = list[int](), list[int](), list[float](), []
    for row, own in enumerate(owns):
        content = new_content = 0.0
        for term in sorted(own):
            rarity, its_content = _worth(term)
            used = users[term]
            used = used[bisect_left(used, first + row - WINDOW) : bisect_left(used, first + row)]
            content += its_content
            new_content += 0 if used else its_content
            rows += [row] * len(used)
            positions += used
            # A word that the channel keeps using tells its topics apart less well, however rare elsewhere.
            weights += [rarity * 6 / (5 + len(used))] * len(used)
        novelty.append((content, new_content))

    row_of, theirs = np.array(rows, np.intp), np.array(positions, np.intp)
    cells = row_of, first + row_of - 1 - theirs
    overlaps = np.zeros((4, len(owns), WINDOW))
    np.add.at(overlaps[0], cells, weights)
    np.maximum.at(overlaps[1], cells, weights)
    np.add.at(overlaps[2], cells, 1 / np.array(list(map(len, owns)))[row_of])
    np.add.at(overlaps[3], cells, 1 / np.array(list(map(len, terms)))[theirs])
    return overlaps.astype(np.float32), np.array(novelty, np.float32).T


@lru_cache(maxsize=10_000)
def _terms_of_name(name: str) -> list[str]:
    return analyse(name).terms


@lru_cache(maxsize=WORDS_CACHED)
def _worth(term: str) -> tuple[float, float]:
    """What the term counts for when two turns share it, and as content of one."""
    # Most pairs of Chinese characters are missing from the word list because they are no words, not rare ones.
    if len(term) == 2 and not term.isascii() and not lexicon.is_known_word(term):
        return _LOOSE_PAIR_RARITY**2, _LOOSE_PAIR_RARITY**2 * _LOOSE_PAIR_SHARE
    return lexicon.rarity(term) ** 2, lexicon.rarity(term) ** 2
