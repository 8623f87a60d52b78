"""A sheet of people, one a row, as links. A wrong link is a leak, so anything doubtful refuses the whole sheet."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from memroute.errors import InvalidInputError, describe_problems
from memroute.events import Link

MAX_SHEET_BYTES = 20 * 2**20

_Row = tuple[int, list[str]]

_ROWS_TO_RECOGNISE = 50
_HEADING = re.compile(
    r"(slack|telegram|discord|feishu|lark|wechat|wecom|whatsapp|web|飞书|微信|企业微信)"
    r"[ _-]?(?:user|member|open|用户)?[ _-]?(?:id|账号)?",
    re.I,
)
_PLATFORM_NAMES = {"lark": "feishu", "飞书": "feishu", "微信": "wechat", "企业微信": "wecom"}
_BARE_IDS = {"slack": r"[UW][A-Z0-9]+", "telegram": r"[1-9][0-9]*", "discord": r"[1-9][0-9]*", "feishu": r"ou_\w+"}
_IDENTITY = re.compile(r"([A-Za-z][A-Za-z0-9_-]*):(?!//)([^\s,;]+)")
_LIKE_AN_ID = re.compile(r"[UW][A-Z]*[0-9][A-Z0-9]*|[0-9]{5,}")
_NOTHING = re.compile(r"[-–—?/]*|#?n/a|na|none|null|tbd|unknown|无", re.I)
_RUINED = re.compile(
    r"(?:\w+:)?(?:[0-9]+(?:[.,][0-9]+)?E\+[0-9]+|[0-9]+[.,][0-9]+E[0-9]+|[0-9]+\.0+)|[0-9]{15}0{2,}|#.*", re.I
)


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[_Row]:
    number = 0
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for number, row in enumerate(reader, 1):
            if any(cells := [cell.strip().strip("\ufeff\u200b") for cell in row]):
                yield number, cells
    except csv.Error as error:
        raise InvalidInputError(f"row {number + 1}: is not valid CSV ({error})") from None


def _platform_columns(cells: list[str]) -> dict[int, str]:
    headings = {column: match[1].lower() for column, cell in enumerate(cells) if (match := _HEADING.fullmatch(cell))}
    return {column: _PLATFORM_NAMES.get(name, name) for column, name in headings.items()}


def _delimiter(text: str) -> str:
    """csv.Sniffer is misled by a title line, so take whichever brings out the most headings and identities."""

    def recognised(delimiter: str) -> int:
        rows = islice(_rows(text[: csv.field_size_limit()], delimiter, strict=False), _ROWS_TO_RECOGNISE)
        return sum(bool(_HEADING.fullmatch(cell) or _IDENTITY.fullmatch(cell)) for _, cells in rows for cell in cells)

    return max(",;\t", key=recognised)


def _identity(cell: str, platform: str | None) -> str:
    if _RUINED.fullmatch(cell):
        raise InvalidInputError(
            "a spreadsheet has rounded or replaced this id; format the column as text and retype it"
        )
    if match := _IDENTITY.fullmatch(cell):
        if platform not in (None, match[1].lower()):
            raise InvalidInputError(f"is in the {platform} column, but names another platform")
        return f"{match[1].lower()}:{match[2]}"
    if platform is None:
        raise InvalidInputError("should read platform:id, such as slack:U7")
    if not re.fullmatch(_BARE_IDS.get(platform, r"[^\s,;:]+"), cell):
        raise InvalidInputError(f"is not one {platform} user id; names and @handles will not do")
    return f"{platform}:{cell}"


def _layout(rows: list[_Row]) -> tuple[dict[int, str | None], list[_Row]]:
    """The columns that hold ids, each with its heading's platform, and the rows below any title and header."""
    for position, (number, cells) in enumerate(rows):
        if len(platforms := _platform_columns(cells)) > 1:
            for later, row in rows[position + 1 :]:
                if any(row[len(cells) :]):
                    raise InvalidInputError(f"row {later}: has more cells than the header, so its ids may have shifted")
            return dict(platforms), [row for row in rows[position + 1 :] if row[1] != cells]
        if any(map(_IDENTITY.fullmatch, cells)):
            people = rows[position:]
            columns = {column for _, row in people for column, cell in enumerate(row) if _IDENTITY.fullmatch(cell)}
            return dict.fromkeys(columns), people
        if any(map(_LIKE_AN_ID.fullmatch, cells)):
            raise InvalidInputError(f"row {number}: bare ids need a header with two platforms, such as slack,telegram")
    raise InvalidInputError("has neither a header such as name,slack,telegram nor cells such as slack:U7")


def _links(text: str) -> list[Link]:
    columns, rows = _layout(list(_rows(text, _delimiter(text), strict=True)))
    links = []
    seen: dict[str, tuple[int, set[str]]] = {}
    for number, cells in rows:
        identities = []
        for column, cell in enumerate(cells):
            if column in columns and not _NOTHING.fullmatch(cell):
                try:
                    identities.append(_identity(cell, columns[column]))
                except InvalidInputError as error:
                    raise InvalidInputError(f"row {number}, column {column + 1}: {error}") from None
        person = set(identities)
        for identity in identities:
            earlier, other = seen.setdefault(identity, (number, person))
            if other is not person and other != person:
                raise InvalidInputError(
                    f"row {number}: {identity!r} is also in row {earlier}; give each person one row"
                )
        if len(person) > 1 and seen[identities[0]][0] == number:
            try:
                links.append(Link(identities=tuple(dict.fromkeys(identities))))
            except ValidationError as error:
                raise InvalidInputError(f"row {number}: {describe_problems(error.errors())}") from None
    if not links:
        raise InvalidInputError("no row holds two identities")
    return links


def read_links(path: Path) -> list[Link]:
    """One link for each row with two identities or more. An error names the row and the cause."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SHEET_BYTES + 1)
        if len(content) > MAX_SHEET_BYTES:
            raise InvalidInputError(f"is over the limit of {MAX_SHEET_BYTES >> 20} MiB")
        if content.startswith(b"PK\3\4"):
            raise InvalidInputError("is a workbook; save the sheet as CSV")
        # Names in a legacy encoding do no harm in a column that is ignored; in an id, Link refuses them.
        return _links(content.decode(json.detect_encoding(content), errors="surrogateescape"))
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
    except (InvalidInputError, UnicodeError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
