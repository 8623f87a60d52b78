"""Any sequence of ingest, edit, delete, compaction, restore and erasure leaves what a plain dictionary says."""

import tempfile
from datetime import datetime
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.api import audit, chat, compaction, erasure
from memroute.settings import load_settings
from memroute.transfer import backup
from tests.support.archive import ANN, BOB, OPS, PLANS, block_of, opened, originals, traces
from tests.support.chat import at, said

MESSAGES = 8
ACTIONS = (*["say"] * 3, *["edit", "compact"] * 2, "delete", "recompact", "restore", "person", "channel", "backup")
STEPS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, MESSAGES - 1)), min_size=12, max_size=30)


def channel_of(number):
    return OPS if number >= 6 else PLANS


def author_of(number):
    return BOB if number % 3 else ANN


def text_of(number, step):
    return f"We decided that zq{number}q costs {step + 100} euros."


class Model:
    def __init__(self, services, folder):
        self.services, self.folder = services, folder
        self.said, self.edited, self.gone, self.backed_up = {}, {}, set(), None

    def expected(self):
        return {str(n): self.edited.get(n, text) for n, text in self.said.items() if n not in self.gone}

    def take(self, action, number, step):
        services, channel, id = self.services, channel_of(number), str(number)
        if action == "say":
            when, thread = at(days=number // 3, minutes=number), str(number // 3)
            chat.ingest(services, [said(channel, author_of(number), text_of(number, step), when, id=id, thread=thread)])
            self.said.setdefault(number, text_of(number, step))
        elif action == "edit" and (number in self.said or not self.gone):
            text = self.edited[number] = text_of(number, step)
            chat.ingest(
                services, [{"type": "edit", "channel": channel, "id": id, "text": text, "at": at(step, days=9)}]
            )
        elif action == "delete":
            chat.ingest(services, [{"type": "delete", "channel": channel, "id": id}])
            self.gone.add(number)
        elif action == "compact":
            compaction.compact(services, datetime.fromisoformat(at(days=number + 1)))
        elif action in ("recompact", "restore") and id in self.expected():
            (compaction.recompact if action == "recompact" else compaction.restore_block)(
                services, block_of(services, id).id
            )
        elif action in ("person", "channel") and step > 12:  # any sooner, and little would be left to test
            of = author_of if action == "person" else channel_of
            erasure.erase(services, **{action: of(number)})
            self.gone.update(n for n in range(MESSAGES) if of(n) == of(number))
        elif action == "backup" and self.backed_up is None:
            backup.backup(services, self.folder / "backup.tar")
            self.backed_up = self.expected()

    def check(self, services, expected):
        assert originals(services) == {id: text for id, text in expected.items() if int(id) not in self.gone}
        assert audit.verify(services).faults == []
        assert (
            traces(services.folder, [f"zq{n}q" for n in self.gone if str(n) in expected or n not in self.edited])
            == set()
        )


@settings(max_examples=10)
@given(STEPS)
def test_what_was_said_stays_and_what_was_erased_is_gone(steps):
    with tempfile.TemporaryDirectory() as scratch, opened(Path(scratch) / "data") as services:
        model = Model(services, folder := Path(scratch))
        for step, (action, number) in enumerate([("say", 0), ("say", 1), ("say", 3), *steps]):
            model.take(action, number, step)
            assert originals(services) == model.expected()

        erasure.finish_erasures(services)
        model.check(services, {str(n): model.edited.get(n, text) for n, text in model.said.items()})
        if model.backed_up is not None:
            backup.restore(folder / "backup.tar", folder / "new", load_settings(folder), [services.folder])
            with opened(folder / "new") as restored:
                model.check(restored, model.backed_up)
