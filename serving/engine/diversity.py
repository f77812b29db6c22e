"""`--max-per`: limits on how many items of one category, brand and so on a list may hold."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.data.arrays import BoolArray, FloatArray, IntArray
from recsys.serving.engine.rules import find_column


class DiversityLimits:
    """An item with a list of values counts towards each; one without a value, towards none."""

    def __init__(self, items: pa.Table, limits: Mapping[str, int], allowed: BoolArray) -> None:
        members = [_membership(find_column(items, column)) for column in limits]
        self._groups = sparse.hstack(members, format="csr")
        self._members = self._groups.tocsc()
        sizes = [member.shape[1] for member in members]
        self._limits: list[int] = np.repeat(list(limits.values()), sizes).tolist()
        self._cache: dict[int, list[int]] = {}
        self.longest = min(
            _longest(member[allowed], most)
            for member, most in zip(members, limits.values(), strict=True)
        )
        """No list can be longer than this, so it is useless to look for more."""

    def pick(self, rows: Iterable[int], k: int) -> list[int]:
        """Go through `rows` and take the first `k` that fit."""
        used: dict[int, int] = {}
        picked: dict[int, None] = {}
        for row in rows:
            if row < 0 or row in picked:
                continue
            groups = self._groups_of(row)
            if any(used.get(group, 0) >= self._limits[group] for group in groups):
                continue
            picked[row] = None
            if len(picked) == k:
                break
            for group in groups:
                used[group] = used.get(group, 0) + 1
        return list(picked)

    def complete(self, picked: list[int], scores: FloatArray, k: int) -> list[int]:
        """Add the best items that fit. `scores` has every row, with -inf where it is ruled out."""
        scores = scores.copy()
        while len(picked) < k:
            scores[picked] = -np.inf
            used = Counter(group for row in picked for group in self._groups_of(row))
            full = [group for group, count in used.items() if count >= self._limits[group]]
            scores[self._members[:, full].indices] = -np.inf
            left = np.flatnonzero(scores > -np.inf)
            if not len(left):
                break
            head = left[np.argpartition(-scores[left], min(len(left) - 1, 20 * k))[: 20 * k]]
            picked = self.pick(picked + head[np.argsort(-scores[head])].tolist(), k)
        return picked

    def _groups_of(self, row: int) -> list[int]:
        if row not in self._cache:
            start, stop = self._groups.indptr[row : row + 2]
            self._cache[row] = self._groups.indices[start:stop].tolist()
        return self._cache[row]


def _membership(column: pa.ChunkedArray) -> sparse.csr_matrix:
    """`[items, values]`, true where an item has a value."""
    values = column.combine_chunks()
    rows: IntArray = np.arange(len(values), dtype=np.int32)
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        rows, values = pc.list_parent_indices(values).to_numpy(), values.flatten()
    coded = values.cast(pa.string()).dictionary_encode()
    codes = coded.indices.fill_null(-1).to_numpy()
    has = codes >= 0
    entries = np.ones(has.sum(), bool), (rows[has], codes[has])
    return sparse.csr_matrix(entries, (len(column), len(coded.dictionary)))


def _longest(member: sparse.csr_matrix, most: int) -> int:
    free = np.count_nonzero(np.diff(member.indptr) == 0)
    return int(free + np.minimum(np.bincount(member.indices), most).sum())
