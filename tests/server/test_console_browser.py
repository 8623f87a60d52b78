"""The console's main flows, in Chromium."""

from datetime import datetime
from urllib.parse import urlencode

import pytest

from memroute.cli.demo import fill
from memroute.store import stream
from tests.support.browser import browser, page  # noqa: F401
from tests.support.chat import ask, at, everything_in, room, said, workspace
from tests.support.live import serving

expect = pytest.importorskip("playwright.async_api").expect


@pytest.fixture
async def live(data):
    async with serving(data, token="secret") as live:
        yield live


@pytest.fixture
async def console(live, page):  # noqa: F811
    """Signed in by a link."""
    await page.goto(f"{live.url}/console/sign-in#token=secret")
    await page.wait_for_url(f"{live.url}/console/")
    return page


async def follow(console, name, role="link"):
    async with console.expect_navigation():
        await console.get_by_role(role, name=name, exact=True).first.click()


async def test_a_block_is_audited_corrected_recompacted_and_restored(live, console):
    await fill(live.memory)
    await follow(console, "Review queue")
    losses = list(map(int, await console.locator(".measure b").all_inner_texts()))
    assert losses == sorted(losses, reverse=True)
    await follow(console, "Start reviewing")
    block = await console.locator(".lead .id").inner_text()
    audit = await live.memory.audit(block)
    assert losses[0] == sum(len(original.dropped) for original in audit.originals)
    assert set(await console.locator(".originals mark").all_inner_texts()) == {
        detail for original in audit.originals for detail in original.dropped
    }
    await expect(console.get_by_text("Verified")).to_be_visible()

    await console.locator(".point").nth(1).click()
    await expect(console.locator(".quoted.lit")).to_have_text(audit.block.keypoints[1].text)
    await expect(console.locator(".message.lit")).to_have_count(len(audit.block.keypoints[1].messages))

    await console.get_by_label("Correct key point 2").click()
    await console.get_by_label("Text of key point 2").fill("损失了 1,240 个订单")
    await follow(console, "Save correction", "button")
    await follow(console, "Recompact", "button")
    await expect(console.locator(".point", has_text="损失了 1,240 个订单")).to_contain_text("corrected")

    await follow(console, "Mark reviewed", "button")
    following = await console.locator(".lead .id").inner_text()
    assert following != block
    console.on("dialog", lambda dialog: dialog.accept())
    await follow(console, "Restore", "button")
    assert (await live.memory.audit(following)).block.kind == "raw"
    await follow(console, "Review queue")
    await expect(console.locator("tbody tr")).to_have_count(len(losses) - 2)


async def test_a_reply_is_explained_in_three_clicks_and_a_share_is_previewed_first(live, console):
    memory, question = live.memory, "Is the Zephyr vendor bankrupt?"
    await memory.ingest(
        [
            *workspace(["slack:li", "slack:zhang"], "slack:eng"),
            room("slack:dm-li", "slack:li"),
            room("slack:dm-zhang", "slack:zhang"),
            said("slack:eng", "slack:zhang", "The Zephyr vendor is late, but not bankrupt."),
            said("slack:dm-zhang", "slack:zhang", "Between us, the Zephyr vendor is bankrupt."),
        ]
    )
    decision = (await ask(memory, "slack:dm-li", "slack:li", question)).decision
    await memory.ingest(
        [
            said("slack:dm-li", "slack:li", question, at(days=1)),
            said("slack:dm-li", "slack:bot", "Only late.", at(1, days=1), role="assistant", decision=decision),
        ]
    )
    for link in ("Channels", "DM · Li", "Why this reply?"):
        await follow(console, link)
    await expect(console.locator("#sources")).to_contain_text("late, but not bankrupt")
    await expect(console.locator("#withheld")).to_contain_text("slack:li can read slack:dm-li but not slack:dm-zhang")

    await follow(console, "Preview a share")
    await expect(console.locator("#effect tbody a")).to_have_text(["DM · Zhang", "DM · Li"])
    assert "Between us" not in (await ask(memory, "slack:dm-li", "slack:li", question)).text
    await follow(console, "Confirm the change", "button")

    await follow(console, "Try a question")
    await console.get_by_label("Channel").fill("slack:dm-li")
    await console.get_by_label("Speaker").fill("Li")
    await console.get_by_label("Message").fill(question)
    await console.keyboard.press("Enter")
    await expect(console.locator("#context")).to_contain_text("Between us")
    await expect(console.locator("#candidates")).to_contain_text("loaded")

    for name, role in (("Access", "link"), ("Withdraw…", "link"), ("Confirm the change", "button")):
        await follow(console, name, role)
    assert "Between us" not in (await ask(memory, "slack:dm-li", "slack:li", question)).text
    actions = {(record.actor, record.action) for record in (await memory.audit_log()).records}
    assert actions >= {("first-operator", action) for action in ("sign-in", "read", "share", "unshare")}


async def test_an_erasure_says_what_will_go_and_waits_for_its_confirmation(live, console, data):
    await live.memory.ingest(
        [
            {"type": "link", "identities": ["slack:wang", "telegram:wang"]},
            said("slack:eng", "slack:wang", "My locker code is quokka", name="王芳"),
            said("telegram:dm", "telegram:wang", "我对花生过敏", name="王芳"),
            said("slack:eng", "slack:li", "Noted."),
        ]
    )
    await follow(console, "Erasure")
    await console.get_by_label("Name or address").fill("王芳")
    await follow(console, "Show what would go", "button")
    await expect(console.locator("#plan")).to_contain_text("2messages in all, in 2 channels")
    await expect(console.locator("#plan")).to_contain_text("slack:wang, telegram:wang")

    await console.get_by_label("to confirm").fill("yes")
    await console.get_by_role("button", name="Erase for good").click()
    assert (await live.memory.status()).messages == 3
    await console.get_by_label("to confirm").fill("slack:wang")
    await follow(console, "Erase for good", "button")
    await expect(console.locator("#receipts")).to_contain_text("slack:wang, telegram:wang")
    assert (await live.memory.status()).messages == 1
    assert b"quokka" not in everything_in(data) and "花生".encode() not in everything_in(data)


async def test_the_keyboard_alone_reaches_a_key_points_source(live, console):
    await fill(live.memory)
    keys = console.keyboard
    await keys.press("Tab")
    await expect(console.get_by_role("link", name="Skip to the page")).to_be_focused()
    async with console.expect_navigation():
        await keys.press("/")
    await expect(console.get_by_label("Words or a question")).to_be_focused()
    await keys.type("jk Northwind report")  # shortcuts keep out of a field
    async with console.expect_navigation():
        await keys.press("Enter")
    while "/block?" not in await console.evaluate("document.activeElement.href ?? ''"):
        await keys.press("Tab")
    async with console.expect_navigation():
        await keys.press("Enter")
    await expect(console.locator(".message[aria-current]")).to_contain_text("Northwind")
    for key in "jjk":
        await keys.press(key)
    first = console.locator(".point").first
    await expect(first).to_be_focused()
    await expect(console.locator(".quoted.lit")).to_have_text(await first.locator(".text").inner_text())
    await keys.press("Escape")
    await expect(console.locator(".lit")).to_have_count(0)


async def test_markup_stays_text_and_fits_a_narrow_screen(live, console):
    markup = """"'></textarea></title></svg><x-planted onclick=alert(1)>{{7*7}}"""
    memory, channel, author = live.memory, f"web:{markup}", f"web:u{markup}"
    text = f"Zephyr costs 40 euros {markup} {'长' * 80}{'w' * 200}"
    await memory.ingest(
        [
            room(channel, author, name=markup),
            room("web:other", author),
            {"type": "share", "source": channel, "team": channel},
            said(channel, author, text, name=markup, id=markup),
        ]
    )
    with memory.services.database.write() as connection:  # an entry that will be set aside
        stream.append(connection, [stream.StreamEntry(0, 1, f"no{markup}", None, 0, b"{")])
    await memory.retry()
    await memory.compact(datetime.fromisoformat(at(days=1)))
    fact = await memory.remember("Zephyr", "depends on", markup, channel=channel, speaker=author)
    await memory.improve(fact.id, "contradict", value="Ledger")
    decision = (await ask(memory, "web:other", author, text)).decision
    await console.set_viewport_size({"width": 375, "height": 700})
    for path, query in {
        **dict.fromkeys(("", "channels", "access", "conflicts", "decisions", "log"), ()),
        "channel": {"id": channel},
        "channel/audience": {"id": channel},
        "message": {"channel": channel, "id": markup},
        "access/change": {"subject": channel, "kind": "person", "other": author},
        "decision": {"id": decision},
        "entity": {"name": "Zephyr"},
        "fact": {"id": fact.id},
        "search": {"q": f"Zephyr {markup}"},
        "erase": {"subject": author},
        "block": {"id": markup},
    }.items():
        await console.goto(f"{live.url}/console/{path}?{urlencode(query)}")
        assert markup in await console.locator("main").text_content(), path
        assert await console.locator("x-planted").count() == 0, path
        assert await console.evaluate("document.documentElement.scrollWidth") <= 375, path


async def test_the_theme_follows_the_system_until_it_is_switched(console):
    async def background():
        return await console.evaluate("getComputedStyle(document.body).backgroundColor")

    light = await background()
    await console.emulate_media(color_scheme="dark")
    assert await background() != light
    await console.get_by_label("Switch between light and dark").click()
    await console.reload()
    assert await background() == light
