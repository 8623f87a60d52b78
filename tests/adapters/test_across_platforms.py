import re
from functools import partial

import httpx
import pytest

from memroute.adapters.webchat import visitor_token
from tests.support import fake_discord, fake_feishu
from tests.support.browser import browser, page  # noqa: F401
from tests.support.console import Console
from tests.support.fake_discord import FakeDiscord
from tests.support.fake_feishu import FakeFeishu
from tests.support.fake_slack import FakeSlack
from tests.support.fake_telegram import ANN, BOB, NAMES, FakeTelegram, user
from tests.support.live import WEB_SECRET, Visitor, serving

SECRET = "My passport number is X7291 and it expires in March"
QUESTION = "what is my passport number?"


@pytest.fixture
async def world(data):
    async with FakeTelegram() as telegram, FakeSlack() as slack:
        slack.user("ULI", "李四")
        slack.user("UZHANG", "张三")
        async with serving(
            data, telegram=telegram.settings, slack=slack.settings, webchat={"secret": WEB_SECRET}
        ) as live:
            yield live, telegram, slack


async def link_command(telegram):
    return re.search(r"link \S+", await telegram.ask(ANN, ANN, "/link"))[0]


async def test_what_is_said_on_telegram_comes_back_in_a_slack_dm_and_on_the_web_but_not_in_a_channel(world, page):  # noqa: F811
    live, telegram, slack = world
    dm, general = slack.dm("UANN"), slack.channel("CGENERAL", "UANN", "UBOB")

    async def ask_on_the_web(text):
        answers = await page.locator("li.assistant").count()
        await page.get_by_role("textbox").fill(text)
        await page.get_by_role("button", name="Send").click()
        return await page.locator("li.assistant").nth(answers).inner_text()

    await page.goto(f"{live.url}/chat/#token={visitor_token(WEB_SECRET, 'ann', 'Ann')}")
    await telegram.ask(ANN, ANN, SECRET)
    assert "X7291" not in await slack.ask(dm, "UANN", QUESTION)
    assert "X7291" not in await ask_on_the_web(QUESTION)

    await slack.ask(dm, "UANN", await link_command(telegram))
    await ask_on_the_web(await link_command(telegram))

    assert SECRET in await slack.ask(dm, "UANN", QUESTION)
    assert SECRET in await ask_on_the_web(QUESTION)
    assert "X7291" not in await slack.ask(general, "UANN", QUESTION)
    assert (
        "X7291" not in (about := await slack.ask(general, "UANN", "what do you know about me")) and "web:" not in about
    )
    await page.goto("about:blank")


@pytest.mark.parametrize("opening", ["trusted", "shared"])
async def test_li_si_gets_what_zhang_san_said_only_once_a_grant_connects_them(world, opening, monkeypatch):
    live, telegram, slack = world
    monkeypatch.setitem(NAMES, ANN, "张三")
    dm, question = slack.dm("ULI"), "张三的服务器迁移定在什么时候？"
    await telegram.ask(ANN, ANN, "服务器迁移定在下周三晚上十点")
    assert "下周三" not in await slack.ask(dm, "ULI", question)
    await live.idle()
    assert [withheld.channel for withheld in (await live.memory.decisions("slack:DULI"))[0].withheld] == ["telegram:1"]

    if opening == "trusted":
        await live.memory.ingest(
            [{"type": "trust", "channel": c, "team": "team:main"} for c in ("telegram:1", "slack:DULI")]
        )
    else:
        await slack.ask(slack.dm("UZHANG"), "UZHANG", await link_command(telegram))
        await telegram.ask(ANN, ANN, (await telegram.ask(ANN, ANN, "共享")).splitlines()[-1])

    assert "下周三晚上十点”（张三，telegram" in await slack.ask(dm, "ULI", question)
    assert (await live.memory.decisions("slack:DULI"))[0].loaded == ["telegram:1#1"]


async def test_private_commands_work_only_in_a_dm_and_only_in_ones_own_words(world):
    live, telegram, slack = world
    general, command = slack.channel("CGENERAL", "UANN", "UBOB"), await link_command(telegram)

    await telegram.ask(BOB, BOB, command, forward_origin={"type": "user", "date": 1, "sender_user": user(ANN)})
    assert "direct message" in await slack.ask(general, "UANN", "forget me")
    assert "cancelled" in await slack.ask(general, "UANN", command)
    assert "wrong, used or expired" in await slack.ask(slack.dm("UBOB"), "UBOB", command)
    assert await live.memory.links() == []


async def test_one_adapters_failure_leaves_the_others_running(data):
    async with FakeTelegram() as telegram, FakeSlack() as slack:
        bad = {**telegram.settings, "token": "42:revoked"}
        async with serving(data, telegram=bad, slack=slack.settings) as live:
            assert await slack.ask(slack.dm("UANN"), "UANN", "ok") == "OK."
            assert [(each.name, each.state) for each in live.adapters.health()] == [
                ("telegram", "failing"),
                ("slack", "running"),
            ]
            fault = (await live.memory.status()).faults["telegram"]
            assert "telegram.token" in fault and "revoked" not in fault


async def test_one_person_goes_from_discord_to_feishu_to_the_web_and_a_private_channel_reaches_none(data):
    async with FakeDiscord() as discord, FakeFeishu() as feishu:
        ann, dm, zhang = fake_discord.ANN, discord.dm(fake_discord.ANN), fake_feishu.ANN
        general, private = discord.channel("general"), discord.channel("board", fake_discord.only(fake_discord.BOB))
        settings = {"discord": discord.settings, "feishu": feishu.settings, "webchat": {"secret": WEB_SECRET}}
        async with serving(data, **settings) as live, Visitor(live.url, visitor_token(WEB_SECRET, "ann", "Ann")) as web:
            asks = [partial(discord.ask, dm, ann), partial(feishu.ask, feishu.dm(zhang), zhang), web.ask]
            on_discord, on_feishu, on_the_web = asks
            await discord.say(private, fake_discord.BOB, "The Heron acquisition price is 48 million")
            await discord.say(general, fake_discord.BOB, "The Borealis launch is on Friday")
            await on_discord(SECRET)
            assert "X7291" not in await on_feishu(QUESTION)

            await on_feishu(re.search(r"link \S+", await on_discord("link"))[0])
            await on_the_web(re.search(r"绑定 \S+", await on_feishu("绑定"))[0])
            assert SECRET in await on_feishu(QUESTION)
            await on_feishu("我的签证面试定在三月十二日")

            assert "三月十二日" in await on_the_web("我的签证面试定在哪天？")
            assert "X7291" in await on_the_web(QUESTION)
            assert "Friday" in await on_the_web("when is the Borealis launch?")
            for ask in asks:
                assert "48 million" not in await ask("what is the Heron acquisition price?")
            assert "48 million" in await discord.ask(private, fake_discord.BOB, "what is the Heron acquisition price?")
            assert "X7291" not in await discord.ask(general, ann, QUESTION)
            assert "X7291" not in await feishu.ask(feishu.group("oc_ops", zhang, fake_feishu.BOB), zhang, QUESTION)

            async with httpx.AsyncClient(base_url=live.url, trust_env=False) as client:
                token = await live.memory.create_token("operator", "operator")
                await (console := Console(client)).post("/sign-in", token=token.token)
                overview = (await console.get("/")).text
            assert all(re.search(f"<strong>{name}", overview, re.IGNORECASE) for name in ("discord", "feishu"))
