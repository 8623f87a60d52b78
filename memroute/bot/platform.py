"""The interface between the reply loop and a chat platform, and helpers for rate limits and long messages."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from traceback import extract_tb
from typing import NamedTuple, Protocol

import regex

from memroute.bot.pending_replies import PendingReply
from memroute.errors import MemrouteError
from memroute.events import Event, Language, Message
from memroute.member_lists import ListKeeper

_BREAKS = (regex.compile(r"(?r)\n"), regex.compile(r"(?r)[.!?]\s|[。！？]"), regex.compile(r"(?r)\s"))
_GRAPHEME = regex.compile(r"\X")


class PlatformError(MemrouteError):
    """A platform refused a call or could not be reached. The message holds no token and no chat text.

    Raise it from `Platform.send` with `transient=True` to have the call tried again. `code` is the platform's own name
    for the error.
    """

    def __init__(self, message: str, *, code: str = "", transient: bool = False) -> None:
        super().__init__(message)
        self.code, self.transient = code, transient


@dataclass(frozen=True)
class Heard:
    """A new message that is meant for the bot: a DM, a mention, or a reply to it. Pass it to `Responder.hear`."""

    message: Message
    words: str  # its text without the mention of the bot
    direct: bool
    thread: str | None = None
    language: Language | None = None  # of the person's app, where the platform tells


class Received(NamedTuple):
    """What one delivery from a platform holds: the arguments for `Responder.hear`."""

    events: list[Event]
    heard: Heard | None = None  # its message is not among the events


class Platform(ListKeeper, Protocol):
    """What `Responder` needs in order to answer on a chat platform. Implement it and pass it to `Responder.attach`.

    `name` is the prefix of the platform's addresses, such as `slack`.
    """

    def split(self, text: str) -> list[str]:
        """Cut an answer into messages that are short enough for the platform."""

    def send(self, request: PendingReply, part: str) -> AsyncIterator[Message]:
        """Send one part as plain text, and yield the message that was sent.

        It is stored before the generator resumes.
        """


def describe(error: BaseException) -> str:
    """An error's description for logs and status.

    Other libraries' messages may quote a token or a chat, so those errors are given by type and place only.
    """
    if isinstance(error, MemrouteError):
        return str(error)
    places = [f" at {Path(frame.filename).name}:{frame.lineno}" for frame in extract_tb(error.__traceback__, -1)]
    return "".join([type(error).__name__, *places])


class RateLimit:
    """Allows at most `limit` uses for each key in any period of `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._seconds = limit, seconds
        self._uses: OrderedDict[str, deque[float]] = OrderedDict()  # the key used last comes last

    def wait(self, key: str = "") -> float:
        """Seconds until the key may be used again."""
        uses = self._uses.get(key, deque())
        return max(0, uses[0] + self._seconds - time.monotonic()) if len(uses) == self._limit else 0

    def take(self, key: str = "") -> bool:
        """Count one use, or return False if the limit has been reached."""
        if self.wait(key):
            return False
        now = time.monotonic()
        self._uses.setdefault(key, deque(maxlen=self._limit)).append(now)
        self._uses.move_to_end(key)
        while next(iter(self._uses.values()))[-1] + self._seconds < now:
            self._uses.popitem(last=False)
        return True

    async def enter(self, key: str = "") -> None:
        """Wait until a use is allowed, and count it."""
        while not self.take(key):
            await asyncio.sleep(self.wait(key))


def split(text: str, limit: int, size: Callable[[str], int] = len) -> list[str]:
    """Parts of at most `limit`, as `size` counts, cut at a line, a sentence or a word where one is near."""
    parts, start = [], 0
    while start < len(text):
        end, used = start, 0
        for grapheme in _GRAPHEME.finditer(text, start, start + limit + 1):
            used += size(grapheme[0])
            if used > limit:
                break
            end = grapheme.end()
        end = max(end, start + 1)
        if end < len(text):
            breaks = (pattern.search(text, (start + end) // 2, end) for pattern in _BREAKS)
            end = next((found.end() for found in breaks if found), end)
        parts.append(text[start:end].strip("\n").rstrip())
        start = end
    return [part for part in parts if part]
