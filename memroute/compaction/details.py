"""Finds the names, numbers and dates in one text that another text lacks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from memroute.compaction.clauses import DATE_WORDS, NUMBER_WORDS
from memroute.store.keypoints import Point
from memroute.store.messages import StoredMessage
from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.entities import is_entity
from memroute.text.parts import credit, unpack
from memroute.text.secrets import without_secrets
from memroute.text.tokens import CAPITALISED, UNSPACED, normalise, tokenize

_QUANTITY = re.compile(rf"\d+(?:[.,:]\d+)*|{DATE_WORDS.pattern}|{NUMBER_WORDS.pattern}", re.ASCII | re.IGNORECASE)
_ASCII_WORD = re.compile(r"[\w./:@#=?&%+~-]+", re.ASCII)
_LETTER_THEN_DIGIT = re.compile(r"[A-Za-z][^A-Za-z]*\d")
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_SURNAMES = (
    "[王李张刘陈杨黄赵吴徐孙朱胡郭何林罗郑梁宋唐韩冯邓曹彭肖田董潘袁蔡蒋杜魏苏吕丁卢姚沈崔谭陆范汪廖贾韦邹孟邱秦邵]"
)
_NICKNAME = re.compile(f"[老小]{_SURNAMES}|{_SURNAMES}(?:总|哥|姐|经理|老师)")
_PLACE = "ns"  # rjieba's tag, which it also gives to 东西, "thing"
_COMMON = 0.45
_OPENINGS = frozenset({"decision", "decided", "agreed", "fact", "open", "question", "asked", "deadline", "team"})


def dropped_details(text: str, kept: str) -> list[str]:
    """The names, then the numbers and dates, of `text` that `kept` lacks; each once. An id holds no number."""
    text, kept = normalise(text), normalise(kept)
    lacking = dict.fromkeys([*_lacking_names(text, kept), *_lacking_quantities(_without_ids(text), kept)])
    return [detail for detail in lacking if (word := whole_word(detail)).search(text) and not word.search(kept)]


def dropped_from_block(text: str, kept: Iterable[str]) -> list[str]:
    """What one message lost. `kept` has the texts and the speakers of all its block's key points."""
    joined = "\n".join(kept)
    return [] if text in joined else dropped_details(without_secrets(text), joined)


def count_dropped(said: Sequence[StoredMessage], texts: Mapping[int, str], points: Sequence[Point]) -> int:
    """How many details a block's messages lost in all, as its audit lists them."""
    names = {message.key: message.name or message.author for message in said}
    kept = [text for point in points for text in (point.text, credit(names[point.message], point.origin))]
    return sum(len(dropped_from_block(unpack(texts[each.key], each.markup).text, kept)) for each in said)


def whole_word(word: str) -> re.Pattern[str]:
    """Matches it in any case. A Latin word or a number must be whole (40 is not in 400 or 1.40); Chinese need not."""
    before, after = (edge.isascii() and edge.isalnum() for edge in (word[0], word[-1]))
    end = r"(?![0-9]|[.,:][0-9])" if word[-1].isdigit() else "(?![A-Za-z0-9])" * after  # a unit may follow a number
    start = "(?<![A-Za-z0-9])" * before + r"(?<![0-9][.,:])" * word[0].isdigit()
    return re.compile(f"{start}{re.escape(word)}{end}", re.IGNORECASE)


def invented_details(point: str, sources: str) -> list[str]:
    """Return the names, numbers and dates in `point` that `sources` lacks.

    Stricter than `dropped_details`: "Mark agreed" looks like "Price agreed", so a capitalised word counts as a name
    even at the start of a sentence.
    """
    known = {term for token in tokenize(sources) for term in token.terms}
    capitalised = [
        token.text
        for token in tokenize(point)
        if token.tag == CAPITALISED and token.lower not in _OPENINGS and not known.issuperset(token.terms)
    ]
    point, sources = normalise(point), normalise(sources)
    return list(dict.fromkeys([*capitalised, *_lacking_names(point, sources), *_lacking_quantities(point, sources)]))


def _without_ids(text: str) -> str:
    """In a link or an id, such as U07AB3, sda1 or INC-4412, a digit comes after a letter. Q3 and 9am-5pm are dates."""

    def is_id(word: str) -> bool:
        return bool(_LETTER_THEN_DIGIT.search(word[:200])) and not DATE_WORDS.match(word.lower())

    return _ASCII_WORD.sub(lambda word: " " if is_id(word[0]) else word[0], text)


def _lacking_names(text: str, kept: str) -> Iterator[str]:
    tokens, terms, _ = analyse(text)
    named = {part for term in terms if is_entity(term) for part in (term, *term.partition(":")[2].split("_"))}
    known = {term for token in tokenize(kept) for term in token.terms}
    # rjieba cuts a name differently depending on the words around it, so Chinese is compared by pairs of characters.
    known.update(pair for run in UNSPACED.findall(kept) for pair in _pairs(run))
    for token in tokens:
        if UNSPACED.match(token.text):
            is_name = not named.isdisjoint(token.terms[:1]) or (token.tag == _PLACE and token.text != "东西")
            is_known = any(known.issuperset(_pairs(name)) for name in _readings(token.text))
        else:
            is_name = not named.isdisjoint(token.terms)
            is_known = known.issuperset(term for term in token.terms if not is_entity(term))
        if is_name and not is_known:
            yield token.text
    yield from (nickname for nickname in _NICKNAME.findall(text) if nickname not in kept)


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def _readings(name: str) -> Iterator[str]:
    """rjieba may glue a common word to a name: 陈沐说 is "Chen Mu says"."""
    yield name
    if len(name) > 2:
        if lexicon.rarity(name[-1]) < _COMMON:
            yield name[:-1]
        if lexicon.rarity(name[0]) < _COMMON:
            yield name[1:]


def _lacking_quantities(text: str, kept: str) -> Iterator[str]:
    """They are compared whole: 40 is not in 400, while 4300 is in 4,300 and "May 9" in "the 9th of May"."""
    known = {part for quantity in _QUANTITY.findall(kept) for part in _parts(quantity)}
    known.update(re.findall("[a-z]+", kept.lower()))
    return (quantity for quantity in _QUANTITY.findall(text) if not known.issuperset(_parts(quantity)))


def _parts(quantity: str) -> list[str]:
    return _THOUSANDS.sub("", quantity).lower().split()
