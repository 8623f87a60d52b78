"""The manual is true: its examples run, and its commands, settings and links exist."""

import json
import re
import shlex
import tomllib
from urllib.parse import unquote

import pytest
from aiogram import Dispatcher
from aiogram.types import Message
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from docs import generate
from memroute import Settings
from memroute.api.registry import OPERATIONS
from memroute.events import parse_events
from tests.support.chat import room, said
from tests.support.command_line import commands
from tests.support.facts_chat import NEW_BUDGET, OLD_BUDGET, SALES, TEAM
from tests.support.fake_llm import FakeLlm
from tests.support.fake_slack import APP_TOKEN, BOT_TOKEN, FakeSlack
from tests.support.fake_telegram import ANN, FakeTelegram
from tests.support.live import WEB_SECRET, Visitor, in_background, serving
from tests.support.manual import PAGES, ROOT, anchors, command_lines, example, examples, links, run_example, tokens

NEWS, QUESTION = "Atlas slips to May 9", "how is Atlas going?"
PRINTED_BY_PROGRAMS = {"README.md": "Atlas slips", "README.zh.md": "Atlas 推迟", "integrations.md": NEWS}
# Each of the others has a test of its own below.
OTHER_EXAMPLES = {"tutorial.md": 1, "facts.md": 2, "platforms.md": 1, "integrations.md": 2}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def echo_memory(context, _question):
    return context


def programs(page):
    return [each for each in examples(page) if page in PRINTED_BY_PROGRAMS and each.startswith("import ")]


def undated(text):
    return re.sub(r"(\d{4}-)?\d\d-\d\d", "DATE", text).strip()


def test_no_page_has_examples_that_are_not_run():
    assert {page: left for page in PAGES if (left := len(examples(page)) - len(programs(page)))} == OTHER_EXAMPLES


async def test_the_tutorials_chats_go_as_shown(data):
    chats = [token for token in tokens(PAGES["tutorial.md"]) if token.type == "fence" and token.info.startswith("chat")]
    turns = [(chat.info, *turn.split("\n", 1)) for chat in chats for turn in re.split(r"(?m)^> ", chat.content)[1:]]
    shown_code = code = re.search(r"link ([A-Z0-9-]{9})", "".join(chat.content for chat in chats))[1]
    async with (
        serving(data, webchat={"secret": WEB_SECRET, "guests": True}) as live,
        Visitor(live.url) as first,
        Visitor(live.url) as second,
    ):
        for chat, text, shown in turns:
            answer = await {"chat A": first, "chat B": second}[chat].ask(text.replace(shown_code, code))
            if text == "link":
                code = re.search(r"link (\S+)", answer)[1]

            assert undated(answer) == undated(shown.replace(shown_code, code))


async def test_the_tutorials_program_prints_what_is_shown(capsys):
    await run_example(example("tutorial.md", "memory.context"))

    assert [undated(capsys.readouterr().out)] == [undated(each) for each in examples("tutorial.md", "output")]


@pytest.mark.parametrize("page", PRINTED_BY_PROGRAMS)
async def test_the_programs_run(tmp_path, monkeypatch, capsys, page):
    with FakeLlm(lambda request: request.body["messages"][-1]["content"]) as echo:
        async with serving(tmp_path / "served", llm={"url": echo.url, "model": "echo", "extract_facts": False}) as live:
            await live.memory.ingest([room("web:dm", "web:ann"), room("web:notes", "web:ann")])
            await live.memory.ingest([said("web:notes", "web:ann", NEWS)])
            monkeypatch.setenv("BOT_TOKEN", (await live.memory.create_token("bot", "bot")).token)
            assert programs(page)
            for program in programs(page):
                await run_example(program.replace("http://127.0.0.1:8700", live.url))
                assert PRINTED_BY_PROGRAMS[page] in capsys.readouterr().out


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
    token = (await run_example(example("platforms.md", "visitor_token"), secret=WEB_SECRET))["token"]
    async with serving(data, webchat={"secret": WEB_SECRET}) as live, Visitor(live.url, token) as visitor:
        await visitor.ask(NEWS)

        assert NEWS in await live.texts("web:user-42")


async def test_the_aiogram_fragment_answers_from_memory():
    fragment, dispatcher = example("integrations.md", "AiogramMemory"), Dispatcher()
    async with FakeTelegram() as telegram:
        names = {"dispatcher": dispatcher, "bot": telegram.client(), "Message": Message}
        async with in_background(run_example(fragment, **names, your_model=echo_memory)):
            await telegram.ask(ANN, ANN, NEWS)

            assert NEWS in await telegram.ask(ANN, ANN, QUESTION)
            await dispatcher.stop_polling()


async def test_the_bolt_fragment_answers_from_memory():
    fragment = example("integrations.md", "BoltMemory")
    async with FakeSlack() as slack:
        app = AsyncApp(client=AsyncWebClient(BOT_TOKEN, base_url=f"{slack.url}/api/"))
        socket = AsyncSocketModeHandler(app, APP_TOKEN)
        names = {"app": app, "AsyncSocketModeHandler": lambda _: socket, "your_model": echo_memory}
        async with in_background(run_example(fragment, **names)):
            await slack.ask(slack.channel("C1", "UANN"), "UANN", NEWS, type="app_mention")

            assert NEWS in await slack.ask(slack.channel("C2", "UANN"), "UANN", QUESTION, type="app_mention")
            await socket.close_async()


def test_the_settings_and_events_shown_are_valid():
    files = [tomllib.loads(each) for page in PAGES for each in examples(page, "toml")]
    lines = [line for page in PAGES for each in examples(page, "json") for line in each.splitlines()]
    events = [json.loads(line) for line in lines if line.startswith('{"type"')]

    assert files and all(Settings(**values) for values in files)
    assert len(parse_events(events)) == len(events) > 0


@pytest.mark.parametrize("page", generate.TABLES)
def test_the_generated_tables_are_current(page):
    is_current = PAGES[page].read_text(encoding="utf-8") == generate.regenerated(PAGES[page])

    assert is_current, "run `make docs`, or `python docs/generate.py`"


def test_every_operation_is_in_the_reference():
    page = PAGES["http.md"].read_text(encoding="utf-8")

    assert [name for name in OPERATIONS if f"| `{name}` |" not in page] == []


def test_the_architecture_names_files_that_exist():
    about_code, _ = PAGES["architecture.md"].read_text(encoding="utf-8").split("## The data folder")
    named = re.findall(r"`([\w/]+(?:\.py|/))`", about_code)
    files = [*ROOT.iterdir(), *(ROOT / "memroute").rglob("*"), *(ROOT / "tests").rglob("*")]
    paths = [f"{path}{'/' * path.is_dir()}" for path in files]

    assert {name for name in named if not any(f"/{name}" in path for path in paths)} == set()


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
            target = PAGES[page].parent / file if file else PAGES[page]
            assert target.exists() and (not anchor or unquote(anchor) in anchors(target)), link
