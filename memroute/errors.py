"""The errors that memroute raises on purpose. Each message names its cause and holds no chat text."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_PROBLEMS_SHOWN = 5


class MemrouteError(Exception):
    """The base of every error below."""


class InvalidInputError(MemrouteError, ValueError):
    """An event, request, setting or file is not acceptable. Nothing was changed by it."""


class NotFoundError(MemrouteError, LookupError):
    """No channel, block, decision or token has that id."""


class StaleError(MemrouteError):
    """Things have changed since the preview or the page that a change was based on. Nothing was changed."""


class ForbiddenError(MemrouteError):
    """The token is not valid, or its role or its limits do not allow the call."""


class UnreachableError(MemrouteError):
    """A remote server did not answer, or not as it should. The call may or may not have taken effect."""


class StorageError(MemrouteError):
    """The data cannot be read or written: a full disk, a damaged file, a lock held too long."""


class NewerDataError(StorageError):
    """The data was written by a later version of memroute."""


def describe_fault(error: Exception) -> str:
    """For the log and `status`. A library's error may quote a message, so only its type is given."""
    return str(error) if isinstance(error, MemrouteError | OSError) else type(error).__name__


def with_causes(error: BaseException | None) -> list[BaseException]:
    """The error, then what caused it, and so on."""
    chain: list[BaseException] = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return chain


def stack_of(error: BaseException | None) -> BaseException | None:
    """For a log record's `exc_info`: the stacks of the error and its causes, without their messages.

    A message may quote a chat, and a host program's log handlers would print it.
    """
    stack: BaseException | None = None
    for each in reversed(with_causes(error)):
        bare: BaseException = type(type(each).__name__, (Exception,), {"__module__": type(each).__module__})()
        bare.__cause__, stack = stack, bare.with_traceback(each.__traceback__)
    return stack


def describe_problems(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's findings as `events[3].at: why`, without the offending values."""
    lines = []
    for problem in problems:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        reason = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{place}: {reason}" if place else reason)
    more = len(lines) - _PROBLEMS_SHOWN
    return "; ".join(lines[:_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of what only an optional install has."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            f"{purpose} needs {error.name}, which is not installed; from the source folder, pip install '.[{extra}]'"
        ) from None


@contextmanager
def as_storage_error(what: str, kind: type[Exception] = OSError) -> Iterator[None]:
    """Turn an error of this kind inside the block into a StorageError that reads `what: cause`."""
    try:
        yield
    except kind as error:
        raise StorageError(f"{what}: {getattr(error, 'strerror', None) or error}") from None
