"""The console and the web chat in a browser, behind both HAProxy files in deploy/."""

import re
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from memroute.adapters.webchat import visitor_token
from tests.support.browser import browser, profile  # noqa: F401
from tests.support.engines import Engine, free_port, require
from tests.support.fake_telegram import ANN, FakeTelegram
from tests.support.live import PATIENCE, WEB_SECRET, serving
from tests.support.manual import ROOT

expect = pytest.importorskip("playwright.async_api").expect
expect.set_options(timeout=PATIENCE * 1000)

NEW_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 -keyout - -out -"
)
SECRET = "My passport number is X7291"


class HAProxy(Engine):
    """TLS, then the cluster's balancer, then one node. Only the addresses differ from the files."""

    program = "haproxy"
    not_ready = (OSError,)

    def __init__(self, node):
        self._node = urlsplit(node).netloc

    def prepare(self):
        (self.folder / "memroute.pem").write_bytes(subprocess.check_output(NEW_CERTIFICATE.split()))
        config = "".join((ROOT / "deploy" / name).read_text() for name in ("haproxy.cfg", "haproxy-tls.cfg"))
        for pattern, local in {
            r"resolvers containers\n.*| resolvers containers init-addr none": "",
            r"(?<=bind ):8700|127\.0\.0\.1:8700": f"127.0.0.1:{free_port()}",
            # As in a container, the node is not called from 127.0.0.1, and so does not trust X-Forwarded-Proto.
            r"server-template (\w+) .*": rf"server \1 {self._node} source 127.0.0.2",
            r":443": f"127.0.0.1:{self.port}",
            r"/etc/haproxy/": "",
        }.items():
            config, count = re.subn(pattern, local, config)
            assert count, pattern
        (self.folder / "haproxy.cfg").write_text(config)

    def command(self):
        return [self.program, "-db", "-f", "haproxy.cfg"]

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


async def test_a_visitor_links_telegram_and_the_operator_sees_it(data, browser):  # noqa: F811
    require(HAProxy.program)
    async with (
        FakeTelegram() as telegram,
        serving(data, token="secret", telegram=telegram.settings, webchat={"secret": WEB_SECRET}) as live,
        profile(browser, ignore_https_errors=True) as context,
    ):
        with HAProxy(live.url) as proxy:
            url, page = f"https://127.0.0.1:{proxy.port}", await context.new_page()

            async def ask(text):
                answers = await page.locator("li.assistant").count()
                await page.get_by_role("textbox").fill(text)
                await page.get_by_role("textbox").press("Enter")
                return await page.locator("li.assistant").nth(answers).inner_text()

            await telegram.ask(ANN, ANN, SECRET)
            await page.goto(f"{url}/chat#token={visitor_token(WEB_SECRET, 'ann', 'Ann')}")
            assert "X7291" not in await ask("what is my passport number?")
            await telegram.ask(ANN, ANN, re.search(r"link \S+", await ask("link"))[0])
            assert SECRET in await ask("what is my passport number?")

            await page.goto(f"{url}/console")
            await page.locator("input[name=token]").fill("secret")
            await page.locator("input[name=token]").press("Enter")
            await page.wait_for_url(f"{url}/console/")
            assert [(cookie["secure"], cookie["httpOnly"]) for cookie in await context.cookies()] == [(True, True)]
            await page.goto(f"{url}/console/access")
            for identity in ("web:ann", f"telegram:{ANN}"):
                await expect(page.locator("main")).to_contain_text(identity)
            assert (await page.goto(f"{url}/metrics")).status == 403
