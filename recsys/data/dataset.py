"""Cleaned tables, as the readers hand them to everything else."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.config import Config
from recsys.data.events import Events as Events
from recsys.data.shards import EventShards
from recsys.schema import Schema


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

    shards: EventShards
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

    @cached_property
    def events(self) -> Events:
        """All events in memory at once, which only a small log allows."""
        rejected, notices = self.summary["rejected"], tuple(self.summary["notices"])
        return replace(self.shards.load(), rejected=rejected, notices=notices)
