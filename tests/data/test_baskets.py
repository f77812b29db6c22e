from dataclasses import replace

import numpy as np

from recsys.data.baskets import baskets_of, least_basket_weight
from tests.logs import histories

MINUTE = 60_000_000
LOG = histories(
    [[(0, 0, 1), (1, MINUTE, 4), (0, 20 * MINUTE, 4), (2, 99 * MINUTE, 1)], [(3, 0, -1)]]
)


def sets(baskets):
    return [set(items) for items in np.split(baskets.item, baskets.offsets[1:-1])]


def test_a_basket_is_an_order_or_else_events_that_are_close_in_time():
    assert sets(baskets_of(LOG, True, 0)) == [{0, 1}, {2}]
    orders = replace(LOG, basket=np.int32([-1, 7, 5, 7, 8]))
    assert sets(baskets_of(orders, True, 0)) == [{0}, {1, 2}]


def test_purchases_alone_form_the_baskets_where_there_are_enough():
    visit = [(0, 0, 1), (1, 1, 4), (2, 2, 4)]

    assert [least_basket_weight(histories([visit] * n), True) for n in (1, 2)] == [0, 3]
