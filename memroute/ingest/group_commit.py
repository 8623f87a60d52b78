"""Lets writes that arrive together share one transaction, and so one wait for the disk."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Write = TypeVar("Write")
Outcome = TypeVar("Outcome")


class GroupCommit(Generic[Write, Outcome]):
    """A caller who finds nobody writing commits its own write and all that are waiting. Nobody waits for company."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Write, Future[Outcome]]] = []
        self._is_writing = False
        self._changed = threading.Condition()

    def run(self, write: Write, commit: Callable[[Sequence[Write]], Sequence[Outcome]]) -> Outcome:
        """Return this write's outcome once it is committed. If `commit` raises, the whole group gets the error."""
        outcome = Future[Outcome]()
        with self._changed:
            self._waiting.append((write, outcome))
            self._changed.wait_for(lambda: outcome.done() or not self._is_writing)
            if outcome.done():
                return outcome.result()
            group, self._waiting, self._is_writing = self._waiting, [], True
        try:
            # In a context of its own, since the limits of one caller's token must not apply to the others' writes.
            results = contextvars.Context().run(commit, [each for each, _ in group])
            for (_, future), result in zip(group, results, strict=True):
                future.set_result(result)
        except BaseException as error:
            for _, future in group:
                future.set_exception(error)
        finally:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
        return outcome.result()
