"""What is known about English and Chinese words before any history is read."""

import math
import re
from collections.abc import Sequence
from functools import cache

import Stemmer
import wordfreq

from memroute.text import languages


def _words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# Grammar only. Ready-made stop lists also drop "first", "name", "move" and "call", which questions turn on.
FUNCTION_WORDS = _words(
    """
    a about above after again all also am an and any anybody anyone anything are as at be because been being both
    but by ca can could d did do does doing done each either else even ever every for from further had has have having
    he her here hers herself him himself his how i if in into is it its itself just ll m may me might mine more most
    much must my myself n't nt neither no nor not now of off on once only onto or other our ours ourselves out over
    own quite rather re really s same shall she should so some somebody someone something such t than that the their
    theirs them themselves then there these they this those though through thus to too u until up upon ur us ve very
    via was we were what whatever when where whether which while who whom whose why will with within wo would yet you
    your yours yourself yourselves whats wheres whens whos hows thats na gon ta
    的 地 得 了 着 过 是 在 有 和 与 及 或 跟 把 被 给 让 对 从 向 于 以 为 之 其 而 就 都 也 还 又 再 才 很 太 更 最
    挺 不 没 别 吗 呢 吧 啊 呀 哦 嘛 啦 哈 呗 么 嗯 额 我 你 您 他 她 它 咱 们 这 那 哪 谁 啥 咋 几 个 些 一 下 要 会
    能 来 去 到 说 上 我们 你们 他们 她们 它们 咱们 自己 这个 那个 哪个 这些 那些 哪些 这里 那里 哪里 哪儿 这儿 那儿
    这边 那边 这样 那样 这么 那么 什么 怎么 怎样 怎么样 如何 为什么 为啥 多少 是不是 有没有 没有 不是 就是 还是 或者
    而且 但是 可是 不过 因为 所以 如果 虽然 然后 另外 还有 已经 可以 应该 一个 一下 一些 一点 来着 的话 其实 真的 真是
    非常 特别 比较 关于 对于 是否 请问 我要 我会 他家
    """
)
# Whole messages made of these say nothing worth finding or answering from memory.
PLEASANTRIES = _words(
    """
    ok okay k kk yes yeah yep yup yea nope nah sure thanks thank thx ty tnx cheers please pls hi hello hey hiya yo bye
    goodbye morning night evening afternoon good great nice cool perfect awesome lovely fine lol lmao haha hahaha hehe
    oh ah hmm hm wow oops sorry welcome np right alright got sounds bot lot see later worries
    好 好的 好嘞 好滴 好吧 行 收到 谢谢 多谢 感谢 谢 谢啦 谢了 辛苦 你好 您好 嗨 早 早安 早上好 晚安 再见 拜拜 哈哈
    哈哈哈 呵呵 嘿嘿 嗯嗯 明白 知道 了解 懂 没事 不客气 客气 赞 棒 牛 厉害 不错 没问题
    """
)
# The package's one table of months, weekdays, Chinese numerals and question cues. Build patterns from these.
# The topic and ranking weights were trained with these values, so changing them means training again.
MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}  # by the first three letters
MONTH_ABBREVIATIONS = (*MONTH_NUMBERS, "sept")
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

CHINESE_DIGITS = dict(zip("〇零一二两三四五六七八九", (0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
CHINESE_POWERS = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
CHINESE_ONE_TO_TEN = "一二三四五六七八九十"

QUESTION_ENDINGS = ("?", "？", "吗", "呢")
QUESTION_TOKENS = frozenset({"?", "吗", "呢", "什么", "怎么", "多少", "是不是", "有没有"})  # anywhere in a message
# Matches a normalised, lower-case clause that asks something. People often leave the question mark out.
QUESTION_CLAUSE = re.compile(
    r"\?\W{0,3}$|^(?:(?:who|what|when|where|which|why|how)(?:'s| is| are| do| does| did)\b"
    r"|(?:can|could|should|shall|do|did|are) (?:we|you)\b|(?:does )?any(?:one|body) know\b|谁|请问)"
    r"|(?:吗|什么|多少|哪[个里儿天]?|几[点号个]|[了好]没)[啊呀]?\W{0,3}$|什么时候|能不能|要不要|是不是|有没有"
)
# Asks to go on with an earlier conversation.
RESUME_REQUEST = re.compile(
    r"\bwhere (?:were|was|did) (?:we|i)(?: (?:again|at|leave off|stop|get to))?\s*(?:[?.!,]|$)|\bwe left (?:it )?off\b"
    r"|\bwhat (?:were|was) (?:we|i) (?:just )?(?:talking|chatting|discussing|saying|working on)"
    r"|^\W*(?:ok\w*\W+|so\W+)?(?:let'?s |please |can we )?(?:continue|carry on|go on|resume|pick (?:it |this )?up)"
    r"(?: from (?:before|earlier|there)| our \w+| please)?\W*$"
    r"|(?:接着|继续)(?:刚才|刚刚|上次|之前|前面|昨天|[说聊讲]?[吧啊]?\W*$)|(?:说|聊|讲)到哪|刚(?:才|刚)(?:我们)?在?(?:说|聊)的?(?:什么|啥)",
    re.IGNORECASE,
)
# Grammar that points at what was said before: an opening conjunction, or a pronoun.
BACK_REFERENCE = re.compile(
    r"^\W*(?:and|but|so|also|then|what about|how about)\b|\b(?:it|its|that|this|they|them|their|he|she|him|his|her)\b"
    r"|^那|^还有|呢\W*$|[它他她]|[这那](?:个|事|边)",
    re.IGNORECASE,
)
# Looser than QUESTION_CLAUSE, for a message to the bot, where a question is to be expected.
QUESTION_HINT = re.compile(r"\?|[吗呢哪谁啥几]|什么|怎么|多少|^\W*(?:wh\w+|how)\b", re.IGNORECASE)

FIRST_PERSON = _words("i my me mine we our us myself")
SECOND_PERSON = _words("you your yours u ur 你 你们 您")
TIME_WORDS = _words(
    """
    yesterday today tonight tomorrow ago last next recently lately since week weeks weekend month months year years
    昨天 今天 明天 前天 后天 昨晚 今晚 上周 下周 本周 周末 上个月 下个月 去年 今年 明年 最近 刚才 月底 月初 周一 周二
    周三 周四 周五 周六 周日 月 号 日
    """
) | {*WEEKDAYS, *MONTHS} - {"may"}

# A stemmer cannot tell that "bought" is "buy".
_IRREGULAR = {
    form: forms[0]
    for forms in (
        entry.split("/")
        for entry in _words(
            """
            begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught choose/chose/chosen
            come/came draw/drew/drawn drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt
            fight/fought find/found fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten
            give/gave/given go/went/gone grow/grew/grown hear/heard hold/held keep/kept know/knew/known lead/led
            leave/left lend/lent lose/lost make/made mean/meant meet/met pay/paid ride/rode/ridden run/ran say/said
            see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept speak/spoke/spoken
            spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken teach/taught tell/told think/thought
            throw/threw/thrown understand/understood wake/woke wear/wore/worn win/won write/wrote/written
            child/children/kid/kids man/men woman/women person/people foot/feet tooth/teeth mother/mom/mum/moms
            father/dad/dads favorite/favourite/fave/fav color/colour picture/pic/pics
            """
        )
    )
    for form in forms[1:]
}

_COMMONEST_ZIPF = 6.5
_UNLISTED_ZIPF = 2.5


def stem(word: str) -> str:
    """The term that a lower-case word is indexed under."""
    # A stemmer is cheap to make and unsafe to share between threads.
    stemmer = Stemmer.Stemmer("english" if word.isascii() else languages.stemmer_for(word), 0)
    return str(stemmer.stemWord(_IRREGULAR.get(word, word))) or word


def stems(words: Sequence[str]) -> dict[str, str]:
    """The same for many words at once."""
    stemmed = Stemmer.Stemmer("english", 0).stemWords([_IRREGULAR.get(word, word) for word in words])
    pairs = zip(words, stemmed, strict=True)
    return {word: english if word.isascii() else stem(languages.fold(word) or word) for word, english in pairs}


def rarity(term: str) -> float:
    """From 0 for the commonest words of the language to 1 for a term outside its 30,000 commonest."""
    return _rarities().get(term, 1.0)


def is_known_word(term: str) -> bool:
    return term in _rarities()


def is_spelt_right(word: str) -> bool:
    """Whether it is one of the 30,000 commonest English words, as written."""
    return word in _spellings()


@cache
def _spellings() -> frozenset[str]:
    return frozenset(wordfreq.iter_wordlist("en", "small"))


def is_irregular(word: str) -> bool:
    """Whether it is a form such as "said" or "went"."""
    return word in _IRREGULAR


@cache
def _rarities() -> dict[str, float]:
    stemmer = Stemmer.Stemmer("english", 0)
    frequencies: dict[str, float] = {}
    for language in ("en", "zh"):
        for centibels, words in enumerate(wordfreq.get_frequency_list(language, "small")):
            share = 10 ** (-centibels / 100)
            own = [_IRREGULAR.get(word, word) for word in words if word.isascii() == (language == "en")]
            for term in stemmer.stemWords(own):
                frequencies[term] = frequencies.get(term, 0.0) + share
    span = _COMMONEST_ZIPF - _UNLISTED_ZIPF
    return {term: max(0.0, (_COMMONEST_ZIPF - 9 - math.log10(share)) / span) for term, share in frequencies.items()}


def phrase_pattern(english: str, chinese: str) -> re.Pattern[str]:
    """Matches the English alternatives as whole words, and the Chinese ones anywhere."""
    # ASCII, so that \b holds between a Chinese character and a Latin one.
    return re.compile(rf"\b(?:{english})\b|{chinese}", re.ASCII)
