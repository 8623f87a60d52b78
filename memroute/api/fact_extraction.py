"""The jobs in which an LLM reads blocks for facts: each new one once it has gone quiet, and old ones on request."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from memroute import clock
from memroute.api.facts import viewing
from memroute.errors import InvalidInputError, StorageError
from memroute.facts import outbox, recording
from memroute.facts.claims import Claim, Reader
from memroute.facts.describe import Describer
from memroute.facts.llm_reader import LlmReader
from memroute.facts.resolve import resolve_each
from memroute.facts.statements import claim_of, draft, utterance_of
from memroute.ingest.edits import read_again
from memroute.llm import Llm, LlmError
from memroute.models import ExtractionJob, JobState, Progress
from memroute.originals import Texts
from memroute.router.explain import block_ids
from memroute.router.later_talk import terms_in
from memroute.services import Services, no_progress
from memroute.store import blocks, channels, extractions, messages, statements
from memroute.store.extractions import Job
from memroute.store.messages import StoredMessage
from memroute.store.statements import Statement, StatementOrigin

log = logging.getLogger(__name__)

_CLAIMED_FOR, _FIRST_RETRY = 10 * clock.MINUTE, clock.MINUTE
_ATTEMPTS, _PAGE = 4, 500
_MOST_FAILURES_IN_A_ROW = 10
_MOST_KNOWN, _STATEMENTS_WEIGHED, _NAMES_LOOKED_UP = 40, 300, 20


def extraction_jobs(services: Services, *, state: JobState | None = None, limit: int = 50) -> list[ExtractionJob]:
    """The latest blocks' jobs."""
    with services.database.read() as connection, services.directory(connection):
        jobs = extractions.latest(connection, state, limit)
        ids = block_ids(connection, services.checker, {job.block for job in jobs})
    return [ExtractionJob.model_validate(job._asdict() | {"block": ids[job.block]}) for job in jobs]


def unread_blocks(services: Services) -> int:
    with services.database.read() as connection:
        return extractions.count_unread(connection)


def extract_facts(services: Services, progress: Progress = no_progress, *, history: bool = False) -> int:
    if services.fact_reader is None:
        raise InvalidInputError("no LLM reads facts: set `llm.url` and `llm.model`, and leave `llm.extract_facts` on")
    with services.write() as connection:
        if history:
            extractions.accept_unread(connection, clock.now())
        extractions.hasten(connection, clock.now())
        total = extractions.count_due(connection, clock.now())
    count = failures = 0
    while not services.stopping.is_set() and (job := run_next_job(services, services.fact_reader)):
        count, failures = count + 1, failures + 1 if job.state == "failed" else 0
        progress(min(count, total), total)
        if failures == _MOST_FAILURES_IN_A_ROW:
            raise LlmError(f"stopped after {failures} blocks in a row failed ({job.error}); repeat this to resume")
    return count


def run_next_job(services: Services, llm: Llm) -> Job | None:
    """Returns the job that was due, if any; with its error if it failed."""
    with services.database.read() as connection:
        if (due := extractions.next_due(connection, clock.now())) is None:
            return None
    job = due._replace(state="processing", due_at=clock.now() + _CLAIMED_FOR, attempts=due.attempts + 1)
    with services.write() as connection:
        if not extractions.replace(connection, due, job):
            return due
    try:
        _run(services, LlmReader(llm, services.settings.timezone), job)
    except (LlmError, StorageError) as error:
        log.warning("reading a block for facts failed: %s", error)
        retry_at = clock.now() + _FIRST_RETRY * 4 ** (job.attempts - 1) if job.attempts < _ATTEMPTS else None
        failed = job._replace(state="failed", due_at=retry_at, error=str(error))
        with services.write() as connection:
            extractions.replace(connection, job, failed)
        return failed
    return job


def _run(services: Services, reader: Reader, job: Job) -> None:
    with services.database.read() as connection:
        block = blocks.by_key(connection, [job.block])[job.block]
        address = channels.addresses_of(connection, [block.channel])[block.channel]
        members = sorted(messages.in_blocks(connection, [job.block]), key=messages.chronological)
        given = statements.given_by(connection, [message.key for message in members])
        unread = [m for m in members if m.key not in given and not m.assistant]
        originals, masker = Texts(connection, services.cold), services.router.masker(connection)
        said = [utterance_of(m, prose) for m in unread if (prose := masker.mask(originals.prose(m), m))]
    findings = reader.read(said, _known_facts(services, address, unread)) if said else []
    drafts = sorted(
        (draft(address, each, StatementOrigin.LLM) for each in findings), key=lambda each: each.statement.order
    )
    with services.write() as connection:
        if blocks.by_key(connection, [job.block])[job.block].version != block.version:
            # It was added to, edited or erased from meanwhile, and what was erased must not come back.
            extractions.replace(connection, job, Job(job.block, "accepted", clock.now()))
        elif extractions.replace(connection, job, Job(job.block, "completed", None, job.attempts, len(drafts))):
            is_history = clock.now() - block.last_at > outbox.KEPT_FOR
            recording.add(connection, drafts, None if is_history else ())


def _known_facts(services: Services, address: str, said: Sequence[StoredMessage]) -> dict[int, Claim]:
    """The facts that stood when these messages were written, that all their readers may see, most relevant first."""
    terms = {term for message in said for term in message.terms.split()}
    names = sorted(term[5:].replace("_", " ") for term in terms if term.startswith("name:"))[:_NAMES_LOOKED_UP]
    authors = {message.author for message in said}
    with viewing(services, address, None, known_at=clock.to_datetime(said[-1].at)) as viewer:
        connection = viewer.connection
        latest = statements.latest(connection, viewer.channels, viewer.scope.until)
        streams = [latest, *(statements.about(connection, subject) for subject in (*authors, *names))]
        found = set(chain(*(islice(viewer.among(stream), _STATEMENTS_WEIGHED) for stream in streams)))

        def relevance(statement: Statement) -> tuple[int, tuple[int, int]]:
            claim = claim_of(statement)
            shared = 2 * len(terms & terms_in(claim.subject)) + len(
                terms & terms_in(f"{claim.attribute} {claim.value}")
            )
            return shared + (statement.subject in authors) + (statement.topic == said[0].topic), statement.order

        earlier = sorted((each for each in found if each.message != said[-1].key), key=relevance, reverse=True)
        resolved_facts = [
            resolved for resolved in resolve_each(viewer, earlier) if resolved.stands or resolved.status == "upcoming"
        ][:_MOST_KNOWN]
        facts = map(Describer(viewer, resolved_facts).fact, resolved_facts)  # which masks credentials
        return {
            resolved.first.key: replace(
                resolved.claim, subject=fact.subject, attribute=fact.attribute, value=fact.value
            )
            for resolved, fact in zip(resolved_facts, facts, strict=True)
        }


def rebuild_facts(services: Services, progress: Progress = no_progress) -> int:
    """Returns how many messages were read. Given facts, rulings and what an LLM found are kept, and nobody is told."""
    with services.database.read() as connection:
        totals = blocks.totals(connection)
    done, total = 0, sum(each.messages for each in totals.values())
    for channel in totals:
        after = [clock.BEGINNING, 0]
        while not services.stopping.is_set():
            with services.write() as connection:
                with services.directory(connection):
                    found = messages.by_key(connection, messages.sizes_after(connection, channel, after, _PAGE))
                page = sorted(found, key=messages.chronological)
                if not page:
                    break
                read_again(connection, services.recorder, services.cold, page, None)
            after, done = [page[-1].at, page[-1].key], done + len(page)
            progress(done, total)
    return done
