"""The users who were erased from a bundle, kept as hashes so that they can be kept out."""

import base64
import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.arrays import BoolArray
from recsys.data.events import Events
from recsys.serving.bundle.manifest import USERS
from recsys.storage import Location

KEY = b"recsys.forgotten.1"
"""In the metadata of `users.parquet`, which so loses its rows and gains the hashes in one step."""
FORGOTTEN = "forgotten user"
"""The reason for which their later rows are left out."""
_BYTES = 12


@dataclass(frozen=True)
class Forgotten:
    """A set of user ids that can be asked for an id, and cannot list one."""

    hashes: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, user_ids: pa.Array) -> Self:
        return cls(frozenset(map(_hash, user_ids.to_pylist())))

    @classmethod
    def read(cls, bundle: Location) -> Self:
        with (bundle / USERS).open("rb") as file:
            return cls.stored_in(pq.ParquetFile(file))

    @classmethod
    def stored_in(cls, users: pq.ParquetFile) -> Self:
        joined = base64.b64decode((users.metadata.metadata or {}).get(KEY, b""))
        return cls(frozenset(joined[at : at + _BYTES] for at in range(0, len(joined), _BYTES)))

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return {KEY: base64.b64encode(b"".join(sorted(self.hashes)))} if self.hashes else {}

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __or__(self, other: Self) -> Self:
        return type(self)(self.hashes | other.hashes)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.hashes - other.hashes)

    def has(self, user_ids: pa.Array) -> BoolArray:
        if not self.hashes:
            return np.zeros(len(user_ids), bool)
        return np.array([_hash(user) in self.hashes for user in user_ids.to_pylist()], bool)

    def among_users_of(self, bundle: Location) -> pa.Array:
        """The ids of those that a bundle still holds."""
        with (bundle / USERS).open("rb") as file:
            ids = pq.ParquetFile(file).read(["user_id"], use_threads=False).column(0)
        return ids.filter(self.has(ids)).combine_chunks()

    def removed_from(self, events: Events) -> Events:
        """The other users' events. Those left out are counted in `rejected`."""
        gone = self.has(events.user_ids)[events.user]
        if not gone.any():
            return events
        return replace(events.take(~gone), rejected=events.rejected | {FORGOTTEN: int(gone.sum())})


def _hash(user_id: str) -> bytes:
    # With `person`, the result matches no other system's hash of the same address or number.
    return hashlib.blake2b(user_id.encode(), digest_size=_BYTES, person=b"recsys forget").digest()
