"""Parses the message that is about to be answered, without looking at any history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.router.model import Intent, RouterModel, default_model
from memroute.text import languages, lexicon
from memroute.text.analysis import analyse
from memroute.text.dates import Period, find_periods
from memroute.text.entities import LONGEST_NAME_CHARACTERS, LONGEST_NAME_WORDS, is_entity, name_term
from memroute.text.people import alias_of
from memroute.text.secrets import without_secrets
from memroute.text.tokens import CAPITALISED, UNSPACED, Token, Trait, normalise, split_sentences, tokenize

_CHARACTERS_READ = 8000  # of a longer text, half from each end
_MOST_PHRASES = 400
_MOST_PARTS = 6
_LEAD_IN = 0.35  # what is said before a question counts for less than the question
# Two Chinese characters that rjieba did not take for a word: they may be one, a name, or an accident.
_PAIR_THAT_IS_A_WORD, _PAIR, _PAIR_WITH_GRAMMAR = 0.6, 0.35, 0.08
_PLEASANTRY = 0.3
_DATE_WORD = 0.3
_SHORT = 4  # words of substance in a follow-up
_EARLIER = 0.8  # how much the words of the message before a follow-up count
_LEAST_FOLLOWING = 0.3  # "that's hilarious" is short and points back, but asks for nothing
_ENDS = 25  # tokens


class NamePhrase(NamedTuple):
    """A run of words that may be somebody's or something's name."""

    text: str
    alias: str
    name: str  # its `name:` term
    terms: tuple[str, ...]
    marked: bool  # written with a capital or an @


@dataclass(slots=True)
class ParsedQuestion:
    """A message's terms, names, dates and intent."""

    text: str
    emphasis: dict[str, float]  # by term, from 0 to 1: how much it says about the subject
    parts: list[dict[str, float]]  # for each thing asked, how much of each term's weight belongs to it
    phrases: list[NamePhrase]
    chinese_names: list[str]
    periods: list[Period]
    traits: int
    resumes: bool  # "where were we?"
    may_follow_up: bool  # "and the deadline?"
    words: frozenset[str]  # what its intent is read from
    intent: Intent
    earlier_terms: list[str] = field(default_factory=list)  # those that a follow-up takes from the message before it

    @property
    def is_searchable(self) -> bool:
        """Whether it has any word worth searching for."""
        return bool(self.traits & Trait.SUBSTANCE and self.emphasis)

    @property
    def asks(self) -> bool:
        """Whether it has the form of a question, with or without a question mark."""
        return bool(self.traits & Trait.QUESTION or lexicon.QUESTION_HINT.search(self.text))

    @property
    def points_back(self) -> bool:
        """Whether it has a pronoun, or opens with a conjunction."""
        return bool(lexicon.BACK_REFERENCE.search(self.text))

    @property
    def is_pleasantry(self) -> bool:
        """Whether it is only a greeting, thanks or the like."""
        return bool(self.text.strip()) and not (self.traits & Trait.SUBSTANCE or self.resumes or self.may_follow_up)


def read_question(text: str, at: int, zone: ZoneInfo, model: RouterModel | None = None) -> ParsedQuestion:
    """Parse a message that was written at the time `at`. Dates in it are read in `zone`."""
    model = model or default_model()
    text = without_secrets(text)  # or they would reach the explanation as terms
    if len(text) > _CHARACTERS_READ:
        text = f"{text[: _CHARACTERS_READ // 2]}\n{text[-_CHARACTERS_READ // 2 :]}"
    text = languages.simplify(normalise(text))
    tokens, terms, traits = analyse(text)
    pieces = list(split_sentences(text))
    asked = "\n".join(filter(lexicon.QUESTION_HINT.search, pieces))
    # Nothing was said in the future. A date before the question is often just small talk: "lovely day today".
    periods = [
        p for p in find_periods(text, at, zone) if p.start <= at and (len(pieces) < 3 or p.phrase in (asked or text))
    ]
    resumes = bool(lexicon.RESUME_REQUEST.search(text))
    dates = {term for period in periods for token in tokenize(period.phrase) for term in token.terms}
    emphasis = {term: 1.0 for term in terms if is_entity(term)}
    for token in tokenize(lexicon.RESUME_REQUEST.sub(" ", text)) if resumes else tokens:
        is_chinese = _is_unspaced(token)
        for term in token.terms:
            weight = _pair_weight(term) if is_chinese and term != token.text and token.tag else 1.0
            weight *= model.emphasis.get(token.lower, 1.0)
            if token.lower in lexicon.PLEASANTRIES:
                weight *= _PLEASANTRY
            elif term in dates:
                weight *= _DATE_WORD
            emphasis[term] = max(weight, emphasis.get(term, 0))
    words = _words(tokens)
    substance = sum(bool(token.traits & Trait.SUBSTANCE.value) for token in tokens)
    asked_first = tokenize(asked) + tokens if len(tokens) > _MOST_PHRASES // LONGEST_NAME_CHARACTERS else tokens
    intent = model.intent(words)
    is_asking = bool(traits & Trait.QUESTION or (substance and intent.memory >= _LEAST_FOLLOWING))
    return ParsedQuestion(
        text=text,
        emphasis=emphasis,
        parts=_parts(pieces),
        phrases=list(dict.fromkeys(islice(_phrases(asked_first), _MOST_PHRASES))),
        chinese_names=[
            token.text for token in tokens if token.tag.startswith("nr") and lexicon.rarity(token.text) > 0.8
        ],
        periods=periods,
        traits=traits,
        resumes=resumes,
        may_follow_up=is_asking
        and substance <= _SHORT
        and (substance <= 1 or bool(lexicon.BACK_REFERENCE.search(text))),
        words=words,
        intent=intent,
    )


def following(question: ParsedQuestion, earlier: ParsedQuestion) -> ParsedQuestion:
    """Combine a follow-up with the question that it follows, whose words count a little less."""
    borrowed = {term: _EARLIER * weight for term, weight in earlier.emphasis.items() if term not in question.emphasis}
    return replace(
        question,
        text=f"{earlier.text} {question.text}",
        emphasis=question.emphasis | borrowed,
        parts=[{}],
        phrases=list(dict.fromkeys([*question.phrases, *earlier.phrases]))[:_MOST_PHRASES],
        chinese_names=question.chinese_names + earlier.chinese_names,
        periods=question.periods or earlier.periods,
        traits=question.traits | earlier.traits,
        intent=question.intent._replace(memory=max(question.intent.memory, earlier.intent.memory)),
        earlier_terms=[*question.earlier_terms, *(term for term in borrowed if not is_entity(term))],
    )


def reworded(question: ParsedQuestion, other: ParsedQuestion) -> ParsedQuestion:
    """Add the LLM's words for the same question. Any dates in them are ignored."""
    both = following(question, other)
    return replace(both, periods=question.periods, intent=question.intent, earlier_terms=question.earlier_terms)


def _words(tokens: Sequence[Token]) -> frozenset[str]:
    """Return the words and word pairs that the intent models read, from the start and the end of the message."""
    ends = [*tokens[:_ENDS], *tokens[_ENDS:][-_ENDS:]]
    words = [token.lower for token in ends]
    characters = (character for token in ends if _is_unspaced(token) for character in token.text)
    return frozenset([*words, *characters, *map(" ".join, pairwise(["^", *words, "$"]))])


def _is_unspaced(token: Token) -> bool:
    return not token.text.isascii() and bool(UNSPACED.match(token.text))


def _pair_weight(pair: str) -> float:
    if pair in lexicon.FUNCTION_WORDS or not lexicon.FUNCTION_WORDS.isdisjoint(pair):
        return _PAIR_WITH_GRAMMAR
    return _PAIR_THAT_IS_A_WORD if lexicon.is_known_word(pair) else _PAIR


def _parts(pieces: Sequence[str]) -> list[dict[str, float]]:
    """Split the terms by the question that they belong to. Statements before a question count towards it."""
    parts, lead_in = list[dict[str, float]](), dict[str, float]()
    for piece in pieces:
        terms = [term for token in tokenize(piece) for term in token.terms]
        if terms and lexicon.QUESTION_HINT.search(piece):
            parts.append(lead_in | dict.fromkeys(terms, 1.0))
            lead_in = {}
        else:
            lead_in |= dict.fromkeys(terms, _LEAD_IN)
    if not 0 < len(parts) <= _MOST_PARTS:
        return parts[-_MOST_PARTS:] or [{}]
    return [*parts[:-1], lead_in | parts[-1]]


def _phrases(tokens: Sequence[Token]) -> Iterator[NamePhrase]:
    for is_chinese, group in groupby(tokens, _is_unspaced):
        run = list(group)
        yield from _chinese_phrases("".join(token.text for token in run)) if is_chinese else _spaced_phrases(run)


def _spaced_phrases(tokens: Sequence[Token]) -> Iterator[NamePhrase]:
    for start in range(len(tokens)):
        for end in range(start + 1, min(start + LONGEST_NAME_WORDS, len(tokens)) + 1):
            if not tokens[end - 1].traits & Trait.SUBSTANCE.value:
                break
            words = tokens[start:end]
            text = " ".join(word.text for word in words)
            terms = tuple(term for word in words for term in word.terms if not is_entity(term))
            if not terms:  # a bare "http://..." has no words
                break
            yield NamePhrase(
                text, alias_of(text), name_term(words), terms, words[0].tag == CAPITALISED or text[0] == "@"
            )


def _chinese_phrases(run: str) -> Iterator[NamePhrase]:
    """Every short stretch, since rjieba's cuts cannot be trusted around a name."""
    pairs = tuple(run[place : place + 2] for place in range(len(run) - 1))
    for start in range(len(pairs)):
        for end in range(start + 2, min(start + LONGEST_NAME_CHARACTERS, len(run)) + 1):
            text = run[start:end]
            if text[-1] in "的了吗呢是" or text[0] in "的了吗呢是":
                break
            terms = (text, *pairs[start : end - 1]) if len(text) > 2 else (text,)
            yield NamePhrase(text, text, f"name:{text}", terms, False)
