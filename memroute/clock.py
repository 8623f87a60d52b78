"""Time as the store keeps it: whole microseconds since 1970, UTC."""

import threading
import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
BEGINNING = -(2**62)
END = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_lock = threading.Lock()
_last = 0


def now() -> int:
    """The current time. It never repeats, so that events stamped on arrival keep their order."""
    global _last
    with _lock:
        _last = max(_last + 1, time.time_ns() // 1000)
        return _last


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _TICK


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _TICK
