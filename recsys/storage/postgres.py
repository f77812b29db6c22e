"""Reads a table or a view of PostgreSQL with its types, and replaces a table's rows."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys.errors import InputError, RecsysError
from recsys.messages import listing
from recsys.storage.local import writing_to
from recsys.storage.tables import DatabaseTable

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.sql import SQL, Identifier
except ImportError:
    raise InputError(
        "postgresql:// needs the `postgres` extra. In a clone, run: pip install '.[postgres]'"
    ) from None

Connection = psycopg.Connection[tuple[Any, ...]]

BLOCK_BYTES = 2**24
"""Rows are parsed once so many bytes have arrived, which bounds the text held in memory."""
# Without these, a server that vanishes is noticed only after hours.
_DEFAULTS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "fallback_application_name": "recsys",
}
_MICROSECONDS = "CASE WHEN isfinite({0}) THEN round(extract(epoch FROM {0}) * 1000000)::int8 END"
_READ: dict[str, tuple[str, pa.DataType]] = {
    **dict.fromkeys(("int2", "int4", "int8"), ("{0}", pa.int64())),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), (_MICROSECONDS, pa.timestamp("us"))),
    "float4": ("{0}", pa.float32()),
    "float8": ("{0}", pa.float64()),
    "money": ("{0}::numeric", pa.float64()),
    "interval": ("extract(epoch FROM {0})", pa.float64()),
    "bytea": ("encode({0}, 'hex')", pa.string()),
}
"""By type: the expression that is selected, and what it is read as. Other types are text."""
_WRITTEN = {
    pa.types.is_boolean: "boolean",
    pa.types.is_int32: "integer",
    pa.types.is_integer: "bigint",
    pa.types.is_float32: "real",
    pa.types.is_floating: "double precision",
    pa.types.is_timestamp: "timestamp",
    pa.types.is_nested: "jsonb",
}
# libpq gives no error code for a connection that fails.
_WRONG_LOGIN = re.compile("password|authentication|does not exist|pg_hba|permi(tted|ssion)")
_PASSING = ("08", "40", "57")
"""Classes of error codes: a lost connection, a deadlock, and a server that shuts down."""
_UNIDENTIFIED = """
    SELECT DISTINCT nspname, relname
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace,
        pg_catalog.pg_publication_tables JOIN pg_catalog.pg_publication USING (pubname)
    WHERE pubdelete AND relkind = 'r' AND relreplident = 'd'
        AND pg_get_replica_identity_index(c.oid) IS NULL
        AND (c.oid = to_regclass(%(table)s)
            OR c.oid IN (SELECT relid FROM pg_partition_tree(to_regclass(%(table)s))))
        AND ((schemaname, tablename) = (nspname, relname)
            OR c.relispartition AND pubviaroot AND tablename = %(name)s)
"""
"""The table, or those of its partitions, that a publication covers and that have no key."""


@contextmanager
def read_table(table: DatabaseTable) -> Iterator[pa.RecordBatchReader]:
    """All rows as of one moment, a block at a time.

    They wait in a temporary file, so the transaction lasts only as long as the copying, and a
    `numeric` column has one type in all blocks.
    """
    with tempfile.SpooledTemporaryFile(BLOCK_BYTES) as file:
        with writing_to(f"to the temporary folder {tempfile.gettempdir()} (TMPDIR)"):
            kinds = _copy_out(table, file)
        file.seek(0)
        blocks = pa.ipc.open_stream(file)

        def typed(block: pa.RecordBatch) -> pa.RecordBatch:
            return pa.record_batch({name: _typed(block[name], k) for name, k in kinds.items()})

        empty = typed(pa.RecordBatch.from_pylist([], blocks.schema))
        yield pa.RecordBatchReader.from_batches(empty.schema, map(typed, blocks))


def _copy_out(table: DatabaseTable, file: IO[bytes]) -> dict[str, str]:
    """Write an Arrow stream. Gives the columns' types, with `fraction` for such a `numeric`."""
    with _transaction(table, "read") as connection:
        connection.execute("SET TRANSACTION READ ONLY")
        # So that rows come in the same order each time, and floats with every digit.
        connection.execute("SET LOCAL synchronize_seqscans = off")
        connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")
        connection.execute("SET LOCAL extra_float_digits = 3")
        kinds = _column_types(connection, table)
        plans = {name: _READ.get(kind, ("{0}::text", pa.string())) for name, kind in kinds.items()}
        plans |= {n: ("to_json({0})", pa.string()) for n, kind in kinds.items() if kind == "array"}
        cells = SQL(", ").join(SQL(plan[0]).format(Identifier(n)) for n, plan in plans.items())
        query = SQL("COPY (SELECT {} FROM {}) TO STDOUT (FORMAT csv)")
        schema = pa.schema({name: plan[1] for name, plan in plans.items()})
        with (
            connection.cursor().copy(query.format(cells, Identifier(*table.names))) as rows,
            pa.ipc.new_stream(file, schema) as stream,
        ):
            for block in (_parsed(text, schema) for text in _blocks(rows)):
                stream.write_table(block)
                numeric = [name for name, kind in kinds.items() if kind == "numeric"]
                kinds |= {name: "fraction" for name in numeric if _has_fractions(block[name])}
    return kinds


def notices_of(table: DatabaseTable) -> tuple[str, ...]:
    """Says so if row-level security applies to a table, or to one behind a view."""
    probe = SQL("SELECT * FROM {} LIMIT 0").format(Identifier(*table.names))
    with _transaction(table, "read") as connection:
        connection.execute(probe)
        # With this, the server refuses a query that a policy would filter.
        connection.execute("SET LOCAL row_security = off")
        try:
            connection.execute(probe)
        except psycopg.errors.InsufficientPrivilege:
            return (
                f"{table} has row-level security, so only the rows that this user may see are "
                "read. For all rows, connect as a user with BYPASSRLS.",
            )
    return ()


def check_writable(table: DatabaseTable) -> None:
    """Fail before the lists are made if the server cannot be reached, or the name is a view's."""
    with _transaction(table, "write") as connection:
        _is_table(connection, table)


def replace_rows(table: DatabaseTable, parts: Iterable[pa.Table]) -> None:
    """Make the table if it is missing. There must be at least one part.

    The parts wait in a temporary file, so the transaction lasts only as long as the copying.
    """
    with tempfile.TemporaryFile() as rows:
        for number, part in enumerate(parts):
            if not number:
                # Apart from the copying, since altering a table locks its readers out.
                with _transaction(table, "write") as connection:
                    if _is_table(connection, table):
                        _prepare(connection, table, part.schema)
                # A trial, so that a table that does not fit fails a long job at its start.
                with _transaction(table, "write") as connection:
                    _prepare(connection, table, part.schema)
                    _copy_in(connection, table, part.schema, [])
                    _delete(connection, table, "false")
                    connection.rollback()
            _write_csv(part, rows)
        rows.seek(0)
        with _transaction(table, "write") as connection:
            _prepare(connection, table, part.schema)
            # TRUNCATE would block readers, and show an empty table to those that began before it.
            _delete(connection, table, "true")
            _copy_in(connection, table, part.schema, iter(lambda: rows.read(2**20), b""))


@contextmanager
def _transaction(table: DatabaseTable, action: str) -> Iterator[Connection]:
    """Commits if the block ends without an error."""
    connection = None
    try:
        given: dict[str, Any] = _DEFAULTS | conninfo_to_dict(table.url) | table.secrets
        given["client_encoding"] = "utf8"
        connection = psycopg.connect(**given, prepare_threshold=None)
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        yield connection
        connection.commit()
    except psycopg.Error as error:
        raise _explained(error, table, action, connected=connection is not None) from None
    finally:
        if connection is not None:
            connection.close()


def _explained(
    error: psycopg.Error, table: DatabaseTable, action: str, *, connected: bool
) -> RecsysError:
    cause = (error.diag.message_primary or str(error)).strip().partition("\n")[0].rstrip(".")
    start = f"Cannot {action} {table}: {' '.join(cause.split())}."
    is_operational = isinstance(error, psycopg.OperationalError)
    if not connected:
        if not is_operational or _WRONG_LOGIN.search(cause):
            return InputError(f"{start} Check the address, and the password in PGPASSWORD.")
        if "FATAL" in cause:
            return RecsysError(f"{start} Run the command again when the server takes connections.")
        return RecsysError(f"{start} Check the address, and that the server is running.")
    if isinstance(error, psycopg.errors.UndefinedTable):
        return InputError(f"{start} Check the name: letter case counts, and a schema comes first.")
    kept = "" if action == "read" else " Its rows are as they were."
    if limit := re.search(r"(statement|lock|transaction) timeout", cause):
        setting = f"{limit[1]}_timeout"
        return RecsysError(
            f"{start}{kept} Raise {setting} for this user, or set PGOPTIONS='-c {setting}=0'."
        )
    if is_operational and (error.sqlstate or "08").startswith(_PASSING):
        whole = "" if action == "read" else " The table holds all its old rows, or all the new."
        return RecsysError(f"{start}{whole} Run the command again.")
    if is_operational:
        return RecsysError(f"{start}{kept} {error.diag.message_hint or 'Check the server.'}")
    remedy = error.diag.message_hint or "Check the table's definition and this user's rights."
    return InputError(f"{start}{kept} {remedy}")


def _column_types(connection: Connection, table: DatabaseTable) -> dict[str, str]:
    """The server describes a domain by its base type."""
    query = SQL("SELECT * FROM {} LIMIT 0").format(Identifier(*table.names))
    columns = connection.execute(query).description or []
    if not columns:
        raise InputError(f"{table} has no columns. Name another table.")
    kinds = connection.execute(
        "SELECT oid, CASE typcategory WHEN 'A' THEN 'array' ELSE typname END "
        "FROM pg_catalog.pg_type WHERE oid = ANY(%s::oid[])",
        [[column.type_code for column in columns]],
    )
    names: dict[int, str] = dict(kinds.fetchall())
    return {column.name: names[column.type_code] for column in columns}


def _blocks(rows: Iterable[Any]) -> Iterator[bytearray]:
    """The server sends each row as one message, so a block ends with a whole row."""
    block = bytearray()
    for row in rows:
        block += row
        if len(block) >= BLOCK_BYTES:
            yield block
            block = bytearray()
    if block:
        yield block


def _parsed(block: bytearray, schema: pa.Schema) -> pa.Table:
    sent = {f.name: pa.int64() if pa.types.is_timestamp(f.type) else f.type for f in schema}
    return pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=schema.names, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=sent,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).cast(schema)


def _has_fractions(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, r"\.0*[1-9]|[a-z]")).as_py())


def _typed(column: pa.Array, kind: str) -> pa.Array:
    if kind == "numeric":
        # Whole numbers may be ids, which a float would round.
        return pc.replace_substring_regex(column, r"\.0+$", "")
    if kind == "fraction":
        return column.cast(pa.float64())
    if kind == "array":
        return pa.array([_elements(cell) for cell in column.to_pylist()], pa.list_(pa.string()))
    return column


def _elements(cell: str | None) -> list[str] | None:
    if cell is None:
        return None
    values = json.loads(cell, parse_int=str, parse_float=str)
    return [v if isinstance(v, str) else json.dumps(v) for v in values if v is not None]


def _is_table(connection: Connection, table: DatabaseTable) -> bool:
    found = connection.execute(
        "SELECT relkind::text FROM pg_catalog.pg_class WHERE oid = to_regclass(%s)",
        [Identifier(*table.names).as_string(connection)],
    ).fetchone()
    if found and found[0] not in "rp":
        raise InputError(f"{table} exists and is not a table. Choose another --out.")
    return found is not None


def _prepare(connection: Connection, table: DatabaseTable, schema: pa.Schema) -> None:
    """Wait for other writers of lists, and make or check the table."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"recsys {table.names[-1]}"])
    if not _is_table(connection, table):
        columns = SQL(", ").join(SQL("{} {}").format(Identifier(f.name), _type(f)) for f in schema)
        connection.execute(SQL("CREATE TABLE {} ({})").format(Identifier(*table.names), columns))
    present = _column_types(connection, table)
    if missing := [name for name in schema.names if name not in present]:
        raise InputError(
            f"{table} lacks the columns {listing(missing)}, so it is no table of these lists, and "
            "is left as it is. Add the columns, or name a new table."
        )
    _identify_rows(connection, table)


def _identify_rows(connection: Connection, table: DatabaseTable) -> None:
    """The server refuses to delete from a published table whose rows a replica cannot identify."""
    given = {"table": Identifier(*table.names).as_string(connection), "name": table.names[-1]}
    for names in connection.execute(_UNIDENTIFIED, given).fetchall():
        connection.execute(SQL("ALTER TABLE {} REPLICA IDENTITY FULL").format(Identifier(*names)))


def _type(field: pa.Field) -> SQL:
    return SQL(next((name for fits, name in _WRITTEN.items() if fits(field.type)), "text"))


def _delete(connection: Connection, table: DatabaseTable, condition: str) -> None:
    query = SQL("DELETE FROM {} WHERE {}").format(Identifier(*table.names), SQL(condition))
    connection.execute(query)


def _write_csv(part: pa.Table, file: IO[bytes]) -> None:
    for place, field in enumerate(part.schema):
        if pa.types.is_nested(field.type):
            cells = [None if c is None else json.dumps(c) for c in part[place].to_pylist()]
            part = part.set_column(place, field.name, pa.array(cells, pa.string()))
    # Arrow quotes all text, so empty text stays apart from NULL.
    pyarrow.csv.write_csv(part, file, pyarrow.csv.WriteOptions(include_header=False))


def _copy_in(
    connection: Connection, table: DatabaseTable, schema: pa.Schema, blocks: Iterable[bytes]
) -> None:
    columns = SQL(", ").join(map(Identifier, schema.names))
    query = SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(Identifier(*table.names), columns)
    with connection.cursor().copy(query) as copy:
        for block in blocks:
            copy.write(block)
