"""Fills in the settings file by asking at the terminal. Each answer is checked as the server will check it."""

import re
import sys
import tomllib
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, get_args, get_origin

import tomlkit
import typer
from pydantic_core import ErrorDetails

from memroute.cli.common import complain
from memroute.errors import InvalidInputError, describe_problems
from memroute.files import make_private, write_privately
from memroute.settings import Settings, settings_problems

REMOVE = "-"

_HIDDEN = re.compile(r"token|secret|key|^(store|stream)\.")  # those two sections' URLs hold passwords
_NEEDLESS_WITH = {"signing_secret": "app_token"}


def ask(question: str, present: str = "", *, hidden: bool = False) -> str:
    """One line from the terminal. `present` names what an empty answer keeps."""
    question += f" [{present}]" if present else ""
    answer: str = typer.prompt(
        question, default="", show_default=False, hide_input=hidden and sys.stdin.isatty(), err=True
    )
    return answer.strip()


def split_list(answer: str) -> list[str]:
    """The items of an answer, between spaces, commas or semicolons."""
    return re.findall(r"[^\s,，、;]+", answer)


class SettingsForm:
    """A settings file that is being edited. Its comments, and the settings that nobody asks about, are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._set_aside: Path | None = None
        try:
            text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
            tomllib.loads(text)
        except ValueError as error:
            text, self._set_aside = "", _agree_to_start_again(path, error)
        self.document = tomlkit.parse(text)

    def get(self, *place: str) -> Any:
        """The file's value at a place such as `"llm", "url"`, or None."""
        value: Any = self.document.unwrap()
        for name in place:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def has(self, section: str) -> bool:
        """Whether the file has the section."""
        return isinstance(self.get(section), dict)

    def set(self, *place: str, value: object) -> None:
        """Put a value at a place, making the section if need be."""
        if len(place) > 1 and not self.has(place[0]):
            self.remove(place[0])
            self.document[place[0]] = {}
        self._parent_of(place)[place[-1]] = value

    def remove(self, *place: str) -> None:
        """Take out a value or a section, if it is there."""
        if self.get(*place) is not None:
            del self._parent_of(place)[place[-1]]

    def problem(self, *place: str) -> str:
        """Why the server would refuse the value at a place, or its absence. Empty if it would not."""
        return describe_problems(p for p in self._problems() if p["loc"][:2] == place)

    def ask_section(self, section: str, questions: Mapping[str, str]) -> None:
        """Ask for each field until the section is valid. Without an answer to the first question it is left out."""
        (first, opening), *others = questions.items()
        while self.ask_field(section, first, opening, decides_section=True):
            for field, question in others:
                if not (field in _NEEDLESS_WITH and self.get(section, _NEEDLESS_WITH[field])):
                    self.ask_field(section, field, question)
                if not self.has(section):
                    return
            if not (problem := self.problem(section)):
                return
            complain(f"Not accepted: {problem}. Answer {REMOVE} to the next question to do without [{section}].")

    def ask_field(self, section: str, field: str, question: str, *, decides_section: bool = False) -> bool:
        """Ask until the answer is valid. Removing a required answer removes its section, and False is returned."""
        declared = get_args(Settings.model_fields[section].annotation)[0].model_fields[field]
        present = self.get(section, field)
        if declared.annotation is bool:
            self.set(section, field, value=typer.confirm(question, default=present is True, err=True))
            return True
        hidden, is_new = bool(_HIDDEN.search(field)), not self.has(section)
        if present is not None and (problem := self.problem(section, field)):
            complain(f"The present answer cannot be kept: {problem}")
            present = None
        while True:
            shown = " ".join(present) if isinstance(present, list) else str(present or "")
            answer = ask(question, "keep" if shown and hidden else shown, hidden=hidden)
            is_skipped = not answer and is_new and decides_section
            if is_skipped or (answer == REMOVE and (decides_section or declared.is_required())):
                self.remove(section)
                return False
            if answer not in ("", REMOVE):
                self.set(
                    section, field, value=split_list(answer) if get_origin(declared.annotation) is tuple else answer
                )
            elif answer == REMOVE or present is None:
                self.remove(section, field)
            else:
                self.set(section, field, value=present)
            if not (problem := self.problem(section, field)):
                return True
            complain(f"Not accepted: {problem}. Answer again, or {REMOVE} to do without.")

    def repair(self) -> None:
        """Ask about every other value in the file that the server would refuse."""
        while found := self._first_problem_in_file():
            place, problem = found
            name = ".".join(place)
            complain(f"Not accepted: {problem}")
            answer = ask(f"A new value for {name}, or {REMOVE} to remove it", hidden=bool(_HIDDEN.search(name)))
            if answer == REMOVE:
                self.remove(*place)
            elif answer:
                self.set(*place, value=_as_toml(answer) if answer[0] in '[{"' else answer)

    def save(self) -> None:
        """Write the file, for its owner's eyes only."""
        if self._set_aside:
            make_private(self.path.rename(self._set_aside))
            self._set_aside = None
        write_privately(self.path, tomlkit.dumps(self.document))

    def _parent_of(self, place: tuple[str, ...]) -> Any:
        return self.document[place[0]] if len(place) > 1 else self.document

    def _problems(self) -> list[ErrorDetails]:
        """The environment wins over the file, so no answer could mend a value that comes from there."""
        from_environment = {p["loc"] for p in settings_problems({}) if p["type"] != "missing"}
        return [p for p in settings_problems(self.document.unwrap()) if p["loc"] not in from_environment]

    def _first_problem_in_file(self) -> tuple[tuple[str, ...], str] | None:
        for problem in self._problems():
            place = tuple(map(str, problem["loc"][:2]))
            if self.get(*place) is None:  # a section that lacks a field
                place = place[:1]
            if self.get(*place) is not None:
                return place, describe_problems([problem])
        return None


def _agree_to_start_again(path: Path, error: ValueError) -> Path:
    """Where to keep a file that is not TOML. It may hold the only copy of a key, so it is never overwritten."""
    complain(f"{path} cannot be read as TOML: {error}")
    kept = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.broken{n}")).exists())
    if not typer.confirm(f"Keep it as {kept.name}, and start again with none of its settings?", err=True):
        raise InvalidInputError(f"{path} is unchanged; mend it in an editor, or answer yes")
    return kept


def _as_toml(answer: str) -> object:
    try:
        return tomlkit.value(answer)
    except ValueError:  # then it is text, and its check says what was expected
        return answer
