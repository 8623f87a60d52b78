"""These tests run other programs against a real server. `make test-hosts` installs them, each apart from the rest."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.support.fake_upstream import Upstream
from tests.support.live import serving
from tests.support.manual import ROOT


@pytest.fixture
async def upstream():
    async with Upstream() as fake:
        yield fake


@pytest.fixture
async def live(data, upstream):
    llm = {"url": f"{upstream.url}/v1", "model": "m", "extract_facts": False, "rewrite_questions": False}
    async with serving(data, llm=llm) as live:
        yield live


@pytest.fixture
def hosts():
    return Path(os.getenv("HOSTS", ROOT / ".hosts")).absolute()


@pytest.fixture
async def start(live):
    """Starts a program that can import memroute's client and reach the server. It is killed after the test."""
    token, started = (await live.memory.create_token("host", "bot")).token, []

    async def start(*command, cwd=ROOT, output=asyncio.subprocess.PIPE, **variables):
        env = os.environ | {"PYTHONPATH": str(ROOT), "MEMROUTE_URL": live.url, "MEMROUTE_TOKEN": token} | variables
        started.append(await asyncio.create_subprocess_exec(*command, cwd=cwd, env=env, stdout=output, stderr=output))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.fixture
def run(start):
    async def run(*command, **options):
        process = await start(*command, **options)
        output, errors = await process.communicate()
        assert process.returncode == 0, (output + errors).decode()
        return output.decode()

    return run
