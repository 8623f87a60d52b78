"""Tells whether a question asks for a password, and for which.

A password is known by the words that name it: "guest" and "wifi" in "the guest wifi password".
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from memroute.text import lexicon
from memroute.text.secrets import PASSWORD_WORDS, Secret, without_secrets
from memroute.text.tokens import normalise, tokenize

_CHARACTERS_READ, _NEAR = 2000, 200
_MOST_COMPARED = 50

_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE
_PASSWORD = re.compile(
    rf"{PASSWORD_WORDS}|(?<=wifi\ )(?:pass|code|login|details)\b|\b(?:credentials|creds)\b|\blogin(?=\ *\?|\ for\ )",
    _FLAGS,
)
_SENTENCE_END = re.compile(r"[.!?;](?!\S)|[\n。]|[!?;](?=[^\x00-\x7f])")
_CLAUSE_END = re.compile(r"[,.!?;:](?![!-~])|[\n。、]")
# "Password" ends its phrase, unlike in "password policy".
_ENDS_PHRASE = re.compile(
    r"""\ *(?:$|[?.!,;:)。]|(?:for|of|to|on|at|in|is|was|again|please|pls|plz|now|here|these|today|that|we|you|i|and|or
    |\w+\ (?:gave|sent|shared|posted|mentioned))\b|[是多什啥几呢吗嘛么来发给告有和不谁还]|忘)""",
    _FLAGS,
)
_REQUEST = re.compile(
    r"""\b(?:what|whats|which|where|tell|give|send|share|remind|need|know|knows|have|has|got|get|remember|recall|forgot
    |show|repeat|resend|paste|find)\b|多少|什么|什麼|啥|告诉|告訴|[发發给給]|知道|记得|記得|求|[问問]|忘|[呢几]|谁有""",
    _FLAGS,
)
# A question about a password that its value does not answer.
_ABOUT = re.compile(
    r"""\b(?:how(?!\ about)|why|when|(?:change|reset|rotate|update|choose|generate|store|leak)(?:s|e?d)?
    \ (?:the|my|our|a)|an?\ (?:\w+\ )?password)\b|怎么|怎麼|如何|为什么|為什麼|为啥|什么时候|多久|多少位|几位|谁改""",
    _FLAGS,
)
_PURPOSE = re.compile(r"\ (?:for|of|to|on|at|in)\ (?:(?:the|my|our|your)\ )?", _FLAGS)
# Words that say nothing about which password is meant.
_NEUTRAL = re.compile(
    r"""new|old|current|latest|correct|actual|temp|temporary|office|company|team|shared|network|account|user|username|login
    |access|fyi|btw|note|remember|remind|tell|give|send|share|need|know|knows|get|forgot|show|use|set|reset|changed|today
    |[新旧舊]的?|最新|现在|目前|公司|办公室|网络|账号|帐号|登录|用户名?|告诉|记得|忘了?|[发问求帮改]一?下?|问问|麻烦|请|大家""",
    _FLAGS,
)
_SYNONYMS = {
    "wifi": r"wi-?fi|wlan|wireless|无线网?络?|無線網?[路絡]?",
    "guest": r"visitors?|访客|訪客|客人|来宾",
    "database": r"(?<![a-z])(?:db|postgres(?:ql)?|mysql)(?![a-z])|数据库|數據庫|資料庫",
    "production": r"(?<![a-z])prod(?![a-z])|生产(?:环境)?|线上(?:环境)?",
    "staging": r"预发布?(?:环境)?",
    "test": r"测试(?:环境)?",
    "admin": r"administrator|管理员|后台",
    "email": r"e-mail|邮箱",
    "server": r"服务器",
    "router": r"路由器",
}
_SYNONYM = re.compile("|".join(f"(?P<{word}>{others})" for word, others in _SYNONYMS.items()), _FLAGS)


class AskedPassword(NamedTuple):
    """One password that a question asks for."""

    name: set[str]  # empty for "what is the password?"
    words: set[str]  # of the whole sentence


def asked_passwords(question: str) -> list[AskedPassword]:
    """The passwords whose values the question asks for."""
    question = question[-_CHARACTERS_READ:]
    if not _PASSWORD.search(question):
        return []
    asked = []
    for sentence in _SENTENCE_END.split(normalise(without_secrets(question))):
        for label in islice(_PASSWORD.finditer(sentence), _MOST_COMPARED):
            before, after = sentence[: label.start()], sentence[label.end() :]
            clause = _CLAUSE_END.split(before)[-1] + label[0] + _CLAUSE_END.split(after)[0]
            if not _ENDS_PHRASE.match(after) or _ABOUT.search(clause):
                continue
            name, words = _name_at(sentence, label), _words(f"{before} {after}")
            is_only_its_name = words == name and not re.search(r"\b(?:is|was)\b|是", clause)
            if is_only_its_name or _REQUEST.search(clause):
                asked.append(AskedPassword(name or _words(before), words))
    return asked


def passwords_asked_for(
    asked: Sequence[AskedPassword], text: str, found: Sequence[Secret], previous: str
) -> set[Secret]:
    """Those of a text's passwords that are asked for. `previous` is the message before, which may name them."""
    wanted = set[Secret]()
    for place, secret in enumerate(found[:_MOST_COMPARED]):
        if secret.kind != "password":
            continue
        start = max(found[place - 1].end if place else 0, secret.start - _NEAR)
        end = min(found[place + 1].start if place + 1 < len(found) else len(text), secret.end + _NEAR)
        before, after = normalise(text[start : secret.start]), _CLAUSE_END.split(normalise(text[secret.end : end]))[0]
        label = next(reversed(list(_PASSWORD.finditer(before))), None)
        name = _name_at(before, label) if label else set()
        if label and not name and place + 1 == len(found):
            name = _name_after(after)
        # The rest of the text, or else the message before, names a password only where its own sentence does not.
        sentence = _SENTENCE_END.split(before)[-1] if name - {"admin", "root"} else before
        near = _words(f"{sentence} {after if place + 1 == len(found) else ''}") or _words(previous[-_NEAR:])
        near |= _words(before) if any(name & each.name for each in asked) else set()
        if any(_is_same(each, name, near) for each in asked):
            wanted.add(secret)
    return wanted


def _is_same(asked: AskedPassword, name: set[str], near: set[str]) -> bool:
    """Whether it is the password asked for. One name may be shorter, but "prod db" is not "staging db"."""
    if not asked.name:
        return not name
    return asked.name <= near or bool(name and name <= asked.words)


def _name_at(text: str, label: re.Match[str]) -> set[str]:
    """The words just before "password", and those of a "for ..." after it."""
    before = _CLAUSE_END.split(text[max(0, label.start() - _NEAR) : label.start()])[-1]
    own = re.match(r"wi-?fi", label[0], re.IGNORECASE)
    return _phrase(_split(f"{before} {own[0] if own else ''}")[::-1]) | _name_after(text[label.end() :])


def _name_after(text: str) -> set[str]:
    purpose = _PURPOSE.match(text)
    return _phrase(_split(_CLAUSE_END.split(text[purpose.end() : _NEAR])[0])) if purpose else set()


def _phrase(words: Sequence[str]) -> set[str]:
    """The words up to the first grammar word."""
    end = next((n for n, word in enumerate(words) if word in lexicon.FUNCTION_WORDS and word not in ("的", "s")), None)
    return _content_stems(words[:end])


def _words(text: str) -> set[str]:
    return _content_stems(_split(_PASSWORD.sub(lambda label: "wifi" * label[0].lower().startswith("wi"), text)))


def _split(text: str) -> list[str]:
    text = _SYNONYM.sub(lambda found: f" {found.lastgroup} ", text)
    return [word for token in tokenize(text) for word in re.findall(r"[^\W_]+", token.lower)]


def _content_stems(words: Sequence[str]) -> set[str]:
    content = set(words) - lexicon.FUNCTION_WORDS - lexicon.PLEASANTRIES
    return {lexicon.stem(word) for word in content if not _NEUTRAL.fullmatch(word)}
