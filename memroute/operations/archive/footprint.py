"""What an erasure would take, told quickly however much that is."""

from memroute.operations.archive.erasure import plan_erasure
from memroute.operations.oversight.access import find_channel, find_person
from memroute.operations.oversight.timeline import block_of
from memroute.operations.parts import Parts
from memroute.results import Result
from memroute.store import activity

_MOST_TRACED = 3000


class Footprint(Result):
    address: str
    subjects: list[str]  # a person's linked identities, or the ids that a channel has had
    messages: int
    # These two take a reading of every message, so they are left out for a large subject.
    replies: int | None = None
    channels: int | None = None


def footprint_of_person(parts: Parts, person: str) -> Footprint:
    address = find_person(parts, person)
    with parts.database.read() as connection:
        with parts.directory(connection) as directory:
            subjects = sorted(directory.person(address))
        count = activity.count_by(connection, subjects)
    return _traced(parts, Footprint(address=address, subjects=subjects, messages=count), person=address)


def footprint_of_channel(parts: Parts, channel: str) -> Footprint:
    address = find_channel(parts, channel)
    with parts.database.read() as connection:
        with parts.directory(connection) as directory:
            lineage = {room.key: room.address for room in directory.rooms[address].lineage}
        count = sum(volume.messages for volume in activity.of_channels(connection, lineage).values())
    return _traced(parts, Footprint(address=address, subjects=list(lineage.values()), messages=count), channel=address)


def footprint_of_message(parts: Parts, channel: str, id: str) -> Footprint:
    address = find_channel(parts, channel)
    block_of(parts, address, id)  # an id that was mistyped would be barred for good
    return _traced(parts, Footprint(address=address, subjects=[address, id], messages=1), channel=address, id=id)


def _traced(parts: Parts, counted: Footprint, **subject: str) -> Footprint:
    if counted.messages > _MOST_TRACED:
        return counted
    plan = plan_erasure(parts, **subject)
    return counted.model_copy(update=plan.model_dump(include={"messages", "replies", "channels"}))
