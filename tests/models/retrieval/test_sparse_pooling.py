import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.models.framework import tf
from recsys.models.retrieval.sparse_pooling import GRADIENT_LINES, SparseSums, bag_sums
from recsys.models.retrieval.towers import unit


def both_ways(table, places, weights, upstream):
    """The sums and their gradients, by sparse products and by plain ops."""
    table, weights = tf.constant(table, "float32"), tf.constant(weights, "float32")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([table, weights])
        sums = SparseSums.of(tf.constant(places, "int32"))
        [ours] = sums.of_unit_rows(tf.gather(table, sums.rows), weights)
        rows = tf.gather(unit(table), places.clip(0)) * (places >= 0)[..., None]
        ways = ours, tf.reduce_sum(weights[..., None] * rows, 1)
    upstream = tf.constant(upstream, "float32")
    found = [[sums, *tape.gradient(sums, [table, weights], upstream)] for sums in ways]
    return [[tf.convert_to_tensor(each) for each in way] for way in found]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(sizes=st.lists(st.integers(1, 6), min_size=4, max_size=4), padding=st.floats(0, 1))
def test_sums_and_gradients_are_those_of_a_gather(sizes, padding):
    (items, dim, lines, length), rng = sizes, np.random.default_rng(sizes)
    places = rng.integers(items, size=(lines, length))
    places[rng.random(places.shape) < padding] = -1
    places[0, 0] = 0
    weights = rng.integers(-2, 3, (lines, length))

    ours, plain = both_ways(
        rng.normal(2, 1, (items, dim)), places, weights, rng.normal(size=(lines, dim))
    )

    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_the_first_lines_of_a_long_batch_stand_for_all_in_the_weights_gradient():
    rng, lines = np.random.default_rng(0), 3 * GRADIENT_LINES
    places, upstream = rng.integers(9, size=(lines, 4)), rng.normal(size=(lines, 5))

    ours, plain = both_ways(rng.normal(size=(9, 5)), places, np.ones((lines, 4)), upstream)

    np.testing.assert_allclose(ours[1], plain[1], atol=1e-4)
    np.testing.assert_allclose(ours[2][:GRADIENT_LINES], 3 * plain[2][:GRADIENT_LINES], atol=1e-4)
    assert not np.any(ours[2][GRADIENT_LINES:])


@settings(max_examples=20)
@given(counts=st.lists(st.integers(0, 4), min_size=1, max_size=6), trained=st.integers(0, 6))
def test_bags_are_segment_sums_of_which_the_first_pass_a_gradient(counts, trained):
    rng, lines = np.random.default_rng(counts), np.repeat(np.arange(len(counts)), counts)
    table, places = (
        tf.constant(rng.normal(size=(5, 3)), "float32"),
        rng.integers(5, size=len(lines)),
    )
    upstream = rng.normal(size=(len(counts), 3)).astype("float32")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(table)
        ours = bag_sums(table, places, lines, tf.constant(counts, "float32"), trained)
        plain = tf.math.unsorted_segment_sqrt_n(tf.gather(table, places), lines, len(counts))

    of_first = tf.constant(upstream * (np.arange(len(counts)) < trained)[:, None])
    np.testing.assert_allclose(ours, plain, atol=1e-5)
    np.testing.assert_allclose(
        tape.gradient(ours, table, tf.constant(upstream)),
        tf.convert_to_tensor(tape.gradient(plain, table, of_first)),
        atol=1e-5,
    )
