"""Fit the three models of `memroute.facts.claims` and write their weights: `python training/claims.py IRC LONGMEMEVAL`.

The changes come from `claim_cases.jsonl`, which is model-written and model-labelled. The chatter in which nothing
changes is `claim_talk.txt`, the `train` folder of the Ubuntu IRC disentanglement data (Kummerfeld et al. 2019,
CC BY 4.0), and the user's turns of LongMemEval-S (Wu et al. 2025, MIT), as gzipped JSON.
Needs scikit-learn and LightGBM.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import lightgbm
import numpy as np
from claim_histories import Case, Said, irc_history, longmemeval_histories, read_cases, team_histories
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from memroute.clock import DAY
from memroute.facts.claims import Claim, read_claims
from memroute.facts.claims.clauses import read_clauses
from memroute.facts.claims.gist import passage_features
from memroute.facts.claims.judging import are_comparable, is_one_value, is_worth_scoring, stand_together
from memroute.facts.claims.message import Message
from memroute.facts.claims.pairing import pair_features
from memroute.facts.claims.spotting import word_features
from memroute.facts.claims.weights import gist_weights, pair_trees, value_weights
from memroute.text.analysis import analyse
from memroute.text.tokens import normalise, tokenize

RIVALS_A_KEY, MOST_RIVALS = 20, 30
CHATTER_FOR_VALUES, CHATTER_FOR_GISTS = 8, 2  # one message in this many
VALUE_CHATTER_WEIGHT, GIST_CHATTER_WEIGHT, CHATTER_WEIGHT, OTHER_CASE_WEIGHT = 0.3, 0.1, 0.05, 0.02
TEAM_WEIGHT = 0.06
TALK, STATES, ANNOUNCES = range(3)
FOLDER = Path(str(files("memroute.facts.claims")))
FOLDS, TREES = 5, 300
BOOSTING = {
    "objective": "binary",
    "num_leaves": 8,
    "max_depth": 6,
    "learning_rate": 0.06,
    "feature_fraction": 0.2,
    "extra_trees": True,
    "min_sum_hessian_in_leaf": 1,
    "lambda_l2": 3,
    "num_threads": 1,
    "verbose": -1,
}


class Example(NamedTuple):
    features: dict[str, float]
    label: int
    weight: float = 1.0


class Pair(NamedTuple):
    first: int  # positions of the messages
    second: int
    old: Claim
    new: Claim
    same_author: bool
    same_topic: bool

    def features(self) -> dict[str, float]:
        found = pair_features(self.old, self.new, same_author=self.same_author, same_topic=self.same_topic)
        return {name: float(value) for name, value in found.items() if value}

    def is_scored(self) -> bool:
        old, new, same_author = self.old, self.new, self.same_author
        settled = (old.slot and new.slot) or is_one_value(old, new, same_author=same_author) or stand_together(old, new)
        tests = (are_comparable, is_worth_scoring)
        return not settled and all(test(old, new, same_author=same_author) for test in tests)


def value_examples(text: str, values: Sequence[str], weight: float) -> Iterator[Example]:
    message = Message(text)
    for place, (clause, found) in enumerate(zip(message.clauses, message.values, strict=True)):
        lower = clause.text.lower()
        spans = [(lower.find(value), lower.find(value) + len(value)) for value in values if value in lower]
        for start, end, features in (
            word_features(clause.text, found, message.setting(place)) if clause.asserted else ()
        ):
            label = any(low < end and start < high for low, high in spans)
            yield Example(dict.fromkeys(features, 1.0), label, weight)


def gist_examples(text: str, label: int, weight: float) -> list[Example]:
    return [Example(dict.fromkeys(found, share), label, weight) for found, share in passage_features(tokenize(text))]


def _may_change_another_subject(text: str) -> bool:
    """No label fits such a message: it is news, but not of its case's subject."""
    clauses = read_clauses(text)
    is_plain = all(clause.asserted and not (clause.past or clause.hedged) for clause in clauses)
    return is_plain and len(clauses) == 1 and clauses[0].changes


def labelled_texts(case: Case) -> Iterator[tuple[str, int]]:
    """The first message with a value states it. A later one announces a change, if the case has one."""
    label = STATES
    for said in case.history:
        has_value = case.has_value(normalise(said.text).lower())
        if case.stale or label == STATES or not _may_change_another_subject(said.text):
            yield said.text, label if has_value else TALK
        if has_value:
            label = ANNOUNCES if case.stale else TALK


def pairs_in(history: Sequence[Said]) -> Iterator[Pair]:
    """Each claim with the rivals that the store would offer it."""
    shelves: dict[str, list[int]] = defaultdict(list)
    held: list[tuple[int, Claim]] = []
    for place, said in enumerate(history):
        near = range(max(0, place - 3), place)
        topic = [n for n in near if history[n].room == said.room and said.at - history[n].at < 2 * DAY]
        claims = read_claims(said.text, analyse(said.text), said.at, ZoneInfo("UTC"), [history[n].text for n in topic])
        for claim in claims:
            shared = Counter(number for key in claim.keys for number in shelves[key][: -RIVALS_A_KEY - 1 : -1])
            for first, old in (held[number] for number, _ in shared.most_common(MOST_RIVALS)):
                yield Pair(first, place, old, claim, history[first].author == said.author, first in topic)
        for claim in claims:
            for key in claim.keys:
                shelves[key].append(len(held))
            held.append((place, claim))


def _given(claim: Claim, values: Iterable[str]) -> set[str]:
    said = normalise(claim.value).lower()
    return {value for value in values if said and (said in value or value in said)}


def pair_examples(case: Case) -> Iterator[Example]:
    texts = [normalise(said.text).lower() for said in case.history]
    for pair in filter(Pair.is_scored, pairs_in(case.history)):
        stale, later = _given(pair.old, case.stale), _given(pair.new, case.stale + case.current)
        if stale and later - stale:
            yield Example(pair.features(), True)
        elif not (case.stale and all(case.has_value(texts[place]) for place in (pair.first, pair.second))):
            yield Example(pair.features(), False, 2.0 if _given(pair.old, case.current) else 1.0)
        elif stale or later:
            # The right messages but a wrong phrase: a smaller fault, and the labels are less sure.
            yield Example(pair.features(), False, 0.1)


def _table(examples: Sequence[Example], least_count: int) -> tuple[list[str], Any, np.ndarray, np.ndarray]:
    counts = Counter(name for example in examples for name in example.features)
    vectorizer = DictVectorizer().fit([{name: 1 for name, count in counts.items() if count >= least_count}])
    features, labels, weights = zip(*examples, strict=True)
    return vectorizer.feature_names_, vectorizer.transform(features), np.array(labels), np.array(weights)


def fit_pairs(examples: Sequence[Example]) -> None:
    names, rows, labels, weights = _table(examples, least_count=20)
    booster = lightgbm.train(BOOSTING, lightgbm.Dataset(rows, labels, weight=weights), TREES)
    nodes: list[tuple[int, float, int, int, float]] = []

    def add(node: dict[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((0, 0, len(nodes), len(nodes), node["leaf_value"]))
        else:
            nodes.append(
                (node["split_feature"], node["threshold"], add(node["left_child"]), add(node["right_child"]), 0)
            )
        return len(nodes) - 1

    roots = [add(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
    arrays = dict(zip(("column", "threshold", "low", "high", "value"), zip(*nodes, strict=True), strict=True))
    np.savez_compressed(FOLDER / "pairs.npz", names=names, roots=roots, depth=BOOSTING["max_depth"], **arrays)
    pair_trees.cache_clear()


class Regression:
    """Examples by case, and those from chatter, laid out once for all the folds."""

    def __init__(self, by_case: Sequence[Sequence[Example]], chatter: Sequence[Example], least_count: int) -> None:
        self._folds = np.array(
            [n % FOLDS for n, examples in enumerate(by_case) for _ in examples] + [-1] * len(chatter)
        )
        self._names, self._rows, self._labels, self._weights = _table([*chain(*by_case), *chatter], least_count)

    def fit(self, looseness: float, left_out: int) -> Iterator[tuple[str, np.ndarray]]:
        kept, model = self._folds != left_out, LogisticRegression(C=looseness, fit_intercept=False, max_iter=1000)
        model.fit(self._rows[kept], self._labels[kept], sample_weight=self._weights[kept])
        return zip(self._names, model.coef_.T, strict=True)


def _write(name: str, weights: Mapping[str, object]) -> None:
    lines = (f"{json.dumps(feature, ensure_ascii=False)}: {json.dumps(weight)}" for feature, weight in weights.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def fit_readers(values: Regression, gists: Regression, left_out: int) -> None:
    _write(
        "values.json", {name: round(weight, 2) for name, [weight] in values.fit(0.3, left_out) if abs(weight) >= 0.05}
    )
    hundredths = ((name, np.rint(100 * (each[1:] - each[TALK])).astype(int)) for name, each in gists.fit(2, left_out))
    _write("gists.json", {name: pair.tolist() for name, pair in hundredths if abs(pair).max() >= 10})
    value_weights.cache_clear()
    gist_weights.cache_clear()


def case_examples(cases: Sequence[Case], chatter: Sequence[Sequence[Said]]) -> list[Example]:
    """Leaves the readers fitted to all cases. Each is first read by ones that have not met it, as in real use."""
    talk = [said.text for history in chatter for said in history]
    values = Regression(
        [[e for text, _ in labelled_texts(c) for e in value_examples(text, c.stale + c.current, 1)] for c in cases],
        [e for text in talk[::CHATTER_FOR_VALUES] for e in value_examples(text, (), VALUE_CHATTER_WEIGHT)],
        least_count=5,
    )
    gists = Regression(
        [[e for text, label in labelled_texts(case) for e in gist_examples(text, label, 1)] for case in cases],
        [e for text in talk[::CHATTER_FOR_GISTS] for e in gist_examples(text, TALK, GIST_CHATTER_WEIGHT)],
        least_count=3,
    )
    examples: list[Example] = []
    for fold in range(FOLDS):
        fit_readers(values, gists, left_out=fold)
        examples += (example for case in cases[fold::FOLDS] for example in pair_examples(case))
    fit_readers(values, gists, left_out=FOLDS)
    return examples


def chatter_examples(chatter: Iterable[Sequence[Said]], weight: float) -> list[Example]:
    pairs = (pair for history in chatter for pair in pairs_in(history) if pair.is_scored())
    return [Example(pair.features(), False, weight) for pair in pairs]


def crossed_examples(cases: Sequence[Case]) -> Iterator[Example]:
    """All cases as one team's history. Two cases are about two things, unless they happen to be worded alike."""
    placed = sorted((said, number) for number, case in enumerate(cases) for said in case.history)
    history = [said._replace(room=f"{number} {said.room}", author=f"{len(said.text) % 2}") for said, number in placed]
    for pair in filter(Pair.is_scored, pairs_in(history)):
        one, other = (cases[placed[place][1]] for place in (pair.first, pair.second))
        if one is not other and set(one.stale + one.current).isdisjoint(other.stale + other.current):
            features = pair.features()
            if "old none own" not in features or "new none own" not in features:
                yield Example(features, False, OTHER_CASE_WEIGHT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", type=Path)
    parser.add_argument("longmemeval", type=Path)
    arguments = parser.parse_args()
    cases = read_cases(Path(__file__).with_name("claim_cases.jsonl"))
    chatter = [irc_history(arguments.irc), *longmemeval_histories(arguments.longmemeval)]
    examples = case_examples(cases, chatter)
    examples += crossed_examples(cases)
    examples += chatter_examples(team_histories(Path(__file__).with_name("claim_talk.txt")), TEAM_WEIGHT)
    fit_pairs(examples + chatter_examples(chatter, CHATTER_WEIGHT))


if __name__ == "__main__":
    main()
