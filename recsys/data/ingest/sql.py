"""DuckDB, for the work that spans all rows."""

import tempfile
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from recsys.resources import cores, memory_budget


def query(sql: str, **columns: NDArray[Any]) -> pa.Table:
    """Run a query on a table `rows` of these arrays. Large sorts spill to a temporary folder."""
    # Serving reads single events through this package, and should not pay for the import.
    import duckdb

    rows = pa.table(columns)
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{memory_budget(768_000_000, 1 / 4)}B",
        "threads": min(cores(), 4),
    }
    with (
        tempfile.TemporaryDirectory(prefix="recsys-") as spill,
        duckdb.connect(config={**settings, "temp_directory": spill}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        # DuckDB gives each batch to one thread.
        connection.register("rows", pa.Table.from_batches(rows.to_batches(2**17), rows.schema))
        try:
            return connection.sql(sql).to_arrow_table()
        except duckdb.OutOfMemoryException as error:
            raise MemoryError from error
