import base64
import hmac
import json

import pytest

from memroute import Memory, Settings, clock
from tests.support.chat import everything_in, said
from tests.support.facts_chat import (
    ANN,
    ANN_DM,
    BOB,
    BOB_DM,
    GENERAL,
    LEGAL,
    NEW_BUDGET,
    OLD_BUDGET,
    SALES,
    TEAM,
    on,
    only,
)
from tests.support.fake_llm import FakeLlm, Raw
from tests.support.live import until

SECRET = "a-secret-of-some-length"


def subscription(channel, subject=None):
    return {"type": "subscribe", "channel": channel, "subject": subject, "at": on("01-01")}


@pytest.fixture
def wait_a_minute(monkeypatch):
    real = clock.now
    return lambda: monkeypatch.setattr(clock, "now", lambda: real() + 2 * clock.MINUTE)


async def test_a_pending_notice_reaches_only_its_own_channel_after_a_restart(data):
    async with Memory(data) as memory:
        await memory.ingest([*TEAM, subscription(ANN_DM), subscription(BOB_DM), OLD_BUDGET])
        await memory.ingest([{**NEW_BUDGET, "channel": ANN_DM, "author": ANN}, said(BOB_DM, BOB, "anything new?")])
    async with Memory(data) as memory:
        assert await memory.notices(platform="telegram") == []
        [notice] = await memory.notices(platform="slack")
        assert (notice.channel, notice.text) == (ANN_DM, "Acme budget: 300k (was 500k)")


async def test_a_notice_comes_again_until_it_is_acknowledged(memory, wait_a_minute):
    await memory.ingest([*TEAM, subscription(GENERAL), OLD_BUDGET, NEW_BUDGET])
    [notice] = await memory.notices()
    assert await memory.notices() == []

    wait_a_minute()
    assert [again.id for again in await memory.notices()] == [notice.id]
    await memory.acknowledge_notices([notice.id])
    wait_a_minute()
    assert await memory.notices() == []


async def test_a_subscription_hears_of_its_subject_from_then_on(memory):
    chinese = [
        said(SALES, ANN, "华东项目预算50万", on("03-01")),
        said(SALES, ANN, "华东项目预算改成30万了", on("04-01")),
    ]
    await memory.ingest(TEAM)
    await memory.subscribe(LEGAL)
    await memory.ingest([subscription(GENERAL, "华东"), OLD_BUDGET, NEW_BUDGET, *chinese])
    assert [(each.channel, each.text) for each in await memory.notices()] == [
        (GENERAL, "华东项目 预算：30万（原为 50万）")
    ]

    await memory.unsubscribe(GENERAL)
    await memory.improve((await only(memory, "华东项目")).id, "retract")
    [notice] = await memory.notices()
    assert (notice.channel, notice.text) == (LEGAL, "华东项目 预算：30万 已撤回，恢复为 50万")


async def test_a_correction_is_told_once(memory):
    await memory.ingest([*TEAM, OLD_BUDGET, subscription(GENERAL)])
    await memory.improve((await only(memory, "Acme")).id, "supersede", value="280k")

    assert [notice.text for notice in await memory.notices()] == ["Acme budget: 280k (was 500k)"]


async def test_a_posted_notice_is_erased_with_its_source(memory, data):
    await memory.ingest(
        [*TEAM, subscription(GENERAL), OLD_BUDGET, {**NEW_BUDGET, "text": "Acme budget is now 317.53k."}]
    )
    [notice] = await memory.notices()
    await memory.ingest([said(GENERAL, "slack:bot", notice.text, role="assistant", decision=notice.decision)])

    await memory.erase(person=BOB)
    assert b"317.53" not in everything_in(data)


async def test_the_webhook_is_signed_and_tried_again(data, wait_a_minute):
    with FakeLlm(Raw(500)) as receiver:
        async with Memory(data, Settings(webhook={"url": receiver.url, "secret": SECRET})) as memory:

            async def has_failed():
                return "HTTP 500" in (await memory.status()).faults.get("webhook", "")

            async def was_sent_twice():
                return len(receiver.requests) == 2

            await memory.ingest([*TEAM, OLD_BUDGET, NEW_BUDGET])
            await until(has_failed)
            receiver.reply = Raw(204)
            wait_a_minute()
            await until(was_sent_twice)

    first, (_, headers, body) = receiver.requests
    assert (body["type"], body["data"]["old"]["value"], body["data"]["new"]["value"]) == (
        "fact.superseded",
        "500k",
        "300k",
    )
    assert headers["webhook-id"] == first.headers["webhook-id"]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{json.dumps(body, ensure_ascii=False)}"
    signature = base64.b64encode(hmac.digest(SECRET.encode(), signed.encode(), "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{signature}"
