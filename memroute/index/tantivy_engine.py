"""The default keyword engine, on Tantivy.

Tantivy keeps a deleted document's terms until it merges the segment, and its Python API cannot ask for a merge. So
nothing is ever deleted here. Each part of the blocks is indexed by itself, and its segments take the place of that
part's earlier ones in the index's `meta.json`. A search then reads all parts as one index.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import tantivy
from tantivy import FieldType, Occur, Query

from memroute.clock import BEGINNING, END
from memroute.files import write_durably
from memroute.index.engine import Hit, Search, idf
from memroute.scope import Scope
from memroute.store.batches import in_batches
from memroute.store.blocks import IndexedBlock

# A change costs the indexing of one part, about 0.1 s. Each part adds about 0.02 ms to a search.
PART_BLOCKS = 4096
_META, _DRAFT = "meta.json", "draft"
_NUMBERS = ("block", "channel", "first_at", "last_at")
_WRITER_BYTES = 30_000_000
_MOST_COUNTED = 1000  # blocks with one term, in all channels; beyond it a few too many change no rank
_FEW_KEYS = 16
_UNFILTERED_TRIES = (2, 16)  # times the limit
_MOST_RANGES = 16  # each costs a tenth of a millisecond, and one person may have joined thousands of channels


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
    for name in _NUMBERS:
        builder.add_integer_field(name, indexed=name in ("block", "channel"), fast=True)
    return builder.build()


_SCHEMA = _schema()


class TantivyEngine:
    """An `Engine` that keeps its index with Tantivy."""

    part_blocks: int | None = PART_BLOCKS

    def __init__(self, folder: Path, *, create: bool) -> None:
        self._folder = folder
        self._index = tantivy.Index(_SCHEMA, str(folder)) if create else tantivy.Index.open(str(folder))
        self._index.config_reader(reload_policy="manual")

    def write(self, contents: Iterable[IndexedBlock], *, replace: bool) -> None:
        meta = json.loads((self._folder / _META).read_bytes())
        segments = defaultdict[int, list[dict[str, Any]]](list)
        for part, segment in zip(json.loads(meta.get("payload", "[]")), meta["segments"], strict=True):
            segments[part].append(segment)
        for part, its_blocks in groupby(contents, lambda content: content.key // PART_BLOCKS):
            segments[part] = self._write_part(its_blocks)
        meta["segments"] = [segment for part in sorted(segments) for segment in segments[part]]
        meta["payload"] = json.dumps([part for part in sorted(segments) for _ in segments[part]])
        write_durably(self._folder / _META, json.dumps(meta).encode())
        in_use = set(map(_file_stem, meta["segments"]))
        for path in self._folder.iterdir():
            if path.name != _META and not path.name.startswith(".") and path.stem not in in_use:
                path.unlink()

    def _write_part(self, contents: Iterable[IndexedBlock]) -> list[dict[str, Any]]:
        """Index the blocks in a folder of their own, move the files here, and return the segments' descriptions."""
        draft = self._folder / _DRAFT
        if draft.exists():  # left by a crash
            shutil.rmtree(draft)
        draft.mkdir()
        writer = tantivy.Index(_SCHEMA, str(draft)).writer(_WRITER_BYTES, 1)
        try:
            for content in contents:
                if content.terms:
                    document = tantivy.Document()
                    document.add_text("terms", content.terms)
                    for name, value in zip(_NUMBERS, content[:4], strict=True):
                        document.add_integer(name, value)
                    writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        segments: list[dict[str, Any]] = json.loads((draft / _META).read_bytes())["segments"]
        for segment in segments:
            for path in draft.glob(f"{_file_stem(segment)}.*"):
                path.replace(self._folder / path.name)
        shutil.rmtree(draft)
        return segments

    def snapshot(self) -> "_Snapshot":
        self._index.reload()
        return _Snapshot(self._index.searcher())


def _file_stem(segment: dict[str, Any]) -> str:
    return str(segment["segment_id"]).replace("-", "")


class _Snapshot:
    """One committed state of a Tantivy index."""

    def __init__(self, searcher: tantivy.Searcher) -> None:
        self._searcher, self._blocks = searcher, searcher.num_docs
        self._last_held = frozenset[int](), frozenset[int]()
        self._blocks_holding = lru_cache(maxsize=4096)(partial(searcher.doc_freq, "terms"))
        # The words that cost most to count are the common ones, which the next question asks for again.
        self._count = lru_cache(maxsize=8192)(partial(_count, searcher))

    def size(self, scope: Scope, without: frozenset[int]) -> int:
        if self._reads_all(scope):
            return self._blocks - len(self._held_of(without))
        return self._count(None, scope, self._held_of(without))

    def count(self, term: str, scope: Scope, without: frozenset[int]) -> int:
        holding = self._blocks_holding(term)
        if not holding or (scope.is_unrestricted and holding > _MOST_COUNTED):
            return holding
        held, reads_all = self._held_of(without), self._reads_all(scope)
        return holding if reads_all and not held else self._count(term, None if reads_all else scope, held)

    def _reads_all(self, scope: Scope) -> bool:
        """Whether the scope's filter would let every block through, and so can be left out."""
        return scope.is_unrestricted or self._count(None, scope, frozenset()) == self._blocks

    def _held_of(self, blocks: frozenset[int]) -> frozenset[int]:
        """Return which of these blocks are in the index. Most changed blocks are new, and need no filter in a count."""
        asked, held = self._last_held
        if asked != blocks:
            hits = self._top(_among("block", blocks), len(blocks), newest=False) if blocks else []
            self._last_held = blocks, (held := frozenset(hit.block for hit in hits))
        return held

    def search(self, search: Search) -> list[Hit]:
        required = [self._any_of(search)] if search.weights else []
        if (search.start, search.end) != (BEGINNING, END):
            required += [_between("last_at", search.start, END), _between("first_at", BEGINNING, search.end)]
        if search.scope.is_unrestricted:
            return self._top(_all_of(required), search.limit, newest=search.newest)
        # A filter costs more with each channel, and where there are many, most hits tend to be readable.
        for times in _UNFILTERED_TRIES if len(search.scope) > _FEW_KEYS else ():
            if (found := self._readable(_all_of(required), search, search.scope, times * search.limit)) is not None:
                return found
        query, limit = _all_of([*required, *_filters(search.scope)]), search.limit
        while (found := self._readable(query, search, search.scope, limit)) is None:
            limit *= 4
        return found

    def _readable(self, query: Query, search: Search, scope: Scope, limit: int) -> list[Hit] | None:
        """Return the hits that the scope may read, or None if the first `limit` hits do not hold enough of them."""
        hits = self._top(query, limit, newest=search.newest)
        readable = [hit for hit in hits if scope.touches(hit.channel, hit.first_at, hit.last_at)]
        return readable[: search.limit] if len(readable) >= search.limit or len(hits) < limit else None

    def _top(self, query: Query, limit: int, *, newest: bool) -> list[Hit]:
        found = self._searcher.search(query, limit, count=False, order_by_field="last_at" if newest else None).hits
        addresses = [address for _, address in found]
        scores = [0.0 if newest else score for score, _ in found]
        columns = [self._searcher.fast_field_values(name, addresses) for name in _NUMBERS]
        return list(map(Hit._make, zip(*columns, scores, strict=True)))

    def _any_of(self, search: Search) -> Query:
        clauses = []
        for term, weight in search.weights.items():
            if holding := self._blocks_holding(term):
                # Tantivy multiplies by an IDF of its own, taken over blocks that this scope cannot see.
                boost = weight / idf(holding, self._blocks)
                clauses.append((Occur.Should, Query.boost_query(_term(term), boost)))
        return Query.boolean_query(clauses)


def _count(searcher: tantivy.Searcher, term: str | None, scope: Scope | None, without: frozenset[int]) -> int:
    query = _all_of([*([_term(term)] if term else ()), *(() if scope is None else _filters(scope))])
    if without:
        query = Query.boolean_query([(Occur.Must, query), (Occur.MustNot, _among("block", without))])
    count: int = searcher.search(query, 1, count=True).count  # type: ignore[attr-defined]
    return count


def _term(term: str) -> Query:
    return Query.term_query(_SCHEMA, "terms", term, index_option="freq")


def _all_of(queries: list[Query]) -> Query:
    if len(queries) > 1:
        return Query.boolean_query([(Occur.Must, query) for query in queries])
    return queries[0] if queries else Query.all_query()


def _between(field: str, low: int, high: int) -> Query:
    return Query.const_score_query(Query.range_query(_SCHEMA, field, FieldType.Integer, low, high), 0)


@lru_cache(maxsize=64)
def _among(field: str, keys: frozenset[int]) -> Query:
    if len(keys) > _FEW_KEYS:  # a set is made into an automaton, anew at each search
        starts, ends = (sorted(key for key in keys if key + step not in keys) for step in (-1, 1))
        if len(starts) <= _FEW_KEYS:
            return Query.boolean_query(
                [(Occur.Should, _between(field, *run)) for run in zip(starts, ends, strict=True)]
            )
        return Query.term_set_query(_SCHEMA, field, list(keys))
    return Query.boolean_query([(Occur.Should, Query.term_query(_SCHEMA, field, key, "basic")) for key in keys])


@lru_cache(maxsize=16)
def _filters(scope: Scope) -> list[Query]:
    """Build the scope's filter. Channels with similar start times share the earliest, so it may let extra blocks in."""
    starts = sorted((reach.since, channel) for channel, reach in scope.partial.items() if BEGINNING < reach.since < END)
    granted = frozenset(channel for channel, reach in scope.partial.items() if reach.since == BEGINNING)
    options = [_among("channel", scope.whole), *([_among("channel", granted)] if granted else [])]
    for group in in_batches(starts, len(starts) // _MOST_RANGES + 1):
        listed = _among("channel", frozenset(channel for _, channel in group))
        options.append(_all_of([listed, _between("last_at", group[0][0], END)]))
    readable = Query.const_score_query(Query.boolean_query([(Occur.Should, option) for option in options]), 0)
    return [readable] if scope.until == END else [readable, _between("first_at", BEGINNING, scope.until)]
