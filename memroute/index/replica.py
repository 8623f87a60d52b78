"""This machine's copy of the index: a checksummed folder that follows the store, and the view that a call searches."""

import heapq
import logging
import os
import secrets
import shutil
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from memroute.errors import MemrouteError, StorageError
from memroute.files import write_durably
from memroute.index import vector_index
from memroute.index.engine import Engine, Hit, Search, Snapshot, open_engine, panics_as_errors, searchable
from memroute.index.vector_index import VectorIndex
from memroute.priority import Priorities
from memroute.scope import Scope
from memroute.store import Connection, Database, blocks, state, vectors
from memroute.store.blocks import IndexedBlock
from memroute.store.state import State
from memroute.text.embedding import Vector

log = logging.getLogger(__name__)

T = TypeVar("T")

_MANIFEST, _VECTORS, _WORDS = "manifest.json", "vectors", "words"
_FILES_CHECKED_PER_CALL = 24  # a large index has hundreds, which successive calls check in turn
_MOST_OVERLAID_CHARACTERS = 2_000_000  # of terms, which take up to a hundred times as much in memory
_PIECE_BYTES = 1 << 20
_K1, _B = 1.2, 0.75  # as in both engines


class _Block(NamedTuple):
    """A changed block in the overlay."""

    key: int
    channel: int
    first_at: int
    last_at: int
    length: int

    def is_in(self, scope: Scope) -> bool:
        return scope.touches(self.channel, self.first_at, self.last_at)


class Overlay:
    """An in-memory index of the blocks that have changed since the last commit, as of one moment.

    Later overlays share and extend the same posting lists, so each skips entries for block versions that it does not
    hold.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}
        self._holders: defaultdict[str, list[tuple[_Block, int]]] = defaultdict(list)
        self.keys = frozenset[int]()

    def with_changes(self, contents: Iterable[IndexedBlock]) -> "Overlay":
        later = Overlay()
        later._blocks, later._holders = dict(self._blocks), self._holders
        for content in contents:
            terms = searchable(content).terms.split()
            block = later._blocks[content.key] = _Block(*content[:4], len(terms))
            for term, times in Counter(terms).items():
                later._holders[term].append((block, times))
        later.keys = frozenset(later._blocks)
        return later

    def size(self, scope: Scope) -> int:
        return sum(block.is_in(scope) for block in self._blocks.values() if block.length)

    def count(self, term: str, scope: Scope) -> int:
        return sum(block.is_in(scope) for block, _ in self._holding(term)) if term in self._holders else 0

    def search(self, search: Search, usual_length: float) -> list[Hit]:
        scores = {} if search.weights else {block: 0.0 for block in self._blocks.values() if block.length}
        for term, weight in search.weights.items():
            for block, times in self._holding(term):
                norm = _K1 * (1 - _B + _B * block.length / usual_length)
                scores[block] = scores.get(block, 0) + weight * (_K1 + 1) * times / (times + norm)
        return [
            Hit(*block[:4], score)
            for block, score in scores.items()
            if block.last_at >= search.start and block.first_at <= search.end and block.is_in(search.scope)
        ]

    def _holding(self, term: str) -> Iterator[tuple[_Block, int]]:
        return (each for each in self._holders.get(term, ()) if self._blocks.get(each[0].key) is each[0])


@dataclass(frozen=True)
class View:
    """What one call searches: the index's last commit, plus the overlay of blocks that have changed since."""

    snapshot: Snapshot
    fresh: Overlay
    usual_length: float
    vectors: VectorIndex | None
    model: str

    def size(self, scope: Scope) -> int:
        """How many blocks there are."""
        if not scope:
            return 0
        return self.snapshot.size(scope, self.fresh.keys) + self.fresh.size(scope)

    def count(self, term: str, scope: Scope) -> int:
        """How many blocks hold the term. Older versions are left out, so that an answer does not depend on commits."""
        if not scope:
            return 0
        return self.snapshot.count(term, scope, self.fresh.keys) + self.fresh.count(term, scope)

    def search(self, search: Search) -> list[Hit]:
        if not (search.scope and search.limit):
            return []
        # Ask for a few more, since some of the engine's may have been replaced.
        more = search._replace(limit=search.limit + min(len(self.fresh.keys), search.limit))
        hits = [hit for hit in self.snapshot.search(more) if hit.block not in self.fresh.keys]
        hits += self.fresh.search(search, self.usual_length)
        return heapq.nlargest(search.limit, hits, key=lambda hit: (0 if search.newest else hit.score, hit.last_at))

    def nearest(self, vector: Vector, scope: Scope, limit: int, model: int) -> list[int]:
        return self.vectors.nearest(vector, scope, limit, model) if self.vectors and scope else []

    def models_in(self, scope: Scope) -> list[int]:
        """The models that made the vectors in the scope's channels."""
        return self.vectors.models_in(scope) if self.vectors else []


class DamagedIndexError(ValueError):
    """A file of the index is not as it was written."""


class Checksums:
    """Computes and checks CRCs. A file is read again only if its size or dates change, so checks are cheap."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[tuple[int, ...], int]] = {}

    def take(self, folder: Path, names: Iterable[str]) -> dict[str, int]:
        return {name: self._crc(f"{folder}/{name}") for name in names}

    def check(self, folder: Path, expected: Iterable[tuple[str, int]], *, are_open: bool = False) -> None:
        """Raise DamagedIndexError on a mismatch. With `are_open`, ignore files that a later commit has removed."""
        for name, crc in expected:
            try:
                if self._crc(f"{folder}/{name}") != crc:
                    raise DamagedIndexError(f"{folder / name} fails its checksum")
            except FileNotFoundError:
                if not are_open:
                    raise

    def keep_only(self, folder: Path, names: Iterable[str]) -> None:
        wanted = {f"{folder}/{name}" for name in names}
        self._known = {path: known for path, known in self._known.copy().items() if path in wanted}

    def _crc(self, path: str) -> int:
        status = os.stat(path)  # noqa: PTH116  pathlib would take several times as long
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = self._known.get(path)
        if known is None or known[0] != stamp:
            known = self._known[path] = stamp, _read_crc(Path(path))
        return known[1]


def _read_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            crc = zlib.crc32(piece, crc)
    return crc


class Manifest(BaseModel):
    """Describes the committed index: what built it, how far it has followed the store, and its checksums."""

    layout: Literal[4]  # an index from before this one is built again
    store: str
    engine: str
    model: str
    generation: str
    purged: int
    checksums: dict[str, int] = {}  # by file
    feed: int = 0
    blocks_written: int = 0
    terms_written: int = 0
    vector_parts: dict[int, int] = {}  # the version of each

    def follows(self, now: State) -> bool:
        return self.store == now.store

    def has_words_of(self, other: "Manifest") -> bool:
        return (self.generation, self.feed) == (other.generation, other.feed)

    @property
    def dimensions(self) -> int:
        return int(self.model.rpartition("/")[2])


class _RepairingSnapshot:
    """A snapshot that rebuilds the index and retries once when the engine fails."""

    def __init__(self, snapshot: Snapshot, repair: Callable[[], Snapshot]) -> None:
        self.of_engine, self._repair = snapshot, repair

    def size(self, scope: Scope, without: frozenset[int]) -> int:
        return self._ask(lambda snapshot: snapshot.size(scope, without))

    def count(self, term: str, scope: Scope, without: frozenset[int]) -> int:
        return self._ask(lambda snapshot: snapshot.count(term, scope, without))

    def search(self, search: Search) -> list[Hit]:
        return self._ask(lambda snapshot: snapshot.search(search))

    def _ask(self, question: Callable[[Snapshot], T]) -> T:
        with suppress(OSError, ValueError), panics_as_errors:
            return question(self.of_engine)
        self.of_engine = self._repair()
        try:
            with panics_as_errors:
                return question(self.of_engine)
        except (OSError, ValueError) as error:  # its message may quote a term
            raise StorageError(f"a search failed even on a new index: {type(error).__name__}") from error


class Index:
    """The keyword and vector index in one folder. It follows the store, and rebuilds itself when damaged."""

    def __init__(self, folder: Path, engine: str, database: Database, priorities: Priorities) -> None:
        self._folder, self._engine_name, self._database, self._priorities = folder, engine, database, priorities
        self._writing = FileLock(folder.with_suffix(".lock"))
        self._reading = threading.Lock()
        self._engine: tuple[str, Engine] | None = None
        self._view: View | None = None
        self._viewed: Manifest | None = None
        self._fresh_until = 0
        self._checksums = Checksums()
        self._mapped_files: Iterator[tuple[str, int]] = iter(())
        self._built_after_fault: str | None = None  # a generation
        manifest = self._manifest()  # before the store is read, since another process may be updating both
        with database.read() as connection:
            if manifest and manifest.feed > state.read(connection).feed:  # the store was put back to an older copy
                (folder / _MANIFEST).unlink(missing_ok=True)

    def view(self, connection: Connection, now: State) -> View:
        """A view that reflects at least this moment of the store."""
        with self._reading:
            try:
                view = self._committed_view(now)
            except (OSError, ValueError):  # another process has just replaced the generation, or it is damaged
                with self._writing:
                    view = self._repaired_view(now)
            if now.feed > self._fresh_until:
                if (changed := _unless_too_many(blocks.changed_since(connection, self._fresh_until))) is None:
                    with self._writing:
                        self.commit()
                        return self._repaired_view(now)
                view = self._view = replace(view, fresh=view.fresh.with_changes(changed))
                self._fresh_until = now.feed
            return view

    def refresh(self) -> None:
        """Do now what the next search would have to do first, a repair included."""
        with self._database.read() as connection:
            self.view(connection, state.read(connection))

    def lag(self) -> tuple[int, bool]:
        """How many blocks have changed since the last commit, and whether any vectors have."""
        manifest = self._manifest()
        with self._database.read() as connection:
            feed, parts = (manifest.feed, manifest.vector_parts) if manifest else (0, {})
            return blocks.count_changed_since(connection, feed), vectors.part_versions(connection) != parts

    def commit(self, *, purge: bool = False, only_vectors: bool = False) -> None:
        """Catch up with the store. With `purge`, leave nothing of what has been erased in any file."""
        with self._writing, self._database.read() as connection:
            now, manifest = state.read(connection), self._manifest()
            wanted = (now.store, self._engine_name, now.model)
            fits = manifest is not None and (manifest.store, manifest.engine, manifest.model) == wanted
            if manifest is None or not fits:
                return self._build(connection, now)
            manifest, moment = manifest.model_copy(), now._replace(feed=manifest.feed) if only_vectors else now
            try:
                self._extend(connection, moment, manifest, replace=True)
            except (OSError, ValueError):
                log.warning("the index in %s cannot be extended; building it again", self._folder)
                return self._build(connection, now)
            if purge and manifest.purged < now.purged:  # Whoosh keeps the terms of deleted blocks
                self._build(connection, now)
            elif purge:
                self._remove_unused()  # a crash may have left some
            return None

    def rebuild(self, advance: Callable[[int], None] = lambda _: None) -> None:
        with self._writing, self._database.read() as connection:
            self._build(connection, state.read(connection), advance)

    def verify(self) -> list[str]:
        """Read every file again, since a failing disk changes no file's date. A damaged index is built again."""
        with self._writing:
            manifest = self._manifest()
            if manifest is None:
                return []  # the next search builds one
            try:
                Checksums().check(self._folder / manifest.generation, manifest.checksums.items())
            except (OSError, ValueError) as error:
                log.warning("the index is damaged; building it again: %s", error)
                self.rebuild()
                return [f"the index was damaged, and has been built again: {error}"]
        return []

    def _committed_view(self, now: State) -> View:
        manifest = self._manifest()
        if manifest is None or not manifest.follows(now):
            raise FileNotFoundError(self._folder / _MANIFEST)
        home = self._folder / manifest.generation
        if self._view and (manifest is self._viewed or manifest == self._viewed):
            self._checksums.check(home, islice(self._mapped_files, _FILES_CHECKED_PER_CALL), are_open=True)
        else:
            self._checksums.check(home, manifest.checksums.items())
            self._checksums.keep_only(home, manifest.checksums)
            # Vectors and an engine's JSON files are read only on opening, and a commit in progress replaces the latter.
            self._mapped_files = cycle([f for f in manifest.checksums.items() if not f[0].endswith((".json", ".npz"))])
            usual_length = (manifest.terms_written + 100) / (manifest.blocks_written + 1)
            parts, earlier = manifest.vector_parts, self._view.vectors if self._view else None
            nearby = VectorIndex(home / _VECTORS, parts, earlier) if parts and manifest.model else None
            if self._view and self._viewed and self._viewed.has_words_of(manifest):
                self._view = replace(self._view, vectors=nearby)
            else:
                snapshot = _RepairingSnapshot(self._snapshot(manifest), partial(self._repair, manifest.generation))
                self._view = View(snapshot, Overlay(), usual_length, nearby, manifest.model)
                self._fresh_until = manifest.feed
            self._viewed = manifest
        return self._view

    def _snapshot(self, manifest: Manifest) -> Snapshot:
        with panics_as_errors:
            if self._engine is None or self._engine[0] != manifest.generation:
                words = self._folder / manifest.generation / _WORDS
                self._engine = manifest.generation, open_engine(manifest.engine, words)
            return self._engine[1].snapshot()

    def _repair(self, failed: str) -> Snapshot:
        """Replace the generation in which a search failed, unless another caller has done so already."""
        with self._reading, self._writing:
            manifest = self._manifest()
            if failed == self._built_after_fault:
                self.verify()  # no second rebuild: a query that always fails would cause one every time
            elif manifest is None or manifest.generation == failed:
                log.warning("a search failed in the index in %s; building it again", self._folder)
                self.rebuild()
            if (manifest := self._manifest()) is None:
                raise StorageError(f"the index in {self._folder} was removed while it was being repaired")
            self._built_after_fault = manifest.generation
            return self._snapshot(manifest)

    def _repaired_view(self, now: State) -> View:
        try:
            return self._committed_view(now)
        except MemrouteError:
            raise
        except (OSError, ValueError):
            if self._folder.exists():
                log.warning("the index in %s cannot be read; building it again", self._folder)
            self.rebuild()
            return self._committed_view(now)

    def _manifest(self) -> Manifest | None:
        try:
            return _parsed_manifest((self._folder / _MANIFEST).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _build(self, connection: Connection, now: State, advance: Callable[[int], None] = lambda _: None) -> None:
        manifest = Manifest(
            layout=4,
            store=now.store,
            engine=self._engine_name,
            model=now.model,
            generation=secrets.token_hex(6),
            purged=now.purged,
        )
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / manifest.generation / _WORDS).mkdir(parents=True)
            (self._folder / manifest.generation / _VECTORS).mkdir()
            self._extend(connection, now, manifest, replace=False, advance=advance)
        except MemrouteError:
            raise
        except (OSError, ValueError) as error:  # Tantivy reports every failure as a ValueError
            raise StorageError(f"the index in {self._folder} cannot be written: {error}") from error
        finally:
            self._remove_unused()

    def _extend(
        self,
        connection: Connection,
        now: State,
        manifest: Manifest,
        *,
        replace: bool,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        home, parts = self._folder / manifest.generation, vectors.part_versions(connection)
        self._checksums.check(home, manifest.checksums.items())  # first, or new checksums would hide existing damage
        if replace and now.feed == manifest.feed and parts == manifest.vector_parts:
            return

        def contents(engine: Engine) -> Iterator[IndexedBlock]:
            for content in map(searchable, _to_write(connection, manifest.feed, engine.part_blocks)):
                self._priorities.answering.wait_if_busy()
                manifest.blocks_written += 1
                manifest.terms_written += content.terms.count(" ")
                advance(manifest.blocks_written)
                yield content

        if now.feed > manifest.feed or not replace:
            with panics_as_errors:
                engine = open_engine(manifest.engine, home / _WORDS, create=not replace)
                engine.write(contents(engine), replace=replace)
            if engine.part_blocks:
                manifest.purged = now.purged
        vector_files = {part: f"{_VECTORS}/{vector_index.file_name(part, parts[part])}" for part in parts if now.model}
        for part, name in vector_files.items():
            if name not in manifest.checksums:
                self._priorities.answering.wait_if_busy()
                vector_index.write_part(home / name, manifest.dimensions, vectors.in_part(connection, part))
        manifest.feed, manifest.vector_parts = now.feed, parts
        manifest.checksums = self._checksums.take(home, [*_word_files(home), *vector_files.values()])
        self._checksums.keep_only(home, manifest.checksums)
        write_durably(self._folder / _MANIFEST, manifest.model_dump_json().encode())
        self._remove_unused()

    def _remove_unused(self) -> None:
        """Remove other generations, and replaced parts of the vector index."""
        manifest = self._manifest()
        for path in self._folder.glob("*"):
            if path.is_dir() and (manifest is None or path.name != manifest.generation):
                shutil.rmtree(path)
        for path in self._folder.glob(f"*/{_VECTORS}/*"):
            if manifest and f"{_VECTORS}/{path.name}" not in manifest.checksums:
                path.unlink()


@lru_cache(maxsize=4)
def _parsed_manifest(content: bytes) -> Manifest:
    """Every call reads the manifest. The result is shared, so copy it before changing it."""
    return Manifest.model_validate_json(content)


def _to_write(connection: Connection, feed: int, part_blocks: int | None) -> Iterator[IndexedBlock]:
    """The blocks that have changed since `feed`; or, for an engine that has parts, all the blocks of their parts."""
    if not part_blocks:
        return blocks.changed_since(connection, feed)
    starts = sorted({key - key % part_blocks for key in blocks.keys_changed_since(connection, feed)})
    return chain.from_iterable(blocks.indexed_between(connection, start, start + part_blocks) for start in starts)


def _unless_too_many(contents: Iterable[blocks.IndexedBlock]) -> list[blocks.IndexedBlock] | None:
    """Return the blocks as a list, or None if there are so many that a commit is cheaper than an overlay."""
    found, size = [], 0
    for content in contents:
        found.append(content)
        if (size := size + len(content.terms)) > _MOST_OVERLAID_CHARACTERS:
            return None
    return found


def _word_files(home: Path) -> list[str]:
    """The keyword engine's files, except the empty ones, which are locks."""
    with os.scandir(home / _WORDS) as entries:
        return sorted(f"{_WORDS}/{entry.name}" for entry in entries if entry.is_file() and entry.stat().st_size)
