"""Arrow tables as JSON, for HTTP and JSON Lines alike. A column may have any type."""

from typing import Any

import pyarrow as pa
import pydantic_core


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    """A dictionary for each row, ready for `to_json`.

    >>> to_json(json_rows(pa.table({"score": pa.array([0.1, None], pa.float32())})))
    b'[{"score":0.1},{"score":null}]'
    """
    for place, field in enumerate(table.schema):
        if pa.types.is_float32(field.type) or pa.types.is_decimal(field.type):
            # By way of text, or 0.1 would be written as 0.10000000149011612.
            numbers = table.column(place).cast(pa.string()).cast(pa.float64())
            table = table.set_column(place, field.name, numbers)
        elif field.type == pa.list_(pa.float32()):
            numbers = table.column(place).cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
            table = table.set_column(place, field.name, numbers)
    return table.to_pylist()


def to_json(value: object) -> bytes:
    """Times become ISO 8601, bytes become base64, and NaN and infinity become null."""
    return pydantic_core.to_json(value, bytes_mode="base64", inf_nan_mode="null")
