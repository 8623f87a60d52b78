"""What the readers of other products' exports share."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import IO, Annotated, Any, TypeVar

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
from memroute.events import MAX_FILES, Edit, File, Message, Reaction, whole_number_as_text
from memroute.importers.archive import ExportFile
from memroute.importers.history import Entry, Hints, Remarks, Skipped
from memroute.importers.json_records import READ_ERRORS, read_fault
from memroute.importers.json_tree import Leaf, json_leaves
from memroute.platforms.text import clean_name, clean_url

T = TypeVar("T")

_NAMED = 10
_LONGEST_EMOJI = 100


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
    """Half a surrogate pair is mended, as where a platform cut an emoji; bytes that were not UTF-8 are refused."""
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
    """From names and links. A file without a name is passed over."""
    files = [File(name=name, url=clean_url(url)) for written, url in named if (name := clean_name(written or ""))]
    return tuple(files[:MAX_FILES]) or None


def with_edit(message: Message, edited_at: datetime | None) -> list[Entry]:
    """Where the message is already stored it is a duplicate, and only the edit brings its text up to date."""
    if edited_at is None or edited_at == message.at:
        return [message]
    content = {field: getattr(message, field) for field in ("channel", "id", "text", "parts", "files")}
    return [message, Edit(**content, at=edited_at)]


def reactions_to(message: Message, given: Iterable[tuple[str, Iterable[str], int | None]]) -> Iterator[Reaction]:
    """From each emoji with its authors, and a count that includes them. Custom emoji may share a name.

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


class Reader(ABC):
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
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            self.remarks.notes.add(f"No history was found in {', '.join(names[:_NAMED])}{more}.")
        for file in self.files:
            try:
                yield from self.read(file)
            except READ_ERRORS as error:
                yield Skipped(clean_name(str(file.path)), read_fault(error))
            self.position = self._done = self._done + file.size

    def following(self, content: IO[bytes], items: Iterable[T]) -> Iterator[T]:
        """Keeps `position` level with the reading of `content`."""
        for item in items:
            self.position = self._done + content.tell()
            yield item

    def leaves(self, file: ExportFile, lists: Collection[str]) -> Iterator[Leaf]:
        with file.open() as content:
            yield from self.following(content, json_leaves(content, lists))

    def skipped(self, file: ExportFile, line: int, reason: str) -> Skipped:
        return Skipped(f"{clean_name(str(file.path))}, line {line}", reason)

    def attempt(self, file: ExportFile, line: int, convert: Callable[..., Iterable[Entry]], *of: object) -> list[Entry]:
        """All that one record amounts to, or else why it cannot be taken."""
        try:
            return list(convert(*of))
        except ValidationError as error:
            return [self.skipped(file, line, describe_problems(error.errors()))]
        except InvalidInputError as error:
            return [self.skipped(file, line, str(error))]

    def zoned(self, moment: datetime) -> datetime:
        if moment.tzinfo:
            return moment
        self.remarks.notes.add(f"Times without an offset were read as {self.hints.zone} (the setting `timezone`).")
        return moment.replace(tzinfo=self.hints.zone)
