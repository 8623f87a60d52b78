"""Finds who knows about a subject: the people who answered when others asked about it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from memroute.catchup.conversations import Conversation, Passage
from memroute.catchup.selection import Spellings, names_subject
from memroute.clock import DAY
from memroute.text import speech_acts

_HALF_LIFE = 180 * DAY
_LEAST_WORDS = 2  # of substance, in an answer


class ExpertAnswer(NamedTuple):
    """One person's best answer in one conversation."""

    conversation: Conversation
    passage: Passage
    has_helped: bool  # it is the answer that resolved the conversation
    weight: float


def find_experts(conversations: Iterable[Conversation], subject: Spellings, now: int) -> list[list[ExpertAnswer]]:
    """Each expert's answers, best first. The expert with the most, the latest and the most helpful comes first."""
    by_author, askers = defaultdict(list), defaultdict[str, int](int)
    for conversation in conversations:
        if (request := conversation.request) is None or conversation.title is None:
            continue
        # A word that comes up in passing, far into a conversation, is not what the others answered.
        is_asked = names_subject(request.terms + conversation.title.message.terms, subject)
        askers[request.author] += is_asked
        best: dict[str, ExpertAnswer] = {}
        for message in conversation.answers:
            body, is_named = conversation.body(message), names_subject(message.terms, subject)
            if message.assistant or not (is_asked or is_named) or speech_acts.substance(body) < _LEAST_WORDS:
                continue
            if speech_acts.reports_trouble(body) or speech_acts.thanks(body):
                continue  # they have the same problem
            is_chosen = conversation.answer is not None and conversation.answer.message == message
            has_helped = is_chosen and conversation.state == "resolved"
            freshness = 0.5 ** (max(0, now - message.at) / _HALF_LIFE)
            weight = (0.5 * (is_asked + is_named + is_chosen) + has_helped) * freshness
            counts = is_named or has_helped or (is_chosen and message.previous == request.key)
            if counts and (message.author not in best or weight > best[message.author].weight):
                passage = Passage(message, body.partition("\n")[0])
                best[message.author] = ExpertAnswer(conversation, passage, has_helped, weight)
        for author, answer in best.items():
            by_author[author].append(answer)
    # Someone who asks about the subject more often than they answer is no expert.
    experts = [answers for author, answers in by_author.items() if len(answers) >= askers[author]]
    ranked = [sorted(answers, key=lambda answer: -answer.weight) for answers in experts]
    return sorted(ranked, key=lambda answers: -sum(answer.weight for answer in answers))
