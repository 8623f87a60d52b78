"""Sentence embeddings on ONNX Runtime."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memroute.text.model_files import GRAPHS, POOLING, SENTENCEPIECE, TOKENIZER, ModelError, graph_in
from memroute.text.tokens import split_sentences

Vector = NDArray[np.float32]

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_MOST_TOKENS = 128
_PASSAGE_BYTES = 320
_VECTORS_REMEMBERED = 512
# A model that lacks a text's script gives every such text much the same vector.
_MOST_UNKNOWN = 0.15


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """ONNX Runtime reads this variable as it starts. Afterwards the host program's environment is as it was."""
    is_ours = _NO_TELEMETRY not in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_NO_TELEMETRY, None)


class Embedder:
    """Turns a text into a unit vector with one ONNX model. Safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        with _without_telemetry():
            import onnxruntime

        onnxruntime.disable_telemetry_events()
        graph = graph_in(folder)
        if graph is None:
            raise ModelError(f"{folder} needs {TOKENIZER} and one of {', '.join(GRAPHS)}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are for answering
        try:
            with _without_telemetry():
                self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            self._encode = _load_tokenizer(folder)
            self._unknown = self._encode("\U000e01ef\U00013000")[1:-1][-1:]
            pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).exists() else {}
            self._first_token_only = bool(pooling.get("pooling_mode_cls_token"))
            self._inputs = [each.name for each in self._session.get_inputs()]
            self.dimensions = len(self._run(self._encode("a")))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"the model in {folder} cannot be loaded: {error}") from error
        with graph.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        self.name = f"{fingerprint}{'-first' * self._first_token_only}/{self.dimensions}"
        # A live message is embedded twice: as a question, and to be stored.
        self._remembered = lru_cache(_VECTORS_REMEMBERED)(self._run)
        self.reads_chinese = self._ids("会议推迟到星期五") is not None

    def embed(self, text: str) -> Vector | None:
        """A unit vector, or None for a text that the model cannot read.

        Texts are not batched, since a quantised model's vector for a text depends on the rest of its batch.
        """
        return None if (ids := self._ids(text)) is None else self._remembered(tuple(ids))

    def standardise(self, cosines: Vector, query: Vector) -> Vector:
        """Cosines with the query as standard deviations above chance, which mean the same for every model."""
        centre, spread = self._chance
        scores: Vector = (cosines - np.einsum("i,i->", centre, query)) / spread
        return scores

    @property
    def centre(self) -> Vector:
        """The mean vector of a fixed set of unrelated lines."""
        return self._chance[0]

    @cached_property
    def _chance(self) -> tuple[Vector, np.float32]:
        """The mean vector of unrelated lines, and the spread of their cosines with one another.

        The lines are fixed. A history's own would be too few in a small one, and would include hidden messages.
        """
        lines = files(__package__).joinpath("reference.txt").read_text(encoding="utf-8").splitlines()[1:]
        vectors = np.array([self._run(self._encode(line)) for line in lines if line.isascii() != self.reads_chinese])
        cosines = np.einsum("ik,jk->ij", vectors, vectors)[np.triu_indices(len(vectors), 1)]
        return vectors.mean(axis=0), cosines.std()

    def _ids(self, text: str) -> list[int] | None:
        ids = self._encode(text[: 8 * _MOST_TOKENS])
        is_readable = len(ids) > 2 and sum(map(ids.count, self._unknown)) <= _MOST_UNKNOWN * (len(ids) - 2)
        return ids if is_readable else None

    def _run(self, ids: Sequence[int]) -> Vector:
        tokens = np.array([ids], dtype=np.int64)
        given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        outputs = self._session.run(None, {name: given[name] for name in self._inputs})
        states = min(outputs, key=np.ndim)[0]  # a graph that pools by itself has an output for that
        vector: Vector = states if states.ndim == 1 else states[0] if self._first_token_only else states.mean(axis=0)
        return vector / np.float32(np.linalg.norm(vector))


def passages(text: str) -> list[list[str]]:
    """A text's sentences, in runs short enough for one vector to stand for each."""
    runs: list[list[str]] = []
    size = _PASSAGE_BYTES
    for sentence in split_sentences(text):
        length = len(sentence.encode())
        if size + length > _PASSAGE_BYTES and size > _PASSAGE_BYTES // 4:
            runs.append([])
            size = 0
        runs[-1].append(sentence)
        size += length
    return runs


def quantise(vector: Vector) -> bytes:
    return bytes(np.round(vector * (127 / np.abs(vector).max())).astype(np.int8))


def similarities(data: bytes, query: Vector) -> Vector:
    """The cosine between the query and each quantised vector in `data`."""
    vectors = np.frombuffer(data, dtype=np.int8).reshape(-1, len(query)).astype(np.float32)
    # Not `@`: BLAS would wake its threads, which then spin.
    cosines: Vector = np.einsum("ij,j->i", vectors, query) / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-9)
    return cosines


def best_similarities(data: Collection[bytes], query: Vector) -> Vector:
    """For each message's vectors, the cosine of its closest passage."""
    starts = np.cumsum([0, *map(len, data)])[:-1] // len(query)
    return np.maximum.reduceat(similarities(b"".join(data), query), starts)


def _load_tokenizer(folder: Path) -> Callable[[str], list[int]]:
    """From a text to its ids, with those that mark its start and end."""
    if (folder / TOKENIZER).is_file():
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MOST_TOKENS)
        compiled = tokenizer.compile()
        return lambda text: list(compiled.encode(text).ids)
    from sentencepiece import SentencePieceProcessor

    # XLM-RoBERTa's vocabulary takes 55 MB in this form and 390 MB as tokenizer.json. That model numbers the start
    # 0, the end 2 and the unknown 3, and every other piece one higher than SentencePiece does.
    pieces = SentencePieceProcessor(str(folder / SENTENCEPIECE))
    return lambda text: [0, *(piece + 1 if piece else 3 for piece in pieces.encode(text)[: _MOST_TOKENS - 2]), 2]
