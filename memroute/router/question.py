"""Reads the message about to be answered, without looking at any history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

import regex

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
_SHORT = 4

# Words about the asking itself, which the answer need not hold. A "reminder" is a thing, though its stem is here.
_ASKING_WORDS = """
    say tell mention remind remember recall know think talk discuss ask happen many kind type sort thing previous
    conversation chat wonder like likely get go
    记得 提到 告诉 问题 事情 之前 具体 情况 时候 几个 以下 以上 可能 真正 实际上 实际 想 问 什
"""
_ASKING = frozenset(map(lexicon.stem, _ASKING_WORDS.split()))
_RESUMES = regex.compile(
    r"\bwhere (?:were|was|did) (?:we|i)(?: (?:again|at|leave off|stop|get to))?\s*(?:[?.!,]|$)|\bwe left (?:it )?off\b"
    r"|\bwhat (?:were|was) (?:we|i) (?:just )?(?:talking|chatting|discussing|saying|working on)"
    r"|^\W*(?:ok\w*\W+|so\W+)?(?:let'?s |please |can we )?(?:continue|carry on|go on|resume|pick (?:it |this )?up)"
    r"(?: from (?:before|earlier|there)| our \w+| please)?\W*$"
    r"|(?:接着|继续)(?:刚才|刚刚|上次|之前|前面|昨天|[说聊讲]?[吧啊]?\W*$)|(?:说|聊|讲)到哪|刚(?:才|刚)(?:我们)?在?(?:说|聊)的?(?:什么|啥)",
    regex.IGNORECASE,
)
_LEANS_BACK = regex.compile(
    r"^\W*(?:and|but|so|also|then|what about|how about)\b|\b(?:it|its|that|this|they|them|their|he|she|him|his|her)\b"
    r"|^那|^还有|呢\W*$|[它他她]|[这那](?:个|事|边)",
    regex.IGNORECASE,
)
_ASKS_WHEN = regex.compile(
    r"\b(?:when|how long|what (?:day|date|time|year|month))\b|什么时候|啥时候|几号|哪天|多久", regex.I
)
_ASKS_AMOUNT = regex.compile(
    r"\bhow (?:much|many|old|big|often)\b|\b(?:price|cost|budget|number)\b|多少钱?|多大", regex.I
)
_WANTS_NEWS = regex.compile(
    r"\b(?:now|current(?:ly)?|latest|newest|still|status|news|updates?|these days|going|getting on)\b"
    r"|现在|目前|最新|进展|进度|怎么样了",
    regex.IGNORECASE,
)
_CITES_BOT = regex.compile(
    r"\byou(?:'d|'ve| had| have)? (?:\w+ly )?(?:said|told|gave|wrote|made|\w{3,}ed)\b|\bdid you\b|\byour\b"
    r"|你(?:之前|上次|刚才|以前|说|推荐|建议|提到|给|写)",
    regex.IGNORECASE,
)
_REFERS_BACK = regex.compile(
    r"\b(?:we|our|us|my|did|was|were|has|had|again|still|yet|remind|last|latest|ago|status|that \w+|end(?:ed)? up)\b"
    r"|咱|我们|我的|来着|之前|上次|上回|那[个回次家批天]|这次|最后|后来|现在|已经|进展|什么时候|啥时候|了[吗没]|[^\W为]了\w",
    regex.IGNORECASE,
)
_PARTICULAR = regex.compile(
    r"\b(?:when|where|whom?|whose|how much|the (?:new|old|next|other)|(?!what|it|that|let)\w+'s)\b"
    r"|[谁哪几]|多[少久大]|咋样|[这那新]|客户|甲方|公司|老板",
    regex.IGNORECASE,
)
_GENERAL = regex.compile(
    r"\b(?:an?|how (?:do|to|long do)|why (?:do|is|are))\b|怎么[^样说]|为什么|一般|通常|如何", regex.I
)
_GENERIC = regex.compile(
    r"^\W*(?:(?:please|can you|could you) )?(?:write|make up|give me|tell me an?|explain|translate|convert|recommend"
    r"|suggest|list|define|how do(?:es)? (?:you|an?|\w+s)|what(?:'s| is) an?|(?:are|do) you|best way|tips|any good)\b"
    r"|difference between|^\W*(?:[帮给]我)?(?:用\w+)?(?:写|编|讲|推荐|列举|解释|翻译|你)|区别|原理|怎么[做说]$",
    regex.IGNORECASE,
)
_SECOND_QUESTION = regex.compile(r"[,;] and (?=(?:wh\w+|how|is|are|did|does)\b)|[,;](?=另外|还有|以及)")
_ASKS = regex.compile(r"\?|[吗呢哪谁啥几]|什么|怎么|多少|^\W*(?:wh\w+|how)\b", regex.IGNORECASE)


class Phrase(NamedTuple):
    """A run of words that may be somebody's or something's name."""

    text: str
    alias: str
    name: str  # its `name:` term
    terms: tuple[str, ...]
    marked: bool  # written with a capital or an @


@dataclass(slots=True)
class Question:
    text: str
    emphasis: dict[str, float]  # for each term, how much its being here means
    parts: list[dict[str, float]]  # for each thing asked, how much of each term's weight belongs to it
    phrases: list[Phrase]
    chinese_names: list[str]
    periods: list[Period]
    traits: int
    resumes: bool  # "where were we?"
    leans_back: bool  # "and the deadline?"
    asks: bool
    asks_when: bool
    asks_amount: bool
    wants_news: bool
    cites_bot: bool
    refers_back: bool  # to something that happened, or that both sides know
    is_particular: bool  # about one thing, time or place, and not about a kind of thing
    is_general: bool
    is_generic: bool  # a task or a question that anybody could put to any bot

    @property
    def is_searchable(self) -> bool:
        return bool(self.traits & Trait.SUBSTANCE and self.emphasis)

    @property
    def is_pleasantry(self) -> bool:
        return bool(self.text.strip()) and not (self.traits & Trait.SUBSTANCE or self.resumes or self.leans_back)


def read_question(text: str, at: int, zone: ZoneInfo) -> Question:
    text = without_secrets(text)  # or they would reach the explanation as terms
    if len(text) > _CHARACTERS_READ:
        text = f"{text[: _CHARACTERS_READ // 2]}\n{text[-_CHARACTERS_READ // 2 :]}"
    text = languages.simplify(normalise(text))
    tokens, terms, traits = analyse(text)
    pieces = [piece for sentence in split_sentences(text) for piece in _SECOND_QUESTION.split(sentence)]
    asked = "\n".join(filter(_ASKS.search, pieces))
    # Nothing was said in the future. A date before the question is often just small talk: "lovely day today".
    periods = [
        p for p in find_periods(text, at, zone) if p.start <= at and (len(pieces) < 3 or p.phrase in (asked or text))
    ]
    resumes = bool(_RESUMES.search(text))
    dates = {term for period in periods for token in tokenize(period.phrase) for term in token.terms}
    emphasis = {term: 1.0 for term in terms if is_entity(term)}
    for token in tokenize(_RESUMES.sub(" ", text)) if resumes else tokens:
        is_chinese = _is_unspaced(token)
        for term in token.terms:
            weight = _pair_weight(term) if is_chinese and term != token.text and token.tag else 1.0
            if (term in _ASKING and not token.lower.endswith(("er", "ers"))) or token.lower in lexicon.PLEASANTRIES:
                weight *= _PLEASANTRY
            elif term in dates:
                weight *= _DATE_WORD
            emphasis[term] = max(weight, emphasis.get(term, 0))
    words = sum(bool(token.traits & Trait.SUBSTANCE.value) for token in tokens)
    asked_first = tokenize(asked) + tokens if len(tokens) > _MOST_PHRASES // LONGEST_NAME_CHARACTERS else tokens
    is_asking = bool(words or traits & Trait.QUESTION)
    return Question(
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
        leans_back=is_asking and words <= _SHORT and (words <= 1 or bool(_LEANS_BACK.search(text))),
        asks=bool(asked),
        asks_when=bool(_ASKS_WHEN.search(text)),
        asks_amount=bool(_ASKS_AMOUNT.search(text)),
        refers_back=bool(_REFERS_BACK.search(text)),
        is_generic=bool(_GENERIC.search(text)),
        is_particular=bool(_PARTICULAR.search(text)),
        is_general=bool(_GENERAL.search(text)),
        wants_news=bool(_WANTS_NEWS.search(text)),
        cites_bot=bool(_CITES_BOT.search(text)),
    )


def _is_unspaced(token: Token) -> bool:
    return not token.text.isascii() and bool(UNSPACED.match(token.text))


def _pair_weight(pair: str) -> float:
    if pair in lexicon.FUNCTION_WORDS or not lexicon.FUNCTION_WORDS.isdisjoint(pair):
        return _PAIR_WITH_GRAMMAR
    return _PAIR_THAT_IS_A_WORD if lexicon.is_known_word(pair) else _PAIR


def _parts(pieces: Sequence[str]) -> list[dict[str, float]]:
    parts, lead_in = list[dict[str, float]](), dict[str, float]()
    for piece in pieces:
        terms = [term for token in tokenize(piece) for term in token.terms]
        if terms and _ASKS.search(piece):
            parts.append(lead_in | dict.fromkeys(terms, 1.0))
            lead_in = {}
        else:
            lead_in |= dict.fromkeys(terms, _LEAD_IN)
    if not 0 < len(parts) <= _MOST_PARTS:
        return parts[-_MOST_PARTS:] or [{}]
    return [*parts[:-1], lead_in | parts[-1]]


def _phrases(tokens: Sequence[Token]) -> Iterator[Phrase]:
    for is_chinese, group in groupby(tokens, _is_unspaced):
        run = list(group)
        yield from _chinese_phrases("".join(token.text for token in run)) if is_chinese else _spaced_phrases(run)


def _spaced_phrases(tokens: Sequence[Token]) -> Iterator[Phrase]:
    for start in range(len(tokens)):
        for end in range(start + 1, min(start + LONGEST_NAME_WORDS, len(tokens)) + 1):
            if not tokens[end - 1].traits & Trait.SUBSTANCE.value:
                break
            words = tokens[start:end]
            text = " ".join(word.text for word in words)
            terms = tuple(term for word in words for term in word.terms if not is_entity(term))
            yield Phrase(text, alias_of(text), name_term(words), terms, words[0].tag == CAPITALISED or text[0] == "@")


def _chinese_phrases(run: str) -> Iterator[Phrase]:
    """Every short stretch, since rjieba's cuts cannot be trusted around a name."""
    pairs = tuple(run[place : place + 2] for place in range(len(run) - 1))
    for start in range(len(pairs)):
        for end in range(start + 2, min(start + LONGEST_NAME_CHARACTERS, len(run)) + 1):
            text = run[start:end]
            if text[-1] in "的了吗呢是" or text[0] in "的了吗呢是":
                break
            terms = (text, *pairs[start : end - 1]) if len(text) > 2 else (text,)
            yield Phrase(text, text, f"name:{text}", terms, False)
