"""The chat page and the embed, in one Chromium. Timers are moved on by the page's clock, never waited for."""

import asyncio
import itertools
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
import pytest_asyncio
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from memroute.adapters.webchat import visitor_token
from tests.support.browser import launching, profile
from tests.support.chat import room, said
from tests.support.live import PATIENCE, WEB_SECRET, Relay, Visitor, fail_writing, hosting, serving

expect = pytest.importorskip("playwright.async_api").expect
expect.set_options(timeout=PATIENCE * 1000)
pytestmark = pytest.mark.asyncio(loop_scope="module")

ANN, BO = (visitor_token(WEB_SECRET, name.lower(), name) for name in ("Ann", "Bo"))
SETTINGS = {"secret": WEB_SECRET}
PING = 4000


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with launching() as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with profile(browser) as context:
        await context.clock.install()
        yield await context.new_page()


@pytest_asyncio.fixture(loop_scope="module")
async def site():
    """The origin of a site whose page embeds the chat of the server that its query names."""
    app, script = FastAPI(), '<body><script src="{}/chat/embed.js" data-token="{}" defer></script>'
    app.add_api_route("/", lambda server, token="": HTMLResponse(script.format(server, token)))
    async with hosting(app) as origin:
        yield origin


async def echo(question):
    return f"re: {question.text}"


async def enter(page, url, token=ANN):
    await page.goto(f"{url}/chat/#token={token}")
    await expect(page.locator("#status")).to_have_text("Online")


async def send(chat, text):
    await chat.get_by_role("textbox").fill(text)
    await chat.get_by_role("textbox").press("Enter")


def bubbles(chat):
    return expect(chat.locator("li p"))


async def skip_pauses_until(page, locator):
    """Ever more slowly, so that on a busy machine an attempt to connect still gets the real time that it needs."""
    async with asyncio.timeout(PATIENCE):
        for seconds in itertools.count():
            if await locator.is_visible():
                return
            await page.clock.fast_forward(1000)
            await asyncio.sleep(seconds / 200)


async def test_unsent_messages_and_a_draft_survive_a_reload_and_reach_only_their_writers_chat(data, page):
    async with serving(data, echo, webchat=SETTINGS) as live, Relay(live.url) as relay:
        await enter(page, relay.url)
        relay.become("down")
        for text in ("first", "second"):
            await send(page, text)
        await page.get_by_role("textbox").fill("half a thought")
        await expect(page.get_by_text("Not sent yet")).to_have_count(2)
        await page.goto("about:blank")
        relay.become("up")

        await enter(page, relay.url, BO)
        await bubbles(page).to_have_count(0)
        await expect(page.get_by_role("textbox")).to_be_empty()
        await page.goto("about:blank")
        await enter(page, relay.url, visitor_token(WEB_SECRET, "ann", lifetime=timedelta(hours=1)))

        await expect(page.locator("li.assistant p")).to_have_text(["re: first", "re: second"])
        await expect(page.get_by_role("textbox")).to_have_value("half a thought")
        await live.idle()
        assert sorted(await live.texts("web:ann")) == ["first", "re: first", "re: second", "second"]
        assert await page.evaluate("localStorage.length") == 0


async def test_a_frozen_server_is_noticed_within_15_seconds_and_gets_the_message_later(data, page):
    async with serving(data, echo, webchat=SETTINGS) as live, Relay(live.url) as relay:
        await enter(page, relay.url)
        relay.become("frozen")
        await send(page, "anybody there?")

        await page.clock.run_for(15_000)

        assert await page.locator("#status").inner_text() == "Reconnecting…"
        relay.become("up")
        await skip_pauses_until(page, page.get_by_text("re: anybody there?"))
        await bubbles(page).to_have_count(2)


async def test_what_is_erased_or_deleted_leaves_every_tab(data, page):
    async with serving(data, echo, webchat=SETTINGS) as live:
        tabs = [page, await page.context.new_page()]
        for tab in tabs:
            await enter(tab, live.url)

        async def say(text, bubbles_then):
            await send(page, text)
            for tab in tabs:
                await bubbles(tab).to_have_count(bubbles_then)
            await live.idle()

        await say("my door code is 7291", 2)
        await say("forget me", 4)
        await say("forget me confirm", 1)
        for tab in tabs:
            await bubbles(tab).to_contain_text(["Erased"])

        await say("I live in Leeds", 3)
        id = next(m.id for m in (await live.memory.messages("web:ann")).messages if m.text == "I live in Leeds")
        await live.memory.ingest([{"type": "delete", "channel": "web:ann", "id": id}])
        await page.clock.fast_forward(PING)
        for tab in tabs:
            await expect(tab.locator("li.user")).to_have_count(0)


async def test_the_dots_show_only_while_an_answer_is_coming_and_every_limited_message_is_told(data, page):
    release = asyncio.Event()

    async def silent(_):
        await release.wait()

    async with serving(data, silent, webchat=SETTINGS, bot={"replies_per_person_hour": 1}) as live:
        await enter(page, live.url)
        await send(page, "one")
        await expect(page.locator("#typing")).to_be_visible()
        release.set()
        await live.idle()
        await page.clock.fast_forward(PING)
        await expect(page.locator("#typing")).to_be_hidden()

        for count in (1, 2):
            await send(page, "hello?")
            await expect(page.locator("li.assistant", has_text="60 min")).to_have_count(count)
            await expect(page.locator("#typing")).to_be_hidden()


async def test_a_page_that_is_refused_says_why(data, page):
    async with serving(data, webchat=SETTINGS) as live, AsyncExitStack() as others:
        for fragment, cause in (("", "for people who are signed in"), ("token=stale", "expired or was not accepted")):
            await page.goto(f"{live.url}/chat/#{fragment}")
            await expect(page.get_by_role("alert")).to_contain_text(cause)

        for _ in range(10):
            await others.enter_async_context(Visitor(live.url, ANN))
        await page.goto(f"{live.url}/chat/#token={ANN}")
        await expect(page.get_by_role("alert")).to_contain_text("too many tabs")
        await others.aclose()
        await skip_pauses_until(page, page.get_by_text("Online"))
        await expect(page.get_by_role("alert")).to_be_hidden()


async def test_a_saved_message_that_the_server_refuses_returns_to_the_box_and_holds_up_no_other(data, page):
    async with serving(data, echo, webchat=SETTINGS) as live:
        await enter(page, live.url)
        await page.evaluate(
            """() => ["x".repeat(8001), "next"].forEach((text, order) => localStorage.setItem(
              `memroute-unsent user:ann v-${order}`, JSON.stringify({id: `v-${order}`, role: "user", text, order})))"""
        )
        await page.reload()

        await bubbles(page).to_have_text(["next", "re: next"])
        await expect(page.get_by_role("textbox")).to_have_value("x" * 8001)


async def test_text_stays_text_and_only_http_and_https_make_links(data, page):
    urls = {"Atlas": "https://wiki.example/notes?page=(1)", "Borealis": "javascript:alert(1)"}
    notes = [said("web:notes", "web:ann", f"The {name} vault is in Leeds", url=url) for name, url in urls.items()]
    typed = (
        "<img src=x onerror=alert(1)> [a](javascript:alert(1)) data:text/html,x ftp://a.example https://a.example@b.example"
        " (see http://a.example/x_(y)). 见https://b.example/页，谢谢"
    )
    async with serving(data, webchat=SETTINGS) as live:
        await live.memory.ingest([room("web:notes", "web:ann"), *notes])
        await enter(page, live.url)
        await send(page, "where are the Atlas vault and the Borealis vault?")
        await page.locator(".quote", has_text="Borealis").wait_for()

        [link] = await page.locator("#messages a").all()
        assert (await link.get_attribute("href"), await link.inner_text()) == (urls["Atlas"], "wiki.example")
        assert await link.get_attribute("rel") == "noopener noreferrer"

        await send(page, typed)
        await expect(page.locator("li.user p").last).to_have_text(typed)
        await expect(page.locator("li.user a")).to_have_text(["http://a.example/x_(y)", "https://b.example/页"])


async def test_the_embed_outlasts_an_outage_and_a_full_disk_and_closes_on_escape(data, page, site, monkeypatch):
    failures, chat = fail_writing(monkeypatch, "你好"), page.frame_locator("iframe")
    async with serving(data, echo, webchat={**SETTINGS, "origins": [site]}) as live, Relay(live.url) as relay:
        await page.goto(f"{site}?server={relay.url}&token={ANN}")
        relay.become("down")
        await page.get_by_role("button", name="Chat").click()
        await skip_pauses_until(page, page.get_by_text("cannot be reached"))

        relay.become("up")
        await skip_pauses_until(page, chat.get_by_text("Online"))
        await send(chat, "你好")
        await bubbles(chat).to_have_text(["你好", "re: 你好"])
        assert failures

        await page.keyboard.press("Escape")
        await expect(page.locator("iframe")).to_be_hidden()
        await expect(page.get_by_role("button", name="Chat")).to_be_focused()


async def test_an_embed_on_a_site_that_is_not_listed_says_so_and_so_does_the_log(data, page, site, caplog):
    async with serving(data, webchat=SETTINGS) as live:
        await page.goto(f"{site}?server={live.url}&token={ANN}")
        await page.get_by_role("button", name="Chat").click()

        await skip_pauses_until(page, page.get_by_text("not set up for this site"))

    assert f"{site!r}: it is not in webchat.origins" in caplog.text


async def test_a_single_page_site_signs_in_changes_user_and_signs_out(data, page, site):
    chat = page.frame_locator("iframe")
    add_again = """token => document.body.append(Object.assign(document.createElement("script"), {
        src: document.scripts[0].src, id: "again"})) ?? (again.dataset.token = token)"""
    async with serving(data, echo, webchat={**SETTINGS, "origins": [site]}) as live:
        await page.goto(f"{site}?server={live.url}")
        await page.evaluate(
            "token => addEventListener('memroute-chat-refused', () => memrouteChat.signIn(token), {once: true})", ANN
        )
        await page.evaluate("memrouteChat.open()")
        await expect(chat.locator("#status")).to_have_text("Online")
        await send(chat, "I am Ann")
        await bubbles(chat).to_have_text(["I am Ann", "re: I am Ann"])

        await page.evaluate(add_again, BO)
        await expect(chat.locator("#welcome")).to_be_visible()
        await expect(page.get_by_role("button", name="Chat")).to_have_count(1)

        await page.evaluate("token => document.scripts[0].dataset.token = token", ANN)
        await bubbles(chat).to_have_count(2)

        await page.evaluate("memrouteChat.signOut()")
        await expect(chat.locator("#status")).to_have_text("Signed out")
        await bubbles(chat).to_have_count(0)
