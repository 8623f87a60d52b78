"""The systems that memroute is measured beside. Each ranks messages, and `pack` fills the budget with them."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import bm25s
import numpy as np
import spacy
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from fastembed import SparseTextEmbedding, TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from benchmarks.corpora import Message, Question
from benchmarks.scoring import Context, line_of, pack
from benchmarks.system import System
from memroute.settings import DEFAULT_MODEL
from memroute.store.batches import in_batches
from memroute.text.embedding import Vector

_SHORT_LINE_TOKENS = 10  # asking for a result per so many tokens fills any budget
_FUSION_CONSTANT = 60  # the usual one of reciprocal rank fusion
_DIMENSIONS = 384


@cache
def _minilm() -> TextEmbedding:
    """The same int8 file as memroute's, on every core unless OMP_NUM_THREADS says otherwise."""
    source = ModelSource(hf=DEFAULT_MODEL)
    TextEmbedding.add_custom_model(
        DEFAULT_MODEL, PoolingType.MEAN, True, source, _DIMENSIONS, "onnx/model_quantized.onnx"
    )
    return TextEmbedding(DEFAULT_MODEL, threads=int(os.environ.get("OMP_NUM_THREADS", 0)) or None)


class SharedVectors:
    """Stands in for the model where nothing is timed, so that two peers do not both embed each text."""

    def __init__(self) -> None:
        self._one = cache(lambda text: np.asarray(next(iter(_minilm().embed(text))), np.float32))

    def embed(self, documents: str | Iterable[str], batch_size: int = 1) -> list[Vector]:
        return list(map(self._one, [documents] if isinstance(documents, str) else documents))


class Peer(System):
    @abstractmethod
    def rank(self, text: str, limit: int) -> list[Message]: ...

    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        ranked = self.rank(question.text, max(budgets) // _SHORT_LINE_TOKENS)
        return [pack(ranked, budget) for budget in budgets]


class Bm25(Peer):
    """With stemming and stop words. It is built once, in memory, and stores nothing."""

    def __init__(self) -> None:
        self._index, self._stemmer = bm25s.BM25(), Stemmer.Stemmer("english")

    def add(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._index.index(self._terms(list(map(line_of, messages))), show_progress=False)

    def rank(self, text: str, limit: int) -> list[Message]:
        [terms] = self._terms([text])
        return self._best(self._index.get_scores(terms), limit) if terms else []

    def _best(self, scores: Vector, limit: int) -> list[Message]:
        best = np.argpartition(-scores, min(limit, len(scores) - 1))[:limit]
        return [self._messages[n] for n in sorted(best, key=lambda n: (-scores[n], n)) if scores[n] > 0]

    def _terms(self, texts: list[str]) -> list[list[str]]:
        options = {"stopwords": STOPWORDS_EN_PLUS, "stemmer": self._stemmer, "show_progress": False}
        terms: list[list[str]] = bm25s.tokenize(texts, return_ids=False, **options)
        return terms


class Fused(Bm25):
    """BM25 and an exact search of MiniLM's vectors, fused by rank."""

    def __init__(self, shared: SharedVectors | None) -> None:
        super().__init__()
        self._model = shared or _minilm()

    def finish(self) -> None:
        lines = list(map(line_of, self._messages))
        by_length = sorted(range(len(lines)), key=lambda n: len(lines[n]))  # so that batches need little padding
        self._vectors = np.empty((len(lines), _DIMENSIONS), np.float32)
        self._vectors[by_length] = list(self._model.embed([lines[n] for n in by_length], batch_size=32))

    def rank(self, text: str, limit: int) -> list[Message]:
        [vector] = self._model.embed(text)
        fused: dict[Message, float] = {}
        for ranked in (super().rank(text, limit), self._best(self._vectors @ vector.astype(np.float32), limit)):
            for place, message in enumerate(ranked, 1):
                fused[message] = fused.get(message, 0) + 1 / (_FUSION_CONSTANT + place)
        return sorted(fused, key=fused.__getitem__, reverse=True)


class Mem0(Peer):
    """Without its LLM, on its embedded Qdrant, with its hybrid search. It warns and goes on if a part of that fails."""

    _OWNER = {"user_id": "benchmark"}  # noqa: RUF012

    def __init__(self, folder: Path, shared: SharedVectors | None) -> None:
        if not spacy.util.is_package("en_core_web_sm"):
            raise SystemExit("Mem0 needs spaCy's model: python -m spacy download en_core_web_sm")
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))  # it reads both as it is imported
        from mem0 import Memory
        from mem0.memory.telemetry import MEM0_TELEMETRY
        from mem0.utils.spacy_models import get_nlp_full, get_nlp_lemma

        if MEM0_TELEMETRY or get_nlp_lemma() is None or get_nlp_full() is None:
            raise SystemExit("Mem0 has its telemetry on, or could not load en_core_web_sm")
        model = _minilm()  # makes its name known to fastembed
        store = {"path": str(folder / "qdrant"), "embedding_model_dims": _DIMENSIONS}
        self._memory = Memory.from_config(
            {
                "embedder": {"provider": "fastembed", "config": {"model": DEFAULT_MODEL}},
                "vector_store": {"provider": "qdrant", "config": store},
                "llm": {"provider": "openai", "config": {"api_key": "never called"}},
                "history_db_path": str(folder / "history.db"),
            }
        )
        self._memory.embedding_model.dense_model = shared or model
        # Qdrant/bm25 has no weights: a stop-word list is all that it would download.
        (folder / "english.txt").write_text("\n".join(STOPWORDS_EN_PLUS))
        self._memory.vector_store._bm25_encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder))
        self._messages: dict[str, Message] = {}
        self._is_checked = False

    def add(self, messages: Sequence[Message]) -> None:
        for batch in in_batches(messages, self.BATCH):
            turns = [{"role": message.role, "content": line_of(message)} for message in batch]
            added = self._memory.add(turns, infer=False, **self._OWNER)["results"]
            self._messages.update(zip((each["id"] for each in added), batch, strict=True))

    def rank(self, text: str, limit: int) -> list[Message]:
        if not self._is_checked:  # a timed run throws its first calls away
            self._check_bm25()
        found = self._memory.search(text, top_k=limit, threshold=0, filters=self._OWNER)["results"]
        return [self._messages[each["id"]] for each in found]

    def close(self) -> None:
        self._memory.vector_store.client.close()
        self._memory.close()

    def _check_bm25(self) -> None:
        longest = max(map(line_of, self._messages.values()), key=len)
        found = self._memory.search(longest, filters=self._OWNER, explain=True)["results"]
        if not any(each["score_details"]["bm25_score"] for each in found):
            raise SystemExit("Mem0's BM25 is off: it adds nothing to the score of a message's own words")
        self._is_checked = True
