"""The reply loop and the chat commands, written once for every platform."""

from memroute.bot.platform import Heard, Platform, PlatformError
from memroute.bot.responder import Handler, Question, Responder

__all__ = ["Handler", "Heard", "Platform", "PlatformError", "Question", "Responder"]
