"""The manual is true: its examples run, and its commands, settings and links exist."""

import json
import re
import shlex
import tomllib
from typing import get_args

import pytest
from aiogram import Dispatcher
from aiogram.types import Message
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from memroute import Settings
from memroute.events import parse_events
from tests.support.chat import room, said
from tests.support.command_line import commands
from tests.support.facts_chat import NEW_BUDGET, OLD_BUDGET, SALES, TEAM
from tests.support.fake_llm import FakeLlm
from tests.support.fake_slack import APP_TOKEN, BOT_TOKEN, FakeSlack
from tests.support.fake_telegram import ANN, FakeTelegram
from tests.support.live import WEB_SECRET, Visitor, in_background, serving
from tests.support.manual import PAGES, anchors, command_lines, examples, links, run_example

NEWS, QUESTION = "Atlas slips to May 9", "how is Atlas going?"
PRINTED_BY_PROGRAMS = {
    "README.md": ["Atlas slips"],
    "library.md": [NEWS, NEWS, NEWS],
    "http.md": ["['web:acme-*']"],
    "proxy.md": [NEWS, NEWS],
    "mcp.md": [NEWS],
}
WITH_FRAGMENTS = {"facts.md", "slack.md", "telegram.md", "webchat.md"}  # each has a test of its own below


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def echo_memory(context, _question):
    return context


def test_no_page_has_examples_that_are_not_run():
    assert {page for page in PAGES if examples(page)} == {*PRINTED_BY_PROGRAMS, *WITH_FRAGMENTS}


@pytest.mark.parametrize("page", PRINTED_BY_PROGRAMS)
async def test_the_programs_run(tmp_path, monkeypatch, capsys, page):
    with FakeLlm(lambda request: request.body["messages"][-1]["content"]) as echo:
        async with serving(tmp_path / "served", llm={"url": echo.url, "model": "echo", "extract_facts": False}) as live:
            await live.memory.ingest([room("web:dm", "web:ann"), room("web:notes", "web:ann")])
            await live.memory.ingest([said("web:notes", "web:ann", NEWS)])
            monkeypatch.setenv("BOT_TOKEN", (await live.memory.create_token("bot", "bot")).token)
            monkeypatch.setenv("OPERATOR_TOKEN", (await live.memory.create_token("operator", "operator")).token)
            for example, expected in zip(examples(page), PRINTED_BY_PROGRAMS[page], strict=True):
                await run_example(example.replace("http://127.0.0.1:8700", live.url))
                assert expected in capsys.readouterr().out


async def test_the_fact_verbs_and_the_notice_loop_run(memory):
    verbs, notice_loop = examples("facts.md")
    posted = []

    async def post(channel, text):
        posted.append((channel, text))

    await memory.ingest([*TEAM, OLD_BUDGET])
    await memory.subscribe(SALES)
    await memory.ingest([NEW_BUDGET | {"at": None}])
    await run_example(notice_loop, memory=memory, post=post)
    assert [(channel, "300k" in text) for channel, text in posted] == [(SALES, True)]

    fact = (await run_example(verbs, memory=memory))["fact"]
    assert (fact.value, [each.value for each in await memory.recall(subject="Acme")]) == ("280k", ["300k"])


async def test_the_web_chat_admits_the_token_that_is_made(data):
    [example] = examples("webchat.md")
    token = (await run_example(example, secret=WEB_SECRET))["token"]
    async with serving(data, webchat={"secret": WEB_SECRET}) as live, Visitor(live.url, token) as visitor:
        await visitor.ask(NEWS)

        assert NEWS in await live.texts("web:user-42")


async def test_the_aiogram_fragment_answers_from_memory():
    [example], dispatcher = examples("telegram.md"), Dispatcher()
    async with FakeTelegram() as telegram:
        names = {"dispatcher": dispatcher, "bot": telegram.client(), "Message": Message}
        async with in_background(run_example(example, **names, your_model=echo_memory)):
            await telegram.ask(ANN, ANN, NEWS)

            assert NEWS in await telegram.ask(ANN, ANN, QUESTION)
            await dispatcher.stop_polling()


async def test_the_bolt_fragment_answers_from_memory():
    [example] = examples("slack.md")
    async with FakeSlack() as slack:
        app = AsyncApp(client=AsyncWebClient(BOT_TOKEN, base_url=f"{slack.url}/api/"))
        socket = AsyncSocketModeHandler(app, APP_TOKEN)
        names = {"app": app, "AsyncSocketModeHandler": lambda _: socket, "your_model": echo_memory}
        async with in_background(run_example(example, **names)):
            await slack.ask(slack.channel("C1", "UANN"), "UANN", NEWS, type="app_mention")

            assert NEWS in await slack.ask(slack.channel("C2", "UANN"), "UANN", QUESTION, type="app_mention")
            await socket.close_async()


def test_the_settings_and_events_shown_are_valid():
    files = [tomllib.loads(example) for page in PAGES for example in examples(page, "toml")]
    lines = [line for page in PAGES for example in examples(page, "json") for line in example.splitlines()]
    events = [json.loads(line) for line in lines if line.startswith('{"type"')]

    assert files and all(Settings(**values) for values in files)
    assert len(parse_events(events)) == len(events) > 0


def test_every_setting_is_on_the_settings_page():
    page = PAGES["settings.md"].read_text(encoding="utf-8")
    for name, field in Settings.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        keys = [key for kind in kinds for key in getattr(kind, "model_fields", ())]
        rows = "".join(re.findall(rf"^\| `\[?{name}\b.*", page, re.MULTILINE))

        assert rows and [key for key in keys if not re.search(rf"[`.]{key}`", rows)] == [], name


def test_every_command_is_in_the_reference():
    page = PAGES["cli.md"].read_text(encoding="utf-8")

    assert {name for (name, *_), _ in commands() if not re.search(rf"`{name}[` ]", page)} == set()


@pytest.mark.parametrize("page", PAGES)
def test_command_lines_name_real_commands_and_options(page):
    known = {path: command.params for path, command in commands()}
    for line in command_lines(PAGES[page]):
        words = shlex.split(line)
        params = known.get(tuple(words[:2]), known.get(tuple(words[:1])))
        assert params is not None, line
        options = {"--help", *(name for param in params for name in param.opts + param.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", line)) <= options, line


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in links(PAGES[page]):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = PAGES[page].parent / (file or page)
            assert target.exists() and (not anchor or anchor in anchors(target)), link
