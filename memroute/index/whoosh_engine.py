"""The optional keyword engine, on Whoosh. It is slower than Tantivy, and an erasure rebuilds its whole index."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from whoosh import analysis, fields, index, query, scoring

from memroute.clock import BEGINNING, END
from memroute.index.engine import Hit, Search
from memroute.scope import Scope
from memroute.store.blocks import IndexedBlock


class WhooshEngine:
    """An `Engine` that keeps its index with Whoosh. It indexes too slowly to write whole parts at each commit."""

    part_blocks: int | None = None

    def __init__(self, folder: Path, *, create: bool) -> None:
        self._folder = folder
        schema = fields.Schema(
            terms=fields.TEXT(analyzer=analysis.SpaceSeparatedTokenizer(), phrase=False),
            block=fields.ID(stored=True),
            channel=fields.ID(stored=True),
            first_at=fields.NUMERIC(int, bits=64, stored=True),
            last_at=fields.NUMERIC(int, bits=64, stored=True, sortable=True),
        )
        with _reading():
            self._index = index.create_in(folder, schema) if create else index.open_dir(folder)

    def write(self, contents: Iterable[IndexedBlock], *, replace: bool) -> None:
        self.snapshot()  # finds any damage before the writer trips over it
        with self._index.writer() as writer, writer.searcher() as searcher:
            for key, channel, first_at, last_at, terms in contents:
                if replace:
                    writer.delete_by_term("block", str(key), searcher=searcher)
                if terms:
                    writer.add_document(
                        terms=terms, block=str(key), channel=str(channel), first_at=first_at, last_at=last_at
                    )
        for path in self._folder.iterdir():  # Whoosh does not sync what it commits
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())

    def snapshot(self) -> "_Snapshot":
        with _reading():
            return _Snapshot(self._index.searcher(weighting=_WithoutIdf()))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whoosh lets through whatever pickle, struct or zlib makes of a damaged file
        raise ValueError(f"Whoosh cannot read its files: {type(error).__name__}") from error


class _WithoutIdf(scoring.BM25F):  # type: ignore[misc]
    """BM25 without Whoosh's own IDF, since the caller's term weights include one."""

    def idf(self, *_: object) -> float:
        return 1.0


class _Snapshot:
    """One committed state of a Whoosh index."""

    def __init__(self, searcher: Any) -> None:
        self._searcher = searcher
        self._lock = threading.Lock()  # a searcher shares its file positions
        self._left_out = frozenset[int](), set[int | None]()  # blocks, and their documents

    def __del__(self) -> None:
        self._searcher.close()

    def size(self, scope: Scope, without: frozenset[int]) -> int:
        return self._count(query.Every(), scope, without)

    def count(self, term: str, scope: Scope, without: frozenset[int]) -> int:
        return self._count(query.Term("terms", term), scope, without)

    def _count(self, wanted: Any, scope: Scope, without: frozenset[int]) -> int:
        with self._lock, _reading():
            if self._left_out[0] != without:
                self._left_out = without, {self._searcher.document_number(block=str(key)) for key in without}
            found = self._searcher.docs_for_query(
                wanted if scope.is_unrestricted else query.And([wanted, *_filters(scope)])
            )
            return sum(number not in self._left_out[1] for number in found)

    def search(self, search: Search) -> list[Hit]:
        required = [] if search.scope.is_unrestricted else _filters(search.scope)
        if (search.start, search.end) != (BEGINNING, END):
            required += [_between("last_at", search.start, END), _between("first_at", BEGINNING, search.end)]
        terms = [query.Term("terms", term, boost=weight) for term, weight in search.weights.items()]
        order = {"sortedby": "last_at", "reverse": True} if search.newest else {}
        with self._lock, _reading():
            allowed = set(self._searcher.docs_for_query(query.And(required))) if required else None
            if allowed is not None and not allowed:  # Whoosh reads an empty filter as "everything"
                return []
            wanted = query.Or(terms) if terms else query.Every()
            found = self._searcher.search(wanted, limit=search.limit, filter=allowed, **order)
            return [
                Hit(int(hit["block"]), int(hit["channel"]), hit["first_at"], hit["last_at"], 0 if order else hit.score)
                for hit in found
            ]


def _between(field: str, low: int, high: int) -> Any:
    return query.NumericRange(field, low, high)


def _filters(scope: Scope) -> list[Any]:
    options = [query.Term("channel", str(channel)) for channel in scope.whole]
    for channel, reach in scope.partial.items():
        options.append(query.And([query.Term("channel", str(channel)), _between("last_at", reach.since, END)]))
    return [query.Or(options)] + ([] if scope.until == END else [_between("first_at", BEGINNING, scope.until)])
