"""Lets a withdrawal that is made now overrule a grant that a wrong clock has dated in the future.

Events take effect in order of their time, so such a grant would otherwise outlast every attempt to end it. It has been
in force since it arrived, so it is dated back to just before the withdrawal. A later grant then works as usual.
"""

from memroute import clock, events
from memroute.audience.directory import subject_of
from memroute.store import Connection, changes

_JUST_NOW = 5 * clock.SECOND
_CLOCK_SKEW = clock.MINUTE  # a platform's clock may be this far ahead and still order its own events rightly
_LONGEST_DELAY = clock.DAY  # an older withdrawal is history, and takes its place by its date


def overrule_future_grants(connection: Connection, event: events.AudienceEvent, at: int) -> None:
    """Call it once the event is in the log."""
    now, subject = clock.now(), subject_of(event)
    if not now - _LONGEST_DELAY <= at <= now + _JUST_NOW:
        return
    is_list = isinstance(event, events.Channel | events.Team)  # it may have been fetched a moment before a join
    future = max(at, now if at >= now - _JUST_NOW and not is_list else now + _CLOCK_SKEW)
    overruled = [each for each in changes.dated_after(connection, subject, future) if _withdraws(event, each.event)]
    changes.redate(connection, overruled, at - 1)


def _withdraws(event: events.AudienceEvent, grant: events.Event) -> bool:
    """Both are about the same channel, the same team, or links."""
    match event, grant:
        case events.Share(type="unshare") as ended, events.Share(type="share") as given:
            return (ended.target, ended.team, ended.person) == (given.target, given.team, given.person)
        case events.Trust(type="untrust", team=team), events.Trust(type="trust", team=trusting):
            return team == trusting
        case events.Unlink(identity=identity), events.Link(identities=identities):
            return identity in identities
        case events.Membership(type="leave", person=person), events.Membership(type="join", person=joining):
            return person == joining
        case events.Membership(type="leave", person=person), events.Channel(members=members):
            return person in members
        case events.Channel(members=members), events.Membership(type="join", person=joining):
            return joining not in members
        case events.Channel() as new, events.Channel() as old:
            is_narrower = not set(new.members).issuperset(old.members) or new.history != old.history == "full"
            return old.readers != "closed" and (is_narrower or (new.readers, new.team) != (old.readers, old.team))
        case events.Team(members=members), events.Team(members=listed):
            return not set(members).issuperset(listed)
    return False
