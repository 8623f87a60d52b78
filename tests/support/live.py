"""Runs the real server, with its adapters, on the loopback interface."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from inspect import isawaitable
from typing import NamedTuple

import httpx
import uvicorn
import websockets
from aiohttp import web

from memroute import Memory, Settings
from memroute.errors import NotFoundError, StorageError
from memroute.ingest import intake
from memroute.server.app import create_app
from memroute.settings import Role

PATIENCE = 30
WEB_SECRET = "a-secret-of-at-least-32-characters"


async def until(condition, seconds=PATIENCE):
    """The first true result of `condition`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if isawaitable(result) else result:
                return result
            await asyncio.sleep(0.01)


@asynccontextmanager
async def in_background(program):
    task = asyncio.create_task(program)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Live(NamedTuple):
    memory: Memory
    url: str
    adapters: object

    def health(self, name):
        return next(health for health in self.adapters.health() if health.name == name)

    async def call(self, path, method="GET", **options):
        async with httpx.AsyncClient(base_url=self.url, trust_env=False, timeout=PATIENCE) as client:
            return await client.request(method, path, **options)

    async def idle(self):
        await self.adapters.responder.finish(PATIENCE)

    async def texts(self, channel):
        return await texts(self.memory, channel)


async def texts(memory, channel):
    try:
        return [message.text for message in (await memory.messages(channel)).messages]
    except NotFoundError:
        return []


@asynccontextmanager
async def hosting(app):
    """An ASGI app's URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or task.done())
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


@asynccontextmanager
async def serving(data, handler=None, roles=tuple(Role), **settings):
    async with Memory(data, Settings(**settings), roles=roles) as memory:
        app = create_app(memory, handler)
        async with hosting(app) as url:
            await until(lambda: all(health.state != "starting" for health in app.state.adapters.health()))
            yield Live(memory, url, app.state.adapters)


def fail_writing(monkeypatch, text, times=1):
    """The disk is full the first `times` that a message with this text is written. Returns the failures so far."""
    admit, failures = intake.admit, []

    def failing(connection, chat, actor):
        if len(failures) < times and any(getattr(each.event, "text", None) == text for each in chat):
            failures.append(text)
            raise StorageError("the disk is full")
        return admit(connection, chat, actor)

    monkeypatch.setattr(intake, "admit", failing)
    return failures


class FakeServer:
    """The base of the fake platforms. `handle` gets every request."""

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()


class Relay:
    """A loopback port in front of a server. Its `state` makes that server look "up", "down" or "frozen"."""

    def __init__(self, url):
        self._port, self._writers, self.state = int(url.rpartition(":")[2]), [], "up"

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.become("down")

    def become(self, state):
        self.state = state
        while state != "frozen" and self._writers:
            self._writers.pop().close()

    async def _relay(self, reader, writer):
        if self.state == "down":
            return writer.close()
        upstream, back = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, back]
        return await asyncio.gather(self._copy(reader, back), self._copy(upstream, writer), return_exceptions=True)

    async def _copy(self, reader, writer):
        while piece := await reader.read(1 << 16):
            if self.state == "up":
                writer.write(piece)
        writer.close()


class Visitor:
    """The web chat's side of the socket, as the page speaks it."""

    def __init__(self, url, token=None, **options):
        self._connecting = websockets.connect(url.replace("http", "ws") + "/chat/socket", proxy=None, **options)
        self._token, self._count = token, 0

    async def __aenter__(self):
        self.socket = await self._connecting
        await self.socket.send(json.dumps({"type": "hello", "token": self._token}))
        self.ready = await self.next("ready")
        return self

    async def __aexit__(self, *_):
        await self.socket.close()

    async def next(self, kind):
        async with asyncio.timeout(PATIENCE):
            while (frame := json.loads(await self.socket.recv()))["type"] != kind:
                pass
        return frame

    async def say(self, text, id=None):
        self._count += 1
        id = id or f"v-{self.socket.id}-{self._count}"
        await self.socket.send(json.dumps({"type": "message", "id": id, "text": text}))

    async def ask(self, text, id=None):
        await self.say(text, id)
        return (await self.next("message"))["text"]
