"""Several processes under load, while a worker, Redis, PostgreSQL and S3 fail in turn."""

import asyncio
import itertools
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import redis

from tests.support import engines
from tests.support.chat import at, room, said
from tests.support.live import until

TOKEN, ANN = "a-token-for-every-node", "web:ann"
CHANNELS = [f"web:{n}" for n in range(6)]
PATIENCE = 120


@contextmanager
def node(folder, *roles):
    port = engines.free_port()
    options = ["--data", folder, "--port", str(port), *(f"--role={role}" for role in roles)]
    with subprocess.Popen([sys.executable, "-m", "memroute", "serve", *options]) as process:
        process.url = f"http://127.0.0.1:{port}"
        try:
            yield process
        finally:
            process.kill()


class Load:
    """Writers that each number one channel's messages, all with one `at`, so that only arrival orders them."""

    def __init__(self, http, writes_to, reads_from):
        self._http, self._writes_to, self._reads_from = http, writes_to, reads_from
        self.acknowledged = dict.fromkeys(CHANNELS, 0)
        self.is_stopping = False

    async def call(self, node, path, **body):
        """As a client should: again, for as long as the answer is 503."""
        while (response := await self._http.post(node.url + path, json=body)).status_code == 503:
            await asyncio.sleep(0.1)
        return response.raise_for_status().json()

    async def write(self, channel):
        await self.call(self._writes_to, "/v1/events", events=[room(channel, ANN)])
        while not self.is_stopping:
            numbers = range(self.acknowledged[channel], self.acknowledged[channel] + 20)
            batch = [said(channel, ANN, f"Parcel {n} has left the depot", id=str(n)) for n in numbers]
            await self.call(self._writes_to, "/v1/events", events=batch)
            self.acknowledged[channel] = numbers.stop
            context = await self.call(self._reads_from, "/v1/context", channel=channel, speaker=ANN, text="")
            assert batch[-1]["text"] in context["text"]

    async def compact(self):
        while not self.is_stopping:
            await self.call(self._writes_to, "/v1/compact", before=at(1))
            await asyncio.sleep(1)

    async def goes_on(self):
        before = dict(self.acknowledged)
        await until(lambda: all(self.acknowledged[channel] > before[channel] + 20 for channel in CHANNELS), PATIENCE)

    async def stored(self, channel):
        cursor, found = "", []
        while cursor is not None:
            query = {"channel": channel, "cursor": cursor}
            page = (await self._http.get(f"{self._reads_from.url}/v1/messages", params=query)).raise_for_status().json()
            cursor, found = page["next"], found + page["messages"]
        return found


async def is_ready(http, node):
    assert node.poll() is None
    try:
        return (await http.get(f"{node.url}/readyz")).is_success
    except httpx.TransportError:
        return False


async def until_both_hold_a_batch(stream_url):
    with redis.Redis.from_url(stream_url) as client:
        await until(lambda: len(set(map(client.get, client.keys("*:owner:*"))) - {None}) > 1, PATIENCE)


@pytest.mark.slow
async def test_nothing_acknowledged_is_lost_doubled_or_reordered(
    cluster, stream_url, redis_server, postgres_server, s3_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("MEMROUTE_STREAM__URL", stream_url)
    monkeypatch.setenv("MEMROUTE_TOKEN", TOKEN)
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=PATIENCE) as http:
        with ExitStack() as stack:
            roles = [["api"], ["worker"], ["api", "worker"]]
            front, doomed, back = (stack.enter_context(node(tmp_path / str(n), *its)) for n, its in enumerate(roles))
            for each in (front, doomed, back):
                await until(lambda each=each: is_ready(http, each), PATIENCE)
            load = Load(http, front, back)

            async with asyncio.TaskGroup() as writers:
                writers.create_task(load.compact())
                for channel in CHANNELS:
                    writers.create_task(load.write(channel))
                await load.goes_on()
                await until_both_hold_a_batch(stream_url)
                doomed.kill()
                await load.goes_on()
                for server in (redis_server, postgres_server):
                    await asyncio.to_thread(server.kill)
                    await asyncio.to_thread(server.start)
                    await load.goes_on()
                s3_server.kill()
                await load.goes_on()
                await asyncio.to_thread(s3_server.start)
                load.is_stopping = True

            await load.call(front, "/v1/compact", before=at(1))
            for channel, count in load.acknowledged.items():
                expected = zip(map(str, range(count)), itertools.repeat("cold"), strict=False)
                stored = await load.stored(channel)
                assert [(message["id"], message["tier"]) for message in stored] == list(expected)
                assert all(message["text"] == f"Parcel {message['id']} has left the depot" for message in stored)
            status = (await http.get(f"{back.url}/v1/status")).json()
            assert (status["pending"], status["set_aside"]) == (0, 0)
            for each in (front, back):
                each.terminate()
                assert await asyncio.to_thread(each.wait, PATIENCE) == 0
