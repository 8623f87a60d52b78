"""Shows that each importer reads a file of any size in bounded memory and linear time.

    python benchmarks/big_files.py [FORMAT ...] [--megabytes 100 1000] [--whole]

Each file is generated in a temporary folder, read to its end in a new process, and removed. The figures are that
process's CPU time and peak resident memory. A message has about 2,000 characters of English and Chinese, and no JSON
document has a line break. With --whole the process is `memroute import --no-embed`, and a message is one sentence in a
record of 50 kB, since otherwise the figures would be those of ingest.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

READ = """
import sys, pathlib
from memroute.events import Message
from memroute.transfer.formats import open_history
with open_history(pathlib.Path(sys.argv[1])) as history:
    print('{"messages": %d}' % sum(isinstance(entry, Message) for entry in history.records()))
"""
START = datetime(2015, 1, 13, tzinfo=UTC)
A_CONVERSATION, A_DAY_FILE = 20, 1000


class Post(NamedTuple):
    id: int
    at: datetime
    person: int
    text: str
    ignored: str


def post(id: int, whole: bool) -> Post:
    sentences = (f"Build {id * 31 + n} of the Atlas gateway is ready for review，请看一下。" for n in count())
    text = " ".join(next(sentences) for _ in range(1 if whole else 36))
    return Post(id, START + timedelta(minutes=id), 1 + id % 7, text, "0123456789" * 5000 * whole)


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def listed(opening: str, records: Iterable[Any], closing: str) -> Iterator[str]:
    yield opening
    yield from ("," * bool(place) + dumps(record) for place, record in enumerate(records))
    yield closing


def runs(posts: Iterator[Post], size: int) -> Iterator[list[Post]]:
    while run := [each for _, each in zip(range(size), posts, strict=False)]:
        yield run


def telegram(posts: Iterator[Post]) -> Iterator[str]:
    records = (
        {"id": p.id, "date": p.at.isoformat(), "from_id": f"user{p.person}", "text": p.text, "thumbnail": p.ignored}
        for p in posts
    )
    return listed('{"name": "Crew", "type": "private_supergroup", "id": 7, "messages": [', records, "]}")


def discord(posts: Iterator[Post]) -> Iterator[str]:
    records = (
        {"id": p.id, "timestamp": p.at.isoformat(), "author": {"id": p.person}, "content": p.text, "emojis": p.ignored}
        for p in posts
    )
    return listed('{"guild": {"id": "1"}, "channel": {"id": "7"}, "messages": [', records, "]}")


def chatgpt(posts: Iterator[Post]) -> Iterator[str]:
    def node(p: Post) -> dict[str, Any]:
        said = {"author": {"role": "user"}, "create_time": p.at.timestamp(), "content": {"parts": [p.text]}}
        return {"parent": str(p.id - 1), "message": said | {"metadata": {"search": p.ignored}}}

    chats = ({"id": run[0].id, "mapping": {p.id: node(p) for p in run}} for run in runs(posts, A_CONVERSATION))
    return listed("[", chats, "]")


def mem0(posts: Iterator[Post]) -> Iterator[str]:
    records = ({"id": p.id, "memory": p.text, "user_id": p.person, "metadata": p.ignored} for p in posts)
    return listed('{"results": [', records, "]}")


def events(posts: Iterator[Post]) -> Iterator[str]:
    for p in posts:
        said = {"type": "message", "channel": "web:crew", "id": p.id, "author": f"web:{p.person}", "text": p.text}
        yield f"{dumps(said)}{' ' * len(p.ignored)}\n"


def whatsapp(posts: Iterator[Post]) -> Iterator[str]:
    for p in posts:
        header = f"{p.at:%d/%m/%Y, %H:%M} - "
        yield f"{header}Person {p.person}: {p.text}\n"
        if p.ignored:
            yield f"{header}{p.ignored}\n"  # a notice


def write_slack_zip(path: Path, posts: Iterator[Post]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("channels.json", dumps([{"id": "C1", "name": "crew", "members": ["U1"]}]))
        for run in runs(posts, A_DAY_FILE):
            day = [
                {"ts": f"{p.at.timestamp():.6f}", "user": f"U{p.person}", "text": p.text, "x": p.ignored} for p in run
            ]
            archive.writestr(f"crew/{run[0].at:%Y-%m-%d}-{run[0].id}.json", dumps(day))


def write_chatgpt_zip(path: Path, posts: Iterator[Post]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("user.json", dumps({"id": "ann"}))
        with archive.open("conversations.json", "w", force_zip64=True) as file:
            file.writelines(piece.encode() for piece in chatgpt(posts))


def plain(pieces: Callable[[Iterator[Post]], Iterator[str]]) -> Callable[[Path, Iterator[Post]], None]:
    def write(path: Path, posts: Iterator[Post]) -> None:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(pieces(posts))

    return write


WRITERS = {
    **{each.__name__: plain(each) for each in (telegram, discord, mem0, events, whatsapp)},
    "chatgpt-zip": write_chatgpt_zip,
    "slack-zip": write_slack_zip,
}


def measure(format: str, megabytes: int, whole: bool) -> str:
    sample = post(1000, whole)
    messages = megabytes * 10**6 // len((sample.text + sample.ignored).encode()) + 1
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[format](path := Path(folder, "history"), (post(id, whole) for id in range(1, messages + 1)))
        importing = ["-m", "memroute", "import", "--no-embed", "--json", "--data", f"{folder}/data"]
        command = [sys.executable, *(importing if whole else ["-c", READ]), str(path)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            printed = b"".join(process.stdout or ())
            _, status, usage = os.wait4(process.pid, 0)
        if status or json.loads(printed)["messages"] != messages:
            sys.exit(f"{format}: not all of the {messages:,} messages were read")
        return (
            f"{format:<12}{megabytes:>6,} MB ({path.stat().st_size / 1e6:,.0f} on disk){messages:>9,} messages"
            f"{usage.ru_utime + usage.ru_stime:>7.1f} s of CPU{usage.ru_maxrss >> 10:>6,} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"of {', '.join(WRITERS)}; by default all")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000], help="of messages, unpacked")
    parser.add_argument("--whole", action="store_true")
    options = parser.parse_args()
    for format in options.formats or WRITERS:
        for megabytes in options.megabytes:
            print(measure(format, megabytes, options.whole), flush=True)


if __name__ == "__main__":
    main()
