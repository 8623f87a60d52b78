"""Fits the bot's two classifiers to bot_messages.txt and the team chats, and prints their cross-validated accuracy."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import team_chats
from histories import HELD_OUT
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from memroute.bot import intents
from memroute.text import lexicon
from memroute.text.analysis import analyse
from memroute.text.tokens import Trait, split_sentences

MESSAGES = Path(__file__).with_name("bot_messages.txt")
CHAT_WEIGHT = 0.3  # the chats' lines are many, and nobody labelled their intents
UNCLEAR = ("<asks>", "<inverted>", "<yes or no>")  # a chat's line with one of these may or may not ask
STRENGTH = 60
SMALLEST_WEIGHT = 0.3
# People wrap a message in words that do not change what it is for.
WRAPPINGS = {
    True: ("ok {}", "hey {}", "so {}", "btw {}", "{} please", "actually {}", "oh and {}", "{} now", "hi {}", "{} then"),
    False: ("那{}", "对了{}", "{}啊", "{}呀", "嗯{}", "你好{}", "{}哈", "好的{}", "顺便说下{}", "{}哦"),
}

Example = tuple[str, str, str, float]  # text, intent, subject, weight


def written() -> Iterator[Example]:
    for line in MESSAGES.read_text(encoding="utf-8").splitlines():
        if line.startswith(";"):
            continue
        if line.startswith("#"):
            intent, subject, *_ = *line.split()[1:], intents.NO_SUBJECT
        elif " <- " in line:
            forms, fillers = (part.split(" | ") for part in line.split(" <- "))
            for number, filler in enumerate(fillers[0].split()):
                yield from ((forms[(number + n) % len(forms)].format(filler), intent, subject, 1.0) for n in (0, 1))
        else:
            yield from ((text, intent, subject, 1.0) for text in line.split(" | "))


def from_chats() -> Iterator[Example]:
    for history in team_chats.load_all():
        if history.name in HELD_OUT:
            continue
        for question in history.questions:
            if question.kind not in ("task", "smalltalk"):
                yield split_sentences(question.text)[-1], "question", intents.NO_SUBJECT, CHAT_WEIGHT
        for message in history.messages:
            sentence = split_sentences(message.text)[0]
            tokens, _, traits = analyse(sentence)
            if sum(bool(token.traits & Trait.SUBSTANCE) for token in tokens) < 3:
                continue
            if lexicon.QUESTION_CLAUSE.search(sentence.lower()):
                yield sentence, "question", intents.NO_SUBJECT, CHAT_WEIGHT
            elif not (traits & Trait.QUESTION or any(shape in intents.features_of(sentence) for shape in UNCLEAR)):
                yield sentence, "statement", intents.NO_SUBJECT, CHAT_WEIGHT


def wrapped(examples: list[Example]) -> Iterator[Example]:
    for number, (text, intent, subject, weight) in enumerate(examples):
        if weight == 1 and intent not in intents.SMALL_TALK:
            for step in (0, 3):
                forms = WRAPPINGS[text.isascii()]
                yield forms[(number + step) % len(forms)].format(text), intent, subject, 0.4


def fit(examples: list[Example], column: int) -> intents.Classifier:
    examples = [*examples, *wrapped(examples)]
    rows = [intents.features_of(example[0]) for example in examples]
    counts, vectorizer = Counter(name for row in rows for name in row), DictVectorizer()
    kept = {
        name for row, example in zip(rows, examples, strict=True) for name in row if example[3] == 1 or counts[name] > 3
    }
    matrix = vectorizer.fit_transform([{name: row[name] for name in row.keys() & kept} for row in rows])
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    labels = [example[column] for example in examples]
    sizes = Counter(labels)
    weights = [example[3] * (300 / sizes[example[column]]) ** 0.4 for example in examples]
    model = LogisticRegression(C=STRENGTH, max_iter=300).fit(matrix, labels, weights)
    by_feature = zip(vectorizer.feature_names_, model.coef_.T, strict=True)
    return intents.Classifier(
        model.classes_.tolist(),
        model.intercept_.round(2).tolist(),
        {
            name: [weight or 0 for weight in row.round(1).tolist()]
            for name, row in by_feature
            if np.abs(row).max() >= SMALLEST_WEIGHT
        },
    )


def accuracy(own: list[Example], chats: list[Example], column: int) -> float:
    right = 0
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(own, [each[column] for each in own]):
        model = fit([own[n] for n in train] + chats, column)
        for n in test:
            chances = model.probabilities(intents.features_of(own[n][0]))
            right += max(chances, key=chances.get) == own[n][column]
    return right / len(own)


if __name__ == "__main__":
    own, chats = list(written()), list(from_chats())
    for name, column in (("intents", 1), ("subjects", 2)):
        examples, others = own, chats
        if name == "subjects":  # requests to remember, and the chats' statements, may have a subject that is not marked
            examples = [each for each in own if each[1] in ("question", "statement")]
            others = [each for each in chats if each[1] == "question"] + chats[::8]
        model = json.dumps(fit(examples + others, column)._asdict(), ensure_ascii=False, separators=(",", ":"))
        Path(intents.__file__).with_name(f"{name}.json").write_text(f"{model}\n", encoding="utf-8")
        print(f"{name}: {accuracy(examples, others, column):.1%} right in five-fold cross-validation", flush=True)
