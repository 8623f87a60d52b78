"""Times every page of the console, on the memory that `scale` left in the --keep folder or else on a new one."""

import re
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import irc, team
from benchmarks.corpora import Question
from benchmarks.options import Options, Row
from benchmarks.server import TOKEN, Server, serving
from benchmarks.timing import seconds

MESSAGES = 10_000
_CHANNEL, _OTHER = team.channel(0), team.channel(1)
_ASKING = team.request(Question("how do I mount an ntfs drive?"))
_VISITS = 5


def pages(options: Options) -> Iterator[Row]:
    with (
        TemporaryDirectory() as scratch,
        serving(options.keep or Path(scratch)) as server,
        httpx.Client(base_url=f"{server.url}/console", timeout=60) as browser,
    ):
        if not server.call("/v1/status")["messages"]:
            said = islice(irc.messages(options.folder), options.messages or MESSAGES)
            server.ingest(chain(team.declarations(irc.ROOMS), map(team.event, said)))
        server.wait_for_background()

        def form(page: str, **fields: str) -> dict[str, str]:
            return {"csrf": re.findall(r'name="csrf" value="(\w+)"', browser.get(page).text)[0], **fields}

        browser.post("/sign-in", data=form("/sign-in", token=TOKEN))
        for path, query in list(_addresses(server)):
            yield _time(" ".join([path, *query]), partial(browser.get, path, params=query))
        asking = form("/ask", **{name: _ASKING[name] for name in ("channel", "speaker", "text")})
        yield _time("/ask", partial(browser.post, "/ask", data=asking))


def _addresses(server: Server) -> Iterator[tuple[str, dict[str, str]]]:
    """Each is a path and its query."""
    decision = server.call("/v1/context", _ASKING)["decision"]
    message = server.call(f"/v1/messages?channel={_CHANNEL}")["messages"][0]
    fact = server.call("/v1/facts/recall", {"text": "ubuntu version"})["facts"][0]
    for path in ("/", "/channels", "/access", "/review", "/decisions", "/entities", "/conflicts", "/log"):
        yield path, {}
    yield "/channel", {"id": _CHANNEL}
    yield "/channel", {"id": _CHANNEL, "person": message["author"]}
    yield "/channel/audience", {"id": _CHANNEL}
    yield "/access/change", {"type": "share", "subject": _CHANNEL, "kind": "target", "other": _OTHER}
    yield "/block", {"id": message["block"]}
    yield "/decision", {"id": decision}
    yield "/entity", {"name": fact["subject"] or message["author"]}
    yield "/fact", {"id": fact["id"]}
    yield "/search", {"q": _ASKING["text"]}
    yield "/erase", {"kind": "channel", "subject": _CHANNEL}


def _time(page: str, visit: Callable[[], httpx.Response]) -> Row:
    times = [1000 * seconds(lambda: visit().raise_for_status()) for _ in range(_VISITS)]
    return {"page": page, "first visit, ms": round(times[0]), "median, ms": round(statistics.median(times))}
