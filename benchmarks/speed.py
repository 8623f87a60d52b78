"""Ingest, context, compaction and the console's pages, timed over HTTP against the real `memroute serve`.

    python benchmarks/speed.py IRC_FOLDER [--messages 1000000]

IRC_FOLDER is `data/train` of https://github.com/jkkummerfeld/irc-disentanglement. Linux only, for /proc.
"""

import argparse
import http.client
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import history
from sqlalchemy import select

from memroute.store import Database, tables, vectors
from memroute.store.batches import in_batches

TOKEN = "benchmark"
REALLY_EMBEDDED = 20_000


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3600)

    def call(self, path, body=None, headers=None):
        headers = headers or {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        self.connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        reply = self.connection.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise SystemExit(f"{path} answered {reply.status}: {content[:200]}")
        return json.loads(content) if content.startswith(b"{") else content

    def ingest(self, events):
        """Messages a second, until they are searchable."""
        started, count = time.perf_counter(), 0
        for batch in in_batches(events, 1000):
            count += self.call("/v1/events", {"events": batch})["accepted"]
        return count / (time.perf_counter() - started)

    def ask(self, texts):
        times = []
        for text in texts:
            started = time.perf_counter()
            self.call("/v1/context", {"channel": history.ASK, "speaker": history.ASKER, "text": text})
            times.append(1000 * (time.perf_counter() - started))
        return f"p50 {statistics.median(times):.1f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms"

    def resident(self):
        fields = dict(line.split(":") for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines())
        return f"{int(fields['VmRSS'].split()[0]) / 1024:.0f} MB"

    @contextmanager
    def meanwhile(self, work):
        """Run `work` on a connection of its own."""
        thread = threading.Thread(target=work, args=[Server(self.process, self.port)])
        thread.start()
        time.sleep(1)
        yield thread
        thread.join()
        self.connection.close()  # the server has dropped it by now


@contextmanager
def serving(data, *, embeddings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"TOKEN": TOKEN, "COMPACTION__SCHEDULE": "off", "EMBEDDINGS__ENABLED": str(embeddings)}
    environment = os.environ | {f"MEMROUTE_{name}": value for name, value in settings.items()}
    with subprocess.Popen(command("serve", data, "--port", port), env=environment) as process:
        server = Server(process, port)
        try:
            while process.poll() is None:
                try:
                    server.call("/healthz")
                    break
                except OSError:
                    server.connection.close()
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def command(name, data, *more):
    return [sys.executable, "-m", "memroute", name, "--data", str(data), *map(str, more)]


def report(label, figure):
    print(f"{label}: {figure}", flush=True)


def lend_vectors(data):
    """Give every waiting message one of the vectors made so far. Embedding a million takes twenty minutes."""
    with closing(Database(data / "memroute.db")) as database:
        with database.read() as connection:
            made = [each.data for each in vectors.after(connection, 0)]
            waiting = connection.execute(select(tables.backlog)).all()
        lent = itertools.cycle(made)
        for batch in in_batches(waiting, 50_000):
            with database.write() as connection:
                vectors.put(connection, {key: next(lent) for _, key in batch})
                vectors.dequeue(connection, batch)


def bytes_a_message(server, data):
    status = server.call("/v1/status")
    index = sum(path.stat().st_size for path in (data / "index").rglob("*") if path.is_file())
    sizes = {"store": status["store_bytes"], "index": index, "cold": status["cold_bytes"]}
    return ", ".join(f"{name} {size / status['messages']:.0f}" for name, size in sizes.items())


def time_command(data, text):
    started = time.perf_counter()
    asking = command("context", data, text, "--channel", history.ASK, "--speaker", history.ASKER)
    subprocess.run(asking, check=True, capture_output=True, env=os.environ | {"MEMROUTE_TOKEN": TOKEN})
    return f"{time.perf_counter() - started:.2f} s"


def by_words(data, events, asked, size):
    with serving(data, embeddings=False) as server:
        server.ingest(history.declarations())
        for total, count in ((size // 10, size // 10), (size, size - size // 10)):
            report(f"ingest up to {total:,}", f"{server.ingest(itertools.islice(events, count)):,.0f} a second")
            report(f"context at {total:,}, words alone", server.ask(asked))
        report("resident, words alone", server.resident())


def with_meaning(data, events, asked):
    with serving(data, embeddings=True) as server:
        report("context while embedding", server.ask(asked))
        started, waiting = time.perf_counter(), server.call("/v1/status")["background"]
        while (left := server.call("/v1/status")["background"]) > max(0, waiting - REALLY_EMBEDDED):
            time.sleep(2)
        report("embedding", f"{(waiting - left) / (time.perf_counter() - started):,.0f} a second")
    lend_vectors(data)
    with serving(data, embeddings=True) as server:
        report("context, fully embedded", server.ask(asked))
        report("resident, fully embedded", server.resident())
        report("bytes a message, hot", bytes_a_message(server, data))
        report("`memroute context` through the server", time_command(data, asked[0]))
        server.connection.close()
        with server.meanwhile(lambda other: other.ingest(itertools.islice(events, 20_000))):
            report("context during ingest", server.ask(asked))
        while server.call("/v1/status")["background"]:
            time.sleep(2)
        with server.meanwhile(compact):
            report("context during compaction", server.ask(asked))
        report("context, all cold", server.ask(asked))
        report("bytes a message, all cold", bytes_a_message(server, data))
        report("resident at the end", server.resident())
    report("`memroute context` with no server", time_command(data, asked[0]))


def compact(server):
    started = time.perf_counter()
    done = server.call("/v1/compact", {"before": "2100-01-01T00:00:00Z"})
    report("compaction", f"{done['messages'] / (time.perf_counter() - started):,.0f} a second")
    report("key points against originals", f"{done['keypoint_bytes'] / done['text_bytes']:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path, metavar="IRC_FOLDER")
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--keep", type=Path, help="leave the memory in this new folder")
    arguments = parser.parse_args()
    logs = history.read_logs(arguments.logs)
    events, asked = history.messages(logs), history.questions(logs, 400)
    with tempfile.TemporaryDirectory() as scratch:
        data = arguments.keep or Path(scratch)
        by_words(data, events, asked, arguments.messages)
        with_meaning(data, events, asked)


if __name__ == "__main__":
    main()
