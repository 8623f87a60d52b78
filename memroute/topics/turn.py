"""A message as the topic model sees it, and its cues: how it opens, what kind of remark it is and whom it names."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memroute.text import lexicon
from memroute.text.people import alias_of, aliases_of
from memroute.text.tokens import WORDS_CACHED, Trait, normalise

WINDOW = 100  # how many earlier turns of the channel a decision rests on


@dataclass(slots=True)
class Turn:
    """A message as the topic model sees it."""

    key: int
    author: str  # an identity, such as slack:U1
    name: str  # the display name, if known
    text: str  # empty once the message is compacted
    terms: list[str]
    traits: int
    at: int  # microseconds
    assistant: bool
    topic: int = 0  # 0 until placed
    previous: int = 0  # the key of the turn that this one follows, or 0
    prose: str = ""  # of a new turn: the author's own words in `text`


Floats = NDArray[np.float32]

# Each line is one conversational move. The model is trained on English, and a Chinese word
# inherits what was learned for the English words of its line.
_OPENERS = (
    "hi hello hey hiya greetings morning yo 你好 您好 大家好 早上好 早安 嗨 各位",
    "yes yeah yep yup yea sure right exactly indeed true correct agreed"
    " 是的 对 是啊 好啊 好呀 行啊 没错 可以 同意 确实 当然",
    "no nope nah not never 不是 不行 没有 不对 不用 没",
    "ok okay k alright cool great nice good fine np 好 行 收到 明白 嗯 不错 了解",
    "oh ah hmm hm hmmm well wow oops um uh huh ahh 哦 噢 啊 额 哇 咦",
    "and but so or then also because though cause plus if 那 但 不过 而且 所以 然后 或者 还有 因为 如果 要不",
    "it its that thats this they those these he she theres 这 它 他 她",
    "how what whats where which who when why 怎么 如何 什么 哪 谁 为什么 为啥",
    "is are does can could any has will would should 有没有 能不能 是不是",
    "do did have 你有 你试",
    "i im ive my we our 我",
    "you your u youre 你 您",
    "try use just run type check see look go read open put make 试 用 先 直接 看看",
)
_ANYWHERE = (
    "anyone anybody someone somebody guys everyone folks all 有人 大家 谁 各位 哪位",
    "help question problem trouble please pls 请问 请教 求助 问题 帮忙 问一下 问下",
    "thanks thank thx ty cheers tnx 谢 辛苦",
    "lol haha hehe heh lmao hahaha 哈哈 呵呵 笑死",
    "it that them those there 这个 那个 它 这样 那样",
    "too also either still again same instead though then 也 还是 仍然 同样 又",
    "should maybe probably might try think 应该 可能 试试 建议 也许 觉得",
    "how way 怎么 如何 办法",
    "tried worked works did didnt 试了 试过 好了 搞定",
    "error errors fail fails failed failing broken stuck crash crashes crashed down cant wont doesnt unable"
    " 报错 失败 卡在 卡住 挂了 崩 坏了 不了 无法 异常",
    "want need trying looking 想 需要 打算",
    "bye later goodnight night brb 再见 拜拜 晚安",
)
_OPENER_BITS = {word: 1 << bit for bit, line in enumerate(_OPENERS) for word in line.split()}
_ANYWHERE_BITS = {word: 1 << bit for bit, line in enumerate(_ANYWHERE, len(_OPENERS)) for word in line.split()}


def _any_of(words: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))))


_CHINESE_OPENER = _any_of([word for word in _OPENER_BITS if not word.isascii()])
_CHINESE_ANYWHERE = _any_of([word for word in _ANYWHERE_BITS if not word.isascii()])
_HAN = re.compile(r"[\u3400-\u9fff]+")
_WORD = re.compile(r"[\u3400-\u9fff]+|[^\W_\u3400-\u9fff]+")
_ADDRESS = re.compile(r"@[^\s,:]{1,30}[\s,:]*|[^\s,:]{2,24} ?[:,](?!//)\s*")
_LONGEST_TEXT = 400
_OPENINGS_CACHED = 30 * WINDOW  # each new message of a chat reads those of its whole window again
_WORDS_PER_CHARACTER = 0.6
_UNCOMMON = 0.5
_TRAIT_BITS = Trait.SUBSTANCE.value.bit_length()  # the weights know the traits up to this one
_FLAGS = len(_OPENERS) + len(_ANYWHERE) + _TRAIT_BITS + 5
CUES = _FLAGS + 2


class _Opening(NamedTuple):
    """The start of a turn's text, cut into words."""

    text: str
    words: list[str]
    chinese: bool


@lru_cache(maxsize=_OPENINGS_CACHED)
def _opening(start: str) -> _Opening:
    text = normalise(start)[:_LONGEST_TEXT].casefold().replace("'", "").strip()
    words = _WORD.findall(text)
    return _Opening(text, words, not text.isascii() and _HAN.search(text) is not None)


def cues_of(turns: Sequence[Turn]) -> Floats:
    """One row of `CUES` numbers for each turn."""
    flags, lengths = zip(*map(_cues, turns), strict=True)
    bits = np.array(flags)[:, None] >> np.arange(_FLAGS) & 1
    length = np.array(lengths)
    return np.column_stack([bits, np.log1p(length) / 3, 1 / (1 + length)]).astype(np.float32)


def _cues(turn: Turn) -> tuple[int, float]:
    text, words, chinese = _opening(turn.text[:_LONGEST_TEXT])
    addressed = False
    if (address := _ADDRESS.match(text)) and (called := _WORD.findall(address[0])):
        addressed = text[0] == "@" or _looks_like_a_name(called[0], ":" in address[0], turn)
        words = words[len(called) * addressed :]
    flags = _OPENER_BITS.get(words[0], 0) if words else 0
    length: float = len(words)
    for word in _ANYWHERE_BITS.keys() & words:
        flags |= _ANYWHERE_BITS[word]
    if chinese:
        if words and (opener := _CHINESE_OPENER.match(words[0])):
            flags |= _OPENER_BITS[opener[0]]
        for word in _CHINESE_ANYWHERE.findall(text):
            flags |= _ANYWHERE_BITS[word]
        length = sum(1 if word.isascii() else math.ceil(len(word) * _WORDS_PER_CHARACTER) for word in words)
    if not text:
        length = min(2 * len(turn.terms), _LONGEST_TEXT // 5)
    shape = (
        addressed
        | text.endswith(lexicon.QUESTION_ENDINGS) << 1
        | text.startswith(("!", "/")) << 2
        | ("://" in text) << 3
        | text.endswith(("..", ",", ":")) << 4
    )
    traits = turn.traits & (1 << _TRAIT_BITS) - 1
    return flags | (traits | shape << _TRAIT_BITS) << len(_OPENERS) + len(_ANYWHERE), length


def _looks_like_a_name(word: str, before_colon: bool, turn: Turn) -> bool:
    if _HAN.match(word):  # without spaces, what stands before a comma is usually a clause
        return len(word) <= 3 and (word[0] in "老小阿" or f"name:{word}" in turn.terms)
    return word not in _OPENER_BITS and word not in lexicon.PLEASANTRIES and (before_colon or _is_uncommon(word))


def mentions_of(turns: Sequence[Turn], names: Sequence[str]) -> Floats:
    """How surely each turn speaks to each name, from 0 to 1. No entry depends on the other turns or names."""
    owners: defaultdict[str, list[int]] = defaultdict(list)
    by_start: defaultdict[str, list[int]] = defaultdict(list)
    wholes = list(map(alias_of, names))
    for person, whole in enumerate(wholes):
        by_start[whole[:3]].append(person)
        for alias in aliases_of(whole):
            owners[alias].append(person)
    aliases, unspaced = set(owners), [alias for alias in owners if not alias.isascii() and _HAN.match(alias)]

    mentions = np.zeros((len(turns), len(names)), np.float32)
    for place, turn in enumerate(turns):
        text, words, chinese = _opening(turn.text[:_LONGEST_TEXT])
        if not words:
            continue
        first = words[0]
        for person in by_start.get(first[:3], ()):
            if wholes[person].startswith(first[:5]) and _is_uncommon(first):  # cut short or mistyped
                mentions[place, person] = 0.6
        found = aliases.intersection(words)
        if (first_two := " ".join(words[:2])) in aliases:
            found.add(first_two)
        if chinese:
            found.update(alias for alias in unspaced if alias in text)
        for alias in found:
            marked = f"@{alias}" in text or text.startswith((f"{alias}:", f"{alias},"))
            at_edge = first.startswith(alias.partition(" ")[0]) or words[-1].endswith(alias)
            for person in owners[alias]:
                in_full = all(part in text for part in wholes[person].split())
                if marked or _is_uncommon(alias) or (in_full and at_edge) or not alias.isascii():
                    sureness = (1.0 if marked or at_edge else 0.7) * (1.0 if in_full else 0.8)
                else:  # "will" or "mark" may be just a word
                    sureness = 0.4 if in_full else 0.1
                mentions[place, person] = max(mentions[place, person], sureness)
    return mentions


@lru_cache(maxsize=WORDS_CACHED)
def _is_uncommon(word: str) -> bool:
    return word not in lexicon.FUNCTION_WORDS and lexicon.rarity(lexicon.stem(word)) >= _UNCOMMON
