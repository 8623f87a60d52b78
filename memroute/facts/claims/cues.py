"""The words that tell how a sentence is meant: as a change, a question, a wish, a joke or a memory."""

import re


class Cue:
    """Alternatives in English, matched as whole lower-case words, and in Chinese. A line break separates two."""

    def __init__(self, english: str, chinese: str) -> None:
        self._english = re.compile(rf"(?<![a-z0-9])(?:{alternatives(english)})(?![a-z0-9])")
        self._chinese = re.compile(alternatives(chinese))

    def __call__(self, text: str) -> re.Match[str] | None:
        return self._english.search(text.lower()) or (None if text.isascii() else self._chinese.search(text))


def alternatives(lines: str) -> str:
    return "|".join(line.strip() for line in lines.strip().splitlines())


CHANGE = Cue(
    r"""
    now|new|instead|anymore|no longer|going forward|from (?:today|tomorrow|next|this|here)|as of|effective|starting
    (?:chang|mov|updat|revis|reduc|rais|increas|decreas|upgrad|downgrad|migrat|relocat|renam|replac)(?:e|es|ed|ing)
    (?:reschedul|renegotiat|supersed|doubl|halv|settl)(?:es|ed|ing)|postponed?|re-?(?:assigned|booked|set|quoted|priced)
    (?:switch|push|bump|shift|lower|extend|delay|amend|correct|adjust|slash|shorten|tighten|jump|hand)(?:e?s|ed|ing)
    (?:slip|drop|swap|trim|transfer|cut|up)(?:s|[pmrt]?ed|[pmrt]ing)|cut|(?:brought|pulled) (?:forward|in|up)
    (?:tak(?:es|ing|en|e)|took) (?:[\w']+ ){0,3}over|inherit(?:s|ed|ing)|pass(?:es|ed|ing) (?:[\w']+ ){0,3}(?:to|from)
    (?<!^i )(?<!we )(?:go|goes|going|went|gone|is|are|back|came|'re|'s) (?:up|down)(?! for)|down to|rolled back
    reverted|becomes?|became
    actually|correction|final|finally|ended up|turns out|latest|promoted|grew|rose|fell|shrank|ditched
    until further notice|permanently|reshuffled|(?:put|set) back|make (?:it|that)|stepping (?:back|down)|taken on
    for good|went with|going with|renewed|from (?:mon|tues|wednes|thurs|fri|satur|sun)day|been (?:\w+ ){1,4}since
    after all|these days|no more
    """,
    """
    改(?!天|善|革|造)|换(?!句|算|季)|变更|变成|变为|变了|调整|调[到成为至回去给高低]|[上下]调|挪|搬|迁|推迟
    延[期到至长后迟]|顺延
    推到|提前[到至了]|提[到至]|[涨降升砍减加增缩压扩][到至成为了]|涨价|降价|升级|提高|降低|缩短|缩减|追加|放宽|收紧
    更新|更正|更名
    现在|如今|目前|以后|往后|今后|即日起|[天周月号日一年期度]起|[天周月号日年期度份]开始|最新|最终|最后定|新的|新任
    新版|其实|重新|为准
    接手|接替|接管|接任|交给|转给|移交|交接|转[到去至为]|取代|替代|代替|切[到成]|回滚|只剩|新[地号密价来]|都升
    续[签约]|变卦|加印|改期|延误|从今|涨了|修订|移师|[日号点]才
    """,
)
# A reason for a change. It counts beside a clause with a value, not in one.
UPSET = Cue(
    r"""
    cancell?ed|fell through|couldn't|can't (?:get|do|make)|retir(?:ed|ing)|quit|resigned|(?:has|have|we|i) left|leaving
    clos(?:ed|es|ing) (?:down|for good)|(?:is|are|running) late|clash\w*|double[- ]booked|ran out|run out|backed out
    voted
    no longer|out of date|outdated|pulled out|discontinued|sold (?:the|my|our)
    too \w+|stopped|killed|scrapped|left|last day|came back|let us down|won't|gone|caved|dropped|refused|broke|died
    reorg\w*
    """,
    "太[贵多远小大慢少]|不方便|不行|不够|不住|不[去做借给干用]了|走了|[又涨坏倒丢]|取消|[不没]下来|不了了"
    "|没谈拢|离职|退休|辞职|调走|休产假|[封关停黄撞退]了|闭园|停产|来不及|松口|过时"
    "|旧的|定了$|装修|施工|修路",
)
RETRACTION = Cue(
    r"""
    (?:scratch|ignore|disregard|strike|forget) (?:that|this|what i|my (?:last|earlier|previous)|the (?:above|last))
    (?:that|this|it|i)(?: \w+){0,2} (?:was|is) (?:wrong|a mistake|incorrect|mistaken|a typo)|i take (?:that|it) back
    my (?:bad|mistake)|i mis(?:spoke|read|heard|typed)|^disregard|ignore me|scrap that
    never ?mind|nvm|false alarm|i (?:got|had) (?:\w+ ){1,3}wrong
    (?:i )?mixed (?:\w+ ){0,2}up|wrong (?:thread|chat|channel|file|client)
    """,
    "[说看记搞弄发写听打报]错了?|[看记搞]串了|[搞记]混了|当我没说|那条作废|^作废|刚才.{0,6}(?:作废|不算)"
    "|撤回|收回|是错的|有误|乌龙|口误|(?:忽略|别理)[上刚我]",
)
# These unsay the whole message, wherever they stand in it.
NOT_MEANT = Cue(
    r"""
    jk|j/k|/s|kidding|joking|hereby|in my dreams|i wish|yeah right|no thanks
    just (?:a thought|an idea|thinking|floating|saying)
    (?:not|nothing|n't|isn't|nothing's) (?:is |been |yet )?(?:confirmed|decided|final|official|agreed|approved)|tbc|tbd
    hypothetically|thinking out loud|thoughts\?|wdyt|any objections|(?:i|we) (?:said|told (?:them|him|her)) no|🤡|🙃
    😜|😏
    """,
    """
    狗头|doge|开玩笑|开个玩笑|逗你|我宣布|做梦|想得美|梦里|梦见|滑稽|旺柴|🐶|🤡|🙃|😜|😏|这么一说|随口|瞎说
    还没[定批确]|没定|待定|未定
    再议|再说吧|只是个?(?:想法|建议|提议)|[你大]们?家?觉得|没同意|没答应|被否|驳回了申请
    """,
)
# What follows one of these in its sentence is not said to be so.
UNREAL = Cue(
    r"""
    if(?! (?:any(?:one|body)|someone|(?:you|u) (?:need|want|see|have|get)|ur|you're|it helps|needed))
    unless|suppose|supposing|imagine|assuming|in case|whether|maybe|perhaps|might|could|would|(?:i|we|it|that|they)'d
    should|shall|may (?:be|have|need|move|go|change|switch)|let'?s|how about|what about|why not|why don't
    can (?:we|you|i)|^once (?:the|we|it|they|i)
    propos\w+|suggest\w*|recommend\w*|consider\w*|thinking (?:of|about)|hop(?:e|es|ing|efully)|wish|wants?|wanted|wanna
    tempted|try|trying|tried|ideally|wonder\w*|ask(?:s|ed|ing) (?:for|to|us|about)|pushing for|i vote|plan(?:ning)? to
    looking (?:at|into)|possibly|potentially|someday|one day|for example|e\.g|worst case|best case|almost|nearly|option
    any chance|(?:other|another) (?:company|guys|place|shop|firm|vendor|supplier|quote)|competitors?|elsewhere
    """,
    """
    如果|假如|要是|万一|假设|若是|倘若|的话|要不|不如|建议|提议|能不能|可不可以|能否|是否|要不要|考虑|打算
    想[把要换改搬去让用]|希望
    可能|也许|或许|说不定|没准|争取|最好|恨不得|比如|差点|应该|申请|该[换叫加买修].*了$
    可以[改换考试]|试试|怕是|我觉得|倾向|商量|讨论
    哪天|等.{1,8}再
    隔壁|别家|别的[店公家]|竞品|对手|人家|[更也还]想|再.{1,3}下去
    """,
)
# A wish or a request ends with its clause, and the outcome may follow it.
WISH = Cue("ask\\w+ \\w+|want\\w*|tried|trying|hop(?:e|es|ing)", "申请|讨论|商量|希望|隔壁|别家")
QUESTION = Cue(
    r"""
    ^(?:(?:so|wait|and|hey|ok|um|hmm|btw) )?(?:(?:who|what|when|where|why|how|which)'?s?|any(?:one|body))
    ^(?:(?:so|wait|and|hey|ok|um|hmm|btw) )?(?:is|are|was|were|do|does|did|can|will|has|isn't|didn't)(?! now| on| at
     in)
    """,
    "[吗么呢][啊呀]?$|是不是|有没有|(?P<verb>[对行好会能要用算改换])不(?P=verb)|可以不|不$|怎么样|咋样|如何"
    "|多少|为啥|为什么|什么时候|哪[个里儿家位]|几[点号]|来着|[对是]吧|谁说",
)
HEDGE = Cue(
    r"""
    i think|i guess|i believe|i thought|probably|apparently|supposedly|hearing|heard|rumou?rs?|iirc|afaik|not sure
    seems (?:like|to)
    likely|lol|lmao|rofl|haha\w*|😂|🤣|💀|at this rate|basically|might as well|feels like|pending approval|subject to
    """,
    "听说|据说|好像|似乎|估计|大概|貌似|我记得|印象中|不确定|传言|小道消息|哈哈|笑死|😂|🤣|💀|干脆|简直"
    "|照这[样么]|照这个[速节涨]|[^了]吧$",
)
# One occasion, which leaves the standing value as it is.
ONCE = Cue(
    r"""
    (?<!of )(?<!from )(?<!starting )(?<!effective )(?:today|tonight|tomorrow|yesterday|this (?:week|morning|time|once))
    """,
    "(?<!从)(?:今天|今晚|明天|昨天|今早|这周|本周|这次|本次|今日)(?![起开一二三四五六日末])",
)
FOR_A_WHILE = Cue(
    r"just for|temporar\w+|covering|filling in|while \w+(?: is|'s) (?:out|away|off)"
    r"|(?<!of )(?<!from )this (?:time|once)",
    "临时|暂时|暂代|代班|顶一|仅限|[这本]次",
)
ONLY_ONCE = Cue(
    r"""
    (?:\w+day|tonight|tomorrow|week|weekend|time|month) only|(?:just|only) (?:for )?(?:today|tonight|tomorrow|this \w+)
    back to (?:normal|the usual)|as usual (?:after|next)|one[- ]off
    """,
    "[就仅只限](?:今天|这周|本周|这一?次|明天)|[周天月次后](?:就)?(?:恢复|照旧|照常)|下不为例",
)
PAST = Cue(
    r"""
    used to|back (?:when|then|in the)|remember|originally|previously|formerly|initially|^at first
    the old \w+ (?:was|were)|in the old days|the days when
    when (?:i|we) (?:was|were|started|first|joined)|(?:last|previous) (?:year|time|season|term)'s|years ago|^last year
    """,
    "以前|(?<![号日点\\d])之前|原来|原先|原本|原定|原价|本来|当年|当初|怀念|那阵|刚来|的时候|那会|那时|曾经"
    "|小时候|最早|最初|去年|前年|上次|上一[任版届]|旧的",
)
NEGATION = Cue(
    r"not|never|no longer|\w+n't|isnt|dont|doesnt|wont|cant|cannot|nobody|no one|no way",
    "不是|并非|不再|没有?(?!问题)|不会|不能(?!超|低|高|少|多)|(?<![特分级类个区性告识])别"
    "|不[要用在改换搬归住叫按去对喜爱]|从未|并未",
)
ADDITION = Cue(
    "also|too|as well|another|additional|plus|in addition|both|alongside|one of|co-\\w+|joins|added"
    "|we (?:now )?(?:deliver|ship|stock|sell|offer|support|accept|carry|serve|cover)",
    "也|还有|另外|另一|新增|再加|多了|又[加多开招]|第二[个家位]|一起|之一|同时|兼|额外|支持",
)
# One person's skill or allergy takes nothing from another's, or from the last.
SEVERAL = Cue(
    r"can|speaks?|knows|allergic|certified|qualified", "(?<![功性产只不可])能|会[开拉弹说做]|过敏|[有考].{1,5}证"
)
# A figure after one of these is a difference, not a new value.
INCREMENT = Cue("(?:added|another|extra|(?:up|down) by) $", "[加多少减涨降]了 ?$")
# A report of something done adds to what was done before.
EPISODE = Cue(
    """
    spent|paid|sold|ran|went (?:to|on)|walked|saw|ate|took|watched|visited|met|played|found|lost|made|wrote|did|had
    received|called me|talked|spoke|finished|scored|drove|flew|waited|installed|downloaded|used|thanks?
    """,
    "[花卖留跑吃喝等收付打看走做写睡玩来去见聊送接用忘]了|去过|谢谢|感谢",
)
MOVED_HOUSE = Cue(
    r"(?:i|we)(?:'ve| have)?(?: \w+)? moved(?! (?:the|it|our|my|\w+ to))|my new (?:address|place|flat|apartment)"
    r"|^(?:just )?moved (?:house|in \w+|last \w+)",
    "(?:\\w{1,3}月[份初底]?就?)?(?:搬了|搬家|搬完|新家)|我.{0,6}搬",
)
EFFECTIVE = Cue(
    r"(?:from|as of|starting|since|effective|beginning|back (?:on|in))(?: on| in| the| next| this| last)?\s*$",
    "(?:从|自|打)\\s*$",
)
REPLACED = Cue(
    r"""
    (?:instead of|rather than|replac(?:es|ing|ed)|supersed(?:es|ing)|(?:over|up|down) from|was|were
    (?<!is the )(?<!at the )(?<!'s the )old)(?: the| at
     on| in)?\s*$
    """,
    "(?:取代|替代|代替|接替|替换掉?|而非)了?\\s*$",
)
VOID = Cue(
    r"^ ?(?:is|was) (?:void|obsolete|out|dead|wrong|gone|superseded|replaced)",
    "^.{0,2}(?:作废|不用了|废弃|不算|不要了)",
)
STAYS = Cue("still|unchanged|untouched|same|stays?|as usual|remains?", "还是|照旧|不变|没变|照常|依旧|仍")
APOLOGY = Cue("sorry|apologies|w?h?oops|nope|wrong", "不好意思|抱歉|呃|哎呀|看成")
