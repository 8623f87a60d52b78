"""Serves the console on an invented history that has been through the real pipeline."""

import asyncio
import secrets
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import SecretStr

from memroute.cli import showcase_history as history
from memroute.cli.common import emit, say
from memroute.cli.demo import new_folder
from memroute.memory.facade import Memory
from memroute.server.node import serve
from memroute.settings import EmbeddingSettings, Settings, WebChatSettings

_ACTOR = "demo"
_QUESTIONS = (  # channel, speaker, text, and the bot's reply where it is recorded
    ("slack:general", "tom", "thanks!", None),
    ("slack:eng", "maya", "Why was Checkout down?", None),
    ("slack:eng", "priya", "How many hosts did the script from Marcus cover?", None),
    ("slack:sales", "chen", "浦东试点有几台收银机？", None),
    ("slack:leads", "maya", "What is the Atlas budget?", None),
    ("slack:general", "priya", "What is the Atlas budget?", None),
    (history.PILOT, "zhou", "海星项目的预算是多少？", None),
    ("slack:general", "wang", "Where is the offsite?", None),
    ("slack:eng", "tom", "How many writes can Ledger take?", None),
    ("slack:sales", "wang", "鲜邻超市首批有多少家门店？", "首批是 62 家门店。"),
    (history.LI_DM, "li", "Does Zhang San think Atlas will slip?", "He moved its launch to April 11."),
    ("slack:eng", "priya", "When is the Atlas launch?", "April 11. It moved from March 14."),
)


def run(data: Path | None, port: int, as_json: bool) -> None:
    with new_folder(data) as folder:
        memory = Memory(folder, _settings())

        async def ready(port: int) -> None:
            await fill(memory)
            operator = await memory.create_token(_ACTOR, "operator", actor=_ACTOR)
            emit({"link": f"http://127.0.0.1:{port}/console/sign-in#token={operator.token}"}, as_json, _show)
            sys.stdout.flush()

        asyncio.run(serve(memory, "127.0.0.1", port, ready))


async def fill(memory: Memory) -> None:
    now = datetime.now(UTC)
    await memory.ingest(history.events(), actor=_ACTOR)
    for days in (44, 36, 30):
        await memory.compact(now - timedelta(days=days), actor=_ACTOR)
    await memory.erase(channel="slack:general", id="slip", actor=_ACTOR)
    venue = await memory.remember("Offsite", "venue", "Harbour Hall", channel="slack:general", speaker="slack:maya")
    await memory.improve(
        venue.id, "contradict", value="Lakeside Lodge", channel="slack:general", speaker="slack:li", actor=_ACTOR
    )
    # An operator's slip: there is no such message, so the event is set aside.
    await memory.ingest([{"type": "move", "channel": "slack:eng", "id": "9041"}], actor=_ACTOR)
    for number, (channel, speaker, text, reply) in enumerate(_QUESTIONS):
        context = await memory.context(channel=channel, speaker=history.PEOPLE[speaker][0], text=text, budget=400)
        if reply:
            question = history.message_of(f"q{number}", channel, speaker, text, datetime.now(UTC))
            answer = {"id": f"a{number}", "author": "slack:bot", "name": "Bot", "role": "assistant", "text": reply}
            await memory.ingest([question, question | answer | {"decision": context.decision}])


def _show(result: dict[str, str]) -> None:
    say("The console is open on an invented history. This link signs you in; Ctrl-C ends the demo.")
    say(result["link"], bold=True)
    say("One event was set aside on purpose, so that the overview has a failure to show.", dim=True)


def _settings() -> Settings:
    """Whatever the environment says, an invented history reaches no platform, model or webhook."""
    return Settings(
        telegram=None,
        slack=None,
        wechat=None,
        llm=None,
        webhook=None,
        embeddings=EmbeddingSettings(enabled=False),
        webchat=WebChatSettings(secret=SecretStr(secrets.token_urlsafe(32))),
    )
