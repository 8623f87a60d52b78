"""Catch-ups, conversations, open questions, commitments and experts, as operations and as the answer of `context`."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, Unpack
from zoneinfo import ZoneInfo

from memroute import clock, models
from memroute.api.reading import Filters, reading_for, resolve_filters
from memroute.audience.scope_limits import note_counted
from memroute.catchup.conversations import Transcript
from memroute.catchup.layout import FittedReport, ReportLayout, wording
from memroute.catchup.prose import summarise
from memroute.catchup.reports import ReportDraft, Reporter
from memroute.catchup.request import ReportRequest, read_request
from memroute.catchup.selection import MessageFilter, people_called, spellings_of
from memroute.clock import BEGINNING, END
from memroute.events import Language
from memroute.llm import Llm, LlmError
from memroute.models import DEFAULT_BUDGET, MAX_BUDGET, Context, ContextRequest
from memroute.router.decision_buffer import BufferedDecision
from memroute.router.explain import block_ids
from memroute.router.name_resolution import channels_called
from memroute.router.read_context import ReadContext
from memroute.services import LIBRARY, Services
from memroute.store import audit, state
from memroute.store.decisions import Decision
from memroute.store.messages import StoredMessage
from memroute.text.languages import HAN

log = logging.getLogger(__name__)

_LLM_SECONDS = 20  # well within the minute for which a digest is handed out
_LISTED_IN_CHAT, _EXPERTS_IN_CHAT = 50, 5


class _ReportCall(NamedTuple):
    """Who asks for a report, and how it is to be written."""

    channel: str | None
    speaker: str | None
    layout: ReportLayout
    at: datetime | None = None
    as_of: datetime | None = None
    actor: str | None = None  # None leaves the reading out of the audit log, as for any context


class _Written(NamedTuple):
    """A report that is fitted to its budget."""

    draft: ReportDraft
    page: FittedReport
    decision: str
    loaded: list[str]

    def fields(self) -> dict[str, Any]:
        return {
            "text": self.page.text,
            "tokens": self.page.tokens,
            "sources": list(dict.fromkeys(_source(line.quotation) for line, _ in self.page.shown)),
            "decision": self.decision,
            "since": None if self.draft.since == BEGINNING else clock.to_datetime(self.draft.since),
            "until": None if self.draft.until == END else clock.to_datetime(self.draft.until),
            "left_out": self.page.left_out,
        }

    def values(self) -> list[Any]:
        return [
            entry.value.model_copy(update={"summary": entry.summary}) if entry.summary else entry.value
            for entry in self.page.entries
        ]


def catch_up(
    services: Services,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    budget: int = DEFAULT_BUDGET,
    prose: bool = True,
    timezone: str | None = None,
    language: Language = "en",
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> models.CatchUp:
    call = _ReportCall(channel, speaker, _layout(services, budget, language, timezone), actor=actor)
    written = _report(services, call, filters, lambda reporter, wanted: reporter.catch_up(wanted, budget))
    written = _with_prose(services, call, written) if prose else written
    return models.CatchUp(**written.fields(), conversations=written.values())


def open_questions(
    services: Services,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 20,
    language: Language = "en",
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> models.OpenQuestions:
    call = _ReportCall(channel, speaker, _layout(services, MAX_BUDGET, language), actor=actor)
    written = _report(services, call, filters, lambda reporter, wanted: reporter.open_questions(wanted, limit))
    return models.OpenQuestions(**written.fields(), conversations=written.values())


def commitments(
    services: Services,
    *,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 20,
    language: Language = "en",
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> models.Commitments:
    call = _ReportCall(channel, speaker, _layout(services, MAX_BUDGET, language), actor=actor)
    written = _report(services, call, filters, lambda reporter, wanted: reporter.commitments(wanted, limit))
    return models.Commitments(**written.fields(), commitments=written.values())


def who_knows(
    services: Services,
    entity: str,
    *,
    within: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 5,
    language: Language = "en",
    actor: str = LIBRARY,
) -> models.Experts:
    call = _ReportCall(channel, speaker, _layout(services, MAX_BUDGET, language), actor=actor)
    about = Filters(within=within, since=since, until=until, entity=entity)
    written = _report(services, call, about, lambda reporter, wanted: reporter.experts(wanted, limit))
    return models.Experts(**written.fields(), experts=written.values())


def conversations(
    services: Services,
    *,
    state: models.ConversationState | None = None,
    channel: str | None = None,
    speaker: str | None = None,
    limit: int = 20,
    actor: str = LIBRARY,
    **filters: Unpack[Filters],
) -> list[models.ConversationRecord]:
    with _reporting(services, _ReportCall(channel, speaker, _layout(services, 0, "en"))) as (reader, reporter):
        found = reporter.conversations(resolve_filters(reader, filters), state, limit)
        blocks = block_ids(reader.connection, services.checker, {opening.block for opening, _ in found})
    _note_reading(services, actor, sorted(blocks.values()))
    return [conversation for _, conversation in found]


def as_context(services: Services, request: ContextRequest) -> Context | None:
    """The report that the message asks for. None if it asks for none, and the router should look it up."""
    written = _asked_for(services, request, for_model=True)
    if written is None:
        return None
    items = [
        models.Item(
            kind="message" if text == line.quotation.text else "keypoint",
            text=text,
            superseded=line.quotation.superseded,
            sources=[_source(line.quotation)],
            speaker=line.quotation.speaker,
            at=line.quotation.at,
        )
        for line, text in written.page.shown
    ]
    page = written.page
    return Context(text=page.text, tokens=page.tokens, loaded=written.loaded, decision=written.decision, items=items)


def as_reply(services: Services, request: ContextRequest) -> models.Report | None:
    """The same for the bot to post: with links and, where there is an LLM, with its summaries."""
    written = _asked_for(services, request, for_model=False)
    return written and models.Report(**written.fields())


def _asked_for(services: Services, request: ContextRequest, *, for_model: bool) -> _Written | None:
    """The report that a chat message asks for, or None. One for a model has no links and no summaries."""
    at = clock.to_micros(request.at) if request.at else clock.now()
    if (asked := read_request(request.text, at, services.settings.timezone)) is None:
        return None
    layout = _layout(services, request.budget, "zh" if HAN.search(request.text) else "en")
    call = _ReportCall(
        request.channel, request.speaker, replace(layout, links=not for_model), request.at, request.as_of
    )
    started = time.perf_counter()
    with _reporting(services, call) as (reader, reporter):
        if (wanted := _resolve(reader, asked)) is None:
            return None
        match asked.kind:
            case "catch_up":
                draft = reporter.catch_up(wanted, request.budget)
                if asked.period and not draft.total and wanted.channels is None:
                    # For someone who only talks to the bot, "what happened yesterday?" is about that chat.
                    draft = reporter.catch_up(replace(wanted, channels=frozenset(reader.here)), request.budget)
            case "open_questions":
                draft = reporter.open_questions(wanted, _LISTED_IN_CHAT)
            case "commitments":
                draft = reporter.commitments(wanted, _LISTED_IN_CHAT)
            case "experts":
                draft = reporter.experts(wanted, _EXPERTS_IN_CHAT, 2 if asked.is_guess else 1)
        if not draft.entries and (wanted.subject is not None or wanted.authors - reader.speaker):
            return None  # a look-up may still find something, in other words or further back
        written = _write(services, call, reader, draft._replace(has_channel=wanted.channels != frozenset()), started)
    return written if for_model or asked.kind != "catch_up" else _with_prose(services, call, written)


def _resolve(reader: ReadContext, asked: ReportRequest) -> MessageFilter | None:
    """None if the request needs a name that this audience does not know."""
    wanted = MessageFilter(authors=reader.speaker if asked.is_own else frozenset())
    if asked.period:
        wanted = replace(wanted, since=asked.period.start, until=asked.period.end)
    if asked.is_here:
        wanted = replace(wanted, channels=frozenset(reader.here))
    if asked.channel:  # one that is hidden gets the same empty report as one that does not exist
        wanted = replace(wanted, channels=channels_called(reader, asked.channel))
    if asked.person:
        return replace(wanted, authors=people) if (people := people_called(reader, asked.person)) else None
    if asked.place:
        return replace(wanted, channels=rooms) if (rooms := channels_called(reader, asked.place)) else None
    if asked.subject is None:
        return None if asked.kind == "experts" else wanted
    if asked.kind != "experts":
        if rooms := channels_called(reader, asked.subject):
            return replace(wanted, channels=rooms)
        if people := people_called(reader, asked.subject):
            return replace(wanted, authors=people)
    return replace(wanted, subject=spellings_of(reader, asked.subject))


def _layout(services: Services, budget: int, language: Language, timezone: str | None = None) -> ReportLayout:
    zone = ZoneInfo(timezone) if timezone else services.settings.timezone
    return ReportLayout(budget, language, zone, services.router.count_tokens, links=True)


@contextmanager
def _reporting(services: Services, call: _ReportCall) -> Iterator[tuple[ReadContext, Reporter]]:
    with reading_for(services, call.channel, call.speaker, at=call.at, as_of=call.as_of) as reader:
        transcript = Transcript(reader, services.cold, services.router.faults)
        yield reader, Reporter(transcript, call.layout.language, call.layout.zone)


def _report(
    services: Services, call: _ReportCall, filters: Filters, draft: Callable[[Reporter, MessageFilter], ReportDraft]
) -> _Written:
    started = time.perf_counter()
    with _reporting(services, call) as (reader, reporter):
        wanted = resolve_filters(reader, filters)
        drafted = draft(reporter, wanted)._replace(has_channel=wanted.channels != frozenset())
        written = _write(services, call, reader, drafted, started)
    _note_reading(services, call.actor or LIBRARY, written.loaded)
    return written


def _fit(draft: ReportDraft, layout: ReportLayout, now: int) -> FittedReport:
    def day(at: int) -> str:
        return f"{clock.to_datetime(at).astimezone(layout.zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")

    period = ""
    if draft.since != BEGINNING:
        since = day(draft.since)
        until = day(draft.until - 1).removesuffix(" 23:59") if draft.until <= now else None
        span = "since" if until is None else "on" if until == since else "between"
        period = wording(span, layout.language, since=since, until=until)
    heading = wording(draft.kind if draft.total else f"{draft.kind}_none", layout.language, period=period)
    if not draft.has_channel:
        heading = wording("no_channel", layout.language)
    elif not layout.links and draft.total:
        heading = f"{wording('quoted', layout.language)}\n{heading}"
    more = "catch_up_more" if draft.kind == "catch_up" else "more"
    return layout.fit(heading, draft.entries, draft.total, more, grouped=draft.kind in ("catch_up", "open_questions"))


def _write(services: Services, call: _ReportCall, reader: ReadContext, draft: ReportDraft, started: float) -> _Written:
    """Fit the report, and log it as a decision so that a posted copy follows its sources' audience and erasure."""
    page = _fit(draft, call.layout, reader.at)
    for entry in draft.entries:
        entry.more = list  # offer no more lines: they need this transaction, which ends before summaries are fitted
    quoted = [line.message for entry in page.entries for line in entry.lines]
    ids = block_ids(reader.connection, services.checker, {message.block for message in quoted})
    shown = (line.message for line, _ in page.shown)
    loaded = {ids[m.block] for m in (quoted if call.actor else shown) if call.actor or m.channel not in reader.here}
    written = _Written(draft, page, secrets.token_hex(8), sorted(loaded))
    note_counted(services.checker.room(message.channel).address for message in draft.counted)
    if call.channel:
        _note_decision(services, call, reader, written, [*quoted, *draft.counted], time.perf_counter() - started)
    return written


def _note_decision(
    services: Services,
    call: _ReportCall,
    reader: ReadContext,
    written: _Written,
    read: Sequence[StoredMessage],
    took: float,
) -> None:
    draft, channel, speaker = written.draft, str(call.channel), call.speaker or ""
    until = min(draft.until, max(reader.at, draft.since))
    explanation = models.Explanation(
        id=written.decision,
        at=clock.to_datetime(reader.at),
        channel=channel,
        speaker=speaker,
        milliseconds=round(1000 * took, 2),
        budget=call.layout.budget,
        tokens=written.page.tokens,
        entities=[],
        terms={},
        borrowed=[],
        periods=[] if draft.since == BEGINNING else [(clock.to_datetime(draft.since), clock.to_datetime(until))],
        topics=[],
        carried_from=None,
        trigger=models.Trigger(fired=True, reason=f"it asks for a report: {draft.kind}", score=0, signals={}),
        candidates=[],
        loaded=written.loaded,
        shown=[_source(line.quotation) for line, _ in written.page.shown],
        withheld=[],
        faults=[],
    )
    keys, blocks = sorted({message.key for message in read}), sorted({message.block for message in read})
    explained = explanation.model_dump_json().encode()
    decision = Decision(written.decision, clock.now(), channel, speaker, 1000 * took, keys, blocks, explained)
    services.router.decisions.note(BufferedDecision(decision, state.read(reader.connection).feed))


def _with_prose(services: Services, call: _ReportCall, written: _Written) -> _Written:
    """If the LLM fails, the quotations stand, and `status` tells of the fault."""
    if services.settings.llm is None:
        return written
    try:
        summaries = summarise(Llm.of(services.settings.llm, _LLM_SECONDS), written.page.entries)
    except LlmError as error:
        log.warning("a catch-up is given as quotations: %s", error)
        services.faults["catch-up prose"] = str(error)
        return written
    services.faults.pop("catch-up prose", None)
    # The conversations stay the same. Summaries are given up, from the least important on, until all of them fit.
    draft = written.draft._replace(entries=[each for each in written.draft.entries if each in written.page.entries])
    for entry, summary in summaries.items():
        entry.summary = summary
    for entry in reversed([each for each in draft.entries if each.summary]):
        page = _fit(draft, call.layout, clock.to_micros(call.at) if call.at else clock.now())
        if len(page.entries) == len(draft.entries):
            return written._replace(page=page)
        entry.summary = None
    return written


def _note_reading(services: Services, actor: str, blocks: list[str]) -> None:
    if blocks:
        with services.write() as connection:
            audit.record(connection, actor, "read", blocks=blocks)


def _source(quotation: models.Quotation) -> models.Source:
    return models.Source(channel=quotation.channel, id=quotation.id, url=quotation.url)
