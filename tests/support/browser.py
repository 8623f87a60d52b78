"""A real Chromium for tests. Import both fixtures: `from browser import browser, page  # noqa: F401`."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@asynccontextmanager
async def launching():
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


@asynccontextmanager
async def profile(browser, **options):
    """A fresh browser profile in which a script error, or a breach of the content security policy, fails the test."""
    async with await browser.new_context(**{"locale": "en-US", **options}) as context:
        problems = []
        context.on("weberror", lambda error: problems.append(str(error.error)))
        context.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield context
    assert not [problem for problem in problems if "frame-ancestors" not in problem]  # those are other sites' breaches


@pytest.fixture
async def browser():
    async with launching() as launched:
        yield launched


@pytest.fixture
async def page(browser):
    async with profile(browser) as context:
        yield await context.new_page()
