"""The default reader. It needs no model, and states a fact only where the wording leaves no doubt.

It splits a message into clauses, drops those that are not meant as plain statements, and gives the rest to the
patterns in `english` and `chinese`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache
from itertools import chain, islice, pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute import clock
from memroute.facts import chinese, english
from memroute.facts.claims import ATTRIBUTES, Claim, FoundClaim, Utterance, make_claim, name_of_attribute, plain
from memroute.facts.english import Parsed
from memroute.facts.values import VALUE_IN_TEXT
from memroute.text import lexicon
from memroute.text.dates import DateSpan, moved, plain_dates
from memroute.text.languages import HAN, simplify
from memroute.text.tokens import normalise, split_sentences, tokenize

READER_VERSION = "2"  # with a new one, stored history is read again
FRAME_LASTS = clock.HOUR
_LONGEST_TIME = 12  # characters
_SHORTEST_REASON = 14  # bytes; a shorter clause is a greeting or a lead-in
_LONGEST_NEWS = 200  # characters at the start of a message that may announce a change
_MOST_LOOKED_BACK = 100  # messages
_MOST_CHARACTERS, _MOST_CLAIMS, _LONGEST_CLAUSE, _LONGEST_RETRACTION = 3000, 12, 120, 300
# A thing has one of each for as long as it exists.
_STANDING = frozenset(
    {"budget", "rent", "salary", "limit", "headcount", "port", "deadline", "launch", "birthday", "password", "supplier"}
    | {"owner", "manager", "contact", "depends on", "member of", "status"}
)


def _cue(english_words: str, chinese_words: str) -> re.Pattern[str]:
    """Whole English words in any case, or Chinese ones. A line break separates two alternatives."""
    whole, anywhere = (re.sub(r"\s*\n\s*", "|", each.strip()) for each in (english_words, chinese_words))
    return re.compile(rf"(?<![a-z])(?:{whole})(?![a-z])|{anywhere}", re.IGNORECASE)


# The author's next messages state nothing either.
_ROLE_PLAY = _cue(
    r"role[ -]?play(?:ing)?|pretend|act as|in character|let'?s play|(?:you|i) play (?:a|an|the)",
    "角色扮演|扮演|假装|[来我你]们?演|玩个游戏",
)
# The message is text to work on. If it gives no text, the author's next message is.
_TASK = _cue(
    r"""
    translate|translation of|rewrite|rephrase|reword|paraphrase|proofread|spell-?check|how do (?:you|i) say
    (?:fix|check|correct|improve|polish|edit) (?:the |my |this |these )?(?:grammar|spelling|sentences?|text|wording)
    (?:write|draft|compose|continue|make up|summari[sz]e) (?:me )?(?:an?|the|this|my)|repeat after me
    (?:say|put) (?:this|that|it) in|make (?:this|it) (?:sound|more)
    """,
    "翻译|译成|翻成|改写|润色|校对|造句|续写|仿写|怎么说|[写编拟]一?[个篇段封首条]|改病句",
)
_NOT_MEANT = _cue(
    r"""
    jk|j/k|/s|kidding|joking|hereby|in my dreams|i wish|yeah right|just (?:a thought|an idea)|wdyt|thoughts\?
    (?:not|nothing|isn't|nothing's) (?:is |been |yet )?(?:confirmed|decided|final|official|agreed|true)|tbc|tbd
    (?:\w+day|tonight|tomorrow|week|time|month) only|(?:just|only) (?:for )?(?:today|tonight|tomorrow|this \w+)
    back to (?:normal|the usual)|one[- ]off|two truths|that(?:'s| is| was) a lie
    """,
    """
    狗头|doge|开个?玩笑|逗你|骗你|我宣布|想得美|才怪|瞎说|还没[定批确]|待定|再议|只是个?(?:想法|建议)|[🤡🙃😜😏🐶]
    [就仅只限](?:今天|这周|本周|这一?次|明天)|[周天月次后]就?(?:恢复|照旧|照常)|下不为例
    """,
)
# The rest of the message is supposed, or told of somebody else.
_SUPPOSITION = _cue(
    r"""
    suppose|supposing|imagine|assume|assuming|hypothetical(?:ly)?|(?:let'?s|^) ?say|what if|for (?:example|instance)
    e\.g|(?<!worst-case )scenario|in (?:my|the|this|a) (?:story|novel|game|dream|book|script)|dreamt|dreamed|lyrics
    (?:example|sample|test) (?:sentence|text|data|input|message)s?|once upon a time|(?:said|says|wrote|writes):
    """,
    "假设|假如|假定|设想|想象|比如|例如|举个?例|比方|例句|小说|故事|剧本|台词|歌词|梦[见到里]|做梦|[说写]道?:",
)
# The sentence asks, doubts, proposes, passes on, looks back, or holds only for a while.
_UNSURE = _cue(
    r"""
    if(?! (?:any(?:one|body)|you need))|unless|whether|maybe|perhaps|might|would|should|(?<!^)could|probably|possibly
    apparently|supposedly|allegedly|reportedly|likely|hopefully|ideally|i (?:think|guess|believe|thought|hope|doubt|bet)
    heard|rumou?rs?|iirc|afaik|not sure|seems?|according to|said|says|told|claims?|propos\w+|suggest\w*|let'?s|options?
    (?:how|what) about|lol|lmao|rofl|haha\w*|used to|back (?:then|when|in)|originally(?! from)|previously|until|till
    temporar\w+|for (?:now|today)|this (?:time|once)|pending approval|subject to|tentative(?:ly)?|provisional(?:ly)?
    """,
    """
    [?😂🤣💀"“”「」]|[吗么呢吧不]\\W*$|会不会|想法|是不是|有没有|能不能|要不|是否|怎么样|如何|多少|如果|要是|万一|的话|不如|建议|提议|考虑|打算
    计划(?=[把将在于])|希望|可能|也许|或许|说不定|没准|争取|最好|应该|听说|据说|[他她]们?说|好像|似乎|估计|预计|大概|貌似
    记得是|我记得|不确定|哈哈|笑死|以前|原来|原先|本来|当年|当初|那时|曾经|临时|暂时|暂定|暂代|[这本]次
    """,
)
_NEWS = _cue(
    "new|updated?|changed?|correction|revised|reset|rescheduled|moved|refresh(?:ed)?|from now on|going forward",
    "更新|更正|通知|调整|改了|换了|变了|重排|新的?(?:方案|合同|规定|排班)",
)
_CONTRAST = re.compile(r"\w*, ?(?:not |不是)")
# A business's notice to its customer tells of one payment, parcel or booking, and is followed by the next.
_NOTICE = re.compile(r"(?is)[\[【][^\]】]{2,30}[\]】].{0,300}(?:您|\byour\b)")
_POLITE_REQUEST = re.compile(r"(?i)^((?:can|could) you (?:please )?remember that .+)\?$")
_CLAUSE_END = re.compile(
    r"""
    ,(?!\d{3}(?!\d))(?!\ 20\d\d)(?<!day,)\s*|[;!。…~—–()]+\s*|\ -+\ |\.+$|[\U0001F300-\U0001FAFF☀-➿️]+
    |(?<=[一-鿿])\ +(?=[一-鿿])
    |\ (?:but|so|because|which)\ |\ and\ (?=(?:i|my|the|our)\b\S*\ .*\b(?:is|are)\b|i\b|my\ |we\b|(?:work|live)\ )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LABEL = _cue(
    r"^(?:[\w']+ )?(?:fyi|btw|psa|update|note|reminder|correction|decision|news|heads[ -]up|remember|confirmed):\s*",
    r"^(?:\w{0,2}(?:通知|提醒|更新|更正|注意|结论|记住|同步))(?:一下)?:\s*"
    r"|^(?:<?@[\w.-]+>?[:,]? +)+(?![a-z]+s |is |took )",
)
_LENDS_SPEAKER = re.compile(
    r"(?i)i(?:'?m| am| live| work)\b|我(?:已经|最近|刚刚?|上个?[周月])?(?:搬|换|跳槽|辞职|住|在|叫|是)"
)
_LACKS_SPEAKER = re.compile(r"(?i)(?:work|live) |(?:现在|目前)?(?:住|在.+(?:上班|工作)|对.+过敏)")
_NAMING = _cue("name|call|go by", "叫|名字")
_COLON = re.compile(r"(?<!\d):(?!//)|:(?!\d\d|//)")
# What follows holds only in the setting that this clause gives: "At the Leeds depot, standup is at 9".
_SETTING = re.compile(
    r"(?i)(?:at|in|on|for|with|without|when|once|while|after|before|during|under) |[在对当等]|.*(?:时|的时候|那边)$"
)
_AFTERMATH = re.compile(r"(?i)after .*, .*\bnow\b")  # what it follows has happened
_FROM_BEFORE = re.compile(
    r"(?i)(?:\b(starting|beginning|effective|as of|since|from)(?: from| on| in)? |\b(?:on|in) |[从自])$"
)
_NAMES_A_TIME = re.compile(rf"[0-9天周月年日号晚期]|day|week|month|year|night|morrow|{'|'.join(lexicon.MONTH_NUMBERS)}")
_BEGINS = re.compile(
    r"(?i)\b(?:starting|beginning|effective|as of|since|from|now|\w+ed|took|tak\w+|left|quit|went|got|onwards?)\b"
    r"|[起搬改换接调离转涨降入跳]|开始"
)
_FROM_AFTER = re.compile("起|开始| on(?:wards?)?$")
_PAST_TENSE = re.compile(r"(?i)\b(?:\w+ed|took|left|quit|went|got)\b|了")
_RETRACTION = _cue(
    r"""
    (?:scratch|ignore|disregard|strike) (?:that|what i (?:just )?said|my (?:last|previous) message)
    (?:wait|oops|argh) no|no wait|ignore me|disregard|forget what i (?:just )?said|wrong (?:project|client|channel|chat)
    i take (?:that|it) back|(?:that|this)(?P<about>(?: \w+){0,2}) was (?:wrong|a mistake|incorrect|a typo)|i misspoke
    """,
    "(?:刚才|我)*(?P<subject>[^我没不]{0,8}?)(?:那条|那句|那个)?(?:[说写记看发搞弄][错岔]了|作废)|当我没说|呃?看成.+了",
)
_RETRACTION_CUE = re.compile(
    "scratch|ignore|disregard|strike| back|wrong|mistake|incorrect|typo|misspoke|(?:wait|oops|argh) no|no wait"
    "|forget what|[错岔]了|看成|作废|没说"
)
_APOLOGY = _cue(r"^(?:(?:sorry|oops|wait|no|actually|oh|please) )+", "^(?:不好意思|抱歉|哎呀)")


class _Start(NamedTuple):
    """When a value began or begins to hold."""

    at: int
    is_marked: bool  # by a word such as "from"; a time without one dates only an event, such as a move


@dataclass(frozen=True)
class RuleReader:
    """Changes are left to `claims.compare`, so it has no use for known facts."""

    zone: ZoneInfo
    earlier: Sequence[Utterance] = ()  # the messages just before, which may have begun a role-play

    def read(self, messages: Sequence[Utterance], known: Mapping[int, Claim]) -> list[FoundClaim]:
        """The claims that these messages make, in order."""
        return self.unless_framed(messages, list(map(self.claims_in, messages)))

    def claims_in(self, message: Utterance) -> list[FoundClaim]:
        """What the message states, taken by itself.

        Few messages have the form of a fact, so only those are checked for signs that they are not meant.
        """
        claims = [] if message.assistant or message.given else list(islice(self._claims(message), _MOST_CLAIMS))
        return claims if claims and _is_meant(_text_of(message)) else []

    def unless_framed(self, messages: Sequence[Utterance], claims: Sequence[Sequence[FoundClaim]]) -> list[FoundClaim]:
        """Each message's `claims_in`, except where the messages before it make it role-play or a text to work on."""
        found, begins_role_play = list[FoundClaim](), cache(_begins_role_play)
        for place, (message, its) in enumerate(zip(messages, claims, strict=True)):
            if its:
                before = chain(map(messages.__getitem__, reversed(range(place))), reversed(self.earlier))
                found += () if is_framed(message, islice(before, _MOST_LOOKED_BACK), begins_role_play) else its
        return found

    def _claims(self, message: Utterance) -> Iterator[FoundClaim]:
        if _NOTICE.match(message.prose) or not _may_state(_text_of(message)):
            return
        sentences, seen = split_sentences(message.prose[:_MOST_CHARACTERS]), list[str]()
        is_cut = len(message.prose) > _MOST_CHARACTERS  # the rest of the last sentence might make it a question
        for sentence in sentences[: -1 if is_cut else None]:
            written = _POLITE_REQUEST.sub(r"\1", normalise(sentence))
            text = simplify(written)
            seen.append(text)
            if text.endswith("?") or (len(sentences) > 1 and not _may_state(text)):
                continue
            stated = list(self._sentence(text, message.at))
            if stated and (_UNSURE.search(text) or any(map(_is_preamble, seen))):
                continue
            for parsed, held_from in stated:
                subject, attribute, value = (_as_written(each, text, written) for each in parsed[:3])
                if attribute == "name" and plain(value) == plain(message.name) and not _NAMING.search(text):
                    continue  # a greeting that only repeats their display name
                claim = make_claim(subject, attribute, value or message.name or message.author, held_from)
                changes = parsed.changes or (claim.holds_one and tells_of_change(message.prose, value))
                yield FoundClaim(replace(claim, changes=changes, ends=parsed.ends), sentence, [message])

    def _sentence(self, text: str, at: int) -> Iterator[tuple[Parsed, int]]:
        found: list[tuple[Parsed, _Start | None]] = []
        shared: _Start | None = None
        for clause in _with_speaker(_clauses(_LABEL.sub("", text.lstrip("-•* ")))):
            if parsed := _parse(clause):
                found += [(each, None) for each in parsed]
                continue
            for rest, start in self._without_time(clause, at) if _may_be_dated(clause) else ():
                if not rest:  # a time that is a clause of its own dates the whole sentence
                    shared = start
                elif parsed := _parse(rest):
                    found += [(each, start) for each in parsed]
                else:
                    continue
                break
            else:
                if _COLON.search(clause) or _is_setting(clause, text):
                    break
        for each, own in found:
            if not (dated := own or shared):
                yield each, at
            elif dated.is_marked or (
                each.changes
                and each.attribute != "time"  # "moved to 11 tomorrow" may be for that day alone
                and (dated.at != at or not each.subject or each.attribute == "owner")
            ):
                yield each._replace(changes=True), dated.at

    def _without_time(self, clause: str, at: int) -> Iterator[tuple[str, _Start]]:
        """The clause without each time that it names."""
        for hit in plain_dates(clause, _wall_clock(at, self.zone))[:3]:
            before, after = _FROM_BEFORE.search(clause, 0, hit.start), _FROM_AFTER.match(clause, hit.end)
            if len(hit.spans) != 1 or (hit.weak and not before):
                continue
            word = (before and before[1]) or ("from" if after else "")
            start = _start(hit.spans[0], word.lower(), clause, at, self.zone)
            rest = f"{clause[: before.start() if before else hit.start]}{clause[after.end() if after else hit.end :]}"
            yield " ".join(rest.split()).strip(", "), _Start(start, bool(word))


def plain_clauses(prose: str) -> Iterator[tuple[str, str]]:
    """The clauses that are meant as statements, in simplified characters, each after its sentence as written."""
    for sentence in split_sentences(prose) if _is_meant(_simplified(prose)) else ():
        if _is_preamble(text := _simplified(sentence)):
            return
        for clause in () if text.endswith("?") or _UNSURE.search(text) else _clauses(_LABEL.sub("", text)):
            if _is_setting(clause, text):
                break
            yield from ((sentence, part) for part in _COLON.split(clause))


def tells_of_change(prose: str, value: str) -> bool:
    """Whether a message gives this value as news: it speaks of a change, or first says how the value came about."""
    text = _simplified(prose[:_LONGEST_NEWS]).lower()
    if (start := text.find(_simplified(value).lower())) < 0:
        return False
    reasons = [each for sentence in split_sentences(text[:start] + "x") for each in _clauses(sentence)][:-1]
    is_explained = any(len(each.encode()) >= _SHORTEST_REASON and not VALUE_IN_TEXT.search(each) for each in reasons)
    return is_explained or bool(_NEWS.search(text, 0, start) or _CONTRAST.match(text, start + len(value)))


def _is_setting(clause: str, sentence: str) -> bool:
    return bool(_SETTING.match(clause)) and not _AFTERMATH.match(sentence)


def _may_be_dated(clause: str) -> bool:
    """Looking for dates is slow, and only a change, or a clause that is a time by itself, has one that counts."""
    is_short = len(clause) <= _LONGEST_TIME
    return bool(_NAMES_A_TIME.search(clause.lower())) and (is_short or bool(_BEGINS.search(clause)))


def _text_of(message: Utterance) -> str:
    return _simplified(message.prose[:_MOST_CHARACTERS])


def _may_state(text: str) -> bool:
    return english.may_state(text) or (not text.isascii() and bool(chinese.CUE.search(text)))


def _is_preamble(sentence: str) -> bool:
    """Whether the message is supposed or quoted from this sentence on."""
    return bool(_SUPPOSITION.search(sentence)) or (sentence.endswith(":") and not _LABEL.fullmatch(sentence))


def _is_meant(text: str) -> bool:
    return not (_ROLE_PLAY.search(text) or _TASK.search(text) or _NOT_MEANT.search(text) or _NOTICE.match(text))


def _begins_role_play(prose: str) -> bool:
    return bool(_ROLE_PLAY.search(_simplified(prose[:_MOST_CHARACTERS])))


def is_framed(
    message: Utterance, before: Iterable[Utterance], begins_role_play: Callable[[str], bool] = _begins_role_play
) -> bool:
    """Whether its author has lately begun a role-play, or has just asked for work on a text that is yet to come."""
    since = message.at - FRAME_LASTS
    own = [each for each in takewhile(lambda each: each.at > since, before) if each.author == message.author]
    last = _text_of(own[0]) if own else ""
    if (task := _TASK.search(last)) and not re.search(r"[:\n.。]\s*\w", last[task.end() :]):
        return True
    return any(begins_role_play(each.prose) for each in own)


def start_of(phrase: str, sentence: str, at: int, zone: ZoneInfo) -> int:
    """When a value began or begins to hold, given a sentence's words for that. `at` if they name no time."""
    phrase = _simplified(phrase)
    for hit in plain_dates(phrase, _wall_clock(at, zone)):
        if len(hit.spans) == 1:
            before = _FROM_BEFORE.search(phrase, 0, hit.start)
            return _start(hit.spans[0], ((before and before[1]) or "").lower(), sentence, at, zone)
    return at


def _start(span: DateSpan, word: str, clause: str, at: int, zone: ZoneInfo) -> int:
    """A day with no year or week is found in the past, but "from Monday" and "from December 1" may lie ahead."""
    now = _wall_clock(at, zone)
    if span.cycle and span.end <= now and word != "since" and (word or not _PAST_TENSE.search(clause)):
        following = moved(span, 1)
        if following.start - now < now - span.start or (span.cycle == "week" and word != "as of"):
            span = following
    return at if span.start <= now < span.end else clock.to_micros(span.start.replace(tzinfo=zone))


def _wall_clock(at: int, zone: ZoneInfo) -> datetime:
    return clock.to_datetime(at).astimezone(zone).replace(tzinfo=None)


def _simplified(text: str) -> str:
    return text if text.isascii() else simplify(normalise(text))


def _as_written(part: str, text: str, written: str) -> str:
    """In traditional characters, if the sentence has them."""
    start = text.find(part)
    return part if start < 0 else written[start : start + len(part)]


def _clauses(sentence: str) -> list[str]:
    clauses = [clause for part in _CLAUSE_END.split(sentence) if (clause := part.strip(" *"))]
    # "peanuts, kiwi and eggs" is one list.
    for place in reversed(range(1, len(clauses))):
        is_item = re.fullmatch(r"(?:and )?[a-z]+(?: and [a-z]+)?", clauses[place].partition(",")[0])
        if is_item and "and " in clauses[place]:
            clauses[place - 1 : place + 1] = [", ".join(clauses[place - 1 : place + 1])]
    return clauses


def _with_speaker(clauses: Sequence[str]) -> Iterator[str]:
    """A clause about the speaker lends its subject to the next: "I live in Leeds and work at Acme"."""
    for before, clause in pairwise(["", *clauses]):
        is_lent = _LENDS_SPEAKER.match(before) and _LACKS_SPEAKER.match(clause)
        yield f"{'I ' if clause.isascii() else '我'}{clause}" if is_lent else clause


def _parse(clause: str) -> tuple[Parsed, ...]:
    return _parse_short(clause) if len(clause) <= _LONGEST_CLAUSE else ()


@lru_cache(maxsize=4096)  # bots repeat their sentences
def _parse_short(clause: str) -> tuple[Parsed, ...]:
    found = chinese.parse(clause) if HAN.search(clause) else english.parse(clause)
    return tuple(each for each in found if _has_clear_subject(each, clause))


def _has_clear_subject(parsed: Parsed, clause: str) -> bool:
    """A colon may end a field of a form, or somebody's nickname before an answer."""
    if not (parsed.subject and (colon := _COLON.search(clause))):
        return True
    attribute = name_of_attribute(parsed.attribute)
    is_labelled = clause[: colon.start()].lower().endswith(parsed.attribute)
    return is_labelled and (attribute == "password" or (has_name(parsed.subject) and attribute in _STANDING))


def has_name(subject: str) -> bool:
    """Whether the subject of a claim singles something out, as "Atlas launch" does and "team lunch" does not."""
    return chinese.has_name(simplify(subject)) if HAN.search(subject) else english.has_name(subject)


def retraction_in(text: str) -> str | None:
    """None unless the text takes a statement back. Otherwise what it calls that statement, which may be nothing."""
    if (
        len(text) > _LONGEST_RETRACTION
        or not _RETRACTION_CUE.search((text := _simplified(text)).lower())
        or "?" in text
    ):
        return None
    for clause in (clause for sentence in split_sentences(text) for clause in _clauses(sentence)):
        if _SETTING.match(clause) or _UNSURE.search(clause.replace("said", "")):
            break
        if match := _RETRACTION.fullmatch(_APOLOGY.sub("", clause)) or _RETRACTION.fullmatch(clause):
            return (match["about"] or match["subject"] or "").strip()
    return None


def is_retracted_by(claim: Claim, text: str, *, is_last_message: bool) -> bool:
    """Whether a retraction points at this claim of the same author."""
    about = plain(retraction_in(text) or "")
    if about in ("move", "搬家"):
        return claim.changes and ATTRIBUTES.get(claim.attribute) == ATTRIBUTES["home"]
    if about:
        own = {term for token in tokenize(f"{claim.subject} {claim.attribute} {claim.value}") for term in token.terms}
        return all(token.terms[0] in own for token in tokenize(about) if token.terms)
    return is_last_message and claim.value.lower() not in text.lower()
