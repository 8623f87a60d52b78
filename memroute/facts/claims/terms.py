"""The words that say what a value belongs to, in a form that survives rephrasing."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from memroute.text import lexicon
from memroute.text.tokens import CAPITALISED, UNSPACED, Token, tokenize

# Each line is one attribute and the words for it. Its term is "~" and the first word.
_SYNONYMS = """
    budget 预算 经费
    price cost fee charge quote rate pricing priced amount
    price 价格 价钱 报价 单价 售价 定价 金额 费用 收费 总价 价 报
    rent 房租 租金 月租
    salary wage pay 工资 薪资 月薪 年薪 时薪 底薪
    deposit 押金 定金 订金
    discount 折扣 优惠
    target quota goal 目标 指标 任务
    limit cap ceiling max maximum capped capacity 上限 最大 最多 限额 封顶 限 额度
    minimum min lowest threshold 门槛 下限 最低 最少 至少 起订 起送
    deadline due cutoff 截止 期限 到期 截稿 交期 交
    launch release ship 上线 发布 发版
    start begin kickoff open 开幕 开工 开业 开门 开课 开学
    end close finish 结束 闭幕 关门 打烊 完工
    delivery deliver arrive arrival eta 送货 到货 交货 配送 交付
    owner own lead handle manage charge responsible belong assign reassign
    owner 负责 负责人 承办 承办人 牵头 主办 接手 接管 对接 对接人 跟进 管
    contact poc 联系人
    version 版本 版
    location venue address 地点 地址 场地 位置
    home live 住 住址 居住 居住地
    employer work job 上班 工作 入职 就职 任职
    supplier vendor provider carrier supply 供应商 供货商 供货 厂家 服务商
    phone mobile cell 电话 手机 手机号 号码
    extension ext 分机
    email mail 邮箱
    password passcode code pin pw combo 密码 口令
    dose dosage 剂量 用量
    color 颜色 色
    name title called named rename 名字 名称 改名 更名 大名
    headcount guest attendee pax 人数
    retention retain 保留 保存 留
    status stage 状态 阶段 进度
    role position 职位 岗位 职务
    allergy allergic 过敏
    room rm 会议室 教室 房间
    port 端口
"""
ATTRIBUTES = {
    lexicon.stem(word): f"~{words[0]}"
    for line in _SYNONYMS.strip().splitlines()
    if (words := line.split())
    for word in words
}
# The same for things, which have attributes.
_THINGS = """
    meeting sync mtg
    production prod
    database db
    appointment appt
    contract agreement
    medicine med medication tablet pill
    dog puppy pup
    cat kitten
    flat apartment apt
    周会 例会
    合同 协议
"""
_SAME = ATTRIBUTES | {
    lexicon.stem(word): lexicon.stem(words[0])
    for line in _THINGS.strip().splitlines()
    if (words := line.split())
    for word in words
}
# The type of a value says as much as these do, so one statement may have them where the other does not.
_IMPLIED = """
    ~price ~owner ~version ~location ~status ~headcount ~limit ~name ~room
    service project system job account class session deal matter case 服务 项目 系统 案子 活动
"""
IMPLIED = frozenset(word if word[0] == "~" else lexicon.stem(word) for word in _IMPLIED.split())

# Words that chat puts around any subject.
_LIGHT_WORDS = """
    fyi btw psa heads head note reminder update news quick ok okay guys folks everyone team hey tl dr tldr fwiw ps
    actually official confirm confirmed final finally current currently still already back always usual usually new
    old next last latest today tomorrow tmrw yesterday tonight week month year yr day daily weekly monthly morning
    afternoon evening night time date number count per around approx roughly exactly sharp flat least change move
    switch push bump shift lower raise increase decrease reduce extend delay amend correct adjust slash slip drop swap
    trim transfer cut upgrade downgrade migrate relocate replace reschedule postpone revise supersede correction
    instead forward effective anymore longer go get take make set put keep stay run use hold give come bring pull say
    tell know see look need let book rebook schedule plan lock agree decide settle land sit become turn hand pass
    inherit pick choose hire join happen expect fix remain stand reset renegotiate shorten tighten thing stuff one two
    way well like bit whole everything full real good bad big little permanent ahead im ive its renew happily place
    apparently promise anyway onward approximately whoops total jump rise grow fall roll revert record people's til
    goes up upped doing soon early earlier late down ago people ppl talk speak ask ping across main first whenever
    since sorry wait gonna
    昨晚 今年 换人 份 事 不行 太多 问题 这单 那单 这批 那批 这票 那票 这期 这套 那套 全是 后面 多 照旧 春天 夏天 秋天
    冬天 年初 年底 宽限 总数 续签 加印 手上 手里 一种 一个月 那边 预计 大概 平时 一般 暂时 所里 咱家 我司 变卦
    改订 改期 现在 目前 如今 以后 往后 今后 今天 明天 昨天 本周 这周 下周 上周 下个月 上个月 这个月 最近 刚才 刚刚
    即日 即日起 开始 通知 同步 提醒 注意 大家 各位 一声 记得 记住 汇报 消息 确认 确定 正式 最终 最后 最新 统一 全部
    所有 一律 固定 一直 依旧 仍然 改成 改为 改到 改去 改在 改用 换成 换到 更换 变更 变成 变为 调整 调到 调成 上调 下调
    挪到 搬到 迁到 迁移 推迟 延期 延长 延到 顺延 推到 提前 提到 提高 降低 降到 涨到 涨价 降价 升到 升级 砍到 减到 加到
    增加 减少 缩短 缩减 压缩 追加 更新 更正 放宽 收紧 交给 转给 移交 交接 转到 接替 接任 取代 替代 代替 切换 切到 重新
    为准 定在 定为 定于 定下 定下来 暂定 敲定 放在 安排 使用 采用 时间 日期 时候 左右 大约 一共 总共 共计 每天 每周
    每月 每年 每个 每人 每次 这块 那块 这家 那家 这位 那位 事情 东西 情况 方面 上午 下午 晚上 早上 中午 需要 必须 只能
    只有 不能 超过 不得 以内 以上 以下 之前 之后 原来 直接 先按 按照 根据 决定 进行 举行 举办 执行 生效 起来 下来 出来
    过来 回来 好像 听说 终于 总算 居然 竟然 不好意思 抱歉 对了 就要 还要 都是 就行 即可 这学期 学期
"""
_LIGHT = frozenset(map(lexicon.stem, _LIGHT_WORDS.split()))
_PAST_TENSE = re.compile(r"\w{2,}[^e]ed")
# In a family's chat these are names.
_KIN_WORDS = """
    mum dad grandma grandpa nan sister brother son daughter wife husband
    爸爸 妈妈 爷爷 奶奶 姥姥 姥爷 外婆 外公 儿子 女儿
"""
_KIN = frozenset(map(lexicon.stem, _KIN_WORDS.split()))
_DETERMINERS = frozenset({"a", "the", "my", "our"})
_BE = frozenset({"is", "are", "am", "'s", "'re", "'m", "be", "been"})
_BEFORE_VERBS = frozenset(
    {"i", "we", "they", "he", "she", "you", "can", "will", "'ll", "'ve", "must", "please", "only"}
)
_ALSO_NOUNS = frozenset({"shift", "pass", "book", "run", "transfer", "lock", "stand", "raise", "drop", "record"})
_WHICH = frozenset({"morning", "afternoon", "evening", "night", "back", "main", "early", "late", "big", "little"})
_CHINESE_GRAMMAR_TAGS = frozenset({"c", "d", "e", "o", "p", "r", "u", "uj", "ul", "uz", "ug", "ud", "y", "f"})
_LIGHT_CHARACTERS = frozenset(
    "改换变调挪搬迁推延提涨降升砍减加增缩压扩至成定按先起用放开做办订选找走叫归由转切新旧每共约只已刚算得好啦咯喽哈哟嘞呐前后里内中"
    "块位家次天周月年点吃搞弄拿请需将仍却但并且则即等比该本此各可想看讲回进出带分剩发谈批满设总间于是跑签问"
)
_CHINESE_NAME_TAGS = frozenset({"nr", "nrt", "nrfg", "ns", "nt", "nz"})
# rjieba cuts these into pieces that are not words.
_WHEN = re.compile(
    r"[从自]?(?:今天?|即日|明天|现在|[这本下上]个?(?:周[一二三四五六日末]?|月|学期|季度))"
    r"(?:起|开始|往后|以后)|[这本下上]个?(?:周末|月)|^.{1,3}(?:之后|完)(?=..)"
)
RARE = 0.75


class Word(NamedTuple):
    text: str
    terms: tuple[str, ...]
    is_name: bool
    is_action: bool = False  # a verb, which one statement of a fact may have and the next lack


def is_attribute(word: Word) -> bool:
    return word.terms[0][0] == "~"


def _is_rare(token: Token) -> bool:
    return lexicon.rarity(token.terms[0]) >= RARE


def is_light(token: Token) -> bool:
    """Whether it is grammar, a pleasantry, or a word that fits any subject."""
    if not token.terms or token.lower in lexicon.FUNCTION_WORDS or token.lower in lexicon.PLEASANTRIES:
        return True
    if not UNSPACED.match(token.text):
        return token.terms[-1] in _LIGHT or (token.lower.endswith("ly") and token.tag != CAPITALISED)
    return (
        token.text in _LIGHT
        or (token.tag == "t" and token.text[0] in "今昨明月凌")
        or (token.tag in _CHINESE_GRAMMAR_TAGS and lexicon.rarity(token.text) < 0.6)
        or (
            (
                len(token.text) == 1
                or (
                    (lexicon.rarity(token.text) < 0.6 or not lexicon.is_known_word(token.text))
                    and not token.tag.startswith("n")
                    and token.text[-1] != "会"
                )
            )
            and all(character in _LIGHT_CHARACTERS or character in lexicon.FUNCTION_WORDS for character in token.text)
        )
    )


def looks_like_name(token: Token) -> bool:
    if UNSPACED.match(token.text):
        return token.tag in _CHINESE_NAME_TAGS or (len(token.text) > 1 and not lexicon.is_known_word(token.text))
    return bool(token.terms) and not lexicon.is_known_word(token.terms[-1])


@lru_cache(maxsize=1024)  # a message's clauses are read once for each value in them
def content_words(text: str) -> tuple[Word, ...]:
    return tuple(_content_words(tokenize(text if text.isascii() else _WHEN.sub(" ", text))))


def _content_words(tokens: list[Token]) -> Iterator[Word]:
    loose = ""  # rjieba cuts an unknown name into single characters
    for place, token in enumerate(tokens):
        chinese = UNSPACED.match(token.text)
        attribute = _SAME.get(token.text if chinese or not token.terms else token.terms[-1])
        if token.lower == "starting":  # it says when a change begins
            continue
        light = not attribute and is_light(token) and not (_is_noun(tokens, place) or _says_which(tokens, place))
        if chinese and len(token.text) == 1 and not light and not attribute:
            if token.tag != "v":
                loose += token.text
            continue
        if loose:
            yield _loose_word(loose)
            loose = ""
        if attribute:
            yield Word(token.text, (attribute,), False)
        elif light:
            continue
        elif chinese:
            is_name = token.tag == "ns" or (token.tag in _CHINESE_NAME_TAGS and _is_rare(token))
            yield Word(
                token.text,
                _pairs(token.text),
                is_name or token.text in _KIN,
                token.tag == "v" and lexicon.rarity(token.text) < 0.55,
            )
        else:
            terms = tuple(
                ATTRIBUTES.get(term, term)
                for term in token.terms
                if ":" not in term and (term not in _LIGHT or term in _ALSO_NOUNS or token.lower in _WHICH)
            )
            shouted = token.text.isupper() and not _is_rare(token)
            capital = token.tag == CAPITALISED and not shouted and (place > 0 or _is_rare(token))
            if terms:
                yield Word(token.text, terms, capital or terms[0] in _KIN, not capital and _is_verb(tokens, place))
    if loose:
        yield _loose_word(loose)


def _loose_word(characters: str) -> Word:
    """Nothing tells where its words begin, so every two characters are a term."""
    pairs = tuple(characters[start : start + 2] for start in range(max(1, len(characters) - 1)))
    return Word(characters, _pairs(characters) if len(pairs) < 2 else pairs, len(characters) > 1)


def _is_verb(tokens: list[Token], place: int) -> bool:
    before = tokens[place - 1].lower if place else ""
    if before in _DETERMINERS:
        return False
    return (
        before in _BEFORE_VERBS
        or _PAST_TENSE.fullmatch(tokens[place].lower) is not None
        or (before in _BE and tokens[place].lower.endswith("ing"))
    )


def _is_noun(tokens: list[Token], place: int) -> bool:
    """Whether a light verb is a noun here: "my shift", "the day pass"."""
    before = tokens[max(0, place - 2) : place]
    return tokens[place].lower in _ALSO_NOUNS and any(token.lower in _DETERMINERS for token in before)


def _says_which(tokens: list[Token], place: int) -> bool:
    """Whether a light word tells two things apart here: "the back door", "morning clinic"."""
    opens = tokens[place].lower in _WHICH and (not place or tokens[place - 1].lower in _DETERMINERS)
    return opens and place + 1 < len(tokens) and not is_light(tokens[place + 1])


def _pairs(word: str) -> tuple[str, ...]:
    """A long Chinese word in twos, since its next mention may be cut or shortened differently."""
    if len(word) == 3 and lexicon.is_known_word(word[:2]):
        pieces = [word[:2]] if word[2] in _LIGHT_CHARACTERS else [word[:2], word[2]]
    else:
        pieces = [word[start : start + 2] for start in sorted({*range(0, len(word) - 1, 2), max(0, len(word) - 2)})]
    pieces = [piece for piece in pieces if piece not in _LIGHT] or pieces
    return tuple(ATTRIBUTES.get(piece, piece) if len(piece) > 1 else piece for piece in pieces)


def stated_words(words: tuple[Word, ...]) -> tuple[Word, ...]:
    """A subject's words less its verbs, unless it has nothing else."""
    return tuple(word for word in words if is_attribute(word) or not word.is_action) or words


def terms_of(words: tuple[Word, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(term for word in words for term in word.terms))


def written(words: tuple[Word, ...]) -> str:
    return (
        "".join(word.text if UNSPACED.match(word.text) else f" {word.text} " for word in words)
        .replace("  ", " ")
        .strip()
    )
