"""A message's parts: the author's own prose, quotations, link previews, code and files.

The store keeps one text for each message: what was sent, followed by its files' names and texts. Its `markup` holds
what the platform marked. What plain text shows by itself is worked out when it is needed, and is not stored.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson
import regex

from memroute.events import File, Part
from memroute.extract.conventions import Span, find_spans
from memroute.extract.secrets import mask_keys
from memroute.results import MessagePart, Voice

_FORWARD_LABEL = regex.compile(r"\[forwarded from (?P<name>[^\]\n]+)\] ?")
_QUOTE_MARKS = regex.compile(r"^ {0,3}(?:[>＞] ?)+", regex.MULTILINE)
_WEB_LINK = regex.compile(r"https?://[^\s<>\p{C}]+", regex.IGNORECASE)


class Content(NamedTuple):
    """As a message or an edit gives it."""

    text: str
    parts: Sequence[Part] | None = None
    files: Sequence[File] | None = None


class Origin(NamedTuple):
    """Whose words a piece of a message holds."""

    kind: Voice = "own"
    name: str | None = None  # of the quoted person, or of the file
    url: str | None = None


class Piece(NamedTuple):
    origin: Origin
    text: str


OWN = Origin()


def pack(content: Content) -> tuple[str, bytes | None]:
    """The text and the markup to store."""
    text, files = content.text, []
    if not content.parts and content.files is None:
        return text, None
    for file in content.files or ():
        text += "\n" * bool(text)
        start = len(text)
        text += f"[file: {file.name}]" + "\n" * bool(file.text)
        files.append(("file", start, len(text) + len(file.text), file.name, file.url, len(text)))
        text += file.text
    parts = [(part.kind, part.start, part.end, part.name, part.url) for part in content.parts or ()]
    return text, orjson.dumps([len(content.text), parts, None if content.files is None else files])


def unpack(text: str, markup: bytes | None) -> Content:
    """What was sent, byte for byte."""
    if not markup:
        return Content(text)
    length, parts, files = orjson.loads(markup)
    return Content(
        text[:length],
        tuple(Part(kind=kind, start=start, end=end, name=name, url=url) for kind, start, end, name, url in parts)
        or None,
        files and tuple(File(name=name, url=url, text=text[words:end]) for _, _, end, name, url, words in files),
    )


def spans_of(text: str, markup: bytes | None, *, forwarded: bool) -> list[Span]:
    """Every stretch of a stored text that is not the author's own prose, in order."""
    length, parts, files = orjson.loads(markup) if markup else (len(text), (), None)
    marked, spans, position = [Span(*part) for part in parts], list[Span](), 0
    if forwarded and not any(span.kind == "quote" for span in marked):
        label = _FORWARD_LABEL.match(text)
        name = label["name"] if label and label["name"] != "someone" else None
        marked = [Span("quote", 0, length, name, words_start=label.end() if label else None)]
    for span in marked:
        spans += [*find_spans(text, position, span.start), span]
        position = span.end
    return [*spans, *find_spans(text, position, length), *(Span(*file) for file in files or ())]


def own_prose(text: str, spans: Sequence[Span], *, has_secrets: bool) -> str:
    """The text with a line break in place of each span, so that no sentence runs across one. Keys are masked."""
    if spans:
        starts, ends = (0, *(span.end for span in spans)), (*(span.start for span in spans), len(text))
        text = "\n".join(text[start:end] for start, end in zip(starts, ends, strict=True)).strip()
    return mask_keys(text) if has_secrets else text


def pieces_of(text: str, spans: Sequence[Span]) -> list[Piece]:
    """The text cut where the voice changes. Each piece is a part of `text`, unchanged."""
    pieces = (Piece(origin, words.strip()) for origin, words in _cut(text, spans))
    return [piece for piece in pieces if piece.origin.kind == "file" or any(map(_says_something, piece.text))]


def as_shown(piece: Piece) -> str:
    """A quotation loses its `>` marks, which would lie mid-line in a prompt. A file without text shows its name."""
    if piece.origin.kind == "quote":
        return _QUOTE_MARKS.sub("", piece.text)
    return piece.text or piece.origin.name or ""


def describe(origin: Origin | MessagePart) -> str:
    """What follows the poster's name, in brackets, wherever a piece is shown apart."""
    match origin.kind:
        case "quote":
            return f"quoting {origin.name or 'someone'}"
        case "preview":
            return "link preview"
        case "file":
            return f"file {origin.name}"
        case "code":
            return "pasted code"
    return ""


def credit(speaker: str, origin: Origin) -> str:
    return speaker if origin.kind == "own" else f"{speaker} ({describe(origin)})"


def web_link(url: str | None) -> str | None:
    """Only http and https become links: any other scheme could run something on a click."""
    return url if url and _WEB_LINK.fullmatch(url) else None


def _cut(text: str, spans: Sequence[Span]) -> Iterator[tuple[Origin, str]]:
    position = 0
    for span in spans:
        if not span.inline:
            yield OWN, text[position : span.start]
            yield Origin(span.kind, span.name, span.url), text[span.words_start or span.start : span.end]
            position = span.end
    yield OWN, text[position:]


def _says_something(character: str) -> bool:
    return not character.isspace() and character not in ".,;:。，；：>"
