"""Values that are plainly names: people, places and products.

The link before such a name ("is", "moved to", 换成) or the verb after it ("owns") tells its type. Values with no such
mark are left to `spotting`.
"""

import re
from collections.abc import Iterator

from memroute.facts.claims.cues import alternatives
from memroute.facts.claims.model import Kind
from memroute.facts.claims.stages import CHINESE_PLACE, find_stage
from memroute.facts.claims.terms import ATTRIBUTES, RARE, content_words, is_attribute, is_light, looks_like_name
from memroute.facts.claims.values import Value
from memroute.text import lexicon
from memroute.text.people import alias_of
from memroute.text.tokens import Token, tokenize

_WORD = r"[A-ZÀ-Þ][\wÀ-ɏ&-]{0,24}(?:'(?!s\b)\w+)?"
_TITLE = r"(?:[Dd]r|Mr|Mrs|Ms|Miss|Prof|Judge|Coach|Nurse|Chef|Officer|Father|Pastor)\b\.?"
NAME = (
    rf"(?:{_TITLE} |St\.? |\d{{1,5}}[a-z]? )?(?!I\b){_WORD}"
    rf"(?:(?:'s)? (?:(?:d[aeiou]|del|la|van|von|of|&|and) )?(?!I\b){_WORD}){{0,3}}"
)
_LINKS = """
    is|are|was|be|it's|that's|now|still|to|at|in|on|with|by|via|from|through|of(?<=instead of)|not|use[sd]?|using|got
    called|named|titled|renamed|booked|chose|picked|hired|joined|takes?|taking|replac(?:es|ing|ed)|drives?|runs?|running
"""
_LINKED = re.compile(
    rf"(?:\b(?P<link>(?i:{alternatives(_LINKS)})) |(?:[:=→]|->) ?)(?:the |a |an )?@?(?P<name>{NAME})(?P<owns>'s \w)?",
    re.ASCII,
)
_DUTIES = """
    own(?:s|ing)?|lead(?:s|ing)?
    run(?:s|ning)(?! on)|handl(?:es?|ing)|manag(?:es?|ing)|heads(?! (?:to|into|out|off))(?: up)?|heading up|in charge of
    (?:tak(?:es?|ing|en)|took)(?= (?:[\\w']+ ){0,3}over| on the)|responsible for|look(?:s|ing)? after
    inherit(?:s|ed|ing)|oversees|approves|signs off|organi[sz]es|coordinates|represents|maintains
    teach(?:es|ing)|coach(?:es|ing)|chair(?:s|ing)|(?:is|will be|'s) (?:doing|point on|point for|lead on|on)|does
    has(?= the\\b)|'s got(?= the)
    pick(?:s|ed|ing) up
    replac(?:es|ing|ed)|suppl(?:ies|ying)
    (?:is|will be|'s) (?:now )?(?=the (?:new |(?:\\w+ )?(?:lead|owner|contact|\\w+(?:[eo]r|ist|ant))\\b)
    our |my new |[A-Z]\\w+'s )
"""
_IN_CHARGE = re.compile(
    rf"(?:^|(?<= ))@?(?P<name>{NAME}|[Ii]\b|[a-z]{{3,15}}\b)(?:'ll|'m|'s| is| am| has| will)??(?: be)?"
    rf"(?: now)? ?(?P<duty>{alternatives(_DUTIES)})(?:\b|(?<= ))",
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
_ROLE = (
    "(?:律师|老师|医生|大夫|经理|主任|师傅|教练|法官|会计|阿姨|护士长?|店长|主管|总监|教授|队长|老板|先生"
    "|女士|警官|[总工姐哥叔导律])"
)
_CALLED = (
    rf"(?!施工)(?:{_SURNAME}{_ROLE}|[一-鿿](?:律师|老师|医生|大夫|经理|主任|师傅|教练|法官)|[老小]{_SURNAME}|阿[一-鿿])"
)
_PERSON = rf"(?:{_CALLED}|{_SURNAME}[一-鿿]{{1,2}}?|小[一-鿿]|[A-Z][a-z]+|我)"
_CHINESE_PERSON = re.compile(_PERSON)
_CHINESE_IN_CHARGE = re.compile(
    rf"(?P<name>{_PERSON}) ?(?:来|在|全权|正式|开始|继续)?"
    rf"(?:负责(?!人)|接手|接管|接替|接任|牵头|对接|跟进|主办|主讲|主刀|担任|[管带跟盯接](?![理子着]))"
)
_CHINESE_LINKS = """
    (?P<hands>(?:移交|交接|[交转分派换])给|归|由|[找问](?!的))
    (?P<change>(?:变更|调整|更换|更名|改名|切换|迁移|[改换变迁搬挪转切调移])(?:[成为到去在用至叫订回吃走喝]|(?=了))
    [改换]|接替|取代|→|->)
    (?P<plain>[用吃喝选订定走找请开买上签坐]的是?|[放定设开安排住存]在|定[为名]|[分导]到|[是在叫用选吃走为从去开要到就放坐定]
    (?<=名)(?=《)
    (?<=[^知意醒示]):(?=.{2,5}$)|订了|选了|定了)
"""
_CHINESE_LINKED = re.compile(rf"(?:{alternatives(_CHINESE_LINKS)})了? ?")
_BY = re.compile("(?:改?由|归|交给|转给)$")
_CHINESE_RUN = re.compile(
    r"[「“\"《]?(?P<name>[A-Za-z][A-Za-z.+]{1,20}(?: [A-Z][a-z]+)?(?![\w-]*\d)|[一-鿿]{2,12})", re.ASCII
)
_CHINESE_TAIL = re.compile(
    r"[了啦的吧啊呀哦哈咯]|那[边家个里儿]|这[边家个里一种]|手[上里]|负责|举[行办]"
    r"|[改换转搬迁挪交变][成为到给]|集合|就行|进行|上[班学]|[上里办开接管来做拿取发]$|出发"
)
_CHINESE_FIRM = re.compile(r".(?:银行|公司|科技|物流|快递|集团|传媒|商贸|保险|牌|色)$")


def find_named(clause: str, taken: list[Value]) -> list[Value]:
    """The values that are words, clear of those `taken` already. An address wins over the number in it."""
    finders = [_in_charge, _linked, find_stage]
    if not clause.isascii():
        finders = [_chinese_in_charge, find_stage, _chinese_linked, *finders]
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
        and not _LINKED.search(clause, match.end() - 3 if duty.endswith(("is on", "be on", "'s on")) else len(clause))
    ):
        yield named(
            match.start("name"),
            name,
            ""
            if vague or duty.startswith("suppl") or (duty.startswith("replac") and " as " not in clause)
            else "person",
        )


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
            link = _BY.search(clause, 0, start)
            yield named(start, name, "person", len(link[0]) if link else 0)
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
        and (looks_like_name(head[-1]) or CHINESE_PLACE.search(name[: -len(last.text)]))
    ):
        name = name.removesuffix(last.text)
    if (
        len(name) < 2
        or (name[0] in lexicon.FUNCTION_WORDS and not looks_like_name(tokenize(name)[0]))
        or not content_words(name)
    ):
        return None
    return run.start("name"), name


def _may_be_person(name: str) -> bool:
    return bool(_CHINESE_PERSON.fullmatch(name)) or tokenize(name)[0].tag.startswith("nr")


def _chinese_linked(clause: str) -> Iterator[Value]:
    starts = _word_starts(clause)
    for link in _CHINESE_LINKED.finditer(clause):
        within = next((token.text for place, token in reversed(starts.items()) if place <= link.start()), "")
        # The 在 of 现在 and the 用 of 备用 link nothing, though the 是 of 就是 does.
        inside_word = len(link[0]) == 1 < len(within) and lexicon.is_known_word(within)
        if (inside_word and link[0] != "是") or not (found := chinese_name_at(clause, link.end())):
            continue
        start, name = found
        tokens, subject = tokenize(name), content_words(clause[: link.start()])
        called = re.match(_CALLED, name)
        if called and len(name) - called.end() < 3 and not CHINESE_PLACE.search(name):
            yield named(start, called[0], "person", len(link[0]))
        elif len(name) <= 3 and (
            (link["hands"] and _may_be_person(name)) or (subject and subject[-1].terms == ("~owner",))
        ):
            yield named(start, name, "person", len(link[0]))
        elif CHINESE_PLACE.search(name) or (len(tokens) == 1 and tokens[0].tag == "ns"):
            yield named(start, name, "place", len(link[0]))
        elif name.isascii() or _CHINESE_FIRM.search(name):
            yield named(start, name, "", len(link[0]))
