"""The background lane of the trained models: vectors, and entities from spaCy's pipelines."""

import logging
import threading
import time

from memroute.coldstore import ColdStore, DamagedSegmentError
from memroute.extract import embedding
from memroute.extract.embedding import Embedder, ModelError
from memroute.extract.secrets import without_secrets
from memroute.extract.tokens import Trait, tokenize
from memroute.extract.trained import TrainedEntities
from memroute.originals import read_texts
from memroute.settings import Settings
from memroute.store import Connection, Database, blocks, messages, state, vectors
from memroute.store.messages import Stored
from memroute.traffic import Traffic

log = logging.getLogger(__name__)

_BATCH = 200
_BATCH_SECONDS = 0.5
_FETCH_AGAIN_SECONDS = 600
# The bot's replies are long and mostly restate; their openings say what they are about.
_MOST_PASSAGES = {False: 12, True: 2}


class Enrichment:
    def __init__(self, settings: Settings, database: Database, cold: ColdStore, traffic: Traffic) -> None:
        self._settings, self._database, self._cold, self._traffic = settings.embeddings, database, cold, traffic
        self._turn = database.lock("models")
        self._pipeline_names = settings.entities.pipelines
        self._pipelines = TrainedEntities(self._pipeline_names) if self._pipeline_names else None
        self._fetch: threading.Thread | None = None
        self._fetched_at = -float("inf")
        self._adopted = False
        self.embedder: Embedder | None = None
        self.problem: str | None = None
        if self._settings.enabled and (model := embedding.local_model(self._settings.model, self._settings.revision)):
            self.embedder = Embedder(model)

    @property
    def is_fetching(self) -> bool:
        return self._settings.enabled and self.embedder is None and self.problem is None

    def describe(self) -> str:
        if not self._settings.enabled:
            return "off: matching by words alone"
        if self.embedder:
            return f"on: {self._settings.model}"
        return f"unavailable, so matching by words alone: {self.problem or 'the model has not been fetched yet'}"

    def waiting(self, connection: Connection) -> int:
        """How many jobs can run, now or once the download in progress ends."""
        if self.is_fetching or ((self.embedder or self._pipelines) and not self._is_current(connection)):
            return vectors.count_waiting(connection) + 1
        return vectors.count_waiting(connection) if self.embedder or self._pipelines else 0

    def step(self) -> int:
        """Read one batch of the newest messages, and return how many that was."""
        self.fetch_if_due()
        if not (self.embedder or self._pipelines):
            return 0
        with self._turn.if_free() as is_mine:
            return self._read_batch() if is_mine and self._adopt() else 0

    def fetch_if_due(self) -> None:
        is_idle = self._fetch is None or not self._fetch.is_alive()
        is_due = time.monotonic() - self._fetched_at > _FETCH_AGAIN_SECONDS
        if self._settings.enabled and self.embedder is None and is_idle and is_due:
            self._fetched_at = time.monotonic()
            self._fetch = threading.Thread(target=self._fetch_model, name="memroute-fetch", daemon=True)
            self._fetch.start()

    def _fetch_model(self) -> None:
        try:
            self.embedder = Embedder(embedding.fetch_model(self._settings.model, self._settings.revision))
            self.problem, self._adopted = None, False
        except ModelError as error:
            self.problem = str(error)
            log.warning("matching by words alone: %s", error)

    def _wanted(self) -> tuple[str, str]:
        return self.embedder.name if self.embedder else "", " ".join(self._pipeline_names)

    def _is_current(self, connection: Connection) -> bool:
        now = state.read(connection)
        return self._adopted or (now.model, now.pipelines) == self._wanted()

    def _adopt(self) -> bool:
        """Start again from the newest message if the models have changed. False if another process changed them."""
        with self._database.read() as connection:
            now = state.read(connection)
        model, pipelines = self._wanted()
        if (now.model, now.pipelines) != (model, pipelines):
            if self._adopted:  # two processes with different settings must not undo each other for ever
                return False
            with self._database.write() as connection:
                if now.model != model:
                    vectors.remove_all(connection)
                if now.model or now.pipelines:
                    vectors.enqueue_all(connection, Trait.SUBSTANCE.value)
                state.set_models(connection, model, pipelines)
        self._adopted = True
        return True

    def _read_batch(self) -> int:
        with self._database.read() as connection:
            batch = messages.by_key(connection, vectors.newest_waiting(connection, _BATCH))
            batch.sort(key=lambda message: (message.at, message.key), reverse=True)
            texts = {message.key: self._text_of(connection, message) for message in batch}
        deadline, done = time.monotonic() + _BATCH_SECONDS, dict[int, tuple[Stored, bytes, set[str]]]()
        for message in batch:
            self._traffic.wait_for_lull()
            text = texts[message.key]
            entities = self._pipelines.find(text) - set(message.terms.split()) if self._pipelines else set()
            done[message.key] = message, self._vectors_of(text, message), entities
            if time.monotonic() > deadline:
                break
        if not done:
            return 0
        with self._database.write() as connection:
            # One that was edited or erased meanwhile is passed over.
            same = [done[m.key] for m in messages.by_key(connection, done) if m.terms == done[m.key][0].terms]
            vectors.put(connection, {message.key: data for message, data, _ in same if data})
            vectors.dequeue(connection, ((message.at, message.key) for message, _, _ in same))
            named = [(message, [*message.terms.split(), *entities]) for message, _, entities in same if entities]
            messages.change(connection, ({"message": m.key, "terms": messages.pack_terms(terms)} for m, terms in named))
            blocks.refresh(connection, {message.block for message, _ in named})
        return len(done)

    def _text_of(self, connection: Connection, message: Stored) -> str:
        try:
            return without_secrets(read_texts(connection, self._cold, [message])[message.key])
        except DamagedSegmentError as error:
            log.error("message %r goes without a vector: %s", message.id, error)
            return ""

    def _vectors_of(self, text: str, message: Stored) -> bytes:
        """One vector for each passage, in order; zeros for a passage not worth one."""
        if self.embedder is None:
            return b""
        data = []
        for passage in embedding.passages(text[:20_000])[: _MOST_PASSAGES[message.assistant]]:
            self._traffic.answering.give_way()
            words = " ".join(passage)
            is_worth_it = any(token.traits & Trait.SUBSTANCE.value for token in tokenize(words))
            vector = self.embedder.embed(words) if is_worth_it else None
            data.append(bytes(self.embedder.dimensions) if vector is None else embedding.quantise(vector))
        return b"".join(data) if any(map(any, data)) else b""
