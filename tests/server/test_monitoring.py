"""Readiness, metrics and the log."""

import json
import re
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from memroute.server import monitoring
from memroute.store import stream
from tests.support.chat import room, said
from tests.support.fake_telegram import FakeTelegram
from tests.support.live import WEB_SECRET, serving, until
from tests.support.manual import ROOT

TOKEN, METRICS_TOKEN = "the-first-operators-token", "only-for-prometheus"
HISTORY = [room("web:quillon", "web:ann"), said("web:quillon", "web:ann", "Quillon ships on May 9", id="1")]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def scrape(live):
    """Each sample's value, by its name and its labels' values in the order of their names."""
    text = (await live.call("/metrics", headers=bearer(TOKEN))).raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(s.name.removeprefix("memroute_"), *(s.labels[k] for k in sorted(s.labels))): s.value for s in samples}


async def readiness_becomes(live, code, **expected):
    async def matches():
        answer = await live.call("/readyz")
        return answer.status_code == code and answer.json() == {"store": "ok", "stream": "ok", "cold": "ok", **expected}

    await until(matches)


async def test_metrics_need_a_token_and_their_own_opens_nothing_else(data):
    async with serving(data, token=TOKEN, metrics_token=METRICS_TOKEN) as live:
        bot = (await live.memory.create_token("bot", "bot")).token
        offers = [{}, bearer("wrong"), bearer(bot), bearer(METRICS_TOKEN), bearer(TOKEN)]

        assert [(await live.call("/metrics", headers=each)).status_code for each in offers] == [401] * 3 + [200] * 2
        assert (await live.call("/v1/status", headers=bearer(METRICS_TOKEN))).status_code == 401


async def test_requests_are_counted_by_template_and_no_label_holds_an_id(data):
    async with serving(data, token=TOKEN) as live:
        for _ in range(2):
            await live.call("/v1/events", "POST", json={"events": HISTORY[1:]}, headers=bearer(TOKEN))
        for path in ("/v1/decisions/quillon", "/v1/quillon", "/quillon", "/console/quillon", "/console/static/quillon"):
            await live.call(path, headers=bearer(TOKEN))
        await live.call("/console/sign-in?next=quillon")
        await live.call("/healthz", "PURGE")
        await live.memory.ingest([{"type": "move", "channel": "web:quillon", "id": "no such message"}])
        with live.memory.services.database.write() as connection:
            stream.append(connection, [stream.StreamEntry(0, 1, "unreadable", None, 0, b"{")])
        await live.memory.retry()

        found = await scrape(live)

    assert {key[1:]: count for key, count in found.items() if key[0] == "http_requests_total"} == {
        ("POST", "/v1/events", "200"): 2,
        ("GET", "/v1/decisions/{decision}", "404"): 1,
        ("GET", "other", "404"): 2,
        ("GET", "/console", "404"): 1,
        ("GET", "/console/static", "404"): 1,
        ("GET", "/console/sign-in", "200"): 1,
        ("other", "/healthz", "405"): 1,
    }
    assert found["http_request_duration_seconds_count", "POST", "/v1/events"] == 2
    assert [found["events_total", outcome] for outcome in ("accepted", "duplicate", "ignored")] == [1, 1, 1]
    assert (found["pending_events",], found["set_aside_events",]) == (0, 1)
    assert "quillon" not in str(found).lower()


async def test_a_failing_adapter_shows_and_the_manual_and_alerts_name_real_metrics(data):
    async with FakeTelegram() as telegram:
        settings = {"telegram": telegram.settings | {"token": "42:wrong"}, "webchat": {"secret": WEB_SECRET}}
        async with serving(data, token=TOKEN, **settings) as live:
            found = await scrape(live)
            text = (await live.call("/metrics", headers=bearer(TOKEN))).text

    states = {key[1:] for key, value in found.items() if key[0] == "adapter_state" and value}
    assert states == {("telegram", "failing"), ("web", "running")}
    assert found["task_failing", "telegram"] == 1
    served = set(re.findall(r"# TYPE (memroute_\w+)", text))
    manual, alerts = ((ROOT / name).read_text() for name in ("docs/deploy.md", "deploy/alerts.yaml"))
    assert set(re.findall(r"memroute_\w+", manual)) == {name for name in served if not name.endswith("_created")}
    assert set(re.findall(r"memroute_\w+", alerts)) <= served


async def test_readiness_follows_each_engine(cluster, stream_url, postgres_server, redis_server, s3_server, data):
    async with serving(data, token=TOKEN, stream={"url": stream_url}) as live:
        await readiness_becomes(live, 200, status="ready")

        redis_server.stop()
        await readiness_becomes(live, 503, status="failing", stream="failing")
        assert ("pending_events",) not in await scrape(live)
        redis_server.start()

        postgres_server.stop()
        await readiness_becomes(live, 503, status="failing", store="failing")
        assert (await scrape(live))["dependency_up", "store"] == 0
        assert (await live.call("/v1/status", headers=bearer("a named token"))).status_code == 503
        console = await live.call("/console/", headers={"Cookie": "memroute_console=any"})
        assert (console.status_code, "127.0.0.1" in console.text) == (503, False)
        assert (await live.call("/healthz")).status_code == 200
        postgres_server.start()

        await readiness_becomes(live, 200, status="ready")


async def test_a_cold_store_that_hangs_only_degrades_a_node(cold_url, s3_server, data, monkeypatch):
    monkeypatch.setattr(monitoring, "_PATIENCE_SECONDS", 0.3)
    async with serving(data, cold={"url": cold_url}) as live:
        s3_server.process.send_signal(signal.SIGSTOP)
        try:
            await readiness_becomes(live, 200, status="degraded", cold="failing")
        finally:
            s3_server.process.send_signal(signal.SIGCONT)
        await readiness_becomes(live, 200, status="ready")


_TROUBLE = """
import logging, sys, threading, warnings
from memroute.cli.logs import log_to_stderr

def fail():
    try:
        {}[text]
    except KeyError as error:
        raise ValueError(text) from error

text = "Quillon"
log_to_stderr(as_json=sys.argv[1] == "json")
logging.getLogger("aiogram").warning("try %d at %s failed\\n" + text, 3, text)
logging.getLogger("memroute.bot").error("message %s is unanswered", "1\\nERROR forged")
warnings.warn("careful\\n" + text)
thread = threading.Thread(target=fail)
thread.start()
thread.join()
fail()
"""


@pytest.mark.parametrize("form", ["json", "plain"])
def test_crashes_and_libraries_notes_reach_the_log_without_their_text(form):
    log = subprocess.run([sys.executable, "-c", _TROUBLE, form], capture_output=True, text=True).stderr

    assert "Quillon" not in log and "\nERROR" not in log
    assert all(part in log for part in ("try 3 at ... failed", "careful", "ValueError", "KeyError", "in fail"))
    if form == "json":
        levels = [json.loads(line)["level"] for line in log.splitlines()]
        assert levels == ["WARNING", "ERROR", "WARNING", "CRITICAL", "CRITICAL"]
