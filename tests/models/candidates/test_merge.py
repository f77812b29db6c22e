import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from recsys.data.arrays import offsets_of, pair_keys
from recsys.models.candidates.merge import EventBatch, Links, Offer, gather_candidates
from recsys.models.framework import tf


def batch(rows, lengths):
    return EventBatch(
        tf.constant(rows, "int32"), tf.ones(len(rows)), tf.constant(offsets_of(lengths))
    )


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), max_size=6))
def test_each_event_has_its_owner_among_empty_histories(lengths):
    events = batch([0] * sum(lengths), np.array(lengths, np.int64))

    assert list(events.owner) == [user for user, n in enumerate(lengths) for _ in range(n)]


@pytest.mark.parametrize("users", [1, 2047, 2048, 4200])
def test_users_keep_their_own_candidates_whether_or_not_pairs_fit_in_32_bits(users):
    items = 2**20
    own, links = items - 2 * np.arange(users) - 2, Links()
    links.assign(sparse.csr_matrix((np.ones(users, "float32"), (own, own + 1)), (items, items)))
    banned = pair_keys(np.arange(0, users, 2), own[::2])
    offer = Offer(tf.zeros([users, 1], "int32"), tf.ones(items, bool), tf.constant(banned))

    found = gather_candidates(
        batch(own, np.ones(users, int)), tf.zeros(users), (links, links), offer
    )

    expected = [[0, row + 1, row if user % 2 else -1] for user, row in enumerate(own)]
    assert found.rows.numpy().tolist() == [line[: min(users + 1, 3)] for line in expected]
