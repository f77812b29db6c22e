"""Opening an input. What each file is, is judged by its content and not by its name."""

import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple, Protocol, TypeAlias, cast

import pyarrow as pa
import pyarrow.parquet as pq
from backports.zstd import ZstdError
from isal.igzip_lib import IsalError
from xopen import xopen

from recsys.errors import InputError
from recsys.io import limits
from recsys.io.arrow import part_rows, read_arrow, read_frame
from recsys.io.csv import read_delimited
from recsys.io.folders import NOT_DATA, find_files, shown
from recsys.io.header import Hints
from recsys.io.json import is_json, read_json, with_json_cells
from recsys.io.live_log import log_files, read_log_files
from recsys.io.partitions import with_partitions
from recsys.io.table import RawTable, join_tables
from recsys.io.text import ENCODING_REMEDY, TextFile, as_lines
from recsys.io.workbook import check_size, read_workbook
from recsys.messages import listing, quoted
from recsys.storage import DatabaseTable, Location, ObjectPath, parse_place


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Files(NamedTuple):
    """A path, a folder or a glob, and how to open each of its files as a buffered stream."""

    pattern: str | os.PathLike[str] | ObjectPath
    open: Callable[[Location], IO[bytes]] = lambda path: path.open("rb")


TableInput: TypeAlias = str | os.PathLike[str] | ObjectPath | Files | Frame
OpenInput: TypeAlias = tuple[str, Iterator[RawTable]]
"""A name, and at least one part: some rows of one file or sheet, read when they are asked for."""

_PACKED = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh\d1AY)|(?P<xz>\xfd7zXZ)|(?P<zst>\(\xb5/\xfd|[P-_]\*M\x18)"
)
"""Left to itself, xopen would trust the name: a browser unpacks `a.gz` and does not rename it."""
_DAMAGE: tuple[Any, ...] = (
    OSError, EOFError, zlib.error, lzma.LZMAError, IsalError, ZstdError, zipfile.BadZipFile,
    pa.ArrowException,
)  # fmt: skip
_LAYERS = 3
"""A table, a zip around it and a gzip around that. An archive may hold itself."""


def load(data: TableInput, what: str, hints: Hints) -> RawTable:
    """Read all of an input into memory."""
    name, parts = open_input(data, what, hints)
    return join_tables(name, list(parts))


def open_input(data: TableInput, what: str, hints: Hints) -> OpenInput:
    """`what` names a data frame in messages."""
    if not isinstance(data, str | os.PathLike | ObjectPath | Files):
        return f"<{what}>", _completed(read_frame(data, f"<{what}>", hints), hints)
    data = data if isinstance(data, Files) else Files(data)
    name = shown(place := parse_place(data.pattern))
    if isinstance(place, DatabaseTable):
        return name, _read_database(place, name, hints)
    files, notices = find_files(place)
    logged = log_files(files)
    for file in logged:
        del files[file]
    each = (_completed(_read_file(f, data, hints), hints, notices, files[f]) for f in files)
    of_servers = _completed(read_log_files(logged, hints), hints, notices) if logged else ()
    return name, chain(chain.from_iterable(each), of_servers)


def _completed(
    parts: Iterable[RawTable],
    hints: Hints,
    notices: Sequence[str] = (),
    folders: Sequence[str] = (),
) -> Iterator[RawTable]:
    keys = set[str]()
    for part in parts:
        part.notices += notices
        with suppress(RecursionError):  # A cell that is nested too deep stays text.
            part = with_json_cells(part, hints, keys)
        yield with_partitions(part, folders, hints)


def _read_database(table: DatabaseTable, name: str, hints: Hints) -> Iterator[RawTable]:
    from recsys.storage.postgres import notices_of, read_table

    with read_table(table) as rows:
        yield from _completed(read_arrow(rows.schema, rows, name, hints), hints, notices_of(table))


def _read_file(path: Location, files: Files, hints: Hints) -> Iterator[RawTable]:
    file = shown(path)
    try:
        with files.open(path) as stream:
            yield from _read_stream(stream, file, hints, _LAYERS)
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{file}: {error.strerror}. Check the path and its rights.") from None
    except UnicodeError:
        raise InputError(f"{file} is damaged text, or a binary file. {ENCODING_REMEDY}") from None
    except _DAMAGE as error:
        raise InputError(
            f"{file} is damaged or cut short ({quoted(error)}). Copy or export it again."
        ) from None


def _read_stream(stream: IO[bytes], file: str, hints: Hints, layers: int) -> Iterator[RawTable]:
    if not layers:
        raise InputError(f"{file} is packed several times over. Unpack it first.")
    buffered = cast(io.BufferedReader, stream)
    start = buffered.peek(8)[:8]
    if packed := _PACKED.match(start):
        unpacked: Any = xopen(stream, "rb", threads=0, format=packed.lastgroup)
        return _read_stream(io.BufferedReader(unpacked), file, hints, layers - 1)
    if start.startswith(b"\xff\xff\xff\xff"):
        ipc = pa.ipc.open_stream(stream)
        return read_arrow(ipc.schema, map(_validated, ipc), file, hints)
    if not start.startswith((b"PAR1\x15", b"ARROW1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _read_text(buffered, file, hints)
    if layers < _LAYERS or not stream.seekable():
        stream = limits.spooled(iter(partial(stream.read, 2**22), b""), file)
    if start.startswith(b"PAR1"):
        return _read_parquet(stream, file, hints)
    if start.startswith(b"ARROW1"):
        ipc = pa.ipc.open_file(stream)
        batches = map(ipc.get_batch, range(ipc.num_record_batches))
        return read_arrow(ipc.schema, map(_validated, batches), file, hints)
    if start.startswith(b"PK"):
        return _read_zip(stream, file, hints, layers)
    raise InputError(f"{file} is an old or encrypted Office file. Save it as xlsx or CSV.")


def _read_text(stream: io.BufferedReader, file: str, hints: Hints) -> Iterator[RawTable]:
    with as_lines(stream, hints.config.encoding) as lines:
        text = TextFile(lines, file, hints.config.encoding)
        for part in (read_json if is_json(text.head) else read_delimited)(text, hints):
            part.notices += dict.fromkeys(text.notices)
            yield part


def _read_parquet(stream: IO[bytes], file: str, hints: Hints) -> Iterator[RawTable]:
    # With a buffer of its own, a column is read page by page and not by whole row groups.
    parquet = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
    limits.check_columns(columns := parquet.metadata.num_columns, file)
    batches = parquet.iter_batches(part_rows(columns), use_threads=False)
    return read_arrow(parquet.schema_arrow, batches, file, hints)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)
    return batch


def _read_zip(stream: IO[bytes], file: str, hints: Hints, layers: int) -> Iterator[RawTable]:
    try:
        archive = zipfile.ZipFile(stream)
        if "xl/workbook.xml" in archive.namelist():
            check_size(archive, file)
            stream.seek(0)
            return iter(read_workbook(stream, file, hints))
        files = [name for name in archive.namelist() if not name.endswith("/")]
        members = [name for name in files if not any(map(NOT_DATA.search, name.split("/")))]
        if len(members) != 1:
            raise InputError(
                f"{file} is an archive of {len(members)} files ({listing(members, 5)}). "
                "Unpack it and name the table, or save it as xlsx or CSV."
            )
        return _read_stream(archive.open(members[0]), file, hints, layers - 1)
    except (NotImplementedError, RuntimeError) as error:
        raise InputError(f"{file} cannot be unpacked ({quoted(error)}). Unpack it first.") from None
