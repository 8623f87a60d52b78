"""Member lists are confirmed for every way of reading, in the adapter's process and in any other."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from memroute import Memory
from memroute.bot import PlatformError, Responder
from memroute.errors import NotFoundError
from tests.support.chat import at, room, said
from tests.support.command_line import run
from tests.support.fake_llm import FakeLlm
from tests.support.fake_telegram import ANN, BOB, EVE, FakeTelegram, refusal
from tests.support.live import serving

SECRET, QUESTION = "The Atlas budget is 7291 dollars", "what is the Atlas budget?"
AS_BOB = {"channel": "telegram:2", "speaker": "telegram:2"}
OPERATOR = "the-operators-token"


@pytest.fixture
async def telegram():
    async with FakeTelegram() as fake:
        yield fake


async def tell_the_secret(telegram):
    """In a group of Ann and Bob, who also has a DM with the bot."""
    message = telegram.say(await telegram.gather(-100, ANN, BOB), ANN, SECRET)
    await telegram.ask(BOB, BOB, "hello")
    await telegram.confirmed()
    return {"channel": "telegram:-100", "id": str(message["message_id"])}


def ways_to_read(memory, source):
    return {
        "context": lambda: memory.context(text=QUESTION, **AS_BOB),
        "search": lambda: memory.search(QUESTION, **AS_BOB),
        "recall": lambda: memory.recall("Atlas", **AS_BOB),
        "recall for a channel": lambda: memory.recall("Atlas", channel=AS_BOB["channel"]),
        "card": lambda: memory.card("Atlas", **AS_BOB),
        "originals": lambda: memory.originals([source], **AS_BOB),
        "listing": lambda: memory.list_messages(**AS_BOB),
        "conversations": lambda: memory.conversations(**AS_BOB),
        "catch-up": lambda: memory.catch_up(**AS_BOB),
        "catch-up as a context": lambda: memory.context(text="what did I miss?", **AS_BOB),
        "a count alone": lambda: memory.catch_up(budget=0, **AS_BOB),
        "entities": lambda: memory.known_entities(**AS_BOB),
    }


async def finds_it(read):
    try:
        found = repr(await read())
    except NotFoundError:
        return False
    return "7291" in found or "left_out=1" in found or "KnownEntity(name='Atlas'" in found


async def test_no_read_relies_on_a_list_that_telegram_does_not_confirm(data, telegram):
    async with serving(data, telegram=telegram.settings) as live, Memory(data, roles=[]) as elsewhere:
        source = await tell_the_secret(telegram)
        for memory in (live.memory, elsewhere):
            for name, read in ways_to_read(memory, source).items():
                assert await finds_it(read), name
                telegram.faults["getChatMember"] = [refusal(502, "Bad Gateway")]
                assert not await finds_it(read), name

        telegram.faults["getChatMember"] = [refusal(502, "Bad Gateway")]
        context = await elsewhere.context(text=QUESTION, **AS_BOB)
        assert [each.rule for each in (await elsewhere.explain(context.decision)).withheld] == ["unconfirmed-readers"]

        telegram.members[-100].remove(BOB)
        assert not await finds_it(ways_to_read(elsewhere, source)["context"])
        assert (await elsewhere.channel("telegram:-100")).member_list == ["telegram:1"]


async def test_the_http_api_the_proxy_and_mcp_confirm_on_a_node_without_the_adapters(data, telegram):
    headers = {"Authorization": f"Bearer {OPERATOR}", "Accept": "application/json, text/event-stream"}
    headers |= {"X-Memroute-Channel": AS_BOB["channel"], "X-Memroute-Speaker": AS_BOB["speaker"]}
    tool = {"name": "context", "arguments": {"text": QUESTION}}
    bodies = {
        "/v1/context": {"text": QUESTION, **AS_BOB},
        "/v1/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool},
        "/v1/chat/completions": {"model": "m", "messages": [{"role": "user", "content": QUESTION}]},
    }
    with FakeLlm("ok") as llm:
        async with (
            serving(data, telegram=telegram.settings),
            serving(
                data, roles=["api"], token=OPERATOR, llm={"url": llm.url, "model": "m", "extract_facts": False}
            ) as node,
        ):
            await tell_the_secret(telegram)

            async def is_shown(path):
                llm.requests.clear()
                response = await node.call(path, "POST", json=bodies[path], headers=headers)
                return "7291" in response.raise_for_status().text + repr(llm.requests)

            for path in bodies:
                telegram.faults["getChatMember"] = [refusal(502, "Bad Gateway")]
                assert not await is_shown(path), path
                assert await is_shown(path), path


async def test_a_node_of_a_cluster_has_another_nodes_adapter_confirm(cluster, tmp_path, telegram):
    async with serving(tmp_path / "a", telegram=telegram.settings), Memory(tmp_path / "b", roles=["api"]) as node:
        read = ways_to_read(node, await tell_the_secret(telegram))["recall"]
        assert await finds_it(read)

        telegram.members[-100].remove(BOB)
        assert not await finds_it(read)


async def test_once_the_adapter_has_stopped_only_grants_and_later_declarations_flow(data, telegram):
    async with serving(data, telegram=telegram.settings):
        await tell_the_secret(telegram)
    command = ("context", QUESTION, "--channel", "telegram:2", "--speaker", "telegram:2", "--data", data)
    outcome = await asyncio.to_thread(run, *command)
    assert outcome.code == 0 and "7291" not in outcome.out

    async with Memory(data) as memory:
        read = ways_to_read(memory, None)["context"]
        share = {"source": "telegram:-100", "target": "telegram:2"}
        await memory.ingest([{"type": "share", **share}])
        assert await finds_it(read)
        await memory.ingest([{"type": "unshare", **share}])
        assert not await finds_it(read)
        later = datetime.now(UTC) + timedelta(minutes=1)
        await memory.ingest([room("telegram:-100", "telegram:1", "telegram:2", at=later)])
        assert await finds_it(read)


async def test_reads_that_come_together_share_their_calls_to_telegram(data, telegram):
    async with serving(data, telegram=telegram.settings) as live:
        read = ways_to_read(live.memory, await tell_the_secret(telegram))["recall"]
        telegram.calls.clear()

        assert all(await asyncio.gather(*(finds_it(read) for _ in range(20))))
        assert telegram.calls.count("getChatMember") < 20


async def test_someone_who_left_unreported_cannot_change_the_groups_facts(data, telegram):
    async with serving(data, telegram=telegram.settings) as live:
        await tell_the_secret(telegram)
        [fact] = await live.memory.recall("Atlas", **AS_BOB)
        telegram.members[-100].remove(BOB)

        with pytest.raises(NotFoundError, match="no fact"):
            await live.memory.forget(fact.id, "tidying up", **AS_BOB)
        assert [step.action for step in (await live.memory.history(fact.id)).steps] == ["stated"]


async def test_a_notice_is_not_handed_out_for_a_group_that_a_stranger_joined_unreported(data, telegram):
    async with serving(data, telegram=telegram.settings, bot={"replies": False}) as live:
        source = await telegram.gather(-100, ANN, BOB)
        for group in (-200, -300):
            await telegram.gather(group, ANN)
            await live.memory.ingest([{"type": "subscribe", "channel": f"telegram:{group}", "at": at()}])
        telegram.members[-300].add(EVE)
        telegram.say(source, ANN, SECRET)
        telegram.say(source, ANN, "The Atlas budget is now 9000 dollars")
        await telegram.confirmed()

        assert [notice.channel for notice in await live.memory.notices()] == ["telegram:-200"]


class Reporting:
    """A platform that tells of every change."""

    name = "chat"

    def __init__(self):
        self.asked, self.is_down = [], False

    async def confirm(self, channel, members, *, whole):
        self.asked.append(channel)
        if self.is_down:
            raise PlatformError("down")
        return True


async def test_other_processes_ask_only_about_cited_channels_and_not_again_while_changes_are_reported(data):
    platform = Reporting()
    async with Memory(data) as memory, Memory(data, roles=[]) as elsewhere, Responder(memory) as responder:
        rooms = [room(channel, "chat:ann") for channel in ("chat:here", "chat:plans", "chat:unrelated")]
        await memory.ingest([*rooms, said("chat:plans", "chat:ann", SECRET), said("chat:unrelated", "chat:ann", "hi")])

        async def read():
            return await elsewhere.context(channel="chat:here", speaker="chat:ann", text=QUESTION)

        assert await finds_it(read)
        responder.attach(platform)
        await responder.resume(platform)

        assert await finds_it(read) and await finds_it(read)
        assert sorted(platform.asked) == ["chat:here", "chat:plans"]


async def test_a_public_channel_is_confirmed_before_it_flows_to_a_chat_that_its_team_trusts(memory):
    platform = Reporting()
    public = {"type": "channel", "channel": "chat:general", "readers": "team", "team": "chat:T"}
    trust = {"type": "trust", "channel": "web:ann", "team": "chat:T"}
    await memory.ingest([public, trust, said("chat:general", "chat:bob", SECRET)])
    async with Responder(memory) as responder:
        responder.attach(platform)
        for platform.is_down in (False, True):
            context = await responder.context("web:ann", "web:ann", QUESTION)
            assert ("7291" in context.text) != platform.is_down
