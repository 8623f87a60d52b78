import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from memroute import Memory, NewerDataError, StorageError
from memroute.store import tables
from tests.support.archive import LATER, OPS, history
from tests.support.command_line import run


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


async def used(data):
    async with Memory(data) as memory:
        await memory.ingest(history())
        await memory.compact(LATER)
        await memory.erase(channel=OPS, id="o3")


async def test_nothing_in_a_data_folder_that_is_open_to_all_can_be_read_by_others(data):
    def open_to_others():
        return [path.name for path in data.iterdir() if path.stat().st_mode & 0o077 and path.stat().st_size]

    data.mkdir(mode=0o755)
    await used(data)
    assert open_to_others() == []

    for name in ("index", "erasures"):  # as version 0.2.0 left them
        (data / name).chmod(0o755)
    async with Memory(data):
        assert open_to_others() == []


@pytest.mark.parametrize("state", ["missing", "empty"])
@pytest.mark.parametrize("left", ["cold", "index", "erasures"])
async def test_a_folder_whose_store_has_gone_is_refused_and_left_alone(data, state, left):
    await used(data)
    (data / "memroute.db").unlink()
    if state == "empty":
        (data / "memroute.db").touch()
    for name in {"cold", "index", "erasures"} - {left}:
        shutil.rmtree(data / name)
    before = sorted(data.rglob("*"))

    with pytest.raises(StorageError, match=f"memroute.db is {state}, but .*{left}"):
        await Memory(data).open()
    assert f"memroute.db is {state}" in run("verify", "--data", data).err
    assert sorted(data.rglob("*")) == before
