"""Finds the lines of a prompt whose value a later line gives otherwise, though the two share no fact."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.facts.resolve import RESTATED_AFTER
from memroute.facts.restatement import LONGEST, Restatement, is_personal, is_stated, may_change, restatements
from memroute.facts.rule_reader import is_framed, retraction_in, start_of
from memroute.facts.statements import claim_of, utterance_of
from memroute.facts.viewer import Viewer
from memroute.router.later_talk import ProseOf
from memroute.router.prompt import PromptLine
from memroute.router.read_context import ReadContext
from memroute.store import messages
from memroute.store.messages import StoredMessage, chronological
from memroute.store.statements import Statement, StatementOrigin
from memroute.text import lexicon
from memroute.text.languages import simplify
from memroute.text.tokens import Trait, holds

_HAS_FIGURE = (Trait.NUMBER | Trait.TIME).value
_NOT_PLAIN = (Trait.FORWARDED | Trait.MIXED | Trait.SECRET).value
_COMMON = 0.3  # the rarity below which a shared word is no sign of a shared matter


class Restated(NamedTuple):
    """A line, the later line that replaces one of its values, and since when."""

    old: PromptLine
    new: PromptLine
    change: Restatement
    since: int


class RestatementFinder(NamedTuple):
    """Without a word of change, the earlier value must be a fact: most other pairs are of a series, such as builds."""

    reader: ReadContext
    viewer: Viewer
    zone: ZoneInfo
    prose_of: ProseOf
    said: Mapping[int, Sequence[Statement]]  # by message

    def among(self, packed: Sequence[PromptLine]) -> Iterator[Restated]:
        """Each with the earliest line that replaces it."""
        lines = sorted(filter(_is_plain, packed), key=lambda line: chronological(line.message))
        taken = set[tuple[int, str]]()
        for place, new in enumerate(lines[1:], 1):
            matches, has_cue = defaultdict[str, list[tuple[PromptLine, Restatement]]](list), may_change(new.text)
            for old in self._candidates(lines[:place], new, has_cue=has_cue):
                is_next = has_cue and old is lines[place - 1] and old.message.block == new.message.block
                if (is_next or _share_a_word(old.message, new.message)) and self._may_pair(old, new):
                    for change in restatements(old.text, new.text, is_reply=is_next):
                        matches[change.new].append((old, change))
            for old, change in (match for found in matches.values() for match in _unambiguous(found)):
                since = start_of(change.start, new.text, new.message.at, self.zone) if change.start else new.message.at
                restated = Restated(old, new, change, since)
                if (id(old), change.old) not in taken and self._is_sure(restated) and self._stands(restated, packed):
                    taken.add((id(old), change.old))
                    yield restated

    def _candidates(self, earlier: Sequence[PromptLine], new: PromptLine, *, has_cue: bool) -> Sequence[PromptLine]:
        if has_cue or not new.message.traits & _HAS_FIGURE:
            return earlier if has_cue else ()
        return [line for line in earlier if any(claim_of(s).holds_one for s in self.said.get(line.message.key, ()))]

    def _may_pair(self, old: PromptLine, new: PromptLine) -> bool:
        """Statements of one slot have been compared already, and what a person entered or ruled on is left to them."""
        ours, theirs = (self.said.get(line.message.key, ()) for line in (old, new))
        is_read = all(each.origin == StatementOrigin.READ and not each.ruled for each in (*ours, *theirs))
        return is_read and {each.slot for each in ours}.isdisjoint(each.slot for each in theirs)

    def _is_sure(self, restated: Restated) -> bool:
        old, new, change = restated.old.message, restated.new.message, restated.change
        is_fact = any(is_stated(change.old, claim_of(each)) for each in self.said.get(old.key, ()))
        is_own = new.author in self.viewer.person(old.author)
        is_meant = change.is_announced or (is_own and new.at - old.at >= RESTATED_AFTER)
        return (
            (change.has_cue or (is_fact and is_meant))
            and (is_own or not is_personal(change.sentence))
            and self.viewer.has_begun(restated.since, new.at)
        )

    def _stands(self, restated: Restated, packed: Sequence[PromptLine]) -> bool:
        """Whether the later line was meant of this matter, and nobody took it back or gave the old value again."""
        new, change = restated.new.message, restated.change
        around = sorted(self.reader.visible(messages.in_blocks(self.reader.connection, [new.block])), key=chronological)
        since = chronological(restated.old.message)
        if change.is_reply and any(since < chronological(each) < chronological(new) for each in around):
            return False
        own = [utterance_of(m, self.prose_of(m) or "") for m in around if m.author == new.author]
        before = [each for each in reversed(own) if (each.at, each.key) < chronological(new)]
        after = [each.prose for each in own if (each.at, each.key) > chronological(new)]
        if is_framed(utterance_of(new, ""), before) or any(retraction_in(each) is not None for each in after[:1]):
            return False
        after += (line.text for line in packed if chronological(line.message) > chronological(new))
        return not any(holds(text, change.old) and not holds(text, change.new) for text in map(simplify, after))


def _is_plain(line: PromptLine) -> bool:
    message = line.message
    is_own = not (message.assistant or message.traits & _NOT_PLAIN) and message.size <= LONGEST
    # An excerpt or a key point may lack the words that made it a joke or a question.
    return is_own and 2 * len(line.text.encode()) > message.size


def _share_a_word(one: StoredMessage, other: StoredMessage) -> bool:
    shared = set(one.terms.split()).intersection(other.terms.split())
    return any(lexicon.rarity(term) >= _COMMON for term in shared)


def _unambiguous(found: Sequence[tuple[PromptLine, Restatement]]) -> Sequence[tuple[PromptLine, Restatement]]:
    """A change to "the delivery" may be of the hay or of the straw, unless one was called just that."""
    whole = [each for each in found if not each[1].left_out]
    return whole or (found if len({change.words for _, change in found}) == 1 else [])
