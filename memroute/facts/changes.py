"""Finds where a later message changes the value that an earlier one gave, in wording too free to store as a fact.

Neither "the ferry leaves at 08:40" nor "timetable changed, ferry's at 09:25" is surely a fact, but together they leave
no doubt. The later clause gives another value of the same type, and names the earlier subject and no other.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from memroute.facts.claims import ABSURD_RATIO
from memroute.facts.rule_reader import cue, meant_sentences, simplified, split_clauses
from memroute.facts.values import MONEY, parse_value
from memroute.text import lexicon
from memroute.text.dictionary import is_ordinary_word
from memroute.text.tokens import holds, tokenize

_CHANGE = cue(
    r"""(?:mov|chang|updat|revis|reduc|rais|increas|decreas|upgrad|downgrad|reschedul|postpon|relocat)(?:ed|es|ing)
    (?:push|bump|shift|lower|extend|delay|switch|hand)(?:ed|es|ing)|re(?:plac|nam|book|assign)ed|migrated|passed to|cut
    (?:slip|drop|swap)(?:s|ped|ping)?|(?:went|goes|gone|going) (?:up|down)|(?:up|down|back) to|brought forward|upped|→
    now|new(?![^.,]*:)|instead|these days|going forward|from now on|(?:took|takes?|taken|taking) (?:over|on)|agreed
    (?:had to|decided to|will|(?<=')ll) (?:move|push|change|switch|raise|drop|bump)|(?:update|change|correction):
    change of plans?|^after(?= [^.]+ (?:is|are|we))|for good""",
    r"""改|换|变更?|更新|调整?|推迟?|顺?延[期长迟后误]?|提前|挪|搬|迁|转|涨价?|降[低价]?|砍|[上下]调|提高|减少?|缩[减短]
    升级?|重[排置]|接[手管]|现在|以后|今后|往后|最[终后]|新[规价]|放宽|[^\W\d用花收]到了?(?=\d)|一律|统一""",
)
_MONTH, _N = "|".join((*lexicon.MONTHS, *lexicon.MONTH_ABBREVIATIONS)), r"(?:\d\d?|[一二两三四五六七八九十]{1,3})"
_DAY, _NTH = rf"(?:{'|'.join(lexicon.WEEKDAYS)})s?|每?(?:周|星期|礼拜)[一二三四五六日天]", r"\d\d?(?:st|nd|rd|th)"
_DATE = rf"(?:{_MONTH}) (?:{_NTH}|\d\d?(?!\d))|(?:{_NTH}|\d\d?) (?:of )?(?:{_MONTH})|{_NTH}(?! floor)"
_DATE += rf"|(?!may)(?:{_MONTH})|{_N}月(?:{_N}[号日]?)?|\d\d?[号日](?![楼房柜棚库门床厅线桌机车])"
_CLOCK = rf"(?:[上下中]午|[早晚]上|凌晨)?(?:\d\d?:\d\d(?: ?[ap]m)?|\d[\d.]* ?[ap]m|{_N}点(?:半|一刻|\d\d)?)"
_FIGURE = re.compile(
    rf"(?<![a-z\d/._#+=*])(?:(?P<day>{_DAY})|(?P<date>{_DATE})|(?P<clock>{_CLOCK})"
    r"|(?P<number>(?:[$€£¥]|[a-z](?=\d))?\d(?:[\d.,]*\d)?(?:[万千块毛米]\d*|[%元]|[a-z]{1,3})?"
    rf"|{_N}(?:[百千万块]{_N}?)+)"
    r"|(?P<waiting>(?:under|in) review|pending|on hold|blocked|in progress|还?在等?(?:审[批核]?|谈)中?)"
    r"|(?P<done>(?:approved|signed|cancell?ed|unblocked)$|(?:通过|批|签|取消)(?=了|下来)))(?![a-z])",
    re.IGNORECASE,
)
_START = cue(  # from when a change holds, which is no part of its subject or value
    rf"(?:from|as of|starting|effective|since) (?:(?:this|next|last) \w+|today|tomorrow|{_DAY}|{_DATE})(?![^,]* to )",
    rf"从?(?:[这下上本]个?(?:周|月|季度|学期|批)|[今明][天年]|即日|{_DAY}|{_DATE})(?:起|开始)",
)
_FORMER = re.compile(  # the value that is given up: "from 9 to 10", "10 instead of 9", 不是9点，是10点
    r"(?i)(?: from (?=[^,]+ to )|,? instead of |, not |[从由](?=[^,]+[到成为至])|不是(?=[^,]+,而?是))"
    rf"(?:the )?(?P<former>{_FIGURE.pattern}|(?-i:[A-Z]\w+(?: [A-Z]\w+)?))(?:,而?(?=是))?"
)
_LINK = cue(  # what stands before a value that is a name; the group gives its type
    r"""(?P<place>(?:is|are|(?<=')s|be)(?: now)? (?:in|at)|(?:mov|relocat)(?:ed|es|ing) to)
    (?P<person>(?:passed|handed(?: over)?|reassigned|goes|belongs) to|\w+ed by)|(?:switched|changed|migrated) to
    (?:is|are|(?<=')s)(?: now)?(?: on| with| called)?""",
    """(?P<place_>[搬挪改换移转][到去在]|[放定设摆]?(?<!现)在|住在?|去)|(?P<person_>[转交]?给|改?[由归])
    改[成为用走]?|换[成为用]|迁到|[用找]的?是?|是|走|叫""",
)
_NAME = re.compile(r"(?:the )?[A-Z][\w&'-]*(?: [A-Z&][\w'-]*)*|(?=.*[一-鿿])[^\W\d]{2,6}")
_HOLDER = re.compile(
    r"([A-Z][a-z]+(?: [A-Z][a-z]+)?|[一-鿿]{2,3}?)(?:(?: is| has|'s)?(?: now)? (?:(?<=s )(?:our|the)|in charge of|owns"
    r"|leads|runs|(?:took|takes|taken|taking) over|handles|manages|running|handling|leading) |负责(?!人)|接[手管])(.+)"
)
_ASIDE = cue(r"(?:after|since|as|and|this|when|instead|now|these days|going|from|for good)\b.*", ",.*|[了啦哈]+$")
_TIME_OF_DAY = re.compile(rf"^ ?(?:at )?{_CLOCK}")  # after a day, it is part of the value
_DOUBT = cue(  # the clause denies, wishes, tells of one occasion, or is about somebody else's
    r"""^(?:is|are|do|does)|not|never|no|nobody|\w+n't|cant|dont|wont|isnt|wants?|wanted|rather|offer\w*|ask\w*
    thinking|considering|chance|may(?! \d)|can|could|was|were|had|did|paid|tried|once|ago|last (?:year|time|night|week)
    yesterday|today|tonight|tomorrow|this (?:week|\w+day)|only|also|too|another|extra|as well|into|left|so far
    by(?= [$€£]?\d[\d.,]*(?![\d.,:]| ?[ap]m|[snrt][tdh]))|used|spent|his|her|their|you|he|she|they|(?<=\d )\w+ed$""",
    r"""[不没别未想也又剩再他她你您吗昨]|还(?!在)|[今明后][天晚早]|[这本下]周(?![一二三四五六日])|[去前那]年|以前|之前
    上次|[用花收交付]了|[用花收]到|申请|要求|准备|最近|(?:[早晚]上|[上中下]午)(?!\w{1,3}[点:])""",
)
_NARRATION = cue(r"^they(?:'ve|'re)?|(?:was|were)(?= \w+ed )|last (?:night|week)|yesterday", "^他们|又|昨[天晚]")
_WITHDRAWN = cue(  # anywhere in the later message
    r"""declined|refused|rejected|said no|no way|(?:not|never) (?:happening|going to|gonna)|nothing (?:decided|agreed)
    just (?:this|for)|one (?:day|week|night) only|as (?:usual|normal)|back to normal|unchanged|remains?|still|proposal
    ignore|scrap that|my (?:bad|mistake)|misread|after all|draft""",
    "没这回事|没同意|拒绝|驳回|顶回|不变|照旧|照常|还是|就一天|不对|[看听][岔错成]|想法|看看|[?]",
)
_VAGUE = """go get run set book schedule happen make keep put live land final official actually confirm fyi btw ok pls
    please everyone good week per sorry reminder current use need pay give until till onwards permanently daily weekly
    monthly month day hour minute second year decide call serve via through across fit"""
_FILLER = set(lexicon.stems(_VAGUE.split()).values())  # words that tell no subject or attribute from another
_FILLER.update(
    "的了是在到至成为给去由归从起都全部已经就才要得按定设放安排用走有能我们咱这那个一每把被将做等行啦哈啊哦呀和跟"
)
# Most verbs only lead to the value, but "opens" and "closes" give a thing two different dates.
_VERB = re.compile(r"\b(?!start|begin|open|end|clos|finish|expir|renew|arriv|leav)([a-z]+(?:s|ing)) (?:\w\w )?$")
_VERB_ALONE = re.compile(r"(?i)^we(?:'re| are|'ve| have)? (?!had|will|decided)\w+ |[一-鿿]到了?$")  # "we ship", 谈到
_OWN, _LOG = cue("^i|my|mine", "^我(?!们)"), re.compile(r"[\[【(/|=]|^[^,.]*:(?!\d)")
_LONGEST_MESSAGE, _LONGEST_BRIEF, _LONGEST_CLAUSE, _MOST_FIGURES = 400, 140, 90, 5  # the second in bytes


class Change(NamedTuple):
    """A message that replaced the value of another. `old` and `new` are their places among those compared."""

    old: int
    new: int
    clause: str  # the one with the old value; all these texts are simplified
    value: str
    later_value: str
    start: str  # the words that say from when it holds, if any


class _Value(NamedTuple):
    text: str
    type: str  # its kind, and after a space any unit
    before: tuple[str, ...]  # the words on either side
    after: tuple[str, ...]
    clause: str
    former: str


def find_changes(written: Sequence[str], authors: Sequence[str]) -> Iterator[Change]:
    """The messages are in order of time. A change that would fit two different subjects replaces neither."""
    texts = list(map(simplified, written))
    for place, text in enumerate(texts):
        is_brief = len(text.encode()) <= _LONGEST_BRIEF
        may_change = _has_cue(text) or (is_brief and not _LOG.search(text) and _FIGURE.search(text))
        for new in _values(text) if place and may_change and not _WITHDRAWN.search(text) else ():
            if not (has_cue := bool(new.former) or _has_cue(text if is_brief else new.clause)) and not is_brief:
                continue
            fitting = [
                (number, old)
                for number, earlier in enumerate(texts[:place])
                for old in _values(earlier)
                if _is_same_matter(old, new, earlier, has_cue=has_cue)
                and _is_other_value(old, new, earlier)
                and _is_announced(old, new, earlier, text, has_cue=has_cue)
                and (authors[number] == authors[place] or not any(_OWN.search(each.clause) for each in (old, new)))
            ]
            subjects = [{*old.before, *old.after} - {"", *new.before, *new.after} for _, old in fitting]
            if len(dict(fitting)) == len(fitting) and all(each == subjects[0] or not each for each in subjects):
                start = found[0] if (found := _START.search(text)) else ""
                yield from (Change(number, place, old.clause, old.text, new.text, start) for number, old in fitting)


def _has_cue(text: str) -> bool:
    return any(each.search(text) for each in (_CHANGE, _START, _FORMER))


@lru_cache(maxsize=4096)
def _words(text: str) -> tuple[str, ...]:
    """Stems, and single Chinese characters, since names are cut at random. An empty word stands for grammar."""
    words = list[str]()
    for token in tokenize(_CHANGE.sub(" the ", text).replace("'s", "")):
        if token.text.isascii() and (token.lower not in lexicon.FUNCTION_WORDS or token.text in ("US", "IT")):
            stems = map(lexicon.stem, re.findall(r"[a-z\d]+", token.lower))
            words += ["" if stem in _FILLER else stem for stem in stems]
        else:
            is_grammar = (len(token.text) > 1 and token.tag in ("d", "c")) or _FILLER.issuperset(token.text)
            words += [""] if is_grammar or token.text.isascii() else filter(str.isalnum, token.text)
    return tuple(words)


@lru_cache(maxsize=4096)
def _values(text: str) -> tuple[_Value, ...]:
    found, previous = list[_Value](), ""
    is_talk = len(text) <= _LONGEST_MESSAGE and len(_FIGURE.findall(text)) <= _MOST_FIGURES  # and no pasted report
    text = re.sub(r"(postponed|extended|delayed|pushed) (?:until|till)", r"\1 to", text)
    for sentence in meant_sentences(text) if is_talk else ():
        former = match["former"] if (match := _FORMER.search(sentence)) else ""
        for clause in split_clauses(re.sub(r":(?!\d\d|//)", ",", _FORMER.sub("", sentence))):
            rest = _START.sub("", _NARRATION.sub("", clause) if _CHANGE.search(clause) else clause).strip()
            rest = "" if len(rest) > _LONGEST_CLAUSE or _DOUBT.search(_CHANGE.sub(" ", rest)) else rest
            for value, kind, before, after in _spans(rest):
                tail = _words(_ASIDE.sub("", _TIME_OF_DAY.sub("", after)))
                own = _words(_VERB_ALONE.sub("", before))
                own = own if any(own + tail) else _words(before)
                is_bare = not any(own) and sum(map(bool, tail)) < 2 and not kind.endswith("person")
                if is_bare and (kind[-1] in MONEY or _CHANGE.search(f"{previous} {rest}") or previous.endswith("了")):
                    own = _words(previous)  # "the rent went up, it's 950 now"
                found.append(_Value(value, kind, own, tail, clause, former))
            previous = rest
    return tuple(found)


def _spans(clause: str) -> Iterator[tuple[str, str, str, str]]:
    """Each figure, and any person, place or product, with its type and the text on either side."""
    for match in _FIGURE.finditer(clause):
        value = parse_value(match[0])
        unit = value.unit if value else re.sub("[块毛]", "¥", re.sub(r"^[a-z](?=\d)|[\d.,]", "", match[0].lower()))
        kind = f"number {unit}" if match["number"] else str(match.lastgroup)
        yield match[0], kind, clause[: match.start()], clause[match.end() :]
    if (holder := _HOLDER.fullmatch(clause)) and any(_words(holder[1])):
        yield holder[1], "name person", "", holder[2]
    for link in _LINK.finditer(clause, 1):
        name, kind = _ASIDE.sub("", clause[link.end() :]).strip(" 了"), (link.lastgroup or "").rstrip("_")
        if person := re.fullmatch("(.{2,3}?)[在来]?(?:[管跟弄办带]|负责)", name):
            name, kind = person[1], "person"
        if _NAME.fullmatch(name) and not _FIGURE.search(name):
            yield name, f"name {kind}", clause[: link.start()], ""
            return


def _is_other_value(old: _Value, new: _Value, earlier: str) -> bool:
    (old_kind, _, old_unit), (new_kind, _, new_unit) = old.type.partition(" "), new.type.partition(" ")
    if old_kind in ("waiting", "done") or new_kind != old_kind or (new_unit and old_unit and new_unit != old_unit):
        return (old_kind, new_kind) == ("waiting", "done")
    was, now, former = (getattr(parse_value(each), "normal", each.lower()) for each in (old.text, new.text, new.former))
    sizes = sorted(float(each) for each in (was, now) if re.fullmatch(r"\d+(?:\.\d+)?", each))
    is_absurd = bool(new_unit) and len(sizes) == 2 and sizes[1] > ABSURD_RATIO * sizes[0]
    is_repeat = was == now or holds(earlier, new.text) or holds(new.text, old.text)
    return not (is_repeat or is_absurd) and former in ("", was)


def _is_announced(old: _Value, new: _Value, earlier: str, later: str, *, has_cue: bool) -> bool:
    """Without a word of change or a reason, another value is a conflict, or only the next line of a log."""
    if new.type.startswith("name"):  # it could be one more of many, so its own clause must say that it is a change
        return bool(new.former) or _has_cue(new.clause)
    reason = {*_words(later.replace(new.clause, ""))} - {""}
    is_explained = len(reason) > 1 and len(reason.intersection(_words(earlier.replace(old.clause, "")))) < 2
    is_plain = any(old.before) and any(new.before) and not _LOG.search(earlier) and not _OWN.search(new.clause)
    return has_cue or (is_plain and (is_explained or new.type == "done"))


def _is_same_matter(old: _Value, new: _Value, earlier: str, *, has_cue: bool) -> bool:
    """Whether the later clause names the earlier one's subject, and adds no word that could make it another."""
    named = {*new.before, *new.after} - {""}
    shared = named.intersection(old.before + old.after)
    if not (is_english := any(word.isascii() and word.isalpha() for word in shared)) and len(shared) < 2:
        return False
    subject, known = [*filter(None, old.before)] or [*filter(None, old.after)], {"", *_words(earlier)}
    covered = len(named.intersection(subject)) / len(subject)
    first = next((place for place, word in enumerate(new.before) if word in shared), len(new.before))
    start = max((place for place, word in enumerate(new.before[:first]) if not word), default=0)
    phrase, verb = [*filter(None, new.before[start:])], _VERB.search(new.clause.partition(new.text)[0])
    if verb and covered > 0.5 and phrase[-1:] == [lexicon.stem(verb[1])]:
        known.add(phrase[-1])
    outline = "".join("n" if word in named else "-" if word else " " for word in old.before)
    skips_a_word = old.type.startswith("number") and re.search("n-+n", outline)  # "the Acme (marketing) budget"
    if skips_a_word or not known.issuperset([*phrase, *new.after]):
        return False
    if not known.issuperset(new.before[:start]):  # a lead-in is harmless, but "the deposit on" is another subject
        is_part = re.search(rf"(?i)\b(?:of|on|for|at|in) (?:the )?{subject[0][:4]}", new.clause)
        return is_english and set(subject) <= set(phrase) and not is_part
    if subject[0] in named:
        return has_cue or covered >= 0.5
    return has_cue and covered >= 0.5 and (not is_english or is_ordinary_word(subject[0]))
