"""Fits memroute/router/weights.json, and reports on histories that the fit has not seen. See training/README.md."""

import argparse
import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from histories import CONSTANTS_ONLY, FOLDS, History, Question, fold_of, read_all, trainable
from network import Example, fit_correction, fit_network
from threadpoolctl import threadpool_limits
from wording import UTC, fit_linear, word_models

from memroute import clock
from memroute.api import chat, status
from memroute.router.model import (
    WEIGHTS_FILE,
    Floats,
    Linear,
    RouterModel,
    Stage,
    as_rows,
    sigmoid,
)
from memroute.router.packing import worth_loading
from memroute.router.question import following, read_question
from memroute.router.ranking import Ranking, rank
from memroute.scope import Scope
from memroute.services import open_services
from memroute.settings import Settings
from memroute.store import state

# How much each source counts in all, and the budget that its questions are asked with.
SOURCES = {
    "chats": (1.0, 400),
    "spread": (1.0, 400),
    "changes": (1.3, 250),
    "buried": (1.5, 400),
    "irc": (0.8, 1000),
    "gatemem": (0.6, 400),
    "lifebench-en": (0.5, 1000),
    "lifebench-zh": (0.5, 1000),
    "longmemeval": (0.4, 1000),
    "locomo": (1.5, 1000),
    "memdaily": (0.7, 150),
}
THINNED = {"buried": 2, "lifebench-en": 2, "lifebench-zh": 2}  # one question in so many is used, to save time
WITHOUT_MEANING = 5  # one question in so many is asked again with embeddings off
LIKELIEST, SAMPLED = 50, 30  # candidates of one question that are kept as they are, and drawn from the rest
PERSONAL = ("longmemeval", *CONSTANTS_ONLY)
# The corrections for personal chats, in each pass. They are the only weights that LoCoMo and MemDaily have a say in.
MATCH_CORRECTED = (
    "words", "words nearby", "meaning", "meaning, multilingual", "by the person asked about", "in the period", "size",
)  # fmt: skip
FINAL_CORRECTED = (
    "match", "match against the best", "by the person asked about", "recent", "meaning", "meaning, multilingual",
    "coverage", "words in topic", "words nearby", "only asks", "tells the time asked for", "size",
    "in the second person", "same author as a match", "same week as a match", "soon after a match",
    "later word on the same names", "shares rare words with a match", "completes a match", "names a person",
    "best meaning", "best coverage",
)  # fmt: skip


def ranked(
    histories: Sequence[History], cache: Path, models: Callable[[History], RouterModel], every: int = 1
) -> Iterator[tuple[History, Question, Ranking]]:
    """Each source has a memory of its own, which is built once and kept in `cache`."""
    for source, members in groupby(histories, lambda history: history.source):
        group = list(members)
        events = [message for history in group for message in history.messages]
        fingerprint = hashlib.sha256(json.dumps(events, default=str).encode()).hexdigest()[:8]
        with open_services(folder := cache / f"{source}-{fingerprint}", Settings()) as services:
            if not (folder / "complete").exists():
                chat.ingest(services, events)
                (folder / "complete").touch()
            status.wait_for_embeddings(services)
            with services.database.read() as connection:
                now = state.read(connection)
                everything = services.router.operator_read_context(connection, now, None)
                keys = {services.checker.room(key).address: key for key in everything.scope.whole}
                asked = [
                    (history, own, each)
                    for history in group
                    for own in [history.channels]
                    for each in history.questions
                ]
                for number, (history, channels, each) in enumerate(asked[:: every * THINNED.get(source, 1)]):
                    model, at = models(history), clock.to_micros(each.at)
                    until = clock.to_micros(each.as_of) if each.as_of else clock.END
                    scope = Scope(frozenset(keys[channel] for channel in channels | each.beside), until=until)
                    reader = replace(everything, scope=scope, speaker=frozenset([each.speaker]), at=at)
                    question = read_question(each.text, at, UTC, model)
                    if each.earlier:
                        question = following(question, read_question(each.earlier, at, UTC, model))
                    for has_meaning in (True, False)[: question.is_searchable * (1 + (number % WITHOUT_MEANING == 0))]:
                        query = services.router.query(reader, now, question)
                        query.meaning = query.meaning if has_meaning else None
                        ranking = rank(reader, query, SOURCES[source][1], model=model)
                        if ranking.features:
                            addresses = {key: address for address, key in keys.items() if key in scope.whole}
                            yield history, each, ranking, [(addresses[m.channel], m.id) for m in ranking.messages]


@dataclass
class Sample:
    """One question's candidates. The rows hold each candidate once for each part of the question."""

    source: str
    fold: int
    question: Question
    rows: Floats
    evidence: Floats  # by thing that the answer needs, and by candidate
    sizes: Floats
    is_personal: float
    asks: bool
    need: dict[str, float]
    likeliest: Floats  # the order of the rows under the model that collected them

    def probabilities(self, final: Stage) -> Floats:
        return sigmoid(final.scores(self.rows, self.is_personal)).reshape(-1, len(self.sizes)).max(axis=0)


def collect(found: Iterator) -> tuple[list[str], list[str], list[Sample]]:
    """The names of the first pass's features and of all features, and the samples."""
    samples = []
    for history, question, ranking, places in found:
        evidence = np.array([[place in group for place in places] for group in question.evidence], np.float32)
        sample = Sample(
            history.source,
            fold_of(history),
            question,
            np.vstack([as_rows(columns, columns, len(places)) for columns in ranking.columns]),
            evidence.reshape(-1, len(places)),
            np.array([message.size for message in ranking.messages]),
            ranking.features.is_personal,
            ranking.features.query.question.asks,
            ranking.need_features,
            np.argsort(-np.concatenate([columns["match"] for columns in ranking.columns]), kind="stable"),
        )
        samples.append(sample)
    return list(ranking.features.columns(ranking.features.weights)), list(ranking.columns[0]), samples


def examples(samples: Sequence[Sample], width: int) -> list[Example]:
    usable = [sample for sample in samples if sample.evidence.any()]
    totals, chance, found = Counter(sample.source for sample in usable), np.random.default_rng(0), []
    for sample in usable:
        evidence = np.tile(sample.evidence[sample.evidence.any(axis=1)], len(sample.rows) // len(sample.sizes))
        is_kept = evidence.any(axis=0)
        is_kept[sample.likeliest[:LIKELIEST]] = True
        rest = np.flatnonzero(~is_kept)
        drawn = chance.permutation(rest)[:SAMPLED]
        kept = np.concatenate([np.flatnonzero(is_kept), drawn])
        counts = np.where(is_kept[kept], 1, len(rest) / max(len(drawn), 1))
        weight = SOURCES[sample.source][0] / totals[sample.source]
        found.append(Example(sample.rows[kept, :width], counts, evidence[:, kept], weight))
    return found


def fit_stage(names: list[str], corrected: Sequence[str], samples: Sequence[Sample], networks: int) -> Stage:
    network = fit_network(names, examples(trainable(samples), len(names)), networks)
    personal = examples([sample for sample in samples if sample.source in PERSONAL], len(names))
    return Stage(network, fit_correction(network, corrected, personal))


def fit_match(names: list[str], samples: Sequence[Sample]) -> Stage:
    return fit_stage(names, MATCH_CORRECTED, samples, networks=2)


def fit_final(names: list[str], samples: Sequence[Sample]) -> tuple[Stage, Linear]:
    final, samples = fit_stage(names, FINAL_CORRECTED, samples, networks=4), trainable(samples)
    labels = [bool(sample.question.evidence) for sample in samples]
    groups = [(sample.source, label) for sample, label in zip(samples, labels, strict=True)]
    sizes = Counter(groups)
    weights = [min(1, 500 * SOURCES[group[0]][0] / sizes[group]) for group in groups]
    return final, fit_linear([need_row(final, sample) for sample in samples], labels, weights, strength=1)


def need_row(final: Stage, sample: Sample) -> dict[str, float]:
    return sample.need | {"a message fits it": math.log(float(sample.probabilities(final).max()) + 1e-3)}


def save(model: RouterModel, path: Path) -> None:
    def rounded(array: Floats) -> list:
        return array.astype(float).round(4).tolist()

    fields = (
        f"{json.dumps(k)}: {json.dumps(v, default=rounded, ensure_ascii=False)}" for k, v in asdict(model).items()
    )
    path.write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")


def load(sample: Sample, probabilities: Floats, need: float) -> tuple[list[int], float]:
    """What would be loaded, and its tokens. It leaves out facts, and takes any excerpt to hold what matters."""
    budget, sizes, chosen, tokens = SOURCES[sample.source][1], np.minimum(sample.sizes, 600), [], 8.0
    for position in worth_loading(probabilities, need, sizes, budget, asks=sample.asks):
        if tokens + (cost := (sizes[position] + 18) / 4) <= budget:
            chosen.append(position)
            tokens += cost
    return chosen, tokens * bool(chosen)


def report(samples: Sequence[Sample], final: Stage, need: Linear) -> None:
    figures, guesses = defaultdict(lambda: defaultdict(list)), []
    for sample in samples:
        probabilities, wanted = sample.probabilities(final), need.probability(need_row(final, sample))
        chosen, tokens = load(sample, probabilities, wanted)
        row = figures[sample.source + ", by words alone" * bool(sample.need["meaning is off"])]
        if sample.question.evidence:
            row["recall"].append(sample.evidence[:, chosen].any(axis=1).mean())
            row["among candidates"].append(sample.evidence.any(axis=1).mean())
            row["loads nothing"].append(not chosen)
            row["tokens"].append(tokens)
        else:
            row[f"tokens for {sample.question.kind}"].append(tokens)
        guesses.append([wanted * probabilities, sample.evidence.any(axis=0)])
    for source, row in sorted(figures.items()):
        print(f"{source:30}", ", ".join(f"{name} {fmean(values):.3g}" for name, values in sorted(row.items())))
    said, was = np.hstack(guesses)
    for low, high in pairwise((0, 0.01, 0.03, 0.1, 0.3, 0.6, 1)):
        band = (low <= said) & (said < high)
        print(f"candidates given {said[band].mean():.3f} were wanted {was[band].mean():.3f} of the time")


def main(data: Path, cache: Path | None = None, leave_out: int | None = None, out: Path = WEIGHTS_FILE) -> None:
    histories = read_all(data, leave_out)
    with threadpool_limits(1), TemporaryDirectory() as scratch:
        cache, models = cache or Path(scratch), word_models(histories)
        first, _, samples = collect(ranked(histories, cache, lambda each: models[fold_of(each)], every=3))
        match = fit_match(first, samples)
        models = {fold: replace(model, match=match) for fold, model in models.items()}
        _, names, samples = collect(ranked(histories, cache, lambda each: models[fold_of(each)]))
        if leave_out is None:
            print("On a third of the histories, after fitting the second pass and the need to the others:")
            report(
                [each for each in samples if not each.fold], *fit_final(names, [each for each in samples if each.fold])
            )
        final, need = fit_final(names, samples)
    save(replace(models[None], final=final, need=need), out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="keep the memories here, so that the next fit embeds nothing")
    parser.add_argument("--leave-out", type=int, choices=range(FOLDS), help="fit without this fold of the public sets")
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE, help="in place of the package's weights")
    main(**vars(parser.parse_args()))
