import json
import time

import httpx
import pytest
from chat import ask, room, said
from fake_slack import BOT_TOKEN, ME, FakeSlack, error, rate_limited
from live import fail_writing, serving, until
from slack_sdk.signature import SignatureVerifier

from memroute.operations.conversing.replying import read_mark

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"


@pytest.fixture
async def slack():
    async with FakeSlack() as fake:
        yield fake


@pytest.fixture
async def live(data, slack):
    async with serving(data, slack=slack.settings) as live:
        await until(lambda: "users.conversations" in slack.calls)
        yield live


async def has(live, channel, text):
    return text in await live.texts(channel)


async def fetched(live, channel):
    await until(lambda: read_mark(live.memory.parts, f"fetched slack:{channel}"))


async def test_a_mention_that_comes_twice_and_is_then_unfurled_gets_one_record_and_one_reply(live, slack):
    event = await slack.say(slack.channel("C1", "UANN"), "UANN", f"<@{ME}> hello")
    await slack.deliver({**event, "type": "app_mention"})
    for _ in range(10):
        change = {"subtype": "message_changed", "message": event, "previous_message": event, "ts": slack.ts()}
        await slack.deliver({"type": "message", "channel": "C1", **change})
    await live.idle()
    await slack.deliver({**slack.history["C1"][-1], "channel": "C1"})  # the echo of the bot's own

    assert [sent["thread_ts"] for sent in slack.sent] == [event["ts"]]
    assert await live.texts("slack:C1") == ["@memo hello", "Noted."]
    assert len(await live.memory.versions("slack:C1", event["ts"])) <= 1


async def test_a_retry_after_a_restart_under_a_new_event_id_changes_nothing(data, slack):
    event = slack.post(slack.dm("UANN"), "UANN", SECRET)
    for _ in range(2):
        async with serving(data, slack=slack.settings) as live:
            await slack.deliver(event)
            await live.idle()
            assert await live.texts("slack:DUANN") == [SECRET, "Noted."]
    assert len(slack.sent) == 1


async def test_an_event_is_not_acknowledged_unless_it_is_written(live, slack, monkeypatch):
    fail_writing(monkeypatch, SECRET)
    event = slack.post(slack.channel("C1", "UANN"), "UANN", SECRET)
    first = await slack.offer(event)
    await until(lambda: live.health("slack").state == "failing")
    await slack.deliver(event)
    await slack.deliver({"type": "reaction_added"})

    assert first not in slack.acknowledged
    assert await live.texts("slack:C1") == [SECRET] and live.health("slack").state == "running"


async def test_edits_and_deletes_hold_even_when_they_overtake_their_message(live, slack):
    channel = slack.channel("C1", "UANN")
    kept, gone = slack.post(channel, "UANN", "lunch at noon"), slack.post(channel, "UANN", "oops")
    outer = {"type": "message", "channel": channel, "ts": slack.ts()}
    await slack.deliver({**outer, "subtype": "message_changed", "message": {**kept, "text": "lunch at one"}})
    await slack.deliver({**outer, "subtype": "message_deleted", "deleted_ts": gone["ts"]})
    await slack.deliver(kept)
    await slack.deliver(gone)

    assert await live.texts("slack:C1") == ["lunch at one"]


async def test_history_is_fetched_through_pages_threads_and_rate_limits_and_meets_an_import(data, slack, memory):
    channel = slack.channel("C1", "UANN", "UBOB", "UCAT")
    old = [slack.post(channel, "UANN", f"note {n}", ts=slack.ts(7200 - n)) for n in range(5)]
    for n in range(3):
        slack.post(channel, "UBOB", f"<@{ME}> reply {n}", ts=slack.ts(7000 - n), thread_ts=old[0]["ts"])
    await memory.ingest([said("slack:C1", "slack:UANN", "note 0", id=old[0]["ts"])])
    for method in ("users.list", "conversations.history", "conversations.replies"):
        slack.faults[method] = [rate_limited()]

    async with serving(data, slack=slack.settings) as live:
        await fetched(live, channel)
        assert await live.texts("slack:C1") == [
            *(f"note {n}" for n in range(5)),
            *(f"@memo reply {n}" for n in range(3)),
        ]
        assert (await live.memory.teams())["slack:T1"] == ["slack:UANN", "slack:UBOB", "slack:UCAT"]
    assert not slack.sent


@pytest.mark.parametrize("ending", ["closed", "cut"])
async def test_what_a_dropped_connection_hid_is_fetched_and_answered(data, slack, ending):
    channel = slack.channel("G1", "UANN", "UBOB", is_private=True)
    root = slack.post(channel, "UANN", "an old thread", ts=slack.ts(86400))
    async with serving(data, slack=slack.settings) as live:
        await fetched(live, channel)
        slack.post(channel, "UANN", SECRET, thread_ts=root["ts"])
        slack.post(channel, "UANN", f"<@{ME}> {QUESTION}")
        slack.members[channel].remove("UBOB")
        await slack.socket.close() if ending == "closed" else slack.transport.abort()

        await until(lambda: slack.sent)
        assert SECRET in slack.sent[0]["text"] and slack.connections == 2
        assert "7291" not in await slack.ask(slack.dm("UBOB"), "UBOB", QUESTION)


async def test_each_kind_of_channel_is_declared_as_it_is_read(live, slack):
    slack.user("UGUEST", "Gus", is_restricted=True)
    slack.user("UFAR", "Far", team_id="T2")
    await slack.deliver({"type": "team_join", "user": {"id": "UGUEST"}})
    await slack.say(slack.channel("CPUBLIC", "UANN"), "UANN", SECRET)
    await slack.say(slack.channel("CPRIVATE", "UANN", is_private=True), "UANN", "The Borealis password is tulip")
    with_guest = slack.channel("CGUEST", "UANN", "UGUEST")
    connect = slack.channel("CCONNECT", "UANN", "UFAR", is_private=True, is_ext_shared=True)

    assert "7291" in await slack.ask(slack.dm("UBOB"), "UBOB", QUESTION)
    assert "7291" in await slack.ask(slack.channel("COTHER", "UBOB"), "UBOB", QUESTION)
    assert "tulip" not in await slack.ask("DUBOB", "UBOB", "what is the Borealis password?")
    assert "7291" not in await slack.ask(slack.dm("UGUEST"), "UGUEST", QUESTION)
    assert "7291" not in await slack.ask(with_guest, "UANN", QUESTION)
    assert "7291" not in await slack.ask(connect, "UFAR", QUESTION)
    assert (await live.memory.channel("slack:CCONNECT")).readers == "open"


@pytest.mark.parametrize("change", ["made private", "made a guest", "left"])
async def test_a_change_of_readers_closes_a_channel(live, slack, change):
    channel = slack.channel("C1", "UANN", *["UBOB"] * (change == "left"), is_private=change == "left")
    await slack.say(channel, "UANN", SECRET)
    await slack.ask(slack.dm("UBOB"), "UBOB", "hello")
    assert "7291" in (await ask(live.memory, "slack:DUBOB", "slack:UBOB", QUESTION)).text

    if change == "made private":
        slack.channels[channel]["is_private"] = True
        await slack.say(channel, "UANN", "made it private", subtype="channel_convert_to_private")
    elif change == "made a guest":
        slack.users["UBOB"]["is_restricted"] = True
        await slack.deliver({"type": "user_change", "user": slack.users["UBOB"]})
    else:
        slack.members[channel].remove("UBOB")
        await slack.deliver({"type": "member_left_channel", "channel": channel, "user": "UBOB"})

    assert "7291" not in (await ask(live.memory, "slack:DUBOB", "slack:UBOB", QUESTION)).text


async def test_an_imported_private_channel_opens_only_once_slack_confirms_its_members(live, slack):
    await live.memory.ingest([room("slack:G9", "slack:UANN"), said("slack:G9", "slack:UANN", SECRET)])
    assert "7291" not in await slack.ask(slack.dm("UANN"), "UANN", QUESTION)

    slack.channel("G9", "UANN", is_private=True)
    assert "7291" in await slack.ask("DUANN", "UANN", QUESTION)


async def test_a_channel_whose_id_changes_keeps_its_history_and_its_deletes(live, slack):
    await slack.say(slack.channel("G1", "UANN", is_private=True), "UANN", SECRET)
    regretted = await slack.say("G1", "UANN", "oops")
    slack.channel("C2", "UANN", is_private=True, is_ext_shared=True)
    await slack.deliver({"type": "channel_id_changed", "old_channel_id": "G1", "new_channel_id": "C2"})
    deletion = {"subtype": "message_deleted", "deleted_ts": regretted["ts"], "ts": slack.ts()}
    await slack.deliver({"type": "message", "channel": "C2", **deletion})

    assert "7291" in await slack.ask("C2", "UANN", QUESTION)
    assert await live.texts("slack:G1") == [SECRET]


async def test_an_answer_is_escaped_and_split_and_waits_out_a_rate_limit(data, slack):
    async def loud(_):
        return "<!channel> a & b\n" * 200

    slack.faults["chat.postMessage"] = [rate_limited()]
    async with serving(data, loud, slack=slack.settings) as live:
        await slack.ask(slack.dm("UANN"), "UANN", "go")
        await live.idle()

    parts = [sent["text"] for sent in slack.sent]
    assert len(parts) == 2 and max(map(len, parts)) <= 4000
    assert "\n".join(parts).splitlines() == ["&lt;!channel&gt; a &amp; b"] * 200


async def test_public_channels_are_joined_on_request_and_fetched_on_invitation(data, slack):
    slack.post(slack.channel("C1", "UANN", is_member=False), "UANN", SECRET)
    slack.channel("CSHARED", "UANN", is_member=False, is_ext_shared=True)
    async with serving(data, slack={**slack.settings, "join_public_channels": True}) as live:
        await until(lambda: has(live, "slack:C1", SECRET))
        slack.post(slack.channel("G1", "UANN", is_private=True), "UANN", "before the invitation")
        await slack.deliver({"type": "member_joined_channel", "channel": "G1", "user": ME})
        await until(lambda: has(live, "slack:G1", "before the invitation"))
    assert not slack.channels["CSHARED"]["is_member"]


async def test_a_shared_message_teaches_nothing_about_whoever_shares_it(live, slack):
    shared = {"is_share": True, "author_name": "Bob", "text": "I am allergic to nuts"}
    await slack.ask(slack.dm("UANN"), "UANN", "look", attachments=[shared])

    assert "nuts" not in await slack.ask("DUANN", "UANN", "what do you know about me?")


async def test_a_failing_first_auth_test_is_tried_again(data, slack):
    slack.faults["auth.test"] = [error("internal_error")]
    async with serving(data, slack=slack.settings) as live:
        assert await slack.ask(slack.dm("UANN"), "UANN", "hello") == "Noted."
        assert BOT_TOKEN not in live.health("slack").last_error


async def test_http_events_need_a_fresh_signature_and_fail_until_written(data, slack, monkeypatch):
    fail_writing(monkeypatch, SECRET)
    settings = {**slack.settings, "app_token": None, "signing_secret": "shh"}
    async with serving(data, slack=settings) as live, httpx.AsyncClient(base_url=live.url) as client:

        async def post(payload, secret="shh", age=0):
            body, now = json.dumps(payload), str(int(time.time()) - age)
            signature = SignatureVerifier(secret).generate_signature(timestamp=now, body=body)
            headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature, "X-Slack-Retry-Num": "1"}
            return await client.post(
                "/hooks/slack", content=body, headers={**headers, "Content-Type": "application/json"}
            )

        await until(lambda: "users.conversations" in slack.calls)
        payload = slack.payload(slack.post(slack.dm("UANN"), "UANN", SECRET))
        attempts = [
            await post(payload, "wrong"),
            await post(payload, age=600),
            await post(payload),
            await post(payload),
        ]
        assert [attempt.status_code for attempt in attempts] == [401, 401, 500, 200]
        assert (await client.post("/hooks/slack", json=payload)).status_code == 401
        assert (await post({"type": "url_verification", "challenge": "abc"})).json() == {"challenge": "abc"}
        await live.idle()
        assert await live.texts("slack:DUANN") == [SECRET, "Noted."]
