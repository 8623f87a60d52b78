"""Recognises a message that asks for a catch-up, open questions, commitments or experts.

The whole message must be such a request, apart from a period, a channel and politeness. "What happened yesterday?" is
one, and "what happened to the invoice yesterday?" is an ordinary look-up.
"""

import re
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from memroute import clock
from memroute.text import languages
from memroute.text.dates import Period, find_periods
from memroute.text.tokens import normalise

ReportKind = Literal["catch_up", "open_questions", "commitments", "experts"]

_LONGEST = 200
_UTC = ZoneInfo("UTC")
# Quick tests, on lower-case text, that spare most messages the patterns below.
_CUE = re.compile(
    r"catch|miss|happen|[sgn] new|any (?:news|upd)|going on|recap|summar|digest|to speed|to date|fill |update me"
    r"|tl;?dr|open|answer|promis|commit|owe|action|discuss|been up|brief|agree|talk|chat|sa[yi]|went on|me up"
    r"|错过|漏|发生|总结|汇总|摘要|回顾|补|聊|说|谈|事|讨论|新|动态|未|待|没|答应|承诺|同步"
)
_CUE_FOR_EXPERTS = re.compile(r"who|expert|谁")
_BEFORE = re.compile(
    r"^(?:(?:<?@[\w.|-]+>?|hi|hey|hello|morning|good morning|ok|okay|so|bot|please|pls|just|quickly|i'?m back"
    r"|i(?: was|'ve been| have been) (?:away|out|off|on \w+)|(?:can|could|would|will) you|tell me|show me|give me|list"
    r"|remind me|i need|i'd like|can i (?:get|have))(?![a-z])[\s,.!:-]*"
    r"|(?:你好|请问|请|麻烦你?|帮我|帮忙|给我|能不能|可以|我回来了|告诉我|看看|列出|列一下|查一下|机器人)[\s,.!。:]*)+",
    re.IGNORECASE,
)
_AFTER = re.compile(r"(?:[\s,]*(?:\b(?:please|pls|thanks|for me)|谢谢|[吗呢吧啊呀]|来着|[?.!。~]))+$", re.IGNORECASE)
# These name no period: the default is already what they mean.
_LATELY = re.compile(
    r"\b(?:while i (?:was|have been) (?:away|out|gone|off|asleep|offline|on \w+)|lately|recently|so far|right now"
    r"|since i (?:last \w+(?: here)?|was last (?:here|online|on)|left))\b"
    r"|我?不在(?:的时候|期间|这段时间)|我?(?:休假|请假|出差)(?:的时候|期间)|自?从?我?上次发言(?:以来|之?后)|最近|目前|现在",
    re.IGNORECASE,
)
_CHANNEL = re.compile(
    r"(?:\b(?<!going )(?:in|on|from|for|of|with|about) +|在 ?)?"
    r"(?:(?P<here>\b(?:(?:in )?here|this (?:channel|chat|group|room))\b"
    r"|[这本]个?(?:群|频道)里?|群里|这里)|#(?P<name>[\w.-]*[^\W])"
    r"|\bthe (?P<named>[\w.-]+) (?:channel|group|chat|room)\b)"
    r"(?: ?(?:频道|群)?里?的?)",
    re.IGNORECASE | re.ASCII,
)
_AROUND_A_PERIOD = (
    r"(?:\b(?<!going )(?<!went )(?:in|on|for|from|of|over|during|about) +)?(?:the +)?(?:{})"
    r"(?:'s| morning| afternoon| evening|以来|的)?"
)

_ON = r"(?: (?:on|about|with|for|of|in|from|regarding) (?P<subject>.+))?"
_ON_A_PLACE = r"(?: (?:in|on) (?P<place>.+))?"
_PLACE = r"(?:(?P<place>.{2,20}?)里?)??"
_WHAT = "(?:些?什么|些?啥|哪些)"
_A_SUMMARY = r"(?:an? |the |my )?(?:quick |short |brief )?"
_QUESTIONS = r"(?:(?:what|which|any|are there any|are there|what are the|the|all) )?"
# A question about talk that names no subject and no particular speaker, in any tense.
_ANY_TALK = (
    r"(?:what(?:'s)?|which|anything)(?: (?:topics|things|else|important|interesting|is|are|was|were|ha[sv]e?|did|been"
    r"|being|people|every(?:one|body)|folks|the (?:team|group)))*"
    r" (?:(?:talk|chat)\w*(?: about)?|discuss\w*|say|said|saying|happen\w*|went on|c[ao]me up)"
)
_FORMS: dict[ReportKind, tuple[str, ...]] = {
    "catch_up": (
        rf"(?:catch (?:me|us) up|catch[ -]?up|(?:bring|get) (?:me|us) up to (?:speed|date)|fill (?:me|us) in){_ON}",
        r"(?:(?:catch me up|fill me in) on )?(?:what|anything(?: important)?)"
        r" (?:did |have |'d )?(?:i|we)(?:'ve)? miss(?:ed)?" + _ON,
        rf"(?:did|have) i miss(?:ed)? (?:anything|much)(?: important)?{_ON}",
        rf"what(?:'?s| is| has)?(?: been)? (?:happened|happening|going on|new|discussed){_ON_A_PLACE}",
        rf"(?:anything new|any (?:news|updates)|{_ANY_TALK}){_ON_A_PLACE}",
        rf"{_A_SUMMARY}(?:summary|summari[sz]e|recap|digest|tl;?dr|update me|brief me)"
        r"(?: (?:of )?(?:what happened|what i missed|everything|the (?:discussions?|activity|messages)))?"
        r"(?:(?: of| on| for)? (?P<place>.+))?",
        r"what has (?P<person>.+) been up to",
        rf"{_PLACE}我?都?(?:有没有)?(?:错过|漏掉|漏看)了?{_WHAT}(?:重要的?)?(?:消息|内容|事情?)?",
        rf"{_PLACE}(?:大家)?都?在?(?:发生|聊|讨论|谈论?)[了过]?{_WHAT}(?:事情?|内容|话题)?了?",
        rf"{_PLACE}(?:大家都?|都)在?说[了过]?{_WHAT}了?",
        rf"{_PLACE}有(?:什么|啥|哪些|没有)(?:新消息|新动态|新情况|新鲜事|动态|大事|重要的?事情?)",
        r"(?:总结|汇总|回顾|同步)一?下?(?P<place>.{2,20}?)??里?的?(?:消息|聊天记录|聊天|讨论|内容|动态)?",
        r"(?:补课|补一?下课|补补课|摘要) ?(?P<subject>.+)?",
        r"(?:总结|汇总|回顾|同步)一?下(?P<subject>.{2,20}?)的(?:消息|讨论|动态|进展)",
    ),
    "open_questions": (
        rf"{_QUESTIONS}(?:open|unanswered) questions(?: are there| do we have)?{_ON}",
        r"(?:what(?:'?s| is)|(?:is (?:there )?)?anything(?: that'?s)?|(?:what|which|any|are there(?: any)?) questions"
        r"(?: that)?(?: are| remain| went)?)(?: still)?(?: left)? (?:unanswered|open|waiting for an? (?:answer|reply))"
        + _ON,
        r"(?:what|which questions) (?:hasn'?t|haven'?t|has not|have not) been answered(?: yet)?" + _ON,
        r"(?:what|which questions) (?:has nobody|has no one|did nobody) answer(?:ed)?(?: yet)?|unanswered",
        rf"{_PLACE}还?有?(?:{_WHAT}|没有)(?:问题|提问)?(?:还|一直)?(?:没有?人?|未)(?:得到|被)?(?:回答|回复|答复|解决|回|答)的?(?:问题)?",
        rf"{_PLACE}还?(?:没有?人?|未|待)(?:回答|回复|答复|解决)的?(?:问题|提问)(?:有哪些)?",
    ),
    "commitments": (
        r"what (?:did|have|has) (?P<person>.+?) (?:promised?|commit(?:ted)? to|agreed? to do)(?: to do| doing)?",
        r"what did (?P<person>i) say i(?:'d| would) do|what do (?P<person2>i) (?:still )?owe(?: people| anyone)?",
        r"(?:what are )?(?:(?P<person>my|our)|(?P<person2>.+?)'s|the|any)? ?(?:open |outstanding )?"
        r"(?:commitments|promises|action items)",
        r"who (?:has )?(?:promised|committed to|owes) what|commitments (?:of|by|for) (?P<person>.+)",
        rf"(?P<person>.{{1,12}}?)都?(?:答应|承诺)[过了]{{0,2}}(?:别人|大家)?(?:要?做)?{_WHAT}(?:事情?)?",
        r"(?:(?P<person>.{1,12}?)(?:的|还?有哪些|还?有什么))?(?:承诺|待办(?:事项)?)(?:有哪些)?",
    ),
    "experts": (
        r"who (?:\w+ )??knows? (?:(?:the )?most |a lot |anything |something )?about (?P<subject>.+)",
        r"who(?:'?s| is| are) (?:our |the |an? )?(?:experts? (?:on|in|for|at)|familiar with) (?P<subject>.+)",
        r"who(?:'?s| is) (?:our|the) (?P<subject>.+) expert|experts? (?:on|in) (?P<subject2>.+)",
        r"who (?:should|can|do|could) i (?:ask|talk to) about (?P<guess>.+)|who can help (?:me )?with (?P<guess2>.+)",
        r"who knows (?!(?:the|if|what|wh\w+|how|that|my|our|an?)\b)(?P<subject>\S+(?: \S+)?)",
        r"有?谁(?:最|比较|更)?(?:懂|熟悉|了解|擅长)(?P<subject>.+)|谁对(?P<subject2>.+?)(?:最|比较|更)?(?:熟悉?|了解|在行)",
        r"谁是(?P<subject>.+?)(?:方面)?的?专家|(?P<subject2>.+?)谁(?:最|比较)?(?:懂|熟悉?|了解|擅长)",
        r"(?P<guess>.+?)(?:的问题|的事|方面)?(?:应?该|可以)?(?:问|请教)谁",
    ),
}
_PATTERNS = [(kind, re.compile(form, re.IGNORECASE)) for kind, forms in _FORMS.items() for form in forms]
# Without a period or a channel, these are a greeting, or ask about what was just said.
_VAGUE = re.compile(
    r"what(?:'?s| is)? (?:happened|happening|going on|new)|any (?:news|updates)|summari[sz]e|summary|tl;?dr"
    r"|(?:what|anything)\b.*\b(?:sa[yi]\w*|went on|c[ao]me up|happen)"
    r"|(?:发生|在?聊|在?谈论?)了?(?:什么|啥)(?:事情?)?了?|有.{1,2}(?:大事|重要的?事情?)|总结一?下?",
    re.IGNORECASE,
)
_COMMANDS = {"catchup": "catch up on", "open": "open questions about", "whoknows": "who knows about"}
_COMMANDS |= {"catch_up": "catch up on", "who_knows": "who knows about", "commitments": "commitments of"}
_EVERYONE = re.compile(r"we|our|people|everyone|everybody|everything|things|the team|我们|大家|谁", re.IGNORECASE)
_ONESELF = re.compile(r"i|my|me|我", re.IGNORECASE)


class ReportRequest(NamedTuple):
    """What a message asks for. Its names are as typed: only the history can tell what they refer to."""

    kind: ReportKind
    period: Period | None = None
    channel: str | None = None
    is_here: bool = False  # "this channel"
    place: str | None = None  # it must be a channel's name, or the message is a look-up after all
    subject: str | None = None  # a channel, a person or a thing
    person: str | None = None
    is_own: bool = False  # the person is the speaker
    is_guess: bool = False  # "who should I ask" may be answered better by a statement, such as "Ann handles it"


def is_request(text: str) -> bool:
    """Whether the message surely asks the bot for a report, and so is no news and no open question."""
    if text.isascii() and not _CUE.search(text[:_LONGEST].lower()):
        return False
    request = read_request(text, clock.now(), _UTC)
    return request is not None and request.kind != "experts" and not (request.place or request.person)


def read_request(text: str, at: int, zone: ZoneInfo) -> ReportRequest | None:
    """The report that a message asks for, or None if it asks for none."""
    if len(text) > _LONGEST:
        return None
    text = " ".join(languages.simplify(normalise(text)).split())
    if not (_CUE.search(text.lower()) or _CUE_FOR_EXPERTS.search(text.lower())):
        return None
    text = re.sub(
        r"^[/!](\w+)(?:@\w+)?", lambda command: _COMMANDS.get(command[1].lower(), command[1]), _BEFORE.sub("", text)
    )
    text, is_lately = _LATELY.subn(" ", _AFTER.sub("", text)) if not re.search(r"最近[\d一两三几]", text) else (text, 0)
    if channel := _CHANNEL.search(text):
        text = f"{text[: channel.start()]} {text[channel.end() :]}"
    period = next((each for each in find_periods(text, at, zone) if each.start <= at), None)
    if period:
        text = re.sub(_AROUND_A_PERIOD.format(re.escape(period.phrase)), " ", text, count=1)
    text = re.sub(r" (?=[^\x00-\x7f])|(?<=[^\x00-\x7f]) ", "", " ".join(text.split()))
    text = _AFTER.sub("", _BEFORE.sub("", text)).strip(" ,")
    text = re.sub(r"(?<!going)(?<!went) (?:on|about|of)$", "", text)
    if _VAGUE.fullmatch(text) and not (period or channel or is_lately):
        return None
    for kind, pattern in _PATTERNS:
        if found := pattern.fullmatch(text):
            named = {name.rstrip("2"): words.strip(" \"'“”") for name, words in found.groupdict().items() if words}
            named = {name: words for name, words in named.items() if not _EVERYONE.fullmatch(words)}
            is_own = bool(_ONESELF.fullmatch(named.get("person", "")))
            return ReportRequest(
                kind,
                period,
                channel and (channel["name"] or channel["named"]),
                bool(channel and channel["here"]),
                named.get("place"),
                named.get("subject") or named.get("guess"),
                None if is_own else named.get("person"),
                is_own,
                "guess" in named,
            )
    return None
