"""Items that come with a user's request, by raw id. Needs no TensorFlow."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.arrays import Indices, offsets_of, pair_keys


@dataclass(frozen=True)
class ItemsByUser:
    """Distinct item ids for some users. Both are in the order in which they first came."""

    user_ids: pa.Array
    items: pa.LargeListArray

    @classmethod
    def of_pairs(cls, user_ids: pa.Array, item_ids: pa.Array) -> Self:
        users = user_ids.dictionary_encode()
        owners = users.indices.to_numpy()
        order = np.argsort(owners, kind="stable")
        offsets = offsets_of(np.bincount(owners, minlength=len(users.dictionary)))
        return cls(
            users.dictionary, distinct(pa.LargeListArray.from_arrays(offsets, item_ids.take(order)))
        )

    def pairs(self) -> pa.Table:
        users = self.user_ids.take(owners(self.items))
        return pa.table({"user_id": users, "item_id": self.items.flatten()})

    def take(self, ids: pa.Array) -> pa.LargeListArray:
        """A list for each of these users, or null."""
        return self.items.take(pc.index_in(ids, value_set=self.user_ids))


@dataclass(frozen=True)
class UserItems:
    """For each request a list of item ids, or null where it has none."""

    cart: pa.LargeListArray | None = None
    candidates: pa.LargeListArray | None = None
    exclude: pa.LargeListArray | None = None
    scores_upcoming: bool = field(default=False, kw_only=True)
    """Whether a candidate that is not on offer yet is scored. If not, it is an unknown one."""

    @property
    def scored(self) -> pa.Array | None:
        """The ids that need a row, known or not."""
        lists = self.candidates
        return lists.flatten().unique() if lists is not None and self.scores_upcoming else None

    def take(self, places: Indices) -> Self:
        parts = self.cart, self.candidates, self.exclude
        taken = (None if part is None else part.take(places) for part in parts)
        return type(self)(*taken, scores_upcoming=self.scores_upcoming)


@dataclass(frozen=True)
class PairTables:
    """`--cart`, `--candidates` and `--exclude-pairs`."""

    cart: ItemsByUser | None = None
    candidates: ItemsByUser | None = None
    exclude: ItemsByUser | None = None

    @property
    def given(self) -> dict[str, ItemsByUser]:
        tables = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def user_ids(self) -> pa.Array | None:
        """The users who have a cart or candidates; None if neither table is given."""
        asking = [each.user_ids for each in (self.cart, self.candidates) if each is not None]
        return pc.unique(pa.concat_arrays(asking)) if asking else None

    def take(self, ids: pa.Array) -> UserItems:
        return UserItems(**{name: table.take(ids) for name, table in self.given.items()})


def owners(lists: pa.LargeListArray) -> np.ndarray:
    """For each element, the position of its list."""
    return np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())


def distinct(lists: pa.LargeListArray) -> pa.LargeListArray:
    """Each list with only the first of equal ids."""
    ids, lines = lists.flatten(), owners(lists)
    keys = pair_keys(lines, ids.dictionary_encode().indices.to_numpy())
    first = np.sort(np.unique(keys, return_index=True)[1])
    offsets = offsets_of(np.bincount(lines[first], minlength=len(lists)))
    return pa.LargeListArray.from_arrays(offsets, ids.take(first), mask=lists.is_null())
