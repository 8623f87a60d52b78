"""Times calls by the clock on the wall."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_each(call: Callable[[T], object], items: Iterable[T]) -> list[float]:
    return [seconds(lambda item=item: call(item)) for item in items]  # type: ignore[misc]


def percentiles(times: Sequence[float]) -> dict[str, float]:
    cuts = statistics.quantiles(times, n=20, method="inclusive")
    return {"p50, ms": round(1000 * cuts[9], 1), "p95, ms": round(1000 * cuts[18], 1)}
