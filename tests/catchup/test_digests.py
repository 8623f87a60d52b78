"""Digests, and the chat commands for catching up."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from memroute import InvalidInputError, Memory, clock
from memroute.adapters.webchat import visitor_token
from memroute.bot import Responder
from memroute.events import Message
from tests.support.chat import room, said, workspace
from tests.support.live import WEB_SECRET, Visitor, serving, until

ANN, BOB, GENERAL, LEADS = "slack:ann", "slack:bob", "slack:general", "slack:leads"


def ago(**amount):
    return (datetime.now(UTC) - timedelta(**amount)).isoformat()


def news():
    return [
        *workspace([ANN, BOB], GENERAL),
        room(LEADS, ANN),
        said(GENERAL, ANN, "We decided to paint the old kitchen green.", ago(days=3)),
        said(GENERAL, ANN, "We decided to move the offsite to Lisbon.", ago(hours=2), id="offsite"),
        said(LEADS, ANN, "We decided to close the Berlin office.", ago(hours=1)),
    ]


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(micros):
        monkeypatch.setattr(clock, "now", lambda now=clock.now: now() + micros)

    return skip


async def test_a_digest_is_sent_once_across_nodes_and_restarts_to_its_own_audience(data, skip_ahead):
    wish = {"type": "subscribe", "channel": GENERAL, "author": ANN, "digest": {}, "at": ago(days=5)}
    async with Memory(data) as one, Memory(data) as other:
        await one.ingest([*news(), wish])
        [digest] = [each for due in await asyncio.gather(one.notices(), other.notices()) for each in due]

        assert (digest.channel, digest.change) == (GENERAL, "digest")
        assert "Lisbon" in digest.text and "Berlin" not in digest.text and "kitchen" not in digest.text
        await one.ingest([said(GENERAL, "slack:bot", digest.text, ago(), role="assistant", decision=digest.decision)])
        await one.acknowledge_notices([digest.id])

    async with Memory(data) as memory:
        assert await memory.notices() == [] == await memory.subscriptions()
        skip_ahead(clock.DAY)
        assert await memory.notices() == []  # the last digest is no news

        await memory.ingest([said(GENERAL, BOB, "We decided to hire a second designer.") | {"at": None}])
        skip_ahead(3 * clock.DAY)
        [digest] = await memory.notices()
        assert "designer" in digest.text and "Lisbon" not in digest.text

        await memory.erase(channel=GENERAL, id="offsite")
        assert not any("Lisbon" in message.text for message in (await memory.messages(GENERAL)).messages)
        await memory.unsubscribe_digest(channel=GENERAL)
        skip_ahead(clock.DAY)
        assert await memory.notices() == [] == await memory.digests()


class CrashingPlatform:
    """The bot dies once the platform has taken a message: the first time before it is stored, and then just after."""

    name = "slack"

    def __init__(self):
        self.nonces = []

    def split(self, text):
        return [text]

    async def send(self, request, part):
        self.nonces.append(request.nonce)
        if len(self.nonces) > 1:
            yield Message(channel=request.channel, id=request.nonce, author="slack:bot", text=part)
        raise RuntimeError


async def test_a_crash_while_a_digest_is_posted_repeats_only_a_send_that_the_platform_can_drop(memory, skip_ahead):
    await memory.ingest([*news(), {"type": "subscribe", "channel": GENERAL, "digest": {}, "at": ago(days=5)}])
    platform = CrashingPlatform()
    for _ in range(2):
        async with Responder(memory) as responder:
            responder.attach(platform, has_groups=False)
            await responder.resume(platform)
            await until(lambda: memory.services.faults.pop("slack notices", None))
        skip_ahead(2 * clock.MINUTE)

    first, second = platform.nonces
    assert first == second and await memory.notices() == []


async def test_the_time_is_in_the_subscribers_zone(memory):
    digest = await memory.subscribe_digest(
        channel=GENERAL, every="week", weekday="fri", time="17:30", timezone="Asia/Shanghai"
    )

    assert f"{digest.next_at.astimezone(UTC):%a %H:%M}" == "Fri 09:30" and await memory.digests() == [digest]
    for wrong in ({"timezone": "Asia"}, {"time": "25:00"}):
        with pytest.raises(InvalidInputError, match=next(iter(wrong))):
            await memory.subscribe_digest(channel=GENERAL, **wrong)


async def test_the_bot_catches_up_and_takes_digest_commands(data):
    token = visitor_token(WEB_SECRET, "cat", "Cat")
    async with serving(data, webchat={"secret": WEB_SECRET}) as live, Visitor(live.url, token) as cat:
        await live.memory.ingest([*news(), {"type": "share", "source": GENERAL, "person": "web:cat"}])
        for text in ("what did I miss?", "/catchup #general", "我错过了什么"):
            answer = await cat.ask(text)
            assert "Lisbon" in answer and "Berlin" not in answer
        assert "no unanswered question" in await cat.ask("/open")

        assert "at 17:00 (Europe/London)" in await cat.ask("digest weekly fri 5pm europe/london #general")
        [digest] = await live.memory.digests()
        assert (digest.every, digest.weekday, digest.within) == ("week", "fri", "#general")
        assert "cannot use" in await cat.ask("digest daily 9:00 Mars/Base")
        assert "08:30" in await cat.ask("摘要 每天 8:30")
        assert "不会再" in await cat.ask("取消摘要") and await live.memory.digests() == []
