"""Streams the records of a large JSON file without loading it whole."""

import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple, cast
from zipfile import BadZipFile

MAX_RECORD_CHARACTERS = 8_000_000
NO_OBJECT = "is not a JSON object"
READ_ERRORS = (OSError, EOFError, UnicodeError, BadZipFile, NotImplementedError, zlib.error)

_WINDOW, _TREE_WINDOW, _CHUNK = 4096, 256, 65536  # characters
_DEEPEST = 100
_BETWEEN = re.compile(r'(?:[\s\ufeff\x1a,\[]++|\](?:\s*+\})?|\{\s*+"events"\s*+:\s*+\[)*+')
_LINE_START = re.compile(r'\n([ \t]*+)(\{"|[^\s}\]])')
_SPACE = re.compile(r"[\s\ufeff\x1a,]*")
_decode = json.JSONDecoder().raw_decode

Path = tuple[str | int, ...]


class JsonRecord(NamedTuple):
    """One object from a file, or the reason why it could not be read."""

    line: int
    number: int
    value: dict[str, Any]
    problem: str = ""  # where set, `value` is empty


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    # Bytes that are no text spoil their own record, not the file.
    return io.TextIOWrapper(file, encoding, errors="surrogateescape")


def read_fault(error: Exception) -> str:
    return f"cannot be read, nor what follows: {getattr(error, 'strerror', None) or 'the file is damaged or cut short'}"


class Cursor:
    """A buffered position in a JSON file, which tracks its line and column."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = as_text(file)
        self._buffer = ""
        self._offset = 0
        self.line = 1
        self.column = 0

    def peek(self, size: int) -> str:
        if len(self._buffer) - self._offset < size:
            self._buffer = self._buffer[self._offset :] + self._read(max(size, _CHUNK))
            self._offset = 0
        return self._buffer[self._offset : self._offset + size]

    def _read(self, size: int) -> str:
        return self._text.read(size)

    def advance(self, size: int) -> None:
        start, self._offset = self._offset, self._offset + size
        if newlines := self._buffer.count("\n", start, self._offset):
            self.line += newlines
            self.column = self._offset - self._buffer.rfind("\n", start, self._offset) - 1
        else:
            self.column += size

    def skip_punctuation(self) -> int:
        """Skip to the next record, and return how many more arrays were opened than closed."""
        depth = 0
        while (match := _BETWEEN.match(self.peek(_WINDOW))) and (passed := match[0]):
            depth += passed.count("[") - passed.count("]")
            self.advance(len(passed))
        return depth

    def take_object(self) -> dict[str, Any]:
        if self.peek(1) != "{":
            raise ValueError(NO_OBJECT)
        return cast(dict[str, Any], self.take_value())

    def take_value(self) -> Any:
        size = _WINDOW
        while True:
            window = self.peek(size)
            try:
                value, end = _decode(window)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot fix a fault that has a line end after it.
                if len(window) < size or window.find("\n", error.pos) >= 0:
                    raise ValueError(f"is not valid JSON ({error.msg.removesuffix(' at')})") from None
            except (RecursionError, ValueError):
                raise ValueError("is nested too deeply, or holds a number that is too long") from None
            else:
                self.advance(end)
                return value
            if size == MAX_RECORD_CHARACTERS:
                raise ValueError(f"is not valid JSON within the limit of {size:,} characters a record")
            size = min(size * 4, MAX_RECORD_CHARACTERS)

    def skip_record(self) -> None:
        """Go to the next line that opens a record, or is indented no deeper than this one."""
        indent = self.column
        while window := self.peek(_WINDOW):
            for match in _LINE_START.finditer(window):
                if len(match[1]) <= indent or match[2] == '{"':
                    self.advance(match.start(2))
                    return
            # The windows overlap, since a line's start may straddle two.
            self.advance(len(window) if len(window) < _WINDOW else _WINDOW // 2)

    def release(self) -> None:
        if not self._text.closed:
            self._text.detach()


def json_records(file: IO[bytes]) -> Iterator[JsonRecord]:
    """Every object in turn, and a record with a `problem` for whatever else is met. The file stays open."""
    cursor, number, depth, problem = None, 1, 0, ""
    try:
        cursor = Cursor(file)
        while True:
            depth += cursor.skip_punctuation()
            if not cursor.peek(1):
                break
            line, value, problem = cursor.line, {}, ""
            try:
                value = cursor.take_object()
            except UnicodeError:
                raise
            except ValueError as error:
                cursor.skip_record()
                problem = str(error)
                if cursor.line - line > 1:
                    problem += f"; reading resumes at line {cursor.line}"
                elif depth > 0 and not cursor.peek(1):
                    problem += "; the rest of the file is left out"
                depth = 0  # what was skipped may have held brackets
            yield JsonRecord(line, number, value, problem)
            number += 1
        if depth > 0:
            yield JsonRecord(cursor.line, number, {}, "is missing: the file is cut short")
    except READ_ERRORS as error:
        yield JsonRecord(cursor.line if cursor else 1, number, {}, read_fault(error))
    finally:
        if cursor:
            cursor.release()


class Leaf(NamedTuple):
    """A record, or a plain value outside every record. A path begins with the number of its top-level value."""

    path: Path
    line: int
    value: Any = None
    problem: str = ""


class _RepairingCursor(Cursor):
    """A cursor that also accepts the invalid escapes in Telegram Desktop's exports."""

    def _read(self, size: int) -> str:
        r"""Telegram Desktop writes control characters as \xNN, which is not JSON."""
        text = super()._read(size)
        if (len(text) - len(text.rstrip("\\"))) % 2:
            text += super()._read(1)
        return "\\\\".join(piece.replace("\\x", "\\u00") for piece in text.split("\\\\")) if "\\x" in text else text

    def next_mark(self) -> str:
        """The next character that is neither space nor a comma; empty at the end."""
        while (match := _SPACE.match(self.peek(_TREE_WINDOW))) and match[0]:
            self.advance(match.end())
        return self.peek(1)


class _Walk:
    """Walks a JSON document and yields its leaves."""

    def __init__(self, cursor: _RepairingCursor, lists: Collection[str]) -> None:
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
    """After a broken record, the start of the next one could not be found."""

    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


def json_leaves(file: IO[bytes], lists: Collection[str]) -> Iterator[Leaf]:
    """Every leaf in turn. An entry directly under a name in `lists` is a record, and is read whole."""
    cursor = None
    try:
        cursor = _RepairingCursor(file)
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
