"""A readable label for a topic, from its keywords."""

from collections import Counter
from collections.abc import Iterable

from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.tokens import Trait

_WORDS = 4
_CHARACTERS_READ = 1000


def label_of(texts: Iterable[str], leave_out: frozenset[str]) -> str:
    """The rarest and most repeated words as they were written, in order of appearance."""
    scores, written = Counter[str](), dict[str, str]()
    for position, text in enumerate(texts):
        analysis = analyse(text[:_CHARACTERS_READ])
        words = {
            token.terms[0]: token.text
            for token in reversed(analysis.tokens)
            if token.traits == Trait.SUBSTANCE and len(token.text) > 1 and token.lower.lstrip("@") not in leave_out
        }
        for term, word in reversed(words.items()):
            written.setdefault(term, word)
            emphasis = 1 + (position == 0) + (f"name:{term}" in analysis.terms)
            scores[term] += round(100 * emphasis * lexicon.rarity(term) ** 2)
    best = {term for term, _ in scores.most_common(_WORDS)}
    return ", ".join(word for term, word in written.items() if term in best)
