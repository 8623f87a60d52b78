"""Finds the people and things that a question names, using only names that the audience may know."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import regex

from memroute.clock import END
from memroute.router.question import NamePhrase, ParsedQuestion
from memroute.router.read_context import ReadContext
from memroute.scope import NOTHING, WHOLE
from memroute.store import messages, names
from memroute.store.names import EVERYWHERE, NameUsage
from memroute.text import lexicon
from memroute.text.entities import NAMES_AND_WORDS, is_used_as_name
from memroute.text.languages import HAN, fold
from memroute.text.people import aliases_of, romanised
from memroute.text.tokens import Token, tokenize

_CHARACTERS_READ = 2000
_IN_CHANNEL = regex.compile(
    r"\b(?:in|on|from) (?:#(?P<name>[\w.-]{0,79}\w)|the #?(?P<name>[\w.-]{1,80}) (?:channel|group|room)\b)"
    r"|在? ?#(?P<name>[\w.-]{1,80}?) ?(?:频道|群)?(?:里|中)|在 ?#(?P<name>[a-z0-9_.-]{1,80}|\w{1,20}(?= ))"
    r"|(?P<name>[a-z0-9_.-]{2,40}|\p{Han}{2,12}?)(?:频道|群)[里中]",
    regex.IGNORECASE,
)
_MOST_NAMED = 6
_MOST_NAMESAKES = 4  # if more people share a name, their other names do not help to find the one who is meant
_LESSONS_CHECKED = 3  # messages that taught one nickname
_UNMISTAKABLE = 0.6  # a word this rare, matching a person's name, means that person even in lower case


@dataclass(slots=True)
class NamedPerson:
    """Somebody whom the question names, with every identity that goes by that name."""

    called: str
    identities: set[str]
    certain: bool  # "mark" may be a verb
    mentions: set[str]  # terms that stand for them in a text


class ResolvedNames(NamedTuple):
    """The people and listed entities in a question, and the other terms for them."""

    people: list[NamedPerson]
    synonyms: dict[str, set[str]]
    listed: dict[str, str]  # the operator's entities, with their kinds
    emphasis: dict[str, float]  # the question's, less the terms of people's names


def resolve_names(reader: ReadContext, question: ParsedQuestion, tokens: Sequence[Token]) -> ResolvedNames:
    """Look up the question's phrases among display names, nicknames and the operator's aliases."""
    named, by_alias = ResolvedNames([], {}, {}, dict(question.emphasis)), defaultdict(list)
    phrases = list(_phrases(question, tokens))
    for name in visible_names(reader, names.usages_called(reader.connection, {phrase.alias for phrase in phrases})):
        by_alias[name.alias].append(name)
    matched = [phrase for phrase in phrases if phrase.alias in by_alias]
    matched = list({phrase.text: phrase for phrase in matched}.values())
    matched = [p for p in matched if not any(p.alias != other.alias and p.alias in other.alias for other in matched)]
    for phrase in matched[:_MOST_NAMED]:
        _add(reader, question, named, phrase, by_alias[phrase.alias])
    # A customer who never writes here is still 鲁大勇 in one message and 老鲁 in the next.
    for stranger in [name for name in question.chinese_names if name in named.emphasis][:_MOST_NAMED]:
        nicknames = filter(None, map(name_search_term, aliases_of(stranger)))
        named.synonyms.setdefault(stranger, set(filter(reader.blocks_holding, nicknames)))
    return named


def _phrases(question: ParsedQuestion, tokens: Sequence[Token]) -> Iterator[NamePhrase]:
    """Yield the phrases to look up, also in pinyin or without accents, and names that are also words (May)."""
    for phrase in question.phrases:
        if phrase.alias in NAMES_AND_WORDS:
            continue
        if not phrase.alias.isascii() and not lexicon.is_known_word(phrase.alias):
            spellings = romanised(phrase.alias) if HAN.fullmatch(phrase.alias) else [fold(phrase.alias)]
            yield from (phrase._replace(alias=spelling) for spelling in spellings)
        yield phrase  # last, so that it is preferred
    for place, token in enumerate(tokens):
        if is_used_as_name(tokens, place):
            name = f"name:{token.lower}"
            yield NamePhrase(token.text, token.lower, name, (name, *token.terms), True)


def holds_name(terms: str, name: str) -> bool:
    """Whether a message's packed terms hold this display name."""
    # Most names are not there, and a look at their first letters saves tokenizing them.
    may_hold = not (name.isascii() and name.isalpha()) or name[:2].lower() in terms
    return may_hold and (term := name_search_term(name)) is not None and f" {term} " in terms


@lru_cache(maxsize=16_384)
def name_search_term(alias: str) -> str | None:
    """Return the most distinctive term of a name, for finding it in a text."""
    if not alias.isascii() and len(alias) == 2:
        return alias
    if alias in NAMES_AND_WORDS:
        return f"name:{alias}"
    terms = [term for token in tokenize(alias) for term in token.terms if len(term) > 1]
    return max(terms, key=lambda term: (lexicon.rarity(term), len(term)), default=None)


def _add(
    reader: ReadContext,
    question: ParsedQuestion,
    named: ResolvedNames,
    phrase: NamePhrase,
    bearers: Sequence[NameUsage],
) -> None:
    people = {reader.checker.person(name.target) for name in bearers if name.kind == "person"}
    identities = set[str]().union(*people)
    things = {name.target: name.kind for name in bearers if name.kind != "person"}
    targets = things.keys() | (identities if len(people) <= _MOST_NAMESAKES else ())
    aliases = {
        phrase.alias,
        *(name.alias for name in visible_names(reader, names.usages_of(reader.connection, targets))),
    }
    terms = {term for alias in aliases if (term := name_search_term(alias))}
    if things:
        named.listed.update(things)
        named.synonyms[max(phrase.terms, key=lambda term: (term in named.emphasis, lexicon.rarity(term)))] = terms
        return
    is_rare = max(map(lexicon.rarity, phrase.terms)) >= _UNMISTAKABLE
    certain = phrase.marked or is_rare or " " in phrase.alias or not phrase.alias.isascii()
    if phrase.alias in NAMES_AND_WORDS:  # then it is not a month
        question.periods[:] = [period for period in question.periods if period.phrase != phrase.text]
    mentions = {term for term in terms if term in phrase.terms or lexicon.rarity(term) >= _UNMISTAKABLE}
    named.people.append(NamedPerson(phrase.text, identities, certain, mentions))
    if certain:
        for term in [*phrase.terms, *(phrase.text if not phrase.text.isascii() else ())]:
            named.emphasis.pop(term, None)


def visible_names(reader: ReadContext, found: Iterable[NameUsage]) -> list[NameUsage]:
    """Drop the names that were learned only where this audience cannot read."""
    scope, plain, taught = reader.scope, list[NameUsage](), defaultdict[tuple[str, str], list[NameUsage]](list)

    @cache
    def is_shown(channel: int, author: str, label: str) -> bool:
        """Where only part of a channel is visible, somebody must have written under the name in that part."""
        if channel == EVERYWHERE or ((reach := scope.reach(channel)) == WHOLE and scope.until == END):
            return True
        return reach != NOTHING and names.has_used_name(
            reader.connection, channel, author, label, reach.since, scope.until
        )

    for name in found:
        if name.source:
            if any(scope.reach(channel) != NOTHING for channel in name.channels()):
                taught[name.alias, name.target].append(name)
        elif any(is_shown(channel, name.target, name.label) for channel in name.channels()):
            plain.append(name)
    # Check the latest, since a partly visible channel is visible from some time onwards.
    lessons = [name for each in taught.values() for name in each[-_LESSONS_CHECKED:]]
    readable = {m.key for m in reader.visible(messages.by_key(reader.connection, {name.source for name in lessons}))}
    return plain + [name for name in lessons if name.source in readable]


def channels_called(reader: ReadContext, name: str) -> frozenset[int]:
    """The keys of the visible channels with this id or name, under every id that they have had."""
    wanted, found = name.removeprefix("#").casefold(), set[int]()
    for room in map(reader.checker.room, (*reader.scope.whole, *reader.scope.partial)):
        names = {(room.name or room.address.partition(":")[2]).removeprefix("#").casefold()}
        if room.address == name or not names.isdisjoint((wanted, f"{wanted}群", wanted.removesuffix("群"))):
            found.update(each.key for each in room.with_former_ids)
    return frozenset(found)


def narrowed_to_channel(reader: ReadContext, text: str) -> tuple[ReadContext, str]:
    """For a question that says where to look, such as "in #sales": the view of that channel, and the other words."""
    for found in islice(_IN_CHANNEL.finditer(text[:_CHARACTERS_READ]), _MOST_NAMED):
        name = found["name"]
        # Chinese has no spaces to show where the name begins.
        for start in range(1 if name.isascii() or "#" in found[0] else len(name) - 1):
            if channels := channels_called(reader, name[start:]):
                rest = f"{text[: found.start('name') + start if start else found.start()]} {text[found.end() :]}"
                return replace(reader, scope=reader.scope.only(channels), _counts={}), rest
    return reader, text
