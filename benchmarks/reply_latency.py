"""Time from a platform's delivery of a question to the reply reaching the platform, without an LLM.

    python benchmarks/reply_latency.py

The real `memroute serve` runs in a process of its own, with default settings. This process plays Telegram, Slack
and the web page on the loopback interface. Each question is asked in a DM and answered from a team's channel, so the
time covers the durable write, the context and the call that sends. A reply that relies on a Telegram group's member
list also waits for two round trips to Telegram, which are not measured here.
"""

import argparse
import asyncio
import json
import os
import random
import socket
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from wordfreq import top_n_list

from memroute import Memory
from memroute.adapters.webchat import visitor_token

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_slack import FakeSlack
from fake_telegram import FakeTelegram
from live import WEB_SECRET, Visitor, until

PEOPLE, CHANNELS = 40, 20
PAUSE_SECONDS = 0.05  # keeps under the platforms' own rate limits, which would otherwise be what is measured
TOKEN = "benchmark"


def invent(messages, questions):
    """A team's history, and the (question, answer) pairs that are planted in it."""
    chance, words = random.Random(1), top_n_list("en", 20_000)
    team = [identity for n in range(1, PEOPLE + 1) for identity in (f"telegram:{100 + n}", f"slack:U{n}", f"web:{n}")]
    events = [{"type": "team", "team": "wiki:T", "members": team}]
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
        events.append({"type": "message", **fields, "at": start + timedelta(days=19) * n / messages})
    return events, pairs


@asynccontextmanager
async def server(data, **sections):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {f"MEMROUTE_{name.upper()}": json.dumps(section) for name, section in sections.items()}
    command = (sys.executable, "-m", "memroute", "serve", "--data", data, "--port", str(port))
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | settings | {"MEMROUTE_TOKEN": TOKEN})
    url = f"http://127.0.0.1:{port}"
    try:
        async with httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}) as client:

            async def is_idle():
                await asyncio.sleep(0.5)
                with suppress(httpx.TransportError):
                    status = (await client.get("/v1/status")).json()
                    return not status["pending"] and not status["background"]

            await until(is_idle, 1800)
        yield url
    finally:
        process.terminate()
        await process.wait()


def asker(fake, deliver):
    async def ask(person, text):
        arrived = asyncio.get_running_loop().create_future()
        fake.on_send = lambda: arrived.set_result(time.perf_counter())
        await deliver(person, text)
        return await arrived, fake.sent[-1]["text"]

    return ask


async def measure(ask, pairs):
    times, right = [], 0
    for person in range(1, PEOPLE + 1):  # a person's first message also declares their DM
        await ask(person, "hello")
        await asyncio.sleep(PAUSE_SECONDS)
    for n, (question, code) in enumerate(pairs):
        started = time.perf_counter()
        arrived, answer = await ask(n % PEOPLE + 1, question)
        times.append(1000 * (arrived - started))
        right += code in answer
        await asyncio.sleep(PAUSE_SECONDS)
    cuts = statistics.quantiles(times, n=100)
    return f"p50 {cuts[49]:5.1f} ms   p95 {cuts[94]:5.1f} ms   p99 {cuts[98]:5.1f} ms   {right}/{len(pairs)} right"


async def main(messages, questions):
    events, pairs = invent(messages, questions)
    async with AsyncExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory())
        async with Memory(data) as memory:
            await memory.ingest(events)
        telegram, slack = await stack.enter_async_context(FakeTelegram()), await stack.enter_async_context(FakeSlack())
        for n in range(1, PEOPLE + 1):
            slack.dm(slack.user(f"U{n}", f"User {n}"))
        unlimited = {"replies_per_person_hour": 10**6, "replies_per_hour": 10**6}
        sections = {"telegram": telegram.settings, "slack": slack.settings, "webchat": {"secret": WEB_SECRET}}
        url = await stack.enter_async_context(server(data, bot=unlimited, **sections))
        visitors = {
            n: await stack.enter_async_context(Visitor(url, visitor_token(WEB_SECRET, str(n))))
            for n in range(1, PEOPLE + 1)
        }

        async def on_telegram(person, text):
            telegram.say(100 + person, 100 + person, text)

        async def on_slack(person, text):
            await slack.offer(slack.post(f"DU{person}", f"U{person}", text))

        async def on_the_web(person, text):
            answer = await visitors[person].ask(text)
            return time.perf_counter(), answer

        print(f"{messages:,} messages, {questions} questions on each platform")
        askers = {"Telegram": asker(telegram, on_telegram), "Slack": asker(slack, on_slack), "Web chat": on_the_web}
        for name, ask in askers.items():
            print(f"{name:<10}{await measure(ask, pairs)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--questions", type=int, default=200)
    asyncio.run(main(**vars(parser.parse_args())))
