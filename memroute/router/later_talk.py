"""Finds the later messages that came back to a value."""

from collections.abc import Callable, Collection

from memroute.facts.claims import Claim, is_implied
from memroute.facts.resolve import ResolvedFact
from memroute.facts.viewer import Viewer
from memroute.index.engine import Search
from memroute.router.read_context import ReadContext
from memroute.store import messages, statements
from memroute.store.messages import StoredMessage, chronological
from memroute.text.tokens import Trait, tokenize

ProseOf = Callable[[StoredMessage], str | None]  # None if the cold store cannot be read

_BLOCKS_FOR_A_FACT, _MOST_LATER, _NEXT_IN_TOPIC = 6, 3, 6
_CHANGE_WORDS = (
    "move change push postpone delay slip switch instead replace cancel drop raise cut bump reschedule scrap hand new"
    " left quit took wrong 改 改成 改为 改到 换 换成 推迟 延期 提前 取消 调整 涨 降 砍 挪 搬 搬到 接手 交给 离职 新"
)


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
