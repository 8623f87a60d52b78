"""A question's vector for each embedding model, and how close stored messages are to it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field

import numpy as np

from memroute.index import View
from memroute.scope import Scope
from memroute.store.vectors import MAIN, Vectors
from memroute.text import embedding
from memroute.text.embedding import Embedder, Vector

# The index compares one bit for each dimension, which often misplaces a close message by a few dozen ranks.
_SHORTLIST = 4


@dataclass
class Meaning:
    """A model embeds the question only when a visible message has vectors of that model."""

    embedders: Sequence[Embedder]  # by the number that the store gives each model
    pool: Executor
    text: str
    english: Callable[[], str]  # for a model that reads only English: the text, or a Chinese one word by word
    _vectors: dict[int, Vector | None] = field(default_factory=dict)

    def nearest(self, view: View, scope: Scope, limit: int) -> Future[list[list[int]]]:
        """For each model, a shortlist of keys that should hold the `limit` closest messages in the scope.

        ONNX Runtime and NumPy release the interpreter, so this runs in another thread while words are searched.
        """
        models = view.models_in(scope)
        if MAIN in models:
            self.english()  # it may read the store, which only this thread can do; it keeps its result

        def search() -> list[list[int]]:
            vectors = ((model, self._vector(model)) for model in models)
            return [
                view.nearest(vector, scope, _SHORTLIST * limit, model)
                for model, vector in vectors
                if vector is not None
            ]

        return self.pool.submit(search)

    def closeness(self, stored: Mapping[int, Vectors]) -> dict[int, float]:
        """For each message, by how many standard deviations its best passage is closer than unrelated text."""
        found: dict[int, float] = {}
        for model in {each.model for each in stored.values()}:
            if (vector := self._vector(model)) is not None:
                own = {key: each.data for key, each in stored.items() if each.model == model}
                scores = self.embedders[model].standardise(embedding.best_similarities(own.values(), vector), vector)
                found.update(zip(own, scores.tolist(), strict=True))
        return found

    def passage_cosines(self, stored: Vectors) -> list[float]:
        vector = self._vector(stored.model)
        return [] if vector is None else list(embedding.similarities(stored.data, vector).tolist())

    def direction(self, stored: Vectors) -> Vector:
        """One unit vector for a whole message. Those of different models are unrelated, so their cosine is near 0."""
        passages = np.frombuffer(stored.data, dtype=np.int8).reshape(-1, self.embedders[0].dimensions)
        total: Vector = passages.sum(axis=0, dtype=np.float32)
        return total / np.float32(np.linalg.norm(total) + 1e-9)

    def _vector(self, model: int) -> Vector | None:
        if model >= len(self.embedders):  # this process has not loaded it yet
            return None
        if model not in self._vectors:
            embedder = self.embedders[model]
            self._vectors[model] = embedder.embed(self.text if embedder.reads_chinese else self.english())
        return self._vectors[model]
