"""Other terms for a question's words: translations, other forms of a word, and corrections of typos.

Only terms that a visible message holds are chosen, so hidden messages have no effect on them.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from string import ascii_lowercase

from memroute.audience.visibility import EVERYTHING
from memroute.index.engine import CHINESE
from memroute.router.read_context import ReadContext
from memroute.text import dictionary, languages, lexicon
from memroute.text.tokens import Token, tokenize

_MOST_WORDS = 24  # of a long text, only the rarest are looked up
_MOST_TRIED, _MOST_KEPT = 16, 5  # alternatives for one word
_LEAST_STRENGTH = 0.3
_LEAST_EMPHASIS = 0.5  # below it are pleasantries, dates and chance pairs of characters
_MOST_TYPOS = 4
_TYPO_LETTERS = range(4, 21)
_LONG_WORD = 6  # letters. Shorter words are too often one slip away from another word.
_RARE_ENOUGH_TO_TRANSLATE = 0.05  # "go" and "get" have too many meanings
_GRAMMAR = 0.1
_CHARACTERS_TRANSLATED = 300
_ENGLISH_GRAMMAR = {"我": "I", "我们": "we", "咱们": "we", "谁": "who", "为什么": "why", "多少": "how much"}


@dataclass
class Expansion:
    """The terms to search for besides the question's own."""

    same: dict[str, set[str]] = field(default_factory=dict)  # each group counts as its one term of the question
    corrections: dict[str, str] = field(default_factory=dict)  # by the word as it was typed
    emphasis: dict[str, float] = field(default_factory=dict)  # for terms that count otherwise than they seemed to

    def add(self, term: str, others: Iterable[str]) -> None:
        """Count these other terms as a match for `term`."""
        if others := set(others) - {term}:
            self.same.setdefault(term, set()).update(others)


def expand(reader: ReadContext, text: str, tokens: Sequence[Token], emphasis: Mapping[str, float]) -> Expansion:
    """Find translations, word forms and corrections for the question's rarest words."""
    found = Expansion()
    words = {term: token for token in tokens for term in token.terms if emphasis.get(term, 0) >= _LEAST_EMPHASIS}
    words = {term: words[term] for term in sorted(words, key=lexicon.rarity, reverse=True)[:_MOST_WORDS]}
    spaced = {term: token for term, token in words.items() if token.lower.isalpha() and not _is_chinese(term)}
    if language := languages.latin_language(text):
        _add_forms(reader, found, spaced, language)
    else:
        _add_corrections(reader, found, {term: token for term, token in spaced.items() if token.text.isascii()})
    if not language and spaced and _has_chinese(reader):
        for term, token in spaced.items():
            meant = lexicon.stem(found.corrections.get(token.text, token.lower))
            if lexicon.rarity(meant) >= _RARE_ENOUGH_TO_TRANSLATE:
                found.add(term, _held(reader, _strong(dictionary.to_chinese(meant))))
    for term, token in words.items():
        if _is_chinese(term):
            _add_chinese(reader, found, term, token)
    return found


def corrected(text: str, corrections: Mapping[str, str]) -> str:
    """Return the text with its typos replaced."""
    return re.sub("[A-Za-z]+", lambda word: corrections.get(word[0], word[0]), text) if corrections else text


def in_english(reader: ReadContext, text: str) -> str:
    """Translate Chinese word by word, which is enough for an English embedding model to find the subject."""
    if not languages.HAN.search(text):
        return text
    words = []
    for token in tokenize(text[:_CHARACTERS_TRANSLATED]):
        if not _is_chinese(token.lower):
            words += [token.text] if token.text.isascii() else []
        elif token.lower in lexicon.FUNCTION_WORDS:
            words += [_ENGLISH_GRAMMAR[token.lower]] if token.lower in _ENGLISH_GRAMMAR else []
        elif name := _pinyin(token):
            words.append(name)
        else:
            for word in dictionary.split(token.lower):
                words += () if word in lexicon.FUNCTION_WORDS else _likeliest_sense(reader, word)
    return " ".join(words)


def _likeliest_sense(reader: ReadContext, word: str) -> tuple[str, ...]:
    """Prefer a sense that the history uses: the dictionary gives 导出 as "to derive" before "to export"."""
    senses = dictionary.senses(word)[:_MOST_TRIED]
    used = (sense for sense in senses if all(_holds(reader, lexicon.stem(each)) for each in sense))
    return next(used, senses[0] if senses else ())


def _add_chinese(reader: ReadContext, found: Expansion, term: str, token: Token) -> None:
    name = _pinyin(token) if term == token.lower else None
    found.add(term, _held(reader, [lexicon.stem(name.split()[-1])] if name else _strong(dictionary.to_english(term))))


def _pinyin(token: Token) -> str | None:
    is_name = token.tag.startswith("nr") and not dictionary.senses(token.lower)
    return dictionary.romanise(token.lower) if is_name else None


def _strong(translations: Mapping[str, float]) -> list[str]:
    """Return the good translations, the likeliest first."""
    strong = [term for term, strength in translations.items() if strength >= _LEAST_STRENGTH]
    return sorted(strong, key=lambda term: lexicon.rarity(term) / 2 - translations[term])


def _add_forms(reader: ReadContext, found: Expansion, words: Mapping[str, Token], language: str) -> None:
    for term, token in words.items():
        if languages.is_grammar(token.lower, language):
            found.emphasis[term] = _GRAMMAR
        else:
            forms = (lexicon.stem(languages.fold(form)) for form in languages.forms(token.lower, language))
            found.add(term, _held(reader, forms))


def _add_corrections(reader: ReadContext, found: Expansion, words: Mapping[str, Token]) -> None:
    """Only words that the history lacks are in doubt. The typo may be the question's or the history's."""
    doubtful = (term for term, token in words.items() if len(token.text) in _TYPO_LETTERS and not _holds(reader, term))
    for term in islice(doubtful, 2 * _MOST_TYPOS):
        token = words[term]
        if lexicon.is_known_word(term):
            slips = lexicon.stems(list(_slips(token.lower))).values() if len(token.lower) >= _LONG_WORD else ()
            found.add(term, (slip for slip in slips if not lexicon.is_known_word(slip) and _holds(reader, slip)))
        elif len(found.corrections) < _MOST_TYPOS and (meant := _correction(reader, token)):
            found.corrections[token.text] = meant
            if meant in lexicon.FUNCTION_WORDS:
                found.emphasis[term] = _GRAMMAR
            else:
                found.add(term, _held(reader, [lexicon.stem(meant)]))


def _correction(reader: ReadContext, token: Token) -> str | None:
    """The word one keystroke away: one of the history's if possible, or else an everyday one."""
    word = token.lower
    is_long = len(word) >= _LONG_WORD
    # In a short word, only two swapped letters or a dropped one are taken for a typo.
    likely = dict.fromkeys([*_swaps(word), *_insertions(word)])
    edits = [*likely, *(_other_edits(word) if is_long else ())]
    known = sorted(
        filter(lexicon.is_spelt_right, edits), key=lambda edit: (edit not in likely, lexicon.rarity(lexicon.stem(edit)))
    )
    if known and known[0] in likely:
        known = [edit for edit in known if edit in likely]  # "catring" is "catering", even if only "caring" is held
    if meant := next((edit for edit in known if _holds(reader, lexicon.stem(edit))), None):
        return meant
    stems = lexicon.stems([edit for edit in edits if not lexicon.is_spelt_right(edit)]) if len(word) > 4 else {}
    held = {stem for stem in set(stems.values()) if _holds(reader, stem)}
    if meant := next((edit for edit, stem in stems.items() if stem in held), None):
        return meant
    everyday = [edit for edit in known if is_long or edit in lexicon.FUNCTION_WORDS]
    return everyday[0] if everyday and token.text.islower() else None


def _slips(word: str) -> Iterator[str]:
    yield from _swaps(word)
    yield from (word[:place] + word[place + 1 :] for place in range(1, len(word)))


def _swaps(word: str) -> Iterator[str]:
    return (word[:place] + word[place + 1] + word[place] + word[place + 2 :] for place in range(len(word) - 1))


def _insertions(word: str) -> Iterator[str]:
    return (word[:place] + letter + word[place:] for place in range(1, len(word) + 1) for letter in ascii_lowercase)


def _other_edits(word: str) -> Iterator[str]:
    """A letter too many, or a wrong one. The first letter is seldom wrong."""
    for place in range(1, len(word)):
        yield from (word[:place] + letter + word[place + 1 :] for letter in ("", *ascii_lowercase))


def _held(reader: ReadContext, terms: Iterable[str]) -> Collection[str]:
    return list(islice((term for term in islice(terms, _MOST_TRIED) if _holds(reader, term)), _MOST_KEPT))


def _holds(reader: ReadContext, term: str) -> bool:
    """Whether a visible message has the term. The count over the whole index comes first, as it is much quicker."""
    return bool(reader.view.count(term, EVERYTHING) and reader.blocks_holding(term))


def _has_chinese(reader: ReadContext) -> bool:
    """Whether any message is in Chinese. It ignores the scope, since it only decides whether to try translations."""
    return reader.view.count(CHINESE, EVERYTHING) > 0


def _is_chinese(word: str) -> bool:
    return bool(languages.HAN.fullmatch(word))
