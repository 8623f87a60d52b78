"""A small history, and ways to look at it, for the tests of compaction, erasure and backups."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import zstandard

from memroute.api import chat, messages
from memroute.services import open_services
from memroute.settings import load_settings
from tests.support.chat import at, everything_in, said, workspace

LATER = datetime(2100, 1, 1, tzinfo=UTC)
ANN, BOB, BOT = "slack:ann", "slack:bob", "slack:bot"
PLANS, OPS, ASK = "slack:plans", "slack:ops", "slack:ask"
KEY = "correct horse battery"
# Only Ann says these. The first three are their own stems, so they show in an index as well.
SECRETS = ("zanzibar", "quokka", "xylograph", "饕餮")


def history():
    """Two blocks in each of two channels. Ann and Bob share the first of each."""
    return [
        *workspace([ANN, BOB], PLANS, OPS, ASK),
        said(PLANS, ANN, "We decided that the Zanzibar launch moves to May 9.", at(0), id="p1", thread="p1"),
        said(PLANS, BOB, "Thanks! I will book the Lisbon venue for 40 people.", at(1), id="p2", thread="p1"),
        said(PLANS, BOB, "The Orion budget is 4,300 euros.", at(days=3), id="p3"),
        said(OPS, ANN, "My quokka xylograph arrives on Friday. 饕餮项目的预算是三十万。", at(5), id="o1", thread="o1"),
        said(OPS, BOB, "数据库迁移定在周五晚上十点。", at(6), id="o2", thread="o1"),
        said(OPS, BOB, "ok \x00 thanks\r\n", at(days=4), id="o3"),
    ]


def texts_of(events, *, but=None):
    return {e["id"]: e["text"] for e in events if e["type"] == "message" and e["author"] != but}


@contextmanager
def opened(folder):
    """With no background work, so that a test sees each step."""
    with open_services(folder, load_settings(folder)) as services:
        yield services


def records(services):
    return {m.id: m for channel in (PLANS, OPS, ASK) for m in messages.list_messages(services, channel).messages}


def originals(services):
    return {id: record.text for id, record in records(services).items()}


def block_of(services, id):
    record = records(services)[id]
    return next(block for block in messages.list_blocks(services, record.channel).blocks if block.id == record.block)


def recall(services, text):
    return chat.context(services, channel=ASK, speaker=BOB, text=text)


def segments(folder):
    return sorted((folder / "cold").iterdir())


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0xFF
    path.write_bytes(content)


def traces(folder, words=SECRETS):
    """The words that are in any file, or in any plain segment once it is decompressed."""
    content = everything_in(folder)
    for path in folder.rglob("*.zst"):
        with zstandard.open(path) as segment:
            content += segment.read()
    content = content.lower()
    return {word for word in words if word.encode() in content}


def is_sound(folder):
    with closing(sqlite3.connect(folder / "memroute.db")) as connection:
        return connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
