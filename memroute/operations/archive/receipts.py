"""Copies of erasures' receipts outside the store, for a restore of an older backup to apply."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from memroute.coldstore import ColdStore, open_objects
from memroute.errors import InvalidInputError, StorageError
from memroute.files import write_durably
from memroute.operations.parts import RECEIPTS_FOLDER, STORE_FILE
from memroute.records import Receipt
from memroute.settings import Settings


def file_in_folder(data: Path, receipts: Iterable[Receipt]) -> None:
    folder = data / RECEIPTS_FOLDER
    try:
        for receipt in receipts:
            folder.mkdir(mode=0o700, exist_ok=True)
            write_durably(folder / f"{receipt.id}.json", _content(receipt))
    except OSError as error:
        raise StorageError(f"a receipt cannot be written in {folder}: {error.strerror}") from None


def file_in_bucket(settings: Settings, receipts: Iterable[Receipt]) -> None:
    """No node's folder has them all, and any node may be thrown away."""
    if settings.cold:
        bucket = open_objects(_beside(settings.cold.url))
        for receipt in receipts:
            bucket.put(f"{receipt.id}.json", _content(receipt))


def gather(data: Path, places: Sequence[Path | str], *, may_be_none: bool) -> list[Receipt]:
    """The data folder's own, and those in each place: a data folder, a folder of receipts, or a cold store's URL.

    Finding none is an error, unless a memory's own folder or bucket shows that nothing was ever erased.
    """
    found = list(_in_folder(data / RECEIPTS_FOLDER))
    for place in places:
        if isinstance(place, str) and place.startswith("s3://"):
            found += _in_bucket(place)
            may_be_none = True
            continue
        folder = Path(place)
        if not folder.is_dir():
            raise InvalidInputError(f"the receipts folder {folder} does not exist")
        found += _in_folder(folder / RECEIPTS_FOLDER if _is_data_folder(folder) else folder)
        may_be_none |= _is_data_folder(folder)
    if not (found or may_be_none):
        raise InvalidInputError(
            "no erasure receipts were found, so a restore would bring back whatever was erased since the backup. "
            "Name the old data folder or a copy of its `erasures` with --receipts, or pass --no-receipts if there "
            "are none"
        )
    return found


def _is_data_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RECEIPTS_FOLDER, STORE_FILE))


def _in_folder(folder: Path) -> Iterator[Receipt]:
    for path in sorted(folder.glob("*.json")):
        try:
            yield Receipt.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise _unreadable(path) from None


def _in_bucket(url: str) -> Iterator[Receipt]:
    if ColdStore(url).owner() is None:  # a slip of the pen must not bring erased data back
        raise InvalidInputError(f"{url} is not a memory's cold store, so it has no receipts")
    bucket = open_objects(_beside(url))
    for name in bucket.sizes():
        try:
            yield Receipt.model_validate_json(bucket.get(name))
        except ValidationError:
            raise _unreadable(f"{_beside(url)}/{name}") from None


def _beside(url: str) -> str:
    return f"{url.rstrip('/')}/{RECEIPTS_FOLDER}"


def _content(receipt: Receipt) -> bytes:
    return receipt.model_dump_json(exclude={"finished_at"}).encode()


def _unreadable(place: Path | str) -> InvalidInputError:
    return InvalidInputError(f"{place} cannot be read as an erasure's receipt, so nothing was restored")
