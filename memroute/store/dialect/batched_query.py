"""Runs one small query for many sets of numbers: in a loop on SQLite, and in one round trip on PostgreSQL."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Connection, Select, bindparam, func, select, true


class Repeated:
    def __init__(self, build: Callable[..., Select[*tuple[Any, ...]]], *varying: str) -> None:
        """`build` is given an expression for each varying number."""
        self._varying = varying
        self._single = build(*map(bindparam, varying))
        arrays = (bindparam(name, type_=ARRAY(BigInteger)) for name in varying)
        asked = func.unnest(*arrays).table_valued(*varying, with_ordinality="place").render_derived()
        answers = build(*(asked.c[name] for name in varying)).lateral()
        self._together = select(asked.c.place, answers).select_from(asked.join(answers, true()))

    def rows(self, connection: Connection, asks: Sequence[Sequence[int]], **fixed: int) -> list[list[tuple[Any, ...]]]:
        """For each ask, its rows in no particular order."""
        if connection.dialect.name == "sqlite" or not asks:
            each = (fixed | dict(zip(self._varying, ask, strict=True)) for ask in asks)
            return [list(map(tuple, connection.execute(self._single, parameters).all())) for parameters in each]
        found: list[list[tuple[Any, ...]]] = [[] for _ in asks]
        columns = dict(zip(self._varying, map(list, zip(*asks, strict=True)), strict=True))
        for row in connection.execute(self._together, {**fixed, **columns}).all():
            found[row[0] - 1].append(row[1:])
        return found
