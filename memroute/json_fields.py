"""Reads fields of a platform's JSON. One that is missing, null or of another type counts as empty."""

from collections.abc import Mapping
from typing import Any

Record = Mapping[str, Any]


def _at(value: object, path: tuple[str, ...]) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def string_at(value: object, *path: str) -> str:
    return found if isinstance(found := _at(value, path), str) else ""


def number_at(value: object, *path: str) -> int | None:
    return found if type(found := _at(value, path)) is int else None


def object_at(value: object, *path: str) -> Record:
    return found if isinstance(found := _at(value, path), Mapping) else {}


def list_at(value: object, *path: str) -> list[Any]:
    return found if isinstance(found := _at(value, path), list) else []


def objects_at(value: object, *path: str) -> list[Record]:
    """The objects in the list at this path."""
    return [each for each in list_at(value, *path) if isinstance(each, Mapping)]
