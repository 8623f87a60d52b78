"""Changing the cold store's encryption key."""

import pytest

from memroute.api import audit, chat, compaction, erasure, retention
from memroute.coldstore import ColdStore, EncryptionKeyError
from memroute.errors import InvalidInputError, StorageError
from tests.support.archive import BOB, KEY, LATER, OPS, flip, history, opened, originals, segments, texts_of, traces
from tests.support.chat import at, said
from tests.support.command_line import run

NEW_KEY = "a longer and newer key"
LATE = said(OPS, BOB, "Said once the key was set.", at(days=20), id="late")


@pytest.fixture
def use_keys(monkeypatch):
    def use(key, previous=None):
        for name, value in (("MEMROUTE_ENCRYPTION_KEY", key), ("MEMROUTE_PREVIOUS_ENCRYPTION_KEY", previous)):
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)

    return use


@pytest.fixture
def mixed(data, use_keys):
    """One plain segment, and one under KEY."""
    for events in (history(), [LATE]):
        with opened(data) as services:
            chat.ingest(services, events)
            compaction.compact(services, LATER)
        use_keys(KEY)


def test_the_copies_that_a_hold_keeps_are_encrypted_and_take_a_new_key(mixed, data, use_keys):
    with opened(data) as services:
        edit = {"type": "edit", "channel": OPS, "id": "hot", "text": "A numbat", "at": at(days=31)}
        chat.ingest(services, [said(OPS, BOB, "A wombat", at(days=30), id="hot"), edit])
        retention.place_hold(services, channel=OPS)
        erasure.erase(services, channel=OPS)
        kept = retention.list_held(services).messages
    assert {"hot": "A numbat", "late": LATE["text"]}.items() <= {each.id: each.text for each in kept}.items()
    assert traces(data, ["wombat", "numbat", "once the key"]) == set()

    use_keys(NEW_KEY, KEY)
    with opened(data) as services:
        compaction.rekey(services)

    use_keys(NEW_KEY)
    with opened(data) as services:
        assert retention.list_held(services).messages == kept
    use_keys(None)
    with opened(data) as services, pytest.raises(EncryptionKeyError):
        retention.list_held(services)


def test_every_segment_takes_the_new_key_and_a_process_with_the_old_one_cannot_write(mixed, data, use_keys):
    with opened(data) as left_behind:
        left_behind.cold.check_key()
        use_keys(NEW_KEY, KEY)

        assert "Encrypted 2 of 2" in run("rekey", "--data", data).out
        assert "Encrypted 0 of 2" in run("rekey", "--data", data).out
        chat.ingest(left_behind, [said(OPS, BOB, "Still hot.", at(days=30), id="hot")])
        with pytest.raises(EncryptionKeyError):
            compaction.compact(left_behind, LATER)

    use_keys(NEW_KEY)
    with opened(data) as services:
        assert originals(services) == texts_of([*history(), LATE]) | {"hot": "Still hot."}
        assert audit.verify(services).faults == []
    assert [path.suffix for path in segments(data)] == [".enc", ".enc"]


def test_an_interrupted_rekey_loses_nothing_and_is_finished_by_the_next(mixed, data, use_keys, monkeypatch):
    def failing_the_second_time(*arguments):
        patch.setattr(ColdStore, "put", lambda *_: (_ for _ in ()).throw(StorageError("the disk is full")))
        put(*arguments)

    use_keys(NEW_KEY, KEY)
    put = ColdStore.put
    with opened(data) as services:
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="full"):
            patch.setattr(ColdStore, "put", failing_the_second_time)
            compaction.rekey(services)
        assert originals(services) == texts_of([*history(), LATE])
        assert compaction.rekey(services).left == []

    use_keys(NEW_KEY)
    with opened(data) as services:
        assert originals(services) == texts_of([*history(), LATE])
    assert len(segments(data)) == 2


@pytest.mark.parametrize(("keys", "error"), [((None,), InvalidInputError), ((NEW_KEY,), EncryptionKeyError)])
def test_without_both_keys_nothing_is_changed(mixed, data, use_keys, keys, error):
    before = segments(data)
    use_keys(*keys)

    with opened(data) as services, pytest.raises(error):
        compaction.rekey(services)
    assert segments(data) == before


def test_a_damaged_segment_is_named(mixed, data, use_keys):
    [damaged] = [path for path in segments(data) if path.suffix == ".enc"]
    flip(damaged, -5)
    use_keys(NEW_KEY, KEY)

    outcome = run("rekey", "--data", data)

    assert (outcome.code, f"{damaged.name} is damaged" in outcome.out, damaged.exists()) == (1, True, True)
