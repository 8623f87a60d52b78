"""Finds the later messages that came back to a value, and those that plainly changed it without stating a fact."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute.facts.changes import Change, find_changes
from memroute.facts.claims import Claim, is_implied
from memroute.facts.resolve import ResolvedFact
from memroute.facts.rule_reader import (
    FRAME_LASTS,
    as_written,
    is_framed,
    is_role_play,
    retraction_in,
    simplified,
    start_of,
)
from memroute.facts.statements import utterance_of
from memroute.facts.viewer import Viewer
from memroute.index.engine import Search
from memroute.router.prompt import PromptLine
from memroute.router.read_context import ReadContext
from memroute.store import messages, statements
from memroute.store.messages import StoredMessage, chronological
from memroute.text.parts import OWN
from memroute.text.tokens import Trait, holds, tokenize

ProseOf = Callable[[StoredMessage], str | None]  # None if the cold store cannot be read

_BLOCKS_FOR_A_FACT, _MOST_LATER, _NEXT_IN_TOPIC = 6, 3, 6
_MOST_LINES = 120  # of a prompt, that are compared with each other
_NEIGHBOURS, _MOST_FETCHED = 8, 60  # messages on either side of a change; more are fetched, since some may be hidden
_CHANGE_WORDS = (
    "move change push postpone delay slip switch instead replace cancel drop raise cut bump reschedule scrap hand new"
    " left quit took wrong 改 改成 改为 改到 换 换成 推迟 延期 提前 取消 调整 涨 降 砍 挪 搬 搬到 接手 交给 离职 新"
)


class ChangedLine(NamedTuple):
    """A line with a value that a later line replaced."""

    line: PromptLine
    value: str
    later: PromptLine
    later_value: str
    held_from: int


def changed_lines(
    reader: ReadContext, lines: Sequence[PromptLine], prose_of: ProseOf, zone: ZoneInfo
) -> Iterator[ChangedLine]:
    """Only what the prompt shows is compared, so a message that its readers may not see changes nothing."""
    by_message = defaultdict[StoredMessage, list[PromptLine]](list)
    for line in lines[:_MOST_LINES]:
        if line.origin == OWN and not line.message.assistant:
            by_message[line.message].append(line)
    shown = sorted(by_message, key=chronological)
    said = ["\n".join(line.text for line in by_message[each]) for each in shown]
    for change in find_changes(said, [each.author for each in shown]):
        old, new = shown[change.old], shown[change.new]
        is_taken_back = any(_takes_back(each, change) for each in said[change.new + 1 :])
        if is_taken_back or not _is_confirmed(reader, change, old, new, prose_of):
            continue
        was, now = _line_with(change.value, by_message[old]), _line_with(change.later_value, by_message[new])
        if was and now:
            yield ChangedLine(*was, *now, start_of(change.start, said[change.new], new.at, zone))


def _line_with(value: str, lines: Sequence[PromptLine]) -> tuple[PromptLine, str] | None:
    """The line that gives this simplified value, and the value as it is written there."""
    found = ((line, as_written(value, simplified(line.text), line.text)) for line in lines)
    return next(
        ((line, written) for line, written in found if written in line.text and simplified(written) == value), None
    )


def _is_confirmed(
    reader: ReadContext, change: Change, old: StoredMessage, new: StoredMessage, prose_of: ProseOf
) -> bool:
    """A line may be an excerpt, and the messages around it may make it role-play or take it back."""
    connection = reader.connection
    keys = [key for key, _ in messages.next_in_channel(connection, new, reader.scope.until, _MOST_FETCHED)]
    following = sorted(reader.visible(messages.by_key(connection, keys)), key=chronological)
    following = [each for each in following if not each.assistant][:_NEIGHBOURS]
    before = [
        each
        for each in reader.visible(messages.latest(connection, new.channel, new.at, _MOST_FETCHED))
        if each.author == new.author and each.at > new.at - FRAME_LASTS and chronological(each) < chronological(new)
    ][:_NEIGHBOURS]
    wanted = {old, new, *before, *following}
    prose = {each: text for each in wanted if (text := prose_of(each)) is not None}
    return (
        len(prose) == len(wanted)
        and any(each.value == change.value for each in find_changes([prose[old], prose[new]], [old.author, new.author]))
        and not is_framed(
            utterance_of(new, prose[new]), [utterance_of(each, prose[each]) for each in before], is_role_play
        )
        and not any(_takes_back(prose[each], change) for each in following)
    )


def _takes_back(written: str, change: Change) -> bool:
    """Whether a message that follows a change may undo it: it gives the old value again, or retracts something."""
    text = simplified(written)
    return (holds(text, change.value) and not holds(text, change.later_value)) or retraction_in(text) is not None


def terms_in(text: str) -> set[str]:
    """One for each word."""
    return {token.terms[-1 if token.text.isascii() else 0] for token in tokenize(text) if token.terms}


def has_all(message: StoredMessage, terms: Collection[str]) -> bool:
    """Chinese is cut differently in different company, so there the pairs of characters count too."""
    return all(
        f" {term} " in message.terms
        or (not term.isascii() and all(term[start : start + 2] in message.terms for start in range(len(term) - 1 or 1)))
        for term in terms
    )


def later_messages(viewer: Viewer, reader: ReadContext, resolved: ResolvedFact) -> list[StoredMessage]:
    """The latest messages that may have changed the fact in words that no reader resolved, oldest first."""
    connection, last, claim = viewer.connection, resolved.members[-1], resolved.claim
    subject, value = terms_in(claim.subject) - {"project", "项目"}, terms_in(claim.value)
    if claim.kind == "amount":  # people repeat "$29/seat" as "29"
        value = {term for term in value if term[0].isdigit() and len(term) > 1} or value
    attribute = set() if is_implied(claim.attribute) else terms_in(claim.attribute)
    weights = dict.fromkeys(value if claim.about_speaker else attribute | value, 1.0) | dict.fromkeys(subject, 2.0)
    hits = reader.search(Search(weights, reader.scope, _BLOCKS_FOR_A_FACT, start=last.at)) if weights else []
    blocks = {hit.block for hit in hits} | {m.block for m in messages.by_key(connection, [last.message])}
    found = sorted(reader.visible(messages.in_blocks(connection, blocks)), key=chronological)
    found = [m for m in found if chronological(m) > last.order and not (m.assistant or m.traits & Trait.QUESTION)]
    if claim.about_speaker:
        found = [message for message in found if message.author in viewer.person(last.subject)]
    elif viewer.groups and found:
        groups = viewer.groups.of(connection, {last.channel, *(message.channel for message in found)})
        found = [message for message in found if groups[message.channel] == groups[last.channel]]
    following = [message for message in found if message.topic == last.topic][:_NEXT_IN_TOPIC]
    change_words, later = terms_in(_CHANGE_WORDS), []
    for message in found:
        changes = not change_words.isdisjoint(message.terms.split())
        has_value = _has_other_value(message, claim, subject | value)
        names_subject = bool(subject) and has_all(message, subject)
        repeats_value = bool(value) and has_all(message, value) and (names_subject or message.channel == last.channel)
        if (
            (names_subject and has_all(message, attribute) and (has_value or changes))
            or (repeats_value and (has_value or changes))
            or ((names_subject or message in following) and has_value and changes)
        ):
            later.append(message)
    # A message whose statements are known is about those: it confirms, disputes or concerns something else.
    read = {each.message for each in viewer.among(statements.of_messages(connection, [m.key for m in later]))}
    return [message for message in later if message.key not in read][-_MOST_LATER:]


def _has_other_value(message: StoredMessage, claim: Claim, own: Collection[str]) -> bool:
    """Whether it holds another value of the same type."""
    others = [term for term in message.terms.split() if term.removeprefix("name:") not in own]
    if claim.kind in ("amount", "version", "date") or claim.unit == "code":
        is_dated = claim.kind == "date" and bool(message.traits & Trait.TIME)
        return is_dated or any(term[0].isdigit() or term.startswith("version:") for term in others)
    return claim.kind != "text" and not claim.about_speaker and any(term.startswith("name:") for term in others)
