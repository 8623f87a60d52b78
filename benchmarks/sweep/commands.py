"""A run of every command. Most run in this process, which leaves out Python's start and the imports."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from typer.main import get_command
from typer.testing import CliRunner

from benchmarks import team
from benchmarks.server import Server, command
from benchmarks.sweep.calls import BUSY, Call, Sample, covering, first_keypoint
from memroute.cli import app

# `serve` and `mcp` are timed as the start and as a route; `move` needs PostgreSQL; the rest read no memory.
_LEFT_OUT = {"serve", "mcp", "move", "init", "demo", "slack-manifest"}


def commands(server: Server, data: Path, scratch: Path, sample: Sample, variables: dict[str, str]) -> Iterator[Call]:
    def run(name: str, *arguments: object, folder: Path = data, is_whole: bool = False) -> Call:
        words = [*name.partition(",")[0].split(), *map(str, arguments), "--data", str(folder)]
        return Call(name, partial(_invoke, words, variables), is_whole=is_whole)

    def calls() -> Iterator[Call]:
        for name in (
            "status",
            "doctor",
            "retry",
            "embed",
            "explain",
            "conflicts",
            "channels",
            "receipts",
            "log",
            "link",
        ):
            yield run(name)
        for name in ("facts subjects", "facts jobs", "facts subscriptions", "team list", "entity list", "token list"):
            yield run(name)
        for name in ("topics", "channels, one", "block list", "facts subscribe"):
            yield run(name, BUSY)
        yield run("context", sample.question, *_standpoint(sample))
        yield run("search", sample.question)
        yield run("recall", sample.question)
        yield run("explain, one", sample.decision)
        yield run("card", sample.subject)
        yield run("graph", sample.subject)
        yield run("history", sample.fact)
        yield run("audit", sample.block)
        yield run("remember", sample.subject, "site", "York", *_standpoint(sample))
        yield run("pin", sample.own_facts[4])
        yield run("improve", sample.own_facts[4], "coexist", "--other", sample.own_facts[5])
        yield run("undo", sample.own_facts[4])
        yield run("forget", sample.own_facts[5], "--reason", "a test")
        for name in ("share", "unshare"):
            yield run(name, BUSY, "--to", sample.own)
        for name in ("trust", "untrust"):
            yield run(name, sample.own, "--team", team.TEAM)
        yield run("link, two", sample.person, sample.own_person)
        yield run("unlink", sample.own_person)
        for name in ("team add", "team remove"):
            yield run(name, "team:sweep", sample.person)
        for name in ("entity add", "entity remove"):
            yield run(name, "Northwind")
        yield run("token create", "sweep-command", "--role", "bot")
        yield run("token revoke", "sweep-command")
        yield run("block recompact", sample.own_block)
        yield run("block correct", sample.own_block, first_keypoint(server, sample.own_block), "Maya signed it.")
        yield run("block restore", sample.own_block)
        one = {"type": "message", "channel": BUSY, "id": sample.own, "author": sample.person, "text": sample.question}
        (scratch / "one.jsonl").write_text(json.dumps(one))
        yield run("import, one message", scratch / "one.jsonl")
        yield run("export, a channel", scratch / "channel.jsonl", "--channel", BUSY)
        yield run("export, a person", scratch / "person.jsonl", "--person", sample.person)
        yield run("export", scratch / "all.jsonl", is_whole=True)
        yield run("backup", scratch / "backup.tar.gz", is_whole=True)
        yield run("restore", scratch / "backup.tar.gz", "--no-receipts", folder=scratch / "restored", is_whole=True)
        for name in ("facts rebuild", "reindex", "compact", "verify"):
            yield run(name, is_whole=True)
        yield run("erase", "--person", sample.own_person, "--yes", is_whole=True)

    return covering(set(_names(get_command(app))) - _LEFT_OUT, calls())


def queries(data: Path, sample: Sample, variables: dict[str, str]) -> Iterator[Call]:
    """As a user waits for them: each in a process of its own."""
    asked = {"context": [sample.question, *_standpoint(sample)], "recall": [sample.question], "status": []}
    for name, arguments in asked.items():
        words = command(name, data, *arguments)
        yield Call(name, partial(subprocess.run, words, check=True, capture_output=True, env=variables))


def _standpoint(sample: Sample) -> list[str]:
    return ["--channel", BUSY, "--speaker", sample.person]


def _invoke(words: list[str], variables: dict[str, str]) -> None:
    result = CliRunner().invoke(app, words, env=variables)
    if result.exit_code:
        raise SystemExit(f"`memroute {' '.join(words)}` failed: {result.exception!r} {result.output[-300:]}")


def _names(group: Any, *path: str) -> Iterator[str]:
    for name, each in group.commands.items():
        yield from _names(each, *path, name) if hasattr(each, "commands") else [" ".join([*path, name])]
