import asyncio
import time
from datetime import timedelta

import httpx
import jwt
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from memroute.adapters.webchat import visitor_token
from tests.support.live import WEB_SECRET, Visitor, serving

SECRET = "The Atlas vault code is 7291"
ANN = visitor_token(WEB_SECRET, "ann", "Ann")
SETTINGS = {"secret": WEB_SECRET, "origins": ["https://shop.example"]}


@pytest.fixture
async def live(data):
    async with serving(data, webchat=SETTINGS) as live:
        yield live


@pytest.mark.parametrize(
    "token",
    [
        None,
        "nonsense",
        visitor_token("x" * 32, "ann"),
        visitor_token(WEB_SECRET, "ann", lifetime=timedelta(hours=-1)),
        visitor_token(WEB_SECRET, ""),
    ],
    ids=["none", "malformed", "signed by another", "expired", "no subject"],
)
async def test_a_visitor_needs_a_token_that_the_site_signed_and_the_log_says_why_once(live, token, caplog):
    for _ in range(2):
        with pytest.raises(ConnectionClosed) as closed:
            await Visitor(live.url, token).__aenter__()

    assert closed.value.rcvd.code == 4401
    assert caplog.text.count(f"refused a visitor: {closed.value.rcvd.reason}") == 1
    assert not token or token not in caplog.text


async def test_only_the_listed_sites_may_connect_or_embed(live):
    with pytest.raises(InvalidStatus):
        await Visitor(live.url, ANN, origin="https://other.example").__aenter__()
    async with Visitor(live.url, ANN, origin="https://shop.example"), httpx.AsyncClient() as client:
        policy = (await client.get(f"{live.url}/chat", follow_redirects=True)).headers["content-security-policy"]
    assert policy.endswith("frame-ancestors 'self' https://shop.example")


async def test_a_guest_keeps_their_chat_and_sees_nobody_elses(data):
    async with serving(data, webchat={**SETTINGS, "guests": True}) as live:
        async with Visitor(live.url) as guest:
            await guest.ask(SECRET)
        async with Visitor(live.url, guest.ready["token"]) as again, Visitor(live.url) as other:
            assert [message["text"] for message in again.ready["messages"]] == [SECRET, "Noted."]
            assert not other.ready["messages"] and "7291" not in await other.ask("what is the Atlas vault code?")


async def test_an_answer_given_while_away_is_replayed_and_a_resend_is_dropped(data):
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return "at last"

    async with serving(data, slow, webchat=SETTINGS) as live:
        for _ in range(2):
            async with Visitor(live.url, ANN) as ann:
                await ann.say("hello", "v-1")
                await ann.next("ack")
        release.set()
        await live.idle()
        async with Visitor(live.url, ANN) as ann:
            assert [message["text"] for message in ann.ready["messages"]] == ["hello", "at last"]


@pytest.mark.parametrize(
    ("text", "id"), [("x" * 8001, "v-1"), ("hello", "b-1"), ("", "v-1")], ids=["long", "id", "empty"]
)
async def test_a_malformed_frame_is_refused_with_its_cause(live, text, id):
    async with Visitor(live.url, ANN) as ann:
        with pytest.raises(ConnectionClosed, match=r"4400.*(text|id):"):
            await ann.ask(text, id)


@pytest.mark.parametrize(
    "claims",
    [
        {"sub": 42},
        {"name": None, "guest": None, "jti": 7},
        {"name": {"first": "Ann"}},
        {"name": "A" * 600},
        {"iat": 2**32},
    ],
)
async def test_a_claim_that_is_not_needed_never_costs_the_visit(live, claims):
    token = jwt.encode({"sub": "42", "aud": "memroute", "exp": time.time() + 60, **claims}, WEB_SECRET, "HS256")
    async with Visitor(live.url, token) as visitor:
        await visitor.ask(SECRET)

    assert SECRET in await live.texts("web:42")


async def test_a_visitor_who_sends_too_quickly_is_told_to_wait(data, monkeypatch):
    monkeypatch.setattr("memroute.adapters.webchat._WAIT_NOTICE_SECONDS", 0.01)
    async with serving(data, webchat=SETTINGS) as live:
        async with Visitor(live.url, ANN) as ann:
            for _ in range(61):
                await ann.say("hello", "v-1")
            assert await ann.next("wait")
        assert (await live.texts("web:ann")).count("hello") == 1
