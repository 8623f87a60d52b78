"""Runs the server process: it listens, publishes its address, and drains when it is asked to stop."""

import asyncio
import logging
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

import uvicorn
from fastapi import FastAPI

from memroute.api.tokens import TOKEN_FILE
from memroute.errors import InvalidInputError
from memroute.memory import Memory
from memroute.processes import tune_memory
from memroute.server.address import announced, url_of
from memroute.server.app import create_app
from memroute.settings import Role

log = logging.getLogger(__name__)

_CALLS_FINISH_SECONDS = 30
_LONGEST_FRAME_BYTES = 1 << 17


class _Server(uvicorn.Server):
    """Uvicorn's server, with a draining period before it shuts down."""

    def __init__(self, app: FastAPI, drain_seconds: float) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_CALLS_FINISH_SECONDS,
            ws_max_size=_LONGEST_FRAME_BYTES,
        )
        super().__init__(config)
        self._state, self._drain_seconds = app.state, drain_seconds

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The adapters stop while the port is open, so that a web chat still gets the answer that it waits for."""
        self._state.readiness.is_draining = True
        log.info("draining")
        await asyncio.gather(self._state.adapters.stop(), asyncio.sleep(self._drain_seconds))
        await super().shutdown(sockets)


async def serve(
    memory: Memory,
    host: str,
    port: int,
    ready: Callable[[int], Awaitable[None]] | None = None,
    *,
    drain_seconds: float = 0,
    processes: int = 1,
) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the calls in progress.

    `ready` is called with the port at the start. Under load, child processes are started until there are `processes`
    with this one.
    """
    has_api, settings = Role.API in memory.roles, memory.settings
    if has_api and settings.store and not settings.token:
        raise InvalidInputError(
            "with store.url, set MEMROUTE_TOKEN to one long secret on every node; else each would make its own"
        )
    with _listen(host, port) as listener:
        async with memory:
            app, port = create_app(memory), listener.getsockname()[1]
            server = _Server(app, drain_seconds)
            # Uvicorn raises the signal again when it has stopped, which would end the process before the memory closes.
            for stop in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop, server.handle_exit)
            listener.listen()  # before the port is announced, so that an early client is not refused
            _greet(memory, url_of(host, port))
            if ready:
                await ready(port)
            tune_memory()
            # Commands need the API, so only a node with that role publishes its address.
            announcing = (
                announced(memory.services.folder, host, port, settings.timezone.key) if has_api else nullcontext()
            )
            with announcing as app.state.local_token, memory.services.processes.using(processes):
                await server.serve([listener])
    log.info("stopped")


def _greet(memory: Memory, url: str) -> None:
    log.info("listening on %s as %s", url, ", ".join(role for role in Role if role in memory.roles))
    log.info("embeddings are %s", memory.services.embedding_worker.describe())
    if Role.API in memory.roles:
        where = "MEMROUTE_TOKEN" if memory.settings.token else memory.services.folder / TOKEN_FILE
        log.info("the console is at %s/console/, and the first operator's token is in %s", url, where)
    if Role.ADAPTERS in memory.roles and memory.settings.webchat:
        log.info("the web chat is at %s/chat/", url)


def _listen(host: str, port: int) -> socket.socket:
    """Bound before the memory opens, so that a port in use is refused at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InvalidInputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener
