import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.models.framework import tf
from recsys.models.retrieval.sparse_pooling import GRADIENT_LINES, SparseGather
from recsys.models.retrieval.towers import unit


def both_ways(table, places, weights, upstream):
    """The sums and their gradients, by sparse products and by plain ops."""
    table, weights = tf.constant(table, "float32"), tf.constant(weights, "float32")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([table, weights])
        [gathered] = SparseGather.of(table, tf.constant(places, "int32"))
        rows = tf.gather(unit(table), places.clip(0)) * (places >= 0)[..., None]
        ways = gathered.summed(weights), weights @ rows
    upstream = tf.constant(upstream, "float32")
    return [[sums, *tape.gradient(sums, [table, weights], upstream)] for sums in ways]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(1, 6), min_size=5, max_size=5), padding=st.floats(0, 1))
def test_sums_and_gradients_are_those_of_a_gather(sizes, padding):
    (items, dim, lines, sums, length), rng = sizes, np.random.default_rng(sizes)
    places = rng.integers(items, size=(lines, length))
    places[rng.random(places.shape) < padding] = -1
    weights = rng.integers(-2, 3, (lines, sums, length))

    ours, plain = both_ways(
        rng.normal(2, 1, (items, dim)), places, weights, rng.normal(size=(lines, sums, dim))
    )

    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_the_first_lines_of_a_long_batch_stand_for_all_in_the_weights_gradient():
    rng, lines = np.random.default_rng(0), 3 * GRADIENT_LINES
    places, upstream = rng.integers(9, size=(lines, 4)), rng.normal(size=(lines, 1, 5))

    ours, plain = both_ways(rng.normal(size=(9, 5)), places, np.ones((lines, 1, 4)), upstream)

    np.testing.assert_allclose(ours[1], plain[1], atol=1e-4)
    np.testing.assert_allclose(ours[2][:GRADIENT_LINES], 3 * plain[2][:GRADIENT_LINES], atol=1e-4)
    assert not np.any(ours[2][GRADIENT_LINES:])
