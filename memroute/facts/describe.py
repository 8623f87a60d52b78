"""Turns resolved facts into what callers get."""

from collections.abc import Collection, Sequence

from memroute import clock
from memroute.facts import confidence
from memroute.facts.resolve import ResolvedFact
from memroute.facts.statements import id_of, trust_of
from memroute.facts.viewer import Viewer
from memroute.models import Fact, Source, Step
from memroute.store import channels, messages, provenance
from memroute.store.provenance import Kind
from memroute.store.rulings import RulingRow
from memroute.store.statements import Statement
from memroute.text.parts import web_link


class Describer:
    """Describes resolved facts. It loads all their source messages in one go."""

    def __init__(self, viewer: Viewer, resolved_facts: Collection[ResolvedFact]) -> None:
        self._viewer, connection = viewer, viewer.connection
        resolved_facts = [
            each for resolved in resolved_facts for each in ([resolved] if resolved.best.slot else resolved.chain())
        ]
        self._sources = provenance.sources(
            connection, Kind.STATEMENT, [m.key for resolved in resolved_facts for m in resolved.members]
        )
        cited = {key for keys in self._sources.values() for key in keys}
        cited.update(ruling.message for resolved in resolved_facts for ruling in resolved.rulings if ruling.message)
        self._messages = {message.key: message for message in messages.by_key(connection, cited)}
        self._addresses = channels.addresses_of(connection, {message.channel for message in self._messages.values()})

    def fact(self, resolved: ResolvedFact) -> Fact:
        """The public form, with credentials masked."""
        viewer = self._viewer
        return Fact(
            id=id_of(resolved.first.key),
            subject=self.subject(resolved),
            attribute=self._attribute(resolved),
            value=self.value(resolved),
            kind=resolved.claim.kind,
            text=self._masked(resolved.first.quote.decode(), resolved.first),
            status=resolved.status,
            trust=max(map(trust_of, resolved.members), key=confidence.BELIEF.__getitem__),
            said_by=resolved.first.author,
            sources=self.sources(resolved.members),
            held_from=clock.to_datetime(resolved.held_from),
            held_until=None if resolved.held_until is None else clock.to_datetime(resolved.held_until),
            learned_at=clock.to_datetime(resolved.first.at),
            superseded_by=[
                id_of(later.first.key) for later in sorted(resolved.successors(), key=lambda r: r.first.order)
            ],
            disputed_with=[id_of(rival.first.key) for rival in resolved.rivals],
            confidence=round(confidence.confidence(viewer, resolved), 3),
            salience=round(confidence.salience(viewer, resolved), 3),
            pinned=resolved.pinned,
            lasting=confidence.is_lasting(resolved),
            archived=confidence.is_archived(viewer, resolved),
        )

    def _attribute(self, resolved: ResolvedFact) -> str:
        if not resolved.claim.attribute:
            return self._attribute(resolved.earlier[0]) if resolved.earlier else resolved.claim.kind
        attribute = self._masked(resolved.claim.attribute, resolved.best)
        return f"no longer: {attribute}" if resolved.claim.ends else attribute

    def subject(self, resolved: ResolvedFact) -> str:
        """A change that an LLM tied to an earlier fact may name no subject of its own."""
        if not (resolved.claim.subject or resolved.claim.about_speaker):
            return self.subject(resolved.earlier[0]) if resolved.earlier else ""
        if not resolved.claim.about_speaker:
            return self._masked(resolved.claim.subject, resolved.best)
        return self._speaker(resolved.best) if resolved.best.subject == resolved.best.author else resolved.best.subject

    def value(self, resolved: ResolvedFact) -> str:
        """As it was written, with credentials masked."""
        claim = resolved.claim
        if resolved.best.given:  # its message may say anything, so only the attribute tells that this is a credential
            label = f"{claim.subject} {claim.attribute}: "
            return self._viewer.masker.mask(label + claim.value).split(": ", label.count(": "))[-1]
        return self._masked(claim.value, resolved.best) or self._speaker(resolved.best)

    def sources(self, members: Sequence[Statement]) -> list[Source]:
        """The messages that these statements cite, each once."""
        keys = (key for m in members for key in sorted(self._sources[m.key], key=lambda key: key != m.message))
        return [self._source(key) for key in dict.fromkeys(keys)]

    def steps(self, resolved_facts: Sequence[ResolvedFact]) -> list[Step]:
        """What was said and ruled about these facts, oldest first."""
        ids = {member.key: id_of(resolved.first.key) for resolved in resolved_facts for member in resolved.members}
        said = [self._said(member, resolved) for resolved in resolved_facts for member in resolved.members]
        # One decision about a fact is a ruling on each of its statements.
        ruled = {
            (r.at, r.action, ids[r.fact]): self._ruled(r, ids, r in resolved.undone and r.action != "undo")
            for resolved in resolved_facts
            for r in (*resolved.rulings, *resolved.undone)
        }
        return sorted([*said, *ruled.values()], key=lambda step: step.at)

    def _said(self, member: Statement, resolved: ResolvedFact) -> Step:
        return Step(
            at=clock.to_datetime(member.at),
            action="confirmed" if member is not resolved.first else "ended" if resolved.claim.ends else "stated",
            fact=id_of(resolved.first.key),
            other=None,
            by=member.author,
            text=self._masked(member.quote.decode(), member),
            sources=self.sources([member]),
        )

    def _ruled(self, ruling: RulingRow, ids: dict[int, str], undone: bool) -> Step:
        return Step(
            at=clock.to_datetime(ruling.at),
            action=ruling.action,
            fact=ids[ruling.fact],
            other=None if ruling.other is None else ids.get(ruling.other, id_of(ruling.other)),
            by=ruling.author,
            text=self._viewer.masker.mask(ruling.reason.decode()),
            sources=[self._source(ruling.message)] if ruling.message else [],
            undone=undone,
        )

    def _masked(self, text: str, statement: Statement) -> str:
        keys = sorted(self._sources[statement.key], key=lambda key: key != statement.message)
        return self._viewer.masker.mask(text, *(self._messages[key] for key in keys))

    def _speaker(self, statement: Statement) -> str:
        return self._messages[statement.message].name or statement.author

    def _source(self, key: int) -> Source:
        message = self._messages[key]
        return Source(channel=self._addresses[message.channel], id=message.id, url=web_link(message.url))


def describe(viewer: Viewer, resolved_facts: Sequence[ResolvedFact]) -> list[Fact]:
    return list(map(Describer(viewer, resolved_facts).fact, resolved_facts))
