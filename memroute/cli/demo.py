"""A small invented history, and a few questions put to it through the real pipeline."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from memroute.cli.common import counted, say
from memroute.errors import InvalidInputError
from memroute.operations import chat
from memroute.operations.parts import STORE_FILE, Parts, open_parts
from memroute.results import Context, Explanation, Result
from memroute.settings import Settings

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
    (3, _ZHANG_DM, "telegram:zhang", "Between us: Atlas will slip a month, because the gateway vendor went bankrupt."),
)


class Scene(Result):
    title: str
    channel: str
    speaker: str
    text: str
    context: Context
    explanation: Explanation


@contextmanager
def new_folder(data: Path | None) -> Iterator[Path]:
    """The one that was named, or else one that is removed afterwards."""
    if data and (data / STORE_FILE).exists():
        raise InvalidInputError(f"{data} holds a memory already; the demo needs a new folder")
    with tempfile.TemporaryDirectory(prefix="memroute-demo-") as passing:
        yield data or Path(passing)


def play(data: Path | None) -> list[Scene]:
    with new_folder(data) as folder, open_parts(folder, Settings()) as parts:
        return list(_scenes(parts))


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


def _scenes(parts: Parts) -> Iterator[Scene]:
    def ask(title: str, channel: str, speaker: str, text: str) -> Scene:
        context = chat.context(parts, channel=channel, speaker=speaker, text=text)
        explanation = chat.explain(parts, context.decision)
        return Scene(title=title, channel=channel, speaker=speaker, text=text, context=context, explanation=explanation)

    chat.ingest(parts, _events())
    question = "How is Zhang San getting on with Atlas?"
    yield ask("Li Si mentions Zhang San: #eng is loaded, and Zhang San's DM is not.", _LI_DM, "slack:li", question)
    chat.ingest(parts, [{"type": "share", "source": _ZHANG_DM, "person": "slack:li"}])
    yield ask("Zhang San shares his DM with Li Si, who asks again.", _LI_DM, "slack:li", question)
    yield ask(
        "The share is to Li Si alone, so a team channel still gets none of it.", "slack:general", "slack:li", question
    )
    yield ask("Chinese works the same way.", _LI_DM, "slack:li", "鲜邻有多少家门店？")
    yield ask(
        "A value changed in another channel, so the old one is superseded.",
        _LI_DM,
        "slack:li",
        "What is Acme's budget?",
    )
    yield ask("Small talk loads nothing.", _LI_DM, "slack:li", "thanks, good night!")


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
