"""How a long operation reports its progress."""

from collections.abc import Callable

# Told how much is done, and of how much.
Progress = Callable[[int, int], None]


def quietly(_done: int, _total: int) -> None:
    """Shows no progress."""
