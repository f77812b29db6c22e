"""What requests tell beside their users and items: a time, a context, features. No TensorFlow."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.arrays import Indices, LongArray
from recsys.data.histories import NO_TIME
from recsys.data.periods import has_any_feature
from recsys.data.requests import RawFeatures, Requests
from recsys.data.tasks import Tasks
from recsys.errors import InputError
from recsys.ingest.context import check_context_names
from recsys.ingest.read import read_table
from recsys.io import names
from recsys.io.arrow import cell_text
from recsys.io.parse.times import OpenDateOrder, iso_time, parse_times
from recsys.messages import listing, quoted
from recsys.schema import Schema, TimeFormat
from recsys.serving.bundle.manifest import Manifest

Values = Mapping[str, Any]
"""By the names of columns."""
_OF_THE_TIME = ("hour", "weekday")


@dataclass(frozen=True)
class RequestContext:
    """Each part has a line for each request, or is None if no request tells it."""

    time: LongArray | None = None
    codes: NDArray[np.int16] | None = None
    """Of `Schema.context`."""
    features: RawFeatures | None = None
    """A line that has any takes the place of the stored user's."""

    def take(self, places: Indices) -> Self:
        time = None if self.time is None else self.time[places]
        codes = None if self.codes is None else self.codes[places]
        return type(self)(time, codes, self.features and self.features.take(places))

    def times(self, count: int) -> LongArray:
        return np.full(count, NO_TIME) if self.time is None else self.time

    def applied(self, requests: Requests, tasks: Tasks) -> Requests:
        if self.time is not None or self.codes is not None:
            tokens = tasks.tokens(self.codes, self.times(len(requests)))
            requests = replace(requests, time=self.time, context=tokens)
        if (given := self.features) is None:
            return requests
        own, stored = has_any_feature(given), requests.features
        text, numbers = stored.text.copy(), stored.numbers.copy()
        # What the model has learned for the user's id comes after these numbers, and stays.
        text[own], numbers[own, : given.numbers.shape[1]] = given.text[own], given.numbers[own]
        has_features = requests.has_features | own
        return replace(requests, features=RawFeatures(text, numbers), has_features=has_features)

    def notices(self, manifest: Manifest) -> list[str]:
        end, times = manifest.serving.end, self.time
        if end is None or times is None or not ((times != NO_TIME) & (times <= end)).any():
            return []
        return [
            f"Requests for a time up to {iso_time(end)} see only their users' earlier events, but "
            "the model itself was trained on later ones. For a fair test, train on earlier events."
        ]


def given_times(cells: Sequence[object], form: TimeFormat) -> LongArray:
    """As a file's would be read. `NO_TIME` for an empty cell, and for one that is no time."""
    try:
        return parse_times(pa.array(map(cell_text, cells), pa.string()), form).values
    except OpenDateOrder as error:
        raise InputError(f"time: {error}. Write times as 2024-01-31T09:30:00Z.") from None


def require_times(schema: Schema, name: str) -> None:
    if not schema.timed:
        raise InputError(
            f"{name}: the model's log has no times, so a request cannot have one. Leave it out, or "
            "train on a log with a time column."
        )


def request_times(cells: Sequence[object], schema: Schema, name: str) -> LongArray | None:
    """`name` is what the caller calls them, with `{}` for the place."""
    given = np.array([cell is not None for cell in cells], bool)
    if not given.any():
        return None
    require_times(schema, name.format(given.argmax()))
    times = given_times(cells, schema.time_format)
    for place in np.flatnonzero(given & (times == NO_TIME)).tolist():
        raise InputError(
            f"{name.format(place)} cannot be {quoted(cells[place])}. Write a time as "
            "2024-01-31T09:30:00Z, or as Unix time."
        )
    return times


def check_context(keys: Collection[str], manifest: Manifest) -> None:
    """Refuse a name that is no context of this model."""
    if keys and not manifest.serving.tasks.objectives:
        raise InputError(
            "This model is of an earlier release, and takes no context. Run `recsys train` again; "
            "an update does not add it."
        )
    known = [column.name for column in manifest.data.context]
    for key in keys:
        if key.lower() in _OF_THE_TIME and not names.find(key, known):
            raise InputError(
                f"The {key.lower()} comes from a request's time, so give that instead."
            )
    check_context_names(keys, manifest.data)


def given_features(users: Sequence[Values | None], schema: Schema) -> RawFeatures:
    """Read as the rows of the user table were."""
    known = [feature.name for feature in schema.user_features]
    columns: dict[str, list[Any]] = {}
    for place, values in enumerate(users):
        for key, value in (values or {}).items():
            if not (name := names.find(str(key), known)):
                remedy = (
                    f"It has {listing(known)}" if known else "Train with --users to give it any"
                )
                raise InputError(f"The model has no user feature {quoted(key)}. {remedy}.")
            columns.setdefault(name, [None] * len(users))[place] = value
    # The table comes back in order of id.
    ids = pa.array([f"user {place:09}" for place in range(len(users))], pa.string())
    table = pa.table({schema.columns["user"]: ids} | {n: _column(c) for n, c in columns.items()})
    read = read_table(table, schema, "user")[1] if columns else table
    return RawFeatures.of(read, schema.user_features)


def _column(cells: list[Any]) -> pa.Array:
    """Fractions stay numbers, since the log's decimal mark may be a comma."""
    if any(isinstance(c, float) for c in cells) and all(isinstance(c, Real | None) for c in cells):
        return pa.array([None if cell is None else float(cell) for cell in cells])
    return pa.array(map(cell_text, cells), pa.string())
