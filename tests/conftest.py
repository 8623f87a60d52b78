import inspect
import os
import secrets
import shutil

import pytest
from hypothesis import HealthCheck, settings

from memroute import Memory
from memroute.store import migrations
from tests.support import engines
from tests.support.facts_chat import TEAM

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")

ALSO_ON_A_CLUSTER = {"test_compaction", "test_erasure", "test_facts", "test_ingest", "test_privacy"}
MARKERS_BY_FIXTURE = {
    **dict.fromkeys(("cluster", "postgres_server", "redis_server", "s3_server"), "cluster"),
    "browser": "browser",
}


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="keep each test's memory on PostgreSQL and S3")


def pytest_generate_tests(metafunc):
    """A test that names a folder itself looks at one machine's files, or opens a second memory."""
    if metafunc.module.__name__ == "test_backup":  # its fixtures do; test_move_to_cluster.py has the cluster's backups
        return
    own = inspect.signature(metafunc.function).parameters.keys()
    if "data" in metafunc.fixturenames and "cluster" not in metafunc.fixturenames and not own & {"data", "tmp_path"}:
        if metafunc.config.getoption("cluster"):
            metafunc.parametrize("whereabouts", ["cluster"], indirect=True)
        elif metafunc.module.__name__ in ALSO_ON_A_CLUSTER:
            metafunc.parametrize(
                "whereabouts", ["folder", pytest.param("cluster", marks=pytest.mark.slow)], indirect=True
            )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Mark each test by its fixtures, including one that it requests by the name in a parameter."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        for marker in {MARKERS_BY_FIXTURE[name] for name in names & MARKERS_BY_FIXTURE.keys()}:
            item.add_marker(marker)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No settings of the developer's, no download and no schedule, unless a test asks for them."""
    for name in [name for name in os.environ if name.startswith("MEMROUTE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MEMROUTE_EMBEDDINGS__ENABLED", "false")
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "off")


@pytest.fixture(scope="session", autouse=True)
def quick_new_stores():
    """The migrations cost more than most tests. So only the first empty SQLite store runs them; the rest copy it."""
    migrate, dump = migrations.upgrade, []

    def upgrade(connection):
        driver = connection.connection.driver_connection
        if connection.dialect.name != "sqlite" or driver.execute("SELECT 1 FROM sqlite_master").fetchone():
            migrate(connection)
        elif not dump:
            migrate(connection)
            dump.extend(list(driver.iterdump())[1:-1])  # without its BEGIN and COMMIT
        else:
            for statement in dump:
                driver.execute(statement)
            driver.execute("UPDATE state SET store = ?", [secrets.token_hex(8)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "upgrade", upgrade)
        yield


@pytest.fixture
def whereabouts(request):
    if getattr(request, "param", None) == "cluster":
        request.getfixturevalue("cluster")


@pytest.fixture
def data(tmp_path, whereabouts):
    return tmp_path / "data"


@pytest.fixture
async def memory(data):
    async with Memory(data) as opened:
        yield opened


@pytest.fixture
async def team(memory):
    await memory.ingest(TEAM)
    return memory


def _running(engine):
    engines.require(engine.program)
    with engine:
        yield engine


@pytest.fixture(scope="session")
def postgres_server():
    yield from _running(engines.Postgres())


@pytest.fixture(scope="session")
def redis_server():
    yield from _running(engines.Redis())


@pytest.fixture(scope="session")
def s3_server():
    yield from _running(engines.S3())


@pytest.fixture(scope="session", autouse=True)
def s3_warming_up(request):
    """Started early, it has stopped stalling writes by the time that a test needs it."""
    if shutil.which(engines.S3.program) and any("s3_server" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture
def store_url(postgres_server):
    postgres_server.start()  # here and below, in case a test has left it stopped
    url = postgres_server.new_url()
    yield url
    postgres_server.start()
    postgres_server.drop(url)


@pytest.fixture
def stream_url(redis_server):
    redis_server.start()
    return redis_server.new_url()


@pytest.fixture
def cold_url(s3_server, monkeypatch):
    s3_server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.new_url()


@pytest.fixture
def cluster(request, plain_environment, store_url, cold_url, monkeypatch):
    """Every data folder that the test opens is a node of one memory on PostgreSQL and S3."""
    assert request.node.get_closest_marker("cluster"), "a test that requests this late needs @pytest.mark.cluster"
    monkeypatch.setenv("MEMROUTE_STORE__URL", store_url)
    monkeypatch.setenv("MEMROUTE_COLD__URL", cold_url)
