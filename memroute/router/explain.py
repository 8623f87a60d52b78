"""Builds the explanation of one context call."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from memroute import clock
from memroute.audience.visibility import EVERYTHING, AccessChecker
from memroute.index.engine import Search
from memroute.models import CandidateBlock, Context, ContextRequest, EntityFound, Explanation, Trigger, Withheld
from memroute.router.conversation import CurrentConversation
from memroute.router.prompt import PromptLine
from memroute.router.query import Query
from memroute.router.ranking import Ranking
from memroute.router.read_context import ReadContext
from memroute.store import Connection, blocks, names
from memroute.store.blocks import author_term
from memroute.text import lexicon

_CANDIDATES_SHOWN = 12
_REASONS_SHOWN = 4
_WITHHELD_CHANNELS = 5
_LATEST_YEAR = clock.to_micros(datetime(2999, 1, 1, tzinfo=UTC))


def block_ids(connection: Connection, checker: AccessChecker, keys: set[int]) -> dict[int, str]:
    """Return each block's public id, `channel#number`, by its key."""
    return {
        key: f"{checker.room(channel).address}#{number}"
        for key, (channel, number) in blocks.numbers(connection, keys).items()
    }


class ExplainedBlocks(NamedTuple):
    """The few blocks that an explanation names."""

    best: dict[int, int]  # by block, the position of its best candidate
    withheld: dict[int, list[int]]  # by channel
    causes: list[str]  # of names that meant nothing to this audience

    @classmethod
    def of(cls, reader: ReadContext, query: Query, ranking: Ranking | None) -> "ExplainedBlocks":
        """Pick the best candidates' blocks, and a few of those withheld."""
        best, withheld = dict[int, int](), defaultdict[int, list[int]](list)
        causes = list[str]()
        if ranking:
            for position in (-ranking.shares).argsort().tolist():
                best.setdefault(ranking.messages[position].block, position)
                if len(best) == _CANDIDATES_SHOWN:
                    break
            causes, by_hidden_people = _unresolved_names(reader, query)
            for block, channel in (ranking.found.withheld | by_hidden_people).items():
                withheld[channel].append(block)
        first = islice(withheld.items(), _WITHHELD_CHANNELS)
        return cls(best, {channel: keys[:_CANDIDATES_SHOWN] for channel, keys in first}, causes)

    def blocks(self) -> set[int]:
        """Return the keys of all these blocks."""
        return set(self.best).union(*self.withheld.values())


def _unresolved_names(reader: ReadContext, query: Query) -> tuple[list[str], dict[int, int]]:
    """Why names in the question stood for nobody, and the withheld blocks of those who bear them, with their channels.

    The router looks only for people whom the audience knows of, so its search never meets these blocks.
    """
    resolved = " ".join([*(person.called for person in query.people), *query.listed]).casefold()
    phrases = {
        phrase.alias: phrase
        for phrase in query.question.phrases
        if phrase.alias not in resolved and (phrase.marked or not lexicon.is_known_word(phrase.alias))
    }
    bearers = defaultdict(set)
    for name in names.called(reader.connection, phrases, anywhere=True):
        if name.kind == "person":
            bearers[name.alias].add(name.target)
    causes, withheld = [], dict[int, int]()
    for alias, phrase in phrases.items():
        if any(alias != longer and alias in longer for longer in bearers):
            continue
        if authors := dict.fromkeys(map(author_term, sorted(bearers.get(alias, ()))[:_CANDIDATES_SHOWN]), 1.0):
            hits = reader.view.search(Search(authors, EVERYTHING, _CANDIDATES_SHOWN, newest=True))
            hidden = {h.block: h.channel for h in hits if h.last_at < reader.scope.reach(h.channel).since}
            withheld |= hidden
            causes += [f"{phrase.text} is known only in channels that may not be shown here."] * bool(hidden)
        elif phrase.marked and " " not in alias and phrase.terms[-1] in query.weights:
            is_respelled = any(term in query.corrections or term in query.synonyms for term in phrase.terms)
            if not (is_respelled or any(reader.view.count(term, EVERYTHING) for term in phrase.terms)):
                causes.append(f"Nobody is called {phrase.text}, and no message holds that word.")
    return causes[:_REASONS_SHOWN], withheld


@dataclass
class Trace:
    """The intermediate results of one context call."""

    request: ContextRequest
    at: int
    query: Query
    conversation: CurrentConversation
    ranking: Ranking | None
    explained: ExplainedBlocks
    block_ids: dict[int, str]
    chosen: int  # candidates that were worth loading
    lines: list[PromptLine]
    thawed: set[int]
    faults: list[str]
    rewritten: str
    context: Context
    milliseconds: float

    def explain(self, checker: AccessChecker) -> Explanation:
        """Turn the trace into the explanation that operators read."""
        query, carried = self.query, self.conversation.carried
        return Explanation(
            id=self.context.decision,
            at=clock.to_datetime(self.at),
            channel=self.request.channel,
            speaker=self.request.speaker,
            milliseconds=round(self.milliseconds, 2),
            budget=self.request.budget,
            tokens=self.context.tokens,
            entities=self._entities(),
            terms={term: round(weight, 2) for term, weight in query.weights.items()},
            borrowed=query.question.earlier_terms,
            periods=[(_moment(period.start), _moment(period.end)) for period in query.question.periods[:10]],
            topics=self.conversation.topics,
            carried_from=checker.room(carried[0].channel).address if carried else None,
            trigger=self._trigger(),
            candidates=self._candidates(),
            loaded=self.context.loaded,
            shown=[source for item in self.context.items for source in item.sources],
            withheld=self._withheld(checker),
            causes=self.explained.causes,
            faults=self.faults,
            rewritten=self.rewritten or None,
        )

    def _trigger(self) -> Trigger:
        ranking = self.ranking
        if ranking is None or ranking.features is None:
            reason = "nothing matches" if ranking else "it holds nothing to look for"
            if self.explained.withheld:
                reason = "all that matches is withheld from this audience"
            return Trigger(fired=False, reason=reason, score=0, probability=0, signals={})
        signals = ranking.model.need.contributions(ranking.need_features)
        if not self.chosen:
            reason = "no match is likely enough to be worth its tokens"
            if self.explained.withheld:
                reason = "some matches are withheld from this audience, and no other is worth its tokens"
        elif ranking.anchor:
            reason = "it follows up on the last answer"
        else:
            reason = f"{self.chosen} of {len(ranking.messages)} candidates are likely enough to be worth their tokens"
        return Trigger(
            fired=bool(self.chosen),
            reason=reason,
            score=round(ranking.model.need.bias + sum(signals.values()), 2),
            probability=round(ranking.need, 3),
            signals={name: round(value, 2) for name, value in signals.items() if round(value, 2)},
        )

    def _entities(self) -> list[EntityFound]:
        query, features = self.query, self.ranking.features if self.ranking else None
        found = [EntityFound(name=p.called, kind="person", identities=sorted(p.identities)[:10]) for p in query.people]
        found += [EntityFound(name=name, kind=kind) for name, kind in query.listed.items()]
        for term in features.entities if features else ():
            kind, _, value = term.partition(":")
            if kind == "name" and features:
                kinds = (k for k in ("project", "customer") if features.terms.of_any([f"{k}:{value}"]).any())
                kind = next(kinds, kind)
            found.append(EntityFound(name=query.names[term][0], kind=kind))
        return list({entity.name.casefold(): entity for entity in reversed(found)}.values())[::-1]

    def _candidates(self) -> list[CandidateBlock]:
        if (ranking := self.ranking) is None or not (best := self.explained.best):
            return []
        shown, candidates = Counter(line.message.block for line in self.lines), []
        reasons = ranking.reasons(list(best.values()), _REASONS_SHOWN)
        for (block, position), strongest in zip(best.items(), reasons, strict=True):
            candidates.append(
                CandidateBlock(
                    block=self.block_ids[block],
                    score=round(ranking.need * float(ranking.probabilities[position]), 4),
                    message=ranking.messages[position].id,
                    signals={name: value for name, added in strongest.items() if (value := round(added, 2))},
                    shown=shown[block],
                    thawed=block in self.thawed,
                )
            )
        return candidates

    def _withheld(self, checker: AccessChecker) -> list[Withheld]:
        withheld = []
        for channel, keys in self.explained.withheld.items():
            ids = [self.block_ids[key] for key in sorted(keys) if key in self.block_ids]
            if not ids:  # the index may be a moment ahead of this call's view of the store
                continue
            rule, reason, command = checker.obstacle(self.request.channel, self.request.speaker, channel)
            withheld.append(
                Withheld(channel=checker.room(channel).address, blocks=ids, rule=rule, reason=reason, command=command)
            )
        return withheld


def _moment(micros: int) -> datetime:
    """Convert one end of a period. An open end becomes 1970 or 2999."""
    return clock.to_datetime(min(max(micros, 0), _LATEST_YEAR))
