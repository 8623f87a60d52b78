"""One contract for both engines."""

import os
import shutil

import pytest

from memroute import Memory, StorageError
from memroute.audience.visibility import EVERYTHING
from memroute.clock import BEGINNING
from memroute.index import View, tantivy_engine
from memroute.index.engine import Search, open_engine
from memroute.index.replica import Overlay
from memroute.scope import NOTHING, Reach, Scope
from memroute.store.blocks import IndexedBlock
from tests.support.chat import ask, at, room, said

ENGINES = ("tantivy", "whoosh")
ANN, NOTES, HERE = "web:ann", "web:notes", "web:here"
HISTORY = [room(NOTES, ANN), room(HERE, ANN), said(NOTES, ANN, "Project Quillon ships with the zebrafish", id="1")]


@pytest.fixture(params=ENGINES)
def engine(request, monkeypatch):
    monkeypatch.setenv("MEMROUTE_INDEX__ENGINE", request.param)
    return request.param


@pytest.fixture(params=["committed", "uncommitted"])
def view_of(request, engine, tmp_path):
    """A view of these blocks, which must behave alike whether or not the engine has them yet."""

    def build(contents):
        committed = contents if request.param == "committed" else []
        opened = open_engine(engine, tmp_path, create=True)
        opened.write(committed, replace=False)
        return View(opened.snapshot(), Overlay().with_changes(contents[len(committed) :]), 3, None, "")

    return build


def block(key, terms, channel=1, time=0):
    return IndexedBlock(key, channel, time, time + 10, terms)


def found(view, *terms, scope=EVERYTHING, limit=100, **more):
    return [hit.block for hit in view.search(Search(dict.fromkeys(terms, 1.0), scope, limit, **more))]


async def recalls(memory):
    return "zebrafish" in (await ask(memory, HERE, ANN, "What does Project Quillon ship with?")).text


def test_terms_match_whole_and_as_given(view_of):
    terms = ["ticket:ab-12", "张三", "url:x.org/a?b=*", "AND", "by:web:ann"]
    view = view_of([block(key, f"{term} other") for key, term in enumerate(terms)])

    assert [found(view, term) for term in terms] == [[key] for key in range(len(terms))]
    assert found(view, "ticket", "张三丰", "*", "and") == []


def test_the_callers_weights_decide_the_order(view_of):
    view = view_of([block(1, "rare x"), *(block(key, "common x") for key in range(2, 9)), block(9, "rare common")])

    hits = [hit.block for hit in view.search(Search({"rare": 1, "common": 5}, EVERYTHING, 20))]
    assert (hits[0], hits[-1]) == (9, 1)


@pytest.mark.parametrize("is_committed", [False, True])
def test_older_versions_of_a_block_count_for_nothing(engine, tmp_path, is_committed):
    kept = [block(1, "rare x"), *(block(key, "common x") for key in range(2, 9))]
    changed = [*kept[1:-1], block(9, "common new"), block(10, "")]
    opened = open_engine(engine, tmp_path, create=True)
    opened.write([*kept, block(9, "common gone"), block(10, "gone")], replace=False)
    opened.write([kept[0], *changed[:-2], kept[-1], *changed[-2:]] * is_committed, replace=True)
    view = View(opened.snapshot(), Overlay().with_changes([] if is_committed else changed), 2, None, "")

    for scope in (EVERYTHING, Scope(frozenset({1}))):
        assert [view.size(scope), *(view.count(term, scope) for term in ("common", "gone", "new"))] == [9, 8, 0, 1]
    assert view.search(Search({"rare": 1.2, "common": 1}, EVERYTHING, 20))[0].block == 1


def test_the_scope_applies_before_the_top_k(view_of):
    view = view_of([*(block(key, "atlas atlas") for key in range(50)), block(50, "atlas and much else", channel=2)])
    scope = Scope(frozenset({2}))

    assert found(view, "atlas", scope=scope, limit=1) == [50]
    assert (
        view.count("atlas", scope),
        view.size(scope),
        view.count("atlas", EVERYTHING),
        view.count("absent", EVERYTHING),
    ) == (1, 1, 51, 0)


@pytest.mark.parametrize("scope", [Scope(), Scope(frozenset({9})), Scope(partial={1: NOTHING})])
def test_a_scope_with_nothing_in_it_finds_nothing(view_of, scope):
    view = view_of([block(1, "atlas")])

    assert found(view, "atlas", scope=scope) == found(view, scope=scope) == []
    assert view.count("atlas", scope) == view.size(scope) == 0


def test_times_limit_a_search(view_of):
    view = view_of([block(key, "atlas", time=100 * key) for key in (-1, 1, 2, 3)])

    def newest(**limits):
        return found(view, "atlas", newest=True, **limits)

    assert newest(limit=2) == [3, 2]
    assert newest(start=110, end=200) == [2, 1]
    assert newest(scope=Scope(partial={1: Reach(210, 210)})) == [3, 2]
    assert newest(scope=Scope(partial={1: Reach(BEGINNING, 210)}, until=100)) == [1, -1]


def test_each_of_many_channels_opens_at_its_own_time(view_of):
    hidden = [block(key, "atlas atlas", key, time=100 * key - 11) for key in range(1, 60)]
    view = view_of([*hidden, block(99, "atlas and much else", 30, time=3000)])
    scope = Scope(partial={key: Reach(100 * key, 100 * key) for key in range(1, 60)})

    assert found(view, "atlas", scope=scope, limit=1) == [99]


def test_a_block_is_replaced_or_emptied_while_an_older_snapshot_stands(engine, tmp_path):
    opened = open_engine(engine, tmp_path, create=True)
    opened.write([block(1, "old"), block(2, "old")], replace=False)
    before = opened.snapshot()
    changes = [block(1, "new"), block(2, "")]
    uncommitted = View(before, Overlay().with_changes(changes), 3, None, "")
    open_engine(engine, tmp_path).write(changes, replace=True)

    for view in (uncommitted, opened.snapshot()):
        assert (found(view, "old"), found(view, "new")) == ([], [1])
    assert sorted(found(before, "old")) == [1, 2]


async def test_reindex_and_later_edits_keep_answers_current(engine, memory):
    await memory.ingest(HISTORY)
    assert await recalls(memory)
    assert await memory.reindex() == 1
    assert await recalls(memory)

    await memory.ingest([{"type": "edit", "channel": NOTES, "id": "1", "text": "Project Quillon has a marmot"}])
    assert [match.id for match in await memory.search("marmot")] == ["1"]
    assert not await recalls(memory)


DAMAGE = {
    "folder deleted": lambda index: shutil.rmtree(index),
    "manifest cut short": lambda index: (index / "manifest.json").write_text("{"),
    "generation deleted": lambda index: [shutil.rmtree(path.parent) for path in index.glob("*/words")],
    "files deleted": lambda index: [path.unlink() for path in index.glob("*/words/*")],
    "files overwritten": lambda index: [path.write_bytes(b"\xff" * 40) for path in index.glob("*/words/*")],
    "data emptied": lambda index: [p.write_bytes(b"") for p in index.glob("*/words/*") if p.suffix in (".seg", ".idx")],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("is_behind", [False, True])
async def test_a_damaged_index_is_built_again(engine, data, damage, is_behind):
    async with Memory(data) as memory:
        await memory.ingest(HISTORY)
        await memory.reindex()
        await memory.ingest([said("web:other", ANN, "one more")] * is_behind)
    damage(data / "index")

    async with Memory(data) as memory:
        assert await recalls(memory)


def generation(data):
    [words] = (data / "index").glob("*/words")
    return words.parent


def zero_a_page(path, start=None):
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(size // 2 // 4096 * 4096 if start is None else start)
        file.write(bytes(min(4096, size - start)))


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_zeroed_page_in_any_file_changes_no_answer(engine, data, is_open):
    async with Memory(data) as memory:
        await memory.ingest(HISTORY)
        await memory.reindex()
        assert await recalls(memory)
        suffixes = {path.suffix for path in generation(data).glob("words/*.*") if path.stat().st_size} - {".json"}
        assert len(suffixes) >= 2
        for suffix in suffixes:
            if not is_open:
                await memory.close()
            damaged = generation(data)
            zero_a_page(next(damaged.glob(f"words/*{suffix}")))

            assert await recalls(await memory.open())
            assert generation(data) != damaged


async def test_verify_finds_and_repairs_damage_that_changed_no_date(engine, memory, data, monkeypatch):
    await memory.ingest(HISTORY)
    await memory.reindex()
    assert (await memory.verify()).faults == []
    victim = max(generation(data).glob("words/*"), key=lambda path: path.stat().st_size)
    before, stat = victim.stat(), type(victim).stat
    zero_a_page(victim)
    monkeypatch.setattr(type(victim), "stat", lambda path, **more: before if path == victim else stat(path, **more))

    [fault] = (await memory.verify()).faults
    assert f"{victim.name} fails its checksum" in fault
    assert (await memory.verify()).faults == []
    assert await recalls(memory)


@pytest.mark.parametrize("is_lasting", [False, True])
async def test_a_panic_in_a_search_builds_the_index_again_once(memory, data, monkeypatch, is_lasting):
    await memory.ingest(HISTORY)
    await memory.reindex()
    first, top = generation(data), tantivy_engine._Snapshot._top

    def panicking(snapshot, query, limit, **more):
        return top(snapshot, query, 0 if is_lasting or first.exists() else limit, **more)  # Tantivy panics at 0

    monkeypatch.setattr(tantivy_engine._Snapshot, "_top", panicking)
    seen = set()
    for _ in range(2):
        if is_lasting:
            with pytest.raises(StorageError, match="even on a new index"):
                await recalls(memory)
        else:
            assert await recalls(memory)
        seen.add(generation(data))
    assert len(seen - {first}) == len(seen) == 1


def test_tantivy_writes_only_the_part_that_changed_and_keeps_no_old_term(tmp_path):
    far = 3 * tantivy_engine.PART_BLOCKS
    opened = open_engine("tantivy", tmp_path, create=True)
    opened.write([block(1, "atlas"), block(far, "atlas zebrafish"), block(far + 1, "atlas")], replace=False)
    before = set(tmp_path.glob("*.term"))

    opened.write([block(far, ""), block(far + 1, "atlas")], replace=True)

    after = set(tmp_path.rglob("*.term"))
    assert (len(before), len(after), len(before & after)) == (2, 2, 1)
    assert sorted(found(opened.snapshot(), "atlas", "zebrafish")) == [1, far + 1]


async def test_the_index_may_be_deleted_while_in_use(engine, memory, data):
    await memory.ingest(HISTORY)
    await memory.reindex()
    assert await recalls(memory)
    shutil.rmtree(data / "index")

    assert await recalls(memory)


async def test_an_index_is_not_trusted_for_an_older_copy_of_the_store(engine, data, tmp_path):
    async with Memory(data):
        pass
    shutil.copy(data / "memroute.db", tmp_path / "older.db")
    async with Memory(data) as memory:
        for day in range(3):
            await memory.ingest([said(NOTES, ANN, "lost with the newer store", at(days=day))])
        await memory.reindex()
    shutil.copy(tmp_path / "older.db", data / "memroute.db")

    async with Memory(data) as memory:
        await memory.ingest(HISTORY)
        assert await recalls(memory)


async def test_changing_the_engine_replaces_the_index(data, monkeypatch):
    for name in (*ENGINES, ENGINES[0]):
        monkeypatch.setenv("MEMROUTE_INDEX__ENGINE", name)
        async with Memory(data) as memory:
            await memory.ingest(HISTORY)
            assert await recalls(memory)
        [words] = (data / "index").glob("*/words")
        assert (words / "meta.json").exists() == (name == "tantivy")
