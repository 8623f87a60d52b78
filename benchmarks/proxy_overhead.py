"""Measures the time that the proxy adds to a chat completion, and prints its median and 95th percentile.

    python benchmarks/proxy_overhead.py IRC_FOLDER

The same requests go to a stand-in LLM directly and through `memroute serve`, each in a process of its own. What is
added is a proxied call's time less the median direct call's: the token check, the context, the extra hop, and
recording the turn and the reply durably. The history and the questions are real ones, from the IRC logs.

A reply is applied just after it is sent. Whole and streamed calls alternate with the direct ones, so that is done
before the next one comes. Back to back, each call follows the last at once, and so waits for it too.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import history
import httpx

TARGET_MS, WARM_UP, TOKEN = 15, 30, "benchmark"
KINDS = ("whole", "streamed", "back to back")


class StandIn(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(request["think_ms"] / 1000)
        said = {"role": "assistant", "content": request["answer"]}
        reply = json.dumps(
            {"choices": [{"index": 0, "delta" if request["stream"] else "message": said, "finish_reason": "stop"}]}
        )
        body = (f"data: {reply}\n\ndata: [DONE]\n\n" if request["stream"] else reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request["stream"] else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def stand_in() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        process = get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.terminate()


@contextmanager
def memroute(llm: str, embeddings: bool) -> Iterator[str]:
    settings = {
        "MEMROUTE_TOKEN": TOKEN,
        "MEMROUTE_LLM": json.dumps({"url": f"{llm}/v1", "model": "stand-in", "extract_facts": False}),
        "MEMROUTE_EMBEDDINGS__ENABLED": str(embeddings),
        "MEMROUTE_COMPACTION__SCHEDULE": "off",
    }
    with tempfile.TemporaryDirectory() as data:
        command = [sys.executable, "-m", "memroute", "serve", "--data", data, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | settings) as server:
            try:
                yield next(found[0] for line in server.stderr or () if (found := re.search(r"http://[\d.:]+", line)))
            finally:
                server.terminate()


def timed(http: httpx.Client, url: str, body: dict[str, Any]) -> float:
    started = time.perf_counter()
    http.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path, metavar="IRC_FOLDER")
    parser.add_argument("--messages", type=int, default=10_000, help="in the memory beforehand")
    parser.add_argument("--calls", type=int, default=300, help="of each kind")
    parser.add_argument("--think-ms", type=float, default=50, help="the LLM's time, during which the turn is recorded")
    parser.add_argument("--embeddings", action="store_true")
    options = parser.parse_args()
    logs = history.read_logs(options.logs)
    said, asked = history.messages(logs), iter(history.questions(logs, len(KINDS) * (WARM_UP + options.calls)))
    patient = httpx.HTTPTransport(retries=7)  # the port is announced just before it opens
    with (
        stand_in() as llm,
        memroute(llm, options.embeddings) as proxy,
        httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, transport=patient, timeout=None) as http,
    ):
        events = [*history.declarations(), *islice(said, options.messages)]
        for start in range(0, len(events), 5000):
            http.post(f"{proxy}/v1/events", json={"events": events[start : start + 5000]}).raise_for_status()
        http.post(f"{proxy}/v1/embed").raise_for_status()
        bot = http.post(f"{proxy}/v1/tokens", json={"name": "bot", "role": "bot"}).raise_for_status().json()
        http.headers["Authorization"] = f"Bearer {bot['token']}"
        print(f"{options.messages:,} messages, an LLM that takes {options.think_ms:g} ms, target p95 {TARGET_MS} ms")
        for kind in KINDS:
            bodies = [
                {
                    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}],
                    "stream": kind == "streamed",
                    "think_ms": options.think_ms,
                    "answer": next(said)["text"],
                    "memroute": {"channel": history.ASK, "speaker": history.ASKER},
                }
                for question in islice(asked, WARM_UP + options.calls)
            ]
            if kind == "back to back":
                direct, proxied = ([timed(http, url, body) for body in bodies] for url in (llm, proxy))
            else:
                pairs = [(timed(http, llm, body), timed(http, proxy, body)) for body in bodies]
                direct, proxied = map(list, zip(*pairs, strict=True))
            usual = statistics.median(direct[WARM_UP:])
            added = statistics.quantiles([took - usual for took in proxied[WARM_UP:]], n=100)
            print(f"{kind:<13} added p50 {added[49]:.1f} ms, p95 {added[94]:.1f} ms")


if __name__ == "__main__":
    main()
