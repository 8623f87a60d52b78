"""Measures memroute beside its peers, at scale, and under other defaults. benchmarks/README.md has the method."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import proxy, recall, replies, report, scale, speed, sweep, trade_offs, traffic, workers
from benchmarks.options import Options, Row
from benchmarks.system import NAMES

PARTS: dict[str, Callable[[Options], Iterable[Row]]] = {
    "locomo": recall.locomo,
    "longmemeval": recall.longmemeval,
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
    "recall": ["locomo", "longmemeval"],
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
    add("folder", type=Path, help="holds locomo10.json, longmemeval_s*.json and the IRC logs' train/, at any depth")
    add("parts", nargs="*", default=["recall", "speed"], help=f"of {', '.join(GROUPS | PARTS)} (default: recall speed)")
    add("--out", type=Path, default=Path("benchmark-results"), help="for the JSON, tables and chart (%(default)s)")
    add("--systems", nargs="+", choices=NAMES, default=list(NAMES), help="for recall and speed (default: all)")
    add("--histories", type=_count, help="use at most so many histories of LoCoMo and of LongMemEval")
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
    options = Options(
        given.folder, list(dict.fromkeys(given.systems)), given.histories, given.messages, given.keep, given.minutes
    )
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
