"""What every platform promises: no message is lost, and none is answered twice."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import pytest

from tests.support import fake_discord, fake_feishu, fake_slack, fake_telegram
from tests.support.fake_llm import FakeLlm
from tests.support.live import fail_writing, serving, until

FIRST, SECOND = "The Atlas vault code is 7291", "The Borealis launch is on Friday"


class Telegram(fake_telegram.FakeTelegram):
    """Like the classes below, a platform with one person who writes to the bot in a DM."""

    name, address = "telegram", "telegram:1"

    def write(self, text):
        return self.message(1, 1, text)

    async def push(self, message):
        self.deliver(message=message)

    async def push_until_taken(self, message):
        await self.push(message)  # it is offered again at each poll

    async def miss(self, message):
        self.faults["getUpdates"] = ["drop"]
        await self.push(message)

    def limit_sending(self):
        self.faults["sendMessage"] = [fake_telegram.refusal(429, "Too Many Requests", retry_after=0.01)]


class Slack(fake_slack.FakeSlack):
    name, address = "slack", "slack:DUANN"

    def write(self, text):
        return self.post(self.dm("UANN"), "UANN", text)

    async def push(self, message):
        await self.deliver(message)

    async def push_until_taken(self, message):
        await self.offer(message)
        await self.offer(message)

    async def miss(self, message):
        self.transport.abort()

    def limit_sending(self):
        self.faults["chat.postMessage"] = [fake_slack.rate_limited()]


class Discord(fake_discord.FakeDiscord):
    name, address = "discord", "discord:502"

    def write(self, text):
        return self.post(self.dm(fake_discord.ANN), fake_discord.ANN, text)

    async def push(self, message):
        await self.emit("MESSAGE_CREATE", message)

    async def push_until_taken(self, message):
        await self.push(message)  # Discord sends nothing twice

    async def miss(self, message):
        self.can_resume = False
        await self.drop()

    def limit_sending(self):
        self.faults["POST messages"] = [fake_discord.rate_limited()]


class Feishu(fake_feishu.FakeFeishu):
    name, address = "feishu", "feishu:oc_dm_ou_ann"

    def write(self, text):
        return self.post(self.dm(fake_feishu.ANN), fake_feishu.ANN, text)

    async def push(self, message):
        await self.deliver(*self.event_for(message))

    async def push_until_taken(self, message):
        assert await self.offer(*self.event_for(message)) == 500
        await self.push(message)

    async def miss(self, message):
        await self.drop()

    def limit_sending(self):
        self.faults["POST messages"] = [fake_feishu.rate_limited()]


@pytest.fixture(params=[Telegram, Slack, Discord, Feishu])
async def platform(request):
    async with request.param() as fake:
        yield fake


async def echo(question):
    return f"Re: {question.text}"


def running(data, *platforms):
    return serving(data, echo, **{platform.name: platform.settings for platform in platforms})


async def assert_each_answered_once(live, platform, *texts):
    await until(lambda: len(platform.sent) >= len(texts))
    await live.idle()
    assert sorted(await live.texts(platform.address)) == sorted([*texts, *(f"Re: {text}" for text in texts)])
    assert len(platform.sent) == len(texts)


async def test_a_full_disk_a_rate_limit_a_reconnect_and_a_restart_lose_and_repeat_nothing(data, platform, monkeypatch):
    async with running(data, platform) as live:
        failures = fail_writing(monkeypatch, FIRST)
        platform.limit_sending()
        await platform.push_until_taken(first := platform.write(FIRST))
        await assert_each_answered_once(live, platform, FIRST)
        assert failures and not any(platform.faults.values())

        await platform.miss(second := platform.write(SECOND))
        await assert_each_answered_once(live, platform, FIRST, SECOND)

    async with running(data, platform) as live:
        for message in (first, second, platform.write("and a third")):
            await platform.push(message)
        await assert_each_answered_once(live, platform, FIRST, SECOND, "and a third")


@pytest.mark.parametrize("platform", [Discord, Feishu], indirect=True)
async def test_an_answer_whose_confirmation_is_lost_is_posted_once(data, platform):
    platform.faults["POST messages"] = ["drop"]
    async with running(data, platform) as live:
        await platform.push(platform.write(FIRST))
        await assert_each_answered_once(live, platform, FIRST)
    assert platform.calls.count("POST messages") == 2


SERVER = """
import discord, sys, yarl, memroute.cli
discord.http.Route.BASE, discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = sys.argv.pop(), yarl.URL(sys.argv.pop())
memroute.cli.main()
"""


async def test_a_kill_loses_neither_the_answer_under_way_nor_what_is_said_until_the_restart(data, monkeypatch):
    async with AsyncExitStack() as stack:
        platforms = [await stack.enter_async_context(kind()) for kind in (Slack, Discord, Feishu, Telegram)]
        *with_sockets, telegram = platforms
        discord = platforms[1]
        # Telegram's updates come as one batch. The first gets written, and the second is received but not written.
        await telegram.push(telegram.write(FIRST))
        telegram.say(telegram.group(-100, 2), 2, "hello")
        telegram.faults["getChatMemberCount"] = ["hang"]
        with FakeLlm(None) as llm, monkeypatch.context() as patch:
            for platform in platforms:
                patch.setenv(f"MEMROUTE_{platform.name.upper()}", json.dumps(platform.settings))
            patch.setenv("MEMROUTE_LLM", json.dumps({"url": llm.url, "model": "m", "extract_facts": False}))
            command = ["serve", "--data", data, "--port", "0", discord.gateway, f"{discord.url}/api"]
            process = await asyncio.create_subprocess_exec(sys.executable, "-c", SERVER, *command)
            try:
                await until(lambda: all(platform.socket for platform in with_sockets), 120)
                for platform in with_sockets:
                    await platform.push(platform.write(FIRST))
                await until(lambda: len(llm.requests) == len(platforms) and "getChatMemberCount" in telegram.calls)
            finally:
                process.kill()
                await process.wait()
        assert len(telegram.updates) == 2 and not any(platform.sent for platform in platforms)
        await telegram.push(telegram.write(SECOND))
        for platform in with_sockets:
            platform.write(SECOND)

        async with running(data, *platforms) as live:
            for platform in platforms:
                await assert_each_answered_once(live, platform, FIRST, SECOND)
            assert await live.texts("telegram:-100") == ["hello"]
