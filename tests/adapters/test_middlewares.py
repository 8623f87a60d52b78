"""The examples, run as they are, against the fake platforms."""

import re
import runpy
from pathlib import Path

import pytest
from aiogram import Dispatcher
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from tests.support.fake_slack import APP_TOKEN, BOT_TOKEN, FakeSlack
from tests.support.fake_telegram import ANN, BOB, FakeTelegram
from tests.support.live import PATIENCE, WEB_SECRET, Visitor, fail_writing, hosting, in_background, texts, until

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


async def test_an_aiogram_bot_gets_contexts_and_its_replies_are_traced(data, memory, telegram, monkeypatch):
    dispatcher, main = Dispatcher(), example("aiogram_bot")["main"]
    monkeypatch.setitem(main.__globals__, "Dispatcher", lambda: dispatcher)
    failures = fail_writing(monkeypatch, SECRET)
    async with in_background(main(telegram.client(), data)):
        said = telegram.say(telegram.group(-100, ANN), ANN, SECRET, link_preview_options={"is_disabled": True})

        assert SECRET in await telegram.ask(ANN, ANN, QUESTION)
        assert "7291" not in await telegram.ask(BOB, BOB, QUESTION)
        assert "once" in await telegram.ask(ANN, ANN, "/link")
        await telegram.confirmed()
        await dispatcher.stop_polling()

    assert failures and "chat_member" in telegram.allowed_updates
    assert len(await texts(memory, "telegram:1")) == 2
    await memory.erase(channel="telegram:-100", id=str(said["message_id"]))
    assert await texts(memory, "telegram:1") == [QUESTION]


async def test_an_update_that_aiogram_cannot_parse_is_recorded_and_holds_up_no_other(
    data, memory, telegram, monkeypatch
):
    dispatcher, main = Dispatcher(), example("aiogram_bot")["main"]
    monkeypatch.setitem(main.__globals__, "Dispatcher", lambda: dispatcher)
    telegram.say(ANN, ANN, SECRET, forward_origin={"type": "hologram", "date": 1})
    telegram.say(ANN, ANN, document={"file_name": "q3.pdf"})  # aiogram requires its ids
    telegram.say(ANN, ANN, QUESTION)
    async with in_background(main(telegram.client(), data)):
        await telegram.confirmed()
        await dispatcher.stop_polling()

    assert len(telegram.sent) == 1 and SECRET in telegram.sent[0]["text"]
    assert [part.name for part in (await memory.messages("telegram:1")).messages[1].parts] == ["q3.pdf"]


async def test_a_bolt_app_gets_contexts_and_acknowledges_only_what_is_written(data, memory, monkeypatch):
    async def is_reply_stored():  # Slack has a reply before the middleware can store it
        return len(await texts(memory, "slack:C2")) == 2

    # On a busy machine a new channel's lookup can outlast the two seconds allowed, and less is shown until it ends.
    monkeypatch.setattr("memroute.adapters.slack.workspace._LOOKUP_SECONDS", PATIENCE)
    async with FakeSlack() as slack:
        app = AsyncApp(client=AsyncWebClient(BOT_TOKEN, base_url=f"{slack.url}/api/"))
        failures = fail_writing(monkeypatch, SECRET)
        async with in_background(example("bolt_app")["main"](app, APP_TOKEN, data)):
            said = slack.post(slack.channel("C1", "UANN"), "UANN", SECRET)
            first = await slack.offer(said)
            await until(lambda: failures)
            await slack.deliver(said)

            assert SECRET in await slack.ask(slack.channel("C2", "UBOB"), "UBOB", QUESTION, type="app_mention")
            assert "once" in await slack.ask(slack.dm("UANN"), "UANN", "link")
            assert first not in slack.acknowledged
            await until(is_reply_stored)

    await memory.erase(channel="slack:C1", id=said["ts"])
    assert await texts(memory, "slack:C2") == [f"@memo {QUESTION}"]


async def test_an_aiogram_bot_and_the_web_chat_share_one_memory(data, telegram):
    app = example("aiogram_and_web")["create_app"](telegram.client(), WEB_SECRET, data)
    async with hosting(app) as url, Visitor(url) as visitor:
        await telegram.ask(ANN, ANN, SECRET)
        assert "7291" not in await visitor.ask(QUESTION)

        await visitor.ask(re.search(r"link \S+", await telegram.ask(ANN, ANN, "/link"))[0])

        answer = await visitor.ask(QUESTION)
        assert answer.startswith("You wrote") and SECRET in answer
