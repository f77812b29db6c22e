"""What was shown to whom, which of it was chosen, and how much its position had to do with that."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys.data.arrays import BoolArray, Indices, LongArray, pair_keys, run_starts
from recsys.data.details import CONTEXT, POSITION, REQUEST
from recsys.data.histories import Histories
from recsys.data.tasks import Impressions

KEPT_IMPRESSIONS = 300
"""Of each user, in a bundle and in a request: the last few days of a heavy reader."""
DEEPEST = 50
"""Lower positions are too thinly filled to tell apart."""
LEAST_ATTENTION = 0.05
"""A choice counts one over its position's attention. The floor keeps one from outweighing all."""
PRIOR_CLICKS = 20
"""A position with fewer is taken to be much like the one above it."""
ROUNDS = 200
"""Of the alternating fit, which is slow to settle where items keep to their positions."""


def impressions_of(log: Histories) -> Histories:
    """From a log that still has its neutral events: each item once for each list that showed it."""
    if POSITION not in log.details:
        return Histories.empty(len(log))
    shown = log.select(log.details[POSITION] > 0)
    details = {n: shown.details[n] for n in (POSITION, REQUEST, CONTEXT) if n in shown.details}
    shown = replace(shown, weight=np.ones_like(shown.weight), basket=None, details=details)
    return shown.select(np.sort(np.unique(pair_keys(list_of(shown), shown.item), True)[1]))


def list_of(shown: Histories) -> LongArray:
    """For each impression, the first of its list: those of one request, or else of one time."""
    starts = run_starts(shown.owner) | run_starts(shown.time)
    firsts = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    if REQUEST in shown.details:
        named = np.flatnonzero(shown.details[REQUEST])
        keys = pair_keys(shown.owner[named], shown.details[REQUEST][named])
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        firsts[named] = named[first[group]]
    return firsts


def with_attention(shown: Histories, facts: Impressions) -> Histories:
    """Each impression weighs how likely it was to be looked at."""
    if POSITION not in shown.details:
        return shown
    places = np.minimum(shown.details[POSITION], len(facts.attention)) - 1
    return replace(shown, weight=np.array(facts.attention, np.float32)[places])


def clicks(shown: Histories, log: Histories, delay: int) -> tuple[Indices, Indices]:
    """The impressions that were chosen, and for each the first event of the `log` that did so."""
    positive = np.flatnonzero(log.weight > 0)
    latest = latest_before(shown, log.select(positive))
    answers = latest >= 0
    in_time = log.time[positive[answers]] - shown.time[latest[answers]] <= delay
    if POSITION in log.details:
        in_time |= log.details[POSITION][positive[answers]] > 0
    answers[answers] = in_time
    chosen, first = np.unique(latest[answers], return_index=True)
    return chosen, positive[answers][first]


def latest_before(earlier: Histories, later: Histories) -> Indices:
    """For each `later` event, its user's last `earlier` one with that item up to then; or -1."""
    keys = np.concatenate([earlier.keys(), later.keys()])
    order = np.lexsort((np.concatenate([earlier.time, later.time]), keys))
    is_earlier = order < len(earlier.item)
    last = np.maximum.accumulate(np.where(is_earlier, np.arange(len(order)), -1))
    found = np.empty(len(order), np.int64)
    found[order] = np.where((last >= 0) & (keys[order[last]] == keys[order]), order[last], -1)
    return found[len(earlier.item) :]


def fit_impressions(
    logs: Iterable[tuple[Histories, BoolArray]], items: int, click_delay: int
) -> Impressions:
    """The position-based click model, from impressions and whether each was chosen.

    An item's clicks at a position are its impressions there, times its appeal, times the position's
    attention. Only items that were shown at several positions tell the two apart.
    """
    seen = clicked = sparse.csr_matrix((items, DEEPEST))
    for shown, is_chosen in logs:
        cells = shown.item, np.minimum(shown.details[POSITION], DEEPEST) - 1
        seen = seen + sparse.csr_matrix((np.ones(len(is_chosen)), cells), seen.shape)
        clicked = clicked + sparse.csr_matrix((is_chosen.astype(float), cells), seen.shape)
    used = int(seen.indices.max(initial=0)) + 1
    seen, clicked = seen[:, :used], clicked[:, :used]
    by_item, by_position = (np.asarray(clicked.sum(axis)).ravel() for axis in (1, 0))
    attention = np.ones(used)
    for _ in range(ROUNDS if used > 1 else 0):
        expected = seen.T @ (by_item / np.maximum(seen @ attention, 1e-9))
        above = np.append(attention[0], attention[:-1])
        attention = (by_position + PRIOR_CLICKS) / (expected + PRIOR_CLICKS / above)
        attention /= attention.max()
    attention = attention.clip(LEAST_ATTENTION)
    return Impressions(
        attention=tuple(attention.round(4).tolist()),
        click_rate=float((by_item.sum() + 1) / ((seen @ attention).sum() + 2)),
        click_delay=click_delay,
    )
