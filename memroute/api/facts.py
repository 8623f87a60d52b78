"""Reads facts: by a question or a subject, as a chain of evidence, and where they conflict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import chain, islice

from pydantic import BaseModel

from memroute import clock
from memroute.api.mentions import describe_with_later, read_context_of
from memroute.audience.visibility import EVERYTHING
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import Address, FactId, Moment
from memroute.facts import confidence
from memroute.facts.describe import Describer
from memroute.facts.entities import evident_person, facts_about, find_entity
from memroute.facts.resolve import ResolvedFact, resolve, resolve_each
from memroute.facts.statements import claim_of
from memroute.facts.viewer import Viewer, is_alone_in
from memroute.models import Conflict, Fact, History, checked
from memroute.router.question import read_question
from memroute.router.ranking import rank
from memroute.services import Services
from memroute.store import Connection, rulings, state, statements
from memroute.store.statements import Statement
from memroute.text.people import alias_of

When = datetime | str | None


_TOKENS_SEARCHED = 4000
_FAINTEST = 0.01  # of the best match
_FIRST_PAGE, _LARGEST_PAGE = 25, 3200


class _Query(BaseModel):
    channel: Address | None
    speaker: Address | None
    as_of: Moment | None
    known_at: Moment | None


class _Named(BaseModel):
    fact: FactId


@contextmanager
def viewing(
    services: Services,
    channel: str | None,
    speaker: str | None,
    as_of: When = None,
    known_at: When = None,
    question: str = "",
) -> Iterator[Viewer]:
    """A password is shown only if `question` asks for it."""
    given = checked(_Query, channel=channel, speaker=speaker, as_of=as_of, known_at=known_at)
    if speaker and not channel:
        raise InvalidInputError("channel: is needed with a speaker, to tell who else would see the answer")
    with services.database.read() as connection:
        version = state.read(connection).audience
        with services.checker.directory(connection, version):  # an operator's view needs the latest links too
            scope = services.checker.scope(connection, version, channel, speaker) if channel else EVERYTHING
        viewer = Viewer(
            connection,
            services.router.masker(connection, question),
            scope.up_to(clock.to_micros(given.known_at)) if given.known_at else scope,
            services.checker.person,
            clock.now(),
            clock.to_micros(given.as_of) if given.as_of else None,
            None if channel else services.channel_groups,
        )
        if channel is None:
            yield viewer
        else:
            # Or "I moved" under one name would replace "I live in" under another, and so give the link away.
            own = own_identities(services, connection, channel, speaker)
            yield replace(viewer, person=cache(lambda each: own if each in own else evident_person(viewer, each)))


def own_identities(services: Services, connection: Connection, channel: str, speaker: str | None) -> frozenset[str]:
    """All of the speaker's identities where nobody else would learn of their link, and elsewhere none."""
    with services.directory(connection) as directory:
        room, person = directory.rooms.get(channel), directory.person(speaker or "")
        return person if room and speaker and is_alone_in(room, person) else frozenset()


def find_fact(viewer: Viewer, id: str) -> ResolvedFact:
    """A fact that the viewer may not see is answered like one that does not exist."""
    key = int(checked(_Named, fact=id).fact, 16)
    if resolved := resolve(viewer, statements.by_key(viewer.connection, [key])).get(key):
        return resolved
    raise NotFoundError(f"there is no fact {id}")


def recall(
    services: Services,
    text: str = "",
    *,
    subject: str | None = None,
    attribute: str | None = None,
    as_of: When = None,
    known_at: When = None,
    archived: bool = False,
    limit: int = 20,
    channel: str | None = None,
    speaker: str | None = None,
) -> list[Fact]:
    """The facts that hold now, or held at `as_of`, by all that is known or by what was known at `known_at`.

    `text` is a question and `subject` a name. With neither, the latest facts, less the archived ones unless
    `archived` asks for them and for those that expired or were forgotten.
    """
    is_asked_for, is_wanted = bool(text.strip() or subject), _having(attribute)
    question = text.strip() or f"{subject or ''} {attribute or ''}"
    with (
        services.priorities.answering.occupied(),
        viewing(services, channel, speaker, as_of, known_at, question) as viewer,
    ):
        if is_asked_for:
            matches = _matches(services, viewer, text, subject, speaker, has_links=channel is None)
        else:  # filtered first, or a rare attribute would resolve every fact
            matches = _resolved(viewer, filter(is_wanted, statements.latest(viewer.connection, viewer.channels)))
        found: dict[int, ResolvedFact] = {}
        for match in matches:
            if any(map(is_wanted, match.members)):
                values = (
                    resolved for resolved in _values_of(match) if _is_listed(viewer, resolved, archived, is_asked_for)
                )
                found |= {resolved.first.key: resolved for resolved in values}
            if len(found) >= limit:
                break
        resolved_facts = list(found.values())[:limit]
        if is_asked_for:
            services.router.usage.note(
                ((resolved.first.message, resolved.first.channel) for resolved in resolved_facts), channel
            )
        return describe_with_later(services, viewer, resolved_facts)


def history(services: Services, fact: str, *, channel: str | None = None, speaker: str | None = None) -> History:
    """Every value that came before or after this fact, and who said or ruled what, when and where."""
    with viewing(services, channel, speaker) as viewer:
        resolved_facts = find_fact(viewer, fact).chain()
        return History(
            facts=describe_with_later(services, viewer, resolved_facts),
            steps=Describer(viewer, resolved_facts).steps(resolved_facts),
        )


def conflicts(
    services: Services, *, limit: int = 50, channel: str | None = None, speaker: str | None = None
) -> list[Conflict]:
    """Pairs of values that both stand because neither surely replaces the other. `improve` settles one."""
    with viewing(services, channel, speaker) as viewer:
        ruled = statements.by_key(viewer.connection, rulings.facts_under(viewer.connection, "contradict"))
        unsure = statements.latest_with_peers(viewer.connection, viewer.channels)
        pairs: dict[tuple[int, int], list[ResolvedFact]] = {}
        for resolved in _resolved(viewer, chain(sorted(ruled, key=lambda statement: statement.order), unsure)):
            for standing in [resolved] if resolved.stands else resolved.heads():
                for rival in standing.rivals:
                    pair = sorted((standing, rival), key=lambda each: each.first.order)
                    pairs.setdefault((pair[0].first.key, pair[1].first.key), pair)
            if len(pairs) >= limit:
                break
        listed = list(pairs.values())[:limit]
        describer = Describer(viewer, {resolved for pair in listed for resolved in pair})
        return [Conflict(earlier=describer.fact(earlier), later=describer.fact(later)) for earlier, later in listed]


def _matches(
    services: Services, viewer: Viewer, text: str, subject: str | None, speaker: str | None, *, has_links: bool
) -> Iterator[ResolvedFact]:
    about = facts_about(viewer, find_entity(viewer, subject, with_links=has_links)) if subject else None
    if text.strip():
        wanted = {resolved.first.key for each in about or () for resolved in each.chain()}
        answers = resolve_each(viewer, _answering(services, viewer, text, speaker))
        return (resolved for resolved in answers if about is None or resolved.first.key in wanted)
    return iter(about or ())


def _answering(services: Services, viewer: Viewer, text: str, speaker: str | None) -> list[Statement]:
    """The statements of the messages that match, best first."""
    reader, router = read_context_of(services, viewer, speaker), services.router
    query = router.query(reader, state.read(viewer.connection), read_question(text, reader.at, router.zone))
    ranking = rank(reader, query, _TOKENS_SEARCHED)
    matches = zip(ranking.messages, ranking.shares.tolist(), ranking.matching(), strict=True)
    shares = {message.key: share for message, share, is_match in matches if is_match}
    found = statements.of_messages(viewer.connection, shares)
    best = max((shares[statement.message] for statement in found), default=0)
    return sorted((s for s in found if shares[s.message] >= _FAINTEST * best), key=lambda s: -shares[s.message])


def _resolved(viewer: Viewer, found: Iterator[Statement]) -> Iterator[ResolvedFact]:
    """In growing pages, since every page that touches a long chain of values resolves it again."""
    seen, size = viewer.among(found), _FIRST_PAGE
    while page := list(islice(seen, size)):
        yield from resolve_each(viewer, page)
        size = min(2 * size, _LARGEST_PAGE)


def _having(attribute: str | None) -> Callable[[Statement], bool]:
    plain = cache(alias_of)
    return lambda statement: attribute is None or plain(attribute) in plain(claim_of(statement).attribute)


def _values_of(match: ResolvedFact) -> list[ResolvedFact]:
    """The match with its rivals and announced changes or, if it is outdated, its whole chain of values."""
    return [match, *match.rivals, *match.later] if match.stands else match.chain()


def _is_listed(viewer: Viewer, resolved: ResolvedFact, archived: bool, is_asked_for: bool) -> bool:
    if resolved.claim.ends:
        return False
    if resolved.status in ("expired", "forgotten"):
        return archived or (is_asked_for and resolved.status == "expired")
    is_announced = resolved.status == "upcoming" and viewer.as_of is None
    return (resolved.stands or is_announced) and (
        archived or is_asked_for or not confidence.is_archived(viewer, resolved)
    )
