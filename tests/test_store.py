import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from memroute import Memory, NewerDataError, StorageError
from memroute.store import tables


async def test_the_migrations_build_the_schema_that_the_code_uses(memory, data):
    engine = create_engine(f"sqlite:///{data / 'memroute.db'}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert connection.execute(tables.state.select()).one().format == tables.FORMAT
    engine.dispose()


async def test_data_from_a_newer_version_is_refused_and_left_alone(data):
    async with Memory(data):
        pass
    with closing(sqlite3.connect(data / "memroute.db")) as store, store:
        store.execute("UPDATE state SET format = format + 1")
    before = (data / "memroute.db").read_bytes()

    with pytest.raises(NewerDataError, match="Upgrade memroute"):
        await Memory(data).open()
    assert (data / "memroute.db").read_bytes() == before


async def test_a_file_that_is_no_store_is_named_and_left_alone(data):
    data.mkdir()
    (data / "memroute.db").write_text("notes " * 100)

    with pytest.raises(StorageError, match=r"memroute\.db"):
        await Memory(data).open()
    assert (data / "memroute.db").read_text() == "notes " * 100


async def test_a_file_cannot_be_the_data_folder(data):
    data.write_text("")

    with pytest.raises(StorageError, match="cannot be the data folder"):
        await Memory(data).open()


async def test_a_new_data_folder_is_its_owners_alone(memory, data):
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
