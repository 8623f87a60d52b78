"""Cuts a text into pieces for a page to highlight. The template escapes each piece, so no HTML is made here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from memroute.compaction.details import whole_word
from memroute.text import lexicon
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import UNSPACED

_WORD = re.compile(r"\w{2,}")
_MOST_WORDS = 200
_LEAD = 80  # characters shown before the first match of a long text


class Highlight(NamedTuple):
    """A piece of a text, and whether to highlight it."""

    text: str
    marked: bool
    points: tuple[int, ...] = ()  # the key points that quote it
    found: bool = False  # it matches the search that led here


def audited(text: str, quotes: Mapping[int, str], dropped: Iterable[str], query: str = "") -> list[Highlight]:
    """Cut a message into the pieces that key points quote, the details that they dropped, and the rest."""
    quoted = defaultdict[int, tuple[int, ...]](tuple)
    for point, quote in quotes.items():
        if (start := text.find(quote)) >= 0:
            for place in range(start, start + len(quote)):
                quoted[place] += (point,)
    lost = set(_places(text, dropped)) - quoted.keys()
    found = set(_places(text, _words_of(query, text)))
    runs = groupby(enumerate(text), lambda pair: (pair[0] in lost, quoted.get(pair[0], ()), pair[0] in found))
    return [Highlight("".join(character for _, character in run), *kind) for kind, run in runs]


def matched(text: str, query: str) -> list[Highlight]:
    """The part of a text around the first of the query's words."""
    return _around(text, set(_places(text, _words_of(query, text))))


def masked(text: str) -> list[Highlight]:
    """The part of a text around its first masked credential."""
    return _around(text, {place for match in PLACEHOLDER.finditer(text) for place in range(*match.span())})


def _around(text: str, found: set[int], longest: int = 500) -> list[Highlight]:
    start = max(min(found, default=0) - _LEAD, 0) if len(text) > longest else 0
    runs = groupby(enumerate(text[start : start + longest], start), lambda pair: pair[0] in found)
    pieces = [Highlight("".join(character for _, character in run), marked) for marked, run in runs]
    gap = Highlight("…", marked=False)
    return [gap] * (start > 0) + pieces + [gap] * (start + longest < len(text))


def _words_of(query: str, text: str) -> list[str]:
    """The query's main words, and their other forms in the text. Chinese is taken in pairs of characters."""
    pairs = [run[start : start + 2] for run in UNSPACED.findall(query) for start in range(max(len(run) - 1, 1))]
    words = [*_WORD.findall(UNSPACED.sub(" ", query).lower()), *pairs]
    if not (words := [word for word in words if word not in lexicon.FUNCTION_WORDS] or words):
        return []
    wanted, stems = set(lexicon.stems(words).values()), lexicon.stems(list(set(_WORD.findall(text.lower()))))
    return [*words, *(word for word, stem in stems.items() if stem in wanted)]


def _places(text: str, words: Iterable[str]) -> Iterator[int]:
    """The positions of the words' characters."""
    for word in list(dict.fromkeys(words))[:_MOST_WORDS]:
        for match in whole_word(word).finditer(text):
            yield from range(*match.span())
