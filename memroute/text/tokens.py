"""Splits text into sentences and tokens. spaCy tokenizes scripts that use spaces, and rjieba tokenizes Chinese."""

import threading
import unicodedata
from enum import IntFlag
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import regex

from memroute.text import languages, lexicon

if TYPE_CHECKING:
    from spacy.tokenizer import Tokenizer


class Trait(IntFlag):
    """What kind of thing a token, and so its message, says. The values are stored."""

    QUESTION = 1
    FIRST_PERSON = 2
    SECOND_PERSON = 4
    TIME = 8
    NUMBER = 16
    SUBSTANCE = 32  # more than grammar and pleasantries
    # Those below are of a message; no token has them.
    FORWARDED = 64
    MIXED = 128  # it holds more than its author's own prose
    SECRET = 256  # it holds a credential


class Token(NamedTuple):
    """A word or punctuation mark, with its index terms and `Trait` flags."""

    text: str
    lower: str  # for Chinese, in simplified characters
    terms: tuple[str, ...]
    traits: int
    tag: str  # "Aa" for a capitalised word, "." for the end of a sentence, rjieba's part of speech for Chinese


CAPITALISED, SENTENCE_END = "Aa", "."
UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+)")

_HAN = regex.compile(r"\p{Han}+")
_WORD = regex.compile(r"\d+(?:[.,]\d+)+|[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:\+\+|#$)?")
_URL = regex.compile(r"(?:https?://(?:www\.)?|www\.)([^\s\p{Cc}<>|\"?#]+)", regex.IGNORECASE)
_TICKET = regex.compile(r"[a-z][a-z0-9]{1,9}-\d{1,7}|#\d{2,7}")
_VERSION = regex.compile(r"v(\d+(?:\.\d+){0,3})|(\d+(?:\.\d+){2})")
_ORDINAL = regex.compile(r"(\d+)(?:st|nd|rd|th)")
_LONGEST_CHUNK = 200  # spaCy's affix patterns take quadratic time in a run without spaces
_LONGEST_TERM = 64
# For each cache of words. Everyday words fit, and the rest are seldom seen twice, so more would only take memory.
WORDS_CACHED = 15_000
_spacy_lock = threading.Lock()


def normalise(text: str) -> str:
    """Full-width letters and curly apostrophes as their plain forms."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("’", "'")


def tokenize(text: str) -> list[Token]:
    tokens: list[Token] = []
    for chunk in normalise(text).split():
        if chunk.isascii():
            tokens += _spaced(chunk[:_LONGEST_CHUNK])
            continue
        for position, run in enumerate(UNSPACED.split(chunk)):
            if position % 2:
                tokens += _unspaced(run)
            elif run:
                tokens += _spaced(run[:_LONGEST_CHUNK])
    return tokens


@cache
def _tokenizer() -> tuple["Tokenizer", frozenset[str]]:
    """spaCy's English tokenizer, and the words for which it has a rule of their own, such as "dont"."""
    # spaCy takes over a second to import, which commands that read no text should not pay.
    from spacy.lang.en import English
    from spacy.tokenizer import Tokenizer
    from spacy.util import compile_infix_regex, compile_prefix_regex, compile_suffix_regex
    from spacy.vocab import Vocab

    english = English.Defaults
    # A bare vocabulary works out no shapes, norms or flags for new words, and none are wanted.
    bare = Tokenizer(
        Vocab(),
        english.tokenizer_exceptions,
        compile_prefix_regex(english.prefixes or ()).search,
        compile_suffix_regex(english.suffixes or ()).search,
        compile_infix_regex(english.infixes or ()).finditer,
        url_match=english.url_match,
    )
    return bare, frozenset(english.tokenizer_exceptions)


@lru_cache(maxsize=WORDS_CACHED)
def _spaced(chunk: str) -> tuple[Token, ...]:
    """spaCy splits each run between spaces on its own, so a run's tokens can be remembered."""
    if address := _URL.search(chunk):
        return (_url(address[1].rstrip(".,;:!)]'/").lower()),)
    if ticket := _TICKET.fullmatch(chunk.lower().strip(".,;:!?()[]")):
        terms = (f"ticket:{ticket[0]}", *_terms(ticket[0]))
        return (Token(chunk, ticket[0], terms, int(Trait.SUBSTANCE | Trait.QUESTION * ("?" in chunk)), ""),)
    with _spacy_lock:
        tokenizer, exceptions = _tokenizer()
        if chunk.isalpha() and chunk not in exceptions:
            return (_word(chunk),)
        with tokenizer.vocab.memory_zone():  # or the vocabulary keeps every word that it ever met
            pieces = [token.text for token in tokenizer(chunk)]
    return tuple(map(_word, pieces))


def _url(address: str) -> Token:
    terms = (f"url:{address}", *_terms(address))
    return Token(address, address, terms, int(Trait.SUBSTANCE), "")


@lru_cache(maxsize=WORDS_CACHED)
def _word(text: str) -> Token:
    lower = text.casefold()
    terms = _terms(lower)
    if version := _VERSION.fullmatch(lower):
        number = version[1] or version[2]
        terms = (f"version:{number}", number)
    elif lower.startswith("@") and terms:
        terms = (f"name:{'_'.join(terms)}", *terms)
    elif text == "May":
        return Token(text, lower, ("may",), int(Trait.TIME | Trait.SUBSTANCE), "")
    tag = CAPITALISED if text[0].isupper() and terms else SENTENCE_END if text[-1] in '.!?:。…"*-' and not terms else ""
    return Token(text, lower, terms, _traits(lower, terms), tag)


def _terms(lower: str) -> tuple[str, ...]:
    if lower in lexicon.FUNCTION_WORDS:
        return ()
    folded = lower if lower.isascii() else languages.fold(lower)
    words = [_ORDINAL.sub(r"\1", word).replace(",", "")[:_LONGEST_TERM] for word in _WORD.findall(folded)]
    if not folded.isascii():
        words += [part for word in words for part in languages.without_affixes(word)]
    return tuple(lexicon.stem(word) for word in words if word not in lexicon.FUNCTION_WORDS)


def _traits(lower: str, terms: tuple[str, ...]) -> int:
    return int(
        Trait.QUESTION * (lower in lexicon.QUESTION_TOKENS)
        | Trait.FIRST_PERSON * (lower in lexicon.FIRST_PERSON or lower[0] in "我咱俺")
        | Trait.SECOND_PERSON * (lower in lexicon.SECOND_PERSON)
        | Trait.TIME * (lower in lexicon.TIME_WORDS)
        | Trait.NUMBER * any(character.isdigit() for character in lower)
        | Trait.SUBSTANCE * (bool(terms) and lower not in lexicon.PLEASANTRIES)
    )


def _unspaced(run: str) -> list[Token]:
    """Words, and every pair of characters too: rjieba cuts a name differently depending on the words around it."""
    written, run = run, languages.simplify(run)
    if not _HAN.fullmatch(run):
        pairs = tuple(run[start : start + 2] for start in range(max(1, len(run) - 1)))
        return [Token(written, run, pairs, int(Trait.SUBSTANCE), "")]
    import rjieba  # which loads its dictionary

    tokens, end = [], 0
    for word, tag in rjieba.tag(run):
        end += len(word)
        token = _chinese_word(word, tag)
        straddling = run[end - 1 : end + 1]
        if len(straddling) == 2 and not _is_grammar(straddling):
            token = Token(word, word, (*token.terms, straddling), token.traits, tag)
        tokens.append(token if written == run else token._replace(text=written[end - len(word) : end]))
    return tokens


def _is_grammar(pair: str) -> bool:
    return "的" in pair or "了" in pair or (pair[0] in lexicon.FUNCTION_WORDS and pair[1] in lexicon.FUNCTION_WORDS)


@lru_cache(maxsize=WORDS_CACHED)
def _chinese_word(word: str, tag: str) -> Token:
    terms: tuple[str, ...] = ()
    if word not in lexicon.FUNCTION_WORDS:
        inner = (word[start : start + 2] for start in range(len(word) - 1)) if len(word) > 2 else ()
        terms = (word[:_LONGEST_TERM], *inner)
    return Token(word, word, terms, _traits(word, terms) | Trait.NUMBER.value * (tag == "m" and bool(terms)), tag)


LONGEST_SENTENCE = 400  # characters; an excerpt may cut a longer one

_BREAK = regex.compile(
    r"""
    [\r\n]+
    | (?<=[。！？；][”」』）]?)(?![”」』）。！？])
    | (?<=[!?])(?=\p{Han})
    | (?<=[.!?…]["'”’)]?)
      (?<!\b(?:mr|mrs|ms|dr|prof|st|vs|e\.g|i\.e|no|approx|[a-z])\.)  # an abbreviation or an initial
      (?<!(?:^|\n)\d\d?\.)  # the number of a list item
      \s+
    """,
    regex.VERBOSE | regex.IGNORECASE,
)


def split_sentences(text: str) -> list[str]:
    """Each sentence is a part of `text`, unchanged."""
    return [sentence for part in _BREAK.split(text) if (sentence := part.strip())]


def holds(text: str, value: str) -> bool:
    """Whether the text has the value as a whole: 300 is not in 3000."""
    text, value = text.casefold(), " ".join(value.split()).casefold()
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        if not (_run_on(text[start - 1 : start], value[0]) or _run_on(value[-1], text[end : end + 1])):
            return True
        start = text.find(value, start + 1)
    return False


def _run_on(left: str, right: str) -> bool:
    pair = left + right
    return len(pair) == 2 and pair.isascii() and (pair.isdigit() or pair.isalpha())
