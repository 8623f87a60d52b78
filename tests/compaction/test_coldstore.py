import io
import json
import random
import resource
import shutil
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.coldstore import (
    ColdStore,
    DamagedCiphertextError,
    DamagedSegmentError,
    EncryptionKeyError,
    Original,
    decrypting,
    encrypting,
    is_encrypted,
)
from memroute.errors import InvalidInputError, StorageError

KEY = "correct horse 电池"


def original(key, text):
    return Original(key, "slack:C1", f"m{key}", "slack:U1", "张三", 1_767_225_600_000_001, "user", text)


BLOCKS = [[original(1, "Atlas slips to May 9"), original(2, "nul\0 \u2028\r\n\x85 🙂")], [original(3, "门禁码是4711")]]
either_way = pytest.mark.parametrize("key", [None, KEY])


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@either_way
def test_any_block_reads_back_exactly(tmp_path, key):
    store = ColdStore(tmp_path, key)
    moments = st.integers(-(10**16), 10**17)
    originals = st.builds(Original, key=st.integers(0, 2**63 - 1), name=st.none() | st.text(), at=moments)

    @settings(derandomize=True, max_examples=30, deadline=None)
    @given(st.lists(st.lists(originals, max_size=3), max_size=3))
    def check(blocks):
        assert [store.read(frame) for frame in store.write(blocks)] == blocks

    check()
    assert [ColdStore(tmp_path.as_uri(), key).read(frame) for frame in store.write(BLOCKS)] == BLOCKS


@pytest.mark.skipif(not shutil.which("zstdcat"), reason="needs zstdcat")
def test_zstdcat_reads_a_segment(tmp_path):
    frame, _ = ColdStore(tmp_path).write(BLOCKS)

    output = subprocess.run(["zstdcat", tmp_path / frame.segment], capture_output=True, check=True).stdout

    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["text"] for line in lines] == [message.text for block in BLOCKS for message in block]
    assert lines[0]["at"] == "2026-01-01T00:00:00.000001+00:00"


@either_way
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data, frame: flipped(data, frame.offset + 20), "checksum"),
        (lambda data, frame: data[:-1], "cut short"),
        (lambda data, frame: data[: frame.offset], "cut short"),
    ],
)
def test_damage_is_named_and_spares_other_blocks(tmp_path, key, damage, cause):
    store = ColdStore(tmp_path, key)
    first, second = store.write(BLOCKS)
    (tmp_path / second.segment).write_bytes(damage(store.get(second.segment), second))

    with pytest.raises(DamagedSegmentError, match=f"{second.segment}.*{cause}"):
        store.read(second)
    assert store.read(first) == BLOCKS[0]


@either_way
def test_a_copy_outlives_its_deleted_segment(tmp_path, key):
    store = ColdStore(tmp_path, key)
    first, second = store.write(BLOCKS)

    [kept] = store.write([store.read(second)])
    store.delete(first.segment)
    store.delete(first.segment)

    assert store.read(kept) == BLOCKS[1]
    assert store.segments() == {kept.segment: kept.length}
    with pytest.raises(DamagedSegmentError, match="missing"):
        store.read(first)


def test_leftovers_are_listed_for_sweeping_and_strangers_are_not(tmp_path):
    store = ColdStore(tmp_path)
    frame, _ = store.write(BLOCKS)
    (tmp_path / frame.segment).rename(tmp_path / f"{frame.segment}#1")
    (tmp_path / "notes.txt").write_text("mine")

    for name in store.segments():
        store.delete(name)

    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_write_that_runs_out_of_room_leaves_no_file(tmp_path):
    store = ColdStore(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"cannot write.*too large"):
            store.write([[original(1, random.Random(0).randbytes(100_000).hex())]])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert list(tmp_path.iterdir()) == []


def test_segments_move_to_another_store_without_the_key(tmp_path):
    frames = ColdStore(tmp_path / "old", KEY).write(BLOCKS)
    old, new = ColdStore(tmp_path / "old"), ColdStore(tmp_path / "new")

    for name in old.segments():
        new.put(name, old.get(name))

    assert [ColdStore(tmp_path / "new", KEY).read(frame) for frame in frames] == BLOCKS
    with pytest.raises(InvalidInputError, match="not the name"):
        new.put("../elsewhere", b"")


@pytest.mark.parametrize(("key", "cause"), [(None, "no encryption key is set"), ("other", "key is wrong")])
def test_a_missing_or_wrong_key_neither_reads_nor_writes(tmp_path, key, cause):
    frame, _ = ColdStore(tmp_path, KEY).write(BLOCKS)
    store = ColdStore(tmp_path, key)

    with pytest.raises(EncryptionKeyError, match=cause):
        store.read(frame)
    with pytest.raises(EncryptionKeyError, match=cause):
        store.write(BLOCKS)
    assert list(store.segments()) == [frame.segment]


def test_a_damaged_header_does_not_stop_later_writes(tmp_path):
    frame, _ = ColdStore(tmp_path, KEY).write(BLOCKS)
    path = tmp_path / frame.segment
    path.write_bytes(flipped(path.read_bytes(), 20))
    store = ColdStore(tmp_path, KEY)

    assert [store.read(frame) for frame in store.write(BLOCKS)] == BLOCKS


def test_segments_from_before_the_key_still_read_and_are_encrypted_when_copied(tmp_path):
    plain, _ = ColdStore(tmp_path).write(BLOCKS)
    store = ColdStore(tmp_path, KEY)

    [copied] = store.write([store.read(plain)])

    assert store.read(plain) == store.read(copied) == BLOCKS[0]
    assert store.get(plain.segment)[: plain.length] not in store.get(copied.segment)
    with pytest.raises(EncryptionKeyError):
        ColdStore(tmp_path).read(copied)


@pytest.mark.parametrize("location", ["memory:///", "s3://", "s3://name:hunter2@bucket"])
def test_an_unusable_location_is_refused(location):
    with pytest.raises(InvalidInputError, match="a folder or s3://bucket/prefix"):
        ColdStore(location)


@either_way
def test_s3_serves_like_a_folder(cold_url, key):
    store = ColdStore(cold_url, key)

    frames = store.write(BLOCKS)

    assert [store.read(frame) for frame in frames] == BLOCKS
    assert store.segments() == {frames[0].segment: sum(frame.length for frame in frames)}
    store.delete(frames[0].segment)
    with pytest.raises(DamagedSegmentError, match="missing"):
        store.read(frames[0])


def test_a_refusal_from_s3_is_not_damage_and_shows_no_credentials(cold_url, monkeypatch):
    frame, _ = ColdStore(cold_url).write(BLOCKS)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key-id")
    store = ColdStore(cold_url)

    with pytest.raises(StorageError, match=r"cannot read.*403") as raised:
        store.read(frame)

    assert "test-key-id" not in str(raised.value)


def encrypted(data):
    file = io.BytesIO()
    with encrypting(file, KEY) as plain:
        plain.write(data)
    return file.getvalue()


@pytest.mark.parametrize("size", [0, 1, 16_384, 1_000_000])
def test_a_stream_reads_back(size):
    data = random.Random(size).randbytes(size)
    sealed = encrypted(data)

    with decrypting(io.BytesIO(sealed), KEY) as plain:
        assert plain.read(7) + plain.read() == data
    assert is_encrypted(sealed[:16])


def test_a_tar_archive_streams_through():
    file = io.BytesIO()
    with encrypting(file, KEY) as plain, tarfile.open(fileobj=plain, mode="w|") as archive:
        archive.add(__file__, "member")

    file.seek(0)
    with decrypting(file, KEY) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
        assert [member.name for member in archive] == ["member"]


def test_a_changed_stream_is_refused_even_if_the_reader_stops_early():
    sealed = encrypted(bytes(40 * 16_384))
    chunk, tag = 16_384 + 16, 16
    last, before = len(sealed) - tag - chunk, len(sealed) - tag - 2 * chunk
    swapped = sealed[:before] + sealed[last:-tag] + sealed[before:last] + sealed[-tag:]
    cuts = [sealed[:end] for end in (0, 30, 60, last, -tag, -1)]

    for damaged in [swapped, flipped(sealed, 20), flipped(sealed, 40), flipped(sealed, last), sealed + b"x", *cuts]:
        with pytest.raises(DamagedCiphertextError), decrypting(io.BytesIO(damaged), KEY) as plain:
            plain.read(1)


def test_an_abandoned_stream_does_not_pass_for_a_whole_one():
    file = io.BytesIO()
    with pytest.raises(KeyboardInterrupt), encrypting(file, KEY) as plain:
        plain.write(bytes(100_000))
        raise KeyboardInterrupt

    with pytest.raises(DamagedCiphertextError), decrypting(io.BytesIO(file.getvalue()), KEY) as plain:
        plain.read()


@pytest.mark.parametrize(("key", "cause"), [(None, "no encryption key is set"), ("other", "key is wrong")])
def test_a_stream_names_a_missing_or_wrong_key(key, cause):
    with pytest.raises(EncryptionKeyError, match=cause), decrypting(io.BytesIO(encrypted(b"x")), key):
        pass


@pytest.mark.parametrize(
    ("bucket", "variables", "advice"),
    [
        ("missing", {}, "the bucket in cold.url exists"),
        ("memroute", {"AWS_SECRET_ACCESS_KEY": "mistyped"}, "check AWS_ACCESS_KEY_ID"),
        ("memroute", {"AWS_ALLOW_HTTP": "false"}, "needs AWS_ALLOW_HTTP=true"),
    ],
)
def test_a_mistake_in_the_buckets_set_up_names_what_to_check(cold_url, monkeypatch, bucket, variables, advice):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(StorageError, match=advice):
        ColdStore(cold_url.replace("memroute", bucket)).segments()
