"""A linear sequential model: ridge regression from a user's latest items to the next one."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recsys.framework import tf
from recsys.graph.batch import RequestBatch
from recsys.graph.tables import KnownEvents
from recsys.sources.covisitation import events_and_followers, latest_chosen
from recsys.sources.item_links import LARGE_FROM, LinkSource
from recsys.sources.link_products import strongest

_BACK = np.arange(20)
RECENCY = (0.7 * np.exp(-_BACK / 1.5) + 0.3 * np.exp(-_BACK / 10)).astype(np.float32)
"""What an event counts, from the latest back: the last few most, and the rest as lasting taste."""
RIDGE = 30
"""It halves the weights of an item with some fifteen users."""
MOST_PAIRS, FEWEST_STEPS = 30_000_000, 3
"""A large log pairs each event with fewer of those that follow, which bounds time and memory."""


class LinearSequence(LinkSource):
    """Its weights are `X.T @ Y` over the diagonal of `X.T @ X + RIDGE`, and so stay sparse.

    A row of `X` is a history weighted by `RECENCY`, and that of `Y` is the item that came next.
    Solving with the whole of `X.T @ X` takes cubic time, and gained nothing on validation.
    """

    signal_scale = 100
    events = len(RECENCY)

    def links(self, known: KnownEvents) -> sparse.csr_matrix:
        choices = max(int(known.counts.sums["users"].sum(dtype=float)), 1)
        worth = RECENCY[: max(FEWEST_STEPS, MOST_PAIRS // choices)]
        squares, diagonal = np.append(0, np.cumsum(worth**2)), np.full(known.items, float(RIDGE))
        for chosen in latest_chosen(known):
            ahead = np.minimum(chosen.later_events(), len(worth))
            diagonal += np.bincount(chosen.item, squares[ahead], known.items)
        factors = (events_and_followers(each, known.items, worth) for each in latest_chosen(known))
        links = strongest(factors, 100 if known.items < LARGE_FROM else 12)
        links.data /= np.repeat(diagonal, np.diff(links.indptr))
        return links

    def signals(self, batch: RequestBatch) -> Mapping[str, tf.Tensor]:
        later = tf.minimum(tf.cast(batch.events.later, tf.int32), self.events - 1)
        return {self.name: tf.gather(RECENCY, later)}
