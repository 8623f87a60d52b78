"""The speaker's own facts, which come along whatever the message is about."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from memroute.facts import confidence
from memroute.facts.resolve import ResolvedFact, resolve
from memroute.facts.statements import claim_of
from memroute.facts.viewer import Viewer, is_alone_in
from memroute.router.later_talk import later_messages
from memroute.router.prompt import BYTES_PER_TOKEN, Prompt, PromptLine
from memroute.router.read_context import ReadContext
from memroute.store import messages, statements
from memroute.store.messages import StoredMessage
from memroute.store.statements import Statement

_SHARE = 0.12
_STATEMENTS_READ = 24
_LINE_TOKENS = 10  # its heading and speaker
_LONGEST_QUOTE = 100  # bytes


class CardLines(NamedTuple):
    """The lines of the speaker's card."""

    kept: list[PromptLine]  # sure of a place: lasting, pinned or given outright
    spare: list[PromptLine]  # take only what room is left over
    discussed: list[tuple[PromptLine, StoredMessage]]  # each with the latest message that came back to its fact


def read_card(
    reader: ReadContext,
    viewer: Viewer,
    speaker: str,
    budget: int,
    prompt: Prompt,
    line_of: Callable[[ResolvedFact], PromptLine | None],
) -> CardLines:
    """It holds only settled values, so that it never has to bring anything along."""
    profile = list(_profile(reader, viewer, speaker, has_room=prompt.left > 2 * _LINE_TOKENS))
    resolved, card, room = resolve(viewer, profile), CardLines([], [], []), _SHARE * budget
    facts = [fact for fact in dict.fromkeys(resolved[each.key] for each in profile) if _is_settled(viewer, fact)]
    facts.sort(key=lambda fact: (not _is_kept(fact), -confidence.salience(viewer, fact)))
    stated = {fact: next(member for member in fact.members if member in profile) for fact in facts}
    # The hint that it is kept may come from a pin that this audience does not see.
    stated = {fact: statement for fact, statement in stated.items() if _is_kept(fact) or _is_profile(statement)}
    keys = {statement.message for statement in stated.values()}
    sources = {message.key: message for message in reader.visible(messages.by_key(reader.connection, keys))}
    sentences = Counter((each.message, each.quote) for each in statements.of_messages(reader.connection, keys))
    for fact, statement in stated.items():
        if line := line_of(fact):
            card.kept.extend([line] * _is_kept(fact))
        elif source := sources.get(statement.message):
            # Another value in the same sentence may be outdated.
            is_plain = len(statement.quote) <= _LONGEST_QUOTE and sentences[statement.message, statement.quote] == 1
            text = statement.quote.decode() if is_plain else f"{fact.claim.attribute}: {fact.claim.value}"
            if (cost := len(text.encode()) / BYTES_PER_TOKEN + _LINE_TOKENS) <= room:
                room -= cost
                line = PromptLine("card", source, text, [source])
                (card.kept if _is_kept(fact) else card.spare).append(line)
                card.discussed.extend((line, later) for later in later_messages(viewer, reader, fact)[-1:])
    return card


def _profile(reader: ReadContext, viewer: Viewer, speaker: str, *, has_room: bool) -> Iterator[Statement]:
    if reader.channel is None:
        return
    is_alone = len(reader.speaker) > 1 and is_alone_in(reader.checker.room(reader.channel), reader.speaker)
    for identity in sorted(reader.speaker) if is_alone else [speaker]:
        for statement in islice(viewer.among(statements.about(reader.connection, identity)), _STATEMENTS_READ):
            if not (statement.kept or has_room):
                break
            if statement.kept or _is_profile(statement):
                yield statement


def _is_profile(statement: Statement) -> bool:
    """A salary or a phone number is shown when it is asked for, and does not come along with every message."""
    return claim_of(statement).unit in ("text", "place") and claim_of(statement).attribute != "address"


def _is_settled(viewer: Viewer, fact: ResolvedFact) -> bool:
    is_about_to_change = viewer.as_of is None and bool(fact.successors())
    return (
        fact.status == "current" and fact.stands and not is_about_to_change and not confidence.is_archived(viewer, fact)
    )


def _is_kept(fact: ResolvedFact) -> bool:
    return fact.pinned or confidence.is_lasting(fact) or bool(fact.best.given)
