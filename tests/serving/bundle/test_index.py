import gc

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from recsys.config.training import IndexConfig
from recsys.serving.bundle.index import ITEMS_AT_ONCE, PARTITIONED_FROM, build_index, exact_scores
from recsys.serving.bundle.model import CandidateFilter, Model
from recsys.serving.bundle.scann_graph import GRAPH, read_graph, search_exactly
from recsys.serving.engine.catalogue import Catalogue
from recsys.serving.engine.search import SEARCHED_APART, NearestSearch


def clustered(count, seed):
    centres = np.random.default_rng(0).normal(size=(200, 16))
    rng = np.random.default_rng(seed)
    vectors = centres[rng.integers(200, size=count)] + 0.6 * rng.normal(size=(count, 16))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("kind", ["scann", "exact"])
@pytest.mark.parametrize(("items", "k"), [(1, 1), (3, 5), (99, 10), (2000, 300)])
def test_a_small_index_is_exact_and_pads_what_it_lacks(kind, items, k):
    vectors, queries = clustered(items, 1), clustered(8, 2)
    index, info = build_index(vectors, queries, IndexConfig(kind=kind))

    found = index.search(queries, k)

    expected = np.argsort(-queries @ vectors.T, axis=1)[:, :k]
    padded = np.pad(expected, [(0, 0), (0, k - expected.shape[1])], constant_values=-1)
    np.testing.assert_array_equal(found["rows"], padded)
    assert (info.kind, info.partitioned, info.recall) == (kind, False, 1)


@pytest.mark.parametrize("items", [100, ITEMS_AT_ONCE + 1, 5 * ITEMS_AT_ONCE])
def test_exact_scores_are_those_of_a_full_sort_even_with_ties(items):
    rng = np.random.default_rng(items)
    vectors, queries = (rng.integers(-9, 9, (n, 4)).astype(np.float32) for n in (items, 20))

    expected = -np.sort(-queries @ vectors.T)[:, :100]

    np.testing.assert_array_equal(exact_scores(vectors, queries, 100), expected)


def test_a_dropped_index_leaves_no_searcher():
    index, _ = build_index(clustered(99, 1), clustered(8, 2), IndexConfig())
    searcher = index.state.recreate_handle()

    del index
    gc.collect()

    with pytest.raises(tf.errors.NotFoundError):
        tf.raw_ops.DestroyResourceOp(resource=searcher, ignore_lookup_error=False)


@pytest.fixture(scope="module")
def large():
    """Smaller than those that are partitioned in use, which are slow to build."""
    vectors = clustered(PARTITIONED_FROM // 4, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("recsys.serving.bundle.index.PARTITIONED_FROM", len(vectors))
        yield vectors, *build_index(vectors, clustered(1000, 2), IndexConfig())


def test_tuning_from_an_earlier_effort_ends_alike(large):
    vectors, _, info = large

    _, again = build_index(vectors, clustered(1000, 2), IndexConfig(), info)

    assert again.recall >= 0.95
    assert again.leaves_searched == pytest.approx(info.leaves_searched, rel=0.1)


def test_a_large_index_is_partitioned_repeatable_and_reaches_its_recall_on_other_queries(large):
    (vectors, index, info), others = large, clustered(300, 3)
    again, _ = build_index(vectors, clustered(1000, 2), IndexConfig())

    assert info.partitioned
    assert info.leaves_searched < info.leaves / 4
    assert 0.95 <= info.recall < 0.99
    truth = np.argsort(-others @ vectors.T, axis=1)
    for k in (10, 100, 400):
        rows = index.search(others, k)["rows"].numpy()
        shares = [len(set(row) & set(best[:k])) / k for row, best in zip(rows, truth, strict=True)]
        assert np.mean(shares) > 0.93
        np.testing.assert_array_equal(rows, again.search(others, k)["rows"])


def test_without_scanns_ops_a_partitioned_index_searches_exactly(large, tmp_path):
    (vectors, index, _), queries = large, clustered(20, 3)
    tf.saved_model.save(index, str(tmp_path), options=tf.saved_model.SaveOptions(["Scann"]))

    search_exactly(graph := read_graph(tmp_path))

    (tmp_path / GRAPH).write_bytes(graph.SerializeToString())
    loaded = tf.saved_model.load(str(tmp_path))
    found = loaded.search(queries, 100)
    products = queries @ vectors.T
    np.testing.assert_allclose(found["scores"], -np.sort(-products)[:, :100], atol=1e-6)
    chosen = np.take_along_axis(products, found["rows"].numpy(), 1)
    np.testing.assert_allclose(found["scores"], chosen, atol=1e-6)


def test_what_a_partitioned_index_finds_does_not_depend_on_the_other_queries_of_a_request(large):
    (vectors, index, _), queries = large, clustered(SEARCHED_APART, 4)
    model = Model({"search": index.search}, None)
    model.counted = {"trending": np.zeros(len(vectors))}
    allowed, users = np.ones(len(vectors), bool), np.arange(len(queries))
    catalogue = Catalogue(model, pa.table({"id": allowed}), allowed, None, is_partitioned=True)
    search, banned = NearestSearch(catalogue, allowed, exact=False), np.array([7])

    together, _ = search.top(queries, users, CandidateFilter(allowed, banned), 80)

    for user, rows in enumerate(together):
        own = CandidateFilter(allowed, banned[: user == 0])
        np.testing.assert_array_equal(rows, search.top(queries[[user]], users[:1], own, 80)[0][0])
