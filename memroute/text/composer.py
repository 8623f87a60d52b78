"""Makes a platform's text fit for an event. JSON can hold half of a surrogate pair, which UTF-8 cannot."""

import re

from memroute.events import MAX_ID_CHARACTERS, MAX_PARTS, MAX_URL_CHARACTERS, Part, PartKind

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def clean_text(text: str) -> str:
    return _HALF_PAIR.sub("\ufffd", text)


def clean_name(name: str) -> str:
    return clean_text(name).replace("\0", "").strip()[:MAX_ID_CHARACTERS]


class Composer:
    """Builds a message's text piece by piece, and notes which pieces are not the author's own prose."""

    def __init__(self) -> None:
        self.text = ""
        self._parts: list[Part] = []

    def add(self, text: str, kind: PartKind | None = None, name: str | None = None, url: str | None = None) -> None:
        """Append `text` as it is. Without a `kind`, it is the author's own."""
        start = len(self.text)
        self.text += clean_text(text)
        if kind and text.strip():
            name = clean_name(name or "") or None
            self._parts.append(Part(kind=kind, start=start, end=len(self.text), name=name, url=clean_url(url)))

    def add_line(
        self, text: str, kind: PartKind | None = None, name: str | None = None, url: str | None = None
    ) -> None:
        """Like `add`, on a line of its own. Empty text adds nothing."""
        if text:
            self.text += "\n" if self.text else ""
            self.add(text, kind, name, url)

    @property
    def parts(self) -> tuple[Part, ...] | None:
        """Past the limit, the rest of the text becomes one quotation, so that none of it passes for the author's."""
        if len(self._parts) <= MAX_PARTS:
            return tuple(self._parts) or None
        rest = Part(kind="quote", start=self._parts[MAX_PARTS - 1].start, end=self._parts[-1].end)
        return (*self._parts[: MAX_PARTS - 1], rest)


def clean_url(url: object) -> str | None:
    """None for one that an event would refuse: a bad link must not cost its message."""
    is_usable = isinstance(url, str) and 0 < len(url) <= MAX_URL_CHARACTERS and url.isprintable()
    return str(url) if is_usable else None
