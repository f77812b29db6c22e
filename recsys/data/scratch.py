"""Room on the disk for what does not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys.data.arrays import BoolArray, Indices, LongArray, offsets_of
from recsys.storage import writing_to

IN_MEMORY_BYTES = 8 * 2**20
"""So that a small log needs no temporary folder."""
T = TypeVar("T")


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

    def put_runs(self, table: NDArray[Any], lengths: LongArray) -> "StoredRuns":
        """The first `lengths[0]` rows of the table are one run, and so on."""
        start = self.put(pa.py_buffer(np.ascontiguousarray(table))).start
        edges = start + offsets_of(lengths) * (table.shape[1] * table.itemsize)
        blocks = [Block(self, first, end - first) for first, end in pairwise(edges.tolist())]
        return StoredRuns(np.array(blocks, object), table.dtype, table.shape[1])

    def read_into(self, content: Any, start: int) -> None:
        with self._lock:
            self._file.seek(start)
            self._file.readinto(memoryview(content).cast("B"))


@dataclass(frozen=True)
class Block:
    """Some bytes of a scratch file."""

    file: ScratchFile
    start: int
    size: int

    def read_bytes(self) -> pa.Buffer:
        self.file.read_into(content := pa.allocate_buffer(self.size), self.start)
        return content


@dataclass(frozen=True)
class StoredRuns:
    """A table in scratch files, as runs of rows. To pick or join runs reads none of them."""

    blocks: NDArray[np.object_]
    dtype: np.dtype[Any]
    width: int

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return replace(parts[0], blocks=np.concatenate([part.blocks for part in parts]))

    def __getitem__(self, runs: BoolArray | Indices) -> Self:
        return replace(self, blocks=self.blocks[runs])

    def read(self) -> NDArray[Any]:
        content, place = np.empty(sum(block.size for block in self.blocks), np.uint8), 0
        for block in self.blocks:
            block.file.read_into(content[place : place + block.size], block.start)
            place += block.size
        return content.view(self.dtype).reshape(-1, self.width)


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
    """Named NumPy arrays in a scratch file. Each access reads the array anew."""

    def __init__(self, file: ScratchFile) -> None:
        self._file = file
        self._readers: dict[str, Callable[[], NDArray[Any]]] = {}

    def __setitem__(self, name: str, values: NDArray[Any]) -> None:
        self._readers[name] = store(self._file, values)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class StoredList(Sequence[T]):
    """Values made of NumPy arrays, tuples, dicts, dataclasses and CSR matrices, read on access.

    The only value of a list stays in memory, since it would have to fit there anyway.
    """

    def __init__(self, values: Iterable[T]) -> None:
        file, self._readers = ScratchFile(), list[Callable[[], T]]()
        for number, value in enumerate(values):
            if number == 1:
                self._readers[0] = store(file, self[0])
            self._readers.append(store(file, value) if number else _kept(value))
            del value

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, number: int) -> T:  # type: ignore[override]
        return self._readers[number]()

    def __iter__(self) -> Iterator[T]:
        return (read() for read in self._readers)


def store(file: ScratchFile, value: Any) -> Callable[[], Any]:
    """Write a value such as `StoredList` takes. The result reads it back, and does not hold it."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        block, dtype = file.put(pa.py_buffer(np.ascontiguousarray(value))), value.dtype
        shape = value.shape
        return lambda: np.frombuffer(block.read_bytes(), dtype).reshape(shape)
    if isinstance(value, tuple):
        parts = [store(file, part) for part in value]
        return lambda: tuple(read() for read in parts)
    if isinstance(value, dict):
        named = {name: store(file, part) for name, part in value.items()}
        return lambda: {name: read() for name, read in named.items()}
    if is_dataclass(value):
        arguments = store(file, tuple(getattr(value, field.name) for field in fields(value)))
    elif getattr(value, "format", None) == "csr":
        arguments = store(file, ((value.data, value.indices, value.indptr), value.shape))
    else:
        return _kept(value)
    return lambda: kind(*arguments())


def _kept(value: T) -> Callable[[], T]:
    return lambda: value
