"""A real Chromium for tests. Import both fixtures: `from browser import browser, page  # noqa: F401`."""

import os
import shutil

import pytest

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
async def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        _unavailable("no Chromium is on PATH; on Debian, `apt-get install chromium`")
    try:
        from playwright.async_api import async_playwright
    except ModuleNotFoundError:
        _unavailable("playwright is not installed; it comes with memroute[dev]")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield launched
        await launched.close()


@pytest.fixture
async def page(browser):
    """A page on which a script error, or a breach of the content security policy, fails the test."""
    opened, problems = await browser.new_page(locale="en-US"), []
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield opened
    assert not problems
