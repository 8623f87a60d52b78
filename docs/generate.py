"""Writes the tables of cli.md, http.md and settings.md from the code. Run it with `make docs`."""

import ast
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from memroute import settings
from memroute.api import operations
from memroute.api.registry import OPERATIONS
from memroute.cli import app

_GENERATED = re.compile(r"(<!-- Generated .*? -->\n).*?(<!-- End of .*? -->)", re.DOTALL)
_ON_EVERY_COMMAND = ("--data", "--json")


def _table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (columns, *rows)]
    return "\n".join([heading, "", lines[0], "|---" * len(columns) + "|", *lines[1:]])


def _summary(doc: str) -> str:
    return " ".join(doc.split("\n\n")[0].split()).removesuffix(".")


def _commands(group: Any, path: str = "", panel: str | None = None) -> Iterator[tuple[str, str, Any]]:
    for name, command in group.commands.items():
        own_panel = command.rich_help_panel if isinstance(command.rich_help_panel, str) else None
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path}{name} ", own_panel)
        else:
            yield panel or own_panel or "Run", path + name, command


def command_tables() -> Iterator[str]:
    """One table for each panel of `memroute --help`."""
    panels = defaultdict(list)
    for panel, name, command in _commands(typer.main.get_command(app)):
        usage, options = [name], []
        for param in command.params:
            if param.param_type_name == "argument":
                word = (param.metavar or param.name.upper()) + "..." * (param.nargs == -1)
                usage.append(word if param.required else f"[{word}]")
            elif param.required:
                usage.append(f"{param.opts[0]} {param.name.upper()}")
            elif param.opts[0] not in _ON_EVERY_COMMAND:
                options.append(f"`{param.secondary_opts[0] if param.default is True else param.opts[0]}`")
        panels[panel].append((f"`{' '.join(usage)}`", _summary(command.help), " ".join(options)))
    for panel, rows in panels.items():
        yield _table(f"## {panel}", ("Command", "Does", "Options"), rows)


def operation_tables() -> Iterator[str]:
    """One table for each of the comments that divide the class `Operations`."""
    _, *parts = re.split(r"\n\n    # (.+)\n\n", inspect.getsource(operations))
    for heading, source in zip(parts[::2], parts[1::2], strict=True):
        rows = []
        for operation in (OPERATIONS[name] for name in re.findall(r"async def (\w+)", source)):
            roles = ", ".join(role for role in operation.permission.roles if role != "operator")
            rows.append((f"`{operation.name}`", f"`{operation.verb} {operation.path}`", _summary(operation.doc), roles))
        yield _table(f"### {heading}", ("Method", "Route", "Does", "Also for"), rows)


@cache
def _field_docs() -> dict[tuple[str, str], str]:
    """The docstring under each field, by class and field. Python does not keep these."""
    docs = {}
    for model in ast.parse(inspect.getsource(settings)).body:
        if isinstance(model, ast.ClassDef):
            for field, doc in pairwise(model.body):
                if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr):
                    docs[model.name, ast.unparse(field.target)] = ast.literal_eval(doc.value)
    return docs


def _setting_row(model: type[BaseModel], name: str, field: FieldInfo) -> tuple[str, str, str]:
    doc = next(filter(None, (_field_docs().get((each.__name__, name)) for each in model.__mro__)), None)
    if doc is None:
        raise ValueError(f"the setting {model.__name__}.{name} needs a docstring under it")
    default = field.get_default(call_default_factory=True)
    shown = "" if default in (None, (), {}) else f"`{json.dumps(default, default=str)}`"
    return f"`{name}`", "Required" if field.is_required() else shown, _summary(doc)


def setting_tables() -> Iterator[str]:
    """The general settings, and then one table for each section."""
    columns, general, sections = ("Setting", "Default", "Meaning"), [], []
    for name, field in settings.Settings.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        model = next((kind for kind in kinds if hasattr(kind, "model_fields")), None)
        if model is None:
            general.append(_setting_row(settings.Settings, name, field))
        else:
            purpose = _summary(model.__doc__).removeprefix(f"`[{name}]`: ")
            rows = [_setting_row(model, *each) for each in model.model_fields.items()]
            sections.append(_table(f"## `[{name}]`\n\n{purpose[0].upper()}{purpose[1:]}.", columns, rows))
    yield _table("## General", columns, general)
    yield from sections


TABLES = {"cli.md": command_tables, "http.md": operation_tables, "settings.md": setting_tables}


def regenerated(page: Path) -> str:
    """The page's text, with its tables as the code has them now."""
    tables = "\n\n".join(TABLES[page.name]())
    return _GENERATED.sub(lambda found: f"{found[1]}\n{tables}\n\n{found[2]}", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in map(Path(__file__).with_name, TABLES):
        page.write_text(regenerated(page), encoding="utf-8")
