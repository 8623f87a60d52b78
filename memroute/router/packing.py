"""Fills the prompt by value per token, and cuts long messages down to the sentences that matter.

A compacted message is read from cold storage only if its key points lack what matched.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import regex

from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.models import ItemKind
from memroute.originals import Texts, pieces_in
from memroute.router.conversation import count_repeats, fold_repeats
from memroute.router.model import Floats
from memroute.router.prompt import BYTES_PER_TOKEN, Prompt, PromptLine
from memroute.router.query import Query
from memroute.router.ranking import Ranking
from memroute.router.read_context import ReadContext
from memroute.store import keypoints, messages
from memroute.store.messages import StoredMessage
from memroute.store.vectors import Vectors
from memroute.text import embedding, lexicon
from memroute.text.analysis import analyse
from memroute.text.parts import as_shown, describe
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import LONGEST_SENTENCE, Trait, normalise

log = logging.getLogger(__name__)

_LINE_OVERHEAD, _USUAL_LINE = 18, 100  # bytes
_USUAL_LONGEST = 600  # bytes; a longer message is trimmed unless the ranker is sure of it
_USUAL_SHARE, _SHORT = 0.35, 200  # of a small budget, a message takes that share or so many bytes
_SMALLEST_EXCERPT = 80
# The share of the answer that 1,000 tokens must be expected to bring. A larger budget lowers the price in proportion.
PRICE, _PRICED_TOKENS = 0.02, 1000
# An unwanted line also distracts, so the price rises if the message may need no history, or is answered already.
_DISTRACTION, _ANSWERED = 480.0, 2.0
_MISSED_ANSWER = 1.2  # a miss costs so many times more after a question than after a remark
_MOST_RIVALS = 10
_GOOD_MATCH = 0.5
_LATER_LINES, _LIKELY_LATER = 3, 0.05  # at most so many, with this share of the best probability
_LEAST_NEED = 0.05
_WORTH_A_LINE = 0.1  # the best match is loaded, whatever the price, if it is this likely to be wanted
_MISFITS_TRIED = 8
_COST_EXPONENT = 0.55
_SURE = 0.02  # a candidate with this share is shown in the original if the key points dropped much of it
_MOSTLY = 0.7

GAP = " … "

_CHARACTERS_READ = 10_000
_PIECE = regex.compile(rf".{{1,{LONGEST_SENTENCE // 2}}}(?:[,，、;\s]|$)|.{{1,{LONGEST_SENTENCE // 2}}}", regex.DOTALL)
_WORD = re.compile(r"[0-9a-z\xdf-\u0dff\u1e00-\u1fff\uac00-\ud7af]+")  # in the scripts with spaces
_NUMERALS = "".join([*lexicon.CHINESE_DIGITS, *lexicon.CHINESE_POWERS]).replace("一", "")  # 一 is also "a"
_NUMBER_OR_DAY = re.compile(rf"\d|[{_NUMERALS}]|[昨今明前后][天年]|[上下本]周|周[一末日]")
_SPILL_FORWARD, _SPILL_BACK = 0.6, 0.3  # an answer tends to follow the sentence that names its subject


def worth_loading(probabilities: Floats, need: float, sizes: Floats, budget: int, *, asks: bool) -> list[int]:
    """The positions of the candidates whose expected share of the answer pays for their bytes, best value first.

    The candidates are in order of time. `asks` says that the message has the form of a question, which gives it the
    benefit of the doubt.
    """
    if asks:
        need = _MISSED_ANSWER * need / (_MISSED_ANSWER * need + 1 - need)
    tokens = ((sizes + _LINE_OVERHEAD) / _USUAL_LINE) ** _COST_EXPONENT * _USUAL_LINE / BYTES_PER_TOKEN
    # Among very many equal candidates each has a tiny share, but the best few are still worth showing.
    values = probabilities / min(probabilities.sum(), _MOST_RIVALS * probabilities.max()) / tokens
    sure = float(np.sum(probabilities**2) / probabilities.sum())
    answered = (1 + _ANSWERED * sure**2) * max(1, float(np.sum(probabilities**2)))  # by one line, or by many
    price = PRICE / max(budget, _PRICED_TOKENS) * (1 + _DISTRACTION * (1 - need) ** 3) * answered
    is_worth_it = (values >= price) & (sizes > 0) & (need >= _LEAST_NEED)
    # Rivals lower each other's share, so by price alone a doubtful message with many good matches would get none.
    best = probabilities.argmax()
    is_worth_it[best] |= need * probabilities[best] >= _WORTH_A_LINE and sizes[best] > 0
    if is_worth_it.any() and probabilities[best] >= _GOOD_MATCH:
        # However doubtful the need, a good match must not come without the later lines that may have replaced it.
        later = probabilities * (np.arange(len(sizes)) > is_worth_it.argmax()) * (sizes > 0)
        likeliest = np.argsort(-later, kind="stable")[:_LATER_LINES]
        is_worth_it[likeliest[later[likeliest] >= _LIKELY_LATER * probabilities[best]]] = True
    order = np.argsort(-values, kind="stable")
    return list(order[is_worth_it[order]].tolist())


class Packer:
    """Adds messages to a prompt, as originals, excerpts or key points."""

    def __init__(self, reader: ReadContext, cold: ColdStore, query: Query, prompt: Prompt, budget: int) -> None:
        self._reader, self._query, self._prompt, self._budget = reader, query, prompt, budget
        self._texts = Texts(reader.connection, cold)
        self._points: dict[int, list[PromptLine]] = defaultdict(list)
        self._blocks_with_points: set[int] = set()
        self._corrected: set[int] = set()
        self._unreadable: set[int] = set()
        self._repeated: set[int] = set()
        self.thawed: set[int] = set()
        self.faults: list[str] = []

    def add_latest(self, kind: ItemKind, latest: Sequence[StoredMessage], share: float) -> None:
        """Add messages from the newest back, without a gap, within this share of the budget."""
        floor = self._prompt.left - share * self._budget
        folded, repeated = fold_repeats(latest)
        self._repeated |= repeated
        for position, message in enumerate(reversed(folded)):
            room = min(self._prompt.room_for(message), int((self._prompt.left - floor) * BYTES_PER_TOKEN))
            if message.key in self._prompt.shown or not message.size:
                continue
            if position and room < min(message.size, _USUAL_LONGEST // 2):
                return
            self._add_original(kind, message, min(room, 2 * _USUAL_LONGEST), None)

    def add_ranked(self, ranking: Ranking, recent: Sequence[StoredMessage]) -> int:
        """Add the candidates that are worth loading. Return how many those were, whether or not they all fitted."""
        if not ranking.messages:
            return 0
        self._repeated |= ranking.repeated
        self._count_repeats(self._prompt.lines)
        candidates, shares = ranking.messages, ranking.shares
        sizes = np.array([message.size for message in candidates])
        usual = min(_USUAL_LONGEST, max(_SHORT, _USUAL_SHARE * BYTES_PER_TOKEN * self._budget))
        allowed = np.maximum(usual, np.minimum(shares, 0.5) * BYTES_PER_TOKEN * self._budget)
        asks = self._query.question.asks
        order = worth_loading(ranking.probabilities, ranking.need, np.minimum(sizes, usual), self._budget, asks=asks)
        self._read_points([candidates[position] for position in order[: self._budget // 8]])
        fitting = np.minimum(sizes, allowed)[order].cumsum().searchsorted(self._prompt.left * BYTES_PER_TOKEN)
        self._texts.expect(candidates[position] for position in order[: fitting + 1])
        misfits = 0
        for position in order:
            message = candidates[position]
            if message.key in self._prompt.shown:
                continue
            size = min(int(allowed[position]), self._prompt.room_for(message))
            if message.size < size + _LINE_OVERHEAD:  # it may fit after all, under an existing heading
                size = max(size, message.size)
            if self._points_suffice(message, shares[position]):
                misfits += not self._add_points(message)
            elif size >= min(message.size, usual * 0.7 if self._prompt.lines else _SMALLEST_EXCERPT):
                kind: ItemKind = "recent" if message in recent else "message"
                misfits += not self._add_original(kind, message, size, ranking.found.vectors.get(message.key))
            else:
                misfits += 1
            if misfits > _MISFITS_TRIED:
                break
        return len(order)

    def add_message(self, message: StoredMessage, size: int, vectors: Vectors | None) -> bool:
        """Add one message, cut to `size` bytes around what matches, or its key points if somebody corrected them."""
        self._read_points([message])
        if message.key in self._corrected:
            return self._add_points(message)
        return self._add_original("message", message, size, vectors)

    def _add_original(self, kind: ItemKind, message: StoredMessage, size: int, vectors: Vectors | None) -> bool:
        self._read_points([message])
        text = None if message.key in self._corrected else self._text_of(message)
        if text is None:
            points = self._points[message.key]
            return self._add_lines([replace(line, kind=kind) for line in points] if kind == "recent" else points)
        pieces = pieces_in(message, text)
        texts = [as_shown(piece) for piece in pieces]
        if message.size > size:
            if message.traits & Trait.SECRET.value:  # the prompt masks every line, but a cut could split a credential
                texts = [self._reader.masker.mask(each, message) for each in texts]
            labels = sum(len(describe(origin).encode()) + _LINE_OVERHEAD for origin, _ in pieces[1:3])
            texts = excerpts(texts, max(size - labels, size // 2), self._query, vectors if texts == [text] else None)
        lines = [
            PromptLine(kind, message, shown, [message], origin=piece.origin)
            for piece, shown in zip(pieces, texts, strict=True)
        ]
        return self._add_lines(lines)

    def _add_points(self, message: StoredMessage) -> bool:
        return self._add_lines(self._points[message.key])

    def _add_lines(self, lines: Sequence[PromptLine]) -> bool:
        self._count_repeats(lines)
        added = [self._prompt.add(line) for line in lines]
        return any(added)

    def _count_repeats(self, lines: Sequence[PromptLine]) -> None:
        for line in lines:
            if line.message.key in self._repeated and line.repeats == 1:
                line.repeats = count_repeats(self._reader, line.message)

    def prose_of(self, message: StoredMessage) -> str | None:
        """All of its author's own words. None if its segment cannot be read, which `faults` then says."""
        return None if self._text_of(message) is None else self._texts.prose(message)

    def _text_of(self, message: StoredMessage) -> str | None:
        if message.text is not None:
            return message.text.decode()
        if message.block in self._unreadable:
            return None
        try:
            text = self._texts.of(message)
        except StorageError as error:
            log.error("serving key points in place of originals: %s", error)
            self._unreadable.add(message.block)
            self.faults.append(str(error))
            return None
        self.thawed.add(message.block)
        return text

    def _read_points(self, candidates: Sequence[StoredMessage]) -> None:
        reader = self._reader
        blocks = {message.block for message in candidates if message.text is None} - self._blocks_with_points
        if not blocks:
            return
        self._blocks_with_points |= blocks
        points = keypoints.in_blocks(reader.connection, blocks)
        known = {message.key: message for message in candidates}
        others = messages.by_key(reader.connection, {key for point in points for key in point.sources} - known.keys())
        known |= {message.key: message for message in reader.visible(others)}
        for point in points:
            if all(key in known for key in point.sources):
                sources = sorted((known[key] for key in point.sources), key=lambda source: source.key != point.message)
                line = PromptLine("keypoint", known[point.message], point.text, sources, origin=point.origin)
                self._points[point.message].append(line)
            if point.corrected:
                self._corrected.add(point.message)

    def _points_suffice(self, message: StoredMessage, share: float) -> bool:
        if message.text is not None or not (points := self._points[message.key]):
            return False
        if message.key in self._corrected:
            return True
        if any(PLACEHOLDER.search(line.text) for line in points):  # the question may ask for that password
            return False
        kept, said = set(analyse(" ".join(line.text for line in points)).terms), set(message.terms.split())
        matched = said & self._query.weights.keys()
        is_mostly_kept = len(kept & said) >= _MOSTLY * len(said)
        return matched <= kept and (is_mostly_kept or (bool(matched) and share < _SURE))


def excerpts(texts: Sequence[str], size: int, query: Query, vectors: Vectors | None) -> list[str]:
    """Choose whole sentences from a message's pieces, at most `size` bytes in all. A piece may come back empty.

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
    """Return the stretch of a huge message around the most important query term in it."""
    folded = "".join(texts).lower()
    places = (folded.find(term[:6]) for term in sorted(query.weights, key=query.weights.__getitem__, reverse=True))
    start = max(0, next((place for place in places if place >= 0), 0) - _CHARACTERS_READ // 2)
    offsets = accumulate(map(len, texts), initial=0)
    return [
        text[max(0, start - offset) : max(0, start + _CHARACTERS_READ - offset)]
        for text, offset in zip(texts, offsets, strict=False)
    ]


def _pieces(sentence: str) -> Iterator[str]:
    """Split a very long sentence at its commas, or it would never fit."""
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
