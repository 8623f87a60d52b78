"""Live traffic through `memroute serve`: turns a second in one chat and in many, and memory over a long mixed run."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil

from benchmarks import irc, team
from benchmarks.corpora import VISITOR, Question
from benchmarks.options import Options, Row
from benchmarks.server import Server, serving
from benchmarks.timing import percentiles, seconds, time_each

MESSAGES, CHATS, TURNS, WAITING_INGESTS, ALERTS = 100_000, 16, 400, 70, 1000
SOAK_MINUTES, SOAK_CHATS = 30, 4

_ids = count()


@contextmanager
def _workspace(options: Options) -> Iterator[tuple[Server, Iterator[team.Event], list[Question]]]:
    """A server with the IRC history's channels, that endless history, and questions from it."""
    with TemporaryDirectory() as folder, serving(Path(folder) / "data") as server:
        server.ingest(team.declarations(irc.ROOMS))
        yield server, map(team.event, irc.messages(options.folder)), irc.questions(options.folder, 2 * TURNS)


def _client(server: Server) -> closing[Server]:
    return closing(Server(server.pid, server.port))


def _say(server: Server, room: int, text: str, **more: object) -> team.Event:
    where = {"channel": team.channel(room), "id": f"live{next(_ids)}"}
    server.ingest([{"type": "message", **where, "author": team.identity(VISITOR), "text": text, **more}])
    return where


def _turn(server: Server, room: int, question: Question) -> tuple[team.Event, str]:
    """Record a message and ask for its context. Returns where the message is, and the decision."""
    where = _say(server, room, question.text)
    return where, server.call("/v1/context", team.request(question) | {"channel": where["channel"]})["decision"]


def _turns_a_second(server: Server, questions: Sequence[Question], chats: int) -> float:
    def converse(room: int) -> None:
        with _client(server) as client:
            for question in questions[room::chats]:
                _turn(client, room, question)

    with ThreadPoolExecutor(chats) as pool:
        return len(questions) / seconds(lambda: list(pool.map(converse, range(chats))))


def traffic(options: Options) -> Iterator[Row]:
    with _workspace(options) as (server, history, questions):

        def row(name: str, value: float) -> Row:
            server.close()
            server.wait_for_background()
            return {"measure": name, "value": round(value, 1)}

        size = options.messages or MESSAGES
        rate = server.ingest(islice(history, size))
        yield row("bulk ingest, messages a second", rate)
        yield row("turns a second, one chat", _turns_a_second(server, questions[: TURNS // 4], 1))
        yield row(f"turns a second, {CHATS} chats", _turns_a_second(server, questions[:TURNS], CHATS))
        yield row("context p95, ms", server.ask(questions[TURNS:])["p95, ms"])
        yield row(f"the same beside {WAITING_INGESTS} ingests", _beside_ingests(server, history, questions[TURNS:]))
        alerts = [
            {"type": "message", "channel": team.ASK, "id": f"alert{n}", "author": "slack:monitor", "text": text}
            for n, text in enumerate(f"Disk usage on db-01 is {80 + n % 20}%. Its owner is Ann." for n in range(ALERTS))
        ]
        yield row("an alert's cost over a chat line's", rate / server.ingest(alerts))


def _beside_ingests(server: Server, history: Iterator[team.Event], questions: Sequence[Question]) -> float:
    def send(batch: list[team.Event]) -> None:
        with _client(server) as client:
            client.ingest(batch)

    batches = [list(islice(history, 200)) for _ in range(WAITING_INGESTS)]
    with ThreadPoolExecutor(WAITING_INGESTS) as pool:
        sent = pool.map(send, batches)
        times = time_each(lambda question: server.call("/v1/context", team.request(question)), questions[:100])
        list(sent)
    return percentiles(times)["p95, ms"]


def soak(options: Options) -> Iterator[Row]:
    """Chats with replies, edits and deletes never pause. History arrives, and the oldest is compacted, beside them."""
    with _workspace(options) as (server, history, questions), ThreadPoolExecutor(SOAK_CHATS + 2) as pool:
        stopping, turns = Event(), list[int]()

        def repeat(work: Callable[[Server, int], object], pause: float) -> None:
            with _client(server) as client:
                for round_ in count():
                    if stopping.wait(pause):
                        return
                    if pause:
                        client.close()
                    work(client, round_)

        def chat(room: int, asked: Iterator[Question], client: Server, round_: int) -> None:
            where, decision = _turn(client, room, question := next(asked))
            _say(client, room, "Have you tried a restart?", author="slack:bot", role="assistant", decision=decision)
            if round_ % 20 == 0:
                client.ingest([{"type": "edit", **where, "text": f"{question.text} Never mind."}])
            if round_ % 100 == 50:
                client.ingest([{"type": "delete", **where}])
            turns.append(room)

        def compact(client: Server, _round: int) -> None:
            client.call("/v1/compact", {"before": next(history_times)})

        history_times = (message.at.isoformat() for message in islice(irc.messages(options.folder), 2000, None, 2000))
        loads = [
            *(pool.submit(repeat, partial(chat, n, cycle(questions[n::SOAK_CHATS])), 0) for n in range(SOAK_CHATS)),
            pool.submit(repeat, lambda client, _: client.ingest(islice(history, 500)), 10),
            pool.submit(repeat, compact, 60),
        ]
        try:
            for minute in range(1, (options.minutes or SOAK_MINUTES) + 1):
                samples = []
                for _ in range(12):
                    time.sleep(5)
                    samples.append(_megabytes(server))
                for load in filter(lambda each: each.done(), loads):
                    load.result()
                server.close()
                medians = {name: round(statistics.median(each[name] for each in samples)) for name in samples[0]}
                waiting = server.call("/v1/status")["background"]
                yield {"minute": minute, "turns": len(turns), "waiting to be embedded": waiting, **medians}
        finally:
            stopping.set()


def _megabytes(server: Server) -> dict[str, float]:
    """Mapped files, such as the index and the libraries, are resident too, but the system can take their pages back."""
    process = psutil.Process(server.pid)
    own, children = process.memory_info(), [child.memory_info() for child in process.children()]
    return {
        "resident, MB": own.rss / 2**20,
        "without mapped files": (own.rss - own.shared) / 2**20,
        "child processes, without mapped files": sum(each.rss - each.shared for each in children) / 2**20,
    }
