"""Room on the disk for what does not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.storage import writing_to

IN_MEMORY_BYTES = 8 * 2**20


class ScratchFile:
    """A temporary file that only grows. It has no name, so a killed process leaves nothing behind.

    It is closed when the last of its blocks is gone. A small one never reaches the disk.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._size, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, content: bytes | pa.Buffer) -> "Block":
        with self._lock, writing_to(f"to the temporary folder {tempfile.gettempdir()} (TMPDIR)"):
            start = self._file.seek(self._size)
            self._size += self._file.write(content)
            self._file.flush()
            return Block(self, start, self._size - start)

    def put_column(self, column: pa.Array | pa.ChunkedArray) -> "StoredColumn":
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        blocks = [self.put(pa.record_batch([chunk], [""]).serialize()) for chunk in chunks]
        return StoredColumn(column.type, blocks)

    def read(self, start: int, size: int) -> pa.Buffer:
        content = pa.allocate_buffer(size)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(memoryview(content).cast("B"))
        return content


@dataclass(frozen=True)
class Block:
    """Some bytes of a scratch file."""

    file: ScratchFile
    start: int
    size: int

    def read_bytes(self) -> pa.Buffer:
        return self.file.read(self.start, self.size)


@dataclass(frozen=True)
class StoredColumn:
    """An Arrow column in a scratch file, with a block for each chunk."""

    type: pa.DataType
    blocks: list[Block]

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self.blocks)

    def read(self) -> pa.ChunkedArray:
        schema = pa.schema([("", self.type)])
        chunks = [pa.ipc.read_record_batch(b.read_bytes(), schema)[0] for b in self.blocks]
        return pa.chunked_array(chunks, self.type)


class StoredArrays(Mapping[str, NDArray[Any]]):
    """Named, flat NumPy arrays in a scratch file. Each access reads the array anew."""

    def __init__(self, file: ScratchFile) -> None:
        self._file = file
        self._blocks: dict[str, tuple[Block, np.dtype[Any]]] = {}

    def __setitem__(self, name: str, values: NDArray[Any]) -> None:
        content = pa.py_buffer(np.ascontiguousarray(values))
        self._blocks[name] = self._file.put(content), values.dtype

    def __getitem__(self, name: str) -> NDArray[Any]:
        block, kind = self._blocks[name]
        return np.frombuffer(block.read_bytes(), kind)

    def __contains__(self, name: object) -> bool:
        return name in self._blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)
