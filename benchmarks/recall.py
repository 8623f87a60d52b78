"""Evidence recall of each system, on histories that memroute's router was not fitted to."""

import subprocess
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from rich.progress import track

from benchmarks import TRAINING, corpora
from benchmarks.answers import is_answered
from benchmarks.corpora import SETS, History, Question
from benchmarks.options import Options, Row
from benchmarks.scoring import Context, Score, score, summarise
from benchmarks.system import NAMES, System, opened
from benchmarks.vectors import SharedVectors
from memroute.router import model

BUDGETS = (150, 400, 1000)


def recall(name: str, options: Options) -> Iterator[Row]:
    """A row for each system and budget. Every history gets a new, empty memory."""
    data_set = SETS[name]
    unseen = [each for each in corpora.read(name, options.folder) if each[0] in options.folds or not data_set.is_fitted]
    if not (chosen := corpora.sample(unseen, options.histories)):
        raise SystemExit(f"{data_set.title} has no history in the folds {list(options.folds)}")
    scores: dict[tuple[str, int], dict[str, list[Score]]] = defaultdict(lambda: defaultdict(list))
    for fold, whole in track(chosen, data_set.title):
        history = whole._replace(questions=corpora.sample(whole.questions, options.questions))
        shared = SharedVectors(history.is_chinese)
        needs_fit = data_set.is_fitted and "memroute" in options.systems
        with _using(_weights_without(fold, options) if needs_fit else model.WEIGHTS_FILE):
            for system_name in options.systems:
                with opened(system_name, shared) as system:
                    for question, budget, context in _play(system, history):
                        scored = score(context, question, budget)
                        if options.llm and question.answer and budget == data_set.budget:
                            scored = scored._replace(answered=is_answered(options.llm, context, question))
                        scores[system_name, budget][history.name].append(scored)
    messages = sum(len(history.messages) for _, history in chosen)
    for (system_name, budget), by_history in scores.items():
        yield {"system": NAMES[system_name], "budget": budget, "messages": messages, **summarise(by_history.values())}


def _play(system: System, history: History) -> Iterator[tuple[Question, int, Context]]:
    """Gives the system the messages up to each question, so that it never holds what is said later."""
    times, given = [message.at for message in history.messages], 0
    for question in history.questions:
        due = bisect_right(times, question.as_of) if question.as_of else len(times)
        if due > given:
            system.add(history.messages[given:due])
            system.finish()
            given = due
        for budget, context in zip(BUDGETS, system.contexts(question, BUDGETS), strict=True):
            yield question, budget, context


def _weights_without(fold: int, options: Options) -> Path:
    """The router's weights, fitted as the shipped ones are but without one fold. They are kept for the next run."""
    path = options.out / f"weights-without-fold-{fold}.json"
    if not path.exists():
        print(f"Fitting the router without fold {fold}, which takes ten to twenty minutes", flush=True)
        arguments = ["--leave-out", str(fold), "--out", path, "--cache", options.out / "fitting"]
        subprocess.run([sys.executable, TRAINING / "router.py", options.folder, *arguments], check=True)
    return path


@contextmanager
def _using(weights: Path) -> Iterator[None]:
    model.default_model.cache_clear()
    try:
        with patch.object(model, "WEIGHTS_FILE", weights):
            yield
    finally:
        model.default_model.cache_clear()
