"""Removed content leaves the database's files, and clearing it rewrites no more than it must."""

import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from memroute.settings import StoreSettings
from memroute.store import Database, contents, names, tables
from memroute.store.tables import PARTITION_KEYS, texts
from tests.support.archive import is_sound
from tests.support.chat import everything_in


def secrets_in(content):
    return set(map(int, re.findall(rb"secret(\d+);", content)))


def live_texts(database):
    with database.read() as connection:
        return {key: text for key, text in connection.execute(texts.select()) if text}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memroute.db"


@pytest.mark.parametrize("seed", range(3))
def test_sqlite_keeps_no_copy_of_a_blanked_row(path, seed):
    """The design rests on this: SQLite moves no row for an append or for blanking, whatever the rows' sizes."""
    chance, live, numbers = random.Random(seed), {}, iter(range(10**6))
    with closing(Database(path)) as database:
        for step in range(40):
            new = [next(numbers) for _ in range(chance.choice([1, 30, 600]))]
            lengths = chance.choices([0, 3, 12, 40, 330, 450, 900], [30, 30, 30, 9, 1, 1, 1], k=len(new))
            gone = chance.sample(sorted(live), int(len(live) * chance.choice([0.01, 0.1, 0.6])))
            with database.write() as connection:
                rows = [{"text": b"secret%d;" % n * (1 + times)} for n, times in zip(new, lengths, strict=True)]
                live |= zip(new, contents.add(connection, texts, rows), strict=True)
                contents.blank(connection, texts, [live.pop(number) for number in gone])
            if step == 20:
                database.reclaim()
        database.wait_for_readers()

        assert secrets_in(everything_in(path.parent)) == live.keys()
        assert live_texts(database).keys() == set(live.values())
    assert is_sound(path.parent)


def test_a_scrub_removes_the_copies_that_sqlite_left_when_it_moved_other_rows(path):
    chance, everyone = random.Random(0), list(range(1, 6001))
    chance.shuffle(everyone)
    erased = chance.sample(everyone, 1500)
    with closing(Database(path)) as database:
        for _ in range(2):  # the second time shows that a scrub puts the table's triggers back
            with database.write() as connection:
                labels = {n: f"secret{n};" + "x" * chance.randrange(200) for n in everyone}
                names.add(connection, [names.Name(str(n), "it", 1, "thing", labels[n], n) for n in everyone])
                names.forget_taught_by(connection, erased)
            database.wait_for_readers()
            assert secrets_in(everything_in(path.parent)) & set(erased)

            database.scrub()

            assert secrets_in(everything_in(path.parent)) == set(everyone) - set(erased)
    assert is_sound(path.parent)


def test_exactly_the_watched_tables_have_triggers(path):
    Database(path).close()
    with closing(sqlite3.connect(path)) as store:
        watched = {name for (name,) in store.execute("SELECT tbl_name FROM sqlite_master WHERE type = 'trigger'")}

    assert watched == {table.name for table in tables.WATCHED}


@pytest.mark.parametrize("is_from_an_earlier_release", [False, True])
def test_reclaimed_space_goes_back_to_the_disk(path, is_from_an_earlier_release):
    if is_from_an_earlier_release:
        with closing(sqlite3.connect(path)) as store:
            store.execute("PRAGMA journal_mode = WAL")
    with closing(Database(path)) as database:
        with database.write() as connection:
            keys = contents.add(connection, texts, [{"text": b"%d" % n * 100} for n in range(10_000)])
            contents.blank(connection, texts, [key for key in keys if key % 10])
        database.wait_for_readers()
        before, kept = database.size(), live_texts(database)

        database.reclaim()

        assert database.size() < before / 4
        assert live_texts(database) == kept
    assert is_sound(path.parent)


def test_postgres_rewrites_only_the_partition_that_lost_a_row(store_url, postgres_server):
    def files():
        with database.read() as connection:
            query = "SELECT relname, pg_relation_filepath(oid) FROM pg_class WHERE relkind = 'r' AND relname !~ '^pg_'"
            return dict(connection.exec_driver_sql(query).all())

    def secrets():
        postgres_server.run("CHECKPOINT")
        folder = postgres_server.run("SHOW data_directory")[0][0]
        return {n for name in ("texts_0", "texts_1") for n in secrets_in(Path(folder, files()[name]).read_bytes())}

    with closing(Database(StoreSettings(url=store_url))) as database:
        with database.write() as connection:
            connection.execute(texts.insert(), {"key": PARTITION_KEYS - 3, "text": b"secret9;"})
            keys = contents.add(connection, texts, [{"text": b"secret%d;" % n} for n in range(5)])
            contents.blank(connection, texts, keys[3:4])
        before = files()
        assert secrets() == {0, 1, 2, 3, 4, 9}

        database.scrub()

        assert {name for name, file in files().items() if file != before[name]} == {"texts_1", "stream"}
        assert secrets() == {0, 1, 2, 4, 9}
