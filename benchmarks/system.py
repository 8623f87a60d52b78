"""What the benchmarks ask of a memory, and memroute's way of doing it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import team
from benchmarks.corpora import VISITOR, Message, Question
from benchmarks.scoring import Context, pack
from benchmarks.vectors import SharedVectors
from memroute import Memory, Settings
from memroute.store.batches import in_batches

NAMES = {"memroute": "memroute", "bm25": "BM25", "fused": "BM25 + MiniLM", "mem0": "Mem0", "hindsight": "Hindsight"}
_SHORT_LINE_TOKENS = 10  # asking for a result per so many tokens fills any budget


class System(ABC):
    BATCH = 1000

    @abstractmethod
    def add(self, messages: Sequence[Message]) -> None:
        """Takes the next messages of the history, and returns once they are searchable."""

    def finish(self) -> None:  # noqa: B027
        """Returns once every message has its vector."""

    @abstractmethod
    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        """One for each budget."""

    def close(self) -> None:  # noqa: B027
        pass


class Peer(System):
    """It ranks messages, and `pack` fills the budget with them."""

    @abstractmethod
    def rank(self, question: Question, limit: int) -> list[Message]: ...

    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        ranked = self.rank(question, max(budgets) // _SHORT_LINE_TOKENS)
        return [pack(ranked, budget) for budget in budgets]


class Memroute(System):
    """The library with its defaults. Questions come from an empty channel, so all evidence has to be routed."""

    def __init__(self, folder: Path, *, embeddings: bool = True) -> None:
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self._has_embeddings, self._people = embeddings, set[str]()
        # The histories are years old, so a scheduled run would compact them at a moment left to chance.
        settings = Settings.model_validate({"compaction": {"schedule": "off"}, "embeddings": {"enabled": embeddings}})
        self.memory = self.run(Memory(folder, settings).open())
        if embeddings:
            self.finish()  # the first use downloads the model

    def add(self, messages: Sequence[Message]) -> None:
        self._people.update(message.speaker for message in messages if message.role == "user")
        for batch in in_batches(team.events(messages, self._people), self.BATCH):
            self.run(self.memory.ingest(batch))

    def finish(self) -> None:
        self.run(self.memory.wait_for_embeddings())
        embedding_worker = self.memory.services.embedding_worker
        if self._has_embeddings and not embedding_worker.embedders:
            raise SystemExit(f"memroute's embeddings are {embedding_worker.describe()}")

    def contexts(self, question: Question, budgets: Sequence[int]) -> list[Context]:
        if question.asker not in {VISITOR, *self._people}:  # they ask before they have said anything
            self._people.add(question.asker)
            self.add([])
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
def opened(name: str, shared: SharedVectors | None = None) -> Iterator[System]:
    """An empty one, with its models loaded."""
    with TemporaryDirectory() as scratch, closing(_make(name, Path(scratch), shared)) as system:
        yield system


def _make(name: str, folder: Path, shared: SharedVectors | None) -> System:
    if name == "memroute":
        return Memroute(folder)
    if name == "hindsight":
        from benchmarks.hindsight import Hindsight  # which imports this module

        return Hindsight(shared.model) if shared else Hindsight()
    from benchmarks import peers  # only they need benchmarks/requirements.txt

    if name == "mem0":
        return peers.Mem0(folder, shared)
    return peers.Fused(shared) if name == "fused" else peers.Bm25(shared)
