"""Entities from spaCy's trained pipelines, for operators who install and name them."""

from collections.abc import Sequence

from memroute.extract.entities import LONGEST_NAME_WORDS, name_term
from memroute.extract.model_files import ModelError
from memroute.extract.tokens import UNSPACED, tokenize

_NAMING_LABELS = frozenset({"PERSON", "PER", "ORG", "PRODUCT", "EVENT", "FAC", "GPE", "LOC", "WORK_OF_ART", "MISC"})
_UNUSED_PARTS = ("tagger", "parser", "attribute_ruler", "lemmatizer", "morphologizer", "senter")
_MOST_CHARACTERS = 2000


class TrainedEntities:
    """For one thread at a time."""

    def __init__(self, names: Sequence[str]) -> None:
        import spacy

        try:
            self._pipelines = [spacy.load(name, exclude=_UNUSED_PARTS) for name in names]
        except (OSError, ImportError) as error:
            raise ModelError(f"a pipeline in entities.pipelines cannot be loaded: {error}") from error

    def find(self, text: str) -> set[str]:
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
