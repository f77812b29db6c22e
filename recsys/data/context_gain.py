"""Tests whether the moment of an event says anything about what is chosen."""

import numpy as np
from scipy import sparse

from recsys.data.arrays import BoolArray, FloatArray, Indices, IntArray, find
from recsys.data.histories import Histories
from recsys.data.tasks import Context

MOST_TESTED, FEWEST_TESTED = 20_000, 200
"""Held-out events: the first gives a gain to within 0.005, and fewer than the second show none."""
PRIOR_EVENTS = 10
"""With fewer events of its own, an item or a user is taken to be more like all others."""


class ContextGain:
    """How much better an event's context is guessed from its user and item than from its user.

    That is the information that the context has on the choice. It is measured on later events than
    it is counted on, so that noise gains nothing.
    """

    def __init__(self, log: Histories, is_counted: BoolArray, is_tested: BoolArray) -> None:
        self._counted, tested = np.flatnonzero(is_counted), np.flatnonzero(is_tested)
        self._tested = np.random.default_rng(0).permutation(tested)[:MOST_TESTED]
        self._groups = [self._grouped(keys) for keys in (log.owner, log.item, log.keys())]

    def __call__(self, context: Context, codes: IntArray) -> float:
        """In nats for each event, less two standard errors. `codes` are those of all events."""
        actual, likeness = codes[self._tested], context.likeness()
        if (actual > 0).sum() < FEWEST_TESTED or not codes[self._counted].any():
            return 0.0
        likeness /= np.maximum(likeness.sum(1, keepdims=True), 1e-9)
        usual = _shares(np.bincount(codes[self._counted], minlength=context.size) @ likeness + 1e-3)

        def towards(prior: FloatArray, group: tuple[Indices, Indices, Indices]) -> FloatArray:
            events, places, asked = group
            cells = np.ones(len(events)), (places, codes[events])
            counts = sparse.csr_matrix(cells, (len(asked), context.size))[asked] @ likeness
            return _shares(counts + PRIOR_EVENTS * prior)

        of_user, of_item, of_pair = self._groups
        by_user = towards(usual, of_user)
        by_both = towards(_shares(by_user * towards(usual, of_item) / usual), of_pair)
        gains = np.log(by_both / by_user)[np.arange(len(actual)), actual][actual > 0]
        return float(gains.mean() - 2 * gains.std() / np.sqrt(len(gains)))

    def _grouped(self, keys: Indices) -> tuple[Indices, Indices, Indices]:
        """The counted events that share a tested one's key, their groups, and the tested ones'."""
        distinct, asked = np.unique(keys[self._tested], return_inverse=True)
        places, found = find(distinct, keys[self._counted])
        return self._counted[found], places[found], asked


def _shares(counts: np.ndarray) -> FloatArray:
    return counts / counts.sum(-1, keepdims=True)
