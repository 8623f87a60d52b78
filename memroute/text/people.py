"""What a person may be called, given the name that they display."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import regex

from memroute.text import dictionary, languages, lexicon
from memroute.text.tokens import CAPITALISED, UNSPACED, Token, Trait, normalise

_PARTS = regex.compile(r"\p{Han}+|[[\p{L}\p{M}\p{N}]--\p{Han}]+", regex.V1)
_TWO_CHARACTER_SURNAMES = frozenset({"欧阳", "司马", "上官", "诸葛", "东方", "皇甫", "慕容", "司徒", "令狐", "夏侯"})
_AFTER_SURNAME = ("总", "哥", "姐", "工", "老师", "经理", "律师", "医生", "主任", "老板", "先生", "女士")
_TITLES = frozenset({"mr", "mrs", "ms", "dr", "prof", "van", "von", "de", "der", "la", "bin", "bot", "user", "用户"})
_CALL_ME = regex.compile(
    r"\b(?:call me|calls me|i go by|my name is|my name's)\s+@?(\p{L}{2,20})\b(?!\s+\p{Ll})"
    r"|(?:叫我|我叫|喊我)(\p{Han}{2,3}?)(?:就行|就好|吧|即可|[\p{P}\s]|$)",
    regex.IGNORECASE,
)
_RARE = 0.7


@lru_cache(maxsize=20_000)
def alias_of(name: str) -> str:
    """The form under which a name is stored and looked up: "Zhang_San", "@zhang.san" and "zhang san" are one."""
    return " ".join(_PARTS.findall(normalise(name).casefold()))


@lru_cache(maxsize=20_000)
def aliases_of(display_name: str) -> frozenset[str]:
    """The whole name, its parts, and for Chinese its pinyin and its customary nicknames."""
    whole = alias_of(display_name)
    parts = whole.split()[:4]
    aliases = {whole, "".join(parts)}
    for part in parts:
        if UNSPACED.match(part):
            aliases.update(_chinese_nicknames(part), _chinese_nicknames(simplified := languages.simplify(part)))
            aliases.update(romanised(simplified))
        elif not part.isdigit() and part not in _TITLES:
            aliases.update((part, languages.fold(part)))
    if display_name.istitle() and parts and parts[0].isascii() and parts[0].isalpha():
        shortened = (parts[0][:length] for length in range(3, min(6, len(parts[0]) - 1)))  # Tobi, for Tobias
        aliases.update(short for short in shortened if lexicon.rarity(lexicon.stem(short)) >= _RARE)
    return frozenset(alias for alias in aliases if len(alias) > 1 and alias not in _TITLES)


def romanised(name: str) -> tuple[str, ...]:
    """The aliases under which a Chinese name is written in English: "peng yuqing" and "yuqing peng"."""
    pinyin = dictionary.romanise(name) if name not in _TITLES else None
    return (pinyin, " ".join(reversed(pinyin.split()))) if pinyin else ()


def _chinese_nicknames(name: str) -> Iterator[str]:
    yield name
    if not 2 <= len(name) <= 4 or name in _TITLES:
        return
    if name[0] in "老小" and len(name) == 2:
        surname, given = name[1], ""
    else:
        cut = 2 if name[:2] in _TWO_CHARACTER_SURNAMES else 1
        surname, given = name[:cut], "" if name[cut:] in _AFTER_SURNAME else name[cut:]
    nicknames = [f"老{surname}", f"小{surname}", *(surname + title for title in _AFTER_SURNAME)]
    if given:
        last = given[-1]
        nicknames += [f"阿{last}", f"小{last}", f"{last}哥", f"{last}姐", last * 2]
        yield given
    # A nickname that is an everyday word is left out: 明明 means "obviously" far more often than it means 王明.
    yield from (nickname for nickname in nicknames if lexicon.rarity(nickname) >= _RARE or nickname[0] == "老")


def self_introduction(text: str) -> str | None:
    """The name in "call me Dez" or "叫我小鹿就行"."""
    if match := _CALL_ME.search(text[:300]):
        alias = alias_of(match[1] or match[2])
        if (match[1] or "a")[0].isupper() or lexicon.rarity(lexicon.stem(alias)) >= _RARE:
            return alias
    return None


def nickname_for(display_name: str, tokens: Sequence[Token]) -> str | None:
    """The word with which a reply addresses this person, if it could be short for their name: "thanks, Mel!"."""
    name = alias_of(display_name)
    for place, token in enumerate(tokens[:40]):
        word = token.lower.removeprefix("@")
        if word[:2] != name[:2] or not 3 <= len(word) < len(name) or token.traits != Trait.SUBSTANCE.value:
            continue
        rare = lexicon.rarity(token.terms[-1]) >= _RARE
        opens = place == 0 or not tokens[place - 1].text[0].isalnum()
        closes = place + 1 == len(tokens) or not tokens[place + 1].text[0].isalnum()
        shortened = name.startswith(word) and (rare or token.tag == CAPITALISED) and (opens or closes)
        if shortened or token.lower != word or (opens and not lexicon.is_known_word(token.terms[-1])):
            return word if word.isalpha() and word not in aliases_of(display_name) else None
    return None
