"""Values that are words: people, places, products and the stage that something has reached.

Nothing marks such a word as a value but the link before it ("is", "moved to", 换成) or the verb after it ("owns").
"""

import re
from collections.abc import Iterator

from memroute.extract import lexicon
from memroute.extract.people import alias_of
from memroute.extract.tokens import Token, tokenize
from memroute.facts.claims.cues import alternatives
from memroute.facts.claims.model import Kind
from memroute.facts.claims.terms import ATTRIBUTES, RARE, content_words, is_attribute, is_light, looks_like_name
from memroute.facts.claims.values import Value

_WORD = r"[A-ZÀ-Þ][\wÀ-ɏ&-]{0,24}(?:'(?!s\b)\w+)?"
_TITLE = r"(?:[Dd]r|Mr|Mrs|Ms|Miss|Prof|Judge|Coach|Nurse|Chef|Officer|Father|Pastor)\b\.?"
NAME = rf"(?:{_TITLE} |St\.? |\d{{1,5}}[a-z]? )?(?!I\b){_WORD}(?:(?:'s)? (?:(?:d[aeiou]|del|la|van|von|of|&|and) )?(?!I\b){_WORD}){{0,3}}"
_LINKS = """
    is|are|was|be|it's|that's|now|still|to|at|in|on|with|by|via|from|through|of(?<=instead of)|not|use[sd]?|using|got
    called|named|titled|renamed|booked|chose|picked|hired|joined|takes?|taking|replac(?:es|ing|ed)|drives?|runs?|running
"""
_LINKED = re.compile(
    rf"(?:\b(?P<link>(?i:{alternatives(_LINKS)})) |(?:[:=→]|->) ?)(?:the |a |an )?@?(?P<name>{NAME})(?P<owns>'s \w)?",
    re.ASCII,
)
_LINKED_WORDS = re.compile(
    r"\b(?P<link>is now|are now|is|are|will be|to|going with|went with|uses?|using|is (?:now )?(?:in|at|on)|in the|at the|at our|under the) (?:now |still )?(?:the |a |an )?"
    r"(?P<name>(?!now|still|the )[a-z][a-z-]{1,20}(?: [a-z][a-z-]{1,20}){0,2}?)"
    r"(?=\W*$| (?:now|instead|from|for|as of|starting|going|these|this|since|last|to|on|until)\b)"
)
_SWITCH = re.compile(r"\b(?:switch|chang|swapp|mov|migrat|renam|relocat|reassign|hand)(?:ed|ing)\b", re.IGNORECASE)
_DUTIES = """
    own(?:s|ing)?|lead(?:s|ing)?|run(?:s|ning)|handl(?:es?|ing)|manag(?:es?|ing)|head(?:s|ing)(?: up)?|in charge of
    (?:tak(?:es?|ing|en)|took)(?= (?:[\\w']+ ){0,3}over| on the)|responsible for|look(?:s|ing)? after|inherit(?:s|ed|ing)|oversees
    teach(?:es|ing)|coach(?:es|ing)|chair(?:s|ing)|(?:is|will be|'s) (?:doing|on)|does|has(?= the\\b)|'s got(?= the)|pick(?:s|ed|ing) up
    replac(?:es|ing|ed)|suppl(?:ies|ying)
    (?:is|will be|'s) (?:now )?(?=the (?:new |(?:\\w+ )?(?:lead|owner|contact|\\w+(?:[eo]r|ist|ant))\\b)|our |my new |[A-Z]\\w+'s )
"""
_IN_CHARGE = re.compile(
    rf"(?:^|(?<= ))@?(?P<name>{NAME}|[Ii]\b|[a-z]{{3,15}}\b)(?:'ll|'m|'s| is| am| has| will)??(?: be)?(?: now)? ?(?P<duty>{alternatives(_DUTIES)})(?:\b|(?<= ))",
    re.ASCII,
)
_HANDED = re.compile(
    r"(?i:assign|hand(?:ed|ing|s)|pass(?:ed|es|ing)|owned|\bled\b|handled|managed|\blead\b|owner|contact|manager)"
)
_THEIRS = re.compile(rf"\bis (?:now )?(?P<name>{NAME})'s(?= (?:now|from|responsibility|job|going forward|as of)\b|$)")
_ALONE = re.compile(rf"(?P<name>{NAME})(?P<instead> instead| it is)?")
_TITLED = re.compile(_TITLE)
_MOVED = re.compile(r"(?i:relocat|venue|location|address)")

_SURNAME = (
    "(?:欧阳|司马|上官|诸葛|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭"
    "陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武钱戴严莫孔向常汤康易乔赖文施洪辛柯庄温霍卓纪苗佟闵简翟阮童甘"
    "葛柴戚祁裴邝詹蒲俞倪聂岳齐章鲁殷耿樊兰颜梅盛凌舒关屈费焦柳尚房喻涂蓝池宁项路骆管游邢鲍])"
)
_ROLE = "(?:律师|老师|医生|大夫|经理|主任|师傅|教练|法官|会计|阿姨|护士长?|店长|主管|总监|教授|队长|老板|先生|女士|警官|[总工姐哥叔导律])"
_CALLED = (
    rf"(?!施工)(?:{_SURNAME}{_ROLE}|[一-鿿](?:律师|老师|医生|大夫|经理|主任|师傅|教练|法官)|[老小]{_SURNAME}|阿[一-鿿])"
)
_PERSON = rf"(?:{_CALLED}|{_SURNAME}[一-鿿]{{1,2}}?|小[一-鿿]|[A-Z][a-z]+|我)"
_CHINESE_PERSON = re.compile(_PERSON)
_CHINESE_IN_CHARGE = re.compile(
    rf"(?P<name>{_PERSON}) ?(?:来|在|全权|正式|开始|继续)?(?:负责(?!人)|接手|接管|接替|接任|牵头|对接|跟进|主办|主讲|主刀|担任|[管带跟盯接](?![理子着]))"
)
_CHINESE_LINKS = """
    (?P<hands>(?:移交|交接|[交转分派换])给|归|由|找)
    (?P<change>(?:变更|调整|更换|更名|改名|切换|迁移|[改换变迁搬挪转切调移])(?:[成为到去在用至叫订回吃走喝]|(?=了))|[改换]|接替|取代|→|->)
    (?P<plain>[用吃选订定走找请开]的是?|[放定设开安排住]在|定为|分到|[是在叫用选吃走为从去开要]|(?<=名)(?=《)|(?<=[^知意醒示]):(?=.{2,5}$)|订了|选了|定了)
"""
_CHINESE_LINKED = re.compile(rf"(?:{alternatives(_CHINESE_LINKS)})了? ?")
_CHINESE_RUN = re.compile(
    r"[「“\"《]?(?P<name>[A-Za-z][A-Za-z.+]{1,20}(?: [A-Z][a-z]+)?(?![\w-]*\d)|[一-鿿]{2,12})", re.ASCII
)
_CHINESE_TAIL = re.compile(
    r"[了啦的吧啊呀哦哈咯]|那[边家个里儿]|这[边家个里一种]|手[上里]|负责|举[行办]|[改换转搬迁挪交变][成为到给]|集合|就行|进行|上班|[上里办开接管来做拿取发]$"
)
_CHINESE_PLACE = re.compile(r".(?:[店厅室楼门馆场院园区路街厂库仓站市省县镇村湾苑城港校]|中心|大厦|公寓|基地|码头)$")
_CHINESE_FIRM = re.compile(r".(?:银行|公司|科技|物流|快递|集团|传媒|商贸|保险|牌|色)$")
_NOT_A_LINK = frozenset("现正实存所还但可于就总不要真也都只算凡倒老或而费信作通专常使采好没有因以认成作行")

_UNDER_WAY = """
    (?:still |stuck |now |is |are |'s |back |went |gone |moved )(?:in|into|under|at|to) (?:the )?(?:[a-z]+ )?(?:review|mediation|arbitration
    negotiations?|progress|testing|qa|production|transit|customs|escrow|underwriting|discovery|trial|appeal|draft|beta
    planning|design|procurement|editing|probate|development|repair|inspection|stage|phase|committee|legal|staging|icu)
    still (?:with|at) the [a-z]+(?: [a-z]+)?|on hold|on backorder|on the waitlist|waitlisted|pending|awaiting [a-z]+|waiting (?:on|for) [a-z]+|under (?:offer|contract)
    out of (?:stock|service|order)|backordered|blocked|paused|on the market
"""
_REACHED = """
    closed[ -](?:won|lost)|settled(?! on| at)|signed(?: off)?|approved|rejected|denied|cancell?ed|shipped|delivered|cleared
    funded|awarded|installed|finished|arrived|filed|completed?|resolved|dismissed|granted|accepted|published|discharged|(?:is|went|now|'s) (?:live|done|fixed|closed|sold)
    back in (?:stock|service)|paid (?:in full|out)|released|passed(?! to| from)|fell through|came through|launched
"""
_CHINESE_UNDER_WAY = """
    (?:[还正仍]在|卡在|进入了?|进了|处于)[一-鿿]{2,6}|在[一-鿿]{2,4}(?:阶段|环节)|(?:审[核批理]|维修|施工|谈判|运输|测试|制作|生产|排队|洽谈|整改|装修)中
    在等[一-鿿]{2,4}|待[审发付签定验处][一-鿿]?|暂停|搁置|停工|缺货|断货
"""
_CHINESE_REACHED = """
    已经?(?:签约|签|通过|完成|完工|发货|到货|结案|上线|验收|交付|取消|批|结清|放行|出院|入库|修好|解决|和解|成交|售出|恢复)
    (?:签约|签完|签|通过|完成|完工|发货|到货|结案|上线|交付|取消|批下来|下来|放行|出院|修好|和解|成交|中标|复工|黄|过审|办好|搞定|到账|批|结案?|判|过|中)了|[验审][收核批]通过
"""
_STATUS = re.compile(rf"(?<![a-z])(?:(?P<under_way>{alternatives(_UNDER_WAY)})|{alternatives(_REACHED)})\b")
_CHINESE_STATUS = re.compile(rf"(?P<under_way>{alternatives(_CHINESE_UNDER_WAY)})|{alternatives(_CHINESE_REACHED)}")
_STATUS_LEAD = re.compile(r"(?:still|stuck|now|is|are|'s|went|gone|moved) |[还正仍卡]?在|进入了?|进了|处于|")
UNDER_WAY = "under way"
WORD = (
    "everyday word"  # the unit of an everyday word after "is", which may be a value ("navy") or an opinion ("useless")
)


def find_named(clause: str, taken: list[Value]) -> list[Value]:
    """The values that are words, clear of those `taken` already. An address wins over the number in it."""
    finders = [_in_charge, _linked, _status, _linked_words]
    if not clause.isascii():
        finders = [_chinese_in_charge, _status, _chinese_linked, *finders]
    values = list(taken)
    for finder in finders:
        for value in finder(clause):
            overlapping = [other for other in values if other.start < value.end and value.start < other.end]
            if not overlapping:
                values.append(value)
            elif (
                value.unit == "place"
                and overlapping[0].kind == "amount"
                and value.start <= overlapping[0].start
                and len(overlapping) == 1
            ):
                values[values.index(overlapping[0])] = value
    return sorted(values)


def named(start: int, name: str, unit: str, lead: int = 0, *, plain: bool = False) -> Value:
    kind: Kind = "person" if unit == "person" else "place" if unit == "place" else "text" if plain else "name"
    normal = "" if name in ("I", "i", "我") else alias_of(name).removeprefix("the ")
    return Value(start, start + len(name), kind, "name", normal, unit, lead)


def _is_name(name: str) -> bool:
    """Of a word whose capital, or lack of one, says nothing."""
    tokens = tokenize(name)
    if name[0].islower():
        return looks_like_name(tokens[0]) or (not is_light(tokens[0]) and lexicon.rarity(tokens[0].terms[0]) >= RARE)
    return len(tokens) > 1 or not (is_light(tokens[0]) or tokens[0].terms[0] in ATTRIBUTES)


def _in_charge(clause: str) -> Iterator[Value]:
    match = _IN_CHARGE.search(clause)
    if (
        not match
        or content_words(clause[: match.start()])
        or not content_words(clause[match.end() :]) + content_words(match["duty"])
    ):
        return
    name, duty = match["name"], match["duty"]
    vague = duty.endswith((" ", " on", "does", "has", "doing", "runs", "running"))
    if name in ("I", "i"):
        if not vague:
            yield named(match.start("name"), name, "person")
    elif (
        _is_name(name)
        and not (vague and name[0].islower())
        and not _LINKED.search(clause, match.end() - 3 if duty.endswith(" on") else len(clause))
    ):
        yield named(match.start("name"), name, "" if vague or duty.startswith(("suppl", "replac")) else "person")


def _addresses_someone(label: str) -> bool:
    """Whether the word before a colon is a nickname, as in "kev0r: Congratulations"."""
    return " " not in label and not any(map(is_attribute, content_words(label)))


def _linked(clause: str) -> Iterator[Value]:
    if alone := _ALONE.fullmatch(clause):  # "Dad has a new cardiologist, Dr Whitcombe"
        name = alone["name"]
        if (unit := "person" if _TITLED.match(name) else "place" if name[0].isdigit() else "") or alone["instead"]:
            yield named(0, name, unit)
    if theirs := _THEIRS.search(clause):
        yield named(theirs.start("name"), theirs["name"], "person")
    for match in _LINKED.finditer(clause):
        name, link, before = match["name"], (match["link"] or "").lower(), clause[: match.start()]
        if (
            match["owns"]
            or not _is_name(name)
            or clause.isupper()
            or (not link and (clause[match.end() :].count(" ") > 2 or _addresses_someone(before)))
        ):
            continue
        if _TITLED.match(name) or (link in ("to", "by", "is", "now", "from") and _HANDED.search(before)):
            unit = "person"
        else:
            unit = "place" if link in ("in", "at") or name[0].isdigit() or _MOVED.search(before) else ""
        yield named(match.start("name"), name, unit)


def _linked_words(clause: str) -> Iterator[Value]:
    """A value in lower case needs more of a sign: a named attribute, a word of change, or its own rarity."""
    for match in _LINKED_WORDS.finditer(clause):
        name, link, before = match["name"], match["link"], clause[: match.start()]
        tokens = tokenize(name)
        if (
            is_light(tokens[0])
            or is_light(tokens[-1])
            or name.endswith(("ed", "ing", "able"))
            or name.split()[0].endswith(("ed", "ing"))
        ):
            continue
        placed = link.endswith((" in", " at", " the"))
        subject = content_words(before)
        if link == "to":
            likely = bool(_SWITCH.search(before))
        else:
            attribute = bool(subject) and subject[-1].terms[0][0] == "~"
            turned = "now" in match[0] or link.endswith("with") or clause.startswith((" now", " instead"), match.end())
            likely = (
                attribute
                or turned
                or (len(subject) in (1, 2, 3) and (placed or link == "will be" or looks_like_name(tokens[0])))
            )
        if likely:
            chosen = link in ("to", "use", "uses", "using") or link.endswith("with") or looks_like_name(tokens[0])
            yield named(match.start("name"), name, "place" if placed else "" if chosen else WORD, plain=True)


def _status(clause: str) -> Iterator[Value]:
    match = _STATUS.search(clause.replace("İ", "I").lower()) or (
        None if clause.isascii() else _CHINESE_STATUS.search(clause)
    )
    if match and not _CHINESE_PLACE.search(match[0]):
        lead = _STATUS_LEAD.match(match[0])
        skipped = lead.end() if lead else 0
        normal = match[0][skipped:].strip("已经了中")
        yield Value(
            match.start() + skipped,
            match.end(),
            "text",
            "status",
            normal,
            UNDER_WAY if match["under_way"] else "",
            skipped,
        )


def _word_starts(clause: str) -> dict[int, Token]:
    starts, place = {}, 0
    for token in tokenize(clause):
        if (found := clause.find(token.text, place)) >= 0:
            starts[found] = token
            place = found + len(token.text)
    return starts


def _chinese_in_charge(clause: str) -> Iterator[Value]:
    place = 0
    while match := _CHINESE_IN_CHARGE.search(clause, place):
        name, start = match["name"], match.start()
        token = _word_starts(clause).get(start)
        after_link = start > 0 and clause[start - 1] in "归由是给让成"
        opens = token is not None and (looks_like_name(token) or len(token.text) == 1)
        if name == "我":
            sure = len(match[0]) > 2
        else:
            sure = (
                re.fullmatch(_CALLED, name) is not None
                or after_link
                or (opens and not any(character in lexicon.FUNCTION_WORDS for character in name[1:]))
            )
        if sure:
            yield named(start, name, "person")
            return
        place = start + 1


def chinese_name_at(clause: str, start: int) -> tuple[int, str] | None:
    """The name that begins here, without the particles and verbs that trail it."""
    if not (run := _CHINESE_RUN.match(clause, start)):
        return None
    name = run["name"]
    if tail := _CHINESE_TAIL.search(name, 1):
        name = name[: tail.start()]
    *head, last = tokenize(name)
    if (
        head
        and (last.tag in ("v", "vn") or is_light(last))
        and lexicon.is_known_word(last.text)
        and (head[-1].tag == "ns" or _CHINESE_PLACE.search(name[: -len(last.text)]))
    ):
        name = name.removesuffix(last.text)
    if (
        len(name) < 2
        or (name[0] in lexicon.FUNCTION_WORDS and not looks_like_name(tokenize(name)[0]))
        or not content_words(name)
    ):
        return None
    return run.start("name"), name


def _chinese_linked(clause: str) -> Iterator[Value]:
    starts = _word_starts(clause)
    for link in _CHINESE_LINKED.finditer(clause):
        within = starts.get(link.start())
        inside_word = (
            within is None
            and link.start() > 0
            and clause[link.start() - 1] in _NOT_A_LINK
            and not link[0].startswith("是")
        )
        if (
            len(link[0]) == 1
            and (inside_word or (within and len(within.text) > 1 and lexicon.is_known_word(within.text)))
        ) or not (found := chinese_name_at(clause, link.end())):
            continue
        start, name = found
        tokens, subject = tokenize(name), content_words(clause[: link.start()])
        called = re.match(_CALLED, name)
        if called and len(name) - called.end() < 3 and not _CHINESE_PLACE.search(name):
            yield named(start, called[0], "person", len(link[0]))
        elif _CHINESE_PERSON.fullmatch(name) and (link["hands"] or (subject and subject[-1].terms == ("~owner",))):
            yield named(start, name, "person", len(link[0]))
        elif _CHINESE_PLACE.search(name) or (len(tokens) == 1 and tokens[0].tag == "ns"):
            yield named(start, name, "place", len(link[0]))
        elif link[0].startswith(tuple("在去开要从走为")) and not (
            name.isascii() or _CHINESE_FIRM.search(name) or tokens[0].tag[:2] in ("nr", "ns", "nz")
        ):
            continue  # these are as often followed by a verb
        elif name.isascii() or _CHINESE_FIRM.search(name) or (len(name) <= 6 and any(map(looks_like_name, tokens))):
            yield named(start, name, "", len(link[0]))
        elif len(name) <= 6 and (
            link["change"] or len(link[0]) > 1 or link[0] == "叫" or (subject and subject[-1].terms[-1][0] == "~")
        ):
            yield named(start, name, "" if link["change"] else WORD, len(link[0]), plain=True)
