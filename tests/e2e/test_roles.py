"""Several nodes of one memory: what each serves, who runs the adapters, and how one stops."""

import asyncio
import json
import re
import signal
import sys
import threading
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest
import websockets

from memroute.adapters.webchat import TRY_AGAIN, visitor_token
from memroute.server.address import find_server
from tests.support.command_line import run
from tests.support.fake_llm import FakeLlm
from tests.support.fake_slack import FakeSlack
from tests.support.fake_telegram import ANN, FakeTelegram
from tests.support.live import WEB_SECRET, Visitor, serving, until

TOKEN = "the-first-operators-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
WEBCHAT = {"secret": WEB_SECRET, "guests": True}
SECRET = "The Atlas vault code is 7291"


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


@pytest.fixture(params=["one folder", "cluster"])
def folders(request, tmp_path):
    """Of two nodes."""
    if request.param == "one folder":
        return tmp_path / "data", tmp_path / "data"
    request.getfixturevalue("cluster")
    return tmp_path / "first", tmp_path / "second"


@asynccontextmanager
async def pair(folders, handler=None, **settings):
    """The node on duty, the one that stands by, and a way to stop the first."""
    async with AsyncExitStack() as stack:
        first = await stack.enter_async_context(serving(folders[0], handler, **settings))
        async with serving(folders[1], handler, **settings) as second:
            yield first, second, stack.aclose


@asynccontextmanager
async def started(data, *options):
    """The real command: its process, its URL and its first line."""
    command = [sys.executable, "-m", "memroute", "serve", "--data", data, "--port", "0", "--json", *options]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        greeting = json.loads(await process.stderr.readline())["message"]
        yield process, re.search(r"http://\S+", greeting)[0], greeting
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.mark.parametrize(
    ("role", "api", "console", "chat"),
    [("api", 200, 200, 404), ("adapters", 421, 404, 200), ("worker", 421, 404, 404), ("compactor", 421, 404, 404)],
)
async def test_a_node_serves_its_roles_routes_and_always_its_monitoring(data, role, api, console, chat):
    expected = {"/v1/status": api, "/console/sign-in": console, "/chat/": chat, "/": 307 if role == "api" else 404}
    expected |= dict.fromkeys(("/healthz", "/readyz", "/metrics"), 200)
    expected["/readyz/adapters"] = 200 if role == "adapters" else 503
    async with serving(data, roles=[role], token=TOKEN, webchat=WEBCHAT) as live:
        assert {path: (await live.call(path, headers=BEARER)).status_code for path in expected} == expected


async def test_one_node_polls_and_the_other_takes_over_when_it_stops(folders, telegram):
    async with pair(folders, telegram=telegram.settings) as (first, second, stop_first):
        assert await telegram.ask(ANN, ANN, SECRET) == "Noted."
        assert telegram.calls.count("getMe") == 1
        assert (first.health("telegram").state, second.health("telegram").state) == ("running", "standby")
        assert (await second.call("/readyz")).status_code == 200
        assert (await second.call("/readyz/adapters")).json()["status"] == "standby"

        await stop_first()

        assert "7291" in await telegram.ask(ANN, ANN, "what is the Atlas vault code?")
        assert (await second.call("/readyz/adapters")).status_code == 200
    assert len(telegram.sent) == 2


async def test_a_node_that_loses_its_lock_stops_and_the_answer_is_given_once(
    cluster, postgres_server, tmp_path, telegram
):
    asked, abandoned = [], asyncio.Event()

    async def answer(question):
        asked.append(question.text)
        if len(asked) == 1:
            try:
                await asyncio.Event().wait()
            finally:
                abandoned.set()
        return "Noted."

    async with pair((tmp_path / "first", tmp_path / "second"), answer, telegram=telegram.settings) as (*nodes, _):
        telegram.say(ANN, ANN, SECRET)
        await until(lambda: asked)
        postgres_server.run("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")

        await until(lambda: abandoned.is_set() and telegram.sent)
        await until(lambda: sorted(node.health("telegram").state for node in nodes) == ["running", "standby"])
    assert (asked, len(telegram.sent)) == ([SECRET, SECRET], 1)


async def test_a_webhook_delivered_to_both_nodes_is_answered_once(folders, telegram):
    settings = telegram.settings | {"webhook_url": "https://bot.example"}
    update = {"update_id": 1, "message": telegram.message(ANN, ANN, SECRET)}

    async def deliver(node):
        headers = {"X-Telegram-Bot-Api-Secret-Token": telegram.webhook["secret_token"]}
        return (await node.call("/hooks/telegram", "POST", json=update, headers=headers)).status_code

    async with pair(folders, telegram=settings) as (first, second, stop_first):
        assert [await deliver(second), await deliver(first)] == [503, 200]
        await stop_first()
        await until(lambda: second.health("telegram").state == "running")
        assert await deliver(second) == 200
        await second.idle()
    assert len(telegram.sent) == 1


async def test_slack_has_one_socket_and_the_next_node_fetches_what_it_missed(data):
    async with FakeSlack() as slack, pair((data, data), slack=slack.settings) as (_, second, stop_first):
        await slack.say(slack.channel("C1", "UANN"), "UANN", "before")
        assert slack.calls.count("apps.connections.open") == 1

        slack.post("C1", "UANN", "missed")
        await stop_first()

        async def is_level():
            return await second.texts("slack:C1") == ["before", "missed"]

        await until(is_level)


async def test_a_visitor_is_sent_to_the_node_on_duty_and_finds_the_chat_there(data):
    token = visitor_token(WEB_SECRET, "ann")
    async with pair((data, data), webchat=WEBCHAT) as (first, second, _):
        with pytest.raises(websockets.ConnectionClosed) as turned_away:
            async with Visitor(second.url, token):
                pass
        async with Visitor(first.url, token) as visitor:
            await visitor.ask(SECRET)
            await first.adapters.stop()
            with pytest.raises(websockets.ConnectionClosed) as sent_on:
                await visitor.next("message")
        await until(lambda: second.health("web").state == "running")

        async with Visitor(second.url, token) as visitor:
            assert [message["text"] for message in visitor.ready["messages"]] == [SECRET, "Noted."]
    assert turned_away.value.rcvd.code == sent_on.value.rcvd.code == TRY_AGAIN


async def test_nodes_with_different_accounts_run_side_by_side(data, telegram):
    async with serving(data, telegram=telegram.settings) as first, serving(data, webchat=WEBCHAT) as second:
        assert first.health("telegram").state == second.health("web").state == "running"


async def test_a_console_session_holds_on_every_node(cluster, tmp_path):
    async with (
        pair((tmp_path / "first", tmp_path / "second"), token=TOKEN) as (first, second, _),
        httpx.AsyncClient(trust_env=False) as browser,
    ):
        page = (await browser.get(f"{first.url}/console/sign-in")).text
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page)) | {"token": TOKEN}
        assert (await browser.post(f"{second.url}/console/sign-in", data=form)).status_code == 303

        assert (await browser.get(f"{first.url}/console/")).status_code == 200


def test_an_api_node_of_a_cluster_needs_the_shared_token(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_STORE__URL", "postgresql://memroute@127.0.0.1:1/memroute")

    outcome = run("serve", "--data", data, "--port", 0)

    assert outcome.code == 1 and "MEMROUTE_TOKEN" in outcome.err


def test_an_unknown_role_is_named(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_ROLES", "API, wroker")

    outcome = run("serve", "--data", data, "--port", 0)

    assert outcome.code == 1 and "wroker is not one of api, adapters, worker, compactor" in outcome.err


async def test_a_stopping_node_is_not_ready_and_still_gives_the_answer_under_way(data, monkeypatch):
    may_answer = threading.Event()
    with FakeLlm(lambda _: may_answer.wait() and "Here it is.") as llm:
        monkeypatch.setenv("MEMROUTE_LLM", json.dumps({"url": llm.url, "model": "m", "extract_facts": False}))
        monkeypatch.setenv("MEMROUTE_WEBCHAT", json.dumps(WEBCHAT))
        async with (
            started(data, "--role", "adapters", "--role", "worker") as (process, url, greeting),
            httpx.AsyncClient(base_url=url, trust_env=False) as client,
            Visitor(url) as visitor,
        ):

            async def is_draining():
                answer = await client.get("/readyz")
                return (answer.status_code, answer.json()["status"]) == (503, "draining")

            assert greeting.endswith("as adapters, worker")
            assert find_server(data) is None  # so a command opens the folder itself
            await visitor.say(SECRET)
            await until(lambda: llm.requests)

            process.send_signal(signal.SIGTERM)
            await until(is_draining)
            assert (await client.get("/healthz")).status_code == 200
            may_answer.set()

            assert (await visitor.next("message"))["text"] == "Here it is."
            _, log = await process.communicate()
    lines = [json.loads(line) for line in log.splitlines()]
    assert (process.returncode, lines[-1]["message"]) == (0, "stopped")
    assert {line["level"] for line in lines} == {"INFO"}
    assert b"7291" not in log and WEB_SECRET.encode() not in log
