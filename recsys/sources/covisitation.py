"""Items that the same users chose (co-visitation), or chose next (transitions)."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from recsys.data.arrays import FloatArray, offsets_of
from recsys.data.histories import Histories
from recsys.data.links import link_matrix
from recsys.framework import tf
from recsys.graph.batch import RequestBatch, decay
from recsys.graph.tables import KnownEvents, Table
from recsys.sources.item_links import LARGE_FROM, LinkSource
from recsys.sources.link_products import Factors, strongest

LINKED_ITEMS = 200
"""A user links only this many latest items, which bounds the work and the say of a bot."""
TRANSITION_WORTH = np.arange(1, 7, dtype=np.float32) ** np.float32(-0.75)
"""An item counts as following each of the six before it, the less the further back."""
FOCUS_PRIOR = 3
"""Added to an item's transitions, which shrinks the focus of a rare item to 0."""


class Covisitation(LinkSource):
    """Item kNN: the cosine between the sets of users who chose two items."""

    signal = "item_knn"
    signal_scale = 10
    events = 50

    def links(self, known: KnownEvents) -> sparse.csr_matrix:
        items = known.items
        users = sum(np.bincount(chosen.item, minlength=items) for chosen in latest_chosen(known))
        # The added 2 keeps a single shared user from making two rare items twins.
        scales = (1 / np.sqrt(np.add(users, 2.0))).astype(np.float32)

        def factors(chosen: Histories) -> Factors:
            entries = scales[chosen.item], chosen.item, chosen.offsets
            matrix = sparse.csr_matrix(entries, (len(chosen), items))
            # Two items of a short history have more to do with each other than two of a long one.
            weighted = matrix.copy()
            weighted.data *= ((chosen.lengths.clip(1) / 6) ** -0.7).astype(np.float32)[chosen.owner]
            return weighted, matrix

        most = 50 if items < LARGE_FROM else 20
        return strongest(map(factors, latest_chosen(known)), most)

    def signals(self, batch: RequestBatch) -> Mapping[str, tf.Tensor]:
        later = batch.events.later
        return {
            "item_knn": tf.ones_like(later),
            "covisited_recent": decay(later, 2),
            "covisited_last": tf.cast(later == 0, tf.float32),
        }


class Transitions(LinkSource):
    """How often one item came soon after another."""

    signal = "follows_recent"
    signal_scale = 3
    events = 5

    def links(self, known: KnownEvents) -> sparse.csr_matrix:
        logs = latest_chosen(known)
        factors = (events_and_followers(each, known.items, TRANSITION_WORTH) for each in logs)
        return strongest(factors, 30 if known.items < LARGE_FROM else 12)

    def fit(self, known: KnownEvents) -> Mapping[str, Table]:
        """An item's focus is the mean strength of the links that lead to it, weighted by strength.

        It is high for one that follows particular items, as a sequel does.
        """
        tables = super().fit(known)
        links = link_matrix(self.name, tables)
        total, squares = (np.bincount(links.indices, links.data**n, known.items) for n in (1, 2))
        focus = np.log1p(10 * squares / (total + FOCUS_PRIOR)).astype(np.float32)
        return {**tables, f"{self.name}_focus": focus}

    def signals(self, batch: RequestBatch) -> Mapping[str, tf.Tensor]:
        later = batch.events.later
        return {
            "follows_recent": decay(later, 1),
            "follows_last": tf.cast(later == 0, tf.float32),
        }


def latest_chosen(known: KnownEvents) -> Iterator[Histories]:
    return (chosen.latest(LINKED_ITEMS) for chosen in known.chosen)


def events_and_followers(chosen: Histories, items: int, worth: FloatArray) -> Factors:
    """For each event its item, and the next items of its user, which count by `worth`."""
    events, steps = len(chosen.item), len(worth)
    ahead = np.minimum(chosen.later_events(), steps)
    exists = np.arange(steps) < ahead[:, None]
    following = sliding_window_view(np.pad(chosen.item, (0, steps + 1)), steps)
    entries = np.broadcast_to(worth, exists.shape)[exists], following[1 : events + 1][exists]
    after = sparse.csr_matrix((*entries, offsets_of(ahead)), (events, items))
    ones = np.ones(events, np.float32)
    return sparse.csr_matrix((ones, chosen.item, np.arange(events + 1)), (events, items)), after
