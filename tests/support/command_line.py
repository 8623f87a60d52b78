"""Runs the `memroute` command in this process, through its real entry point."""

import asyncio
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import typer

from memroute.cli import app, main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def _is_in_a_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def run(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with patch("sys.argv", ["memroute", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            # A command runs an event loop of its own, which it cannot do in the thread of an async test.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(main).result() if _is_in_a_loop() else main()
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
    return Outcome(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def run_json(*arguments):
    code, out, err = run(*arguments, "--json")
    assert code == 0, err
    return json.loads(out)


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield from commands(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]


def write_events(path, events):
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return path
