"""The directory as it would be after one more grant or link, so that the rule itself can say what that would do."""

from copy import copy
from dataclasses import replace

from memroute import clock, events
from memroute.audience.directory import Directory, Room

Proposal = events.Share | events.Trust | events.Link | events.Unlink


class Supposed(Directory):
    """It shares with the real directory whatever the event leaves alone, so use it only while that is held still."""

    def __init__(self, real: Directory, event: Proposal) -> None:
        # The sets inside `_opened_to` stay shared. They may name rooms in vain, since the rule checks each.
        vars(self).update({name: copy(value) for name, value in vars(real).items()})
        if isinstance(event, events.Share | events.Trust):
            self._detach(real.rooms[granted_channel(event)])
        self.apply(event, clock.now())

    def _detach(self, room: Room) -> None:
        *former_ids, present = (replace(each, decided=dict(each.decided)) for each in room.with_former_ids)
        present.former_ids = former_ids
        for former in former_ids:
            former.successor = present
        for twin in present.with_former_ids:
            self.rooms[twin.address] = self.rooms_by_key[twin.key] = twin


def granted_channel(event: events.Share | events.Trust) -> str:
    return event.source if isinstance(event, events.Share) else event.channel
