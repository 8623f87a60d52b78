"""Measures memroute beside its peers, at scale, and under other defaults. benchmarks/README.md has the method."""

import argparse
import os
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from histories import FOLDS

from benchmarks import proxy, recall, replies, report, scale, speed, sweep, trade_offs, traffic, workers
from benchmarks.corpora import SETS
from benchmarks.options import Options, Row
from benchmarks.system import NAMES
from memroute.llm import Llm

PARTS: dict[str, Callable[[Options], Iterable[Row]]] = {
    **{name: partial(recall.recall, name) for name in SETS},
    "speed": speed.speed,
    "scale": scale.scale,
    "traffic": traffic.traffic,
    "soak": traffic.soak,
    "sweep": sweep.shapes,
    "sweep-kept": sweep.kept,
    "replies": replies.replies,
    "proxy": proxy.proxy,
    "workers": workers.workers,
    "block-size": trade_offs.block_size,
    "price": trade_offs.line_price,
    "index-commits": trade_offs.index_commits,
    "keypoints": trade_offs.keypoint_size,
    "frame-size": trade_offs.frame_size,
}
GROUPS = {
    "recall": list(SETS),
    "trade-offs": ["block-size", "price", "index-commits", "keypoints", "frame-size"],
    "all": [part for part in PARTS if part != "workers"],  # which needs database servers
}


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("should be a whole number above zero")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds the data sets that training/README.md lists")
    add("parts", nargs="*", default=["recall", "speed"], help=f"of {', '.join(GROUPS | PARTS)} (default: recall speed)")
    add("--out", type=Path, default=Path("benchmark-results"), help="for the JSON and tables (%(default)s)")
    add("--systems", nargs="+", choices=NAMES, default=list(NAMES), help="for recall and speed (default: all)")
    add("--histories", type=_count, help="use a seeded sample of at most so many histories of each set")
    add("--questions", type=_count, help="ask a seeded sample of at most so many questions of each history")
    add("--folds", nargs="+", type=int, choices=range(FOLDS), default=range(FOLDS), help="to score (default: all)")
    add("--llm", nargs=2, metavar=("URL", "MODEL"), help="also score its answers; any key goes in BENCHMARK_LLM_KEY")
    add("--messages", type=_count, help="the size of the memory in timed parts, in place of each part's own")
    add("--keep", type=Path, help="a new folder in which `scale` leaves its memory, and `sweep-kept` finds it")
    add("--minutes", type=_count, help="how long `soak` runs (default: 30)")
    return parser


def main() -> None:
    parser = _parser()
    given = parser.parse_intermixed_args()
    parts = dict.fromkeys(part for name in given.parts for part in GROUPS.get(name, [name]))
    if unknown := parts.keys() - PARTS.keys():
        parser.error(f"there is no part called {', '.join(sorted(unknown))}")
    if not given.folder.is_dir():
        parser.error(f"{given.folder} is not a folder")
    given.out.mkdir(parents=True, exist_ok=True)
    llm = Llm(*given.llm, os.environ.get("BENCHMARK_LLM_KEY")) if given.llm else None
    options = Options(
        given.folder, list(dict.fromkeys(given.systems)), given.histories, given.messages, given.keep, given.minutes
    )._replace(out=given.out, questions=given.questions, folds=given.folds, llm=llm)
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        started, rows = time.monotonic(), list[Row]()
        for row in PARTS[part](options):
            rows.append(row)
            print("; ".join(f"{name}: {value}" for name, value in row.items()), flush=True)
        report.save(given.out, part, rows)
        report.write(given.out, PARTS)
        print(f"\nTook {time.monotonic() - started:.0f} s. The tables are in {given.out / 'results.md'}", flush=True)


if __name__ == "__main__":
    main()
