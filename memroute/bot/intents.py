"""Tells what a message to the bot is for, and which everyday subject about its writer it concerns.

Both are linear models over words, so they need no embedding model. `training/bot_intents.py` fits them.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Literal, NamedTuple, cast

import numpy as np
import orjson
import regex

from memroute.text import languages, lexicon, speech_acts
from memroute.text.tokens import UNSPACED, Token, Trait, normalise, split_sentences, tokenize

Intent = Literal[
    "question", "statement", "remember", "greeting", "thanks", "goodbye", "remark",
    "help", "me", "resume", "why", "forget", "forget_part",
]  # fmt: skip
TELLING = ("statement", "remember")
SMALL_TALK = ("goodbye", "thanks", "greeting", "remark")
NO_SUBJECT, CORRECTION = "none", "correction"

# Of a message with several sentences, the intent that comes first here is answered.
_PRECEDENCE = ("forget", "forget_part", "me", "resume", "question", "why", "help", *TELLING, *SMALL_TALK)
_ORDINARY = ("question", "statement")
_SURE = 0.45  # any other intent needs this probability
_SURE_SMALL_TALK, _PLAIN = 0.65, 0.9  # for small talk that has a word of substance, and for a question in a clause
_SHAPE_WEIGHT = 0.6
_LONGEST_READ, _LONGEST_FILTERED = 400, 2000  # characters
_MOST_SENTENCES = 12
_COMMON, _RARE = 0.35, 0.45  # values of `lexicon.rarity`
_OTHERS = (
    ("wife|husband|spouse|partner|girlfriend|boyfriend|gf|bf", "老婆|妻子|太太|媳妇|老公|丈夫|爱人|对象|[男女]朋?友"),
    ("mother|mom|mum", "妈|母亲"),
    ("father|dad", "爸|父亲"),
    ("son", "儿子"),
    ("daughter", "女儿|闺女"),
    ("sister", "姐|妹"),
    ("brother", "哥|弟"),
    ("grandma|grandmother|granny", "奶奶|外婆|姥姥"),
    ("grandpa|grandfather|grandad", "爷爷|外公|姥爷"),
    ("boss|(?<=my )manager", "老板|领导|上司"),
    ("friend", "朋友|闺蜜"),
    ("colleague|coworker", "同事"),
    ("neighbou?r", "邻居"),
    ("cat|kitten", "猫"),
    ("dog|puppy", "狗"),
)
_PETS = 2  # the last entries of `_OTHERS`
_OTHER = regex.compile("|".join(rf"(\b(?:{en})s?\b|{zh})" for en, zh in _OTHERS), regex.IGNORECASE | regex.ASCII)
_CLAUSE_END = regex.compile(r"[,，;；、]|\s[-–—]\s|\s(?:and|but)\s|(?<=\p{Han})\s+(?=\p{Han})")
ASKS = regex.compile(
    r"^\W*(?:wh(?:at|ere|en|o|ich|y|ose)s?|hows?)\b"
    r"|(?<![没好十这])(?:[哪谁啥几吗]|什么|多[少大久]|多[重高长远]$|怎[么样]|如何)(?!.?[都也])",
    regex.IGNORECASE,
)
# Grammar that holds whatever the words are, so that the models need not learn it word by word.
_QUESTION_SHAPES: dict[str, regex.Pattern[str]] = {
    "<asks>": ASKS,
    "<question clause>": regex.compile(lexicon.QUESTION_CLAUSE.pattern),
    "<inverted>": regex.compile(r"^(?:am|is|are|was|were|do|does|did|has|have|can|could|should|would)(?:n'?t)? "),
    "<yes or no>": regex.compile(r"(\p{Han})[不没]\1|还是.{1,6}$|[不没么]$"),
}
_SHAPES = _QUESTION_SHAPES | {"<label and value>": regex.compile(r"\w ?[:=] ?[^\s/\d)(]|\D ?[:=] ?\d")}
_CONTINUES = regex.compile(
    r"^\W*(?:and )?(?:s?he|his|her|its?|they|their)\b|^(?:[他她它]|名字|叫[^我])", regex.IGNORECASE
)
_ENDS_ASKING = regex.compile(r"[?？][\W\s]*$")


class Classifier(NamedTuple):
    """A multinomial logistic regression."""

    labels: list[str]
    bias: list[float]
    weights: dict[str, list[float]]  # by feature, one for each label

    def probabilities(self, features: Mapping[str, float]) -> dict[str, float]:
        """The probability of each label."""
        scores = np.array(self.bias)
        for name in features.keys() & self.weights.keys():
            scores += features[name] * np.array(self.weights[name])
        odds = np.exp(scores - scores.max())
        return dict(zip(self.labels, (odds / odds.sum()).tolist(), strict=True))


@cache
def _classifier(name: str) -> Classifier:
    return Classifier(**orjson.loads(files(__package__).joinpath(f"{name}.json").read_bytes()))


def features_of(sentence: str) -> dict[str, float]:
    """Words, pairs of words, and the same with rare words replaced by their kind. Punctuation is left out."""
    text = languages.simplify(normalise(sentence[:_LONGEST_READ]))
    tokens = [token for token in tokenize(text) if any(map(str.isalnum, token.text))]
    words = [word for token in tokens for word in (token.lower if UNSPACED.match(token.text) else [token.lower])]
    words = [word.strip("'") for word in words]
    kinds = ["^", *map(_kind, tokens), "$"]
    found = {*words, *(token.terms[0] for token in tokens if token.terms), *kinds[1:-1]}
    found.update(map(" ".join, pairwise(["^", *words, "$"])), map(" ".join, pairwise(kinds)))
    found.update(map(" ".join, zip(kinds, kinds[1:], kinds[2:], strict=False)))
    found.update(f"-{word[-3:]}" for word in words if len(word) > 5)
    if tokens and not UNSPACED.match(last := tokens[-1].lower):  # "I'm Tom", "I'm tired" and "I'm a baker" differ here
        found.update([f"{kinds[-3]} -{last[-2:]} $", f"{kinds[-3]} {tokens[-1].tag} $"])
    found.add(f"{min(len(tokens), 8)} words")
    features = dict.fromkeys(found, len(found) ** -0.5)
    plain = text.lower().rstrip("?!.。 ")
    return features | {name: _SHAPE_WEIGHT for name, shape in _SHAPES.items() if shape.search(plain)}


def _kind(token: Token) -> str:
    """A grammar word itself, and a placeholder such as <number> for any other."""
    if token.text[0].isdigit():
        return "<number>"
    if not token.traits & Trait.SUBSTANCE.value:
        return token.lower.strip("'")
    if UNSPACED.match(token.text):
        return token.lower if len(token.text) == 1 else f"<{token.tag[:2]}>"
    return "<rare>" if lexicon.rarity(token.terms[0]) >= _RARE else "<word>"


def intent_of_sentence(sentence: str) -> Intent:
    """What one sentence is for. A question needs no question mark, but one that has it is never a statement."""
    if not any(map(str.isalnum, sentence)):
        return "remark"
    chances = _classifier("intents").probabilities(features_of(sentence))
    best = max(chances, key=chances.__getitem__)
    needed = _SURE
    if best in SMALL_TALK:  # a short note, such as a name, looks much like a greeting
        has_substance = any(token.traits & Trait.SUBSTANCE.value for token in tokenize(sentence[:_LONGEST_READ]))
        needed = _SURE_SMALL_TALK * has_substance
    if chances[best] < needed:
        best = max(_ORDINARY, key=chances.__getitem__)
    return cast(Intent, "question" if best == "statement" and _ends_asking(sentence) else best)


def _ends_asking(sentence: str) -> bool:
    """Whether it has a question mark or a question's wording, or its last clause asks: "van is late, who to call"."""
    if _ENDS_ASKING.search(sentence[-20:]) or speech_acts.asks(sentence[:_LONGEST_READ]):
        return True
    clauses = clauses_of(sentence)
    if len(clauses) < 2 or not any(shape.search(clauses[-1].lower()) for shape in _QUESTION_SHAPES.values()):
        return False
    return _classifier("intents").probabilities(features_of(clauses[-1]))["question"] >= _PLAIN


def intent_of(text: str) -> Intent:
    """What a whole message is for."""
    sentences = split_sentences(text)
    ends = [*sentences[:_MOST_SENTENCES], *sentences[_MOST_SENTENCES:][-2:]]
    # In the middle of a long note, only a question mark makes a question.
    found = {
        intent_of_sentence(each) if place >= len(ends) - 2 or not place or _ENDS_ASKING.search(each) else "statement"
        for place, each in enumerate(ends)
    }
    return cast(Intent, min(found, key=_PRECEDENCE.index, default="statement"))


def telling_part(text: str) -> str:
    """The text without the sentences that ask or only chat. Empty if nothing in it is worth quoting as a memory."""
    sentences = split_sentences(text[:_LONGEST_FILTERED])
    kept = [each for each in map(_telling_clauses, sentences) if each]
    return text if kept and kept == sentences else " ".join(kept)


def _telling_clauses(sentence: str) -> str:
    """The sentence if it is a statement, or else its clauses about the writer: "I'm Tom" in "I'm Tom, any news?"."""
    if intent_of_sentence(sentence) in TELLING:
        return sentence
    told = (clause for clause in clauses_of(sentence)[:-1] if intent_of_sentence(clause) in TELLING)
    return ", ".join(clause for clause in told if subject_of(clause) not in (NO_SUBJECT, CORRECTION))


def subject_of(clause: str) -> str:
    """What it is about: its writer's name, job, home and so on, `CORRECTION` or `NO_SUBJECT`."""
    chances = subjects_of(clause)
    best = max(chances, key=chances.__getitem__)
    return best if chances[best] >= _SURE else NO_SUBJECT


def subject_asked(question: str) -> str:
    """The subject of a question that asks nothing else: "Where do I live?", but not "Where do I park?"."""
    subject, model = subject_of(question), _classifier("subjects")
    column = model.labels.index(subject)
    for token in tokenize(languages.simplify(question[:_LONGEST_READ])):
        forms = [token.lower, *token.terms[:1]]
        is_known = any(form in model.weights and model.weights[form][column] > 0 for form in forms)
        if token.traits & Trait.SUBSTANCE.value and not is_known and lexicon.rarity(forms[-1]) > _COMMON:
            return NO_SUBJECT
    return NO_SUBJECT if subject == CORRECTION else subject


def others_in(text: str, *, pets: bool = True) -> set[int]:
    """The kinds of relative, colleague or pet that a text mentions. What is said of one is no answer about another."""
    found = _OTHER.finditer(languages.simplify(text[:_LONGEST_FILTERED]))
    return {match.lastindex or 0 for match in found if pets or (match.lastindex or 0) <= len(_OTHERS) - _PETS}


def continues(text: str) -> bool:
    """Whether it goes on about what the message before it named: "Her name is Luna"."""
    return bool(_CONTINUES.match(text))


def clauses_of(sentence: str) -> list[str]:
    """The parts of a sentence between its commas and conjunctions."""
    return [clause for part in _CLAUSE_END.split(sentence[:_LONGEST_READ]) if (clause := part.strip())]


def subjects_of(clause: str) -> dict[str, float]:
    """The probability that it is about its writer's name, job, home and so on, or about `NO_SUBJECT`."""
    return _classifier("subjects").probabilities(features_of(clause))
