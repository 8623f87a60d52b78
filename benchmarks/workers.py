"""Ingest through one API node with one and with two workers, on real PostgreSQL and Redis, beside one machine.

It needs the `cluster` extra, and `postgres`, `redis-server` and `weed` on PATH.
"""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks import irc, team
from benchmarks.options import Options, Row
from benchmarks.server import Server, serving

MESSAGES, QUESTIONS, SENDERS = 20_000, 200, 4
_WORDS_ALONE: dict[str, Any] = {"embeddings": {"enabled": False}}
_WRITE_LOCK_HELD = """
    SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND xact_start IS NOT NULL
"""


def workers(options: Options) -> Iterator[Row]:
    from tests.support import engines

    messages = list(itertools.islice(irc.messages(options.folder), options.messages or MESSAGES))
    shares = [[team.event(m) for m in messages if m.room % SENDERS == sender] for sender in range(SENDERS)]
    asked = irc.questions(options.folder, QUESTIONS)
    with TemporaryDirectory() as scratch, serving(Path(scratch), **_WORDS_ALONE) as server:
        yield {"set-up": "One machine", **_ingest(server, shares, {"API": [server.pid]}), **server.ask(asked)}
    with engines.S3() as s3:
        os.environ.update(s3.environment)
        for count in (1, 2):
            with engines.Postgres() as postgres, engines.Redis() as redis, ExitStack() as stack:
                urls = {"store": postgres.new_url(), "stream": redis.new_url(), "cold": s3.new_url()}
                settings = {name: {"url": url} for name, url in urls.items()} | _WORDS_ALONE
                scratch = stack.enter_context(TemporaryDirectory())
                api, *nodes = (
                    stack.enter_context(serving(Path(scratch, str(number)), "--role", role, **settings))
                    for number, role in enumerate(["api", *["worker"] * count])
                )
                processes = {"API": [api.pid], "workers": [node.pid for node in nodes]}
                processes |= {"PostgreSQL": [postgres.process.pid], "Redis": [redis.process.pid]}
                figures = _ingest(api, shares, processes, urls["store"])
                stored = api.call("/v1/status")["store_bytes"] // len(messages)
                yield {"set-up": f"Workers: {count}", **figures, **api.ask(asked), "bytes a message": stored}


def _ingest(
    server: Server, shares: Sequence[list[team.Event]], processes: dict[str, list[int]], store_url: str | None = None
) -> Row:
    """Each sender has channels of its own, as each of several bots would."""

    def send(share: list[team.Event]) -> None:
        with closing(Server(server.pid, server.port)) as own:
            own.ingest(share)

    server.close()
    server.ingest(team.declarations(irc.ROOMS))
    server.close()
    before, total = {name: _processor_seconds(pids) for name, pids in processes.items()}, sum(map(len, shares))
    with ThreadPoolExecutor(len(shares)) as pool:
        started, sending = time.perf_counter(), [pool.submit(send, share) for share in shares]
        held = list(itertools.takewhile(lambda _: not all(s.done() for s in sending), _lock_samples(store_url)))
        for sender in sending:
            sender.result()
    row: Row = {"messages a second": round(total / (time.perf_counter() - started))}
    if held:
        row["write lock held, %"] = round(100 * sum(held) / len(held))
    for name, pids in processes.items():
        row[f"{name}, µs a message"] = round(1e6 * (_processor_seconds(pids) - before[name]) / total)
    return row


def _lock_samples(store_url: str | None) -> Iterator[bool]:
    import psycopg

    if store_url:
        with psycopg.connect(store_url, autocommit=True) as connection:
            while True:
                time.sleep(0.03)
                yield connection.execute(_WRITE_LOCK_HELD).fetchall()[0][0]


def _processor_seconds(pids: Sequence[int]) -> float:
    families = (member for pid in pids for member in (psutil.Process(pid), *psutil.Process(pid).children()))
    return sum(sum(member.cpu_times()[:4]) for member in families)
