"""Child processes that let `serve` and `import` use more than one core, since Python runs one thread at a time.

A child is a new interpreter that opens the same memory, as any other process may. It is started when there is work
for it and stopped after a while without any. Nothing depends on one: what a child cannot do, its parent does.
"""

import ctypes
import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from typing import IO, Any, TypeVar

from memroute.errors import MemrouteError, describe_fault

log = logging.getLogger(__name__)

T = TypeVar("T")

# Opens the memory in a child, and gives what each function that runs there takes as its first argument.
Opener = Callable[[], AbstractContextManager[Any]]
LogLine = tuple[str, int, str]  # the logger's name, the level and the message

_MOST_CORES = 4  # unless the operator asks for more; each process takes memory
_CALLS_AT_ONCE = 2  # for each child, so that its next call is waiting when it finishes one
_LONGEST_WAIT_SECONDS = 0.5  # for a turn, since the calls ahead may be waiting for an LLM or the cold store
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # more than a call keeps alive, so that few calls meet a collection
_TRIM_SECONDS = 10
_IDLE_SECONDS, _START_AGAIN_SECONDS, _STOP_SECONDS = 600, 60, 5
# Ctrl-C reaches the whole process group, but it is for the parent to stop its children.
_CHILD_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import memroute.processes as p; p.serve_parent()"
)


def usable_cores() -> int:
    """How many cores to keep busy by default."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, _MOST_CORES)


def tune_memory() -> None:
    """For a process of memroute's own, once it has started. The library leaves its host's memory alone."""
    gc.freeze()  # or every full collection walks the libraries' objects, and stalls a reply
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _start_trimming()


@cache
def _start_trimming() -> None:
    """glibc keeps what a thread has freed, so without this each commit of the index would leave the process larger."""
    if sys.platform != "linux" or (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is None:
        return

    def repeat() -> None:
        while True:
            trim(0)
            time.sleep(_TRIM_SECONDS)

    threading.Thread(target=repeat, name="memroute-trim", daemon=True).start()


class Child:
    """One child process. It runs its calls one after another, in the order in which they were sent."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self.calls, self.used_at = 0, time.monotonic()
        self.is_ready = self.has_ended = False
        self.warm_up: Future[object] | None = None

    @property
    def is_warm(self) -> bool:
        return self.warm_up is not None and self.warm_up.done()

    def call(self, function: Callable[..., T], *args: object) -> T | None:
        """Run a module's function in the child. Return None if it fails there, or if the child has ended."""
        request = pickle.dumps((function, args))
        try:
            with self._sending:
                self._requests.write(request)
                self._requests.flush()
                self._receiving.acquire()  # before the next request is sent, so that each caller reads its own reply
            try:
                reply: tuple[T | None, list[LogLine]] = pickle.load(self._replies)
            finally:
                self._receiving.release()
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            if not self.has_ended:
                log.warning("a child process has ended; this one does its work until another is started")
            self.has_ended = True
            return None
        result, logged = reply
        for name, level, message in logged:
            logging.getLogger(name).log(level, "%s", message)
        return result

    def stop(self) -> None:
        """Let it finish the call in progress, and wait until it has gone."""
        self.has_ended = True
        with suppress(OSError):
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS if self.is_ready else 0)
        self._process.kill()
        self._process.wait()
        self._replies.close()


class ProcessPool:
    """Shares calls between this process and its children. It has none except inside `using`."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._children: list[Child] = []
        self._most_children = self._calls_here = 0
        self._changed = threading.Condition()
        self._start_at, self._release = 0.0, ""
        self._threads: ThreadPoolExecutor | None = None

    @contextmanager
    def using(self, processes: int) -> Iterator[None]:
        """Allow this many processes inside the block, this one included."""
        self._most_children, self._release = processes - 1, version("memroute")
        self._threads = ThreadPoolExecutor(processes - 1, "memroute-child") if processes > 1 else None
        try:
            yield
        finally:
            with self._changed:
                self._most_children, children, self._children = 0, self._children, []
                threads, self._threads = self._threads, None
            for child in children:
                child.stop()
            if threads:
                threads.shutdown()

    @property
    def ready(self) -> int:
        """How many children can take calls."""
        return len(self._ready())

    @contextmanager
    def turn(self, warm_up: Callable[[Child], object]) -> Iterator[Child | None]:
        """Wait until a process has room for a call. Yield the child, or None if the call should run here.

        A child's first call loads models and indexes. So that nobody waits for that, a new child first runs `warm_up`.
        """
        with self._changed:
            for new in self._ready():
                if self._threads and not new.warm_up:
                    new.warm_up = self._threads.submit(warm_up, new)
            if self._calls_here and not any(child.calls == 0 for child in self._ready()):
                self._start_one()
            self._changed.wait_for(
                lambda: not self._calls_here or not self._warm() or _least_busy(self._warm()), _LONGEST_WAIT_SECONDS
            )
            child = _least_busy(self._warm()) if self._calls_here else None
            self._count(child, 1)
        try:
            yield child
        finally:
            self._count(child, -1)

    def submit(self, function: Callable[..., T], *args: object) -> Future[T | None]:
        """Have a child run a module's function. The result is None if none could, and the caller then does the work."""
        with self._changed:
            if not any(child.calls == 0 for child in self._ready()):
                self._start_one()
            if self._threads and self._ready():
                return self._threads.submit(self._call, function, *args)
        declined = Future[T | None]()
        declined.set_result(None)
        return declined

    def stop_idle(self) -> float:
        """Stop the children that have had no work for a while. Return the seconds until the next look."""
        with self._changed:
            unused = [child for child in self._children if not child.calls]
            done = [child for child in unused if child.has_ended or time.monotonic() - child.used_at > _IDLE_SECONDS]
            self._children = [child for child in self._children if child not in done]
        for child in done:
            child.stop()
        return _START_AGAIN_SECONDS

    def _call(self, function: Callable[..., T], *args: object) -> T | None:
        with self._changed:
            if (child := _least_busy(self._ready())) is None:
                return None
            self._count(child, 1)
        try:
            return child.call(function, *args)
        finally:
            self._count(child, -1)

    def _ready(self) -> list[Child]:
        return [child for child in self._children if child.is_ready and not child.has_ended]

    def _warm(self) -> list[Child]:
        return [child for child in self._ready() if child.is_warm]

    def _count(self, child: Child | None, change: int) -> None:
        with self._changed:
            if child:
                child.calls, child.used_at = child.calls + change, time.monotonic()
            else:
                self._calls_here += change
            if change < 0:
                self._changed.notify()

    def _start_one(self) -> None:
        """One at a time, and only while all are well, so that a child that cannot run is not started without end."""
        if len(self._ready()) == len(self._children) < self._most_children and time.monotonic() >= self._start_at:
            try:
                self._children.append(child := Child())
            except OSError as error:
                self._start_at = time.monotonic() + _START_AGAIN_SECONDS
                log.warning("a child process cannot be started: %s", error)
            else:
                threading.Thread(target=self._open, args=[child], name="memroute-child", daemon=True).start()

    def _open(self, child: Child) -> None:
        child.is_ready = bool(child.call(self._opener, self._release))
        child.has_ended |= not child.is_ready


def _least_busy(children: list[Child]) -> Child | None:
    return min((c for c in children if c.calls < _CALLS_AT_ONCE), key=lambda c: c.calls, default=None)


class _Collector(logging.Handler):
    """Keeps a child's log lines for its parent, which knows how they should be written."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[LogLine] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] == "memroute":  # a library's line may quote a URL with a token
            self.lines.append((record.name, record.levelno, record.getMessage()))


def serve_parent() -> None:
    """The whole life of a child. It ends when its input does, so it never outlives its parent."""
    replies, collector = os.fdopen(os.dup(1), "wb"), _Collector()
    os.dup2(2, 1)  # whatever a library prints must not pass for a reply
    logging.basicConfig(handlers=[collector])
    logging.captureWarnings(True)
    with suppress(EOFError, BrokenPipeError), replies:
        opener, (release,) = pickle.load(sys.stdin.buffer)
        try:
            if release != version("memroute"):  # a newer one might upgrade the store under its parent
                raise MemrouteError("memroute has been upgraded since the server started; restart the server")
            with opener() as opened:
                tune_memory()
                _reply(replies, True, collector)
                while True:
                    function, args = pickle.load(sys.stdin.buffer)
                    _reply(replies, _attempt(function, opened, *args), collector)
        except MemrouteError as error:
            log.warning("a child process cannot open the memory: %s", error)
            _reply(replies, None, collector)


def _attempt(function: Callable[..., T], *args: object) -> T | None:
    """The parent repeats a call that fails, and raises the error itself if it meets it too."""
    try:
        return function(*args)
    except Exception as error:
        log.warning("a call failed in a child process, and is repeated in its parent: %s", describe_fault(error))
        return None


def _reply(replies: IO[bytes], result: object, collector: _Collector) -> None:
    lines, collector.lines = collector.lines, []
    replies.write(pickle.dumps((result, lines)))
    replies.flush()
