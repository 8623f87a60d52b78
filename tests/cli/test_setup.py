import asyncio
import json
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from memroute.cli import app
from memroute.settings import PLATFORMS, load_settings
from tests.support.chat import room, said, workspace
from tests.support.fake_discord import SERVER, VIEW, FakeDiscord
from tests.support.fake_feishu import FakeFeishu
from tests.support.fake_slack import FakeSlack
from tests.support.fake_telegram import FakeTelegram
from tests.support.live import WEB_SECRET, Visitor, serving

NO_PLATFORMS = ["" for platform in PLATFORMS.values() if platform.questions]


def run(*arguments, answers=()):
    return CliRunner().invoke(app, list(map(str, arguments)), input="".join(f"{answer}\n" for answer in answers))


async def doctor(data):
    result = await asyncio.to_thread(run, "doctor", "--data", data, "--json")
    return result.exit_code, json.loads(result.stdout)


def test_init_writes_private_settings_and_asks_again_after_a_bad_answer(data):
    telegram, slack = ["not a token", " 42:abc "], ["xoxb-1", "xapp-1", "y"]
    discord, lark = ["no-dots", "MTA.a.b"], ["cli_a1", "a-secret", "https://open.larksuite.com/"]
    sites = ["shop.example", "https://shop.example/cart", "https://Shop.example:443/, http://localhost:3000"]
    team = ["telegram:-100， slack：C1", ""]

    result = run("init", "--data", data, answers=[*telegram, *slack, "", *discord, *lark, "y", *sites, "", "", *team])

    settings = load_settings(data)
    assert "@BotFather, such as" in result.output
    assert settings.telegram.token.get_secret_value() == "42:abc" and settings.slack.join_public_channels
    assert settings.discord and settings.feishu.api_url == "https://open.larksuite.com"
    assert settings.teams == {"team:main": ("telegram:-100", "slack:C1")}
    assert settings.webchat.origins == ("https://shop.example", "http://localhost:3000")
    assert not settings.webchat.guests and settings.wechat is settings.llm is None
    assert (data / "memroute.toml").stat().st_mode & 0o777 == 0o600


def test_init_keeps_what_the_file_holds(data):
    data.mkdir()
    (data / "memroute.toml").write_text('timezone = "Asia/Shanghai"  # the office\n[telegram]\ntoken = "42:abc"\n')

    run("init", "--data", data, answers=[*NO_PLATFORMS, "n", "http://127.0.0.1:1/v1", "m", "", ""])

    settings = load_settings(data)
    assert settings.llm.model == "m" and settings.telegram.token.get_secret_value() == "42:abc"
    assert "# the office" in (data / "memroute.toml").read_text()


@pytest.mark.parametrize("guests", ["", "n"], ids=["the defaults", "no guests"])
async def test_init_ends_with_a_web_chat_that_opens(data, guests):
    answers = [*NO_PLATFORMS, "", "", guests, "", ""]
    result = await asyncio.to_thread(run, "init", "--data", data, "--json", answers=answers)
    token = json.loads(result.stdout[result.stdout.index("{") :])["chat"].partition("#token=")[2]
    levels = {finding["subject"]: finding["level"] for finding in (await doctor(data))[1]}

    assert (bool(token), levels["web"]) == ((True, "warning") if guests else (False, "ok"))
    async with serving(data, webchat=load_settings(data).webchat) as live, Visitor(live.url, token) as visitor:
        assert await visitor.ask("I live in Leeds")


def test_init_refuses_a_bad_answer_at_once(data):
    llm = ["127.0.0.1:8933", "http://127.0.0.1:port", "http://127.0.0.1:8933/v1", "", "m", ""]

    result = run("init", "--data", data, answers=[*NO_PLATFORMS, "n", *llm, ""])

    assert result.exit_code == 0 and result.output.count("Not accepted: llm.url") == 2
    assert (load_settings(data).llm.url, load_settings(data).llm.model) == ("http://127.0.0.1:8933/v1", "m")


@pytest.mark.parametrize(
    ("toml", "answers", "kept"),
    [
        ('[llm]\nurl = "127.0.0.1:8933"\nmodel = "m"', [*NO_PLATFORMS, "n", "", "http://127.0.0.1:1", "", ""], '"m"'),
        ('[llm]\nurl = "127.0.0.1:8933"\nmodel = "m"', [*NO_PLATFORMS, "n", "-"], ""),
        ('[webchat]\nsecret = "short"\norigins = 7\ntitle = "Shop"', [*NO_PLATFORMS, "", "", "", ""], "Shop"),
        ('[slack]\nbot_token = "xoxb-1"', ["", "", "", "", "", "-", *NO_PLATFORMS[2:], "n", ""], ""),
        ('timezone = "Beijing"\ncolour = 1', [*NO_PLATFORMS, "n", "", "Asia", "Asia/Shanghai", "-"], "Shanghai"),
        (
            "llm = 1\n[teams]\nmain = 3\n[cold]\n[bot]\nbudget = 1",
            [*NO_PLATFORMS, "n", "", "-", "500", "-", "-"],
            "500",
        ),
    ],
    ids=["replaced", "removed", "web chat", "incomplete", "never asked about", "wrong shapes"],
)
async def test_init_repairs_any_value_in_its_file(data, memory, toml, answers, kept):
    (data / "memroute.toml").write_text(toml)

    result = await asyncio.to_thread(run, "init", "--data", data, answers=[*answers, ""])

    assert result.exit_code == 0, result.output
    assert load_settings(data) and kept in (data / "memroute.toml").read_text()


def test_init_sets_aside_a_file_that_is_not_toml_only_if_told_to(data):
    data.mkdir()
    (data / "memroute.toml").write_text(broken := 'encryption_key = "no closing quote')

    assert run("init", "--data", data, answers=[""]).exit_code == 1
    assert (data / "memroute.toml").read_text() == broken
    assert run("init", "--data", data, answers=["y", *NO_PLATFORMS, *[""] * 5]).exit_code == 0
    assert (data / "memroute.toml.broken1").read_text() == broken and load_settings(data).webchat


def test_init_takes_a_secret_from_the_environment_and_leaves_it_there(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_WEBCHAT__SECRET", WEB_SECRET)

    assert run("init", "--data", data, answers=[*NO_PLATFORMS, *[""] * 5]).exit_code == 0
    assert load_settings(data).webchat.guests and "secret" not in (data / "memroute.toml").read_text()


async def test_doctor_counts_private_chats_and_never_advises_opening_one(data, memory):
    await memory.ingest([room(f"web:{name}", f"web:{name}") for name in ("ann", "bo", "cy")])

    _, findings = await doctor(data)

    assert [f["text"][:2] for f in findings if (f["subject"], f["level"]) == ("private chats", "ok")] == ["3 "]
    assert "web:" not in str(findings) and "trust" not in str(findings)


async def test_doctor_names_discords_intents_and_permissions_and_feishus_scopes(data, monkeypatch):
    async with FakeDiscord() as discord, FakeFeishu() as feishu:
        monkeypatch.setenv("MEMROUTE_DISCORD", json.dumps(discord.settings))
        monkeypatch.setenv("MEMROUTE_FEISHU", json.dumps(feishu.settings))
        code, findings = await doctor(data)
        assert code == 0 and {finding["level"] for finding in findings} == {"ok"}

        discord.flags, discord.roles[SERVER] = 0, VIEW
        feishu.scopes.remove("im:message.group_msg")
        code, findings = await doctor(data)
        assert code == 1
        assert all(
            word in str(findings) for word in ("Message Content", "read_message_history", "im:message.group_msg")
        )

        monkeypatch.setenv("MEMROUTE_DISCORD__TOKEN", "MTAw.stale.token")
        monkeypatch.setenv("MEMROUTE_FEISHU__APP_SECRET", "stale")
        report = str(await doctor(data))
        assert "discord.token" in report and "feishu.app_secret" in report and "stale" not in report
        assert not discord.sessions and not feishu.connections


async def test_doctor_names_privacy_mode_a_missing_scope_and_bad_tokens(data, monkeypatch):
    async with FakeTelegram() as telegram, FakeSlack() as slack:
        monkeypatch.setenv("MEMROUTE_TELEGRAM", json.dumps(telegram.settings))
        monkeypatch.setenv("MEMROUTE_SLACK", json.dumps(slack.settings))
        code, findings = await doctor(data)
        assert code == 0 and {finding["level"] for finding in findings} == {"ok"}

        telegram.privacy_mode = True
        slack.scopes.remove("groups:history")
        monkeypatch.setenv("MEMROUTE_SLACK__APP_TOKEN", "xapp-stale")
        code, findings = await doctor(data)
        assert code == 1 and all(
            word in str(findings) for word in ("privacy mode", "groups:history", "slack.app_token")
        )

        monkeypatch.setenv("MEMROUTE_TELEGRAM__TOKEN", "42:stale")
        monkeypatch.setenv("MEMROUTE_SLACK__BOT_TOKEN", "xoxb-stale")
        report = str(await doctor(data))
        assert "telegram.token" in report and "slack.bot_token" in report and "stale" not in report


async def test_doctor_names_each_isolated_channel_with_the_command_that_connects_it(data, memory):
    await memory.ingest([*workspace(["slack:ann"], "slack:C1", "slack:C2"), room("slack:D1", "slack:ann")])
    await memory.ingest([said("telegram:-100", "telegram:1", "hello")])

    (isolated,) = [finding for finding in (await doctor(data))[1] if "draws on no other" in finding["text"]]
    assert isolated["subject"] == "telegram:-100"

    assert (await asyncio.to_thread(run, *shlex.split(isolated["remedy"])[1:])).exit_code == 0
    assert "draws on no other" not in str(await doctor(data))


def test_the_manifest_suits_each_way_of_receiving():
    socket = json.loads(run("slack-manifest").stdout)
    http = json.loads(run("slack-manifest", "--url", "https://bot.example/", "--join").stdout)

    assert socket["settings"]["socket_mode_enabled"] and not http["settings"]["socket_mode_enabled"]
    assert http["settings"]["event_subscriptions"]["request_url"] == "https://bot.example/hooks/slack"
    assert set(http["oauth_config"]["scopes"]["bot"]) - set(socket["oauth_config"]["scopes"]["bot"]) == {
        "channels:join"
    }


def test_the_server_imports_no_platform_sdk_by_itself():
    check = (
        "import sys, memroute.server.app; sys.exit(bool({'aiogram', 'slack_sdk', 'aiohttp', 'jwt'} & set(sys.modules)))"
    )

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
