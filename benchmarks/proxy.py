"""The time that the proxy adds to a chat completion, on words alone.

The same requests go to a stand-in LLM directly and through `memroute serve`, each in a process of its own. What is
added is a proxied call's time less the median direct call's: the token check, the context, the extra hop, and
recording the turn and the reply durably. The history and the questions are real ones, from the IRC logs.

A reply is applied just after it is sent. Whole and streamed calls alternate with the direct ones, so that is done
before the next one comes. Back to back, each call follows the last at once, and so waits for it too.
"""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from benchmarks import irc, team
from benchmarks.corpora import Question
from benchmarks.options import Options, Row
from benchmarks.server import serving
from benchmarks.timing import percentiles, seconds

MESSAGES, CALLS, WARM_UP = 10_000, 200, 30
_KINDS = ("whole", "streamed", "back to back")
_THINKING_SECONDS = 0.05  # the LLM's time, during which the turn is recorded


def proxy(options: Options) -> Iterator[Row]:
    said, asked = irc.messages(options.folder), iter(irc.questions(options.folder, len(_KINDS) * (WARM_UP + CALLS)))
    with (
        _stand_in() as llm,
        TemporaryDirectory() as scratch,
        serving(
            Path(scratch),
            llm={"url": f"{llm}/v1", "model": "stand-in", "extract_facts": False},
            embeddings={"enabled": False},
        ) as server,
        httpx.Client(timeout=None) as http,
    ):
        server.ingest(chain(team.declarations(irc.ROOMS), map(team.event, islice(said, options.messages or MESSAGES))))
        http.headers["Authorization"] = f"Bearer {server.call('/v1/tokens', {'name': 'bot', 'role': 'bot'})['token']}"

        def timed(url: str, body: dict[str, Any]) -> float:
            return seconds(lambda: http.post(f"{url}/v1/chat/completions", json=body).raise_for_status())

        for kind in _KINDS:
            bodies = [_body(each, next(said).text, kind == "streamed") for each in islice(asked, WARM_UP + CALLS)]
            if kind == "back to back":
                direct, proxied = ([timed(url, body) for body in bodies] for url in (llm, server.url))
            else:
                pairs = [(timed(llm, body), timed(server.url, body)) for body in bodies]
                direct, proxied = map(list, zip(*pairs, strict=True))
            usual = statistics.median(direct[WARM_UP:])
            yield {"added to a completion": kind, **percentiles([took - usual for took in proxied[WARM_UP:]])}


def _body(question: Question, answer: str, stream: bool) -> dict[str, Any]:
    return {
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question.text}],
        "stream": stream,
        "answer": answer,  # for the stand-in to give
        "memroute": {"channel": team.ASK, "speaker": team.identity(question.asker)},
    }


class _StandIn(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(_THINKING_SECONDS)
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
def _stand_in() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _StandIn) as server:
        process = get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.terminate()
