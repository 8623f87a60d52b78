"""This machine's copy of the index: a checksummed folder that follows the store, and the view that a call searches."""

import heapq
import logging
import secrets
import shutil
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from memroute.errors import MemrouteError, StorageError
from memroute.files import write_durably
from memroute.index import vector_index
from memroute.index.engine import Engine, Hit, Search, Snapshot, open_engine, panics_as_errors, searchable
from memroute.index.vector_index import ByteRange, VectorIndex
from memroute.priority import Priorities
from memroute.scope import Scope
from memroute.store import Connection, Database, blocks, state, vectors
from memroute.store.blocks import IndexedBlock
from memroute.store.state import State
from memroute.text.embedding import Vector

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
        if not search.scope:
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


_PIECE_BYTES = 1 << 20

log = logging.getLogger(__name__)

T = TypeVar("T")

_MANIFEST, _VECTORS_FILE, _WORDS = "manifest.json", "signs.bin", "words"
_MOST_OVERLAID_CHARACTERS = 2_000_000  # of terms, which take up to a hundred times as much in memory


class DamagedIndexError(ValueError):
    """A file of the index is not as it was written."""


class Checksum(NamedTuple):
    """The CRC of a byte range in an index file."""

    stretch: ByteRange
    crc: int


class Checksums:
    """Computes and checks CRCs. A file is read again only if its size or dates change, so checks are cheap."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, ByteRange], tuple[tuple[int, ...], int]] = {}

    def take(self, folder: Path, stretches: Iterable[ByteRange]) -> list[Checksum]:
        return [Checksum(stretch, self._crc(folder, stretch)) for stretch in stretches]

    def check(self, folder: Path, expected: Iterable[Checksum], *, are_open: bool = False) -> None:
        """Raise DamagedIndexError on a mismatch. With `are_open`, ignore files that a later commit has removed."""
        for stretch, crc in expected:
            try:
                if self._crc(folder, stretch) != crc:
                    raise DamagedIndexError(f"{folder / stretch.name} fails its checksum")
            except FileNotFoundError:
                if not are_open:
                    raise

    def keep_only(self, folder: Path, current: Iterable[Checksum]) -> None:
        wanted = {(folder, stretch) for stretch, _ in current}
        self._known = {key: known for key, known in self._known.copy().items() if key in wanted}

    def _crc(self, folder: Path, stretch: ByteRange) -> int:
        path = folder / stretch.name
        status = path.stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = self._known.get((folder, stretch))
        if known is None or known[0] != stamp:
            known = self._known[folder, stretch] = stamp, _read_crc(path, stretch)
        return known[1]


def _read_crc(path: Path, stretch: ByteRange) -> int:
    crc = 0
    with path.open("rb") as file:
        for run in range(stretch.runs):
            file.seek(stretch.start + run * stretch.stride)
            for done in range(0, stretch.length, _PIECE_BYTES):
                crc = zlib.crc32(file.read(min(_PIECE_BYTES, stretch.length - done)), crc)
    return crc


class Manifest(BaseModel):
    """Describes the committed index: what built it, how far it has followed the store, and its checksums."""

    layout: Literal[2]  # an index from before this one is built again
    store: str
    engine: str
    model: str
    generation: str
    purged: int
    checksums: list[Checksum]
    feed: int = 0
    blocks_written: int = 0
    terms_written: int = 0
    last_vector: int = 0
    vector_rows: int = 0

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
        """How many blocks have changed since the last commit, and whether vectors have been added."""
        manifest = self._manifest()
        with self._database.read() as connection:
            feed, last_vector = (manifest.feed, manifest.last_vector) if manifest else (0, 0)
            return blocks.count_changed_since(connection, feed), vectors.head(connection) > last_vector

    def commit(self, *, purge: bool = False, only_vectors: bool = False) -> None:
        """Catch up with the store. With `purge`, start afresh if anything was erased since the index was built."""
        with self._writing, self._database.read() as connection:
            now, manifest = state.read(connection), self._manifest()
            wanted = (now.store, self._engine_name, now.model)
            fits = manifest is not None and (manifest.store, manifest.engine, manifest.model) == wanted
            if manifest is None or not fits or (purge and manifest.purged < now.purged):
                self._build(connection, now)
            else:
                try:
                    self._extend(
                        connection, now._replace(feed=manifest.feed) if only_vectors else now, manifest, replace=True
                    )
                except (OSError, ValueError):
                    log.warning("the index in %s cannot be extended; building it again", self._folder)
                    self._build(connection, now)
                if purge:
                    self._remove_other_generations()  # a crash may have left one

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
                Checksums().check(self._folder / manifest.generation, manifest.checksums)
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
        if self._view and manifest == self._viewed:
            # An engine reads its JSON files only on opening, and a commit in progress replaces them.
            mapped = (checksum for checksum in manifest.checksums if not checksum.stretch.name.endswith(".json"))
            self._checksums.check(home, mapped, are_open=True)
        else:
            self._checksums.check(home, manifest.checksums)
            self._checksums.keep_only(home, manifest.checksums)
            usual_length = (manifest.terms_written + 100) / (manifest.blocks_written + 1)
            rows, earlier = manifest.vector_rows, self._view.vectors if self._view else None
            nearby = (
                vector_index.VectorIndex(home / _VECTORS_FILE, rows, manifest.dimensions, earlier) if rows else None
            )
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
            return Manifest.model_validate_json((self._folder / _MANIFEST).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def _build(self, connection: Connection, now: State, advance: Callable[[int], None] = lambda _: None) -> None:
        manifest = Manifest(
            layout=2,
            store=now.store,
            engine=self._engine_name,
            model=now.model,
            generation=secrets.token_hex(6),
            purged=now.purged,
            checksums=[],
        )
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / manifest.generation / _WORDS).mkdir(parents=True)
            self._extend(connection, now, manifest, replace=False, advance=advance)
        except MemrouteError:
            raise
        except (OSError, ValueError) as error:  # Tantivy reports every failure as a ValueError
            raise StorageError(f"the index in {self._folder} cannot be written: {error}") from error
        finally:
            self._remove_other_generations()

    def _extend(
        self,
        connection: Connection,
        now: State,
        manifest: Manifest,
        *,
        replace: bool,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        home, last_vector = self._folder / manifest.generation, vectors.head(connection)
        self._checksums.check(home, manifest.checksums)  # first, or new checksums would hide existing damage
        if replace and now.feed == manifest.feed and last_vector <= manifest.last_vector:
            return

        def contents() -> Iterator[blocks.IndexedBlock]:
            for content in map(searchable, blocks.changed_since(connection, manifest.feed)):
                self._priorities.answering.wait_if_busy()
                manifest.blocks_written += 1
                manifest.terms_written += content.terms.count(" ")
                advance(manifest.blocks_written)
                yield content

        if now.feed > manifest.feed or not replace:
            with panics_as_errors:
                open_engine(manifest.engine, home / _WORDS, create=not replace).write(contents(), replace=replace)
        if last_vector > manifest.last_vector:
            embedded = vectors.after(connection, manifest.last_vector)
            manifest.vector_rows = vector_index.append(
                home / _VECTORS_FILE,
                manifest.vector_rows,
                manifest.dimensions,
                embedded,
                self._priorities.answering.wait_if_busy,
            )
        manifest.feed, manifest.last_vector = now.feed, max(last_vector, manifest.last_vector)
        rows = manifest.vector_rows
        vector_stretches = vector_index.byte_ranges(home / _VECTORS_FILE, rows, manifest.dimensions) if rows else []
        manifest.checksums = self._checksums.take(home, [*_word_files(home), *vector_stretches])
        self._checksums.keep_only(home, manifest.checksums)
        write_durably(self._folder / _MANIFEST, manifest.model_dump_json().encode())

    def _remove_other_generations(self) -> None:
        manifest = self._manifest()
        for path in self._folder.glob("*"):
            if path.is_dir() and (manifest is None or path.name != manifest.generation):
                shutil.rmtree(path)


def _unless_too_many(contents: Iterable[blocks.IndexedBlock]) -> list[blocks.IndexedBlock] | None:
    """Return the blocks as a list, or None if there are so many that a commit is cheaper than an overlay."""
    found, size = [], 0
    for content in contents:
        found.append(content)
        if (size := size + len(content.terms)) > _MOST_OVERLAID_CHARACTERS:
            return None
    return found


def _word_files(home: Path) -> Iterator[ByteRange]:
    """The keyword engine's files, except the empty ones, which are locks."""
    for path in sorted((home / _WORDS).iterdir()):
        if path.is_file() and (size := path.stat().st_size):
            yield ByteRange(f"{_WORDS}/{path.name}", 0, size)
