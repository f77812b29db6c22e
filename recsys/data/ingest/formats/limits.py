"""The sizes past which a file is refused, so that no file can exhaust memory by its shape."""

from typing import IO, AnyStr

from recsys.errors import InputError

LINE_BYTES = 8 * 2**20
COLUMNS = 2000
NESTING = 32
DOCUMENT_BYTES = 2**30
"""For what has to be read whole: a JSON array, or the unpacked sheets of a workbook."""
SHEET_CELLS = 50_000_000


def check_columns(count: int, file: str) -> None:
    if count > COLUMNS:
        raise InputError(
            f"{file} has more than {COLUMNS:,} columns, which is the limit. A table needs one "
            "row per event, item or user: export only the columns that matter."
        )


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested more than {NESTING} levels deep, which is the limit. "
        "Export flat records."
    )


def too_long(file: str, line: int) -> InputError:
    return InputError(
        f"{file}, line {line} is longer than {LINE_BYTES // 2**20} MiB, which is the limit. "
        "Save the file with one record on each line."
    )


def read_whole(stream: IO[AnyStr], file: str, start: AnyStr) -> AnyStr:
    """`start` and the rest of a stream."""
    pieces, size = [start], len(start)
    while piece := stream.read(2**22):
        pieces.append(piece)
        if (size := size + len(piece)) > DOCUMENT_BYTES:
            raise InputError(
                f"{file} has to be read whole and holds more than {DOCUMENT_BYTES // 2**30} GiB, "
                "which is the limit. Save it as CSV, JSON Lines or unpacked Parquet."
            )
    return start[:0].join(pieces)
