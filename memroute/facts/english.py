"""The English clauses that plainly state a fact. A pattern must match the whole clause, or nothing is read."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memroute.facts.claims import ATTRIBUTES
from memroute.facts.values import MONEY, TOKEN, Value, parse_value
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
_MOST_WORDS = 5

_OPENING = _pattern(
    r"""
    ^(?:(?:fyi|btw|fwiw|psa|ok|okay|so|and|but|also|anyway|actually|well|oh|hey|hi|yes|yeah|yep|please|heads up
    (?:just a |quick )?(?:reminder|note|update)(?: that)?|(?:can you |could you )?(?:please )?remember(?: that)?) )+
    """
)
_CLOSING = _pattern(r"(?: (?:btw|fyi|though|too|as well|by the way|everyone|folks|guys|sharp|again))+$")
_NOW = _pattern(r"^now | (?:from now on|going forward|these days|instead|now)$|(?<!for)(?<!right) now(?= )")

# Words that cannot be part of a subject: verbs that are hardly ever nouns, and words that only point at something.
_NOT_IN_SUBJECT = lexicon.FUNCTION_WORDS | lexicon.PLEASANTRIES | lexicon.TIME_WORDS
_NOT_IN_SUBJECT |= _words(
    """
    im ive id dont cant wont isnt doesnt didnt thats theres its lets still never always already almost maybe like since
    before after unless except without though although cause coz cuz bc one ones thing things stuff something nothing
    everything nobody everyone everybody another others old older previous former original earlier first default usual
    normal typical average best worst better less least many few several whole problem issue question answer reason
    result difference point idea guess example error mine rest total latest newest stable right wrong real actual root
    user users people guy guys man dude way kind sort
    """
)
_VERBS = frozenset(
    lexicon.stem(word)
    for word in _words(
        """
        say tell think know hear believe mean seem appear assume see get make let go come want need try use ask give
        take keep put find forget remember ensure sure verify confirm suppose realize realise notice bet reckon swear
        mention show read write look become wait type add remove install enter select choose
        """
    )
)
_ACTIONS = _words("download open close run start stop be do have work help") | {"upgrad", "updat"}
_MODIFIERS = _pattern(r"^(?:the|our) |\b(?:current|approved|confirmed|agreed|official|(new|updated|revised)) (?=\w)")
_OWNED_BY = _pattern(r"(?P<part>.+?) (?:for|of|on) (?:the |our )?(?P<whole>.+)")
_POSSESSIVE = _pattern(r"(?P<whole>.+?)(?:'s|(?<=s)') (?P<part>.+)")
_WORD = re.compile(r"[^\W_][\w&+-]*(?:\.\w+)*|#\d+")
_AMOUNT_NOUNS = _words("fee rate deposit discount target quota capacity dose threshold timeout allowance bonus")
_SYSTEMS = _words("service gateway api server database db library module pipeline queue cluster app system project")
_DATE_NOUNS = _words("release kickoff cutoff renewal eta")
_EVENT_NOUNS = _words(
    """
    meeting offsite retreat party wedding conference workshop summit dinner review demo standup retro kickoff training
    lunch rehearsal call sync cutover migration audit hackathon
    office warehouse studio hq ceremony reception interview hearing class session
    """
)
_OWN_ATTRIBUTES = _words("phone email birthday salary rent address")

_REST = r"(?:[\w&.-]|'(?!(?:s|m|re|ve|ll|d)\b))*"  # of a word: "O'Brien" is one, but "Tom's" and "I'm" are two
_PROPER = rf"(?-i:(?:\d{{1,4}}[a-z]? )?[A-ZÀ-Þ]{_REST}(?: (?:(?:of|de|la|van|&) )?[A-ZÀ-Þ0-9]{_REST}){{0,3}})"
_PERSON = rf"@?(?P<person>{_PROPER}(?: team)?|[a-z]{{2,15}})"
_BE = r"(?: (?:is|are|will be|remains|stays)|'s)(?: (?:still|currently|officially))?"
_HAS = r"(?:'s| has| have| is| are)?(?: (?:been|got|being|just|officially))*"
_CHANGED = (
    r"(?:(?:mov|chang|updat|revis|reduc|rais|increas|decreas|upgrad|downgrad|reschedul|postpon|push|bump|shift|lower"
    r"|extend|delay|switch|slipp|dropp|relocat)(?:e?d|ing|e?s)|cut"
    r"|(?:went|goes|gone|going) (?:up|down)|brought forward)"
)
_DIRECTION = r"(?: (?:back|up|down|forward|out))?(?: from .{1,30}?)? to (?P<value>.+)"
_EVENTS = {"due": "deadline", "cost": "price", "start": "start", "begin": "start", "end": "end", "open": "opening"}
_EVENTS |= {"close": "closing", "expire": "expiry", "launche": "launch", "ship": "launch"}

_STATES = _pattern(rf"(?P<subject>.+)(?:{_BE}|:) (?:(?:set|scheduled|booked) for |(?P<verb>due) )?(?P<value>.+)")
_HAPPENS = _pattern(
    r"(?P<subject>.+?) (?:(?P<verb>cost|start|begin|end|open|close|expire|launche|ship)s|due(?= )) (?P<value>.+)"
)
_BARE = _pattern(r"(?P<subject>.+?) (?P<value>[$€£¥v]?\d.*)")
_WAS_CHANGED = _pattern(rf"(?P<subject>.+?){_HAS} {_CHANGED}{_DIRECTION}")
_CHANGES = _pattern(rf"(?:we|i)(?:'ve|'re|'m| have| are| am)?(?: just)? {_CHANGED} (?P<subject>.+?){_DIRECTION}")
_REPLACES = _pattern(r"(?P<subject>.+?) (?P<value>v\d[\d.]*) (?:replaces|supersedes) v\d[\d.]*")
_PREPOSITION = _pattern(r"(?:(?P<at>at|in)|on|by) ")
_DAY_AND_TIME = _pattern(r"(.+?),? (?:at )?(\d[\d:.]* ?(?:[ap]m)?)")
_ROOM = _pattern(r"(?:room|building|hall|studio) [a-z]?-?\d{0,4}[a-z]?")
_STATUS = _pattern(
    r"""
    (?:in|under) (?:review|progress|testing|production|beta|negotiation)|on hold|blocked|paused|pending|approved
    rejected|cancell?ed|postponed|signed(?: off)?|shipped|delivered|launched|live|completed?
    """
)
_REACHED = _pattern(r"(?P<subject>.+?) (?:has been|have been|got|was|went) (?P<value>.+)")

_IN_CHARGE = r"(?:responsible for|in charge of)"
_TAKES_OVER = r"(?P<change>(?:took|takes|taken|taking) over)"
_FROM = r"(?: from @?\w+(?: \w+)?)?"
_OWNERS = [
    _pattern(rf"{_PERSON} (?:owns|leads|manages|maintains|handles|is {_IN_CHARGE}) (?P<thing>.+)"),
    _pattern(rf"{_PERSON}{_HAS} {_TAKES_OVER} (?P<thing>.+?){_FROM}"),
    _pattern(rf"(?P<person>)i(?:'?m| am|'ve| have)? (?:{_TAKES_OVER}|{_IN_CHARGE}) (?P<thing>.+?){_FROM}"),
    _pattern(rf"{_PERSON} is (?:the|our) (?P<change>new )?(?:owner|lead) (?:of|for|on) (?P<thing>.+)"),
    _pattern(rf"(?P<thing>.+?){_BE} (?:owned|led|managed|maintained) by @?(?P<person>{_PROPER}(?: team)?)"),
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
_VALUE = r"(?P<value>.+?)"
# The attribute, the type of its value, and the wording. A group named "change" or "end" says what happened.
_PROFILE = [
    (attribute, kind, _pattern(wording))
    for attribute, kind, wording in [
        ("name", "person", rf"(?:my name is|my name's|(?:you can )?call me|i go by) {_VALUE}"),
        ("lives in", "place", rf"(?:{_I} live|{_I_AM} (?:living|based)) (?:in|at) {_VALUE}"),
        ("lives in", "city", rf"{_I} (?P<change>moved|relocated)(?: back)?(?: from {_PROPER})? to {_VALUE}"),
        ("lives in", "city", rf"{_I} (?P<end>moved (?:out of|away from)) {_VALUE}"),
        ("comes from", "place", rf"(?:{_I_AM}(?: originally)? from|i grew up in) {_VALUE}"),
        ("works at", "place", rf"(?:{_I} work(?: as an? [a-z ]+?)? (?:at|for)|{_I_AM} an? {_JOB} at) {_VALUE}"),
        ("works at", "place", rf"{_I} (?P<change>started (?:work(?:ing)?|(?:a|my) new job)|got a job) at {_VALUE}"),
        ("role", "job", rf"{_I_AM} an? (?P<value>{_JOB})(?: at {_PROPER})?"),
        ("role", "job", rf"(?:{_I} work as|my (?:job|role|job title) is)(?: an?)? {_VALUE}(?: (?:at|for) {_PROPER})?"),
        ("role", "job", rf"{_I}(?: got| was| been)? (?P<change>promoted) to {_VALUE}"),
        ("allergic to", "things", rf"{_I_AM} allergic to {_VALUE}"),
        ("allergic to", "things", rf"i have an? (?:severe |mild |bad )?{_VALUE} allergy"),
        ("diet", "any", rf"{_I_AM} {_DIET}"),
        ("has condition", "any", rf"(?:{_I_AM}|i have) {_AILMENT}"),
        ("avoids", "things", rf"i (?:don't|do not|can't|cannot|never) (?:eat|drink) {_VALUE}"),
        ("prefers", "things", rf"{_I} prefer {_VALUE}(?: (?:to|over) \w+)?"),
        ("likes", "things", rf"i{_SOFTLY} (?:love|like|enjoy) {_VALUE}"),
        ("dislikes", "things", rf"{_I} (?:hate|dislike|can't stand) {_VALUE}"),
    ]
]
_FAVOURITE = _pattern(rf"my (?P<attribute>favou?rite [a-z]+) is {_VALUE}")
_INTRODUCTION = re.compile(r"(?:I'm|I am) (?P<value>[A-Z][a-z]{1,15}(?: [A-Z][a-z]{1,15})?)")
_NATIONALITY = re.compile(r"(?:ian|ish|ese|can|man|ch|ed|ing)$")
_DENIAL = _pattern(r"^i(?:'?m| am)? (?:no longer|(?:not|don't|do not)(?= .+ any ?more$))| any ?more$")
_LEFT = _pattern(
    rf"{_I} (?:(?:left|quit|resigned from)(?P<job> my job at)?|(?P<work>stopped working (?:at|for))) {_VALUE}"
)
_JOINED = _pattern(rf"{_I} joined (?P<value>{_PROPER}) as an? (?P<role>{_JOB})")
_LIST = _pattern(r",? and |, | or ")
_ARTICLE = _pattern(r"^(?:the|our) ")


# A clause can match the patterns above only if it has one of these words, which spares most clauses all of them.
_SPEAKER_CUES = _words("i im my call")
_RELATION_CUES = _words(
    """
    owns leads manages maintains handles responsible charge over owner lead owned led managed maintained handed
    reassigned depends relies member team squad committee department
    """
)
_VALUE_CUES = {word.split()[-1] for word in ATTRIBUTES if word.isascii()} - {
    "to",
    "of",
    "in",
    "at",
    "on",
    "from",
    "like",
}
_VALUE_CUES |= {*_EVENT_NOUNS, *re.findall("[a-z]{4,}", _STATUS.pattern), "cancelled", "canceled", "complete"}
_VALUE_CUES |= {
    *lexicon.MONTHS,
    *lexicon.MONTH_ABBREVIATIONS,
    *(day + s for day in lexicon.WEEKDAYS for s in ("", "s")),
}
_ANY_CUE = _SPEAKER_CUES | _RELATION_CUES | _VALUE_CUES
_LETTERS, _FIGURE = re.compile("[a-z]+"), re.compile(r"(?<![a-z\d])[vq]?\d")


def may_state(text: str) -> bool:
    """A quick test that is false only if no clause of the text can be parsed."""
    lower = text.lower()
    return not _ANY_CUE.isdisjoint(_LETTERS.findall(lower)) or bool(_FIGURE.search(lower))


def parse(clause: str) -> list[Parsed]:
    """What the clause states, if it has one of the plain forms."""
    words = set(_LETTERS.findall(lower := clause.lower()))
    readers = [_about_speaker] * bool(words & _SPEAKER_CUES) + [_owner, _relation] * bool(words & _RELATION_CUES)
    readers += [_value] * bool(words & _VALUE_CUES or _FIGURE.search(lower))
    if not readers:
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
        is_verb = lexicon.stem(lower) in _VERBS or (len(lower) > 4 and lower.endswith("ed") and lower[-3] != "e")
        if not _WORD.fullmatch(word) or (not is_capitalised and (is_verb or lower in _NOT_IN_SUBJECT)):
            return None
    return text


def _name(text: str, *, is_lower_case_enough: bool = True) -> str | None:
    """The name of a person, place or company."""
    if re.fullmatch(_PROPER, text := _ARTICLE.sub("", text)):
        return None if text.split()[0].lower() in _NOT_IN_SUBJECT else text
    return _noun_phrase(text, 2) if is_lower_case_enough else None


def _about_speaker(clause: str) -> Iterator[Parsed]:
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


def _value(clause: str) -> Iterator[Parsed]:
    for pattern in (_CHANGES, _WAS_CHANGED, _REPLACES, _STATES, _HAPPENS, _REACHED, _BARE):
        if not (match := pattern.fullmatch(clause)) or not (found := _subject(match["subject"])):
            continue
        subject, attribute, changes = found
        changes |= pattern in (_CHANGES, _WAS_CHANGED, _REPLACES)
        if pattern is _HAPPENS or match.groupdict().get("verb"):
            event = _EVENTS[(match["verb"] or "due").lower()]
            if attribute and not subject:
                continue
            subject, attribute = (
                (subject, attribute) if attribute == event else (f"{subject} {attribute}".strip(), event)
            )
        if (pattern is _BARE and not (attribute and (subject.istitle() or attribute == "budget"))) or (
            pattern is _REACHED and not _STATUS.fullmatch(match["value"])
        ):
            continue
        values = list(_values(subject, attribute, match["value"], changes=changes))
        if values:
            yield from (Parsed(subject, name, value, changes or name == "status") for name, value in values)
            return


def _subject(text: str) -> tuple[str, str, bool] | None:
    """The subject, the attribute if a word gives one, and whether it is called new."""
    changes = any(_MODIFIERS.findall(text))
    text = _MODIFIERS.sub("", text)
    if text.lower().startswith("my "):
        known = ATTRIBUTES.get(attribute := text[3:].lower())
        return ("", attribute, changes) if known and known.name in _OWN_ATTRIBUTES else None
    if match := _POSSESSIVE.fullmatch(text) or _OWNED_BY.fullmatch(text):
        text = f"{match['whole']} {match['part']}"
    words = text.split()
    size = next((size for size in (3, 2, 1) if " ".join(words[-size:]).lower() in ATTRIBUTES), 0)
    size = size or int(bool(words) and words[-1].lower() in _AMOUNT_NOUNS | _DATE_NOUNS)
    subject = _noun_phrase(" ".join(words[: max(0, len(words) - size)]))
    return (subject, " ".join(words[len(words) - size :]).lower(), changes) if subject else None


def _values(subject: str, attribute: str, text: str, *, changes: bool) -> Iterator[tuple[str, str]]:
    """The attribute and value, if the type of the value suits the subject. A day with a time gives two."""
    preposition = _PREPOSITION.match(text)
    text = text[preposition.end() :] if preposition else text
    known = ATTRIBUTES.get(attribute)
    unit = known.unit if known else "amount" if attribute in _AMOUNT_NOUNS else "date" if attribute else ""
    whole = f"{preposition[0] if preposition else ''}{text}"
    if _STATUS.fullmatch(whole) or (unit == "status" and _noun_phrase(whole, 2)):
        if unit in ("", "status") and has_name(subject):
            yield "status", whole
    elif unit == "token":
        yield from [(attribute, text)] if TOKEN.fullmatch(text) else []
    elif unit in ("person", "place", "text"):
        name = _name(text, is_lower_case_enough=_is_name_in_lower_case(text))
        if (name or _ROOM.fullmatch(text)) and known and (has_name(subject) or unit != "text"):
            yield attribute, name or text
    elif value := parse_value(text):
        if _suits(value, unit, subject, text, changes=changes):
            yield (
                attribute or {"clock": "time"}.get(value.unit, "price" if value.unit[:1] in MONEY else value.kind),
                text,
            )
    elif (both := _DAY_AND_TIME.fullmatch(text)) and unit in ("", "date"):
        if [each and each.unit for each in map(parse_value, both.groups())] == ["date", "clock"]:
            yield from zip((attribute or "date", attribute or "time"), both.groups(), strict=True)
    elif not unit and ((preposition and preposition["at"]) or changes) and is_event(subject):
        name = text if _ROOM.fullmatch(text) else _name(text, is_lower_case_enough=False)
        yield from [("place", name)] if name else []


def is_event(subject: str) -> bool:
    """Only what takes place somewhere, or stands there: "Firefox is in English" gives no place."""
    return subject.split()[-1].lower() in _EVENT_NOUNS


def _suits(value: Value, unit: str, subject: str, text: str, *, changes: bool) -> bool:
    if unit == "version":
        return value.kind == "version" or (value.kind == "amount" and not value.unit)
    if unit:
        return unit in (value.kind, value.unit)
    if value.kind == "date":
        return True
    if value.kind == "version":
        return has_name(subject) and text[0] in "vV"
    return value.kind == "amount" and (value.unit[:1] in MONEY or (changes and bool(value.unit) and has_name(subject)))
