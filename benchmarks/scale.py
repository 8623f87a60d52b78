"""Ingest, context, compaction, commands and the console on a large memory, timed over HTTP."""

import itertools
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import select

from benchmarks import irc, team
from benchmarks.corpora import Question
from benchmarks.options import Options, Row
from benchmarks.server import Server, command, environment, serving
from benchmarks.timing import seconds
from memroute import Settings
from memroute.services import open_services
from memroute.store import tables, vectors
from memroute.store.batches import in_batches

MESSAGES, QUESTIONS = 100_000, 400
_REALLY_EMBEDDED = _INGESTED_MEANWHILE = 20_000


def scale(options: Options) -> Iterator[Row]:
    size, asked = options.messages or MESSAGES, irc.questions(options.folder, QUESTIONS)
    events = map(team.event, irc.messages(options.folder))
    if options.keep and options.keep.exists():
        raise SystemExit(f"--keep names a new folder, and {options.keep} exists")
    with TemporaryDirectory() as scratch:
        data = options.keep or Path(scratch)
        yield from _by_words(data, events, asked, size)
        yield from _while_embedding(data, asked)
        _lend_vectors(data)
        with serving(data) as server:
            yield from _at_rest(server, data, asked, "fully embedded")
            yield _figure("`memroute context`, through the server", _time_command(data, asked[0]), "s")
            yield from _erasures(server, options.folder, size)
            yield from _under_load(server, itertools.islice(events, min(size, _INGESTED_MEANWHILE)), asked)
            yield from _at_rest(server, data, asked, "all cold")
        yield _figure("`memroute context`, with no server", _time_command(data, asked[0]), "s")


def _figure(what: str, value: float, unit: str) -> Row:
    return {"measure": what, "figure": f"{value:,.{2 if value < 10 else 0}f} {unit}"}


def _context(when: str, times: dict[str, float]) -> Row:
    return {"measure": f"Context, {when}", **times}


def _by_words(data: Path, events: Iterator[team.Event], asked: Sequence[Question], size: int) -> Iterator[Row]:
    with serving(data, embeddings={"enabled": False}) as server:
        server.ingest(team.declarations(irc.ROOMS))
        for total, count in ((size // 10, size // 10), (size, size - size // 10)):
            yield _figure(f"Ingest, up to {total:,}", server.ingest(itertools.islice(events, count)), "a second")
            yield _context(f"at {total:,}, words alone", server.ask(asked))


def _while_embedding(data: Path, asked: Sequence[Question]) -> Iterator[Row]:
    with serving(data) as server:
        yield _context("while the backlog is embedded", server.ask(asked))
        started, waiting = time.perf_counter(), server.call("/v1/status")["background"]
        left = server.wait_for_background(max(0, waiting - _REALLY_EMBEDDED))
        yield _figure("Embedding", (waiting - left) / (time.perf_counter() - started), "a second")


def _lend_vectors(data: Path) -> None:
    """Give every waiting message one of the vectors made so far. Embedding a million takes twenty minutes."""
    with open_services(data, Settings()) as services:
        with services.database.read() as connection:
            made = [each for part in vectors.part_versions(connection) for each in vectors.in_part(connection, part)]
            lent = itertools.cycle([vectors.Vectors(each.model, each.data) for each in made])
            waiting = [(at, key) for at, key in connection.execute(select(tables.backlog))]
        for batch in in_batches(waiting, 50_000):
            with services.database.write() as connection:
                vectors.put(connection, {key: next(lent) for _, key in batch})
                vectors.dequeue(connection, batch)


def _at_rest(server: Server, data: Path, asked: Sequence[Question], state: str) -> Iterator[Row]:
    yield _context(state, server.ask(asked))
    yield _figure(f"Resident memory, {state}", server.resident_megabytes(), "MB")
    status = server.call("/v1/status")
    index = sum(path.stat().st_size for path in (data / "index").rglob("*") if path.is_file())
    for name, size in {"Store": status["store_bytes"], "Index": index, "Cold store": status["cold_bytes"]}.items():
        if size:
            yield _figure(f"{name}, {state}", size / status["messages"], "bytes a message")


def _erasures(server: Server, folder: Path, size: int) -> Iterator[Row]:
    """An erasure rewrites each part of the index that the person wrote in, so it depends on how long they stayed."""
    written = Counter(message.speaker for message in itertools.islice(irc.messages(folder), size)).most_common()
    for who, (name, count) in {"the median writer": written[len(written) // 2], "the busiest": written[0]}.items():
        server.close()
        took = seconds(partial(server.call, "/v1/erase", {"person": team.identity(name)}))
        yield _figure(f"Erasing {who}, with {count:,} messages", took, "s")


def _under_load(server: Server, events: Iterator[team.Event], asked: Sequence[Question]) -> Iterator[Row]:
    with _meanwhile(server, lambda other: other.ingest(events)) as ingest:
        yield _context("during ingest", server.ask(_until(ingest, asked)))
    server.wait_for_background()
    started = time.perf_counter()
    with _meanwhile(server, lambda other: other.call("/v1/compact", {"before": "2100-01-01T00:00:00Z"})) as compaction:
        yield _context("during compaction", server.ask(_until(compaction, asked)))
    done = compaction.result()
    yield _figure("Compaction", done["messages"] / (time.perf_counter() - started), "a second")
    yield _figure("Key points against originals", 100 * done["keypoint_bytes"] / done["text_bytes"], "%")


@contextmanager
def _meanwhile(server: Server, work: Callable[[Server], Any]) -> Iterator[Future[Any]]:
    """Run `work` on a connection of its own."""
    server.close()
    with closing(Server(server.pid, server.port)) as other, ThreadPoolExecutor(1) as pool:
        yield (running := pool.submit(work, other))
        running.result()
    server.close()


def _until(work: Future[Any], asked: Sequence[Question]) -> Iterator[Question]:
    """A question asked after the work has ended would flatter the figure."""
    return itertools.takewhile(lambda _: not work.done(), asked)


def _time_command(data: Path, question: Question) -> float:
    request = team.request(question)
    asking = command(
        "context", data, "--channel", request["channel"], "--speaker", request["speaker"], "--", question.text
    )
    return seconds(lambda: subprocess.run(asking, check=True, capture_output=True, env=environment()))
