"""The search of vectors, over enough parts to make two groups."""

import numpy as np
import pytest

from memroute.index import vector_index
from memroute.index.vector_index import VectorIndex
from memroute.scope import Reach, Scope
from memroute.store.vectors import PART_MESSAGES, Embedded

DIMENSIONS, CHANNELS = 100, 100
KEYS = range(1, 20 * PART_MESSAGES, 21)
EVERYWHERE = Scope(frozenset(range(CHANNELS)))


def write(folder, embedded, version=1):
    parts = {}
    for each in embedded:
        parts.setdefault(each.message // PART_MESSAGES, []).append(each)
    for part, rows in parts.items():
        vector_index.write_part(folder / vector_index.file_name(part, version), DIMENSIONS, rows)
    return dict.fromkeys(parts, version)


@pytest.fixture(scope="module")
def vectors():
    values = 15 * np.random.default_rng(1).normal(size=(len(KEYS), DIMENSIONS))
    return dict(zip(KEYS, values.astype(np.int8), strict=True))


@pytest.fixture(scope="module")
def search(vectors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    index = VectorIndex(folder, write(folder, (Embedded(k, k % CHANNELS, k, v.tobytes()) for k, v in vectors.items())))
    return lambda key, scope: index.nearest(vectors[key].astype(np.float32), scope, 10)


def test_every_vector_is_its_own_nearest(search):
    assert [search(key, EVERYWHERE)[0] for key in KEYS[::97]] == list(KEYS[::97])


@pytest.mark.parametrize("channels", [2, 40])
@pytest.mark.parametrize("number", [0, 7700])
def test_the_scope_applies_before_the_top_k(search, channels, number):
    scope = Scope(frozenset(range(channels)))

    assert search(KEYS[number], scope)[0] == KEYS[number]
    assert [found % CHANNELS < channels for found in search(KEYS[number + 3], scope)] == [True] * 10


def test_times_limit_the_search(search):
    scope = Scope(partial=dict.fromkeys(range(CHANNELS), Reach(60_000, 60_000)), until=135_000)

    assert [60_000 <= found <= 135_000 for found in search(1, scope) + search(KEYS[-1], scope)] == [True] * 20
    assert search(1, Scope(frozenset({CHANNELS}))) == []


def test_a_part_is_replaced_or_emptied_while_an_older_index_stands(vectors, tmp_path):
    def nearest(index, key):
        return index.nearest(vectors[key].astype(np.float32), EVERYWHERE, 1)

    hot, cold = KEYS[0], KEYS[-1]
    versions = write(tmp_path, [Embedded(key, 1, key, vectors[key].tobytes()) for key in (hot, cold)])
    before = VectorIndex(tmp_path, versions)
    vector_index.write_part(tmp_path / vector_index.file_name(0, 2), DIMENSIONS, [])
    signs = np.packbits(vectors[cold] > 0).tobytes()
    versions |= {0: 2} | write(tmp_path, [Embedded(cold, 1, cold, signs, packed_dimensions=DIMENSIONS)], 2)
    after = VectorIndex(tmp_path, versions, before)

    assert [nearest(before, hot), nearest(after, hot), nearest(after, cold)] == [[hot], [cold], [cold]]


def test_each_model_is_searched_apart(vectors, tmp_path):
    embedded = (Embedded(n, n % 3, n, vectors[KEYS[n]].tobytes(), n % 3 == 2) for n in range(300))
    found, query = VectorIndex(tmp_path, write(tmp_path, embedded)), vectors[1].astype(np.float32)

    assert {key % 3 for key in found.nearest(query, EVERYWHERE, 50, model=1)} == {2}
    assert {key % 3 for key in found.nearest(query, EVERYWHERE, 50, model=0)} == {0, 1}
    assert [found.models_in(Scope(frozenset(keys))) for keys in ({0}, {2}, {1, 2}, {7})] == [[0], [1], [0, 1], []]
