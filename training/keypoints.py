"""Fits memroute/compaction/weights.json: how much each cue multiplies the worth of a clause for key points.

It is a Poisson regression of how much of LoCoMo's answers each clause holds. See training/README.md.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from histories import History, locomo
from sklearn.linear_model import PoissonRegressor

from memroute.compaction import clauses as scoring
from memroute.compaction.keypoints import SourceMessage, weigh_clauses
from memroute.text.analysis import analyse

WEIGHTS_FILE = Path(scoring.__file__).with_name("weights.json")
FITTED = (
    "first person", "second person", "pronoun first", "name", "past", "question", "after question", "answer",
)  # fmt: skip
BLOCK = 12


def clauses(history: History) -> Iterator[tuple[list[bool], float, float]]:
    """For each clause: its cues, its worth without them, and the share of each answer's words that it holds, summed."""
    answers = defaultdict(list)
    for question in history.questions:
        keys = [int(id) + 1 for _, id in frozenset().union(*question.evidence)]
        held = {term for key in keys for term in analyse(history.messages[key - 1]["text"]).terms}
        if answer := held.intersection(analyse(question.answer).terms):
            for key in keys:
                answers[key].append(answer)
    said = [SourceMessage(key, m["name"], m["text"], False, key - 1) for key, m in enumerate(history.messages, 1)]
    for start in range(0, len(said), BLOCK):
        for clause in weigh_clauses(said[start : start + BLOCK]):
            if clause.worth and not clause.question:
                terms, cues = clause.reading
                plain = clause.worth / math.exp(sum(scoring.WEIGHTS[cue] for cue in cues.intersection(FITTED)))
                yield (
                    [cue in cues for cue in FITTED],
                    plain,
                    sum(len(terms & a) / len(a) for a in answers[clause.said.key]),
                )


def arrays(histories: list[History]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cues, plain, found = map(np.array, zip(*(row for history in histories for row in clauses(history)), strict=True))
    return cues, found / plain, plain


def fit(histories: list[History]) -> PoissonRegressor:
    return PoissonRegressor(alpha=1e-4, max_iter=1000, tol=1e-7).fit(*arrays(histories))


def main(data: Path) -> None:
    histories = list(locomo(data))
    explained = fit(histories[1:]).score(*arrays(histories[:1]))
    print(f"key points: the cues explain {explained:.0%} of the deviance in a conversation left out of the fit")
    weights = dict(zip(FITTED, fit(histories).coef_.round(2).tolist(), strict=True))
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
