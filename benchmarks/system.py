"""What the benchmarks ask of a memory, and memroute's way of doing it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from benchmarks import team
from benchmarks.corpora import Message, Question
from benchmarks.scoring import Context
from memroute import Memory, Settings
from memroute.store.batches import in_batches

if TYPE_CHECKING:
    from benchmarks.peers import SharedVectors

NAMES = {"memroute": "memroute", "bm25": "BM25", "fused": "BM25 + MiniLM", "mem0": "Mem0"}


class System(ABC):
    BATCH = 1000

    @abstractmethod
    def add(self, messages: Sequence[Message]) -> None:
        """Takes the whole history, and returns once it is searchable."""

    def finish(self) -> None:  # noqa: B027
        """Returns once every message has its vector."""

    @abstractmethod
    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        """One for each budget."""

    def close(self) -> None:  # noqa: B027
        pass


class Memroute(System):
    """The library with its defaults. Questions come from an empty channel, so all evidence has to be routed."""

    def __init__(self, folder: Path, *, embeddings: bool = True) -> None:
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        # The histories are years old, so a scheduled run would compact them at a moment left to chance.
        settings = Settings.model_validate({"compaction": {"schedule": "off"}, "embeddings": {"enabled": embeddings}})
        self.memory = self.run(Memory(folder, settings).open())
        if embeddings:
            self.finish()  # the first use downloads the model

    def add(self, messages: Sequence[Message]) -> None:
        for batch in in_batches(team.events(messages), self.BATCH):
            self.run(self.memory.ingest(batch))

    def finish(self) -> None:
        self.run(self.memory.wait_for_embeddings())
        embedding_worker = self.memory.services.embedding_worker
        if embedding_worker.problem:
            raise SystemExit(f"memroute's embeddings are {embedding_worker.describe()}")

    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        return [self._context(question, budget) for budget in budgets]

    def close(self) -> None:
        self.run(self.memory.close())
        self._runner.close()

    def _context(self, question: Question, budget: int) -> Context:
        context = self.run(self.memory.context(**team.request(question), budget=budget))
        shown: dict[str, str] = {}
        for item in context.items:
            for source in item.sources:
                shown[source.id] = f"{shown.get(source.id, '')} {item.text}"
        return Context(context.text, shown)


@contextmanager
def opened(name: str, shared: "SharedVectors | None" = None) -> Iterator[System]:
    """An empty one, with its models loaded."""
    with TemporaryDirectory() as scratch, closing(_make(name, Path(scratch), shared)) as system:
        yield system


def _make(name: str, folder: Path, shared: "SharedVectors | None") -> System:
    if name == "memroute":
        return Memroute(folder)
    from benchmarks import peers  # only they need benchmarks/requirements.txt

    if name == "mem0":
        return peers.Mem0(folder, shared)
    return peers.Fused(shared) if name == "fused" else peers.Bm25()
