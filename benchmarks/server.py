"""Runs the real `memroute serve` in a process of its own, and calls it over HTTP."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks import team
from benchmarks.corpora import Question
from benchmarks.timing import percentiles, time_each
from memroute.store.batches import in_batches

TOKEN = "benchmark"


class Server:
    """One connection, on the standard library's client, which adds least to what is timed."""

    def __init__(self, pid: int, port: int) -> None:
        self.pid, self.port, self.url = pid, port, f"http://127.0.0.1:{port}"
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3600)

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        method, sent = ("GET", None) if body is None else ("POST", json.dumps(body))
        self._connection.request(method, path, sent, headers)
        reply = self._connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise SystemExit(f"{path} answered {reply.status}: {content[:200]!r}")
        return json.loads(content)

    def close(self) -> None:
        """The next call connects again. The server drops a connection that has been idle for a few seconds."""
        self._connection.close()

    def ingest(self, events: Iterable[team.Event]) -> float:
        """Events a second, until they are searchable."""
        started = time.perf_counter()
        count: int = sum(self.call("/v1/events", {"events": batch})["accepted"] for batch in in_batches(events, 1000))
        return count / (time.perf_counter() - started)

    def ask(self, questions: Iterable[Question]) -> dict[str, float]:
        return percentiles(time_each(lambda question: self.call("/v1/context", team.request(question)), questions))

    def wait_for_background(self, left: int = 0) -> int:
        """Returns how many jobs are left, once they are no more than `left`."""
        while (now := self.call("/v1/status")["background"]) > left:
            time.sleep(1)
        return int(now)

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:4]) for process in self._processes()))

    def resident_megabytes(self) -> int:
        return int(sum(process.memory_info().rss for process in self._processes())) >> 20

    def _processes(self) -> list[psutil.Process]:
        return [server := psutil.Process(self.pid), *server.children()]


def command(name: str, data: Path, *more: object) -> list[str]:
    return [sys.executable, "-m", "memroute", name, "--data", str(data), *map(str, more)]


def environment(**sections: dict[str, Any]) -> dict[str, str]:
    settings = {"compaction": {"schedule": "off"}, **sections}
    variables = {f"MEMROUTE_{name.upper()}": json.dumps(section) for name, section in settings.items()}
    return os.environ | variables | {"MEMROUTE_TOKEN": TOKEN}


@contextmanager
def serving(data: Path, *arguments: str, **sections: dict[str, Any]) -> Iterator[Server]:
    """With these arguments to `serve` and sections of the settings, and no scheduled compaction."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        subprocess.Popen(command("serve", data, "--port", port, *arguments), env=environment(**sections)) as process,
        closing(Server(process.pid, port)) as server,
    ):
        try:
            while not _answers(server):
                if process.poll() is not None:
                    raise SystemExit(f"`memroute serve` ended with status {process.returncode}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def _answers(server: Server) -> bool:
    try:
        server.call("/healthz")
    except OSError:
        server.close()
        return False
    return True
