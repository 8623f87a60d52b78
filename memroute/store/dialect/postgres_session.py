"""One connection to PostgreSQL, which gives up on a server that has vanished or is frozen."""

import time
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.errors import ConnectionTimeout
from psycopg.types.numeric import IntLoader

from memroute.errors import StorageError
from memroute.store.dialect import LOCK_WAIT_SECONDS

PROBE_AFTER_SECONDS = 10.0
_OLDEST_VERSION = 14
# The URL may set others. These make a server that has vanished an error within seconds.
_CONNECTING = {
    "application_name": "memroute",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = f"""
    SET lock_timeout = '{LOCK_WAIT_SECONDS}s';
    SET idle_in_transaction_session_timeout = '15min';
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '30s';
    -- Every query has an index made for it, and a plan made while a table was small is kept as it grows.
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    -- Prefers plain index scans, which unlike bitmap scans learn to skip the dead rows of a queue.
    SET random_page_cost = 0.5;
    SET jit = off; SET max_parallel_workers_per_gather = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""


class _Session(psycopg.Connection):
    """A frozen server's kernel still answers keepalives, and no timeout would suit a vacuum as well as a query.

    So a statement that has had no answer for a while tries whether the server still takes connections.
    """

    parameters: dict[str, Any]

    def wait(self, gen: PQGen[RV], *arguments: Any, **options: Any) -> RV:
        return super().wait(self._watching(gen), *arguments, **options)

    def _watching(self, steps: PQGen[RV]) -> PQGen[RV]:
        alive_at = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if not (ready := (yield awaited)) and time.monotonic() - alive_at > PROBE_AFTER_SECONDS:
                    self._probe()
                    alive_at = time.monotonic()
                awaited = steps.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result

    def _probe(self) -> None:
        try:
            psycopg.connect(**self.parameters).close()
        except ConnectionTimeout:
            self.close()
            raise psycopg.OperationalError("the server has stopped answering") from None
        except psycopg.OperationalError:  # a refusal, such as of one client too many, is an answer
            return


def connect(wanted: dict[str, Any]) -> psycopg.Connection:
    parameters: dict[str, Any] = _CONNECTING | wanted | {"client_encoding": "utf8"}
    session = _Session.connect(**parameters, autocommit=True)
    session.parameters = parameters
    try:
        if session.info.server_version < 10_000 * _OLDEST_VERSION:
            raise StorageError(f"store.url needs PostgreSQL {_OLDEST_VERSION} or later")
        if session.info.parameter_status("server_encoding") != "UTF8":
            raise StorageError("the database in store.url must be created with ENCODING 'UTF8'")
        session.adapters.register_loader("numeric", IntLoader)  # the type of a sum
        session.execute(_SESSION)
    except BaseException:
        session.close()
        raise
    return session
