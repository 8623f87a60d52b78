"""What a chat message does: it asks, thanks, decides, promises, reports something done, or says nothing.

Catch-ups and key points both use these tests. Each is meant to be right when it says yes, and so misses unusual
wording. They take an author's own prose, in English or Chinese.
"""

import re
from functools import lru_cache

from memroute.text import languages, lexicon
from memroute.text.lexicon import phrase_pattern
from memroute.text.tokens import normalise


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    text = normalise(text).lower()
    return text if text.isascii() else languages.simplify(text)


_GREETING = (
    r"(?:hi+|hey+|hello+|hiya|yo|greetings|good (?:morning|afternoon|evening)|morning)"
    r"(?: (?:there|all|everyone|everybody|guys|folks|people|team|again))?"
)
_LEAD_IN = re.compile(
    rf"(?:(?:{_GREETING}|guys|folks|ok|okay|so|um+|hm+|btw|also|sorry"
    r"|(?:a )?(?:quick |silly |dumb )?(?:question|q))\b[\s,.!:;-]+"
    r"|@[\w.-]+[\s,:，：]+|(?:大家好|各位|你好|您好|哈哈+|对了|另外|问一?下|请问)[\s，,：:！!]+){1,4}",
    re.IGNORECASE,
)
_LINK = re.compile(r"(?:https?://|www\.)\S+|@[\w.-]+")
_WORDS = re.compile(r"[\u3400-\u9fff]+|[^\W_\u3400-\u9fff]+")
# Words about the asking itself: "can anyone help me with a quick question?" does not say what the question is.
_ABOUT_ASKING = re.compile(
    r"大家好?|各位|有人|在吗|在不在|请问|请教|求助|问一?下|问题|帮忙|帮我|一下|说一下|知道"
    r"|你好|您好|谢谢|收到|好的|没问题|辛苦|哈|早上好"
    r"|周末愉快|明天见"
)
_EMPTY_WORDS = (
    lexicon.FUNCTION_WORDS
    | lexicon.PLEASANTRIES
    | frozenset(
        re.findall(
            r"\w+",
            """
            guys folks people everyone everybody team help question questions ask quick problem issue need know knows
            idea ideas plz pl cc fyi ping bump im ive ill ll dont cant don doesn didn isn well like think mean
            want around one any1 some1 little small thing anyway way sir wait brb back time moment sec minute
            suggestions advice clue thoughts new noob newbie
            """,
        )
    )
)


def without_lead_in(text: str) -> str:
    """The text from where it gets to the point: after "hi all," or "@ann"."""
    lead_in = _LEAD_IN.match(text)
    return text[lead_in.end() :] if lead_in else text


def substance(text: str) -> float:
    """About how many words of the text say something. Greetings, links, mentions and grammar do not."""
    count = 0.0
    for word in _WORDS.findall(_LINK.sub(" ", _plain(text))):
        if "\u3400" <= word[0] <= "\u9fff":
            count += sum(letter not in lexicon.FUNCTION_WORDS for letter in _ABOUT_ASKING.sub("", word)) / 2
        else:
            count += word not in _EMPTY_WORDS and len(word) > 1
    return count


_COMMAND = re.compile(r"[!/][a-z][\w-]*(?:@\w+)?(?:\s|$)")
_COPIED_IN = re.compile(
    r"\W{0,2}(?:cc|fyi|ping|paging|抄送)?[\s:：]*(?:@[\w.-]+(?: [A-Z]\w+)?[\s,，、&]*(?:and )?)+\W*"
)


def is_noise(text: str) -> bool:
    """Whether it only gives a command to a bot, or copies someone in."""
    return bool(_COMMAND.match(text) or _COPIED_IN.fullmatch(text[:1].lower() + text[1:200]))


_MACHINE_OUTPUT = re.compile(
    r"\[\s*\d+\.\d+\]|[EW]: |\S+@\S+:\S*[$#] |\S*/\S+: |(?:ERROR|WARN(?:ING)?|INFO|DEBUG|FATAL)\b[:\]]"
    r"|.*\b0x[0-9a-f]{4}|(?:[0-9a-f]{2,4}:){2,}|[-d][-rwx]{9} "
)


def is_machine_output(text: str) -> bool:
    """Whether it is a line of a log or a terminal."""
    return bool(_MACHINE_OUTPUT.match(text[:200]))


_ASKS = re.compile(
    r"\?(?!\w*=)|^(?:how (?:to|can|could|would|should|come|long)|how (?:much|many)\b(?! (?:i|we)\b)"
    r"|where (?:can|to)"
    r"|what(?:s| would| should| can)|which \w+ (?:is|do|should)|who (?:can|has|knows|do)"
    r"|(?:can|could|should|do|am) i|(?:is|are) there|is (?:it|this|that)|does \w+ \w+"
    r"|(?:(?:can|could|does|do|has|have|is|did|would) )?any ?(?:one|body)(?! (?:who|that|can|is|could)\b)"
    r"|(?:can|could|would|has|will) some ?(?:one|body))\b"
    r"|\b(?:(?:i'?m|i am|was) wondering|how (?:do|can) (?:i|you|we)|any (?:ideas?|suggestions?))\b"
    r"|(?<!不知道)(?:怎么(?:办|弄|搞|处理|回事)|咋(?:办|整|弄)|有人知道|谁(?:能|有|在|知道)|可不可以|行不行|在哪)(?!都|也)"
    r"|(?:多久|啥时候|是谁|找谁|几天|多少钱?)[啊呀]?(?: |$)"
)
_NOT_ASKING = re.compile(
    r"(?:不知道|不管|无论|看看?|问问|确认|没).{0,8}(?:是不是|有没有|能不能|要不要|什么|多少|哪)|^谁(?:都|也|让|说)"
    r"|(?:没|不算)什么|[^请想\s,]问(?!一?下|题).{0,8}(?:有没有|能不能|要不要|可不可以|是不是)"
)
_ANYONE = phrase_pattern(
    r"any ?(?:one|body)|some ?(?:one|body)|who (?:can|has|knows)", r"有人|谁|大家|哪位|请问|顺便问"
)
_REQUESTS = phrase_pattern(r"please|pls|needs?|someone|somebody", r"请|麻烦|需要|帮忙|记得|谁|一下")
_TROUBLE = phrase_pattern(
    r"(?:can'?t|cannot|can not|unable to|won'?t|doesn'?t|does not|isn'?t|not) (?:\w+ )?"
    r"(?:work|working|get|find|start|load|open|connect|log|boot|install|run|access|see|play)"
    r"|(?:need|want) (?:some )?help|(?:having|have|got) (?:an? |some )?(?:\w+ )?(?:trouble|problems?|issues?)"
    r"|(?:is|are|keeps?) (?:broken|down|stuck|failing|crashing)|fails|crashes|i(?:'?m| am) (?:trying|looking)"
    r"|(?:get|getting|got) (?:an? |this )?error",
    r"报错|失败|卡在|卡住|挂了|崩了|坏了|打不开|连不上|登不上|用不了|无法|求助",
)


def asks(sentence: str) -> bool:
    """Whether the sentence is a question, with or without its question mark."""
    plain = without_lead_in(_plain(sentence))
    if plain.endswith("?"):
        return True
    plain = _LINK.sub(" ", plain).strip()
    return bool(_ASKS.search(plain) or lexicon.QUESTION_CLAUSE.search(plain)) and not _NOT_ASKING.search(plain)


def asks_anyone(text: str) -> bool:
    """Whether it is put to the whole room, and not to whoever spoke last."""
    return bool(_ANYONE.search(_plain(text)))


def requests(text: str) -> bool:
    """Whether it asks for something, in a question or otherwise."""
    return asks(text) or bool(_REQUESTS.search(_plain(text)))


def reports_trouble(text: str) -> bool:
    """Whether it says that something does not work, which asks for help as a question would."""
    return bool(_TROUBLE.search(_plain(text)))


_THANKS = phrase_pattern(r"thanks?|thank ?(?:you|u)|thanx|thx|thnx|tnx|ty|cheers", r"谢|感激")
_SOLVED = phrase_pattern(
    r"(?:that|it|this) (?:worked|did it|did the trick|fixed it|solved it|helped)|(?:works|working|fine|fixed) now"
    r"|(?:it|that) works|now it works|figured it out|found it|got it working|(?:fixed|solved|sorted) (?:it|now)"
    r"|(?:problem|issue) (?:solved|fixed)|never ?mind|nvm|all good now|^(?:fixed|solved|resolved|sorted|patched)",
    r"解决了|搞定了?|(?<![不没])(?:好|可以|能用|正常|恢复|找到|修好|弄好|通)了(?:[\s,.!。]|$)|没事了|不用了",
)
_NOT_YET = phrase_pattern(
    r"but|still|however|though|unfortunately|anyways?|in advance|if|whether|hope|hopefully|not|never(?! ?mind)|no luck"
    r"|no thanks|\w+n'?t(?<!ent)(?<!ant)(?<!unt)(?<!int)(?<!ont)|dont|cant|wont|almost|nearly|once|when|until",
    r"但是?|不过|还是|还没|仍然|没有?(?!事了|问题)|不行|如果|要是|先谢|提前谢|快|等|太好了",
)
_SHRUG = phrase_pattern(
    r"no (?:idea|clue)|(?:don'?t|do not) know|dunno|idk|not sure|same (?:here|problem|question|issue)|me too"
    r"|following|bump|good question|wondering (?:that|the same)",
    r"不知道|不清楚|不确定|同问|我也想(?:问|知道)|我也是|^\+1\W*$|^顶\W*$",
)
_LEANING = re.compile(
    r"(?:yes|yeah|yep|no|nope|not|sure|just|only|it|its|that|thats|they|you|try|use|ask|see|check|depends|probably)\b"
    r"|是|对|可以|不|没|有|能|先|找|用|在|你"
)


def _plainly(pattern: re.Pattern[str], text: str) -> bool:
    plain = _plain(text)
    return bool(pattern.search(plain)) and not _NOT_YET.search(plain) and not asks(text)


def thanks(text: str) -> bool:
    """Whether it gives thanks, with no "but" and no further question."""
    return _plainly(_THANKS, text)


def reports_solved(text: str) -> bool:
    """Whether it says that the problem has gone."""
    return _plainly(_SOLVED, text)


def leans_on_question(text: str) -> bool:
    """Whether it opens as replies do, with "yes", "just" or "it", and so cannot stand by itself."""
    return bool(_LEANING.match(_plain(text)))


def shrugs(text: str) -> bool:
    """Whether it is a reply that gives no answer, such as "no idea" or "same here"."""
    return bool(_SHRUG.search(_plain(text))) and substance(text) <= 2


_DECIDES = phrase_pattern(
    r"(?:we|team|they)(?:'ve| have| has)? (?:decided|agreed|chose|settled on)"
    r"|^(?:decision|decided|agreed(?:, then| today| that|(?=:)))"
    r"|(?:we(?:'re| are|'ll| will)?|let'?s|ok|okay) go(?:ing)? with|^going with|let'?s (?:ship|drop|move|switch|use)"
    r"|(?:is|are|was|been|got) (?:now )?(?:approved|rejected|signed|postponed|cancell?ed|on hold|rescheduled)"
    r"|(?:moved|moves|pushed|postponed|slips|slipped|delayed|rescheduled) (?:back )?(?:to|until) (?:the |next )?"
    rf"(?:\d+\w*|week|month|q[1-4]|{'|'.join(lexicon.WEEKDAYS + lexicon.MONTHS + lexicon.MONTH_ABBREVIATIONS)})"
    r"|(?:is|are) now [$€£]?\d\w*|from now on|new (?:rule|policy)|effective (?:today|immediately)|signed off"
    r"|root cause(?= is| was|:)|(?:is )?taking over|we(?:'re| are) (?:switching|moving|dropping)",
    r"决定|(?<![搞确肯一固锁绑稳预])定了|定为|定在|敲定|拍板|批准|批了|改成|改为|改到|改用|换成|推迟|延期|提前到|取消了|暂停"
    r"|一律|从今天起|[周天月]起|禁止|新规|签了|现在是 ?\d",
)
_UNSURE = phrase_pattern(
    r"if|unless|maybe|perhaps|might|probably|possibly|hopefully|should|could|would|guess|think|thinking|suppose"
    r"|whether|not|never|\w+n't|dont|wont|cant|lol|haha|jk|kidding|said|says|someday|one day",
    r"如果|要是|的话|可能|也许|大概|或许|估计|建议|要不|考虑|还没|没有?(?!问题)|不会|不来|不去|未|再说|哈哈|开玩笑|[他她]说",
)


# Every wording in `_DECIDES` has one of these, and they are far quicker to look for.
_DECISION_WORDS = re.compile(
    r"deci|agreed|chose|settled|go(?:ing)? with|let'?s|approved|rejected|signed|poned|cancel|on hold|resched|move[ds] "
    r"|pushed|slip|delayed|now (?:on|[$\d])|new (?:r|p)|effective|root cause|taking over|we(?:'re| are) |[^\x00-\x7f]"
)


def may_decide(text: str) -> bool:
    """A quick test of a whole message, which passes wherever `decides` could."""
    return bool(_DECISION_WORDS.search(text.lower()))


def decides(sentence: str) -> bool:
    """Whether it announces a decision or a change, as opposed to proposing one."""
    plain = without_lead_in(_plain(sentence))
    found = _DECIDES.search(plain)
    return bool(found and not _UNSURE.search(plain[: found.end()]) and not asks(sentence))


# What people undertake for others. "I'll try that" and "I'll be back" bind nobody.
_TASKS = (
    "send|share|post|write|draft|prepare|fix|patch|review|update|add|file|book|order|call|ring|email|mail|ask|chase"
    "|handle|sort|deploy|ship|merge|release|publish|upload|submit|pay|bring|pick up|drop off|set up|schedule|arrange"
    "|organi[sz]e|finish|investigate|dig|look into|follow up|get back to|take care|cover|print|forward|invite|collect"
    "|talk to|speak to|reach out|let \\w+ know|circulate|document|redo|rewrite|put together|confirm|renew|refund|own"
    "|take (?:it|that|this|over)(?! as)|do (?:it|the)|deal with|go through|ticket|create|translate|migrate|rotate"
    "|check (?:the|with)|get (?:you|back)|make the|test the|run the|have (?:it|that|them|the \\w+) (?:ready|done|by|to)"
)
_I_WILL = r"(?:i'?ll|i will|i shall|i'?m (?:going to|gonna)|i am going to|we'll|we will|^will|(?<=, )will)"
_PROMISES = phrase_pattern(
    rf"{_I_WILL} (?:(?:also|just|then|definitely|go and|personally) )?(?:{_TASKS})|i promise to"
    r"|i can take (?:it|that|this|care)|leave (?:it|that|this) (?:to|with) me|^(?:i'?m )?on it(?=\W*$|,)",
    r"(?:^|[\s,。那])我们?(?:[今明后][天晚早]|[上下]午|晚上|晚点|回头|稍后|待会儿?|一会儿?|马上|这就|下?周[一二三四五六日]|下周|月底)?"
    r"(?:之?前)?(?:来(?![了过晚自不啦的])|去(?![了过年不的,!\s]|$)|负责|会(?:把|在|去|尽快|跟进|处理|发|给))"
    r"|交给我|包在我身上"
    r"|(?:^|[\s,。])我?(?:[今明后][天晚早]|[上下]午|晚上|晚点|回头|稍后|下?周[一二三四五六日]|月底)(?:下班)?(?:之?前)?我?"
    r"(?:给你|发你|发给|发群里|给到)",
)
_INTENDS = phrase_pattern(
    rf"{_I_WILL} (?!be\b|try|see|have to|need|wait|miss|go\b|come|join|leave|stay|give (?:it|that) a)\w+",
    r"(?:^|[\s,。])我(?:[今明后][天晚早]|下午|晚点|下?周[一二三四五六日]|下周|月底)(?:[上下]午|下班)?(?:之?前)?"
    r"(?:就|把|给|发|交|改|写|做|出|补|提|整理|处理|核对|更新|联系|完成|弄|修)"
    r"(?!.{0,12}[了过](?:[\s,。]|$))",
)


def promises(sentence: str, *, has_date: bool) -> bool:
    """Whether its author undertakes to do something. With a date, almost any task counts."""
    plain = without_lead_in(_plain(sentence))
    is_offered = _PROMISES.search(plain) or (has_date and _INTENDS.search(plain))
    return bool(is_offered) and not _UNSURE.search(plain) and not asks(sentence)


def may_promise(text: str) -> bool:
    """A quick test of a whole message, which passes wherever `promises` could."""
    return bool(_MAY_PROMISE.search(text))


_MAY_PROMISE = re.compile(r"(?i)ll |going to|gonna|promise|on it|leave |can take|我|给|給|发|發")
_DONE = phrase_pattern(
    r"done|finished|completed|sent|shared|posted|fixed|patched|merged|deployed|shipped|released|published|uploaded"
    r"|submitted|booked|ordered|paid|filed|updated|added|reviewed|emailed|called|sorted|renewed|refunded|drafted"
    r"|printed|forwarded|wrote|(?:is|are) (?:live|ready|up)|here(?:'s| is| are) the",
    r"(?:完|好|完成|搞定|发|发你|发给你|提交|上线|合并|更新|处理|修复|解决|订|寄|付|改)了|已经?(?:完成|发|提交|上线|处理|修复|更新|改)"
    r"|搞定",
)
_FUTURE = phrase_pattern(r"will|\w+'ll|going to|gonna|be|needs?|get|should|tomorrow|well done", r"明天|会|再|就|要|才")


def reports_done(sentence: str) -> bool:
    """Whether it says that a task has been finished."""
    return _plainly(_DONE, sentence) and not _FUTURE.search(_plain(sentence))
