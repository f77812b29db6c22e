"""CSV, JSON Lines and Parquet, written one table after another."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from recsys.data.ingest.spreadsheet import defuse_formulas
from recsys.serving.jsontext import concatenated, encoded, joined


def write_csv(file: BinaryIO, tables: Iterable[pa.Table]) -> int:
    """Returns the number of cells that a spreadsheet would have run as formulas."""
    defused = 0
    for number, table in enumerate(tables):
        if not number:
            file.write(",".join(table.column_names).encode() + b"\n")
        for place, field in enumerate(table.schema):
            if pa.types.is_string(field.type):
                safe, changed = defuse_formulas(table.column(place))
                table, defused = table.set_column(place, field, safe), defused + changed
        try:
            file.write(_csv(table, "none"))
        except pa.ArrowInvalid:
            file.write(_csv(table, "needed"))
    return defused


def _csv(table: pa.Table, quoting: str) -> pa.Buffer:
    """Arrow quotes either all text or none, and fails if that is too little."""
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue()


def write_jsonl(file: BinaryIO, tables: Iterable[pa.Table]) -> int:
    for table in tables:
        pieces: list[pa.Array | str] = []
        for name in table.column_names:
            pieces += [f'{"," if pieces else "{"}"{name}":', encoded(table[name].combine_chunks())]
        file.write(concatenated(joined(*pieces, "}\n")))
    return 0


def write_parquet(file: BinaryIO, tables: Iterable[pa.Table]) -> int:
    """There must be at least one table."""
    remaining = iter(tables)
    first = next(remaining)
    coded = [name for name in first.column_names if name != "score"]
    with pq.ParquetWriter(file, first.schema, use_dictionary=coded) as writer:
        writer.write_table(first)
        for table in remaining:
            writer.write_table(table)
    return 0


WRITERS = {".csv": write_csv, ".jsonl": write_jsonl, ".parquet": write_parquet}
