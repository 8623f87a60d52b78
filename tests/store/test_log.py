"""SQLite's write-ahead log is emptied even when the reading never pauses."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest

from memroute import Memory
from memroute.store import Database, contents
from memroute.store.tables import texts
from tests.support.chat import everything_in
from tests.support.live import until


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "memroute.db")) as opened:
        yield opened


def add(database, text):
    with database.write() as connection:
        return contents.add(connection, texts, [{"text": text}])


@contextmanager
def unbroken_traffic(database):
    """Writes, and slow reads that overlap, so that there is no moment without a reader."""
    stopping = Event()

    def read(delay):
        time.sleep(delay)
        while not stopping.is_set():
            with database.read() as connection:
                connection.execute(texts.select().limit(1)).all()
                time.sleep(0.3)

    def write():
        while not stopping.wait(0.01):
            add(database, b"more")

    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(write), *(pool.submit(read, n / 10) for n in range(3))]
        try:
            time.sleep(0.3)
            yield
        finally:
            stopping.set()
        for each in running:
            each.result()


def test_a_scrub_ends_under_unbroken_traffic(database, tmp_path):
    keys = add(database, b"a secret")
    with unbroken_traffic(database):
        with database.write() as connection:
            contents.blank(connection, texts, keys)
        database.scrub()

        assert b"a secret" not in everything_in(tmp_path)


async def test_an_open_memory_empties_a_long_log_under_unbroken_traffic(database, tmp_path):
    log = tmp_path / "memroute.db-wal"
    with unbroken_traffic(database):
        add(database, bytes(70 << 20))
        assert log.stat().st_size > 70 << 20

        async with Memory(tmp_path):
            await until(lambda: log.stat().st_size < 10 << 20)
