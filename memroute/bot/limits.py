"""Limits on how often and how much: people's use of the bot, and the bot's use of a platform."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable

import regex

_BREAKS = (regex.compile(r"(?r)\n"), regex.compile(r"(?r)[.!?]\s|[。！？]"), regex.compile(r"(?r)\s"))
_GRAPHEME = regex.compile(r"\X")


class Window:
    """At most `limit` uses for each key in any `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._seconds = limit, seconds
        self._uses: OrderedDict[str, deque[float]] = OrderedDict()  # the key used last comes last

    def wait(self, key: str = "") -> float:
        """Seconds until the key may be used again."""
        uses = self._uses.get(key, deque())
        return max(0, uses[0] + self._seconds - time.monotonic()) if len(uses) == self._limit else 0

    def take(self, key: str = "") -> bool:
        if self.wait(key):
            return False
        now = time.monotonic()
        self._uses.setdefault(key, deque(maxlen=self._limit)).append(now)
        self._uses.move_to_end(key)
        while next(iter(self._uses.values()))[-1] + self._seconds < now:
            self._uses.popitem(last=False)
        return True

    async def enter(self, key: str = "") -> None:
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
