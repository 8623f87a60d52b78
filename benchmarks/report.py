"""Keeps each part's rows as JSON, and makes the tables and the chart from whatever the folder holds."""

import json
import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
from tabulate import tabulate

from benchmarks.options import Row
from benchmarks.system import NAMES

_CHARTED = {"locomo": "LoCoMo", "longmemeval": "LongMemEval-S"}
_STYLES = {"memroute": ("#0b5cad", "o"), "bm25": ("#777777", "s"), "fused": ("#009e73", "^"), "mem0": ("#d55e00", "D")}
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


def write(out: Path, services: Iterable[str]) -> None:
    measured = {part: rows for part in services if (rows := load(out, part))}
    (out / "results.md").write_text("\n".join(f"## {part}\n\n{_table(rows)}\n" for part, rows in measured.items()))
    if charted := {title: measured[part] for part, title in _CHARTED.items() if part in measured}:
        _draw(charted, out / "recall.svg")


def _draw(panels: dict[str, list[Row]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "memroute", "font.size": 11})
    figure, [axes] = plt.subplots(1, len(panels), figsize=(5 * len(panels), 4), sharey=True, squeeze=False)
    for axis, (title, rows) in zip(axes, panels.items(), strict=True):
        for name, (colour, marker) in _STYLES.items():
            if own := [row for row in rows if row["system"] == NAMES[name]]:
                tokens, recall = [row["tokens used"] for row in own], [row["recall"] for row in own]
                axis.plot(tokens, recall, color=colour, marker=marker, label=NAMES[name])
        budgets = sorted({row["budget"] for row in rows})
        axis.set(title=f"{title}, {rows[0]['questions']:,} questions", xlabel="Tokens used, on average", xscale="log")
        axis.set_xticks(budgets, [f"{budget:,}" for budget in budgets])
        axis.minorticks_off()
        axis.grid(color="#e5e5e5")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set(ylabel="Evidence recall", ylim=(0, 1.02))
    axes[0].legend(loc="lower right", frameon=False)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
