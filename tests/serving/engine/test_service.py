import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.serving.engine.service import batches_alike


@settings(max_examples=60, deadline=None, derandomize=True)
@given(users=st.integers(0, 700), most=st.integers(1, 300), tail=st.floats(1.1, 3))
def test_every_user_is_in_one_batch_of_bounded_size(users, most, tail):
    batches = batches_alike(np.random.default_rng(users).zipf(tail, users) - 1, most)

    assert sorted(user for batch in batches for user in batch) == list(range(users))
    assert all(0 < len(batch) <= most for batch in batches)


def test_long_histories_get_their_own_batch_unless_the_others_are_few():
    def sizes(short):
        return [len(batch) for batch in batches_alike(np.array([900, 80] + [3] * short), 500)]

    assert sizes(300) == [300, 2]
    assert sizes(5) == [7]
