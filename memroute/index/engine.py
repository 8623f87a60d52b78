"""The interface between the index and a search library: analysed terms and a scope go in, scored blocks come out."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from memroute.clock import BEGINNING, END
from memroute.errors import InvalidInputError
from memroute.scope import Scope
from memroute.store.blocks import IndexedBlock

CHINESE = "script:han"  # a term of every block that has Chinese in it
_HAN = re.compile("[\u3400-\u9fff]")


class Hit(NamedTuple):
    """A block that a search found, with its score."""

    block: int
    channel: int
    first_at: int
    last_at: int
    score: float


class Search(NamedTuple):
    """A keyword query: weighted terms, the scope to search and an optional time range."""

    weights: Mapping[str, float]  # a block needs one of these terms; with none, any block will do
    scope: Scope  # never empty
    limit: int
    start: int = BEGINNING
    end: int = END
    newest: bool = False  # the latest blocks instead of the best


class Snapshot(Protocol):
    """One committed state of an engine. Several threads may use it at once."""

    def size(self, scope: Scope, without: frozenset[int]) -> int:
        """How many blocks there are, leaving out those with these keys."""

    def count(self, term: str, scope: Scope, without: frozenset[int]) -> int:
        """How many blocks hold the term.

        It may overcount for a common term or a complex scope, but never undercounts.
        """

    def search(self, search: Search) -> list[Hit]:
        """Scored by BM25, with the given weights in place of the engine's own."""


class Engine(Protocol):
    """A search library's index in one folder."""

    # If set, the engine replaces whole parts of this many block keys, and keeps no trace of their earlier versions.
    part_blocks: int | None

    def write(self, contents: Iterable[IndexedBlock], *, replace: bool) -> None:
        """Add these blocks in one durable commit. The caller holds the index's lock.

        With `part_blocks`, they must be all the blocks of the parts concerned, in order of key.
        """

    def snapshot(self) -> Snapshot: ...


class _PanicsAsErrors:
    """A panic in Rust arrives as a BaseException, which `except Exception` lets through. It cannot be imported."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if type(error).__name__ == "PanicException":
            raise ValueError("the search engine panicked") from error


panics_as_errors = _PanicsAsErrors()


def open_engine(name: str, folder: Path, *, create: bool = False) -> Engine:
    """A missing or damaged index is an OSError or a ValueError, here or in `snapshot`; never an empty index."""
    if name == "tantivy":
        from memroute.index.tantivy_engine import TantivyEngine

        return TantivyEngine(folder, create=create)
    try:
        from memroute.index.whoosh_engine import WhooshEngine
    except ModuleNotFoundError:
        raise InvalidInputError("index.engine is whoosh, which needs the `whoosh` extra of memroute") from None
    return WhooshEngine(folder, create=create)


def searchable(content: IndexedBlock) -> IndexedBlock:
    """A Chinese word is also found by each of its characters, which words of like meaning often share."""
    if content.terms.isascii():
        return content
    characters = set(_HAN.findall(content.terms))
    return content._replace(terms=" ".join([content.terms, *characters, CHINESE])) if characters else content


def idf(holding: int, total: int) -> float:
    return math.log(1 + (max(total - holding, 0) + 0.5) / (holding + 0.5))
