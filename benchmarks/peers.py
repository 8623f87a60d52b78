"""The systems that memroute is measured beside. Each ranks messages, and `pack` fills the budget with them."""

import os
from collections.abc import Sequence
from pathlib import Path

import bm25s
import numpy as np
import rjieba
import spacy
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from fastembed import SparseTextEmbedding

from benchmarks.corpora import Message, Question
from benchmarks.scoring import line_of
from benchmarks.system import Peer
from benchmarks.vectors import DIMENSIONS, SharedVectors, minilm
from memroute.settings import DEFAULT_MODEL
from memroute.store.batches import in_batches
from memroute.text.embedding import Vector

_FUSION_CONSTANT = 60  # the usual one of reciprocal rank fusion


class Bm25(Peer):
    """With stemming and stop words, and jieba for Chinese. It is built anew, in memory, at each `add`."""

    def __init__(self, shared: SharedVectors | None) -> None:
        self._is_chinese, self._stemmer = bool(shared and shared.is_chinese), Stemmer.Stemmer("english")
        self._messages: list[Message] = []

    def add(self, messages: Sequence[Message]) -> None:
        self._messages += messages
        self._index = bm25s.BM25()
        self._index.index(self._terms(list(map(line_of, self._messages))), show_progress=False)

    def rank(self, question: Question, limit: int) -> list[Message]:
        [terms] = self._terms([question.text])
        return self._best(self._index.get_scores(terms), limit) if terms else []

    def _best(self, scores: Vector, limit: int) -> list[Message]:
        best = np.argpartition(-scores, min(limit, len(scores) - 1))[:limit]
        return [self._messages[n] for n in sorted(best, key=lambda n: (-scores[n], n)) if scores[n] > 0]

    def _terms(self, texts: list[str]) -> list[list[str]]:
        options = {"stopwords": STOPWORDS_EN_PLUS, "stemmer": self._stemmer, "show_progress": False}
        if self._is_chinese:
            texts = [" ".join(rjieba.cut_for_search(text)) for text in texts]
            options["token_pattern"] = r"\w+"  # the default drops words of one character
        terms: list[list[str]] = bm25s.tokenize(texts, return_ids=False, **options)
        return terms


class Fused(Bm25):
    """BM25 and an exact search of MiniLM's vectors, fused by rank."""

    def __init__(self, shared: SharedVectors | None) -> None:
        super().__init__(shared)
        self._model = shared or minilm()

    def finish(self) -> None:
        lines = list(map(line_of, self._messages))
        by_length = sorted(range(len(lines)), key=lambda n: len(lines[n]))  # so that batches need little padding
        self._vectors = np.empty((len(lines), DIMENSIONS), np.float32)
        self._vectors[by_length] = list(self._model.embed([lines[n] for n in by_length], batch_size=32))

    def rank(self, question: Question, limit: int) -> list[Message]:
        [vector] = self._model.embed(question.text)
        fused: dict[Message, float] = {}
        for ranked in (super().rank(question, limit), self._best(self._vectors @ vector.astype(np.float32), limit)):
            for place, message in enumerate(ranked, 1):
                fused[message] = fused.get(message, 0) + 1 / (_FUSION_CONSTANT + place)
        return sorted(fused, key=fused.__getitem__, reverse=True)


class Mem0(Peer):
    """Without its LLM, on its embedded Qdrant, with its hybrid search. It warns and goes on if a part of that fails."""

    _OWNER = {"user_id": "benchmark"}  # noqa: RUF012

    def __init__(self, folder: Path, shared: SharedVectors | None) -> None:
        if not spacy.util.is_package("en_core_web_sm"):
            raise SystemExit("Mem0 needs spaCy's model: python -m spacy download en_core_web_sm")
        os.environ["MEM0_DIR"] = str(folder)  # it reads this as it is imported
        from mem0 import Memory
        from mem0.memory.telemetry import MEM0_TELEMETRY
        from mem0.utils.spacy_models import get_nlp_full, get_nlp_lemma

        if MEM0_TELEMETRY or get_nlp_lemma() is None or get_nlp_full() is None:
            raise SystemExit("Mem0 has its telemetry on, or could not load en_core_web_sm")
        model = minilm()  # makes its name known to fastembed
        store = {"path": str(folder / "qdrant"), "embedding_model_dims": DIMENSIONS}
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

    def rank(self, question: Question, limit: int) -> list[Message]:
        if not self._is_checked:  # a timed run throws its first calls away
            self._check_bm25()
        found = self._memory.search(question.text, top_k=limit, threshold=0, filters=self._OWNER)["results"]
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
