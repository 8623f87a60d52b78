"""Evidence recall of each system, at each budget. Every history gets a new, empty memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.progress import track

from benchmarks.corpora import History, read_locomo, read_longmemeval
from benchmarks.options import Options, Row
from benchmarks.peers import SharedVectors
from benchmarks.scoring import Score, score, summarise
from benchmarks.system import NAMES, opened

BUDGETS = (125, 250, 500, 1000, 2000)


def locomo(options: Options) -> Iterator[Row]:
    return _measure(read_locomo(options.folder, options.histories), options.systems)


def longmemeval(options: Options) -> Iterator[Row]:
    return _measure(read_longmemeval(options.folder, options.histories), options.systems)


def _measure(histories: Sequence[History], systems: Sequence[str]) -> Iterator[Row]:
    scores: dict[tuple[str, int], list[Score]] = defaultdict(list)
    for history in track(histories, "Histories"):
        shared = SharedVectors()
        for name in systems:
            with opened(name, shared) as system:
                system.add(history.messages)
                system.finish()
                for question in history.questions:
                    for budget, context in zip(BUDGETS, system.contexts(question, BUDGETS), strict=True):
                        scores[name, budget].append(score(context, question, budget))
    for (name, budget), scored in scores.items():
        yield {"system": NAMES[name], "budget": budget, **summarise(scored)}
