"""Masks credentials in text that leaves for a model or a chat.

An excerpt, a key point or a fact may hold a piece of a credential without the label that gives it away. So text is
always masked together with the messages that it was taken from.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memroute.coldstore import ColdStore
from memroute.errors import StorageError
from memroute.originals import Texts, pieces_in
from memroute.store import Connection, messages, provenance
from memroute.store.messages import StoredMessage
from memroute.text.parts import Attribution, Piece
from memroute.text.password_questions import asked_passwords, passwords_asked_for
from memroute.text.secrets import (
    PLACEHOLDER,
    Kind,
    Secret,
    find_bare_password,
    find_repeats,
    find_secrets,
    merge,
    replace,
    without_secrets,
)
from memroute.text.tokens import Trait

log = logging.getLogger(__name__)

_WORD = re.compile(rf"{PLACEHOLDER.pattern}|[A-Za-z0-9]+")
_SHORTEST_PIECE = 3


class _Credentials(NamedTuple):
    """The credentials in one message, split into those to hide and those to show."""

    hidden: dict[str, Kind]
    shown: set[str]  # the passwords that the question asks for
    words: dict[str, Kind]  # the words of the hidden ones that occur nowhere else in the message, in lower case
    other_words: set[str]


class Masker:
    """Replaces credentials with placeholders, except passwords that `question` asks for.

    Use one per transaction and question. With `enabled` off, it changes nothing.
    """

    def __init__(self, connection: Connection, cold: ColdStore, question: str = "", *, enabled: bool) -> None:
        self._connection, self._texts, self._enabled = connection, Texts(connection, cold), enabled
        self._asked = asked_passwords(question) if enabled else []
        self._credentials: dict[int, _Credentials] = {}
        self._cited: dict[int, list[StoredMessage]] = {}

    def mask(self, text: str, *sources: StoredMessage) -> str:
        """`text` is all or part of these messages, or was made from them."""
        if not self._enabled or not text:
            return text
        try:
            own = [self._credentials_of(message) for message in sources if message.traits & Trait.SECRET.value]
            # A reply of the bot's may give a password in any words.
            repeated = [self._credentials_of(each) for message in sources for each in self._secret_sources(message)]
            found = self._find(text, sources[0] if sources else None, {v for c in own + repeated for v in c.shown})
        except StorageError as error:
            log.error("a text is masked whole, since the message that it comes from cannot be read: %s", error)
            return "[secret]"
        for credentials in own + repeated:
            found += find_repeats(text, credentials.hidden)
        for credentials in own:
            found += _pieces(text, credentials)
        return replace(text, merge(found)) if found else text

    def pieces(self, message: StoredMessage, text: str) -> list[Piece]:
        """`pieces_in`, masked."""
        found = pieces_in(message, text)
        return [Piece(self.mask_origin(origin, message), self.mask(words, message)) for origin, words in found]

    def mask_origin(self, origin: Attribution, message: StoredMessage) -> Attribution:
        """A link with a credential in it is dropped, since it would not work masked."""
        name, url = origin.name and self.mask(origin.name, message), origin.url
        return origin._replace(name=name, url=url if url and self.mask(url) == url else None)

    def _find(self, text: str, message: StoredMessage | None, shown: set[str]) -> list[Secret]:
        found = find_secrets(text)
        if not found and message and (bare := find_bare_password(text)) and asked_passwords(self._before(message)):
            found = bare
        # Where the whole message was read, that has decided what is asked for.
        is_decided = message and message.traits & Trait.SECRET.value
        asked = set() if is_decided else self._asked_among(text, found, message)
        return [s for s in found if s.kind == "secret" or not (s in asked or text[s.start : s.end] in shown)]

    def _asked_among(self, text: str, found: Sequence[Secret], message: StoredMessage | None) -> set[Secret]:
        if not (self._asked and found):
            return set()
        return passwords_asked_for(self._asked, text, found, without_secrets(self._before(message)) if message else "")

    def _credentials_of(self, message: StoredMessage) -> _Credentials:
        if message.key not in self._credentials:
            text = self._texts.of(message)
            found = find_secrets(text)
            shown = {text[start:end] for start, end, _ in self._asked_among(text, found, message)}
            shown -= {text[start:end] for start, end, kind in found if kind == "secret"}
            hidden = {text[start:end]: kind for start, end, kind in found if text[start:end] not in shown}
            others = set(_WORD.findall(" ".join([replace(text, found, " "), *shown]).lower()))
            words = {w: kind for value, kind in hidden.items() for w in _WORD.findall(value.lower()) if w not in others}
            self._credentials[message.key] = _Credentials(hidden, shown, words, others)
        return self._credentials[message.key]

    def _secret_sources(self, message: StoredMessage) -> list[StoredMessage]:
        if not message.traced:
            return []
        if message.key not in self._cited:
            keys = provenance.sources(self._connection, provenance.Kind.REPLY, [message.key])[message.key]
            found = messages.by_key(self._connection, keys)
            self._cited[message.key] = [each for each in found if each.traits & Trait.SECRET.value]
        return self._cited[message.key]

    def _before(self, message: StoredMessage) -> str:
        """The message that this one follows in its conversation, which may say whose password it gives."""
        return "".join(map(self._texts.of, messages.by_key(self._connection, [message.previous])))


def _pieces(text: str, credentials: _Credentials) -> Iterator[Secret]:
    """Words of a hidden credential. The first and the last word of a text may also have been cut in the middle."""
    last: Secret | None = None
    for word in _WORD.finditer(text):
        kind = credentials.words.get(lower := word[0].lower())
        is_at_edge = word.start() == 0 or word.end() == len(text)
        if kind is None and is_at_edge and lower not in credentials.other_words and len(word[0]) >= _SHORTEST_PIECE:
            kind = next((its_kind for whole, its_kind in credentials.words.items() if lower in whole), None)
        if kind is None or (len(word[0]) < _SHORTEST_PIECE and word[0] != text):
            continue
        is_joined = last and word.start() - last.end <= _SHORTEST_PIECE
        last = Secret(last.start if last and is_joined else word.start(), word.end(), kind)
        yield last
