"""Daily and weekly catch-ups that a channel subscribes to. They leave through the outbox of notices.

A digest is queued when a bot next asks for notices, in one transaction with the note that it was. So it is queued once
however many nodes ask, and a bot that was off for a week posts one digest that covers the week.
"""

from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from memroute import clock, events
from memroute.api.catchup import catch_up
from memroute.api.chat import ingest
from memroute.models import Digest, Notice, checked
from memroute.services import LIBRARY, Services
from memroute.store import Connection, kv
from memroute.store import notices as queue
from memroute.store.notices import DIGEST, Pending, SubscriptionRow


def subscribe_digest(
    services: Services,
    *,
    channel: str,
    speaker: str | None = None,
    every: str = "day",
    time: str = "09:00",
    weekday: str = "mon",
    timezone: str | None = None,
    within: str | None = None,
    language: events.Language = "en",
    actor: str = LIBRARY,
) -> Digest:
    when = {"every": every, "time": time, "weekday": weekday, "timezone": timezone or services.settings.timezone.key}
    schedule = checked(events.DigestSchedule, **when, within=within or None, language=language)
    ingest(services, [events.Subscription(channel=channel, author=speaker, digest=schedule)], actor=actor)
    return _digest(channel, schedule, clock.now())


def unsubscribe_digest(services: Services, *, channel: str, speaker: str | None = None, actor: str = LIBRARY) -> None:
    ended = events.Subscription(type="unsubscribe", channel=channel, author=speaker, digest=events.DigestSchedule())
    ingest(services, [ended], actor=actor)


def digests(services: Services) -> list[Digest]:
    with services.database.read() as connection:
        return [
            _digest(each.channel, _schedule(each.event), max(each.at, _last_queued(connection, each.channel)))
            for each in queue.active_digests(connection)
        ]


def queue_due(services: Services) -> None:
    """Put the digests whose time has come into the outbox."""
    with services.database.read() as connection:
        due = [each for each in queue.active_digests(connection) if _is_due(connection, each)]
    if not due:
        return
    with services.write() as connection:
        for each in due:
            if _is_due(connection, each):  # another node may have been quicker
                now, days = clock.now(), 7 if _schedule(each.event).every == "week" else 1
                last = _last_queued(connection, each.channel)
                since = last if last > each.at else max(last, now - days * clock.DAY)
                queue.add(connection, [(each.channel, since, DIGEST)], now)
                kv.put(connection, f"digest {each.channel}", str(now))


def write(services: Services, pending: Pending) -> Notice | None:
    """The digest as all the channel's readers may see it now. None if there is no news, or no subscription any more."""
    with services.database.read() as connection, services.directory(connection) as directory:
        subscription = next(
            (each for each in queue.active_digests(connection) if each.channel == pending.channel), None
        )
        room = directory.rooms.get(pending.channel)
    if subscription is None or room is None:
        return None
    room, schedule = room.successor or room, _schedule(subscription.event)
    # In a DM, it also points out what mentions the one reader.
    reader = next(iter(room.joined)) if room.readers == "members" and len(room.joined) == 1 else None
    report = catch_up(
        services,
        channel=room.address,
        speaker=reader,
        within=schedule.within,
        since=clock.to_datetime(pending.statement),
        until=clock.to_datetime(pending.made_at),
        budget=services.settings.bot.budget,
        language=schedule.language,
        timezone=schedule.timezone,
        actor="digest",
    )
    if not report.conversations:
        return None
    return Notice(id=pending.key, channel=room.address, change=DIGEST, text=report.text, decision=report.decision)


def _is_due(connection: Connection, subscription: SubscriptionRow) -> bool:
    after = max(subscription.at, _last_queued(connection, subscription.channel))
    return clock.to_micros(_next_time(_schedule(subscription.event), after)) <= clock.now()


def _last_queued(connection: Connection, channel: str) -> int:
    return int(kv.get(connection, f"digest {channel}") or 0)


@lru_cache(maxsize=4096)
def _schedule(event: bytes) -> events.DigestSchedule:
    schedule = events.Subscription.model_validate_json(event).digest
    assert schedule is not None
    return schedule


@lru_cache(maxsize=4096)
def _next_time(schedule: events.DigestSchedule, after: int) -> datetime:
    from apscheduler.triggers.cron import CronTrigger  # slow to import, and few commands need it

    zone, (hour, minute) = ZoneInfo(schedule.timezone), map(int, schedule.time.split(":"))
    days = schedule.weekday if schedule.every == "week" else "*"
    trigger = CronTrigger(day_of_week=days, hour=hour, minute=minute, timezone=zone)
    found: datetime = trigger.get_next_fire_time(None, clock.to_datetime(after + 1))
    # When the clocks go back, the same time of day comes twice.
    return _next_time(schedule, clock.to_micros(found)) if found.fold else found


def _digest(channel: str, schedule: events.DigestSchedule, after: int) -> Digest:
    return Digest(channel=channel, **dict(schedule), next_at=_next_time(schedule, after))
