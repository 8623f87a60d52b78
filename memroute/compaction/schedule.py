"""Runs the compactor on a crontab schedule, once across processes, making up for a run that was missed."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.triggers.cron import CronTrigger

from memroute import clock
from memroute.compaction.compactor import Compactor, due
from memroute.errors import InvalidInputError, describe_fault, stack_of
from memroute.settings import Settings
from memroute.store import state

log = logging.getLogger(__name__)

# A script that opens the memory for a moment should not start a long job.
CATCH_UP_AFTER = timedelta(seconds=60)


class Schedule:
    def __init__(self, settings: Settings, compactor: Compactor, report: Callable[[str | None], None]) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler  # slow to import, and no command needs it

        self._settings, self._compactor, self._report = settings.compaction, compactor, report
        self._turn = compactor.database.lock("compaction")
        self._trigger = _trigger(settings)
        self._scheduler = BackgroundScheduler(
            timezone=settings.timezone, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )

    def start(self) -> None:
        if self._trigger is None:
            return
        with self._compactor.database.read() as connection:
            last = clock.to_datetime(state.read(connection).compacted_at)
        now = datetime.now(UTC)
        first = self._trigger.get_next_fire_time(None, now)
        if self._trigger.get_next_fire_time(None, last) <= now:
            first = min(first, now + CATCH_UP_AFTER)
        self._scheduler.add_job(self._run, self._trigger, name="compaction", next_run_time=first)
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown()

    def _run(self) -> None:
        database = self._compactor.database
        try:
            with self._turn.if_free() as is_mine:
                if not is_mine:
                    log.debug("another process is compacting")
                    return
                with database.read() as connection:
                    chosen = due(connection, self._settings)
                outcome = self._compactor.compact(chosen, "schedule")
                if not self._compactor.stopping.is_set():
                    with database.write() as connection:
                        state.note_compaction(connection, clock.now())
                self._report(next(iter(outcome.failures.values()), None))
        except Exception as error:  # APScheduler would log it whole
            fault = describe_fault(error)
            log.error("compaction failed, and will run again as scheduled: %s", fault, exc_info=stack_of(error))
            self._report(fault)


def _trigger(settings: Settings) -> CronTrigger | None:
    crontab = settings.compaction.schedule.strip().lower()
    if crontab == "off":
        return None
    try:
        if any(character.isdigit() for character in "".join(crontab.split()[4:5])):
            raise ValueError("write the day of the week by name, such as mon-fri")  # APScheduler counts from Monday
        trigger = CronTrigger.from_crontab(crontab, timezone=settings.timezone)
        if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
            raise ValueError("that day never comes")
        return trigger
    except ValueError as error:
        raise InvalidInputError(
            f"compaction.schedule should be `off` or a crontab line like `0 3 * * *`: {error}"
        ) from None
