import json

import httpx
import pytest
from typer.testing import CliRunner

from memroute import Memory
from memroute.cli import app
from memroute.server.app import create_app
from tests.support.facts_chat import ANN, ANN_DM, AS_BOB, GENERAL, NEW_BUDGET, OLD_BUDGET, SALES, TEAM, on


@pytest.fixture
async def api(data, monkeypatch):
    monkeypatch.setenv("MEMROUTE_TOKEN", "first-secret")
    async with Memory(data) as memory:
        await memory.ingest([*TEAM, OLD_BUDGET, NEW_BUDGET])
        transport, headers = httpx.ASGITransport(create_app(memory)), {"Authorization": "Bearer first-secret"}
        async with httpx.AsyncClient(transport=transport, base_url="http://test/v1", headers=headers) as client:
            yield client


async def post(api, path, **body):
    response = await api.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


async def test_the_verbs_over_http(api):
    [then] = (await post(api, "/facts/recall", subject="Acme", as_of=on("04-01")))["facts"]
    await post(api, "/events", events=[{"type": "subscribe", "channel": GENERAL}])
    given = await post(api, "/facts/remember", subject="Acme", attribute="budget", value=280000, channel=SALES)
    [notice] = (await post(api, "/notices"))["notices"]
    chain = await post(api, "/facts/improve", fact=given["id"], action="retract")

    assert (then["value"], notice["text"]) == ("500k", "Acme budget: 280000 (was 300k)")
    assert [fact["status"] for fact in chain["facts"]] == ["superseded", "current", "retracted"]
    assert (await post(api, "/facts/card", name="Acme"))["facts"][0]["value"] == "300k"
    assert (await post(api, "/facts/forget", fact=chain["facts"][1]["id"], reason="over"))["status"] == "forgotten"
    assert (await api.post("/facts/history", json={"fact": "0" * 16})).status_code == 404


async def test_a_bot_sees_facts_only_as_a_speaker_in_a_channel(api):
    await post(api, "/facts/remember", subject="", attribute="salary", value="91k", channel=ANN_DM, speaker=ANN)
    api.headers["Authorization"] = "Bearer " + (await post(api, "/tokens", name="the-bot", role="bot"))["token"]

    assert (await api.post("/facts/recall", json={})).status_code == 403
    assert [fact["value"] for fact in (await post(api, "/facts/recall", archived=True, **AS_BOB))["facts"]] == ["300k"]


def test_the_verbs_on_the_command_line(data, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--data", str(data)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    (history := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, [*TEAM, OLD_BUDGET, NEW_BUDGET])))
    run("import", str(history))
    [fact] = json.loads(run("recall", "Acme budget?", "--json"))

    assert "500k" in run("recall", "--subject", "Acme", "--as-of", "2026-04-15")
    assert "disputed" in run("improve", fact["id"], "contradict", "--value", "310k")
    assert "310k" in run("conflicts")
    assert "pinned" in run("pin", fact["id"])
    assert "forgotten" in run("forget", fact["id"], "--reason", "out of date")
    assert "out of date" in run("history", fact["id"])
    assert "current" in run("remember", "Checkout", "depends on", "Acme", "--channel", SALES)
    assert "Checkout depends on Acme" in run("graph", "Acme")
    assert SALES in run("card", "Acme")
    assert "Checkout" in run("facts", "subjects")
    assert GENERAL in run("facts", "subscribe", GENERAL)
    assert GENERAL not in run("facts", "subscribe", GENERAL, "--undo") + run("facts", "subscriptions")
    assert "Read 4 messages" in run("facts", "rebuild")
    assert json.loads(run("facts", "jobs", "--json")) == []


def test_the_demo_shows_a_superseded_fact():
    assert "[superseded " in CliRunner().invoke(app, ["demo"]).stdout
