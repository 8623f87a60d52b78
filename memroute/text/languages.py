"""Folding, stemming and word forms for languages other than English, and telling them from English."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING

import regex
import Stemmer
import wordfreq

if TYPE_CHECKING:
    from opencc import OpenCC

HAN = re.compile("[\u3400-\u9fff]+")

# These scripts are stemmed as they are indexed. Russian's rules also remove many Ukrainian and Bulgarian endings.
_STEMMERS_BY_SCRIPT = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
# A short message does not show which of these it is in, so they are indexed as English and a question's words are
# widened to their other forms instead.
_LATIN_STEMMERS = {
    "ca": "catalan",
    "cs": "czech",
    "da": "danish",
    "de": "german",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "id": "indonesian",
    "it": "italian",
    "nb": "norwegian",
    "nl": "dutch",
    "pl": "polish",
    "pt": "portuguese",
    "ro": "romanian",
    "sv": "swedish",
    "tr": "turkish",
    "vi": "",  # its words have one form
}
# Writers often leave these marks out. In Indic scripts and Thai, marks are vowels and stay.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}е])\p{Mn}+|ـ")
_VARIANTS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ی": "ي", "ک": "ك"})
_HANGUL = re.compile("([\uac00-\ud7a3]+)")
_KOREAN_PARTICLES = "은는이가을를에의도로와과만"
_HEBREW_PREFIXES = re.compile("^[והבלמשכ](?=...)")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_LATIN, _OTHER_SCRIPT = regex.compile(r"\p{Latin}"), regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_OTHER_SCRIPT_SHARE = 0.1  # of letters. It is low because one Chinese character says as much as three or four.
_COMMON_WORDS = 300
_CHARACTERS_READ = 1000


def simplify(text: str) -> str:
    """Traditional Chinese characters as simplified ones, in a text of the same length."""
    return HAN.sub(lambda run: _simplify(run[0]), text)


def _simplify(run: str) -> str:
    general, taiwanese = _converters()
    if general.convert(run) == run:  # Taiwan's rules would damage a text that is simplified already
        return run
    simplified: str = taiwanese.convert(run)
    return simplified if len(simplified) == len(run) else run


@cache
def _converters() -> tuple["OpenCC", "OpenCC"]:
    from opencc import OpenCC

    return OpenCC("t2s"), OpenCC("tw2s")


def fold(lower: str) -> str:
    """Lower-case text without the accents and variant letters that people type differently: "jose" for "josé"."""
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", lower))
    return unicodedata.normalize("NFC", bare).translate(_VARIANTS)


def stemmer_for(word: str) -> str:
    """The name of the Snowball stemmer for a word's script."""
    return _STEMMERS_BY_SCRIPT.get(unicodedata.name(word[-1], "").partition(" ")[0], "english")


def without_affixes(word: str) -> Iterator[str]:
    """Further terms for a word of a language that joins particles to it: Korean or Hebrew."""
    for place, run in enumerate(_HANGUL.split(word)):
        if place % 2 and (len(run) > 2 or run != word):
            yield from (run[start : start + 2] for start in range(len(run) - 1))
        elif place % 2 and len(run) == 2 and run[1] in _KOREAN_PARTICLES:
            yield run[0]
        elif run and run != word:  # the "api" of "api는"
            yield run
    for _ in range(2):
        word, removed = _HEBREW_PREFIXES.subn("", word)
        if removed:
            yield word


def is_english(text: str) -> bool:
    """Whether a text is English. Code counts as English, and so does a text that is too short to tell."""
    text = text[:_CHARACTERS_READ]
    if not text.isascii():
        other = len(_OTHER_SCRIPT.findall(text))
        if other > 1 and other > _OTHER_SCRIPT_SHARE * (other + len(_LATIN.findall(text))):
            return False
    return latin_language(text) is None


def latin_language(text: str) -> str | None:
    """The code of a text's language, if it is clearly one in the Latin script other than English."""
    words = {word for word in _WORD.findall(text[:_CHARACTERS_READ].casefold()) if len(word) > 1}
    english = len(words & _common_words("en"))
    if len(words) < 3 or 4 * english > len(words):
        return None
    counts = {language: len(words & _common_words(language) - _common_words("en")) for language in _LATIN_STEMMERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= max(2, english + 1, len(words) / 5) else None


def is_grammar(word: str, language: str) -> bool:
    """Whether it is among the very commonest words of a language."""
    return word in _common_words(language, _COMMON_WORDS // 4)


def forms(word: str, language: str) -> list[str]:
    """The listed words that share its stem, the commonest first."""
    if not (stemmer := _LATIN_STEMMERS[language]):
        return []
    return _forms(language).get(Stemmer.Stemmer(stemmer, 0).stemWord(word), [])


@cache
def _forms(language: str) -> dict[str, list[str]]:
    words, found = list(_words_of(language)), defaultdict[str, list[str]](list)
    for word, stem in zip(words, Stemmer.Stemmer(_LATIN_STEMMERS[language], 0).stemWords(words), strict=True):
        found[stem].append(word)
    return dict(found)


@cache
def _common_words(language: str, count: int = _COMMON_WORDS) -> frozenset[str]:
    return frozenset(islice(_words_of(language), count))


def _words_of(language: str) -> Iterator[str]:
    """A language's words, the commonest first. wordfreq's other functions would keep each list in memory."""
    return chain.from_iterable(wordfreq.read_cBpack(wordfreq.available_languages("small")[language]))
