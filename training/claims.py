"""Fit the two models of `memroute.facts.claims` and write their weights: `python training/claims.py IRC LONGMEMEVAL`.

The changes come from `claim_cases.jsonl`, which is model-written and model-labelled. The chatter in which nothing
changes is the `train` folder of the Ubuntu IRC disentanglement data (Kummerfeld et al. 2019, CC BY 4.0), and the
user's turns of LongMemEval-S (Wu et al. 2025, MIT), as gzipped JSON. Needs scikit-learn and LightGBM.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import lightgbm
import numpy as np
from claim_histories import Case, Said, irc_history, longmemeval_histories, read_cases
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from memroute.clock import DAY
from memroute.extract.analysis import analyse
from memroute.extract.tokens import normalise
from memroute.facts.claims import Claim, read_claims
from memroute.facts.claims.judging import are_comparable, is_one_value, is_worth_scoring, stand_together
from memroute.facts.claims.message import Message
from memroute.facts.claims.pairing import pair_features
from memroute.facts.claims.spotting import word_features
from memroute.facts.claims.weights import pair_trees, value_weights

RIVALS_A_KEY, MOST_RIVALS = 20, 30
CHATTER_FOR_VALUES = 4  # one message in this many
VALUE_CHATTER_WEIGHT, CHATTER_WEIGHT, OTHER_CASE_WEIGHT = 0.3, 0.05, 0.05
FOLDER = Path(str(files("memroute.facts.claims")))
FOLDS, TREES = 5, 200
BOOSTING = {
    "objective": "binary",
    "num_leaves": 12,
    "max_depth": 6,
    "learning_rate": 0.06,
    "feature_fraction": 0.3,
    "min_sum_hessian_in_leaf": 1,
    "lambda_l2": 3,
    "num_threads": 1,
    "verbose": -1,
}


class Example(NamedTuple):
    features: dict[str, float]
    label: bool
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


def fit_values(cases: Sequence[Case], chatter: Sequence[Example]) -> None:
    examples = [
        e for case in cases for said in case.history for e in value_examples(said.text, case.stale + case.current, 1)
    ]
    examples += chatter
    names, rows, labels, weights = _table(examples, least_count=5)
    model = LogisticRegression(C=0.3, fit_intercept=False, max_iter=1000).fit(rows, labels, sample_weight=weights)
    fitted = {name: round(weight, 2) for name, weight in zip(names, model.coef_[0], strict=True) if abs(weight) >= 0.05}
    (FOLDER / "values.json").write_text(json.dumps(fitted, ensure_ascii=False, indent=0) + "\n", encoding="utf-8")
    value_weights.cache_clear()


def case_examples(cases: Sequence[Case], chatter: Sequence[Sequence[Said]]) -> list[Example]:
    """Leaves the value model fitted to all cases. Each is first read by one that has not met it, as in real use."""
    texts = (said.text for history in chatter for said in history[::CHATTER_FOR_VALUES])
    no_values = [example for text in texts for example in value_examples(text, (), VALUE_CHATTER_WEIGHT)]
    examples: list[Example] = []
    for fold in range(FOLDS):
        fit_values([case for number, case in enumerate(cases) if number % FOLDS != fold], no_values)
        examples += (example for case in cases[fold::FOLDS] for example in pair_examples(case))
    fit_values(cases, no_values)
    return examples


def chatter_examples(chatter: Sequence[Sequence[Said]]) -> list[Example]:
    pairs = (pair for history in chatter for pair in pairs_in(history) if pair.is_scored())
    return [Example(pair.features(), False, CHATTER_WEIGHT) for pair in pairs]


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
    fit_pairs(examples + chatter_examples(chatter))


if __name__ == "__main__":
    main()
