"""The search of vectors, at a size where they are sorted into cells."""

import numpy as np
import pytest

from memroute.index import vector_index
from memroute.scope import Reach, Scope
from memroute.store.vectors import Embedded

DIMENSIONS, ROWS, CHANNELS = 96, 2 * vector_index.RUN_ROWS + 20_000, 100
EVERYWHERE = Scope(frozenset(range(CHANNELS)))


def append(path, vectors, start, end):
    embedded = (Embedded(key, key, key % CHANNELS, key, vectors[key].tobytes()) for key in range(start, end))
    return vector_index.append(path, start, DIMENSIONS, embedded, lambda: None)


@pytest.fixture(scope="module")
def vectors():
    random = np.random.default_rng(1)
    subjects = random.normal(size=(500, DIMENSIONS))[random.integers(500, size=ROWS)]
    return (15 * (subjects + 0.7 * random.normal(size=subjects.shape))).astype(np.int8)


@pytest.fixture(scope="module")
def search(vectors, tmp_path_factory):
    path = tmp_path_factory.mktemp("signs") / "signs.bin"
    earlier = vector_index.VectorIndex(path, append(path, vectors, 0, 70_000), DIMENSIONS)
    found = vector_index.VectorIndex(path, append(path, vectors, 70_000, ROWS), DIMENSIONS, earlier)
    return lambda key, scope: found.nearest(vectors[key].astype(np.float32), scope, 10)


def test_a_vector_is_found_among_few_of_the_cells(search, monkeypatch):
    monkeypatch.setattr(vector_index, "_LISTS_SEARCHED", 60)
    keys = range(0, ROWS, 997)

    assert np.mean([search(key, EVERYWHERE)[0] == key for key in keys]) > 0.95


@pytest.mark.parametrize("channels", [1, 40])
@pytest.mark.parametrize("key", [300, 100_000, ROWS - 72])
def test_the_scope_applies_before_the_top_k(search, channels, key):
    scope = Scope(frozenset(range(channels)))

    assert search(key, scope)[0] == key
    assert [found % CHANNELS < channels for found in search(key + 50, scope)] == [True] * 10


def test_times_limit_the_search(search):
    scope = Scope(partial=dict.fromkeys(range(CHANNELS), Reach(60_000, 60_000)), until=135_000)

    assert [60_000 <= found <= 135_000 for found in search(5, scope) + search(ROWS - 1, scope)] == [True] * 20
    assert search(5, Scope(frozenset({CHANNELS}))) == []


def test_an_index_without_its_cells_is_refused_so_that_it_is_built_again(vectors, tmp_path):
    rows = append(path := tmp_path / "signs.bin", vectors, 0, vector_index.RUN_ROWS)
    assert vector_index.VectorIndex(path, rows, DIMENSIONS).nearest(vectors[7].astype(np.float32), EVERYWHERE, 1) == [7]
    (tmp_path / "cells.bin").unlink()

    with pytest.raises(FileNotFoundError):
        vector_index.VectorIndex(path, rows, DIMENSIONS)
    with pytest.raises(FileNotFoundError):
        append(path, vectors, rows, ROWS)


def test_each_model_is_searched_apart(vectors, tmp_path):
    embedded = (Embedded(key, key, key % 3, key, vectors[key].tobytes(), key % 3 == 2) for key in range(300))
    found = vector_index.VectorIndex(
        path := tmp_path / "signs.bin", vector_index.append(path, 0, DIMENSIONS, embedded, bool), DIMENSIONS
    )

    assert {key % 3 for key in found.nearest(vectors[0].astype(np.float32), EVERYWHERE, 50, model=1)} == {2}
    assert {key % 3 for key in found.nearest(vectors[2].astype(np.float32), EVERYWHERE, 50, model=0)} == {0, 1}
    assert [found.models_in(Scope(frozenset(keys))) for keys in ({0}, {2}, {1, 2}, {7})] == [[0], [1], [0, 1], []]
