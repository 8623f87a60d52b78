"""Times every route, page and command, and reports the slowest of each kind."""

import gc
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.options import Options, Row
from benchmarks.server import TOKEN, environment, serving
from benchmarks.sweep.calls import Call, Timing, take_sample, time_call
from benchmarks.sweep.commands import commands, queries
from benchmarks.sweep.pages import pages
from benchmarks.sweep.routes import routes
from benchmarks.sweep.shapes import QUESTION, SHAPES

_SLOWEST = 5


def shapes(options: Options) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        with TemporaryDirectory() as scratch:
            data = Path(scratch, "memory")
            with serving(data, embeddings={"enabled": shape.is_embedded}) as server:
                server.ingest(shape.events(options.folder))
                server.wait_for_background()
            yield from _slowest(name, sweep(data, shape.question, shape.is_embedded, with_whole=True))


def kept(options: Options) -> Iterator[Row]:
    """On a copy of the memory that `scale` left. Of the calls that go through all of it, only an erasure is made."""
    if not options.keep or not options.keep.is_dir():
        print("Left out, since --keep names no memory.")
        return
    with TemporaryDirectory() as scratch:
        data = shutil.copytree(options.keep, Path(scratch, "memory"))
        yield from _slowest("kept", sweep(data, QUESTION, is_embedded=True, with_whole=False))


def sweep(data: Path, question: str, is_embedded: bool, *, with_whole: bool) -> Iterator[tuple[str, Timing]]:
    """Each timing comes with its kind."""

    def timed(kind: str, calls: Iterable[Call], cpu_seconds: Callable[[], float]) -> Iterator[tuple[str, Timing]]:
        for call in calls:
            if with_whole or not call.is_whole:
                yield f"{kind}, whole memory" if call.is_whole else kind, time_call(call, cpu_seconds)

    embeddings = {"enabled": is_embedded}
    variables = environment(embeddings=embeddings)
    with ExitStack() as stack:
        started = time.perf_counter()
        server = stack.enter_context(serving(data, embeddings=embeddings))
        yield "start", Timing(Call("serve", server.close), time.perf_counter() - started, None, server.cpu_seconds())
        sample, scratch = take_sample(server, question), Path(stack.enter_context(TemporaryDirectory()))
        browser = stack.enter_context(httpx.Client(base_url=f"{server.url}/console", timeout=None))
        http = httpx.Client(base_url=server.url, timeout=None, headers={"Authorization": f"Bearer {TOKEN}"})
        yield from timed("page", pages(server, browser, data, sample), server.cpu_seconds)
        yield from timed("route", routes(server, stack.enter_context(http), sample), server.cpu_seconds)
        yield from timed("process, beside a server", queries(data, sample, variables), _own_cpu_seconds)
        gc.freeze()  # or a command would pay for walking the benchmarks' own objects
        yield from timed("command", commands(server, data, scratch, sample, variables), _own_cpu_seconds)
    yield from timed("process, with no server", queries(data, sample, variables), _own_cpu_seconds)


def _own_cpu_seconds() -> float:
    """With that of the children that have ended."""
    return sum(os.times()[:4])


def _slowest(shape: str, timings: Iterable[tuple[str, Timing]]) -> Iterator[Row]:
    by_kind = defaultdict(list)
    for kind, timing in timings:
        by_kind[kind].append(timing)
    for kind, found in by_kind.items():
        for call, first, again, cpu in sorted(found, key=lambda timing: -timing.first)[:_SLOWEST]:
            yield {
                "shape": shape,
                "kind": kind,
                "call": call.name,
                "first, ms": round(1000 * first),
                "again, ms": "" if again is None else round(1000 * again),
                "CPU, ms": round(1000 * cpu),
            }
