"""History files in, events out. Importers know nothing of the store."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from memroute.errors import InvalidInputError
from memroute.transfer.formats.base import Hints, HistoryFile, Skipped, file_at, folder_files, zip_files
from memroute.transfer.formats.event_file import EventFile
from memroute.transfer.formats.link_sheet import read_links

__all__ = ["EventFile", "Hints", "HistoryFile", "Skipped", "open_history", "read_links"]

_NO_HINTS = Hints()


def _recognise(path: Path, hints: Hints, stack: ExitStack) -> HistoryFile:
    from memroute.transfer.formats.detect import export_among, format_of, reader_of  # slow: it imports every format

    if path.is_dir():
        return export_among(folder_files(path), hints, path.name)
    if path.exists() and not path.is_file():
        raise InvalidInputError("is a pipe or a device; save the history to a file first")
    file = stack.enter_context(path.open("rb"))
    if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
        return export_among(zip_files(stack.enter_context(zipfile.ZipFile(file))), hints, path.stem)
    if format := format_of(alone := file_at(path, path.parent)):
        return reader_of(format, [alone], [], hints, path.absolute().parent.name)
    return EventFile(file)


@contextmanager
def open_history(path: Path, hints: Hints = _NO_HINTS) -> Iterator[HistoryFile]:
    """Recognise a history by its content, whatever its name."""
    with ExitStack() as stack:
        try:
            history = _recognise(path, hints, stack)
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError, EOFError, zlib.error):
            raise InvalidInputError(f"{path}: the zip or file is damaged or cut short; download it again") from None
        except OSError as error:
            raise InvalidInputError(f"{path}: {error.strerror}") from None
        yield history
