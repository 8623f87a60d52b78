"""The background worker that embeds messages and finds entities with spaCy's trained pipelines."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import NamedTuple

from memroute.coldstore import ColdStore, DamagedSegmentError
from memroute.originals import Texts
from memroute.priority import Priorities
from memroute.processes import usable_cores
from memroute.settings import Settings
from memroute.store import Connection, Database, blocks, messages, state, vectors
from memroute.store.messages import StoredMessage, chronological
from memroute.store.state import State
from memroute.store.vectors import MAIN, MODELS, MULTILINGUAL, Vectors
from memroute.text import embedding, languages, model_files
from memroute.text.embedding import Embedder
from memroute.text.entities import TrainedEntities
from memroute.text.model_files import ModelError
from memroute.text.secrets import without_secrets
from memroute.text.tokens import Trait, tokenize

log = logging.getLogger(__name__)

_BATCH = 400
_BATCH_SECONDS = 0.5
_FEWEST_WHILE_BUSY = 10  # messages a step, beyond those that live traffic has just added
_FETCH_AGAIN_SECONDS = 600
_HURRY_SECONDS, _LOAD_SECONDS, _LOOK_AGAIN_SECONDS = 3, 10, 0.02
# A few stray messages in other languages are not worth a download of 470 MB, or a second model for every question.
_WORTH_FETCHING, _WORTH_LOADING_SHARE, _ALWAYS_WORTH_IT = 20, 0.01, 500
_TOO_FEW = "too few messages need a second model"
_NOT_FETCHED = "the model has not been fetched yet"
# The bot's replies are long and mostly restate; their openings say what they are about.
_MOST_PASSAGES = {False: 12, True: 2}


class _Read(NamedTuple):
    """What the models found in one message."""

    message: StoredMessage
    vectors: Vectors  # with no data if it needs none
    entities: set[str]
    is_postponed: bool  # it is read again once the multilingual model is loaded


class _Model:
    """An embedding model that is fetched and loaded in the background."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self._revision = name, revision
        self.folder = model_files.local_model(name, revision)
        self.embedder: Embedder | None = None
        self.problem: str | None = None
        self._fetch: threading.Thread | None = None
        self._fetched_at = -float("inf")

    def load(self, dimensions: int | None = None) -> None:
        """`dimensions` are the main model's, where this is the multilingual one. They share one index."""
        embedder = Embedder(self.folder or model_files.fetch_model(self.name, self._revision))
        if dimensions and embedder.dimensions != dimensions:
            raise ModelError(f"{self.name} must have {dimensions} dimensions, as embeddings.model has")
        self.embedder, self.problem = embedder, None

    def load_fetched(self) -> None:
        """Load a model that may have been fetched since this process started."""
        self.folder = model_files.local_model(self.name, self._revision)
        self.load()

    def fetch_if_due(self, dimensions: int | None = None) -> None:
        is_idle = self._fetch is None or not self._fetch.is_alive()
        if self.embedder is None and is_idle and time.monotonic() - self._fetched_at > _FETCH_AGAIN_SECONDS:
            self._fetched_at = time.monotonic()
            self._fetch = threading.Thread(target=self._get, args=[dimensions], name="memroute-fetch", daemon=True)
            self._fetch.start()

    def _get(self, dimensions: int | None) -> None:
        try:
            self.load(dimensions)
        except ModelError as error:
            self.problem = str(error)
            log.warning("%smatching by words alone: %s", "other languages than English: " * bool(dimensions), error)


class EmbeddingWorker:
    """Loads the models and works through the messages that they have not read yet, newest first."""

    def __init__(self, settings: Settings, database: Database, cold: ColdStore, priorities: Priorities) -> None:
        self._database, self._cold, self._priorities = database, cold, priorities
        self._lock = database.lock("models")
        self._pipeline_names = settings.entities.pipelines
        self._pipelines = TrainedEntities(self._pipeline_names) if self._pipeline_names else None
        self._adopted: Sequence[Embedder] | None = None
        self._live_events_read = 0
        self._main = self._multilingual = None
        self._is_multilingual_chosen = bool(settings.embeddings.multilingual)
        if (chosen := settings.embeddings).enabled:
            self._main = _Model(chosen.model, chosen.revision)
            if self._main.folder:
                self._main.load()
            if chosen.multilingual_model:
                self._multilingual = _Model(chosen.multilingual_model, None)
                with database.read() as connection:
                    is_used = _model_names(state.read(connection).model)[MULTILINGUAL]
                if is_used and self._multilingual.folder and self._main.embedder:
                    self._multilingual.load(self._main.embedder.dimensions)

    @property
    def embedders(self) -> Sequence[Embedder]:
        """The loaded embedders, indexed by the store's model number (MAIN, MULTILINGUAL)."""
        return [model.embedder for model in (self._main, self._multilingual) if model and model.embedder]

    def embedders_for(self, stored: str) -> Sequence[Embedder]:
        """The loaded embedders that match `stored`, the model names recorded by a store or an index."""
        pairs = zip(self.embedders, _model_names(stored), strict=False)
        return [embedder for embedder, _ in takewhile(lambda pair: pair[0].name == pair[1], pairs)]

    def load_fetched(self, count: int) -> None:
        """Load the first `count` models, which another process on this machine has fetched and is using."""
        for model in (self._main, self._multilingual)[len(self.embedders) : count]:
            if model:
                model.load_fetched()

    def describe(self) -> str:
        main, other = self._main, self._multilingual
        if main is None:
            return "off: matching by words alone"
        if main.embedder is None:
            return f"unavailable, so matching by words alone: {main.problem or _NOT_FETCHED}"
        if other and other.embedder:
            return f"on: {main.name}, and {other.name} for other languages than English"
        with self._database.read() as connection:
            if other and vectors.count_postponed(connection, 1):
                reason = other.problem or (_NOT_FETCHED if self._awaited(connection) else _TOO_FEW)
                return f"on: {main.name}; other languages than English match by words alone: {reason}"
        return f"on: {main.name}"

    def waiting(self, connection: Connection) -> int:
        """How many jobs can run, now or once the download in progress ends."""
        is_fetching = (awaited := self._awaited(connection)) is not None and awaited.problem is None
        can_run = bool(self.embedders or self._pipelines)
        if is_fetching or (can_run and not self._is_current(connection)):
            return vectors.count_waiting(connection) + 1
        return vectors.count_waiting(connection) if can_run else 0

    def step(self) -> int:
        """Read one batch of the newest messages, and return how many that was."""
        self.fetch_if_due()
        if not (self.embedders or self._pipelines):
            return 0
        with self._database.read() as connection:
            has_work = bool(vectors.newest_waiting(connection, 1))
            is_done = not has_work and self._adopted == self.embedders and self._is_current(connection)
        if has_work:
            self._priorities.wait_for_idle(unless=lambda: self._due() >= _BATCH)
        else:
            self._live_events_read = self._priorities.live_events
        if is_done:
            return 0
        with self._lock.if_free() as has_lock:
            embedders = self.embedders
            return self._read_batch(embedders) if has_lock and self._adopt(embedders) else 0

    def hurry(self, keys: Collection[int], question: str) -> None:
        """Embed these fresh messages now, because an answer waits for them. It gives up after a few seconds.

        It waits for a model that is loading from the disk, but not for a download.
        """
        started = time.monotonic()
        if self._multilingual and self._multilingual.folder and not languages.is_english(question):
            self._is_multilingual_chosen = True  # however few such messages there are, somebody is asking about them
        while embedders := self.embedders:
            with self._database.read() as connection:
                waiting = set(vectors.newest_waiting(connection, _BATCH)).intersection(keys)
                awaited, is_current = self._awaited(connection), self._is_current(connection)
            is_loading = bool(awaited and awaited.folder and not awaited.problem)
            patience = _LOAD_SECONDS if is_loading or not is_current else _HURRY_SECONDS
            if (is_current and not waiting and not is_loading) or time.monotonic() > started + patience:
                return
            self.fetch_if_due()
            with self._lock.if_free() as has_lock:
                done = has_lock and self._adopt(embedders) and self._read_batch(embedders, waiting)
            if not done:
                time.sleep(_LOOK_AGAIN_SECONDS)

    def fetch_if_due(self) -> None:
        if self._main is None:
            return
        with self._database.read() as connection:
            awaited = self._awaited(connection)
        if awaited:
            awaited.fetch_if_due(None if awaited is self._main else self.embedders[MAIN].dimensions)

    def _awaited(self, connection: Connection) -> _Model | None:
        """The model that the history needs and that is not loaded."""
        if self._main and self._main.embedder is None:
            return self._main
        if (other := self._multilingual) is None or other.embedder:
            return None
        if _model_names(state.read(connection).model)[MULTILINGUAL]:
            return other
        share = min(int(_WORTH_LOADING_SHARE * messages.next_key(connection)), _ALWAYS_WORTH_IT)
        enough = 1 if self._is_multilingual_chosen else max(share, 1 if other.folder else _WORTH_FETCHING)
        return other if vectors.count_postponed(connection, enough) == enough else None

    def _wanted(self, embedders: Sequence[Embedder], now: State) -> tuple[str, str]:
        names = [embedder.name for embedder in embedders]
        if len(names) == 1 and self._multilingual:  # its vectors stay while it is being fetched
            names.append(_model_names(now.model)[MULTILINGUAL] if _model_names(now.model)[MAIN] == names[0] else "")
        return "+".join(filter(None, names)), " ".join(self._pipeline_names)

    def _is_current(self, connection: Connection) -> bool:
        now, embedders = state.read(connection), self.embedders
        is_left_behind = len(embedders) > MULTILINGUAL and vectors.count_postponed(connection, 1)
        is_same = (now.model, now.pipelines) == self._wanted(embedders, now)
        return not is_left_behind if is_same else self._adopted == embedders

    def _adopt(self, embedders: Sequence[Embedder]) -> bool:
        """Queue messages for embedding again if the models changed. Return False if another process changed them."""
        with self._database.read() as connection:
            now = state.read(connection)
            resumes = len(embedders) > MULTILINGUAL and vectors.count_postponed(connection, 1)
        model, pipelines = self._wanted(embedders, now)
        if (now.model, now.pipelines) != (model, pipelines):
            if self._adopted == embedders:  # two processes with different settings must not undo each other for ever
                return False
            was, will_be = _model_names(now.model), _model_names(model)
            outdated = [number for number in MODELS if was[number] not in ("", will_be[number])]
            with self._database.write() as connection:
                for number in outdated:
                    vectors.remove_all(connection, number)
                if (now.model or now.pipelines) and (
                    was[MAIN] != will_be[MAIN] or outdated or now.pipelines != pipelines
                ):
                    vectors.enqueue_all(connection, Trait.SUBSTANCE.value)
                state.set_models(connection, model, pipelines)
        if resumes:
            with self._database.write() as connection:
                vectors.resume_postponed(connection)
        self._adopted = embedders
        return True

    def _read_batch(self, embedders: Sequence[Embedder], urgent: Collection[int] | None = None) -> int:
        """A busy process reads as many messages as live traffic adds, on one core. An idle one uses them all."""
        due, is_idle = len(urgent) if urgent else self._due(), self._priorities.is_idle
        with self._database.read() as connection:
            keys = vectors.newest_waiting(connection, _BATCH if is_idle or urgent else due)
            batch = messages.by_key(connection, [key for key in keys if urgent is None or key in urgent])
            batch.sort(key=lambda message: (message.at, message.key), reverse=True)
            texts = {message.key: self._text_of(connection, message) for message in batch}
            stored = vectors.of(connection, texts)
        hot = {message.key for message in batch if message.text is not None}  # a restored one needs full vectors again
        made = {key: each.model for key, each in stored.items() if not (each.are_signs and key in hot)}
        deadline, waiting = time.monotonic() + _BATCH_SECONDS, iter(list(enumerate(batch)))

        def work() -> list[_Read]:
            done = []
            for place, message in waiting:  # the threads share this iterator
                done.append(self._read(embedders, message, texts[message.key], made.get(message.key, -1)))
                if time.monotonic() > deadline or (place + 1 >= due and not self._priorities.is_idle):
                    break
            return done

        if not batch:
            return 0
        threads = usable_cores() if is_idle and not self._pipelines else 1  # spaCy's pipelines are for one thread
        with ThreadPoolExecutor(threads, "memroute-embeddings") as pool:
            shares = [pool.submit(work) for _ in range(threads)]
        done = {each.message.key: each for share in shares for each in share.result()}
        self._live_events_read = min(self._live_events_read + len(done), self._priorities.live_events)
        self._store(done)
        return len(done)

    def _due(self) -> int:
        return min(self._priorities.live_events - self._live_events_read + _FEWEST_WHILE_BUSY, _BATCH)

    def _read(self, embedders: Sequence[Embedder], message: StoredMessage, text: str, made_by: int) -> _Read:
        """`made_by` is the model that made its present vectors, or -1."""
        entities = self._pipelines.find(text) - set(message.terms.split()) if self._pipelines else set()
        model = MAIN if languages.is_english(text) else MULTILINGUAL
        if is_postponed := model == MULTILINGUAL and len(embedders) <= MULTILINGUAL:
            model = MAIN
        data = self._embed(embedders[model], text, message) if embedders and made_by < model else b""
        return _Read(message, Vectors(model, data), entities, is_postponed)

    def _store(self, done: dict[int, _Read]) -> None:
        with self._database.write() as connection:
            # One that was edited or erased meanwhile is passed over.
            same = [done[m.key] for m in messages.by_key(connection, done) if m.terms == done[m.key].message.terms]
            vectors.put(connection, {each.message.key: each.vectors for each in same if each.vectors.data})
            vectors.dequeue(connection, (chronological(each.message) for each in same))
            vectors.postpone(connection, (chronological(each.message) for each in same if each.is_postponed))
            named = [(message, [*message.terms.split(), *entities]) for message, _, entities, _ in same if entities]
            messages.change(connection, ({"message": m.key, "terms": messages.pack_terms(terms)} for m, terms in named))
            blocks.refresh(connection, {message.block for message, _ in named})

    def _text_of(self, connection: Connection, message: StoredMessage) -> str:
        try:
            texts = Texts(connection, self._cold)
            points = texts.correction(message)
            return without_secrets("\n".join(point.text for point in points) if points else texts.of(message))
        except DamagedSegmentError as error:
            log.error("message %r goes without a vector: %s", message.id, error)
            return ""

    def _embed(self, embedder: Embedder, text: str, message: StoredMessage) -> bytes:
        """One vector for each passage, in order; zeros for a passage not worth one."""
        data = []
        for passage in embedding.passages(text[:20_000])[: _MOST_PASSAGES[message.assistant]]:
            words = " ".join(passage)
            is_worth_it = any(token.traits & Trait.SUBSTANCE.value for token in tokenize(words))
            vector = embedder.embed(languages.simplify(words)) if is_worth_it else None
            data.append(bytes(embedder.dimensions) if vector is None else embedding.quantise(vector))
        return b"".join(data) if any(map(any, data)) else b""


def _model_names(stored: str) -> tuple[str, str]:
    """The main and the multilingual model, from the store's record of them. Either may be empty."""
    main, _, multilingual = stored.partition("+")
    return main, multilingual
