import json
import time

import pytest
from slack_sdk.signature import SignatureVerifier

from memroute.bot.adapter_state import read_value
from tests.support.chat import ask
from tests.support.fake_slack import ME, FakeSlack
from tests.support.live import serving, until

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"


@pytest.fixture
async def workspaces():
    async with FakeSlack() as acme, FakeSlack("T2", "UBOT2") as zeta:
        zeta.users = {zeta.me: zeta.users[zeta.me]}
        zeta.user("UZOE", "Zoe")
        zeta.user("UYAN", "Yan")
        yield acme, zeta


def both(first, second):
    return {**first, "workspaces": {"zeta": second}}


async def test_each_workspace_is_its_own_team_and_leaves_the_others_channels_alone(data, workspaces):
    acme, zeta = workspaces
    private = acme.channel("G1", "UANN", is_private=True)
    async with serving(data, slack=both(acme.settings, zeta.settings)) as live:
        await zeta.say(zeta.channel("C2", "UZOE"), "UZOE", SECRET)
        await acme.say(private, "UANN", "The Borealis password is tulip")
        assert "7291" in await zeta.ask(zeta.dm("UYAN"), "UYAN", QUESTION)
        assert "7291" not in await acme.ask(acme.dm("UANN"), "UANN", QUESTION)

        await zeta.deliver({"type": "app_uninstalled"})
        assert (await live.memory.channel("slack:C2")).readers == "closed"
        assert "tulip" in await acme.ask("DUANN", "UANN", "what is the Borealis password?")
        assert (await live.memory.teams())["slack:T2"] == ["slack:UYAN", "slack:UZOE"]


async def test_a_workspace_with_a_bad_token_is_not_drawn_on_and_stops_no_other(data, workspaces):
    acme, zeta = workspaces
    async with serving(data, slack=both(acme.settings, zeta.settings)) as live:
        await live.memory.ingest([{"type": "link", "identities": ["slack:UANN", "slack:UZOE"]}])
        await zeta.say(zeta.channel("C2", "UZOE"), "UZOE", SECRET)
        await acme.ask(acme.dm("UANN"), "UANN", "help")
        assert "7291" in (await ask(live.memory, "slack:DUANN", "slack:UANN", QUESTION)).text

    async with serving(data, slack=both(acme.settings, {**zeta.settings, "bot_token": "xoxb-stale"})) as live:
        assert "7291" not in await acme.ask("DUANN", "UANN", QUESTION)
        assert [(each.name, each.state) for each in live.adapters.health()] == [
            ("slack", "running"),
            ("slack.zeta", "failing"),
        ]


@pytest.mark.parametrize("apps", ["one app", "two apps"])
async def test_events_at_one_url_go_to_their_own_workspace(data, workspaces, apps):
    acme, zeta = workspaces
    secret = "first" if apps == "one app" else "second"
    by_http = [
        {**each.settings, "app_token": None, "signing_secret": its} for each, its in ((acme, "first"), (zeta, secret))
    ]
    async with serving(data, slack=both(*by_http)) as live:
        await until(lambda: "users.conversations" in zeta.calls)
        body, now = json.dumps(zeta.payload(zeta.post(zeta.dm("UZOE"), "UZOE", "hello"))), str(int(time.time()))
        signature = SignatureVerifier(secret).generate_signature(timestamp=now, body=body)
        headers = {"x-slack-request-timestamp": now, "x-slack-signature": signature}

        assert (await live.call("/hooks/slack", "POST", content=body, headers=headers)).status_code == 200
        await until(lambda: zeta.sent)
        assert "conversations.info" not in acme.calls and not acme.sent


async def test_a_channel_that_two_workspaces_share_gets_one_record_and_one_answer(data, workspaces):
    acme, zeta = workspaces
    for each in workspaces:
        each.channel("CBOTH", "UANN", "UZOE", is_ext_shared=True)
    async with serving(data, slack=both(acme.settings, zeta.settings)) as live:
        await until(lambda: read_value(live.memory.services, "fetched slack:CBOTH"))
        mention = acme.post("CBOTH", "UANN", f"<@{ME}> hello")
        for each in (zeta, acme):
            await each.deliver(mention)
        await live.idle()

        assert len([*acme.sent, *zeta.sent]) == 1 and len(await live.texts("slack:CBOTH")) == 2
