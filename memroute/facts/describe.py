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
    """Reads at once what describing these facts takes."""

    def __init__(self, viewer: Viewer, runs: Collection[ResolvedFact]) -> None:
        self._viewer, connection = viewer, viewer.connection
        runs = [each for run in runs for each in ([run] if run.best.slot else run.chain())]
        self._sources = provenance.sources(connection, Kind.STATEMENT, [m.key for run in runs for m in run.members])
        cited = {key for keys in self._sources.values() for key in keys}
        cited.update(ruling.message for run in runs for ruling in run.rulings if ruling.message)
        self._messages = {message.key: message for message in messages.by_key(connection, cited)}
        self._addresses = channels.addresses_of(connection, {message.channel for message in self._messages.values()})

    def fact(self, run: ResolvedFact) -> Fact:
        viewer = self._viewer
        return Fact(
            id=id_of(run.first.key),
            subject=self.subject(run),
            attribute=self._attribute(run),
            value=self.value(run),
            kind=run.claim.kind,
            text=self._masked(run.first.quote.decode(), run.first),
            status=run.status,
            trust=max(map(trust_of, run.members), key=confidence.BELIEF.__getitem__),
            said_by=run.first.author,
            sources=self.sources(run.members),
            held_from=clock.to_datetime(run.held_from),
            held_until=None if run.held_until is None else clock.to_datetime(run.held_until),
            learned_at=clock.to_datetime(run.first.at),
            superseded_by=[id_of(later.first.key) for later in sorted(run.successors(), key=lambda r: r.first.order)],
            disputed_with=[id_of(rival.first.key) for rival in run.rivals],
            confidence=round(confidence.confidence(viewer, run), 3),
            salience=round(confidence.salience(viewer, run), 3),
            pinned=run.pinned,
            lasting=confidence.is_lasting(run),
            archived=confidence.is_archived(viewer, run),
        )

    def _attribute(self, run: ResolvedFact) -> str:
        if not run.claim.attribute:
            return self._attribute(run.earlier[0]) if run.earlier else run.claim.kind
        attribute = self._masked(run.claim.attribute, run.best)
        return f"no longer: {attribute}" if run.claim.ends else attribute

    def subject(self, run: ResolvedFact) -> str:
        """A change that an LLM tied to an earlier fact may name no subject of its own."""
        if not (run.claim.subject or run.claim.about_speaker):
            return self.subject(run.earlier[0]) if run.earlier else ""
        if not run.claim.about_speaker:
            return self._masked(run.claim.subject, run.best)
        return self._speaker(run.best) if run.best.subject == run.best.author else run.best.subject

    def value(self, run: ResolvedFact) -> str:
        claim = run.claim
        if run.best.given:  # its message may say anything, so only the attribute tells that this is a credential
            label = f"{claim.subject} {claim.attribute}: "
            return self._viewer.masker.mask(label + claim.value).split(": ", label.count(": "))[-1]
        return self._masked(claim.value, run.best) or self._speaker(run.best)

    def sources(self, members: Sequence[Statement]) -> list[Source]:
        keys = (key for m in members for key in sorted(self._sources[m.key], key=lambda key: key != m.message))
        return [self._source(key) for key in dict.fromkeys(keys)]

    def steps(self, runs: Sequence[ResolvedFact]) -> list[Step]:
        ids = {member.key: id_of(run.first.key) for run in runs for member in run.members}
        said = [self._said(member, run) for run in runs for member in run.members]
        # One decision about a fact is a ruling on each of its statements.
        ruled = {(r.at, r.action, ids[r.fact]): self._ruled(r, ids) for run in runs for r in run.rulings}
        return sorted([*said, *ruled.values()], key=lambda step: step.at)

    def _said(self, member: Statement, run: ResolvedFact) -> Step:
        return Step(
            at=clock.to_datetime(member.at),
            action="confirmed" if member is not run.first else "ended" if run.claim.ends else "stated",
            fact=id_of(run.first.key),
            other=None,
            by=member.author,
            text=self._masked(member.quote.decode(), member),
            sources=self.sources([member]),
        )

    def _ruled(self, ruling: RulingRow, ids: dict[int, str]) -> Step:
        return Step(
            at=clock.to_datetime(ruling.at),
            action=ruling.action,
            fact=ids[ruling.fact],
            other=None if ruling.other is None else ids.get(ruling.other, id_of(ruling.other)),
            by=ruling.author,
            text=self._viewer.masker.mask(ruling.reason.decode()),
            sources=[self._source(ruling.message)] if ruling.message else [],
        )

    def _masked(self, text: str, statement: Statement) -> str:
        keys = sorted(self._sources[statement.key], key=lambda key: key != statement.message)
        return self._viewer.masker.mask(text, *(self._messages[key] for key in keys))

    def _speaker(self, statement: Statement) -> str:
        return self._messages[statement.message].name or statement.author

    def _source(self, key: int) -> Source:
        message = self._messages[key]
        return Source(channel=self._addresses[message.channel], id=message.id, url=web_link(message.url))


def describe(viewer: Viewer, runs: Sequence[ResolvedFact]) -> list[Fact]:
    return list(map(Describer(viewer, runs).fact, runs))
