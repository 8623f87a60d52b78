"""A Bolt app with memory. Run it with SLACK_BOT_TOKEN and SLACK_APP_TOKEN set."""

import asyncio
import html
import os
import re

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp, AsyncBoltContext, AsyncSay

from memroute import Memory
from memroute.adapters.slack import BoltMemory
from memroute.bot import Responder


async def answer(context: AsyncBoltContext, say: AsyncSay) -> None:
    # A real bot would put this into its model's prompt. Unescaped, a recalled <!channel> would notify everyone.
    await say(html.escape(context["memory_context"].text, quote=False))


async def acknowledge() -> None:
    """Bolt acknowledges only the events that some listener takes."""


async def main(app: AsyncApp, app_token: str, data: str = "memroute-data") -> None:
    app.event("app_mention")(answer)
    app.event(re.compile(".*"))(acknowledge)
    async with Memory(data) as memory, Responder(memory) as responder:
        app.use(BoltMemory(responder, app))
        socket = AsyncSocketModeHandler(app, app_token)
        try:
            await socket.start_async()
        finally:
            await socket.close_async()


if __name__ == "__main__":
    asyncio.run(main(AsyncApp(), os.environ["SLACK_APP_TOKEN"]))
