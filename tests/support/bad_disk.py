"""Uses a memory on a real file system that is full or read-only, and prints what happened as JSON.

unshare -rm python bad_disk.py SOURCE SCRATCH
"""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from memroute import Memory, Settings
from memroute.server.app import create_app
from memroute.store import database
from tests.support.archive import BOB, OPS
from tests.support.chat import said
from tests.support.command_line import run

TOKEN = "a token of enough characters"


def fill(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def remount(disk, how):
    subprocess.run(["mount", "-o", f"remount,bind,{how}", disk], check=True)


def copy_off(data, name, scratch):
    kinds = {"backup": "tar", "export": "jsonl"}
    return [run(command, scratch / f"{name}.{suffix}", "--data", data).code for command, suffix in kinds.items()]


async def serve_while_it_fills(disk, scratch):
    database._UNHEALTHY_SECONDS = 0
    async with Memory(disk / "data", Settings(token=TOKEN)) as memory:
        transport, headers = httpx.ASGITransport(create_app(memory)), {"Authorization": f"Bearer {TOKEN}"}
        async with httpx.AsyncClient(transport=transport, base_url="http://test", headers=headers) as client:

            async def statuses():
                sent = await client.post("/v1/events", json={"events": [said(OPS, BOB, "word " * 50_000)]})
                await asyncio.sleep(0.6)  # readiness reuses its last result
                return [sent.status_code, (await client.get("/readyz")).status_code]

            fill(disk)
            seen = {"serving, full": await statuses()}
            await memory.backup(scratch / "open.tar")
            await memory.export(scratch / "open.jsonl")
            (disk / "filler").unlink()
            return seen | {"serving, freed": await statuses()}


def main(source, scratch):
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    seen = {}
    for state in ("closed", "crashed"):
        data = shutil.copytree(source / state, disk / "data")
        remount(disk, "ro")
        seen[f"{state}, read-only"] = copy_off(data, f"{state}-read-only", scratch)
        remount(disk, "rw")
        fill(disk)
        seen[f"{state}, full"] = copy_off(data, f"{state}-full", scratch)
        (disk / "filler").unlink()
        shutil.rmtree(data)
    shutil.copytree(source / "closed", disk / "data")
    print(json.dumps(seen | asyncio.run(serve_while_it_fills(disk, scratch))))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
