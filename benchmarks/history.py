"""An endless team history, made of the public Ubuntu IRC logs (Kummerfeld et al. 2019, CC BY 4.0)."""

import itertools
import random
import re
from datetime import UTC, datetime, timedelta

TEAM, ASKER, ASK = "slack:T", "slack:asker", "slack:ask"
CHANNELS = 200
_LINE = re.compile(r"\[(\d\d):(\d\d)\] <(.+?)> ?(.*)")


def read_logs(folder):
    """For each log, its lines as (minute of the day, nick, text)."""
    paths = sorted(folder.glob("*.ascii.txt"))
    if not paths:
        raise SystemExit(f"{folder} holds no *.ascii.txt logs")
    matches = (map(_LINE.match, path.read_text(errors="replace").split("\n")) for path in paths)
    return [[(60 * int(m[1]) + int(m[2]), m[3], m[4]) for m in log if m] for log in matches]


def declarations():
    channels = [ASK, *(f"slack:C{number}" for number in range(CHANNELS))]
    public = [{"type": "channel", "channel": channel, "readers": "team", "team": TEAM} for channel in channels]
    return [{"type": "team", "team": TEAM, "members": [ASKER]}, *public]


def messages(logs):
    """Each log is a day in one of the channels. The logs repeat when they run out."""
    for day, log in enumerate(itertools.cycle(logs)):
        start, last = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day), 0
        for number, (minute, nick, text) in enumerate(log):
            last += (minute - last) % 720  # some logs use a 12-hour clock
            yield {
                "type": "message",
                "channel": f"slack:C{day % CHANNELS}",
                "id": f"{day}.{number}",
                "author": f"slack:{nick.encode().hex()}",
                "name": nick,
                "text": text,
                "at": (start + timedelta(minutes=last)).isoformat(),
            }


def questions(logs, count):
    """Questions that people really asked there."""
    asked = [text for log in logs[:15] for _, _, text in log if "?" in text and 6 <= len(text.split()) <= 25]
    return random.Random(1).sample(asked, count)
