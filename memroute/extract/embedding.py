"""Sentence embeddings on ONNX Runtime."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memroute.errors import MemrouteError
from memroute.extract.sentences import split_sentences
from memroute.settings import DEFAULT_MODEL

Vector = NDArray[np.float32]

_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT_NAME = "afdb6f1a0e45b715/384"  # `Embedder.name` of the default model
_GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_MOST_TOKENS = 128
_PASSAGE_BYTES = 320
# A model that lacks a text's script gives every such text much the same vector.
_MOST_UNKNOWN = 0.15


class ModelError(MemrouteError):
    """A model cannot be fetched or loaded."""


class Embedder:
    """Safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        import tokenizers

        onnxruntime.disable_telemetry_events()
        graph = _graph_in(folder)
        if graph is None:
            raise ModelError(f"{folder} needs {_TOKENIZER} and one of {', '.join(_GRAPHS)}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are for answering
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MOST_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._unknown = self._tokenizer.encode("\U000e01ef\U00013000", add_special_tokens=False).ids[-1:]
            pooling = json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
            self._first_token_only = bool(pooling.get("pooling_mode_cls_token"))
            self._inputs = [each.name for each in self._session.get_inputs()]
            self.dimensions = len(self._run(self._tokenizer.encode("a").ids))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"the model in {folder} cannot be loaded: {error}") from error
        with graph.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        self.name = f"{fingerprint}{'-first' * self._first_token_only}/{self.dimensions}"

    def embed(self, text: str) -> Vector | None:
        """A unit vector, or None for a text that the model cannot read.

        One text a run: a quantised model gives a text different vectors in different company.
        """
        ids = self._tokenizer.encode(text[: 8 * _MOST_TOKENS]).ids
        if len(ids) <= 2 or sum(map(ids.count, self._unknown)) > _MOST_UNKNOWN * (len(ids) - 2):
            return None
        return self._run(ids)

    def _run(self, ids: list[int]) -> Vector:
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


def best_similarities(data: Mapping[int, bytes], query: Vector) -> dict[int, float]:
    """For each message, the cosine of its closest passage."""
    if not data:
        return {}
    starts = np.cumsum([0, *map(len, data.values())])[:-1] // len(query)
    best = np.maximum.reduceat(similarities(b"".join(data.values()), query), starts)
    return dict(zip(data, best.tolist(), strict=True))


def local_model(model: str, revision: str | None) -> Path | None:
    """The model's folder, if it is on this machine already."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if model.startswith(("/", ".", "~")):
        raise ModelError(f"embeddings.model names the folder {model}, which does not exist")
    from huggingface_hub.constants import HF_HUB_CACHE

    # A commit's place in the cache is documented, and the hub's client is slow to import.
    revision = _pinned(model, revision)
    folder = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "snapshots", revision or "main")
    if (folder / _TOKENIZER).is_file() and _graph_in(folder):
        return folder
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(model, _TOKENIZER, revision=revision)
    except ValueError as error:
        raise ModelError(f"embeddings.model is neither a folder nor a model's name: {error}") from None
    return Path(found).parent if isinstance(found, str) and _graph_in(Path(found).parent) else None


def fetch_model(model: str, revision: str | None) -> Path:
    """Download from Hugging Face into its cache, with its progress bar."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, hf_hub_download

    revision = _pinned(model, revision)
    try:
        files = [_GRAPHS[0]]
        if model != DEFAULT_MODEL:
            offered = {
                file.rfilename for file in HfApi().model_info(model, revision=revision, timeout=20).siblings or ()
            }
            files = [name for name in _GRAPHS if name in offered][:1]
            if not files:
                raise FileNotFoundError("it has no ONNX file; export it to a folder and name that")
            files += offered & {_POOLING}
        for name in files:
            hf_hub_download(model, name, revision=revision)
        return Path(hf_hub_download(model, _TOKENIZER, revision=revision)).parent  # last: it marks the rest as there
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise ModelError(
            f"{model} could not be fetched: {str(error).splitlines()[0] if str(error) else error!r}"
        ) from error


def _pinned(model: str, revision: str | None) -> str | None:
    return revision or (_DEFAULT_REVISION if model == DEFAULT_MODEL else None)


def _graph_in(folder: Path) -> Path | None:
    graphs = (folder / name for name in _GRAPHS if (folder / name).is_file())
    return next(graphs, None) if (folder / _TOKENIZER).is_file() else None
