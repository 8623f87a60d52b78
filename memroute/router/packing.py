"""Fills the page by value per token, thawing an original only where its key points lack what matched."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.models import ItemKind
from memroute.originals import Texts, pieces_in
from memroute.router.excerpts import excerpts
from memroute.router.page import BYTES_PER_TOKEN, Line, Page
from memroute.router.query import Query
from memroute.router.ranking import Ranking
from memroute.router.sight import Sight
from memroute.store import keypoints, messages
from memroute.store.messages import StoredMessage
from memroute.store.vectors import Vectors
from memroute.text.analysis import analyse
from memroute.text.parts import as_shown, describe
from memroute.text.secrets import PLACEHOLDER
from memroute.text.tokens import Trait

log = logging.getLogger(__name__)

_LINE_OVERHEAD = 18
_USUAL_LONGEST = 600  # bytes; a longer message is trimmed unless the ranker is sure of it
_USUAL_SHARE, _SHORT = 0.35, 200  # of a small budget, a message takes that share or so many bytes
_SMALLEST_EXCERPT = 80
_FAINTEST = 0.001  # of the best candidate's share: anything fainter is noise, however much room is left
_ENOUGH_BELIEF, _SPARE = 0.96, 4  # once this much is on the page, a few more candidates are enough
_MISFITS_TRIED = 8
_COST_EXPONENT = 0.7
_SURE = 0.02  # a candidate with this share is shown in the original if the key points dropped much of it
_MOSTLY = 0.7


class Packer:
    def __init__(self, sight: Sight, cold: ColdStore, query: Query, page: Page, budget: int) -> None:
        self._sight, self._query, self._page, self._budget = sight, query, page, budget
        self._texts = Texts(sight.connection, cold)
        self._points: dict[int, list[Line]] = defaultdict(list)
        self._blocks_with_points: set[int] = set()
        self._corrected: set[int] = set()
        self._unreadable: set[int] = set()
        self.thawed: set[int] = set()
        self.faults: list[str] = []

    def add_latest(self, kind: ItemKind, latest: Sequence[StoredMessage], share: float) -> None:
        """Add messages from the newest back, without a gap, within this share of the budget."""
        floor = self._page.left - share * self._budget
        for position, message in enumerate(latest):
            room = min(self._page.room_for(message), int((self._page.left - floor) * BYTES_PER_TOKEN))
            if message.key in self._page.shown or not message.size:
                continue
            if position and room < min(message.size, _USUAL_LONGEST // 2):
                return
            self._add_original(kind, message, min(room, 2 * _USUAL_LONGEST), None)

    def add_ranked(self, ranking: Ranking, recent: Sequence[StoredMessage]) -> None:
        candidates, shares = ranking.messages, ranking.shares
        sizes = np.array([message.size for message in candidates])
        usual = min(_USUAL_LONGEST, max(_SHORT, _USUAL_SHARE * BYTES_PER_TOKEN * self._budget))
        allowed = np.maximum(usual, np.minimum(shares, 0.5) * BYTES_PER_TOKEN * self._budget)
        value = shares / (np.minimum(sizes, usual) + _LINE_OVERHEAD) ** _COST_EXPONENT
        likeliest = np.sort(shares)[::-1]
        faintest = likeliest[min(int(np.searchsorted(likeliest.cumsum(), _ENOUGH_BELIEF)) + _SPARE, len(shares) - 1)]
        faintest = max(faintest, _FAINTEST * shares.max())
        order = [p for p in np.argsort(-value).tolist() if shares[p] >= faintest and sizes[p]]
        self._read_points([candidates[position] for position in order[: self._budget // 8]])
        fitting = np.minimum(sizes, allowed)[order].cumsum().searchsorted(self._page.left * BYTES_PER_TOKEN)
        self._texts.expect(candidates[position] for position in order[: fitting + 1])
        misfits = 0
        for position in order:
            message = candidates[position]
            if message.key in self._page.shown:
                continue
            size = min(int(allowed[position]), self._page.room_for(message))
            if message.size < size + _LINE_OVERHEAD:  # it may share a heading; the page knows
                size = max(size, message.size)
            if self._points_suffice(message, shares[position]):
                misfits += not self._add_points(message)
            elif size >= min(message.size, usual * 0.7 if self._page.lines else _SMALLEST_EXCERPT):
                kind: ItemKind = "recent" if message in recent else "message"
                misfits += not self._add_original(kind, message, size, ranking.found.vectors.get(message.key))
            else:
                misfits += 1
            if misfits > _MISFITS_TRIED:
                return

    def _add_original(self, kind: ItemKind, message: StoredMessage, size: int, vectors: Vectors | None) -> bool:
        text = self._text_of(message)
        if text is None:
            self._read_points([message])
            return self._add_points(message)
        pieces = pieces_in(message, text)
        texts = [as_shown(piece) for piece in pieces]
        if message.size > size:
            if message.traits & Trait.SECRET.value:  # the page masks every line, but a cut could split a credential
                texts = [self._sight.masker.mask(each, message) for each in texts]
            labels = sum(len(describe(origin).encode()) + _LINE_OVERHEAD for origin, _ in pieces[1:3])
            texts = excerpts(texts, max(size - labels, size // 2), self._query, vectors if texts == [text] else None)
        lines = [
            Line(kind, message, shown, [message], origin=piece.origin)
            for piece, shown in zip(pieces, texts, strict=True)
        ]
        return self._add_lines(lines)

    def _add_points(self, message: StoredMessage) -> bool:
        return self._add_lines(self._points[message.key])

    def _add_lines(self, lines: Sequence[Line]) -> bool:
        added = [self._page.add(line) for line in lines]
        return any(added)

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
        sight = self._sight
        blocks = {message.block for message in candidates if message.text is None} - self._blocks_with_points
        if not blocks:
            return
        self._blocks_with_points |= blocks
        points = keypoints.in_blocks(sight.connection, blocks)
        known = {message.key: message for message in candidates}
        others = messages.by_key(sight.connection, {key for point in points for key in point.sources} - known.keys())
        known |= {message.key: message for message in sight.visible(others)}
        for point in points:
            if all(key in known for key in point.sources):
                sources = sorted((known[key] for key in point.sources), key=lambda source: source.key != point.message)
                line = Line("keypoint", known[point.message], point.text, sources, origin=point.origin)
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
