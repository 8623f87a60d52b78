"""Time from a platform's delivery of a question to the reply reaching the platform, without an LLM.

The real `memroute serve` runs in a process of its own, with default settings. This process plays Telegram, Slack
and the web page on the loopback interface. Each question is asked in a DM and answered from a team's channel, so the
time covers the durable write, the context and the call that sends. A reply that relies on a Telegram group's member
list also waits for two round trips to Telegram, which are not measured here.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wordfreq import top_n_list

from benchmarks.options import Options, Row
from benchmarks.server import serving
from benchmarks.team import Event
from benchmarks.timing import percentiles
from memroute.adapters.webchat import visitor_token

MESSAGES, QUESTIONS, PEOPLE, CHANNELS = 10_000, 200, 40, 20
_PAUSE_SECONDS = 0.05  # keeps under the platforms' own rate limits, which would otherwise be what is measured

# Takes a person and their question. Gives the moment at which the answer arrived, and its text.
Ask = Callable[[int, str], Awaitable[tuple[float, str]]]


def replies(options: Options) -> list[Row]:
    return asyncio.run(_on_each_platform(*_invent(options.messages or MESSAGES, QUESTIONS)))


def _invent(messages: int, questions: int) -> tuple[list[Event], list[tuple[str, str]]]:
    """A team's history, and the (question, answer) pairs that are planted in it."""
    chance, words = random.Random(1), top_n_list("en", 20_000)
    team = [identity for n in range(1, PEOPLE + 1) for identity in (f"telegram:{100 + n}", f"slack:U{n}", f"web:{n}")]
    events: list[Event] = [{"type": "team", "team": "wiki:T", "members": team}]
    events += [
        {"type": "channel", "channel": f"wiki:{n}", "readers": "team", "team": "wiki:T"} for n in range(CHANNELS)
    ]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    drawn = chance.choices(words, weights, k=10 * messages)
    texts = [" ".join(drawn[start : start + 10]) for start in range(0, len(drawn), 10)]
    pairs = []
    for place in chance.sample(range(messages), questions):
        name = "".join(chance.choice("bdfklmnprstvz") + chance.choice("aeiou") for _ in range(4)).title()
        code = str(chance.randrange(10**5, 10**6))
        texts[place] = f"The door code of the {name} office is {code}"
        pairs.append((f"what is the door code of the {name} office?", code))
    start = datetime.now(UTC) - timedelta(days=20)
    for n, text in enumerate(texts):
        fields = {"channel": f"wiki:{n // 50 % CHANNELS}", "id": str(n), "author": chance.choice(team), "text": text}
        events.append({"type": "message", **fields, "at": (start + timedelta(days=19) * n / messages).isoformat()})
    return events, pairs


async def _on_each_platform(events: list[Event], pairs: Sequence[tuple[str, str]]) -> list[Row]:
    from tests.support.fake_slack import FakeSlack
    from tests.support.fake_telegram import FakeTelegram
    from tests.support.live import WEB_SECRET, Visitor

    async with AsyncExitStack() as stack:
        data = Path(stack.enter_context(TemporaryDirectory()))
        telegram, slack = await stack.enter_async_context(FakeTelegram()), await stack.enter_async_context(FakeSlack())
        for n in range(1, PEOPLE + 1):
            slack.dm(slack.user(f"U{n}", f"User {n}"))
        unlimited = {"replies_per_person_hour": 10**6, "replies_per_hour": 10**6}
        sections = {"telegram": telegram.settings, "slack": slack.settings, "webchat": {"secret": WEB_SECRET}}
        # In threads, since the server calls the platforms that this loop plays, as it starts and as it stops.
        running = serving(data, bot=unlimited, **sections)
        server = await asyncio.to_thread(running.__enter__)
        stack.push_async_callback(asyncio.to_thread, running.__exit__, None, None, None)
        await asyncio.to_thread(server.ingest, events)
        await asyncio.to_thread(server.wait_for_background)
        visitors = {
            n: await stack.enter_async_context(Visitor(server.url, visitor_token(WEB_SECRET, str(n))))
            for n in range(1, PEOPLE + 1)
        }

        async def on_telegram(person: int, text: str) -> None:
            telegram.say(100 + person, 100 + person, text)

        async def on_slack(person: int, text: str) -> None:
            await slack.offer(slack.post(f"DU{person}", f"U{person}", text))

        async def on_the_web(person: int, text: str) -> tuple[float, str]:
            answer = await visitors[person].ask(text)
            return time.perf_counter(), answer

        askers = {"Telegram": _asker(telegram, on_telegram), "Slack": _asker(slack, on_slack), "Web chat": on_the_web}
        return [{"platform": name, **await _measure(ask, pairs)} for name, ask in askers.items()]


def _asker(platform: Any, deliver: Callable[[int, str], Awaitable[None]]) -> Ask:
    async def ask(person: int, text: str) -> tuple[float, str]:
        arrived = asyncio.get_running_loop().create_future()
        platform.on_send = lambda: arrived.set_result(time.perf_counter())
        await deliver(person, text)
        return await arrived, platform.sent[-1]["text"]

    return ask


async def _measure(ask: Ask, pairs: Sequence[tuple[str, str]]) -> Row:
    times, right = [], 0
    for person in range(1, PEOPLE + 1):  # a person's first message also declares their DM
        await ask(person, "hello")
        await asyncio.sleep(_PAUSE_SECONDS)
    for n, (question, code) in enumerate(pairs):
        started = time.perf_counter()
        arrived, answer = await ask(n % PEOPLE + 1, question)
        times.append(arrived - started)
        right += code in answer
        await asyncio.sleep(_PAUSE_SECONDS)
    return {**percentiles(times), "questions": len(pairs), "answered right": right}
