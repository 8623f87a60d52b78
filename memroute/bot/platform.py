"""What the reply loop asks of a platform, and what a platform tells it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from traceback import extract_tb
from typing import Protocol

from memroute.errors import MemrouteError
from memroute.events import Message
from memroute.memory.member_lists import ListKeeper
from memroute.operations.conversing.replying import Language, Request


class PlatformError(MemrouteError):
    """A platform refused a call or could not be reached. The message holds no token and no chat text."""

    def __init__(self, message: str, *, code: str = "", passing: bool = False) -> None:
        super().__init__(message)
        self.code = code  # the platform's own name for it
        self.passing = passing  # the same call may work later


@dataclass(frozen=True)
class Heard:
    """A new message that is meant for the bot: a DM, a mention, or a reply to it."""

    message: Message
    words: str  # its text without the mention of the bot
    direct: bool
    thread: str | None = None
    language: Language | None = None  # of the person's app, where the platform tells


class Platform(ListKeeper, Protocol):
    def split(self, text: str) -> list[str]:
        """The text as messages that the platform accepts."""

    def send(self, request: Request, part: str) -> AsyncIterator[Message]:
        """Send one part as plain text, and yield it as it was sent. It has been recorded when this resumes."""


def describe(error: BaseException) -> str:
    """For logs and status. Other people's errors may quote a token or a message, so their words are left out."""
    if isinstance(error, MemrouteError):
        return str(error)
    places = [f" at {Path(frame.filename).name}:{frame.lineno}" for frame in extract_tb(error.__traceback__, -1)]
    return "".join([type(error).__name__, *places])
