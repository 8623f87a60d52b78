"""What a value belongs to: the words beside it, or failing those, what was said before."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memroute.facts.claims import cues
from memroute.facts.claims.message import Message
from memroute.facts.claims.terms import Word, content_words, is_attribute
from memroute.facts.claims.values import Value
from memroute.text.tokens import normalise

MOST_WORDS = 6
_LOOK_BACK = 3
_LONGEST_EARLIER = 240
_REFERS = re.compile(r"\b(?:it|its|that|they|she|he|still)\b|[它他她]|那个|这个|还是", re.IGNORECASE)


class Subject(NamedTuple):
    words: tuple[Word, ...]
    setting: tuple[Word, ...] = ()  # what was said before it, which may name it
    borrowed: bool = False
    leaned_on: tuple[int, ...] = ()
    corrected: tuple[str, ...] = ()  # the value that the earlier message gave this subject


class Earlier:
    """The topic's last messages, read only when a sentence needs them."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._read: list[tuple[int, Message]] | None = None

    def last_words(self) -> Subject:
        """What the last messages spoke of, without reading them for values."""
        words: tuple[Word, ...] = ()
        leaned_on: tuple[int, ...] = ()
        for position in range(len(self._texts))[: -_LOOK_BACK - 1 : -1]:
            if len(words) < MOST_WORDS and (said := content_words(normalise(self._texts[position][:_LONGEST_EARLIER]))):
                words, leaned_on = words + said[:MOST_WORDS], (position, *leaned_on)
        return Subject(words, (), True, leaned_on)

    def antecedent(self, value: Value) -> Subject:
        """What "it" is: the subject of the last value of this type, or else whatever was being talked of."""
        if self._read is None:
            positions = range(len(self._texts))[: -_LOOK_BACK - 1 : -1]
            self._read = [(position, Message(self._texts[position][:_LONGEST_EARLIER])) for position in positions]
        words: tuple[Word, ...] = ()
        leaned_on: tuple[int, ...] = ()
        for position, message in self._read:
            for place, claimed in enumerate(message.claimed):
                for rival in claimed:
                    if rival.family == value.family and (own := message.words_around(place, rival)) and not words:
                        return Subject(own, (), True, (position,), (rival.normal,))
            # A question may name the subject, but a proposal names a value that was never taken up.
            texts = (clause.text for clause in message.clauses if not cues.UNREAL(clause.text))
            said = tuple(word for text in texts for word in content_words(text))[:MOST_WORDS]
            if said and not any(word.is_name for word in words[:1]):
                words, leaned_on = words + said, (position, *leaned_on)
        return Subject(words, (), True, leaned_on)


def find_subject(message: Message, place: int, value: Value, changes: bool, earlier: Earlier) -> Subject:
    words = message.words_around(place, value)
    setting = tuple(
        word
        for other in range(max(0, place - 3), place)
        for word in message.words(other, 0, len(message.clauses[other].text), value)
    )
    if message.corrects and (heard := earlier.antecedent(value)).corrected:
        own = {word.terms for word in words}
        if not own or own & {word.terms for word in heard.words}:
            return heard._replace(words=words + heard.words)
    if setting and words and all(word.is_action for word in words):  # "spoke to Tindall, they can accept April 23"
        return Subject(setting[-MOST_WORDS:] + words, (), True)
    if not all(map(is_attribute, words)):
        return Subject(words, setting if len(words) < 5 and not any(word.is_name for word in words) else ())
    refers = changes or _REFERS.search(message.clauses[place].text)
    heard = earlier.antecedent(value) if refers and not any(word.is_name for word in setting) else Subject(())
    if words:
        return Subject(words, setting + heard.words, False, heard.leaned_on)
    return (
        heard
        if heard.corrected and not setting
        else Subject(setting[-MOST_WORDS:] + heard.words, (), True, heard.leaned_on)
    )
