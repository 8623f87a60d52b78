"""Times context and every page of the console, on the memory that `speed.py --keep FOLDER` leaves.

python benchmarks/pages.py IRC_FOLDER FOLDER
"""

import re
import statistics
import sys
import time
from pathlib import Path

import history
import httpx
from speed import TOKEN, serving

CHANNEL, OTHER = "slack:C1", "slack:C2"
QUESTION = "how do I mount an ntfs drive?"
VISITS = 5


def pages(server):
    """Each is a path and its query."""
    decision = server.call("/v1/context", {"channel": history.ASK, "speaker": history.ASKER, "text": QUESTION})[
        "decision"
    ]
    message = server.call(f"/v1/messages?channel={CHANNEL}")["messages"][0]
    fact = server.call("/v1/facts/recall", {"text": "ubuntu version"})["facts"][0]
    yield from (
        (path, {}) for path in ("/", "/channels", "/access", "/review", "/decisions", "/entities", "/conflicts", "/log")
    )
    yield "/channel", {"id": CHANNEL}
    yield "/channel", {"id": CHANNEL, "person": message["author"]}
    yield "/channel/audience", {"id": CHANNEL}
    yield "/access/change", {"type": "share", "subject": CHANNEL, "kind": "target", "other": OTHER}
    yield "/block", {"id": message["block"]}
    yield "/decision", {"id": decision}
    yield "/entity", {"name": fact["subject"] or message["author"]}
    yield "/fact", {"id": fact["id"]}
    yield "/search", {"q": QUESTION}
    yield "/erase", {"kind": "channel", "subject": CHANNEL}


def report(label, visit):
    times = []
    for _ in range(VISITS):
        started = time.perf_counter()
        visit().raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    print(f"{label}: first {times[0]:.0f} ms, median {statistics.median(times):.0f} ms", flush=True)


def main():
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    with (
        serving(Path(sys.argv[2]), embeddings=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{server.port}/console", timeout=60) as browser,
    ):

        def form(page, **fields):
            return {"csrf": re.search(r'name="csrf" value="(\w+)"', browser.get(page).text)[1], **fields}

        print("context:", server.ask(history.questions(history.read_logs(Path(sys.argv[1])), 400)))
        print("resident:", server.resident())
        browser.post("/sign-in", data=form("/sign-in", token=TOKEN))
        for path, query in list(pages(server)):
            report(" ".join([path, *query]), lambda path=path, query=query: browser.get(path, params=query))
        asking = form("/ask", channel=history.ASK, speaker=history.ASKER, text=QUESTION)
        report("/ask", lambda: browser.post("/ask", data=asking))


if __name__ == "__main__":
    main()
