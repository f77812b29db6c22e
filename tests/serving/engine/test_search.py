import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys.serving.engine.search import top_k


@given(st.sampled_from([1, 3, 40]), st.integers(1, 700), st.integers(1, 700), st.integers(1, 5000))
def test_the_best_scores_are_those_of_a_stable_sort(lines, width, k, distinct):
    scores = np.random.default_rng(k).integers(distinct, size=(lines, width)).astype(np.float32)
    k = k % width + 1

    places, best = top_k(scores, k)

    np.testing.assert_array_equal(places, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(best, np.take_along_axis(scores, places, 1))
