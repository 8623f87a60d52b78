"""The English clauses that plainly state a fact. A pattern must match the whole clause, or nothing is read."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from memroute.facts.claims import ATTRIBUTES, name_of_attribute
from memroute.facts.values import MONEY, TOKEN, Value, is_hour, parse_value
from memroute.text import lexicon
from memroute.text.dictionary import is_ordinary_word


class Parsed(NamedTuple):
    """What a clause states, in its own words. An empty subject or value is the speaker."""

    subject: str
    attribute: str
    value: str
    changes: bool = False
    ends: bool = False


def _pattern(text: str) -> re.Pattern[str]:
    """A line break separates two alternatives."""
    return re.compile(re.sub(r"\s*\n\s*", "|", text.strip() if "\n" in text else text), re.IGNORECASE)


def _words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


_RARE, _UNCOMMON = 0.7, 0.5
_MOST_WORDS, _LONGEST_HEAD = 5, 14

_OPENING = _pattern(
    r"""
    ^(?:(?:fyi|btw|fwiw|psa|ok|okay|so|and|but|also|anyway|actually|well|oh|hey|hi|yes|yeah|yep|please|heads up
    (?:just a |quick )?(?:reminder|note|update)(?: that)?|(?:can you |could you )?(?:please )?remember(?: that)?) )+
    """
)
_CLOSING = _pattern(r"(?: (?:btw|fyi|though|tho|by the way|everyone|folks|guys|all|sharp|again))+$")
_NOW = _pattern(
    r"""
    ^(?:now|from now on|going forward) |(?<!for)(?<!right) now(?= (?!on$))
    [ ](?:from (?:now|here) on|going forward|these days|instead|for good|permanently|(?<!right )now)$
    """
)

# Words that cannot be part of a subject: verbs that are hardly ever nouns, and words that only point at something.
_NOT_IN_SUBJECT = lexicon.FUNCTION_WORDS | lexicon.PLEASANTRIES | lexicon.TIME_WORDS
_NOT_IN_SUBJECT |= _words(
    """
    im ive id dont cant wont isnt doesnt didnt thats theres its lets still never always already almost maybe like since
    before after unless except without though although cause coz cuz bc one ones thing things stuff something nothing
    everything nobody everyone everybody another others old older previous former original earlier first default usual
    normal typical average best worst better less least many few several whole problem issue question answer reason
    result difference point idea guess example error mine rest total latest newest stable right wrong real actual root
    user users people guy guys man dude way kind sort balance remaining bill friend time
    """
)
_VERBS = frozenset(
    lexicon.stem(word)
    for word in _words(
        """
        say tell think know hear believe mean seem appear assume see get make let go come want need try use ask give
        take keep put find forget remember ensure sure verify confirm suppose realize realise notice bet reckon swear
        mention read write look become wait type add remove install enter select choose bring send spend buy sell owe
        delete save lose win set meet leave arrive join
        """
    )
)
_TIMES_OF_EVENTS = _words("morning afternoon evening night spring summer autumn winter") | {*lexicon.WEEKDAYS}
_NEVER_FIRST = _NOT_IN_SUBJECT - _TIMES_OF_EVENTS - _words("the our my we i they just")
_ACTIONS = _words("download open close run start stop be do have work help") | {"upgrad", "updat"}
_MODIFIERS = _pattern(r"^(?:the|our) |\b(?:current|approved|confirmed|agreed|official|(new|updated|revised)) (?=\w)")
_OWNED_BY = _pattern(r"(?P<part>.+?) (?:for|of|on) (?:the |our )?(?P<whole>.+)")
_POSSESSIVE = _pattern(r"(?P<whole>.+?)(?:'s|(?<=s)') (?P<part>.+)")
_WORD = re.compile(r"[^\W_][\w&+-]*(?:\.\w+)*|#\d+")
_AMOUNT_NOUNS = _words(
    """
    fee rate deposit discount target quota capacity dose threshold timeout allowance bonus retainer quote mortgage
    tuition fare wage pay commission minimum maximum
    """
)
_SYSTEMS = _words("service gateway api server database db library module pipeline queue cluster app system project")
_DATE_NOUNS = _words("release kickoff cutoff renewal eta")
_EVENT_NOUNS = _words(
    """
    meeting offsite retreat party wedding conference workshop summit dinner review demo standup retro kickoff training
    lunch rehearsal call sync cutover migration audit hackathon
    office warehouse studio hq ceremony reception interview hearing class session exam appointment lesson practice
    huddle trip shoot show concert pitch induction flight shift delivery inspection stand-up all-hands breakfast gala
    """
)
_OWN_ATTRIBUTES = _words("phone email birthday salary rent address manager")
# Alone, these could be of anything.
_VAGUE = _words(
    "price budget limit date time deadline version status owner place address code number name port maximum minimum"
)

_REST = r"(?:[\w&.-]|'(?!(?:s|m|re|ve|ll|d)\b))*"  # of a word: "O'Brien" is one, but "Tom's" and "I'm" are two
PROPER = rf"(?-i:(?:\d{{1,4}}[a-z]? )?[A-ZÀ-Þ]{_REST}(?: (?:(?:of|de|la|van|&) )?[A-ZÀ-Þ0-9]{_REST}){{0,3}})"
_PERSON = rf"@?(?P<person>{PROPER}(?: team)?|[a-z]{{2,15}})"
_BE = r"(?: (?:is|are|will be|remains|stays)|'s)(?: (?:still|currently|officially))?"
_HAS = r"(?:'s| has| have| is| are)?(?: (?:been|got|being|just|officially))*"

# A value is stated as subject, link, value and tail: "the demo | has moved to | 3pm | because of the strike".
CHANGED = (
    r"(?:(?:mov|chang|updat|revis|reduc|rais|increas|decreas|upgrad|downgrad|reschedul|postpon|push|bump|shift|lower"
    r"|extend|delay|switch|slipp|dropp|relocat|migrat|renam|upp|trimm|pull|swapp|shorten|rebook|bring)(?:e?d|ing|e?s)"
    r"|cut|cutting|reset|brought|rose|fell|(?:went|goes|gone|going|put)(?= (?:up|down|back)))"
)
_PARTICLE = r"(?: (?P<particle>back|up|down|forward|out|off|over))?(?: from .{1,30}?(?= to ))?"
# The attribute that a verb names. The verbs with none say no more than "is".
_VERB_ATTRIBUTES = {
    lexicon.stem(verb): attribute.strip("-")
    for attribute, *verbs in map(
        str.split,
        """
        - start begin kick run happen meet come go train live set fix book schedule plan confirm lock held keep store
        price cost price worth charge
        deadline due
        end end finish
        opening open
        closing close shut
        expiry expire
        renewal renew
        launch launch ship
        departure leave depart
        arrival arrive
        """.strip().splitlines(),
    )
    for verb in verbs
}
_LINK = _pattern(
    r"(?P<subject>.+?)(?P<be>(?:'s|'re| (?:is|are|will|be|has|have|been|being|got|remains|stays))*)"
    r"(?: (?:still|currently|officially|just|all|always|usually))?(?: (?:be|been))?"
    rf"(?: (?:(?P<changed>{CHANGED})|(?P<verb>[a-z]{{2,}}ed|set|held|kept|due|worth|paid|coming|running|happening"
    r"|(?:start|begin|kick|run|happen|meet|come|goe|train|live|cost|end|finishe|open|close|shut|expire|renew|launche"
    r"|ship|leave|depart|arrive)s|start|open|close|cost)))?"
    rf"{_PARTICLE}(?: (?P<preposition>to|at|on|in|for|by|with|through))?(?: ?(?P<sign>→|-+>|=>|=|:))? "
)
_CHANGER = _pattern(rf"(?:(?:we|i|they)(?:'ve|'re|'m| have| are| am)? )?(?:just |had to )?{CHANGED} ")
_DOES_CHANGE = _pattern(rf"{_CHANGER.pattern}(?P<subject>.+?){_PARTICLE} to ")
_MONTH_OR_DAY = "|".join((*lexicon.MONTH_NUMBERS, *(day[:3] for day in lexicon.WEEKDAYS)))
_VALUE_START = re.compile(rf"(?<= )(?:[$€£¥#\dA-Z]|[a-z.+-]*[\d@]|{_MONTH_OR_DAY}|(?:the|every|next|this|noon|room)\b)")
_TAIL = _pattern(
    r"(?: (?:every (?:day|morning|week)|daily|weekly|monthly|each|in total|on weekdays|please|pls|as usual"
    r"|this (?:year|season|term)|(?:as|since|due to|cos|cause) (?!of|well)[a-z].*"
    r"|(?P<old>(?:instead of|rather than|not) .+)))+$"
)
_ENDED = _pattern(r"(?<=\w)(?: (?:is|are)|'s)(?: no longer|(?:n't| not)(?= .+ any ?more$))| any ?more$")
_REPLACES = _pattern(r"(?P<subject>.+?) (?P<value>v\d[\d.]*) (?:replaces|supersedes) v\d[\d.]*")
_HOUR = r"(?:\d[\d:.]* ?(?:[ap]m)?|noon)"
_DAY_AND_TIME = [
    _pattern(rf"(?P<date>.+?),? (?:at )?(?P<time>{_HOUR})"),
    _pattern(rf"(?P<time>{_HOUR}) (?:on )?(?P<date>.+)"),
]
_PLACE = _pattern(
    r"""
    (?:the |our )?(?:room|building|hall|studio|floor|gate|bay|ward) [a-z]?-?\d{0,4}[a-z]?
    (?:the |our )?(?:[\w']+ ){0,2}(?:\w*room|hall|office|floor|kitchen|canteen|cafeteria|lobby|reception|studio|gym|shed
    """.rstrip()
    + r"|garage|basement|car park|warehouse|drawer|cupboard|cabinet|shelf|locker|cent(?:re|er)|hotel|church|pub|annex)"
)
_AND_PLACE = _pattern(rf"(?P<when>.+?) (?:in|at) (?P<place>{_PLACE.pattern})")
_TITLED = _pattern(r"(?:mr|mrs|ms|miss|dr|prof)\b")
_STATUS = _pattern(
    r"""
    (?:in|under) (?:review|progress|testing|production|beta|negotiation)|on hold|blocked|paused|pending|approved
    rejected|cancell?ed|postponed|signed(?: off)?|shipped|delivered|launched|live|completed?
    """
)
_HAS_STATUS = _pattern(
    rf"(?P<subject>.+?)(?:{_BE}|:| has been| have been| got| was| went) (?P<value>{_STATUS.pattern})"
)

_IN_CHARGE = r"(?:responsible for|in charge of)"
_TAKES_OVER = r"(?P<change>(?:took|takes|taken|taking) over)"
_FROM = r"(?: from @?\w+(?: \w+)?)?"
_OWNERS = [
    _pattern(rf"{_PERSON} (?:owns|leads|manages|maintains|handles|is {_IN_CHARGE}) (?P<thing>.+)"),
    _pattern(rf"{_PERSON}{_HAS} {_TAKES_OVER} (?P<thing>.+?){_FROM}"),
    _pattern(rf"(?P<person>)i(?:'?m| am|'ve| have)? (?:{_TAKES_OVER}|{_IN_CHARGE}) (?P<thing>.+?){_FROM}"),
    _pattern(rf"{_PERSON} is (?:the|our) (?P<change>new )?(?:owner|lead|pm) (?:of|for|on) (?P<thing>.+)"),
    _pattern(rf"(?P<thing>.+?){_BE} (?:owned|led|managed|maintained) by @?(?P<person>{PROPER}(?: team)?)"),
    _pattern(rf"(?P<thing>.+?){_HAS} (?P<change>handed(?: over)?|reassigned) to {_PERSON}"),
    _pattern(rf"{_PERSON} (?P<end>no longer) (?:owns|leads|manages|maintains|handles) (?P<thing>.+)"),
    _pattern(rf"{_PERSON} is (?P<end>no longer) {_IN_CHARGE} (?P<thing>.+)"),
]
_GROUP = r"(?P<target>.+ (?:team|squad|committee|department))"
_NO_LONGER = r"(?: (?P<end>no longer))?"
_RELATIONS = [
    ("depends on", _pattern(rf"(?P<source>.+?){_NO_LONGER} (?:depends|relies) on (?P<target>.+)")),
    ("member of", _pattern(rf"(?P<source>.+?)(?: is| am|'m){_NO_LONGER} a member of (?P<target>.+)")),
    ("member of", _pattern(rf"(?P<source>.+?)(?: is| am|'m){_NO_LONGER} (?:on|in|part of) {_GROUP}")),
    ("member of", _pattern(rf"(?P<source>.+?)(?: has| have|'ve)?(?: just)? (?:joined|(?P<end>left)) {_GROUP}")),
]

_SOFTLY = r"(?: (?:just|also|still|really|actually|finally|recently|currently|severely|very|absolutely))*"
_I, _I_AM = rf"i(?:'ve| have)?{_SOFTLY}", rf"(?:i'?m|i am){_SOFTLY}"
_JOB = (
    r"(?:(?!big|huge|bit|little|total|new|good|bad|long|former|\w+'s)[a-z-]+ ){0,2}(?:engineer|developer|programmer"
    r"|designer|manager|teacher|nurse|doctor|lawyer|accountant|analyst|scientist|researcher|student|chef|architect"
    r"|consultant|writer|editor|director|administrator|sysadmin|professor|pharmacist|dentist|therapist|electrician"
    r"|plumber|mechanic|photographer|journalist|translator|recruiter|technician|specialist|artist|musician|farmer)"
)
_DIET = r"(?:an? )?(?P<value>vegan|vegetarian|pescatarian|(?:lactose|gluten|dairy)[ -](?:intolerant|free))"
_AILMENT = r"(?P<value>(?:type [12] )?diabet(?:es|ic)|asthma(?:tic)?|co?eliac|epilep(?:sy|tic)|colou?r ?blind|adhd)"
_VALUE, _A_JOB = r"(?P<value>.+?)", r"(?:a|my)(?: new)? job"
# The attribute, the type of its value, and the wording. A group named "change" or "end" says what happened.
_PROFILE = [
    (attribute, kind, _pattern(wording))
    for attribute, kind, wording in [
        ("name", "person", rf"(?:my name is|my name's|(?:you can )?call me|i go by) {_VALUE}"),
        ("lives in", "place", rf"(?:{_I} live|{_I_AM} (?:living|based)) (?:in|at) {_VALUE}"),
        ("lives in", "city", rf"{_I} (?P<change>moved|relocated)(?: back| house)?(?: from {PROPER})? to {_VALUE}"),
        ("lives in", "city", rf"{_I} (?P<end>moved (?:out of|away from)) {_VALUE}"),
        ("comes from", "place", rf"(?:{_I_AM}(?: originally)? from|i grew up in) {_VALUE}"),
        ("works at", "place", rf"(?:{_I} work(?: as an? [a-z ]+?)? (?:at|for)|{_I_AM} an? {_JOB} at) {_VALUE}"),
        ("works at", "place", rf"{_I_AM} working (?:at|for) {_VALUE}"),
        ("works at", "place", rf"{_I} (?P<change>started(?: work(?:ing)?)?|(?:started|got) {_A_JOB}) at {_VALUE}"),
        ("role", "job", rf"{_I_AM} an? (?P<value>{_JOB})(?: at {PROPER})?"),
        ("role", "job", rf"(?:{_I} work as|my (?:job|role|job title) is)(?: an?)? {_VALUE}(?: (?:at|for) {PROPER})?"),
        ("role", "job", rf"{_I}(?: got| was| been)? (?P<change>promoted) to {_VALUE}"),
        ("allergic to", "things", rf"{_I_AM} allergic to {_VALUE}"),
        ("allergic to", "things", rf"i have an? (?:severe |mild |bad )?{_VALUE} allergy"),
        ("drives", "place", rf"{_I} drive an? (?-i:[a-z]+ )?(?P<value>{PROPER})"),
        ("diet", "any", rf"{_I_AM} {_DIET}"),
        ("has condition", "any", rf"(?:{_I_AM}|i have) {_AILMENT}"),
        ("avoids", "things", rf"i (?:don't|do not|can't|cannot|never) (?:eat|drink) {_VALUE}"),
        ("prefers", "things", rf"{_I} prefer {_VALUE}(?: (?:to|over) \w+)?"),
        ("likes", "things", rf"i{_SOFTLY} (?:love|like|enjoy) {_VALUE}"),
        ("dislikes", "things", rf"{_I} (?:hate|dislike|can't stand) {_VALUE}"),
    ]
]
_FAVOURITE = _pattern(rf"my (?P<attribute>favou?rite [a-z]+) is {_VALUE}")
_CALLED = _pattern(
    r"(?:my (?P<whose>[a-z]+)(?:'s name is|(?:'s| is) (?:called|named))|i have an? (?P<what>[a-z]+) (?:called|named))"
    rf" (?P<value>{PROPER})"
)
_INTRODUCTION = re.compile(r"(?:I'm|I am) (?P<value>[A-Z][a-z]{1,15}(?: [A-Z][a-z]{1,15})?)")
_NATIONALITY = re.compile(r"(?:ian|ish|ese|can|man|ch|ed|ing)$")
_DENIAL = _pattern(r"^i(?:'?m| am)? (?:no longer|(?:not|don't|do not)(?= .+ any ?more$))| any ?more$")
_LEFT = _pattern(
    rf"{_I} (?:(?:left|quit|resigned from)(?P<job> my job at)?|(?P<work>stopped working (?:at|for))) {_VALUE}"
)
_JOINED = _pattern(rf"{_I} joined (?P<value>{PROPER}) as an? (?P<role>{_JOB})")
_UNSAID_SPEAKER = _pattern(r"^(?=(?:just|finally) (?:moved to|started at|got promoted))|^ive ")
# It adds nothing to a fact about the speaker, and takes nothing away.
_ASIDE = re.compile(
    r" (?:too|as well|recently|for (?:work|uni|a new job)|with my [a-z ]+"
    r"|(?:a (?:few|couple of)|\w+) (?:day|week|month)s? ago)$"
)
_LIST = _pattern(r",? and |, | or ")
_ARTICLE = _pattern(r"^(?:the|our) ")


# A clause can match the patterns above only if it has one of these words, which spares most clauses all of them.
_SPEAKER_CUES = _words(
    """
    name call go live living based moved relocated from grew work working job started role promoted allergic allergy
    drive eat drink prefer love like enjoy hate dislike stand left quit resigned joined favourite favorite
    called named
    """
)
_RELATION_CUES = _words(
    """
    owns leads manages maintains handles responsible charge over owner pm lead owned led managed maintained handed
    reassigned depends relies member team squad committee department
    """
)
_PERSONAL_WORDS = _words("i im ive my me just finally")
_SPEAKS = _pattern(
    rf"\b(?:i'?m|i am|i have|ive|my name|call me|(?:just|finally) (?:moved|started|got))\b"
    rf"|\b(?:i|i've|my)(?: [a-z']+){{0,3}}? (?:{'|'.join(sorted(_SPEAKER_CUES))})\b"
)
_VALUE_CUES = {word.split()[-1] for word in ATTRIBUTES if word.isascii()} - lexicon.FUNCTION_WORDS - {"like"}
_STATUS_WORDS = {*re.findall("[a-z]{3,}", _STATUS.pattern), "cancelled", "canceled", "complete"}
_VALUE_CUES |= _EVENT_NOUNS | _STATUS_WORDS - {"off"}
_VALUE_CUES |= {*lexicon.MONTHS, *(day + s for day in lexicon.WEEKDAYS for s in ("", "s")), "noon", "our"}
_VALUE_CUES |= _words("moved switched changed migrated renamed mr mrs ms dr room hall office floor drawer cupboard")
_LETTERS, _FIGURE = re.compile("[a-z]+"), re.compile(r"(?<![a-z\d])[vq]?\d|\bmy [a-z ]+(?:'s| is) ")


def _readers(text: str) -> Sequence[Callable[[str], Iterator[Parsed]]]:
    words = set(_LETTERS.findall(lower := text.lower()))
    is_personal = not _PERSONAL_WORDS.isdisjoint(words) and bool(_SPEAKS.search(lower))
    has_value = not _VALUE_CUES.isdisjoint(words) or bool(_FIGURE.search(lower))
    has_relation = not _RELATION_CUES.isdisjoint(words)
    return [_about_speaker] * is_personal + [_owner, _relation] * has_relation + [_status, _value] * has_value


def may_state(text: str) -> bool:
    """A quick test that is false only if no clause of the text can be parsed."""
    return bool(_readers(text))


def parse(clause: str) -> list[Parsed]:
    """What the clause states, if it has one of the plain forms."""
    if not (readers := _readers(clause)):
        return []
    clause, changes = _NOW.subn("", _CLOSING.sub("", _OPENING.sub("", clause)))
    for read in readers:
        if found := list(read(clause)):
            return [each._replace(changes=True) for each in found] if changes else found
    return []


def has_name(phrase: str) -> bool:
    """Whether a word of it singles something out: it is rare, holds a digit, or has a capital for no other reason."""
    for place, word in enumerate(phrase.split()):
        rarity = lexicon.rarity(lexicon.stem(word.lower()))
        if (word[0].isupper() and (place or not word[1:].islower())) or any(map(str.isdigit, word)):
            return True
        if rarity >= _RARE or (word[0].isupper() and rarity >= _UNCOMMON and not is_ordinary_word(word)):
            return True
    return False


def _noun_phrase(text: str, most: int = _MOST_WORDS) -> str | None:
    """The text without its article, if every word of it could be part of the name of something."""
    text = _ARTICLE.sub("", text)
    words = text.split()
    if not 0 < len(words) <= most or words[0].isdigit():
        return None
    for place, word in enumerate(words):
        lower, is_capitalised = word.lower(), place > 0 and word[0].isupper() and word != "I"
        is_verb = (lexicon.stem(lower) in _VERBS and lower not in _EVENT_NOUNS) or (
            len(lower) > 4 and lower.endswith("ed") and lower[-3] != "e"
        )
        says_when = lower in _TIMES_OF_EVENTS and place < len(words) - 1
        if not _WORD.fullmatch(word) or (
            not is_capitalised and not says_when and (is_verb or lower in _NOT_IN_SUBJECT)
        ):
            return None
    return text


def _name(text: str, *, is_lower_case_enough: bool = True) -> str | None:
    """The name of a person, place or company."""
    if re.fullmatch(PROPER, text := _ARTICLE.sub("", text)):
        return None if text.split()[0].lower() in _NOT_IN_SUBJECT else text
    return _noun_phrase(text, 2) if is_lower_case_enough else None


def _about_speaker(clause: str) -> Iterator[Parsed]:
    clause = _ASIDE.sub("", _UNSAID_SPEAKER.sub("I ", clause))
    if not clause.lower().startswith(("i ", "i'", "im ", "my ", "call me ", "you can call me ")):
        return
    if match := _LEFT.fullmatch(clause):  # it ends whichever of the two had this value
        for name in _profile_values(match["value"], "place"):
            yield Parsed("", "works at", name, changes=True, ends=True)
            if not (match["job"] or match["work"]):
                yield Parsed("", "lives in", name, changes=True, ends=True)
        return
    if match := _JOINED.fullmatch(clause):
        yield from (Parsed("", "works at", match["value"], True), Parsed("", "role", match["role"], True))
    if match := _CALLED.fullmatch(clause):
        yield Parsed("", f"{match['whose'] or match['what']}'s name".lower(), match["value"])
    if (match := _FAVOURITE.fullmatch(clause)) and (value := _name(match["value"])):
        yield Parsed("", match["attribute"].lower(), value)
    if (match := _INTRODUCTION.fullmatch(clause)) and _name(match["value"]) and not _NATIONALITY.search(match["value"]):
        yield Parsed("", "name", match["value"])
    denial = _DENIAL.search(clause)
    if ends := bool(denial and not denial.start()):
        clause = ("I'm" if denial and "m" in denial[0][:4] else "I") + _DENIAL.sub("", clause)
    for attribute, kind, pattern in _PROFILE:
        if match := pattern.fullmatch(clause):
            has_ended = ends or "end" in match.groupdict()
            changes = has_ended or bool(match.groupdict().get("change"))
            yield from (Parsed("", attribute, v, changes, has_ended) for v in _profile_values(match["value"], kind))


def _profile_values(text: str, kind: str) -> list[str]:
    if kind == "any":
        return [text]
    if kind in ("things", "job"):
        found = [None if _ARTICLE.match(each) else _noun_phrase(each, 3) for each in _LIST.split(text)]
        things = [each for each in found if each and each[0].isalpha() and not _is_action(each)]
        return things if len(things) == len(found) else []
    name = _name(text)
    # In lower case, "I live in fear" and "call me later" have the same form as a fact.
    return [name] if name and (name[0].isupper() or (not _ARTICLE.match(text) and _is_name_in_lower_case(name))) else []


def _is_action(phrase: str) -> bool:
    """Such as "download files", "really bad" or "that thingie": not the name of something to like."""
    words = phrase.lower().split()
    return words[-1].endswith(("ly", "thingie", "thingy")) or lexicon.stem(words[0]) in _ACTIONS


def _is_name_in_lower_case(text: str) -> bool:
    return not is_ordinary_word(text.split()[0])


def _owner(clause: str) -> Iterator[Parsed]:
    for pattern in _OWNERS:
        if (match := pattern.fullmatch(clause)) and (thing := _noun_phrase(match["thing"], 4)):
            person, found = match["person"], match.groupdict()
            if not person or (_name(person) and (person[0].isupper() or _is_name_in_lower_case(person))):
                yield Parsed(thing, "owner", person, bool(found.get("change")), "end" in found)
                return


def _relation(clause: str) -> Iterator[Parsed]:
    for attribute, pattern in _RELATIONS:
        if match := pattern.fullmatch(clause):
            source = "" if match["source"].lower() == "i" else _noun_phrase(match["source"], 3)
            targets = [_noun_phrase(each, 3) or "" for each in _LIST.split(match["target"])]
            if source is not None and all(targets) and (attribute == "member of" or _is_dependency(source, targets)):
                yield from (Parsed(source, attribute, each, bool(match["end"]), bool(match["end"])) for each in targets)
                return


def _is_dependency(source: str, targets: list[str]) -> bool:
    """Between systems or projects: "speed depends on the hardware" is a figure of speech."""
    is_noun = bool(source) and not any(word.endswith(("ly", "ing")) for word in source.split()[1:])
    return is_noun and any(has_name(each) or each.split()[-1].lower() in _SYSTEMS for each in (source, *targets))


def _status(clause: str) -> Iterator[Parsed]:
    if "es v" in clause.lower() and (match := _REPLACES.fullmatch(clause)) and (name := _noun_phrase(match["subject"])):
        yield Parsed(name, "version", match["value"], changes=True)
    elif clause.rpartition(" ")[2].lower() in _STATUS_WORDS and (match := _HAS_STATUS.fullmatch(clause)):
        subject = _subject(match["subject"])
        if subject and name_of_attribute(subject.attribute) in ("", "status") and has_name(subject.name):
            yield Parsed(subject.name, "status", match["value"], changes=True)


class _Subject(NamedTuple):
    name: str  # empty for the speaker
    attribute: str  # if a word gives one
    is_new: bool
    is_owned: bool  # by "my", "our" or a possessive


class _Link(NamedTuple):
    """What the words before a value say."""

    subject: _Subject
    preposition: str
    changes: bool
    has_verb: bool
    moves: bool = False


def _value(clause: str) -> Iterator[Parsed]:
    first = clause.partition(" ")[0].partition("'")[0].lower()
    if first in _NEVER_FIRST or (first in ("i", "we", "they") and not _CHANGER.match(clause)):
        return
    if ends := bool((ended := _ENDED.search(clause)) and ended.end() < len(clause)):
        clause = _ENDED.sub(lambda found: " is" * (found.end() < len(clause)), clause)
    for start in islice(_VALUE_START.finditer(clause), _MOST_WORDS):
        if clause.count(" ", 0, start.start()) > _LONGEST_HEAD:
            return
        if link := _link(clause[: start.start()]):
            text = clause[start.start() :]
            tail = _TAIL.search(text)
            link = link._replace(changes=link.changes or ends or bool(tail and tail["old"]))
            if values := list(_values(link, text[: tail.start()] if tail else text)):
                yield from (Parsed(link.subject.name, *each, link.changes, ends) for each in values)
                return


def _link(head: str) -> _Link | None:
    if match := _DOES_CHANGE.fullmatch(head):
        subject = _subject(match["subject"])
        return subject and _Link(subject, "to", changes=True, has_verb=True)
    if not (match := _LINK.fullmatch(head)) or not (subject := _subject(match["subject"])):
        return None
    verb, preposition, be = ((match[name] or "").lower() for name in ("verb", "preposition", "be"))
    is_present = bool(be) and be.split()[-1] not in ("has", "have", "got", "been")
    if ">" in (sign := match["sign"] or "") or sign == "→" or (match["changed"] or match["particle"] == "down"):
        moves = (match["changed"] or "").lower().startswith(("mov", "reloc", "go", "went"))
        return _Link(subject, "to", changes=True, has_verb=True, moves=moves) if sign or preposition == "to" else None
    named = _VERB_ATTRIBUTES.get(lexicon.stem(verb)) if verb else ""
    is_past = verb.endswith("ed") and not (is_present or (named == "" and preposition == "for"))
    if is_past or (be and not (is_present or verb)) or (preposition == "to" and verb != "set"):
        return None
    if (attribute := verb if named is None else named) and attribute != name_of_attribute(subject.attribute):
        if subject.name:
            subject = subject._replace(name=f"{subject.name} {subject.attribute}".strip(), attribute=attribute)
        elif attribute != "price":
            subject = subject._replace(attribute=f"{subject.attribute} {attribute}")
    return _Link(subject, preposition, subject.is_new, bool(be or verb or sign))


def _subject(text: str) -> _Subject | None:
    is_new, first = any(_MODIFIERS.findall(text)), text.partition(" ")[0].lower()
    text = _MODIFIERS.sub("", text)
    if first == "my":
        own = text[3:].lower()
        return (
            _Subject("", own, is_new, is_owned=True)
            if name_of_attribute(own) in _OWN_ATTRIBUTES or _noun_phrase(own, 3)
            else None
        )
    if match := _POSSESSIVE.fullmatch(text) or _OWNED_BY.fullmatch(text):
        text = f"{match['whole']} {match['part']}"
    words = text.split()
    size = next((size for size in (3, 2, 1) if " ".join(words[-size:]).lower() in ATTRIBUTES), 0)
    size = size or int(bool(words) and words[-1].lower() in _AMOUNT_NOUNS | _DATE_NOUNS)
    if size >= len(words):  # "the rent" is a thing by itself
        size = 0
        if name_of_attribute(text) in _VAGUE:
            return None
    name = _noun_phrase(" ".join(words[: len(words) - size]))
    is_owned = first == "our" or bool(match and match.re is _POSSESSIVE)
    return _Subject(name, " ".join(words[len(words) - size :]).lower(), is_new, is_owned) if name else None


def _values(link: _Link, text: str) -> Iterator[tuple[str, str]]:
    """The attribute and value, if the type of the value suits the subject. A day, a time and a room give one each."""
    attribute = link.subject.attribute
    last = (attribute or link.subject.name).split()[-1].lower()
    known = ATTRIBUTES.get(attribute)
    unit = known.unit if known else "amount" if last in _AMOUNT_NOUNS or last == "rent" else ""
    takes_place = is_event(last) or attribute in ("opening", "closing", "end", "departure", "arrival")
    if unit == "token":
        yield from [(attribute, text)] if TOKEN.fullmatch(text) and (link.has_verb or text.isdigit()) else []
    elif known and unit in ("person", "place", "text", "status"):
        if (
            link.has_verb
            and (link.subject.name or known.name in _OWN_ATTRIBUTES)
            and (name := _place(text) or _name(text, is_lower_case_enough=False))
        ):
            yield attribute, name
    elif (
        is_hour(text)
        and unit in ("", "date")
        and (takes_place or unit or link.preposition == "at")
        and link.preposition != "in"
    ):
        yield from [(attribute or "time", text)] if takes_place or link.has_verb else []
    elif value := parse_value(text):
        if _suits(value, unit, link, text, takes_place=takes_place):
            implied = "time" if value.unit == "clock" else value.kind
            yield attribute or ("price" if value.unit[:1] in MONEY else implied), text
    elif unit in ("", "date") and (link.has_verb or takes_place) and (found := list(_day_and_time(link, text))):
        yield from found
    elif link.has_verb and not unit and (name := _name(text, is_lower_case_enough=False) or _place(text)):
        is_place = takes_place or bool(_place(text))
        if link.preposition in ("at", "in", "on", "to") and is_place:
            yield attribute or "place", name
        elif link.preposition in ("", "to", "with", "through", "on") and name[0].isupper() and not takes_place:
            # "Ann moved to Bristol" and "the newsletter moved to Buttondown" have one form.
            is_clear = link.subject.is_owned or link.changes or _TITLED.match(name)
            yield from [(attribute, name)] if is_clear and not link.moves else []


def _day_and_time(link: _Link, text: str) -> Iterator[tuple[str, str]]:
    attribute = link.subject.attribute
    if (match := _AND_PLACE.fullmatch(text)) and (found := list(_values(link, match["when"]))):
        yield from [*found, (attribute or "place", _ARTICLE.sub("", match["place"]))]
    for match in filter(None, (pattern.fullmatch(text) for pattern in _DAY_AND_TIME)):
        day, time = parse_value(match["date"]), parse_value(match["time"])
        if day and day.unit == "date" and (is_hour(match["time"]) or (time and time.unit == "clock")):
            yield from ((attribute or name, match[name]) for name in ("date", "time"))
            return


def _place(text: str) -> str | None:
    return _ARTICLE.sub("", text) if _PLACE.fullmatch(text) else None


def is_event(subject: str) -> bool:
    """Only what takes place somewhere, or stands there: "Firefox is in English" gives no place."""
    last = subject.split()[-1].lower()
    return last in _EVENT_NOUNS or last.removesuffix("s") in _EVENT_NOUNS


def _suits(value: Value, unit: str, link: _Link, text: str, *, takes_place: bool) -> bool:
    if unit == "version":
        return value.kind == "version" or (value.kind == "amount" and not value.unit and link.has_verb)
    if value.kind == "date":
        return unit in ("", "date") and (link.has_verb or takes_place or bool(unit)) and link.preposition != "with"
    if value.kind == "version":
        return not unit and link.has_verb and text[0] in "vV"
    if (unit and unit not in (value.kind, value.unit)) or link.preposition not in ("", "at", "to"):
        return False
    if unit:
        return link.has_verb or bool(value.unit) or link.subject.attribute == "budget"
    if value.unit[:1] in MONEY:
        return link.has_verb
    # "the drive is 250GB" and "usage is 90%" are readings of a moment, unless they are somebody's or were changed.
    is_telling = value.unit not in ("", "bytes", "%") or link.subject.is_owned or link.preposition == "to"
    return value.kind == "amount" and link.has_verb and is_telling
