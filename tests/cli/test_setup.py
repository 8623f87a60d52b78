import asyncio
import json
import shlex
import subprocess
import sys

from typer.testing import CliRunner

from memroute.cli import app
from memroute.settings import load_settings
from tests.support.chat import room, said, workspace
from tests.support.fake_slack import FakeSlack
from tests.support.fake_telegram import FakeTelegram


def run(*arguments, answers=()):
    return CliRunner().invoke(app, list(map(str, arguments)), input="".join(f"{answer}\n" for answer in answers))


async def doctor(data):
    result = await asyncio.to_thread(run, "doctor", "--data", data, "--json")
    return result.exit_code, json.loads(result.stdout)


def test_init_writes_private_settings_and_asks_again_after_a_bad_answer(data):
    telegram, slack = ["not a token", " 42:abc "], ["xoxb-1", "xapp-1", "y"]
    team = ["telegram:-100， slack：C1", ""]

    result = run("init", "--data", data, answers=[*telegram, *slack, "", "y", "n", "", *team])

    settings = load_settings(data)
    assert "@BotFather, such as" in result.output
    assert settings.telegram.token.get_secret_value() == "42:abc" and settings.slack.join_public_channels
    assert settings.teams == {"team:main": ("telegram:-100", "slack:C1")}
    assert not settings.webchat.guests and settings.wechat is settings.llm is None
    assert (data / "memroute.toml").stat().st_mode & 0o777 == 0o600


def test_init_keeps_what_the_file_holds(data):
    data.mkdir()
    (data / "memroute.toml").write_text('timezone = "Asia/Shanghai"  # the office\n[telegram]\ntoken = "42:abc"\n')

    run("init", "--data", data, answers=["", "", "", "n", "http://127.0.0.1:1/v1", "m", "", ""])

    settings = load_settings(data)
    assert settings.llm.model == "m" and settings.telegram.token.get_secret_value() == "42:abc"
    assert "# the office" in (data / "memroute.toml").read_text()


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

    assert run(*shlex.split(isolated["remedy"])[1:]).exit_code == 0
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
