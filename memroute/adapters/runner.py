"""Runs the adapters that the settings name, side by side."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module

from memroute.adapters.base import Adapter, Finding, Health
from memroute.bot import Handler, PlatformError, Responder
from memroute.memory.facade import Memory

log = logging.getLogger(__name__)

# By the name of the settings section, which is also that of the package.
_CLASSES = {"telegram": "TelegramAdapter", "slack": "SlackAdapter", "webchat": "WebChat", "wechat": "WeChatAdapter"}


class Adapters:
    def __init__(self, memory: Memory, handler: Handler | None = None) -> None:
        self.responder = Responder(memory, handler)
        self.loaded: list[Adapter] = []
        self._missing: dict[str, str] = {}
        for section, name in _CLASSES.items():
            if settings := getattr(memory.settings, section):
                try:
                    adapter = getattr(import_module(f"memroute.adapters.{section}"), name)
                except ModuleNotFoundError as error:
                    self._missing[section] = (
                        f"{error.name} is not installed; from the source folder, pip install '.[{section}]'"
                    )
                else:
                    self.loaded.append(adapter(self.responder, settings))

    def health(self) -> list[Health]:
        missing = [Health(name=name, state="stopped", last_error=why) for name, why in self._missing.items()]
        return [adapter.health for adapter in self.loaded] + missing

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for name, why in self._missing.items():
            log.error("%s cannot run: %s", name, why)
            self.responder.memory.parts.faults[name] = why
        async with self.responder, AsyncExitStack() as stack:
            for adapter in self.loaded:
                await stack.enter_async_context(adapter.running())
            yield

    async def examine(self) -> list[Finding]:
        found = await asyncio.gather(*map(_examine, self.loaded))
        missing = [Finding(name, "error", why) for name, why in self._missing.items()]
        return [finding for findings in found for finding in findings] + missing


async def _examine(adapter: Adapter) -> list[Finding]:
    try:
        return await adapter.examine()
    except PlatformError as error:
        return [Finding(adapter.name, "error", str(error))]
    finally:
        await adapter.close()
