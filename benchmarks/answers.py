"""Answer accuracy: an LLM answers from a system's context, and then compares its answer with the labelled one."""

import json
import re

from benchmarks.corpora import Question
from benchmarks.scoring import Context
from memroute.llm import Llm, LlmError

_ANSWER = (
    "You are given JSON with lines from a chat history, and a question about that history. "
    "Answer the question in a sentence or two, from those lines alone. If they do not answer it, say so."
)
_JUDGE = (
    "You are given JSON with a question, its expected answer and an answer to check. "
    "Parts of the expected answer may be regular expressions. Does the answer to check give all of it, "
    "in any words or language, without contradicting it? Reply with the one word yes or no."
)


def is_answered(llm: Llm, context: Context, question: Question) -> bool:
    """The judge sees neither the context nor which system made it."""
    answer = _ask(
        llm, _ANSWER, history=context.text, asker=question.asker, now=str(question.at), question=question.text
    )
    verdict = _ask(llm, _JUDGE, question=question.text, expected=question.answer, answer=answer)
    if not (word := re.match(r"\W*(yes|no)\b", verdict.lower())):
        raise LlmError(f"the judge should reply yes or no, and replied {verdict[:80]!r}")
    return word[1] == "yes"


def _ask(llm: Llm, task: str, **fields: str) -> str:
    given = json.dumps(fields, ensure_ascii=False)
    return llm.complete([{"role": "system", "content": task}, {"role": "user", "content": given}])
