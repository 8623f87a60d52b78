"""Names in a text: of people, projects, customers and whatever else is written like one.

An entity is a term with a kind before a colon, such as `ticket:ops-12`. Every name is also a
`name:` term. A query is checked against the `name:` terms in the index, which is how a name
that the history once wrote with a capital or a cue is later known in lower case.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import regex

from memroute.text import languages, lexicon
from memroute.text.model_files import ModelError
from memroute.text.tokens import CAPITALISED, SENTENCE_END, UNSPACED, Token, Trait, tokenize

if TYPE_CHECKING:
    from spacy.matcher import Matcher
    from spacy.vocab import Vocab


LONGEST_NAME_WORDS = 4
LONGEST_NAME_CHARACTERS = 8

# A capital says nothing at the start of a sentence, or beside a cue, unless the word is this rare.
_RARE = 0.7
_BEFORE = {
    "project": ("project", "codename", "codenamed"),
    "customer": ("customer", "client"),
    "name": ("called", "named"),
}
_AFTER = {"project": ("project",), "customer": ("inc", "inc.", "ltd", "llc", "gmbh", "corp", "corp.")}
_CUES = frozenset({"calling"}.union(*_BEFORE.values(), *_AFTER.values()))

# First names that are otherwise read as grammar or as a date, so that only the words around them show a person.
NAMES_AND_WORDS = frozenset({"will", "may", "april", "june", "august"})
_BEFORE_A_PERSON = frozenset({"did", "does", "has", "can", "could", "would", "should", "ask", "asked", "tell", "told"})
_AFTER_A_PERSON = frozenset({"'s", "is", "was", "has", "had", "will", "can", "and", ","})
_BEFORE_A_DATE = frozenset(
    {"in", "on", "by", "of", "for", "until", "since", "before", "after", "the", "this", "last", "next", "early", "late"}
)

_CHINESE_NAME_TAGS = frozenset({"nr", "nrt", "nrfg", "nt", "nz"})
_CHINESE_BEFORE = {"代号": "project", "项目": "project", "客户": "customer"}
_CHINESE_AFTER = {"项目": "project"} | dict.fromkeys(
    ("公司", "集团", "科技", "超市", "银行", "咨询", "医院"), "customer"
)
_BRACKETED = regex.compile(r"[「『《【“](\p{Han}{2,8})[」』》】”]")
_matcher_lock = threading.Lock()

_NAMING_LABELS = frozenset({"PERSON", "PER", "ORG", "PRODUCT", "EVENT", "FAC", "GPE", "LOC", "WORK_OF_ART", "MISC"})
_UNUSED_PARTS = ("tagger", "parser", "attribute_ruler", "lemmatizer", "morphologizer", "senter")
_MOST_CHARACTERS = 2000


def is_entity(term: str) -> bool:
    return ":" in term


def name_term(tokens: Sequence[Token]) -> str:
    """The term under which these tokens, read as one name, are indexed."""
    if UNSPACED.match(tokens[0].text):
        return "name:" + "".join(token.lower for token in tokens)
    return "name:" + "_".join(term for token in tokens for term in token.terms if not is_entity(term))


def find_entities(text: str, tokens: Sequence[Token]) -> list[str]:
    found = list(_capitalised(tokens))
    words = {token.lower for token in tokens}
    if not _CUES.isdisjoint(words):
        found += _cued(tokens)
    if not NAMES_AND_WORDS.isdisjoint(words):
        found += (f"name:{token.lower}" for place, token in enumerate(tokens) if is_used_as_name(tokens, place))
    if not text.isascii():
        found += _chinese(text, tokens)
    return found


def is_used_as_name(tokens: Sequence[Token], place: int) -> bool:
    """Whether one of `NAMES_AND_WORDS` stands here for a person: "ask Will", but not "Will it?" or "in May"."""
    token = tokens[place]
    if token.lower not in NAMES_AND_WORDS:
        return False
    opens = place == 0 or tokens[place - 1].tag == SENTENCE_END
    before = "" if opens else tokens[place - 1].lower
    after = tokens[place + 1].lower if place + 1 < len(tokens) else ""
    if token.lower != "will" and (before in _BEFORE_A_DATE or before[:1].isdigit() or after[:1].isdigit()):
        return False
    if before in _BEFORE_A_PERSON:
        return True
    if not token.text.istitle():
        return False
    acts = after.endswith("ed") or lexicon.is_irregular(after) or after in ("says", "thinks", "wants", "needs")
    if token.lower == "will":
        return not opens or acts or after in _AFTER_A_PERSON
    return acts or before in ("with", "thanks") or after == "'s"


def _is_rare(token: Token) -> bool:
    return bool(token.traits & Trait.SUBSTANCE.value) and lexicon.rarity(token.terms[0]) >= _RARE


def _capitalised(tokens: Sequence[Token]) -> Iterator[str]:
    places = [place for place, token in enumerate(tokens) if token.tag == CAPITALISED]
    run: list[Token] = []
    for place in places:
        token = tokens[place]
        opens_sentence = place == 0 or tokens[place - 1].tag == SENTENCE_END
        if (
            token.traits == Trait.SUBSTANCE.value
            and token.lower not in _CUES
            and (not opens_sentence or _is_rare(token))
        ):
            run.append(token)
        if run and (place + 1 == len(tokens) or tokens[place + 1].tag != CAPITALISED or run[-1] is not token):
            if len(run) <= LONGEST_NAME_WORDS:  # a longer run is a heading, or shouting
                yield name_term(run)
                if len(run) > 1:
                    yield from (name_term([word]) for word in run if _is_rare(word))
            run = []


def _cued(tokens: Sequence[Token]) -> Iterator[str]:
    """Names beside a telling word: "project heron", "the atlas project", "acme ltd", "calling it heron"."""
    from spacy.tokens import Doc

    for place, cue in enumerate(tokens):
        if cue.lower not in _CUES:
            continue
        near = tokens[max(0, place - 1) : place + 3]
        with _matcher_lock:
            matcher, vocab = _matcher()
            with vocab.memory_zone():
                matches = matcher(Doc(vocab, words=[token.lower for token in near]))
            found = [(vocab.strings[rule].split(), start, end) for rule, start, end in matches]
        for (kind, side), start, end in found:
            name = near[end - 1 if side == "before" else start]
            if name.traits == Trait.SUBSTANCE and (_is_rare(name) or (name.tag == CAPITALISED and side == "before")):
                yield from _with_kind(kind, name_term([name]))


@cache
def _matcher() -> tuple["Matcher", "Vocab"]:
    from spacy.matcher import Matcher
    from spacy.vocab import Vocab

    word: dict[str, Any] = {}
    vocab = Vocab()
    matcher = Matcher(vocab)
    for kind, cues in _BEFORE.items():
        matcher.add(f"{kind} before", [[{"ORTH": cue}, word] for cue in cues])
    for kind, cues in _AFTER.items():
        matcher.add(f"{kind} after", [[word, {"ORTH": cue}] for cue in cues])
    matcher.add("name before", [[{"ORTH": "calling"}, {"ORTH": "it"}, word]])
    return matcher, vocab


def _chinese(text: str, tokens: Sequence[Token]) -> Iterator[str]:
    yield from (f"name:{name}" for name in map(languages.simplify, _BRACKETED.findall(text)))
    for place, token in enumerate(tokens):
        if token.tag in _CHINESE_NAME_TAGS and len(token.text) > 1 and _is_rare(token):
            yield name_term([token])
        for cues, step in ((_CHINESE_BEFORE, 1), (_CHINESE_AFTER, -1)):
            if token.lower in cues and 0 <= place + step < len(tokens):
                name = tokens[place + step]
                if len(name.text) > 1 and _is_rare(name) and not name.traits & Trait.NUMBER:
                    yield from _with_kind(cues[token.lower], name_term([name]))


def _with_kind(kind: str, name: str) -> set[str]:
    return {name, kind + name.removeprefix("name")}


class TrainedEntities:
    """For one thread at a time."""

    def __init__(self, names: Sequence[str]) -> None:
        import spacy

        try:
            self._pipelines = [spacy.load(name, exclude=_UNUSED_PARTS) for name in names]
        except (OSError, ImportError) as error:
            raise ModelError(f"a pipeline in entities.pipelines cannot be loaded: {error}") from error

    def find(self, text: str) -> set[str]:
        """The `name:` terms that the pipelines find in the text."""
        text, found = text[:_MOST_CHARACTERS], set()
        is_chinese = bool(UNSPACED.search(text))
        for pipeline in self._pipelines:
            if (pipeline.lang == "zh") == is_chinese:
                with pipeline.memory_zone():
                    names = [entity.text for entity in pipeline(text).ents if entity.label_ in _NAMING_LABELS]
                for name in names:
                    tokens = [token for token in tokenize(name) if token.terms]
                    if 0 < len(tokens) <= LONGEST_NAME_WORDS:
                        found.add(name_term(tokens))
        return found
