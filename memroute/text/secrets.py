"""Finds credentials in a text.

There are two kinds. A key (an API key, a token, a private key, or a password inside a URL) is never shown. A password
given in words is shown to a question that asks for it. A random-looking string with no known format and no label is
left alone, because hashes and ids look the same.

Every pattern either has a bounded length or starts at the beginning of a word and never backtracks, so matching takes
time linear in the text.
"""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

from memroute.text import lexicon

Kind = Literal["secret", "password"]
PLACEHOLDER = re.compile(r"\[(?:secret|password)\]")


class Secret(NamedTuple):
    """`text[start:end]` is a credential."""

    start: int
    end: int
    kind: Kind


def _compile(pattern: str) -> re.Pattern[str]:
    """In ASCII mode a word also ends where Chinese begins."""
    return re.compile(pattern, re.ASCII | re.IGNORECASE | re.VERBOSE)


# Keys

_LONG_WORD = re.compile(r"(?<![\w.:/+=-])[\w.:/+=-]{20,}+", re.ASCII)
_WINDOW, _WINDOW_STEP = 400, 250  # some of the library's patterns are quadratic, so it sees a long word in pieces
_REST_OF_KEY = re.compile(r"[\w-]*+(?:\.[\w-]++)*+=*+", re.ASCII)
# Formats that detect-secrets lacks, or knows only in an older form.
_MORE_FORMATS = (
    r"sk-(?=[\w-]{0,60}\d)(?:[a-z0-9]{1,12}-){0,3}(?:\w{20}|(?=[\w-]{0,40}[A-Z])[\w-]{40})",  # most LLM vendors
    r"(?:[rs]k_(?:live|test)|whsec|github_pat|npm|hf|gsk|do[opr]_v1|shp(?:at|ss)|lin_api|ntn)_(?=\w{0,40}[A-Z\d])\w{20}",
    r"(?:xox[a-z]|xapp)-\d[\w-]{15}|xai-[A-Za-z0-9]{40}",
    r"AIza[\w-]{35}|ya29\.[\w-]{20}|GOCSPX-[\w-]{20}",  # Google
    r"LTAI[A-Za-z0-9]{12}|AKID[A-Za-z0-9]{32}",  # Alibaba Cloud and Tencent Cloud
    r"eyJ[\w-]{10,}\.eyJ|eyJ[\w-]{15,}\.[\w-]+\.[\w-]{10}",  # JSON Web Tokens
    r"(?<=/bot)\d{8,10}:[\w-]{35}",
)
_KEY_CHARACTERS = re.compile(r"[\w.~+/=%:|-]*[\w=]", re.ASCII)
_WEBHOOK = _compile(r"/(?:api/webhooks/\d{1,25}|bot/v2/hook)/(?P<value>[\w-]{20,}+)")  # Discord and Feishu
_IN_URL = _compile(r"://[^\s:/@]{0,200}+:(?!\d{1,5}[/?#])(?P<value>[^\s@]{1,200}+(?:@[^\s@/,]{1,100}+(?=@)){0,5})@")
_KEY_FILE = re.compile(r"PRIVATE KEY(?: BLOCK)? ?----|PuTTY-User-Key-File")
_PRIVATE_KEY = re.compile(
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
    r"(?:(?:[^-]++|-(?!---))*+-{4,5} ?END [A-Z0-9 ]{1,50}-{4,5}|(?:(?:\s|\\n)*+[A-Za-z0-9+/=]{16,}+)++)"
)
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/=]{40,}+")

# Labels

PASSWORD_WORDS = r"""(?:pass(?:word|wd|phrase|code)s?|pass\ word|(?<![a-z])(?:pwd?|psk)|(?:wi-?fi|wpa2?|wep)\ key)
    (?![a-z])|密[码碼]|口令"""
_LABEL = _compile(
    rf"""(?P<password>{PASSWORD_WORDS}|identified\ by|(?<![a-z])pass(?=["']?\ ?[:=]|\ \w+[!@#$%^&*]\w)
        |(?<=wifi\ )pass\b)
    | (?P<key>(?:secret|token|(?:api|access|secret|private|app|auth|account|signing|license)[\ _-]?key|credential)s?
        (?![a-z])|bearer(?=\ )|authorization["']?:\ ?["']?basic|(?<=[?&])sig(?:nature)?(?==)|[密秘私][钥鑰]|令牌)
    | (?P<bare_key>(?<![a-z])key(?![a-z]))"""
)
_GAP = r"[\s*\u3000]{0,4}"
_PURPOSE = r"(?:\ (?:for|of|to|on|at|in)(?:\ [\w@.'/-]{1,40}+){1,6}?|\ ?[(（][^)）\n]{1,40}[)）])"
_VERB = r"""(?:\ (?:is|was|are|should\ be|will\ be|remains|(?:has\ been\ |is\ |was\ |got\ )?(?:now\ )?
        (?:changed|set|reset|updated|rotated)(?=\ to\b|\ back\b|\ ?[:=]))
        |['’]s)(?:\ (?:now|still|just|actually|currently|back))?(?:\ to)?\b
    | \ to\b
    | [，,\ ]?(?:现在|現在|目前|已经?|还|還|就|也|都|默认|统一|应该){0,2}
        (?:[是为為]|(?:修改|更新|重置|设置|改|换|換|设|設|变)了?[成为為到]了?|[改换換]了[，,]?(?:现在|新的)?是?)"""
_SIGN = r"(?:=>|->|:=|[:=：＝→]|[-–—](?=\ ))"
_VALUE = r"""(?:```\s?|[`"'“‘「『])(?P<quoted>[^`"'”’」』\n]{1,200}+)\n?[`"'”’」』] | (?P<plain>[!-~！-＋－-～]++)"""
# In order of preference. The last has nothing between the label and the value.
_AFTER_LABEL = [
    _compile(rf"""["']?{_GAP}{_SIGN}{_GAP}(?:{_VALUE})"""),
    _compile(rf"(?:{_VERB}){_GAP}{_SIGN}?{_GAP}(?:{_VALUE})"),
    _compile(rf"{_PURPOSE}(?:(?:{_VERB}){_GAP}{_SIGN}?|\ ?{_SIGN}){_GAP}(?:{_VALUE})"),
    _compile(rf"(?:(?<![a-z])|(?=[?,]?\ ))[?？,，]?{_GAP}(?:(?:it['’]?s|it\ is|use|try|用)\ ?)?(?:{_VALUE})"),
]
# "The password I set for you is ...". Anything may come between, so the value must be unmistakable.
_LATER_IN_SENTENCE = _compile(
    r"""(?:\ (?:i|we|you|he|she|they|that|for|of|to|on)\ |[我你他她已改，])[^\n.?。？]{0,60}?(?:\ is\ |[是为：]\ ?|:\ )
    (?P<value>(?=[!-~]{0,80}[a-z])(?=[!-~]{0,80}(?:\d\d|[!@#$%^&*]\w))[!-~]{8,80}+)"""
)
_TICKET = re.compile(r"[A-Z]{2,10}-\d{1,6}")
_NOT_A_CREDENTIAL = _compile(r"\b(?:cache|primary|foreign|hash|idempotency|object|partition|public|host|gpg|pgp)\ $")
_BEFORE_LABEL = _compile(
    r"(?<![!-~])(?P<value>[!-~]{6,80})\ (?:is|as|for)\ (?:the|my|our|your)(?:\ [\w-]{1,20}){0,3}\ $"
)
_LOGIN = _compile(
    r"""(?:\b(?:login|log\ in|creds|credentials)\b|账[号户]密码|用户名密码)[^\n/]{0,40}?[\w@.-]\ ?/\ ?
        (?P<value>[!-.0-~]{6,80}+)(?!/)
    | \b(?:mysql\w{0,5}|mariadb|sshpass|redis-cli)\b[^\n]{0,120}?\ (?-i:-p|(?<=sshpass\ )-p\ |-a\ )
        (?P<option>[!-~]{4,80}+)
    | \bcurl\b[^\n]{0,200}?\ (?:-u|--user)\ ["']?[\w@.-]{1,80}+:(?P<basic>[!-~]{4,200}+)"""
)
_BARE_ANSWER = _compile(
    r"""\s{0,4}(?:@?[\w.-]{1,30}[:,]?\ )?(?:(?:it['’]?s|it\ is|should\ be)\ |(?:应该|就)?[是用]|试试)?[\ `"'*“「]{0,4}
    (?P<value>[!#-&(-_a-~]{6,80}+)[`"'*”」]{0,4}(?:\s{0,4}$|[，。吧]|(?<=[,.])\s|\ [-(]|\ (?:i\ think|iirc|but)\b)"""
)
_CODE = _compile(r"\d+$|[\w.]+[(\[]|[a-z_]+\.[a-z_.]+$")  # a number, a call or an attribute
_CHANGE = _compile(r"chang|set\b|updat|rotat")
# The code of a door is no credential, though Chinese calls it a password.
_DOOR_BEFORE = _compile(r"(?:\b(?:door|gate|locker|lock\ ?box|padlock)\ |(?:[门門]禁?|[锁鎖柜])的?)$")
_DOOR_AFTER = _compile(r"\ (?:for|of|to)\ (?:\w{1,20}\ ){0,3}(?:door|gate|locker)\b")
# An email address, a file, a contraction or a measure.
_NAME = _compile(
    r"[\w.+-]+@[\w-]+\.[a-z.]+|[\w/-]+\.[a-z]{2,4}|[a-z]+'[a-z]{1,2}|[\d+-]+(?:char\w*|digits?|bits?|days?)"
)
# A variable, a path, an address or a stand-in, given in place of a credential.
_REFERENCE = _compile(
    r"""\$\{\w+\}?$|(?-i:\$[A-Z_]+$)|\$pass\w*$|\$[({]|%\w+%$|[<\[{(].*[>\]})]$|[<\[{][\w-]+$|[*x.•_#-]+$|~?/[\w.-]+/|\w+://|pass(?:word)?$|(?:os|process)\.env
    |[a-z_.]+[(\[](?:["']|$)
    |(?-i:[A-Z]+(?:_[A-Z]+)+$)|your(?:[_-]|pass|api|key|token)|\d{4}-\d\d-\d\d$
    |\d+(?:\.\d+){2,3}$|(?:1password|sha-?\d+|utf-?8|base64)$"""
)
_CLAUSE_END = _compile(r"\ *(?:$|[\n,.;!()，。；！]|[^\x00-\x7f])|\ (?:and|but|btw|now|for|if|so|all|with|-)\ ")
_PHRASE = _compile(r"[a-z]{2,20}(?:\ [a-z]{2,20}){1,6}(?=\ *(?:$|[\n,.;!]))")
_CHINESE_VALUE = re.compile(r"[是为:：] ?((?![不没在由多什几])[一-鿿]{2,6}[0-9]{3}[!-~]{0,40})")
# What people say about a password, where its value could stand.
_PROSE = re.compile(
    r"[a-z-]{3,}(?:ed|ing|ly|[ai]ble|less|ive)|used|(?:in)?(?:correct|valid|secure)|wrong|bad|blank|empty|null|none|true|false|same"
    r"|different|weak|strong|long|short|new|old|set|reset|change|unknown|hidden|lost|forgotten|gone|broken|safe|easy"
    r"|hard|simple|necessary|optional|mandatory|important|secret|private|default|work|works|enough|below|unset|stale"
    r"|log|login|access|enter|use|install|unlock|connect|continue|something|nothing|one|str|string|command|error|setup|free|today"
)

_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]")
_MOST_REPEATED, _SHORTEST_REPEATED = 50, 6  # a shorter value, such as "admin", is an ordinary word elsewhere

# Most messages hold none of these, and are passed over at once.
_HINT = re.compile(
    r"pass|pw|psk|key|token|secret|cred|log ?in|identified|mysql|mariadb|redis-|curl|bearer|authoriz|://|[密秘私口令]"
)


def find_secrets(text: str) -> list[Secret]:
    """The credentials in a text, in order and without overlaps."""
    found = [Secret(start, end, "secret") for word in _LONG_WORD.finditer(text) for start, end in _known_keys(word)]
    if found or _HINT.search(text.lower()):
        found += _keys_by_position(text)
        found += _labelled(text)
        found += _logins(text)
    return merge([*found, *find_repeats(text, {text[start:end]: kind for start, end, kind in found})]) if found else []


def find_repeats(text: str, values: Mapping[str, Kind]) -> Iterator[Secret]:
    """Where credentials that are already known stand in a text, with or without a label."""
    for value, kind in islice(values.items(), _MOST_REPEATED):
        start = text.find(value) if len(value) >= _SHORTEST_REPEATED or value == text else -1
        while start >= 0:
            end = start + len(value)
            if not (_ALPHANUMERIC.match(text, end) or (start and _ALPHANUMERIC.match(text, start - 1))):
                yield Secret(start, end, kind)
            start = text.find(value, end)


def merge(found: Iterable[Secret]) -> list[Secret]:
    """Put them in order and join those that overlap. Where a password overlaps a key, it is a key."""
    merged: list[Secret] = []
    for secret in sorted(found):
        if merged and secret.start < (last := merged[-1]).end:
            merged[-1] = Secret(last.start, max(last.end, secret.end), max(last.kind, secret.kind))
        else:
            merged.append(secret)
    return merged


def replace(text: str, secrets: Sequence[Secret], placeholder: str = "[{}]") -> str:
    """Put `[secret]` or `[password]` in place of each."""
    pieces, done = [], 0
    for start, end, kind in secrets:
        pieces += [text[done:start], placeholder.format(kind)]
        done = end
    return "".join([*pieces, text[done:]])


def without_secrets(text: str) -> str:
    """For what is indexed or embedded. A placeholder would be searchable as a word, so there is none."""
    return replace(text, find_secrets(text), " ")


def mask_keys(text: str) -> str:
    """For what facts are read from. Passwords stay, so that a new one can supersede the old."""
    return replace(text, [secret for secret in find_secrets(text) if secret.kind == "secret"])


@cache
def _key_formats() -> re.Pattern[str]:
    show_warning = warnings.showwarning
    from detect_secrets.plugins import (
        aws,
        discord,
        github_token,
        gitlab_token,
        mailchimp,
        openai,
        pypi_token,
        sendgrid,
        slack,
        square_oauth,
        stripe,
        telegram_token,
        twilio,
    )

    if warnings.showwarning is not show_warning:  # its import redirects the host program's warnings to logging
        logging.captureWarnings(False)
    patterns = [
        aws.AWSKeyDetector.denylist[0],
        *discord.DiscordBotTokenDetector.denylist,
        *github_token.GitHubTokenDetector.denylist,
        *gitlab_token.GitLabTokenDetector.denylist,
        *mailchimp.MailchimpDetector.denylist,
        *openai.OpenAIDetector.denylist,
        *pypi_token.PypiTokenDetector.denylist,
        *sendgrid.SendGridDetector.denylist,
        *slack.SlackDetector.denylist,
        *square_oauth.SquareOAuthDetector.denylist,
        *stripe.StripeDetector.denylist,
        *telegram_token.TelegramBotTokenDetector.denylist,
        *twilio.TwilioKeyDetector.denylist,
    ]
    formats = "|".join([*(pattern.pattern for pattern in patterns), *_MORE_FORMATS])
    return re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=/bot))(?:{formats})", re.ASCII)


def _known_keys(word: re.Match[str]) -> Iterator[tuple[int, int]]:
    text, start = word.string, word.start()
    while start < word.end():
        if key := _key_formats().search(text, start, min(start + _WINDOW, word.end())):
            # A vendor may have made its keys longer since the pattern was written.
            rest = _REST_OF_KEY.match(text, key.end())
            start = rest.end() if rest else key.end()
            yield key.start(), start
        else:
            start += _WINDOW_STEP


def _keys_by_position(text: str) -> Iterator[Secret]:
    for pattern in (_IN_URL, _WEBHOOK):
        for found in pattern.finditer(text):
            if not _REFERENCE.match(found["value"]):
                yield Secret(*found.span("value"), "secret")
    if _KEY_FILE.search(text):
        # A chat may split a long key over several messages, so lines count without their header too.
        for pattern in (_PRIVATE_KEY, _BASE64_LINE):
            yield from (Secret(*found.span(), "secret") for found in pattern.finditer(text))


def _labelled(text: str) -> Iterator[Secret]:
    done = 0
    for label in _LABEL.finditer(text):
        if label.start() < done or PLACEHOLDER.match(text, max(0, label.start() - 1)):
            continue
        if secret := _password_at(text, label) if label["password"] else _key_after(text, label):
            done = secret.end
            yield secret


def _values_after(text: str, label: re.Match[str]) -> Iterator[tuple[int, str, bool, bool]]:
    """Each possible value's start and text, whether it is in quotes, and whether a verb or a sign announces it."""
    for pattern in _AFTER_LABEL:
        if found := pattern.match(text, label.end(), label.end() + _WINDOW):
            start = found.start("quoted" if found["quoted"] else "plain")
            if value := found["quoted"] or _trimmed(found["plain"]):
                yield start, value, bool(found["quoted"]), pattern is not _AFTER_LABEL[-1]


def _trimmed(word: str) -> str:
    """Without the punctuation that follows it in a sentence, and without further fields of a URL or a JSON object."""
    return re.split(r"""[&;,](?=\w{1,30}=)|["'],|["']?}""", word, maxsplit=1)[0].rstrip(""".,;:?)"'`>|。；：？）""")


def _key_after(text: str, label: re.Match[str]) -> Secret | None:
    for start, value, _, is_announced in _values_after(text, label):
        if _REFERENCE.match(value) or len(value) < (20 if label["bare_key"] or not is_announced else 8):
            continue
        # A bare "key" may also be a GPG fingerprint, a UUID or a cache key.
        is_setting = text[max(0, label.start() - 1)] in "_?&"
        is_token = len(value) in (32, 64) or re.search("[g-wyzG-WYZ]", value)
        is_named = _NOT_A_CREDENTIAL.search(text, max(0, label.start() - 15), label.start())
        if label["bare_key"] and not is_setting and (is_named or not (is_token and _is_random(value))):
            continue
        if _is_random(value) or (is_announced and text[label.end()] == "=" and not _CODE.match(value)):
            rest = _KEY_CHARACTERS.match(text, start)  # it may be longer than what the pattern was shown
            return Secret(start, max(start + len(value), rest.end() if rest else 0), "secret")
    return None


def _is_random(value: str) -> bool:
    """Letters and digits, or small and capital letters, alternate more often than in a name."""
    return len(re.findall(r"[a-z](?=[A-Z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])", value)) >= 3 or bool(
        re.search(r"[A-Za-z]{3}\d{3}", value)
    )


def _password_at(text: str, label: re.Match[str]) -> Secret | None:
    before = text[max(0, label.start() - 120) : label.start()]
    if _DOOR_BEFORE.search(before[-20:]) or _DOOR_AFTER.match(text, label.end()):
        return None
    for start, value, is_quoted, is_announced in _values_after(text, label):
        if _REFERENCE.match(value) or (not is_announced and _TICKET.fullmatch(value)):
            continue
        if label[0].lower() == "pass" and (value[0].isdigit() and not value.isdigit()):  # "first pass: 120ms"
            continue
        # "Set the password to sunflower" gives one, and "a password to unmount" does not.
        if text[label.end() : start] == " to " and not _CHANGE.search(before[-50:]):
            is_announced = False
        if is_announced and (phrase := _PHRASE.match(text, start)) and not any(map(_is_prose, phrase[0].split())):
            return Secret(*phrase.span(), "password")
        if _looks_like_password(value) or (is_announced and (is_quoted or _is_plain_password(text, start, value))):
            is_in_url = before.endswith(("?", "&")) and text[label.end()] == "="
            return Secret(start, start + len(value), "secret" if is_in_url else "password")
    if (chinese := _CHINESE_VALUE.match(text, label.end())) and _is_plain_password(text, chinese.start(1), chinese[1]):
        return Secret(*chinese.span(1), "password")
    if (later := _LATER_IN_SENTENCE.match(text, label.end())) and _is_unannounced_password(later["value"]):
        return Secret(later.start("value"), later.start("value") + len(_trimmed(later["value"])), "password")
    if (found := _BEFORE_LABEL.search(before)) and _is_unannounced_password(found["value"]):
        offset = label.start() - len(before)
        return Secret(offset + found.start("value"), offset + found.end("value"), "password")
    return None


def _logins(text: str) -> Iterator[Secret]:
    """Passwords beside a user name, or in a command line."""
    for found in _LOGIN.finditer(text):
        group = str(found.lastgroup)
        start, value = found.start(group), _trimmed(found[group])
        if _looks_like_password(value) or (group != "value" and value and not _REFERENCE.match(value)):
            yield Secret(start, start + len(value), "password")


def find_bare_password(text: str) -> list[Secret]:
    """The value in a short answer such as "it's hunter2". It is a password only if one was asked for."""
    found = _BARE_ANSWER.match(text)
    value = _trimmed(found["value"]) if found else ""
    if found and _is_unannounced_password(value):
        return [Secret(found.start("value"), found.start("value") + len(value), "password")]
    return []


def _looks_like_password(word: str) -> bool:
    is_mixed = re.search(r"[A-Za-z]", word) and re.search(r"\d|[!@#$%^&*]\w", word)
    return len(word) >= 6 and bool(word.isdigit() or is_mixed) and not (_REFERENCE.match(word) or _NAME.fullmatch(word))


def _is_unannounced_password(word: str) -> bool:
    return _looks_like_password(word := _trimmed(word)) and not _TICKET.fullmatch(word)


def _is_plain_password(text: str, start: int, word: str) -> bool:
    """Whether an ordinary word after "the password is" gives the password, or only describes it."""
    if len(word) < 4 or _is_prose(word.rstrip("!")) or not any(map(str.isalnum, word)) or _NAME.fullmatch(word):
        return False
    return bool(_CLAUSE_END.match(text, start + len(word))) or not lexicon.is_known_word(lexicon.stem(word.lower()))


def _is_prose(word: str) -> bool:
    word = word.lower()
    return word in lexicon.FUNCTION_WORDS or word in lexicon.PLEASANTRIES - {"welcome"} or bool(_PROSE.fullmatch(word))
