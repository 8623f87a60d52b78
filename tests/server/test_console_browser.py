"""The console in Chromium. The tests share one browser and one server with the demo's history."""

from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import pytest_asyncio

from memroute.cli.demo import fill
from memroute.store import stream
from tests.support.browser import launching, profile
from tests.support.chat import ask, at, everything_in, room, said, workspace
from tests.support.live import serving

expect = pytest.importorskip("playwright.async_api").expect
pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def live(tmp_path_factory):
    settings = {"token": "secret", "embeddings": {"enabled": False}, "compaction": {"schedule": "off"}}
    async with serving(tmp_path_factory.mktemp("console"), **settings) as live:
        await fill(live.memory)
        yield live


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(live):
    """One tab, signed in by a link."""
    async with launching() as launched, profile(launched, base_url=f"{live.url}/console/") as context:
        page = await context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        await page.goto("sign-in#token=secret")
        await page.wait_for_url(f"{live.url}/console/")
        yield page


@pytest_asyncio.fixture(loop_scope="module")
async def console(browser):
    await browser.set_viewport_size({"width": 1280, "height": 720})
    return browser


async def visit(console, path, **query):
    await console.goto(f"./{path}?{urlencode(query)}")


def banner(console):
    return console.get_by_role("status")


async def follow(console, name, role="link"):
    async with console.expect_navigation():
        await console.get_by_role(role, name=name, exact=True).first.click()


async def test_a_block_is_audited_corrected_recompacted_and_restored(live, console):
    await visit(console, "review")
    losses = list(map(int, await console.locator(".measure b").all_inner_texts()))
    assert losses == sorted(losses, reverse=True)
    await follow(console, "Start reviewing")
    block = await console.locator(".lead .id").inner_text()
    audit = await live.memory.audit(block)
    assert losses[0] == sum(len(original.dropped) for original in audit.originals)
    marked = set(await console.locator(".originals mark").all_inner_texts())
    assert marked == {detail for original in audit.originals for detail in original.dropped}
    assert not any(word in point.text.split() for word in marked for point in audit.block.keypoints)
    await expect(console.get_by_text("Verified")).to_be_visible()

    await console.locator(".point").nth(1).click()
    await expect(console.locator(".quoted.lit")).to_have_text(audit.block.keypoints[1].text)
    await expect(console.locator(".message.lit")).to_have_count(len(audit.block.keypoints[1].messages))

    await console.get_by_label("Correct key point 2").click()
    await console.get_by_label("Text of key point 2").fill("损失了 1,240 个订单")
    await follow(console, "Save correction", "button")
    await follow(console, "Recompact", "button")
    await expect(console.locator(".point", has_text="损失了 1,240 个订单")).to_contain_text("corrected")
    await expect(banner(console)).to_contain_text("Corrected ones that were kept: 1")

    await follow(console, "Mark reviewed", "button")
    following = await console.locator(".lead .id").inner_text()
    assert following != block
    await follow(console, "Restore", "button")
    assert (await live.memory.audit(following)).block.kind == "raw"
    await follow(console, "Review queue")
    await expect(console.locator("tbody tr")).to_have_count(len(losses) - 2)

    await visit(console, "block", id=block)
    await follow(console, "Restore", "button")
    await follow(console, "Compact now", "button")
    await expect(banner(console)).not_to_contain_text("kept")
    await console.reload()
    await expect(banner(console)).to_have_count(0)
    await follow(console, "Who read this?")
    await expect(console.locator("tbody tr", has_text="read").first).to_contain_text(
        f"first-operator read blocks {block}", use_inner_text=True
    )


async def test_a_reply_is_explained_and_a_share_is_previewed_first(live, console):
    memory, question = live.memory, "Is the Zephyr vendor bankrupt?"
    await memory.ingest(
        [
            *workspace(["a:kim", "a:noor"], "a:eng", team="a:T"),
            room("a:dm-kim", "a:kim"),
            room("a:dm-noor", "a:noor"),
            said("a:eng", "a:noor", "The Zephyr vendor is late, but not bankrupt."),
            said("a:dm-noor", "a:noor", "Between us, the Zephyr vendor is bankrupt."),
        ]
    )
    decision = (await ask(memory, "a:dm-kim", "a:kim", question)).decision
    await memory.ingest(
        [
            said("a:dm-kim", "a:kim", question, at(days=1)),
            said("a:dm-kim", "a:bot", "Only late.", at(1, days=1), role="assistant", decision=decision),
        ]
    )
    await visit(console, "channel", id="a:dm-kim")
    await follow(console, "Why this reply?")
    await expect(console.locator("#sources")).to_contain_text("late, but not bankrupt")
    await expect(console.locator("#withheld")).to_contain_text("a:kim can read a:dm-kim but not a:dm-noor")

    await follow(console, "Preview a share")
    await expect(console.locator("#effect tbody a")).to_have_text(["DM · Noor", "DM · Kim"])
    assert "Between us" not in (await ask(memory, "a:dm-kim", "a:kim", question)).text
    await follow(console, "Confirm the change", "button")
    await expect(banner(console)).to_contain_text("a:dm-noor is shared with a:dm-kim. Flows opened: 1.")
    assert "Between us" in (await ask(memory, "a:dm-kim", "a:kim", question)).text

    await console.locator("tr", has_text="DM · Noor").get_by_role("link", name="Withdraw…").click()
    await follow(console, "Confirm the change", "button")
    assert "Between us" not in (await ask(memory, "a:dm-kim", "a:kim", question)).text


async def test_a_mistyped_speaker_is_named_as_the_cause_and_back_returns_to_the_question(live, console):
    await live.memory.ingest(
        [room("b:dm", "b:maren"), room("b:notes", "b:maren"), said("b:notes", "b:maren", "The Quillon budget is 300k")]
    )
    await visit(console, "ask", channel="b:dm", speaker="b:marne")
    await console.get_by_label("Message").fill("What is the Quillon budget?")
    async with console.expect_navigation():
        await console.keyboard.press("Enter")
    await expect(console.get_by_role("alert")).to_contain_text("b:marne has never been seen; did you mean b:maren")
    await expect(console.locator("#withheld")).to_contain_text("unlisted-speaker")

    await follow(console, "Preview a share")
    await expect(console.locator("#effect")).to_contain_text("opens 1 flow")
    await expect(console.locator("#effect tbody")).to_contain_text("anyone who speaks there without being listed")
    await console.go_back()
    await expect(console.locator("#withheld")).to_be_visible()
    await expect(console.get_by_label("Message")).to_have_value("What is the Quillon budget?")


async def test_a_team_is_made_and_changed_with_previews_that_can_be_read_in_full(live, console):
    people, rooms = [f"c:p{n}" for n in range(6)], [f"c:room{n}" for n in range(110)]
    await live.memory.ingest(
        [*workspace(people, *rooms, team="c:T"), room("c:dm", "c:odile"), said("c:dm", "c:odile", "hi")]
    )
    await visit(console, "access")
    await follow(console, "Make a team…")
    await console.get_by_label("Team").fill("c:founders")
    await console.get_by_label("People").fill("Odile, c:p77")
    await follow(console, "Preview", "button")
    await expect(console.get_by_role("alert")).to_contain_text("there is no person c:p77")
    await console.get_by_label("The id is right").check()
    await follow(console, "Preview", "button")
    await follow(console, "Confirm the change", "button")
    await follow(console, "Remove c:p77")
    await follow(console, "Confirm the change", "button")
    assert (await live.memory.teams())["c:founders"] == ["c:odile"]

    await visit(console, "access/change", type="add", subject="c:T", other="Odile")
    await expect(console.locator("#effect")).to_contain_text("opens 110 flows")
    await follow(console, "Next")
    await expect(console.locator("#effect tbody tr")).to_have_count(10)
    await live.memory.ingest(workspace(people, "c:late", team="c:T"))
    await follow(console, "Confirm the change", "button")
    await expect(banner(console)).to_contain_text("Nothing was changed")
    await expect(console.locator("#effect")).to_contain_text("opens 111 flows")
    await follow(console, "Confirm the change", "button")
    await expect(console.locator("#members li")).to_have_count(7)

    await visit(console, "access/change", type="trust", subject="c:dm", other="c:fuonders")
    await expect(console.get_by_role("alert")).to_contain_text("did you mean c:founders?")
    await expect(console.get_by_role("button", name="Confirm the change")).to_have_count(0)


async def test_an_erasure_takes_just_what_it_showed_and_only_once(live, console):
    memory = live.memory
    await memory.ingest(
        [said("d:eng", "d:fang", "My locker code is quokka", name="欧阳芳"), said("e:dm", "e:fang", "我对榴莲过敏")]
    )
    await memory.remember("d:fang", "desk", "by the window", channel="d:eng", speaker="d:lu")
    for subject, cause in (("d:eng", "is a channel, not a person"), ("d:fnag", "did you mean d:fang")):
        await visit(console, "erase", subject=subject)
        await expect(console.get_by_role("alert")).to_contain_text(cause)
    await console.get_by_label("Name or address").fill("欧阳芳")
    await follow(console, "Show what would go", "button")
    await expect(console.locator("#plan")).to_contain_text("2messages in all, in 1 channel")

    before = len(await memory.receipts())
    await console.get_by_label("to confirm").fill("yes")
    await console.get_by_role("button", name="Erase for good").click()
    await memory.link(["d:fang", "e:fang"])
    await console.get_by_label("to confirm").fill("d:fang")
    await follow(console, "Erase for good", "button")
    await expect(banner(console)).to_contain_text("Nothing was erased")
    await expect(console.locator("#plan")).to_contain_text("3messages in all, in 2 channels")
    assert len(await memory.receipts()) == before

    async with console.expect_navigation():
        await console.get_by_role("button", name="Erase for good").dblclick()
    await expect(banner(console)).to_contain_text("Erased 3 messages from every file")
    assert len(await memory.receipts()) == before + 1
    files = everything_in(memory.services.folder)
    assert b"quokka" not in files and "榴莲".encode() not in files


async def test_a_stale_tab_reverses_no_ruling_and_a_ruling_can_be_undone(live, console):
    async def values():
        return sorted(fact.value for fact in (await live.memory.card("Retreat")).facts)

    fact = await live.memory.remember("Retreat", "venue", "Fjord Hall", channel="f:a", speaker="f:ida")
    rival = (await live.memory.improve(fact.id, "contradict", value="Moor Lodge")).facts[-1]
    await visit(console, "conflicts")
    await live.memory.settle_conflict(fact.id, rival.id, "supersede")
    await console.locator("section", has_text="Fjord Hall").get_by_role("button", name="Keep the earlier value").click()
    await expect(banner(console)).to_contain_text("already settled")
    assert await values() == ["Moor Lodge"]

    await console.locator("#settled li", has_text="Moor Lodge replaces Fjord Hall").get_by_role("button").click()
    await expect(banner(console)).to_contain_text("undone")
    await console.locator("section", has_text="Fjord Hall").get_by_role("button", name="Keep the earlier value").click()
    await expect(banner(console)).to_contain_text("is settled")
    assert await values() == ["Fjord Hall"]


async def test_a_hit_and_a_key_point_in_a_long_message_come_into_view_and_lead_to_the_timeline(live, console):
    long = "\n".join([*["Nothing much to add here."] * 60, "我们决定周五下午3点去喝茶。", *["And so on."] * 60])
    later = [said("g:a", "g:bo", f"note {n}", at(days=2 + n // 10)) for n in range(70)]
    await live.memory.ingest([said("g:a", "g:wen", long, id="long"), *later])
    await live.memory.recompact("g:a#1")
    await visit(console, "search", q="茶", channel="g:a")
    await expect(console.locator(".found mark")).to_have_text("茶")
    await console.locator(".found .end a").first.click()
    await expect(console.locator(".hit")).to_be_in_viewport()
    await console.evaluate("scrollTo(0, 0)")
    await console.locator(".point", has_text="喝茶").click()
    await expect(console.locator(".quoted.lit").first).to_be_in_viewport()
    await console.locator(".moment").first.click()
    await expect(console.locator(".timeline [aria-current]")).to_contain_text("Nothing much")
    await expect(console.locator(".timeline [aria-current]")).to_be_in_viewport()


async def test_a_missing_segment_costs_only_its_blocks_and_shows_on_the_overview(live, console):
    await live.memory.ingest(
        [said("h:a", "h:una", "The Wombat launch is on May 9."), said("h:b", "h:una", "Wombat needs a logo")]
    )
    await live.memory.recompact("h:a#1")
    [segment] = (live.memory.services.folder / "cold").rglob((await live.memory.audit("h:a#1")).segment)
    content = segment.read_bytes()
    segment.unlink()
    try:
        await visit(console, "")
        await expect(console.get_by_role("alert")).to_contain_text(f"1 missing, such as {segment.name}")
        await visit(console, "search", q="Wombat")
        await expect(console.locator(".found li", has_text="May 9")).to_contain_text("these are its key points")
        await expect(console.locator(".found")).to_contain_text("needs a logo")
    finally:
        segment.write_bytes(content)


async def test_conversations_a_catch_up_digests_and_secrets_have_pages(live, console):
    now = datetime.now(UTC)
    question = said("i:help", "i:pia", "Does anyone have a spare monitor cable?", now)
    await live.memory.ingest(
        [room("i:help", "i:pia", name="kit"), question, said("i:ops", "i:pia", "The db password is hunter2x9", now)]
    )
    await visit(console, "channel/conversations", id="kit", state="open")
    await expect(console.locator("#conversations li")).to_contain_text("spare monitor cable")
    await console.locator("main").get_by_role("link", name="Catch up").click()
    await expect(console.locator("#report li .badge")).to_have_text("open")

    await follow(console, "Digests")
    await console.get_by_label("Post it in").fill("kit")
    await follow(console, "Schedule", "button")
    await expect(console.locator("#digests")).to_contain_text("Every day at 09:00")
    await console.locator("#digests li", has_text="kit").get_by_role("button", name="Stop").click()
    await expect(banner(console)).to_contain_text("i:help no longer gets a digest")

    await follow(console, "Secrets")
    await expect(console.locator("#secrets mark").first).to_have_text("[password]")
    assert "hunter2x9" not in await console.content()


async def test_the_keyboard_alone_reaches_a_key_points_source(live, console):
    await visit(console, "")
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
            {"type": "share", "source": channel, "team": f"{channel}T"},
            {"type": "team", "team": f"{channel}T", "members": [author]},
            said(channel, author, text, datetime.now(UTC), name=markup, id=markup),
        ]
    )
    with memory.services.database.write() as connection:  # an entry that will be set aside
        stream.append(connection, [stream.StreamEntry(0, 1, f"no{markup}", None, 0, b"{")])
    await memory.retry()
    await memory.recompact(f"{channel}#1")
    fact = await memory.remember("Zephyr", "depends on", markup, channel=channel, speaker=author)
    await memory.improve(fact.id, "contradict", value="Ledger")
    decision = (await ask(memory, "web:other", author, text)).decision
    await console.set_viewport_size({"width": 375, "height": 700})
    for path, query in {
        **dict.fromkeys(("", "channels", "access", "conflicts", "decisions", "log"), ()),
        "channel": {"id": channel},
        "channel/conversations": {"id": channel},
        "catch-up": {"within": channel},
        "channel/audience": {"id": channel},
        "message": {"channel": channel, "id": markup},
        "access/change": {"subject": channel, "kind": "person", "other": author},
        "team": {"id": f"{channel}T"},
        "decision": {"id": decision},
        "entity": {"name": "Zephyr"},
        "fact": {"id": fact.id},
        "search": {"q": f"Zephyr {markup}"},
        "erase": {"subject": author},
        "block": {"id": markup},
    }.items():
        await visit(console, path, **dict(query))
        assert markup in await console.locator("main").text_content(), path
        assert await console.locator("x-planted").count() == 0, path
        assert await console.evaluate("document.documentElement.scrollWidth") <= 375, path


async def test_the_theme_follows_the_system_until_it_is_switched(console):
    async def background():
        return await console.evaluate("getComputedStyle(document.body).backgroundColor")

    await visit(console, "")
    light = await background()
    await console.emulate_media(color_scheme="dark")
    assert await background() != light
    await console.get_by_label("Switch between light and dark").click()
    await console.reload()
    assert await background() == light
