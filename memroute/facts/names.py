"""Finds the people and things that a set of messages names.

The index marks anything that might be a name, since a search loses little by a wrong guess. A list of entities loses a
lot, so here a name must be whole, and no ordinary word.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from memroute.facts import chinese
from memroute.facts.entities import find_entity, known_names
from memroute.facts.statements import handle_of, is_identity
from memroute.facts.viewer import Viewer
from memroute.store.messages import StoredMessage
from memroute.text import dictionary, lexicon
from memroute.text.languages import HAN, simplify
from memroute.text.tokens import CAPITALISED, Token, Trait, tokenize

_CHARACTERS_READ, _MESSAGES_READ, _MOST_CANDIDATES, _MOST_ADDED_WORDS = 1000, 12, 1000, 3
_ALWAYS = 0.75  # of a name's uses
_COMMON, _EVERYDAY, _RARE = 0.3, 0.4, 0.75
# Not "CDs", "v13", "NO_PUBKEY" or a key of the keyboard.
_SPELT_LIKE_A_NAME = re.compile(r"(?![A-Z]+s$|[vV]\d|.*_|(?i:ctrl|alt|esc)\b)[^\W\d][\w &+.-]*")
_NOT_REAL = re.compile(r"XX|([A-Za-z])\1\1")  # a blanked name such as XX银行, or a cry such as ARGGG
_ABBREVIATIONS = "fyi btw iirc afaik afaict imo imho asap eta eod tbd tbh ffs wtf omg brb afk ooo wfh faq howto utc gmt"
_NO_NAMES = {*_ABBREVIATIONS.split(), *lexicon.MONTH_ABBREVIATIONS, *lexicon.TIME_WORDS, *lexicon.PLEASANTRIES}


class NamedEntity(NamedTuple):
    """A person or a thing, and the messages that name it."""

    name: str
    handle: str
    messages: set[StoredMessage]


class _Use(NamedTuple):
    """Where a name stands in a message."""

    tokens: Sequence[Token]
    start: int
    end: int


def names_in(
    viewer: Viewer, said: Sequence[StoredMessage], is_named_elsewhere: Callable[[str], bool] = lambda _: False
) -> list[NamedEntity]:
    """Those that two messages or more name. Short forms of a person's name count towards that person.

    `is_named_elsewhere` tells whether other messages write a term as a name, so that it counts here in lower case.
    """
    marked, holding = defaultdict[str, list[StoredMessage]](list), defaultdict[str, list[StoredMessage]](list)
    for message in said:
        for term in set(message.terms.split()):
            holding[term].append(message)
        for stems in _longest_names(message):
            marked[stems].append(message)
    # A person is named in lower case too, and by words that nothing marks as a name.
    rare = [term for term, its in holding.items() if len(its) > 1 and ":" not in term and not _is_ordinary(term)]
    known = known_names(viewer, set(rare))
    elsewhere = {term for term in rare if term.isascii() and lexicon.rarity(term) >= _RARE and is_named_elsewhere(term)}
    candidates = {stems: its for stems, its in marked.items() if len(its) > 1}
    candidates |= {term: holding[term] for term in {*elsewhere, *(name.alias for name in known)} - candidates.keys()}
    found: dict[str, NamedEntity] = {}
    for stems in sorted(candidates, key=lambda each: (-len(candidates[each]), each))[:_MOST_CANDIDATES]:
        uses = [use for message in candidates[stems][:_MESSAGES_READ] for use in _uses(stems, message)]
        name = _written(_completed(uses)) or stems
        entity = find_entity(viewer, name, with_links=False)
        is_known = entity.kind != "name" and entity.name not in entity.listed
        if (is_known and not _is_ordinary(name)) or (is_known and name == entity.name and _is_capitalised(uses)):
            each = found.setdefault(entity.handle, NamedEntity(entity.name, entity.handle, set()))
        elif not is_known and _is_name(name, uses, candidates[stems], is_known_name=stems in elsewhere):
            handle = handle_of(name)
            each = found.setdefault(handle, NamedEntity(name, handle, set()))
        else:
            continue
        each.messages.update(candidates[stems], holding.get(stems, ()))
    return _joined(found)


def _longest_names(message: StoredMessage) -> Iterator[str]:
    """A name of several words is also indexed under each, and those pieces are no names of their own."""
    found = {term[5:].replace("_", " ") for term in message.terms.split() if term.startswith("name:")}
    return (name for name in found if not any(f" {name} " in f" {other} " for other in found - {name}))


def _uses(stems: str, message: StoredMessage) -> Iterator[_Use]:
    """None for a compacted message, whose text is in the cold store, or for one that holds a credential."""
    is_readable = message.text and not message.traits & Trait.SECRET
    tokens = tokenize(message.text.decode()[:_CHARACTERS_READ]) if message.text and is_readable else []
    wanted = stems.replace(" ", "")
    for start in range(len(tokens)):
        joined = ""
        for end, token in enumerate(tokens[start : start + 4], start + 1):
            joined += token.lower if HAN.match(token.lower) else "".join(t for t in token.terms if ":" not in t) or "?"
            if joined == wanted:
                yield _Use(tokens, start, end)
                return


def _completed(uses: list[_Use]) -> list[_Use]:
    """Chinese has no capitals, so a name ends where the words beside it begin to vary: 华泰 is part of 华泰证券."""
    for _ in range(_MOST_ADDED_WORDS if uses and HAN.match(uses[0].tokens[uses[0].start].lower) else 0):
        longer = [use._replace(start=use.start - 1) for use in uses if _joins(use.tokens, use.start - 1)]
        longer += [use._replace(end=use.end + 1) for use in uses if _joins(use.tokens, use.end)]
        best = _written(longer)
        if len(same := [use for use in longer if _written([use]) == best]) < max(2, _ALWAYS * len(uses)):
            break
        uses = same
    return uses


def _joins(tokens: Sequence[Token], place: int) -> bool:
    """Whether the word there could be part of a name: a noun, or a character that rjieba left over."""
    if not (0 <= place < len(tokens) and tokens[place].terms and HAN.match(tokens[place].lower)):
        return False
    return tokens[place].tag.startswith(("n", "j", "x", "g"))


def _written(uses: Sequence[_Use]) -> str:
    """The commonest spelling."""
    words = ([token.text for token in use.tokens[use.start : use.end]] for use in uses)
    spellings = Counter(("" if HAN.match(each[0]) else " ").join(each) for each in words)
    return max(sorted(spellings), key=spellings.__getitem__, default="")


def _is_capitalised(uses: Sequence[_Use]) -> bool:
    """Somewhere inside a sentence, where a capital means something."""
    return any(
        use.start and use.tokens[use.start].tag == CAPITALISED and use.tokens[use.start - 1].text[-1].isalnum()
        for use in uses
    )


def _is_name(name: str, uses: Sequence[_Use], said: Sequence[StoredMessage], *, is_known_name: bool) -> bool:
    """For what is not known as a person, or from the operator's list."""
    if len({message.topic for message in said}) == len({message.author for message in said}) == 1:
        return False  # one person's pasted log, as often as not
    if _NOT_REAL.search(name):
        return False
    if HAN.match(name):
        is_cued = any(f"{kind}:{name}" in message.terms for message in said for kind in ("project", "customer"))
        return not _is_ordinary(name) and chinese.is_whole_name(simplify(name), is_cued=is_cued)
    if not _SPELT_LIKE_A_NAME.fullmatch(name) or all(map(_is_ordinary, name.split())):
        return False
    if re.fullmatch("(?:[A-Z][a-z]+){2,}", name) and not lexicon.is_known_word(name.lower()):
        parts = re.findall("[A-Z][a-z]+", name)
        if all(lexicon.rarity(lexicon.stem(part.lower())) < _EVERYDAY for part in parts):
            return False  # a keyword of some file, such as EndSection
    if name.isupper() and lexicon.is_known_word(name.lower()):
        return False  # shouting, or an everyday abbreviation such as PDF
    return is_known_name or _is_capitalised(uses) if uses else not lexicon.is_known_word(name)


def _joined(found: dict[str, NamedEntity]) -> list[NamedEntity]:
    """A Chinese name that is part of one other is its short form: 协和医院 of 武汉协和医院."""
    unspaced = [each for each in found.values() if HAN.match(each.name)]
    for part in sorted((each for each in unspaced if not is_identity(each.handle)), key=lambda each: len(each.name)):
        wholes = [each for each in unspaced if part.name in each.name and each.name != part.name]
        if len(wholes) == 1 and dictionary.senses(part.name) == ():
            wholes[0].messages.update(found.pop(part.handle).messages)
    return list(found.values())


def _is_ordinary(word: str) -> bool:
    lower = word.lower()
    if not word.isascii():
        return len(word) < 2 or dictionary.is_ordinary_word(word)
    is_common = lexicon.rarity(lexicon.stem(lower)) < _COMMON or lower in _NO_NAMES
    return len(word) < 3 or word.isdigit() or is_common or dictionary.is_ordinary_word(word)
