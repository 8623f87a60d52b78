"""What the store promises on either engine, and what only a database server can do to it."""

import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from alembic import command
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.api import chat, facts, messages, notices
from memroute.errors import InvalidInputError, NotFoundError, StorageError
from memroute.settings import StoreSettings
from memroute.store import Database, kv, names, state, tables
from memroute.store.dialect import postgres
from memroute.store.migrations.versions import format_3
from tests.support.archive import ANN, BOB, history, opened, recall
from tests.support.chat import at, room, said, workspace
from tests.support.engines import PASSWORD, Postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def either(request, tmp_path):
    """Two connections to one store, as two processes have."""
    is_file = request.param == "sqlite"
    place = tmp_path / "memroute.db" if is_file else StoreSettings(url=request.getfixturevalue("store_url"))
    with closing(Database(place)) as one, closing(Database(place)) as other:
        yield one, other


@pytest.fixture
def database(store_url):
    with closing(Database(StoreSettings(url=store_url))) as opened:
        yield opened


def feed(database):
    with database.read() as connection:
        return state.read(connection).feed


def advance(database):
    with database.write() as connection:
        return state.advance_feed(connection)


@contextmanager
def frozen(*processes):
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


def test_a_lock_has_one_holder_and_any_thread_releases_it(either):
    mine, theirs = (database.lock("telegram:1/poll") for database in either)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(mine.acquire, blocking=False).result()
        assert (mine.is_held(), mine.acquire(blocking=False), theirs.acquire(blocking=False)) == (True, False, False)
        waiting = thread.submit(theirs.acquire)
        mine.release()
        assert waiting.result()

    assert (mine.is_held(), theirs.is_held()) == (False, True)
    theirs.release()


def test_writers_take_turns_and_a_reader_sees_one_moment(either):
    def count_up(database):
        with database.write() as connection:
            kv.put(connection, "count", str(int(kv.get(connection, "count") or 0) + 1))

    with either[0].read() as before, ThreadPoolExecutor(4) as threads:
        assert kv.get(before, "count") is None
        list(threads.map(count_up, either * 20))
        assert kv.get(before, "count") is None
    with either[1].read() as after:
        assert kv.get(after, "count") == "40"


def test_waits_for_readers_of_an_earlier_moment(either):
    one, other = either
    with ThreadPoolExecutor(1) as thread:
        with other.read() as connection:
            state.read(connection)
            advance(one)
            waiting = thread.submit(one.wait_for_readers)
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
        waiting.result()


def test_any_text_is_kept_and_sorted_by_code_point(either):
    @settings(max_examples=25)
    @given(st.sets(st.text('\x00\x01\x02aB _%\\"{},é张😀', max_size=4), min_size=1))
    def check(aliases):
        with either[0].write() as connection:
            names.withdraw(connection, "it")
            names.add(connection, [names.Name(alias, "it", names.EVERYWHERE, "thing", alias) for alias in aliases])
            assert [name.label for name in names.called(connection, aliases)] == sorted(aliases)

    check()


def test_the_longest_ids_and_names_fit(cluster, data):
    chance = random.Random(0)
    channel, other, person, name, id = (
        "x:" + "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(498)) for _ in range(5)
    )
    events = [
        room(channel, person),
        {"type": "share", "source": channel, "target": other},
        said(channel, person, "hi", id=id, name=name, thread=id, fact={"subject": name, "attribute": id, "value": id}),
    ]
    with opened(data) as services:
        assert chat.ingest(services, events).accepted == 3
        notices.subscribe(services, channel=channel, subject=name)
        with services.write() as connection:
            kv.put(connection, f"{channel} {id}", "owed")

        assert [(m.id, m.name) for m in messages.list_messages(services, channel).messages] == [(id, name)]
        with pytest.raises(NotFoundError):
            chat.explain(services, "\0")


@pytest.mark.cluster
def test_both_engines_give_the_same_answers(request, tmp_path):
    chance, people, rooms = random.Random(1), [ANN, BOB, "slack:Zoe", "slack:张三"], ["slack:a", "slack:B", "slack:ask"]
    projects = ["Atlas", "Borealis", "Cobalt", "天枢"]
    lines = ["The {} budget is {}k.", "{} launches on May {}.", "{}的预算改成{}万。", "is {} on track for week {}?"]
    events = [*history(), *workspace(people, *rooms)]
    for number in range(150):  # many at the same moment, so that ties must be broken alike
        text = chance.choice(lines).format(chance.choice(projects), chance.randint(1, 28))
        events.append(said(chance.choice(rooms), chance.choice(people), text, at(days=number // 10), id=str(number)))

    def answers(folder):
        with opened(folder) as services:
            for start in range(0, len(events), 40):
                chat.ingest(services, events[start : start + 40])
            return [
                *(recall(services, f"What is the {project} budget?").text for project in projects),
                *([(f.id, f.value) for f in facts.recall(services, subject=project)] for project in projects),
                *(messages.list_blocks(services, channel) for channel in rooms),
            ]

    expected = answers(tmp_path / "one machine")
    request.getfixturevalue("cluster")
    assert answers(tmp_path / "node") == expected
    assert "Atlas" in expected[0]


def test_an_upgraded_store_has_the_same_indexes_as_a_new_one(database, postgres_server, monkeypatch):
    def indexes(store):
        with store.read() as connection:
            query = "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = current_schema()"
            return dict(connection.exec_driver_sql(query).all())

    def as_first_released(config, _head):
        upgrade(config, "1")
        format_3.fit_to_postgres(config.attributes["connection"])

    url, upgrade = postgres_server.new_url(), command.upgrade
    with monkeypatch.context() as earlier:
        earlier.setattr(command, "upgrade", as_first_released)
        Database(StoreSettings(url=url)).close()

    with closing(Database(StoreSettings(url=url))) as upgraded:
        new = indexes(database)
        assert indexes(upgraded) == new
    postgres_server.drop(url)
    assert "(at, key, channel)" in new["statements_to_list"]
    assert "(expires_at, key) WHERE" in new["messages_by_expiry"]
    assert {index.name for table in tables.metadata.tables.values() for index in table.indexes} <= new.keys()


def test_a_read_only_server_is_not_writable(database, store_url):
    database.check_writable()
    with database.write() as connection:
        name = connection.exec_driver_sql("SELECT current_database()").scalar_one()
        connection.exec_driver_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")

    with closing(Database(StoreSettings(url=store_url))) as reader, pytest.raises(StorageError, match="read-only"):
        reader.check_writable()


def test_a_restart_loses_locks_but_no_commit_and_no_later_call(database, postgres_server):
    lock = database.lock("poll")
    lock.acquire()
    advance(database)

    postgres_server.kill()
    with pytest.raises(StorageError, match="PostgreSQL database") as raised:
        feed(database)
    assert PASSWORD not in str(raised.value)
    postgres_server.start()
    assert advance(database) == 2
    postgres_server.restart()  # unnoticed this time, so the pool holds dead connections

    assert (feed(database), lock.is_held()) == (2, False)
    lock.release()
    with lock:
        assert lock.is_held()


def test_a_frozen_writer_loses_its_turn_and_an_idle_holder_keeps_its_lock(database, store_url, monkeypatch):
    with closing(Database(StoreSettings(url=store_url))) as other:
        monkeypatch.setattr(postgres, "SILENCE_SECONDS", 1)
        with other.lock("poll") as lock:
            with pytest.raises(StorageError), other.write() as connection:
                kv.put(connection, "half", "done")
                assert advance(database) == 1

            assert lock.is_held()
    with database.read() as connection:
        assert kv.get(connection, "half") is None


def test_a_slow_server_is_waited_for_and_a_frozen_one_is_not(store_url, postgres_server, monkeypatch):
    monkeypatch.setattr(postgres, "PROBE_AFTER_SECONDS", 0.1)
    with closing(Database(StoreSettings(url=f"{store_url}?connect_timeout=2"))) as database:
        with pytest.raises(StorageError, match="has stopped answering"), database.write() as connection:
            backend = connection.exec_driver_sql("SELECT pg_backend_pid(), pg_sleep(0.4)").scalar_one()
            state.advance_feed(connection)
            with frozen(backend, postgres_server.process.pid):
                state.advance_feed(connection)

        assert advance(database) == 1


def test_many_readers_share_few_connections_and_may_read_again_inside(database, postgres_server):
    seated, counts = threading.Barrier(postgres.MOST_READERS), []

    def read(_):
        with database.read():
            if seated.wait(30) == 0:
                counts.extend(
                    postgres_server.run(
                        "SELECT count(*) FROM pg_stat_activity WHERE xact_start IS NOT NULL AND usename = 'memroute'"
                    )
                )
            seated.wait(30)
            return feed(database)

    with ThreadPoolExecutor(3 * postgres.MOST_READERS) as threads:
        assert set(threads.map(read, range(3 * postgres.MOST_READERS))) == {0}
    assert counts == [(postgres.MOST_READERS,)] * 3


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "12/ter2", "hun%ter2", "hun?ter2", "hun#ter2", "hunter2"])
def test_no_error_shows_the_password(store_url, password):
    with pytest.raises((InvalidInputError, StorageError), match=r"%40|password authentication failed") as raised:
        Database(StoreSettings(url=store_url.replace(PASSWORD, password)))

    assert "ter2" not in str(raised.value)


@pytest.mark.cluster
def test_a_server_that_does_not_sync_is_a_fault(database):
    with Postgres(fsync="off") as careless, closing(Database(StoreSettings(url=careless.new_url()))) as unsafe:
        assert (database.check(), unsafe.check()) == ([], ["fsync is off, so a power cut can damage it"])


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, postgres.__name__)
    monkeypatch.setitem(sys.modules, "psycopg", None)

    with pytest.raises(InvalidInputError, match=r"store\.url needs psycopg.*\[cluster\]"):
        Database(StoreSettings(url="postgresql://127.0.0.1/memroute"))
