"""History files in, events out. Importers know nothing of the store."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from memroute.errors import InvalidInputError
from memroute.importers.archive import folder_files, zip_files
from memroute.importers.event_file import EventFile
from memroute.importers.history import History, Skipped
from memroute.importers.links import read_links
from memroute.importers.slack_export import SlackExport

__all__ = ["History", "Skipped", "open_history", "read_links"]


def _recognise(path: Path, stack: ExitStack) -> History:
    if path.is_dir():
        return SlackExport(folder_files(path))
    if path.exists() and not path.is_file():
        raise InvalidInputError("is a pipe or a device; save the history to a file first")
    file = stack.enter_context(path.open("rb"))
    if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
        return SlackExport(zip_files(stack.enter_context(zipfile.ZipFile(file))))
    return EventFile(file)


@contextmanager
def open_history(path: Path) -> Iterator[History]:
    """Recognise a history by its content, whatever its name."""
    with ExitStack() as stack:
        try:
            history = _recognise(path, stack)
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
            raise InvalidInputError(f"{path}: the zip is damaged or cut short; download it again") from None
        except OSError as error:
            raise InvalidInputError(f"{path}: {error.strerror}") from None
        yield history
