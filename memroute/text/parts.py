"""A message's parts: the author's own prose, quotations, link previews, code and files.

The store keeps one text for each message: what was sent, followed by its files' names and texts. Its `markup` holds
what the platform marked. What plain text shows by itself is worked out when it is needed, and is not stored.
Adapters and importers build a text and its parts with `Composer`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import orjson
import regex

from memroute.events import MAX_ID_CHARACTERS, MAX_PARTS, MAX_URL_CHARACTERS, File, Part, PartKind
from memroute.models import MessagePart, Voice
from memroute.text.secrets import mask_keys
from memroute.text.tokens import LONGEST_SENTENCE, split_sentences

_FORWARD_LABEL = regex.compile(r"\[forwarded from (?P<name>[^\]\n]+)\] ?")
_QUOTE_MARKS = regex.compile(r"^ {0,3}(?:[>＞] ?)+", regex.MULTILINE)
_WEB_LINK = regex.compile(r"https?://[^\s<>\p{C}]+", regex.IGNORECASE)


class Span(NamedTuple):
    """A stretch of a text that is not its author's own prose."""

    kind: Voice
    start: int
    end: int
    name: str | None = None
    url: str | None = None
    # Where the words begin, after a heading such as "<bob>" that `name` already gives.
    words_start: int | None = None
    # It lies inside one of the author's sentences, which says whose words they are and is never cut apart.
    inline: bool = False


_MAY_HAVE_PARTS = regex.compile(r"""[\n>"“「『`\[$:：'‘]""")
_LINE = regex.compile(r"[^\n]+|(?<=\n)(?=\n)")

_NAME = r"[\p{L}\p{N}@+~_][^\n:：<>\[\]]{0,39}?"
_TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:[\s\u202f]?[AaPp]\.?[Mm]\.?)?"
_DATE = r"\d{1,4}[-/.年] ?\d{1,2}[-/.月] ?\d{1,4}日?"

_FENCE = regex.compile(r"```.*?(?:```|\Z)|^~~~.*?^~~~", regex.DOTALL | regex.MULTILINE)
_FILE_LABEL = regex.compile(r"\[file: (?P<name>.+)\]$")
# A title that repeats a link from further up, which is how a preview reads once it is flattened to text.
_PREVIEW_TITLE = regex.compile(r".{1,300} \(https?://(?P<address>\S+?)/?\)$")
# Not ">_<", ">= 3" or ">5 people".
_QUOTE_MARK = regex.compile(r" {0,3}(?:[>＞] ?)++(?=$|(?<= )[^\d=]|[\p{L}\"“*@]..|(?<= )\d.{0,40}\s\S+\s\S+\s)")
_LOG = regex.compile(
    rf"""\s*(?:
      \[?(?:{_DATE}[T\s]|[A-Z][a-z]{{2}}\s+\d\d?\s)?\d\d:\d\d:\d\d.{{0,60}}?
        (?:\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b|\w\[\d+\]:|kernel:)
    | \[(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\] | \[\s*\d+\.\d{{3,}}\]
    | Traceback\s\( | File\s".+",\sline\s\d | at\s[\w$]+(?:\.[\w$<>]+)+\s?\( | [\w.]+(?:Error|Exception):\s
    | \$\s[a-z./] | [\w.-]+@[\w.-]+:[~/]\S*[$\#]\s
    )""",
    regex.VERBOSE,
)
_CHAT_LINE = regex.compile(
    rf"(?:\[?{_TIME}\]? )?<[@+ ]?(?P<name>[\w\[\]^|`{{}}-]{{2,30}})> (?!.*</)"
    rf"|\[(?:{_DATE},? )?{_TIME}(?:, {_DATE})?\] (?P<name>{_NAME})[:：] ?"
    rf"|{_DATE},? {_TIME} (?:- )?(?P<name>{_NAME})[:：] ?"
)
# As Slack, Telegram, Discord and QQ copy a message: the words follow on the lines below.
_CHAT_HEADING = regex.compile(
    rf"(?P<name>{_NAME})(?:\s{{2,}}{_TIME}|,? +\[[^\]\n]{{0,24}}?{_TIME}\]:?| — [^\n]{{0,24}}?{_TIME}"
    rf"|:? +{_DATE} \d\d?:\d\d:\d\d)\s*$"
)
_BARE_CHAT_LINE = regex.compile(r"(?P<name>\p{Lu}[\p{L}'-]*(?: \p{Lu}[\p{L}'-]*){0,2}|\p{Han}{2,3})(?:: |：)(?=\S)")
_SPEAKS = regex.compile(r"\b(?:I|[Mm]y|me|[Yy]ou)\b|[我你]")
_MAIL = regex.compile(
    r"-{3,} ?(?:Forwarded message|Original Message|原始邮件|转发的邮件) ?-{3,}|Begin forwarded message:"
    r"|(?:From|发件人|寄件者)[:：].+\n(?:Sent|Date|To|Subject|发送时间|日期|收件人|主题)[:：].+\n.",
    regex.IGNORECASE,
)
_SENDER = regex.compile(r"^(?:From|发件人|寄件者)[:：] *\"?(?P<name>[^\n<\"]{1,60})", regex.MULTILINE)
_WROTE = regex.compile(
    rf"(?:On .{{4,60}}(?:{_TIME}|\d{{4}}),? )?(?P<name>@?\p{{Lu}}[\p{{L}}'.-]*(?: \p{{Lu}}[\p{{L}}'.-]*){{0,2}})"
    r"(?: <[^>\n]+>)? (?:wrote|writes|said|says):\s*$|(?:.{4,60}[，,] ?)?(?P<name>\p{Han}{2,4})(?: <.+> )?写道[:：]\s*$"
)

_WHO = r"(?:@?\p{Lu}[\p{L}'-]{0,30}(?: \p{Lu}[\p{L}'-]{0,30})?|@?[\w.-]{1,30})"
_SAYS = r"(?:said|says|wrote|writes|asked|asks|replied|answered|posted|texted|mentioned|(?:told|tells) (?:me|us))"
_QUOTED = r"""(?:"(?P<words>[^"]{1,5000})"|“(?P<words>[^“”]{1,5000})”|「(?P<words>[^「」]{1,5000})」)"""
_SINGLY_QUOTED = r"['‘](?P<words>(?:[^'’\n]|(?<=\w)['’](?=\w)){1,1000})['’]"
_REPORTING = regex.compile(rf"{_SAYS}|[说說问問写寫复覆讲講—–]|\s-\s")
_REPORTED = regex.compile(
    rf"(?<![\w@])(?P<name>{_WHO})(?: (?:just|also|then|once|literally))? {_SAYS}(?: to \w+)?"
    rf"(?:[:,]?\s?(?:{_QUOTED}|{_SINGLY_QUOTED})|: *(?P<words>[^\n]+))"
    rf"|{_QUOTED},? (?:{_SAYS} (?P<name>{_WHO})|(?P<name>{_WHO}) {_SAYS}\b|[—–-] ?(?P<name>\p{{Lu}}\p{{L}}+)$)"
    rf"|(?P<name>[\p{{Han}}\w]{{1,4}}?)(?:刚才?|也|还)?(?:[跟和对]我们?)?(?:说道?|說|问|問|写道|寫道|回复|回覆)"
    rf"(?:[:：，]? ?{_QUOTED}|[:：] *(?P<words>[^\n]+))"
)
# The author quotes themselves, or the verb belongs to a set phrase such as "that said:" or 比如说.
_NOT_REPORTED = regex.compile(
    r"(?i:(?:\w+ )?(?:i|we)|that|having|being|enough|as)|.*[我咱如是话話来來实實再者般以白单單么麼样樣请請疑提]|我们"
)
_IS_A_NAME = regex.compile(
    r"(?!(?:He|She|It|They|You|This|Who|Someone|Somebody|Everyone|The)\b)@?\p{Lu}.*|@.+"
    r"|(?![他她它你这那有])\p{Han}{2,3}"
)
_INLINE_CODE = regex.compile(r"`[^`\n ]*+ [^`\n]*+`|`[^`\n]*+`(*SKIP)(*FAIL)")


def find_spans(text: str, start: int, end: int) -> Iterator[Span]:
    """The spans of `text[start:end]`, in order."""
    if not _MAY_HAVE_PARTS.search(text, start, end):
        return
    for fence in _FENCE.finditer(text, start, end) if "```" in text or "~~~" in text else ():
        yield from _in_lines(text, start, fence.start())
        yield Span("code", *fence.span())
        start = fence.end()
    yield from _in_lines(text, start, end)


def _in_lines(text: str, start: int, end: int) -> Iterator[Span]:
    for span in _merged(text, _whole_lines(text, start, end)):
        yield from _in_prose(text, start, span.start)
        yield span
        start = span.end
    yield from _in_prose(text, start, end)


def _whole_lines(text: str, start: int, end: int) -> Iterator[Span]:
    lines = [line.span() for line in _LINE.finditer(text, start, end)]
    is_transcript = len(lines) > 1 and _is_bare_transcript(text, lines)
    open_span: Span | None = None  # a pasted message or a traceback, which goes on until an empty line
    quoted_name = None
    for low, high in lines:
        if not text[low:high].strip():
            open_span = None
        elif _MAIL.match(text, low, end):
            sender = _SENDER.search(text, low, min(end, low + 500))
            yield Span("quote", low, end, sender["name"].strip() if sender else None)
            return
        elif (link := _PREVIEW_TITLE.match(text, low, high)) and link["address"] in text[
            start : min(low, start + 5000)
        ]:
            yield Span("preview", low, end)
            return
        elif mark := _QUOTE_MARK.match(text, low, high):
            yield Span("quote", low, high, quoted_name if mark[0].count(">") < 2 else None)
            open_span = None
            continue
        elif label := _FILE_LABEL.match(text, low, high):
            yield Span("file", low, high, label["name"], words_start=high)
        elif _LOG.match(text, low, high) or (open_span and open_span.kind == "code" and text[low] in " \t"):
            yield (open_span := Span("code", low, high))
        elif chat := _CHAT_LINE.match(text, low, high) or (is_transcript and _BARE_CHAT_LINE.match(text, low, high)):
            # By itself, "<bob> try this" is as often said to Bob as by him, so it stays as written and states nothing.
            is_doubtful = len(lines) == 1 and text[low] == "<"
            yield Span("quote", low, high, chat["name"].strip(), words_start=chat.end(), inline=is_doubtful)
            open_span = None
        elif high < end and (heading := _CHAT_HEADING.match(text, low, high) or _WROTE.match(text, low, high)):
            if not _NOT_REPORTED.fullmatch(quoted_name := heading["name"].strip()):
                quoted_name = quoted_name if heading.re is _CHAT_HEADING else _name(quoted_name)
                yield (open_span := Span("quote", low, high, quoted_name, words_start=high))
                continue
        elif open_span and open_span.kind == "quote":
            yield Span("quote", low, high, open_span.name)
        quoted_name = quoted_name if not text[low:high].strip() else None


def _is_bare_transcript(text: str, lines: list[tuple[int, int]]) -> bool:
    """Lines of "Name: words" are also how people write "Owner: Tom", so they must read like talk."""
    turns = [(turn, high) for low, high in lines if (turn := _BARE_CHAT_LINE.match(text, low, high))]
    speaking = {turn["name"] for turn, high in turns if _SPEAKS.search(text, turn.end(), high)}
    names = [turn["name"] for turn, _ in turns]
    takes_turns = len(set(names)) < len(names) and bool(speaking)
    return len(set(names)) > 1 and (len(speaking) > 1 or takes_turns)


def _merged(text: str, lines: Iterator[Span]) -> Iterator[Span]:
    """Neighbouring lines of one quotation or one log as one span."""
    last = None
    for span in lines:
        is_same = last and (last.kind, last.name, None) == (span.kind, span.name, span.words_start)
        if last and is_same and not text[last.end : span.start].strip():
            last = last._replace(end=span.end)
            continue
        if last:
            yield last
        last = span
    if last:
        yield last


def _in_prose(text: str, start: int, end: int) -> Iterator[Span]:
    prose = text[start:end]
    for found in _REPORTED.finditer(prose) if _REPORTING.search(prose) else ():
        if _NOT_REPORTED.fullmatch(found["name"]):
            continue
        low, high = found.span("words")
        is_inline = len(prose) <= LONGEST_SENTENCE and len(split_sentences(found[0])) == 1
        if not is_inline and prose[low - 1] in "\"“「『'‘":
            low, high = low - 1, high + 1
        # Without spaces, only the start of a clause shows where a name begins.
        is_whole_name = not prose[found.start("name") - 1 : found.start("name")].isalnum()
        span_start = end - len(prose) + low
        yield from _inline_code(text, start, span_start)
        start = span_start + high - low
        yield Span("quote", span_start, start, _name(found["name"]) if is_whole_name else None, inline=is_inline)
    yield from _inline_code(text, start, end)


def _inline_code(text: str, start: int, end: int) -> Iterator[Span]:
    """One word between backticks is a name or a value, and stays part of the prose."""
    if text.find("`", start, end) >= 0:
        yield from (Span("code", *found.span(), inline=True) for found in _INLINE_CODE.finditer(text, start, end))


def _name(who: str) -> str | None:
    return who.lstrip("@") if _IS_A_NAME.fullmatch(who) else None


class Content(NamedTuple):
    """A message's text, parts and files, as a message or an edit event gives them."""

    text: str
    parts: Sequence[Part] | None = None
    files: Sequence[File] | None = None


class Attribution(NamedTuple):
    """Whose words a piece of a message holds."""

    kind: Voice = "own"
    name: str | None = None  # of the quoted person, or of the file
    url: str | None = None


class Piece(NamedTuple):
    """A stretch of a message that has a single author or source."""

    origin: Attribution
    text: str


OWN = Attribution()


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
    """Cut the text into own prose, quotations, previews, code and files. Each piece is an unchanged part of `text`."""
    pieces = (Piece(origin, words.strip()) for origin, words in _cut(text, spans))
    return [piece for piece in pieces if piece.origin.kind == "file" or any(map(_says_something, piece.text))]


def as_shown(piece: Piece) -> str:
    """A quotation loses its `>` marks, which would lie mid-line in a prompt. A file without text shows its name."""
    if piece.origin.kind == "quote":
        return _QUOTE_MARKS.sub("", piece.text)
    return piece.text or piece.origin.name or ""


def describe(origin: Attribution | MessagePart) -> str:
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


def credit(speaker: str, origin: Attribution) -> str:
    return speaker if origin.kind == "own" else f"{speaker} ({describe(origin)})"


def web_link(url: str | None) -> str | None:
    """Only http and https become links: any other scheme could run something on a click."""
    return url if url and _WEB_LINK.fullmatch(url) else None


def _cut(text: str, spans: Sequence[Span]) -> Iterator[tuple[Attribution, str]]:
    position = 0
    for span in spans:
        if not span.inline:
            yield OWN, text[position : span.start]
            yield Attribution(span.kind, span.name, span.url), text[span.words_start or span.start : span.end]
            position = span.end
    yield OWN, text[position:]


def _says_something(character: str) -> bool:
    return not character.isspace() and character not in ".,;:。，；：>"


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
        """The parts so far.

        Past MAX_PARTS the rest becomes one quotation, so that none of it counts as the author's.
        """
        if len(self._parts) <= MAX_PARTS:
            return tuple(self._parts) or None
        rest = Part(kind="quote", start=self._parts[MAX_PARTS - 1].start, end=self._parts[-1].end)
        return (*self._parts[: MAX_PARTS - 1], rest)


def clean_url(url: object) -> str | None:
    """Return the URL, or None if an event would refuse it, so that a bad link does not get its message rejected."""
    is_usable = isinstance(url, str) and 0 < len(url) <= MAX_URL_CHARACTERS and url.isprintable()
    return str(url) if is_usable else None
