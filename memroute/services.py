"""The services of one open memory, such as its store and its index, and how they are put together."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from memroute.audience.directory import Directory
from memroute.audience.visibility import AccessChecker
from memroute.coldstore import ColdStore, WrongColdStoreError
from memroute.compaction.compactor import Compactor
from memroute.compaction.segments import Segments
from memroute.errors import InvalidInputError, StorageError, as_storage_error, needing_extra
from memroute.events import Message
from memroute.facts import outbox
from memroute.facts.channel_groups import ChannelGroups
from memroute.facts.recording import Recorder
from memroute.files import make_private
from memroute.index import Index
from memroute.index.node_purge import NodeRegistry
from memroute.ingest.apply import Applier
from memroute.ingest.embeddings import EmbeddingWorker
from memroute.ingest.erase import erase_expired
from memroute.ingest.group_commit import GroupCommit
from memroute.ingest.reply_sources import trace_replies
from memroute.ingest.upgrade import read_outdated_blocks
from memroute.llm import Llm
from memroute.models import Ingested
from memroute.priority import Priorities
from memroute.processes import ProcessPool
from memroute.router import decision_buffer
from memroute.router.prompt import CountTokens
from memroute.router.routing import Rewriter, Router
from memroute.settings import Settings, load_settings
from memroute.store import Connection, Database, audit, blocks, kv, state
from memroute.store.state import State
from memroute.text.analysis import warm_up

if TYPE_CHECKING:
    from memroute.ingest.redis_stream import RedisWorker


log = logging.getLogger(__name__)

STORE_FILE, COLD_FOLDER, RECEIPTS_FOLDER, INDEX_FOLDER = "memroute.db", "cold", "erasures", "index"
SNAPSHOT_FILE, SNAPSHOT_LOCK = "backup-in-progress.db", "snapshot.lock"
LIBRARY = "library"  # the actor in the audit log where the caller names none

# Key-value rows: that the cold store holds this store's id, and which version of which SQLite store was moved here.
COLD_STORE_KEY, MOVED_FROM_KEY = "cold store", "moved from"

# Further writes for the transaction that makes some events durable. It is told how many of them were new.
Alongside = Callable[[Connection, int], None]


class LiveBatch(NamedTuple):
    """One caller's few short messages, which can share a commit with those of others."""

    said: Sequence[tuple[Message, bytes]]  # each with its JSON
    alongside: Alongside | None


@dataclass
class Services:
    """The components of one open memory. Operations take it as their first argument."""

    folder: Path
    settings: Settings
    database: Database
    priorities: Priorities
    processes: ProcessPool
    checker: AccessChecker
    cold: ColdStore
    index: Index
    nodes: NodeRegistry
    applier: Applier
    redis_worker: "RedisWorker | None"  # None where the stream is the store's own table
    recorder: Recorder
    channel_groups: ChannelGroups
    fact_reader: Llm | None
    embedding_worker: EmbeddingWorker
    segments: Segments
    compactor: Compactor
    router: Router
    stopping: threading.Event
    live_messages: GroupCommit[LiveBatch, Ingested | None] = field(default_factory=GroupCommit)
    faults: dict[str, str] = field(default_factory=dict)  # what is going wrong in the background, by job

    @contextmanager
    def directory(self, connection: Connection) -> Iterator[Directory]:
        with self.checker.directory(connection, state.read(connection).audience) as directory:
            yield directory

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A write transaction that can see this process's decisions. They are saved first, so a rollback keeps them."""
        self.save_decisions()
        with self.database.write() as connection:
            yield connection

    @contextmanager
    def write_with_decisions(self) -> Iterator[Connection]:
        """As `write`, in one commit. After a rollback the decisions are held again, for a later write to save."""
        with ExitStack() as until_committed, self.database.write() as connection:
            if self.router.decisions:
                # Taken under the write lock, so that no other writer can get ahead of these decisions.
                held = until_committed.enter_context(self.router.decisions.taken())
                trace_replies(connection, decision_buffer.save(connection, held))
            if self.router.usage:
                with self.directory(connection) as directory:
                    self.router.usage.save(connection, directory)
            yield connection

    def save_decisions(self) -> None:
        if self.router.decisions or self.router.usage:
            with self.write_with_decisions():
                pass


def has_memory(folder: Path) -> bool:
    return (folder / STORE_FILE).exists() or any(_remains(folder)) or load_settings(folder).store is not None


def _remains(folder: Path) -> Iterator[Path]:
    """Files that a memory leaves beside its store."""
    patterns = (f"{COLD_FOLDER}/*.zst*", f"{RECEIPTS_FOLDER}/*.json", f"{INDEX_FOLDER}/manifest.json")
    return chain.from_iterable(map(folder.glob, patterns))


def audit_copy(services: Services, actor: str, action: str, **details: object) -> None:
    """Record a backup or an export in the audit log. If the store is not writable, log a warning and carry on."""
    try:
        with services.write() as connection:
            audit.record(connection, actor, action, **details)
    except StorageError as error:
        log.warning("the %s by %s is not in the audit log: %s", action, actor, error)


def open_cold_store(folder: Path, settings: Settings) -> ColdStore:
    location = settings.cold.url if settings.cold else folder / COLD_FOLDER
    return ColdStore(location, settings.secret_key, settings.previous_secret_key)


def remove_snapshot(folder: Path) -> None:
    for file in folder.glob(f"{SNAPSHOT_FILE}*"):
        file.unlink()


def _purge(folder: Path, index: Index) -> None:
    """Clear a data folder of what has been erased."""
    with suppress(Timeout), FileLock(folder / SNAPSHOT_LOCK, blocking=False):  # a running backup removes its own
        remove_snapshot(folder)
    index.commit(purge=True)


@contextmanager
def open_services(
    folder: Path, settings: Settings, count_tokens: CountTokens | None = None, *, read_only: bool = False
) -> Iterator[Services]:
    """Starts no background work. `read_only` is for copying a memory off a full or read-only disk."""
    with as_storage_error(f"{folder} cannot be the data folder"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not settings.store:
            check_store_has_not_gone(folder / STORE_FILE, _remains(folder))
        for name in () if read_only else (STORE_FILE, COLD_FOLDER, RECEIPTS_FOLDER, INDEX_FOLDER):
            with suppress(PermissionError):  # it is another user's, who shares it on purpose
                make_private(folder / name)  # the data folder itself may be open to all, and is the operator's
    with ExitStack() as stack:
        database = Database(settings.store or folder / STORE_FILE, read_only=read_only)
        stack.callback(database.close)
        if database.is_shared:
            check_nothing_is_left_behind(folder / STORE_FILE, database)
        cold = open_cold_store(folder, settings)
        pair(database, cold, is_remote=settings.cold is not None)
        llm = Llm.of(settings.llm) if settings.llm else None
        rewriter = Rewriter(settings.llm) if settings.llm and settings.llm.rewrite_questions else None
        priorities, checker, stopping = Priorities(), AccessChecker(), threading.Event()
        index = Index(folder / INDEX_FOLDER, settings.index.engine, database, priorities)
        embedding_worker = EmbeddingWorker(settings, database, cold, priorities)
        segments = Segments(database, cold)
        recorder = Recorder(settings.timezone, checker)
        fact_reader = llm if settings.llm and settings.llm.extract_facts else None
        if settings.webhook and not read_only:
            with database.write() as connection:
                outbox.expect_webhook(connection)
        processes = ProcessPool(partial(_open_in_child, folder, settings))
        applier = Applier(database, checker, cold, priorities, processes, recorder, llm_reads=fact_reader is not None)
        redis_worker = None
        if settings.stream:
            with needing_extra("cluster", "stream.url"):
                from memroute.ingest.redis_stream import RedisWorker
            redis_worker = RedisWorker(settings.stream.url.get_secret_value(), database, applier)
            stack.callback(redis_worker.partitions.close)
        services = Services(
            folder=folder,
            settings=settings,
            database=database,
            priorities=priorities,
            processes=processes,
            checker=checker,
            cold=cold,
            index=index,
            nodes=NodeRegistry(database, partial(_purge, folder, index), stopping),
            applier=applier,
            redis_worker=redis_worker,
            recorder=recorder,
            channel_groups=ChannelGroups(),
            fact_reader=fact_reader,
            embedding_worker=embedding_worker,
            segments=segments,
            compactor=Compactor(database, cold, segments, priorities, llm, stopping, settings.mask_secrets),
            router=Router(
                checker,
                index,
                cold,
                settings.timezone,
                embedding_worker.embedders_for,
                count_tokens,
                settings.mask_secrets,
                rewriter,
            ),
            stopping=stopping,
        )
        stack.callback(services.save_decisions)
        # Before anything is shown. What the cold store cannot give now is tried again in the background.
        read_outdated_blocks(database, cold, recorder)
        erase_expired(database)
        yield services


def _open_in_child(folder: Path, settings: Settings) -> AbstractContextManager[Services]:
    warm_up(chinese=False)  # its dictionary takes 30 MB, which many memories never need
    return open_services(folder, settings)


def pair(database: Database, cold: ColdStore, *, is_remote: bool) -> None:
    """Tie the cold store to this store by writing the store's id there, unless both are in the data folder."""
    with database.read() as connection:
        store, is_paired = state.read(connection).store, kv.get(connection, COLD_STORE_KEY)
    if not (is_paired or is_remote or database.is_shared):
        return
    cold.belong_to(store)
    if not is_paired:
        with database.lock("pairing"):
            _claim(database, cold, store)
    try:
        cold.check()
    except WrongColdStoreError:
        raise
    except StorageError as error:  # chat goes on without it, and it is checked before anything is written there
        log.warning("starting without the cold store: %s", error)


def check_store_has_not_gone(file: Path, remains: Iterable[Path]) -> None:
    """A folder that has held a memory must not start a new, empty one. `remains` are files that only a memory makes."""
    # In this order, since another process may be starting a new memory here.
    if (left := next(iter(remains), None)) and not (file.exists() and file.stat().st_size):
        raise StorageError(
            f"{file} is {'empty' if file.exists() else 'missing'}, but {left} shows that this folder has held a "
            f"memory. Put the file back, or restore a backup into a new folder with --receipts {file.parent}. "
            "If the store has moved to PostgreSQL, set store.url. A new memory needs an empty folder"
        )


def check_nothing_is_left_behind(file: Path, database: Database) -> None:
    """A node must not start on an empty PostgreSQL while its history lies in the SQLite file."""
    if not file.exists():
        return
    with closing(Database(file)) as old, old.read() as connection:
        left = state.read(connection)
    if not has_data(left):
        return
    with database.read() as connection:
        if not was_moved(connection, left):
            raise InvalidInputError(
                f"{file} holds data that is not in {database.name}. Run `memroute move`, or use another data folder"
            )
    log.warning("%s has been moved, and erasure no longer reaches it: remove it and the folder `cold`", file)


def has_data(counters: State) -> bool:
    return bool(counters.feed or counters.audience)


def moment_of(counters: State) -> str:
    return f"{counters.store} {counters.feed} {counters.audience}"


def was_moved(connection: Connection, source: State) -> bool:
    return kv.get(connection, MOVED_FROM_KEY) == moment_of(source)


def _claim(database: Database, cold: ColdStore, store: str) -> None:
    with database.read() as connection:
        if kv.get(connection, COLD_STORE_KEY):  # by a node that started at the same moment
            return
        cited = set(blocks.segments(connection))
    owner, there = cold.owner(), cold.segments().keys()
    if owner not in (None, store) or (there and not cited):
        raise WrongColdStoreError(f"the cold store at {cold.location} belongs to another memory; name an empty place")
    if cited - there:
        raise WrongColdStoreError(f"{cold.location} lacks this memory's cold segments. Run `memroute move`")
    cold.claim(store)
    with database.write() as connection:
        kv.put(connection, COLD_STORE_KEY, store)


def no_progress(_done: int, _total: int) -> None:
    """Shows no progress."""
