import asyncio
import time
from datetime import timedelta

import httpx
import jwt
import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from websockets.exceptions import ConnectionClosed, InvalidStatus

from memroute.adapters.webchat import visitor_token
from tests.support.browser import browser, page  # noqa: F401
from tests.support.chat import room, said
from tests.support.live import WEB_SECRET, Visitor, fail_writing, hosting, serving, until

SECRET = "The Atlas vault code is 7291"
ANN = visitor_token(WEB_SECRET, "ann", "Ann")
SETTINGS = {"secret": WEB_SECRET, "origins": ["https://shop.example"]}


@pytest.fixture
async def live(data):
    async with serving(data, webchat=SETTINGS) as live:
        yield live


@pytest.mark.parametrize(
    "token",
    [None, "nonsense", visitor_token("x" * 32, "ann"), visitor_token(WEB_SECRET, "ann", lifetime=timedelta(hours=-1))],
    ids=["none", "malformed", "signed by another", "expired"],
)
async def test_a_visitor_needs_a_token_that_the_site_signed(live, token):
    with pytest.raises(ConnectionClosed) as closed:
        await Visitor(live.url, token).__aenter__()
    assert closed.value.rcvd.code == 4401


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


async def test_an_embedded_page_shows_text_as_text_and_sends_again_what_was_not_written(data, page, monkeypatch):  # noqa: F811
    markup, site = "<img src=x onerror=alert(1)> 你好", FastAPI()
    failures = fail_writing(monkeypatch, markup)
    async with hosting(site) as origin, serving(data, webchat={**SETTINGS, "origins": [origin]}) as live:
        script = f'<body><script src="{live.url}/chat/embed.js" data-token="{ANN}" defer></script>'
        site.add_api_route("/", lambda: HTMLResponse(script))
        for visit in range(2):
            await page.goto(origin)
            await page.get_by_role("button", name="Chat").click()
            chat = page.frame_locator("iframe")
            if not visit:
                await chat.get_by_text("Online").wait_for()
                await chat.get_by_role("textbox").fill(markup)
                await chat.get_by_role("textbox").press("Enter")
            await chat.locator("li.assistant").wait_for()
            assert await chat.locator("li p").all_inner_texts() == [markup, "记下了。"]
            await live.idle()
        await page.goto("about:blank")
        assert await until(lambda: failures) and await live.texts("web:ann") == [markup, "记下了。"]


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


async def test_the_page_links_to_a_source_only_by_http_or_https(live, page):  # noqa: F811
    urls = {"Atlas": "https://wiki.example/notes?page=(1)", "Borealis": "javascript:alert(1)"}
    notes = [said("web:notes", "web:ann", f"The {name} vault is in Leeds", url=url) for name, url in urls.items()]
    await live.memory.ingest([room("web:notes", "web:ann"), *notes])
    await page.goto(f"{live.url}/chat/#token={ANN}")
    await page.get_by_role("textbox").fill("where are the Atlas vault and the Borealis vault?")
    await page.get_by_role("button", name="Send").click()
    await page.locator(".quote", has_text="Borealis").wait_for()

    [link] = await page.locator("#messages a").all()
    assert (await link.get_attribute("href"), await link.inner_text()) == (urls["Atlas"], "wiki.example")
    assert await link.get_attribute("rel") == "noopener noreferrer"
    await page.goto("about:blank")
