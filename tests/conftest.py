import os

import pytest
from facts_chat import TEAM
from hypothesis import HealthCheck, settings

from memroute import Memory

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No settings of the developer's, no download and no schedule, unless a test asks for them."""
    for name in [name for name in os.environ if name.startswith("MEMROUTE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MEMROUTE_EMBEDDINGS__ENABLED", "false")
    monkeypatch.setenv("MEMROUTE_COMPACTION__SCHEDULE", "off")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def memory(data):
    async with Memory(data) as opened:
        yield opened


@pytest.fixture
async def team(memory):
    await memory.ingest(TEAM)
    return memory
