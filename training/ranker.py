"""Fits the constants in memroute/router/weights.json.

    python training/ranker.py FOLDER[:WEIGHT] ...

Each folder holds `events.jsonl`, a history as `memroute import` reads it, and `questions.jsonl`. A question is the
body of a context request plus `evidence`, the `{"channel", "id"}` of each message that answers it. Small talk has
none; a set that has some also gets the lines of small_talk.txt, which are model-written. Each folder's memory is built
beside those files and used again on later runs. WEIGHT (default 1) is how much that set counts. Needs SciPy.
"""

import json
import sys
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from memroute.api import status
from memroute.models import ContextRequest, checked
from memroute.router import ranking, trigger
from memroute.router.question import read_question
from memroute.services import open_services
from memroute.settings import Settings
from memroute.store import state
from memroute.transfer import history_import

WEIGHTS_FILE = Path(ranking.__file__).with_name("weights.json")
SMALL_TALK = Path(__file__).with_name("small_talk.txt")
# Every other signal is held at or above zero, which keeps overlapping signals from cancelling each other.
SPEAKS_AGAINST = {
    "only_asks",
    "length",
    "by_the_bot",
    "is general",
    "could match by chance",
    "is generic",
    "has words foreign to the history",
}
# Signals that the sets barely exercise: news, somebody spoken of, Chinese with a model that reads it.
AT_LEAST = {"related_words": 3.0, "recency": 1.5, "about_the_subject": 1.0, "names_the_entity": 0.4}
RANKER_PENALTY, TRIGGER_PENALTY = 3e-4, 0.15
# How many times worse a miss is than loading for small talk. Words alone tell the two apart less well, and at a higher
# cost would load for too much of it.
MISS_COSTS = {"words": 1.9, "meaning": 2.4}
QUESTIONS_A_SET = 80  # the trigger counts a set of weight 1 as so many questions


@dataclass
class Case:
    weight: float
    parts: list[ranking.Part]
    wanted: np.ndarray  # for each candidate, its share of the evidence
    is_small_talk: bool
    evidence: dict[str, float] | None  # None where a rule decides, and not the trigger's constants


def read_cases(folder: Path, weight: float, *, embeddings: bool) -> list[Case]:
    questions = [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]
    if idle := [asked for asked in questions if not asked["evidence"]]:
        is_english = sum(asked["text"].isascii() for asked in idle) > len(idle) / 2
        lines = SMALL_TALK.read_text(encoding="utf-8").splitlines()
        chatter = [{"text": line, "evidence": []} for line in lines if line.isascii() == is_english]
        questions += [asked | said for asked, said in zip(cycle(questions), chatter)]
    share, cases = weight / sum(bool(asked["evidence"]) for asked in questions), []
    with open_services(folder / "memory", Settings(embeddings={"enabled": embeddings})) as services:
        history_import.import_history(services, folder / "events.jsonl")
        status.wait_for_embeddings(services)
        with services.database.read() as connection:
            now, router = state.read(connection), services.router
            for asked in questions:
                cited = {(source["channel"], source["id"]) for source in asked.pop("evidence")}
                request = checked(ContextRequest, **asked)
                sight = router.sight(connection, now, request)
                query = router.query(sight, now, read_question(request.text, sight.at, router.zone))
                ranked = ranking.rank(sight, query, request.budget)
                if ranked.signals and query.question.is_searchable:
                    found = np.array(
                        [(services.checker.room(m.channel).address, m.id) in cited for m in ranked.messages]
                    )
                    is_certain = trigger.certain_reason(query, ranked, ranked.signals)
                    evidence = None if is_certain else trigger.weigh_evidence(query, ranked, ranked.signals)
                    cases.append(Case(share, ranked.parts, found / max(1, len(cited)), not cited, evidence))
    return cases


def solve(loss, names: list[str]) -> dict[str, float]:
    signs = {"bias": (None, None)} | dict.fromkeys(SPEAKS_AGAINST, (None, 0))
    bounds = [signs.get(name, (AT_LEAST.get(name, 0), None)) for name in names]
    found = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return dict(zip(names, found.round(2).tolist(), strict=True))


def fit_ranker(cases: list[Case]) -> dict[str, float]:
    """Maximises the evidence's share under the mixture of each question's parts, as `Ranking.shares` mixes them."""
    names = list(cases[0].parts[0].columns)
    signals, trusts, candidates, offset = [], [], [], 0
    for case in cases:
        for part in case.parts:
            signals.append(np.array([part.columns[name] for name in names]).T)
            trusts.append(part.trust / sum(each.trust for each in case.parts))
            candidates.append(offset + np.arange(len(case.wanted)))
        offset += len(case.wanted)
    sizes = [len(rows) for rows in signals]
    starts, trust = np.cumsum([0, *sizes[:-1]]), np.repeat(trusts, sizes)
    rows, candidate = np.vstack(signals), np.concatenate(candidates)
    wanted = np.concatenate([case.weight * case.wanted for case in cases])

    def per_part(ufunc, values):
        return np.repeat(ufunc.reduceat(values, starts), sizes)

    def loss(weights):
        scores = rows @ weights
        odds = np.exp(scores - per_part(np.maximum, scores))
        shares = odds / per_part(np.add, odds)
        mixed = np.bincount(candidate, shares * trust) + 1e-12
        credit = (wanted / mixed)[candidate] * shares * trust
        gradient = rows.T @ (shares * per_part(np.add, credit) - credit) + 2 * RANKER_PENALTY * weights
        return RANKER_PENALTY * weights @ weights - wanted @ np.log(mixed), gradient

    return solve(loss, names)


def fit_trigger(cases: list[Case], miss_costs: float) -> dict[str, float]:
    names = list(cases[0].evidence)
    rows = np.array([[1, *case.evidence.values()] for case in cases])
    fires = np.array([not case.is_small_talk for case in cases], dtype=float)
    counts = QUESTIONS_A_SET * np.array([case.weight for case in cases]) * np.where(fires, miss_costs, 1)
    # Cosines span a narrow range, so their weight must be free to grow.
    penalty = TRIGGER_PENALTY * np.array([0, *(0.02 if name == "is close in meaning" else 1 for name in names)])

    def loss(weights):
        scores = rows @ weights
        gradient = rows.T @ (counts * (1 / (1 + np.exp(-scores)) - fires)) + 2 * penalty * weights
        return counts @ (np.logaddexp(0, scores) - fires * scores) + penalty @ weights**2, gradient

    return solve(loss, ["bias", *names])


def main() -> None:
    sets = [(Path(folder), float(weight or 1)) for folder, _, weight in (each.partition(":") for each in sys.argv[1:])]
    if not sets:
        raise SystemExit(__doc__)
    weights = {}
    for model, embeddings in (("words", False), ("meaning", True)):
        cases = [case for folder, weight in sets for case in read_cases(folder, weight, embeddings=embeddings)]
        cases = [case for case in cases if ("meaning" in case.parts[0].columns) == embeddings]
        weights[model] = fit_ranker([case for case in cases if case.wanted.any()])
        weights[f"trigger by {model}"] = fit_trigger([case for case in cases if case.evidence], MISS_COSTS[model])
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
