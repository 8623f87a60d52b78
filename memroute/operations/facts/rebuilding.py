"""Reads the whole history for facts again."""

from memroute import clock
from memroute.operations.parts import Parts
from memroute.operations.progress import Progress, quietly
from memroute.store import blocks, messages
from memroute.worker.rereading import read_again

_PAGE = 500


def rebuild_facts(parts: Parts, progress: Progress = quietly) -> int:
    """Returns how many messages were read. Given facts, rulings and what an LLM found are kept, and nobody is told."""
    with parts.database.read() as connection:
        totals = blocks.totals(connection)
    done, total = 0, sum(each.messages for each in totals.values())
    for channel in totals:
        after = [clock.BEGINNING, 0]
        while not parts.stopping.is_set():
            with parts.write() as connection:
                with parts.directory(connection):
                    found = messages.by_key(connection, messages.sizes_after(connection, channel, after, _PAGE))
                page = sorted(found, key=messages.chronological)
                if not page:
                    break
                read_again(connection, parts.recorder, parts.cold, page, None)
            after, done = [page[-1].at, page[-1].key], done + len(page)
            progress(done, total)
    return done
