"""Finds the messages that talk of an entity, and those that came back to a fact after it was stated.

It works on the stored terms, so that it never has to read the cold store.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from memroute import clock
from memroute.facts.claims import Claim, is_implied
from memroute.facts.describe import Describer
from memroute.facts.entities import ResolvedEntity
from memroute.facts.resolve import ResolvedFact
from memroute.facts.viewer import Viewer
from memroute.index.engine import Search
from memroute.models import Fact, Mention, Source
from memroute.originals import prose_in
from memroute.router.read_context import ReadContext
from memroute.services import Services
from memroute.store import messages, state, statements
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage, chronological
from memroute.text.parts import web_link
from memroute.text.tokens import Trait, tokenize

_BLOCKS_FOR_AN_ENTITY, _BLOCKS_FOR_A_FACT = 50, 6
_MOST_LATER, _NEXT_IN_TOPIC = 3, 6
_LONGEST_EXCERPT = 300
_CHANGE_WORDS = (
    "move change push postpone delay slip switch instead replace cancel drop raise cut bump reschedule scrap hand new"
    " left quit took wrong 改 改成 改为 改到 换 换成 推迟 延期 提前 取消 调整 涨 降 砍 挪 搬 搬到 接手 交给 离职 新"
)


def terms_in(text: str) -> set[str]:
    """One for each word."""
    return {token.terms[-1 if token.text.isascii() else 0] for token in tokenize(text) if token.terms}


def read_context_of(services: Services, viewer: Viewer, speaker: str | None = None) -> ReadContext:
    """What the router needs to search the messages within the viewer's scope."""
    reader = services.router.operator_read_context(viewer.connection, state.read(viewer.connection), None)
    scope = reader.scope.up_to(viewer.scope.until) if viewer.scope.is_unrestricted else viewer.scope
    return replace(reader, scope=scope, speaker=viewer.person(speaker) if speaker else frozenset())


def _reader(services: Services, viewer: Viewer) -> ReadContext:
    """With `as_of`, nothing that was said after it."""
    reader = read_context_of(services, viewer)
    return replace(reader, scope=reader.scope.up_to(viewer.as_of or clock.END))


def mentions_of(
    services: Services, viewer: Viewer, entity: ResolvedEntity, resolved_facts: Sequence[ResolvedFact] = ()
) -> list[StoredMessage]:
    """The messages that name it, state its facts or, for a person, are theirs; newest first.

    They come from its latest blocks, and from those that name it most.
    """
    reader = _reader(services, viewer)
    spellings = [terms for terms in map(terms_in, (entity.name, *entity.aliases)) if terms]
    weights = dict.fromkeys(set[str]().union(*spellings), 1.0)
    searches = [Search(weights, reader.scope, _BLOCKS_FOR_AN_ENTITY)] if weights else []
    if latest := weights | dict.fromkeys(map(author_term, entity.identities), 1.0):
        searches.append(Search(latest, reader.scope, _BLOCKS_FOR_AN_ENTITY, newest=True))
    near = messages.in_blocks(viewer.connection, {hit.block for search in searches for hit in reader.search(search)})
    naming = [
        message
        for message in near
        if not message.assistant
        and (message.author in entity.identities or any(_has_all(message, terms) for terms in spellings))
    ]
    stating = messages.by_key(
        viewer.connection, {member.message for resolved in resolved_facts for member in resolved.members}
    )
    return reader.visible(sorted({*naming, *stating}, key=chronological, reverse=True))


def latest_messages(services: Services, viewer: Viewer, blocks: int) -> list[StoredMessage]:
    """People's messages in the latest blocks that the viewer may see, newest first."""
    reader = _reader(services, viewer)
    hits = reader.search(Search({}, reader.scope, blocks, newest=True))
    found = reader.visible(messages.in_blocks(viewer.connection, [hit.block for hit in hits]))
    return sorted((message for message in found if not message.assistant), key=chronological, reverse=True)


def _has_all(message: StoredMessage, terms: Collection[str]) -> bool:
    """Chinese is cut differently in different company, so there the pairs of characters count too."""
    return all(
        f" {term} " in message.terms
        or (not term.isascii() and all(term[start : start + 2] in message.terms for start in range(len(term) - 1 or 1)))
        for term in terms
    )


def as_mention(services: Services, viewer: Viewer, message: StoredMessage) -> Mention:
    text = None if message.text is None else viewer.masker.mask(prose_in(message, message.text.decode()), message)
    return Mention(
        source=Source(channel=services.checker.room(message.channel).address, id=message.id, url=web_link(message.url)),
        at=clock.to_datetime(message.at),
        by=message.name or message.author,
        text=text[:_LONGEST_EXCERPT] if text else None,
    )


def describe_with_later(services: Services, viewer: Viewer, resolved_facts: Sequence[ResolvedFact]) -> list[Fact]:
    """A fact that people came back to cites those messages, and is not called current."""
    reader, describer, facts = _reader(services, viewer), Describer(viewer, resolved_facts), []
    for resolved in resolved_facts:
        fact = describer.fact(resolved)
        if resolved.stands and (later := _later_messages(viewer, reader, resolved)):
            status = "discussed_later" if fact.status == "current" else fact.status
            cited = [as_mention(services, viewer, message) for message in later]
            fact = fact.model_copy(update={"status": status, "discussed_later": cited})
        facts.append(fact)
    return facts


def _later_messages(viewer: Viewer, reader: ReadContext, resolved: ResolvedFact) -> list[StoredMessage]:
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
        names_subject = bool(subject) and _has_all(message, subject)
        repeats_value = bool(value) and _has_all(message, value) and (names_subject or message.channel == last.channel)
        if (
            (names_subject and _has_all(message, attribute) and (has_value or changes))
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
