"""Cleaned tables, as the readers hand them to everything else."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config import Config
from recsys.schema import Schema


@dataclass(frozen=True)
class Events:
    """Kept events, one array entry each, sorted by user and then by time.

    Events of one user and time are sorted by item, so the order of a file's rows has no effect.
    Without times, a user's events keep the order of their rows.
    """

    user_ids: pa.Array
    """Distinct ids as `pa.string()`, sorted by their UTF-8 bytes."""
    item_ids: pa.Array
    user: NDArray[np.int32]
    """Positions in `user_ids`."""
    item: NDArray[np.int32]
    time: NDArray[np.int64] | None
    """Microseconds since 1970 in UTC."""
    weight: NDArray[np.float32]
    """Positive feedback above 0 (1 is a plain event), neutral at 0, and negative below."""
    rejected: dict[str, int]
    """Rows left out, by reason."""
    notices: tuple[str, ...] = ()
    """What the user should know about how the files were read."""
    basket: NDArray[np.int32] | None = None
    """A code for the order or session, or -1. No two users share one. None without a column."""

    def __len__(self) -> int:
        return len(self.user)


@dataclass(frozen=True)
class Attributes:
    """What is known about items or users besides their events.

    Both tables have the same rows, sorted by a first column `item_id` or `user_id`. Category and
    text columns are strings, lists are lists of strings, and numbers are finite float64 or null.
    """

    table: pa.Table
    """Every column under the user's own name, for titles and rules. Latest values."""
    features: pa.Table
    """The id and the schema's features. A column that came from the event log holds the value of
    the earliest event, so that no later event can leak into a model through it."""
    listed: NDArray[np.bool_]
    """Whether the row is in the user's item or user table, rather than only in the events."""
    from_log: tuple[str, ...] = ()
    """The columns that came from the event log."""


@dataclass(frozen=True)
class Dataset:
    """Everything that training reads."""

    events: Events
    items: Attributes
    """A row for each item of the events and of the item table."""
    users: Attributes
    schema: Schema
    config: Config
    """The given settings, with the inferred column roles and feature types filled in."""
    summary: dict[str, Any]
    """What `inspect --json` prints."""
    fingerprint: str
    """A hash of the events and both attribute tables, by which `--resume` knows its data."""
