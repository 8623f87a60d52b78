"""Keeps each part's rows as JSON, and makes the tables from whatever the folder holds."""

import json
import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from benchmarks.corpora import SETS
from benchmarks.options import Row
from benchmarks.system import NAMES

_PACKAGES = ("memroute", "mem0ai", "qdrant-client", "fastembed", "bm25s")


def load(out: Path, part: str) -> list[Row]:
    path = out / f"{part}.json"
    return json.loads(path.read_text())["rows"] if path.exists() else []


def save(out: Path, part: str, rows: Sequence[Row]) -> None:
    """Systems that were left out of this run keep their earlier rows."""
    measured = {None, *(row.get("system") for row in rows)}
    kept = [row for row in load(out, part) if row.get("system") not in measured]
    setting = {
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{each: version(each) for each in _PACKAGES},
    }
    (out / f"{part}.json").write_text(json.dumps({"measured with": setting, "rows": [*rows, *kept]}, indent=1) + "\n")


def _table(rows: Sequence[Row]) -> str:
    return str(tabulate(rows, headers="keys", tablefmt="github", intfmt=","))


def write(out: Path, parts: Iterable[str]) -> None:
    measured = {part: rows for part in parts if (rows := load(out, part))}
    summaries = {"Recall": _summary(measured, "recall"), "Answer accuracy": _summary(measured, "answered")}
    tables = (f"## {title}\n\n{_table(rows)}\n" for title, rows in (summaries | measured).items() if rows)
    (out / "results.md").write_text("\n".join(tables), encoding="utf-8")


def _summary(measured: dict[str, list[Row]], figure: str) -> list[Row]:
    """A row for each set at its own budget, and a column for each system."""
    summary = []
    for part, data_set in SETS.items():
        if rows := [row for row in measured.get(part, []) if row["budget"] == data_set.budget and figure in row]:
            line: Row = {"Set": data_set.title, "Tokens": data_set.budget}
            line |= {name.title(): rows[0][name] for name in ("histories", "messages", "questions")}
            for row in rows:
                line[str(row["system"])] = _with_interval(row, figure)
                if figure == "recall" and row["system"] == NAMES["memroute"]:  # only it shows excerpts
                    line["memroute, whole messages"] = _with_interval(row, "whole")
            summary.append(line)
    return summary


def _with_interval(row: Row, figure: str) -> str:
    return f"{row[figure]:.2f} ({row[f'{figure} from']:.2f} to {row[f'{figure} to']:.2f})"
