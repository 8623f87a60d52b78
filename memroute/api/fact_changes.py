"""Changes facts. Each change is an event, and nothing is overwritten.

With `channel`, a change is made there: it holds for those who may see that channel, and reaches only facts that may
be shown there. Without, it is an operator's, and holds for everyone who may see the fact.

With `by_model`, a model asked for it on the speaker's behalf. It is then recorded as the assistant's, and a value that
it gives can dispute what a person said but not replace it.
"""

import secrets
from collections.abc import Sequence
from itertools import takewhile
from typing import get_args

from pydantic import BaseModel

from memroute import clock, events
from memroute.api.chat import ingest
from memroute.api.facts import When, find_fact, history, viewing
from memroute.errors import InvalidInputError, NotFoundError
from memroute.events import Action, Improvement, Stated
from memroute.facts.claims import Utterance
from memroute.facts.describe import describe
from memroute.facts.resolve import ResolvedFact, resolve_each
from memroute.facts.statements import claim_of, draft_given, id_of, wording
from memroute.facts.viewer import Viewer
from memroute.models import Fact, History, checked
from memroute.prompting import ASSISTANT, ASSISTANTS_NAME
from memroute.services import LIBRARY, Services
from memroute.store import channels, decisions, messages, provenance, statements
from memroute.store.decisions import Decision
from memroute.store.provenance import UNKNOWN
from memroute.store.statements import Statement, StatementOrigin

_MOST_NAMED = 100  # of one fact's statements


def remember(
    services: Services,
    subject: str,
    attribute: str,
    value: str,
    *,
    channel: str,
    speaker: str | None = None,
    held_from: When = None,
    expires_at: When = None,
    lasting: bool = False,
    many: bool = False,
    id: str | None = None,
    at: When = None,
    by_model: bool = False,
    actor: str = LIBRARY,
) -> Fact:
    """Record a fact in a channel, in place of any earlier value. An empty `subject` is the speaker.

    Remembering what was remembered already changes nothing while it stands, nor ever does a repeat of `id`.
    """
    times = {"held_from": held_from, "expires_at": expires_at}
    fact = checked(Stated, subject=subject, attribute=attribute, value=value, lasting=lasting, many=many, **times)
    if not fact.attribute.strip():
        raise InvalidInputError("attribute: should not be empty")
    if not fact.subject.strip() and not speaker:
        raise InvalidInputError("subject: should not be empty, unless there is a speaker for it to mean")
    if by_model and speaker and not fact.subject.strip():
        fact = fact.model_copy(update={"subject": speaker})
    return _state(services, fact, channel, speaker, author_of(speaker, actor, by_model), actor, id, at)


def improve(
    services: Services,
    fact: str,
    action: Improvement,
    *,
    value: str | None = None,
    other: str | None = None,
    held_from: When = None,
    reason: str = "",
    channel: str | None = None,
    speaker: str | None = None,
    by_model: bool = False,
    actor: str = LIBRARY,
) -> History:
    """Correct a fact.

    `supersede` replaces it with a new `value` or the `other` fact, and `contradict` sets one against it. `merge`
    makes it one fact with `other`, and `coexist` lets both stand. `retract` says that it was never true, which
    brings back the value before it.
    """
    _check_improvement(action, value, other)
    checked(_Reasoned, reason=reason)
    with viewing(services, channel, speaker) as viewer:
        resolved = find_fact(viewer, fact)
        if other is not None and (other := id_of(find_fact(viewer, other).first.key)) == id_of(resolved.first.key):
            raise InvalidInputError("other: is the same fact")
        stated = resolved.best if channel else _most_widely_read(services, resolved)
        [described] = describe(viewer, [resolved])
        home = channel or services.checker.room(stated.channel).address
    author, adds = author_of(speaker, actor, by_model), action != "supersede"
    if (
        by_model
        and action == "supersede"
        and any(member.origin != StatementOrigin.NOTED for member in resolved.members)
    ):
        action = "contradict"
    if value is not None:
        claim = claim_of(stated)
        subject = stated.subject if claim.about_speaker else claim.subject or described.subject
        new = checked(
            Stated,
            subject=subject,
            attribute=claim.attribute or described.attribute,
            value=value,
            held_from=held_from,
            many=adds,
        )
        is_elsewhere = home not in [room.address for room in services.checker.room(stated.channel).with_former_ids]
        decision = _record_sources(services, stated, home, by_model) if is_elsewhere else None
        other = _state(services, new, home, speaker, author, actor, decision=decision).id
    _rule(services, fact, action, other, reason, channel, speaker, author, actor)
    return history(services, fact, channel=channel, speaker=speaker)


def forget(
    services: Services,
    fact: str,
    reason: str,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    by_model: bool = False,
    actor: str = LIBRARY,
) -> Fact:
    """Retire a fact from contexts, cards and the graph. Its messages and history stay: this is no erasure."""
    if not reason.strip():
        raise InvalidInputError("reason: should not be empty")
    return _rule(services, fact, "forget", None, reason, channel, speaker, author_of(speaker, actor, by_model), actor)


def pin(
    services: Services,
    fact: str,
    *,
    pinned: bool = True,
    channel: str | None = None,
    speaker: str | None = None,
    actor: str = LIBRARY,
) -> Fact:
    """A pinned fact does not fade and is never archived."""
    return _rule(
        services, fact, "pin" if pinned else "unpin", None, "", channel, speaker, author_of(speaker, actor), actor
    )


class _Reasoned(BaseModel):
    reason: events.Reason


def _check_improvement(action: str, value: str | None, other: str | None) -> None:
    if action not in get_args(Improvement):
        raise InvalidInputError(f"action: should be one of {', '.join(get_args(Improvement))}")
    given = (value is not None) + (other is not None)
    if action == "retract":
        if given:
            raise InvalidInputError("retract takes neither value nor other")
    elif action in ("merge", "coexist") and (given != 1 or other is None):
        raise InvalidInputError(f"{action} needs other, the id of the second fact, and no value")
    elif given != 1:
        raise InvalidInputError(f"{action} needs either value or other, the id of a second fact")


def _most_widely_read(services: Services, resolved: ResolvedFact) -> Statement:
    """An operator's new value goes beside this one, so that a private repeat does not take it out of sight."""

    def readers(member: Statement) -> tuple[bool, int]:
        room = services.checker.room(member.channel).present
        return bool(room.team), len(room.joined)

    return max([resolved.best, *resolved.members], key=readers)


def _record_sources(services: Services, stated: Statement, channel: str, by_model: bool) -> str:
    """A new value repeats the subject of the old one. Through this decision, erasure and the audience rule reach it."""
    id = secrets.token_hex(8)
    with services.write() as connection:
        cited = provenance.sources(connection, provenance.Kind.STATEMENT, [stated.key])[stated.key]
        if not cited:
            raise NotFoundError(f"there is no fact {id_of(stated.key)}")
        sources = [*cited, UNKNOWN] if by_model else [*cited]  # nobody knows what else a model drew on
        decisions.add(connection, [Decision(id, clock.now(), channel, "", 0, sources, [], None)])
    return id


def author_of(speaker: str | None, actor: str, by_model: bool = False) -> str:
    return ASSISTANT if by_model else speaker or f"operator:{actor}"


def _state(
    services: Services,
    fact: Stated,
    channel: str,
    speaker: str | None,
    author: str,
    actor: str,
    id: str | None = None,
    at: When = None,
    decision: str | None = None,
) -> Fact:
    place = {"channel": channel, "id": id or f"fact-{secrets.token_hex(8)}", "author": author, "at": at}
    role = "assistant" if author == ASSISTANT else "user"
    message = checked(events.Message, **place, text=wording(fact), fact=fact, role=role, decision=decision)
    with viewing(services, None, None) as viewer:
        room = channels.keys_of(viewer.connection, [channel]).get(channel)
        latest = messages.latest_by(viewer.connection, author, clock.END, 1)
    if room is None and not speaker:
        raise NotFoundError(f"there is no channel {channel}; `memroute channels` lists them")
    if room and not id and (standing := _remembered(services, message, fact, room, speaker)):
        return standing
    name = latest[0].name if latest and latest[0].channel == room else None
    name = ASSISTANTS_NAME if author == ASSISTANT else name
    ingest(services, [message.model_copy(update={"name": name})], actor=actor)
    with viewing(services, channel, speaker) as viewer:
        found = messages.by_id(viewer.connection, channels.key_of(viewer.connection, channel), [message.id]).values()
        given = [s for s in statements.of_messages(viewer.connection, [m.key for m in found]) if s.given]
        if resolved_facts := resolve_each(viewer, given):
            return describe(viewer, resolved_facts)[0]
    if given:
        raise InvalidInputError("at: the fact was recorded, but at a time that the channel's readers may not see")
    raise InvalidInputError("the fact was not recorded: its id belongs to another message, or an erasure covers it")


def _remembered(
    services: Services, message: events.Message, fact: Stated, room: int, speaker: str | None
) -> Fact | None:
    """The same fact, if the same author gave it here and it still stands."""
    said = Utterance(0, room, message.id, 0, clock.now(), message.author, "", message.text, message.role == "assistant")
    wanted = draft_given(message.channel, said, fact).statement
    with viewing(services, message.channel, speaker) as viewer:
        kept = takewhile(lambda each: each.kept, statements.about(viewer.connection, wanted.subject))
        same = [s for s in kept if (s.given, s.channel, s.author) == (wanted.given, room, message.author)]
        standing = [
            resolved for resolved in resolve_each(viewer, same) if resolved.status in ("current", "upcoming", "expired")
        ]
        return describe(viewer, standing)[0] if standing else None


def _rule(
    services: Services,
    fact: str,
    action: Action,
    other: str | None,
    reason: str,
    channel: str | None,
    speaker: str | None,
    author: str,
    actor: str,
) -> Fact:
    with viewing(services, channel, speaker) as viewer:
        resolved = find_fact(viewer, fact)
        if other in [id_of(member.key) for member in resolved.members]:  # the new value is the one that it has
            return describe(viewer, [resolved])[0]
        at = clock.to_datetime(max(clock.now(), resolved.members[-1].at + 1))  # a platform's clock may be ahead
        decided = {"action": action, "other": other, "reason": reason, "author": author, "at": at}
        made = [checked(events.Ruling, **named, **decided, within=channel) for named in statements_of(viewer, resolved)]
    ingest(services, made, actor=actor)
    with viewing(services, channel, speaker) as viewer:
        return describe(viewer, [find_fact(viewer, fact)])[0]


def statements_of(viewer: Viewer, resolved: ResolvedFact) -> Sequence[dict[str, str]]:
    """A ruling names each, since another audience may see only some of them."""
    members = (
        resolved.members
        if len(resolved.members) <= _MOST_NAMED
        else [resolved.first, *resolved.members[1 - _MOST_NAMED :]]
    )
    stating = {message.key: message for message in messages.by_key(viewer.connection, [m.message for m in members])}
    addresses = channels.addresses_of(viewer.connection, {member.channel for member in members})
    return [{"channel": addresses[m.channel], "id": stating[m.message].id, "fact": id_of(m.key)} for m in members]
