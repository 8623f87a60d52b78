"""What the readers of history files share: the files of an export, and what every format offers."""

import hashlib
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Any, Literal, NamedTuple, Protocol, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    OnErrorOmit,
    StringConstraints,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from memroute.errors import InvalidInputError, describe_problems
from memroute.events import MAX_FILES, Edit, Event, File, Message, Reaction, whole_number_as_text
from memroute.text.parts import clean_name, clean_url
from memroute.transfer.formats.json_stream import READ_ERRORS, Leaf, json_leaves, read_fault
from memroute.transfer.formats.records import FileRecord

DateOrder = Literal["dmy", "mdy", "ymd"]

MAX_UNPACKED_BYTES = 100 * 2**30
MAX_PACKING_RATIO = 200
_ANY_RATIO_BYTES = 100 * 2**20
_SUFFIXES = (".json", ".txt")
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_FILES_NAMED = 10
_LONGEST_EMOJI = 100

T = TypeVar("T")


@dataclass(frozen=True)
class Skipped:
    """A record that could not be taken as it stands. Neither field holds message text."""

    place: str
    reason: str


Entry = Event | FileRecord | Skipped


def _none_stored(channel: str, ids: Iterable[str]) -> Mapping[str, bool]:
    return {}


@dataclass(frozen=True)
class Hints:
    """What the operator knows and a file does not say."""

    zone: tzinfo = UTC
    date_order: DateOrder | None = None
    bots: frozenset[str] = frozenset()  # identities, bare ids or display names
    into: str | None = None
    # Which of these ids an earlier import of the chat has used: True for a stored message, False for an erased one.
    stored: Callable[[str, Iterable[str]], Mapping[str, bool]] = _none_stored

    def is_bot(self, identity: str, name: str | None = None) -> bool:
        return not self.bots.isdisjoint(called(identity, name))


def called(identity: str, name: str | None) -> set[str]:
    """The ways in which an operator may name a person or a chat."""
    return {identity, identity.partition(":")[2], name or identity}


@dataclass
class Remarks:
    """What a reader noticed in its last pass, for the import's summary."""

    left_out: Counter[str] = field(default_factory=Counter)  # on purpose, by kind
    expects_messages: bool = True  # an event file need not hold any
    has_names: bool = True  # without people's names, a mention in the file is no better than the stored one
    notes: set[str] = field(default_factory=set)
    bots: set[str] = field(default_factory=set)  # the operator's own, where met under an id that is not the author's


class HistoryFile(Protocol):
    """An opened history of any format."""

    format: str
    size: int
    position: int
    remarks: Remarks

    def records(self) -> Iterator[Entry]:
        """Stream the history, the same each time. `position` reaches `size` as the stream ends."""


class ExportFile(NamedTuple):
    """One file of an export, in a folder or a zip."""

    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]


def normal_name(name: str) -> str:
    """A file name in NFC form, since macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _path_in_zip(entry: ZipInfo) -> PurePosixPath:
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:
        # Slack writes UTF-8 names without saying so. A name that is not UTF-8 really is cp437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(normal_name(name.replace("\\", "/")))


def zip_files(archive: ZipFile) -> list[ExportFile]:
    entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith(_SUFFIXES)]
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise InvalidInputError("the zip has a password; unpack it and import the folder")
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        raise InvalidInputError("the zip is packed by a method other than Deflate; unpack it and import the folder")
    # The declared sizes can be trusted, since zipfile inflates no further than them.
    packed = sum(entry.compress_size for entry in entries)
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > min(MAX_UNPACKED_BYTES, max(_ANY_RATIO_BYTES, MAX_PACKING_RATIO * packed)):
        raise InvalidInputError(
            f"the zip would unpack to {unpacked:,} bytes, over the limit of {MAX_UNPACKED_BYTES >> 30} GiB "
            f"or {MAX_PACKING_RATIO} times its size; if you trust it, unpack it and import the folder"
        )
    return [ExportFile(_path_in_zip(entry), entry.file_size, partial(archive.open, entry)) for entry in entries]


def file_at(path: Path, folder: Path) -> ExportFile:
    name = PurePosixPath(normal_name(path.relative_to(folder).as_posix()))
    return ExportFile(name, path.stat().st_size, lambda: path.open("rb"))


def folder_files(folder: Path) -> list[ExportFile]:
    return [file_at(path, folder) for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file()]


def _blank_as_none(value: object) -> object:
    return None if value == "" else value


def _or_default(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise PydanticUseDefault from None


def _is_believable(moment: datetime) -> datetime:
    if not 1970 < moment.year < 2999:  # old exports date what never happened at 1970
        raise ValueError("is no real time")
    return moment


def whole_characters(text: str) -> str:
    """Replace half a surrogate pair, as where a platform cut an emoji. Raises if the file's bytes were not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        if "\udc80" <= text[error.start] <= "\udcff":
            raise InvalidInputError("holds bytes that are not UTF-8; save the file as UTF-8") from None
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


# A float is refused as an id, since it has been rounded.
Id = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f]{1,200}$"), BeforeValidator(whole_number_as_text)]
DisplayName = Annotated[str, BeforeValidator(whole_number_as_text), AfterValidator(clean_name)]
Optional = Annotated[T | None, BeforeValidator(_blank_as_none)]
Words = Annotated[str, BeforeValidator(whole_number_as_text), AfterValidator(whole_characters)]
# A message can do without these, so a value that cannot be understood counts as missing.
Lenient = Annotated[T | None, WrapValidator(_or_default)]
LenientList = Annotated[tuple[OnErrorOmit[T], ...], WrapValidator(_or_default)]
LenientTime = Lenient[Annotated[datetime, AfterValidator(_is_believable)]]


class Shape(BaseModel):
    """The fields of another product's record that matter here. One that is null counts as missing."""

    model_config = ConfigDict(hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        return {name: each for name, each in value.items() if each is not None} if isinstance(value, dict) else value


def fingerprint(*parts: object, digits: int = 12) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:digits]


def lines_of(parts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, parts))


def files_of(named: Iterable[tuple[str | None, str | None]]) -> tuple[File, ...] | None:
    """A message's files, from their names and links. One without a name is left out."""
    files = [File(name=name, url=clean_url(url)) for written, url in named if (name := clean_name(written or ""))]
    return tuple(files[:MAX_FILES]) or None


def with_edit(message: Message, edited_at: datetime | None) -> list[Entry]:
    """The message, and an edit if it was edited. If the message is stored already, only the edit updates its text."""
    if edited_at is None or edited_at == message.at:
        return [message]
    content = {field: getattr(message, field) for field in ("channel", "id", "text", "parts", "files")}
    return [message, Edit(**content, at=edited_at)]


def reactions_to(message: Message, given: Iterable[tuple[str, Iterable[str], int | None]]) -> Iterator[Reaction]:
    """A message's reactions, from each emoji with its authors and a count that includes them.

    All are dated at the message, so that a later withdrawal wins over an export.
    """
    named, unnamed = dict[tuple[str, str], None](), Counter[str]()
    for written, authors, count in given:
        if emoji := clean_name(written)[:_LONGEST_EMOJI]:
            named |= (its_own := dict.fromkeys((emoji, author) for author in authors))
            unnamed[emoji] += max((1 if count is None else count) - len(its_own), 0)
    reaction = partial(Reaction, channel=message.channel, id=message.id, at=message.at)
    yield from (reaction(emoji=emoji, author=author) for emoji, author in named)
    yield from (reaction(emoji=emoji, count=count) for emoji, count in unnamed.items() if 0 < count < 2**31)


class FormatReader(ABC):
    """The base class for a format that is read file by file. Subclasses implement `read`."""

    format: str

    def __init__(self, files: Sequence[ExportFile], hints: Hints) -> None:
        self.files, self.hints = files, hints
        self.size = sum(file.size for file in files)
        self.position = self._done = 0
        self.remarks = Remarks()
        self.passed_over: Sequence[ExportFile] = ()

    @abstractmethod
    def read(self, file: ExportFile) -> Iterator[Entry]: ...

    def records(self) -> Iterator[Entry]:
        self.position, self._done, self.remarks = 0, 0, Remarks()
        if names := [clean_name(str(file.path)) for file in self.passed_over]:
            more = f" and {len(names) - _FILES_NAMED} more" * (len(names) > _FILES_NAMED)
            self.remarks.notes.add(f"No history was found in {', '.join(names[:_FILES_NAMED])}{more}.")
        for file in self.files:
            try:
                yield from self.read(file)
            except READ_ERRORS as error:
                yield Skipped(clean_name(str(file.path)), read_fault(error))
            self.position = self._done = self._done + file.size

    def following(self, content: IO[bytes], items: Iterable[T]) -> Iterator[T]:
        """Yield the items, updating `position` as `content` is read."""
        for item in items:
            self.position = self._done + content.tell()
            yield item

    def leaves(self, file: ExportFile, lists: Collection[str]) -> Iterator[Leaf]:
        with file.open() as content:
            yield from self.following(content, json_leaves(content, lists))

    def skipped(self, file: ExportFile, line: int, reason: str) -> Skipped:
        return Skipped(f"{clean_name(str(file.path))}, line {line}", reason)

    def attempt(self, file: ExportFile, line: int, convert: Callable[..., Iterable[Entry]], *of: object) -> list[Entry]:
        """Convert one record to its entries, or to a `Skipped` that says why it is invalid."""
        try:
            return list(convert(*of))
        except ValidationError as error:
            return [self.skipped(file, line, describe_problems(error.errors()))]
        except InvalidInputError as error:
            return [self.skipped(file, line, str(error))]

    def zoned(self, moment: datetime) -> datetime:
        """The time, in the memory's time zone if it has no offset."""
        if moment.tzinfo:
            return moment
        self.remarks.notes.add(f"Times without an offset were read as {self.hints.zone} (the setting `timezone`).")
        return moment.replace(tzinfo=self.hints.zone)
