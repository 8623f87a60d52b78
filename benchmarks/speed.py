"""Ingest and context of each system in turn, as a library in this process, on the same IRC messages and questions."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice

from benchmarks import irc
from benchmarks.corpora import Message, Question
from benchmarks.options import Options, Row
from benchmarks.system import NAMES, System, opened
from benchmarks.timing import percentiles, seconds, time_each
from memroute.models import DEFAULT_BUDGET

MESSAGES, QUESTIONS, WARM_UP = 20_000, 200, 5


def speed(options: Options) -> Iterator[Row]:
    messages = list(islice(irc.messages(options.folder), options.messages or MESSAGES))
    questions = irc.questions(options.folder, WARM_UP + QUESTIONS)
    for name in options.systems:
        if name == "hindsight":  # it is a server, and these are the times of libraries
            continue
        with opened(name) as system:
            yield {"system": NAMES[name], "messages": len(messages), **_measure(system, messages, questions)}


def _measure(system: System, messages: Sequence[Message], questions: Sequence[Question]) -> Row:
    processor = time.process_time()
    searchable = seconds(lambda: system.add(messages))
    embedded = searchable + seconds(system.finish)
    processor = time.process_time() - processor
    times = time_each(lambda question: system.contexts(question, [DEFAULT_BUDGET]), questions)
    return {
        "until searchable, s": round(searchable, 1),
        "until embedded, s": round(embedded, 1),
        "processor time until then, s": round(processor, 1),
        **{f"context {name}": value for name, value in percentiles(times[WARM_UP:]).items()},
    }
