"""Small generated logs."""

import numpy as np
import pyarrow as pa

from recsys.data.arrays import offsets_of
from recsys.data.histories import Histories


def films(users=500, items=150, seed=0):
    """No times, features or repeats. Each user walks forward through a ring of films."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(users):
        steps = rng.choice([1, 1, 2, 3], rng.integers(4, 16))
        rows += [(f"u{user}", f"f{n % items:03d}") for n in rng.integers(items) + steps.cumsum()]
    return pa.table(dict(zip(("user_id", "item_id"), zip(*rows, strict=True), strict=True)))


def histories(users):
    """Pack a list of `(item, time, weight)` for each user."""
    events = [event for user in users for event in user]
    columns = (
        np.array([event[n] for event in events], dtype)
        for n, dtype in enumerate((np.int32, np.int64, np.float32))
    )
    return Histories(offsets_of([len(user) for user in users]), *columns)
