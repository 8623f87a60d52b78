"""What a part of the benchmarks is given, and what it gives back."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

Row = dict[str, str | float]


class Options(NamedTuple):
    folder: Path
    systems: Sequence[str]
    histories: int | None
    messages: int | None
    keep: Path | None
    minutes: int | None = None
