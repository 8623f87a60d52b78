"""The steps of a context call, in order."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from memroute import clock
from memroute.audience.visibility import AccessChecker
from memroute.coldstore import ColdStore
from memroute.facts.confidence import UseCounter
from memroute.index import Index
from memroute.masking import Masker
from memroute.models import Context, ContextRequest
from memroute.router import trigger
from memroute.router.conversation import find_conversation
from memroute.router.explaining import Highlights, Working, block_ids
from memroute.router.journal import Entry, Journal
from memroute.router.packing import Packer
from memroute.router.page import CountTokens, Page
from memroute.router.query import Query, make_query
from memroute.router.question import Question, read_question
from memroute.router.ranking import rank
from memroute.router.sight import Sight
from memroute.router.stale_marks import StaleMarker
from memroute.store import Connection, reactions, state
from memroute.store.decisions import Decision
from memroute.store.messages import StoredMessage
from memroute.store.state import State
from memroute.text.embedding import Embedder
from memroute.topics.placement import SILENCE

# Shares of the budget, while something recalled competes for it.
_RECENT_SHARE = 0.35
_CARRIED_SHARE = 0.15
_RESUMED_SHARE = 0.6


@dataclass
class Router:
    checker: AccessChecker
    index: Index
    cold: ColdStore
    zone: ZoneInfo
    embedders_for: Callable[[str], Sequence[Embedder]]
    count_tokens: CountTokens | None
    mask_secrets: bool
    journal: Journal = field(default_factory=Journal)
    _pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(thread_name_prefix="memroute-meaning"))
    usage: UseCounter = field(default_factory=UseCounter)
    faults: dict[str, str] = field(default_factory=dict)  # for status: the last time that a segment failed a reply

    def context(self, connection: Connection, request: ContextRequest) -> Context:
        started, now = time.perf_counter(), state.read(connection)
        sight = self.sight(connection, now, request)
        question = read_question(request.text, sight.at, self.zone)
        conversation = find_conversation(sight, question, request.text)
        latest = conversation.latest
        query = self.query(sight, now, question, latest if latest and sight.at - latest[0].at < SILENCE else [])
        ranking, verdict = None, trigger.idle("it holds nothing to look for")
        if question.is_searchable or query.borrowed:
            ranking = rank(sight, query, request.budget, [conversation.echo.key] if conversation.echo else [])
            verdict = trigger.judge(query, ranking)

        page = Page(request.budget, request.channel, self.checker, self.zone, self.count_tokens, sight.masker)
        packer = Packer(sight, self.cold, query, page, request.budget)
        packer.add_latest("recent", conversation.recent, _RECENT_SHARE)
        if question.resumes or question.leans_back or not request.text:
            packer.add_latest("message", conversation.carried, _RESUMED_SHARE if question.resumes else _CARRIED_SHARE)
        if ranking and verdict.fired:
            packer.add_ranked(ranking, conversation.recent)
        packer.add_latest("message", conversation.carried, _CARRIED_SHARE)
        packer.add_latest("recent", conversation.recent, 1)
        updater = StaleMarker(sight, page, self.zone)
        updater.update(request.speaker, request.budget)
        page.add_reactions(reactions.counts(connection, page.shown, sight.scope.until), request.text)
        text, tokens, items = page.finish()
        self.usage.note(((message.key, message.channel) for message in updater.used()), request.channel)
        if packer.faults:
            self.faults["cold store"] = packer.faults[-1]

        sources = [source for line in page.lines for source in line.sources]
        recalled = (source for line in page.lines if line.kind != "card" for source in line.sources)
        elsewhere = {source.block for source in recalled if source.channel not in sight.here}
        highlights = Highlights.of(ranking)
        ids = block_ids(connection, self.checker, elsewhere | highlights.blocks())
        context = Context(
            text=text,
            tokens=tokens,
            loaded=sorted(ids[key] for key in elsewhere),
            decision=secrets.token_hex(8),
            items=items,
        )
        milliseconds = 1000 * (time.perf_counter() - started)
        working = Working(
            request,
            sight.at,
            query,
            conversation,
            ranking,
            highlights,
            ids,
            verdict,
            page.lines,
            packer.thawed,
            packer.faults,
            context,
            milliseconds,
        )
        self._note(working, now, [*sources, *latest, *(ranking.messages if ranking else ())])
        return context

    def sight(self, connection: Connection, now: State, request: ContextRequest) -> Sight:
        with self.checker.directory(connection, now.audience) as directory:
            scope = self.checker.scope(connection, now.audience, request.channel, request.speaker)
            room, speaker = directory.rooms.get(request.channel), directory.person(request.speaker)
        if request.as_of:
            scope = scope.up_to(clock.to_micros(request.as_of))
        at = clock.to_micros(request.at) if request.at else clock.now()
        view, masker = self.index.view(connection, now), self.masker(connection, request.text)
        return Sight(connection, view, self.checker, scope, room.key if room else None, speaker, at, masker)

    def operators_sight(self, connection: Connection, now: State, channels: Sequence[int] | None) -> Sight:
        """Every channel, or the given ones, whoever reads them."""
        scope = self.checker.operator_scope(connection, now.audience, channels)
        view, masker = self.index.view(connection, now), self.masker(connection)
        return Sight(connection, view, self.checker, scope, None, frozenset(), clock.now(), masker)

    def masker(self, connection: Connection, question: str = "") -> Masker:
        return Masker(connection, self.cold, question, enabled=self.mask_secrets)

    def query(self, sight: Sight, now: State, question: Question, topic: Sequence[StoredMessage] = ()) -> Query:
        query = make_query(sight, question, topic)
        embedders = min(self.embedders_for(now.model), self.embedders_for(sight.view.model), key=len)
        if embedders and question.is_searchable and sight.scope:
            query.embed_with(sight, embedders, self._pool)
        return query

    def _note(self, working: Working, now: State, read: Sequence[StoredMessage]) -> None:
        request = working.request
        shown = sorted({source.key for line in working.lines for source in line.sources})
        blocks = sorted({message.block for message in read})
        decision = Decision(
            working.context.decision,
            clock.now(),
            request.channel,
            request.speaker,
            working.milliseconds,
            shown,
            blocks,
            working.explain(self.checker).model_dump_json().encode(),
        )
        self.journal.note(Entry(decision, now.feed))
