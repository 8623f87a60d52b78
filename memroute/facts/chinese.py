"""The Chinese clauses that plainly state a fact, in simplified characters. A pattern must match the whole clause."""

import re
from collections.abc import Iterator
from itertools import islice

from memroute.facts.claims import ATTRIBUTES
from memroute.facts.english import Parsed
from memroute.facts.values import MONEY, TOKEN, Value, parse_value
from memroute.text import dictionary, lexicon
from memroute.text.languages import HAN
from memroute.text.tokens import tokenize

_RARE = 0.7
_LONGEST_SUBJECT, _MOST_STARTS = 14, 6

_OPENING = re.compile("^(?:对了|另外|还有|顺便说一下|提醒一下|请?(?:帮我)?记住|其实|所以|但是|不过|那个|大家注意)+")
_CLOSING = re.compile("[了啦哦哈啊呀喔咯]+$")
_NOW = re.compile("现在|如今|以后|今后|往后|即日起|从今往后")
_ADVERBS = re.compile("(?:目前|已经?|正式|最终|最后|仍然?|还|统一|一律|确定|就|都|全部?|每天)+$")
CUE = re.compile(r"[\d我是为在到成由归负依属接给改换加退离:周万点已块元号]")

# rjieba's tags for pronouns, adverbs, particles, prepositions, conjunctions, times and exclamations.
_GRAMMAR_TAGS = frozenset({"r", "d", "p", "c", "t", "y", "e", "o", "u", "ul", "uz", "ug", "ud", "uv"})
_NAME_TAGS = frozenset({"nr", "nrt", "nrfg", "ns", "nt", "nz"})
_NOT_IN_SUBJECT = re.compile(
    "[我你您他她它咱这那哪谁啥了吗呢吧把被让给是没别很太都也又还就才]|大家|不|说|觉得|知道|记得|以为|看到|发现|需要|可以|已经|喜欢|希望|感谢"
    "|^(?!对账|对接|在线|共享|本地|等级)[要想去来请有在和跟对从按等先再但而共约每各本该某]"
    "|^[上下](?!海)|[要想去来请有在和跟对从按等到得着过能]$"
    "|原来|原定|原价|之前|以前|上次|当时|东西|事情|问题|结果|原因|一共|总共"
    "|^数量$|^一[个块]|合计|小计|金额|之后|安排|咨询$|客服$|余额|消费|支付(?![组网宝])|验证码|取件|今|昨|明[天年早晚]"
)
_AMOUNT_NOUNS = "押金|定金|[报单总货购发]价|[月年时]薪|折扣|目标|额度|剂量|产能|库存|期限|利率|提成|补[助贴]|票价?"
_AMOUNT_NOUNS += "|[一-鿿]费用?"
_KNOWN = "|".join(sorted((word for word in ATTRIBUTES if not word.isascii()), key=len, reverse=True))
_ATTRIBUTE = re.compile(rf"(?P<subject>.*?)的? ?(?P<attribute>{_KNOWN}|(?P<amount>{_AMOUNT_NOUNS}))")
_OWN_ATTRIBUTES = frozenset({"phone", "email", "birthday", "salary", "rent", "address", "lives in"})
CHANGE = (
    "(?:改|换|变更?|更新|调整?|更改|修改|切换?)[成为到至在用]|(?:推迟?|延[期长迟后]?|顺延|提[前高早]?"
    "|[挪搬涨砍加减缩转移迁]|降低?|[上下]调|增加|减少|缩[减短]|追加|升级?)了?[到至为]|改|换"
)
# A value is stated as subject, link, value and tail: "例会 | 改到 | 周四 | 开". Chinese often has no link.
_LINKS = rf"(?:[从由].{{1,12}}?)?(?P<change>{CHANGE})了?"
_LINKS += "|(?P<set>(?:固?定|预?约|设|安排|放)[在于为]|[定约]的|用的是?|[是为在:])"
_LINK = re.compile(rf"(?P<head>.+?) ?(?:{_LINKS})? ?")
_NAMED_VALUE = re.compile(rf"(?P<head>.+?) ?(?:{_LINKS}) ?(?P<value>.+)")
_MOVES = re.compile("^(?:我们?|咱们)?(?:已经)?把")
_VALUE_START = re.compile(
    rf"(?<![\dA-Za-z.])[\d$€£¥vVQ]|[{lexicon.CHINESE_ONE_TO_TEN}两每下本这周星礼上中早晚]|(?<=[是为:])[a-z]"
)
# The verbs that may follow a day or a time. The first say no more than 是, and the others name the attribute.
_TAIL = re.compile(
    "(?:准时|才|正式)?(?:开始|举行|举办|进行|开会|[开办]|(?P<verb>开[门幕业庭学工]|关门|结束|出发|发车|上线|发布|到期|截止|排练|交货|进场|[交发送]))$"
)
_DAY_AND_TIME = re.compile(r"(.+?[号日一二三四五六天]) ?((?:[上下中]午|[早晚]上?|\d).+)")
_REPLACES = re.compile(r"(?P<subject>.+?) ?(?P<value>[vV]\d[\d.]*) ?(?:替代|取代|代替)了? ?[vV]\d[\d.]*")
_STATUS = re.compile(
    "(?P<subject>.+?)(?:(?:已经?|正式)(?P<done>上线|签约|取消|暂停|结案|完工|验收通过|获批)|(?:还在|正在)(?P<doing>审批|审核|测试|谈判)中?)"
)
_EVENT = re.compile(
    "(?:[年周例晨早晚宴大峰动布事东审谈讨流训享结长示览乐唱]会|会议|会场|婚礼|聚餐|团建|培训|面试|评审|发布|上线|排练|验收|仓库|办公室|考试|答辩|直播|汇演|演出|比赛|体检|[晨夕组班站]会|课|班车|大巴|航班|展览|[早午晚][餐饭]|自习|婚宴|家宴)$"
)
_PLACE = re.compile(r"\w{1,12}(?:[店厅室楼门馆场院园区路街厂库站市省县镇村湾苑城港校号]|中心|大厦|公寓|基地)")
_NAME_ENDING = re.compile(
    "(?:[店厅馆院园区路街厂站市省县镇村山湖寺]|中心|大厦|广场|大学|公司|集团|银行|科技|项目|系统)$"
)

_SURNAME = (
    "(?:欧阳|司马|上官|诸葛|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭"
    "陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武钱戴严莫孔向常汤康易乔赖文施洪辛柯庄温霍卓纪苗佟闵简翟阮童甘"
    "葛柴戚祁裴邝詹蒲俞倪聂岳齐章鲁殷耿樊兰颜梅盛凌舒关屈费焦柳尚房喻涂蓝池宁项路骆游邢鲍])"
)
_TITLE = "(?:律师|老师|医生|经理|主任|师傅|教练|会计|店长|主管|总监|[总工姐哥])"
_PERSON = rf"@?(?P<person>{_SURNAME}{_TITLE}|[老小]{_SURNAME}|阿[一-鿿]|{_SURNAME}[一-鿿]{{1,2}}?|[A-Z][a-z]+|我) ?"
_IS_PERSON = re.compile(_PERSON)
_OWNERS = [
    re.compile(rf"(?P<thing>.+?)(?P<change>改|转)?[由归] ?{_PERSON}来?(?:负责|管|牵头|(?P<takes>接手|接管))"),
    re.compile(rf"(?P<thing>.+?)(?P<change>移交|交接|转交?)给 ?{_PERSON}(?:负责)?"),
    re.compile(rf"{_PERSON}(?:(?P<end>不再)?负责(?!人)|(?P<takes>接手|接管)了?) ?(?P<thing>.+)"),
]
_GROUP = r"(?P<target>.{1,10}(?:组|团队|部门|委员会))"
_RELATIONS = [
    ("depends on", re.compile(r"(?P<source>.+?)(?P<end>不再)?依赖于? ?(?P<target>.+)")),
    ("member of", re.compile(rf"(?P<source>.+?)(?P<end>不再)?是{_GROUP}的?成员")),
    ("member of", re.compile(rf"(?P<source>.+?)(?:加入|(?P<end>退出|离开))了?{_GROUP}")),
]

_I = "我(?:目前|其实|已经?|一直|最近|刚刚?|也|还)*"
_VALUE = r"(?P<value>[\w、 ]{1,16}?)"
_ORGANISATION = r"(?![这那某贵你您他]|XX)\w{2,10}(?:公司|集团|银行|证券|保险|科技|医院|诊所|律所|事务所|研究所)"
_JOBS = "[程计律教老剂厨影询析]师|经理|医生|护士|总监|主管|会计|学生|程序员|公务员|店长|记者|编辑|司机"
_JOB = rf"(?P<value>\w{{0,6}}(?:{_JOBS}))"
# The attribute, the type of its value, and the wording. A group named "change" or "end" says what happened.
_PROFILE = [
    (attribute, kind, re.compile(wording))
    for attribute, kind, wording in [
        ("name", "person", rf"(?:我叫|我的名字[是叫]|我是(?:{_ORGANISATION}的)?){_VALUE}"),
        ("works at", "any", rf"我是(?P<value>{_ORGANISATION})的(?:{_PERSON}|\w{{0,6}}(?:{_JOBS}))"),
        ("lives in", "place", rf"(?:{_I}(?:住在?|定居在)|我家住?在){_VALUE}"),
        ("lives in", "place", rf"{_I}(?P<change>搬家?[到去来])了?{_VALUE}住?"),
        ("lives in", "place", rf"{_I}(?P<end>不再?住在?|搬离了?|离开了?){_VALUE}"),
        ("comes from", "place", rf"(?:我的?(?:老家|家乡)[是在]|我来自){_VALUE}"),
        ("works at", "company", rf"{_I}在{_VALUE}(?:上班|工作|任职)"),
        ("works at", "company", rf"{_I}(?P<change>入职|跳槽[到去])了?{_VALUE}"),
        ("works at", "company", rf"{_I}(?P<end>不再?在){_VALUE}(?:上班|工作|任职|干)"),
        ("works at", "company", rf"{_I}(?P<end>从){_VALUE}(?:离职|辞职)"),
        ("works at", "company", rf"{_I}(?P<end>离开)了?{_VALUE}"),
        ("role", "any", rf"(?:{_I}是(?:一?[名个位])|{_I}是|我的(?:职业|职位)是){_JOB}"),
        ("allergic to", "things", rf"{_I}(?P<end>不再)?对{_VALUE}(?:严重|有点|(?P<over>不再|已经不))?(?<!不)过敏"),
        ("diet", "any", rf"{_I}(?P<end>不再)?是?(?P<value>吃素|素食|乳糖不耐受?)(?:主义者|者)?"),
        ("has condition", "any", rf"{_I}患?有(?P<value>糖尿病|高血压|哮喘|痛风|癫痫|心脏病)"),
        ("avoids", "things", rf"{_I}(?:不能?|从不)[吃喝](?!了){_VALUE}"),
        ("dislikes", "things", rf"{_I}(?:不喜欢|[最很]?讨厌){_VALUE}"),
        ("likes", "things", rf"{_I}(?:平时)?(?P<end>不再)?(?:最|很|特别|比较|超)?(?:喜欢|爱(?=[吃喝看])){_VALUE}"),
    ]
]
_ROLE = re.compile(f"(?:{_JOBS}|顾问|老板|管家|导师|班主任|业务员|房东|[组队班]长)$")
_CALLED = re.compile(
    "我[的家]?(?P<whose>[猫狗]|女儿|儿子|老婆|老公|妻子|丈夫|[男女]朋友)(?:的名字)?叫(?P<value>\\w{2,3})"
)
_PASSWORD = re.compile(r"(?P<head>.+密码) ?(?P<value>[!-~]+)")
_LIST = re.compile("[、和]")


def parse(clause: str) -> list[Parsed]:
    """What the clause states, if it has one of the plain forms."""
    if not CUE.search(clause):
        return []
    is_changed = clause.endswith(("了", "啦"))
    clause, changes = _NOW.subn("", _CLOSING.sub("", _OPENING.sub("", clause)))
    if is_changed and clause.startswith("我"):  # 我不吃素了 says that it has ended
        clause = re.sub("(?<!再)不(?=吃素|喜欢|过敏)", "不再", clause)
    for read in (_about_speaker, _owner, _relation, _value, _named_value):
        if found := list(read(clause)):
            changes += is_changed and read is _value  # 晨会9点了
            return [each._replace(changes=True) for each in found] if changes else found
    return []


def has_name(phrase: str) -> bool:
    """Whether a word of it singles something out."""
    if re.search(r"[A-Za-z]|..(?:项目|案|公司|系统|服务|店)", phrase) or _is_person(phrase):
        return True
    return any(token.tag in _NAME_TAGS and lexicon.rarity(token.lower) >= _RARE for token in tokenize(phrase))


def is_whole_name(text: str, *, is_cued: bool) -> bool:
    """Whether something that rjieba took for a name is all of one. `is_cued` says that it stood beside 项目 or 公司."""
    if not _noun_phrase(re.sub("^上海", "北京", text)) or re.fullmatch(f"(?:[老小阿].|.{_TITLE}|.先生|.女士)家?", text):
        return False
    if dictionary.senses(text):
        return True
    stem = _NAME_ENDING.sub("", text)
    if not lexicon.FUNCTION_WORDS.isdisjoint(stem.removeprefix("上海")):
        return False
    is_word = [len(word) > 1 and dictionary.is_ordinary_word(word) for word in dictionary.split(stem)]
    if len(stem) > 1 and stem != text:
        return not all(is_word)
    return (is_cued or (len(text) > 2 and _is_person(text))) and not any(is_word)


def is_event(subject: str) -> bool:
    """Whether it is something that takes place, or stands, somewhere."""
    return bool(_EVENT.search(subject))


def _noun_phrase(text: str, longest: int = _LONGEST_SUBJECT) -> str | None:
    """The text, if every word of it could be part of the name of something."""
    text = re.sub("^(?:我们|咱们)的?", "", _ADVERBS.sub("", text.strip())).strip().removesuffix("的")
    if not 2 <= len(text) <= longest or not re.fullmatch(r"[^\W\d][\w -]*", text) or _NOT_IN_SUBJECT.search(text):
        return None
    words = [token for token in tokenize(_EVENT.sub("", text)) if HAN.match(token.lower)]
    # rjieba cuts an unknown name into single characters and tags them at random, so those are judged by the list.
    if any(t.tag in _GRAMMAR_TAGS and (len(t.lower) > 1 or t.lower in lexicon.FUNCTION_WORDS) for t in words):
        return None
    return text


def _is_person(text: str) -> bool:
    """Many everyday words begin with a surname, such as 方案 and 高层."""
    if text.endswith(("先生", "女士", "小姐")):  # a form of address, and only part of a name
        return False
    is_word = lexicon.is_known_word(text) and text[0] not in "老小阿" and not re.search(f"{_TITLE}$", text)
    return bool(_IS_PERSON.fullmatch(text)) and not (is_word or _NOT_IN_SUBJECT.search(text))


def _is_given_name(text: str) -> bool:
    """我儿子叫外卖 gives no name."""
    return text[0] in (text[1], "小", "阿") or not (_NOT_IN_SUBJECT.search(text) or dictionary.is_ordinary_word(text))


def _is_place(text: str) -> bool:
    tokens = tokenize(text)
    is_known = bool(tokens) and tokens[0].tag == "ns" and (len(tokens) > 1 or len(text) > 1)
    words = re.sub(r"^(?:上海|\d+楼?)", "北京", text)
    return (is_known or bool(_PLACE.fullmatch(text))) and bool(_noun_phrase(words, 20))


def _about_speaker(clause: str) -> Iterator[Parsed]:
    if (match := _CALLED.fullmatch(clause)) and _is_given_name(match["value"]):
        yield Parsed("", f"{match['whose']}的名字", match["value"])
    for attribute, kind, pattern in _PROFILE if clause.startswith("我") else ():
        if match := pattern.fullmatch(clause):
            found, value = match.groupdict(), match["value"]
            ends = bool(found.get("end") or found.get("over"))
            values = _LIST.split(value) if kind == "things" else [value]
            if all(_is_value(each, kind) for each in values):
                yield from (Parsed("", attribute, each, ends or bool(found.get("change")), ends) for each in values)


def _is_value(text: str, kind: str) -> bool:
    if kind == "person":
        return _is_person(text)
    if kind == "place":
        return _is_place(text)
    if kind == "company":
        return (bool(_noun_phrase(text)) and not dictionary.is_ordinary_word(text)) or text.isascii() or has_name(text)
    return kind == "any" or (len(text) == 1 and text not in lexicon.FUNCTION_WORDS) or bool(_noun_phrase(text, 8))


def _owner(clause: str) -> Iterator[Parsed]:
    for pattern in _OWNERS:
        if (match := pattern.fullmatch(clause)) and (thing := _noun_phrase(match["thing"], 10)):
            person, found = match["person"], match.groupdict()
            # 我负责买菜 shares out one day's chores.
            is_lasting = has_name(thing) or found.get("takes") or (person != "我" and pattern is not _OWNERS[2])
            if is_lasting and (person == "我" or _is_person(person)):
                changes = bool(found.get("change") or found.get("takes"))
                yield Parsed(thing, "owner", person.replace("我", ""), changes, bool(found.get("end")))
                return


def _relation(clause: str) -> Iterator[Parsed]:
    for attribute, pattern in _RELATIONS:
        if match := pattern.fullmatch(clause):
            source = "" if (match["source"], attribute) == ("我", "member of") else _noun_phrase(match["source"], 10)
            targets = [_noun_phrase(each, 10) or "" for each in _LIST.split(match["target"])]
            if source is not None and all(targets):
                yield from (Parsed(source, attribute, each, bool(match["end"]), bool(match["end"])) for each in targets)
                return


def _subject(text: str) -> tuple[str, str, str] | None:
    """The subject, the attribute if a word gives one, and the type of that attribute's values."""
    text = _ADVERBS.sub("", _MOVES.sub("", text).strip())
    if not (match := _ATTRIBUTE.fullmatch(text)):
        if (own := re.fullmatch(f"我(?:的|(?=.?{_ROLE.pattern}))(.+)", text)) and _noun_phrase(own[1], 6):
            return "", own[1], ""
        return (subject, "", "") if (subject := _noun_phrase(text)) else None
    attribute, known = match["attribute"], ATTRIBUTES.get(match["attribute"])
    unit = known.unit if known else "amount"
    if re.fullmatch("我的?新?", match["subject"]):
        return ("", attribute, unit) if not known or known.name in _OWN_ATTRIBUTES else None
    if subject := _noun_phrase(match["subject"]):
        return subject, attribute, unit
    # 物业费 and 房租 say what is paid for, but 目标 and 月租 could be of anything.
    is_a_charge = len(match["subject"]) < 2 and text.endswith(("费", "房租"))
    return (text, "price", "amount") if is_a_charge and _noun_phrase(text) else None


def _is_thing(phrase: str) -> bool:
    """Before 在, a phrase that ends in a verb or an adjective tells of something done: 维持在, 整理好放在."""
    tokens = tokenize(phrase)
    return is_event(phrase) or (bool(tokens) and (phrase[-1].isascii() or tokens[-1].tag.startswith(("n", "vn"))))


def _value(clause: str) -> Iterator[Parsed]:
    """An amount, date, time, version or code."""
    if (match := _REPLACES.fullmatch(clause)) and (subject := _noun_phrase(match["subject"])):
        yield Parsed(subject, "version", match["value"], changes=True)
        return
    tail = _TAIL.search(clause)
    for start in islice(_VALUE_START.finditer(clause, 2), _MOST_STARTS):
        if not (values := _values(clause[start.start() : tail.start() if tail else None])):
            continue
        link = _LINK.fullmatch(clause, 0, start.start())
        if not link or not (found := _subject(link["head"])):
            return
        subject, attribute, unit = found
        if link["set"] == "在" and not (attribute or _is_thing(subject)):
            return
        if tail and tail["verb"] and subject:
            subject, attribute, unit = subject + attribute, tail["verb"], "date"
        changes = bool(link["change"]) or link["head"].startswith(("我新", "我的新"))
        is_linked = bool(link["change"] or link["set"])
        for written, value in values:
            is_money = value.unit[:1] in MONEY or value.unit[:1] == "/" or (not value.unit and written[-1] in "万亿")
            if tail and value.kind != "date":
                suits = False
            elif unit:
                suits = unit in (value.kind, value.unit) or (unit == "version" and not value.unit)
            elif value.kind == "date":
                is_routine = written[0] == "每" or is_event(subject or attribute)
                suits = is_routine or (bool(subject) and (is_linked or bool(tail)))
            else:
                # With no link, a count or a length is mostly of one occasion: 八段锦15分钟.
                is_stated = is_linked or (is_money and _is_noun(subject))
                suits = value.kind != "name" and (changes or (is_stated and (is_money or bool(value.unit))))
            name = {"clock": "time"}.get(value.unit, "price" if is_money else value.kind)
            if suits:
                yield Parsed(subject, attribute or name, written, changes)
        return


def _is_noun(phrase: str) -> bool:
    """With no link, only the part of speech tells a statement, 省内首重8元, from an event, 跑了5公里 or 转账200元."""
    tokens = tokenize(phrase)
    return len(phrase) > 2 and bool(tokens) and tokens[-1].tag.startswith(("n", "vn")) and tokens[0].tag != "v"


def _values(text: str) -> list[tuple[str, Value]]:
    """One value, or a day and a time."""
    if value := parse_value(text):
        return [(text, value)]
    if (both := _DAY_AND_TIME.fullmatch(text)) and (day := parse_value(both[1])) and day.unit == "date":
        time = parse_value(both[2])
        return [(both[1], day), *[(both[2], time)] * (time.unit == "clock")] if time else []
    return []


def _named_value(clause: str) -> Iterator[Parsed]:
    """A state, a person, a place or a password."""
    if (match := _STATUS.fullmatch(clause)) and (name := _noun_phrase(match["subject"])) and has_name(name):
        yield Parsed(name, "status", match["done"] or match["doing"], changes=True)
        return
    match = _NAMED_VALUE.fullmatch(clause) or _PASSWORD.fullmatch(clause)
    if not match or not (found := _subject(match["head"])):
        return
    subject, attribute, unit = found
    value, link = match["value"].removeprefix("@"), clause[match.end("head") : match.start("value")]
    if unit == "token":
        suits = bool(TOKEN.fullmatch(value))
    elif unit in ("text", "place"):
        suits = _is_place(value) or (bool(subject) and _is_value(value, "company"))
    elif unit == "person" or _ROLE.search(subject or attribute):
        suits = _is_person(value)
    else:  # 张伟在北京 may hold only for today
        is_kept = is_event(subject) or (len(link) > 1 and _is_thing(subject) and not _is_person(subject))
        suits, attribute = not attribute and is_kept and link[-1] in "在到至" and _is_place(value), "place"
    if suits:
        yield Parsed(subject, attribute, value, bool(match.groupdict().get("change")))
