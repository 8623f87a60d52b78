"""An operator's or auditor's trial of a question."""

from dataclasses import replace
from datetime import datetime

from memroute.facts.weighing import Usage
from memroute.operations import chat
from memroute.operations.oversight.access import channel_address, find_person
from memroute.operations.parts import Parts
from memroute.results import Context


def try_question(parts: Parts, channel: str, speaker: str, text: str, budget: int, as_of: datetime | None) -> Context:
    """The context that the bot would get. Its facts do not count as used, so a trial changes no later answer."""
    return chat.context(
        replace(parts, router=replace(parts.router, usage=Usage())),
        channel=channel_address(parts, channel),
        speaker=find_person(parts, speaker),
        text=text,
        budget=budget,
        as_of=as_of,
    )
