"""`memroute demo`: a few questions put to a short invented history, or the console on a longer one."""

import asyncio
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from memroute.cli import demo_history as history
from memroute.cli.common import counted, emit, say
from memroute.errors import InvalidInputError
from memroute.memory import Memory
from memroute.models import Context, Explanation, Result
from memroute.server.node import serve
from memroute.services import STORE_FILE, open_services
from memroute.settings import EmbeddingSettings, Settings, WebChatSettings

_NAMES = {"slack:zhang": "Zhang San", "telegram:zhang": "张三", "slack:li": "Li Si", "slack:wang": "Wang Wu"}
_ZHANG_DM, _LI_DM = "telegram:dm-zhang", "slack:dm-li"
_HISTORY = (  # days ago, channel, author, text
    (9, "slack:eng", "slack:zhang", "Project Atlas kicks off today. I own the payment gateway part."),
    (9, "slack:eng", "slack:wang", "Great. When can it go to staging?"),
    (9, "slack:eng", "slack:zhang", "In two weeks, once OPS-412 is fixed."),
    (7, "slack:random", "slack:wang", "The ramen place downstairs has reopened."),
    (5, "slack:sales", "slack:wang", "鲜邻超市的合同签了，首批 62 家门店，老李下周去对接。"),
    (8, "slack:sales", "slack:wang", "The Acme budget is 500k."),
    (2, "slack:general", "slack:li", "Acme budget is now 300k."),
    (1, "slack:eng", "slack:wang", "The staging deploy fails with a lock timeout. Has anyone seen that?"),
    (1, "slack:eng", "slack:zhang", "Yes, the migration waits on the nightly export. Stop the export and rerun it."),
    (1, "slack:eng", "slack:wang", "That worked, thanks!"),
    (1, "slack:sales", "slack:zhang", "We decided to hold the partner dinner in Hangzhou. @Li Si will book it."),
    (1, "slack:random", "slack:wang", "Does anyone have a spare monitor cable?"),
    (3, _ZHANG_DM, "telegram:zhang", "Between us: Atlas will slip a month, because the gateway vendor went bankrupt."),
)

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


class Scene(Result):
    title: str
    channel: str
    speaker: str
    text: str
    context: Context
    explanation: Explanation


@contextmanager
def _new_folder(data: Path | None) -> Iterator[Path]:
    """The one that was named, or else one that is removed afterwards."""
    if data and (data / STORE_FILE).exists():
        raise InvalidInputError(f"{data} holds a memory already; the demo needs a new folder")
    with tempfile.TemporaryDirectory(prefix="memroute-demo-") as temporary:
        yield data or Path(temporary)


async def play(data: Path | None) -> list[Scene]:
    with _new_folder(data) as folder, open_services(folder, _settings()) as services:
        return [scene async for scene in _scenes(Memory.over(services, _ACTOR))]


def show(scenes: list[Scene]) -> None:
    for number, scene in enumerate(scenes, 1):
        say(f"\n{number}. {scene.title}", bold=True)
        say(f'   {_NAMES[scene.speaker]} in {scene.channel}: "{scene.text}"\n')
        for line in scene.context.text.splitlines():
            say(f"   │ {line}")
        loaded = ", ".join(scene.context.loaded) or "nothing"
        say(f"   └ {counted(scene.context.tokens, 'token')}; loaded {loaded}", dim=True)
        for withheld in scene.explanation.withheld:
            say(f"   Operators alone are told: withheld {', '.join(withheld.blocks)}, as {withheld.reason}.", dim=True)


async def _scenes(memory: Memory) -> AsyncIterator[Scene]:
    async def ask(title: str, channel: str, speaker: str, text: str) -> Scene:
        context = await memory.context(channel=channel, speaker=speaker, text=text)
        explanation = await memory.explain(context.decision)
        return Scene(title=title, channel=channel, speaker=speaker, text=text, context=context, explanation=explanation)

    await memory.ingest(_events())
    question = "How is Zhang San getting on with Atlas?"
    yield await ask(
        "Li Si mentions Zhang San: #eng is loaded, and Zhang San's DM is not.", _LI_DM, "slack:li", question
    )
    await memory.ingest([{"type": "share", "source": _ZHANG_DM, "person": "slack:li"}])
    yield await ask("Zhang San shares his DM with Li Si, who asks again.", _LI_DM, "slack:li", question)
    yield await ask(
        "The share is to Li Si alone, so a team channel still gets none of it.", "slack:general", "slack:li", question
    )
    yield await ask("Chinese works the same way.", _LI_DM, "slack:li", "鲜邻有多少家门店？")
    yield await ask(
        "A value changed in another channel, so the old one is superseded.",
        _LI_DM,
        "slack:li",
        "What is Acme's budget?",
    )
    yield await ask("Li Si has been away, and asks what happened.", _LI_DM, "slack:li", "What did I miss?")
    yield await ask("Small talk loads nothing.", _LI_DM, "slack:li", "thanks, good night!")


def _events() -> Iterator[dict[str, Any]]:
    yield {"type": "team", "team": "slack:acme", "members": [name for name in _NAMES if name.startswith("slack:")]}
    yield {"type": "link", "identities": ["slack:zhang", "telegram:zhang"]}
    for name in ("eng", "sales", "random", "general"):
        yield {"type": "channel", "channel": f"slack:{name}", "name": name, "readers": "team", "team": "slack:acme"}
    for channel, member in ((_ZHANG_DM, "telegram:zhang"), (_LI_DM, "slack:li")):
        yield {"type": "channel", "channel": channel, "readers": "members", "members": [member]}
    morning = datetime.now(UTC).replace(hour=9, minute=0)
    for id, (days_ago, channel, author, text) in enumerate(_HISTORY):
        at = morning - timedelta(days=days_ago, minutes=-id)
        yield {
            "type": "message",
            "channel": channel,
            "id": id,
            "author": author,
            "name": _NAMES[author],
            "text": text,
            "at": at,
        }


def serve_console(data: Path | None, port: int, as_json: bool) -> None:
    with _new_folder(data) as folder:
        memory = Memory(folder, _settings())

        async def ready(port: int) -> None:
            await fill(memory)
            operator = await memory.create_token(_ACTOR, "operator", actor=_ACTOR)
            emit({"link": f"http://127.0.0.1:{port}/console/sign-in#token={operator.token}"}, as_json, _show)
            sys.stdout.flush()

        asyncio.run(serve(memory, "127.0.0.1", port, ready))


async def fill(memory: Memory) -> None:
    """Load the longer history and use it, so that the console's pages have something to show."""
    now = datetime.now(UTC)
    await memory.ingest(history.events(), actor=_ACTOR)
    for days in (44, 36, 30):
        await memory.compact(now - timedelta(days=days), actor=_ACTOR)
    await memory.erase(channel="slack:general", id="slip", actor=_ACTOR)
    venue = await memory.remember("Offsite", "venue", "Harbour Hall", channel="slack:general", speaker="slack:maya")
    await memory.improve(
        venue.id, "contradict", value="Lakeside Lodge", channel="slack:general", speaker="slack:li", actor=_ACTOR
    )
    for number, (channel, speaker, text, reply) in enumerate(_QUESTIONS):
        context = await memory.context(channel=channel, speaker=history.PEOPLE[speaker][0], text=text, budget=400)
        if reply:
            question = history.message_of(f"q{number}", channel, speaker, text, datetime.now(UTC))
            answer = {"id": f"a{number}", "author": "slack:bot", "name": "Bot", "role": "assistant", "text": reply}
            await memory.ingest([question, question | answer | {"decision": context.decision}])


def _show(result: dict[str, str]) -> None:
    say("The console is open on an invented history. This link signs you in; Ctrl-C ends the demo.")
    say(result["link"], bold=True)


def _settings() -> Settings:
    """Made without reading the environment, so that an invented history reaches no real store, platform or model."""
    webchat = WebChatSettings(secret=SecretStr(secrets.token_urlsafe(32)))
    return Settings.model_construct(embeddings=EmbeddingSettings(enabled=False), webchat=webchat)
