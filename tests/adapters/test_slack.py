import json
import time

import httpx
import pytest
from aiohttp import web
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
from slack_sdk.signature import SignatureVerifier
from slack_sdk.web.async_client import AsyncWebClient

from memroute.adapters import history
from memroute.adapters.slack import catch_up, workspace
from memroute.adapters.slack.converter import time_of
from memroute.adapters.slack.manifest import manifest
from memroute.adapters.slack.middleware import BoltMemory
from memroute.bot import Responder
from memroute.bot.adapter_state import read_value
from memroute.bot.phrases import phrase
from tests.support.chat import ask, room, said
from tests.support.fake_slack import BOT_TOKEN, ME, FakeSlack, error, rate_limited
from tests.support.live import fail_writing, serving, texts, until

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
    await until(lambda: read_value(live.memory.services, f"fetched slack:{channel}"))


async def test_a_mention_that_comes_twice_and_is_then_unfurled_gets_one_record_and_one_reply(live, slack):
    event = await slack.say(slack.channel("C1", "UANN"), "UANN", f"<@{ME}> hello")
    await slack.deliver({**event, "type": "app_mention"})
    for _ in range(10):
        change = {"subtype": "message_changed", "message": event, "previous_message": event, "ts": slack.ts()}
        await slack.deliver({"type": "message", "channel": "C1", **change})
    await live.idle()
    await slack.deliver({**slack.history["C1"][-1], "channel": "C1"})  # the echo of the bot's own

    assert [sent["thread_ts"] for sent in slack.sent] == [event["ts"]]
    assert await live.texts("slack:C1") == ["@memo hello", phrase("greeting", "en")]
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
    slack.unjoinable.add(slack.channel("CREFUSED", "UANN", is_member=False))
    slack.channels["C1"] = slack.channels.pop("C1")  # it comes after the one that cannot be joined
    marks = {"is_ext_shared": True, "is_org_shared": True, "is_pending_ext_shared": True, "pending_shared": ["T2"]}
    shared = [slack.channel(f"CS{n}", is_member=False, **{key: marks[key]}) for n, key in enumerate(marks)]
    async with serving(data, slack={**slack.settings, "join_public_channels": True}) as live:
        await until(lambda: has(live, "slack:C1", SECRET))
        slack.post(slack.channel("G1", "UANN", is_private=True), "UANN", "before the invitation")
        await slack.deliver({"type": "member_joined_channel", "channel": "G1", "user": ME})
        await until(lambda: has(live, "slack:G1", "before the invitation"))
        for id in (*shared, slack.channel("CNEW", "UANN", is_member=False)):
            await slack.deliver({"type": "channel_created", "channel": {"id": id, "name": id, "creator": "UANN"}})
        await until(lambda: slack.channels["CNEW"]["is_member"])
    assert not any(slack.channels[id]["is_member"] for id in shared)
    assert slack.calls.count("users.conversations") == 1


async def test_a_shared_message_teaches_nothing_about_whoever_shares_it(live, slack):
    shared = {"is_share": True, "author_name": "Bob", "text": "I am allergic to nuts"}
    await slack.ask(slack.dm("UANN"), "UANN", "look", attachments=[shared])

    assert "nuts" not in await slack.ask("DUANN", "UANN", "what do you know about me?")


async def test_a_failing_first_auth_test_is_tried_again(data, slack):
    slack.faults["auth.test"] = [error("internal_error")]
    async with serving(data, slack=slack.settings) as live:
        assert await slack.ask(slack.dm("UANN"), "UANN", "ok") == "OK."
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


async def knows(memory, person="UBOB"):
    return "7291" in (await ask(memory, f"slack:D{person}", f"slack:{person}", QUESTION)).text


async def tell_secret(live, slack):
    await slack.say(slack.channel("C1", "UANN"), "UANN", SECRET)
    await slack.say(slack.dm("UBOB"), "UBOB", "hello")
    assert await knows(live.memory)


async def readers(memory, channel):
    return (await memory.channel(channel)).readers


@pytest.mark.parametrize(
    ("event", "info"),
    [
        ({"type": "group_left", "actor_id": "UANN"}, None),
        ({"type": "member_left_channel", "user": ME}, None),
        ({"type": "channel_deleted"}, {"is_private": False}),  # the Web API may lag behind the event
        ({"type": "group_deleted"}, None),
        ({"type": "channel_unshared"}, {"is_private": None}),
        ({"type": "app_uninstalled"}, None),
        ({"type": "tokens_revoked", "tokens": {"bot": [ME]}}, None),
    ],
)
async def test_a_lost_channel_is_closed_even_under_a_grant(live, slack, event, info):
    await tell_secret(live, slack)
    await live.memory.ingest([{"type": "share", "source": "slack:C1", "person": "slack:UBOB"}])
    slack.channels.pop("C1") if info is None else slack.channels["C1"].update(info)
    await slack.deliver({**event, "channel": "C1"})

    assert await readers(live.memory, "slack:C1") == "closed" and not await knows(live.memory)
    assert event["type"] in manifest()["settings"]["event_subscriptions"]["bot_events"]


async def test_a_channel_is_closed_until_slack_describes_it_again(live, slack):
    await tell_secret(live, slack)
    slack.faults["conversations.info"] = [error("internal_error")]
    slack.channels["C1"]["is_private"] = True
    notice = slack.post("C1", "UANN", "made it private", subtype="channel_convert_to_private")
    await slack.offer(notice)
    await until(lambda: live.health("slack").state == "failing")
    assert await readers(live.memory, "slack:C1") == "closed"

    await slack.deliver(notice)
    assert await readers(live.memory, "slack:C1") == "members"


async def test_channels_and_users_that_vanish_during_an_outage_are_noticed(live, slack):
    await tell_secret(live, slack)
    await slack.say(slack.channel("G1", "UANN", is_private=True), "UANN", "private")
    await live.memory.ingest([room("slack:GIMPORTED", "slack:UANN")])
    del slack.channels["C1"], slack.channels["G1"], slack.users["UCAT"]
    await slack.socket.close()

    async def is_closed():
        return await readers(live.memory, "slack:G1") == "closed"

    await until(is_closed)
    assert [await readers(live.memory, f"slack:{id}") for id in ("C1", "GIMPORTED")] == ["closed", "members"]
    assert (await live.memory.teams())["slack:T1"] == ["slack:UANN", "slack:UBOB"]


async def test_an_app_with_the_manifest_of_0_2_works_and_notices_a_deleted_channel(data, slack, monkeypatch):
    monkeypatch.setattr(workspace, "_UNWATCHED_SECONDS", 0)
    slack.scopes.remove("reactions:read")
    async with serving(data, slack=slack.settings) as live:
        await tell_secret(live, slack)
        del slack.channels["C1"]

        assert not await knows(live.memory)
        assert {finding.level for finding in await live.adapters.examine()} == {"ok", "warning"}


async def test_events_are_acknowledged_while_the_user_list_is_held_up(data, slack, monkeypatch):
    monkeypatch.setattr(workspace, "_LOOKUP_SECONDS", 0.2)
    slack.stalled.add("users.list")
    async with serving(data, slack=slack.settings) as live:
        await slack.say(slack.channel("C1", "UANN"), "UANN", SECRET)
        slack.users["UCAT"]["deleted"] = True
        await slack.deliver({"type": "user_change", "user": slack.users["UCAT"]})
        assert await live.texts("slack:C1") == [SECRET]

        slack.stalled.clear()
        await slack.say(slack.dm("UBOB"), "UBOB", "hello")
        await until(lambda: knows(live.memory))
        assert (await live.memory.teams())["slack:T1"] == ["slack:UANN", "slack:UBOB"]


async def test_a_preview_of_a_private_message_is_not_stored_in_a_connect_channel(live, slack):
    connect = slack.channel("CCONNECT", "UANN", slack.user("UFAR", "Far", team_id="T2"), is_ext_shared=True)
    before = await slack.say(connect, "UANN", "<https://acme.slack.com/archives/G1/p1712000000000100>")
    preview = {"is_msg_unfurl": True, "private_channel_prompt": True, "channel_id": "G1", "text": SECRET}
    change = {"message": {**before, "attachments": [preview]}, "previous_message": before, "ts": slack.ts()}
    await slack.deliver({"type": "message", "subtype": "message_changed", "channel": connect, **change})

    assert "7291" not in await slack.ask(connect, "UFAR", QUESTION)
    assert "7291" not in str(await live.texts("slack:CCONNECT"))


async def test_an_org_wide_token_serves_one_workspace_and_says_when_it_must_be_named(data, slack):
    slack.org_teams = ["T1", "T2"]
    async with serving(data, slack=slack.settings) as live:
        assert live.health("slack").state == "failing" and "slack.team_id" in live.health("slack").last_error
        assert "slack.team_id" in str(await live.adapters.examine())
    async with serving(data, slack={**slack.settings, "team_id": "T1"}) as live:
        await slack.say(slack.channel("C1", "UANN", shared_team_ids=["T1"]), "UANN", SECRET)
        await slack.say(slack.channel("C2", "UANN", shared_team_ids=["T2"]), "UANN", "elsewhere")

        assert "7291" in await slack.ask(slack.dm("UBOB"), "UBOB", QUESTION)
        assert await readers(live.memory, "slack:C2") == "open"


async def test_reactions_come_and_go_and_messages_link_back(live, slack):
    asked = await slack.say(slack.channel("C1", "UANN"), "UANN", "we drop Safari 15", blocks=None, thread_ts=None)
    item = {"type": "message", "channel": "C1", "ts": asked["ts"]}
    for kind, user in (("added", "UBOB"), ("added", "UCAT"), ("removed", "UBOB"), ("added", ME)):
        await slack.deliver({"type": f"reaction_{kind}", "user": user, "reaction": "+1", "item": item})
    await slack.deliver({"type": "reaction_added", "user": "UBOB", "reaction": "+1", "item": {"type": "file"}})

    [message] = (await live.memory.messages("slack:C1")).messages
    assert message.reactions == {"👍": 1}
    assert message.url == f"https://acme.slack.com/archives/C1/p{asked['ts'].replace('.', '')}"
    assert message.url in await slack.ask(slack.dm("UBOB"), "UBOB", "do we drop Safari 15?")
    assert message.url in slack.sent[0]["blocks"]


async def test_only_links_into_slack_get_a_label_and_none_is_unfurled(data, slack):
    source, other = "https://acme.slack.com/archives/C1/p1?thread_ts=1.2&cid=C1", "https://slack.com.x.org/archives/"

    async def cite(_):
        return f"<!here> ({source}), {other}."

    async with serving(data, cite, slack=slack.settings):
        await slack.ask(slack.dm("UANN"), "UANN", "go")

    [sent] = slack.sent
    assert json.loads(sent["blocks"])[0]["elements"][0]["elements"] == [
        {"type": "text", "text": "<!here> ("},
        {"type": "link", "url": source, "text": "Slack ↗"},
        {"type": "text", "text": "), "},
        {"type": "link", "url": other, "text": other},
        {"type": "text", "text": "."},
    ]
    assert "<" not in sent["text"] and sent["unfurl_links"] == sent["unfurl_media"] == "false"


async def test_what_was_deleted_edited_or_added_during_an_outage_is_found_however_old(data, slack, monkeypatch):
    monkeypatch.setattr(catch_up, "_STEP", 2)
    channel, day = slack.channel("C1", "UANN", "UBOB"), 86400
    names = ("first", "root", "kept", "gone root", "linked", "latest")
    old = {name: slack.post(channel, "UANN", name, ts=slack.ts((40 - n) * day)) for n, name in enumerate(names)}
    for name, root in (("gone reply", "root"), ("typo", "root"), ("orphan", "gone root")):
        old[name] = slack.post(channel, "UBOB", name, ts=slack.ts(20 * day), thread_ts=old[root]["ts"])
    slack.change(old["kept"], reactions=[{"name": "heart", "count": 2, "users": ["UANN", "UBOB"]}])
    slack.change(old["linked"], attachments=[{"from_url": "https://x.org", "text": "preview"}])
    async with serving(data, slack=slack.settings) as live:
        await fetched(live, channel)
        hidden = slack.ts(400 * day)  # Slack's free plan no longer shows it
        at = time_of(hidden).isoformat()
        await live.memory.ingest([said("slack:C1", "slack:UANN", "imported", id=hidden, at=at)])
        await live.memory.ingest([said("slack:C1", "slack:UANN", "a program's own", id="note-1")])

    for name in ("first", "latest", "gone reply", "gone root", "orphan"):
        slack.remove(old[name])
    slack.change(old["typo"], text="fixed", edited={"user": "UBOB", "ts": slack.ts()})
    slack.change(old["kept"], reactions=[{"name": "heart", "count": 1, "users": ["UBOB"]}])
    slack.change(old["linked"], attachments=None)
    slack.post(channel, "UBOB", "late reply", thread_ts=old["kept"]["ts"])
    async with serving(data, slack=slack.settings) as live:

        async def is_level():
            expected = {"imported", "root", "kept", "linked", "fixed", "late reply", "a program's own"}
            return set(await live.texts("slack:C1")) == expected

        await until(is_level)
        assert [m.reactions for m in (await live.memory.messages("slack:C1")).messages if m.reactions] == [{"❤": 1}]


async def test_the_answer_to_a_missed_question_quotes_nothing_that_was_deleted_meanwhile(live, slack):
    await slack.ask(dm := slack.dm("UBOB"), "UBOB", "hello")
    root = await slack.say(slack.channel("C1", "UANN"), "UANN", "about Atlas")
    regretted = await slack.say("C1", "UANN", SECRET, thread_ts=root["ts"])
    await slack.say("C1", "UANN", "that is all", thread_ts=root["ts"])
    slack.remove(regretted)
    slack.post(dm, "UBOB", QUESTION)
    await slack.socket.close()

    assert "7291" not in (await until(lambda: slack.sent[1:]))[0]["text"]


async def test_a_history_that_comes_back_incomplete_deletes_nothing(live, slack):
    await slack.say(slack.channel("C1", "UANN"), "UANN", SECRET)
    slack.faults["conversations.history"] = [web.json_response({"ok": True, "messages": []})]
    slack.faults["conversations.replies"] = [web.json_response({"ok": True, "messages": None})]
    await slack.socket.close()

    await until(lambda: not slack.faults["conversations.replies"])
    await until(lambda: "slack backfill" in live.memory.services.faults)
    assert await live.texts("slack:C1") == [SECRET]


async def test_a_bolt_apps_streamed_reply_is_recorded_and_its_deleted_reply_erased(memory, slack):
    app = AsyncApp(client=AsyncWebClient(BOT_TOKEN, base_url=f"{slack.url}/api/"), process_before_response=True)

    async def answer(say, say_stream, client):
        stream = await say_stream(buffer_size=4)
        await stream.append(markdown_text="streamed ")
        await stream.stop(markdown_text="reply")
        await client.chat_delete(channel="C1", ts=(await say("withdrawn"))["ts"])
        await say("plain reply")

    async def dispatch(event):
        await app.async_dispatch(AsyncBoltRequest(body=slack.payload(event), mode="socket_mode"))

    app.event("app_mention")(answer)
    async with Responder(memory) as responder:
        app.use(BoltMemory(responder, app))
        await dispatch(slack.post(slack.channel("C1", "UANN"), "UANN", "go", type="app_mention"))
        assert await texts(memory, "slack:C1") == ["go", "streamed reply", "plain reply"]

        await dispatch(slack.remove({**slack.history["C1"][-1], "channel": "C1"}))
        assert await texts(memory, "slack:C1") == ["go", "streamed reply"]


async def test_a_channel_whose_fetch_fails_is_retried_alone_and_its_fault_cleared(data, slack, monkeypatch):
    monkeypatch.setattr(history, "_AFTER_FAILURE_SECONDS", 0.01)
    slack.post(slack.channel("C1", "UANN"), "UANN", SECRET)
    slack.post(slack.channel("C2", "UANN"), "UANN", "elsewhere")
    slack.faults["conversations.history"] = [error("internal_error")]
    async with serving(data, slack=slack.settings) as live:
        await fetched(live, "C1")
        await until(lambda: "slack backfill" not in live.memory.services.faults)

        assert [await live.texts(f"slack:{id}") for id in ("C1", "C2")] == [[SECRET], ["elsewhere"]]
    assert (slack.calls.count("users.conversations"), slack.calls.count("conversations.history")) == (1, 3)
