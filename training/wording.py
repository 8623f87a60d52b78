"""Fits the router's models that read only the message being answered: its words, and its vector."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from histories import FOLDS, History, fold_of, trainable
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from memroute.router.model import Intent, Linear, Network, Probe, RouterModel, Stage, word_features
from memroute.router.question import read_question
from memroute.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from memroute.text import languages
from memroute.text.analysis import analyse
from memroute.text.embedding import Embedder, Vector
from memroute.text.model_files import fetch_model, local_model
from memroute.text.tokens import Trait

UTC = ZoneInfo("UTC")
REQUESTS, REQUEST_GROUPS = Path(__file__).with_name("requests.txt"), 9
FEWEST_HISTORIES = 4  # a word gets a weight only if the questions of so many histories use it
MOST_COUNTED = 40  # one history's questions with the same label count as at most so many


class Labelled(NamedTuple):
    """A message, and what is known of the fields of its `Intent`."""

    text: str
    words: frozenset[str]
    labels: dict[str, bool]


def labelled(text: str, labels: dict[str, bool]) -> Labelled:
    question = read_question(text, 0, UTC, blank_model())
    return Labelled(question.text, question.words, labels)


def fit_emphasis(histories: Sequence[History]) -> dict[str, float]:
    """How seldom the evidence holds each word of a question, against the usual word."""
    rates = defaultdict(list)
    for history in histories:
        texts, hits = {(m["channel"], m["id"]): m["text"] for m in history.messages}, defaultdict(list)
        for question in history.questions:
            if question.evidence and question.kind not in ("cross", "joined"):
                held = {term for group in question.evidence for place in group for term in analyse(texts[place]).terms}
                for token in analyse(question.text).tokens:
                    if token.terms:
                        hits[token.lower].append(not held.isdisjoint(token.terms))
        for word, found in hits.items():
            rates[word].append(fmean(found))
    usual = fmean(rate for each in rates.values() for rate in each)
    shares = {
        w: (sum(each) / usual + 5) / (len(each) + 5) for w, each in rates.items() if len(each) >= FEWEST_HISTORIES
    }
    return {word: round(share, 2) for word, share in sorted(shares.items()) if share < 0.6}


def intent_labels(history: History) -> Iterator[Labelled]:
    said = {(message["channel"], message["id"]): message for message in history.messages}
    for question in history.questions:
        labels = {"memory": bool(question.evidence)}
        if evidence := [said[min(group)] for group in question.evidence]:
            traits = [analyse(message["text"]).traits for message in evidence]
            labels["time"] = fmean(bool(each & Trait.TIME) for each in traits) >= 0.5
            labels["number"] = fmean(bool(each & Trait.NUMBER) for each in traits) >= 0.5
            labels["latest"] = question.kind in ("update", "outcome")
            labels["bot"] = any(message.get("role") == "assistant" for message in evidence)
        yield labelled(question.text, labels)


def weighted(groups: Sequence[list[Labelled]], name: str) -> list[tuple[Labelled, float]]:
    """The messages that have this label, with their weights. `groups` holds the messages of each history."""
    return [
        (message, min(1, MOST_COUNTED / sizes[message.labels[name]]))
        for group in groups
        for sizes in [Counter(message.labels.get(name) for message in group)]
        for message in group
        if name in message.labels
    ]


def fit_intents(groups: Sequence[list[Labelled]]) -> dict[str, Linear]:
    used_in = Counter(word for group in groups for word in set().union(*(message.words for message in group)))
    intents = {}
    for name in Intent._fields:
        messages, weights = zip(*weighted(groups, name), strict=True)
        rows = [{w: v for w, v in word_features(m.words).items() if used_in[w] >= FEWEST_HISTORIES} for m in messages]
        labels = [message.labels[name] for message in messages]
        intents[name] = fit_linear(rows, labels, list(weights), strength=8 if name in ("memory", "bot") else 2)
    return intents


def fit_probe(embedder: Embedder, vectors: dict[str, Vector], groups: Sequence[list[Labelled]]) -> Probe:
    messages, weights = zip(*(each for each in weighted(groups, "memory") if each[0].text in vectors), strict=True)
    fitted = LogisticRegression(C=4, class_weight="balanced", max_iter=2000)
    fitted.fit([vectors[each.text] for each in messages], [each.labels["memory"] for each in messages], weights)
    return Probe(embedder.centre, fitted.coef_[0], round(float(fitted.intercept_[0]), 2))


def embedded(model: str, texts: set[str]) -> tuple[Embedder, dict[str, Vector]]:
    """The vectors of those texts that the model can read."""
    embedder = Embedder(local_model(model, None) or fetch_model(model, None))
    readable = (text for text in texts if embedder.reads_chinese or not languages.HAN.search(text))
    return embedder, {text: vector for text in readable if (vector := embedder.embed(text)) is not None}


def fit_linear(rows: list[dict[str, float]], labels: list[bool], weights: list[float], strength: float) -> Linear:
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(rows)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    fitted = LogisticRegression(C=strength, class_weight="balanced", max_iter=2000).fit(matrix, labels, weights)
    named = zip(vectorizer.feature_names_, fitted.coef_[0].round(2).tolist(), strict=True)
    return Linear(round(float(fitted.intercept_[0]), 2), {name: value for name, value in named if abs(value) >= 0.1})


def blank_model() -> RouterModel:
    """It ranks by words and meaning alone, and is only there to be replaced part by part."""
    none = np.zeros(0, np.float32)
    network = Network(["words", "meaning"], np.array([3, 8], np.float32), none.reshape(2, 0), none, none, -9)
    stage = Stage(network, Linear(0, {}))
    return RouterModel({}, dict.fromkeys(Intent._fields, Linear(0, {})), [], stage, stage, Linear(0, {}))


def word_models(histories: Sequence[History]) -> dict[int | None, RouterModel]:
    """By the fold that each has not seen. The later steps must learn how far to trust them on new histories."""
    own = [history for history in trainable(histories) if history.source not in ("buried", "spread", "irc")]
    groups = defaultdict(list)  # by fold and history
    for history in own:
        groups[fold_of(history), history.name] += intent_labels(history)
    for number, text in enumerate(REQUESTS.read_text(encoding="utf-8").splitlines()):
        groups[FOLDS, number % REQUEST_GROUPS].append(labelled(text, {"memory": True}))  # never scored, so in no fold
    texts = {message.text for group in groups.values() for message in group}
    by_model, emphasis = [embedded(model, texts) for model in (DEFAULT_MODEL, MULTILINGUAL_MODEL)], fit_emphasis(own)
    models = {}
    for fold in (*range(FOLDS), None):
        seen = [group for (its_fold, _), group in groups.items() if its_fold != fold]
        probes = [fit_probe(embedder, vectors, seen) for embedder, vectors in by_model]
        models[fold] = replace(blank_model(), emphasis=emphasis, intents=fit_intents(seen), probes=probes)
    return models
