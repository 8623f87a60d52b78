"""Streams a JSON document whose records lie deep inside it, such as the messages of each chat in a list of chats."""

import re
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

from memroute.importers.json_records import READ_ERRORS, Cursor, read_fault

Path = tuple[str | int, ...]

_DEEPEST = 100
_WINDOW = 256
_SPACE = re.compile(r"[\s\ufeff\x1a,]*")


class Leaf(NamedTuple):
    """A record, or a plain value outside every record. A path begins with the number of its top-level value."""

    path: Path
    line: int
    value: Any = None
    problem: str = ""


class _MendingCursor(Cursor):
    def _read(self, size: int) -> str:
        r"""Telegram Desktop writes control characters as \xNN, which is not JSON."""
        text = super()._read(size)
        if (len(text) - len(text.rstrip("\\"))) % 2:
            text += super()._read(1)
        return "\\\\".join(piece.replace("\\x", "\\u00") for piece in text.split("\\\\")) if "\\x" in text else text

    def next_mark(self) -> str:
        """The next character that is neither space nor a comma; empty at the end."""
        while (match := _SPACE.match(self.peek(_WINDOW))) and match[0]:
            self.advance(match.end())
        return self.peek(1)


class _Walk:
    def __init__(self, cursor: _MendingCursor, lists: Collection[str]) -> None:
        self._cursor, self._lists = cursor, lists

    def top(self) -> Iterator[Leaf]:
        """The values of an array count as if they stood one after another."""
        number, is_in_array = 0, False
        while mark := self._cursor.next_mark():
            if mark == "[]"[is_in_array]:
                is_in_array = not is_in_array
                self._cursor.advance(1)
            else:
                yield from self._value((number,))
                number += 1
        if is_in_array:
            raise ValueError("the file is cut short")

    def _value(self, path: Path) -> Iterator[Leaf]:
        cursor = self._cursor
        opening, line = cursor.next_mark(), cursor.line
        if opening not in ("{", "["):
            yield Leaf(path, line, cursor.take_value())
            return
        if len(path) > _DEEPEST:
            raise ValueError("is nested too deeply")
        cursor.advance(1)
        closing, count = "}" if opening == "{" else "]", 0
        while (mark := cursor.next_mark()) != closing:
            if not mark:
                raise ValueError("the file is cut short")
            inner = (*path, self._key() if opening == "{" else count)
            count += 1
            yield from self._record(inner) if path[-1] in self._lists else self._value(inner)
        cursor.advance(1)
        if not count:
            yield Leaf(path, line)

    def _key(self) -> str:
        key = self._cursor.take_value()
        if not isinstance(key, str) or self._cursor.next_mark() != ":":
            raise ValueError("is not valid JSON (a name and a colon are expected)")
        self._cursor.advance(1)
        return key

    def _record(self, path: Path) -> Iterator[Leaf]:
        cursor = self._cursor
        cursor.next_mark()
        line, column = cursor.line, cursor.column
        try:
            yield Leaf(path, line, cursor.take_value())
        except UnicodeError:
            raise
        except ValueError as error:
            cursor.skip_record()
            # Anywhere but at the next record of the same list, messages could land in the wrong chat.
            if not column or cursor.column != column or cursor.peek(1) != "{":
                raise _LostError(line, str(error)) from None
            yield Leaf(path, line, problem=str(error))


class _LostError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


def json_leaves(file: IO[bytes], lists: Collection[str]) -> Iterator[Leaf]:
    """Whatever lies directly under a name in `lists` is a record, and is read whole. The file stays open."""
    cursor = None
    try:
        cursor = _MendingCursor(file)
        yield from _Walk(cursor, lists).top()
    except READ_ERRORS as error:
        yield Leaf((), cursor.line if cursor else 1, problem=read_fault(error))
    except _LostError as error:
        yield Leaf((), error.line, problem=f"{error.reason}; the rest of the file is left out")
    except ValueError as error:
        yield Leaf((), cursor.line if cursor else 1, problem=f"{error}; the rest of the file is left out")
    finally:
        if cursor:
            cursor.release()
