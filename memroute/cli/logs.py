"""The server's log, as plain lines or JSON. Only memroute's own words are known to hold no chat text or secret."""

import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime
from numbers import Number
from traceback import extract_tb

from memroute.errors import with_causes

log = logging.getLogger(__name__)


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {_message(record)}"]
        for error in _errors(record):
            lines += [f"  {type(error).__name__}", *(f"    {place}" for place in _places(error))]
        return "\n".join(lines)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"at": at, "level": record.levelname, "logger": record.name, "message": _message(record)}
        errors = [{"type": type(error).__name__, "stack": _places(error)} for error in _errors(record)]
        return json.dumps({**fields, "errors": errors} if errors else fields)


def log_to_stderr(*, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else _Plain())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)  # libraries' own notes may quote URLs with tokens
    logging.getLogger("memroute").setLevel(logging.INFO)
    logging.captureWarnings(True)
    if as_json:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.excepthook = lambda _kind, error, _trace: log.critical("the server crashed", exc_info=error)
    threading.excepthook = lambda crash: log.critical("a thread crashed", exc_info=crash.exc_value)


def _message(record: logging.LogRecord) -> str:
    """A library's message may quote chat, so it is cut to its first line, and only its numbers are filled in."""
    if record.name.partition(".")[0] == "memroute":
        return " ".join(record.getMessage().splitlines())  # an id must not pass for a line of its own
    message = str(record.msg)
    if record.args and isinstance(record.args, tuple):
        message %= tuple(value if isinstance(value, Number) else "..." for value in record.args)
    return message.strip().partition("\n")[0]


def _errors(record: logging.LogRecord) -> list[BaseException]:
    """The one that was logged, then what caused it. Their messages are never shown."""
    return with_causes(record.exc_info[1] if record.exc_info else None)


def _places(error: BaseException) -> list[str]:
    return [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in extract_tb(error.__traceback__)]
