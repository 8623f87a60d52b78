"""The embedding model that the peers use for a history: the one that memroute has for its language."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from memroute.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from memroute.text.embedding import Embedder, Vector
from memroute.text.model_files import fetch_model, local_model

if TYPE_CHECKING:
    from fastembed import TextEmbedding

DIMENSIONS = 384


def folder_of(model: str) -> Path:
    return local_model(model, None) or fetch_model(model, None)


class SharedVectors:
    """Stands in for a peer's model where nothing is timed, so that two peers do not both embed each text."""

    def __init__(self, is_chinese: bool) -> None:
        self.is_chinese = is_chinese
        self.model = MULTILINGUAL_MODEL if is_chinese else DEFAULT_MODEL
        self._one = cache(self._embed)

    def embed(self, documents: str | Iterable[str], batch_size: int = 1) -> list[Vector]:
        return list(map(self._one, [documents] if isinstance(documents, str) else documents))

    def _embed(self, text: str) -> Vector:
        vector = _multilingual().embed(text) if self.is_chinese else next(iter(minilm().embed(text)))
        return np.zeros(DIMENSIONS, np.float32) if vector is None else np.asarray(vector, np.float32)


@cache
def minilm() -> "TextEmbedding":
    """The same int8 file as memroute's, on every core unless OMP_NUM_THREADS says otherwise."""
    from fastembed import TextEmbedding  # only the peers need benchmarks/requirements.txt
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=DEFAULT_MODEL)
    TextEmbedding.add_custom_model(
        DEFAULT_MODEL, PoolingType.MEAN, True, source, DIMENSIONS, "onnx/model_quantized.onnx"
    )
    return TextEmbedding(DEFAULT_MODEL, threads=int(os.environ.get("OMP_NUM_THREADS", 0)) or None)


@cache
def _multilingual() -> Embedder:
    return Embedder(folder_of(MULTILINGUAL_MODEL))
