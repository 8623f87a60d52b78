"""Hindsight with no LLM, as a peer. Its server runs from an environment of its own, and listens on 127.0.0.1 only."""

import atexit
import os
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from benchmarks.corpora import Message, Question
from benchmarks.scoring import line_of
from benchmarks.system import Peer
from benchmarks.vectors import folder_of
from memroute.settings import DEFAULT_MODEL
from memroute.store.batches import in_batches
from memroute.text.model_files import graph_in

_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_START_SECONDS = 600
_ENOUGH_TOKENS = 100_000  # it would otherwise cut its ranking short, and `pack` could not pass over a long message


class Hindsight(Peer):
    """Each history is a bank, and each message a document in it, with its time."""

    BATCH = 100

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self._client, self._bank = _server(model), f"/v1/default/banks/{uuid.uuid4().hex}"
        self._messages: dict[str, Message] = {}

    def add(self, messages: Sequence[Message]) -> None:
        for batch in in_batches(messages, self.BATCH):
            items = [{"content": line_of(m), "timestamp": m.at.isoformat(), "document_id": m.id} for m in batch]
            self._post("memories", items=items)
            self._messages.update((message.id, message) for message in batch)

    def rank(self, question: Question, limit: int) -> list[Message]:
        at = question.at.isoformat() if question.at else None
        # With the substitute model, its default floor on similarity leaves most of the budget unused.
        limits = {"max_tokens": _ENOUGH_TOKENS, "min_scores": {"semantic": 0}}
        found = self._post("memories/recall", query=question.text, query_timestamp=at, **limits)
        ids = dict.fromkeys(each["document_id"] for each in found["results"])  # a long message has several chunks
        return [self._messages[id] for id in ids][:limit]

    def close(self) -> None:
        self._client.delete(self._bank).raise_for_status()

    def _post(self, path: str, **body: Any) -> Any:
        return self._client.post(f"{self._bank}/{path}", json=body).raise_for_status().json()


@cache
def _server(model: str) -> httpx.Client:
    """One for each embedding model, with a database of its own. Both stop when the run ends."""
    if not (program := shutil.which("hindsight-api")):
        raise SystemExit("hindsight-api is not on the PATH: see benchmarks/README.md, or leave it out with --systems")
    running = ExitStack()
    atexit.register(running.close)
    folder, port = Path(running.enter_context(TemporaryDirectory())), _free_port()
    settings = {
        **_models(model),
        "LLM_PROVIDER": "none",
        "DATABASE_URL": _start_database(Path(program).resolve().parents[1], folder, running),
        "HOST": "127.0.0.1",  # its default is every interface
        "PORT": port,
        "WORKER_ENABLED": "false",
        "OTEL_TRACES_ENABLED": "false",
    }
    environment = os.environ | {f"HINDSIGHT_API_{name}": str(value) for name, value in settings.items()}
    environment["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # LiteLLM would fetch a price list as it is imported
    log = running.enter_context((folder / "log").open("w"))
    process = running.enter_context(subprocess.Popen([program], env=environment, cwd=folder, stdout=log, stderr=log))
    running.callback(process.terminate)
    client = running.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False))
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.ConnectError):
            if client.get("/health").is_success:
                return client
        time.sleep(0.5)
    raise SystemExit(f"Hindsight did not start:\n{(folder / 'log').read_text()[-3000:]}")


def _models(model: str) -> dict[str, object]:
    """Substitutes for its default models. The reranker reads only English, so Chinese keeps the order of the fusion."""
    return {
        "EMBEDDINGS_PROVIDER": "onnx",
        "EMBEDDINGS_ONNX_MODEL_ID": model,
        "EMBEDDINGS_ONNX_MODEL_PATH": graph_in(folder_of(model)),
        "EMBEDDINGS_ONNX_TOKENIZER_NAME_OR_PATH": model,
        "EMBEDDINGS_ONNX_QUERY_PREFIX": "",
        "EMBEDDINGS_ONNX_PASSAGE_PREFIX": "",
        "EMBEDDINGS_ONNX_BATCH_SIZE": 1,  # the multilingual graph takes one text at a time
        "RERANKER_PROVIDER": "onnx" if model == DEFAULT_MODEL else "rrf",
        "RERANKER_ONNX_MODEL_ID": _RERANKER,
    }


def _start_database(environment: Path, folder: Path, running: ExitStack) -> str:
    """Starts its embedded PostgreSQL and returns the URL. Left to Hindsight, that would stay in the home folder."""
    [packaged] = environment.glob("lib/*/site-packages/pg0/bin/pg0")
    program, port = shutil.copy(packaged, folder), _free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    if user:
        shutil.chown(folder, user)

    def pg0(*arguments: str) -> None:
        variables = {"HOME": str(folder), "PATH": os.environ["PATH"]}
        subprocess.run(
            [program, *arguments], env=variables, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL
        )

    pg0("start", "--port", str(port), "-c", "listen_addresses=127.0.0.1", "-c", "fsync=off")
    running.callback(pg0, "stop")
    return f"postgresql://postgres:postgres@127.0.0.1:{port}/postgres"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
