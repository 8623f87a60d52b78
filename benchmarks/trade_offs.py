"""Each part here changes one of memroute's constants, and measures what that gains and what it costs."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from benchmarks import irc, team
from benchmarks.corpora import History, Message, Question, read_locomo, read_longmemeval
from benchmarks.options import Options, Row
from benchmarks.scoring import Score, count_tokens, score, words
from benchmarks.system import Memroute
from benchmarks.timing import percentiles, seconds, time_each
from memroute import Settings, background, clock
from memroute.api import chat
from memroute.coldstore import ColdStore, Original
from memroute.compaction import keypoints
from memroute.models import DEFAULT_BUDGET, BlockRecord
from memroute.router import packing
from memroute.services import open_services
from memroute.store.batches import in_batches
from memroute.topics import placement

_SMALL_TALK = Path(__file__).parents[1] / "training" / "small_talk.txt"
_SMALL_BUDGET = 250
_IRC_MESSAGES = 10_000
_LIVE_BATCH = 20  # messages between two context calls
_OPENINGS = 200


def block_size(options: Options) -> Iterator[Row]:
    histories, bytes_a_message = (
        read_locomo(options.folder, options.histories),
        placement.MOST_BYTES / placement.MOST_MESSAGES,
    )
    for size, label in _marked((3, 6, 12, 24, 48), placement.MOST_MESSAGES):
        small, usual, processor = list[Score](), list[Score](), 0.0
        with patch.multiple(placement, MOST_MESSAGES=size, MOST_BYTES=round(size * bytes_a_message)):
            for history in histories:
                with _remembering(history.messages) as system:
                    small += _scores(system, history.questions, _SMALL_BUDGET)
                    started = time.process_time()
                    usual += _scores(system, history.questions, DEFAULT_BUDGET)
                    processor += time.process_time() - started
        yield {
            "most messages a block": label,
            f"recall in {_SMALL_BUDGET}": _recall(small),
            f"recall in {DEFAULT_BUDGET:,}": _recall(usual),
            "processor time a context, ms": round(1000 * processor / len(usual), 1),
        }


def line_price(options: Options) -> Iterator[Row]:
    prices = dict(_marked([packing.PRICE * 2**power for power in range(-2, 4)], packing.PRICE))
    idle = {
        "small talk": [line for line in _SMALL_TALK.read_text(encoding="utf-8").splitlines() if line.isascii()],
        "other tasks": [each.messages[0].text for each in read_longmemeval(options.folder, _OPENINGS)],
    }
    scores, tokens = defaultdict[float, list[Score]](list), defaultdict[tuple[float, str], list[int]](list)
    histories = read_locomo(options.folder, options.histories)
    for number, history in enumerate(histories):
        own = list(_in_the_first_person(history))
        with _remembering(history.messages) as system:
            for price in prices:
                with patch.object(packing, "PRICE", price):
                    scores[price] += _scores(system, own, DEFAULT_BUDGET)
                    for kind, texts in idle.items():
                        for text in texts[number :: len(histories)]:
                            [context] = system.contexts(Question(text, at=own[0].at), [DEFAULT_BUDGET])
                            tokens[price, kind].append(count_tokens(context.text))
    for price, label in prices.items():
        row: Row = {"price": label, "recall": _recall(scores[price])}
        for kind in idle:
            row[f"{kind}: share that loads"] = round(fmean(map(bool, tokens[price, kind])), 2)
            row[f"{kind}: mean tokens"] = round(fmean(tokens[price, kind]))
        yield row


def _in_the_first_person(history: History) -> Iterator[Question]:
    """Each question about one speaker, as that speaker would ask it. A name makes the need for history plain."""
    speakers = {message.speaker for message in history.messages}
    for question in history.questions:
        if len(named := [name for name in speakers if name in question.text]) == 1:
            text = re.sub(rf"\b{re.escape(named[0])}('s)?\b", lambda found: "my" if found[1] else "I", question.text)
            yield question._replace(text=text, asker=named[0])


def index_commits(options: Options) -> Iterator[Row]:
    """Commits are made in line, and not by the background job, so that they fall at the same points in every run."""
    messages = list(islice(irc.messages(options.folder), options.messages or _IRC_MESSAGES))
    batches = list(in_batches(team.events(messages), _LIVE_BATCH))
    questions = irc.questions(options.folder, min(len(batches), 1000))
    settings = Settings.model_validate({"embeddings": {"enabled": False}})
    for limit, label in _marked((1, 30, 150, 600, 3000), background.COMMIT_AT_BLOCKS):
        writing, commits, behind, times = 0.0, list[float](), list[int](), list[float]()
        with TemporaryDirectory() as scratch, open_services(Path(scratch), settings) as services:
            for number, batch in enumerate(batches):
                writing += sum(time_each(lambda events: chat.ingest(services, events), [batch]))
                if services.index.lag()[0] >= limit:
                    commits.append(seconds(services.index.commit))
                behind.append(services.index.lag()[0])
                request = team.request(questions[number % len(questions)])
                times += time_each(lambda fields: chat.context(services, **fields), [request])
        yield {
            "commit at changed blocks": label,
            "commits": len(commits),
            "blocks behind, mean": round(fmean(behind)),
            "messages a second": round(len(messages) / (writing + sum(commits))),
            **{f"context {name}": value for name, value in percentiles(times).items()},
        }


def keypoint_size(options: Options) -> Iterator[Row]:
    """On words alone, since the size of the key points has no effect on vectors."""
    histories = read_locomo(options.folder, options.histories)
    share, bar = keypoints._USUAL_SHARE, keypoints._LEAST_WORTH_PER_BYTE
    for factor, label in _marked((0.5, 0.75, 1, 1.5, 2), 1):
        sizes, kept, scores, thawed = list[tuple[int, int]](), list[float](), list[Score](), 0
        with patch.multiple(keypoints, _USUAL_SHARE=share * factor, _LEAST_WORTH_PER_BYTE=bar / factor):
            for history in histories:
                with _remembering(history.messages, embeddings=False) as system:
                    done = system.run(system.memory.compact(datetime.now(UTC)))
                    sizes.append((done.keypoint_bytes or 0, done.text_bytes))
                    kept += _answer_words_kept(_blocks(system, history.messages), history.questions)
                    cold = system.memory.services.cold
                    with patch.object(cold, "read", wraps=cold.read) as reading:
                        scores += _scores(system, history.questions, DEFAULT_BUDGET)
                    thawed += reading.call_count
        points, originals = map(sum, zip(*sizes, strict=True))
        yield {
            "allowance": label,
            "size against originals": round(points / originals, 3),
            "answer words kept": round(fmean(kept), 3),
            f"recall in {DEFAULT_BUDGET:,}": _recall(scores),
            "blocks thawed a context": round(thawed / len(scores), 1),
        }


def _answer_words_kept(compacted: Iterable[BlockRecord], questions: Iterable[Question]) -> Iterator[float]:
    """Of each answer's words that its evidence holds, the share that the evidence's key points still hold."""
    kept = defaultdict[str, set[str]](set)
    for point in (point for block in compacted for point in block.keypoints):
        for id in point.messages:
            kept[id] |= words(point.text)
    for question in questions:
        evidence = [message for group in question.evidence for message in group]
        if held := words(question.answer) & words(" ".join(message.text for message in evidence)):
            yield fmean(any(word in kept[message.id] for message in evidence) for word in held)


def frame_size(options: Options) -> Iterator[Row]:
    samples = {
        "LoCoMo": [history.messages for history in read_locomo(options.folder, options.histories)],
        "IRC": [list(islice(irc.messages(options.folder), options.messages or _IRC_MESSAGES))],
    }
    for name, histories in samples.items():
        originals = [block for messages in histories for block in _originals(messages)]
        text_bytes = sum(len(original.text.encode()) for block in originals for original in block)
        for size, label in _marked((1, 2, 4, 16, 64), 1):
            with TemporaryDirectory() as scratch:
                cold = ColdStore(Path(scratch))
                frames = cold.write([[each for block in run for each in block] for run in in_batches(originals, size)])
                started = time.process_time()
                for number in range(len(originals)):
                    cold.read(frames[number // size])
                processor = time.process_time() - started
            stored = sum(frame.length for frame in frames)
            yield {
                "history": name,
                "blocks a frame": label,
                "bytes a message": round(stored / sum(map(len, originals))),
                "against the text alone": round(stored / text_bytes, 2),
                "processor time to thaw a block, ms": round(1000 * processor / len(originals), 2),
            }


def _originals(messages: Sequence[Message]) -> Iterator[list[Original]]:
    """The history in the blocks that memroute cuts it into."""
    by_id = {message.id: (key, team.event(message), message.at) for key, message in enumerate(messages)}
    with _remembering(messages, embeddings=False) as system:
        for block in _blocks(system, messages):
            yield [
                Original(key, at=clock.to_micros(at), **{n: v for n, v in event.items() if n not in ("type", "at")})
                for key, event, at in map(by_id.__getitem__, block.messages)
            ]


def _marked(values: Iterable[float], default: float) -> list[tuple[Any, str]]:
    return [
        (value, f"{value:g} (default)" if value == default else f"{value:g}") for value in sorted({*values, default})
    ]


@contextmanager
def _remembering(messages: Sequence[Message], *, embeddings: bool = True) -> Iterator[Memroute]:
    with TemporaryDirectory() as scratch, closing(Memroute(Path(scratch), embeddings=embeddings)) as system:
        system.add(messages)
        system.finish()
        yield system


def _blocks(system: Memroute, messages: Iterable[Message]) -> Iterator[BlockRecord]:
    for room in sorted({message.room for message in messages}):
        cursor = None
        while True:
            page = system.run(system.memory.blocks(team.channel(room), cursor))
            yield from page.blocks
            if not (cursor := page.next):
                break


def _scores(system: Memroute, questions: Iterable[Question], budget: int) -> list[Score]:
    return [score(system.contexts(question, [budget])[0], question, budget) for question in questions]


def _recall(scores: Iterable[Score]) -> float:
    return round(fmean(each.recall for each in scores), 3)
