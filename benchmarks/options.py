"""What a part of the benchmarks is given, and what it gives back."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from histories import FOLDS

from memroute.llm import Llm

Row = dict[str, str | float]


class Options(NamedTuple):
    folder: Path
    systems: Sequence[str]
    histories: int | None
    messages: int | None
    keep: Path | None
    minutes: int | None = None
    out: Path = Path("benchmark-results")
    questions: int | None = None
    folds: Sequence[int] = range(FOLDS)
    llm: Llm | None = None
