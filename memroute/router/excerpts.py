"""Cuts a long message down to the sentences that matter."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

import regex

from memroute.router.query import Query
from memroute.store.vectors import Vectors
from memroute.text import embedding, lexicon
from memroute.text.tokens import LONGEST_SENTENCE, normalise

GAP = " … "

_CHARACTERS_READ = 10_000
_PIECE = regex.compile(rf".{{1,{LONGEST_SENTENCE // 2}}}(?:[,，、;\s]|$)|.{{1,{LONGEST_SENTENCE // 2}}}", regex.DOTALL)
_WORD = re.compile(r"[0-9a-z\xdf-\u0dff\u1e00-\u1fff\uac00-\ud7af]+")  # in the scripts with spaces
_NUMBER_OR_DAY = re.compile(r"\d|[二三四五六七八九十百千万两]|[昨今明前后][天年]|[上下本]周|周[一末日]")
_SPILL_FORWARD, _SPILL_BACK = 0.6, 0.3  # an answer tends to follow the sentence that names its subject


def excerpts(texts: Sequence[str], size: int, query: Query, vectors: Vectors | None) -> list[str]:
    """Whole sentences from each of a message's pieces, at most `size` bytes in all. One with none comes back empty.

    `vectors` are those of the passages, if the message is a single piece.
    """
    is_huge = sum(map(len, texts)) > _CHARACTERS_READ
    read = _around_matches(texts, query) if is_huge else texts
    passages = [(number, passage) for number, text in enumerate(read) for passage in embedding.passages(text)]
    closeness = query.meaning.passage_cosines(vectors) if vectors and query.meaning else []
    closeness = [] if is_huge else closeness
    closeness += [min(closeness, default=0.0)] * (len(passages) - len(closeness))
    sentences = [
        (short, close, number)
        for (number, passage), close in zip(passages, closeness, strict=False)
        for sentence in passage
        for short in _pieces(sentence)
    ]
    scores = _score([sentence for sentence, *_ in sentences], query)
    chosen = set[int]()
    for place in sorted(range(len(sentences)), key=lambda place: -scores[place] - sentences[place][1]):
        cost = len(sentences[place][0].encode()) + len(GAP.encode()) * bool(chosen)
        if cost <= size:
            chosen.add(place)
            size -= cost
    found = [""] * len(texts)
    for place in sorted(chosen):
        sentence, _, number = sentences[place]
        found[number] += (" " if place - 1 in chosen else GAP) * bool(found[number]) + sentence
    return found


def _around_matches(texts: Sequence[str], query: Query) -> list[str]:
    """Of a huge message, the stretch around the weightiest term that it holds."""
    folded = "".join(texts).lower()
    places = (folded.find(term[:6]) for term in sorted(query.weights, key=query.weights.__getitem__, reverse=True))
    start = max(0, next((place for place in places if place >= 0), 0) - _CHARACTERS_READ // 2)
    offsets = accumulate(map(len, texts), initial=0)
    return [
        text[max(0, start - offset) : max(0, start + _CHARACTERS_READ - offset)]
        for text, offset in zip(texts, offsets, strict=False)
    ]


def _pieces(sentence: str) -> Iterator[str]:
    """A run-on with no full stop would otherwise never fit."""
    if len(sentence) <= LONGEST_SENTENCE:
        yield sentence
    else:
        yield from filter(None, map(str.strip, _PIECE.findall(sentence)))


def _score(sentences: list[str], query: Query) -> list[float]:
    folded = [normalise(sentence).casefold() for sentence in sentences]
    words = [set(_WORD.findall(sentence)) for sentence in folded]
    held = _terms_held(folded, words, query)
    spread = {term: sum(term in terms for terms in held) for term in set().union(*held)}
    matches = [sum(query.weights[term] / spread[term] ** 0.5 for term in terms) for terms in held]
    top = max(matches, default=0) or 1
    scores = [match / top for match in matches]
    for place in range(1, len(scores)):
        scores[place] = max(scores[place], _SPILL_FORWARD * scores[place - 1])
    for place in range(len(scores) - 2, -1, -1):
        scores[place] = max(scores[place], _SPILL_BACK * scores[place + 1])
    return [
        score + 0.1 * bool(_NUMBER_OR_DAY.search(sentence) or not lexicon.TIME_WORDS.isdisjoint(each))
        for score, sentence, each in zip(scores, folded, words, strict=True)
    ]


def _terms_held(folded: list[str], words: list[set[str]], query: Query) -> list[set[str]]:
    """The question's terms in each sentence. The real tokenizer would take most of a call's time for this."""
    stems = lexicon.stems(list(set[str]().union(*words)))
    forms = {word: stem for word, stem in stems.items() if stem in query.weights}
    whole = "".join(folded)
    # Chinese, versions, addresses and the like are looked for as they are written.
    written = {term: term.rpartition(":")[2] for term in query.weights if not _WORD.fullmatch(term)}
    written = {term: text for term, text in written.items() if text in whole}
    return [
        {forms[word] for word in each & forms.keys()}.union(term for term, text in written.items() if text in sentence)
        for sentence, each in zip(folded, words, strict=True)
    ]
